"""The design columns of a requested interaction, without those that would fit one or two people exactly."""

from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE, count_people
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec, Product, TransformedColumns

TOLERANCE = 1e-8  # relative, on squared norms


def remove_small_cell_products(
    data: Dataset,
    row_indices: Indices,
    pair: Sequence[ColumnSpec],
    main_effects: Sequence[BasisFunction],
    products: list[Product],
) -> list[Product]:
    """Return those `products` that leave the indicator of every small cell outside the design's column space.

    Removing the small cell's own column would not be enough: a cell at a reference level has none, and is still
    fitted exactly by the others. Products are added in order, by Gram-Schmidt.
    """
    transformed_columns = TransformedColumns(pair, data.table, row_indices)
    first, second = (
        _compute_cell_codes(transformed_columns.values[column_spec.name], column_spec) for column_spec in pair
    )
    cells = np.unique_inverse(first * (second.max() + 1) + second).inverse_indices
    is_small = count_people(cells, data.person_indices[row_indices], int(cells.max()) + 1) < MIN_CELL_SIZE
    if not is_small.any():
        return products
    basis, kept_products = np.empty((0, len(row_indices))), []
    cell_sizes = np.bincount(cells)[is_small]
    residual_norms = cell_sizes.astype(float)  # squared, of the indicators after projection on `basis`
    for product in [(), *((basis_function,) for basis_function in main_effects), *products]:
        column = transformed_columns.encode([product])[0]
        residual = column - (basis @ column) @ basis
        if residual @ residual > TOLERANCE * (column @ column):
            direction = residual / np.linalg.norm(residual)
            new_norms = residual_norms - np.bincount(cells, direction)[is_small] ** 2
            isolates = (new_norms < TOLERANCE * cell_sizes) & (residual_norms >= TOLERANCE * cell_sizes)
            if len(product) > 1 and isolates.any():
                continue
            basis, residual_norms = np.vstack([basis, direction]), new_norms
        if len(product) > 1:
            kept_products.append(product)
    return kept_products


def _compute_cell_codes(x: Floats, column_spec: ColumnSpec) -> Indices:
    """Return a factor's codes, or for a number whether it differs from its mode."""
    if column_spec.levels:
        return x.astype(np.intp)
    values, counts = np.unique_counts(x)
    mode = values[counts.argmax()]
    return np.asarray(x != mode, np.intp)
