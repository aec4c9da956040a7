"""Signs that a column of text is no factor: it holds numbers, dates, ids or misspellings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import pandas as pd

from penrrr.errors import InputError, warn

# A number as people write it, perhaps with a currency, a bound, separators or a percent sign.
_NUMBER = re.compile(r"\s*[<>$€£(]?\s*[-+−]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s*[-%)]?\s*")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"\s*("
    r"\d{4}[-/.]\d\d?[-/.]\d\d?"  # 2020-01-31
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}"  # 31.1.2020
    r"|\d\d?/\d\d?/\d\d"  # 1/31/20
    r"|\d{4}-(0[1-9]|1[0-2])"  # 2020-01
    rf"|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?\d{{2,4}}"  # 31 Jan 2020, January 31, 2020
    r")([ T].*)?",  # a time of day
    re.IGNORECASE,
)
# What changes the look of a label and not its meaning.
_DECORATION = re.compile(
    r"</?[a-z]+>"  # an HTML tag
    r"|\x1b\[[\d;]*m"  # a terminal colour
    r"|^\*\*(?=\w)|(?<=\w)\*\*$"  # Markdown's bold type
    r"|(?<=[^\W\d])[-_ ](?=[^\W\d])"  # a hyphen, underscore or space between two words
)
# AA, Aa and aa, once they are in lower case. They are different levels on purpose.
_GENOTYPE = re.compile(r"(([a-z])[/|]?\2[ /]?)+")
# Text that stands for a missing value, in lower case.
_BLANKS = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing", "nd"}

_MOST_CODES = 5  # up to so many numbers among a column's categories may be codes, not a scale
_RARER = 3  # a misspelt level has at most a third of the rows of the right one
_LEAST_ROWS_FOR_ID = 5  # fewer rows may all differ by chance
_DISTINCT_SHARE_OF_ID = 0.9  # an id may repeat in a few rows


# How messages name a column, a row and a cell


def written(name: str) -> str:
    """A column's name as it must be written in a formula."""
    return name if name.isidentifier() else f"`{name}`"


def row_label(index: pd.Index, row: Any) -> str:
    """The label of the row at this position, as text for a message."""
    (label,) = index[[int(row)]].tolist()  # tolist gives Python's scalars, which print plainly
    return repr(label)


class Cell(NamedTuple):
    """A value in a column, with the `row_label` of its row."""

    value: Any
    row: str


# Numbers as text


def _mostly_match(pattern: re.Pattern, values: Iterable[Any]) -> bool:
    """Whether more than half of the values that are not blank match the pattern."""
    texts = [text for text in map(str, values) if text.strip().lower() not in _BLANKS]
    matching = [text for text in texts if pattern.fullmatch(text)]
    return 2 * len(matching) > len(texts)


def first_non_number(column: pd.Series) -> Cell | None:
    """The cell that kept a column from being read as numbers, if any did."""
    distinct = column.dropna().drop_duplicates().astype(object)
    is_number = pd.to_numeric(distinct, errors="coerce").notna().to_numpy()
    others = distinct[~is_number]
    if len(others) == 0:
        return None
    return Cell(others.iloc[0], row_label(others.index, 0))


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
    if not _mostly_match(_NUMBER, values) or _mostly_match(_DATE, values):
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
    numbers = [level for level in levels if _NUMBER.fullmatch(str(level))]
    return _MOST_CODES < len(numbers) < len(levels)


# One level under two spellings


def check_spellings(name: str, levels: list[Any], counts: Counter) -> None:
    """Raise if two levels look the same in print. Warn if a rare one resembles a common one.

    ``counts`` has the number of rows of each level.
    """
    texts = [level for level in levels if isinstance(level, str)]
    commonest_first = sorted(texts, key=lambda level: -counts[level])
    by_appearance: dict[str, str] = {}
    by_word: dict[str, str] = {}
    for level in commonest_first:
        appearance = _as_printed(level)
        lookalike = by_appearance.setdefault(appearance, level)
        if lookalike != level:
            _refuse_lookalikes(name, lookalike, level)

        word = _bare_word(appearance)
        commonest = by_word.setdefault(word, level)
        is_rare = 0 < _RARER * counts[level] <= counts[commonest]
        if word and is_rare and not _GENOTYPE.fullmatch(word):
            warn(
                f"{name!r} has the level {level!r} in {counts[level]:,} rows, beside {commonest!r} "
                f"in {counts[commonest]:,}. If they are the same, merge them with .replace()."
            )


def _as_printed(text: str) -> str:
    """Text in one Unicode form, without invisible characters and with single spaces."""
    normal = unicodedata.normalize("NFKC", text)
    visible = "".join(char for char in normal if unicodedata.category(char) != "Cf")
    return " ".join(visible.split())


def _bare_word(text: str) -> str:
    """Text without its accents, capitals, decoration and outer punctuation."""
    decomposed = unicodedata.normalize("NFD", text)  # accents become the marks U+0300 to U+036F
    unaccented = "".join(char for char in decomposed if not "\u0300" <= char < "\u0370")
    return _DECORATION.sub("", unaccented.casefold()).strip(".,;:!'\" ")


def _refuse_lookalikes(name: str, one: str, other: str) -> NoReturn:
    first, second = sorted([one, other])
    if first.strip() == second.strip():
        cause = "spaces"
        remedy = "Trim the column with .str.strip()"
    else:
        cause = f"spaces or Unicode form ({first!a}, {second!a})"
        remedy = "Tidy the column with .str.normalize('NFKC') and .str.replace()"
    raise InputError(
        f"{name!r} has the levels {first!r} and {second!r}, which differ only in {cause}. "
        f"{remedy}, or rename one of them."
    )


# Dates and ids


def names_rows(count: int, rows: int) -> bool:
    """Whether so many different values are nearly one for each row, as those of an id are."""
    return rows >= _LEAST_ROWS_FOR_ID and count > _DISTINCT_SHARE_OF_ID * rows


def refuse_date(name: str) -> NoReturn:
    raise InputError(
        f"Column {name!r} holds dates or times. Write `- {name}` in the formula to leave it out, "
        f"convert it to numbers, or write C({written(name)}) for a level per value."
    )


def refuse_identifier(name: str, levels: list[Any], rows: int) -> None:
    """Raise if a column of labels that `.` picked up is a date or names the rows."""
    if _mostly_match(_DATE, levels):
        refuse_date(name)
    if names_rows(len(levels), rows):
        raise InputError(
            f"Column {name!r} looks like an id: it has {len(levels):,} different values in "
            f"{rows:,} rows. Write `- {name}` in the formula to leave it out, or make it the index."
        )
