"""Which responses the solver sees, and in what metric. Pilots on the training rows decide both."""

from typing import NamedTuple

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.fitting.pilots import lasso_pilot
from penrrr.core.kernels.jit import Array
from penrrr.core.losses.net_responses import NetResponses
from penrrr.core.losses.squares import SquaredLoss
from penrrr.core.problem import Problem
from penrrr.core.scaling import orthonormalizer
from penrrr.core.solutions import Solutions
from penrrr.core.working_set import WorkingSet

# A pilot has at most this share of the rows as columns, and at most so many.
_WHITENING_SHARE = 2 / 3
_WHITENING_COLUMNS = 300
_RANKING_SHARE = 0.25
_RANKING_COLUMNS = 100


class Prepared(NamedTuple):
    """What is solved for a candidate."""

    problem: Problem
    rank: int  # the limit while it is solved; shrunk components are cut to their rank afterwards


def prepare(problem: Problem, candidate: Candidate, exact: bool = False) -> Prepared:
    """The problem with the candidate's responses and metric. `exact` is as in `compressed`."""
    rank = problem.full_rank if candidate.is_cut else candidate.rank
    if candidate.per_response:
        return Prepared(problem, rank)
    if candidate.n_responses:
        selected = _with_best_responses(problem, candidate.rank, candidate.n_responses)
        return Prepared(selected, min(rank, candidate.n_responses))
    if candidate.whiten:
        return Prepared(_whitened(problem), rank)
    return Prepared(problem.compressed(exact), rank)


def _whitened(problem: Problem) -> Problem:
    def compute() -> Problem:
        return problem.with_loss(problem.loss.whitened(_WhiteningPilot(problem)))

    return problem.cached("whitened", compute)


def gains_from_whitening(problem: Problem) -> bool:
    """Whether whitening is worth any time that it adds to the fits."""
    return problem.loss.gains_from_whitening(_WhiteningPilot(problem))


def whitening_columns(problem: Problem) -> float:
    """The most columns that the pilot of whitening has."""
    return min(_WHITENING_SHARE * problem.split.free_rows, _WHITENING_COLUMNS)


class _WhiteningPilot:
    """The `Pilot` whose residuals give the metric."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.most_columns = whitening_columns(problem)

    def fit(self) -> Solutions:
        return lasso_pilot(self.problem.compressed(), self.problem.full_rank, self.most_columns)

    def terms(self) -> WorkingSet:
        """All the terms if they leave enough rows, or else the lasso's most important."""
        widths = self.problem.split.layout.widths
        terms = np.arange(len(widths))
        if widths.sum() > self.most_columns:
            terms = self.fit().groups_by_importance()
            terms = terms[widths[terms].cumsum() <= self.most_columns]
        return WorkingSet(self.problem.predictors, terms)


def _with_best_responses(problem: Problem, rank: int, count: int) -> Problem:
    """The problem in which only the best `count` responses have slopes."""
    ranking = problem.cached(("ranking", rank), lambda: _rank_responses(problem, rank))
    return problem.with_loss(problem.loss.only(np.sort(ranking[:count])))


def _rank_responses(problem: Problem, rank: int) -> Array:
    """The responses, best first, by how well the scores of a pilot explain them.

    Responses without signal add noise to the scores. So the worse half is dropped and the pilot
    fitted again, until one is left. The pilot is least squares on the null model's residuals.
    """
    split = problem.split
    residuals = problem.loss.null_residuals
    most_columns = min(_RANKING_SHARE * split.free_rows, _RANKING_COLUMNS)
    order = np.arange(len(residuals))
    left = len(residuals)
    while left > 1:
        Y = residuals[order[:left]]
        loss = SquaredLoss(split, NetResponses.of_residuals(split, Y))
        scores = lasso_pilot(problem.with_loss(loss), rank, most_columns).train_scores()[0]
        weighted = scores * split.train.w
        on_unit_scores = Y @ weighted.T @ orthonormalizer(weighted @ scores.T)
        explained = np.sum(on_unit_scores**2, axis=1)
        order[:left] = order[np.argsort(-explained, kind="stable")]
        left //= 2
    return order
