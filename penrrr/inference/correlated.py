"""Terms that the data can hardly tell apart: sets of them, and proxies for the selected ones."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from penrrr.core.data import Data
from penrrr.core.layout import Grouping
from penrrr.core.scaling import orthonormalizer
from penrrr.core.threads import workers
from penrrr.errors import InputError
from penrrr.inference.algebra import blocks
from penrrr.inference.cell_likelihood import row_weights
from penrrr.inference.progress import counted
from penrrr.inference.readers import ColumnReader, CombinedColumns
from penrrr.inference.standardized import LARGEST_ARRAY, StandardizedDesign, check_array_size

_TESTED_VARIANCE = 0.9  # of a set's columns, which the components that are tested must hold
_LEAST_SINGULAR_VALUE = 1e-6  # of a set's largest; any less is rounding error
_CHUNK_ENTRIES = 4_000_000  # so many correlations are formed at a time
_LEAST_CHUNK_TERMS = 16  # since fewer take as long a pass
_HELD_ENTRIES = 20_000_000
_MOST_PRODUCTS = 2e13  # the selected terms, times the numbers in X: some minutes


class _Combination(NamedTuple):
    """New columns, made of some of X's."""

    columns: np.ndarray
    loadings: np.ndarray  # the new ones × those


def check_correlation(value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"correlation must lie between 0 and 1, such as 0.8; got {value!r}.")
    return float(value)


def design_for_correlations(data: Data) -> StandardizedDesign:
    """The design, held whole only if it is small: a few terms' correlations take one pass."""
    return StandardizedDesign(data, is_held=math.prod(data.X.shape) <= _HELD_ENTRIES)


class TermCorrelations:
    """The correlations between terms, net of the covariates.

    For terms of several columns it is the root mean square of their canonical correlations.
    """

    def __init__(self, data: Data, design: StandardizedDesign, bar: Any = None) -> None:
        self._bar = bar
        layout = data.layout
        self._grouping = layout
        self._weights = row_weights(data) / data.n
        # Each term's columns are made orthonormal, with columns of zeros beyond its rank.
        self._ranks = np.ones(layout.n_groups)
        transforms = {}
        for term in layout.wide_groups:
            block = design.columns(layout.span(term))
            T = orthonormalizer(block.T @ (block * self._weights))
            m, rank = T.shape
            transforms[term] = np.pad(T, [(0, 0), (0, m - rank)])
            self._ranks[term] = max(rank, 1)
        self._reader: ColumnReader = design
        if transforms:
            one = np.ones((1, 1))
            diagonal = [transforms.get(term, one) for term in range(layout.n_groups)]
            self._reader = CombinedColumns(design, sparse.csc_array(sparse.block_diag(diagonal)))

    def between(self, terms: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """terms × others, which are by default all. Only a pair of single columns has a sign."""
        columns, starts = self._grouping.locate(terms)
        weighted = (self._reader.columns(columns) * self._weights).T
        if others is None:
            products = self._reader.left_times(weighted)
            other_starts = self._grouping.starts
            other_ranks = self._ranks
        else:
            other_columns, other_starts = self._grouping.locate(others)
            products = weighted @ self._reader.columns(other_columns)
            other_ranks = self._ranks[others]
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
        longest = max(self._grouping.starts[-1], len(self._weights))
        step = max(_CHUNK_ENTRIES // longest, _LEAST_CHUNK_TERMS)
        parts = [sparse.coo_array((0, self._grouping.n_groups))]
        for some in counted(blocks(len(terms), 1, step), self._bar):
            values = self.between(terms[some])
            parts.append(sparse.coo_array(np.where(np.abs(values) > least, values, 0.0)))
            n_stored = sum(part.nnz for part in parts)
            check_array_size(3 * n_stored, "So low a correlation")  # a value, a row and a column
        return sparse.vstack(parts, "coo")

    def sets(self, least: float, around: np.ndarray | None = None) -> list[np.ndarray]:
        """The terms in sets, within each of which every correlation exceeds `least` in size.

        A term stays alone unless it is so correlated with one of `around`, by default all.
        """
        count = self._grouping.n_groups
        if around is None:
            around = np.arange(count)
        high = self.above(around, least)
        graph = sparse.coo_array((high.data, (around[high.row], high.col)), shape=(count, count))
        _, component = connected_components(graph, directed=False)
        sets = []
        for linked in _positions_by_label(component):
            sets += self._complete_linkage(linked, least)
        return sorted(sets, key=lambda terms: terms[0])

    def _complete_linkage(self, terms: np.ndarray, least: float) -> list[np.ndarray]:
        """Split terms that a chain of high correlations links into sets in which all are high."""
        if len(terms) == 1:
            return [terms]
        check_array_size(len(terms) * max(len(terms), len(self._weights)), "So low a correlation")
        distances = squareform(1 - np.abs(self.between(terms, terms)), checks=False)
        tree = hierarchy.linkage(distances, "complete")
        labels = hierarchy.fcluster(tree, 1 - least, "distance")
        return [terms[positions] for positions in _positions_by_label(labels)]


def _positions_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """For each distinct label, the positions that have it."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def regroup(
    design: StandardizedDesign, grouping: Grouping, sets: list[np.ndarray]
) -> tuple[ColumnReader, Grouping]:
    """Columns with X's span that have a group for each set of terms, and their grouping.

    A set's group has its leading principal components, so that near twins cost one degree of
    freedom. The other components follow all the sets, each as a group, to be adjusted for.
    """
    tested = []
    minor = []
    for terms in sets:
        columns = grouping.columns(terms)
        if len(terms) == 1:
            tested.append(_Combination(columns, np.eye(len(columns))))
            continue
        _, singular_values, right = np.linalg.svd(design.columns(columns), full_matrices=False)
        variances = singular_values**2
        n_enough = 1 + np.searchsorted(np.cumsum(variances), _TESTED_VARIANCE * np.sum(variances))
        n_tested = max(n_enough, grouping.widths[terms].max())
        loadings = right[singular_values > _LEAST_SINGULAR_VALUE * singular_values[0]]
        tested.append(_Combination(columns, loadings[:n_tested]))
        minor += [_Combination(columns, each[None]) for each in loadings[n_tested:]]

    groups = tested + minor
    new_columns = [(group.columns, each) for group in groups for each in group.loadings]
    rows, values = zip(*new_columns)
    entries = np.concatenate(values), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    T = sparse.csc_array(entries, shape=(grouping.starts[-1], len(rows)))
    starts = np.cumsum([0, *(len(group.loadings) for group in groups)])
    return CombinedColumns(design, T), Grouping(starts)


def proxies(data: Data, importance: np.ndarray, names: list[Any], least: float) -> pd.DataFrame:
    """A row for each selected term and dropped term whose correlation exceeds `least` in size."""
    least = check_correlation(least)
    selected = np.argsort(-importance, kind="stable")[: np.count_nonzero(importance)]
    if len(selected) == len(importance):  # no term was dropped
        selected = selected[:0]
    n_entries = math.prod(data.X.shape)
    if n_entries > LARGEST_ARRAY and len(selected) * n_entries > _MOST_PRODUCTS:
        raise InputError(
            f"On data this large, proxies() takes at most {int(_MOST_PRODUCTS / n_entries):,} "
            f"selected terms, and this fit has {len(selected):,}. The leading ones' proxies are "
            "in .terms; or ask a shorter list, from at(n_selected=)."
        )
    with workers(1, None) as team:
        high = TermCorrelations(data, design_for_correlations(data), team.bar).above(
            selected, least
        )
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
