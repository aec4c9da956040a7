"""A series cut into runs of rows that are nearly independent of one another.

r holds r_k for k = 1, 2, …: the autocorrelation of a predictor times a residual. It ends at the
last lag at which rows are related.
"""

from typing import Literal, NamedTuple

import numpy as np

from penrrr.core.data import Data
from penrrr.dependence.autocorrelation import (
    NEGLIGIBLE_AUTOCORRELATION,
    autocorrelation_functions,
    mean_autocorrelation,
    unit_columns,
)
from penrrr.dependence.change_points import (
    find_subjects,
    is_correlated_across,
    is_in_classes,
    move_to_change_points,
)
from penrrr.dependence.detection import (
    LEADING_COLUMNS,
    Autocorrelated,
    even_stretches,
    find_autocorrelated,
    rows_to_test,
)

# The rows from which r is estimated. Its long lags need more of them than the first test did.
_READ_STRETCHES = 4
_MOST_READ_ENTRIES = 20_000_000  # of X and Y, which bounds the memory
_FEWEST_READ_ROWS = 1024
_MOST_READ_ROWS = 16384
_ROWS_PER_ASSUMED_LAG = 5  # if r outruns those stretches, it is taken to last n / 5 lags

# There are 2(n / τ)^0.4 runs: about the most at which the tests held their level in simulations.
_RUNS_MULTIPLIER = 2
_RUNS_EXPONENT = 0.4
_FEWEST_RUNS = 8

# Centring a short series lowers its autocorrelations, so that r ends too soon. The gap is widened
# by this multiple of the share of the rows that r spans.
_GAP_WIDENING = 5

# A series drifts if r spans more than this share of it, and r₁ is above this.
_DRIFT_SHARE = 0.1
_DRIFT_AUTOCORRELATION = 0.8


class Runs(NamedTuple):
    """Rows in the order of time, cut into runs."""

    kind: Literal["series", "drift", "subjects", "classes"]
    run: np.ndarray  # each row's run, numbered from 0
    gap: int = 0  # rows that are at most so far apart are related
    detected: Autocorrelated | None = None  # what the test for a series found, if anything


def find_runs(data: Data, order: np.ndarray, stated: bool) -> Runs | None:
    """The runs of the rows in this order; None unless they are a series, or `stated` to be one."""
    n = len(order)
    tested_rows = rows_to_test(data, order)
    detected = find_autocorrelated(data, tested_rows)
    if detected is None and not stated:
        return None

    columns = detected
    if len(tested_rows) < n:
        columns = find_autocorrelated(data, _rows_to_read(data, order))
    if columns is not None:
        return _cut_into_runs(data, n, columns)._replace(detected=detected)
    if not stated:
        return None
    starts = _even_starts(n, np.array([NEGLIGIBLE_AUTOCORRELATION]), allowance=1)
    return Runs("series", _run_numbers(n, starts), detected=detected)


def continues_across_labels(runs: Runs, labels: np.ndarray) -> bool:
    """Whether the series goes on where the label changes. Each row of the data has a label."""
    if runs.detected is None:
        return False
    label_changes = np.diff(labels[runs.detected.rows]) != 0
    return is_correlated_across(runs.detected.residuals, label_changes)


def _rows_to_read(data: Data, order: np.ndarray) -> np.ndarray:
    """The long stretches of the ordered rows from which r is estimated."""
    width = data.X.shape[1] + data.Y.shape[1]
    most_rows = np.clip(_MOST_READ_ENTRIES // width, _FEWEST_READ_ROWS, _MOST_READ_ROWS)
    return even_stretches(order, _READ_STRETCHES, int(most_rows))


def _cut_into_runs(data: Data, n: int, columns: Autocorrelated) -> Runs:
    """The runs of a series of n rows, given its autocorrelated columns on some or all of them."""
    has_all_rows = len(columns.rows) == n
    if has_all_rows:
        subject = find_subjects(columns)
        if subject is not None:
            return Runs("subjects", subject)

    r = _estimate_r(columns)
    stretch_length = len(columns.rows) / _READ_STRETCHES
    if not has_all_rows and len(r) > stretch_length / 2:
        r = np.linspace(r[0], 0, n // _ROWS_PER_ASSUMED_LAG)

    starts = _even_starts(n, r, _run_allowance(data, columns))
    if has_all_rows:
        starts = move_to_change_points(columns.X, starts, len(r))
    run = _run_numbers(n, starts)
    if is_in_classes(columns):
        return Runs("classes", run)

    related_share = len(r) / n
    gap = round(len(r) * (1 + _GAP_WIDENING * related_share))
    if related_share > _DRIFT_SHARE and r[0] > _DRIFT_AUTOCORRELATION:
        return Runs("drift", run, gap)
    return Runs("series", run, gap)


def _estimate_r(columns: Autocorrelated) -> np.ndarray:
    """r_k, the autocorrelation of x·e, from k = 1 until it is negligible.

    For independent series it is the product of theirs, which is the steadier estimate. It is more
    where both change at the same rows, as they do between subjects.
    """
    X = columns.X[:, :LEADING_COLUMNS]
    E = columns.residuals[:, :LEADING_COLUMNS]
    every_product = (X[:, :, None] * E[:, None, :]).reshape(len(X), -1)
    of_x = autocorrelation_functions(X).mean(axis=1)
    of_e = autocorrelation_functions(E).mean(axis=1)
    of_products = autocorrelation_functions(unit_columns(every_product)).mean(axis=1)
    r = np.maximum(of_x * of_e, of_products)
    first_negligible = int(np.argmax(r < NEGLIGIBLE_AUTOCORRELATION))
    n_lags = max(first_negligible, 1)
    return r[:n_lags].clip(min=NEGLIGIBLE_AUTOCORRELATION)


def _even_starts(n: int, r: np.ndarray, allowance: float) -> np.ndarray:
    """The first row of each run after the first, for `allowance` times the usual number of runs.

    Runs of length L miss a share 2τ / L of an estimate's variance, but many runs give more power.
    """
    lags = np.arange(1, len(r) + 1)
    tau = (lags @ r) / (1 + 2 * r.sum())
    by_formula = _RUNS_MULTIPLIER * (n / tau) ** _RUNS_EXPONENT
    usual = max(min(by_formula, n / 2), _FEWEST_RUNS)
    n_runs = min(round(usual * allowance), n)
    return np.arange(1, n_runs) * n // n_runs


def _run_allowance(data: Data, columns: Autocorrelated) -> float:
    """How many runs the tests can afford, as a multiple of the usual number."""
    # Tests over several responses are cautious with few runs. So this is 5/8 for one response,
    # and rises to 1 for four.
    allowance = min(0.5 + data.Y.shape[1] / 8, 1)
    # In wide data the tests allow for a background of all the terms, which holds most of what the
    # rows of a series share.
    is_wide = data.X.shape[1] >= data.n
    if is_wide and _is_mostly_autocorrelated(columns):
        return 2 * allowance
    return allowance


def _is_mostly_autocorrelated(columns: Autocorrelated) -> bool:
    """Whether X as a whole has over half the autocorrelation of the columns kept, with its sign."""
    of_kept = mean_autocorrelation(columns.X)
    return columns.overall_x_autocorrelation * of_kept > of_kept**2 / 2


def _run_numbers(n: int, starts: np.ndarray) -> np.ndarray:
    """Each of n rows' run, given the first row of each run after the first."""
    return np.searchsorted(starts, np.arange(n), "right")
