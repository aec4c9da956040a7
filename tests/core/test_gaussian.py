"""Optimality, limiting cases and outside answers, for least squares."""

import numpy as np
import pandas as pd
import plain
import pytest
from plain import draw, fit
from scipy import sparse
from sklearn.linear_model import MultiTaskLasso

import penrrr

YEAST = "Y1+...+Y18 ~ ."
SHAPES = {"tall": (100, 25), "p > n": (30, 70), "working set": (60, 600), "large Gram": (500, 450)}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("penalty", plain.DERIVATIVES)
@pytest.mark.parametrize("rho", [0.0, 0.9])
def test_optimality(shape, penalty, rho):
    Y, X = draw(*SHAPES[shape], q=7, rank=3, p0=6, rho=rho)
    top = plain.lam_max(Y, X)
    for share in 0.95, 0.3, 0.03:
        res = fit(Y, X, rank=3, penalty=penalty, lam=share * top)
        assert res.converged
        assert plain.residual(res, Y, X, penalty) <= 1e-6 * top
        assert len(res.selected) == np.count_nonzero(res.coef.to_numpy().any(axis=1)) < X.shape[1]
        assert res.selected or penalty == "bridge"


@pytest.mark.parametrize("penalty", ["lasso", "scad", "hard"])
@pytest.mark.parametrize("shape", ["tall", "working set"])
@pytest.mark.parametrize("options", [{"ridge": 0.3}, {"standardize": False}, {"factors": None}])
def test_optimality_at_other_curvatures_and_factors(penalty, shape, options):
    Y, X = draw(*SHAPES[shape])
    given = options
    if "factors" in options:
        options = {"factors": np.r_[1, 3, np.ones(X.shape[1] - 4), 0, 0]}
        given = {"penalty_factor": {f"X{j + 1}": w for j, w in enumerate(options["factors"])}}
    res = fit(Y, X, rank=2, penalty=penalty, lam=0.3, **given)
    assert plain.residual(res, Y, X, penalty, **options) <= 1e-7


def test_nothing_is_selected_from_lam_max_up():
    Y, X = draw()
    top = plain.lam_max(Y, X)
    assert fit(Y, X, rank=2).cv_curve["lam"][0] == pytest.approx(top, rel=1e-12)
    assert fit(Y, X, rank=2, lam=top * 1.0001).selected == []
    assert len(fit(Y, X, rank=2, lam=top * 0.9999).selected) == 1


@pytest.mark.parametrize("penalty", ["bridge", "adaptive"])
def test_other_penalties_grids_start_at_their_own_lam_max(penalty):
    Y, X = draw(n=40, p=60)
    res = fit(Y, X, rank=2, penalty=penalty)
    top = res.cv_curve["lam"][0]
    assert res.at(lam=top * 1.001).selected == []
    assert res.at(lam=top * 0.999).selected != []


def test_an_unpenalized_term_does_not_trap_the_direction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    Y = np.c_[0.3 * X[:, 0], 3 * X[:, 1]] + 0.1 * rng.normal(size=(200, 2))
    res = fit(Y, X, rank=1, penalty="lasso", lam=0.5, penalty_factor={"X1": 0})
    assert res.selected == ["X1", "X2"]
    assert res.coef.loc["X2", "Y2"] > 2


def test_yeast_is_at_or_below_rrpack(yeast, shared):
    reference = pd.read_csv(shared / "reference" / "yeast_rank4_lasso_rrpack.csv")
    Y, X = yeast.to_numpy()[:, :18], yeast.to_numpy()[:, 18:]
    for i, (lam, theirs, selected) in enumerate(reference.to_numpy()):
        res = penrrr.fit(YEAST, yeast, rank=4, penalty="lasso", lam=lam, standardize_y=False)
        C = res.coef.to_numpy()
        ours = np.sum((Y - Y.mean(axis=0) - (X - X.mean(axis=0)) @ C) ** 2) / (2 * len(X))
        ours += lam * np.linalg.norm(C, axis=1) @ X.std(axis=0)
        assert res.objective == pytest.approx(ours, rel=1e-12)
        assert np.linalg.matrix_rank(C, 1e-9) <= 4
        assert ours <= theirs * (1 - 1e-4 if i and not selected else 1 + 1e-6)


@pytest.mark.parametrize("lam", [0.3, 0.05, 0.01])
def test_full_rank_is_scikit_learns_multi_task_lasso(yeast, lam):
    Y, X = yeast.to_numpy()[:, :18], yeast.to_numpy()[:, 18:]
    theirs = MultiTaskLasso(lam, tol=1e-13, max_iter=100_000).fit(plain.standardized(X), Y)
    ours = penrrr.fit(
        YEAST, yeast, rank=18, penalty="lasso", lam=lam, standardize_y=False
    ).coef.to_numpy()
    np.testing.assert_allclose(ours * X.std(axis=0)[:, None], theirs.coef_.T, atol=1e-8)


def test_tobaccos_published_eigenvalues(shared):
    data = pd.read_csv(shared / "data" / "tobacco.csv")
    published = [3.28209974, 0.03782978, 0.01015996]
    for rank in 1, 2, 3:
        res = fit(data.iloc[:, :3], data.iloc[:, 3:], rank=rank, penalty=None)
        values = np.linalg.eigvalsh(res.fittedvalues.cov())[::-1]
        np.testing.assert_allclose(values[:rank], published[:rank], atol=6e-9)


def test_no_penalty_at_full_rank_is_ols():
    Y, X = draw()
    expected = np.linalg.lstsq(np.c_[np.ones(len(X)), X], Y, rcond=None)[0]
    np.testing.assert_allclose(fit(Y, X, rank=5, penalty=None).params, expected, atol=1e-11)
    np.testing.assert_allclose(fit(Y, X, rank=5, lam=0).params, expected, atol=1e-11)


@pytest.mark.parametrize("p", [12, 70, 400])
@pytest.mark.parametrize("standardize", [True, False])
def test_ridge_is_reduced_rank_regression_on_augmented_rows(p, standardize):
    Y, X = draw(n=40, p=p)
    scale = X.std(axis=0) if standardize else np.ones(p)
    Z = np.vstack([(X - X.mean(axis=0)) / scale, np.sqrt(40 * 0.2) * np.eye(p)])
    C = np.linalg.lstsq(Z, np.vstack([Y - Y.mean(axis=0), np.zeros((p, 5))]), rcond=None)[0]
    V = np.linalg.svd(Z @ C)[2][:2]
    for options in {"penalty": None, "ridge": 0.2}, {"penalty": penrrr.Bridge(2), "lam": 0.1}:
        res = fit(Y, X, rank=2, standardize=standardize, **options)
        np.testing.assert_allclose(res.coef * scale[:, None], C @ V.T @ V, atol=1e-7)


@pytest.mark.parametrize("p", [50, 300])
def test_no_penalty_with_more_columns_than_rows_has_minimum_norm(p):
    Y, X = draw(n=30, p=p)
    with pytest.warns(penrrr.DataWarning, match="not unique"):
        res = fit(Y, X, rank=5, penalty=None)
    expected = np.linalg.pinv(plain.standardized(X), 1e-10) @ Y
    np.testing.assert_allclose(res.coef * X.std(axis=0)[:, None], expected, atol=1e-9)


def test_the_adaptive_lasso_weights_by_a_ridge_pilot():
    Y, X = draw(n=40, p=60)
    pilot = fit(Y, X, rank=2, penalty=None, ridge=60 / 40).importance.to_numpy()
    res = fit(Y, X, rank=2, penalty="adaptive", lam=0.1)
    assert plain.residual(res, Y, X, "lasso", factors=pilot.max() / pilot) <= 1e-7


@pytest.mark.parametrize(
    ("penalty", "printed", "bend"),
    [("scad", plain.scad, (1, 3.7)), ("hard", plain.printed_hard, (0, 1))],
)
def test_summed_loss_is_the_papers_2_7(penalty, printed, bend):
    Y, X = draw(n=20, p=8, noise=0.3, seed=3)
    X = 0.2 * plain.standardized(X)  # small columns, so that coefficients reach the bends
    lam = 4.0
    res = fit(Y, X, rank=2, penalty=penalty, lam=lam, loss="sum", standardize=False)

    def total(C):
        return (
            np.sum((Y - Y.mean(axis=0) - X @ C) ** 2)
            + printed(np.linalg.norm(C, axis=1), lam).sum()
        )

    B, A = res.B.to_numpy(), res.A.to_numpy()
    t = np.linalg.norm(B, axis=1)
    assert (t > bend[0] * lam).any()
    assert res.objective == pytest.approx(total(B @ A.T), rel=1e-12)
    assert abs(res.objective - total(B @ A.T) + printed(t, lam).sum() - lam * t.sum()) > 1
    nudges = 1e-4 * np.random.default_rng(0).normal(size=(200, *B.shape))
    assert min(total((B + nudge * (t > 0)[:, None]) @ A.T) for nudge in nudges) >= res.objective


@pytest.mark.parametrize("rank", [1, 2, 5])
@pytest.mark.parametrize("p", [6, 500])
def test_a_factor_is_one_orthonormal_group(rank, p):
    Y, X = draw(p=p)
    site = np.arange(len(Y)) % 4
    Y = Y + 10 * np.random.default_rng(1).normal(size=(4, 5))[site]
    data = plain.frame(Y, X).assign(site=site)
    res = penrrr.fit(
        "Y1+...+Y5 ~ . - site + C(site)",
        data,
        rank=rank,
        penalty="lasso",
        lam=0.15,
        standardize_y=False,
    )
    dummies = np.eye(4)[site, 1:] - 0.25
    Q = np.linalg.qr(dummies)[0] * np.sqrt(len(Y))
    block = Q.T @ dummies @ res.coef.filter(like="site", axis=0).to_numpy() / len(Y)
    A = res.A.to_numpy()
    assert res.importance["C(site)"] == pytest.approx(np.linalg.norm(block))
    pull = Q.T @ res.resid.to_numpy() @ A / len(Y)
    np.testing.assert_allclose(
        pull, 0.15 * np.sqrt(3) * block @ A / np.linalg.norm(block), atol=1e-8
    )


@pytest.mark.parametrize("p", [15, 500])
def test_covariates_are_taken_out_first(p):
    Y, X = draw(p=p + 2)
    U, X = X[:, :2], X[:, 2:]
    D = np.c_[np.ones(len(U)), U]

    def rest(M):
        return M - D @ np.linalg.lstsq(D, M, rcond=None)[0]

    options = {"rank": 2, "lam": 0.25}
    res, alone = fit(Y, X, covariates=U, **options), fit(rest(Y), rest(X), **options)
    assert res.selected
    np.testing.assert_allclose(res.coef, alone.coef, atol=1e-8)
    np.testing.assert_allclose(res.resid, alone.resid, atol=1e-8)
    empty = fit(Y, X, covariates=U, rank=2, lam=1e6)
    np.testing.assert_allclose(empty.params[:3], np.linalg.lstsq(D, Y, rcond=None)[0], atol=1e-10)


@pytest.mark.parametrize("p", [12, 500])
def test_weights(p):
    Y, X = draw(p=p)
    w, options = np.arange(len(Y)) % 3, {"rank": 2, "lam": 0.3}
    repeated = fit(Y.repeat(w, axis=0), X.repeat(w, axis=0), **options)
    for scale in 1, 1000:
        res = fit(Y, X, weights=scale * w, **options)
        np.testing.assert_allclose(res.params, repeated.params, atol=1e-8)
        assert res.objective == pytest.approx(repeated.objective)
        assert res.nobs == np.count_nonzero(w)


@pytest.mark.parametrize("p", [40, 600])
def test_sparse_equals_dense(p):
    Y, X = draw(p=p)
    X = X * (np.random.default_rng(0).random(X.shape) < 0.3)
    X[:, 0] = 1e9 + Y[:, 0]
    res, dense = (fit(Y, M, rank=2, penalty="lasso") for M in (sparse.csr_array(X), X))
    np.testing.assert_allclose(res.cv_curve["cv_error"], dense.cv_curve["cv_error"], rtol=1e-4)
    np.testing.assert_allclose(res.coef, dense.coef, atol=1e-8)


def test_without_an_intercept_nothing_is_centred():
    Y, X = draw()
    res = penrrr.fit("Y1+...+Y5 ~ . - 1", plain.frame(Y, X), rank=5, penalty=None)
    np.testing.assert_allclose(res.params, np.linalg.lstsq(X, Y, rcond=None)[0], atol=1e-11)


def test_responses_in_very_different_units_are_all_fitted():
    Y, X = draw()
    units = np.array([1e-5, 1, 1, 1, 1e5])
    res = fit(Y * units, X, rank=5, penalty=None)
    np.testing.assert_allclose(res.coef / units, fit(Y, X, rank=5, penalty=None).coef, atol=1e-5)
