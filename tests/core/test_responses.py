"""The response side of the solver: metrics, shrunk components, selection and Huber's loss."""

import numpy as np
import plain
import pytest
import statsmodels.api as sm
from plain import draw, fit
from scipy import special

import penrrr


def test_standardizing_scales_by_the_sd_before_the_covariates_are_out():
    Y, X = draw()
    options = {"covariates": X[:, :1], "rank": 2, "lam": 0.1}
    res, by_hand = (
        fit(Y, X[:, 1:], standardize_y=True, **options),
        fit(Y / Y.std(0), X[:, 1:], **options),
    )
    assert res.selected
    np.testing.assert_allclose(res.params, by_hand.params * Y.std(axis=0), atol=1e-8)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize("penalty", ["scad", "bridge", "auto"])
@pytest.mark.parametrize("standardize_y", [True, False])
def test_extreme_units_change_no_selection(unit, penalty, standardize_y):
    (Y, X), options = draw(), {"rank": 2, "penalty": penalty, "standardize_y": standardize_y}
    res, scaled = fit(Y, X, **options), fit(unit * Y, X, **options)
    assert scaled.selected == res.selected
    np.testing.assert_allclose(scaled.coef / unit, res.coef, atol=1e-7)


@pytest.mark.parametrize("p", [12, 300])
@pytest.mark.parametrize("lam", [0.0, 0.2])
def test_shrunk_components_are_the_adaptive_nuclear_norms(p, lam):
    Y, X = draw(p=p, rank=3)
    options, sd = {"penalty": "lasso", "lam": lam, "ridge": 0.3}, X.std(axis=0)[:, None]
    C = fit(Y, X, rank=5, **options).coef.to_numpy() * sd
    d, V = np.linalg.eigh((Y - Y.mean(axis=0)).T @ plain.standardized(X) @ C)
    factors = np.maximum(1 - 0.02 * d[-1] / d, 0) * (np.arange(5) >= 3)
    res = fit(Y, X, rank=2, shrink=0.02, **options)
    np.testing.assert_allclose(res.coef * sd, C @ (V * factors) @ V.T, atol=1e-7)
    np.testing.assert_allclose(res.resid.mean(), 0, atol=1e-9)


def test_shrinking_a_likelihood_fits_the_intercepts_again():
    df, _ = penrrr.datasets.simulate(family="poisson")
    Y, X = df.to_numpy()[:, :10], df.to_numpy()[:, 10:]
    options = {"family": "poisson", "penalty": "lasso", "lam": 0.1, "rank": 10}
    res, whole = fit(Y, X, shrink=0.1, **options), fit(Y, X, **options)
    assert res.rank_reached < whole.rank_reached
    np.testing.assert_allclose(res.resid.mean(), 0, atol=1e-6)


def test_whitening_helps_where_the_errors_are_correlated():
    errors = np.zeros(2)
    for seed in range(5):
        df, truth = penrrr.datasets.simulate(rho_e=0.8, seed=seed)
        Y, X = df.to_numpy()[:, :10], df.to_numpy()[:, 10:]
        coefs = [fit(Y, X, rank=3, whiten=whiten).coef.to_numpy() for whiten in (False, True)]
        errors += np.sum((coefs - truth.coef.to_numpy()) ** 2, axis=(1, 2))
    assert errors[1] < 0.6 * errors[0]


def test_whitening_changes_no_unpenalized_fit_of_full_rank():
    Y, X = draw()
    ols = np.linalg.lstsq(sm.add_constant(X), Y, rcond=None)[0]
    np.testing.assert_allclose(fit(Y, X, rank=5, penalty=None, whiten=True).params, ols, atol=1e-10)


@pytest.mark.parametrize("n", [40, 300])
def test_many_responses_are_fitted_as_few_are(n):
    Y, X = draw(n=n, q=600)
    res = fit(Y, X, rank=2, lam=3.0)
    assert res.selected
    assert plain.residual(res, Y, X, "scad") < 1e-6
    assert res.deviance == pytest.approx(np.sum(res.resid.to_numpy() ** 2))


def few_active(family, seed=0):
    rng = np.random.default_rng(seed)
    X, C = rng.normal(size=(300, 40)), np.zeros((40, 12))
    C[:4, 3:6] = 0.6 * rng.choice([-1, 1], (4, 1)) * [1, -1, 1]
    eta = X @ C
    Y = {
        "binomial": lambda: rng.binomial(1, special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta / 2)),
        "multinomial": lambda: (eta + rng.gumbel(size=eta.shape)).argmax(axis=1),
    }.get(family, lambda: eta + rng.normal(size=eta.shape))()
    return Y, X


@pytest.mark.parametrize("family", ["gaussian", "huber", "binomial", "poisson", "multinomial"])
@pytest.mark.parametrize("penalty", ["scad", None])
def test_a_given_number_of_responses_is_the_right_ones(family, penalty):
    Y, X = few_active(family)
    res = fit(
        Y, X[:, : 40 if penalty else 6], family=family, rank=1, penalty=penalty, select_responses=3
    )
    assert np.flatnonzero(res.coef.any()).tolist() == [3, 4, 5]
    assert res.selected_responses == list(res.coef.columns[3:6])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_kept_responses_fit_is_optimal_and_the_others_keep_their_covariates(family):
    Y, X = few_active(family)
    options = {
        "family": family,
        "rank": 1,
        "lam": 0.12,
        "covariates": X[:, -1:],
        "penalty": "lasso",
    }
    res, alone = (
        fit(Y, X[:, :-1], select_responses=3, **options),
        fit(Y[:, 3:6], X[:, :-1], **options),
    )
    np.testing.assert_allclose(res.params.iloc[:, 3:6], alone.params, atol=1e-5)
    null = fit(Y, X[:, :-1], **options | {"lam": 1e3})
    np.testing.assert_allclose(res.params.iloc[:, 6:], null.params.iloc[:, 6:], atol=1e-6)


def test_the_number_of_responses_is_tuned_with_the_rank():
    res = plain.default_fit(*few_active("gaussian"), select_responses=True)
    assert (res.rank, res.selected_responses) == (1, ["Y4", "Y5", "Y6"])


@pytest.mark.parametrize("penalty", ["lasso", "scad"])
@pytest.mark.parametrize("p", [8, 200])
def test_hubers_optimality_with_the_scale_of_its_own_residuals(penalty, p):
    Y, X = draw(n=120, p=p)
    Y[::17, 1] += 30
    spread = np.median(np.abs(Y - np.median(Y, axis=0)), axis=0) / special.ndtri(0.75)
    res = fit(Y, X, family="huber", rank=2, penalty=penalty, lam=0.12)
    R, sd = res.resid.to_numpy() / spread, np.ones(5)
    for _ in range(500):  # Huber's proposal 2
        sd = np.sqrt(np.minimum(R**2, (1.345 * sd) ** 2).mean(axis=0) / 0.7101645)
    psi, C = (
        np.clip(R, -1.345 * sd, 1.345 * sd),
        res.coef.to_numpy() * X.std(axis=0)[:, None] / spread,
    )
    E = plain.standardized(X).T @ psi / len(X)
    assert res.selected
    assert np.abs(psi.mean(axis=0)).max() < 1e-6
    assert plain.violation(E, C, 2, lambda t: plain.DERIVATIVES[penalty](t, 0.12), 0.12) < 1e-5


@pytest.mark.filterwarnings("ignore:Row 0 has")
def test_one_wild_cell_steers_neither_a_huber_fit_nor_its_cv_error():
    Y, X = draw(n=150)
    Y[0, 0] += 50
    res = fit(Y, X, family="huber", rank=2, lam=[0.3, 0.1])
    Y[0, 0] += 1e7
    wild = fit(Y, X, family="huber", rank=2, lam=[0.3, 0.1])
    np.testing.assert_allclose(wild.coef, res.coef, atol=1e-4)
    np.testing.assert_allclose(wild.cv_curve["cv_error"], res.cv_curve["cv_error"], rtol=1e-3)


@pytest.mark.parametrize("family", ["huber", "gaussian"])
def test_whitening_a_sum_over_cells_weights_down_its_noisy_responses(family):
    errors = np.zeros(2)
    for seed in range(3):
        df, truth = penrrr.datasets.simulate(seed=seed)
        Y, X = df.to_numpy(copy=True)[:, :10], df.to_numpy()[:, 10:]
        Y[:, :5] += 10 * np.random.default_rng(seed).normal(size=(100, 5))
        Y[0, 0] = np.nan
        options = {"family": family, "missing": "observed", "rank": 3, "standardize_y": True}
        fits = [fit(Y, X, whiten=whiten, **options) for whiten in (False, True)]
        errors += [
            np.sum((res.coef.to_numpy() - truth.coef.to_numpy())[:, 5:] ** 2) for res in fits
        ]
    assert errors[1] < 0.8 * errors[0]
    if family == "gaussian":
        assert fits[1].deviance == pytest.approx(np.nansum(fits[1].resid.to_numpy() ** 2))
