"""One mask for all: which rows a fit can use."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.matrix import Matrix, as_matrix
from penrrr.errors import InputError, warn
from penrrr.formula.factor import Value, refuse_infinite
from penrrr.formula.past import lacks_past
from penrrr.formula.terms import Terms
from penrrr.tables.checks import Cell, first_non_number, row_label, written
from penrrr.tables.screening import Screen
from penrrr.tables.table import Table, spans
from penrrr.tables.timeline import Timeline

PARTIAL = ("observed", "impute")  # the rules that keep a row with some of its responses


@dataclass
class Source:
    """The rows as they came. With a formula, the tables are one and the same."""

    tables: dict[str, Table]  # under "y", "x", "u", "offset" and "trials"
    weights: np.ndarray | None = None
    groups: pd.Series | None = None

    @property
    def timeline(self) -> Timeline:
        return self.tables["x"].timeline


@dataclass
class Selection:
    """The usable rows of a source, and what was computed on the way to them."""

    source: Source
    keep: np.ndarray
    values: dict[str, dict[str, Value]]
    matrix: Matrix | None = None  # X with every row, if it is all of one container; not copied
    blocks: dict[str, np.ndarray] = field(default_factory=dict)  # finished, but with every row
    holes: Counter = field(default_factory=Counter)  # missing cells by column
    dropped: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # for a missing value
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # see origins.py
    non_numbers: dict[str, Cell | None] = field(default_factory=dict)  # by factor
    early: int = 0  # rows left out because their lags lie before the start of their series

    def tally(self) -> "Tally":
        kept = int(self.keep.sum())
        return Tally(self.holes, len(self.keep), kept, len(self.dropped), self.early)

    def empty(self) -> list[str]:
        """The columns without any value."""
        wanted = self.keep.sum() + len(self.dropped)
        return [name for name, count in self.holes.items() if count == wanted]

    def refuse_missing(self) -> None:
        for row in self.dropped[:1]:
            label = row_label(self.source.tables["x"].index, row)
            raise InputError(
                f"Values are missing in {_worst(self.holes)}, first in row {label}. Fill them in, "
                "or pass missing='drop'."
            )


def select(lists: dict[str, Terms], source: Source, missing: str) -> Selection:
    """Find the rows with positive weight, a past for their lags, and no missing value."""
    index = source.tables["x"].index
    wanted = np.ones(len(index), bool) if source.weights is None else source.weights != 0
    early = wanted & lacks_past(lists.values(), source.timeline)
    wanted &= ~early
    found = Selection(source, wanted.copy(), {part: {} for part in lists}, early=int(early.sum()))

    def holes(names: list[str], rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Record the missing ``cells`` of ``rows``, and count them by row."""
        rows, cells = rows[wanted[rows]], cells[wanted[rows]]
        counts = cells.sum(0)
        found.holes.update({names[j]: int(counts[j]) for j in np.flatnonzero(counts)})
        by_row = np.zeros(len(index), int)
        by_row[rows] = cells.sum(1)
        return by_row

    def scan(values: Any, names: list[str]) -> Any:
        block = as_matrix(values)
        # A row's sum is finite unless the row needs a closer look.
        with np.errstate(all="ignore"):
            sums = block.times(np.ones((len(names), 1)))[:, 0]
        suspects = np.flatnonzero(~np.isfinite(sums) & wanted)
        count: Any = 0
        for span in spans(len(suspects), len(names)):
            cells = block.dense(suspects[span])
            refuse_infinite(cells, names, index[suspects[span]])
            count = count + holes(names, suspects[span], np.isnan(cells))
        return count

    def flag(name: str, absent: np.ndarray) -> np.ndarray:
        return holes([name], np.flatnonzero(absent), absent[absent, None])

    for part, terms in lists.items():
        table, names = source.tables[part], terms.plain
        filled = part == "x" and missing == "impute"
        lacking: Any = 0
        if part == "x" and table.is_sparse(names):
            stored = table.compressed(names)
            odd = np.flatnonzero(~np.isfinite(stored.data))
            for j in np.unique(np.searchsorted(stored.indptr, odd, side="right") - 1):
                lacking = lacking + scan(stored[:, [j]].toarray(), [names[j]])
        elif part == "x" and terms.simple and not filled and table.is_all_of(names):
            found.matrix = as_matrix(table.container)
            lacking = scan(table.container, names)
        elif terms.simple and names and not filled:
            found.blocks[part] = table.floats(names, copy=True)
            lacking = scan(found.blocks[part], names)
        else:
            for span in table.pieces(names):
                lacking = lacking + scan(table.floats(names[span]), names[span])
        for label, factor in terms.factors.items():
            if factor.passes:
                with factor.blaming_text(table):
                    absent = ~factor.inputs(table, wanted, training=True)[0]
            else:
                value = found.values[part][label] = factor.evaluate(table, wanted)
                cells = pd.isna(value.data)
                absent = cells.any(1) if cells.ndim == 2 else cells
                if cells.ndim == 2:
                    refuse_infinite(value.data, [label] * cells.shape[1], index)
                elif not value.declared:
                    found.non_numbers[label] = first_non_number(pd.Series(value.data, index))
            lacking = lacking + flag(label, absent)
        partly = part in ("y", "trials") and missing in PARTIAL
        if not filled:
            found.keep &= lacking < (len(terms.terms) if partly else 1)
    if source.weights is not None:
        found.keep &= scan(source.weights[:, None], ["weights"]) == 0
        if len(negative := np.flatnonzero(source.weights < 0)):
            raise InputError(
                f"weights cannot be negative, but row {row_label(index, negative[0])} has "
                f"{source.weights[negative[0]]:g}."
            )
    if source.groups is not None:
        found.keep &= flag("groups", source.groups.isna().to_numpy()) == 0
    found.dropped = np.flatnonzero(wanted & ~found.keep)
    return found


def _worst(holes: Counter) -> str:
    return ", ".join(f"{name!r} ({count:,})" for name, count in holes.most_common(3))


@dataclass
class Tally:
    """What is to be said of the rows. Those of several partitions add up."""

    holes: Counter
    rows: int = 0
    kept: int = 0
    dropped: int = 0
    early: int = 0
    screen: Screen | None = None

    def __add__(self, other: "Tally") -> "Tally":
        pairs = zip(vars(self).values(), vars(other).values())
        return Tally(*(b if a is None else a if b is None else a + b for a, b in pairs))

    def notes(self) -> list[str]:
        notes = []
        if weightless := self.rows - self.kept - self.dropped - self.early:
            notes.append(f"Rows left out for a weight of 0: {weightless:,}.")
        if self.early:
            notes.append(f"Rows left out for having no past to lag: {self.early:,}.")
        return notes

    def review(self) -> None:
        """Raise or warn about the missing values of a whole data set."""
        wanted = self.kept + self.dropped
        if self.early and not wanted:
            raise InputError(
                "No rows are left: all that have a past have a weight of 0. Use shorter lags."
            )
        if not wanted:
            raise InputError(
                "No rows are left: all weights are zero." if self.rows else "The data has no rows."
            )
        for name, count in self.holes.most_common(1):
            if count == wanted:
                term = name if "(" in name else written(name)
                raise InputError(
                    f"{name!r} is missing in every row. Fill it in, or leave it out (- {term})."
                )
        if not self.kept:
            raise InputError(
                f"No rows are left: each has a missing value, most often in {_worst(self.holes)}. "
                "Fill those columns in or leave them out."
            )
        if 10 * self.dropped > wanted:
            warn(
                f"{self.dropped:,} of {wanted:,} rows were dropped for missing values, most often "
                f"in {_worst(self.holes)}."
            )


def compact(block: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """The kept rows of a private array, moved up within its own memory."""
    if keep.all() and (block.flags.c_contiguous or block.flags.f_contiguous):
        return block
    rows, width = np.flatnonzero(keep), block.shape[1]
    if not block.flags.f_contiguous:
        for span in spans(len(rows), width):
            block[span] = block[rows[span]]
        return np.ascontiguousarray(block[: len(rows)])
    out = block.ravel("F")[: len(rows) * width].reshape((len(rows), width), order="F")
    for span in spans(width, len(block)):
        out[:, span] = block.T[span].take(rows, axis=1).T
    return out
