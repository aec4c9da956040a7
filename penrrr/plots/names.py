"""The names that a plot shows, after the user's `labels=`."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd

from penrrr.errors import InputError, suggest

#: What `labels=` takes: new names by old ones, or a function of the old name.
Labels: TypeAlias = Mapping[Any, Any] | pd.Series | Callable[[Any], Any] | None

_IN_BRACKETS = re.compile(r"\[.*?\]+")


class Relabeller:
    """Gives terms and responses their names for display. A term's columns and levels follow it.

    `known` are the model's own names, of which a mapping must have at least one.
    """

    def __init__(self, labels: Labels, known: Iterable[Any]) -> None:
        self._function: Callable[[Any], Any] | None = None
        self._new_names: dict[str, Any] = {}
        if callable(labels):
            self._function = labels
        elif isinstance(labels, Mapping | pd.Series):
            # isna() gives an array for a list, and only a single missing value is to be skipped.
            self._new_names = {
                str(old): new for old, new in labels.items() if pd.isna(new) is not True
            }
            _check_any_known(list(self._new_names), [str(name) for name in known])
        elif labels is not None:
            raise InputError("labels must be a function or a mapping, such as {'X1': 'Depth'}.")

    def __call__(self, name: Any) -> Any:
        """A term's or a response's new name. An interaction "a:b" is renamed part by part."""
        if self._function is not None:
            return self._function(name)
        if str(name) in self._new_names:
            return self._new_names[str(name)]
        if not isinstance(name, str):
            return name
        parts = [self._new_names.get(part, part) for part in name.split(":")]
        return ":".join(map(str, parts))

    def columns(self, columns: Iterable[str], terms: Iterable[str]) -> list[Any]:
        """The new names of columns, given each one's term: "g[T.a]" may become "Group[T.a]"."""
        return [self._column(column, term) for column, term in zip(columns, terms)]

    def _column(self, column: str, term: str) -> Any:
        if column == term or column in self._new_names:
            return self(column)
        new_term = self(term)
        if new_term == term:
            return column
        own_parts = _IN_BRACKETS.findall(column.removeprefix(term))
        return str(new_term) + "".join(own_parts)

    def level(self, term: str, level: Any) -> Any:
        """A level's name, as "factor: level". A factor that is renamed to "" shows bare levels."""
        new_term = self(term)
        default = f"{new_term}: {level}" if new_term else level
        return self._new_names.get(f"{term}: {level}", default)


def _check_any_known(keys: list[str], known: list[str]) -> None:
    """Raise if a mapping has keys, and none is known. It may well have more than a model uses."""
    if not keys:
        return
    names_and_parts = set(known)
    for name in known:
        names_and_parts.update(name.split(":"))
    for key in keys:
        factor, _, _ = key.partition(": ")  # the key may be a level's
        if key in names_and_parts or factor in names_and_parts:
            return
    raise InputError(
        f"labels has none of the model's terms or responses; its first key is {keys[0]!r}."
        f"{suggest(keys[0], known)}"
    )
