"""A series cut into runs of rows that are nearly independent of one another."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import fft

from penrrr.core.data import Data
from penrrr.dependence.breaks import is_in_classes, subjects, to_breaks
from penrrr.dependence.look import (
    LEADING,
    Serial,
    glance,
    is_wide_series,
    serial_parts,
    some_stretches,
    unit_columns,
)

_FADED = 0.02  # the r_k at which rows no longer count as related
_FEWEST_RUNS = 8
_STRETCHES = 4  # that are read of a long series
_DRIFTING = 0.8  # r₁ of a series whose related rows make up a tenth of it


class Runs(NamedTuple):
    """`run` is each row's, in the order of time. Rows within `gap` of each other are related."""

    kind: Literal["series", "drift", "subjects", "classes"]
    run: np.ndarray
    gap: int = 0


def _autocorrelations(Z: np.ndarray) -> np.ndarray:
    """Of each column of mean 0 and norm 1, from lag 1. The last row is 0."""
    size = fft.next_fast_len(2 * len(Z), real=True)
    found = fft.irfft(np.abs(fft.rfft(Z, size, axis=0)) ** 2, size, axis=0)[1 : len(Z) + 1]
    found[-1] = 0.0
    return found


def effective_rows(M: np.ndarray) -> np.ndarray:
    """For each column of a series, how many independent rows would tell as much of its mean."""
    correlations = _autocorrelations(unit_columns(M))
    related = np.logical_and.accumulate(correlations > _FADED, axis=0)
    return len(M) / (1 + 2 * np.sum(correlations, axis=0, where=related))


def _products(serial: Serial) -> np.ndarray:
    """r_k, the autocorrelation of x·e, for k from 1 until it has faded.

    For independent series it is the product of theirs, which is the steadier estimate. It is more
    where both change at the same rows, as they do between subjects.
    """
    X, E = (Z[:, :LEADING] for Z in serial)
    scores = unit_columns((X[:, :, None] * E[:, None, :]).reshape(len(X), -1))
    of_x, of_e, of_both = (_autocorrelations(Z).mean(axis=1) for Z in (X, E, scores))
    r = np.maximum(of_x * of_e, of_both)
    return r[: max(int(np.argmax(r < _FADED)), 1)].clip(_FADED)


def _starts(n: int, r: np.ndarray, slack: float) -> np.ndarray:
    """The first row of each run after the first.

    Runs of length L miss a share 2τ / L of an estimate's variance, but many give more power. The
    count is about the most at which the tests held their level in simulations.
    """
    tau = (np.arange(1, len(r) + 1) @ r) / (1 + 2 * r.sum())
    count = max(min(2 * (n / tau) ** 0.4, n / 2), _FEWEST_RUNS) * slack
    count = min(round(count), n)
    return np.arange(1, count) * n // count


def _slack(responses: int, wide: bool) -> float:
    """How many runs the tests can afford, as a multiple of the usual number.

    Those over several responses are cautious with few runs anyway. In wide data they allow for a
    background of all the terms, which holds most of what the rows of a series share.
    """
    slack = min(0.5 + responses / 8, 1)
    return 2 * slack if wide else slack


def _numbered(n: int, starts: np.ndarray) -> np.ndarray:
    return np.searchsorted(starts, np.arange(n), "right")


def find_runs(data: Data, order: np.ndarray, stated: bool) -> Runs | None:
    """The runs of the rows in this order; None unless they are a series, or `stated` to be one."""
    n, q = len(order), data.Y.shape[1]
    rows = glance(data, order)
    serial = serial_parts(data, rows)
    if len(rows) < n and (stated or serial is not None):  # how far it reaches takes more rows
        size = np.clip(20_000_000 // (data.X.shape[1] + q), 1024, 16384)
        rows = some_stretches(order, _STRETCHES, int(size))
        serial = serial_parts(data, rows)
    if serial is None:
        return Runs("series", _numbered(n, _starts(n, np.array([_FADED]), 1))) if stated else None
    if len(rows) == n and (subject := subjects(serial)) is not None:
        return Runs("subjects", subject)
    r = _products(serial)
    if len(rows) < n and len(r) > len(rows) / _STRETCHES / 2:  # it reaches past what was read
        r = np.linspace(r[0], 0, n // 5)
    starts = _starts(n, r, _slack(q, is_wide_series(data, rows, serial)))
    if len(rows) == n:
        starts = to_breaks(serial.X, starts, len(r))
    if is_in_classes(serial):
        return Runs("classes", _numbered(n, starts))
    # A long reach is underestimated, since the series' own mean has been taken out.
    share = len(r) / n
    gap = round(len(r) * (1 + 5 * share))
    drifts = share > 0.1 and r[0] > _DRIFTING
    return Runs("drift" if drifts else "series", _numbered(n, starts), gap)
