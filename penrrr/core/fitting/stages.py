"""A candidate's fits: its penalty from the path's starts, and then perhaps a second penalty."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.fitting.convex import ConvexPath
from penrrr.core.fitting.forward import forward_terms
from penrrr.core.fitting.path import Path, Start, starting_penalty
from penrrr.core.fitting.penalized import PenalizedProblem
from penrrr.core.fitting.responses import prepare
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Forward, Penalty
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.base import leading_directions

_OWN_MARGIN = 0.1  # with a fit's violators come the groups this near to their threshold
_SMALL_START = 1e-3  # of a gradient step, as a start that only points out a direction
_CLEARLY_LOWER = 1e-6  # the share by which a second start's objective must be lower, to be taken


class _Batch(NamedTuple):
    """Consecutive fits that share a working set."""

    which: slice  # their places among the λ that were asked for
    fits: Solutions


def path_of(
    problem: Problem, candidate: Candidate, settings: Settings, known: Path | None = None
) -> Path:
    """The path from which this candidate's fits start: the `known` one, if that is it."""
    assert candidate.penalty is not None
    prepared, rank = prepare(problem, candidate)
    penalty = starting_penalty(candidate.penalty)
    if known is not None and known.problem is prepared and known.penalized.settings is settings:
        solved = known.penalized
        if (solved.rank, solved.ridge, solved.penalty) == (rank, candidate.ridge, penalty):
            return known
    allowed = None
    if isinstance(penalty, Forward):
        allowed = forward_terms(problem, settings, penalty.n_terms)
    penalized = PenalizedProblem(prepared, rank, candidate.ridge, penalty, settings, allowed)
    return Path(penalized, remembers=not problem.split.is_fold)


def solve(
    path: Path | ConvexPath, start: Start, candidate: Candidate, lams: Array, polish: bool = False
) -> Solutions:
    """The candidate's fits at these λ. `polish` carries each stage far beyond the tolerance."""
    assert candidate.penalty is not None
    if start.is_solved:
        return start.fits
    stages = _Stages(path.penalized, start, candidate.penalty, lams, polish)
    batches = stages.first()
    second = candidate.refit_penalty
    if second is not None:
        batches = [stages.refit(batch, second, candidate.ratio) for batch in batches]
    return Solutions.joined([batch.fits for batch in batches])


def solve_one(path: Path, candidate: Candidate, polish: bool = False) -> Solutions:
    """The candidate's fit at its own λ, which a fold's path must not have passed."""
    assert candidate.penalty is not None
    lams = np.array([candidate.lam])
    (start,) = path.starts(path.penalized.settings.to_lasso_lam(candidate.penalty, lams))
    return solve(path, start, candidate, lams, polish)


class _Stages:
    """The solves of one penalty at some λ, from their starts."""

    def __init__(
        self, penalized: PenalizedProblem, start: Start, penalty: Penalty, lams: Array, polish: bool
    ) -> None:
        self.penalized = penalized
        self.loss = penalized.problem.loss
        self.solver = penalized.problem.solver
        self.start = start
        self.penalty = penalty
        self.lams = lams
        self.polish = polish
        self.tols = penalized.tols(penalized.settings.to_lasso_lam(penalty, lams))

    def _group_lams(self, penalty: Penalty, lams: Array, groups: Array | slice) -> Array:
        """λs × groups: w_j·λ, on the scale of the mean loss."""
        on_mean_loss = lams / self.penalized.settings.loss_multiplier(penalty)
        return np.outer(on_mean_loss, self.penalized.weights(penalty)[groups])

    def _minimize(self, batch: _Batch, penalty: Penalty, group_lams: Array) -> _Batch:
        subproblem = self.penalized.subproblem(penalty, group_lams, self.tols[batch.which])
        if batch.fits.working_set is self.start.fits.working_set:
            subproblem = subproblem._replace(curvature=self.start.curvature)
        self.solver.minimize(batch.fits, subproblem)
        if self.polish:
            self.solver.polish(batch.fits, subproblem)
        return batch

    def _on_working_set(self, batch: _Batch) -> _Batch:
        """Solve these fits in place, as if X had only the groups of their working set."""
        groups = batch.fits.working_set.groups
        group_lams = self._group_lams(self.penalty, self.lams[batch.which], groups)
        return self._minimize(batch, self.penalty, group_lams)

    def first(self) -> list[_Batch]:
        """The fits under the first penalty."""
        every = slice(0, len(self.lams))
        batch = self._on_working_set(_Batch(every, self.start.fits.copy()))
        if len(self.penalized.free) and batch.fits.r < self.loss.q:
            # Unpenalized groups can hold A in a poor place, so a second start is tried too.
            other = self._on_working_set(_Batch(every, self._start_along_gradient())).fits
            limit = self.loss.objective(batch.fits) * (1 - _CLEARLY_LOWER)
            better = self.loss.objective(other) < limit
            batch.fits[better] = other[better]
        return self._completed(batch)

    def _start_along_gradient(self) -> Solutions:
        """Starts near zero, whose A holds the leading singular vectors of S."""
        working_set = self.start.fits.working_set
        r = self.start.fits.r
        S = working_set.train.left_times(self.loss.null_gradient)
        directions = leading_directions(S, r)
        starts = self.solver.null_fit(working_set, r).repeated(len(self.lams))
        starts.A[:, : len(directions)] = directions
        curvature = self.penalized.curvatures[working_set.groups].max()
        starts.B[:] = _SMALL_START * starts.A @ S / curvature
        return starts

    def _completed(self, batch: _Batch) -> list[_Batch]:
        """Check the groups outside the working set. A fit that needs some gets a set of its own.

        So no fit depends on the others, though they share each pass over X.
        """
        if batch.fits.working_set.has_all_groups:
            return [batch]
        every = np.arange(len(self.lams))
        complete = []
        unchecked = [batch]
        while unchecked:
            places = np.concatenate([every[batch.which] for batch in unchecked])
            group_lams = self._group_lams(self.penalty, self.lams[places], slice(None))
            parts = [batch.fits for batch in unchecked]
            norms, excess = self.penalized.violations(parts, self.penalty, group_lams)
            tols = self.tols[places] * (self.solver.polish_share if self.polish else 1.0)
            is_wrong = excess.max(axis=1) > tols

            grown = []
            for (which, fits), first in zip(unchecked, accumulate(map(len, parts), initial=0)):
                wrong = np.flatnonzero(is_wrong[first : first + len(fits)]).tolist()
                complete += _without(_Batch(which, fits), wrong)
                for i in wrong:
                    row = first + i
                    own = self._with_violators(fits[[i]], norms[row], excess[row], group_lams[row])
                    grown.append(self._on_working_set(_Batch(_shifted(which, i, i + 1), own)))
            unchecked = grown
        return sorted(complete, key=lambda batch: batch.which.start)

    def _with_violators(
        self, fit: Solutions, norms: Array, excess: Array, group_lams: Array
    ) -> Solutions:
        """One fit on a set of its own, with the groups that it lacked."""
        penalized = self.penalized
        if fit.working_set is self.start.fits.working_set:  # only once, so that the growth must end
            thresholds = self.penalty.entry_threshold(group_lams, penalized.curvatures)
            fit = penalized.without_spare_groups(fit, norms, thresholds)
        return penalized.add_violators(fit, excess, group_lams, _OWN_MARGIN)

    def refit(self, first: _Batch, penalty: Penalty, ratio: float) -> _Batch:
        """A second penalty, at this share of each λ, on only the groups that the first one kept."""
        working_set = first.fits.working_set
        is_free = self.penalized.weights(penalty)[working_set.groups] == 0
        kept = (first.fits.norms > 0) | is_free
        group_lams = self._group_lams(penalty, ratio * self.lams[first.which], working_set.groups)
        group_lams[~kept] = self.penalized.prohibitive_lam
        second = self._minimize(_Batch(first.which, first.fits.copy()), penalty, group_lams)

        # Under a bridge above 1, no λ makes a group exactly zero.
        kept_columns = kept.repeat(np.diff(working_set.starts), axis=1)
        second.fits.B[:] *= kept_columns[:, None]
        second.fits.residual[:] = np.maximum(second.fits.residual, first.fits.residual)
        return second


def _shifted(which: slice, first: int, end: int) -> slice:
    """The places of a batch's fits from `first` up to `end`."""
    return slice(which.start + first, which.start + end)


def _without(batch: _Batch, left_out: list[int]) -> list[_Batch]:
    """The stretches of a batch that lie between these of its fits."""
    if not left_out:
        return [batch]
    firsts = [0] + [i + 1 for i in left_out]
    ends = [*left_out, len(batch.fits)]
    return [
        _Batch(_shifted(batch.which, first, end), batch.fits[first:end])
        for first, end in zip(firsts, ends)
        if first < end
    ]
