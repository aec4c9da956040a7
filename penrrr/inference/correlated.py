"""Terms that the data can hardly tell apart: sets of them, and proxies for the selected ones."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from penrrr.core.data import Data
from penrrr.core.layout import Grouping
from penrrr.errors import InputError
from penrrr.inference.algebra import orthonormal_basis
from penrrr.inference.cell_likelihood import row_weights
from penrrr.inference.standardized import StandardizedDesign, check_array_size

_TESTED_VARIANCE = 0.9  # of a set's columns, which the components that are tested must hold
_LEAST_SINGULAR_VALUE = 1e-6  # of a set's largest; any less is rounding error
_CHUNK_ENTRIES = 4_000_000  # so many correlations are formed at a time


def check_correlation(value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"correlation must lie between 0 and 1, such as 0.8; got {value!r}.")
    return float(value)


class TermCorrelations:
    """The correlations between terms, net of the covariates. X is the data's standardized X.

    For terms of several columns it is the root mean square of their canonical correlations.
    """

    def __init__(self, data: Data, X: np.ndarray) -> None:
        self._grouping = data.layout
        # Each term's columns are made orthonormal, with columns of zeros beyond its rank.
        self._X = X * np.sqrt(row_weights(data) / data.n)
        self._ranks = np.ones(data.layout.n_groups)
        for term in data.layout.wide_groups:
            block = self._X[:, data.layout.span(term)]
            Q = orthonormal_basis(block)
            rank = Q.shape[1]
            block[:, :rank] = Q
            block[:, rank:] = 0.0
            self._ranks[term] = max(rank, 1)

    def _between(self, terms: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """terms × others, which are by default all. Only a pair of single columns has a sign."""
        columns, starts = self._grouping.locate(terms)
        if others is None:
            other_X = self._X
            other_starts = self._grouping.starts
            other_ranks = self._ranks
        else:
            other_columns, other_starts = self._grouping.locate(others)
            other_X = self._X[:, other_columns]
            other_ranks = self._ranks[others]
        products = self._X[:, columns].T @ other_X
        if products.shape == (len(terms), len(other_ranks)):  # every term is one column
            return products.clip(-1, 1)

        squares_by_term = np.add.reduceat(products**2, starts[:-1], axis=0)
        squares_by_pair = np.add.reduceat(squares_by_term, other_starts[:-1], axis=1)
        n_canonical = np.minimum.outer(self._ranks[terms], other_ranks)
        unsigned = np.sqrt(squares_by_pair / n_canonical)
        signed = products[np.ix_(starts[:-1], other_starts[:-1])]
        both_single = np.outer(np.diff(starts) == 1, np.diff(other_starts) == 1)
        return np.where(both_single, signed, unsigned).clip(-1, 1)

    def above(self, terms: np.ndarray, least: float) -> sparse.coo_array:
        """terms × all the terms: the correlations whose size exceeds `least`."""
        step = max(_CHUNK_ENTRIES // self._X.shape[1], 1)
        parts = [sparse.coo_array((0, self._grouping.n_groups))]
        for first in range(0, len(terms), step):
            values = self._between(terms[first : first + step])
            parts.append(sparse.coo_array(np.where(np.abs(values) > least, values, 0.0)))
            n_stored = sum(part.nnz for part in parts)
            check_array_size(3 * n_stored, "So low a correlation")  # a value, a row and a column
        return sparse.vstack(parts, "coo")

    def sets(self, least: float) -> list[np.ndarray]:
        """The terms in sets, within each of which every correlation exceeds `least` in size."""
        graph = self.above(np.arange(self._grouping.n_groups), least)
        _, component = connected_components(graph, directed=False)
        sets = []
        for linked in _positions_by_label(component):
            sets += self._complete_linkage(linked, least)
        return sorted(sets, key=lambda terms: terms[0])

    def _complete_linkage(self, terms: np.ndarray, least: float) -> list[np.ndarray]:
        """Split terms that a chain of high correlations links into sets in which all are high."""
        if len(terms) == 1:
            return [terms]
        check_array_size(len(terms) ** 2, "So low a correlation")
        distances = squareform(1 - np.abs(self._between(terms, terms)), checks=False)
        tree = hierarchy.linkage(distances, "complete")
        labels = hierarchy.fcluster(tree, 1 - least, "distance")
        return [terms[positions] for positions in _positions_by_label(labels)]


def _positions_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """For each distinct label, the positions that have it."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def regroup(
    X: np.ndarray, grouping: Grouping, sets: list[np.ndarray]
) -> tuple[np.ndarray, Grouping]:
    """Columns with X's span that have a group for each set of terms, and their grouping.

    A set's group has its leading principal components, so that near twins cost one degree of
    freedom. The other components follow all the sets, each as a group, to be adjusted for.
    """
    tested = []
    minor = []
    for terms in sets:
        block = X[:, grouping.columns(terms)]
        if len(terms) == 1:
            tested.append(block)
            continue
        left, singular_values, _ = np.linalg.svd(block, full_matrices=False)
        variances = singular_values**2
        n_enough = 1 + np.searchsorted(np.cumsum(variances), _TESTED_VARIANCE * np.sum(variances))
        n_tested = max(n_enough, grouping.widths[terms].max())
        nonzero = singular_values > _LEAST_SINGULAR_VALUE * singular_values[0]
        components = (left * singular_values)[:, nonzero]
        tested.append(components[:, :n_tested])
        minor += [components[:, k : k + 1] for k in range(n_tested, components.shape[1])]
    groups = tested + minor
    starts = np.cumsum([0, *(group.shape[1] for group in groups)])
    return np.hstack(groups), Grouping(starts)


def proxies(data: Data, importance: np.ndarray, names: list[Any], least: float) -> pd.DataFrame:
    """A row for each selected term and dropped term whose correlation exceeds `least` in size."""
    least = check_correlation(least)
    selected = np.argsort(-importance, kind="stable")[: np.count_nonzero(importance)]
    X = StandardizedDesign.of(data, "proxies()").X
    high = TermCorrelations(data, X).above(selected, least)
    by_term_then_size = np.lexsort([-np.abs(high.data), high.row])
    is_dropped = importance[high.col[by_term_then_size]] == 0
    shown = by_term_then_size[is_dropped]
    return pd.DataFrame(
        {
            "term": [names[term] for term in selected[high.row[shown]]],
            "proxy": [names[term] for term in high.col[shown]],
            "correlation": high.data[shown],
        }
    )
