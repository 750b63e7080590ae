"""The searches that stand in for a bootstrap's own, for several classes on a large table."""

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Analysis, Settings, Target
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.validation.bootstrap_fits import make_half_samples
from fitbrief.analyses.validation.evidence import build_evidence
from fitbrief.analyses.validation.model_comparison import Cohort
from fitbrief.data.table import Column, Table


def test_half_samples_are_complementary_pairs_of_whole_folds():
    halves = make_half_samples(np.arange(10) % 5)
    assert [sorted(set(half % 5)) for half in halves] == [[0, 2, 4], [1, 3], [0, 1, 2], [3, 4]]
    assert sum(map(len, halves)) == 20


def test_bootstraps_also_refit_the_formulas_of_half_samples():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = (np.outer(np.abs(X[:, 0] - 0.3) - 0.8, [0, 2, -2]) + rng.gumbel(size=(1000, 3))).argmax(axis=1)
    analysis = Analysis(models=("curved",), bootstraps=4)
    kind = make_kind(Settings(kind="multiclass", target=Target(levels=tuple("abc")), analysis=analysis))
    table, fitted_row_counts = Table(np.asfortranarray(X), (Column("u"), Column("v"))), []
    data = Dataset(
        table, 1.0 * y, np.arange(1000), null_residual_function=kind.encoder.compute_null_residuals
    )
    evidence = build_evidence(Cohort(data, table), kind)
    search = evidence.procedures["curved"]

    def record_search(training_set):
        fitted_row_counts.append(len(training_set.row_indices))
        return search(training_set)

    evidence.procedures["curved"] = record_search
    assert len(evidence.bootstrap_fits.formulas["curved"]) == 4
    assert fitted_row_counts == [600, 400, 600, 400]
