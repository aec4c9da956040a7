"""One record of folds and clusters, through every interface and into files."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from related import FIXED, RIDGES, cv_rsquared, fit, frame, said, series
from sklearn.model_selection import TimeSeriesSplit

import penrrr
from penrrr.core.data import TimeOrder
from penrrr.sklearn import PenalizedRRRegressor
from penrrr.tuning.stretches import stretch_splits

FORMULA = "y0 + y1 + y2 ~ ."


@pytest.fixture(scope="module")
def df():
    rng = np.random.default_rng(0)
    return frame(series(rng, 240, 3), series(rng, 240, 6))


def assert_same(one, other):
    assert_allclose(one.cv_curve["cv_error"], other.cv_curve["cv_error"], 1e-8)
    assert_allclose(one.infer().terms, other.infer().terms, 1e-6)


@given(
    st.integers(40, 300), st.integers(8, 40), st.integers(0, 12), st.integers(2, 8), st.integers()
)
def test_stretches_hold_each_run_out_once_and_keep_their_distance(n, count, gap, folds, shift):
    position = np.random.default_rng(n).permutation(n)
    runs, gap = position * count // n, gap * n // 100
    splits = list(stretch_splits(TimeOrder(position, gap), runs, folds, range(shift, shift + 1)))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(n))
    for train, test in splits:
        assert not gap or not set(runs[train]) & set(runs[test])
        assert np.abs(position[train, None] - position[test]).min() > gap


@pytest.mark.parametrize("cv", [None, TimeSeriesSplit(3)])
@pytest.mark.parametrize("how", ["column", "values", "index"])
def test_time_puts_a_shuffled_frame_in_order(df, how, cv):
    days = pd.date_range("2020-01-01", periods=len(df))
    shuffled, time = df.assign(day=days).sample(frac=1, random_state=0), "day"
    if how == "values":
        time = shuffled.pop("day").to_numpy()
    elif how == "index":
        shuffled, time = shuffled.set_index("day"), None
    res = penrrr.fit(FORMULA, shuffled, time=time, cv=cv, **RIDGES)
    assert_same(res, penrrr.fit(FORMULA, df, cv=cv, **RIDGES))


@pytest.mark.parametrize(("time", "cv"), [(True, None), (None, TimeSeriesSplit(2))])
def test_a_series_that_is_stated_needs_no_evidence(time, cv):
    rng = np.random.default_rng(0)
    res = fit(rng.normal(size=(18, 2)), rng.normal(size=(18, 3)), RIDGES | {"cv": cv}, time=time)
    assert len(res.cross_validate(TimeSeriesSplit(2)).fits) == 2
    assert "The rows are a time series" in said(res)
    assert res.infer().cov_type == "cluster"


def test_groups_come_first(df):
    groups = np.arange(len(df)) // 40
    res = penrrr.fit(FORMULA, df, groups=groups, time=True, **RIDGES)
    assert_same(res, penrrr.fit(FORMULA, df, groups=groups, time=False, **RIDGES))
    assert "over 6 groups" in said(res)


def test_more_folds_than_runs_leave_one_run_out(df):
    res = penrrr.fit(FORMULA, df, cv=len(df), **RIDGES)
    runs = said(res).split("kept together in ")[1].split()[0]
    assert f"{runs}-fold CV" in said(res)


def test_repeats_move_the_stretches():
    rng = np.random.default_rng(0)
    Y, X = series(rng, 2000, 3, 0.6), series(rng, 2000, 4, 0.6)
    first, second, both = (
        fit(Y, X, RIDGES | more).cv_curve["cv_error"] for more in ({}, {"seed": 1}, {"repeats": 2})
    )
    assert not np.allclose(first, second, 1e-6)
    assert_allclose(both, (first + second) / 2, 1e-3)


def test_strata_that_would_mix_runs_name_the_way_out(df):
    with pytest.raises(penrrr.InputError, match="time=False"):
        penrrr.fit(FORMULA, df, **FIXED).permutation_test(9, strata=np.arange(len(df)) % 2)


def test_a_file_and_a_pickle_keep_the_runs(df, tmp_path):
    res = penrrr.fit(FORMULA, df, **RIDGES)
    res.save(tmp_path / "whole")
    for again in penrrr.load(tmp_path / "whole"), pickle.loads(pickle.dumps(res)):
        assert_same(again.at(rank=1), res.at(rank=1))
        assert_allclose(again.cross_validate().table, res.cross_validate().table)
        assert_allclose(
            again.get_prediction().summary_frame(), res.get_prediction().summary_frame()
        )
    res.save(tmp_path / "stripped", remove_data=True)
    assert said(penrrr.load(tmp_path / "stripped")) == said(res)


def test_the_estimator_finds_the_series_too(df):
    Y, X = df.filter(like="y"), df.filter(like="x")
    assert_same(PenalizedRRRegressor(**RIDGES).fit(X, Y).results_, fit(Y, X, RIDGES))
    plain = PenalizedRRRegressor(time=False, **RIDGES).fit(X, Y).results_
    assert_same(plain, fit(Y, X, RIDGES, time=False))
    rows = np.random.default_rng(0).permutation(len(df))
    timed = PenalizedRRRegressor(**RIDGES).fit(X.iloc[rows], Y.iloc[rows], time=rows).results_
    assert_same(timed, fit(Y, X, RIDGES))


def test_a_series_on_dask_gets_stretches_and_no_p_values(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    rng = np.random.default_rng(0)
    lazy = dd.from_pandas(frame(series(rng, 900, 3, 0.95), series(rng, 900, 20, 0.95)), 3)
    options = RIDGES | {"rank": 3}
    assert cv_rsquared(penrrr.fit(FORMULA, lazy, time=False, **options)) > 0.15
    res = penrrr.fit(FORMULA, lazy, **options)
    assert cv_rsquared(res) < 0.03
    assert "the folds hold out whole stretches" in said(res)
    res.save(tmp_path / "fit")
    for each in res, penrrr.load(tmp_path / "fit").at(select="cv1se"):
        assert "No p-values. To allow for the groups, or a series" in said(each)


def test_fits_with_other_runs_compare_on_one_set_of_folds(df):
    plain, found = (penrrr.fit(FORMULA, df, time=time, **RIDGES) for time in (False, None))
    assert plain.cv_curve["cv_error"].min() < found.cv_curve["cv_error"].min()
    errors = penrrr.compare(plain, found).loc["fit"].loc["cv_error"]
    assert_allclose(list(errors), found.cv_curve["cv_error"].min())


def test_the_estimator_follows_an_index_of_dates(df):
    dated = df.set_axis(pd.date_range("2020", periods=len(df))).sample(frac=1, random_state=0)
    found = PenalizedRRRegressor(**RIDGES).fit(dated.filter(like="x"), dated.filter(like="y"))
    assert_same(found.results_, penrrr.fit(FORMULA, df, **RIDGES))


@pytest.mark.parametrize("time", [None, True])
def test_dask_looks_past_an_empty_partition(df, time):
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(df.assign(day=range(len(df))), 3).query("day >= 75")
    assert "No p-values" in said(penrrr.fit(f"{FORMULA} - day", lazy, time=time, **RIDGES))
