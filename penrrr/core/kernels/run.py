"""What both solvers are asked, and what they report: a run of problems that differ only in λ."""

from typing import NamedTuple

from numba import types

from penrrr.core.kernels.jit import FLAG, MATRIX, VECTOR, Array, inner
from penrrr.core.kernels.linalg import add_scaled, copy, scale
from penrrr.core.kernels.thresholds import SHAPE, Shape

# A report has a row for each problem, with these columns.
LOSS = 0  # under least squares, less its value at B = 0
PENALTY = 1
RESIDUAL = 2  # the optimality residual over the tolerance, so at most 1 if the fit converged
RANK = 3
ROUNDS = 4
LQA_STEPS = 5  # only `alternate` counts these
REPORT = 6  # the number of columns


class Run(NamedTuple):
    """A problem for each row of `lams`, and when to stop.

    With a `stride` of 0, each problem starts from the coefficients given for it. Otherwise the run
    follows a path: the first two problems come solved, and each later one starts on the line
    through the two before it, `stride` times their distance beyond the second.
    """

    lams: Array  # problems × groups: w_j λ
    shape: Shape
    tols: Array  # problems: the optimality residual at which each ends
    progress: float  # in `alternate`, a problem also ends at this share of its first residual
    max_iter: int  # the most rounds for one problem
    stride: float
    stop: Array  # one byte, which another thread sets to end the call


RUN = types.NamedTuple(
    (MATRIX, SHAPE, VECTOR, types.float64, types.int64, types.float64, FLAG), Run
)


@inner
def first_unsolved(run: Run) -> int:
    """The first problem of the run that is to be solved."""
    return 0 if run.stride == 0.0 else 2


@inner
def is_interrupted(run: Run) -> bool:
    return run.stop[0] != 0


@inner
def set_start(out: Array, all_matrices: Array, problem: int, stride: float) -> None:
    """out ← where a problem starts, given a matrix of coefficients for each problem of the run."""
    if stride == 0.0:
        copy(out, all_matrices[problem])
    else:
        copy(out, all_matrices[problem - 1])
        scale(out, 1.0 + stride)
        add_scaled(out, -stride, all_matrices[problem - 2])


@inner
def write_report(
    row: Array, loss: float, penalty: float, residual: float, rank: int, rounds: int
) -> None:
    """Fill the columns that both solvers report."""
    row[LOSS] = loss
    row[PENALTY] = penalty
    row[RESIDUAL] = residual
    row[RANK] = rank
    row[ROUNDS] = rounds
