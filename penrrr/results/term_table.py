"""`Results.terms`: all that is known of each term, in the order of the ranking."""

from typing import Any

import numpy as np
import pandas as pd

from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.record import FitRecord
from penrrr.results import coefficient_tables
from penrrr.results.fit_cache import FitCache
from penrrr.results.stand_ins import stand_ins
from penrrr.results.term_tests import automatic_tests
from penrrr.results.tuning_tables import curve_has_path, importance_path

_MOST_RESPONSES = 3  # that are named for a term
_MOST_STAND_INS = 5

# Responses and stand-ins are found for at least so many terms, and for as many more as can be had
# within these bounds.
_LEAST_TERMS = 50
_MOST_COEFFICIENTS = 5_000_000
_MOST_CORRELATIONS = 5_000_000
_MOST_MULTIPLICATIONS = 2_000_000_000


def term_table(record: FitRecord, cache: FitCache) -> pd.DataFrame:
    """See `Results.terms`."""
    ranking = record.ranking
    tests = automatic_tests(record, cache).tests
    if tests is None:
        tests = np.full((len(ranking), len(TERM_COLUMNS)), np.nan)
    columns = {
        "entry": pd.array(_entries(record, cache)[ranking], "Int64"),
        "importance": record.fit.importance[ranking],
        "pvalue": tests[ranking, TERM_COLUMNS.index("pvalue")],
        "qvalue": tests[ranking, TERM_COLUMNS.index("qvalue")],
        "responses": _column_of_lists(record, _leading_responses(record)),
        "proxies": _column_of_lists(record, _leading_stand_ins(record)),
    }
    return pd.DataFrame(columns, pd.Index(record.term_names(ranking), tupleize_cols=False))


def _entries(record: FitRecord, cache: FitCache) -> np.ndarray:
    """Each term's place in the order of entry, from 1; NaN if it is not seen to enter."""
    outcome = record.outcome
    entries = np.full(len(record.design.terms), np.nan)
    if outcome.order is not None:
        entries[outcome.order] = np.arange(len(outcome.order)) + 1
    elif _has_path_of_entries(record):
        path = importance_path(record, cache)
        is_in = path.values[path.lams > 0] > 0
        seen = is_in.any(axis=0)
        if seen.any():
            steps = is_in[:, seen].argmax(axis=0)
            entries[path.terms[seen]] = np.searchsorted(np.sort(steps), steps) + 1
    return entries


def _has_path_of_entries(record: FitRecord) -> bool:
    """Whether the fit's path is at hand; or is that of a short list, and so quick to find."""
    candidate = record.fit.candidate
    if candidate.penalty is None:
        return False
    is_saved = record.row_summary is not None and record.row_summary.path is not None
    can_trace = candidate.is_short_list and record.source is not None
    return is_saved or can_trace or curve_has_path(record.outcome)


def _column_of_lists(record: FitRecord, lists: list[list[Any]]) -> np.ndarray:
    """The leading terms' lists; None for the other selected terms, and [] for the dropped ones."""
    column = np.full(len(record.design.terms), None, object)
    for place, names in enumerate(lists):
        column[place] = names
    for place in range(len(record.selected_terms), len(column)):
        column[place] = []
    return column


def _leading_responses(record: FitRecord) -> list[list[Any]]:
    """For the leading terms, the responses with the largest coefficients on the fit's scale."""
    names = list(record.design.responses)
    n_columns = record.layout.widths[record.ranked_terms].cumsum()
    count = max(np.searchsorted(n_columns * len(names), _MOST_COEFFICIENTS), _LEAST_TERMS)
    terms = record.ranked_terms[:count]
    if not len(terms):
        return []
    squares = (coefficient_tables.rows_of(record, terms).to_numpy() / record.fit.y_scale) ** 2
    sizes = np.add.reduceat(squares, record.layout.locate(terms).starts[:-1], axis=0)
    most = min(_MOST_RESPONSES, len(names))
    largest = np.argpartition(-sizes, most - 1, axis=1)[:, :most]
    order = np.argsort(-np.take_along_axis(sizes, largest, axis=1), axis=1, kind="stable")
    largest = np.take_along_axis(largest, order, axis=1)
    has_slopes = record.has_slopes
    return [[names[k] for k in row if has_slopes[k]] for row in largest.tolist()]


def _leading_stand_ins(record: FitRecord) -> list[list[Any]]:
    p = len(record.design.columns)
    affordable = min(_MOST_CORRELATIONS // p, _MOST_MULTIPLICATIONS // (record.fit.nobs * p))
    found = stand_ins(record, max(affordable, _LEAST_TERMS))
    return [record.term_names(terms[:_MOST_STAND_INS]) for terms in found]
