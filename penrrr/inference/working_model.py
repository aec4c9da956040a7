"""A model of any family as weighted least squares, about a given linear predictor."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.scaling import ROUNDING
from penrrr.inference import cell_likelihood
from penrrr.inference.algebra import SQRT_TINY, transpose


@dataclass(frozen=True)
class WorkingModel:
    """The weighted regressions whose solution is one Newton step, as in IRLS.

    K classes are one response, with a = K − 1 contrasts between them. Each row of the data then
    stands for a rows of the regression, and each column for a columns. Elsewhere a = K = 1.
    """

    sqrt_w: np.ndarray  # b × n × a × a: the square root of each row's working weight
    Y: np.ndarray  # q × na: the working responses, times sqrt_w
    residuals: np.ndarray  # q × na: Pearson's, the part of Y that the linear predictor leaves
    contrasts: np.ndarray  # a × K

    @property
    def shares_weights(self) -> bool:
        """Whether all the responses have the same weights, so that b = 1."""
        return len(self.sqrt_w) == 1

    @property
    def observed(self) -> np.ndarray:
        """b × na: whether each row of the regressions is not a missing cell."""
        return self.sqrt_w.any(axis=3).reshape(len(self.sqrt_w), -1)

    @property
    def relative_weights(self) -> np.ndarray:
        """For each of the b regressions, its mean weight relative to that of the `pooled` one."""
        if self.shares_weights:
            return np.ones(1)
        return np.mean(self.sqrt_w**2, axis=(1, 2, 3))

    def weigh(self, M: np.ndarray) -> np.ndarray:
        """n × c columns of the data, as the b × ca × na design of the regressions."""
        b, n, a, _ = self.sqrt_w.shape
        if b == 1 and a == 1 and (self.sqrt_w == 1).all():
            return M.T[None]
        weighted = self.sqrt_w.transpose(0, 3, 1, 2)[:, None] * M.T[:, None, :, None]
        return weighted.reshape(b, -1, n * a)

    def by_data_row(self, M: np.ndarray) -> np.ndarray:
        """M, (b or q) × … × na, as … × a × n, such that M·weigh(x) is its product with x."""
        b, n, a, _ = self.sqrt_w.shape
        rows = M.reshape(b, -1, n, a)
        if a == 1:
            weighted = rows * self.sqrt_w[:, None, :, 0]
        else:
            weighted = np.einsum("bkni,bnij->bknj", rows, self.sqrt_w, optimize=True)
        return transpose(weighted).reshape(*M.shape[:-1], a, n)

    def from_data_rows(self, M: np.ndarray) -> np.ndarray:
        """The transpose of `by_data_row`: b × any × a × n values, weighted, as b × any × na."""
        if M.shape[2] == 1:
            return M[:, :, 0] * self.sqrt_w[:, None, :, 0, 0]
        weighted = np.einsum("bkjn,bnij->bkni", M, self.sqrt_w, optimize=True)
        return weighted.reshape(*M.shape[:2], -1)

    def take(self, responses: np.ndarray) -> "WorkingModel":
        """The model of the responses that this mask marks. Of classes, it must mark all."""
        if responses.all():
            return self
        sqrt_w = self.sqrt_w if self.shares_weights else self.sqrt_w[responses]
        return WorkingModel(sqrt_w, self.Y[responses], self.residuals[responses], self.contrasts)

    def pooled(self) -> "WorkingModel":
        """A model in which the responses share each row's mean weight. Its Y is the residuals."""
        if self.shares_weights:
            return self
        own_sqrt_w = self.sqrt_w[..., 0, 0] / np.sqrt(self.relative_weights)[:, None]
        sqrt_w = np.sqrt(np.mean(own_sqrt_w**2, axis=0)) + SQRT_TINY
        Y = own_sqrt_w * self.residuals / sqrt_w
        return WorkingModel(sqrt_w[None, :, None, None], Y, Y, self.contrasts)

    def by_response(self, values: np.ndarray) -> np.ndarray:
        """Values of the regressions, q × (any · a), as any × the data's responses or classes."""
        a, K = self.contrasts.shape
        if K == 1:
            return values.T
        return values.reshape(-1, a) @ self.contrasts

    def gradients(self, residuals: np.ndarray) -> np.ndarray:
        """The cells' gradients, n × the data's responses, that give these Pearson residuals."""
        _, n, a, _ = self.sqrt_w.shape
        gradients = (self.sqrt_w * residuals.reshape(-1, n, 1, a)).sum(axis=3)
        return self.by_response(gradients.reshape(-1, n * a))

    def gradient_shifts(self, directions: np.ndarray) -> np.ndarray:
        """How the mean gradient moves if the linear predictors move along responses × any."""
        mean_weight = (self.sqrt_w @ self.sqrt_w).mean(axis=1)
        information = self.contrasts.T @ mean_weight @ self.contrasts  # b × K × K
        K = information.shape[1]
        if K == 1:
            return information[:, 0] * directions
        return information[0] @ directions


def linearize(data: Data, fit: Estimate, eta: np.ndarray) -> WorkingModel:
    """The model about the linear predictor `eta`. Least squares is the same about every one."""
    if data.layout.is_least_squares:
        return _least_squares(data)
    gradient = cell_likelihood.gradient(data, fit, eta)
    if data.layout.likelihood.is_multinomial:
        return _of_classes(eta, gradient, cell_likelihood.class_information(data, eta))
    sqrt_w = np.sqrt(cell_likelihood.information(data, fit, eta).T, order="C")
    residuals = np.divide(gradient.T, sqrt_w, out=np.zeros_like(sqrt_w), where=sqrt_w > 0)
    Y = sqrt_w * (eta - data.shift(eta)).T + residuals
    return WorkingModel(sqrt_w[..., None, None], Y, residuals, np.eye(1))


def _least_squares(data: Data) -> WorkingModel:
    sqrt_w = np.sqrt(cell_likelihood.row_weights(data))
    shifted = data.targets - data.shift(data.targets)
    Y = np.multiply(sqrt_w.T, shifted.T, order="C")
    return WorkingModel(sqrt_w[None, :, None], Y, Y, np.eye(1))


def _of_classes(eta: np.ndarray, gradient: np.ndarray, information: np.ndarray) -> WorkingModel:
    """The model of K classes in Helmert's contrasts, on which the information is not singular."""
    contrasts = helmert(eta.shape[1])
    values, vectors = np.linalg.eigh(contrasts @ information @ contrasts.T)
    sqrt_values = np.sqrt(np.maximum(values, ROUNDING))[:, None]
    sqrt_w = (vectors * sqrt_values) @ transpose(vectors)
    inverse_sqrt_w = (vectors * sqrt_values**-1) @ transpose(vectors)
    residuals = (inverse_sqrt_w @ (gradient @ contrasts.T)[..., None]).reshape(1, -1)
    fitted = (sqrt_w @ (eta @ contrasts.T)[..., None]).reshape(1, -1)
    return WorkingModel(sqrt_w[None], fitted + residuals, residuals, contrasts)
