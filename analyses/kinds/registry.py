"""The implementation of each kind of outcome that `core/traits.py` names."""

import numpy as np

from fitbrief.analyses.core.encoder import Encoder
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.records import Indices
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.traits import KIND_NAMES, get_traits
from fitbrief.analyses.kinds.classification.kind import (
    ClassificationEncoder,
    ClassificationEvaluator,
    ClassificationFitter,
)
from fitbrief.analyses.kinds.continuous_base import ContinuousEncoder
from fitbrief.analyses.kinds.count.encoder import CountEncoder
from fitbrief.analyses.kinds.count.evaluator import CountEvaluator
from fitbrief.analyses.kinds.count.fitter import CountFitter
from fitbrief.analyses.kinds.dose.kind import DoseEncoder, DoseEvaluator, DoseFitter
from fitbrief.analyses.kinds.matched.kind import MatchedEvaluator, MatchedFitter
from fitbrief.analyses.kinds.matched.outcome_encoding import MatchedEncoder
from fitbrief.analyses.kinds.mixed import MIXED_COMPONENTS
from fitbrief.analyses.kinds.multiclass.kind import MulticlassEncoder, MulticlassEvaluator, MulticlassFitter
from fitbrief.analyses.kinds.ordinal.kind import OrdinalEncoder, OrdinalEvaluator, OrdinalFitter
from fitbrief.analyses.kinds.proportion.kind import ProportionEncoder, ProportionEvaluator, ProportionFitter
from fitbrief.analyses.kinds.regression.kind import RegressionEvaluator, RegressionFitter
from fitbrief.analyses.kinds.survival.encoder import SurvivalEncoder
from fitbrief.analyses.kinds.survival.evaluator import SurvivalEvaluator
from fitbrief.analyses.kinds.survival.fitter import SurvivalFitter
from fitbrief.analyses.procedures.training import Fitter
from fitbrief.analyses.validation.evaluator import Evaluator, Kind
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

KIND_COMPONENTS: frozendict[str, tuple[type[Encoder], type[Fitter], type[Evaluator]]] = frozendict(
    regression=(ContinuousEncoder, RegressionFitter, RegressionEvaluator),
    ordinal=(OrdinalEncoder, OrdinalFitter, OrdinalEvaluator),
    multiclass=(MulticlassEncoder, MulticlassFitter, MulticlassEvaluator),
    matched=(MatchedEncoder, MatchedFitter, MatchedEvaluator),
    classification=(ClassificationEncoder, ClassificationFitter, ClassificationEvaluator),
    survival=(SurvivalEncoder, SurvivalFitter, SurvivalEvaluator),
    count=(CountEncoder, CountFitter, CountEvaluator),
    proportion=(ProportionEncoder, ProportionFitter, ProportionEvaluator),
    dose=(DoseEncoder, DoseFitter, DoseEvaluator),
)


def make_kind(settings: Settings) -> Kind:
    """Return the encoder, fitter and evaluator of `settings.kind`, bound to `settings`."""
    encoder_type, fitter_type, evaluator_type = KIND_COMPONENTS[settings.kind]
    if settings.random_factors:
        fitter_type, evaluator_type = MIXED_COMPONENTS[settings.kind]
    fitter = fitter_type(encoder := encoder_type(settings))
    return Kind(encoder, fitter, evaluator_type(encoder, fitter))


def infer_kind_name(study: Study, table: Table, row_indices: Indices) -> str:
    """Return the study's kind of outcome, or infer it from the outcome's options and its values in the
    training `row_indices`.

    Raises InputError if the outcome is a date or constant, or if no kind accepts the given options.
    """
    outcome, column = study.outcome, table.get_column(study.outcome.column)
    if column.kind == "date":
        raise InputError(
            f'The outcome "{column.name}" holds dates. Choose a column of numbers or of classes.'
        )
    if len(np.unique(table[column.name][row_indices])) < 2:
        raise InputError(
            f'The outcome "{column.name}" has the same value in every row, so there is nothing to predict.'
        )
    # An option such as a time or an exposure restricts the candidates to kinds that accept it.
    given_options = set(outcome.model_dump(exclude_defaults=True)) - {"column"}
    candidate_kinds = [
        name
        for name in KIND_NAMES
        if get_traits(name).is_inferable and given_options <= set(get_traits(name).options)
    ]
    if not (outcome.kind or candidate_kinds):
        flags = ", ".join(
            f"--{option.replace('_', '-')} ({' or '.join(n for n in KIND_NAMES if option in get_traits(n).options)})"
            for option in sorted(given_options)
        )
        raise InputError(f"No kind of outcome takes all of these options: {flags}. Keep those of one kind.")
    return outcome.kind or next(
        (n for n in candidate_kinds if KIND_COMPONENTS[n][0].is_applicable(study, table, row_indices)),
        candidate_kinds[0],
    )
