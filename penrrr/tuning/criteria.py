"""Information criteria and generalized cross-validation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from penrrr.core.freedom import degrees_of_freedom, selected_columns
from penrrr.core.kernels.jit import Array
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.tuning.dispersion import dispersions

CRITERIA = ("aic", "bic", "ebic", "gcv")
#: A fit with more unshrunk columns than this share of the rows nearly interpolates them.
NEARLY_ALL = 0.75


@dataclass(frozen=True)
class Criterion:
    """One of `CRITERIA`, with the dispersions that all the candidates are judged by."""

    name: str
    dispersions: Array

    @classmethod
    def of(cls, name: str, whole: Problem) -> "Criterion":
        if name == "gcv":  # a multiple of the deviance, so a dispersion would change nothing
            return cls(name, np.ones(len(whole.loss.y_scale)))
        return cls(name, dispersions(whole))

    def values(self, problem: Problem, fits: Solutions, n_responses: int) -> Array:
        """Each fit's criterion, or inf where it is too close to saturated to be judged."""
        on_groups = fits.in_columns()
        df = degrees_of_freedom(problem, on_groups, n_responses)
        selected = selected_columns(on_groups)
        columns = problem.predictors.scaling.group_ranks.sum()
        cells = problem.reporter.residual_cells

        if self.name == "gcv":
            deviance = 2 * problem.split.train.observations * problem.loss.comparable_loss(fits)
            values = deviance / cells / np.maximum(1 - df / cells, 1e-9) ** 2
        else:
            per_df = 2.0 if self.name == "aic" else np.log(cells)
            values = problem.reporter.misfit(fits, self.dispersions) + per_df * df
        if self.name == "ebic":
            q = len(problem.loss.y_scale)
            values += 2 * (_log_choose(columns, selected) + _log_choose(q, n_responses))

        most = NEARLY_ALL * problem.split.free_rows
        if columns <= most:
            return values
        return np.where((df <= cells / 2) & (selected <= most), values, np.inf)


def _log_choose(n: float, k: Array | int) -> Array:
    return -np.log(n + 1) - betaln(k + 1, n - k + 1)
