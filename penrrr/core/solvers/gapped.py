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
        # Where the responses have weights, G must be curved enough for the heaviest.
        weights = loss.response_weights[loss.cells.kept > 0]
        self._heaviest = float(weights.max()) if len(weights) else 1.0

    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        loss = self.loss
        r = components_for(rank, loss.q, working_set)
        return Solutions.zero(working_set, r, loss.q, loss.null.nuisance.copy(), loss.null_loss)

    def _gain_in_S(self, working_set: WorkingSet, C: Array) -> Array:
        """L × q × k: what S gains when the gaps are filled from these coefficients."""
        gain = self.loss.missing.products(working_set).times(C)
        weights = self.loss.response_weights[:, None]
        if (weights == 1).all():
            return gain
        if working_set.uses_root:
            CG = C @ working_set.gram_root @ working_set.gram_root.T
        else:
            CG = C @ working_set.gram
        return weights * gain + (self._heaviest - weights) * CG

    def _first_gains(self, fits: Solutions, subproblem: Subproblem) -> Array:
        """Those of the starts, which along a path are foreseen from the two fits that are given."""
        if not subproblem.stride:
            return self._gain_in_S(fits.working_set, _coefficients(fits))
        before, last = self._gain_in_S(fits.working_set, _coefficients(fits[:2]))
        strides = np.cumsum(subproblem.stride ** np.arange(1, len(fits) - 1))
        return last + np.append([-1.0, 0.0], strides)[:, None, None] * (last - before)

    def _alternate(self, fits: Solutions, subproblem: Subproblem, S: Array) -> None:
        stricter = subproblem._replace(tols=_ROUNDS_SHARE * subproblem.tols)
        alternate_on(S, fits, stricter, self.loss, self._heaviest, _PROGRESS)
        fits.residual[subproblem.solved] *= _ROUNDS_SHARE

    def minimize(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        working_set = fits.working_set
        S = self.loss.cross(working_set)
        used = self._first_gains(fits, subproblem)
        self._alternate(fits, subproblem, S + used)

        places = np.arange(len(fits))[subproblem.solved]  # of the fits that go on
        going = fits[places]
        used = used[places]
        history = _FillHistory(len(places))
        rounds = np.zeros(len(places))
        while True:
            # The rounds reported on the fill that they used. Now judge them on their own.
            C = _coefficients(going)
            gains = self._gain_in_S(working_set, C)
            changes = gains - used
            going.loss[:] += np.einsum("lqk,lqk->l", C, used - 0.5 * gains)
            largest_changes = working_set.norms(changes).max(axis=1, initial=0.0)
            going.residual[:] += largest_changes / subproblem.tols[places]

            limits = fits.objective[places] + _ROUNDING * self.loss.null_loss
            misled = history.is_extrapolated & ~(going.objective <= limits)
            rounds += np.maximum(going.rounds, 1)
            if misled.any():
                going[misled] = fits[places[misled]]
            going.rounds[:] = rounds
            fits[places] = going
            goes_on = (going.residual > 1) & (rounds < subproblem.max_iter)
            if not goes_on.any():
                break

            used = history.next_gains(gains, changes, misled, goes_on)
            places, going, rounds = places[goes_on], going[goes_on], rounds[goes_on]
            rest = subproblem._replace(
                lams=subproblem.lams[places], tols=subproblem.tols[places], stride=0.0
            )
            self._alternate(going, rest, S + used)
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


class _FillHistory:
    """Anderson extrapolation of the gain in S, for each of some fits apart."""

    def __init__(self, count: int) -> None:
        #: Which fits were last given a gain that no fit had made.
        self.is_extrapolated = np.zeros(count, bool)
        # For each of the last fills, fits × entries: the gain, and by how much it had changed.
        self._gains: list[Array] = []
        self._changes: list[Array] = []

    def next_gains(self, gains: Array, changes: Array, misled: Array, keep: Array) -> Array:
        """The gains to use next, for the fits to `keep`. The `misled` go back to their last one."""
        shape = np.count_nonzero(keep), *gains.shape[1:]
        self._gains = self._extended(self._gains, gains, misled, keep)
        self._changes = self._extended(self._changes, changes, misled, keep)
        *earlier_gains, gain = self._gains
        *earlier_changes, change = self._changes
        if not earlier_gains:
            self.is_extrapolated = self.is_extrapolated[keep]
            return gain.reshape(shape)

        # The mix of the fills whose changes cancel best
        moves = np.stack([change - earlier for earlier in earlier_changes], axis=1)
        gram = moves @ moves.swapaxes(1, 2)
        jitter = _JITTER * np.einsum("lii->l", gram) + 1e-300
        gram += jitter[:, None, None] * np.eye(len(earlier_gains))
        mix = np.linalg.solve(gram, moves @ change[:, :, None])
        self.is_extrapolated = mix.any(axis=(1, 2))
        mixed = gain * (1 - mix.sum(axis=1))
        for i, earlier in enumerate(earlier_gains):
            mixed += mix[:, i] * earlier
        return mixed.reshape(shape)

    @staticmethod
    def _extended(history: list[Array], new: Array, misled: Array, keep: Array) -> list[Array]:
        history = [*history[1 - _HISTORY_DEPTH :], new.reshape(len(new), -1)]
        if misled.any():  # equal entries give nothing to extrapolate from
            last_good = history[-2][misled]
            for entry in history:
                entry[misled] = last_good
        return history if keep.all() else [entry[keep] for entry in history]
