import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from penrrr import InputError
from penrrr.datasets import simulate


def split(data, truth):
    return data[truth.coef.columns].to_numpy(), data[truth.coef.index].to_numpy()


def test_defaults_are_the_papers_first_case():
    data, truth = simulate()
    assert list(data) == [f"Y{k}" for k in range(1, 11)] + [f"X{j}" for j in range(1, 31)]
    assert (len(data), truth.rank, len(truth.selected)) == (100, 3, 10)
    pd.testing.assert_frame_equal(data, simulate(100, 30, 10, 3, 10, 0.0, 0.0, 3.0, 0)[0])
    assert not data.equals(simulate(seed=1)[0])
    with pytest.raises(dataclasses.FrozenInstanceError):
        truth.rank = 2


@given(
    n=st.integers(1, 5),
    p=st.integers(1, 14),
    q=st.integers(2, 6),
    family=st.sampled_from(["gaussian", "poisson", "negbin", "binomial", "multinomial"]),
)
def test_truth_is_consistent_at_any_size(n, p, q, family):
    data, truth = simulate(n, p, q, family=family)
    assert data.shape == (n, p + (1 if family == "multinomial" else q))
    assert data.notna().all().all()
    assert_allclose(truth.coef, truth.B @ truth.A.T, atol=1e-12)
    assert truth.rank == np.linalg.matrix_rank(truth.coef, tol=1e-10)
    assert truth.selected == list(truth.coef.index[truth.coef.any(axis=1)])


@pytest.mark.parametrize("correlation", ["equal", "ar1"])
@pytest.mark.parametrize(("rho_x", "rho_e"), [(0.9, -0.2), (-0.15, 0.5)])
def test_covariances(correlation, rho_x, rho_e):
    data, truth = simulate(100_000, 5, 4, rho_x=rho_x, rho_e=rho_e, correlation=correlation)
    Y, X = split(data, truth)
    for Z, rho in [(X, rho_x), ((Y - X @ truth.coef.to_numpy()) / np.sqrt(3), rho_e)]:
        i, j = np.indices((Z.shape[1],) * 2)
        wanted = rho ** abs(i - j) if correlation == "ar1" else np.where(i == j, 1, rho)
        assert_allclose(np.cov(Z.T), wanted, atol=0.02)


@pytest.mark.parametrize("correlation", ["equal", "ar1"])
def test_snr(correlation):
    data, truth = simulate(50_000, 12, rho_x=0.7, correlation=correlation, snr=2)
    Y, X = split(data, truth)
    signal = X @ truth.coef.to_numpy()
    assert signal.var() / (Y - signal).var() == pytest.approx(2, rel=0.03)


def test_pure_noise():
    data, truth = simulate(20_000, 4, 3, rank=3, p0=0)
    assert (truth.rank, truth.selected, truth.coef.any().any()) == (0, [], False)
    assert_allclose(data.cov(), np.diag([3] * 3 + [1] * 4), atol=0.1)


@pytest.mark.parametrize(
    ("family", "model"),
    [
        ("poisson", sm.families.Poisson()),
        ("negbin", sm.families.NegativeBinomial(alpha=0.5)),
        ("binomial", sm.families.Binomial()),
    ],
)
def test_statsmodels_recovers_the_coefficients(family, model):
    mean = None if family == "binomial" else 20
    data, truth = simulate(30_000, 3, 2, rho_x=0.3, family=family, mean=mean)
    Y, X = split(data, truth)
    fit = sm.GLM(Y[:, 0], sm.add_constant(X), family=model).fit()
    assert_allclose(fit.params[1:], truth.coef["Y1"], atol=0.06)
    assert fit.pearson_chi2 / fit.df_resid == pytest.approx(1, abs=0.1)
    assert_allclose(Y.mean(axis=0), mean or 0.5, rtol=0.03)


def test_multinomial_follows_the_softmax():
    data, truth = simulate(30_000, 3, 3, family="multinomial")
    assert list(data["Y"].cat.categories) == list(truth.coef) == ["c1", "c2", "c3"]
    fit = sm.MNLogit(data["Y"].cat.codes, data[truth.coef.index]).fit(disp=False)
    assert_allclose(fit.params, truth.coef.sub(truth.coef["c1"], axis=0).iloc[:, 1:], atol=0.1)
    assert_allclose(truth.coef.sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"n": 200, "p": 20_000, "p0": 20_000, "rho_x": 0.5},
        {"n": 50_000, "p": 20, "q": 40, "rho_x": 0.5, "rho_e": 0.5, "correlation": "ar1"},
        {"n": 50_000, "p": 50, "q": 40, "family": "multinomial"},
    ],
)
def test_memory_is_about_the_frames_size(options):
    tracemalloc.start()
    data, _ = simulate(**options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * data.memory_usage().sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be an integer of at least 1"),
        ({"p": 2.5}, "p must be an integer"),
        ({"p": 5, "p0": 6}, "Use at most 5"),
        ({"q": 2, "rank": 3}, "allow at most 2"),
        ({"q": 3, "rank": 3, "family": "multinomial"}, "allow at most 2"),
        ({"rho_x": -0.5}, "rho_x must lie strictly between -0.0345 and 1"),
        ({"rho_e": 1}, "rho_e must lie strictly between"),
        ({"sigma2": float("nan")}, "sigma2 must be a finite number"),
        ({"snr": 0}, "snr must be a finite number above 0"),
        ({"snr": 1, "p0": 0}, "no signal"),
        ({"snr": 1, "family": "poisson"}, "describe Gaussian errors"),
        ({"mean": 3}, "mean of counts"),
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"correlation": "ar"}, "Did you mean 'ar1'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**options)
