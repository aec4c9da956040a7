"""Signs that a column is not what it seems, and the limits on a design's size."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from penrrr.errors import InputError, warn

MAX_COLUMNS = 1_000_000  # that a formula adds to the data's own
MAX_CELLS = 2**30  # in those columns: 8 GiB
MAX_LEVELS = 5_000

_NUMBER = re.compile(r"\s*[<>$€£(]?\s*[-+−]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s*[-%)]?\s*")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d{{4}}-(0[1-9]|1[0-2])|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?\d{{2,4}})([ T].*)?",
    re.IGNORECASE,
)
# Tags, terminal colours, bold type, and what parts two words.
_DECORATION = re.compile(
    r"</?[a-z]+>|\x1b\[[\d;]*m|^\*\*(?=\w)|(?<=\w)\*\*$|(?<=[^\W\d])[-_ ](?=[^\W\d])"
)
_GENOTYPE = re.compile(r"(([a-z])[/|]?\2[ /]?)+")  # as AA, Aa and aa are, in lower case
_BLANKS = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing", "nd"}


def written(name: str) -> str:
    """A column's name as a formula needs it."""
    return name if name.isidentifier() else f"`{name}`"


def row_label(index: pd.Index, row: Any) -> str:
    return repr(index[[int(row)]].tolist()[0])


def _mostly(pattern: re.Pattern, values: Iterable[Any]) -> bool:
    texts = [text for text in map(str, values) if text.strip().lower() not in _BLANKS]
    return bool(texts) and 2 * sum(bool(pattern.fullmatch(t)) for t in texts) > len(texts)


class Cell(NamedTuple):
    value: Any
    row: str  # its label


def first_non_number(column: pd.Series) -> Cell | None:
    """The cell that kept a column from being read as numbers, if any did."""
    cells = column.dropna().drop_duplicates().astype(object)
    unread = cells[pd.to_numeric(cells, errors="coerce").isna().to_numpy()]
    return Cell(unread.iloc[0], row_label(unread.index, 0)) if len(unread) else None


def refuse_text(
    name: str, values: Iterable[Any], remedy: str = "", cell: Cell | None = None
) -> NoReturn:
    """Raise for a column that must hold numbers. ``cell`` is its `first_non_number`, if known."""
    if cell is None:
        texts = pd.Series(list(values), dtype=object)
        found = first_non_number(texts)
        example = repr(found.value if found else texts.iloc[0])
    else:
        example = f"{cell.value!r}, in row {cell.row}"
    raise InputError(
        f"{name!r} must hold numbers, but it holds text or labels such as {example}. "
        f"Convert it with pd.to_numeric{remedy}."
    )


def refuse_numbers_as_text(name: str, values: Sequence[Any], cell: Cell | None) -> None:
    """Raise if most of a column's distinct values are numbers. ``cell`` is as in `refuse_text`."""
    if not _mostly(_NUMBER, values) or _mostly(_DATE, values):
        return
    remedy = f"with pd.to_numeric, or write C({written(name)}) if these are categories."
    if cell is None:
        raise InputError(
            f"{name!r} holds numbers as text, such as {values[0]!r}. Convert it {remedy}"
        )
    raise InputError(
        f"{name!r} holds numbers as text, because {cell.value!r} in row {cell.row} is not a "
        f"number. Correct such cells, or drop the row if it holds units. Then convert the column "
        f"{remedy}"
    )


def is_labelled_scale(levels: list[Any]) -> bool:
    """Whether categories are many numbers and some text, as a survey's ages and "refused" are."""
    numbers = sum(bool(_NUMBER.fullmatch(str(level))) for level in levels)
    return 5 < numbers < len(levels)


def check_spellings(name: str, levels: list[Any], counts: Counter) -> None:
    """Raise if levels that look alike have split one in two. Warn if a slip may have."""
    alike: dict[str, str] = {}
    similar: dict[str, str] = {}
    texts = [level for level in levels if isinstance(level, str)]
    for level in sorted(texts, key=lambda level: -counts[level]):
        visible = (
            c for c in unicodedata.normalize("NFKC", level) if unicodedata.category(c) != "Cf"
        )
        shown = " ".join("".join(visible).split())
        if (other := alike.setdefault(shown, level)) != level:
            first, second = sorted([other, level])
            if first.strip() == second.strip():
                cause, remedy = "spaces", "Trim the column with .str.strip()"
            else:
                cause = f"spaces or Unicode form ({first!a}, {second!a})"
                remedy = "Tidy the column with .str.normalize('NFKC') and .str.replace()"
            raise InputError(
                f"{name!r} has the levels {first!r} and {second!r}, which differ only in {cause}. "
                f"{remedy}, or rename one of them."
            )
        letters = (c for c in unicodedata.normalize("NFD", shown) if not "\u0300" <= c < "\u0370")
        word = _DECORATION.sub("", "".join(letters).casefold()).strip(".,;:!'\" ")
        other = similar.setdefault(word, level)
        if word and 0 < 3 * counts[level] <= counts[other] and not _GENOTYPE.fullmatch(word):
            warn(
                f"{name!r} has the level {level!r} in {counts[level]:,} rows, beside {other!r} in "
                f"{counts[other]:,}. If they are the same, merge them with .replace()."
            )


def names_rows(count: int, rows: int) -> bool:
    """Whether so many different values are nearly one for each row."""
    return rows > 4 and count > 0.9 * rows


def refuse_date(name: str) -> NoReturn:
    raise InputError(
        f"Column {name!r} holds dates or times. Write `- {name}` in the formula to leave it out, "
        f"convert it to numbers, or write C({written(name)}) for a level per value."
    )


def refuse_identifier(name: str, levels: list[Any], rows: int) -> None:
    """Raise if a column of labels that `.` picked up is a date or names the rows."""
    if _mostly(_DATE, levels):
        refuse_date(name)
    if names_rows(len(levels), rows):
        raise InputError(
            f"Column {name!r} looks like an id: it has {len(levels):,} different values in "
            f"{rows:,} rows. Write `- {name}` in the formula to leave it out, or make it the index."
        )


def check_size(rows: int, columns: int) -> None:
    """Refuse a design whose added columns would not fit in memory. ``rows`` is 0 if unknown."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        size = f", or {8 * rows * columns / 2**30:,.1f} GiB for {rows:,} rows" if rows else ""
        raise InputError(
            f"The design is too large for memory: the formula makes {columns:,} columns{size}. "
            f"The limits are {MAX_COLUMNS:,} such columns and {8 * MAX_CELLS // 2**30} GiB. Use "
            "fewer interactions or levels."
        )


def check_spline(rows: int, columns: float) -> None:
    if columns > MAX_LEVELS:
        raise InputError(
            f"it asks for {columns:,} columns, and the limit for a spline is {MAX_LEVELS:,}. Use a "
            "smaller df or fewer knots."
        )
    check_size(rows, int(columns))


def check_range(name: str, kind: str, values: np.ndarray, index: pd.Index) -> None:
    """Raise if a response has a value that its family cannot take. NaN passes."""
    need, outside = {
        "count": ("counts (whole numbers from 0)", lambda y: (y < 0) | (np.floor(y) < y)),
        "binary": ("values between 0 and 1", lambda y: (y < 0) | (y > 1)),
        "positive": ("positive values", lambda y: y <= 0),
        "nonnegative": ("values that are not negative", lambda y: y < 0),
    }[kind]
    if len(rows := np.flatnonzero(outside(values))):
        value = values[rows[0]]
        fault = "negative " if value < 0 else "fractional " if kind == "count" else ""
        remedy = "Correct the data or choose another family."
        if kind == "binary" and value > 1:
            remedy = (
                "For counts of successes, R's cbind(successes, failures), name the successes alone "
                "and give their totals as trials=."
            )
        raise InputError(
            f"The family of response {name!r} needs {need}, but row {row_label(index, rows[0])} "
            f"has the {fault}value {value:.15g}. {remedy}"
        )


def check_trials(name: str, counts: np.ndarray, trials: np.ndarray, index: pd.Index) -> None:
    """Raise unless a binomial response holds whole counts out of whole trials. NaN passes."""
    for outside, fault in (
        ((trials < 0) | (trials % 1 > 0), "The trials must be whole numbers from 0"),
        (counts % 1 > 0, "With trials=, a response holds whole counts and not proportions"),
        ((counts < 0) | (counts > trials), "A count must lie between 0 and its trials"),
    ):
        for row in np.flatnonzero(outside)[:1]:
            raise InputError(
                f"{fault}, but in row {row_label(index, row)} {name!r} is {counts[row]:.15g} out "
                f"of {trials[row]:.15g}. Correct the data."
            )
