"""The cross-products of [U X] over the rows that each response lacks, for tall data with gaps.

Beside the `Moments` of a Y that is 0 in its gaps, least squares needs nothing else of the rows.
"""

from typing import NamedTuple

import numpy as np

from penrrr.core.data import Data
from penrrr.core.kernels import gaps
from penrrr.core.kernels.jit import Array
from penrrr.core.matrix import ALL
from penrrr.core.split import StandInGaps
from penrrr.core.stores.blocks import slices
from penrrr.core.threads import raise_if_stopped

_STRETCH_ENTRIES = 1_000_000  # of [U X], that are written out at a time
_LEAST_STRETCH_ROWS = 4096


class GapMoments(NamedTuple):
    """Weighted sums over each response's gaps in each block, about the data's own shifts."""

    products: Array  # blocks × q × m × m
    totals: Array  # blocks × q × 3: the number of gaps, Σ w and Σ log w

    def behind(self, blocks: Array, totals: Array, to_coefficients: Array) -> StandInGaps:
        """The gaps of the blocks that are marked, whose rows have these `Moments.totals`."""
        n, weight, _ = totals
        counts, weights, log_weights = self.totals[blocks].sum(axis=0).T
        products = self.products[blocks.argmax()]
        if np.count_nonzero(blocks) > 1:  # a single block needs no copy
            products = np.tensordot(blocks.astype(float), self.products, 1)
        return StandInGaps(
            products,
            to_coefficients / np.sqrt(weight),
            counts=counts.astype(int),
            seen_shares=np.where(counts < n, 1 - weights / weight, 0.0),
            log_weights=log_weights.sum() - counts.sum() * np.log(weight / n),
        )


def sum_gaps(data: Data, block: Array, n_blocks: int) -> GapMoments:
    """The moments of the gaps in each block of rows, where `block` has each row's."""
    q = data.Y.shape[1]
    c = data.U.shape[1]
    m = c + data.X.shape[1]
    products = np.zeros((n_blocks * q, m, m))
    totals = np.zeros((n_blocks * q, 3))
    is_missing = np.isnan(data.Y)
    incomplete = np.flatnonzero(is_missing.any(axis=1))
    for stretch in slices(len(incomplete), max(_STRETCH_ENTRIES // m, _LEAST_STRETCH_ROWS)):
        raise_if_stopped()
        rows = incomplete[stretch]
        w = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        regressors = np.empty((len(rows), m))
        regressors[:, :c] = data.U[rows] - data.u_shift
        regressors[:, c:] = data.X.shifted(rows, ALL, data.x_shift)
        if data.weights is not None:
            regressors *= np.sqrt(w)[:, None]

        # The kernel takes the gaps in sets: one for each response in each block.
        places, responses = np.nonzero(is_missing[rows])
        sets = block[rows][places].astype(np.int64) * q + responses
        counts = np.bincount(sets, minlength=len(products))
        by_set = places[np.argsort(sets.astype(np.min_scalar_type(len(products))), kind="stable")]
        gaps.add_grams(regressors, by_set, np.append(0, np.cumsum(counts)), products)
        totals[:, 0] += counts
        totals[:, 1] += np.bincount(sets, w[places], len(products))
        totals[:, 2] += np.bincount(sets, np.log(w)[places], len(products))
    gaps.mirror_grams(products)
    return GapMoments(products.reshape(n_blocks, q, m, m), totals.reshape(n_blocks, q, 3))
