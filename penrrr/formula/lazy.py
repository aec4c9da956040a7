"""Dask data: each partition goes through the same code as a pandas frame."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.design import Design, refuse_other_rows, refuse_partitions
from penrrr.formula.factor import Factor
from penrrr.formula.new_data import NewRows
from penrrr.formula.order import refuse_unsorted
from penrrr.formula.past import lagged
from penrrr.formula.plan import Plan
from penrrr.formula.rows import Selection, Source, Tally
from penrrr.formula.sample import Sample
from penrrr.tables.containers import is_lazy, is_lazy_frame
from penrrr.tables.table import Table


def _task(func: Callable, *args: Any, **kwargs: Any) -> Any:
    from dask import delayed

    return delayed(func)(*args, **kwargs)


def _opaque(value: Any) -> Any:
    """One node of the graph that every partition shares, and that Dask does not take apart."""
    from dask import delayed

    return delayed(value, traverse=False)


def empty_columns(data: Any, names: list[Any]) -> set[str]:
    """Those of a Dask frame's columns that have no value."""
    if not names or data[names].partitions[0].count().compute().all():
        return set()
    counts = data[names].count().compute()
    return set(map(str, counts.index[counts == 0]))


def _row_blocks(arrays: dict[str, Any]) -> Iterator[tuple[pd.Index, dict[str, Any]]]:
    """Arrays cut at the same rows, as delayed blocks of their full width."""
    import dask.array as da

    if any(is_lazy(each) and not isinstance(each, da.Array) for each in arrays.values()):
        raise InputError("A Dask frame needs a formula. Without one, pass Dask arrays.")
    if any(isinstance(each, str | pd.Series | pd.DataFrame | Table) for each in arrays.values()):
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
    given = {k: v for k, v in values.items() if not isinstance(v, Number | None)}
    sources = [_task(make, index=index, **(values | some)) for index, some in _row_blocks(given)]
    arrays = {name: each if is_lazy(each) else np.asarray(each) for name, each in given.items()}
    return sources, values | {k: np.empty((0, *a.shape[1:]), a.dtype) for k, a in arrays.items()}


def _read_by(factors: list[tuple[str, Factor]]) -> dict[str, set[str]]:
    names: dict[str, set[str]] = {}
    for part, factor in factors:
        names.setdefault(part, set()).update(factor.columns)
    return names


def _columns(source: Source, names: dict[str, set[str]], rows: Any) -> dict[str, pd.DataFrame]:
    tables = source.tables
    return {
        part: pd.DataFrame(
            {name: tables[part].column(name).array[rows] for name in each}, tables["x"].index[rows]
        )
        for part, each in names.items()
    }


def _select(plan: Plan, source: Source) -> Selection:
    found = plan.select(source)
    if plan.missing == "raise":
        found.refuse_missing()
    refuse_unsorted(source.timeline, found.keep)
    return found


def _factor_columns(plan: Plan, source: Source) -> tuple[Selection, Tally]:
    """The kept rows of the few columns that levels and transforms are learnt from."""
    found = plan.measure(_select(plan, source))
    frames = _columns(source, _read_by(plan.factors), found.keep)
    tables = {part: Table(frame) for part, frame in frames.items()}
    keep, values = found.keep[found.keep], {part: {} for part in tables}  # type: ignore[var-annotated]
    chunk = Selection(
        Source(tables), keep, values, ranges=found.ranges, non_numbers=found.non_numbers
    )
    return chunk, found.tally()


def _sample(plan: Plan, source: Source) -> Sample:
    return plan.assemble(_select(plan, source))


def _part(plan: Plan, source: Source, labels: str | None) -> tuple[Sample, Any, Tally]:
    found = _select(plan, source)
    sample, tally = plan.assemble(found), found.tally()
    if tally.kept:
        tally.screen = plan.screen(sample)
    raw = source.groups if labels is None else source.tables["x"].column(labels)
    return sample, None if raw is None else raw.to_numpy()[sample.keep], tally


@dataclass(frozen=True)
class _OnPartition:
    """``func`` of a partition's rows, as one object that Dask does not take apart."""

    rows_of: Callable[..., Sample | NewRows]
    func: Callable[[Any], pd.DataFrame]

    def __call__(self, partition: Any) -> pd.DataFrame:
        return self.func(self.rows_of(partition))

    def values(self, partition: Any) -> np.ndarray:
        return self(partition).to_numpy()


def _as_array(each: _OnPartition, blocks: list[Any], sizes: Any, meta: pd.DataFrame) -> Any:
    import dask.array as da

    shared, dtype = _opaque(each), meta.to_numpy().dtype
    blocks = [_task(_OnPartition.values, shared, block) for block in blocks]
    shapes = ((size, meta.shape[1]) for size in sizes)
    return da.concatenate([da.from_delayed(b, s, dtype) for b, s in zip(blocks, shapes)])


def _as_frame(each: _OnPartition, data: Any, meta: pd.DataFrame) -> Any:
    """map_partitions tells Dask that the rows are the frame's own, whatever their labels."""
    return data.map_partitions(each, meta=meta.set_axis(data._meta.index), enforce_metadata=False)


def _frame_sample(plan: Plan, make: Callable[[Table], Source], frame: pd.DataFrame) -> Sample:
    return _sample(plan, make(Table(frame)))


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

    def __init__(self, plan: Plan, grouped: bool, data: Any, make: Any = None) -> None:
        """``data`` is a frame whose partitions ``make`` turns into sources, or delayed sources."""
        if plan.missing == "impute":
            raise InputError("missing='impute' needs the rows in memory. Call .compute() first.")
        if expressions := lagged(plan.lists.values()):
            refuse_partitions(expressions[0].label)
        self.grouped, self._plan, self._data, self._make = grouped, plan, data, make
        self._sources = data
        if make is not None:
            self._sources = [_task(make, _task(Table, part)) for part in data.to_delayed()]
        self._survey()
        plan.learn(self._chunks)
        self.design: Design = plan.design

    def _survey(self) -> None:
        """Bring together the columns of the expressions that must see them whole."""
        from dask import compute

        if not (names := _read_by(self._plan.unsurveyed())):
            return
        shared, rows = _opaque(names), _opaque(slice(None))
        parts = compute(*(_task(_columns, each, shared, rows) for each in self._sources))
        # Partitions often repeat their labels, which would not align.
        frames = {k: pd.concat([each[k] for each in parts], ignore_index=True) for k in names}
        self._plan.survey({part: Table(frame) for part, frame in frames.items()})
        if any(map(len, frames.values())):
            for terms in self._plan.lists.values():
                refuse_other_rows(terms)

    def _chunks(self) -> Iterator[Selection]:
        plan, total = _opaque(self._plan), Tally(Counter())
        for source in self._sources:
            chunk, tally = _task(_factor_columns, plan, source).compute()
            total += tally
            if tally.kept:
                yield chunk
        if not total.kept:
            total.review()

    def report(self, tally: Tally) -> list[str]:
        """Raise or warn as for rows in memory. Returns the notes."""
        tally.review()
        if tally.screen:
            tally.screen.report()
        return self._plan.notes + tally.notes()

    def reserved_ok(self, name: Any) -> bool:
        """Whether a column is neither a predictor nor a response."""
        return all(str(name) not in self._plan.lists[part].reads for part in "yx")

    def parts(self, labels: str | None = None) -> list[Any]:
        """Per partition, a delayed (Sample, the column ``labels`` or the groups, Tally)."""
        plan = _opaque(self._plan)
        return [_task(_part, plan, source, labels) for source in self._sources]

    def map(self, func: Callable[[Sample], pd.DataFrame], meta: pd.DataFrame) -> Any:
        """``func`` of each partition's sample, lazily. ``meta`` is what it gives for no rows."""
        if self._make is None:
            each = _OnPartition(partial(_sample, self._plan), func)
            return _as_array(each, self._sources, [np.nan] * len(self._sources), meta)
        each = _OnPartition(partial(_frame_sample, self._plan, self._make), func)
        return _as_frame(each, self._data, meta)


def _block_rows(design: Design, terms: np.ndarray, options: dict, blocks: dict) -> NewRows:
    given = options | blocks
    return design.new_rows(given.pop("X"), terms, **given)


def lazy_new_rows(
    design: Design,
    new: Any,
    terms: Any,
    func: Callable[[NewRows], pd.DataFrame],
    meta: pd.DataFrame,
    **options: Any,
) -> Any:
    """``func`` of each partition's `Design.new_rows`, as a lazy frame or array.

    Examples
    --------
    >>> import dask.array as da
    >>> from penrrr.formula import from_arrays
    >>> design = from_arrays([1, 2], [[1, 0], [0, 3]]).design
    >>> meta = pd.DataFrame({"X2": []})
    >>> as_frame = lambda rows: pd.DataFrame(rows.X.values)
    >>> lazy_new_rows(design, da.ones((1, 2)), [1], as_frame, meta).compute()
    array([[1.]])
    """
    arrays = {k: v for k, v in options.items() if k != "linear" and np.ndim(v)}
    design.check_partitions(terms)
    if is_lazy_frame(new):
        if arrays:
            raise InputError("With a Dask frame, the offset and covariates must be its columns.")
        if new.ndim == 1:  # in memory, a Series may be one row
            new = new.to_frame(design.x.reads[0])
        each = _OnPartition(partial(design.new_rows, terms=terms, **options), func)
        return _as_frame(each, new, meta)
    each = _OnPartition(partial(_block_rows, design, terms, options), func)
    blocks = [blocks for _, blocks in _row_blocks({"X": new} | arrays)]
    return _as_array(each, blocks, new.chunks[0], meta)
