"""Which row comes after which: in the order of time, within each group."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.tables.checks import row_label


@dataclass(eq=False)
class Timeline:
    """The rows of a frame as series, one for each group. A row without a time or group is in none.

    Examples
    --------
    >>> Timeline(pd.RangeIndex(3), np.array([2, 0, 1]), pd.Series(["a", "a", "b"])).order
    array([1, 0, 2])
    """

    index: pd.Index
    times: np.ndarray | None = None  # ranks, and -1 where missing; None for the frame's order
    groups: pd.Series | None = None

    @cached_property
    def _series(self) -> np.ndarray:
        """The number of each row's series, or -1."""
        series = np.zeros(len(self.index), np.int64)
        if self.groups is not None:
            series = pd.factorize(self.groups)[0]
        return series if self.times is None else np.where(self.times < 0, -1, series)

    @cached_property
    def order(self) -> np.ndarray:
        """The rows of one series after those of another, each from first to last."""
        keys = [self._series] if self.times is None else [self.times, self._series]
        order = np.lexsort(keys)
        return order[self._series[order] >= 0]

    @cached_property
    def places(self) -> np.ndarray:
        """How many rows come before each in its series, and -1 for a row that is in none."""
        self.refuse_ties()
        series = self._series[self.order]
        places = np.full(len(self.index), -1)
        places[self.order] = np.arange(len(series)) - np.searchsorted(series, series)
        return places

    def earlier(self, values: pd.Series, lag: int) -> pd.Series:
        """The value so many rows earlier in each row's series, and missing where there is none.

        A row that is in no series keeps its value, so that it is refused or dropped for what it
        does lack: its time or its group.
        """
        rows = np.where(self.places < 0, np.arange(len(values)), -1)
        later = np.flatnonzero(self.places[self.order] >= lag)
        rows[self.order[later]] = self.order[later - lag]
        return values.reset_index(drop=True).reindex(rows).set_axis(values.index)

    def _steps(self, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a row and the next of its series, among ``rows`` or among all."""
        order = self.order if rows is None else self.order[rows[self.order]]
        same = np.diff(self._series[order]) == 0
        return order[:-1][same], order[1:][same]

    def tie(self, rows: np.ndarray | None = None) -> tuple[str, str] | None:
        """The labels of two rows of one series that have the same time."""
        if self.times is None:
            return None
        before, after = self._steps(rows)
        return self._first(before, after, self.times[before] == self.times[after])

    def reversal(self, rows: np.ndarray | None = None) -> tuple[str, str] | None:
        """The labels of a row and the next of its series, which the frame has the other way."""
        if self.times is None:
            return None
        before, after = self._steps(rows)
        return self._first(before, after, after < before)

    def _first(
        self, before: np.ndarray, after: np.ndarray, found: np.ndarray
    ) -> tuple[str, str] | None:
        if not found.any():
            return None
        at = np.argmax(found)
        return row_label(self.index, before[at]), row_label(self.index, after[at])

    def refuse_ties(self, rows: np.ndarray | None = None) -> None:
        tie = self.tie(rows)
        if tie is None:
            return
        if self.groups is None:
            raise InputError(
                f"time has ties: rows {tie[0]} and {tie[1]} have the same time. If the rows are "
                "several series, as of subjects or sites, name those with groups=. Otherwise drop "
                "or average the repeats, or give a finer time."
            )
        raise InputError(
            f"time has ties within a group: rows {tie[0]} and {tie[1]} have the same time and "
            "group. Drop or average the repeats, or give a finer time or finer groups."
        )

    def times_of(self, rows: np.ndarray) -> np.ndarray | None:
        """The ranks of the rows that a fit uses, each of which needs a time of its own."""
        if self.times is None:
            return None
        missing = np.flatnonzero(rows & (self.times < 0))
        if len(missing):
            raise InputError(
                f"time is missing in {len(missing):,} of the rows, first in row "
                f"{row_label(self.index, missing[0])}. Fill it in, or drop those rows."
            )
        self.refuse_ties(rows)
        return self.times[rows]
