"""Information criteria and generalized cross-validation."""

import numpy as np
from scipy.special import betaln

from penrrr.core.estimate import degrees_of_freedom
from penrrr.core.kernels.jit import Array
from penrrr.core.problem import Fits, Problem

CRITERIA = ("aic", "bic", "ebic", "gcv")
#: A fit with more free columns than this share of the rows is too near saturation to be judged.
NEARLY_ALL = 0.75


def criterion(name: str, problem: Problem, fits: Fits) -> Array:
    """Each fit's score, or inf where it is too close to saturated to be judged."""
    df, s = degrees_of_freedom(problem, fits)
    N, p = problem.residual_cells, problem.scaling.freedom.sum()
    if name == "gcv":
        score = (
            2 * problem.n * problem.comparable_loss(fits) / N / np.maximum(1 - df / N, 1e-9) ** 2
        )
    else:
        score = problem.misfit(fits) + (2.0 if name == "aic" else np.log(N)) * df
    if name == "ebic":
        score -= 2 * (np.log(p + 1) + betaln(s + 1, p - s + 1))  # 2 log(p choose s)
    most = NEARLY_ALL * (problem.n - problem.u_rank)
    return score if p <= most else np.where((df <= N / 2) & (s <= most), score, np.inf)
