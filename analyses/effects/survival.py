"""Standardised cumulative incidence and restricted mean time, with each row's influence.

Crude groups use the Aalen-Johansen estimator, which is Kaplan-Meier without competing events. Otherwise the estimates
come from cause-specific Cox models with Breslow's baseline hazards, as in R's riskRegression::ate.
"""

from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.design.design_spec import Feature
from fitbrief.analyses.effects.regression import (
    ExposureFit,
    compute_design_covariance,
    fit_exposure_model,
    get_row_weights,
    has_only_groups,
)
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.procedures.training import Fitter

MAX_TIME_BINS = 100  # consecutive event times share a bin; the error is of second order in the bins' width
MIN_BIN_HAZARD = 1e-8  # a floor that avoids 0 / 0, and balances its own error with that of cancellation
BATCH_ROW_COUNT = 512  # so that arrays of rows x bins stay in the CPU cache


def get_follow_up(data: Dataset) -> tuple[Floats, Floats]:
    """Return each row's time and status: 0 if censored, 1 for the event, and above 1 for a competing event."""
    outcome = SurvivalOutcome.from_array(data.y)
    return outcome.stop, outcome.status


def sum_risk_sets(time: Floats, values: Floats, query_times: Floats) -> Floats:
    """Return the sum of `values` (rows first) over the rows whose `time` is at least each of `query_times`."""
    order = np.argsort(time)
    sums = np.concatenate([values[order][::-1].cumsum(axis=0)[::-1], np.zeros_like(values[:1])])
    return np.asarray(sums[time[order].searchsorted(query_times)])


@dataclass(frozen=True)
class BaselineHazard:
    """The Breslow (or, at equal relative risks, Nelson-Aalen) increments of one cause's hazard at `times`."""

    time: Floats
    times: Floats
    event_weights: Floats  # each row's weight if it has this cause's event by the last of `times`, else 0
    risk_weights: Floats  # each row's weight times its relative risk
    denominators: Floats
    increments: Floats

    @classmethod
    def from_rows(
        cls, time: Floats, times: Floats, event_weights: Floats, risk_weights: Floats
    ) -> BaselineHazard:
        """Estimate the increments at `times`, which must include the time of every row with an event weight."""
        denominators = sum_risk_sets(time, risk_weights, times)
        denominators = np.where(denominators > 0, denominators, np.inf)
        events = np.bincount(times.searchsorted(time), event_weights, len(times) + 1)[:-1]
        return cls(time, times, event_weights, risk_weights, denominators, events / denominators)

    def compute_row_influence(self, derivatives: Floats) -> Floats:
        """Return the rows' influence on values that have `derivatives` (times x values) in the increments."""
        scaled = np.pad(derivatives / self.denominators[:, None], ((1, 0), (0, 0)))
        compensators = (scaled * np.r_[0, self.increments][:, None]).cumsum(axis=0)
        indices = self.times.searchsorted(self.time, "right")
        return np.asarray(
            self.event_weights[:, None] * scaled[indices] - self.risk_weights[:, None] * compensators[indices]
        )


def _sum_later(values: Floats) -> Floats:
    """Return, at each index of the last axis, the sum of `values` at the later indices."""
    return np.asarray(values.sum(axis=-1, keepdims=True) - values.cumsum(axis=-1))


def estimate_group_incidence(data: Dataset, weights: Floats, horizon: float) -> tuple[Floats, Floats]:
    """Return the Aalen-Johansen estimate for the rows with positive `weights`.

    The result is [risk, time lost] by `horizon`, and the rows' influence on them (rows x 2).
    """
    time, status = get_follow_up(data)
    has_event = (status > 0) & (time <= horizon) & (weights > 0)
    times = np.unique(time[has_event])
    event, any_cause = (
        BaselineHazard.from_rows(time, times, weights * has_event * mask, weights)
        for mask in (status == 1, True)
    )
    remaining = 1 - any_cause.increments
    survival = np.cumprod(np.r_[1, remaining])[:-1]
    multipliers = np.array([np.ones(len(times)), horizon - times])
    terms = multipliers * survival * event.increments
    influence = event.compute_row_influence((multipliers * survival).T) - any_cause.compute_row_influence(
        (_sum_later(terms) / np.where(remaining > 1e-12, remaining, np.inf)).T
    )
    return terms.sum(axis=1), influence


def standardise_survival(model: ExposureFit, fitter: Fitter, settings: Floats) -> CoefficientCovariance:
    """Return the risk by the horizon at each row of `settings`, then each one's restricted mean time."""
    data, horizon = model.data, fitter.settings.target.horizon
    if has_only_groups(model.X, model.exposure_count) and np.isin(settings, (0, 1)).all():
        weights = get_row_weights(data)
        groups = [
            estimate_group_incidence(data, weights * (row == model.X).all(axis=1), horizon)
            for row in settings
        ]
        values, influence = np.array([g[0] for g in groups]), np.stack([g[1] for g in groups], axis=1)
        covariance = None
    else:
        values, influence, covariance = _standardise_cox(model, fitter, settings, horizon)
    # Time without the event is the horizon minus the time lost.
    signs = np.repeat([1.0, -1.0], len(settings))
    total = compute_design_covariance(influence.mT.reshape(len(data), -1), data)
    total = (total if covariance is None else total + covariance) * np.outer(signs, signs)
    return CoefficientCovariance(
        "sandwich", total, model.inference.df, np.r_[values[:, 0], horizon - values[:, 1]]
    )


def _standardise_cox(
    model: ExposureFit, fitter: Fitter, settings: Floats, horizon: float
) -> tuple[Floats, Floats, Floats]:
    """Return [risk, time lost] (settings x 2), the rows' influence on them, and any model-based covariance."""
    data, X, count = model.data, model.X - model.X.mean(axis=0), model.exposure_count
    time, status = get_follow_up(data)
    has_event, fit_weights = (status > 0) & (time <= horizon), model.likelihood.apply_weights(np.ones(len(X)))
    models, masks = [model], [status == 1]
    if (has_event & (status > 1)).any():
        competing = replace(data, y=SurvivalOutcome.from_array(data.y).select_cause(2).to_array())
        models.append(
            fit_exposure_model(
                fitter, competing, model.X, (Feature("", ()),) * count, fit_weights / get_row_weights(data)
            )
        )
        masks.append(status > 1)
    times, time_indices = np.unique_inverse(time[has_event])
    event_counts = np.bincount(time_indices, select_weights(data.frequencies, has_event))
    bins: Indices = make_even_indices(len(times), MAX_TIME_BINS).searchsorted(np.arange(len(times)))
    bin_times = np.bincount(bins, times * event_counts) / np.bincount(bins, event_counts)
    coefficients = np.array([m.coefficients for m in models])
    hazards = [
        BaselineHazard.from_rows(time, times, fit_weights * has_event * mask, fit_weights * np.exp(X @ coef))
        for mask, coef in zip(masks, coefficients, strict=True)
    ]
    increments = np.array([np.bincount(bins, hazard.increments) for hazard in hazards])
    risk_set_means = [
        sum_risk_sets(time, X * hazard.risk_weights[:, None], times) / hazard.denominators[:, None]
        for hazard in hazards
    ]
    weights = get_row_weights(data) / get_row_weights(data).sum()
    multipliers = np.array([np.ones(len(bin_times)), horizon - bin_times])
    values, influence = np.empty((len(settings), 2)), np.empty((len(X), len(settings), 2))
    gradients = np.zeros((len(models), 2, len(settings), X.shape[1] + 1))
    for index, setting in enumerate(settings):
        counterfactual = X.copy()
        counterfactual[:, :count] = setting - model.X[:, :count].mean(axis=0)
        row_values, bin_derivatives = np.empty((len(X), 2)), np.zeros((len(models), 2, len(bin_times)))
        for start in range(0, len(X), BATCH_ROW_COUNT):
            rows = np.s_[start : start + BATCH_ROW_COUNT]
            relative_risks = np.exp(coefficients @ counterfactual[rows].T)
            row_values[rows], batch_derivatives, log_risk_derivatives = _differentiate_incidence(
                relative_risks, increments, multipliers, weights[rows]
            )
            bin_derivatives += batch_derivatives
            gradients[:, :, index, 1:] += log_risk_derivatives @ counterfactual[rows]
        values[index] = weights @ row_values
        influence[:, index] = weights[:, None] * (row_values - values[index])
        for cause, hazard in enumerate(hazards):
            time_derivatives = bin_derivatives[cause][:, bins]
            influence[:, index] += hazard.compute_row_influence(time_derivatives.T)
            gradients[cause, :, index, 1:] -= (time_derivatives * hazard.increments) @ risk_set_means[cause]
    covariance = np.zeros((values.size, values.size))
    for cause_model, gradient in zip(models, gradients, strict=True):
        if cause_model.influence is None:
            flat = gradient.reshape(values.size, -1)
            covariance += flat @ cause_model.inference.covariance @ flat.T
        else:
            influence += np.tensordot(cause_model.influence, gradient.T, 1)
    return values, influence, covariance


def _differentiate_incidence(
    relative_risks: Floats, increments: Floats, multipliers: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each row's sums of `multipliers` (values x bins) times the first cause's incidence in each bin.

    `relative_risks` is causes x rows, and `increments` causes x bins. The other results are the derivatives of the
    sums' total under `weights`: in `increments` (causes x values x bins), and in the rows' log relative risks (causes
    x values x rows).
    """
    earlier_hazards = increments.cumsum(axis=1) - increments
    survival = np.exp(relative_risks.T @ -earlier_hazards)
    total = np.maximum(relative_risks.T @ increments, MIN_BIN_HAZARD)
    failure = -np.expm1(-total)
    # Each bin's expected time at risk, as a fraction of its width, and the derivative of that in `total`.
    exposure = failure / total
    slope = survival * (1 - failure - exposure) / total
    exposure *= survival
    event_risk, event_terms = relative_risks[0], multipliers * increments[0]
    row_values = event_risk[:, None] * (exposure @ event_terms.T)
    # A cause's hazard in a bin shortens the exposure in that bin, and lowers the survival to all later bins.
    row_factors = relative_risks * event_risk * weights
    bin_derivatives = event_terms * (row_factors @ slope)[:, None] - _sum_later(
        event_terms * (row_factors @ exposure)[:, None]
    )
    row_derivatives = row_factors[:, None] * (
        (event_terms * increments[:, None]) @ slope.T - (event_terms * earlier_hazards[:, None]) @ exposure.T
    )
    bin_derivatives[0] += multipliers * ((event_risk * weights) @ exposure)
    row_derivatives[0] += weights * row_values.T
    return row_values, bin_derivatives, row_derivatives
