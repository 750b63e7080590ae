"""Transformation of an external model's predictions to the link scale, as the term of a recalibration formula."""

from copy import replace

import numpy as np

from fitbrief.analyses.model.links import LINKS, LinkName
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

CLIP_EPSILON = 1e-12


def transform_to_link_scale(table: Table, name: str, link: LinkName, exposure: str) -> Table:
    """Return a copy of `table` with the risks or counts in column `name` mapped through `link`.

    Percentages are first divided by 100, and counts by the column `exposure` unless it is "". Raise InputError if a
    value is negative, or a risk exceeds 1.
    """
    link_function, column_index, values = (
        LINKS[link](),
        table.get_column_index(name),
        table.values.copy(order="K"),
    )
    x = values[:, column_index] / (100 if table.columns[column_index].unit == "%" else 1)
    is_risk = link_function.predicts_risk
    if (x < 0).any() or (is_risk and (x > 1).any()):
        allowed = "risks between 0 and 1" if is_risk else "counts above zero"
        raise InputError(f'The recalibrated formula takes {allowed}, but some of "{name}" are not.')
    x = x / np.where(table[exposure] > 0, table[exposure], np.nan) if exposure else x
    # The link is infinite at 0, and a risk's also at 1.
    values[:, column_index] = link_function.apply_link(
        np.clip(x, CLIP_EPSILON, 1 - CLIP_EPSILON if is_risk else None)
    )
    return replace(table, values=values)
