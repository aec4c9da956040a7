"""Each family's formulas against finite differences and scipy's densities."""

import numpy as np
import pytest
from scipy import stats

from penrrr.core.families import FAMILIES, Huber, NegativeBinomial, StatsmodelsFamily

EVERY = [
    *(kind() for name, kind in FAMILIES.items() if name != "multinomial"),
    *(StatsmodelsFamily("Binomial", link) for link in ("Probit", "CLogLog", "LogLog", "Cauchy")),
    *(StatsmodelsFamily(kind, "Log") for kind in ("Gaussian", "Gamma", "InverseGaussian")),
    StatsmodelsFamily("Tweedie", "Log", 1.4),
]
ETA, THETA, STEP = np.linspace(-2.05, 2, 30)[None], np.array([[1.7]]), 1e-5


def derivative(function, at):
    return (function(at + STEP) - function(at - STEP)) / (2 * STEP)


@pytest.mark.parametrize("family", EVERY, ids=str)
def test_the_derivatives_are_those_of_the_loss(family):
    y, mu = family.mean(ETA[:, ::-1]), family.mean(ETA)
    slope = derivative(lambda eta: family.derivatives(y, eta, THETA)[0], ETA)
    np.testing.assert_allclose(family.derivatives(y, ETA, THETA)[1], slope, rtol=1e-6, atol=1e-8)
    bend = derivative(lambda eta: family.derivatives(mu, eta, THETA)[1], ETA)
    np.testing.assert_allclose(family.expected_curvature(mu, THETA), bend, rtol=1e-6)
    np.testing.assert_allclose(family.deviance(mu, ETA, THETA), 0, atol=1e-10)
    assert (family.deviance(y, ETA, THETA) > 0).all()


@pytest.mark.parametrize("theta", [0.01, 1.7, 300.0])
def test_the_negative_binomials_score_and_information_in_log_theta(theta):
    y, family = np.arange(30.0)[None] ** 2, NegativeBinomial()

    def loglike(log_theta):
        size = np.exp(log_theta)
        return stats.nbinom.logpmf(y, size, size / (size + np.exp(ETA)))

    score, information = family.nuisance(y, ETA, theta)
    np.testing.assert_allclose(score, derivative(loglike, np.log(theta)), rtol=1e-6, atol=1e-7)
    bend = derivative(
        lambda log_theta: family.nuisance(y, ETA, np.exp(log_theta))[0], np.log(theta)
    )
    np.testing.assert_allclose(information, -bend, rtol=1e-5, atol=1e-6)


def test_hubers_threshold_is_1_345_sd_for_normal_errors():
    errors = 3 * stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)
    assert Huber().nuisance(errors, 0.0, 3 * 1.345)[0].mean() == pytest.approx(0, abs=1e-6)
