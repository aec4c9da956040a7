"""Permutation tests of any association, and of each successive component."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from penrrr.core.control import workers
from penrrr.core.data import Data
from penrrr.core.estimate import unpenalized
from penrrr.core.path import Path, Settings
from penrrr.core.penalties import Lasso
from penrrr.core.scaling import orthonormalizer
from penrrr.errors import InputError
from penrrr.inference.study import Inference, Study, units
from penrrr.tuning.folds import problems


@dataclass(frozen=True, repr=False)
class PermutationTest(Inference):
    """Tests that Y is unrelated to X, given the covariates and the earlier components.

    Attributes
    ----------
    table : DataFrame
        For each component: the `statistic` and its `pvalue`, which never falls down the table.
    """

    title = "Permutation Test of the Components"

    @property
    def pvalue(self) -> float:
        """The p-value for any association at all."""
        return float(self.table["pvalue"].iloc[0])

    @property
    def pvalues(self) -> pd.Series:
        """The p-value for each component's adding to the earlier ones."""
        return self.table["pvalue"].copy()

    @property
    def note(self) -> str:
        later = "".join(f", {name} {p:.3g}" for name, p in self.pvalues.iloc[1:8].items())
        return (
            f"P-values from {self.n} permutations, with the selection repeated in each: any "
            f"association {self.pvalue:.3g}{later}."
        )


def _statistic(data: Data, settings: Settings | None) -> tuple[float, bool]:
    """The share explained by one component: the lasso's at half its λ_max, or else unpenalized.

    Nothing in it was tuned to the observed data, which would favour them over the permutations.
    """
    with workers(1) as team:
        problem = problems(data, None, team)[0]
        if settings is None:
            fits = unpenalized(problem, 1, 0.0, Settings())
        else:
            path = Path(problem, 1, 0.0, Lasso(), settings)
            fits = path.advance(np.array([path.top / 2]))
    return 1 - fits.loss[0] / problem.null_loss if problem.null_loss else 0.0, fits.converged[0]


def _permuted(
    rng: np.random.Generator, stages: list[Data], settings: Settings | None
) -> tuple[tuple[float, ...], bool]:
    first = stages[0]
    if first.weights is None and first.groups is None:
        order = rng.permutation(first.n)
        shuffled = [replace(data, Y=data.Y[order]) for data in stages]
    else:  # such rows are not exchangeable, but each unit's residuals could have either sign
        unit, count = units(first)
        signs = rng.choice([-1.0, 1.0], count)[unit, None]
        shuffled = [replace(data, Y=data.Y * signs) for data in stages]
    values, converged = zip(*(_statistic(data, settings) for data in shuffled))
    return values, all(converged)


def _stages(study: Study) -> list[Data]:
    """For each component, the data under its null, with Y as residuals (Freedman and Lane)."""
    data, fit = study.data, study.outcome.fit
    if data.layout.likelihood is not None:
        extras = data.weights, data.groups, data.offset
        if data.U.shape[1] > data.layout.intercept or any(each is not None for each in extras):
            raise InputError(
                "permutation_test() is not valid here: with covariates, an offset, weights or "
                "groups it rearranges residuals, which needs complete Gaussian responses."
            )
        return [data]
    Y = (data.targets - data.shift(data.targets)) / fit.y_scale
    scores, layout = data.X @ fit.B - data.U @ fit.origin, replace(data.layout, standardize_y=False)
    w = np.ones(data.n) if data.weights is None else data.weights
    stages = []
    for h in range(max(fit.A.shape[1], 1)):
        U = np.hstack([data.U - data.u_shift, scores[:, :h]])
        Q = U @ orthonormalizer(U.T * w @ U)
        rest = Y @ null_space(fit.A[:, :h].T) if h else Y
        stages.append(replace(data, Y=rest - Q @ (Q.T * w @ rest), U=U, offset=None, layout=layout))
    return stages


def permutation_test(study: Study) -> PermutationTest:
    stages, plan = _stages(study), study.outcome.plan
    selects = any(penalty for penalty, _ in plan.pairs) or len(study.terms) > study.data.n / 2
    settings = replace(plan.settings, summed_rows=None) if selects else None
    observed = np.array([_statistic(data, settings)[0] for data in stages])
    beaten = np.sum(np.array(study.repeat(_permuted, stages, settings)) >= observed - 1e-9, axis=0)
    pvalues = np.maximum.accumulate((1 + beaten) / (1 + study.n))
    index = pd.Index([f"RR{h + 1}" for h in range(len(stages))], name="component")
    return PermutationTest(pd.DataFrame({"statistic": observed, "pvalue": pvalues}, index), study.n)
