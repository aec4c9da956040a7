"""The ways in which a permutation test rearranges residuals, and keeps their dependence."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import fft

from penrrr.core.data import Data
from penrrr.errors import InputError
from penrrr.inference.study import units

#: Rearranges the rows of q × n × anything, in the same way at each call.
Shuffle = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Scheme:
    """Signs for whole clusters; permutations within `strata`; or signs for a series' waves."""

    clusters: np.ndarray
    strata: np.ndarray | None = None
    in_time: np.ndarray | None = None  # the rows of a series, from first to last

    def draw(self, rng: np.random.Generator) -> Shuffle:
        n = len(self.clusters)
        if self.strata is not None:
            order = np.empty(n, int)
            order[np.argsort(self.strata, kind="stable")] = np.lexsort([rng.random(n), self.strata])
            return lambda M: M[:, order]
        signs = rng.choice([-1.0, 1.0], n)
        if (rows := self.in_time) is not None:
            return lambda M: _flip_waves(M, rows, signs)
        return lambda M: M * signs[self.clusters, None]


def _flip_waves(M: np.ndarray, in_time: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """A series' cosine coefficients are nearly independent, even those of a random walk."""
    waves = fft.dct(M[:, in_time], axis=1, norm="ortho")
    flipped = np.empty_like(M)
    flipped[:, in_time] = fft.idct(waves * signs[:, None], axis=1, norm="ortho")
    return flipped


def schemes(data: Data, strata: np.ndarray | None) -> tuple[list[Scheme], str]:
    """The schemes whose largest p-value counts, and their name.

    Signs for runs cut a series, and over many pairs what that loses adds up. Signs for waves
    keep it whole, but smear out breaks and uneven variance. So a series gets both.
    """
    clusters, count = units(data)
    # Runs without a gap are those of a frame that is sorted by its classes.
    series = data.series if data.series is not None and data.series.gap > 0 else None
    if strata is None and series is not None:
        both = [Scheme(clusters), Scheme(clusters, in_time=series.rows())]
        return both, "sign flips of runs, and as many of cosine waves"
    if strata is None:
        return [Scheme(clusters)], "sign flips"
    codes, labels = pd.factorize(strata)
    if (codes < 0).any():
        raise InputError(f"strata has no label for {np.sum(codes < 0):,} of the rows used.")
    if len(labels) == data.n:
        raise InputError("Each of the strata has one row, so there is nothing to permute.")
    related = count < 0.95 * data.n and series is data.series  # a few copies do no harm
    if related and len(set(zip(codes, clusters))) > len(labels):
        raise InputError(
            "Permuting within these strata would mix rows of different groups, or runs. Leave "
            "strata out, and the residuals of each get a random sign. If you gave no groups, and "
            "the strata are all that relates the rows, fit with time=False."
        )
    return [Scheme(clusters, codes)], "permutations within strata"
