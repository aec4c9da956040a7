"""Terms that the data can hardly tell apart."""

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
from penrrr.inference import cells
from penrrr.inference.working import Predictors, basis, check_size

_TESTED_VARIANCE = 0.9  # of a set's columns, which the components that are tested must hold
_CHUNK = 4_000_000  # correlations at a time


def check_correlation(value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"correlation must lie between 0 and 1, such as 0.8; got {value!r}.")
    return float(value)


class Correlations:
    """Between terms, net of the covariates.

    For terms of several columns it is the root mean square of their canonical correlations.
    """

    def __init__(self, data: Data, predictors: Predictors) -> None:
        self.layout = layout = data.layout
        self.X = predictors.X * np.sqrt(cells.row_weights(data) / data.n)
        self.ranks = np.ones(len(layout.widths))
        for term in np.flatnonzero(layout.widths > 1):
            own = self.X[:, layout.starts[term] : layout.starts[term + 1]]
            Q = basis(own)
            own[:], self.ranks[term] = 0.0, max(Q.shape[1], 1)
            own[:, : Q.shape[1]] = Q

    def between(self, terms: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """terms × others, by default all. Only a pair of single columns has a sign."""
        layout, (columns, starts) = self.layout, self.layout.locate(terms)
        X, ends = self.X, layout.starts
        if others is not None:
            theirs, ends = layout.locate(others)
            X = X[:, theirs]
        products = self.X[:, columns].T @ X
        if products.shape == (len(starts) - 1, len(ends) - 1):
            return products.clip(-1, 1)
        squares = np.add.reduceat(np.add.reduceat(products**2, starts[:-1]), ends[:-1], axis=1)
        ranks = np.minimum.outer(self.ranks[terms], self.ranks[... if others is None else others])
        single = np.outer(np.diff(starts) == 1, np.diff(ends) == 1)
        signed = products[np.ix_(starts[:-1], ends[:-1])]
        return np.where(single, signed, np.sqrt(squares / ranks)).clip(-1, 1)

    def above(self, terms: np.ndarray, least: float) -> sparse.coo_array:
        """Those of these terms' correlations with all the terms whose size exceeds `least`."""
        step = max(_CHUNK // self.X.shape[1], 1)
        parts = [sparse.coo_array((0, len(self.ranks)))]
        for first in range(0, len(terms), step):
            values = self.between(terms[first : first + step])
            parts.append(sparse.coo_array(values * (np.abs(values) > least)))
            check_size(3 * sum(part.nnz for part in parts), "So low a correlation")
        return sparse.vstack(parts, "coo")

    def sets(self, least: float) -> list[np.ndarray]:
        """The terms in sets, within each of which every correlation exceeds `least` in size."""
        labels = connected_components(self.above(np.arange(len(self.ranks)), least), False)[1]
        found = []
        for linked in _members(labels):
            if len(linked) == 1:
                found.append(linked)
                continue
            check_size(len(linked) ** 2, "So low a correlation")
            distances = squareform(1 - np.abs(self.between(linked, linked)), checks=False)
            tree = hierarchy.linkage(distances, "complete")
            found += [
                linked[at] for at in _members(hierarchy.fcluster(tree, 1 - least, "distance"))
            ]
        return sorted(found, key=lambda terms: terms[0])


def _members(labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def regroup(X: np.ndarray, layout: Grouping, sets: list[np.ndarray]) -> tuple[np.ndarray, Grouping]:
    """X with a group for each set, and those groups.

    A set's group has its leading principal components, so that near twins cost one degree of
    freedom. The other components follow all the sets, each as a group, to be adjusted for.
    """
    tested, rest = [], []
    for terms in sets:
        own = X[:, layout.columns(terms)]
        if len(terms) > 1:
            left, sizes, _ = np.linalg.svd(own, full_matrices=False)
            enough = 1 + np.searchsorted(np.cumsum(sizes**2), _TESTED_VARIANCE * np.sum(sizes**2))
            count = max(enough, layout.widths[terms].max())
            own = (left * sizes)[:, sizes > 1e-6 * sizes[0]]
            own, minor = own[:, :count], own[:, count:]
            rest += list(minor.T[:, :, None])
        tested.append(own)
    starts = np.cumsum([0, *(part.shape[1] for part in tested + rest)])
    return np.hstack(tested + rest), Grouping(starts)


def proxies(data: Data, importance: np.ndarray, names: list[Any], least: float) -> pd.DataFrame:
    least = check_correlation(least)
    selected = np.argsort(-importance, kind="stable")[: np.count_nonzero(importance)]
    found = Correlations(data, Predictors.of(data, "proxies()")).above(selected, least)
    order = np.lexsort([-np.abs(found.data), found.row])
    order = order[importance[found.col[order]] == 0]
    return pd.DataFrame(
        {
            "term": [names[term] for term in selected[found.row[order]]],
            "proxy": [names[term] for term in found.col[order]],
            "correlation": found.data[order],
        }
    )
