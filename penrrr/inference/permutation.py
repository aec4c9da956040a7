"""Resampling tests of any association, of successive components, and of each term."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.errors import InputError, check_choice
from penrrr.inference.algebra import TINY
from penrrr.inference.clusters import Clusters
from penrrr.inference.model_labels import ModelLabels
from penrrr.inference.permutation_schemes import Scheme, StratifiedPermutations, choose_schemes
from penrrr.inference.permutation_statistics import (
    AssociationStatistics,
    NullResiduals,
    PermutationStatistics,
    TermStatistic,
)
from penrrr.inference.resampling import Resampling
from penrrr.inference.result_table import Inference
from penrrr.inference.standardized import StandardizedDesign, check_array_size
from penrrr.text import listing

_STOPPING_PVALUE = 0.5  # past a component with a larger p-value, the later ones are not tested
_TIE = 1e-9  # correlations, or standardized values of X, that differ by less are equal
_Z_TIE = 1e-6  # standardized statistics that differ by less are equal
_LEAST_RELATIVE_SD = 1e-6  # of a statistic, so that standardizing does not magnify rounding error
_LEAST_THRESHOLD = 0.1  # of a robust loss, in robust SDs; below it no null model can be reached
_NOTED_COMPONENTS = 8  # the note gives the p-values of no more


@dataclass(frozen=True, repr=False)
class PermutationTest(Inference):
    """Tests that Y is unrelated to X, given the covariates and earlier components or other terms.

    Attributes
    ----------
    table : DataFrame
        For each component, or term: the `statistic` and its `pvalue`. The components' p-values
        never fall down the table; a term's statistic is its F, beside its `df`.
    pvalue : float
        The p-value for any association at all.
    pairs : DataFrame
        For each column and response: their `correlation` given the covariates alone, and its
        `pvalue`, adjusted for the family-wise error over all pairs.
    """

    pvalue: float
    pairs: pd.DataFrame
    scheme: str
    title = "Permutation Test"

    @property
    def pvalues(self) -> pd.Series:
        """For each component's adding to the earlier ones, or each term's to the rest."""
        return self.table["pvalue"].copy()

    @property
    def _is_by_term(self) -> bool:
        return "df" in self.table

    @property
    def summary_columns(self) -> pd.DataFrame:
        return self.pvalues.to_frame("Perm. p") if self._is_by_term else pd.DataFrame()

    @property
    def note(self) -> str:
        overall = f"P-values from {self.n} {self.scheme}: any association {self.pvalue:.3g}"
        if self._is_by_term:
            return f"{overall}. Each term is tested given all the others."
        later = self.pvalues.iloc[1:_NOTED_COMPONENTS]
        parts = [overall, *(f"{name} {pvalue:.3g}" for name, pvalue in later.items())]
        return ", ".join(parts) + "."


class _NullDistribution(NamedTuple):
    """Some statistics, as observed and in each resample of one scheme."""

    observed: np.ndarray
    resampled: np.ndarray  # resamples × statistics

    @property
    def pvalue(self) -> float:
        """The p-value of whichever statistic is the most unusual, once all are standardized."""
        # The observed ones are standardized along with the rest, which keeps them exchangeable.
        values = np.vstack([self.observed, self.resampled])
        mean = values.mean(axis=0)
        sd = values.std(axis=0) + _LEAST_RELATIVE_SD * mean + TINY
        largest_z = ((values - mean) / sd).max(axis=1)
        return float(np.mean(largest_z >= largest_z[0] - _Z_TIE))


def permutation_test(resampling: Resampling, by: str, strata: np.ndarray | None) -> PermutationTest:
    """Test for any association, for each pair, and for each component or each term."""
    check_choice(by, "by", ["component", "term"])
    data = resampling.data
    clusters = Clusters.to_resample(data)
    schemes, description = choose_schemes(data, clusters, strata)
    remedy = "infer() tests the terms of larger data. Or use a sample of the rows, or fewer terms."
    check_array_size(math.prod(data.X.shape), "permutation_test()", remedy)
    design = StandardizedDesign(data, is_held=True)
    for scheme in schemes:
        if isinstance(scheme, StratifiedPermutations):
            _check_terms_vary(data, scheme.strata, design.x_scale, resampling.labels)
    if by == "term" and design.shape[1] + design.U.shape[1] >= data.n:
        raise InputError(
            "by='term' tests each term given all the others, which needs more rows than columns. "
            "infer() tests the terms of wider data."
        )

    tests = _PermutationTests(resampling, design, clusters, schemes)
    association = tests.association(n_earlier=0)
    distributions = [tests.distribution(association, scheme) for scheme in schemes]
    correlations = association.correlations(association.null.observed).ravel()
    pair_pvalues = np.max([_pair_pvalues(correlations, each) for each in distributions], axis=0)
    pairs = resampling.labels.pairs(data.layout)
    return PermutationTest(
        table=tests.term_table() if by == "term" else tests.component_table(distributions),
        n=resampling.n,
        pvalue=max(each.pvalue for each in distributions),
        pairs=pairs.assign(correlation=correlations, pvalue=pair_pvalues),
        scheme=description,
    )


class _PermutationTests:
    """The tests of one fit. Each is made under every scheme, and its largest p-value counts."""

    def __init__(
        self,
        resampling: Resampling,
        design: StandardizedDesign,
        clusters: Clusters,
        schemes: list[Scheme],
    ) -> None:
        self.resampling = resampling
        self.data = resampling.data
        self.design = design
        self.clusters = clusters
        self.schemes = schemes
        self.fit = _with_usable_thresholds(self.data, resampling.outcome.fit)
        self.scores = self.fit.linear_model().scores(self.data.X, self.data.U)

    def _null(self, null_design: np.ndarray) -> NullResiduals:
        correct_leverage = all(scheme.corrects_leverage for scheme in self.schemes)
        return NullResiduals(self.data, self.fit, null_design, self.clusters, correct_leverage)

    def distribution(self, statistics: PermutationStatistics, scheme: Scheme) -> _NullDistribution:
        observed = statistics.of(statistics.null.observed)
        resampled = self.resampling.repeat(partial(statistics.resampled, scheme))
        return _NullDistribution(observed, np.array(resampled))

    def association(self, n_earlier: int) -> AssociationStatistics:
        """The statistics for any association beyond so many of the fit's components."""
        null_design = np.hstack([self.design.U, self.scores[:, :n_earlier]])
        earlier = self.fit.A[:, :n_earlier] * self.fit.y_scale[:, None]
        null = self._null(null_design)
        return AssociationStatistics(self.data, null, null_design, self.design.whole.X, earlier)

    def component_table(self, first: list[_NullDistribution]) -> pd.DataFrame:
        """Test the components in turn. `first` has the first one's distribution by each scheme.

        Under each scheme the p-values never fall, and once one is large the later ones are 1.
        """
        scheme_pvalues = np.array([each.pvalue for each in first])
        shown = AssociationStatistics.SINGULAR_VALUE
        rows = [(first[0].observed[shown], scheme_pvalues.max())]
        for n_earlier in range(1, self.fit.A.shape[1]):
            goes_on = scheme_pvalues <= _STOPPING_PVALUE
            scheme_pvalues[~goes_on] = 1.0
            statistic = np.nan
            if goes_on.any():
                association = self.association(n_earlier)
                for i in np.flatnonzero(goes_on):
                    distribution = self.distribution(association, self.schemes[i])
                    scheme_pvalues[i] = max(distribution.pvalue, scheme_pvalues[i])
                    if i == 0:  # the table shows a statistic as long as the first scheme goes on
                        statistic = distribution.observed[shown]
            rows.append((statistic, scheme_pvalues.max()))
        index = pd.Index([f"RR{h + 1}" for h in range(len(rows))], name="component")
        return pd.DataFrame(rows, index=index, columns=["statistic", "pvalue"])

    def term_table(self) -> pd.DataFrame:
        """Test each term, given all the others."""
        layout = self.data.layout
        labels = self.resampling.labels
        X = self.design.whole.X
        rows = []
        for term, is_moved in enumerate(labels.moved_terms(layout)):
            columns = layout.span(term)
            null = self._null(np.hstack([self.design.U, np.delete(X, columns, axis=1)]))
            n_responses = len(null.observed)  # classes are one
            f_ratio = TermStatistic(null, X[:, columns], self.fit.y_scale[:n_responses] ** -2.0)
            if f_ratio.df == 0 or is_moved:
                rows.append((np.nan, f_ratio.df, np.nan))
                continue
            distributions = [self.distribution(f_ratio, scheme) for scheme in self.schemes]
            pvalue = max(each.pvalue for each in distributions)
            rows.append((f_ratio.of(null.observed).item(), f_ratio.df, pvalue))
        return pd.DataFrame(rows, index=labels.term_index, columns=["statistic", "df", "pvalue"])


def _pair_pvalues(correlations: np.ndarray, distribution: _NullDistribution) -> np.ndarray:
    """Family-wise p-values: how often a resample's largest correlation reaches each of these."""
    largest = np.sort(distribution.resampled[:, AssociationStatistics.LARGEST_PAIR])
    n_reaching = len(largest) - np.searchsorted(largest, np.abs(correlations) - _TIE)
    return (1 + n_reaching) / (1 + len(largest))


def _with_usable_thresholds(data: Data, fit: Estimate) -> Estimate:
    """The fit, with any robust threshold raised to the least usable. A close fit leaves it tiny."""
    if data.layout.is_least_squares:
        return fit
    least = np.where(data.layout.likelihood.has_units, _LEAST_THRESHOLD, 0.0)
    return replace(fit, theta=np.maximum(fit.theta, least))


def _check_terms_vary(
    data: Data, strata: np.ndarray, x_scale: np.ndarray, labels: ModelLabels
) -> None:
    """Refuse terms that no permutation moves. `x_scale` is 0 for what the covariates explain."""
    X = data.X.dense()
    _, first_row = np.unique(strata, return_index=True)
    variation_within = np.abs(X - X[first_row[strata]]).max(axis=0) * x_scale
    starts = data.layout.starts[:-1]
    is_testable = np.maximum.reduceat(x_scale, starts) > 0
    is_constant_within = np.maximum.reduceat(variation_within, starts) < _TIE
    refused = np.flatnonzero(is_testable & is_constant_within)
    if len(refused):
        terms = listing(labels.terms[term] for term in refused)
        raise InputError(
            "Permuting within the strata cannot test a term that is constant within each of them: "
            f"{terms}. To test it, fit with the strata as groups= and leave strata out. To test "
            "the other terms within the strata, make it, or the strata, a covariate."
        )
