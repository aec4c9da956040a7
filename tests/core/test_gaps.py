"""Least squares on the observed cells, against plain numpy and the solver for any cells."""

from unittest import mock

import numpy as np
import pandas as pd
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import penrrr
from penrrr.core import problem
from penrrr.core.candidate import Candidate, Settings
from penrrr.core.data import Data
from penrrr.core.families import Gaussian, Likelihood
from penrrr.core.fitting.responses import prepare
from penrrr.core.fitting.ridges import own_ridges
from penrrr.core.layout import Layout
from penrrr.core.losses import missing
from penrrr.core.losses.cells import CellLoss
from penrrr.core.matrix import as_matrix
from penrrr.core.threads import workers
from penrrr.tuning import problems

TIGHT = penrrr.Control(tol=1e-8)
TIGHT_AND_COARSE = penrrr.Control(tol=1e-8, per_decade=5)
TALL = 600  # rows, which are fitted from their moments


def draw(n=80, p=12, q=5, share=0.2, seed=0):
    """Y with more gaps in some responses than in others, X, two covariates, and weights."""
    rng = np.random.default_rng([seed, 1])
    Y, X = plain.draw(n, p, q, seed=seed)
    U = rng.normal(size=(n, 2)) + X[:, :2]
    Y = Y + U @ rng.normal(size=(2, q))
    Y[rng.random(Y.shape) < np.linspace(0, 2 * share, q)] = np.nan
    return Y, X, U, rng.uniform(0.5, 2, n)


def fit(Y, X, **options):
    return plain.fit(Y, X, missing="observed", **options)


def problem_of(Y, X):
    n, p = X.shape
    layout = Layout(np.arange(p + 1), True, Likelihood((Gaussian(),) * Y.shape[1]), False)
    with workers(1) as team:
        (whole,) = problems.problems(Data(Y, as_matrix(X), np.ones((n, 1)), layout), None, team)
    return whole


def standardized(X, U, w):
    """X net of the covariates, and its SDs."""
    design = np.column_stack([np.ones(len(X)), U])
    root = np.sqrt(w)[:, None]
    net = X - design @ np.linalg.lstsq(design * root, X * root, rcond=None)[0]
    sd = np.sqrt(w @ net**2 / w.sum())
    return net / sd, sd


def own_rows_ridge(Y, Z, U, w, ridges):
    """p × q: each response's ridge on its own rows, with the covariates not penalized."""
    design = np.column_stack([np.ones(len(Z)), U, Z])
    c = design.shape[1] - Z.shape[1]
    C = []
    for y, ridge in zip(Y.T, ridges):
        seen = ~np.isnan(y)
        weighted = design[seen].T * w[seen] / w.sum()
        penalty = np.diag([0.0] * c + [ridge] * Z.shape[1])
        C.append(np.linalg.solve(weighted @ design[seen] + penalty, weighted @ y[seen])[c:])
    return np.transpose(C)


@given(
    st.integers(0, 1000),
    st.sampled_from([(80, 12, 5), (300, 6, 4), (30, 60, 6)]),
    st.sampled_from(["lasso", "scad", "mcp"]),
    st.integers(1, 4),
    st.floats(0.05, 0.35),
)
def test_a_fit_is_optimal_on_the_observed_cells(seed, shape, penalty, rank, share):
    Y, X, U, w = draw(*shape, share, seed)
    res = fit(Y, X, covariates=U, weights=w, penalty=penalty, rank=rank, lam=0.3, control=TIGHT)
    Z, sd = standardized(X, U, w)
    gradient = np.nan_to_num(Y - res.fittedvalues.to_numpy()) * w[:, None] / w.sum()
    C = res.coef.to_numpy() * sd[:, None]

    def slope(t):
        return plain.DERIVATIVES[penalty](t, 0.3)

    assert res.converged
    assert np.abs(np.column_stack([np.ones(len(U)), U]).T @ gradient).max() < 1e-9
    assert plain.violation(Z.T @ gradient, C, rank, slope, 0.3) < 1e-6


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "lasso", "rank": 2},
        {"penalty": "lasso", "rank": 5, "ridge": 0.1, "shrink": [0.0, 0.05]},
        {"penalty": "lasso", "rank": 2, "select_responses": 3},
        {"penalty": None, "rank": 2, "ridge": [0.0, 0.3]},
        {"penalty": penrrr.Forward(3), "lam": 0, "rank": 3, "ridge": [0.01, 0.1]},
    ],
    ids=str,
)
def test_it_is_the_estimator_of_the_solver_for_any_cells(options, monkeypatch):
    Y, X, U, w = draw()
    options = options | {"covariates": U, "weights": w, "standardize_y": True, "cv": 3}
    options["control"] = TIGHT_AND_COARSE
    ours = fit(Y, X, **options)
    monkeypatch.setattr(problem, "GappedLoss", CellLoss)
    theirs = fit(Y, X, **options)
    assert_allclose(ours.cv_curve["cv_error"], theirs.cv_curve["cv_error"], rtol=1e-6)
    assert_allclose(ours.params, theirs.params, atol=1e-6)
    assert_allclose(ours.objective, theirs.objective, rtol=1e-8)
    assert_allclose(ours.deviance, theirs.deviance, rtol=1e-6)
    assert_allclose(ours.rsquared, theirs.rsquared, rtol=1e-6)


@pytest.mark.parametrize("n", [80, TALL])
def test_the_log_likelihood_is_that_of_the_observed_cells(n):
    Y, X, U, w = draw(n)
    res = fit(Y, X, covariates=U, weights=w, penalty="lasso", rank=2, lam=0.1)
    residuals = Y - res.fittedvalues.to_numpy()
    w = np.where(np.isnan(Y), np.nan, w[:, None] / w.mean())
    variance = np.nansum(w * residuals**2) / np.nansum(w)
    llf = -0.5 * (np.nansum(w) * (np.log(2 * np.pi * variance) + 1) - np.nansum(np.log(w)))
    assert_allclose(res.llf, llf, rtol=1e-10)


def both_ways(monkeypatch, Y, X, **options):
    """The fit from moments, and the one from the rows."""
    sums = mock.Mock(wraps=problems.sum_gaps)
    monkeypatch.setattr(problems, "sum_gaps", sums)
    from_moments = fit(Y, X, control=TIGHT_AND_COARSE, **options)
    assert sums.called
    monkeypatch.setattr(problems, "_GAP_ROWS_A_COLUMN", np.inf)
    return from_moments, fit(Y, X, control=TIGHT_AND_COARSE, **options)


def assert_same_fits(ours, theirs):
    scores = ours.cv_curve.columns.intersection(["cv_error", "bic"])
    assert len(scores)
    assert_allclose(ours.cv_curve[scores], theirs.cv_curve[scores], rtol=1e-6)
    assert_allclose(ours.fittedvalues, theirs.fittedvalues, rtol=1e-9, atol=1e-6)
    for name in "llf", "rsquared", "objective", "loadings":
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "scad", "rank": 2, "standardize_y": True},
        {"penalty": "lasso", "rank": 5, "repeats": 6},
        {"penalty": "lasso", "rank": 2, "whiten": True},
        {"penalty": "lasso", "rank": 5, "ridge": 0.1, "shrink": [0.0, 0.05]},
        {"penalty": "lasso", "rank": 2, "select_responses": 3},
        {"penalty": "lasso", "rank": 2, "select": "bic"},
        {"penalty": None, "rank": [2, 5], "ridge": [0.0, 0.3]},
    ],
    ids=str,
)
def test_tall_data_has_the_same_fit_from_moments_as_from_its_rows(options, monkeypatch):
    Y, X, U, w = draw(TALL)
    if options.get("penalty") and "select" not in options:
        options = options | {"lam": [0.5, 0.1, 0.02]}
    options = options | {"covariates": U, "weights": w, "offset": np.linspace(0, 3, TALL)}
    assert_same_fits(*both_ways(monkeypatch, Y, X, **options))


@pytest.mark.filterwarnings("ignore::penrrr.errors.DataWarning")
@pytest.mark.parametrize("hold", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("penalty", ["lasso", None])
def test_moments_bear_copies_rare_columns_timestamps_and_rare_responses(hold, penalty, monkeypatch):
    Y, X, _, _ = draw(TALL)
    X[:, 3] = X[:, 0]
    X[:, 4] = np.arange(TALL) == 7
    X[:, 5] = 2.0
    X[:, 6] += 1e9
    Y[:, 0] += 1e6
    Y[1:, 1] = np.nan
    Y[0, 1] = 3.0
    male = np.arange(TALL) % 2
    Y[male > 0, 2] = np.nan
    options = {"lam": [0.3, 0.03]} if penalty else {"ridge": [1e-3, 0.1]}
    fits = both_ways(monkeypatch, Y, hold(X), covariates=male, penalty=penalty, rank=5, **options)
    assert_allclose(*[each.cv_curve["cv_error"] for each in fits], rtol=1e-6)
    assert_allclose(*[each.fittedvalues for each in fits], atol=1e-5)


def test_columns_that_differ_in_their_seventh_digit_keep_it():
    Y, X, _, _ = draw(TALL)
    X[:, 1] = X[:, 0] + 3e-7 * X[:, 1]
    res = fit(Y, X, penalty=None, rank=5, control=TIGHT)
    for y, ours in zip(Y.T, res.fittedvalues.to_numpy().T):
        seen = ~np.isnan(y)
        span = linalg.orth(np.column_stack([np.ones(TALL), X])[seen])
        assert_allclose(ours[seen], span @ (y[seen] @ span), atol=1e-6)


@pytest.mark.filterwarnings("ignore:The response Y1")
@pytest.mark.parametrize("n", [80, TALL])
def test_a_fold_that_never_sees_a_response_learns_nothing_of_it(n):
    Y, X, _, _ = draw(n)
    Y[1:, 0] = np.nan
    errors = []
    for value in 0.0, 1000.0:
        Y[0, 0] = value
        errors.append(fit(Y, X, penalty="lasso", rank=2, lam=[0.5, 0.1]).cv_curve["cv_error"][0])
    assert errors[1] > 10 * errors[0]


@pytest.mark.parametrize("n", [80, TALL])
def test_whitening_is_the_fit_to_responses_of_equal_noise(n):
    Y, X, _, _ = draw(n)
    Y *= [0.1, 1.0, 1.0, 3.0, 10.0]
    res = fit(Y, X, penalty="lasso", rank=2, lam=0.2, whiten=True, control=TIGHT)
    whole = problem_of(Y, X)
    metric = prepare(whole, Candidate(2, penrrr.Lasso(), 0.2, whiten=True)).problem.loss.metric
    by_hand = fit(Y * metric, X, penalty="lasso", rank=2, lam=0.2, control=TIGHT)
    assert_allclose(res.params * metric, by_hand.params, atol=1e-5)
    noise = np.nanstd(Y * metric - by_hand.fittedvalues.to_numpy(), axis=0)
    assert noise.max() < 1.5 * noise.min()


@pytest.mark.parametrize("shape", [(300, 6, 4), (80, 40, 5), (30, 90, 4), (40, 4, 9)])
@pytest.mark.parametrize(("ridge", "per_response"), [(1e-5, False), (0.5, False), (1.0, True)])
def test_a_ridge_is_each_responses_own_on_its_own_rows(shape, ridge, per_response):
    Y, X, U, w = draw(*shape)
    options = {"penalty": None, "rank": min(shape[1:]), "per_response": per_response}
    res = fit(Y, X, covariates=U, weights=w, ridge=ridge, **options)
    Z, sd = standardized(X, U, w)
    ridges = res.response_ridges.to_numpy()
    C = own_rows_ridge(Y, Z, U, w, ridges)
    assert_allclose(res.coef.to_numpy() * sd[:, None], C, atol=1e-7)
    squares = w @ np.nan_to_num(Y - res.fittedvalues.to_numpy()) ** 2 / w.sum()
    assert_allclose(2 * res.objective, squares.sum() + ridges @ np.sum(C**2, axis=0), rtol=1e-6)


@pytest.mark.parametrize(("n", "p"), [(120, 20), (120, 200), (170, 12)])
def test_a_responses_evidence_is_nearly_that_of_its_own_rows(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    Y = X @ rng.normal(size=(p, 3)) * [0.2, 1.0, 3.0] / np.sqrt(p) + rng.normal(size=(n, 3))
    Y[rng.random(Y.shape) < [0.0, 0.3, 0.3]] = np.nan
    whole = problem_of(Y, X)
    evidence = whole.solver.ridges.evidence(whole.axes())

    Z = plain.standardized(X)
    for y, ours in zip(Y.T, evidence.log_likelihood):
        seen = ~np.isnan(y)
        contrasts = linalg.null_space(np.ones((1, seen.sum()))).T
        left, right = contrasts @ y[seen], contrasts @ Z[seen]
        exact = []
        for ridge in evidence.ridges:
            covariance = np.eye(len(left)) + right @ right.T / (n * ridge)
            squares = left @ np.linalg.solve(covariance, left)
            exact.append(-0.5 * (np.linalg.slogdet(covariance)[1] + len(left) * np.log(squares)))
        posteriors = [np.exp(each - np.max(each)) for each in (ours, np.array(exact))]
        assert_allclose(*[each / each.sum() for each in posteriors], atol=0.03)
    assert (np.diff(own_ridges(whole, Settings()).ridges) < 0).all()


def test_the_default_gives_responses_with_gaps_their_own_ridges():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 60))
    Y = rng.normal(size=(150, 20))
    Y[:, :3] += X @ rng.normal(size=(60, 3)) / 4
    Y[rng.random(Y.shape) < 0.2] = np.nan
    res = plain.default_fit(Y, X, missing="observed", shrink=0.0, rank=20)
    assert res.per_response
    assert res.response_ridges[:3].max() < res.response_ridges[3:].min() / 10


@pytest.mark.parametrize("hold", [np.int8, sparse.csc_array])
def test_compact_columns_give_the_dense_fit(hold, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.1, (90, 450)).astype(float)
    Y = X[:, :4] @ rng.normal(size=(4, 4)) + 0.5 * rng.normal(size=(90, 4))
    Y[rng.random(Y.shape) < 0.15] = np.nan
    options = {"penalty": "lasso", "rank": 2, "lam": [0.3, 0.15], "control": TIGHT, "cv": 3}
    options["covariates"] = rng.normal(size=(90, 2))
    dense = fit(Y, X, **options)
    monkeypatch.setattr(missing, "_MOST_ENTRIES", 0)
    compact = fit(Y, hold(X), **options)
    assert_allclose(compact.cv_curve["cv_error"], dense.cv_curve["cv_error"], rtol=1e-7)
    assert_allclose(compact.params, dense.params, atol=1e-7)


def test_an_error_in_a_product_with_compact_columns_reaches_the_caller(monkeypatch):
    Y, X, _, _ = draw()
    monkeypatch.setattr(missing, "_MOST_ENTRIES", 0)
    monkeypatch.setattr(missing._OfRows, "_times_all_rows", mock.Mock(side_effect=MemoryError))  # noqa: SLF001
    with pytest.raises(MemoryError):
        fit(Y, sparse.csc_array(X), penalty="lasso", rank=2, lam=0.1)


def test_a_response_that_never_meets_a_covariate_is_fitted_on_its_own_rows():
    Y, X, _, _ = draw()
    male = (np.arange(len(Y)) % 2 == 0) * 1.0
    Y[male > 0, 1] = np.nan
    res = fit(Y, X, covariates=male, penalty=None, rank=5)
    seen = ~np.isnan(Y[:, 1])
    design = np.column_stack([np.ones(seen.sum()), X[seen]])
    fitted = design @ np.linalg.lstsq(design, Y[seen, 1], rcond=None)[0]
    assert_allclose(res.fittedvalues.to_numpy()[seen, 1], fitted, atol=1e-7)
    moved = fit(Y + 50, X, covariates=male, penalty=None, rank=5)
    assert_allclose(moved.fittedvalues - 50, res.fittedvalues, atol=1e-7)


def test_a_score_does_not_depend_on_the_other_lams():
    Y, X, _, _ = draw(p=40)
    lams = np.geomspace(1.5, 0.05, 21)
    every, some = (fit(Y, X, rank=2, lam=each).cv_curve["cv_error"] for each in (lams, lams[3::7]))
    assert_allclose(some, every[3::7], rtol=1e-9)


@pytest.mark.parametrize(("noise", "whitens"), [(1.0, False), (np.geomspace(0.2, 3, 6), True)])
def test_the_default_whitens_the_responses_only_where_their_noise_differs(noise, whitens):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20))
    Y = X[:, :2].sum(axis=1, keepdims=True) + noise * rng.normal(size=(200, 6))
    Y[rng.random(Y.shape) < 0.1] = np.nan
    curve = plain.default_fit(Y, X, missing="observed", rank=1, cv=3).cv_curve
    nonconvex = curve[curve["penalty"].astype(str) == "scad"]
    assert set(nonconvex["whiten"]) == {whitens}


def test_gaps_do_not_count_as_infinite_values():
    Y = np.random.default_rng(0).normal(size=(300, 30))
    Y[Y > 0.5] = np.nan
    assert_allclose(as_matrix(Y).extremes(), [np.nanmin(Y, axis=0), np.nanmax(Y, axis=0)])


def test_a_response_that_is_hardly_seen_slows_no_candidate_to_a_halt():
    Y, X, _, _ = draw(n=80, p=100, q=6, share=0.05)
    Y[4:, 0] = np.nan
    assert fit(Y, X, rank=3, cv=3, control=penrrr.Control(per_decade=8)).cv_curve["converged"].all()


@pytest.mark.parametrize("column", ["x1", "u"])
def test_a_huge_code_in_a_responses_gaps_is_refused(column):
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(300, 5)), columns=["y1", "y2", "x1", "x2", "u"])
    df["y2"] += 2 * df[column]
    df.loc[::4, "y2"] = np.nan
    options = {"covariates": "u", "missing": "observed", "penalty": None, "rank": 2, "time": False}

    df.loc[::4, column] = -9_999_999
    with pytest.raises(
        penrrr.InputError, match=rf"'{column}' reaches -1e\+07 where 'y2' is missing"
    ):
        penrrr.fit("y1 + y2 ~ x1 + x2", df, **options)

    df.loc[::4, column] = -99_999  # which leaves enough digits
    own = df.dropna()
    columns = own[["x1", "x2", "u"]].assign(Intercept=1.0)
    expected = np.linalg.lstsq(columns, own["y2"], rcond=None)[0]
    res = penrrr.fit("y1 + y2 ~ x1 + x2", df, **options)
    assert_allclose(res.params.loc[columns.columns, "y2"], expected, atol=1e-4)
