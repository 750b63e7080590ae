"""Joint Wald tests of each predictor's coefficients, as in rms::anova."""

from collections.abc import Callable
from copy import replace
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.special import chdtrc, fdtrc

from fitbrief.analyses.core.records import Real, Record
from fitbrief.analyses.design.design_spec import Feature
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.model.formula import Formula

Aspect = Literal["all", "curvature", "interaction"]


class JointTest(Record):
    term: str  # "" for the whole model
    aspect: Aspect = "all"
    # chi-squared; divided by its degrees of freedom, the F statistic of a linear or clustered model
    statistic: Real
    df: int = Field(validation_alias="freedom", serialization_alias="freedom")
    p_value: Real
    denominator_df: Real | None = None  # of a mixed model, if finite


def compute_wald_test(
    formula: Formula, coefficient_covariance: CoefficientCovariance, is_tested: Callable[[Feature], bool]
) -> JointTest | None:
    """Test that the coefficients of the features selected by `is_tested` are zero in every class's linear predictor.

    Use an F test if `coefficient_covariance` has finite degrees of freedom, else chi-squared. Return None if no feature
    is selected.
    """
    estimated_formula = formula.without_exposure.for_current_values
    linear_predictor_count = len(coefficient_covariance.covariance) // (len(estimated_formula.features) + 1)
    indices = np.flatnonzero(
        np.repeat([is_tested(feature) for feature in estimated_formula.features], linear_predictor_count)
    )
    if not len(indices):
        return None
    coef, covariance = (
        estimated_formula.coefficient_matrix[:, :linear_predictor_count].ravel()[indices],
        coefficient_covariance.covariance[linear_predictor_count:, linear_predictor_count:][
            np.ix_(indices, indices)
        ],
    )
    standard_errors = np.sqrt(np.diag(covariance))
    standard_errors = np.where(standard_errors > 0, standard_errors, np.inf)
    correlations, z = covariance / np.outer(standard_errors, standard_errors), coef / standard_errors
    statistic, df = float(z @ np.linalg.pinv(correlations, 1e-12, hermitian=True) @ z), len(indices)
    contrasts = np.eye(len(coefficient_covariance.covariance))[linear_predictor_count + indices]
    denominator_df = coefficient_covariance.compute_complete_df(contrasts)
    p_value = chdtrc(df, statistic) if np.isinf(denominator_df) else fdtrc(df, denominator_df, statistic / df)
    if coefficient_covariance.contrast_df:
        finite_df = denominator_df if np.isfinite(denominator_df) else None
        return JointTest(term="", statistic=statistic, df=df, p_value=p_value, denominator_df=finite_df)
    # A sandwich covariance is singular if there are fewer clusters than tested coefficients.
    return JointTest(
        term="",
        statistic=statistic,
        df=df,
        p_value=p_value if df <= coefficient_covariance.df else np.nan,
    )


def compute_joint_tests(formula: Formula, coefficient_covariance: CoefficientCovariance) -> list[JointTest]:
    """Return Wald tests of all, nonlinear and interaction coefficients, for each input and then for the whole model.

    An input's "all" test includes its nonlinear terms and interactions.
    """
    aspects: dict[Aspect, Callable[[Feature], bool]] = {
        "all": lambda feature: True,
        "curvature": lambda feature: any(basis_function.is_nonlinear for basis_function in feature.parts),
        "interaction": lambda feature: len(feature.parts) > 1,
    }

    def run_test(name: str, aspect: Aspect) -> JointTest | None:
        def is_tested(feature: Feature) -> bool:
            return aspects[aspect](feature) and name in (
                "",
                *(basis_function.input for basis_function in feature.parts),
            )

        result = compute_wald_test(formula, coefficient_covariance, is_tested)
        return result and replace(result, term=name, aspect=aspect)

    names = [*(column_spec.name for column_spec in formula.without_exposure.inputs), ""]
    return [result for name in names for aspect in aspects if (result := run_test(name, aspect))]
