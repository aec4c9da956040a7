"""P-values by repeated sample splitting (Meinshausen, Meier and Bühlmann, 2009)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from penrrr.core.data import Data, Folds
from penrrr.core.matrix import ALL
from penrrr.core.scaling import orthonormalizer
from penrrr.errors import InputError
from penrrr.inference.study import Inference, Study, units
from penrrr.tuning import Plan
from penrrr.tuning.retuning import retune

_LEAST_QUANTILE = 0.05
_LEAST_UNITS = 12


@dataclass(frozen=True, repr=False)
class SplitTest(Inference):
    """A test of each term's having no coefficients, given the others.

    Attributes
    ----------
    table : DataFrame
        For each term: its adjusted `pvalue`, and the share of splits in which it was `tested`.
    """

    title = "Sample-Splitting Test of the Terms"

    @property
    def pvalues(self) -> pd.Series:
        """Each term's p-value, adjusted for the family-wise error."""
        return self.table["pvalue"].copy()

    @property
    def note(self) -> str:
        return (
            f"P-values come from {self.n} splits that select on one half and test on the other. "
            "They are adjusted for the family-wise error over all terms."
        )

    @property
    def summary_columns(self) -> pd.DataFrame:
        return self.pvalues.to_frame("Adj. p")

    def _ranked(self) -> pd.DataFrame:
        return self.table.sort_values(["pvalue", "tested"], ascending=[True, False])


def _wilks(effect: np.ndarray, residuals: np.ndarray, freedom: int) -> float:
    """Rao's F for an m × r effect on orthonormal columns; exact if m or r is at most 2."""
    T = orthonormalizer(residuals.T @ residuals + effect.T @ effect)
    (m, r), kept = (effect @ T).shape, residuals @ T
    if not r or freedom < r:
        return 1.0
    wilks = np.clip(np.linalg.det(kept.T @ kept), 0.0, 1.0)
    t = np.sqrt((m * m * r * r - 4) / (m * m + r * r - 5)) if m * m + r * r > 5 else 1.0
    lower = (freedom - (r - m + 1) / 2) * t - (m * r - 2) / 2
    return float(special.betainc(lower / 2, m * r / 2, wilks ** (1 / t)))


def _hotelling(effect: np.ndarray, changes: np.ndarray) -> float:
    """The Wald test whose covariance comes from the changes on leaving out each unit."""
    count, changes = len(changes), changes.reshape(len(changes), -1)
    whitened = effect.ravel() @ orthonormalizer(changes.T @ changes)
    d = len(whitened)
    if not 0 < d < count:
        return 1.0
    return float(special.fdtrc(d, count - d, whitened @ whitened * (count - d) / (d * (count - 1))))


def term_pvalues(data: Data, Y: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Test each of `terms` in the least-squares fit of Y on them and the covariates."""
    columns, starts = data.layout.locate(terms)
    X = data.X.shifted(ALL, columns, data.x_shift)
    root = np.sqrt(np.ones(data.n) if data.weights is None else data.weights)[:, None]
    D = np.hstack([X, data.U - data.u_shift]) * root
    T = orthonormalizer(D.T @ D)
    Q, Y = D @ T, Y * root
    effects = Q.T @ Y
    residuals = Y - Q @ effects

    changes = None
    if data.weights is not None or data.clusters is not None:  # rows may differ, or be dependent
        unit = units(data)[0]
        rows = np.split(np.argsort(unit, kind="stable"), np.cumsum(np.bincount(unit))[:-1])
        changes = np.array([_change(Q[own], residuals[own]) for own in rows])

    pvalues, inside = np.ones(len(terms)), Q.T @ D
    for i, own in enumerate(map(np.arange, starts[:-1], starts[1:])):
        if T.shape[1] == len(T):
            directions = np.linalg.qr(T[own].T)[0]
        else:  # collinear: only what the term adds to the others can be tested
            others = np.delete(inside, own, axis=1)
            spanned = others @ orthonormalizer(others.T @ others)
            directions = np.linalg.qr(spanned, "complete")[0][:, spanned.shape[1] :]
        if directions.size and changes is None:
            pvalues[i] = _wilks(directions.T @ effects, residuals, data.n - Q.shape[1])
        elif directions.size:
            pvalues[i] = _hotelling(directions.T @ effects, directions.T @ changes)
    return pvalues


def _change(Q: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """How the coefficients on orthonormal columns move when these rows are left out."""
    left, sizes, right = np.linalg.svd(Q, full_matrices=False)
    return right.T @ (left.T @ residuals * (sizes / np.maximum(1 - sizes**2, 1e-8))[:, None])


def _split(
    rng: np.random.Generator, data: Data, folds: Folds | None, plan: Plan
) -> tuple[tuple[np.ndarray, np.ndarray], bool]:
    unit, count = units(data)
    first = (rng.permutation(count) < count // 2)[unit]
    fit, rest = retune(data, folds, plan, np.flatnonzero(first)), data.take(np.flatnonzero(~first))
    # The second half must keep degrees of freedom, so the least important terms may go untested.
    terms = np.argsort(-fit.importance, kind="stable")[: np.count_nonzero(fit.importance)]
    terms = terms[np.cumsum(data.layout.widths[terms]) <= (rest.n - rest.U.shape[1]) / 2]
    if not len(terms):
        return (terms, np.ones(0)), fit.converged
    Y = (rest.targets - rest.shift(rest.targets)) / fit.y_scale @ fit.A
    return (terms, term_pvalues(rest, Y, terms) * len(terms)), fit.converged


def aggregate(pvalues: np.ndarray) -> np.ndarray:
    """One valid p-value from each column of dependent ones, by its best quantile."""
    shares = np.arange(1, len(pvalues) + 1) / len(pvalues)
    scaled = (np.sort(pvalues, axis=0) / shares[:, None])[shares >= _LEAST_QUANTILE]
    return np.minimum((1 - np.log(_LEAST_QUANTILE)) * scaled.min(axis=0), 1.0)


def split_test(study: Study) -> SplitTest:
    data, outcome = study.data, study.outcome
    if not data.layout.is_least_squares:
        raise InputError(
            "split_test() uses least-squares tests, which are valid only for complete Gaussian "
            "responses. infer() works with every family."
        )
    # A series has few runs only where each is long.
    if (data.n if data.series else units(data)[1]) < _LEAST_UNITS:
        raise InputError(f"split_test() needs at least {_LEAST_UNITS} rows, or groups.")
    splits = study.repeat(_split, data, outcome.folds, outcome.recipe)
    seen, counts = np.unique(np.concatenate([terms for terms, _ in splits]), return_counts=True)
    each = np.ones((study.n, len(seen)))
    for row, (terms, pvalues) in zip(each, splits):
        row[np.searchsorted(seen, terms)] = pvalues
    columns = np.tile([1.0, 0.0], (len(study.names.terms), 1))
    columns[seen] = np.column_stack([aggregate(each), counts / study.n])
    columns[study.names.moved_terms(data.layout), 0] = np.nan
    index = study.names.term_index
    return SplitTest(pd.DataFrame(columns, index, ["pvalue", "tested"]), study.n)
