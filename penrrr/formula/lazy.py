"""Dask data: each partition goes through the same code as a pandas frame."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.assembly import Assembler
from penrrr.formula.design import Design, refuse_other_rows, refuse_partitions
from penrrr.formula.factor import Factor
from penrrr.formula.inputs import InputTables, Part
from penrrr.formula.learning import Chunk, as_chunk, learn_design, survey, unsurveyed
from penrrr.formula.new_data import NewRows
from penrrr.formula.order import refuse_unsorted
from penrrr.formula.partitioning import (
    ArrayPartitions,
    Delayed,
    FramePartitions,
    PartitionFunction,
    map_blocks,
    map_frame,
    row_blocks,
    shared,
    task,
)
from penrrr.formula.past import lagged
from penrrr.formula.row_counts import RowCounts
from penrrr.formula.sample import Sample
from penrrr.formula.specification import Specification
from penrrr.formula.usable_rows import UsableRows, find_usable_rows
from penrrr.tables.compact import predictor_table
from penrrr.tables.containers import is_lazy_frame
from penrrr.tables.table import Table


class PartitionSample(NamedTuple):
    """What `LazySample.parts` computes for a partition."""

    sample: Sample
    labels: np.ndarray | None  # for each of the sample's rows: its group, or its fold's label
    counts: RowCounts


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
        self, spec: Specification, partitions: FramePartitions | ArrayPartitions, grouped: bool
    ) -> None:
        if spec.imputes:
            raise InputError("missing='impute' needs the rows in memory. Call .compute() first.")
        with_lags = lagged(spec.terms.values())
        if with_lags:
            refuse_partitions(with_lags[0].label)
        #: Whether groups= was given.
        self.grouped = grouped
        self._spec = spec
        self._partitions = partitions
        self._survey()
        self.design: Design = learn_design(spec, self._read_chunks)
        self._assembler = Assembler(spec, self.design)

    def _survey(self) -> None:
        """Collect the columns of the expressions that must see them whole, and survey those."""
        from dask import compute

        names = _columns_read_by(unsurveyed(self._spec))
        if not names:
            return
        shared_names = shared(names)
        tasks = [task(_take_columns, inputs, shared_names) for inputs in self._partitions.inputs]
        by_partition = compute(*tasks)
        tables = {}
        for part in names:
            # Partitions often repeat their labels, which would not align.
            whole = pd.concat([frames[part] for frames in by_partition], ignore_index=True)
            tables[part] = Table(whole)
        survey(self._spec, tables)
        if any(table.n > 0 for table in tables.values()):
            for terms in self._spec.terms.values():
                refuse_other_rows(terms)

    def _read_chunks(self) -> Iterator[Chunk]:
        """A pass over the partitions, one at a time, for `learn_design`."""
        spec = shared(self._spec)
        total = RowCounts()
        for inputs in self._partitions.inputs:
            chunk, counts = task(_small_chunk, spec, inputs).compute()
            total += counts
            if counts.kept:
                yield chunk
        if total.kept == 0:
            total.report()  # which raises, and says why no row is left

    def report(self, counts: RowCounts) -> list[str]:
        """Raise or warn as for rows in memory, given all partitions' counts. Returns the notes."""
        counts.report()
        if counts.value_summary is not None:
            counts.value_summary.report()
        return self._spec.notes + counts.notes()

    def reserved_ok(self, name: Any) -> bool:
        """Whether a column is neither a predictor nor a response."""
        return all(str(name) not in self._spec.terms[part].reads for part in (Part.Y, Part.X))

    def parts(self, labels: str | None = None) -> list[Delayed]:
        """A delayed `PartitionSample` for each partition.

        Its labels are those of the column ``labels``, or else the groups.
        """
        assembler = shared(self._assembler)
        return [
            task(_partition_sample, assembler, inputs, labels) for inputs in self._partitions.inputs
        ]

    def map(self, func: Callable[[Sample], pd.DataFrame], meta: pd.DataFrame) -> Any:
        """``func`` of each partition's sample, lazily. ``meta`` is what it gives for no rows."""
        of_inputs = PartitionFunction(partial(_sample, self._assembler), func)
        return self._partitions.map(of_inputs, meta)


def _columns_read_by(factors: list[tuple[Part, Factor]]) -> dict[Part, set[str]]:
    names: dict[Part, set[str]] = {}
    for part, factor in factors:
        names.setdefault(part, set()).update(factor.columns)
    return names


# What runs on each partition


def _take_columns(
    inputs: InputTables, names: dict[Part, set[str]], keep: np.ndarray | None = None
) -> dict[Part, pd.DataFrame]:
    """A frame of the named columns of each part, on the rows ``keep`` or on all."""
    rows = slice(None) if keep is None else keep
    frames = {}
    for part, part_names in names.items():
        columns = {name: inputs.tables[part].column(name).array[rows] for name in part_names}
        frames[part] = pd.DataFrame(columns, inputs.index[rows])
    return frames


def _checked_rows(spec: Specification, inputs: InputTables) -> UsableRows:
    rows = find_usable_rows(spec, inputs)
    if spec.missing == "raise":
        rows.refuse_missing()
    refuse_unsorted(inputs.timeline, rows.keep)
    return rows


def _small_chunk(spec: Specification, inputs: InputTables) -> tuple[Chunk, RowCounts]:
    """A chunk to send to the client: only the kept rows of the columns that factors read."""
    rows = _checked_rows(spec, inputs)
    frames = _take_columns(inputs, _columns_read_by(spec.factors), rows.keep)
    chunk = Chunk(
        tables={part: Table(frame) for part, frame in frames.items()},
        keep=np.ones(rows.counts.kept, bool),
        factor_values={part: {} for part in frames},
        non_numbers=rows.non_numbers,
        ranges=as_chunk(spec, rows).ranges,
    )
    return chunk, rows.counts


def _sample(assembler: Assembler, inputs: InputTables) -> Sample:
    return assembler.sample(_checked_rows(assembler.spec, inputs))


def _partition_sample(
    assembler: Assembler, inputs: InputTables, label_column: str | None
) -> PartitionSample:
    rows = _checked_rows(assembler.spec, inputs)
    sample = assembler.sample(rows)
    counts = rows.counts
    if counts.kept:
        counts.value_summary = assembler.summarize(sample)
    column = inputs.groups if label_column is None else inputs.tables[Part.X].column(label_column)
    labels = None if column is None else column.to_numpy()[sample.keep]
    return PartitionSample(sample, labels, counts)


# New rows


def _needed_columns(design: Design, new: Any, terms: Any) -> tuple[Any, list[str] | None]:
    """The columns of a Dask array that these terms read, and their names; or else all, and None."""
    names = design.x.reads
    if len(design.matrices) == 1 and new.shape[1:] == (len(design.matrices[0].columns),):
        names = design.matrices[0].columns
    if new.shape[1:] != (len(names),):
        return new, None
    needed = design.reads(terms)
    columns = [j for j, name in enumerate(names) if name in needed] or [0]
    return new[:, columns], [names[j] for j in columns]


def _block_new_rows(
    design: Design,
    terms: np.ndarray,
    options: dict[str, Any],
    names: list[str] | None,
    blocks: dict[str, Any],
) -> NewRows:
    """`Design.new_rows` of one block of X, with the blocks of the options that are arrays."""
    arguments = options | blocks
    X = arguments.pop("X")
    if names is not None:
        X = predictor_table(X, "The new data", "X").renamed(names)
    return design.new_rows(X, terms, **arguments)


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
    arrays = {name: values for name, values in options.items() if np.ndim(values) > 0}
    design.check_partitions(terms)
    if is_lazy_frame(new):
        if arrays:
            raise InputError("With a Dask frame, the offset and covariates must be its columns.")
        if new.ndim == 1:  # in memory, a Series may be taken for one row
            new = new.to_frame(design.x.reads[0])
        new_rows = partial(design.new_rows, terms=terms, **options)
        return map_frame(PartitionFunction(new_rows, func), new, meta)
    new, names = _needed_columns(design, new, terms)
    blocks = [block for _, block in row_blocks({"X": new} | arrays)]
    new_rows = partial(_block_new_rows, design, terms, options, names)
    return map_blocks(PartitionFunction(new_rows, func), blocks, new.chunks[0], meta)
