"""The look at the rows' order: are neighbours alike in X, and in what X leaves of Y?

Only the two together make a term look precise, or a held-out row look predictable. A column is
*serial* if its neighbouring values are alike. Arrays have the rows first, in the order of time.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.core.data import Data
from penrrr.core.scaling import ROUNDING
from penrrr.dependence.explained import explaining, is_cyclic, is_sorted, without

LEAST_ROWS = 20  # fewer say too little about their order
_LEVEL = 0.004  # of each test for serial columns
_LAGS = 4  # that the test of the residuals pools
_MATERIAL = 0.05  # Σ r_k: the variance of an estimate is then a tenth larger than it seems
_KEPT = 64  # serial columns, of X and of the residuals
LEADING = 8  # of them, whose autocorrelations stand for all
_SPARSE_COLUMNS = 1000  # the fullest, of a sparse X
_WILD = 0.01  # the share of each response's values that is clipped, at either end


class Serial(NamedTuple):
    """The serial columns, the strongest first. They have mean 0 and norm 1."""

    X: np.ndarray
    residuals: np.ndarray


def some_stretches(order: np.ndarray, count: int, rows: int) -> np.ndarray:
    """`count` stretches that are spread evenly over the rows, with so many rows in all."""
    if len(order) <= rows:
        return order
    length = rows // count
    starts = np.linspace(0, len(order) - length, count).astype(int)
    return order[(starts[:, None] + np.arange(length)).ravel()]


def unit_columns(M: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and norm 1, or of zeros where they are constant."""
    M = M - M[0]  # so that a constant leaves no rounding error
    M -= M.mean(axis=0)
    norms = np.sqrt(np.einsum("ij,ij->j", M, M))
    M /= np.where(norms > 0, norms, np.inf)
    return M


def autocorrelation(Z: np.ndarray, lag: int = 1) -> float:
    """The mean over columns of mean 0 and norm 1."""
    return float(np.vdot(Z[lag:], Z[:-lag]) / Z.shape[1])


def _predictors(data: Data, rows: np.ndarray) -> np.ndarray:
    return data.X.dense_sample(rows, _SPARSE_COLUMNS)


def _responses(data: Data, rows: np.ndarray) -> np.ndarray:
    """On the scale where the terms add up, with NaN where they are missing."""
    Y, likelihood = data.Y[rows], data.layout.likelihood
    if data.layout.is_least_squares:
        return Y
    low, high = likelihood.limits
    # A link is infinite at the ends of its range, so values there move a third of the way in.
    lowest = np.min(Y, axis=0, where=low < Y, initial=1e300)
    highest = np.max(Y, axis=0, where=high > Y, initial=0.0)
    Y = np.where(low >= Y, lowest / 3, Y)
    Y = np.where(high <= Y, (highest + 2) / 3, Y)
    return likelihood.link(np.where(low + ROUNDING**2 > Y, ROUNDING**2, Y).T).T


def _tamed(Y: np.ndarray) -> np.ndarray:
    """Without gaps, and without wild values that would drown the rest."""
    seen = ~np.isnan(Y)
    if not seen.all():
        means = np.sum(Y, axis=0, where=seen) / np.maximum(seen.sum(axis=0), 1)
        Y = np.where(seen, Y, means)
    ordered, cut = np.sort(Y, axis=0), int(_WILD * len(Y)) + 1
    low, high = ordered[cut], ordered[-1 - cut]
    return np.clip(Y, 2 * low - high, 2 * high - low)


def _positive(products: np.ndarray) -> np.ndarray:
    """The columns whose sum is clearly positive, and those nearly as large; the largest first.

    If none is, but together they are, it is all of them. Each sum is judged against its own
    terms, which holds for skewed and uneven noise.
    """
    sums = products.sum(axis=0)
    errors = np.sqrt(np.einsum("ij,ij->j", products, products))
    clear = sums > -special.ndtri(_LEVEL / len(sums)) * errors + ROUNDING
    if clear.any():
        found = np.flatnonzero(clear | (sums > sums[clear].max() / 2))
        return found[np.argsort(-sums[found], kind="stable")][:_KEPT]
    together = products.sum(axis=1)
    if together.sum() > -special.ndtri(_LEVEL) * np.linalg.norm(together) + ROUNDING:
        varying = np.flatnonzero(errors > 0)
        return varying[:: len(varying) // _KEPT + 1]
    return np.zeros(0, int)


def _serial_columns(Z: np.ndarray) -> np.ndarray:
    """Those whose neighbours are alike; or failing that opposed, as differences are."""
    products = Z[1:] * Z[:-1]
    products += np.where(Z[0] != 0, 1 / len(Z) ** 2, 0.0)  # what centring took, unless constant
    alike = _positive(products)
    return alike if len(alike) else _positive(-products)


def _times_past(E: np.ndarray, X: np.ndarray, Q: np.ndarray) -> np.ndarray:
    """Each residual times its last few, weighted by X's autocorrelations. A column sums to Σ r_k.

    E was fitted on the basis Q, which makes even independent residuals opposed to their
    neighbours, by the hat matrix's entry for the two. That much is added back.
    """
    past, hat = np.zeros(E.shape), np.zeros(len(E))
    for k in range(1, _LAGS + 1):
        weight = autocorrelation(X, k)
        past[k:] += weight * E[:-k]
        hat[k:] += weight * np.einsum("ij,ij->i", Q[k:], Q[:-k])
    leverage = np.minimum(np.einsum("ij,ij->i", Q, Q), 0.9)
    variances = E**2 / (1 - leverage)[:, None]
    return E * past + variances * hat[:, None]


def serial_parts(data: Data, rows: np.ndarray) -> Serial | None:
    """The serial columns of X and of the residuals on these rows, if both have any."""
    if len(rows) < LEAST_ROWS:
        return None
    X = _predictors(data, rows)
    Z = unit_columns(X)
    serial = _serial_columns(Z)
    if not len(serial):
        return None
    Y, U = _responses(data, rows), data.U[rows]
    keys = Y[:, is_sorted(Y) | is_cyclic(Y)]
    if data.offset is not None:
        Y = Y - data.offset[rows]
        U = np.column_stack([U, data.offset[rows].mean(axis=1)])
    if keys.size:  # sorting makes a response serial, so X alone can tell a series
        left = without(explaining(X, Z, serial, U, _tamed(keys)), Z)
        serial = _positive(left[1:] * left[:-1])
        return Serial(Z[:, serial], left[:, serial]) if len(serial) else None
    Q = explaining(X, Z, serial, U, None)
    E = without(Q, unit_columns(_tamed(Y)))
    products = _times_past(E, Z[:, serial[:LEADING]], Q)
    responses = _positive(products)
    if not len(responses) or products[:, responses].sum(axis=0).mean() < _MATERIAL:
        return None
    return Serial(Z[:, serial], E[:, responses])


def is_wide_series(data: Data, rows: np.ndarray, serial: Serial) -> bool:
    """Whether X has more columns than rows, and most are serial."""
    if data.X.shape[1] < data.n:
        return False
    Z = unit_columns(_predictors(data, rows))
    leading = autocorrelation(serial.X)
    return autocorrelation(Z) * leading > leading**2 / 2  # of the same sign, and half as large


def glance(data: Data, order: np.ndarray) -> np.ndarray:
    """The few stretches of rows that decide whether they are a series."""
    width = data.X.shape[1] + data.Y.shape[1]
    size = min(np.clip(len(order) // 10, 512, 1024), max(500_000 // width, 128))
    return some_stretches(order, 8, int(size))


def looks_serial(data: Data, order: np.ndarray) -> bool:
    """Whether the rows, taken in this order, are a series."""
    return serial_parts(data, glance(data, order)) is not None
