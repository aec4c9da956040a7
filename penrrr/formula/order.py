"""The option `time` as the order of the training rows, and of new ones.

`read_time` leaves the option in one of three forms:

- a bool: the rows keep the frame's order, unless it is True and the index holds dates;
- text: the name of a column, or of a level of the index;
- anything else: a time for each row.

An `Order`, which is saved, has only the first two. For values it holds the name of where they came
from, and three reserved names serve where that was not a column.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from penrrr.errors import InputError, suggest, warn
from penrrr.tables.containers import as_table
from penrrr.tables.table import Table
from penrrr.tables.timeline import Timeline
from penrrr.tables.times import index_ranks, time_ranks

#: The option in one of its three forms. Values may come in any container.
TimeOption = Any

# The reserved names. Saved files hold them.
_INDEX = "(index)"  # the values were the index
_DATE_INDEX = "(date index)"  # they were the index, and that held dates
_VALUES = "(values)"  # they were nowhere in the data, so new rows cannot have them

_ONE_COLUMN = (
    "time must be one column, not {}. Combine them into one, as pd.to_datetime does with year, "
    "month and day. A column that tells the series apart goes in groups=."
)


def read_time(time: Any, partitioned: bool) -> TimeOption:
    """The user's option in one of its three forms. ``partitioned`` is whether it is for Dask."""
    if time is None or isinstance(time, bool | np.bool_):
        if partitioned:  # Dask's rows stay in the order in which they are stored
            return False
        return True if time is None else bool(time)
    if pd.api.types.is_scalar(time):
        return str(time)
    if partitioned:
        raise InputError(
            "With Dask data, time must be True, False or the name of a frame's column. Sort the "
            "rows by time, and pass time=True."
        )
    return time


def find_timeline(table: Table, time: TimeOption, groups: pd.Series | None) -> Timeline:
    """The order of the table's rows."""
    if time is False:
        return Timeline(table.index, groups=groups)
    if time is True:
        return _by_date_index(table.index, groups)
    if isinstance(time, str):
        values = _find_by_name(table, time)
        if values is None:
            hint = suggest(time, [*table.names, *_index_levels(table.index)])
            raise InputError(
                f"time={time!r} names no column of the data, and no level of its index.{hint} Give "
                "a column's name, a time for each row, or True if the rows are in order."
            )
        return Timeline(table.index, time_ranks(values, f"time={time!r}"), groups)
    return Timeline(table.index, time_ranks(_as_series(table, time), "time"), groups)


def _by_date_index(index: pd.Index, groups: pd.Series | None) -> Timeline:
    """The order of an index of dates, if each row has a date of its own; or else the frame's order.

    The user did not ask for the index, so one that gives no clear order is no error.
    """
    ranks = index_ranks(index)
    if ranks is not None and (ranks >= 0).all():
        timeline = Timeline(index, ranks, groups)
        if timeline.tie() is None:
            return timeline
    return Timeline(index, groups=groups)


def _index_levels(index: pd.Index) -> dict[str, int]:
    """The number of each level of the index that has a name."""
    return {str(name): k for k, name in enumerate(index.names) if name is not None}


def _find_by_name(table: Table, name: str) -> pd.Series | None:
    """The column of that name, or else that level of the index, or else None."""
    if name in table.where:
        return table.column(name)
    levels = _index_levels(table.index)
    if table.index.nlevels == 1:
        levels[_INDEX] = 0
    if name in levels:
        return pd.Series(table.index.get_level_values(levels[name]), table.index)
    return None


def _as_series(table: Table, values: Any) -> pd.Series:
    """Times that were given as values, over the table's rows."""
    if isinstance(values, pd.MultiIndex):
        raise InputError(_ONE_COLUMN.format(f"the {values.nlevels} levels of a MultiIndex"))
    sequences = list | tuple | range | pd.Index | pd.api.extensions.ExtensionArray
    is_vector = isinstance(values, np.ndarray) and values.ndim == 1
    if is_vector or isinstance(values, sequences):
        if len(values) != table.n:
            _refuse_length(table, values)
        return pd.Series(values, table.index)
    own = as_table(values, "time", "time", table.index)
    if len(own.names) != 1:
        raise InputError(_ONE_COLUMN.format(len(own.names)))
    return own.column(own.names[0])


def _refuse_length(table: Table, values: Any) -> NoReturn:
    are_column_names = len(values) > 0 and all(str(each) in table.where for each in values)
    if are_column_names:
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

    time: bool | str  # in one of the first two forms of the option
    groups: str | None  # a column's name or a reserved one; None if there are no groups

    @classmethod
    def of(cls, table: Table, time: TimeOption, groups: Any) -> "Order":
        """From the training table, whose timeline is set, and the two options."""
        return cls(_saved_time(table, time), _saved_groups(table, groups))

    def timeline(self, table: Table) -> Timeline:
        """The order of new rows."""
        groups = None if self.groups is None else _new_column(table, self.groups, "groups")
        if isinstance(self.time, bool):
            return find_timeline(table, self.time, groups)
        if _find_by_name(table, self.time) is None:  # an index of dates may stand in for it
            ranks = index_ranks(table.index)
            if ranks is not None:
                return Timeline(table.index, ranks, groups)
        times = _new_column(table, self.time, "time")
        return Timeline(table.index, time_ranks(times, "the new data's time"), groups)


def _saved_time(table: Table, time: TimeOption) -> bool | str:
    """`Order.time` for this option."""
    if time is False or isinstance(time, str):
        return time
    if time is True and table.timeline.times is None:  # the index gave no order
        _warn_of_unused_dates(table.timeline)
        return True
    values = table.index if time is True else time
    name = _name_of(table, _as_series(table, values))
    if name == _INDEX and index_ranks(table.index) is not None:
        return _DATE_INDEX
    return name


def _saved_groups(table: Table, groups: Any) -> str | None:
    """`Order.groups` for this option."""
    if table.timeline.groups is None:
        return None
    if isinstance(groups, str | int):
        return str(groups)
    return _name_of(table, table.timeline.groups)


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
    for name in (str(values.name), _INDEX):
        own = _find_by_name(table, name)
        if own is not None and own.equals(values):
            return name
    return _VALUES


def _new_column(table: Table, name: str, option: str) -> pd.Series:
    """The times or the groups of new rows, by the name that an `Order` holds."""
    values = _find_by_name(table, name)
    if values is not None:
        return values
    if name == _VALUES:
        raise InputError(
            f"The model's lags follow {option}, which it was given as values, so that of new rows "
            f"is unknown. Make {option} a column of the data, and fit again with its name."
        )
    if name == _INDEX:
        needed = "plain index"
    elif name == _DATE_INDEX:
        needed = "index of dates"
    else:
        needed = f"column {name!r}"
    raise InputError(
        f"The model's lags follow {option}, but the new data has no {needed} to give it. Add one, "
        "as the training data had."
    )


def refuse_unsorted(timeline: Timeline, rows: np.ndarray) -> None:
    """Raise unless a Dask partition holds these rows in the order of their times."""
    pair = timeline.reversal(rows)
    if pair is not None:
        raise InputError(
            f"Dask data must already be in the order of time, but row {pair.later} stands before "
            f"the earlier row {pair.earlier}. Sort it with sort_values(), or call .compute()."
        )
