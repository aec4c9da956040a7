"""The starts of all fits: the lasso, followed down a fixed ladder of λ from λ_max.

Under a rank limit even the lasso has local optima, so a fit depends on its start. The ladder and
its working sets depend on the data alone, and a fit at λ starts between the two rungs around it.
So no fit depends on which others were asked for.

Rung d is the lasso, roughly solved, at λ_max·ratio^d. A λ's depth is the d that gives it. With a
ratio of 0.85, for example, λ = 0.66·λ_max has depth 2.56. Its fit starts between rungs 2 and 3,
which are at 0.72 and 0.61, and so 58% of the way from the one to the other.

Usually only a few rungs are in hand: those of the last descent, and the two above them from which
it started. The solver starts each new rung by extrapolating from the two above it. After descents
of four rungs each, with the given ones in brackets:

    at first    [-1] [0]                   both are the fit at λ_max
    once        [-1] [0]  1   2   3   4    starts can be had from depth 0 to 4
    twice        [3] [4]  5   6   7   8    and now from 4 to 8

The path on all the rows remembers its descents, so that the chosen fit need not repeat them.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penrrr.core.fitting.penalized import PenalizedProblem
from penrrr.core.kernels.curvature import LocalCurvature
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import AdaptiveLasso, Forward, Lasso, Penalty
from penrrr.core.solutions import Solutions
from penrrr.core.working_set import WorkingSet


class _Spacing(NamedTuple):
    ratio: float  # of a rung's λ to that of the rung above
    rungs_a_set: int  # how many rungs in a row share a working set


# Under a rank limit, a longer step can give a component that is forming to the wrong term.
_RANK_LIMITED = _Spacing(0.85, 4)
# Without one, spare groups in the working set cost more.
_FULL_RANK = _Spacing(0.72, 1)
# On a large X, a step too far lets in more noise than the calls that it saves are worth.
_LARGE_X = _Spacing(0.85, 1)
_LARGE_X_ENTRIES = 4_000_000

# Beyond so many terms in least squares, spare groups cost more than calls: fewer rungs share a set.
_MANY_TERMS = 60
_FEW_RUNGS = 2

_DEEPEST = 1e-9  # the ladder ends at this share of λ_max
_RUNG_TOL = 7e-3  # as a share of λ; a start need not be exact
_RUNG_ROUNDS = 20
_KEPT_ENTRIES = 300_000  # of a working set's columns, that may stay in memory between calls


def starting_penalty(penalty: Penalty) -> Penalty:
    """The penalty that decides the path. Those for which it is the same can share one."""
    if penalty.power == 1 and not isinstance(penalty, AdaptiveLasso | Forward):
        return Lasso()
    return penalty


class Start(NamedTuple):
    """The starts of some fits."""

    which: slice  # their places among the λ that were asked for
    fits: Solutions
    curvature: LocalCurvature | None  # which speeds up the solver near them
    is_solved: bool = False  # whether they are the fits already


class _Descent(NamedTuple):
    """Some rungs on one working set, after the two from which they started."""

    rungs: Solutions
    depth: int  # of the last


class Path:
    """The ladder of one penalized problem. Unless it `remembers`, it only ever goes down."""

    def __init__(self, penalized: PenalizedProblem, remembers: bool = False) -> None:
        self.penalized = penalized
        self.problem = penalized.problem
        self.lam_max = penalized.lam_max
        self._spacing = _spacing(penalized)
        # The rungs in hand, of which the last is at `_depth`. Above λ_max all fits are the same.
        self._rungs = penalized.top_fit.repeated(2)
        self._depth = 0
        self._curvature: LocalCurvature | None = None
        self._remembers = remembers
        self._earlier: list[_Descent] = []
        # Every group's gradient norm after the last descent, and after the one before it
        self._norms = self._earlier_norms = penalized.top_norms

    def starts(self, lams: Array) -> Iterator[Start]:
        """The starts at these decreasing λ, a few at a time."""
        shares = np.clip(lams / self.lam_max, _DEEPEST, 1.0)
        depths = np.log(shares) / np.log(self._spacing.ratio)
        batch_size = self.penalized.batch_size
        done = 0
        while done < len(lams):
            while self._depth == 0 or self._depth < depths[done]:
                self._descend(self._count_to_solve(depths[-1]))
            descent, curvature = self._first_to_reach(depths[done])
            reached = int(np.sum(depths <= descent.depth))
            which = slice(done, min(reached, done + batch_size))
            yield Start(which, self._interpolate(descent, depths[which]), curvature)
            done = which.stop

        pause(self._rungs.working_set)

    def _count_to_solve(self, deepest: float) -> int:
        """How many rungs the next descent takes, on the way to this depth."""
        solver = self.problem.solver
        if not self.penalized.screens:
            # One working set serves all, so go all the way.
            return int(np.clip(np.ceil(deepest) - self._depth, 1, self.penalized.batch_size))
        has_many_terms = np.count_nonzero(self._rungs[-1:].norms) > _MANY_TERMS
        if has_many_terms and solver.has_closed_form:
            return min(self._spacing.rungs_a_set, _FEW_RUNGS)
        return self._spacing.rungs_a_set

    def _first_to_reach(self, depth: float) -> tuple[_Descent, LocalCurvature | None]:
        """The first descent in hand that reached this depth, and the curvature that it used."""
        for descent in self._earlier:
            if descent.depth >= depth:
                return descent, self._curvature_below(descent.rungs[1:2])
        return _Descent(self._rungs, self._depth), self._curvature

    def _curvature_below(self, rung: Solutions) -> LocalCurvature | None:
        return self.problem.solver.local_curvature(rung) if self.penalized.screens else None

    def _interpolate(self, descent: _Descent, depths: Array) -> Solutions:
        """The points at these depths, each on the straight line in λ between two rungs."""
        ratio = self._spacing.ratio
        first_depth = descent.depth - (len(descent.rungs) - 1)
        # The first rung serves only to extrapolate from, so no point starts beside it.
        upper_depths = np.maximum(np.ceil(depths).astype(int) - 1, first_depth + 1)
        fall_to_point = 1 - ratio ** (depths - upper_depths)  # as shares of the upper rung's λ
        fall_to_next_rung = 1 - ratio
        return descent.rungs.between(upper_depths - first_depth, fall_to_point / fall_to_next_rung)

    def _remember(self) -> None:
        """Keep the rungs in hand, but not the matrices of a working set that may be outgrown."""
        rungs = self._rungs
        if self.penalized.screens:
            rungs = replace(rungs, working_set=rungs.working_set.of(rungs.working_set.groups))
        self._earlier.append(_Descent(rungs, self._depth))

    def _descend(self, count: int) -> None:
        """Solve the next `count` rungs. The two above them stay in hand."""
        penalized = self.penalized
        ratio = self._spacing.ratio
        shares = ratio ** np.arange(self._depth - 1, self._depth + count + 1)
        tols = np.maximum(_RUNG_TOL * penalized.gradient_unit * shares, penalized.least_tol)
        lams = shares * self.lam_max
        thresholds = lams[-1] * penalized.path_weights  # at the lowest rung

        above = self._rungs[[-2, -1]]
        if not above.working_set.has_all_groups:
            # Add the groups that head for their threshold. Gradients move about linearly in λ.
            last_count = max(len(self._rungs) - 2, 1)
            fall_over_last = (1 - ratio**count) / (ratio**-last_count - 1)
            foreseen = self._norms + fall_over_last * (self._norms - self._earlier_norms)
            above = penalized.add_violators(above, foreseen - thresholds, thresholds)
        rungs = self._solve_rungs(above, lams, tols)
        while not rungs.working_set.has_all_groups:
            found = penalized.violations([rungs[-1:]], penalized.path_penalty, thresholds[None])
            if found.excess.max() <= tols[-1]:
                self._earlier_norms = self._norms
                self._norms = found.norms[0]
                break
            above = penalized.add_violators(above, found.excess[0], thresholds)
            rungs = self._solve_rungs(above, lams, tols)
        if self._remembers and self._depth:
            self._remember()
        self._rungs = rungs
        self._depth += count

    def _solve_rungs(self, above: Solutions, lams: Array, tols: Array) -> Solutions:
        """The rungs at these λ, of which the first two are `above`, on their working set."""
        penalized = self.penalized
        solver = self.problem.solver
        if above.working_set is not self._rungs.working_set:
            self._rungs.working_set.release()
        self._curvature = self._curvature_below(above[1:])
        group_lams = np.outer(lams, penalized.path_weights[above.working_set.groups])
        subproblem = penalized.subproblem(penalized.path_penalty, group_lams, tols)._replace(
            stride=self._spacing.ratio, max_iter=_RUNG_ROUNDS, curvature=self._curvature
        )
        rungs = above[1:].repeated(len(lams))  # all but the first two only make room
        rungs[0] = above[0]
        return solver.minimize(rungs, subproblem)


def pause(working_set: WorkingSet) -> None:
    """Let go of a large working set's matrices until its path goes on."""
    if len(working_set.columns) * len(working_set.split.train.w) > _KEPT_ENTRIES:
        working_set.pause()


def _spacing(penalized: PenalizedProblem) -> _Spacing:
    problem = penalized.problem
    if penalized.screens and problem.split.n * problem.predictors.p > _LARGE_X_ENTRIES:
        return _LARGE_X
    return _RANK_LIMITED if penalized.top_fit.r < problem.loss.q else _FULL_RANK
