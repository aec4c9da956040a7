"""Tables as a statsmodels `Summary`, in which users' text stays text in every format."""

from collections.abc import Sequence

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from penrrr import text


class Report(Summary):
    """A `Summary` that draws its own tables, since statsmodels' do not escape their cells."""

    def __init__(self, title: str, blocks: Sequence[text.Block], notes: Sequence[str]) -> None:
        super().__init__()
        self._parts = title, blocks, list(notes)
        self.tables = [SimpleTable([list(row) for row in b.rows], b.header) for b in blocks]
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

    def __repr__(self) -> str:
        return self.as_text()
