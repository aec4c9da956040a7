"""A series cut into runs of rows that are nearly independent of one another."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from penrrr.core.data import Data
from penrrr.dependence.explained import is_sorted
from penrrr.dependence.look import LEADING, Serial, serial_parts, some_stretches, unit_columns

_FADED = 0.02  # the r_k at which rows no longer count as related
_FEWEST_RUNS = 8
_RUNS = 1.2  # times √(n / τ): about the most at which the tests held their level in simulations
_FEWEST_SUBJECTS = 10  # fewer blocks are the classes by which a frame was sorted
_APART = 0.75  # the share of the steps' variance that a split in two explains, where X has breaks
_STRETCHES = 4  # that are read of a long series
_NEARER = 1.25  # how much further apart rows must grow with their distance, in a true series
_DRIFTING = 0.8  # r₁ of a series whose related rows make up a tenth of it


class Runs(NamedTuple):
    """`run` is each row's, in the order of time. Rows within `gap` of each other are related."""

    run: np.ndarray
    gap: int
    drifts: bool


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
    """r_k, the autocorrelation of x·e, for k from 1 until it has faded."""
    of_x, of_e = (_autocorrelations(Z[:, :LEADING]).mean(axis=1) for Z in serial)
    r = of_x * of_e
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


def _large_steps(steps: np.ndarray) -> np.ndarray:
    """The steps that form a class of their own, by Otsu's rule. There may be none."""
    n, ordered = len(steps), np.sort(steps)
    small = np.arange(1, n)
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (small * (n - small))
    if between.max() <= _APART * steps.var():
        return np.zeros(n, bool)
    return steps > ordered[between.argmax()]


def _subjects(serial: Serial) -> np.ndarray | None:
    """Each row's subject or sample, if X jumps between them and nothing carries over a jump."""
    X, E = serial
    jumps = _large_steps(np.linalg.norm(np.diff(X, axis=0), axis=1))
    if jumps.sum() + 1 < _FEWEST_SUBJECTS:
        return None
    of_x, of_e = (np.einsum("ij,ij->i", Z[1:], Z[:-1]) for Z in (X, E))
    if of_x[jumps].mean() > 0.3 * of_x[~jumps].mean():
        return None
    if of_e[jumps].sum() > 2 * np.linalg.norm(of_e[jumps]):
        return None
    return np.r_[0, np.cumsum(jumps)]


def _even_runs(n: int, r: np.ndarray) -> np.ndarray:
    """Runs of length L miss a share 2τ / L of an estimate's variance, but many give more power."""
    tau = (np.arange(1, len(r) + 1) @ r) / (1 + 2 * r.sum())
    count = min(_RUNS * np.sqrt(n / tau), n / 2)
    return np.arange(n) * min(max(round(count), _FEWEST_RUNS), n) // n


def find_runs(data: Data, order: np.ndarray) -> Runs:
    """The runs of the rows in this order."""
    n, width = len(order), data.X.shape[1] + data.Y.shape[1]
    rows = some_stretches(order, _STRETCHES, int(np.clip(20_000_000 // width, 1024, 16384)))
    serial = serial_parts(data, rows)
    if serial is None:  # only the user says that they are a series
        return Runs(_even_runs(n, np.array([_FADED])), 0, False)
    if len(rows) == n and (subjects := _subjects(serial)) is not None:
        return Runs(subjects, 0, False)
    r = _products(serial)
    if len(rows) < n and len(r) > len(rows) / _STRETCHES / 2:  # it reaches past what was read
        r = np.linspace(r[0], 0, n // 5)
    if _is_in_blocks(serial):
        return Runs(_even_runs(n, r), 0, False)
    # A long reach is underestimated, since the series' own mean has been taken out.
    share = len(r) / n
    gap = round(len(r) * (1 + 5 * share))
    return Runs(_even_runs(n, r), gap, share > 0.1 and r[0] > _DRIFTING)
