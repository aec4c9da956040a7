"""A model of any family as weighted least squares, about a given linear predictor."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.matrix import ALL, as_matrix
from penrrr.core.moments import Moments
from penrrr.core.scaling import ROUNDING, orthonormalizer
from penrrr.errors import InputError
from penrrr.inference import cells
from penrrr.inference.clusters import Clusters

MAX_CELLS = 150_000_000  # in any dense array that inference makes: 1.2 GB
_CACHED = 100_000  # numbers of X that are centred at a time, which spares a second copy
_NEWTON_STEPS = 60


@dataclass(frozen=True)
class Working:
    """The regressions whose solution is one Newton step. Arrays are laid out as in `regression`.

    K classes are one response. Each row then stands for a = K − 1 rows of the regression, and each
    column for a columns, one for each contrast between the classes. Elsewhere a = 1.
    """

    root: np.ndarray  # b × n × a × a, the square root of each row's weight
    Y: np.ndarray  # q × na: the working responses, times the root
    residuals: np.ndarray  # the part of Y that the linear predictor leaves: Pearson's residuals
    contrasts: np.ndarray  # a × K, or 1 × 1

    def weigh(self, M: np.ndarray) -> np.ndarray:
        """n × c columns of the data, as b × ca × na columns of the regressions."""
        b, n, a, _ = self.root.shape
        if b == a == 1 and (self.root == 1).all():
            return M.T[None]
        weighted = self.root.transpose(0, 3, 1, 2)[:, None] * M.T[:, None, :, None]
        return weighted.reshape(b, -1, n * a)

    def take(self, responses: np.ndarray) -> "Working":
        """Those of the responses that are marked. Classes stay together."""
        if responses.all():
            return self
        root = self.root if len(self.root) == 1 else self.root[responses]
        return Working(root, self.Y[responses], self.residuals[responses], self.contrasts)

    @property
    def mean_weights(self) -> np.ndarray:
        """Of each response, relative to that of the `pooled` regression."""
        if len(self.root) == 1:
            return np.ones(1)
        return np.mean(self.root**2, axis=(1, 2, 3))

    def pooled(self) -> "Working":
        """One regression for all responses, with each row's mean weight. Y is the residuals."""
        if len(self.root) == 1:
            return self
        roots = self.root[..., 0, 0] / np.sqrt(self.mean_weights)[:, None]
        root = np.sqrt(np.mean(roots**2, axis=0)) + 1e-150
        Y = roots * self.residuals / root
        return Working(root[None, :, None, None], Y, Y, self.contrasts)

    @property
    def observed(self) -> np.ndarray:
        """b × na: the rows of the regressions that are not missing cells."""
        return self.root.any(axis=3).reshape(len(self.root), -1)

    def by_response(self, values: np.ndarray) -> np.ndarray:
        """q × ma, as m × the model's responses."""
        a, K = self.contrasts.shape
        return values.T if K == 1 else values.reshape(-1, a) @ self.contrasts

    def respond(self, directions: np.ndarray) -> np.ndarray:
        """How the mean score moves when the responses' linear predictors move along these."""
        weight = self.contrasts.T @ (self.root @ self.root).mean(axis=1) @ self.contrasts
        return weight[0] @ directions if weight.shape[1] > 1 else weight[:, 0] * directions

    def scores(self, residuals: np.ndarray) -> np.ndarray:
        """The score contributions, n × the model's responses, behind these Pearson residuals."""
        _, n, a, _ = self.root.shape
        scores = (self.root * residuals.reshape(-1, n, 1, a)).sum(axis=3)
        return self.by_response(scores.reshape(-1, n * a))


def linearize(data: Data, fit: Estimate, eta: np.ndarray) -> Working:
    """The model about the linear predictor `eta`. Least squares is the same about every one."""
    if data.layout.is_least_squares:
        root = np.sqrt(cells.row_weights(data))
        Y = np.multiply(root.T, (data.targets - data.shift(data.targets)).T, order="C")
        return Working(root[None, :, None], Y, Y, np.eye(1))
    score, weight = cells.score(data, fit, eta), cells.curvature(data, fit, eta)
    if weight.ndim == 3:
        contrasts = helmert(eta.shape[1])
        values, vectors = np.linalg.eigh(contrasts @ weight @ contrasts.T)
        roots = np.sqrt(np.maximum(values, ROUNDING))[:, None]
        root, inverse = ((vectors * roots**power) @ vectors.swapaxes(1, 2) for power in (1, -1))
        residuals = (inverse @ (score @ contrasts.T)[..., None]).reshape(1, -1)
        fitted = (root @ (eta @ contrasts.T)[..., None]).reshape(1, -1)
        return Working(root[None], fitted + residuals, residuals, contrasts)
    root = np.sqrt(weight.T, order="C")
    residuals = np.divide(score.T, root, out=np.zeros_like(root), where=root > 0)
    Y = root * (eta - data.shift(eta)).T + residuals
    return Working(root[..., None, None], Y, residuals, np.eye(1))


def basis(M: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span M's."""
    return M @ orthonormalizer(M.T @ M)


def improve(
    data: Data,
    fit: Estimate,
    design: np.ndarray,
    eta: np.ndarray,
    caution: float = 0.0,
    clusters: Clusters | None = None,
) -> np.ndarray:
    """Newton's method from `eta` along the columns of `design`, with `fit`'s dispersions.

    Of each step it leaves out `caution` times the share that noise would give, as James and Stein
    do. That stops short of separation. With `clusters`, noise is also judged by their sandwich,
    without which a few far rows, or groups, would pass for signal.
    """
    Q, loss = basis(design), cells.loss(data, fit, eta)
    if not Q.size:
        return eta
    for _ in range(_NEWTON_STEPS):
        working = linearize(data, fit, eta)
        step, before = Q @ working.by_response(_newton_step(working, Q, caution, clusters)), loss
        for _ in range(_NEWTON_STEPS):
            loss = cells.loss(data, fit, eta + step)
            rise = (loss - before - 1e-9 * np.abs(before)).reshape(len(working.Y), -1).sum(axis=1)
            if (rise <= 0).all():
                break
            step /= np.where(rise <= 0, 1, 2)
        eta = eta + step
        if np.abs(before - loss).max() < (0.1 if caution else 1e-4):
            break
    return eta


def _newton_step(
    working: Working, Q: np.ndarray, caution: float, clusters: Clusters | None
) -> np.ndarray:
    D = working.weigh(Q)
    (_, c, n), gram = D.shape, D @ D.swapaxes(1, 2)
    gradient = D @ working.residuals[..., None]
    jitter = ROUNDING * np.einsum("bcc->b", gram)[:, None, None] + 1e-300
    inverse = np.linalg.inv(gram + jitter * np.eye(c))
    step = (inverse @ gradient)[..., 0]
    gain = (step * gradient[..., 0]).sum(axis=1) + 1e-300
    noise = c * ((working.residuals**2).sum(axis=1) - gain) / max(n - c, 1)
    if clusters is not None:
        scores = clusters.sum(D * working.residuals[:, None])
        noise = np.maximum(noise, (inverse * (scores @ scores.swapaxes(1, 2))).sum(axis=(1, 2)))
    return step * np.maximum(1 - caution * noise / gain, 0.0)[:, None]


def null_fit(data: Data, fit: Estimate, design: np.ndarray) -> np.ndarray:
    """The linear predictor of the maximum likelihood fit on `design` alone."""
    if data.layout.is_least_squares:
        return np.zeros((1, data.Y.shape[1]))
    Q = basis(design)
    return improve(data, fit, design, Q @ (Q.T @ cells.null_predictor(data)))


def check_size(cells: float, what: str) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"{what} would need a dense array of {cells:,.0f} numbers, and the limit is "
            f"{MAX_CELLS:,}. Use a sample of the rows, or fewer terms."
        )


def square_root(products: np.ndarray) -> np.ndarray:
    """Rows whose cross-products are these."""
    size = np.sqrt(np.diag(products))
    units = np.where(size, size, 1.0)
    values, vectors = np.linalg.eigh(products / np.outer(units, units))
    return np.sqrt(np.maximum(values, 0.0))[:, None] * vectors.T * size


def as_rows(source: Data | Moments) -> Data:
    """The data; or for moments, a few rows that have the same cross-products."""
    if isinstance(source, Data):
        return source
    products = source.mean_products(np.ones(len(source.totals), bool))
    products = products[:, : len(products)]  # with very many responses, Y is then left out
    rows = square_root(products) * np.sqrt(len(products))
    U, X, Y = np.split(rows, [source.c, source.c + source.layout.starts[-1]], axis=1)
    return Data(Y, as_matrix(X), U, source.layout, shifted_already=True)


@dataclass(frozen=True)
class Predictors:
    """X less its fit on the covariates, with columns of unit variance, or else of zeros."""

    X: np.ndarray
    U: np.ndarray  # orthogonal columns of unit mean square
    on_u: np.ndarray  # the fit that X lost
    u_scale: np.ndarray  # from the data's covariates to U
    scale: np.ndarray  # 1 / SD

    def design(self, U: np.ndarray, X: np.ndarray) -> np.ndarray:
        """[U X] for other rows, which come with the training rows' shifts taken off."""
        U = U @ self.u_scale
        return np.hstack([U, (X - U @ self.on_u) * self.scale])

    @classmethod
    def of(cls, data: Data, what: str) -> "Predictors":
        check_size(data.n * data.X.shape[1], what)
        weights = cells.row_weights(data)[:, 0] / data.n
        X = data.X.shifted(ALL, ALL, data.x_shift)
        U = data.U - data.u_shift
        U = U @ (u_scale := orthonormalizer(U.T * weights @ U))
        on_u = U.T * weights @ X
        variance = np.empty(X.shape[1])
        step = max(_CACHED // data.n, 1)
        for first in range(0, X.shape[1], step):
            some = slice(first, first + step)
            X.T[some] -= np.dot(on_u.T[some], U.T)
            variance[some] = X.T[some] ** 2 @ weights
        live = variance > ROUNDING * (variance + (on_u**2).sum(axis=0))
        scale = live / np.sqrt(np.where(live, variance, 1.0))
        X *= scale
        return cls(X, U, on_u, u_scale, scale)
