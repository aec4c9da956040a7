"""A family's formulas, compiled into the loop over cells that the solver calls."""

from collections.abc import Callable
from functools import cache
from typing import Any

from penrrr.core.kernels.callbacks import callback
from penrrr.core.kernels.cells import DERIVATIVES

Formula = Callable[[Any, Any, Any], tuple[Any, ...]]


@cache
def compiled_address(cell: Formula, nuisance: Formula) -> int:
    """The address of a function over one response's n cells. It is valid in this process only.

    For the task DERIVATIVES, that function returns the weighted loss, and fills D and W with each
    cell's weighted slope and curvature. For the other task, it returns the score for log theta,
    and puts the information in W[0].
    """

    def row(task: int, n: int, theta: float, y: Any, w: Any, eta: Any, D: Any, W: Any) -> float:
        if task == DERIVATIVES:
            total_loss = 0.0
            for k in range(n):
                loss, slope, curvature = cell(y[k], eta[k], theta)
                total_loss += w[k] * loss
                D[k] = w[k] * slope
                W[k] = w[k] * curvature
            return total_loss
        total_score = 0.0
        total_information = 0.0
        for k in range(n):
            score, information = nuisance(y[k], eta[k], theta)
            total_score += w[k] * score
            total_information += w[k] * information
        W[0] = total_information
        return total_score

    row.__qualname__ = f"{cell.__qualname__}.row"  # numba names its cache and its symbols so
    return callback(row)
