"""The one routine behind every fit: the folds', the returned one, and `at()`'s.

`prepare` settles the responses and their metric. Each fit then starts from the `Path`, takes the
penalty, and perhaps a second penalty on the selected terms. `shrinkage` comes after that.
"""

import numpy as np

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.run import RESIDUAL
from penrrr.core.loss import Loss, leading_directions
from penrrr.core.path import Path, Start, starting_penalty
from penrrr.core.penalties import Lasso, Penalty
from penrrr.core.problem import Problem
from penrrr.core.response_selection import with_responses
from penrrr.core.solutions import Solutions, Subproblem
from penrrr.core.whitening import in_metric

_POLISH_ROUNDS = 400  # the most that a returned fit gets beyond the tolerance
_ROUNDING = 1e-13  # of a gradient, below which no polish can go

#: Consecutive fits, with their places among the λ asked for.
Runs = list[tuple[slice, Solutions]]


def prepare(problem: Problem, candidate: Candidate) -> tuple[Problem, int]:
    """The problem in the candidate's metric, and the rank limit under which it is solved."""
    rank = problem.full_rank if candidate.shrink else candidate.rank
    if candidate.n_responses:
        return with_responses(problem, candidate.rank, candidate.n_responses), min(
            rank, candidate.n_responses
        )
    return in_metric(problem, candidate.whiten), rank


def path_of(problem: Problem, candidate: Candidate, settings: Settings) -> Path:
    assert candidate.penalty is not None
    first = starting_penalty(candidate.penalty)
    return Path(*prepare(problem, candidate), candidate.ridge, first, settings)


def solve(
    path: Path, start: Start, candidate: Candidate, lams: Array, polish: bool = False
) -> Runs:
    """The candidate's fits at these λ. `polish` carries each stage far beyond the tolerance."""
    penalty, settings = candidate.penalty, path.settings
    assert penalty is not None
    tols = path.tols(settings.level(penalty, lams))
    stage = _Stage(path, start, penalty, lams / settings.units(penalty), tols, polish)
    runs = stage.first()
    if candidate.refit is not None:
        second = candidate.refit if isinstance(candidate.refit, Penalty) else Lasso()  # λ = 0
        levels = candidate.ratio * lams / settings.units(second)
        runs = [(at, stage.refit(fits, second, levels[at], tols[at])) for at, fits in runs]
    return runs


class _Stage:
    """One penalty at some λ, on the mean loss, from their starts."""

    def __init__(
        self, path: Path, start: Start, penalty: Penalty, lams: Array, tols: Array, polish: bool
    ) -> None:
        self.path, self.loss, self.start, self.penalty = path, path.problem.loss, start, penalty
        self.lams, self.tols, self.polish, self.w = lams, tols, polish, path.weights(penalty)

    def _minimize(self, fits: Solutions, penalty: Penalty, levels: Array, tols: Array) -> Solutions:
        goal = self.path.subproblem(penalty, levels, tols, curvature=self.start.curvature)
        self.loss.minimize(fits, goal)
        return polished(self.loss, fits, goal) if self.polish else fits

    def _on_working_set(self, at: slice, fits: Solutions) -> Solutions:
        levels = np.outer(self.lams[at], self.w[fits.working_set.groups])
        return self._minimize(fits, self.penalty, levels, self.tols[at])

    def _complete(self, at: slice, fits: Solutions) -> Runs:
        """Check the groups outside the working set. A fit that needs some gets a set of its own."""
        if fits.working_set.whole:
            return [(at, fits)]
        levels = np.outer(self.lams[at], self.w)
        excess = self.path.violations(fits, self.penalty, levels)[1]
        tols = self.tols[at] * (self.loss.polish if self.polish else 1.0)
        runs, done = [], 0
        for i in [*np.flatnonzero(excess.max(axis=1) > tols).tolist(), len(fits)]:
            if i > done:
                runs.append((slice(at.start + done, at.start + i), fits[done:i]))
            if i < len(fits):
                own, done = slice(at.start + i, at.start + i + 1), i + 1
                grown = self.path.add_violators(fits[[i]], excess[i], levels[i])
                runs += self._complete(own, self._on_working_set(own, grown))
        return runs

    def first(self) -> Runs:
        at, start = slice(0, len(self.lams)), self.start.fits
        fits = self._on_working_set(at, start.copy())
        on, r = start.working_set, start.B.shape[1]
        if len(self.path.free) and r < self.loss.q:
            # Unpenalized groups can hold A in a poor place, so also try S's leading directions.
            other = self.loss.null_fit(on, r)[np.zeros(len(fits), int)]
            S = on.train.transpose_times(self.loss.null_gradient)
            directions = leading_directions(S, r)
            other.A[:, : len(directions)] = directions
            other.B[:] = 1e-3 * other.A @ S / self.path.curvatures[on.groups].max()
            objective = self.loss.objective(self._on_working_set(at, other))
            better = objective < self.loss.objective(fits) * (1 - 1e-6)
            fits[better] = other[better]
        return self._complete(at, fits)

    def refit(self, first: Solutions, penalty: Penalty, lams: Array, tols: Array) -> Solutions:
        """A second penalty, on only the groups that the first one kept."""
        w = self.path.weights(penalty)[first.working_set.groups]
        kept = (first.norms > 0) | (w == 0)
        levels = np.where(kept, np.outer(lams, w), self.path.barred)
        fits = self._minimize(first.copy(), penalty, levels, tols)
        fits.B[:] *= kept.repeat(np.diff(first.working_set.starts), axis=1)[
            :, None
        ]  # a bridge leaks
        fits.status[:, RESIDUAL] = np.maximum(fits.status, first.status)[:, RESIDUAL]
        return fits


def polished(loss: Loss, fits: Solutions, goal: Subproblem) -> Solutions:
    """Carry converged fits on, in place. They count as converged as before."""
    residuals = fits.status[:, RESIDUAL].copy()
    most = min(goal.max_iter, _POLISH_ROUNDS)
    tols = np.maximum(
        goal.tols * loss.polish, np.minimum(goal.tols, _ROUNDING * loss.gradient_scale)
    )
    loss.minimize(fits, goal._replace(tols=tols, max_iter=most))
    fits.status[:, RESIDUAL] = residuals
    return fits


def unpenalized(
    problem: Problem, rank: int, ridges: Array, settings: Settings, polish: bool = False
) -> Solutions:
    """The fits without selection, on the principal axes. All the ridges are 0, or none is."""
    loss, control = problem.loss, settings.control
    axes = problem.ridge_axes(settings.ridge_factors) if ridges.any() else problem.axes(exact=True)
    null = loss.null_fit(axes, rank)[np.zeros(len(ridges), int)]
    tol = control.tol * loss.gradient_scale
    fits = loss.unpenalized(null, ridges, tol, control.max_iter)
    if not polish or problem.split.layout.likelihood is None:  # least squares is exact already
        return fits
    levels, tols = np.zeros((1, len(axes.groups))), np.array([tol])
    return polished(
        loss, fits, Subproblem(levels, Lasso().shape(), ridges[0], tols, control.max_iter)
    )
