"""Columns by name, whatever holds them, read as float64 with as few copies as possible.

pandas stores a frame in blocks. A frame made from one array has a single block, of which adjacent
columns are a view. A frame from read_csv has a block for each column, so that selecting many
columns makes a copy and is slow. `Table.floats` and `Table.pieces` have a path for each case.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy as shallow_copy
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.errors import InputError, suggest
from penrrr.tables.checks import first_non_number, refuse_text
from penrrr.tables.timeline import Timeline
from penrrr.text import listing

#: The most cells in a temporary array.
CHUNK = 2**20

#: What a column holds.
Role = Literal["number", "category", "date", "text"]

_MOST_CHUNKS_JOINED = 16  # a frame of more chunks than this is too large to copy for speed alone
_WHOLE_FRAME_SHARE = 0.75  # from this share of the columns on, it is faster to convert all
_EXACT_INTEGERS = 2**53  # float64 holds every integer below this

_NUMERIC_KINDS = "fiub"  # numpy's letters for floats, integers, unsigned integers and booleans
# What pandas' infer_dtype calls a column of objects that are numbers, or dates.
_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"}


def spans(count: int, size: int) -> Iterator[slice]:
    """Slices over ``count`` vectors of ``size`` cells, each small enough for a temporary."""
    step = max(1, CHUNK // max(size, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _as_slice(positions: list[int]) -> slice | list[int]:
    """Adjacent positions as a slice, by which pandas can give a view. Others stay a list."""
    start = positions[0] if positions else 0
    stop = start + len(positions)
    return slice(start, stop) if positions == list(range(start, stop)) else positions


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS


class Table:
    """A frame's columns under their names as text. The frame is only read."""

    def __init__(self, frame: pd.DataFrame, container: Any = None) -> None:
        self.frame = frame
        #: The array that the frame is a view of, if the user gave one.
        self.container = container
        self.set_labels(frame.columns, frame.index)
        self._is_joined = False
        self.dtypes = frame.dtypes.tolist()

        # A wide frame has many columns but few dtype objects, so each of those is examined once.
        distinct = dict(zip(map(id, self.dtypes), self.dtypes))
        other_ids = {key for key, dtype in distinct.items() if not _is_numpy_number(dtype)}
        #: The columns that numpy cannot cast to floats: text, categories, nullable and sparse ones.
        self.non_numpy: set[str] = set()
        if other_ids:
            named = zip(self.names, self.dtypes)
            self.non_numpy = {name for name, dtype in named if id(dtype) in other_ids}
        #: The columns that are stored sparse.
        self.sparse = {
            name for name in self.non_numpy if isinstance(self.dtype(name), pd.SparseDtype)
        }
        self.has_integers = any(dtype.kind in "iu" for dtype in distinct.values())

    def set_labels(self, labels: pd.Index, index: pd.Index) -> None:
        self.index = index
        self.n = len(index)
        #: The order of the rows. It is the frame's own, until `time` or `groups` is read.
        self.timeline = Timeline(index)
        #: The columns' labels as they were given, which need not be text.
        self.labels = labels
        self.names = list(map(str, labels.tolist()))
        #: The position of the column with each name.
        self.where = dict(zip(self.names, range(len(self.names))))
        #: The names that several columns have.
        self.repeated: set[str] = set()
        if len(self.where) < len(self.names):
            self.repeated = {name for name, count in Counter(self.names).items() if count > 1}

    @property
    def parts(self) -> list["Table"]:
        """The tables that hold its columns."""
        return [self]

    def renamed(self, names: list[str]) -> "Table":
        """The same columns under these names."""
        return Table(self.frame.set_axis(pd.Index(names, dtype=object), axis=1), self.container)

    def with_columns(self, other: "Table") -> "Table":
        """A table with the columns of both. Where both have a name, the other's column is used."""
        own = self.frame
        if not self.where.keys().isdisjoint(other.names):
            own = own.loc[:, [name not in other.where for name in self.names]]
        return Table(pd.concat([_with_flat_labels(own), _with_flat_labels(other.frame)], axis=1))

    # Finding columns

    def refuse_unknown(self, name: str) -> NoReturn:
        hint = suggest(name, self.names)
        if not hint:
            hint = f" It has {listing(map(repr, self.names)) or 'none'}."
        raise InputError(f"The data has no column {name!r}.{hint}")

    def refuse_repeated(self, names: Sequence[str]) -> None:
        """Raise if one of these names belongs to several columns."""
        if not self.repeated:
            return
        ambiguous = self.repeated.intersection(names)
        if ambiguous:
            raise InputError(
                f"Two columns are named {min(ambiguous)!r}. Rename or drop one of them."
            )

    def positions(self, names: Sequence[str]) -> list[int]:
        """Where these columns are. Raises for a name that is unknown or ambiguous."""
        self.refuse_repeated(names)
        try:
            return list(map(self.where.__getitem__, names))  # faster than a loop on a wide frame
        except KeyError as error:
            (absent,) = error.args
        self.refuse_unknown(absent)

    def labelled(self, names: Sequence[str]) -> pd.Index:
        """These columns' labels as they were given."""
        labels = self.labels[_as_slice(self.positions(names))]
        if labels.dtype == object and labels.nlevels == 1:
            return labels.infer_objects()
        return labels

    def is_all_of(self, names: Sequence[str]) -> bool:
        """Whether these columns are the whole `container`, in order, and all are numbers."""
        return self.container is not None and not self.non_numpy and names == self.names

    def is_sparse(self, names: Sequence[str]) -> bool:
        """Whether any of these columns is stored sparse."""
        return bool(self.sparse) and not self.sparse.isdisjoint(names)

    # One column

    def dtype(self, name: str) -> Any:
        return self.dtypes[self.where[name]]

    def column(self, name: str) -> pd.Series:
        (position,) = self.positions([name])
        return self.frame.iloc[:, position]

    def role(self, name: str) -> Role:
        """What a column holds."""
        if name not in self.non_numpy:
            return "number"
        dtype = self.dtype(name)
        if dtype.kind in _NUMERIC_KINDS:
            return "number"
        if dtype.kind == "c":
            raise InputError(f"Column {name!r} is complex. Use its real and imaginary parts.")
        if isinstance(dtype, pd.CategoricalDtype) or str(dtype).startswith("dictionary"):
            return "category"  # "dictionary" is Arrow's categorical type
        if dtype.kind in "mM":
            return "date"
        if isinstance(dtype, pd.StringDtype) or dtype.kind == "U":
            return "text"
        if self.n == 0:  # there are no rows to look at, as when a model is read for Dask
            return "text"
        inferred = self._inferred_type(name)
        if inferred in _NUMBERS:
            return "number"
        return "date" if inferred in _DATES else "text"

    def is_boolean(self, name: str) -> bool:
        if name in self.non_numpy:
            return self._inferred_type(name) == "boolean"
        return self.dtype(name).kind == "b"

    def _inferred_type(self, name: str) -> str:
        """pandas' name for the type of the values that a column has."""
        return pd.api.types.infer_dtype(self.column(name).dropna().to_numpy(object))

    def vector(self, name: str) -> np.ndarray:
        """One column as floats, which may be a view of the user's data."""
        column = self.column(name)
        if name not in self.non_numpy:
            return column.to_numpy(float)
        holds_numbers = self.role(name) == "number"
        if holds_numbers and column.dtype.kind in _NUMERIC_KINDS:  # nullable or sparse
            return np.asarray(column.to_numpy(float, na_value=np.nan))
        present = column.notna().to_numpy()
        if not holds_numbers and present.any():
            refuse_text(name, column[present].unique(), cell=first_non_number(column))
        values = np.full(self.n, np.nan)
        values[present] = column[present].to_numpy(object)
        return values

    def plain(self, name: str, integers: bool = False) -> pd.Series:
        """A column in a plain dtype, so that int8 cannot overflow and pd.NA cannot raise.

        Numbers become floats, unless ``integers`` are to stay as they are.
        """
        role = self.role(name)
        column = self.column(name)
        if role == "number":
            floats = pd.Series(self.vector(name), self.index)
            if self.is_boolean(name):
                return floats.astype("boolean")
            if column.dtype.kind in "iu" and (integers or (floats.abs() >= _EXACT_INTEGERS).any()):
                return column
            return floats
        if role == "date" or isinstance(column.dtype, pd.CategoricalDtype):
            return column
        text = pd.Series(column.to_numpy(object, na_value=np.nan), self.index, dtype=object)
        return text.astype("category") if role == "category" else text

    # Many columns

    def floats(self, names: Sequence[str], copy: bool = False) -> np.ndarray:
        """These columns as an n × len(names) array of floats.

        It may be a view of the user's data, unless ``copy`` is set.
        """
        positions = self.positions(names)
        if not positions or not self.non_numpy.isdisjoint(names):
            return self._floats_one_by_one(names)

        is_small = self.n * len(positions) <= CHUNK
        is_wide = self.n <= len(self.names)
        columns = _as_slice(positions)
        if isinstance(columns, slice):
            if (is_small or is_wide) and self._is_most_of_a_float_frame(positions):
                return self._floats_from_whole_frame(columns, copy)
            if is_small or self._is_view(columns):  # so pandas makes no large copy of its own
                return self.frame.iloc[:, columns].to_numpy(float, copy=copy)

        # The rest is copied in pieces, so that pandas' own copies stay small. The frame is cut
        # across its longer side, which takes the fewest selections of columns.
        out = np.empty((self.n, len(positions)), order="F")
        if is_small or is_wide:
            for some in spans(len(positions), self.n):
                out[:, some] = self.frame.iloc[:, _as_slice(positions[some])].to_numpy(float)
        else:
            for rows in spans(self.n, len(positions)):
                out[rows] = self.frame.iloc[rows].iloc[:, columns].to_numpy(float)
        return out

    def _floats_one_by_one(self, names: Sequence[str]) -> np.ndarray:
        """`floats` for columns of which some need a conversion of their own."""
        out = np.empty((self.n, len(names)), order="F")
        for j, name in enumerate(names):
            out[:, j] = self.vector(name)
        return out

    def _is_most_of_a_float_frame(self, positions: list[int]) -> bool:
        is_most = len(positions) >= _WHOLE_FRAME_SHARE * len(self.names)
        return is_most and not self.non_numpy and self.dtypes[positions[0]] == np.float64

    def _floats_from_whole_frame(self, columns: slice, copy: bool) -> np.ndarray:
        """`floats` for a frame from read_csv, which is faster to convert whole than to slice."""
        whole = self.frame.to_numpy(float)
        if copy and self._shares_memory(whole, 0):
            return whole[:, columns].copy("K")
        return whole[:, columns]

    def pieces(self, names: Sequence[str]) -> Iterator[slice]:
        """Slices over ``names``, by which `floats` reads them without a large temporary array."""
        if self._is_tall_float_view(names):
            return iter([slice(None)])
        cells = self.n * len(self.names)
        is_worth_joining = self.n < len(names) and CHUNK < cells <= _MOST_CHUNKS_JOINED * CHUNK
        if is_worth_joining and not self._is_joined:
            # A copy joins the blocks of a wide frame from read_csv, and speeds up every later pass.
            self.frame = self.frame.copy()
            self._is_joined = True
        return spans(len(names), self.n)

    def _is_tall_float_view(self, names: Sequence[str]) -> bool:
        """Whether the frame has more rows than columns, and these are one view of float64."""
        if self.n <= len(self.names) or len(names) <= 1 or not self.non_numpy.isdisjoint(names):
            return False
        columns = _as_slice(self.positions(names))
        if not isinstance(columns, slice):
            return False
        return self.dtype(names[0]) == np.float64 and self._is_view(columns)

    def _shares_memory(self, array: np.ndarray, position: int) -> bool:
        """Whether an array is a view of the frame's column at this position."""
        return np.may_share_memory(array, self.frame.iloc[:, position].to_numpy())

    def _is_view(self, columns: slice) -> bool:
        """Whether pandas can hand over these columns without a copy. It is tried on one row."""
        first_row = self.frame.iloc[:1]
        # Two columns are tried before all, which rules out a frame from read_csv cheaply.
        first_two = slice(columns.start, min(columns.start + 2, columns.stop))
        return all(
            self._shares_memory(first_row.iloc[:, some].to_numpy(), columns.start)
            for some in (first_two, columns)
        )

    def compressed(self, names: Sequence[str]) -> sparse.csc_array:
        """These columns as a sparse array that shares no memory with the user's data."""
        # The empty first entries give the column pointers their leading 0.
        rows: list[np.ndarray] = [np.empty(0, np.int32)]
        values = [np.empty(0)]
        for name in names:
            column_rows, column_values = self._entries(name)
            rows.append(column_rows)
            values.append(column_values)
        pointers = np.cumsum([len(each) for each in rows])
        return sparse.csc_array(
            (np.concatenate(values), np.concatenate(rows), pointers), shape=(self.n, len(names))
        )

    def _entries(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows in which a column is not zero, and its values there."""
        array = self.column(name).array
        if name in self.sparse and not pd.isna(array.fill_value) and array.fill_value == 0:
            return array.sp_index.to_int_index().indices, array.sp_values.astype(float)
        dense = self.vector(name)
        rows = np.flatnonzero(dense)
        return rows, dense[rows]


def _with_flat_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its column labels as objects, so that they can be joined with any others."""
    return frame.set_axis(frame.columns.to_flat_index().astype(object), axis=1)


class MatrixTable(Table):
    """Columns of one dtype that pandas cannot view. It has no `frame`; a subclass has `floats`."""

    def __init__(self, dtype: np.dtype, labels: pd.Index, index: pd.Index) -> None:
        self.container: Any = None
        self.set_labels(labels, index)
        self.dtypes = [dtype] * len(labels)
        self.non_numpy = set()
        self.sparse = set()
        self.has_integers = False

    def renamed(self, names: list[str]) -> "Table":
        if names == self.names:
            return self
        table = shallow_copy(self)
        table.set_labels(pd.Index(names, dtype=object), self.index)
        table.sparse = set(names) if self.sparse else set()
        return table

    def column(self, name: str) -> pd.Series:
        return pd.Series(self.floats([name])[:, 0], self.index)

    def pieces(self, names: Sequence[str]) -> Iterator[slice]:
        return spans(len(names), self.n)


class SparseTable(MatrixTable):
    """The columns of a scipy.sparse matrix."""

    def __init__(self, matrix: Any, labels: pd.Index, index: pd.Index) -> None:
        super().__init__(matrix.dtype, labels, index)
        self.container = sparse.csc_array(matrix)
        self.sparse = set(self.names)

    def floats(self, names: Sequence[str], copy: bool = False) -> np.ndarray:
        return self.compressed(names).toarray()

    def compressed(self, names: Sequence[str]) -> sparse.csc_array:
        columns = self.container[:, self.positions(names)].astype(float, copy=False)
        columns.sum_duplicates()
        return columns
