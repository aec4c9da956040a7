"""A title, tables and notes, drawn as plain text, HTML, LaTeX or CSV."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

WIDTH = 78
_GAP = 4  # the most spare room that a column of numbers takes
_NEGATIVE = re.compile(r"-[\d,]+\.?\d*(e[+-]\d+)?%?")
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
# pdflatex stops at these characters, which are common in the names of variables.
_MATH = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split()))
_MATH |= {"≤": "le", "≥": "ge", "≠": "ne", "≈": "approx", "∞": "infty"}
_LATEX = {symbol: "\\" + symbol for symbol in "&%$#_{}"} | {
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
    "−": "$-$",
}
_LATEX |= {symbol: f"$\\{name}$" for symbol, name in _MATH.items()}
_LATEX |= {symbol: f"$_{digit}$" for digit, symbol in enumerate("₀₁₂₃₄₅₆₇₈₉")}


class Block(NamedTuple):
    """A table of text. `align` has "l" or "r" for each column."""

    rows: Sequence[Sequence[str]]
    align: str
    header: Sequence[str] | None = None

    @property
    def grid(self) -> list[Sequence[str]]:
        return [self.header, *self.rows] if self.header else list(self.rows)


def number(value: float, digits: int = 4) -> str:
    """Significant digits, without an exponent for a count-sized value."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:#.{digits}g}"


def fixed(value: float) -> str:
    """Three decimals, so that a column lines up, unless they would hide the value."""
    return f"{value:.3f}" if 5e-4 <= abs(value) < 1e5 or value == 0 else f"{value:.1e}"


def span(low: float, high: float) -> str:
    """A range of counts, or the one count."""
    return " to ".join(dict.fromkeys(f"{end:,.0f}" for end in (low, high)))


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    names = list(names)
    shown = ", ".join(map(str, names[:most]))
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _numbered(notes: Sequence[str]) -> list[str]:
    return [f"[{i}] {note}" for i, note in enumerate(notes, 1)]


def _length(cell: str) -> int:
    """The room that text takes in a terminal."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in cell)
    return len(cell) + wide - sum(unicodedata.combining(c) > 0 for c in cell)


def _pad(cell: str, size: int, side: str) -> str:
    room = " " * (size - _length(cell))
    return cell + room if side == "l" else room + cell


def plain(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    grids = [block.grid for block in blocks]
    sizes = [[max(map(_length, column)) for column in zip(*grid)] for grid in grids]
    width = max(WIDTH, *(sum(each) + 2 * (len(each) - 1) for each in sizes))
    lines = [title.center(width).rstrip()]
    for block, grid, size in zip(blocks, grids, sizes):
        # Some of the spare room goes before each right-aligned column, or between two halves.
        spare = width - sum(size) - 2 * (len(size) - 1)
        wide = [k for k, side in enumerate(block.align) if side == "r"]
        for i, k in enumerate(wide):
            size[k] += min((spare + i) // len(wide), _GAP)
        if block.align == "llll":
            size[1] += min(spare, max(width // 2 - sum(size[:2]) - 4, _GAP))
        lines.append("=" * width)
        for i, row in enumerate(grid):
            lines.append("  ".join(map(_pad, row, size, block.align)).rstrip())
            if block.header and i == 0:
                lines.append("-" * width)
    lines.append("=" * width)
    lines += [textwrap.fill(note, width, subsequent_indent="    ") for note in _numbered(notes)]
    return "\n".join(lines)


def html_cell(cell: str) -> str:
    # MathJax does not look for delimiters across tags.
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(cell)).replace("  ", "&nbsp;&nbsp;")


def html(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    def row(cells: Sequence[str], align: str, tag: str) -> str:
        sides = ("left" if side == "l" else "right;white-space:nowrap" for side in align)
        style = "padding:2px 10px;text-align"
        inner = (f'<{tag} style="{style}:{s}">{html_cell(c)}</{tag}>' for c, s in zip(cells, sides))
        return f"<tr>{''.join(inner)}</tr>"

    rule = 'style="border-bottom:1px solid"'
    parts = [f"<p><strong>{html_cell(title)}</strong></p>"]
    for rows, align, header in blocks:
        head = f"<thead {rule}>{row(header, align, 'th')}</thead>" if header else ""
        body = "".join(row(cells, align, "td") for cells in rows)
        style = "margin:0 0 1em;table-layout:auto;border-collapse:collapse;"
        style += "border-top:1px solid;border-bottom:1px solid;font-variant-numeric:tabular-nums"
        parts.append(
            f'<table class="simpletable" style="{style}">{head}<tbody>{body}</tbody></table>'
        )
    if notes:
        parts.append(f"<p><small>{'<br>'.join(map(html_cell, _numbered(notes)))}</small></p>")
    return '<div style="max-width:52em;overflow-x:auto">\n' + "\n".join(parts) + "\n</div>"


def latex_cell(cell: str) -> str:
    cell = cell.translate(str.maketrans(_LATEX)).replace("  ", r"\quad{}")
    return re.sub("-(?=-)", "-{}", re.sub(r"^-(?=\d)", "$-$", cell))  # a minus sign; no dashes


def latex(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    """Needs the booktabs package, as statsmodels' tables do."""

    def row(cells: Sequence[str]) -> str:
        return " & ".join(map(latex_cell, cells)) + r" \\"

    lines = [
        r"\begin{flushleft}\small\setlength{\tabcolsep}{3pt}",
        rf"\textbf{{{latex_cell(title)}}}",
    ]
    for rows, align, header in blocks:
        lines += [rf"\par\medskip\begin{{tabular}}{{{align}}}", r"\toprule"]
        lines += [row(header), r"\midrule"] if header else []
        lines += [*map(row, rows), r"\bottomrule", r"\end{tabular}"]
    lines.append(r"\par\medskip\footnotesize")
    lines += [rf"{latex_cell(note)}\par" for note in _numbered(notes)]
    lines.append(r"\end{flushleft}")
    return "\n".join(lines)


def csv_cell(cell: str) -> str:
    """Quoted; and after an apostrophe, where a spreadsheet would otherwise see a formula."""
    cell = cell.strip()
    if cell.startswith(("=", "+", "-", "@")) and not _NEGATIVE.fullmatch(cell):
        cell = "'" + cell
    return '"' + cell.replace('"', '""') + '"'


def csv(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    """Every line has as many cells, and an empty one comes between the parts."""
    rows: list[Sequence[str]] = [[title]]
    for block in blocks:
        rows += [[], *block.grid]
    rows += [[]] * bool(notes) + [[note] for note in _numbered(notes)]
    width = max(map(len, rows))
    return "".join(
        ",".join(map(csv_cell, row)) + "," * (width - max(len(row), 1)) + "\n" for row in rows
    )


class Displayed:
    """Shows its tables as text in a terminal, and as HTML in a notebook."""

    _shown = 10  # the most rows of a long table

    def _parts(self, most: int) -> tuple[str, list[Block], list[str]]:
        """The title, the tables and the notes."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return plain(*self._parts(self._shown))

    def _repr_html_(self) -> str:
        return html(*self._parts(self._shown))
