"""A frame and the matrices that a formula takes from the scope, as one table."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.tables.table import Table, spans


class JoinedTable(Table):
    """The columns of several tables with the same rows. None is copied.

    The first is a frame's. Where several have a name, the last one's column is used.
    """

    def __init__(self, parts: list[Table]) -> None:
        first = parts[0]
        self._parts = parts
        self.frame = first.frame
        self.container = None
        self.has_integers = first.has_integers
        self._part_of: dict[str, Table] = {}
        for part in parts:
            self._part_of.update(dict.fromkeys(part.names, part))
        self.set_labels(pd.Index(list(self._part_of), dtype=object), first.index)
        self.repeated = set().union(*(part.repeated for part in parts))
        self.non_numpy = self._own(lambda part: part.non_numpy)
        self.sparse = self._own(lambda part: part.sparse)

    def _own(self, names_of: Callable[[Table], set[str]]) -> set[str]:
        """The names that a function gives for the parts, without those that another part hides."""
        return {
            name for part in self._parts for name in names_of(part) if self._part_of[name] is part
        }

    @property
    def parts(self) -> list[Table]:
        return self._parts

    def with_columns(self, other: Table) -> "JoinedTable":
        first, *rest = self._parts
        return JoinedTable([first.with_columns(other), *rest])

    def refuse_unknown(self, name: str) -> NoReturn:
        self._parts[0].refuse_unknown(name)  # a hint from a million names would take too long

    def _by_part(self, names: Sequence[str]) -> Iterator[tuple[Table, list[str]]]:
        """Each run of these names that one part has."""
        self.positions(names)  # which raises for an unknown name
        for part, run in groupby(names, self._part_of.__getitem__):
            yield part, list(run)

    def dtype(self, name: str) -> np.dtype:
        return self._part_of[name].dtype(name)

    def column(self, name: str) -> pd.Series:
        [(part, _)] = self._by_part([name])
        return part.column(name)

    def floats(self, names: Sequence[str], copy: bool = False) -> np.ndarray:
        runs = list(self._by_part(names))
        if len(runs) == 1:
            [(part, run)] = runs
            return part.floats(run, copy)
        return np.hstack([np.empty((self.n, 0)), *(part.floats(run) for part, run in runs)])

    def pieces(self, names: Sequence[str]) -> Iterator[slice]:
        return spans(len(names), self.n)

    def compressed(self, names: Sequence[str]) -> sparse.csc_array:
        blocks = [part.compressed(run) for part, run in self._by_part(names)]
        return sparse.csc_array(sparse.hstack([sparse.csc_array((self.n, 0)), *blocks], "csc"))
