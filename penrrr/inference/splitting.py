"""P-values by repeated sample splitting (Meinshausen, Meier and Bühlmann, 2009)."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from penrrr.core.data import Data, Folds
from penrrr.core.layout import Grouping
from penrrr.core.matrix import ALL
from penrrr.core.scaling import orthonormalizer
from penrrr.errors import InputError
from penrrr.inference.algebra import orthonormal_basis
from penrrr.inference.clusters import Clusters, Leverage, bounded_inflation
from penrrr.inference.resampling import Resampling, warn_unless_converged
from penrrr.inference.result_table import Inference
from penrrr.tuning import Plan
from penrrr.tuning.retuning import retune

_LEAST_QUANTILE = 0.05  # the paper's γ_min
_LEAST_CLUSTERS = 12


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


class _OneSplit(NamedTuple):
    """The terms that one split tested, and their p-values times the number of them."""

    terms: np.ndarray
    pvalues: np.ndarray
    converged: bool


def split_test(resampling: Resampling) -> SplitTest:
    """Select on one half of the clusters and test on the other, many times over."""
    data = resampling.data
    outcome = resampling.outcome
    labels = resampling.labels
    if not data.layout.is_least_squares:
        raise InputError(
            "split_test() uses least-squares tests, which are valid only for complete Gaussian "
            "responses. infer() works with every family."
        )
    clusters = Clusters.to_resample(data)
    # A series has few runs only where each is long, so there the rows are counted.
    count = clusters.count if data.series is None else data.n
    if count < _LEAST_CLUSTERS:
        raise InputError(f"split_test() needs at least {_LEAST_CLUSTERS} rows, or groups.")
    splits = resampling.repeat(partial(_one_split, data, clusters, outcome.folds, outcome.recipe))
    warn_unless_converged([split.converged for split in splits])

    tested = np.concatenate([split.terms for split in splits])
    ever_tested = np.unique(tested)
    by_split = np.ones((len(splits), len(ever_tested)))
    for i, split in enumerate(splits):
        by_split[i, np.searchsorted(ever_tested, split.terms)] = split.pvalues

    pvalues = np.ones(len(labels.terms))
    pvalues[ever_tested] = aggregate(by_split)
    pvalues[labels.moved_terms(data.layout)] = np.nan
    share_tested = np.bincount(tested, minlength=len(labels.terms)) / len(splits)
    table = pd.DataFrame({"pvalue": pvalues, "tested": share_tested}, index=labels.term_index)
    return SplitTest(table, resampling.n)


def aggregate(pvalues: np.ndarray) -> np.ndarray:
    """One valid p-value from each column of dependent ones.

    It is (1 − log γ_min) times the least, over γ ≥ γ_min, of their γ-quantile divided by γ.
    """
    gamma = np.arange(1, len(pvalues) + 1) / len(pvalues)
    ratios = np.sort(pvalues, axis=0) / gamma[:, None]
    least = ratios[gamma >= _LEAST_QUANTILE].min(axis=0)
    return np.minimum((1 - np.log(_LEAST_QUANTILE)) * least, 1.0)


def _one_split(
    data: Data, clusters: Clusters, folds: Folds | None, plan: Plan, rng: np.random.Generator
) -> _OneSplit:
    cluster_selects = rng.permutation(clusters.count) < clusters.count // 2
    row_selects = cluster_selects[clusters.index]
    fit = retune(data, folds, plan, np.flatnonzero(row_selects))
    test_half = data.take(np.flatnonzero(~row_selects))

    # The test half must keep degrees of freedom, so the least important terms may go untested.
    selected = np.argsort(-fit.importance, kind="stable")[: np.count_nonzero(fit.importance)]
    most_columns = (test_half.n - test_half.U.shape[1]) / 2
    terms = selected[np.cumsum(data.layout.widths[selected]) <= most_columns]
    if not len(terms):
        return _OneSplit(terms, np.ones(0), fit.converged)
    Y = test_half.targets - test_half.shift(test_half.targets)
    pvalues = term_pvalues(test_half, Y / fit.y_scale @ fit.A, terms)
    return _OneSplit(terms, pvalues * len(terms), fit.converged)


def term_pvalues(data: Data, Y: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Test each of `terms` in the least-squares fit of Y (n × r) on them and the covariates."""
    columns, starts = data.layout.locate(terms)
    grouping = Grouping(starts)
    weights = np.ones(data.n) if data.weights is None else data.weights
    sqrt_w = np.sqrt(weights)[:, None]
    X = data.X.shifted(ALL, columns, data.x_shift)
    design = np.hstack([X, data.U - data.u_shift]) * sqrt_w
    T = orthonormalizer(design.T @ design)
    Q = design @ T
    weighted_Y = Y * sqrt_w
    effects = Q.T @ weighted_Y
    residuals = weighted_Y - Q @ effects

    changes = None
    if data.weights is not None or data.clusters is not None:  # rows may differ, or be dependent
        changes = _jackknife_changes(Q, residuals, Clusters.to_resample(data))

    design_on_Q = Q.T @ design
    pvalues = np.ones(len(terms))
    for i in range(len(terms)):
        own = _own_directions(T, design_on_Q, grouping.span(i))
        if not own.size:
            continue
        if changes is None:
            pvalues[i] = _wilks_pvalue(own.T @ effects, residuals, data.n - Q.shape[1])
        else:
            pvalues[i] = _hotelling_pvalue(own.T @ effects, own.T @ changes)
    return pvalues


def _own_directions(T: np.ndarray, design_on_Q: np.ndarray, columns: slice) -> np.ndarray:
    """Orthonormal combinations of Q = design·T that span what these columns add to the others."""
    n_columns, rank = T.shape
    if rank == n_columns:
        directions, _ = np.linalg.qr(T[columns].T)
        return directions
    others = orthonormal_basis(np.delete(design_on_Q, columns, axis=1))
    completed, _ = np.linalg.qr(others, "complete")
    return completed[:, others.shape[1] :]


def _jackknife_changes(Q: np.ndarray, residuals: np.ndarray, clusters: Clusters) -> np.ndarray:
    """clusters × c × r: how the coefficients on Q's c columns move as each cluster is left out."""
    z = Q.T[None]
    u = Leverage(z, clusters).apply(z, bounded_inflation)[0]  # as in `Jackknife`
    return np.stack([clusters.sum(u * e).T for e in residuals.T], axis=2)


def _wilks_pvalue(effects: np.ndarray, residuals: np.ndarray, df_resid: int) -> float:
    """Wilks' Λ for m × r effects on orthonormal columns, by Rao's F; exact if m or r is ≤ 2."""
    T = orthonormalizer(residuals.T @ residuals + effects.T @ effects)
    m = len(effects)
    r = T.shape[1]
    if r == 0 or df_resid < r:
        return 1.0
    whitened = residuals @ T
    wilks = np.clip(np.linalg.det(whitened.T @ whitened), 0.0, 1.0)
    t = 1.0
    if m**2 + r**2 > 5:
        t = np.sqrt((m**2 * r**2 - 4) / (m**2 + r**2 - 5))
    df_denominator = (df_resid - (r - m + 1) / 2) * t - (m * r - 2) / 2
    return float(special.betainc(df_denominator / 2, m * r / 2, wilks ** (1 / t)))


def _hotelling_pvalue(effects: np.ndarray, changes: np.ndarray) -> float:
    """Hotelling's T² for m × r effects, with the covariance of their clusters × m × r changes."""
    n_clusters = len(changes)
    flat = changes.reshape(n_clusters, -1)
    whitened = effects.ravel() @ orthonormalizer(flat.T @ flat)
    d = len(whitened)
    if not 0 < d < n_clusters:
        return 1.0
    statistic = whitened @ whitened * (n_clusters - d) / (d * (n_clusters - 1))
    return float(special.fdtrc(d, n_clusters - d, statistic))
