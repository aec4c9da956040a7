"""A problem under a penalty: each group's weight, λ_max, the tolerances, and who must enter.

The user's λ is converted in two ways. For the lasso, SCAD, MCP and HARD on the mean loss, neither
conversion changes it.

    from the user's λ to   by                              for
    the lasso's λ          `Settings.to_lasso_lam`         its place on the path, and the tolerance
    each group's λ         w_j·λ / `loss_multiplier`       the solver; `weights` gives w_j

The path follows a lasso whose groups enter where the penalty's would. So its `path_weights` are
the penalty's own, except under a bridge below 1, where they are its entry thresholds at λ = 1.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from penrrr.core.candidate import Settings
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import AdaptiveLasso, Lasso, Penalty
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.squares import ridge_fit
from penrrr.core.subproblem import Subproblem
from penrrr.core.threads import raise_if_stopped
from penrrr.core.working_set import WorkingSet

# These three are multiples of the largest gradient norm at the null model.
_ROUNDING = 1e-13  # no tolerance is below this
_FREE_TOL = 1e-8  # the tolerance for the fit of the unpenalized groups
_PROHIBITIVE = 1e30  # a λ that keeps a group at zero

_NEAR_ZERO = 0.01  # of its unpenalized size: a term under a bridge above 1, at λ_max
_MARGIN = 0.02  # with a violator come the groups this near to their threshold, as a share of λ
_SPARE = 0.15  # a group this far below its threshold, as a share, is unlikely to enter
_GROWTH = 60  # a working set at most doubles at a time, plus so many groups
_CACHED_ENTRIES = 200_000  # of the coefficients of a batch of fits
_LEAST_IMPORTANCE = 1e-12  # in the adaptive lasso's pilot, as a share of the largest


class Violations(NamedTuple):
    """The optimality of L fits in all of X's groups."""

    norms: Array  # L × groups: the gradient's norm
    excess: Array  # its excess over the entry threshold; −inf within the working set


class PenalizedProblem:
    """One problem at one rank and ridge, for the penalties whose `starting_penalty` is `penalty`.

    `lam_max` and `tols` are in terms of the lasso's λ. If `allowed` lists some groups, no other
    can enter.
    """

    def __init__(
        self,
        problem: Problem,
        rank: int,
        ridge: float,
        penalty: Penalty,
        settings: Settings,
        allowed: Array | None = None,
    ) -> None:
        self._allowed = allowed
        self.problem = problem
        self.rank = rank
        self.ridge = ridge
        self.penalty = penalty
        self.settings = settings
        #: Whether fits are made on working sets. Otherwise they are made on all the groups.
        self.screens = problem.predictors.p > problem.solver.few_columns and penalty.selects
        #: The penalty that the path follows.
        self.path_penalty = Lasso() if penalty.selects else penalty

        ridges = ridge if settings.ridge_factors is None else ridge * settings.ridge_factors
        #: The objective's second derivative in each group, at the null model.
        self.curvatures = problem.loss.curvature * problem.predictors.scaling.curvature + ridges
        self._weights: dict[Penalty, Array] = {}
        #: Each group's w_j under `path_penalty`.
        self.path_weights = self.weights(penalty)
        if penalty.power < 1:
            self.path_weights = penalty.entry_threshold(self.path_weights, self.curvatures)
        #: The groups that are not penalized.
        self.free = np.flatnonzero(self.path_weights == 0)

        self._null_norms = np.sqrt(problem.null_squares)
        self._priority = self._per_weight(self._null_norms, unpenalized=np.inf)
        largest = self._null_norms.max()
        self.least_tol = _ROUNDING * largest
        self.prohibitive_lam = _PROHIBITIVE * (largest if largest > 0 else 1.0)

        #: The fit at λ_max, and each group's gradient norm there.
        self.top_fit, self.top_norms = self._fit_free_groups()
        #: The λ above which no penalized group enters, and the gradient that tolerances refer to.
        self.lam_max, self.gradient_unit = self._top_of_path(penalty)

    @property
    def batch_size(self) -> int:
        """How many fits to solve at a time. Where they share no pass, they should stay in cache."""
        most = self.problem.batch_size(self.top_fit.r)
        return most if self.screens else min(most, max(_CACHED_ENTRIES // self.top_fit.B.size, 2))

    def _per_weight(self, values: Array, unpenalized: float) -> Array:
        return np.divide(
            values,
            self.path_weights,
            out=np.full(len(values), unpenalized),
            where=self.path_weights > 0,
        )

    def _in_sweep_order(self, groups: Array) -> Array:
        """By decreasing ‖S_j‖ / w_j, so that the order of X's columns cannot matter."""
        return groups[np.lexsort([-self._null_norms[groups], -self._priority[groups]])]

    def _fit_free_groups(self) -> tuple[Solutions, Array]:
        problem = self.problem
        groups = self._in_sweep_order(
            self.free if self.screens else np.arange(len(self.path_weights))
        )
        factors = self.settings.ridge_factors
        working_set = WorkingSet(problem.predictors, groups, factors)
        if not self.screens:  # the problem's other paths may have its matrices already
            key = "all groups", groups.tobytes(), None if factors is None else factors.tobytes()
            working_set = problem.cached(key, partial(working_set.of, groups))
        fit = problem.solver.null_fit(working_set, self.rank)
        if not len(self.free):
            return fit, self._null_norms
        lams = np.where(self.path_weights[groups] > 0, self.prohibitive_lam, 0.0)
        tol = _FREE_TOL * self._null_norms.max() + 1e-300
        problem.solver.minimize(fit, self.subproblem(Lasso(), lams[None], np.array([tol])))
        return fit, problem.gradient_norms(fit)[0]

    def _top_of_path(self, penalty: Penalty) -> tuple[float, float]:
        norms = self.top_norms
        unit = norms[self.path_weights > 0].max(initial=0.0)
        if penalty.selects:
            lam_max = float(self._per_weight(norms, unpenalized=0.0).max())
            unit = min(unit, lam_max)
        else:  # no λ drops a group, so take the one that leaves each near zero
            slopes = penalty.derivative(_NEAR_ZERO * norms / self.curvatures)
            lams = self._per_weight(norms / np.maximum(slopes, 1e-300), unpenalized=0.0)
            lam_max = float(lams.max())

        noise = _FREE_TOL * self._null_norms.max()
        if unit <= 10 * noise:  # nothing is left to explain, so stay above the noise
            lam_max = unit = 100 * noise if noise > 0 else 1.0
        return lam_max, unit

    def weights(self, penalty: Penalty) -> Array:
        """Each group's w_j under this penalty."""
        if not isinstance(penalty, AdaptiveLasso):
            penalty = Lasso()  # all others have the same weights
        if penalty not in self._weights:
            w = np.sqrt(np.maximum(self.problem.predictors.scaling.group_ranks, 1.0))
            if isinstance(penalty, AdaptiveLasso):
                importance = _pilot_importance(self.problem, self.rank) / w
                if importance.any():
                    importance /= importance.max()
                w = w * np.maximum(importance, _LEAST_IMPORTANCE) ** -penalty.gamma
            if self.settings.penalty_factors is not None:
                w = w * self.settings.penalty_factors
            if self._allowed is not None:
                w = np.where(np.isin(np.arange(len(w)), self._allowed), w, _PROHIBITIVE)
            self._weights[penalty] = w
        return self._weights[penalty]

    def tols(self, lams: Array) -> Array:
        """The optimality residual at which a fit has converged: about tol·min(λ_max, 100λ)."""
        tol = self.settings.control.tol * self.gradient_unit
        return np.maximum(tol * np.minimum(1.0, 100 * lams / self.lam_max), self.least_tol)

    def subproblem(self, penalty: Penalty, group_lams: Array, tols: Array) -> Subproblem:
        # The bends move with the curvature, or else SCAD on large counts would be the lasso.
        stretch = self.settings.loss_multiplier(penalty) / self.problem.loss.curvature
        max_iter = self.settings.control.max_iter
        return Subproblem(group_lams, penalty.shape(stretch), self.ridge, tols, max_iter)

    def violations(self, parts: list[Solutions], penalty: Penalty, group_lams: Array) -> Violations:
        """One pass over X, which shows the groups that these fits' working sets wrongly lack."""
        raise_if_stopped()
        for fits in parts:
            fits.working_set.lighten()
        norms = self.problem.gradient_norms(Solutions.joined(parts))
        excess = norms - penalty.entry_threshold(group_lams, self.curvatures)
        first = 0
        for fits in parts:
            excess[first : first + len(fits), fits.working_set.groups] = -np.inf
            first += len(fits)
        return Violations(norms, excess)

    def without_spare_groups(self, fit: Solutions, norms: Array, thresholds: Array) -> Solutions:
        """One fit, on a set without the groups whose gradients are far below their threshold."""
        groups = fit.working_set.groups
        is_near = norms[groups] >= (1 - _SPARE) * thresholds[groups]
        return fit.only(is_near | (fit.norms[0] > 0))

    def add_violators(
        self, fits: Solutions, excess: Array, group_lams: Array, margin: float = _MARGIN
    ) -> Solutions:
        """The fits on a working set that also has the groups of largest `excess`."""
        old = fits.working_set
        urgency = excess + margin * group_lams
        urgency[old.groups] = 0.0
        new = np.flatnonzero(urgency > 0)
        if not len(new):
            return fits
        most_urgent = new[np.argsort(-urgency[new])[: _GROWTH + len(old.groups)]]
        return fits.on(old.extended(self._in_sweep_order(most_urgent)))


def _pilot_importance(problem: Problem, rank: int) -> Array:
    """Each group's importance in least squares on the null model's gradient, with ridge p / n."""
    axes = problem.axes()
    p = problem.split.data.X.shape[1]
    ridge = problem.predictors.scaling.curvature.mean() * p / problem.split.n
    S = axes.train.left_times(problem.loss.null_gradient)
    _, B = ridge_fit(S, axes, np.array([ridge]), rank)
    everything, coefficients = axes.in_columns(B[0])
    return everything.norms(coefficients)
