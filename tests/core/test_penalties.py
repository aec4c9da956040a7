import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import penrrr
from penrrr import MCP, SCAD, AdaptiveLasso, Bridge, Hard, Lasso

VALUES = {
    Lasso(): lambda t, lam: lam * t,
    AdaptiveLasso(): lambda t, lam: lam * t,
    SCAD(): plain.scad,
    SCAD(2.2): lambda t, lam: plain.scad(t, lam, 2.2),
    Hard(): lambda t, lam: plain.printed_hard(t, lam) / 2,
    MCP(): lambda t, lam: np.where(t < 3 * lam, lam * t - t**2 / 6, 1.5 * lam**2),
    **{Bridge(k): lambda t, lam, k=k: lam * t**k for k in (0.1, 0.5, 0.99, 1, 1.05, 1.5, 2)},
}


@pytest.mark.parametrize("penalty", VALUES, ids=str)
def test_value_and_derivative(penalty):
    t = np.linspace(0.013, 4, 200)
    formula = VALUES[penalty]
    np.testing.assert_allclose(penalty.value(-t, 0.7), formula(t, 0.7), rtol=1e-12)
    slope = (formula(t + 1e-7, 0.7) - formula(t - 1e-7, 0.7)) / 2e-7
    np.testing.assert_allclose(penalty.derivative(t, 0.7), slope, atol=1e-6)


@pytest.mark.parametrize("penalty", VALUES, ids=str)
@settings(max_examples=60)
@given(
    z=st.floats(0, 6),
    lam=st.floats(0.05, 2),
    v=st.floats(0.02, 4) | st.sampled_from([1 - 1e-15, 1.0, 1 + 1e-15, 1 / 3, 1 / 2.7]),
)
def test_threshold_is_the_brute_force_minimum(penalty, z, lam, v):
    def cost(t):
        return v * t**2 / 2 - z * t + VALUES[penalty](t, lam)

    found = penalty.threshold(z, lam, v)
    assert found >= 0
    assert cost(found) <= cost(np.linspace(0, z / v, 20_001)).min() + 1e-8


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SCAD(a=1.5), "a > 2"),
        (lambda: SCAD(a="3"), "a > 2"),
        (lambda: MCP(0.5), "gamma >= 1"),
        (lambda: Bridge(0), "0 < power <= 2"),
        (lambda: AdaptiveLasso(np.nan), "gamma > 0"),
        (lambda: Lasso().value(1, lam=-1), "negative"),
        (lambda: penrrr.Control(tol=0), "between 0 and 1"),
        (lambda: penrrr.Control(max_iter=2.5), "integer"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(penrrr.InputError, match=message):
        make()
