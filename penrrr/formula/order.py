"""The option `time`, in each of its forms, as the order of the training rows and of new ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, suggest, warn
from penrrr.tables.containers import as_table
from penrrr.tables.table import Table
from penrrr.tables.timeline import Timeline
from penrrr.tables.times import index_ranks, time_ranks

# What an `Order` holds in place of a column's name.
_INDEX, _DATE_INDEX, _VALUES = "(index)", "(date index)", "(values)"
_ONE_COLUMN = (
    "time must be one column, not {}. Combine them into one, as pd.to_datetime does with year, "
    "month and day. A column that tells the series apart goes in groups=."
)


def read_time(time: Any, partitioned: bool) -> Any:
    """The option as a name, as values, or as a bool: whether a date index may give the order."""
    if time is None or isinstance(time, bool | np.bool_):
        # Dask's rows stay in the order in which they are stored.
        return (time is None or bool(time)) and not partitioned
    if pd.api.types.is_scalar(time):
        return str(time)
    if partitioned:
        raise InputError(
            "With Dask data, time must be True, False or the name of a frame's column. Sort the "
            "rows by time, and pass time=True."
        )
    return time


def find_timeline(table: Table, time: Any, groups: pd.Series | None) -> Timeline:
    """The order of the table's rows. ``time`` is as `read_time` gives it."""
    if time is False:
        return Timeline(table.index, None, groups)
    if time is True:
        return _by_date_index(table.index, groups)
    if isinstance(time, str):
        values = _named(table, time)
        if values is None:
            raise InputError(
                f"time={time!r} names no column of the data, and no level of its index."
                f"{suggest(time, [*table.names, *_levels(table.index)])} Give a column's name, a "
                "time for each row, or True if the rows are in order."
            )
        return Timeline(table.index, time_ranks(values, f"time={time!r}"), groups)
    return Timeline(table.index, time_ranks(_given(table, time), "time"), groups)


def _by_date_index(index: pd.Index, groups: pd.Series | None) -> Timeline:
    """Nobody asked for the index, so one that gives no clear order is no error."""
    ranks = index_ranks(index)
    if ranks is not None and (ranks >= 0).all():
        timeline = Timeline(index, ranks, groups)
        if timeline.tie() is None:
            return timeline
    return Timeline(index, None, groups)


def _levels(index: pd.Index) -> dict[str, int]:
    return {str(name): k for k, name in enumerate(index.names) if name is not None}


def _named(table: Table, name: str) -> pd.Series | None:
    """The column of that name, or else that level of the index."""
    if name in table.where:
        return table.column(name)
    levels = _levels(table.index)
    if table.index.nlevels == 1:
        levels[_INDEX] = 0
    if name in levels:
        return pd.Series(table.index.get_level_values(levels[name]), table.index)
    return None


def _given(table: Table, values: Any) -> pd.Series:
    if isinstance(values, pd.MultiIndex):
        raise InputError(_ONE_COLUMN.format(f"the {values.nlevels} levels of a MultiIndex"))
    listed = isinstance(values, list | tuple | range | pd.Index | pd.api.extensions.ExtensionArray)
    if listed or (isinstance(values, np.ndarray) and values.ndim == 1):
        if len(values) != table.n:
            _refuse_length(table, values)
        return pd.Series(values, table.index)
    own = as_table(values, "time", "time", table.index)
    if len(own.names) != 1:
        raise InputError(_ONE_COLUMN.format(len(own.names)))
    return own.column(own.names[0])


def _refuse_length(table: Table, values: Any) -> None:
    if len(values) and all(str(each) in table.where for each in values):
        if len(values) == 1:
            raise InputError(f"Give the column's name without a list: time={values[0]!r}.")
        raise InputError(_ONE_COLUMN.format(len(values)))
    raise InputError(
        f"time has {len(values):,} values, but the data has {table.n:,} rows. Give one for each "
        "row, or a column's name."
    )


@dataclass(frozen=True)
class Order:
    """Where new rows have their times and groups, for a model with lags. It holds only names."""

    time: bool | str
    groups: str | None

    @classmethod
    def of(cls, table: Table, time: Any, groups: Any) -> "Order":
        """From the training table, which has its timeline, and the options."""
        timeline = table.timeline
        if time is True and timeline.times is not None:
            time = table.index
        elif time is True:
            _warn_of_unused_dates(timeline)
        if not isinstance(time, bool | str):
            time = _name_of(table, _given(table, time))
            if time == _INDEX and index_ranks(table.index) is not None:
                time = _DATE_INDEX
        if isinstance(groups, str | int):
            return cls(time, str(groups))
        return cls(time, None if timeline.groups is None else _name_of(table, timeline.groups))

    def timeline(self, table: Table) -> Timeline:
        """The order of new rows."""
        groups = None if self.groups is None else _new_column(table, self.groups, "groups")
        if isinstance(self.time, bool):
            return find_timeline(table, self.time, groups)
        if _named(table, self.time) is None and (ranks := index_ranks(table.index)) is not None:
            return Timeline(table.index, ranks, groups)
        times = _new_column(table, self.time, "time")
        return Timeline(table.index, time_ranks(times, "the new data's time"), groups)


def _warn_of_unused_dates(timeline: Timeline) -> None:
    """Warn if lags follow the frame's order against that of its dates."""
    dated = Timeline(timeline.index, index_ranks(timeline.index), timeline.groups)
    if dated.reversal() is not None:
        warn(
            "lag() follows the frame's order, because the dates of the index repeat or are "
            "missing, but the frame is not in their order. If it holds several series, name them "
            "with groups=. Otherwise correct the dates, or pass time=False to keep this order."
        )


def _name_of(table: Table, values: pd.Series) -> str:
    """The column or the index that values were taken from, as in groups=df["subject"]."""
    for name in str(values.name), _INDEX:
        own = _named(table, name)
        if own is not None and own.equals(values):
            return name
    return _VALUES


def _new_column(table: Table, name: str, option: str) -> pd.Series:
    values = _named(table, name)
    if values is not None:
        return values
    if name == _VALUES:
        raise InputError(
            f"The model's lags follow {option}, which it was given as values, so that of new rows "
            f"is unknown. Make {option} a column of the data, and fit again with its name."
        )
    needed = {_INDEX: "plain index", _DATE_INDEX: "index of dates"}.get(name, f"column {name!r}")
    raise InputError(
        f"The model's lags follow {option}, but the new data has no {needed} to give it. Add one, "
        "as the training data had."
    )


def refuse_unsorted(timeline: Timeline, rows: np.ndarray) -> None:
    """Raise unless a Dask partition holds these rows in the order of their times."""
    if pair := timeline.reversal(rows):
        raise InputError(
            f"Dask data must already be in the order of time, but row {pair[1]} stands before the "
            f"earlier row {pair[0]}. Sort it with sort_values(), or call .compute()."
        )
