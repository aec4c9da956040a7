"""Dask data: each partition goes through the same code as a pandas frame."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.design import Design, NewRows
from penrrr.formula.plan import Plan
from penrrr.formula.rows import Selection, Source
from penrrr.formula.sample import Sample
from penrrr.formula.table import Table


def is_lazy(obj: Any) -> bool:
    """Whether ``obj`` is a Dask collection. Dask is not imported.

    Examples
    --------
    >>> is_lazy(np.ones(3))
    False
    """
    return hasattr(type(obj), "__dask_graph__")


def _task(func: Callable, *args: Any, **kwargs: Any) -> Any:
    from dask import delayed

    return delayed(func)(*args, **kwargs)


def _opaque(value: Any) -> Any:
    """One node of the graph that every partition shares, and that Dask does not take apart."""
    from dask import delayed

    return delayed(value, traverse=False)


def frame_sources(data: Any, make: Callable[[Table], Source]) -> list[Any]:
    return [_task(make, _task(Table, part)) for part in data.to_delayed()]


def _row_blocks(arrays: dict[str, Any]) -> Iterator[tuple[pd.Index, dict[str, Any]]]:
    """Arrays cut at the same rows, as delayed blocks of their full width."""
    import dask.array as da

    if any(is_lazy(each) and not isinstance(each, da.Array) for each in arrays.values()):
        raise InputError("A Dask frame needs a formula. Without one, pass Dask arrays.")
    if any(isinstance(each, str | pd.Series | pd.DataFrame) for each in arrays.values()):
        raise InputError("Dask arrays have no labels, so all that goes with them must be arrays.")
    lead = arrays["X"] if is_lazy(arrays["X"]) else next(filter(is_lazy, arrays.values()))
    blocks = {}
    for name, values in arrays.items():
        array = da.asarray(values)
        if np.isnan(array.shape).any() or np.isnan(lead.shape).any():
            raise InputError("A Dask array's size is unknown. Call compute_chunk_sizes() on it.")
        if array.shape[:1] != lead.shape[:1] or array.ndim > 2:
            raise InputError(f"{name} has shape {array.shape}, but needs {len(lead):,} rows.")
        blocks[name] = array.rechunk((lead.chunks[0], -1)[: array.ndim]).to_delayed().ravel()
    stops = np.cumsum(lead.chunks[0])
    for k, (stop, size) in enumerate(zip(stops, lead.chunks[0])):
        yield pd.RangeIndex(stop - size, stop), {name: each[k] for name, each in blocks.items()}


def array_sources(values: dict[str, Any], make: Callable) -> tuple[list[Any], dict[str, Any]]:
    """A delayed source per block of rows, and arrays without rows to plan from."""
    given = {name: each for name, each in values.items() if each is not None}
    sources = [_task(make, index=index, **(values | some)) for index, some in _row_blocks(given)]
    arrays = {name: each if is_lazy(each) else np.asarray(each) for name, each in given.items()}
    return sources, values | {k: np.empty((0, *a.shape[1:]), a.dtype) for k, a in arrays.items()}


def _factor_columns(plan: Plan, source: Source) -> Selection:
    """The kept rows of the few columns that levels and transforms are learnt from."""
    keep, tables = plan.select(source).keep, {}
    for part, terms in plan.lists.items():
        names = {name for factor in terms.factors.values() for name in factor.columns}
        columns = {name: source.tables[part].column(name).array[keep] for name in names}
        tables[part] = Table(pd.DataFrame(columns, source.tables["x"].index[keep]))
    return Selection(Source(tables), keep[keep], {part: {} for part in tables})


def _part(plan: Plan, source: Source, labels: str | None) -> tuple[Sample, np.ndarray | None]:
    sample = plan.assemble(plan.select(source))
    raw = source.groups if labels is None else source.tables["x"].column(labels)
    return sample, None if raw is None else raw.to_numpy()[sample.keep]


def _labelled(func: Callable, rows: Sample | NewRows, columns: pd.Index | None) -> Any:
    values = np.asarray(func(rows))
    return values if columns is None else pd.DataFrame(values, rows.index, columns)


def _collect(
    func: Callable, parts: list[Any], columns: Any, index: Any, sizes: Any, dtype: Any
) -> Any:
    """``func`` of each part: a Dask frame with this kind of index, or without one an array."""
    columns, func = pd.Index(columns), _opaque(func)
    if index is None:
        import dask.array as da

        blocks = (_task(_labelled, func, part, None) for part in parts)
        shapes = ((size, len(columns)) for size in sizes)
        return da.concatenate([da.from_delayed(b, s, dtype) for b, s in zip(blocks, shapes)])
    import dask.dataframe as dd

    meta = pd.DataFrame(np.empty((0, len(columns)), dtype), index, columns)
    frames = [_task(_labelled, func, part, _opaque(columns)) for part in parts]
    return dd.from_delayed(frames, meta, verify_meta=False)


class LazySample:
    """The rows of a fit on Dask, which are never collected.

    Examples
    --------
    >>> import dask.array as da
    >>> from penrrr.formula import from_arrays
    >>> lazy = from_arrays(da.ones(6, chunks=4), da.ones((6, 2), chunks=4))
    >>> [part.compute()[0].X.shape for part in lazy.parts()]
    [(4, 2), (2, 2)]
    """

    def __init__(
        self, plan: Plan, sources: list[Any], index: pd.Index | None, grouped: bool
    ) -> None:
        self.grouped = grouped
        self._plan, self._sources, self._index = plan, sources, index
        plan.learn(self._chunks)
        self.design: Design = plan.design

    def _chunks(self) -> Iterator[Selection]:
        plan, rows = _opaque(self._plan), 0
        for source in self._sources:
            chunk = _task(_factor_columns, plan, source).compute()
            rows += len(chunk.keep)
            if len(chunk.keep):
                yield chunk
        if not rows:
            raise InputError("No rows are left: each has a missing value or a weight of 0.")

    def reserved_ok(self, name: Any) -> bool:
        """Whether a column is neither a predictor nor a response."""
        return all(str(name) not in self._plan.lists[part].reads for part in "yx")

    def parts(self, labels: str | None = None) -> list[Any]:
        """Per partition, a delayed (Sample, values of the column ``labels`` or of the groups)."""
        plan = _opaque(self._plan)
        return [_task(_part, plan, source, labels) for source in self._sources]

    def map(self, func: Callable[[Sample], np.ndarray], columns: Any, dtype: Any = float) -> Any:
        """``func`` of each partition's sample, as a lazy frame or array over the kept rows."""
        samples = [part[0] for part in self.parts()]
        return _collect(func, samples, columns, self._index, [np.nan] * len(samples), dtype)


def lazy_new_rows(
    design: Design,
    new: Any,
    terms: Any,
    func: Callable[[NewRows], np.ndarray],
    columns: Any,
    dtype: Any = float,
    **options: Any,
) -> Any:
    """``func`` of each partition's `Design.new_rows`, as a lazy frame or array.

    Examples
    --------
    >>> import dask.array as da
    >>> from penrrr.formula import from_arrays
    >>> design = from_arrays([1, 2], [[1, 0], [0, 3]]).design
    >>> lazy_new_rows(design, da.ones((1, 2)), [1], lambda rows: rows.X, ["X2"]).compute()
    array([[1.]])
    """
    arrays = {k: v for k, v in options.items() if k != "linear" and np.ndim(v)}
    shared, terms = _opaque(design), np.asarray(terms, int)
    if hasattr(new, "columns"):
        if arrays:
            raise InputError("With a Dask frame, the offset and covariates must be its columns.")
        parts = [_task(Design.new_rows, shared, p, terms, **options) for p in new.to_delayed()]
        return _collect(func, parts, columns, new._meta.index, None, dtype)
    parts = [
        _task(Design.new_rows, shared, blocks.pop("X"), terms, **(options | blocks))
        for _, blocks in _row_blocks({"X": new} | arrays)
    ]
    return _collect(func, parts, columns, None, new.chunks[0], dtype)
