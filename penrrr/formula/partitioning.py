"""Dask frames and arrays as partitions of rows, and lazy results that are made by partition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.inputs import InputTables, RowOptions, array_inputs, frame_inputs
from penrrr.tables.compact import is_compact, is_stored
from penrrr.tables.containers import is_lazy, is_lazy_frame
from penrrr.tables.limits import check_width
from penrrr.tables.table import Table

#: A value of dask.delayed. Dask is optional, so its type cannot be imported.
Delayed = Any


def task(func: Callable, *args: Any, **kwargs: Any) -> Delayed:
    """A delayed call."""
    from dask import delayed

    return delayed(func)(*args, **kwargs)


def shared(value: Any) -> Delayed:
    """One node of the graph that every partition shares, and that Dask does not take apart."""
    from dask import delayed

    return delayed(value, traverse=False)


def outline(data: Any) -> Any:
    """A Dask frame's columns, dtypes and kind of index, as a pandas frame without rows."""
    from dask.dataframe.utils import make_meta

    return make_meta(data)


def empty_columns(data: Any, names: list[Any]) -> set[str]:
    """Those of these columns of a Dask frame that have no value."""
    if not names:
        return set()
    columns = data[names]
    if columns.partitions[0].count().compute().all():  # the first partition usually settles it
        return set()
    counts = columns.count().compute()
    return set(map(str, counts.index[counts == 0]))


@dataclass(frozen=True)
class PartitionFunction:
    """``func`` of what ``prepare`` makes of a partition, as one object that Dask leaves whole."""

    prepare: Callable[[Any], Any]
    func: Callable[[Any], pd.DataFrame]

    def __call__(self, partition: Any) -> pd.DataFrame:
        return self.func(self.prepare(partition))


# Frames


def map_frame(function: PartitionFunction, data: Any, meta: pd.DataFrame) -> Any:
    """A Dask frame of the function's results. ``meta`` is its result for no rows."""
    # map_partitions tells Dask that the rows are the frame's own, whatever their labels.
    meta = meta.set_axis(outline(data).index)
    return data.map_partitions(function, meta=meta, enforce_metadata=False)


def _partition_inputs(options: RowOptions, frame: pd.DataFrame) -> InputTables:
    return frame_inputs(Table(frame), options)


class FramePartitions:
    """The partitions of a Dask frame."""

    def __init__(self, data: Any, options: RowOptions) -> None:
        self._data = data
        self._read = partial(_partition_inputs, options)
        #: The delayed `InputTables` of each partition.
        self.inputs = [task(self._read, partition) for partition in data.to_delayed()]

    def map(self, func: Callable[[InputTables], pd.DataFrame], meta: pd.DataFrame) -> Any:
        """A Dask frame of ``func`` of each partition. ``meta`` is its result for no rows."""
        return map_frame(PartitionFunction(self._read, func), self._data, meta)


# Arrays


def can_be_partitioned(arrays: dict[str, Any]) -> bool:
    """Whether some of these are on Dask, and the others are plain arrays to be cut likewise."""
    if not any(map(is_lazy, arrays.values())):
        return False
    _refuse_frames(arrays)
    X = arrays["X"]
    if is_lazy(X) and X.ndim == 2:
        check_width(X.shape[1], "X")
    is_on_disk = is_stored(X) and not is_lazy(X) and not isinstance(X, np.ndarray)
    return not is_on_disk and not any(map(_has_labels, arrays.values()))


def computed_but_for_x(arrays: dict[str, Any]) -> dict[str, Any]:
    """The arrays in memory, except that a matrix X stays on Dask."""
    _refuse_frames(arrays)
    return {
        name: each.compute() if is_lazy(each) and not (name == "X" and is_compact(each)) else each
        for name, each in arrays.items()
    }


def _has_labels(values: Any) -> bool:
    return isinstance(values, str | pd.Series | pd.DataFrame | Table)


def _refuse_frames(arrays: dict[str, Any]) -> None:
    if any(map(is_lazy_frame, arrays.values())):
        raise InputError("A Dask frame needs a formula. Without one, pass Dask arrays.")


def map_blocks(
    function: Callable[[Any], pd.DataFrame],
    blocks: list[Any],
    sizes: Sequence[float],
    meta: pd.DataFrame,
) -> Any:
    """A Dask array of the function's results, which have so many rows, or NaN if unknown."""
    import dask.array as da

    dtype = meta.to_numpy().dtype
    node = shared(function)
    results = [
        da.from_delayed(task(_result_as_array, node, block), (size, meta.shape[1]), dtype)
        for block, size in zip(blocks, sizes)
    ]
    return da.concatenate(results)


def _result_as_array(function: Callable[[Any], pd.DataFrame], block: Any) -> np.ndarray:
    return function(block).to_numpy()


def row_blocks(arrays: dict[str, Any]) -> list[tuple[pd.Index, dict[str, Delayed]]]:
    """Arrays cut at the same rows: for each block, its rows' numbers and its part of each array.

    The cuts are those of arrays["X"] if that is on Dask, and otherwise of the first that is.
    """
    import dask.array as da

    _refuse_frames(arrays)
    if any(map(_has_labels, arrays.values())):
        raise InputError("Dask arrays have no labels, so all that goes with them must be arrays.")
    leader = next(filter(is_lazy, [arrays["X"], *arrays.values()]))
    sizes = leader.chunks[0]

    delayed_blocks = {}
    for name, values in arrays.items():
        array = da.asarray(values)
        if np.isnan(array.shape).any() or np.isnan(leader.shape).any():
            raise InputError("A Dask array's size is unknown. Call compute_chunk_sizes() on it.")
        if array.shape[:1] != leader.shape[:1] or array.ndim > 2:
            raise InputError(f"{name} has shape {array.shape}, but needs {len(leader):,} rows.")
        chunks = (sizes,) if array.ndim == 1 else (sizes, -1)  # -1 is the whole width
        delayed_blocks[name] = array.rechunk(chunks).to_delayed().ravel()

    blocks = []
    start = 0
    for k, size in enumerate(sizes):
        index = pd.RangeIndex(start, start + size)
        blocks.append((index, {name: each[k] for name, each in delayed_blocks.items()}))
        start += size
    return blocks


def _with_rows(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of the arguments that are arrays, and not None or one number for all rows."""
    return {name: each for name, each in arguments.items() if not isinstance(each, Number | None)}


def without_rows(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments with an empty array of the same width and dtype in place of each array."""
    outlines = dict(arguments)
    for name, values in _with_rows(arguments).items():
        array = values if is_lazy(values) else np.asarray(values)
        outlines[name] = np.empty((0, *array.shape[1:]), array.dtype)
    return outlines


class ArrayPartitions:
    """The blocks of rows of the arguments of `array_inputs`, of which some are Dask arrays."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        #: The delayed `InputTables` of each block.
        self.inputs = [
            task(array_inputs, index=index, **(arguments | blocks))
            for index, blocks in row_blocks(_with_rows(arguments))
        ]

    def map(self, func: Callable[[InputTables], pd.DataFrame], meta: pd.DataFrame) -> Any:
        """A Dask array of ``func`` of each block. ``meta`` is its result for no rows."""
        unknown_sizes = [np.nan] * len(self.inputs)  # rows may be dropped
        return map_blocks(func, self.inputs, unknown_sizes, meta)
