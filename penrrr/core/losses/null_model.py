"""The covariates' coefficients and the thetas of a loss over cells, with the slopes held fixed."""

from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.cells import Cells
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.reweighting import CellDesign, reweight
from penrrr.core.kernels.run import LOSS, REPORT
from penrrr.core.losses.observed import ObservedCells, theta_of
from penrrr.core.subproblem import NO_CURVATURE, Subproblem

# The null model is fitted to both of these tolerances, which shows any separation.
_LOOSE_TOL = 1e-2
_TIGHT_TOL = 1e-10
_MAX_ROUNDS = 200
_FLAT = 1e-3  # a direction with less than this share of the typical curvature is flat
_FAR = 1.0  # a move of the linear predictor by more than this is far


class NullModel(NamedTuple):
    """The fit of the covariates alone."""

    nuisance: Array  # 1 × (c + 1) × q, as in `Solutions`
    loss: float
    typical_curvatures: Array  # each response's curvature at its typical value
    mean_curvatures: Array  # and its mean curvature at this fit
    gradient: Array  # q × n: the negative gradient in each cell
    separated: Array  # the responses for which it has no finite optimum

    @property
    def theta(self) -> Array:
        """q × 1."""
        return theta_of(self.nuisance[0])


def overall_curvature(curvatures: Array) -> float:
    """The mean of the responses' curvatures, kept above zero."""
    return max(float(curvatures.mean()), 1e-300)


def fit_nuisance(cells: Cells, Q: Array, nuisance: Array, curvature: float, tol: float) -> float:
    """Fit one `nuisance` in place, and return the kernel's loss. `curvature` is a typical one."""
    c = len(Q)
    design = CellDesign(Q, np.arange(c + 1), np.zeros(c), False, *NO_CURVATURE)
    run = Subproblem.unpenalized(c, 0.0, tol, _MAX_ROUNDS).as_run()
    no_slopes = np.zeros((1, 0, c))
    gamma = nuisance[:, :-1].copy()
    log_theta = nuisance[:, -1].copy()
    status = np.zeros((1, REPORT))
    reweight(cells, design, run, curvature, no_slopes, gamma, log_theta, status)
    nuisance[:, :-1] = gamma
    nuisance[:, -1] = log_theta
    return status[0, LOSS]


def fit_null_model(train: ObservedCells, cells: Cells, typical_mean: Array) -> NullModel:
    """Fit the covariates alone, from a start at each response's typical mean."""
    likelihood = train.likelihood
    Q = train.rows.Q
    eta = likelihood.link(typical_mean)
    if train.has_offset:
        eta = eta - train.offset
    if likelihood.is_multinomial:
        eta = eta - eta.mean(axis=0)
    log_theta = np.clip(0.0, cells.bounds[:, 0], cells.bounds[:, 1])
    nuisance = np.vstack([Q @ (eta * train.rows.w).T, log_theta])[None]
    start_theta = theta_of(nuisance[0])
    typical_curvatures = likelihood.expected_curvature(typical_mean, start_theta)[:, 0]
    curvature = overall_curvature(typical_curvatures)

    slopes = train.slopes(train.linear_predictor(nuisance[0]), start_theta)
    gradient_size = np.sqrt(np.sum(slopes**2 * train.w))
    if gradient_size == 0:
        gradient_size = 1.0
    fit_nuisance(cells, Q, nuisance, curvature, _LOOSE_TOL * gradient_size)
    loose = train.linear_predictor(nuisance[0])
    fit_nuisance(cells, Q, nuisance, curvature, _TIGHT_TOL * gradient_size)
    tight = train.linear_predictor(nuisance[0])

    theta = theta_of(nuisance[0])
    gradient = train.rows.net_of_covariates(-train.slopes(tight, theta) * train.w)
    return NullModel(
        nuisance,
        loss=0.5 * float(train.mean_deviance(tight, theta).sum()),
        typical_curvatures=typical_curvatures,
        mean_curvatures=train.expected_curvatures(tight, theta) @ train.rows.w,
        gradient=gradient * cells.kept[:, None],
        separated=is_separated(train, loose, tight, theta, typical_curvatures),
    )


def is_separated(
    train: ObservedCells, loose: Array, tight: Array, theta: Array, typical_curvatures: Array
) -> Array:
    """Which responses have no finite optimum, from one fit's linear predictor at two tolerances.

    Without a finite optimum, a tighter tolerance moves the fit far along a flat direction.
    """
    moves = train.w * (tight - loose) ** 2
    along_moves = (train.expected_curvatures(tight, theta) * moves).sum(axis=1)
    flat = along_moves < _FLAT * typical_curvatures * moves.sum(axis=1)
    far = np.abs(tight - loose).max(axis=1) > _FAR
    return flat & far
