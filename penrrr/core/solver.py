"""The one routine behind every fit: the folds', the returned one, and `at()`'s.

A candidate's fits pass through these stages, of which most candidates need only the first:
the penalty, the selection of responses, and a second penalty on the selected terms. Shrunk
components (see `shrinkage`) come after them.
"""

import numpy as np

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.kernels.jit import Array
from penrrr.core.loss import Loss, leading_directions
from penrrr.core.path import Path, Start, starting_penalty
from penrrr.core.penalties import Lasso, Penalty
from penrrr.core.problem import Problem
from penrrr.core.solutions import CONVERGED, Solutions, Subproblem
from penrrr.core.whitening import in_metric

_POLISH_ROUNDS = 400  # the most that a returned fit gets beyond the tolerance
_SWAPS = 4  # times that the kept responses are chosen, unless they settle sooner

#: Consecutive fits, with their places among the λ asked for.
Runs = list[tuple[slice, Solutions]]


def prepare(problem: Problem, candidate: Candidate) -> tuple[Problem, int]:
    """The problem in the candidate's metric, and the rank limit under which it is solved."""
    rank = problem.full_rank if candidate.shrink else candidate.rank
    return problem if candidate.n_responses else in_metric(problem, candidate.whiten), rank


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
    if candidate.n_responses:
        runs = [new for run in runs for new in stage.select_responses(*run, candidate.n_responses)]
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

    def select_responses(self, at: slice, fits: Solutions, count: int, swaps: int = _SWAPS) -> Runs:
        """Keep the responses that the scores explain best, and solve again until those settle."""
        kept = best_responses(self.path.problem, fits, count)
        if not swaps or np.array_equal(kept, fits.kept):
            return [(at, fits)]
        moved = np.flatnonzero((kept != fits.kept).any(axis=1))
        fits.kept[:] = kept
        levels = np.outer(self.lams[at][moved], self.w[fits.working_set.groups])
        fits[moved] = self._minimize(fits[moved], self.penalty, levels, self.tols[at][moved])
        runs = self._complete(at, fits)
        return [new for run in runs for new in self.select_responses(*run, count, swaps - 1)]

    def refit(self, first: Solutions, penalty: Penalty, lams: Array, tols: Array) -> Solutions:
        """A second penalty, on only the groups that the first one kept."""
        w = self.path.weights(penalty)[first.working_set.groups]
        levels = np.where((first.norms > 0) | (w == 0), np.outer(lams, w), self.path.barred)
        fits = self._minimize(first.copy(), penalty, levels, tols)
        fits.status[:, CONVERGED] *= first.converged
        return fits


def polished(loss: Loss, fits: Solutions, goal: Subproblem) -> Solutions:
    """Carry converged fits on, in place. They count as converged as before."""
    converged = fits.converged
    most = min(goal.max_iter, _POLISH_ROUNDS)
    loss.minimize(fits, goal._replace(tols=goal.tols * loss.polish, max_iter=most))
    fits.status[:, CONVERGED] = converged
    return fits


def best_responses(problem: Problem, fits: Solutions, count: int) -> Array:
    """L × q: 1 for the `count` responses that gain most from a regression on each fit's scores."""
    loss, w = problem.loss, problem.split.train.w
    F = fits.working_set.train.times(fits.B)
    along = (F * w) @ loss.residuals.T
    inverse = np.linalg.pinv((F * w) @ F.swapaxes(1, 2), 1e-10, hermitian=True)
    gains = np.einsum("lrq,lrq->lq", along, inverse @ along)
    # Without scores nothing is gained, and then those that are kept stay.
    order = np.lexsort([-fits.kept, -gains], axis=1)
    return 1.0 * (np.argsort(order, axis=1) < count) * (loss.residuals.any(axis=1))


def unpenalized(
    problem: Problem, candidate: Candidate, ridges: Array, settings: Settings
) -> Solutions:
    """The candidate's fits without selection, on the principal axes; all ridges are 0, or none."""
    (problem, rank), control = prepare(problem, candidate), settings.control
    loss, axes = problem.loss, problem.axes(exact=not ridges.any())
    null = loss.null_fit(axes, rank)[np.zeros(len(ridges), int)]
    tol = control.tol * loss.gradient_scale
    fits = loss.unpenalized(null.copy(), ridges, tol, control.max_iter)
    for _ in range(_SWAPS if candidate.n_responses else 0):
        null.kept[:] = best_responses(problem, fits, candidate.n_responses)
        if np.array_equal(null.kept, fits.kept):
            break
        fits = loss.unpenalized(null.copy(), ridges, tol, control.max_iter)
    return fits
