"""The columns that `first + ... + last` stands for in a formula."""

import re
from itertools import pairwise
from typing import NamedTuple

from penrrr.errors import InputError, warn

_STEM_AND_NUMBER = re.compile(r"(.*?)(\d+)")


class _NumberedColumn(NamedTuple):
    number: int
    name: str


def columns_between(first: str, last: str, columns: list[str]) -> list[str]:
    """The columns from ``first`` to ``last``: by number if they share a stem, else by position.

    Examples
    --------
    >>> columns_between("Y1", "Y3", ["Y3", "age", "Y1", "Y2"])
    ['Y1', 'Y2', 'Y3']
    """
    first_match = _STEM_AND_NUMBER.fullmatch(first)
    last_match = _STEM_AND_NUMBER.fullmatch(last)
    if first_match is None or last_match is None:
        return _by_position(first, last, columns)
    stem, first_digits = first_match.groups()
    last_stem, last_digits = last_match.groups()
    if stem != last_stem:
        return _by_position(first, last, columns)

    low, high = sorted([int(first_digits), int(last_digits)])
    numbered = _by_number(stem, low, high, columns)
    absent = _first_absent_number([column.number for column in numbered])
    if absent is not None:
        n_digits = len(numbered[0].name) - len(stem)  # so that Y01 is followed by Y02
        name = f"{stem}{absent:0{n_digits}}"
        warn(f"{first} + ... + {last} has a gap: the data has no column {name!r}.")
    names = [column.name for column in numbered]
    return names if int(first_digits) == low else names[::-1]


def _by_position(first: str, last: str, columns: list[str]) -> list[str]:
    if first not in columns or last not in columns[columns.index(first) :]:
        raise InputError(f"In {first} + ... + {last}, {last!r} must follow {first!r} in data.")
    return columns[columns.index(first) : columns.index(last) + 1]


def _by_number(stem: str, low: int, high: int, columns: list[str]) -> list[_NumberedColumn]:
    """The columns whose names are the stem and a number from low to high, in rising order."""
    found = []
    for name in columns:
        digits = name[len(stem) :]
        if name.startswith(stem) and digits.isdecimal() and low <= int(digits) <= high:
            found.append(_NumberedColumn(int(digits), name))
    return sorted(found)


def _first_absent_number(numbers: list[int]) -> int | None:
    """The first gap in rising numbers, if they otherwise go in equal steps."""
    steps = [after - before for before, after in pairwise(numbers)]
    least_step = min(steps, default=0)
    if least_step == 0:
        return None
    is_usual = 2 * steps.count(least_step) >= len(steps)
    if not is_usual or any(step % least_step for step in steps):
        return None
    for number, step in zip(numbers, steps):
        if step > least_step:
            return number + least_step
    return None
