import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

from fitbrief.analyses.core.splits import CVSplits, generate_bootstrap_samples, split_holdout

seeded = settings(derandomize=True, max_examples=40, deadline=None)


@seeded
@given(st.integers(0, 1000), st.integers(8, 40))
def test_every_row_is_tested_once_a_repeat_and_no_subject_is_split(seed, subject_count):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(subject_count), rng.integers(1, 5, subject_count))
    cv_splits = CVSplits.from_groups(groups, rng.integers(2, size=len(groups)).astype(float), 3, 2, seed)
    assert (np.bincount(np.concatenate([test for _, test in cv_splits.splits])) == 2).all()
    for train, test in [*cv_splits.splits, split_holdout(groups, 0.3, seed)]:
        assert not set(groups[train]) & set(groups[test])
        assert len(train) + len(test) == len(groups)


@seeded
@given(st.integers(0, 1000), st.integers(5, 40))
def test_folds_share_the_events_evenly(seed, event_count):
    y = (np.arange(100) < event_count).astype(float)
    counts = [y[test].sum() for _, test in CVSplits.from_groups(np.arange(100), y, 3, 1, seed).splits]
    assert max(counts) - min(counts) <= 1


def test_the_hold_out_is_scikit_learns():
    expected = train_test_split(np.arange(656), test_size=0.2, random_state=0)[1]
    assert set(split_holdout(np.arange(656), 0.2, 0)[1]) == set(expected)


def test_a_bootstrap_draws_whole_subjects():
    for row_indices, frequencies in generate_bootstrap_samples(np.repeat(np.arange(20), 3), 5, 0):
        copies = np.bincount(row_indices, frequencies, minlength=60).reshape(20, 3)
        assert (copies == copies[:, :1]).all()
        assert copies[:, 0].sum() == 20


def test_ten_groups_of_different_sizes_get_other_folds_in_each_repeat_and_seed():
    groups = np.repeat(np.arange(10), np.arange(11, 21))
    seeded_splits = [CVSplits.from_groups(groups, None, 3, 4, seed) for seed in range(5)]
    partitions = [
        frozenset(frozenset(groups[folds == k]) for k in range(5))
        for cv_splits in seeded_splits
        for folds in cv_splits.folds
    ]
    assert len(set(partitions)) >= 16
    assert all(27 <= len(test) <= 35 for cv_splits in seeded_splits for _, test in cv_splits.splits)


@seeded
@given(st.integers(0, 1000), st.integers(2, 12), st.booleans())
def test_folds_share_the_subjects_of_the_rarer_class_evenly(seed, minority_count, flipped):
    groups = np.repeat(np.arange(43), np.random.default_rng(seed).integers(2, 5, 43))
    y = ((groups < minority_count) != flipped).astype(float)
    counts = [
        len(set(groups[test]) & set(range(minority_count)))
        for _, test in CVSplits.from_groups(groups, y, 3, 1, seed).splits
    ]
    assert max(counts) - min(counts) <= 1
