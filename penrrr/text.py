"""A title, tables and notes, drawn as plain text, HTML or LaTeX."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

_WIDTH = 78
_LATEX = {symbol: "\\" + symbol for symbol in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, these two would be read as its options
    "*": "{*}",
    "\n": " ",
}


class Block(NamedTuple):
    """A table of text. `align` has "l" or "r" for each column."""

    rows: Sequence[Sequence[str]]
    align: str
    header: Sequence[str] | None = None


def number(value: float, digits: int = 4) -> str:
    """Significant digits, without an exponent for a count-sized value."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:#.{digits}g}"


def fixed(value: float) -> str:
    """Three decimals, so that a column lines up, unless they would hide the value."""
    return f"{value:.3f}" if 5e-4 <= abs(value) < 1e5 or value == 0 else f"{value:.1e}"


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    names = list(names)
    shown = ", ".join(map(str, names[:most]))
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _numbered(notes: Sequence[str]) -> list[str]:
    return [f"[{i}] {note}" for i, note in enumerate(notes, 1)]


def plain(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    grids = [[*([b.header] if b.header else []), *b.rows] for b in blocks]
    sizes = [[max(map(len, column)) for column in zip(*grid)] for grid in grids]
    width = max(_WIDTH, *(sum(each) + 2 * (len(each) - 1) for each in sizes))
    lines = [title.center(width).rstrip()]
    for block, grid, size in zip(blocks, grids, sizes):
        # Spare room goes before the right-aligned columns, or else between the two halves.
        spare = width - sum(size) - 2 * (len(size) - 1)
        wide = [k for k, side in enumerate(block.align) if side == "r"] or [len(size) // 2 - 1]
        for i, k in enumerate(wide):
            size[k] += (spare + i) // len(wide)
        lines.append("=" * width)
        for i, row in enumerate(grid):
            cells = zip(row, size, block.align)
            lines.append(
                "  ".join(c.ljust(n) if a == "l" else c.rjust(n) for c, n, a in cells).rstrip()
            )
            if block.header and i == 0:
                lines.append("-" * width)
    lines.append("=" * width)
    lines += [textwrap.fill(note, width, subsequent_indent="    ") for note in _numbered(notes)]
    return "\n".join(lines)


def _html(cell: str) -> str:
    # MathJax does not look for delimiters across tags.
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(cell)).replace("  ", "&nbsp;&nbsp;")


def html(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    def row(cells: Sequence[str], align: str, tag: str) -> str:
        sides = ("left" if side == "l" else "right" for side in align)
        style = "padding:2px 10px;text-align"
        inner = (f'<{tag} style="{style}:{s}">{_html(c)}</{tag}>' for c, s in zip(cells, sides))
        return f"<tr>{''.join(inner)}</tr>"

    parts = [f"<p><strong>{_html(title)}</strong></p>"]
    for rows, align, header in blocks:
        head = f"<thead>{row(header, align, 'th')}</thead>" if header else ""
        body = "".join(row(cells, align, "td") for cells in rows)
        style = "margin:0 0 1em;table-layout:auto"
        parts.append(
            f'<table class="simpletable" style="{style}">{head}<tbody>{body}</tbody></table>'
        )
    if notes:
        parts.append(f"<p><small>{'<br>'.join(map(_html, _numbered(notes)))}</small></p>")
    return '<div style="max-width:52em;overflow-x:auto">\n' + "\n".join(parts) + "\n</div>"


def _latex(cell: str) -> str:
    return cell.translate(str.maketrans(_LATEX)).replace("  ", r"\quad{}")


def latex(title: str, blocks: Sequence[Block], notes: Sequence[str]) -> str:
    """Needs the booktabs package, as statsmodels' tables do."""

    def row(cells: Sequence[str]) -> str:
        return " & ".join(map(_latex, cells)) + r" \\"

    lines = [r"\begin{center}\small", rf"\textbf{{{_latex(title)}}}"]
    for rows, align, header in blocks:
        lines += [rf"\par\medskip\begin{{tabular}}{{{align}}}", r"\toprule"]
        lines += [row(header), r"\midrule"] if header else []
        lines += [*map(row, rows), r"\bottomrule", r"\end{tabular}"]
    lines.append(r"\end{center}")
    lines += [rf"{{\footnotesize\noindent {_latex(note)}\par}}" for note in _numbered(notes)]
    return "\n".join(lines)
