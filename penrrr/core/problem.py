"""The standardized least-squares problem on one set of training rows, however it is stored.

Coefficients are in the solver's basis (see `scaling`) and transposed, as in the kernels.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from penrrr.core.control import stop_flag
from penrrr.core.data import Layout
from penrrr.core.kernels import alternation
from penrrr.core.kernels.formulas import Shape
from penrrr.core.kernels.jit import Array
from penrrr.core.scaling import ROUNDING, Scaling, orthonormalizer
from penrrr.errors import InputError

#: The most entries (4 GB) in a Gram matrix or a basis.
MAX_ENTRIES = 500_000_000


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_ENTRIES:
        raise InputError(
            f"This fit keeps so many columns that it needs a dense {rows:,} × {columns:,} matrix; "
            f"the limit is {MAX_ENTRIES:,} entries. Use a penalty that drops terms, or raise lam."
        )


class Work:
    """A working set: some groups, in the order in which they are swept."""

    def __init__(self, problem: "Problem", groups: Array) -> None:
        self.problem, self.groups = problem, groups
        self.columns, self.starts = problem.layout.columns(groups)
        self.whole = len(groups) == len(problem.layout.widths)

    @cached_property
    def G(self) -> Array:
        check_size(len(self.columns), len(self.columns))
        G = np.ascontiguousarray(self.problem.gram(self))
        dead = np.flatnonzero(~self.problem.scaling.live[self.columns])
        G[dead, dead] = 1.0  # S is zero there, so these coefficients stay at zero
        return G

    @cached_property
    def S(self) -> Array:
        return np.ascontiguousarray(self.problem.cross(self))

    @cached_property
    def Z(self) -> Any:
        """The training rows of these columns, for a problem that has rows."""
        return self.problem.design(self)


@dataclass(frozen=True)
class Fits:
    """A run of L fits on one working set."""

    work: Work
    B: Array  # L × r × k
    A: Array  # L × r × q
    nuisance: Array  # L × q × any: a likelihood's covariate coefficients, then its theta
    loss: Array  # half the mean deviance of a row
    penalty: Array  # with the ridge
    rank: Array  # the rank that B reaches, where there is a limit
    converged: Array

    def _arrays(self) -> list[Array]:
        return [self.B, self.A, self.nuisance, self.loss, self.penalty, self.rank, self.converged]

    def __len__(self) -> int:
        return len(self.B)

    def __getitem__(self, which: Any) -> "Fits":
        return Fits(self.work, *(each[which] for each in self._arrays()))

    def __setitem__(self, which: Any, other: "Fits") -> None:
        for mine, theirs in zip(self._arrays(), other._arrays()):
            mine[which] = theirs

    def padded(self, count: int) -> "Fits":
        """A copy with `count` entries, the last one repeated."""
        return self[np.minimum(np.arange(count), len(self) - 1)]

    def on(self, work: Work) -> "Fits":
        """The same fits on another working set, which holds all of this one."""
        if work is self.work:
            return self
        B = np.zeros((*self.B.shape[:2], len(work.columns)))
        mine = self.work.columns
        if np.array_equal(mine, work.columns[: len(mine)]):
            B[:, :, : len(mine)] = self.B
        else:
            order = np.argsort(work.columns)
            B[:, :, order[np.searchsorted(work.columns, mine, sorter=order)]] = self.B
        return replace(self, work=work, B=B)

    @staticmethod
    def join(runs: list["Fits"]) -> "Fits":
        """One run, on the last one's working set."""
        work = runs[-1].work
        return Fits(work, *map(np.concatenate, zip(*(run.on(work)._arrays() for run in runs))))

    @property
    def objective(self) -> Array:
        return self.loss + self.penalty

    @property
    def norms(self) -> Array:
        """Each working group's importance, L × groups."""
        squares = np.einsum("lrk,lrk->lk", self.B, self.B)
        if len(self.work.groups) < len(self.work.columns):
            squares = np.add.reduceat(squares, self.work.starts[:-1], axis=1)
        return np.sqrt(squares)

    @property
    def raw(self) -> Array:
        """B for X's own columns."""
        return self.work.problem.scaling.whiten(self.B, self.work.groups, back=True)


@dataclass(frozen=True)
class Goal:
    """What to minimize for each of a run of fits, and how closely."""

    levels: Array  # L × working groups: w_j λ
    shape: Shape
    ridge: float
    tols: Array
    max_iter: int
    strides: Array  # how far to carry on the last change, as a start


def alternate(G: Array, S: Array, goal: Goal, fits: Fits, given: int) -> Array:
    """Run the kernel on `fits` in place, and return its report. G includes the ridge."""
    report = np.empty((len(fits), alternation.REPORT))
    alternation.alternate(
        *(G, S, fits.work.starts, goal.levels, goal.shape, goal.tols, 0.0, goal.strides),
        *(given, goal.max_iter, stop_flag(), fits.B, fits.A, report),
    )
    stop_flag()
    return report


def leading_directions(M: Array, count: int) -> Array:
    """Up to `count` of M's leading left singular vectors, as rows."""
    return np.linalg.svd(M, full_matrices=False)[0].T[:count]


def with_ridge(G: Array, ridge: float | Array) -> Array:
    if not np.any(ridge):
        return G
    G = G.copy()
    G.flat[:: len(G) + 1] += ridge
    return G


class Problem(ABC):
    """Subclasses supply the moments: `GramProblem` from stored sums, `RowsProblem` on demand."""

    layout: Layout
    scaling: Scaling
    n: int  # training rows
    log_weights: float  # Σ log w, with the weights scaled to a mean of one
    test_weight: float = 0.0
    y_variance: Array  # each response's, once the covariates are out and before scaling
    y_total: Array  # the same about the intercept alone
    y_scale: Array  # the solver sees Y / y_scale
    score_scale: Array  # and errors are measured in these units, the whole data's y_scale
    strength: Array  # each group's ‖S_j‖
    u_rank: int  # independent covariates, the intercept included
    on_u: Array  # c × (p + q): the least-squares fits of X and Y on U
    curvature = 1.0  # of the loss at the null model
    few_columns = 400  # so few need no working set
    polish = 1e-6  # a returned fit goes on to this fraction of the tolerance

    @abstractmethod
    def gram(self, work: Work) -> Array:
        """G on a working set."""

    @abstractmethod
    def cross(self, work: Work) -> Array:
        """S on a working set."""

    @abstractmethod
    def correlate(self, fits: Fits) -> Array:
        """The covariances of the first fit's scores with all of X's own columns, r × p."""

    @abstractmethod
    def gradients(self, fits: Fits, null_views: Array) -> Array:
        """For all of X's own columns: each fit's A·E, and then `null_views`·S; any × r × p."""

    @abstractmethod
    def score_moments(self, fits: Fits, held_out: bool) -> tuple[Array, Array, Array]:
        """The scores' products with themselves and with Y, and Y's mean squares; Y is unscaled."""

    def design(self, work: Work) -> Any:
        raise TypeError("this problem has no rows")

    def extend(self, work: Work, groups: Array) -> Work:
        """The working set with these groups added at its end."""
        return Work(self, np.concatenate([work.groups, groups]))

    @property
    def q(self) -> int:
        return len(self.y_scale)

    @property
    def free_responses(self) -> int:
        """The rank at which a limit stops binding."""
        return self.q

    def scale_responses(self, size: Array, which: Array | bool, whole: "Problem | None") -> Array:
        """Set the responses' units from their variances. Returns what to multiply them by."""
        varies = self.y_variance > ROUNDING * size
        self.y_varies = self.y_total > ROUNDING * size
        self.y_variance = self.y_variance * varies
        self.y_scale = np.sqrt(np.where(varies & which, self.y_variance, 1.0))
        self.score_scale = (whole or self).y_scale
        return varies / self.y_scale

    def unshift(self, K: Array, u_shift: Array, shift: Array | float) -> Array:
        """Coefficients on U, from those of shifted columns on the shifted U."""
        K = K.copy()
        K[:1] += shift - u_shift @ K
        return K

    def group_squares(self, gradients: Array) -> Array:
        """Each group's sum of squares, from any × r × p gradients in X's own columns."""
        if not self.scaling.blocks:
            return np.einsum("...rp,...rp->...p", gradients, gradients) * self.scaling.scale**2
        white = self.scaling.whiten(gradients)
        return self.scaling.group_sums(np.einsum("...rp,...rp->...p", white, white))

    def pulls(self, fits: Fits) -> Array:
        """Each fit's gradient norm for every group. While A has free columns, all directions count.

        Outside A's span the gradient is still S, so that part is ‖S_j‖² − ‖A·S_j‖².
        """
        short = fits.rank < fits.A.shape[1]
        squares = self.group_squares(self.gradients(fits, fits.A[short]))
        if short.any():
            squares[: len(fits)][short] += np.maximum(self.strength**2 - squares[len(fits) :], 0.0)
        return np.sqrt(squares[: len(fits)])

    def zero(self, work: Work, rank: int) -> Fits:
        """The fit with no predictors."""
        r = self.q if rank >= self.free_responses else rank
        B, A = np.zeros((1, r, len(work.columns))), np.zeros((1, r, self.q))
        loss = np.array([self.null_loss])
        return Fits(work, B, A, np.zeros((1, 0, 0)), loss, 0 * loss, np.zeros(1), np.ones(1, bool))

    @cached_property
    def null_loss(self) -> float:
        return 0.5 * float(np.sum(self.y_variance / self.y_scale**2))

    @property
    def gradient_scale(self) -> float:
        """The most that a standardized column's gradient could be at the null model, roughly."""
        return float(np.sqrt(2 * self.null_loss * self.curvature)) or 1.0

    def saturation(self, crowded: bool) -> float:
        """The unexplained share at which a path ends; `crowded` if few more terms could enter."""
        return 1e-4 if crowded and self.layout.starts[-1] >= self.n / 2 else 1e-12

    def solve(self, start: Fits, goal: Goal) -> Fits:
        """A fit for each row of the goal's levels: from `start`, and then each from the last."""
        fits, work = start.padded(len(goal.levels)), start.work
        report = alternate(with_ridge(work.G, goal.ridge), work.S, goal, fits, len(start))
        ridge = goal.ridge and 0.5 * goal.ridge * np.einsum("lrk,lrk->l", fits.B, fits.B)
        fits.loss[:] = np.maximum(self.null_loss + report[:, alternation.LOSS] - ridge, 0.0)
        fits.penalty[:] = report[:, alternation.PENALTY] + ridge
        fits.rank[:] = report[:, alternation.RANK]
        fits.converged[:] = report[:, alternation.RESIDUAL] <= goal.tols
        return fits

    def errors(self, fits: Fits, held_out: bool) -> Array:
        """Each response's mean squared error in its own units, L × q."""
        FF, FY, YY = self.score_moments(fits, held_out)
        A = fits.A * self.y_scale
        return np.maximum(YY + (A * (FF @ A - 2 * FY)).sum(axis=1), 0.0)

    def held_out(self, fits: Fits) -> Array:
        """The held-out error per cell."""
        return (self.errors(fits, True) / self.score_scale**2).mean(axis=1)

    def comparable_loss(self, fits: Fits) -> Array:
        """The training loss on a scale that all fits share, as `null_loss` does."""
        return fits.loss

    def misfit(self, fits: Fits) -> Array:
        """The fit term of an information criterion, N log(RSS / N)."""
        cells = self.residual_cells
        return cells * np.log(np.maximum(2 * self.n * fits.loss / cells, 1e-300))

    @property
    def residual_cells(self) -> float:
        return max(self.n - self.u_rank, 1) * self.free_responses

    @cached_property
    def everything(self) -> Work:
        return Work(self, np.arange(len(self.layout.widths)))

    @cached_property
    def _bases(self) -> dict[bool, Array]:
        return {}

    def basis(self, ridge: float) -> Array:
        """T with TᵀGT = I that spans the minimum-norm fit. With a ridge, TᵀT is diagonal too."""
        plain = ridge > 0 and not self.layout.standardize
        if plain not in self._bases:
            self._bases[plain] = self._basis(plain)
        return self._bases[plain]

    def _basis(self, plain: bool) -> Array:
        G = self.everything.G
        return orthonormalizer(G, np.full(len(G), np.diag(G).mean()) if plain else None)

    def closed_form(self, rank: int, ridge: float) -> Fits:
        """Classical reduced-rank least squares, with a ridge."""
        T, fits = self.basis(ridge), self.zero(self.everything, rank)
        S = self.everything.S @ T
        shrink = 1 / (1 + ridge * np.einsum("km,km->m", T, T))
        A = leading_directions(S * np.sqrt(shrink), rank)
        scores = A @ S * shrink
        fits.A[0, : len(A)] = A
        fits.B[0, : len(A)] = scores @ T.T * self.scaling.live
        fits.loss[0] = max(self.null_loss + np.sum(scores * (0.5 * scores - A @ S)), 0.0)
        fits.penalty[0] = 0.5 * ridge * np.sum(fits.B**2)
        fits.rank[0] = len(A)
        return fits

    def unpenalized(
        self, rank: int, ridge: float, tol: float, max_iter: int, start: Fits | None = None
    ) -> Fits:
        """The fit with no selection."""
        return self.closed_form(rank, ridge)

    def separated(self, loose: Fits, tight: Fits) -> Array:
        """The responses whose fit has no finite optimum, judged from one fit at two tolerances."""
        return np.zeros(self.q, bool)
