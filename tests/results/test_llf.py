import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from plain import fit

LOG, FAMILIES = sm.families.links.Log(), sm.families
SCALED = [
    FAMILIES.Gaussian(LOG),
    FAMILIES.Gamma(LOG),
    FAMILIES.InverseGaussian(LOG),
    *(FAMILIES.Tweedie(var_power=power) for power in (1, 1.5, 2)),
]


def positive(n=80):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    return rng.gamma(5, np.exp(0.5 * X[:, :1]), (n, 2)), X


@pytest.mark.parametrize("family", SCALED)
@pytest.mark.parametrize("weights", [np.ones(80), np.linspace(1, 9, 80)])
def test_llf_with_a_scale_is_statsmodels(family, weights):
    Y, X = positive()
    options = {"covariates": X[:, 3:], "weights": weights, "rank": 2, "penalty": None}
    res = fit(Y, X[:, :3], family=family, **options)
    relative = weights / weights.mean()
    glms = [sm.GLM(y, sm.add_constant(X), family, var_weights=relative).fit() for y in Y.T]
    assert_allclose([res.llf, res.aic], np.sum([[g.llf, g.aic] for g in glms], axis=0), 1e-6)


def test_llf_of_mixed_families_with_a_gap_is_the_sum_of_statsmodels():
    Y, X = positive()
    Y[:9, 0], design = np.nan, sm.add_constant(X)
    family = {"Y1": SCALED[2], "Y2": "gaussian"}
    res = fit(Y, X, family=family, missing="observed", rank=2, penalty=None)
    parts = sm.GLM(Y[9:, 0], design[9:], SCALED[2]), sm.OLS(Y[:, 1], design)
    assert res.llf == pytest.approx(sum(part.fit().llf for part in parts))


@pytest.mark.parametrize("family", SCALED)
def test_bic_finds_the_term_under_each_of_them(family):
    assert "X1" in fit(*positive(), family=family, rank=1, select="bic").selected
