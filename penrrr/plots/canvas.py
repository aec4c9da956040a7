"""What every plot shares: axes, colours, legends, and users' names as text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from penrrr.errors import InputError

#: Keyword arguments for one of matplotlib's drawing methods.
Style = dict[str, Any]

BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
ORANGE = "#E69F00"
SKY_BLUE = "#56B4E9"
BLACK = "#000000"
#: Okabe and Ito's colours for colour-blind readers, less the yellow that fades on white.
COLORS = (BLUE, RED, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK)

# Greys, from 0 for black to 1 for white.
DARK = "0.25"
GREY = "0.6"
FAINT = "0.82"
GRID_GREY = "0.93"

DASHES = ("-", "--", "-.", ":")
NOTHING_SELECTED = "No term is selected"
MOST_POINTS = 20_000  # in one panel; more would be slow to draw, and show nothing new
_LONGEST_NAME = 24  # characters
_MOST_VECTOR_POINTS = 2000  # more would bloat a PDF, and are drawn as an image


class LegendEntry(NamedTuple):
    """A line of a legend: an artist whose appearance it shows, and its text."""

    handle: Artist
    text: str


def panels(
    ax: Any, count: int, size: tuple[float, float], layout: str = "constrained"
) -> np.ndarray:
    """An array of `count` Axes: the user's `ax`, checked, or else a new figure's, in a row.

    `size` is a new figure's width and height in inches. Axes of a fixed shape need the layout
    "compressed", or their labels can leave the page.
    """
    if ax is None:
        _, grid = plt.subplots(1, count, figsize=size, layout=layout, squeeze=False)
        axes = grid.ravel()
        for panel in axes:
            panel.spines[["top", "right"]].set_visible(False)
        return axes

    axes = np.ravel(np.array(ax, dtype=object))
    if len(axes) == count and all(isinstance(panel, Axes) for panel in axes):
        return axes
    if count == 1:
        raise InputError("ax must be one matplotlib Axes.")
    raise InputError(f"ax must be {count} matplotlib Axes, as from plt.subplots(1, {count}).")


def single_panel(ax: Any, size: tuple[float, float]) -> Axes:
    """The user's one Axes, checked, or else that of a new figure of this size in inches."""
    return panels(ax, 1, size)[0]


def figure_height(n_rows: int) -> float:
    """The inches that a figure needs for so many named rows."""
    return float(np.clip(1.5 + 0.18 * n_rows, 2.4, 40))


def line_style(i: int) -> Style:
    """The i-th line's colour and dashes. Dashes tell lines apart once the colours run out."""
    times_through_colors, color = divmod(i, len(COLORS))
    return {"color": COLORS[color], "linestyle": DASHES[times_through_colors % len(DASHES)]}


def scatter_style(n_points: int) -> Style:
    """Markers that shrink and fade as there are more of them."""
    crowding = np.sqrt(n_points + 1)
    return {
        "s": float(np.clip(400 / crowding, 2, 22)),
        "alpha": float(np.clip(20 / crowding, 0.25, 0.8)),
        "linewidths": 0,
        "rasterized": n_points > _MOST_VECTOR_POINTS,
    }


def as_text(name: object, longest: int = _LONGEST_NAME) -> str:
    """A name on one line, cut in the middle if long, that matplotlib will not read as math."""
    parts = name if isinstance(name, tuple) else [name]  # a MultiIndex's label is a tuple
    words = ", ".join(map(str, parts)).split()
    text = " ".join(words)
    if len(text) > longest:
        n_first = longest // 2
        n_last = n_first - 1  # which leaves room for the ellipsis
        text = f"{text[:n_first]}…{text[-n_last:]}"
    return text.replace("$", r"\$")


def longest_name(names: Any) -> int:
    """How many characters the longest of these names has, once long ones are cut."""
    return max((min(len(str(name)), _LONGEST_NAME) for name in names), default=0)


def some_of(n_shown: int, total: int, what: str) -> str:
    """A count such as "5 of 20 rows", or "20 rows" if all are shown."""
    if n_shown < total:
        return f"{n_shown:,} of {total:,} {what}"
    return f"{total:,} {what}"


def show_message(ax: Axes, message: str) -> None:
    """Write a sentence in place of a plot that has nothing to show."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color=DARK, transform=ax.transAxes)
    ax.set_axis_off()


def add_remark(ax: Axes, text: str) -> None:
    """Write a small line above the plot, which leaves the main title to the user."""
    ax.set_title(text, loc="right", fontsize="small", color=DARK)


def add_legend(ax: Axes, entries: Sequence[LegendEntry], left: float = 1.01, **style: Any) -> None:
    """Put a legend beside the axes, where it hides no data. `left` is in widths of the axes."""
    legend = ax.legend(
        [entry.handle for entry in entries],
        [" " for _ in entries],
        frameon=False,
        fontsize="small",
        loc="upper left",
        bbox_to_anchor=(left, 1),
        borderaxespad=0,
        **style,
    )
    # Set afterwards, as matplotlib before 3.10 leaves out a label that starts with "_".
    for text, entry in zip(legend.get_texts(), entries):
        text.set_text(entry.text)
