"""Times of any kind as ranks: numbers, dates, periods, ordered categories, or text for those."""

import re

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
        values = _parse_text(values, option)
    try:
        ranks, _ = pd.factorize(values, sort=True)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"The values of {option} cannot be put in order ({error}). Make them all numbers, or "
            "all dates with pd.to_datetime."
        ) from None
    return ranks.astype(np.int64)


def index_ranks(index: pd.Index) -> np.ndarray | None:
    """The ranks of an index of dates or periods, and None for any other."""
    if index.nlevels > 1 or not len(index):
        return None
    first = index[0]
    is_date = hasattr(first, "year") or (isinstance(first, str) and _YEAR_FIRST.fullmatch(first))
    if not is_date:
        return None
    try:
        return time_ranks(index.to_series(), "the index")
    except InputError:  # some later label is no date
        return None


def _holds_text(values: pd.Series) -> bool:
    is_number_or_time = values.dtype.kind in "fiubmM"
    if is_number_or_time or isinstance(values.dtype, pd.PeriodDtype):
        return False
    return any(isinstance(each, str | bytes) for each in values.to_numpy(object))


def _parse_text(values: pd.Series, option: str) -> pd.Series:
    """Text as the numbers or the dates that it spells. A blank cell is missing."""
    codes, distinct = pd.factorize(values.to_numpy(object))
    texts = pd.Series([str(each).strip() for each in distinct], dtype=object)
    is_dated = texts.str.fullmatch(_YEAR_FIRST.pattern)
    if is_dated.any():
        parsed = pd.to_datetime(texts.where(is_dated), format="ISO8601", utc=True, errors="coerce")
    else:
        parsed = pd.to_numeric(texts, errors="coerce")
    unreadable = np.flatnonzero(parsed.isna() & (texts != ""))
    if len(unreadable):
        first = unreadable[0]
        row = row_label(values.index, np.argmax(codes == first))
        raise InputError(
            f"{option} holds text whose order is not certain, such as {texts[first]!r} in row "
            f"{row}. Convert dates with pd.to_datetime(values, format=...), or list labels in "
            "their order with pd.Categorical(values, categories=[...], ordered=True)."
        )
    return pd.Series(parsed.array.take(codes, allow_fill=True))
