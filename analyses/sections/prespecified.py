"""The prespecified model: a joint test of each predictor, spline effect curves, and bootstrap optimism."""

import numpy as np
from scipy.special import stdtrit

from fitbrief.analyses.core.disclosure import round_range
from fitbrief.analyses.core.records import Result, round_for_plot
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.inference.joint_tests import JointTest, compute_joint_tests
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.validation.bootstrap_fits import choose_resample_count
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.mean_calibration import ConfidenceBand
from fitbrief.analyses.validation.optimism import Optimism, estimate_optimism

ALPHA = 0.05
MAX_CURVES, CURVE_POINT_COUNT = 9, 50
PLOTTED_QUANTILES = (0.025, 0.975)  # quantiles of the input
RESAMPLE_MULTIPLIER = 2  # relative to the stability section, as each resample is a single fit
# With many rows, optimism is a small correction, and the default count of rms's `validate` suffices.
LARGE_ROW_COUNT, LARGE_TABLE_RESAMPLE_COUNT = 5000, 40


class Prespecified(Result):
    tests: list[JointTest]
    exact: bool  # they are F tests
    curves: dict[str, ConfidenceBand]  # each spline's effect against the median, with the others at theirs
    optimism: Optimism | None

    @property
    def overall(self) -> JointTest:
        """The joint test of all terms."""
        return next(test for test in self.tests if not test.term)

    def list_significant_terms(self, aspect: str) -> list[str]:
        """Return the terms whose joint test of `aspect` has a p-value below ALPHA."""
        return [
            test.term for test in self.tests if test.term and test.aspect == aspect and test.p_value < ALPHA
        ]

    def list_tested_terms(self, aspect: str) -> list[str]:
        """Return the terms that have a joint test of `aspect`."""
        return [test.term for test in self.tests if test.term and test.aspect == aspect]


def analyse_prespecified(evidence: Evidence) -> Prespecified | None:
    """Return the prespecified model's joint tests, spline curves and optimism, or None if no model was prespecified."""
    options, data = evidence.settings.analysis, evidence.data
    if not options.prespecified:
        return None
    formula, covariance = evidence.formula, evidence.coefficient_covariance
    default_count = (
        LARGE_TABLE_RESAMPLE_COUNT
        if len(data) > LARGE_ROW_COUNT
        else RESAMPLE_MULTIPLIER * choose_resample_count(len(data), data.parameter_count)
    )
    resample_count = default_count if options.bootstraps is None else options.bootstraps
    has_single_predictor = len(covariance.covariance) == len(formula.without_exposure.features) + 1
    spline_inputs = [
        column_spec for column_spec in formula.inputs if column_spec.knots and has_single_predictor
    ][:MAX_CURVES]
    return Prespecified(
        tests=compute_joint_tests(formula, covariance),
        exact=bool(np.isfinite(covariance.df)),
        curves={
            column_spec.name: _compute_spline_band(
                formula.without_exposure, column_spec, covariance, evidence
            )
            for column_spec in spline_inputs
        },
        # If the folds had to be subsampled, the table is so large that optimism is negligible.
        optimism=None if evidence.cv_splits.is_subsampled else estimate_optimism(evidence, resample_count),
    )


def _compute_spline_band(
    formula: Formula, column_spec: ColumnSpec, covariance: CoefficientCovariance, evidence: Evidence
) -> ConfidenceBand:
    """Return an input's effect against its median, with a pointwise 95% t band, on the reported scale."""
    values = evidence.data.table[column_spec.name][evidence.data.representative_indices]
    low, high = round_range(np.nanquantile(values, PLOTTED_QUANTILES))
    x = np.linspace(low, high, CURVE_POINT_COUNT)
    X = formula.encode(
        formula.make_reference_table(CURVE_POINT_COUNT + 1, {column_spec.name: np.r_[column_spec.median, x]})
    )
    contrast_matrix = X[1:] - X[0]
    effect = contrast_matrix @ np.array(formula.for_current_values.coefficients)
    variances = np.maximum(
        ((contrast_matrix @ covariance.covariance[1:, 1:]) * contrast_matrix).sum(axis=1), 0
    )
    half_width = stdtrit(covariance.df, 0.975) * np.sqrt(variances)
    y, lower, upper = map(
        round_for_plot,
        formula.link_function.to_reported_scale(np.array([effect, effect - half_width, effect + half_width])),
    )
    return ConfidenceBand(x=round_for_plot(x), y=y, low=lower, high=upper)
