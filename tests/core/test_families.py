"""Each family's formulas against finite differences and scipy's densities."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import penrrr
from penrrr.core.families import FAMILIES, Family, Huber, NegativeBinomial, StatsmodelsFamily
from penrrr.core.kernels.elementary import exp, formula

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


class Exponential(Family):
    """Waiting times under the log link. penrrr has never heard of it."""

    name = "exponential"
    support = "positive"
    limits = (0.0, np.inf)

    @staticmethod
    @formula
    def cell(y, eta, theta):
        ratio = y * exp(-eta)
        return ratio + eta, 1.0 - ratio, ratio

    def link(self, mu):
        return np.log(mu)

    def mean(self, eta):
        return np.exp(eta)

    def saturated_loss(self, y, theta):
        return 1 + np.log(y)

    def loglike(self, y, eta, theta, w, trials):
        return -(w * self.derivatives(y, eta, theta).loss).sum(axis=1)


def test_a_new_family_is_one_class(monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, "exponential", Exponential)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    Y = rng.exponential(np.exp(np.outer(X[:, 0], [0.8, -0.5, 0.3])))
    model = penrrr.PenalizedRRR(Y, X, family="exponential")

    plain = model.fit(rank=3, penalty=None)
    glm = sm.GLM(Y[:, 1], sm.add_constant(X), sm.families.Gamma(sm.families.links.Log()))
    np.testing.assert_allclose(plain.params["Y2"], glm.fit(tol=1e-12).params, atol=1e-5)
    assert plain.llf == pytest.approx(stats.expon.logpdf(Y, scale=plain.fittedvalues).sum())

    res = model.fit(rank=1, penalty="scad", select="cv1se")
    assert res.selected == ["X1"] and res.infer().terms.loc["X1", "qvalue"] < 1e-3
    res.save(tmp_path / "fit")
    assert "exponential" in str(penrrr.load(tmp_path / "fit").summary())
    with pytest.raises(penrrr.InputError, match="Y1"):
        penrrr.PenalizedRRR(-Y, X, family="exponential")
