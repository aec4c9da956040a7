"""Least squares with gaps: the alternation of complete data, with the gaps filled from the fit.

Filled gaps change only S, so one G serves all the responses. The loss with filled gaps is never
below that over the observed cells, and equals it at the fit that filled them. So no fill can raise
the objective, and a fit is optimal once the gaps that it fills give it back.
"""

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.kernels.jit import Array
from penrrr.core.losses.gapped import GappedLoss
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.base import Solver
from penrrr.core.solvers.gapped_ridges import GappedRidges
from penrrr.core.solvers.squares import alternate_on, components_for, round_operations
from penrrr.core.solvers.starts import best_of_starts
from penrrr.core.subproblem import Subproblem
from penrrr.core.working_set import WorkingSet

_ROUNDS_SHARE = 0.5  # of the tolerance is for the rounds, and the rest for the change in the fill
_PROGRESS = 0.03  # the rounds on one fill end at this share of their first residual
_PLAIN_FILLS = 2  # which mostly suffice, before any is extrapolated
_HISTORY_DEPTH = 5  # the fills that are extrapolated from
_JITTER = 1e-10  # of the trace, for a Gram matrix of nearly parallel moves
_ROUNDING = 1e-13  # of the null model's loss
_FILL_OPERATIONS = 0.5  # in a round, for each gap and column


class GappedSolver(Solver):
    """Fills the gaps, solves the complete problem roughly, and does so again."""

    few_columns = 400
    has_closed_form = False
    polish_share = 1e-6

    def __init__(self, loss: GappedLoss) -> None:
        self.loss: GappedLoss = loss
        self.ridges: GappedRidges = GappedRidges(loss)

    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        loss = self.loss
        r = components_for(rank, loss.q, working_set)
        return Solutions.zero(working_set, r, loss.q, loss.null.nuisance.copy(), loss.null_loss)

    def _filled(self, working_set: WorkingSet, S: Array, C: Array) -> Array:
        """L × q × k: the null model's S, once the gaps are filled from these coefficients."""
        filled = self.loss.missing.products(working_set).times(C)
        filled += S
        return filled

    def _first_fill(self, fits: Solutions, S: Array, stride: float) -> Array:
        """That of the starts, which along a path is foreseen from the two fits that are given."""
        if not stride:
            return self._filled(fits.working_set, S, _coefficients(fits))
        before, last = self._filled(fits.working_set, S, _coefficients(fits[:2]))
        strides = np.append([-1.0, 0.0], np.cumsum(stride ** np.arange(1, len(fits) - 1)))
        return last + strides[:, None, None] * (last - before)

    def minimize(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        working_set = fits.working_set
        S = self.loss.cross(working_set)
        used = self._first_fill(fits, S, subproblem.stride)
        stricter = subproblem._replace(tols=_ROUNDS_SHARE * subproblem.tols)
        alternate_on(used, fits, stricter, self.loss, _PROGRESS)

        places = np.arange(len(fits))[subproblem.solved]  # of the fits that go on
        going = fits[places]
        used = used[subproblem.solved]
        history = _FillHistory(len(places))
        rounds = np.zeros(len(places))
        while True:
            # The kernel reported on the fill that it used. Now judge the fits on their own.
            C = _coefficients(going)
            filled = self._filled(working_set, S, C)
            going.loss[:] += _products(C, used) - 0.5 * (_products(C, filled) + _products(C, S))
            changes = np.subtract(filled, used, out=used)
            largest = working_set.norms(changes).max(axis=1, initial=0.0)
            going.residual[:] = _ROUNDS_SHARE * going.residual + largest / subproblem.tols[places]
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

            used = history.next_fill(filled, changes, misled, goes_on)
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
        fill = _FILL_OPERATIONS * columns * np.minimum(self.loss.missing.counts, columns).sum()
        return rounds * (round_operations(self.loss, columns, rank) + float(fill))

    def local_curvature(self, fit: Solutions) -> None:
        return None  # G is the same everywhere


def _coefficients(fits: Solutions) -> Array:
    """L × q × k. Without a rank limit A is I, or will be once the kernel has seen the fits."""
    if fits.r == fits.A.shape[2]:
        return fits.B
    return fits.A.swapaxes(1, 2) @ fits.B


def _products(C: Array, S: Array) -> Array:
    """Each fit's inner product of C with its S, or with the one S."""
    return np.einsum("...qk,...qk->...", C, S)


class _FillHistory:
    """Anderson extrapolation of the filled S, for each of some fits apart."""

    def __init__(self, count: int) -> None:
        #: Which fits were last given a fill that no fit had made.
        self.is_extrapolated = np.zeros(count, bool)
        # For each of the last fills, fits × entries: S, and by how much it had changed.
        self._fills: list[Array] = []
        self._changes: list[Array] = []

    def next_fill(self, filled: Array, changes: Array, misled: Array, keep: Array) -> Array:
        """The S to use next, for the fits to `keep`. The `misled` go back to their last one."""
        shape = -1, *filled.shape[1:]
        self._fills = _extended(self._fills, filled, misled, keep)
        self._changes = _extended(self._changes, changes, misled, keep)
        *earlier_fills, fill = self._fills
        *earlier_changes, change = self._changes
        if len(earlier_fills) < _PLAIN_FILLS:
            self.is_extrapolated = self.is_extrapolated[keep]
            return fill.reshape(shape).copy()

        # The mix of the fills whose changes cancel best
        moves = change[:, None] - np.stack(earlier_changes, axis=1)
        gram = moves @ moves.swapaxes(1, 2)
        jitter = _JITTER * np.einsum("lii->l", gram) + 1e-300
        gram += jitter[:, None, None] * np.eye(len(earlier_fills))
        mix = np.linalg.solve(gram, moves @ change[:, :, None])
        self.is_extrapolated = mix.any(axis=(1, 2))
        steps = np.stack(earlier_fills, axis=1) - fill[:, None]
        return (fill[:, None] + mix.swapaxes(1, 2) @ steps).reshape(shape)


def _extended(history: list[Array], new: Array, misled: Array, keep: Array) -> list[Array]:
    history = [*history[1 - _HISTORY_DEPTH :], new.reshape(len(new), -1)]
    if misled.any():  # equal entries give nothing to extrapolate from
        last_good = history[-2][misled]
        for entry in history:
            entry[misled] = last_good
    return history if keep.all() else [entry[keep] for entry in history]
