"""Terms that could take a selected term's place, and twins that hide one from its test."""

import numpy as np
from scipy import sparse, special

from penrrr.core.data import Data
from penrrr.errors import InputError
from penrrr.inference.algebra import TINY, orthonormal_basis
from penrrr.inference.cell_likelihood import row_weights
from penrrr.inference.correlated import TermCorrelations, design_for_correlations
from penrrr.inference.standardized import as_rows
from penrrr.record import FitRecord, Twins

DISCOVERY_Q = 0.1  # the q-value up to which a term passes its test
_NEAR = 0.8  # the correlation above which one term can stand in for another, as in proxies()
_MOST_TWINS = 50
_LEADING = 5  # terms of the ranking, among which a hidden one is sought
_RELATED = 0.5  # a weaker correlation, which can also cost a term its test
_ADJUSTED_FOR = 10  # it must be strong beside so many leading terms
_MOST_RELATED = 100  # and beside its nearest other correlates, as far as the rows allow
_CLEAR = 0.01  # its p-value then, adjusted for all the terms and responses


class _Neighbours:
    """Some terms' correlations with all the others, where they exceed `least` in size."""

    def __init__(self, record: FitRecord, terms: np.ndarray, least: float) -> None:
        self.data: Data = as_rows(record.require_source("proxies()"))
        self.design = design_for_correlations(self.data)
        self._correlations = TermCorrelations(self.data, self.design)
        self._high = sparse.csr_array(self._correlations.above(terms, least))

    def nearest(self, place: int, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `allowed` terms near the one at this place, nearest first; and the correlations."""
        row = slice(*self._high.indptr[place : place + 2])
        terms = self._high.indices[row]
        correlations = self._high.data[row]
        order = np.argsort(-np.abs(correlations), kind="stable")
        order = order[allowed[terms[order]]]
        return terms[order], correlations[order]

    def one_set(self, terms: np.ndarray) -> np.ndarray:
        """The first term, and each later one that is near all those taken before it."""
        is_near = np.abs(self._correlations.between(terms, terms)) > _NEAR
        taken = [0]
        for place in range(1, len(terms)):
            if is_near[place, taken].all():
                taken.append(place)
        return terms[taken]


def _neighbours(record: FitRecord, terms: np.ndarray, least: float) -> _Neighbours | None:
    """None without the rows, or if their file has changed."""
    try:
        return _Neighbours(record, terms, least)
    except InputError:
        return None


def stand_ins(record: FitRecord, count: int) -> list[np.ndarray]:
    """Those of each of the first `count` selected terms, nearest first; or [] if X is out of reach.

    They are dropped terms. In a ridge on all the terms, they are those later in the ranking.
    """
    terms = record.ranked_terms[:count]
    neighbours = _neighbours(record, terms, _NEAR) if len(terms) else None
    if neighbours is None:
        return []
    places = record.places
    found = []
    for place in range(len(terms)):
        first_allowed = place + 1 if record.fit.candidate.is_dense else len(record.selected_terms)
        found.append(neighbours.nearest(place, places >= first_allowed)[0])
    return found


def hidden_by_twin(record: FitRecord, qvalues: np.ndarray) -> Twins | None:
    """The first leading term that fails its test as its twin does, and is strong without the twin.

    Where a twin passes, the test has told the two apart. Where correlates outside their set take
    the term's strength, a test of the set would fail as well.
    """
    if record.row_summary is not None:
        return record.row_summary.twins
    fails = ~(qvalues <= DISCOVERY_Q)  # as does a term that cannot be tested
    leading = record.ranked_terms[:_LEADING]
    suspects = leading[fails[leading]]
    rsquared = record.outcome.cv_rsquared
    if not len(suspects) or (rsquared is not None and not rsquared.beats_null):
        return None
    neighbours = _neighbours(record, suspects, _RELATED)
    if neighbours is None:
        return None
    for place, term in enumerate(suspects):
        related, correlations = neighbours.nearest(place, np.arange(len(fails)) != term)
        near = related[np.abs(correlations) > _NEAR]
        if not (len(near) and fails[near].all()):
            continue
        near = neighbours.one_set(near[:_MOST_TWINS])
        outside = related[~np.isin(related, near)][: min(_MOST_RELATED, record.fit.nobs // 4)]
        others = np.union1d(record.ranked_terms[:_ADJUSTED_FOR], outside)
        others = np.setdiff1d(others, [term, *near])
        if _is_strong(record, neighbours, term, others):
            return Twins(int(term), int(near[0]), round(float(correlations[0]), 2))
    return None


def _is_strong(record: FitRecord, neighbours: _Neighbours, term: int, others: np.ndarray) -> bool:
    """Whether the term adds clearly to the `others` for some response, by a linear F test."""
    data = neighbours.data
    design = neighbours.design
    if not data.Y.size:  # the sums of Dask data with very many responses
        return False
    sqrt_weights = np.sqrt(row_weights(data))
    adjusted_for = np.hstack([design.U, design.columns(data.layout.columns(others))])
    basis = orthonormal_basis(adjusted_for * sqrt_weights)

    def net(values: np.ndarray) -> np.ndarray:
        weighted = values * sqrt_weights
        return weighted - basis @ (basis.T @ weighted)

    Y = data.targets if record.layout.is_least_squares else data.Y
    residuals = net(np.where(np.isnan(Y), np.nanmean(Y, axis=0), Y))[:, record.has_slopes]
    own = orthonormal_basis(net(design.columns(data.layout.span(term))))
    free_rows = record.fit.nobs - basis.shape[1] - own.shape[1]
    if free_rows < 1 or not own.size:
        return False
    shares = np.sum((own.T @ residuals) ** 2, axis=0) / (np.sum(residuals**2, axis=0) + TINY)
    pvalue = special.betainc(free_rows / 2, own.shape[1] / 2, max(1 - shares.max(), 0.0))
    return bool(pvalue * len(shares) * data.layout.n_groups < _CLEAR)


def note_on_twins(record: FitRecord, qvalues: np.ndarray) -> str:
    """A pointer to the tests of sets, if a twin hides a strong term; or else ""."""
    twins = hidden_by_twin(record, qvalues)
    if twins is None:
        return ""
    term, twin = record.term_names(np.array([twins.term, twins.twin]))
    return (
        f"{term} is a strong term, but its test cannot tell it from {twin} (correlation "
        f"{twins.correlation:.2f}). infer(correlation={_NEAR}) tests such terms together."
    )
