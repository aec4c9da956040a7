import numpy as np
import plain
import pytest
from plain import draw, fit
from sklearn import model_selection as ms

import penrrr
from penrrr.core.data import Data
from penrrr.core.families import Likelihood, Multinomial
from penrrr.core.layout import Layout
from penrrr.core.matrix import as_matrix
from penrrr.tuning.folds import random_folds

TIGHT = penrrr.Control(tol=1e-11)
GROUPS = np.arange(60) // 4


def naive(Y, X, splits, row, weights=None, covariates=None, **options):
    """Refit each fold from its rows. Returns the pooled error per cell, and its SE."""
    w = np.ones(len(Y)) if weights is None else weights
    errors, sizes = [], []
    for train, test in splits:
        old, new = (None, None) if covariates is None else (covariates[train], covariates[test])
        res = fit(Y[train], X[train], weights=w[train], covariates=old, lam=row.lam, **options)
        squares = (Y[test] - res.predict(X[test], covariates=new).to_numpy()) ** 2
        errors.append(np.average(squares.mean(axis=1), weights=w[test]))
        sizes.append(w[test].sum())
    tested = np.concatenate([np.arange(len(Y))[test] for _, test in splits])
    folds = len(errors) * len(set(tested)) / len(tested)  # repeats bring no new rows
    se = np.std(errors, ddof=1) / np.sqrt(folds) if len(errors) > 1 else np.nan
    return np.average(errors, weights=sizes), se


def check(Y, X, cv, splits, groups=None, rel=1e-7, **options):
    curve = fit(Y, X, cv=cv, groups=groups, lam=np.geomspace(2, 0.1, 25), **options).cv_curve
    for row in curve[::4].itertuples():
        expected = naive(Y, X, splits, row, **options)
        assert (row.cv_error, row.cv_se) == pytest.approx(expected, rel=rel, nan_ok=True)


def by_label(labels):
    return [(labels != each, labels == each) for each in np.unique(labels)]


@pytest.mark.parametrize("penalty", ["lasso", "scad", "hard", "bridge", "adaptive"])
@pytest.mark.parametrize("p", [12, 70, 300])
def test_the_curve_is_the_naive_loop(penalty, p):
    labels = np.arange(60) % 7 % 4
    check(*draw(60, p), labels, by_label(labels), rank=2, penalty=penalty, control=TIGHT)


@pytest.mark.parametrize("p", [12, 600])
def test_with_weights_covariates_a_second_stage_and_a_column_constant_in_a_fold(p):
    (Y, X), labels = draw(60, p + 2), np.arange(60) % 3
    X[labels != 0, 2] = 0.1
    options = {"weights": 1.0 + np.arange(60) % 4, "covariates": X[:, :2], "refit": "ols"}
    check(
        Y,
        X[:, 2:],
        labels,
        by_label(labels),
        rank=2,
        penalty="lasso",
        ridge=0.05,
        control=TIGHT,
        **options,
    )


@pytest.mark.parametrize("penalty", ["lasso", "scad"])
def test_on_yeast_at_the_default_tolerance(yeast, penalty):
    Y, X, labels = yeast.to_numpy()[:, :18], yeast.to_numpy()[:, 18:], np.arange(542) % 5
    curve = fit(Y, X, cv=labels, rank=4, penalty=penalty).cv_curve
    for row in curve[::5].itertuples():
        expected = naive(Y, X, by_label(labels), row, rank=4, penalty=penalty)[0]
        assert row.cv_error == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("p", [12, 300])
@pytest.mark.parametrize(
    "splitter",
    [
        ms.GroupKFold(3),
        ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        ms.RepeatedKFold(n_splits=2, n_repeats=7, random_state=0),
        ms.TimeSeriesSplit(3, gap=2),
        ms.ShuffleSplit(1, test_size=20, random_state=0),
    ],
    ids=["grouped", "repeated", "often repeated", "time series", "validation set"],
)
def test_splitters(splitter, p):
    Y, X = draw(60, p)
    groups = GROUPS if isinstance(splitter, ms.GroupKFold) else None
    splits = list(splitter.split(X, groups=groups))
    check(Y, X, splitter, splits, groups, rank=2, penalty="lasso", control=TIGHT)


def test_folds_of_the_summed_loss_use_the_full_n():
    Y, X = draw(60)
    lams = np.array([0.5, 0.2])
    summed = fit(Y, X, rank=2, penalty="lasso", lam=2 * 60 * lams, loss="sum").cv_curve
    mean = fit(Y, X, rank=2, penalty="lasso", lam=lams).cv_curve
    np.testing.assert_allclose(summed["cv_error"], mean["cv_error"])


def test_random_folds_keep_groups_whole_and_share_out_classes():
    classes = np.repeat([0, 1, 2], [45, 10, 5])
    layout = Layout(np.arange(2), True, Likelihood((Multinomial(),) * 3), False)
    arrays = np.eye(3)[classes], as_matrix(np.zeros((60, 1))), np.ones((60, 1)), layout
    block = random_folds(Data(*arrays), 5, 0).block
    assert [np.bincount(classes[block == k]).tolist() for k in range(5)] == [[9, 2, 1]] * 5
    assert not np.array_equal(block, random_folds(Data(*arrays), 5, 1).block)
    block = random_folds(Data(*arrays, clusters=GROUPS), 5, 0).block
    assert (block[::4] == block.reshape(15, 4).T).all()
    assert np.bincount(block).tolist() == [12] * 5


def test_splits_that_leak_are_refused():
    Y, X = draw(60)
    for cv in np.arange(60) % 3, ms.KFold(4):
        with pytest.raises(penrrr.InputError, match="one group on both sides"):
            fit(Y, X, rank=2, groups=GROUPS, cv=cv)
    with pytest.raises(penrrr.InputError, match="maximum is 15, the number of groups"):
        fit(Y, X, rank=2, groups=GROUPS, cv=16)


@pytest.mark.filterwarnings("ignore:Row 0 has")
def test_a_huge_value_in_one_fold_does_not_spoil_the_others():
    (Y, X), labels = draw(60), np.arange(60) % 3
    X[0, 5] = 1e9
    splits = [(np.flatnonzero(labels != 0), np.flatnonzero(labels == 0)[1:])]

    class Split:
        def get_n_splits(self):
            return 1

        def split(self, *_):
            return splits

    check(Y, X, Split(), splits, rank=2, penalty="lasso", control=TIGHT)
    assert plain.lam_max(Y, X) > 2
