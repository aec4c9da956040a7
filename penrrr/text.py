"""A title, tables and notes, drawn as plain text, HTML, LaTeX or CSV."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

WIDTH = 78  # the least width of plain text, as in statsmodels' summaries
_SEPARATOR = "  "  # between the columns of plain text
_MOST_PADDING = 4  # the most spare room that a column of numbers takes
_TWO_HALVES = "llll"  # the alignment of a table that has two lists of "name: value" side by side

_NEGATIVE_NUMBER = re.compile(r"-[\d,]+\.?\d*(e[+-]\d+)?%?")
_FORMULA_STARTS = ("=", "+", "-", "@")  # a spreadsheet runs a cell that starts with one of these

_HTML_TABLE_STYLE = (
    "margin:0 0 1em;table-layout:auto;border-collapse:collapse;"
    "border-top:1px solid;border-bottom:1px solid;font-variant-numeric:tabular-nums"
)
_HTML_CELL_STYLES = {
    "l": "padding:2px 10px;text-align:left",
    "r": "padding:2px 10px;text-align:right;white-space:nowrap",
}

_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_LATEX_ESCAPES = {
    # Characters that mean something else to LaTeX
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, these two would be read as its options
    "*": "{*}",
    "\n": " ",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
    # Characters that stop pdflatex, and are common in the names of variables
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≠": r"$\ne$",
    "≈": r"$\approx$",
    "∞": r"$\infty$",
    **{letter: f"$\\{name}$" for letter, name in zip(_GREEK_LETTERS, _GREEK_NAMES.split())},
    **{subscript: f"$_{digit}$" for digit, subscript in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}


class Block(NamedTuple):
    """A table of text. `align` has "l" or "r" for each column."""

    rows: Sequence[Sequence[str]]
    align: str
    header: Sequence[str] | None = None

    @property
    def grid(self) -> list[Sequence[str]]:
        """The header, if there is one, and then the rows."""
        return [self.header, *self.rows] if self.header else list(self.rows)


# Numbers and lists


def number(value: float, digits: int = 4) -> str:
    """So many significant digits; or the nearest whole number, if that has as many, up to 1e9."""
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}"


def fixed(value: float) -> str:
    """Three decimals, so that a column lines up, unless the value is too small or large for it."""
    if value == 0 or 5e-4 <= abs(value) < 1e5:
        return f"{value:.3f}"
    return f"{value:.1e}"


def span(low: float, high: float) -> str:
    """A range of counts such as "2 to 5", or the one count if its ends are the same."""
    low_text = f"{low:,.0f}"
    high_text = f"{high:,.0f}"
    return low_text if low_text == high_text else f"{low_text} to {high_text}"


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    names = list(names)
    shown = ", ".join(map(str, names[:most]))
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown


def joined(items: Iterable[object]) -> str:
    """As in "5, 10 and 20"."""
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def _numbered(notes: Sequence[str]) -> list[str]:
    return [f"[{i}] {note}" for i, note in enumerate(notes, 1)]


# Plain text


def plain(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    """Text for a terminal, with the tables between rules of one width."""
    widths_by_block = [_column_widths(block) for block in blocks]
    page_width = max(WIDTH, *map(_table_width, widths_by_block))
    lines = [title.center(page_width).rstrip()]
    for block, least_widths in zip(blocks, widths_by_block):
        widths = _widened(least_widths, block.align, page_width)
        lines.append("=" * page_width)
        if block.header:
            lines.append(_plain_row(block.header, widths, block.align))
            lines.append("-" * page_width)
        lines += [_plain_row(row, widths, block.align) for row in block.rows]
    lines.append("=" * page_width)
    for note in _numbered(notes):
        lines.append(textwrap.fill(note, page_width, subsequent_indent="    "))
    return "\n".join(lines)


def _terminal_width(cell: str) -> int:
    """The room that text takes. An East Asian character may take two places, and an accent none."""
    n_wide = sum(unicodedata.east_asian_width(character) in ("W", "F") for character in cell)
    n_combining = sum(unicodedata.combining(character) > 0 for character in cell)
    return len(cell) + n_wide - n_combining


def _column_widths(block: Block) -> list[int]:
    columns = zip(*block.grid)
    return [max(map(_terminal_width, column)) for column in columns]


def _table_width(column_widths: list[int]) -> int:
    return sum(column_widths) + len(_SEPARATOR) * (len(column_widths) - 1)


def _widened(least_widths: list[int], align: str, page_width: int) -> list[int]:
    """The columns' widths, once they have taken some of the page's spare room."""
    widths = list(least_widths)
    spare = page_width - _table_width(widths)
    right_aligned = [column for column, side in enumerate(align) if side == "r"]
    for i, column in enumerate(right_aligned):
        share = (spare + i) // len(right_aligned)  # adding i gives the remainder to the last ones
        widths[column] += min(share, _MOST_PADDING)
    if align == _TWO_HALVES:  # the second half starts in the middle of the page, if it can
        first_half = widths[0] + widths[1] + 2 * len(_SEPARATOR)
        wanted = max(page_width // 2 - first_half, _MOST_PADDING)
        widths[1] += min(spare, wanted)
    return widths


def _plain_row(cells: Sequence[str], widths: list[int], align: str) -> str:
    padded = []
    for cell, width, side in zip(cells, widths, align):
        padding = " " * (width - _terminal_width(cell))
        padded.append(cell + padding if side == "l" else padding + cell)
    return _SEPARATOR.join(padded).rstrip()


# HTML


def html(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    """HTML for a notebook, with its styles inline."""
    parts = [f"<p><strong>{html_cell(title)}</strong></p>"]
    parts += [_html_table(block) for block in blocks]
    if notes:
        lines = "<br>".join(map(html_cell, _numbered(notes)))
        parts.append(f"<p><small>{lines}</small></p>")
    return '<div style="max-width:52em;overflow-x:auto">\n' + "\n".join(parts) + "\n</div>"


def html_cell(cell: str) -> str:
    """Text that neither a browser nor MathJax will read as markup."""
    # MathJax does not look for delimiters across tags, so each $ and \ gets a tag of its own.
    without_math = re.sub(r"[$\\]", r"<span>\g<0></span>", escape(cell))
    return without_math.replace("  ", "&nbsp;&nbsp;")


def _html_table(block: Block) -> str:
    head = ""
    if block.header:
        header_row = _html_row(block.header, block.align, "th")
        head = f'<thead style="border-bottom:1px solid">{header_row}</thead>'
    rows = "".join(_html_row(row, block.align, "td") for row in block.rows)
    body = f"<tbody>{rows}</tbody>"
    return f'<table class="simpletable" style="{_HTML_TABLE_STYLE}">{head}{body}</table>'


def _html_row(cells: Sequence[str], align: str, tag: str) -> str:
    elements = [
        f'<{tag} style="{_HTML_CELL_STYLES[side]}">{html_cell(cell)}</{tag}>'
        for cell, side in zip(cells, align)
    ]
    return "<tr>" + "".join(elements) + "</tr>"


# LaTeX


def latex(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    """LaTeX that needs the booktabs package, as statsmodels' tables do."""
    lines = [
        r"\begin{flushleft}\small\setlength{\tabcolsep}{3pt}",
        r"\textbf{" + latex_cell(title) + "}",
    ]
    for block in blocks:
        lines += [r"\par\medskip\begin{tabular}{" + block.align + "}", r"\toprule"]
        if block.header:
            lines += [_latex_row(block.header), r"\midrule"]
        lines += [_latex_row(row) for row in block.rows]
        lines += [r"\bottomrule", r"\end{tabular}"]
    lines.append(r"\par\medskip\footnotesize")
    lines += [latex_cell(note) + r"\par" for note in _numbered(notes)]
    lines.append(r"\end{flushleft}")
    return "\n".join(lines)


def latex_cell(cell: str) -> str:
    """Text that LaTeX will print as it stands."""
    cell = cell.translate(str.maketrans(_LATEX_ESCAPES))
    cell = cell.replace("  ", r"\quad{}")
    cell = re.sub(r"^-(?=\d)", "$-$", cell)  # a number's hyphen is a minus sign
    return re.sub("-(?=-)", "-{}", cell)  # two hyphens must not become a dash


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(latex_cell, cells)) + r" \\"


# CSV


def csv(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    """CSV in which all lines have as many cells, and an empty line comes between the parts."""
    rows: list[Sequence[str]] = [[title]]
    for block in blocks:
        rows.append([])
        rows += block.grid
    if notes:
        rows.append([])
        rows += [[note] for note in _numbered(notes)]

    n_columns = max(map(len, rows))
    lines = []
    for row in rows:
        cells = [csv_cell(cell) for cell in row]
        padding = [""] * (n_columns - len(cells))
        lines.append(",".join(cells + padding) + "\n")
    return "".join(lines)


def csv_cell(cell: str) -> str:
    """Quoted text, which starts with an apostrophe if a spreadsheet would see a formula in it."""
    cell = cell.strip()
    if cell.startswith(_FORMULA_STARTS) and not _NEGATIVE_NUMBER.fullmatch(cell):
        cell = "'" + cell
    return '"' + cell.replace('"', '""') + '"'


class Displayed:
    """A result that shows its tables as text in a terminal, and as HTML in a notebook."""

    _shown = 10  # the most rows of a long table

    def _parts(self, most: int) -> tuple[str, list[Block], list[str]]:
        """The title, the tables with at most `most` rows of a long one, and the notes."""
        raise NotImplementedError

    def __repr__(self) -> str:
        title, blocks, notes = self._parts(self._shown)
        return plain(title, blocks, notes)

    def _repr_html_(self) -> str:
        title, blocks, notes = self._parts(self._shown)
        return html(title, blocks, notes)
