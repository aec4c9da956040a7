"""Clusters of rows that may depend on one another, and their leverage. Arrays have rows last."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penrrr.core.data import Data
from penrrr.errors import InputError
from penrrr.inference.algebra import transpose

#: A leverage within this of 1 leaves no residual: the row is fitted exactly, whatever Y is.
EXACT = 1e-8

Elementwise = Callable[[np.ndarray], np.ndarray]


class Clusters:
    """A partition of the rows, given by a label for each."""

    def __init__(self, labels: np.ndarray) -> None:
        _, index, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        #: The number of each row's cluster, from 0.
        self.index = index
        #: How many rows each cluster has.
        self.sizes = sizes
        self.count = len(sizes)
        self.are_single_rows = self.count == len(labels)

    @classmethod
    def to_resample(cls, data: Data) -> "Clusters":
        """The data's clusters, of which there must be two; or else one for each row."""
        if data.clusters is None:
            return cls(np.arange(data.n))
        clusters = cls(data.clusters)
        if clusters.count < 2:
            raise InputError("Resampling needs at least two groups.")
        return clusters

    @cached_property
    def rows_by_size(self) -> list[np.ndarray]:
        """For each size of cluster, the rows of the clusters of that size, as clusters × size."""
        size_at_row = self.sizes[self.index]
        rows = np.lexsort([self.index, size_at_row])
        return [rows[size_at_row[rows] == size].reshape(-1, size) for size in np.unique(self.sizes)]

    @cached_property
    def _indicators(self) -> sparse.csr_array:
        """clusters × n: 1 where the row is in the cluster."""
        n = len(self.index)
        return sparse.csr_array((np.ones(n), (self.index, np.arange(n))))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sums of … × n values within each cluster, as … × clusters."""
        if self.are_single_rows:
            return values
        sums = self._indicators @ values.reshape(-1, values.shape[-1]).T
        return sums.T.reshape(*values.shape[:-1], self.count)

    def apply_own_leverage(self, M: np.ndarray, f: Elementwise) -> np.ndarray:
        """M_g·f(M_gᵀM_g) for each cluster's part M_g of M, which is … × m × n.

        That multiplies each singular value s of M_g by f(s²).
        """
        if self.are_single_rows:
            return M * f((M**2).sum(axis=-2, keepdims=True))
        if M.shape[-2] == 1:
            return M * f(self.sum(M**2))[..., self.index]
        out = np.empty_like(M)
        for rows in self.rows_by_size:
            parts = M[..., rows].swapaxes(-2, -3)  # … × clusters × m × size
            left, singular_values, right = np.linalg.svd(parts, full_matrices=False)
            new_values = singular_values * f(singular_values**2)
            out[..., rows] = ((left * new_values[..., None, :]) @ right).swapaxes(-2, -3)
        return out


class _HatBlocks(NamedTuple):
    """The diagonal blocks of the hat matrix for the clusters of one size, decomposed."""

    rows: np.ndarray  # clusters × size
    eigenvectors: np.ndarray  # b × clusters × any × size
    eigenvalues: np.ndarray  # b × clusters × any


class Leverage:
    """Each cluster's block H_g of the hat matrix QᵀQ. Q is b × c × n, with orthonormal rows."""

    def __init__(self, Q: np.ndarray, clusters: Clusters) -> None:
        self._Q = Q
        self._clusters = clusters

    @cached_property
    def _diagonal(self) -> np.ndarray:
        return np.einsum("bcn,bcn->bn", self._Q, self._Q)

    @cached_property
    def _blocks(self) -> list[_HatBlocks]:
        blocks = []
        for rows in self._clusters.rows_by_size:
            parts = self._Q[..., rows].swapaxes(1, 2)
            _, singular_values, vectors = np.linalg.svd(parts, full_matrices=False)
            blocks.append(_HatBlocks(rows, vectors, singular_values**2))
        return blocks

    @cached_property
    def has_exact_rows(self) -> bool:
        """Whether the design fits some row, or some part of a cluster, whatever Y is."""
        if self._clusters.are_single_rows:
            return bool(is_exact(self._diagonal).any())
        return any(is_exact(blocks.eigenvalues).any() for blocks in self._blocks)

    def apply(self, M: np.ndarray, f: Elementwise) -> np.ndarray:
        """M_g·f(H_g) for each cluster's part M_g of M, which is (b or q) × … × n."""
        flat = M.reshape(len(self._Q), -1, M.shape[-1])
        if self._clusters.are_single_rows:
            return (flat * f(self._diagonal)[:, None]).reshape(M.shape)
        # A block's other eigenvalues are zero, so all is multiplied by f(0) and then corrected.
        at_zero = float(f(np.zeros(1))[0])
        out = flat * at_zero
        for rows, eigenvectors, eigenvalues in self._blocks:
            coordinates = flat[..., rows].swapaxes(1, 2) @ transpose(eigenvectors)
            correction = coordinates * (f(eigenvalues) - at_zero)[:, :, None] @ eigenvectors
            out[..., rows] += correction.swapaxes(1, 2)
        return out.reshape(M.shape)


def is_exact(leverage: np.ndarray) -> np.ndarray:
    return leverage > 1 - EXACT


def bounded_inflation(leverage: np.ndarray) -> np.ndarray:
    """1 / (1 − h), which turns a residual into that of the fit without its row. It stays finite."""
    return 1 / np.maximum(1 - leverage, EXACT)


def inflation(leverage: np.ndarray) -> np.ndarray:
    """1 / (1 − h), or 0 for a row that is fitted exactly and so has no residual."""
    return np.where(is_exact(leverage), 0.0, bounded_inflation(leverage))


def sqrt_inflation(leverage: np.ndarray) -> np.ndarray:
    """1 / √(1 − h), which gives a residual the variance of its error."""
    return np.sqrt(inflation(leverage))
