"""Warm-started paths on working sets.

A path follows a convex penalty down from λ_max. A nonconvex fit starts from the path's fit at the
same *level*, the λ of the lasso with the same entry threshold.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from penrrr.core.control import Control, stop_flag
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import AdaptiveLasso, Lasso, Penalty
from penrrr.core.problem import Fits, Goal, Problem, Work, leading_directions

Refit = Penalty | Literal["ols"] | None

# The largest falls of a path in one step. It starts gently: while the components are forming, a
# long step can give the last one to the wrong term.
_RUNGS = 0.9, 0.7
_ENTRIES = 2_000_000  # in the gradients computed at a time
_BARRED = 1e60  # a level that keeps a group at zero


@dataclass(frozen=True)
class Settings:
    """What all the fits of one call share."""

    control: Control = field(default_factory=Control)
    factors: Array | None = None  # a multiplier of each group's w_j
    summed_rows: int | None = None  # the full data's n under loss="sum"

    def units(self, penalty: Penalty) -> float:
        """What the loss is multiplied by, against this penalty."""
        return 1.0 if self.summed_rows is None else 2 * self.summed_rows / penalty.printed

    def level(self, penalty: Penalty, lam: Array) -> Array:
        return (lam / self.units(penalty)) ** (1 / (2 - min(penalty.power, 1)))

    def lam(self, penalty: Penalty, level: Array) -> Array:
        return self.units(penalty) * level ** (2 - min(penalty.power, 1))


def leader(penalty: Penalty) -> Penalty:
    """Penalties with the same leader can share a path."""
    return Lasso() if penalty.power == 1 and not isinstance(penalty, AdaptiveLasso) else penalty


class Path:
    """The fits of one problem at one rank and ridge, for the penalties that `lead` leads."""

    def __init__(
        self, problem: Problem, rank: int, ridge: float, lead: Penalty, settings: Settings
    ) -> None:
        self.problem, self.rank, self.ridge, self.settings = problem, rank, ridge, settings
        self.curvature = problem.curvature * problem.scaling.curvature + ridge
        self._weights: dict[Penalty, Array] = {}
        self.base = lead if lead.power > 1 else Lasso()
        self.w = self.weights(lead)
        if lead.power < 1:
            self.w = lead.gate(self.w, self.curvature)
        self.free = np.flatnonzero(self.w == 0)
        self.priority = self._ratio(problem.strength, np.inf)
        small = problem.layout.starts[-1] <= problem.few_columns or lead.power > 1
        work = Work(problem, self._ordered(np.arange(len(self.w)) if small else self.free))
        self.last = problem.zero(work, rank)
        pull, self.floor = problem.strength, 1e-13 * problem.strength.max(initial=0.0)
        if len(self.free):
            levels = np.where(self.w[work.groups] > 0, _BARRED, 0.0)[None]
            goal = self._goal(Lasso(), levels, np.array([1e5 * self.floor]))
            self.last = problem.solve(self.last, goal)
            pull = problem.pulls(self.last)[0]

        self.unit = pull[self.w > 0].max(initial=0.0)
        #: The level above which no penalized group enters; a bridge above 1 is near zero there.
        self.top = float(self._ratio(pull, 0.0).max(initial=0.0))
        if lead.power > 1:
            slope = lead.derivative(0.01 * pull / self.curvature)
            self.top = float(self._ratio(pull / np.maximum(slope, 1e-300), 0.0).max())
        else:
            self.unit = min(self.unit, self.top)
        if self.unit <= 1e6 * self.floor:  # nothing left to explain
            self.top = self.unit = 1e7 * self.floor or 1.0
        self.levels = np.array([self.top])  # of the fits in `last`
        self.pulls = pull[None]  # and their gradient norms

    def _ratio(self, values: Array, unpenalized: float) -> Array:
        return np.divide(values, self.w, out=np.full(len(values), unpenalized), where=self.w > 0)

    def weights(self, penalty: Penalty) -> Array:
        """Each group's w_j."""
        penalty = penalty if isinstance(penalty, AdaptiveLasso) else Lasso()
        if penalty not in self._weights:
            problem, factors = self.problem, self.settings.factors
            w = np.sqrt(np.maximum(problem.scaling.freedom, 1.0))
            if isinstance(penalty, AdaptiveLasso):
                ridge = problem.scaling.curvature.mean() * problem.layout.starts[-1] / problem.n
                pilot = problem.closed_form(self.rank, ridge).norms[0] / w
                w = w * np.maximum(pilot / (pilot.max() or 1.0), 1e-12) ** -penalty.gamma
            self._weights[penalty] = w if factors is None else w * factors
        return self._weights[penalty]

    def _ordered(self, groups: Array) -> Array:
        """By decreasing ‖S_j‖ / w_j, the order of a sweep, so that column order cannot matter."""
        return groups[np.lexsort([-self.problem.strength[groups], -self.priority[groups]])]

    def _grown(self, work: Work, urge: Array, most: int) -> Work:
        """The working set with up to `most` more groups, those of largest positive `urge`."""
        urge[work.groups] = 0.0
        new = np.flatnonzero(urge > 0)
        new = self._ordered(new[np.argsort(-urge[new])[:most]])
        return self.problem.extend(work, new) if len(new) else work

    def tols(self, levels: Array, tighten: float = 1.0) -> Array:
        tol = self.settings.control.tol * tighten
        return np.maximum(tol * self.unit * np.minimum(1.0, 100 * levels / self.top), self.floor)

    def _goal(self, penalty: Penalty, levels: Array, tols: Array, most: int = 10**9) -> Goal:
        shape = penalty.shape(self.settings.units(penalty) / self.problem.curvature)
        max_iter = min(most, self.settings.control.max_iter)
        return Goal(
            np.ascontiguousarray(levels), shape, self.ridge, tols, max_iter, np.zeros(len(levels))
        )

    def _settle(
        self, fits: Fits, penalty: Penalty, w: Array, lams: Array, tols: Array, most: int
    ) -> tuple[Fits, Array]:
        """Check the groups outside the working set, and solve again until none wants in.

        Also returns the gradient norms of the last two fits.
        """
        todo, latest = np.arange(len(fits)), self.pulls[:0]
        step = max(
            2, _ENTRIES // (fits.B.shape[1] * max(self.problem.layout.starts[-1], self.problem.n))
        )
        while len(todo) and not fits.work.whole:
            urge, wrong, first = np.zeros(len(w)), [], not len(latest)
            for some in (todo[at : at + step] for at in range(0, len(todo), step)):
                stop_flag()
                pulls = self.problem.pulls(fits if len(some) == len(fits) else fits[some])
                latest = np.concatenate([latest, pulls[-2:]])[-2:] if first else latest
                pulls -= penalty.gate(np.outer(lams[some], w), self.curvature)
                pulls[:, fits.work.groups] = 0.0
                if (bad := pulls.max(axis=1) > tols[some]).any():
                    wrong += some[bad].tolist()
                    near = pulls[bad].max(axis=0) + 0.02 * lams[some[bad][-1]] * w
                    np.maximum(urge, near, out=urge)
            if len(todo := np.array(wrong, int)):
                fits = fits.on(self._grown(fits.work, urge, max(len(fits.work.groups), 50)))
                goal = self._goal(
                    penalty, np.outer(lams[todo], w[fits.work.groups]), tols[todo], most
                )
                fits[todo] = self.problem.solve(fits[todo], goal)
        return fits, latest

    def _next_work(self, level: float) -> Work:
        """Add the groups whose gradients, carried on as they were going, come near this level."""
        if self.last.work.whole:
            return self.last.work
        pull, fall = self.pulls[-1], self.levels[0] - self.levels[-1]
        if fall > 0:
            pull = pull + (pull - self.pulls[0]) * min((self.levels[-1] - level) / fall, 10.0)
        used = int(np.count_nonzero(self.last.norms[-1]))
        return self._grown(self.last.work, self._ratio(pull, 0.0) - level, 60 + used)

    def advance(self, levels: Array) -> Fits:
        """Follow the path on through these decreasing levels."""
        steps, wanted, at = [], [], min(self.levels[-1], self.top)
        for level in levels.tolist():
            while at > 1e-9 * self.top:
                at *= _RUNGS[bool(at < self.top / 4)]
                if at <= level:
                    break
                steps.append(at)
                wanted.append(False)
            steps.append(level)
            wanted.append(True)
            at = min(level, self.top)
        ladder, keep, batches = np.array(steps), np.array(wanted), []
        # Levels within this ratio share a working set. At high rank, spare groups cost more.
        span = 0.65 if self.rank < 8 else 0.8
        while len(ladder):
            count = int(np.sum(ladder >= span * min(ladder[0], self.top))) or 1
            count = len(ladder) if self.last.work.whole else count
            fits = self._descend(self._next_work(ladder[count - 1]), ladder[:count])
            batches.append(fits[keep[:count]])
            ladder, keep = ladder[count:], keep[count:]
        fits = Fits.join(batches)
        return self._second_start(fits, levels) if len(self.free) else fits

    def rest(self) -> None:
        """Let go of a large working set's matrices, which all the folds would hold at once."""
        work = self.last.work
        if len(work.columns) > 500:
            self.last = replace(self.last, work=Work(self.problem, work.groups))

    def _descend(self, work: Work, levels: Array) -> Fits:
        given, run = len(self.last), np.concatenate([self.levels, levels])
        tols = self.tols(run)
        tols[:given] = np.inf  # these only lend their coefficients
        goal = self._goal(self.base, np.outer(run, self.w[work.groups]), tols)
        falls = -np.diff(np.minimum(run, self.top))
        np.divide(falls[1:], falls[:-1], out=goal.strides[2:], where=falls[:-1] > 0.3 * falls[1:])
        fits = self.problem.solve(self.last.on(work), goal)[given:]
        fits, pulls = self._settle(fits, self.base, self.w, levels, tols[given:], goal.max_iter)
        self.last = Fits.join([self.last[-1:], fits])[[-2, -1]] if len(fits) < 2 else fits[[-2, -1]]
        self.levels, self.pulls = run[-2:], np.vstack([self.pulls, pulls])[-2:]
        return fits

    def _second_start(self, fits: Fits, levels: Array) -> Fits:
        """Unpenalized groups can hold A in a poor place, so also try S's leading directions."""
        work, r = fits.work, fits.B.shape[1]
        if r == self.problem.q:
            return fits
        start = self.problem.zero(work, r)
        directions = leading_directions(work.S, r)
        start.A[0, : len(directions)] = directions
        start.B[0] = 1e-8 * start.A[0] @ work.S / np.diag(work.G)
        other = self._solve(start.padded(len(fits)), self.base, self.w, levels, self.tols(levels))
        fits = fits.on(other.work)
        better = other.objective < fits.objective * (1 - 1e-6)
        fits[better] = other[better]
        return fits

    def _solve(
        self, start: Fits, penalty: Penalty, w: Array, lams: Array, tols: Array, most: int = 10**9
    ) -> Fits:
        goal = self._goal(penalty, np.outer(lams, w[start.work.groups]), tols, most)
        return self._settle(self.problem.solve(start, goal), penalty, w, lams, tols, most)[0]

    def bend(
        self, start: Fits, penalty: Penalty, levels: Array, tighten: float = 1.0, most: int = 10**9
    ) -> Fits:
        """The fits of `penalty`, each from its entry of `start`, in at most `most` rounds."""
        if penalty.convex and tighten == 1:
            return start
        groups = start.work.groups
        if not penalty.convex and not np.array_equal(order := self._ordered(groups), groups):
            start = start.on(Work(self.problem, order))  # the set grew in order of entry
        lams = self.settings.lam(penalty, levels) / self.settings.units(penalty)
        tols = self.tols(levels, tighten)
        return self._solve(start, penalty, self.weights(penalty), lams, tols, most)

    def refit(
        self, start: Fits, kept: Array, refit: Refit, lams: Array, tols: Array, most: int = 10**9
    ) -> Fits:
        """The second stage: `refit` at `lams`, on only the working groups that `kept` marks."""
        penalty = refit if isinstance(refit, Penalty) else Lasso()  # "ols" has λ = 0
        w = self.weights(penalty)[start.work.groups] / self.settings.units(penalty)
        goal = self._goal(
            penalty, np.where(kept | (w == 0), np.outer(lams, w), _BARRED), tols, most
        )
        return self.problem.solve(start, goal)

    def unshrunk(self, fits: Fits, last: Refit, lams: Array) -> Array:
        """How many columns lie where the last stage's penalty is flat."""
        penalty, groups = last if isinstance(last, Penalty) else Lasso(), fits.work.groups
        flat = np.outer(lams, self.weights(penalty)[groups]) * penalty.shape()[1]
        return (fits.norms > flat / self.problem.curvature) @ self.problem.scaling.freedom[groups]
