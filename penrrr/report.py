"""Tables as a statsmodels `Summary`, in which users' text stays text in every format."""

from collections.abc import Callable, Sequence
from typing import Any

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from penrrr import text


class Table(SimpleTable):
    """A `SimpleTable` that escapes its cells for each format."""

    def _escaped(self, escape: Callable[[str], str]) -> SimpleTable:
        rows = [[escape(str(cell.data)) for cell in row] for row in self]
        header = rows.pop(0) if self and self[0].datatype == "header" else None
        return SimpleTable(rows, header, title=self.title and escape(self.title))

    def as_csv(self, **formats: Any) -> str:
        # Padding outside the quotes would become part of the cells.
        return self._escaped(text.csv_cell).as_csv(**{"colwidths": 0} | formats)

    def as_html(self, **formats: Any) -> str:
        return self._escaped(text.html_cell).as_html(**formats)

    def as_latex_tabular(self, center: bool = True, **formats: Any) -> str:
        table = self._escaped(text.latex_cell)
        return table.as_latex_tabular(center, **{"replacements": {}} | formats)

    as_latex = as_latex_tabular


class Report(Summary):
    """A `Summary` that draws its own tables, since statsmodels' do not escape their cells."""

    def __init__(self, title: str, blocks: Sequence[text.Block], notes: Sequence[str]) -> None:
        super().__init__()
        self._parts = title, blocks, list(notes)
        self.tables = [Table([list(row) for row in b.rows], b.header) for b in blocks]
        self.extra_txt = "\n".join(notes) or None

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes of your own."""
        self._parts[2].extend([etext] if isinstance(etext, str) else etext)
        self.extra_txt = "\n".join(self._parts[2])

    def as_text(self) -> str:
        return text.plain(*self._parts)

    def as_html(self) -> str:
        return text.html(*self._parts)

    def as_latex(self) -> str:
        return text.latex(*self._parts)

    def as_csv(self) -> str:
        return text.csv(*self._parts)

    def __repr__(self) -> str:
        return self.as_text()
