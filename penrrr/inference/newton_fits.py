"""Fits without a penalty or a rank limit, by Newton's method. Each gives a linear predictor."""

import numpy as np

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.scaling import ROUNDING
from penrrr.inference import cell_likelihood
from penrrr.inference.algebra import TINY, orthonormal_basis, transpose
from penrrr.inference.clusters import Clusters
from penrrr.inference.working_model import WorkingModel, linearize

_MOST_STEPS = 60
_MOST_HALVINGS = 60
_LOSS_ROUNDING = 1e-9  # a relative rise in the loss that does not count as one
_TOLERANCE = 1e-4  # the change in the loss at which a maximum likelihood fit stops
_SHRUNK_TOLERANCE = 0.1  # shrunk steps are not meant to reach the maximum, so they stop sooner


def null_fit(data: Data, fit: Estimate, design: np.ndarray) -> np.ndarray:
    """The linear predictor of the maximum likelihood fit on the n × c `design` alone.

    Least squares needs no fit to be linearized about, and gets a row of zeros.
    """
    if data.layout.is_least_squares:
        return np.zeros((1, data.Y.shape[1]))
    Q = orthonormal_basis(design)
    start = Q @ (Q.T @ cell_likelihood.constant_eta(data))
    return newton_fit(data, fit, design, start)


def newton_fit(
    data: Data,
    fit: Estimate,
    design: np.ndarray,
    eta: np.ndarray,
    shrinkage: float = 0.0,
    clusters: Clusters | None = None,
) -> np.ndarray:
    """Newton's method from `eta` along the columns of `design`, with `fit`'s dispersions.

    Of each step it leaves out `shrinkage` times the share that noise would give, as James and Stein
    do. That stops short of separation. With `clusters`, noise is also judged by their sandwich,
    without which a few far rows, or clusters, would pass for signal.
    """
    Q = orthonormal_basis(design)
    if not Q.size:
        return eta
    tolerance = _SHRUNK_TOLERANCE if shrinkage else _TOLERANCE
    loss = cell_likelihood.loss(data, fit, eta)
    for _ in range(_MOST_STEPS):
        working = linearize(data, fit, eta)
        step = Q @ working.by_response(_newton_step(working, Q, shrinkage, clusters))
        previous_loss = loss
        for _ in range(_MOST_HALVINGS):
            loss = cell_likelihood.loss(data, fit, eta + step)
            rise = loss - previous_loss - _LOSS_ROUNDING * np.abs(previous_loss)
            if data.layout.likelihood.is_multinomial:  # the classes take one step together
                rise = rise.sum(keepdims=True)
            is_accepted = rise <= 0
            if is_accepted.all():
                break
            step /= np.where(is_accepted, 1, 2)
        eta = eta + step
        if np.abs(previous_loss - loss).max() < tolerance:
            break
    return eta


def _newton_step(
    working: WorkingModel, Q: np.ndarray, shrinkage: float, clusters: Clusters | None
) -> np.ndarray:
    """q × c: the shrunk coefficients of the working residuals on the columns Q."""
    design = working.weigh(Q)
    _, c, n = design.shape
    gram = design @ transpose(design)
    gradient = design @ working.residuals[..., None]
    jitter = ROUNDING * np.einsum("bcc->b", gram)[:, None, None] + TINY
    inverse = np.linalg.inv(gram + jitter * np.eye(c))
    step = (inverse @ gradient)[..., 0]

    explained = (step * gradient[..., 0]).sum(axis=1) + TINY
    unexplained = (working.residuals**2).sum(axis=1) - explained
    by_chance = c * unexplained / max(n - c, 1)
    if clusters is not None:
        cluster_gradients = clusters.sum(design * working.residuals[:, None])
        products = cluster_gradients @ transpose(cluster_gradients)
        by_sandwich = (inverse * products).sum(axis=(1, 2))
        by_chance = np.maximum(by_chance, by_sandwich)
    return step * np.maximum(1 - shrinkage * by_chance / explained, 0.0)[:, None]
