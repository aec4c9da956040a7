"""What the rest of the core asks of a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.kernels.jit import Array
from penrrr.core.solutions import Solutions
from penrrr.core.split import Rows, Split
from penrrr.core.working_set import WorkingSet

#: Takes any × r × n weighted residuals R to each group's ‖R·Z‖².
GradientSquares = Callable[[Array], Array]


class Pilot(Protocol):
    """A rough and sparse fit, whose residuals stand in for the noise."""

    def fit(self) -> Solutions:
        """A lasso."""

    def terms(self) -> WorkingSet:
        """Terms that leave least squares enough rows."""


class Loss(ABC):
    """The responses on one split's rows, and the loss of fits to them.

    The solver may see the responses in another metric, or only some of them.
    """

    split: Split
    #: The number of responses that the solver sees.
    q: int
    #: The rank at which a limit stops binding.
    free_responses: int
    #: What each response is divided by.
    y_scale: Array
    #: The `y_scale` of all the rows. Every fold's errors are measured in these units.
    error_scale: Array
    #: Which responses never leave an end of their range.
    degenerate: Array

    # The null model has the covariates, and no terms.

    null_loss: float
    #: q × n: its negative gradient in each cell, which is orthogonal to the covariates.
    null_gradient: Array
    #: The mean square of each response's `null_residuals`, for all of Y's own responses.
    null_variances: Array
    #: Its mean second derivative.
    curvature: float

    @property
    @abstractmethod
    def null_residuals(self) -> Array:
        """q × n: its Pearson residuals, standardized and not weighted."""

    def residual_products(self, working_set: WorkingSet) -> Array:
        """q × k: the mean products of `null_residuals` with these columns."""
        return working_set.train.left_times(self.null_residuals * self.split.train.w)

    @property
    def gradient_scale(self) -> float:
        """The most that a standardized column's gradient could be at the null model, roughly."""
        scale = float(np.sqrt(2 * self.null_loss * self.curvature))
        return scale if scale > 0 else 1.0

    @property
    @abstractmethod
    def test_weight(self) -> float:
        """What the held-out cells weigh, against those of other splits."""

    # Other losses on the same responses

    @abstractmethod
    def only(self, responses: Array) -> "Loss":
        """The loss in which only these responses have slopes."""

    @abstractmethod
    def compressed(self) -> "Loss":
        """A loss with the same fits, and if it can, no more responses to see than rows."""

    @abstractmethod
    def on_axes(self, axes: Axes) -> "Loss":
        """A loss with the same fits on these axes, and if it can, no more responses than they."""

    @abstractmethod
    def whitened(self, pilot: Pilot) -> "Loss":
        """The loss in a metric where the pilot's residuals are as nearly white as it allows."""

    def gains_from_whitening(self, pilot: Pilot) -> bool:
        """Whether `whitened` is worth any time that it adds to the fits."""
        return True

    @abstractmethod
    def to_responses(self, A: Array) -> Array:
        """A for the standardized responses themselves, from A for those that the solver sees."""

    # Of L fits

    @abstractmethod
    def objective(self, fits: Solutions) -> Array:
        """Half a row's mean deviance, plus the penalty."""

    @abstractmethod
    def comparable_loss(self, fits: Solutions) -> Array:
        """The training loss on a scale that all fits share, whatever their metric or theta."""

    @abstractmethod
    def gradient_squares(self, fits: Solutions, squares: GradientSquares, null: Array) -> Array:
        """L × groups: each group's squared gradient norm. `null` has those of the null model.

        It is taken within the span of A's rows, or in every direction while A has rows to spare.
        """

    @abstractmethod
    def held_out(self, fits: Solutions) -> Array:
        """Each fit's held-out error per cell."""

    # Of fits whose components are scaled. See `shrinkage`.

    def strengths(self, fits: Solutions) -> Array:
        """L × r × r, whose eigenvectors order each fit's components by what they explain."""
        scores = fits.train_scores()
        return scores * self.split.train.w @ scores.swapaxes(1, 2)

    @abstractmethod
    def scaled(self, fits: Solutions, multipliers: Array) -> Solutions:
        """The fits with their components times L × r multipliers, and all else fitted again."""

    @abstractmethod
    def held_out_scaled(self, fits: Solutions, multipliers: Array) -> Array:
        """L × S: the held-out errors of the fits under each of S sets of multipliers, L × S × r."""


def squares_by_rank(
    fits: Solutions, gradient: Array, train: Rows, squares: GradientSquares, null: Array
) -> Array:
    """`Loss.gradient_squares`, from each fit's gradient in the cells, L × q × n."""
    has_terms = fits.B.any(axis=(1, 2))
    full = has_terms & (fits.rank >= fits.r)
    spare = has_terms & (fits.rank < fits.r)

    found = np.tile(null, (len(fits), 1))
    if full.any():
        found[full] = squares(train.net_of_covariates(fits.A[full] @ gradient[full]))
    if spare.any():
        found[spare] = squares(train.net_of_covariates(gradient[spare]))
    return found
