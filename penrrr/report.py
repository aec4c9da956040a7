"""Tables as a statsmodels `Summary`, in which users' text stays text in every format."""

from collections.abc import Callable, Sequence
from typing import Any

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from penrrr import text


class EscapingTable(SimpleTable):
    """A `SimpleTable` that escapes its cells for each format."""

    def _escaped(self, escape: Callable[[str], str]) -> SimpleTable:
        """A plain `SimpleTable` of the same cells and title, each passed through `escape`."""
        rows = [[escape(str(cell.data)) for cell in row] for row in self]
        header = None
        if rows and self[0].datatype == "header":
            header = rows.pop(0)
        title = escape(self.title) if self.title else self.title
        return SimpleTable(rows, header, title=title)

    def as_csv(self, **formats: Any) -> str:
        formats.setdefault("colwidths", 0)  # padding outside the quotes would join the cells' text
        return self._escaped(text.csv_cell).as_csv(**formats)

    def as_html(self, **formats: Any) -> str:
        return self._escaped(text.html_cell).as_html(**formats)

    def as_latex_tabular(self, center: bool = True, **formats: Any) -> str:
        formats.setdefault("replacements", {})  # or statsmodels would escape the cells again
        return self._escaped(text.latex_cell).as_latex_tabular(center, **formats)

    as_latex = as_latex_tabular


class Report(Summary):
    """A `Summary` that draws its own tables, since statsmodels' do not escape their cells."""

    def __init__(self, title: str, blocks: Sequence[text.Block], notes: Sequence[str]) -> None:
        super().__init__()
        self._title = title
        self._blocks = blocks
        self._notes = list(notes)
        # Users of statsmodels read these two attributes.
        self.tables = [
            EscapingTable([list(row) for row in block.rows], block.header) for block in blocks
        ]
        self.extra_txt = "\n".join(notes) if notes else None

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes of your own."""
        if isinstance(etext, str):
            self._notes.append(etext)
        else:
            self._notes.extend(etext)
        self.extra_txt = "\n".join(self._notes)

    def as_text(self) -> str:
        return text.plain(self._title, self._blocks, self._notes)

    def as_html(self) -> str:
        return text.html(self._title, self._blocks, self._notes)

    def as_latex(self) -> str:
        return text.latex(self._title, self._blocks, self._notes)

    def as_csv(self) -> str:
        return text.csv(self._title, self._blocks, self._notes)

    def __repr__(self) -> str:
        return self.as_text()
