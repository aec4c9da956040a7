"""A start for a ridge under a likelihood, where the axes are too many for Gram matrices.

Reweighting then keeps a weighted copy of the axes for each response, and its rounds are limited by
memory. Here all the responses share two large products a step. Without a rank limit the problem is
smooth and convex, and on principal axes its Hessian is nearly diagonal, so L-BFGS gets close soon.
"""

import numpy as np
from scipy import optimize

from penrrr.core.kernels.jit import Array
from penrrr.core.losses.cells import CellLoss
from penrrr.core.losses.observed import theta_of
from penrrr.core.solutions import Solutions
from penrrr.core.threads import raise_if_stopped

_MOST_STEPS = 200
_MEMORY = 5  # steps that L-BFGS remembers
_BEYOND = 0.05  # of the tolerance, so that reweighting has only to confirm the fit


def approach(fit: Solutions, loss: CellLoss, regressors: Array, ridge: float, tol: float) -> None:
    """Move one fit without a rank limit toward its optimum, in place. Theta stays as it is.

    `regressors` are the c covariates and then the fit's axes, (c + k) × n.
    """
    c = loss.split.u_rank
    theta = theta_of(fit.nuisance[0])
    ridges = np.append(np.zeros(c), ridge * fit.working_set.ridge_weights)
    curvatures = np.maximum(loss.null.mean_curvatures, loss.curvature * 1e-6)
    # The variables are the steps from the start, in units that make the Hessian's diagonal 1.
    start = np.hstack([fit.nuisance[0, :-1].T, fit.B[0]])
    units = loss.cells.kept[:, None] / np.sqrt(curvatures[:, None] + ridges)

    def objective(steps: Array) -> tuple[float, Array]:
        raise_if_stopped()
        coefficients = start + steps.reshape(start.shape) * units
        eta = coefficients @ regressors
        if loss.train.has_offset:
            eta += loss.train.offset
        cells = loss.likelihood.derivatives(loss.train.y, eta, theta)
        penalty_gradient = coefficients * ridges
        value = (
            np.vdot(cells.loss, loss.cells.weights) + np.vdot(coefficients, penalty_gradient) / 2
        )
        gradient = (cells.slope * loss.cells.weights) @ regressors.T + penalty_gradient
        return float(value), (gradient * units).ravel()

    least_gradient = _BEYOND * tol / np.sqrt(loss.curvature + np.median(ridges))
    options = {"maxiter": _MOST_STEPS, "maxcor": _MEMORY, "gtol": least_gradient, "ftol": 0.0}
    with np.errstate(all="ignore"):  # a trial step may overflow, and is then shortened
        found = optimize.minimize(
            objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
    coefficients = start + found.x.reshape(start.shape) * units
    fit.nuisance[0, :-1] = coefficients[:, :c].T
    fit.B[0] = coefficients[:, c:]
