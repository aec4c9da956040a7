"""Which orders of the rows count as a series, and which rows as copies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from related import RIDGES, fit, said, series, visits
from scipy import sparse

from penrrr.core.data import Data
from penrrr.core.families import Gaussian, Likelihood
from penrrr.core.layout import Layout
from penrrr.core.matrix import as_matrix
from penrrr.dependence import effective_rows, find_runs, first_equal_rows


def as_data(Y, X):
    layout = Layout(np.arange(X.shape[1] + 1), True, Likelihood((Gaussian(),) * Y.shape[1]), True)
    return Data(Y, as_matrix(X), np.ones((len(Y), 1)), layout)


def runs(Y, X):
    return find_runs(as_data(Y, X), np.arange(len(Y)), False)


def with_signal(rng, n, p):
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return X[:, :3] @ rng.normal(size=(3, 4)) + rng.normal(size=(n, 4)), X


def by_a_response(rng, p):
    Y, X = with_signal(rng, 120, p)
    order = np.argsort(-Y[:, 1])
    return Y[order], X[order]


def by_a_predictor(rng, p):
    Y, X = with_signal(rng, 120, p)
    order = np.argsort(X[:, 0])
    return Y[order], X[order]


def by_a_class(rng, p):
    label = np.arange(120) // 24
    X = visits(rng, label, p)
    return visits(rng, label, 4) + X[:, :1], np.c_[np.eye(5)[label][:, 1:], X]


def cases_then_controls(rng, p):
    label = np.arange(120) // 60
    return 1.0 * label[:, None], visits(rng, label, p)


def each_case_then_its_control(rng, p):
    label = np.arange(120) % 2
    return 1.0 * label[:, None], visits(rng, label, p)


def one_way(rng, p):
    label = np.arange(rng.integers(2, 21)).repeat(rng.integers(2, 12))
    return np.exp(visits(rng, label, 4)), np.eye(label.max() + 1)[label][:, 1:]


def factorial(rng, p):
    a, b = np.indices(rng.integers(2, 12, 2)).reshape(2, -1).repeat(3, axis=1)
    X = np.c_[np.eye(a.max() + 1)[a][:, 1:], np.eye(b.max() + 1)[b][:, 1:]]
    return visits(rng, a, 4) + visits(rng, b, 4), X


def only_x_is_a_series(rng, p):
    X = series(rng, 300, 5, 0.8)
    return X[:, :1] + rng.normal(size=(300, 4)), X


def only_y_is_a_series(rng, p):
    return series(rng, 120, 4), rng.normal(size=(120, p))


@pytest.mark.parametrize("p", [5, 200])
@pytest.mark.parametrize(
    "draw",
    [
        by_a_response,
        by_a_predictor,
        by_a_class,
        cases_then_controls,
        each_case_then_its_control,
        one_way,
        factorial,
        only_x_is_a_series,
        only_y_is_a_series,
    ],
)
def test_an_order_alone_makes_no_series(draw, p):
    detected = [runs(*draw(np.random.default_rng([seed, p]), p)) is not None for seed in range(70)]
    assert sum(detected) <= 2


def test_what_is_left_alone_is_exactly_the_fit_of_time_false():
    Y, X = by_a_predictor(np.random.default_rng(0), 5)
    default = said(fit(Y, X, RIDGES))
    independent = said(fit(Y, X, RIDGES, time=False))
    assert default.split("Model:")[1] == independent.split("Model:")[1]


def before_and_after(rng):
    return series(rng, 200, 3, 0.7), 1.0 * (np.arange(200) >= 100)[:, None]


def a_trend_among_independent_columns(rng):
    return series(rng, 200, 3, 0.7), np.c_[np.arange(200.0), rng.normal(size=(200, 30))]


def one_response_of_many(rng):
    return np.c_[series(rng, 300, 1), rng.normal(size=(300, 30))], series(rng, 300, 5)


def differences(rng):
    return np.diff(rng.normal(size=(301, 4)), axis=0), np.diff(rng.normal(size=(301, 8)), axis=0)


def a_few_sites_that_were_measured_once(rng):
    site = np.arange(120) // 10
    return visits(rng, site, 4), visits(rng, site, 3, 0.0)


def more_columns_than_subjects(rng):
    subject = np.arange(400) // 16
    return visits(rng, subject, 4), visits(rng, subject, 40, 0.0)


def replicates_sorted_by_their_response(rng):
    sample = np.arange(120) // 3
    return 1.0 * (sample[:, None] >= 20), visits(rng, sample, 50, 0.1)


def one_huge_outlier(rng):
    Y = series(rng, 300, 1)
    Y[100] = 1e9
    return Y, series(rng, 300, 4)


def sparse_columns(rng):
    return series(rng, 300, 3), sparse.csc_array(np.maximum(series(rng, 300, 20) - 2, 0))


def timestamps(rng):
    return 1e12 + series(rng, 300, 3), 1.7e18 + 1e9 * series(rng, 300, 3)


@pytest.mark.parametrize(
    "draw",
    [
        before_and_after,
        a_trend_among_independent_columns,
        one_response_of_many,
        differences,
        a_few_sites_that_were_measured_once,
        more_columns_than_subjects,
        one_huge_outlier,
        replicates_sorted_by_their_response,
        sparse_columns,
        timestamps,
    ],
)
def test_related_rows_are_found(draw):
    assert sum(runs(*draw(np.random.default_rng(seed))) is not None for seed in range(20)) >= 19


def test_uneven_replicates_are_cut_exactly():
    rng = np.random.default_rng(0)
    sample = np.arange(50).repeat(rng.integers(1, 7, 50))
    found = runs(visits(rng, sample, 3, 0.3), visits(rng, sample, 40, 0.1))
    np.testing.assert_array_equal(found.run, sample)


def test_a_frame_sorted_by_an_unnamed_class_is_fitted_as_well_as_before():
    rng, label = np.random.default_rng(0), np.arange(1100) % 5
    label[:100].sort()
    Y, X = visits(rng, label, 6), visits(rng, label, 300, 1.5)
    found, plain = (fit(Y[:100], X[:100], RIDGES | {"rank": 4}, time=t) for t in (None, False))
    assert "sorted by something that the model lacks" in said(found)
    errors = [np.mean((res.predict(X[100:]).to_numpy() - Y[100:]) ** 2) for res in (found, plain)]
    assert errors[0] < 1.02 * errors[1]


@pytest.mark.parametrize("phi", [0.5, 0.9, 0.99])
def test_a_long_series_gets_the_runs_that_theory_gives(phi):
    rng, n, r = np.random.default_rng(0), 40_000, phi**2
    found = runs(series(rng, n, 8, phi), series(rng, n, 8, phi))
    tau = r / (1 - r) ** 2 / ((1 + r) / (1 - r))
    assert found.run[-1] + 1 == pytest.approx(2 * (n / tau) ** 0.4, rel=0.2)
    assert found.gap == pytest.approx(np.log(0.02) / np.log(r), rel=0.35)
    assert effective_rows(series(rng, n, 8, phi)).mean() == pytest.approx(
        n * (1 - phi) / (1 + phi), rel=0.2
    )


@given(st.integers(0, 1000), st.integers(1, 10), st.booleans())
def test_copies_are_those_that_pandas_finds(seed, count, compressed):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(np.r_[:60, rng.integers(60, size=count)])
    Y, X = rng.normal(size=(60, 2))[rows], rng.normal(size=(60, 4))[rows]
    first = first_equal_rows(as_data(Y, sparse.csc_array(X) if compressed else X))
    table = pd.DataFrame(np.c_[Y, X]).reset_index()
    np.testing.assert_array_equal(first, table.groupby([*range(6)])["index"].transform("min"))


@pytest.mark.parametrize("kind", ["rounded", "a scale of five", "zeros", "zeros in one arm"])
def test_rows_that_agree_by_chance_are_no_copies(kind):
    for seed in range(30):
        rng, arm = np.random.default_rng(seed), np.arange(90) % 3
        Y = 3 * arm[:, None] + rng.normal(size=(90, 1 + seed % 3))
        Y = {
            "rounded": Y.round(1),
            "a scale of five": (Y / 2).round().clip(0, 4),
            "zeros": Y * (rng.random(Y.shape) < 0.3),
            "zeros in one arm": Y * (arm[:, None] > 0),
        }[kind]
        assert first_equal_rows(as_data(Y, np.eye(3)[arm][:, 1:])) is None
