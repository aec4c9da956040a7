"""Whether a term affects any response. docs/derivation.md derives the tests.

Each is made with the error model's variance and with the jackknife's, and the worse one counts.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.inference.evidence import Evidence, least_share, unbiased
from penrrr.inference.regression import transpose

#: How the tests along the shared directions, along all, and on the best response share the level.
_THREE_TESTS = np.array([[0.5], [0.25], [0.25]])
_TWO_TESTS = np.array([[0.0], [0.5], [0.5]])


class Test(NamedTuple):
    """One number of each for each term."""

    statistic: np.ndarray
    df: np.ndarray
    pvalue: np.ndarray


class Directions(NamedTuple):
    """Combinations of the responses, led for each term by those that other strong terms explain."""

    axes: np.ndarray  # d × q
    turns: np.ndarray  # terms × d × d: each row is a combination of the axes
    shared: np.ndarray  # how many of them those terms explain


def term_test(evidence: Evidence, directions: Directions) -> Test:
    """The best of three tests. It is NaN for a term that the data cannot tell from the others."""
    joint = _Joint(evidence, directions)
    every = np.full(len(directions.shared), joint.d)
    found = _best_response(evidence, np.clip(joint.box(every) / joint.d, 1, joint.width))
    if len(evidence.effects) > 1:
        tests = [joint.test(directions.shared.clip(1, joint.d)), joint.test(every), found]
        distinct = (directions.shared > 0) & (directions.shared < joint.d)
        found = best(tests, np.where(distinct, _THREE_TESTS, _TWO_TESTS))
    varies = evidence.terms.to_coefficients.any(axis=(0, 2, 3))
    tested = varies & (evidence.dispersion > 0).any(axis=(0, 2))
    return Test(*(np.where(tested, each, np.nan) for each in found))


def _best_response(evidence: Evidence, box: np.ndarray) -> Test:
    """`box` has the numerator's degrees of freedom under the jackknife."""
    squares = (evidence.effects**2).sum(axis=2)
    ratios = [_divide(squares, each.value[..., 0]) for each in evidence.variances]
    at = np.min(ratios, axis=0).argmax(axis=0), np.arange(squares.shape[1])
    width = evidence.jackknife.width.max(axis=0)[:, 0]
    tests = []
    for ratio, variance, df in zip(ratios, evidence.variances, [width, box]):
        freedom = np.broadcast_to(variance.freedom[..., 0], ratio.shape)[at]
        tests.append(Test(ratio[at], df, f_tail(ratio[at], df, freedom)))
    found = _worst(tests)
    return found._replace(pvalue=sidak(found.pvalue, len(squares)))


class _Joint:
    """Hotelling's test along the first few of each term's d directions.

    The jackknife rescales it, and lowers its degrees of freedom as Box's rule says, so that no
    noisy covariance has to be inverted.
    """

    def __init__(self, evidence: Evidence, directions: Directions) -> None:
        self.evidence, self.axes = evidence, directions.axes
        self.width = evidence.jackknife.width.max(axis=0)[:, 0]
        self.left = evidence.left.min(axis=0)[:, 0]
        self.d = min(directions.turns.shape[1], max(int(self.left.min()) // 2, 1))
        #: Along the axes, the covariance that the residuals lack of their family's.
        self.shortfall = (self.axes * evidence.shortfall.transpose(1, 2, 0)) @ self.axes.T
        covariance = evidence.residuals.products_along(self.axes) / self.left[:, None, None]
        turns = directions.turns[:, : self.d]
        self.whitener = _whitener(turns @ (covariance + self.shortfall) @ transpose(turns)) @ turns

        classical = (evidence.mean_squares + evidence.shortfall) * evidence.jackknife.width
        ratios = _divide(evidence.variances[0].value, classical)
        #: The error model's variance over the classical one.
        self.design_effect = np.maximum(ratios.mean(axis=(0, 2)), 1e-300)

    def _along(self, values: np.ndarray) -> np.ndarray:
        """q × terms × any, as terms × axes × any."""
        return np.tensordot(self.axes, values, 1).swapaxes(0, 1)

    def _first(self, count: np.ndarray) -> np.ndarray:
        return np.arange(self.d) < count[:, None]

    def _squares(self, effects: np.ndarray, count: np.ndarray) -> np.ndarray:
        whitened = self.whitener @ self._along(effects)
        return np.einsum("tdm,td->t", whitened**2, self._first(count))

    @cached_property
    def _covariance(self) -> np.ndarray:
        """The jackknife's, of the whitened effects: terms × m × m × d × d."""
        jackknife = self.evidence.jackknife
        products = jackknife.products(self.evidence.residuals, self.axes)
        lacking = self.shortfall * (self.design_effect * (1 + self._overshoot))[:, None, None]
        diagonal = np.arange(products.shape[1])
        products[:, diagonal, diagonal] += lacking[:, None]
        whitener = self.whitener[:, None, None]
        return whitener @ products @ transpose(whitener)

    def _trace(self, count: np.ndarray) -> np.ndarray:
        return np.einsum("tmmdd,td->t", self._covariance, self._first(count))

    @cached_property
    def _overshoot(self) -> np.ndarray:
        return self.evidence.jackknife.overshoot.mean(axis=(0, 2))

    @cached_property
    def _freedom(self) -> np.ndarray:
        return 1 / np.mean(1 / self.evidence.variances[1].freedom, axis=(0, 2))

    @cached_property
    def _effective(self) -> np.ndarray:
        """The degrees of freedom behind the whitener."""
        return np.maximum(self.left * self.evidence.setting.errors.effective_share, 1)

    @cached_property
    def _noise(self) -> np.ndarray:
        """Half the relative variance of the jackknife's variance, once it has been whitened."""
        return np.maximum(1 / self._freedom - 1 / self._effective, 0.0)

    def box(self, count: np.ndarray) -> np.ndarray:
        """Box's degrees of freedom, less the unevenness that estimating a covariance gives it."""
        most, first = self.width * count, self._first(count)
        if not self.evidence.setting.robust:
            return most
        squares = np.einsum("tabde,td,te->t", self._covariance**2, first, first)
        uneven = _divide(squares, self._trace(count) ** 2)
        # For a Wishart matrix of 1 / c degrees of freedom, a true unevenness u shows as about
        # (u + c + uc) / (1 + 2uc). With fewer than two, every sample is as uneven as can be.
        c = np.minimum(self._noise + (1 - 1 / self.width) / self._effective, 0.5)
        return 1 / np.clip((uneven - c) / (1 + c - 2 * c * uneven), 1 / most, 1.0)

    def test(self, count: np.ndarray) -> Test:
        evidence, df = self.evidence, self.width * count
        squares, expected = self._squares(evidence.effects, count), self.design_effect * df
        rest = self.left - count + 1
        statistic = squares / expected * rest / self.left
        by_model = Test(statistic, df, f_tail(statistic, df, rest))
        if not evidence.setting.robust:
            return by_model

        least = least_share(self._freedom, evidence.setting.known[:, None]).mean(axis=0)
        trace = np.maximum(unbiased(self._trace(count), self._overshoot, df), least * expected)
        # The whitener was fitted to the residuals, and more closely to those of noisier rows.
        used = count * np.maximum(trace / expected, 1)
        rest, box = np.maximum(self._effective - used + 1, 1), self.box(count)
        trace += self._squares(evidence.jackknives[-1].lost(evidence.effects), count)
        statistic = squares / trace * rest / self._effective
        # Pooling directions steadies the trace, but few rows cannot show that many are alike.
        pooled = np.clip(box / self.width, 1, self._freedom)
        lower = 1 / (1 / rest + self._noise / pooled)
        return _worst([by_model, Test(statistic, box, f_tail(statistic, box, lower))])


def _divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """0 where the bottom is."""
    return top / np.where(bottom > 0, bottom, np.inf)


def _whitener(covariance: np.ndarray) -> np.ndarray:
    """Gives uncorrelated directions of unit variance, with the same nested spans."""
    jitter = 1e-12 * np.einsum("...dd->...", covariance)[..., None, None] + 1e-100
    return np.linalg.inv(np.linalg.cholesky(covariance + jitter * np.eye(covariance.shape[-1])))


def _pick(tests: list[Test], which: np.ndarray) -> Test:
    return Test(*np.array(tests)[which, :, np.arange(len(which))].T)


def _worst(tests: list[Test]) -> Test:
    return _pick(tests, np.argmax([each.pvalue for each in tests], axis=0))


def best(tests: list[Test], shares: np.ndarray) -> Test:
    """Each term's best test, where each test has its share of the level, tests × terms."""
    pvalues = sidak(np.array([each.pvalue for each in tests]), _divide(np.ones(1), shares))
    pvalues = np.where(shares > 0, pvalues, np.inf)
    return _pick(tests, pvalues.argmin(axis=0))._replace(pvalue=pvalues.min(axis=0))


def f_tail(statistic: np.ndarray, upper: np.ndarray | float, lower: np.ndarray) -> np.ndarray:
    """The F distribution's upper tail, which for infinite `lower` is a scaled χ²'s."""
    if np.isfinite(lower).all():
        return special.fdtrc(upper, lower, statistic)
    tail = special.fdtrc(upper, np.minimum(lower, 1e9), statistic)
    return np.where(np.isinf(lower), special.chdtrc(upper, upper * statistic), tail)


def sidak(pvalues: np.ndarray, count: np.ndarray | float) -> np.ndarray:
    """Šidák's allowance for taking the least of so many p-values."""
    return -special.expm1(special.xlog1py(count, -pvalues))
