"""The shortcuts for very many responses change no answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plain import draw, fit, frame

import penrrr
from penrrr.inference import algebra, screening, stepwise
from penrrr.results.fit_cache import FitCache
from penrrr.results.term_tests import automatic_tests

GIVEN = {"rank": 2, "penalty": "lasso", "lam": 0.5}


def awkward(seed, p):
    """Skewed noise in all units, rare and twin columns, factors, and effects on one response."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(50, p))
    X[:, 0] = np.arange(50) < 2
    X[:, 1] = X[:, 2] + 1e-4 * rng.normal(size=50)
    Y = rng.lognormal(size=(50, 260))
    Y[:, :5] += 4 * X[:, :5]
    Y[:, 100:] += X[:, [5]]
    f, g = rng.choice(list("abc"), (2, 50))
    Y[:, 7] += 9 * (f == "a")
    return frame(Y * 10 ** rng.uniform(-3, 3, 260), X).assign(f=f, g=g)


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.sampled_from([8, 70]))
def test_screening_gives_the_tests_of_all_the_responses(seed, p):
    res = penrrr.fit("Y1 + ... + Y260 ~ .", awkward(seed, p), **GIVEN)
    screened = automatic_tests(res.record, FitCache()).tests
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(screening, "FEW_RESPONSES", 1000)
        patch.setattr(stepwise, "FEW_RESPONSES", 1000)
        assert_allclose(screened, res.infer().terms, 1e-8)


@pytest.mark.parametrize(
    "rows", [{"groups": np.arange(60) // 3}, {"weights": np.linspace(1, 2, 60)}]
)
def test_a_responses_intervals_do_not_depend_on_how_many_others_there_are(rows, monkeypatch):
    Y, X = draw(n=60, p=12, q=3)
    options = {"penalty": None, "rank": 3, **rows}
    # Copies of three responses leave the estimates that the responses share as they are.
    few = fit(Y, X, **options).get_prediction().summary_frame(0.13)
    monkeypatch.setattr(algebra, "_BLOCK_ENTRIES", 1000)
    many = fit(np.tile(Y, 100), X, **options).get_prediction().summary_frame(0.13)
    assert_allclose(many, np.tile(few, 100), 1e-7)


def test_the_means_of_many_responses_have_the_sandwichs_variance():
    Y, X = draw(n=400, p=30, q=50)
    new = X[:3].copy()
    prediction = fit(Y, X, penalty=None, rank=30).get_prediction(new)
    new[:] = 0  # the rows count as they were
    design = np.c_[np.ones(400), X]
    hat = design @ np.linalg.pinv(design)
    hc2 = hat[:3] ** 2 @ ((Y - hat @ Y) ** 2 / (1 - np.diag(hat))[:, None])
    assert_allclose(prediction.corrected.eta, hat[:3] @ Y)
    assert_allclose(prediction.corrected.se, np.sqrt(hc2), 0.05)
