"""Forward selection: the order in which terms enter the short lists.

Each step adds the term that best helps to reproduce the fitted values of a ridge on all the terms.
Those have less noise than Y, so the first terms are less often there by luck. Under a likelihood,
the null model's Pearson residuals stand for Y. The order depends on the training rows alone.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import linalg

from penrrr.core.axes import free_of_ridge
from penrrr.core.candidate import Settings
from penrrr.core.evidence import Evidence
from penrrr.core.kernels.jit import Array
from penrrr.core.predictors import Predictors
from penrrr.core.problem import Problem
from penrrr.core.threads import raise_if_stopped
from penrrr.core.working_set import WorkingSet

_STRONGER = 3.0  # the target's ridge, over the marginal likelihood's, which tends to be too small
# The listed terms have a ridge too, so that no pair enters for its tiny difference.
_OWN_RIDGE = 0.15  # of the target's
_MOST_RIDGE = 0.1
_COPY = 1 - 1e-9  # a column so correlated with a listed one would only relieve it of some ridge
_COMPONENTS = 24  # of the target, that are kept
_ROUNDING = 1e-24  # of the target's variance: a term that gains less has nothing to add
_LEAST_NET_GAIN = 1e-6  # of a wide term's gain, when its extra columns' luck is taken off

# Steps are taken among a pool of the most promising columns, within these bounds.
_POOL_ENTRIES = 2_000_000
_POOL_COLUMNS = (200, 1500)
_POOL_GROWTH = 3  # one pass over X renews the pool whenever the list has grown by this factor


class _Target(NamedTuple):
    values: Array  # components × n: what the terms are to reproduce
    ridge: float  # on the listed terms, as a share of each one's variance
    luck: float  # what a column of noise would gain


def never_dropped(settings: Settings) -> int:
    """The number of terms that are on every list."""
    factors = settings.penalty_factors
    return 0 if factors is None else int(np.count_nonzero(free_of_ridge(factors)))


def forward_terms(problem: Problem, settings: Settings, count: int) -> Array:
    """The first `count` terms in their order; or fewer, if no other has anything to add.

    The terms that are not penalized come first, however small `count` is.
    """
    factors = settings.penalty_factors
    if factors is None:
        factors = np.ones(problem.split.layout.n_groups)
    count = max(count, never_dropped(settings))
    if count == 0:
        return np.zeros(0, int)

    def begin() -> tuple[list[int], Iterator[int]]:
        return [], _selection(problem.predictors, _target(problem, settings), factors)

    order, later_terms = problem.cached("forward", begin)
    order += islice(later_terms, max(count - len(order), 0))
    return np.array(order[:count], int)


def _target(problem: Problem, settings: Settings) -> _Target:
    """The leading components of the ridge's fitted values; or of Y, if a ridge is out of reach."""
    n = problem.split.n
    variance = problem.loss.null_variances.sum()
    if not problem.predictors.has_axes:
        residuals = problem.compressed().loss.null_residuals
        return _Target(_leading(residuals), _MOST_RIDGE, variance / n)

    axes = problem.axes(ridge_factors=settings.ridge_factors)
    S = problem.on_axes(axes).loss.residual_products(axes)
    evidence = Evidence.of(axes, np.sum(S**2, axis=0)[None], np.array([variance]))
    best = evidence.log_likelihood[0].argmax()
    ridge = _STRONGER * evidence.ridges[best]
    kept = 1 / (1 + ridge * axes.ridge_weights)

    # A typical column lies along each axis in proportion to that axis's variance.
    is_shrunk = axes.ridge_weights > 0
    variances = 1 / axes.ridge_weights[is_shrunk]
    noise_kept = kept[is_shrunk] ** 2 @ variances / max(variances.sum(), 1e-300)
    luck = noise_kept * evidence.noise[0, best] / n
    own_ridge = min(_OWN_RIDGE * ridge / problem.predictors.scaling.curvature.mean(), _MOST_RIDGE)
    return _Target(axes.train.scores(_leading(S * kept)), own_ridge, luck)


def _leading(M: Array) -> Array:
    """Orthonormal combinations of M's rows: all of them, or the `_COMPONENTS` largest."""
    if len(M) > max(M.shape[1], _COMPONENTS):
        M = np.asarray(np.linalg.qr(M, "r"))
    if len(M) <= _COMPONENTS:
        return M
    _, vectors = linalg.eigh(M @ M.T, subset_by_index=(len(M) - _COMPONENTS, len(M) - 1))
    return vectors.T @ M


def _selection(predictors: Predictors, target: _Target, factors: Array) -> Iterator[int]:
    """All the terms that have anything to add, in their order."""
    is_free = free_of_ridge(factors)
    listed = np.flatnonzero(is_free).tolist()
    factors = np.where(is_free, 1.0, factors)  # gains are divided by these
    yield from listed
    residuals = target.values
    if listed:
        residuals = _Pool(predictors, target, factors, np.array(listed), listed).residuals()
    while True:
        groups = _promising_groups(predictors, residuals, factors, listed)
        pool = _Pool(predictors, target, factors, groups, listed)
        renewal = _POOL_GROWTH * max(len(listed), 1)
        while pool.has_all_groups or len(listed) < renewal:
            group = pool.add_best()
            if group is None:
                break
            listed.append(group)
            yield group
        if not pool.has_grown:
            return
        residuals = pool.residuals()


def _promising_groups(
    predictors: Predictors, residuals: Array, factors: Array, listed: list[int]
) -> Array:
    """The listed groups, and those that are most correlated with what they leave unexplained."""
    w = predictors.split.train.w
    widths = predictors.grouping.widths
    room = np.clip(_POOL_ENTRIES // len(w), *_POOL_COLUMNS)
    if widths.sum() <= room:
        return np.arange(len(widths))
    gains = predictors.gradient_squares(residuals * w) / predictors.scaling.curvature
    gains /= widths * factors**2
    gains[listed] = -np.inf
    ranked = np.argsort(-gains, kind="stable")
    count = np.searchsorted(widths[ranked].cumsum(), room) + 1
    return np.union1d(ranked[:count], np.array(listed, int))


class _Pool:
    """The regression of the target on the listed groups, and what each other group would add.

    It is a Cholesky factorization of G + ridge·I that takes the listed groups as its pivots.
    """

    def __init__(
        self,
        predictors: Predictors,
        target: _Target,
        factors: Array,
        groups: Array,
        listed: list[int],
    ) -> None:
        self._set = WorkingSet(predictors, groups)
        self._target = target
        self._w = predictors.split.train.w
        self._widths = np.diff(self._set.starts)
        self._factors = factors[groups]
        self._ranks = predictors.scaling.group_ranks[groups]
        self._least_gain = _ROUNDING * np.sum(target.values**2 @ self._w)
        self._is_out = np.zeros(len(groups), bool)  # listed already, or a copy of a listed column
        self.has_all_groups = self._set.has_all_groups
        self.has_grown = False

        # The columns are taken at unit variance.
        self._inverse_sds = (self._set.curvatures**-0.5).repeat(self._widths)
        #: The factor: a row for each listed column, over all the pool's columns.
        self._L = np.zeros((0, len(self._set.columns)))
        #: Each column's products with what the listed groups leave of the target.
        self._S = self._products(target.values)
        self._S_at_first = self._S.copy()
        #: What they leave of each column's variance, with the ridge.
        self._variances = np.full(len(self._set.columns), 1 + target.ridge)
        self._listed_columns: list[int] = []
        for place in np.searchsorted(groups, listed):
            self._add(place)

    def _products(self, rows: Array) -> Array:
        return self._set.train.left_times(rows * self._w) * self._inverse_sds

    def add_best(self) -> int | None:
        """List the group that gains most, and return it; or None if none gains anything."""
        gains = self._gains()
        gains[self._is_out | (gains <= self._least_gain)] = 0.0
        # A term is not to enter for the number of its columns.
        extra_luck = self._target.luck * np.maximum(self._ranks - 1, 0)
        net_gains = np.maximum(gains - extra_luck, _LEAST_NET_GAIN * gains) / self._factors**2
        place = int(net_gains.argmax())
        if not net_gains[place] > 0:
            return None
        self._add(place)
        self.has_grown = True
        return int(self._set.groups[place])

    def _gains(self) -> Array:
        """By how much each group would lower the target's penalized mean square."""
        starts = self._set.starts[:-1]
        least_variance = self._target.ridge  # a listed column has 0 left
        gains = np.einsum("rk,rk->k", self._S, self._S) / self._variances.clip(least_variance)
        gains = gains[starts]
        for width in np.unique(self._widths[self._widths > 1]):
            places = np.flatnonzero((self._widths == width) & ~self._is_out)
            columns = starts[places, None] + np.arange(width)
            L = self._L.T[columns]  # groups × width × listed columns
            S = self._S.T[columns]
            covariances = (1 + self._target.ridge) * np.eye(width) - L @ L.swapaxes(1, 2)
            gains[places] = np.einsum("gwr,gwr->g", S, np.linalg.solve(covariances, S))
        return gains

    def _add(self, place: int) -> None:
        raise_if_stopped()
        columns = np.arange(self._set.starts[place], self._set.starts[place + 1])
        group = self._set.groups[place : place + 1]
        Z = self._set.predictors.columns(group, self._set.split.train).transposed
        covariances = self._products(Z * self._inverse_sds[columns, None])
        is_copy = np.abs(covariances).max(axis=0) > _COPY
        self._is_out |= np.logical_and.reduceat(is_copy, self._set.starts[:-1])
        own = self._L[:, columns]
        covariances -= own.T @ self._L
        # A column without variance is given some, so that the pivot has an inverse.
        covariances[:, columns] = (1 + self._target.ridge) * np.eye(len(columns)) - own.T @ own
        inverse_pivot = np.linalg.inv(np.linalg.cholesky(covariances[:, columns]))
        new_rows = inverse_pivot @ covariances
        self._S -= self._S[:, columns] @ inverse_pivot.T @ new_rows
        self._variances -= np.sum(new_rows**2, axis=0)
        self._L = np.vstack([self._L, new_rows])
        self._is_out[place] = True
        self._listed_columns += columns.tolist()

    def residuals(self) -> Array:
        """What the listed groups leave of the target."""
        columns = self._listed_columns
        L = self._L[:, columns]
        B = np.zeros_like(self._S)
        B[:, columns] = np.linalg.solve(L.T @ L, self._S_at_first[:, columns].T).T
        return self._target.values - self._set.train.scores(B * self._inverse_sds)
