"""What the rest of the core asks of a loss. `squares` and `cell_loss` are the two kinds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.rows import Split
from penrrr.core.solutions import Solutions, Subproblem
from penrrr.core.working_set import WorkingSet

#: Takes any × r × n weighted residuals to each group's squared gradient norm.
GradientSquares = Callable[[Array], Array]


class Summary(NamedTuple):
    """What a loss reports of one fit, for each response in its own units."""

    gamma: Array  # c × q: the coefficients on U, where X has had U taken out
    theta: Array
    deviance: Array
    covariate_deviance: Array  # of the model without terms
    null_deviance: Array  # of the intercept alone
    llf: float
    nuisances: int  # estimated thetas
    shares: Array  # of the covariates' deviance that each component explains


class Loss(ABC):
    """The responses on one split's rows. The solver sees q of them, in the loss's own metric."""

    split: Split
    q: int
    free_responses: int  # the rank at which a limit stops binding
    y_scale: Array  # the responses are divided by this
    score_scale: Array  # and errors are measured in these units, the whole data's y_scale
    residuals: Array  # of the model without terms: responses × n, standardized, not weighted
    null_gradient: Array  # q × n: its negative gradient in each cell, free of the covariates
    null_loss: float
    test_weight: float
    degenerate: Array  # responses that never leave the edge of their range
    curvature = 1.0  # the mean second derivative at the null model
    cell_share = 1.0  # of the cells that are observed
    few_columns: int  # so few need no working set
    polish: float  # a returned fit goes on to this fraction of the tolerance

    @abstractmethod
    def only(self, responses: Array) -> "Loss":
        """The same loss, in which only these responses have slopes."""

    @abstractmethod
    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        """The fit without terms, with room for this rank."""

    @abstractmethod
    def minimize(self, start: Solutions, subproblem: Subproblem) -> Solutions:
        """Solve each problem from its entry of `start`, in place."""

    @abstractmethod
    def unpenalized(self, fits: Solutions, ridges: Array, tol: float, max_iter: int) -> Solutions:
        """Turn null fits on the principal axes into the fits without selection at each ridge."""

    @abstractmethod
    def gradient_squares(self, fits: Solutions, squares: GradientSquares, null: Array) -> Array:
        """L × all groups: within A's span, or in every direction while A has rows to spare.

        `null` has the squares at the null model.
        """

    @abstractmethod
    def held_out(self, fits: Solutions, factors: Array | None = None) -> Array:
        """The held-out error per cell; L × any, if L × any × r `factors` scale the components."""

    @abstractmethod
    def strengths(self, fits: Solutions) -> Array:
        """L × r × r, whose eigenvectors order each fit's components by what they explain."""

    @abstractmethod
    def scaled(self, fits: Solutions, factors: Array) -> Solutions:
        """The fits with their components scaled by L × r factors, and all else fitted again."""

    @abstractmethod
    def misfit(self, fits: Solutions, dispersions: Array) -> Array:
        """The fit term of an information criterion, with each response's over its dispersion."""

    @abstractmethod
    def summary(self, fit: Solutions, df_model: int) -> Summary:
        """Of a single fit whose scores are uncorrelated."""

    @abstractmethod
    def centred_responses(self) -> tuple[Array, Array]:
        """The standardized responses net of the covariates, and their SDs."""

    def local_curvature(self, fit: Solutions) -> Any:
        """Whatever would speed up `minimize` near this fit."""
        return None

    def to_responses(self, A: Array) -> Array:
        """A for the standardized responses themselves."""
        return A

    def objective(self, fits: Solutions) -> Array:
        """Half a row's mean deviance, plus the penalty."""
        return fits.objective

    def comparable_loss(self, fits: Solutions) -> Array:
        """The training loss on a scale that all fits share, as `null_loss` does."""
        return fits.loss

    def separated(self, loose: Callable[[], Solutions], tight: Solutions) -> Array:
        """The responses whose fit has no finite optimum, judged from one fit at two tolerances."""
        return np.zeros(len(self.y_scale), bool)

    @property
    def gradient_scale(self) -> float:
        """The most that a standardized column's gradient could be at the null model, roughly."""
        return float(np.sqrt(2 * self.null_loss * self.curvature)) or 1.0

    @property
    def residual_cells(self) -> float:
        rows = max(self.split.train.total - self.split.u_rank, 1)
        return rows * self.free_responses * self.cell_share


def leading_directions(M: Array, count: int) -> Array:
    """Up to `count` of M's leading left singular vectors, as rows."""
    return np.linalg.svd(M, full_matrices=False)[0].swapaxes(-1, -2)[..., :count, :]
