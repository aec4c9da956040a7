"""The names that a plot shows, after the user's `labels=`."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd

from penrrr.errors import InputError, suggest

Labels: TypeAlias = Mapping[Any, Any] | pd.Series | Callable[[Any], Any] | None


class Names:
    """Renames terms and responses. A term's columns and levels follow it."""

    def __init__(self, labels: Labels, known: Iterable[Any]) -> None:
        self.function = labels if callable(labels) else None
        self.table: dict[str, Any] = {}
        if labels is None or self.function:
            return
        if not isinstance(labels, Mapping | pd.Series):
            raise InputError("labels must be a function or a mapping, such as {'X1': 'Depth'}.")
        self.table = {str(old): new for old, new in labels.items() if pd.isna(new) is not True}
        # A look-up table may well hold more than this model uses, but it must hold something.
        names = [str(name) for name in known]
        words = {word for name in names for word in (name, *name.split(":"))}
        if self.table and not any({key, key.split(": ")[0]} & words for key in self.table):
            first = next(iter(self.table))
            raise InputError(
                f"labels has none of the model's terms or responses; its first key is {first!r}."
                f"{suggest(first, names)}"
            )

    def __call__(self, name: Any) -> Any:
        if self.function:
            return self.function(name)
        if str(name) in self.table or not isinstance(name, str):
            return self.table.get(str(name), name)
        return ":".join(str(self.table.get(part, part)) for part in name.split(":"))

    def columns(self, columns: Iterable[str], terms: Iterable[str]) -> list[Any]:
        """Each column as its term's name, and then its own part in brackets."""
        return list(map(self._column, columns, terms))

    def _column(self, column: str, term: str) -> Any:
        if column == term or column in self.table:
            return self(column)
        if (name := self(term)) == term:
            return column
        return str(name) + "".join(re.findall(r"\[.*?\]+", column.removeprefix(term)))

    def level(self, term: str, level: Any) -> Any:
        """A factor that is renamed to nothing shows its bare levels."""
        name = self(term)
        return self.table.get(f"{term}: {level}", f"{name}: {level}" if name else level)
