"""The tests of terms and of their coefficients in one regression. docs/inference.md derives them.

Each effect is judged against two variances, the error model's and the jackknife's. Its p-value is
the larger of the two that they give.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.inference.error_model import ErrorModel
from penrrr.inference.jackknife import Jackknife
from penrrr.inference.regression import Adjusted, Regression, dot, rotate, transpose

#: How a term's three tests share the level. The first is the sharpest under a low rank.
_SHARED, _COMPONENTS, _SINGLE = 0.5, 0.25, 0.25
_PRIOR_CLUSTERS = 4.0  # a jackknife is at least the share that so many more would contribute


class Variance(NamedTuple):
    value: np.ndarray
    freedom: np.ndarray


class Test(NamedTuple):
    """One number of each for each term."""

    statistic: np.ndarray
    df: np.ndarray
    pvalue: np.ndarray


class Directions(NamedTuple):
    """For each term, combinations of the axes, led by those that the other strong terms explain."""

    vectors: np.ndarray  # terms × d × d
    shared: np.ndarray  # how many of them those terms explain


@dataclass(frozen=True)
class Setting:
    """What the tests of all the terms in one regression have in common."""

    fit: Regression
    errors: ErrorModel
    robust: bool  # whether the jackknife is used
    known: np.ndarray  # each response's variance if the model holds; 0 where it must be estimated
    normal: np.ndarray  # responses whose classical test is a z test and not a t test
    axes: np.ndarray  # d × q: the combinations of the responses that the joint tests use

    def dispersion(self, estimate: np.ndarray) -> np.ndarray:
        """The variance of the errors, given the q × terms × 1 that the residuals show."""
        known = self.known[:, None, None]
        if self.robust:
            return np.maximum(estimate, known)
        # Below 1, a known variance is the errors' part alone, and a background may add to it.
        return np.where(known == 1, 1.0, np.maximum(estimate, known))

    @cached_property
    def effective_share(self) -> float:
        along = self.axes @ self.fit.residuals
        return self.fit.clusters.effective_share(_whitener(along @ along.T) @ along)


@dataclass(frozen=True)
class Evidence:
    """What a regression says of some terms of one width.

    The degrees of freedom are the least of those of the `judges`, which are jackknives of the same
    terms.
    """

    setting: Setting
    terms: Adjusted
    jackknife: Jackknife
    judges: tuple[Jackknife, ...]

    @cached_property
    def effects(self) -> np.ndarray:
        """q × terms × m."""
        return dot(self.terms.z, self.setting.fit.Y[:, None])

    @cached_property
    def _residuals(self) -> np.ndarray:
        """Of the fit with each term, q × terms × n; or q × 1 × n if that is one fit."""
        residuals = self.setting.fit.residuals[:, None]
        if not self.terms.added:
            return residuals
        return residuals - rotate(self.effects[:, :, None], self.terms.z)[:, :, 0]

    @cached_property
    def _left(self) -> np.ndarray:
        """The degrees of freedom of those residuals, b × terms × 1."""
        width = self.jackknife.width
        return np.maximum(self.setting.fit.freedom[:, None, None] - self.terms.added * width, 1)

    @cached_property
    def _mean_squares(self) -> np.ndarray:
        squares = np.einsum("qtn,qtn->qt", self._residuals, self._residuals)
        return squares[..., None] / self._left

    @cached_property
    def _dispersion(self) -> np.ndarray:
        errors, estimate = self.setting.errors, self._mean_squares
        if errors.sd is not None:
            estimate = errors.variance(self._residuals[:, :, None], self._left)
        return self.setting.dispersion(estimate)

    def _variances(self, jackknife: Jackknife, judges: tuple[Jackknife, ...]) -> list[Variance]:
        """The error model's, and then the jackknife's if it is used."""
        model = self._dispersion * jackknife.model_variance
        if not self.setting.robust:
            normal = self.setting.normal[:, None, None]
            return [Variance(model, np.where(normal, np.inf, self._left))]
        freedom = np.minimum(_least([judge.freedom for judge in judges]), self._left)
        classical = self._mean_squares * jackknife.width
        squares = jackknife.squares(self._residuals)
        value = unbiased(squares, jackknife.overshoot, classical, model, freedom)
        value = value + jackknife.pool(self._alone(judges) ** 2)
        return [Variance(model, self._left), Variance(value, freedom)]

    def _alone(self, judges: tuple[Jackknife, ...]) -> np.ndarray:
        """The part of the effects that is lost with one cluster, and so is all its change."""
        return (judges[-1].alone @ self.effects[..., None])[..., 0]

    @cached_property
    def _term_variances(self) -> list[Variance]:
        return self._variances(self.jackknife, self.judges)

    def combinations(self, weights: np.ndarray) -> tuple[np.ndarray, list[Variance]]:
        """Estimates and variances of any × m combinations of each term's coefficients."""
        on_effects = weights @ self.terms.to_coefficients
        sizes = np.linalg.norm(on_effects, axis=3)
        if weights.shape == (1, 1):
            variances = self._term_variances
        else:
            units = on_effects / (sizes[..., None] + 1e-300)
            judges = tuple(judge.along(units) for judge in self.judges)
            variances = self._variances(self.jackknife.along(units), judges)
        estimates = (on_effects @ self.effects[..., None])[..., 0]
        return estimates, [Variance(value * sizes**2, freedom) for value, freedom in variances]

    def test(self, directions: Directions) -> Test:
        """Whether each term affects any response: the best of three tests."""
        joint = _Joint(self, directions.vectors)
        every = np.full(len(directions.shared), joint.d)
        components, shared = joint.test(every), joint.test(directions.shared.clip(1, joint.d))
        single = self._best_response(np.clip(joint.box(every) / joint.d, 1, joint.width))
        # Without other strong terms, or if they explain every axis, two tests are one.
        distinct = (directions.shared > 0) & (directions.shared < joint.d)
        shares = np.where(distinct, [[_SHARED], [_COMPONENTS], [_SINGLE]], [[0.0], [0.5], [0.5]])
        found = single if len(self.effects) == 1 else best([shared, components, single], shares)
        tested = (self._term_variances[0].value > 0).any(axis=(0, 2))
        tested &= self.terms.to_coefficients.any(axis=(0, 2, 3))
        return Test(*(np.where(tested, each, np.nan) for each in found))

    def _best_response(self, box: np.ndarray) -> Test:
        squares = (self.effects**2).sum(axis=2, keepdims=True)
        variances = self._term_variances
        ratios = [divide(squares, each.value)[..., 0] for each in variances]
        at = _least(ratios).argmax(axis=0), np.arange(squares.shape[1])
        tests = []
        for ratio, variance, df in zip(ratios, variances, [self.jackknife.width.max(0)[:, 0], box]):
            freedom = np.broadcast_to(variance.freedom[..., 0], ratio.shape)[at]
            tests.append(Test(ratio[at], df, f_tail(ratio[at], df, freedom)))
        found = _worst(tests)
        return found._replace(pvalue=sidak(found.pvalue, len(squares)))


class _Joint:
    """Hotelling's test along the first few of each term's directions.

    The jackknife rescales it, and lowers its degrees of freedom as Box's rule says, so that no
    noisy covariance has to be inverted.
    """

    def __init__(self, evidence: Evidence, vectors: np.ndarray) -> None:
        self.evidence, setting = evidence, evidence.setting
        self.width = evidence.jackknife.width.max(axis=0)[:, 0]
        self.left = evidence._left.min(axis=0)[:, 0]
        self.d = min(vectors.shape[2], max(int(self.left.min()) // 2, 1))
        axes = setting.axes
        self.residuals = np.tensordot(axes, evidence._residuals, 1).swapaxes(0, 1)
        covariance = self.residuals @ transpose(self.residuals) / self.left[:, None, None]
        missing = np.maximum(setting.dispersion(evidence._mean_squares) - evidence._mean_squares, 0)
        covariance = covariance + (axes * missing.transpose(1, 2, 0)) @ axes.T
        turn = transpose(vectors[..., : self.d])
        self.white = _whitener(turn @ covariance @ transpose(turn)) @ turn
        self.squares = self._squares(evidence.effects)
        classical = setting.dispersion(evidence._mean_squares) * evidence.jackknife.width
        ratios = divide(evidence._term_variances[0].value, classical)
        self.factor = np.maximum(ratios.mean(axis=(0, 2)), 1e-300)

    def _squares(self, effects: np.ndarray) -> np.ndarray:
        along = np.tensordot(self.evidence.setting.axes, effects, 1).swapaxes(0, 1)
        return ((self.white @ along) ** 2).sum(axis=2)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The jackknife's, of the whitened effects: terms × m × m × d × d."""
        jackknife, axes = self.evidence.jackknife, self.evidence.setting.axes
        (b, terms, m, _), d = jackknife.u.shape, len(axes)
        if b == m == len(self.residuals) == 1 and jackknife.clusters.single:
            weights, along = jackknife.u[0, :, 0] ** 2, self.residuals[0]
            products = np.empty((terms, d, d))
            for a in range(d):
                products[:, a, a:] = products[:, a:, a] = weights @ (along[a:] * along[a]).T
            products = products[:, None, None]
        else:
            if b == 1:
                changes = jackknife.changes(self.residuals.swapaxes(0, 1))
            else:
                changes = np.tensordot(axes, jackknife.changes(self.evidence._residuals), 1)
            changes = changes.transpose(1, 2, 0, 3).reshape(terms, m * d, -1)
            products = (changes @ transpose(changes)).reshape(terms, m, d, m, d).swapaxes(2, 3)
        white = self.white[:, None, None]
        return white @ products @ transpose(white)

    @cached_property
    def freedom(self) -> np.ndarray:
        return 1 / np.mean(1 / self.evidence._term_variances[1].freedom, axis=(0, 2))

    @cached_property
    def effective(self) -> np.ndarray:
        return np.maximum(self.left * self.evidence.setting.effective_share, 1)

    def _within(self, count: np.ndarray) -> np.ndarray:
        return np.arange(self.d) < count[:, None]

    def _trace(self, count: np.ndarray) -> np.ndarray:
        return np.einsum("taadd,td->t", self.covariance, self._within(count))

    def box(self, count: np.ndarray) -> np.ndarray:
        if not self.evidence.setting.robust:
            return self.width * count
        within = self._within(count)
        norm = np.einsum("tabde,td,te->t", self.covariance**2, within, within)
        noise = np.maximum(1 / self.freedom - 1 / self.effective, 0.0)
        noise += (1 - 1 / self.width) / self.effective
        uneven = divide(norm, self._trace(count) ** 2) - noise
        return 1 / np.clip(uneven, 1 / (self.width * count), 1.0)

    def test(self, count: np.ndarray) -> Test:
        evidence, within = self.evidence, self._within(count)
        squares, df = (self.squares * within).sum(axis=1), self.width * count
        rest = self.left - count + 1
        statistic = squares / (self.factor * df) * rest / self.left
        model = Test(statistic, df, f_tail(statistic, df, rest))
        if not evidence.setting.robust:
            return model
        overshoot = evidence.jackknife.overshoot.mean(axis=(0, 2))
        trace = unbiased(self._trace(count), overshoot, df, self.factor * df, self.freedom)
        trace += (self._squares(evidence._alone(evidence.judges)) * within).sum(axis=1)
        rest, box = np.maximum(self.effective - count + 1, 1), self.box(count)
        statistic = squares / trace * rest / self.effective
        noise = np.maximum(1 / self.freedom - 1 / self.effective, 0.0)
        lower = 1 / (1 / rest + noise / np.maximum(box / self.width, 1))
        return _worst([model, Test(statistic, box, f_tail(statistic, box, lower))])


def unbiased(
    squares: np.ndarray,
    overshoot: np.ndarray,
    classical: np.ndarray,
    model: np.ndarray,
    freedom: np.ndarray,
) -> np.ndarray:
    """The jackknife's variance, from its sum of squares.

    Its overshoot is the other rows' errors. It is taken off as a share where the term's rows are
    no noisier than those, and as an amount where they are. A few rows with like values give a sum
    near zero, so there is a floor.
    """
    value = np.maximum(squares / (1 + overshoot), squares - overshoot * classical)
    return np.maximum(value, model * _PRIOR_CLUSTERS / (_PRIOR_CLUSTERS + freedom))


def divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """0 where the bottom is."""
    return top / np.where(bottom > 0, bottom, np.inf)


def _least(arrays: list[np.ndarray]) -> np.ndarray:
    return np.min(np.broadcast_arrays(*arrays), axis=0)


def _whitener(covariance: np.ndarray) -> np.ndarray:
    """Gives uncorrelated directions of unit variance, with the same nested spans."""
    jitter = 1e-12 * np.einsum("...dd->...", covariance)[..., None, None] + 1e-100
    return np.linalg.inv(np.linalg.cholesky(covariance + jitter * np.eye(covariance.shape[-1])))


def _pick(tests: list[Test], which: np.ndarray) -> Test:
    return Test(*np.array(tests)[which, :, np.arange(len(which))].T)


def _worst(tests: list[Test]) -> Test:
    return _pick(tests, np.argmax([each.pvalue for each in tests], axis=0))


def best(tests: list[Test], shares: np.ndarray) -> Test:
    """Each term's best test, where each test has its share of the level."""
    tries = divide(np.ones(1), shares)
    pvalues = np.where(shares > 0, sidak(np.array([each.pvalue for each in tests]), tries), np.inf)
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
