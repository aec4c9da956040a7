"""Columns by name, whatever holds them, read as float64 with as few copies as possible."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.errors import InputError, suggest
from penrrr.tables.checks import first_non_number, refuse_text
from penrrr.tables.timeline import Timeline
from penrrr.text import listing

CHUNK = 2**20  # cells in a temporary array

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"}


def spans(count: int, size: int) -> Iterator[slice]:
    """Slices over ``count`` vectors of ``size`` cells, each small enough for a temporary."""
    step = max(1, CHUNK // max(size, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _as_slice(at: list[int]) -> slice | list[int]:
    return slice(at[0], at[-1] + 1) if at == list(range(at[0], at[0] + len(at))) else at


class Table:
    """A frame's columns under their names as text. The frame is only read."""

    _joined = False

    def __init__(self, frame: pd.DataFrame, container: Any = None) -> None:
        self.frame = frame
        #: The array that the frame is a view of, if the user gave one.
        self.container = container
        self._name(frame.columns, frame.index)
        self.dtypes = frame.dtypes.tolist()
        # Columns that numpy cannot cast by itself: text, categories, nullable and sparse ones.
        kinds = dict(zip(map(id, self.dtypes), self.dtypes))
        odd = {k for k, d in kinds.items() if not (isinstance(d, np.dtype) and d.kind in "fiub")}
        self.special = (
            {n for n, d in zip(self.names, self.dtypes) if id(d) in odd} if odd else set()
        )
        self.has_integers = any(dtype.kind in "iu" for dtype in kinds.values())
        self.sparse = {n for n in self.special if isinstance(self.dtype(n), pd.SparseDtype)}

    def _name(self, labels: pd.Index, index: pd.Index) -> None:
        self.labels, self.index, self.n = labels, index, len(index)
        self.timeline = Timeline(index)  # the frame's own order, until `time` or `groups` is read
        names = self.names = list(map(str, labels.tolist()))
        self.where = dict(zip(names, range(len(names))))
        self.repeated: set[str] = set()
        if len(self.where) < len(names):
            self.repeated = {name for name, count in Counter(names).items() if count > 1}

    def dtype(self, name: str) -> Any:
        return self.dtypes[self.where[name]]

    def with_columns(self, other: "Table") -> "Table":
        """Both tables' columns; of two with one name, the other's."""
        own = self.frame
        if not self.where.keys().isdisjoint(other.names):
            own = own.loc[:, [name not in other.where for name in self.names]]
        frame = own.set_axis(own.columns.to_flat_index().astype(object), axis=1)
        added = other.frame.set_axis(other.labels.to_flat_index().astype(object), axis=1)
        return Table(pd.concat([frame, added], axis=1))

    def labelled(self, names: Sequence[str]) -> pd.Index:
        """These columns' labels as they were given."""
        labels = self.labels[self.positions(names)]
        return labels.infer_objects() if labels.dtype == object and labels.nlevels == 1 else labels

    def unknown(self, name: str) -> NoReturn:
        hint = suggest(name, self.names) or f" It has {listing(map(repr, self.names)) or 'none'}."
        raise InputError(f"The data has no column {name!r}.{hint}")

    def positions(self, names: Sequence[str]) -> list[int]:
        if self.repeated and (twice := self.repeated.intersection(names)):
            raise InputError(f"Two columns are named {min(twice)!r}. Rename or drop one of them.")
        try:
            return list(map(self.where.__getitem__, names))
        except KeyError as error:
            absent = error.args[0]
        self.unknown(absent)

    def column(self, name: str) -> pd.Series:
        return self.frame.iloc[:, self.positions([name])[0]]

    def role(self, name: str) -> str:
        """What a column holds: number, category, date or text."""
        if name not in self.special or self.dtype(name).kind in "fiub":
            return "number"
        dtype = self.dtype(name)
        if dtype.kind == "c":
            raise InputError(f"Column {name!r} is complex. Use its real and imaginary parts.")
        if isinstance(dtype, pd.CategoricalDtype) or str(dtype).startswith("dictionary"):
            return "category"
        if dtype.kind in "mM":
            return "date"
        if isinstance(dtype, pd.StringDtype) or dtype.kind == "U" or not self.n:
            return "text"  # with no rows to look at, as when planning for Dask, objects are text
        held = pd.api.types.infer_dtype(self.column(name).dropna().to_numpy(object))
        return "number" if held in _NUMBERS else "date" if held in _DATES else "text"

    def is_boolean(self, name: str) -> bool:
        if name not in self.special:
            return self.dtype(name).kind == "b"
        return pd.api.types.infer_dtype(self.column(name).dropna().to_numpy(object)) == "boolean"

    def vector(self, name: str) -> np.ndarray:
        """One column as floats; perhaps a view."""
        column = self.column(name)
        if name not in self.special:
            return column.to_numpy(float)
        if self.role(name) == "number" and column.dtype.kind in "fiub":
            return np.asarray(column.to_numpy(float, na_value=np.nan))
        present = column.notna().to_numpy()
        if self.role(name) != "number" and present.any():
            refuse_text(name, column[present].unique(), cell=first_non_number(column))
        values = np.full(self.n, np.nan)
        values[present] = column[present].to_numpy(object)
        return values

    def plain(self, name: str, integers: bool = False) -> pd.Series:
        """A column in a plain dtype, so that int8 cannot overflow and pd.NA cannot raise.

        Numbers become floats, unless ``integers`` are to stay as they are.
        """
        role, column = self.role(name), self.column(name)
        if role == "number":
            values = pd.Series(self.vector(name), self.index)
            if self.is_boolean(name):
                return values.astype("boolean")
            stays = column.dtype.kind in "iu" and (integers or (values.abs() >= 2**53).any())
            return column if stays else values
        if role == "date" or isinstance(column.dtype, pd.CategoricalDtype):
            return column
        text = pd.Series(column.to_numpy(object, na_value=np.nan), self.index, dtype=object)
        return text.astype("category") if role == "category" else text

    def floats(self, names: Sequence[str], copy: bool = False) -> np.ndarray:
        """These columns as floats; with ``copy``, in one private and contiguous array."""
        at = self.positions(names)
        if not at or not self.special.isdisjoint(names):
            out = np.empty((self.n, len(at)), order="F")
            for j, name in enumerate(names):
                out[:, j] = self.vector(name)
            return out
        small, wide = self.n * len(at) <= CHUNK, self.n <= len(self.names)
        if isinstance(run := _as_slice(at), slice):
            # read_csv gives each column its own block, and slicing those is slow.
            most = not self.special and 4 * len(at) >= 3 * len(self.names)
            if most and (small or wide) and self.dtypes[at[0]] == np.float64:
                whole = self.frame.to_numpy(float)
                return whole[:, run].copy("K") if copy and self._holds(whole, 0) else whole[:, run]
            if small or self._is_view(run):
                return self.frame.iloc[:, run].to_numpy(float, copy=copy)
        out = np.empty((self.n, len(at)), order="F")
        if small or wide:
            for span in spans(len(at), self.n):
                out[:, span] = self.frame.iloc[:, _as_slice(at[span])].to_numpy(float)
        else:
            for span in spans(self.n, len(at)):
                out[span] = self.frame.iloc[span].iloc[:, run].to_numpy(float)
        return out

    def pieces(self, names: Sequence[str]) -> Iterator[slice]:
        """Slices over ``names`` for `floats`: all at once where that copies nothing."""
        if self.n > len(self.names) and len(names) > 1 and self.special.isdisjoint(names):
            run = _as_slice(self.positions(names))
            if isinstance(run, slice) and self.dtype(names[0]) == np.float64 and self._is_view(run):
                return iter([slice(None)])
        cells = self.n * len(self.names)
        if self.n < len(names) and CHUNK < cells <= 16 * CHUNK and not self._joined:
            # read_csv gives each column its own block. A copy joins them, for every later pass.
            self.frame, self._joined = self.frame.copy(), True
        return spans(len(names), self.n)

    def _holds(self, array: np.ndarray, column: int) -> bool:
        return np.may_share_memory(array, self.frame.iloc[:, column].to_numpy())

    def _is_view(self, run: slice) -> bool:
        """Whether pandas can hand over these columns without a copy of its own."""
        row, stops = self.frame.iloc[:1], (min(run.start + 2, run.stop), run.stop)
        return all(self._holds(row.iloc[:, run.start : k].to_numpy(), run.start) for k in stops)

    def is_all_of(self, names: Sequence[str]) -> bool:
        """Whether these columns are the whole `container`, in order, and all are numbers."""
        return self.container is not None and not self.special and names == self.names

    def is_sparse(self, names: Sequence[str]) -> bool:
        return bool(self.sparse) and not self.sparse.isdisjoint(names)

    def compressed(self, names: Sequence[str]) -> sparse.csc_array:
        """These columns as a private sparse array."""
        rows: list[np.ndarray] = [np.empty(0, np.int32)]
        values = [np.empty(0)]
        for name in names:
            array = self.column(name).array
            if name in self.sparse and not pd.isna(array.fill_value) and array.fill_value == 0:
                rows.append(array.sp_index.to_int_index().indices)
                values.append(array.sp_values.astype(float))
            else:
                dense = self.vector(name)
                rows.append(np.flatnonzero(dense))
                values.append(dense[rows[-1]])
        parts = np.concatenate(values), np.concatenate(rows), np.cumsum(list(map(len, rows)))
        return sparse.csc_array(parts, shape=(self.n, len(names)))


class SparseTable(Table):
    """A scipy.sparse matrix under the same interface."""

    def __init__(self, matrix: Any, labels: pd.Index, index: pd.Index) -> None:
        self.matrix = sparse.csc_array(matrix)
        self.container = None
        self._name(labels, index)
        self.dtypes = [self.matrix.dtype] * len(labels)
        self.special, self.sparse, self.has_integers = set(), set(self.names), False

    def column(self, name: str) -> pd.Series:
        return pd.Series(self.floats([name])[:, 0], self.index)

    def floats(self, names: Sequence[str], copy: bool = False) -> np.ndarray:
        return self.compressed(names).toarray()

    def compressed(self, names: Sequence[str]) -> sparse.csc_array:
        part = self.matrix[:, self.positions(names)].astype(float, copy=False)
        part.sum_duplicates()
        return part
