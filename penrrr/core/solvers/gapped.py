"""Least squares with gaps: the alternation of complete data, with the gaps filled from the fit.

Filled gaps change only S, so one G serves all the responses. The loss with filled gaps is never
below that over the observed cells, and equals it at the fit that filled them. So no fill can raise
the objective, and a fit is optimal once the gaps that it fills give it back.
"""

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.kernels.gaps import compare_fills
from penrrr.core.kernels.jit import Array
from penrrr.core.losses.gapped import GappedLoss
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.base import Solver
from penrrr.core.solvers.gapped_ridges import GappedRidges
from penrrr.core.solvers.reweighted import ReweightedSolver
from penrrr.core.solvers.squares import alternate_on, components_for, round_operations
from penrrr.core.solvers.starts import best_of_starts
from penrrr.core.subproblem import Subproblem
from penrrr.core.working_set import WorkingSet

# A fill leaves about as large a share of a response's error as it has of gaps.
_MOST_MISSING = 2 / 3  # of all the cells
_MOST_MISSING_OF_ONE = 0.9  # of any response's
_ROUNDS_SHARE = 0.3  # of the tolerance is for the rounds, and the rest for the change in the fill
_PROGRESS = 0.03  # the rounds on one fill end at this share of their first residual
_PLAIN_FILLS = 2  # which mostly suffice, before any is extrapolated
_HISTORY_DEPTH = 5  # the fills that are extrapolated from
_JITTER = 1e-10  # of the trace, for a Gram matrix of nearly parallel moves
_ROUNDING = 1e-13  # of the null model's loss
_FILL_OPERATIONS = 1.0  # in a round, for each gap and column
_PASSES_OVER_S = 8  # cost as much as so many gaps more in each response


def solver_for_gaps(loss: GappedLoss) -> Solver:
    """Filling, unless so little is seen that reweighting is faster and has room for X's columns."""
    shares = loss.missing.counts / loss.split.n * loss.cells.kept
    fills_fast = shares.mean() <= _MOST_MISSING and shares.max() <= _MOST_MISSING_OF_ONE
    if fills_fast or loss.split.data.X.is_compact:
        return GappedSolver(loss)
    solver = ReweightedSolver(loss)
    solver.ridges = GappedRidges(loss)
    return solver


class GappedSolver(Solver):
    """Fills the gaps, solves the complete problem roughly, and does so again."""

    few_columns = 400
    has_closed_form = False
    polish_share = 1e-6
    solves_in_turn = False

    def __init__(self, loss: GappedLoss) -> None:
        self.loss: GappedLoss = loss
        self.ridges: GappedRidges = GappedRidges(loss)

    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        loss = self.loss
        r = components_for(rank, loss.q, working_set)
        return Solutions.zero(working_set, r, loss.q, loss.null.nuisance.copy(), loss.null_loss)

    def _first_fill(self, fits: Solutions, S: Array, stride: float) -> Array:
        """S with the gaps filled from the starts. Along a path, two given fits foretell that."""
        gains = self.loss.missing.times(
            fits.working_set, _coefficients(fits[:2] if stride else fits)
        )
        gains += S
        if not stride:
            return gains
        before, last = gains
        strides = np.append([-1.0, 0.0], np.cumsum(stride ** np.arange(1, len(fits) - 1)))
        return last + strides[:, None, None] * (last - before)

    def _refill(self, fits: Solutions, S: Array, used: Array, tols: Array) -> Array:
        """S with the gaps filled from these fits. Their status was on the `used` S; correct it."""
        working_set = fits.working_set
        C = _coefficients(fits)
        filled = self.loss.missing.times(working_set, C)
        squares = np.empty((len(fits), S.shape[1]))
        corrections = np.empty(len(fits))
        compare_fills(C, S, used, filled, squares, corrections)
        fits.loss[:] += corrections
        # No group's gradient is further from the one that the rounds saw than its change in S.
        largest_changes = working_set.norms_from_squares(squares).max(axis=1, initial=0.0)
        fits.residual[:] = _ROUNDS_SHARE * fits.residual + largest_changes / tols
        return filled

    def minimize(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        S = np.ascontiguousarray(self.loss.cross(fits.working_set))
        used = self._first_fill(fits, S, subproblem.stride)
        stricter = subproblem._replace(tols=_ROUNDS_SHARE * subproblem.tols)
        alternate_on(used, fits, stricter, self.loss, _PROGRESS)

        places = np.arange(len(fits))[subproblem.solved]  # of the fits that go on
        going = fits[subproblem.solved]
        used = used[subproblem.solved]
        history = _FillHistory(len(places))
        rounds = np.zeros(len(places))
        while True:
            filled = self._refill(going, S, used, subproblem.tols[places])
            rounds += np.maximum(going.rounds, 1)
            misled = history.is_extrapolated
            if misled.any():
                limits = fits.objective[places] + _ROUNDING * self.loss.null_loss
                misled = misled & ~(going.objective <= limits)
                going[misled] = fits[places[misled]]
            going.rounds[:] = rounds
            fits[places] = going
            goes_on = (going.residual > 1) & (rounds < subproblem.max_iter)
            if not goes_on.any():
                break

            used = history.next_fill(used, filled, misled, goes_on)
            places, going, rounds = places[goes_on], going[goes_on], rounds[goes_on]
            lams, tols = stricter.lams[places], stricter.tols[places]
            rest = subproblem._replace(lams=lams, tols=tols, stride=0.0)
            alternate_on(used, going, rest, self.loss, _PROGRESS)
        self.loss.fit_covariates(fits)
        self._count(fits, subproblem)
        return fits

    def _is_convex(self, fits: Solutions) -> bool:
        return fits.r >= min(self.loss.q, len(fits.working_set.groups))

    def unpenalized(self, fits: Solutions, ridges: Array, tol: float, max_iter: int) -> Solutions:
        axes = fits.working_set
        assert isinstance(axes, Axes)
        if self._is_convex(fits):
            share = tol / self.loss.gradient_scale
            return self.ridges.fits(axes, ridges[:, None], fits.r, share, max_iter)
        for i, ridge in enumerate(ridges):
            subproblem = Subproblem.unpenalized(len(axes.groups), ridge, tol, max_iter)
            fits[[i]] = best_of_starts(self, axes, fits.r, subproblem)
        return fits

    def polish(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        axes = fits.working_set
        if not (isinstance(axes, Axes) and len(axes.groups) and self._is_convex(fits)):
            return super().polish(fits, subproblem)
        tol = self.polish_share * subproblem.tols[0]
        polished = self.unpenalized(fits, np.array([subproblem.ridge]), tol, subproblem.max_iter)
        polished.residual[:] = fits.residual
        fits[:] = polished
        return fits

    def operations(self, columns: float, rank: int, rounds: float) -> float:
        loss = self.loss
        rows_of_gaps = float(np.sum(np.minimum(loss.missing.counts, columns) + _PASSES_OVER_S))
        fill = _FILL_OPERATIONS * columns * rows_of_gaps
        return rounds * (round_operations(loss.split.n, loss.q, columns, rank) + fill)

    def local_curvature(self, fit: Solutions) -> None:
        return None  # G is the same everywhere


def _coefficients(fits: Solutions) -> Array:
    """L × q × k. Without a rank limit A is I, or will be once the kernel has seen the fits."""
    if fits.r == fits.A.shape[2]:
        return fits.B
    return fits.A.swapaxes(1, 2) @ fits.B


class _FillHistory:
    """Anderson extrapolation of the filled S, for each of some fits apart."""

    def __init__(self, count: int) -> None:
        #: Which fits were last given a fill that no fit had made.
        self.is_extrapolated: Array = np.zeros(count, bool)
        # For each of the last fills, fits × entries: the S that was used, and the one that it gave.
        self._used: list[Array] = []
        self._filled: list[Array] = []

    def next_fill(self, used: Array, filled: Array, misled: Array, keep: Array) -> Array:
        """The S to use next, for the fits to `keep`. The `misled` go back to their last one."""
        shape = np.count_nonzero(keep), *filled.shape[1:]
        self._used = _extended(self._used, used, misled, keep)
        self._filled = _extended(self._filled, filled, misled, keep)
        if len(self._filled) <= _PLAIN_FILLS:
            self.is_extrapolated = self.is_extrapolated[keep]
            return self._filled[-1].reshape(shape)

        # The mix of the fills whose changes cancel best
        fills = np.stack(self._filled, axis=1)
        changes = fills - np.stack(self._used, axis=1)
        last_change = changes[:, -1:]
        moves = last_change - changes[:, :-1]
        gram = moves @ moves.swapaxes(1, 2)
        jitter = _JITTER * np.einsum("lii->l", gram) + 1e-300
        gram += jitter[:, None, None] * np.eye(gram.shape[1])
        mix = np.linalg.solve(gram, moves @ last_change.swapaxes(1, 2)).swapaxes(1, 2)
        self.is_extrapolated = np.count_nonzero(mix, axis=(1, 2)) > 0
        return (fills[:, -1:] + mix @ (fills[:, :-1] - fills[:, -1:])).reshape(shape)


def _extended(history: list[Array], new: Array, misled: Array, keep: Array) -> list[Array]:
    history = [*history[1 - _HISTORY_DEPTH :], new.reshape(len(new), -1)]
    if misled.any():  # equal entries give nothing to extrapolate from
        history = [np.where(misled[:, None], history[-2], entry) for entry in history]
    return history if keep.all() else [entry[keep] for entry in history]
