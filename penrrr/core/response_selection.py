"""Which responses to keep: those that the scores of a sparse pilot fit explain best.

Idle responses blur the scores. So the worse half is dropped and the pilot fitted again, until few
are left, and the responses are ranked by how long they stayed.
"""

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.path import first_to_enter
from penrrr.core.problem import Problem
from penrrr.core.scaling import orthonormalizer
from penrrr.core.squares import Squares

_PILOT_SHARE, _PILOT_COLUMNS = 0.25, 100  # the pilot's most columns: a share of the rows; in all


def _ranking(problem: Problem, rank: int) -> Array:
    """The responses, best first. The pilot is least squares on the null model's residuals."""
    split, residuals = problem.split, problem.loss.residuals
    most = min(_PILOT_SHARE * split.free_rows, _PILOT_COLUMNS)
    order, left = np.arange(len(residuals)), len(residuals)
    while left > 1:
        Y = residuals[order[:left]]
        pilot = first_to_enter(problem.with_loss(Squares.of_residuals(split, Y)), rank, most)
        scores = pilot.working_set.train.times(pilot.B[0])
        weighted = scores * split.train.w
        gains = np.sum((Y @ weighted.T @ orthonormalizer(weighted @ scores.T)) ** 2, axis=1)
        order[:left] = order[np.argsort(-gains, kind="stable")]
        left //= 2
    return order


def with_responses(problem: Problem, rank: int, count: int) -> Problem:
    """The problem in which only the best `count` responses have slopes."""
    if ("ranking", rank) not in problem.memo:
        problem.memo["ranking", rank] = _ranking(problem, rank)
    return problem.with_loss(problem.loss.only(np.sort(problem.memo["ranking", rank][:count])))
