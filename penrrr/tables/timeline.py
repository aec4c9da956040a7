"""Which row comes after which: in the order of time, within each group."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.tables.checks import row_label


class RowPair(NamedTuple):
    """The labels of a row and of the next in its series, as text for a message."""

    earlier: str
    later: str


@dataclass(eq=False)
class Timeline:
    """The rows of a frame as series, one for each group. A row without a time or group is in none.

    Where a method takes ``rows``, that is a boolean mask of the rows to consider, or None for all.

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
        """The number of each row's series, and -1 for a row that is in none."""
        if self.groups is None:
            series = np.zeros(len(self.index), np.int64)
        else:
            series, _ = pd.factorize(self.groups)
        if self.times is None:
            return series
        return np.where(self.times < 0, -1, series)

    @cached_property
    def order(self) -> np.ndarray:
        """The rows of one series after those of another, each from first to last."""
        keys = [self._series] if self.times is None else [self.times, self._series]
        order = np.lexsort(keys)  # the last key comes first
        return order[self._series[order] >= 0]

    @cached_property
    def places(self) -> np.ndarray:
        """How many rows come before each in its series, and -1 for a row that is in none."""
        self.refuse_ties()
        series = self._series[self.order]
        series_starts = np.searchsorted(series, series)
        places = np.full(len(self.index), -1)
        places[self.order] = np.arange(len(series)) - series_starts
        return places

    def earlier(self, values: pd.Series, lag: int) -> pd.Series:
        """The value so many rows earlier in each row's series, and missing where there is none.

        A row that is in no series keeps its value, so that it is refused or dropped for what it
        does lack: its time or its group.
        """
        # The row that each row takes its value from. For -1, reindex gives a missing value.
        taken_from = np.where(self.places < 0, np.arange(len(values)), -1)
        with_past = np.flatnonzero(self.places[self.order] >= lag)  # positions in `order`
        taken_from[self.order[with_past]] = self.order[with_past - lag]
        return values.reset_index(drop=True).reindex(taken_from).set_axis(values.index)

    def _consecutive(self, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The positions of each row that has a next one in its series, and of those next rows."""
        order = self.order if rows is None else self.order[rows[self.order]]
        in_one_series = np.diff(self._series[order]) == 0
        return order[:-1][in_one_series], order[1:][in_one_series]

    def tie(self, rows: np.ndarray | None = None) -> RowPair | None:
        """The first two rows of one series that have the same time, if there are any."""
        if self.times is None:
            return None
        earlier, later = self._consecutive(rows)
        tied = self.times[earlier] == self.times[later]
        return self._first_pair(earlier[tied], later[tied])

    def reversal(self, rows: np.ndarray | None = None) -> RowPair | None:
        """The first two consecutive rows of a series that the frame has the other way round."""
        if self.times is None:
            return None
        earlier, later = self._consecutive(rows)
        is_reversed = later < earlier
        return self._first_pair(earlier[is_reversed], later[is_reversed])

    def _first_pair(self, earlier: np.ndarray, later: np.ndarray) -> RowPair | None:
        if len(earlier) == 0:
            return None
        return RowPair(row_label(self.index, earlier[0]), row_label(self.index, later[0]))

    def refuse_ties(self, rows: np.ndarray | None = None) -> None:
        tie = self.tie(rows)
        if tie is None:
            return
        if self.groups is None:
            raise InputError(
                f"time has ties: rows {tie.earlier} and {tie.later} have the same time. If the "
                "rows are several series, as of subjects or sites, name those with groups=. "
                "Otherwise drop or average the repeats, or give a finer time."
            )
        raise InputError(
            f"time has ties within a group: rows {tie.earlier} and {tie.later} have the same time "
            "and group. Drop or average the repeats, or give a finer time or finer groups."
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
