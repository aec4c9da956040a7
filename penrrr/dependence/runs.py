"""A series cut into runs of rows that are nearly independent of one another."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from penrrr.core.data import Data
from penrrr.dependence.explained import is_sorted
from penrrr.dependence.look import LEADING, Serial, serial_parts, some_stretches

_FADED = 0.02  # the r_k at which rows no longer count as related
_FEWEST_RUNS, _MOST_RUNS = 10, 500
_STRETCHES = 4  # that are read of a long series
_NEARER = 1.25  # how much further apart rows must grow with their distance, in a true series
_DRIFTING = 0.8  # r₁ of a series whose related rows make up a tenth of it


class Runs(NamedTuple):
    """`run` is each row's, in the order of time. Rows within `gap` of each other are related."""

    run: np.ndarray
    gap: int
    drifts: bool


def _autocorrelations(Z: np.ndarray) -> np.ndarray:
    """The columns' mean, from lag 1."""
    size = fft.next_fast_len(2 * len(Z), real=True)
    power = np.abs(fft.rfft(Z[:, :LEADING], size, axis=0)) ** 2
    return fft.irfft(power.mean(axis=1), size)[1 : len(Z)]


def _products(serial: Serial) -> np.ndarray:
    """r_k, the autocorrelation of x·e, for k from 1 until it has faded."""
    of_x, of_e = _autocorrelations(serial.X), _autocorrelations(serial.residuals)
    r = np.append(of_x * of_e, 0.0)
    return r[: max(int(np.argmax(r < _FADED)), 1)].clip(_FADED)


def _is_in_blocks(serial: Serial) -> bool:
    """Whether a row is no nearer to its neighbour than to the rest of a long block.

    So it is in a frame that is sorted by a few classes. New rows will be of those same classes,
    so the folds must not hold out whole ones.
    """
    Z = serial.X[:, ~is_sorted(serial.X)]
    if not Z.size:
        Z = serial.residuals
    lags = 1, max(len(Z) // 30, 2)
    near, far = (np.median(np.sum((Z[k:] - Z[:-k]) ** 2, axis=1)) for k in lags)
    return bool(far <= _NEARER * near)


def _cuts(n: int, count: int, changes: np.ndarray | None) -> np.ndarray:
    """The first row of each run but the first. A cut moves to the largest change nearby."""
    cuts = np.arange(1, count) * n // count
    if changes is None:
        return cuts
    play = n // count // 3
    nearby = cuts[:, None] + np.arange(-play, play + 1)
    return cuts - play + changes[nearby].argmax(axis=1)


def _changes(serial: Serial, width: int) -> np.ndarray:
    """For each row, how far the mean of the next few is from that of the few before."""
    Z = np.hstack(serial)
    sums = np.cumsum(np.pad(Z, [(width + 1, width), (0, 0)]), axis=0)
    steps = sums[2 * width :] - 2 * sums[width:-width] + sums[: -2 * width]
    return np.sum(steps**2, axis=1)


def find_runs(data: Data, order: np.ndarray) -> Runs:
    """The runs of the rows in this order."""
    n, width = len(order), data.X.shape[1] + data.Y.shape[1]
    rows = some_stretches(order, _STRETCHES, int(np.clip(20_000_000 // width, 1024, 16384)))
    serial = serial_parts(data, rows)
    r = np.zeros(0) if serial is None else _products(serial)
    reach = len(r)
    # Runs of this length leave out a tenth of an estimate's variance.
    length = 20 * (np.arange(1, reach + 1) @ r) / (1 + 2 * r.sum())
    if len(rows) < n and reach > len(rows) / _STRETCHES / 2:  # further than was read
        length = reach = n
    count = int(min(max(n / max(length, 2), _FEWEST_RUNS), _MOST_RUNS, n))
    changes = None
    if serial is not None and len(rows) == n:
        changes = _changes(serial, max(min(reach, n // count) // 3, 1))
    run = np.searchsorted(_cuts(n, count, changes), np.arange(n), "right")
    if serial is None or _is_in_blocks(serial):
        return Runs(run, 0, False)
    return Runs(run, reach, bool(r[0] > _DRIFTING and reach > n / 10))
