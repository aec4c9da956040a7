"""Rules by which each partition of Dask data finds its rows' folds, without seeing the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from penrrr.dependence import Runs
from penrrr.tuning.folds import check_count
from penrrr.tuning.stretches import count_stretches


class FoldRule(Protocol):
    def labels(self, n: int, given: Any, partition: int) -> np.ndarray:
        """A fold for each of a partition's n rows. `given` has their groups, or cv's column."""


class OneBlock:
    """No folds are needed."""

    def labels(self, n: int, given: Any, partition: int) -> np.ndarray:
        return np.zeros(n, int)


class ByLabel:
    """The user's column has the labels."""

    def labels(self, n: int, given: Any, partition: int) -> np.ndarray:
        return given


@dataclass(frozen=True)
class AtRandom:
    """Each partition is shared out evenly, by random numbers of its own."""

    count: int
    seed: int

    def labels(self, n: int, given: Any, partition: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, partition])
        first = rng.integers(self.count)  # or the first folds would get all the rows left over
        return rng.permutation((np.arange(n) + first) % self.count)


def group_keys(groups: np.ndarray) -> np.ndarray:
    """The same number for a group in every partition, whatever its dtype there."""
    return pd.util.hash_array(groups.astype(float) if groups.dtype.kind in "iufb" else groups)


@dataclass(frozen=True)
class ByGroup:
    """A group may span partitions, so its value decides its fold."""

    count: int
    seed: int
    assigned: dict[int, int]  # each group's fold, by its key; empty if there are too many to list

    @classmethod
    def of(cls, sizes: Mapping[int, int] | None, count: int, seed: int) -> "ByGroup":
        """From the groups' sizes, if known. The largest goes first, to the emptiest fold."""
        if not sizes:
            return cls(count, seed, {})
        check_count(count, len(sizes), "groups")
        keys = sorted(sizes)
        shuffled = [keys[i] for i in np.random.default_rng(seed).permutation(len(keys))]
        fold_sizes = np.zeros(count)
        assigned = {}
        for key in sorted(shuffled, key=lambda key: sizes[key], reverse=True):
            emptiest = int(fold_sizes.argmin())
            assigned[key] = emptiest
            fold_sizes[emptiest] += sizes[key]
        return cls(count, seed, assigned)

    def labels(self, n: int, given: Any, partition: int) -> np.ndarray:
        keys = group_keys(given)
        if self.assigned:
            return pd.Series(keys).map(self.assigned).to_numpy()
        return pd.util.hash_array(keys + np.uint64(self.seed)) % np.uint64(self.count)


@dataclass(frozen=True)
class ByStretch:
    """A series in partitions of about one size, as stretches that go to the folds in turn."""

    count: int
    n_stretches: int
    n_partitions: int

    @classmethod
    def of(cls, runs: Runs, n_partitions: int, count: int) -> "ByStretch":
        """From the runs of one partition."""
        n = len(runs.run) * n_partitions
        gap = n if runs.kind == "drift" else runs.gap  # one partition cannot show a drift's length
        return cls(count, count_stretches(n, gap, count), n_partitions)

    def labels(self, n: int, given: Any, partition: int) -> np.ndarray:
        share_of_series = (partition + np.arange(n) / n) / self.n_partitions
        return (share_of_series * self.n_stretches).astype(int) % self.count
