"""The solver for least squares, which sees only G = ZᵀZ / n and S = YᵀZ / n."""

import math
from collections.abc import Callable

import numpy as np

from penrrr.core.kernels.alternation import alternate
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.quadratic import Quadratic
from penrrr.core.losses.base import Loss
from penrrr.core.losses.squares import SquaredLoss
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.base import Solver, leading_directions
from penrrr.core.solvers.ridges import CompleteRidges
from penrrr.core.subproblem import Subproblem
from penrrr.core.threads import raise_if_stopped
from penrrr.core.working_set import WorkingSet

_SAFE_EXPONENT = 20  # of two, in the size of a Y that the kernel can take as it is


class SquaresSolver(Solver):
    """Alternates between A and B, as the paper does."""

    few_columns = 400
    has_closed_form = True
    polish_share = 1e-6

    def __init__(self, loss: SquaredLoss) -> None:
        self.loss: SquaredLoss = loss
        self.ridges = CompleteRidges(loss)

    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        q = self.loss.q
        r = components_for(rank, q, working_set)
        return Solutions.zero(working_set, r, q, np.zeros((1, 0, 0)), self.loss.null_loss)

    def minimize(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        alternate_on(self.loss.cross(fits.working_set), fits, subproblem, self.loss)
        self._count(fits, subproblem)
        return fits

    def unpenalized(self, fits: Solutions, ridges: Array, tol: float, max_iter: int) -> Solutions:
        axes = fits.working_set
        S = self.loss.cross(axes)
        A, B = ridge_fit(S, axes, ridges, fits.r)
        found = A.shape[-2]
        fits.A[:, :found] = A
        fits.B[:, :found] = B
        # A·S is B times 1 + ridge·weight, so the loss and the penalty follow from B alone.
        squares = np.einsum("lrk,lrk->lk", fits.B, fits.B)
        fits.penalty[:] = 0.5 * ridges * (squares @ axes.ridge_weights)
        gain = 0.5 * squares.sum(axis=1) + 2 * fits.penalty
        fits.loss[:] = np.maximum(self.loss.null_loss - gain, 0.0)
        fits.rank[:] = fits.r
        return fits

    def operations(self, columns: float, rank: int, rounds: float) -> float:
        rows = len(self.loss.split.train.w)
        return rounds * round_operations(rows, min(self.loss.q, rows), columns, rank)

    def local_curvature(self, fit: Solutions) -> None:
        return None  # G is the same everywhere


def components_for(rank: int, q: int, working_set: WorkingSet) -> int:
    """How many a fit has room for. A limit that cannot bind is dropped, which spares the A-step."""
    split = working_set.split
    highest = min(q, working_set.predictors.p, split.free_rows)
    return q if rank >= highest and q <= len(split.train.w) else rank


def alternate_on(
    S: Array,
    fits: Solutions,
    subproblem: Subproblem,
    loss: Loss,
    kernel: Callable[..., None] = alternate,
) -> None:
    """Run `alternate`, or a kernel that takes the same arguments, on these fits in place."""
    S = np.ascontiguousarray(S)
    working_set = fits.working_set
    is_root = working_set.uses_root
    gram = working_set.gram_root if is_root else working_set.gram
    ridges = subproblem.ridge * working_set.ridge_weights
    curvatures = working_set.curvatures
    quadratic = Quadratic(gram[None], is_root, curvatures[None], ridges, working_set.starts)

    # The kernel takes fourth powers, so an extreme Y is put in units near its own size. Dividing
    # by a power of two changes no digit.
    solved = subproblem.solved
    exponent = round(math.log2(loss.gradient_scale))
    if abs(exponent) <= _SAFE_EXPONENT:
        kernel(quadratic, S, subproblem.as_run(), fits.B, fits.A, fits.status)
    else:
        unit = 2.0**exponent
        _, _, power = subproblem.shape
        lams = subproblem.lams * unit ** (power - 2)
        run = subproblem._replace(lams=lams, tols=subproblem.tols / unit).as_run()
        fits.B[:] /= unit
        kernel(quadratic, S / unit, run, fits.B, fits.A, fits.status)
        fits.B[:] *= unit
        fits.penalty[solved] *= unit**2
        fits.loss[solved] *= unit**2
    raise_if_stopped()
    fits.loss[solved] += loss.null_loss  # the kernel's loss is 0 at B = 0


def round_operations(rows: int, q: int, columns: float, rank: int) -> float:
    """About how many operations one round of the kernel takes."""
    sweep = 4 * rank * columns * min(columns, 2 * rows)
    a_step = 4 * rank * columns * q if rank < q else 0.0
    return sweep + a_step


def ridge_fit(S: Array, axes: WorkingSet, ridges: Array, rank: int) -> tuple[Array, Array]:
    """A and B of classical reduced-rank regression with each ridge, on axes where G = I."""
    shrinkage = 1 / (1 + ridges[:, None, None] * axes.ridge_weights)
    q = len(S)
    if rank >= q:
        return np.eye(q), S * shrinkage
    A = leading_directions(S * np.sqrt(shrinkage), rank)
    return A, A @ S * shrinkage
