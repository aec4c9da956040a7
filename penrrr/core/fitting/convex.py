"""The lasso without a rank limit, followed from each λ to the next.

It has no local optima, so any start leads to the fit that the ladder's would, to the tolerance.
"""

from collections.abc import Iterator

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.fitting.path import Start, pause
from penrrr.core.fitting.penalized import PenalizedProblem
from penrrr.core.kernels.jit import Array
from penrrr.core.solutions import Solutions

_SPAN = 0.72  # λ falls to at least this share from one working set to the next
_DEEPEST = 1e-9  # but for below this share of λ_max
_FURTHEST = 3.0  # times the last step: how far the fits are extrapolated


def is_convex(penalized: PenalizedProblem, candidates: list[Candidate]) -> bool:
    """Whether these candidates' fits are those of a least-squares lasso without a rank limit."""
    problem = penalized.problem
    is_unlimited = penalized.top_fit.r == problem.loss.q
    is_lasso = penalized.penalty.convex and penalized.penalty.power == 1
    is_all = all(each.penalty == penalized.penalty and each.refit is None for each in candidates)
    is_gaussian = bool(problem.split.layout.likelihood.is_gaussian.all())
    return is_unlimited and is_lasso and is_all and is_gaussian


class ConvexPath:
    """Takes the place of a `Path`. Its starts are the fits themselves."""

    def __init__(self, penalized: PenalizedProblem) -> None:
        self.penalized = penalized
        self.problem = penalized.problem
        self.lam_max = penalized.lam_max
        # The last two fits, their λ, and every group's gradient norms at the last two checks
        self._fits = penalized.top_fit.repeated(2)
        self._lams = np.full(2, self.lam_max)
        self._norms = self._earlier_norms = penalized.top_norms
        self._fall = 0.0  # of λ, between those checks

    def starts(self, lams: Array) -> Iterator[Start]:
        """The fits at these decreasing λ, a few at a time."""
        lams = np.minimum(lams, self.lam_max)  # above it all fits are the same
        done = 0
        while done < len(lams):
            lowest = _SPAN * self._lams[-1]
            if lams[done] < lowest and lowest > _DEEPEST * self.lam_max:
                self._advance(np.array([lowest]))
                continue
            end = min(done + self.penalized.batch_size, len(lams))
            if self.penalized.screens:
                end = int(np.clip(np.sum(lams >= lowest), done + 1, end))
            yield Start(slice(done, end), self._advance(lams[done:end]), None, is_solved=True)
            done = end
        pause(self._fits.working_set)

    def _advance(self, lams: Array) -> Solutions:
        """The fits at the next few λ."""
        penalized = self.penalized
        fall = self._lams[-1] - lams[-1]
        if not self._fits.working_set.has_all_groups:
            # Gradients move about linearly in λ.
            trend = (self._norms - self._earlier_norms) * _steps_ahead(fall, self._fall)
            thresholds = lams[-1] * penalized.path_weights
            excess = self._norms + trend - thresholds
            self._fits = penalized.add_violators(self._fits, excess, thresholds)

        # The solver takes the grid for a regular one, so it gets two fits that it could go on from.
        stride = (lams[-1] / self._lams[-1]) ** (1 / len(lams))
        ahead = _steps_ahead(self._lams[-1] - lams[0], self._lams[0] - self._lams[-1])
        run = self._fits[1:].repeated(len(lams) + 2)
        run[:1] = self._fits.between(np.array([0]), np.array([1 - ahead / stride]))
        run_lams = np.append(self._lams, lams)
        run = self._minimize(run, run_lams, stride)

        if not run.working_set.has_all_groups:
            run = self._completed(run, run_lams)
        self._fits = run[[-2, -1]]
        self._lams = run_lams[-2:]
        self._fall = fall
        return run[2:]

    def _minimize(self, fits: Solutions, lams: Array, stride: float = 0.0) -> Solutions:
        penalized = self.penalized
        group_lams = np.outer(lams, penalized.path_weights[fits.working_set.groups])
        subproblem = penalized.subproblem(penalized.path_penalty, group_lams, penalized.tols(lams))
        return self.problem.solver.minimize(fits, subproblem._replace(stride=stride))

    def _completed(self, run: Solutions, lams: Array) -> Solutions:
        """The run, once no group outside its working set would enter any fit but the given two."""
        penalized = self.penalized
        self._earlier_norms = self._norms
        unchecked = np.arange(2, len(run))
        while True:
            thresholds = np.outer(lams[unchecked], penalized.path_weights)
            found = penalized.violations([run[unchecked]], penalized.path_penalty, thresholds)
            if unchecked[-1] == len(run) - 1:
                self._norms = found.norms[-1]
            is_wrong = found.excess.max(axis=1) > penalized.tols(lams[unchecked])
            if not is_wrong.any():
                return run
            unchecked = unchecked[is_wrong]
            run = penalized.add_violators(run, found.excess.max(axis=0), thresholds[-1])
            run[unchecked] = self._minimize(run[unchecked], lams[unchecked])


def _steps_ahead(fall: float, last_fall: float) -> float:
    """This fall in λ as a multiple of the last, as far as that can be extrapolated."""
    return min(fall / last_fall, _FURTHEST) if last_fall > 0 else 0.0
