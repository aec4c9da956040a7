"""The ways in which a permutation test rearranges residuals, and keeps their dependence."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft

from penrrr.core.data import Data
from penrrr.errors import InputError
from penrrr.inference.clusters import Clusters

_NEARLY_ALL = 0.95  # with so many clusters per row, as a few copies give, rows count as unrelated


class Scheme(ABC):
    """One way to rearrange the rows at random."""

    #: Whether each residual first gets back the variance that its leverage took from it.
    corrects_leverage = True

    @abstractmethod
    def rearrange(self, residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One random rearrangement of q × n × any residuals."""


@dataclass(frozen=True)
class SignFlips(Scheme):
    """A random sign for each cluster."""

    cluster_of_row: np.ndarray

    def rearrange(self, residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        signs = rng.choice([-1.0, 1.0], len(self.cluster_of_row))
        return residuals * signs[self.cluster_of_row, None]


@dataclass(frozen=True)
class CosineSignFlips(Scheme):
    """A random sign for each cosine coefficient of a series.

    Those are nearly independent, even in a random walk.
    """

    rows_in_time: np.ndarray  # from the first to the last

    def rearrange(self, residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        signs = rng.choice([-1.0, 1.0], len(self.rows_in_time))
        coefficients = fft.dct(residuals[:, self.rows_in_time], axis=1, norm="ortho")
        flipped = np.empty_like(residuals)
        flipped[:, self.rows_in_time] = fft.idct(
            coefficients * signs[:, None], axis=1, norm="ortho"
        )
        return flipped


@dataclass(frozen=True)
class StratifiedPermutations(Scheme):
    """A random order of the rows within each stratum."""

    strata: np.ndarray  # the number of each row's stratum, from 0
    corrects_leverage = False

    def rearrange(self, residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n = len(self.strata)
        by_stratum = np.argsort(self.strata, kind="stable")
        by_stratum_shuffled = np.lexsort([rng.random(n), self.strata])
        order = np.empty(n, int)
        order[by_stratum] = by_stratum_shuffled
        return residuals[:, order]


class ChosenSchemes(NamedTuple):
    """The schemes under which a test is made. The largest of their p-values counts."""

    schemes: list[Scheme]
    description: str


def choose_schemes(data: Data, clusters: Clusters, strata: np.ndarray | None) -> ChosenSchemes:
    """The schemes for these rows. `strata` has the user's label for each.

    Signs for runs cut a series, and over many pairs what that loses adds up. Signs for cosine waves
    keep it whole, but smear out breaks and uneven variance. So a series gets both.
    """
    if strata is not None:
        scheme = StratifiedPermutations(_numbered_strata(data, clusters, strata))
        return ChosenSchemes([scheme], "permutations within strata")
    sign_flips = SignFlips(clusters.index)
    if data.series is None or data.series.is_sorted_by_class:
        return ChosenSchemes([sign_flips], "sign flips")
    both = [sign_flips, CosineSignFlips(data.series.rows())]
    return ChosenSchemes(both, "sign flips of runs, and as many of cosine waves")


def _numbered_strata(data: Data, clusters: Clusters, strata: np.ndarray) -> np.ndarray:
    """The number of each row's stratum. Strata that cannot be permuted within are refused."""
    numbers, labels = pd.factorize(strata)
    if (numbers < 0).any():
        raise InputError(f"strata has no label for {np.sum(numbers < 0):,} of the rows used.")
    if len(labels) == data.n:
        raise InputError("Each of the strata has one row, so there is nothing to permute.")
    is_sorted_by_class = data.series is not None and data.series.is_sorted_by_class
    rows_are_related = clusters.count < _NEARLY_ALL * data.n and not is_sorted_by_class
    if rows_are_related and len(set(zip(numbers, clusters.index))) > len(labels):
        raise InputError(
            "Permuting within these strata would mix rows of different groups, or runs. Leave "
            "strata out, and the residuals of each get a random sign. If you gave no groups, and "
            "the strata are all that relates the rows, fit with time=False."
        )
    return numbers
