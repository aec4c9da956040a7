"""Rows that may depend on one another. The arrays here have the rows last."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse


class Clusters:
    """Groups of rows, given by a label for each."""

    def __init__(self, labels: np.ndarray) -> None:
        _, self.index, self.sizes = np.unique(labels, return_inverse=True, return_counts=True)
        self.count = len(self.sizes)
        self.single = self.count == len(labels)  # each row is on its own

    @cached_property
    def members(self) -> list[np.ndarray]:
        """For each size of cluster, the rows of those clusters, as clusters × size."""
        size = self.sizes[self.index]
        order = np.lexsort([self.index, size])
        return [order[size[order] == m].reshape(-1, m) for m in np.unique(self.sizes)]

    @cached_property
    def _indicators(self) -> sparse.csr_array:
        n = len(self.index)
        return sparse.csr_array((np.ones(n), (self.index, np.arange(n))))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Within each cluster."""
        if self.single:
            return values
        sums = self._indicators @ values.reshape(-1, values.shape[-1]).T
        return sums.T.reshape(*values.shape[:-1], self.count)

    def rescale(self, M: np.ndarray, factor: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Multiply each singular value s of each cluster's part of M (… × m × n) by factor(s²)."""
        if self.single:
            return M * factor((M**2).sum(axis=-2, keepdims=True))
        if M.shape[-2] == 1:
            return M * factor(self.sum(M**2))[..., self.index]
        out = np.empty_like(M)
        for rows in self.members:
            left, sizes, right = np.linalg.svd(M[..., rows].swapaxes(-2, -3), full_matrices=False)
            scaled = left * (sizes * factor(sizes**2))[..., None, :]
            out[..., rows] = (scaled @ right).swapaxes(-2, -3)
        return out
