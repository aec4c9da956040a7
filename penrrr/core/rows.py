"""The training or the held-out rows of one split, with the covariates in an orthonormal basis."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penrrr.core.data import Data
from penrrr.core.kernels.jit import Array
from penrrr.core.scaling import covariate_basis


@dataclass(frozen=True)
class Rows:
    """Some rows of `data`. They may be stand-ins that only share the real ones' moments."""

    data: Data
    index: Array
    w: Array  # weights that turn a sum over these rows into a mean
    n: int  # real rows
    weight: float  # their total weight
    total: float  # their number, or else their trials
    log_weights: float  # Σ log w, with the weights scaled to a mean of one
    y_rest: Array | None = None  # what stand-ins lack of Y's moments: q × q, or its diagonal
    Q: Any = None  # c × rows: the covariates, orthonormal on the training rows

    @classmethod
    def of(cls, data: Data, index: Array) -> "Rows":
        n = len(index)
        w = np.ones(n) if data.weights is None else data.weights[index]
        log_weights = 0.0 if data.weights is None else float(np.log(w / w.mean()).sum())
        total = float(n)
        if data.trials is not None:  # a row counts as the rows of 0 and 1 that it stands for
            trials = np.maximum(data.trials[index].mean(axis=1), 1e-9)
            total, w = w @ trials / w.mean(), w * trials
        weight = float(w.sum())
        return cls(data, index, w / weight, n, weight, total, log_weights)


class Split:
    """Training rows, and perhaps held-out ones. `shift` is what [U X Y] has already lost."""

    def __init__(self, train: Rows, test: Rows | None = None, shift: Array | None = None) -> None:
        self.data = data = train.data
        self.layout, c, p = data.layout, data.U.shape[1], data.X.shape[1]
        parts = [train] if test is None else [train, test]
        covariates = [(data.U[part.index] - data.u_shift).T for part in parts]
        self.basis = covariate_basis(covariates[0], train.w, data.layout.intercept)
        parts = [replace(part, Q=self.basis.T @ U) for part, U in zip(parts, covariates)]
        self.train, self.test = parts[0], parts[-1]
        self.n, self.u_rank = train.n, self.basis.shape[1]
        self._lost = [0.0] * 3 if shift is None else [shift[:c], shift[c : c + p], shift[c + p :]]

    @property
    def free_rows(self) -> int:
        """The rows' degrees of freedom, once the covariates are out."""
        return max(self.n - self.u_rank, 0)

    def on_covariates(self, along: Array, shift: Array, of_y: bool) -> Array:
        """Coefficients on U itself, from those on Q of the columns of X or Y less `shift`."""
        K = self.basis @ along
        K[:1] += shift + self._lost[1 + of_y] - (self.data.u_shift + self._lost[0]) @ K
        return K
