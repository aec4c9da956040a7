"""Fits whose only penalty is a ridge, which may be 0. They are made on their terms' axes."""

from dataclasses import replace

import numpy as np

from penrrr.core.axes import Axes, free_of_ridge, make_axes
from penrrr.core.candidate import WEAK_RIDGE, Candidate, Settings
from penrrr.core.evidence import ResponseRidges, response_ridges
from penrrr.core.fitting import stages
from penrrr.core.fitting.forward import forward_terms
from penrrr.core.fitting.path import Path
from penrrr.core.fitting.responses import prepare
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Forward
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.core.subproblem import Subproblem
from penrrr.errors import InputError

_ROUGH_TOL = 1e-3  # of the gradient's scale, for fits that only show which ridge is best


def kept_terms(problem: Problem, candidate: Candidate, settings: Settings) -> Array:
    """The terms of a short list on these rows, in increasing order."""
    penalty = candidate.penalty
    if isinstance(penalty, Forward) and candidate.lam == 0:
        return np.sort(forward_terms(problem, settings, penalty.n_terms))
    assert penalty is not None
    needs_ridge = penalty.flat and problem.split.layout.likelihood.can_separate
    first_stage = replace(
        candidate,
        rank=problem.full_rank if candidate.is_cut else candidate.rank,
        lam=0.0,
        ridge=WEAK_RIDGE if needs_ridge else 0.0,
        refit=None,
        shrink=0.0,
    )
    selector = problem.cached(first_stage, lambda: _Selector(first_stage, settings))
    return selector.terms(problem, candidate.lam)


class _Selector:
    """The terms that one penalty selects at each λ, on one problem."""

    def __init__(self, template: Candidate, settings: Settings) -> None:
        self._template = template
        self._settings = settings
        self._terms: dict[float, Array] = {}
        self._path: Path | None = None
        self._last_lam = np.inf

    def terms(self, problem: Problem, lam: float) -> Array:
        if lam not in self._terms:
            if self._path is None or lam > self._last_lam:  # a path only goes down
                self._path = stages.path_of(problem, self._template, self._settings)
            self._last_lam = lam
            fit = stages.solve_one(self._path, replace(self._template, lam=lam))
            self._terms[lam] = np.union1d(fit.groups_by_importance(), self._path.penalized.free)
        return self._terms[lam]


def own_ridges(problem: Problem, settings: Settings) -> ResponseRidges:
    """Each response's factor on the ridge, under `per_response`."""
    solver = problem.solver.ridges
    assert solver is not None
    if not problem.predictors.has_axes:
        raise InputError(
            "per_response=True needs the principal axes of X, and this X has too many rows and "
            "columns for those. Leave it out."
        )
    axes = problem.axes(ridge_factors=settings.ridge_factors)
    return problem.cached(
        "own ridges", lambda: response_ridges(solver.evidence(axes), problem.loss.null_variances)
    )


class RidgeProblem:
    """One candidate's terms and responses on one split, ready for any ridges.

    If it is `exact`, the ridge is 0. Otherwise all the ridges are positive.
    """

    def __init__(
        self, problem: Problem, candidate: Candidate, settings: Settings, exact: bool
    ) -> None:
        self._settings = settings
        #: Each response's factor on the ridge, where they differ.
        self.factors = own_ridges(problem, settings).ridges if candidate.per_response else None
        self.axes = _axes(problem, candidate, settings, exact)
        prepared, rank = prepare(problem, candidate, exact)
        self._problem = prepared if candidate.per_response else prepared.on_axes(self.axes)
        self._rank = min(rank, max(len(self.axes.groups), 1)) if candidate.is_short_list else rank
        self._start: Solutions | None = None  # the last fit, from which the next one is near

    @property
    def factor_decades(self) -> float:
        """By how many decades the terms' factors on the ridge differ."""
        factors = self._settings.ridge_factors
        if factors is None:
            return 0.0
        return float(np.ptp(np.log10(factors[~free_of_ridge(factors)])))

    def solve(self, ridges: Array, polish: bool = False) -> tuple[Problem, Solutions]:
        """The fits with these ridges, and the problem in whose responses they are.

        A ridge for each response can be solved only one at a time.
        """
        if self.factors is not None:
            (ridge,) = ridges
            assert self._problem.solver.ridges is not None
            loss, fit = self._problem.solver.ridges.solve(self.axes, ridge, self.factors)
            return self._problem.with_loss(loss), fit
        control = self._settings.control
        tol = control.tol * self._problem.loss.gradient_scale
        fits = self._solve(ridges, tol)
        solver = self._problem.solver
        if polish and not solver.has_closed_form:
            (ridge,) = ridges
            count = len(self.axes.groups)
            solver.polish(fits, Subproblem.unpenalized(count, ridge, tol, control.max_iter))
        return self._problem, fits

    def _solve(self, ridges: Array, tol: float) -> Solutions:
        solver = self._problem.solver
        start = solver.null_fit(self.axes, self._rank) if self._start is None else self._start
        if not len(self.axes.groups):
            return start.repeated(len(ridges))
        max_iter = self._settings.control.max_iter
        fits = solver.unpenalized(start.repeated(len(ridges)), ridges, tol, max_iter)
        if not solver.has_closed_form:
            self._start = fits[[-1]]
        return fits

    def held_out(self, ridges: Array) -> Array:
        """The held-out error with each ridge, closely enough to choose among them."""
        loss = self._problem.loss
        solver = self._problem.solver.ridges
        if solver is not None:
            return solver.held_out(self.axes, ridges, self.factors)
        return loss.held_out(self._solve(ridges, _ROUGH_TOL * loss.gradient_scale))


def _axes(problem: Problem, candidate: Candidate, settings: Settings, exact: bool) -> Axes:
    ridge_factors = None if exact else settings.ridge_factors
    if not candidate.is_short_list:
        return problem.axes(exact, ridge_factors)
    terms = kept_terms(problem, candidate, settings)
    return make_axes(problem.predictors, terms, exact, ridge_factors)
