"""Times of any kind as ranks: numbers, dates, periods, ordered categories, or text for those."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.tables.checks import row_label

# Only a date that starts with its year is read the same way in every country.
_YEAR_FIRST = re.compile(r"\d{4}[-/]\d\d?([-/]\d\d?([ T].+)?)?")


def time_ranks(values: pd.Series, option: str) -> np.ndarray:
    """Each value's rank in time, and -1 where it is missing. Equal times get equal ranks.

    Examples
    --------
    >>> time_ranks(pd.Series(["10", "9", None, "9.0"]), "time")
    array([ 1,  0, -1,  0])
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        if values.dtype.ordered:
            return values.cat.codes.to_numpy(np.int64)
        values = values.astype(object)
    if _holds_text(values):
        values = _parsed(values, option)
    try:
        return pd.factorize(values, sort=True)[0].astype(np.int64)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"The values of {option} cannot be put in order ({error}). Make them all numbers, or "
            "all dates with pd.to_datetime."
        ) from None


def index_ranks(index: pd.Index) -> np.ndarray | None:
    """The ranks of an index of dates or periods, and None for any other."""
    if index.nlevels > 1 or not len(index):
        return None
    first = index[0]
    is_date = hasattr(first, "year") or (isinstance(first, str) and _YEAR_FIRST.fullmatch(first))
    if is_date:
        with suppress(InputError):  # later labels are no dates
            return time_ranks(index.to_series(), "the index")
    return None


def _holds_text(values: pd.Series) -> bool:
    if values.dtype.kind in "fiubmM" or isinstance(values.dtype, pd.PeriodDtype):
        return False
    return any(isinstance(each, str | bytes) for each in values.to_numpy(object))


def _parsed(values: pd.Series, option: str) -> pd.Series:
    """Text as the numbers or the dates that it spells. A blank cell is missing."""
    codes, distinct = pd.factorize(values.to_numpy(object))
    texts = pd.Series([str(each).strip() for each in distinct], dtype=object)
    dated = texts.str.fullmatch(_YEAR_FIRST.pattern)
    if dated.any():
        parsed = pd.to_datetime(texts.where(dated), format="ISO8601", utc=True, errors="coerce")
    else:
        parsed = pd.to_numeric(texts, errors="coerce")
    unread = np.flatnonzero(parsed.isna() & (texts != ""))
    if len(unread):
        row = row_label(values.index, np.argmax(codes == unread[0]))
        raise InputError(
            f"{option} holds text whose order is not certain, such as {texts[unread[0]]!r} in row "
            f"{row}. Convert dates with pd.to_datetime(values, format=...), or list labels in "
            "their order with pd.Categorical(values, categories=[...], ordered=True)."
        )
    return pd.Series(parsed.array.take(codes, allow_fill=True))
