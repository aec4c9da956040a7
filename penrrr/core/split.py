"""The training and the held-out rows of one split, with the covariates in an orthonormal basis."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from penrrr.core.data import Data
from penrrr.core.kernels.jit import Array
from penrrr.core.scaling import covariate_basis


class StandInGaps(NamedTuple):
    """The gaps in Y of the real rows behind some stand-ins. [U X] has m columns."""

    products: Array  # q × m × m: those of [U X], summed over each response's gaps
    #: stand-ins × m: from values on the stand-ins to the coefficients of [U X] that give them.
    #: It is divided by the root of the rows' weight, which turns the sums in `products` into means.
    to_coefficients: Array
    counts: Array  # of each response's gaps
    seen_shares: Array  # of the rows' weight, that each response has in its observed cells
    log_weights: float  # Σ log w over all the gaps, with the weights scaled to a mean of one


@dataclass(frozen=True)
class Rows:
    """Some rows of `data`. They may be stand-ins, which only share the real rows' moments."""

    data: Data
    index: Array  # their numbers in `data`
    w: Array  # weights that turn a sum over these rows into a mean
    n: int  # the number of real rows
    weight: float  # the real rows' total weight
    observations: float  # the number of real rows, or else of their trials
    log_weights: float  # Σ log w over the real rows, with the weights scaled to a mean of one
    #: What stand-ins lack of Y's second moments: q × q, or only its diagonal.
    y_rest: Array | None = None
    #: What stand-ins lack of Y's gaps, if it has any.
    gaps: StandInGaps | None = None
    #: c × rows: the covariates, orthonormal on the training rows. `Split` fills it in.
    Q: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def of(cls, data: Data, index: Array) -> "Rows":
        """Real rows."""
        n = len(index)
        w = np.ones(n)
        log_weights = 0.0
        if data.weights is not None:
            w = data.weights[index]
            log_weights = float(np.log(w / w.mean()).sum())
        observations = float(n)
        if data.trials is not None:  # a row counts as the rows of 0 and 1 that it stands for
            trials = np.maximum(data.trials[index].mean(axis=1), 1e-9)
            observations = w @ trials / w.mean()
            w = w * trials
        weight = float(w.sum())
        return cls(data, index, w / weight, n, weight, observations, log_weights)

    def net_of_covariates(self, R: Array) -> Array:
        """Weighted residuals, less the part along the covariates, which X itself would pick up."""
        return R - ((R @ self.Q.T) @ self.Q) * self.w

    @property
    def y_rest_squares(self) -> Array | float:
        """What stand-ins lack of each response's mean square."""
        if self.y_rest is None:
            return 0.0
        return np.diag(self.y_rest) if self.y_rest.ndim == 2 else self.y_rest


class Shifts(NamedTuple):
    """What was subtracted from each column of U, X and Y."""

    u: Array | float = 0.0
    x: Array | float = 0.0
    y: Array | float = 0.0


class Split:
    """Training rows, and the held-out rows `test`. Without any, `test` is `train`.

    Stand-ins were shifted before they were made, by the `earlier` shifts.
    """

    def __init__(
        self, train: Rows, test: Rows | None = None, earlier: Shifts | None = None
    ) -> None:
        self.data = train.data
        self.layout = train.data.layout
        self.n = train.n
        self._earlier = Shifts() if earlier is None else earlier
        covariates = self._covariates(train)
        self._basis = covariate_basis(covariates, train.w, self.layout.intercept)
        #: The number of independent covariates, the intercept included.
        self.u_rank = self._basis.shape[1]
        self.train = replace(train, Q=self._basis.T @ covariates)
        self.test = self.train
        if test is not None:
            self.test = replace(test, Q=self._basis.T @ self._covariates(test))

    def _covariates(self, rows: Rows) -> Array:
        return (self.data.U[rows.index] - self.data.u_shift).T

    @property
    def is_fold(self) -> bool:
        """Whether any rows are held out."""
        return self.test is not self.train

    @property
    def has_covariates(self) -> bool:
        """Whether there are any besides the intercept."""
        return self.u_rank > int(self.layout.intercept)

    @property
    def free_rows(self) -> int:
        """The training rows' degrees of freedom, once the covariates are out."""
        return max(self.n - self.u_rank, 0)

    @property
    def y_shift(self) -> Array:
        """All that has been subtracted from the shifted Y."""
        return self.data.y_shift + self._earlier.y

    def x_on_covariates(self, along: Array) -> Array:
        """The coefficients of X on U as it was given, from those of the shifted X on Q."""
        return self._on_covariates(along, self.data.x_shift + self._earlier.x)

    def y_on_covariates(self, along: Array, shift: Array) -> Array:
        """The coefficients of Y on U as it was given, from those of Y less `shift` on Q."""
        return self._on_covariates(along, shift + self._earlier.y)

    def _on_covariates(self, along: Array, shift: Array) -> Array:
        coefficients = self._basis @ along
        u_shift = self.data.u_shift + self._earlier.u
        coefficients[:1] += shift - u_shift @ coefficients  # the intercept makes up for the shifts
        return coefficients
