"""Columns that are net of the covariates, and are read as they are needed."""

from typing import Protocol

import numpy as np
from scipy import sparse

from penrrr.core.matrix import Index


class ColumnReader(Protocol):
    """A `StandardizedDesign` is one. The others here are made of one."""

    def columns(self, columns: Index) -> np.ndarray:
        """n × any: these columns, which the caller must not change."""

    def left_times(self, R: np.ndarray) -> np.ndarray:
        """R·(all the columns), for R of any × n."""


class KeptColumns:
    """A reader that reads the columns `kept` only once."""

    def __init__(self, reader: ColumnReader, kept: np.ndarray) -> None:
        self._reader = reader
        self._kept = np.sort(kept)
        self._transposed = reader.columns(self._kept).T

    def columns(self, columns: Index) -> np.ndarray:
        if isinstance(columns, slice) or not np.isin(columns, self._kept).any():
            return self._reader.columns(columns)
        is_kept = np.isin(columns, self._kept)
        transposed = np.empty((len(columns), self._transposed.shape[1]))
        transposed[is_kept] = self._transposed[np.searchsorted(self._kept, columns[is_kept])]
        if not is_kept.all():
            transposed[~is_kept] = self._reader.columns(columns[~is_kept]).T
        return transposed.T

    def left_times(self, R: np.ndarray) -> np.ndarray:
        return self._reader.left_times(R)


class CombinedColumns:
    """A reader's columns, times a sparse matrix T."""

    def __init__(self, reader: ColumnReader, T: sparse.csc_array) -> None:
        self._reader = reader
        self._T = T

    def columns(self, columns: Index) -> np.ndarray:
        part = self._T[:, columns]
        used = np.unique(part.indices)
        return (part[used].T @ self._reader.columns(used).T).T

    def left_times(self, R: np.ndarray) -> np.ndarray:
        return self._reader.left_times(R) @ self._T
