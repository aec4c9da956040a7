"""What every plot shares: axes, colours, and users' names as text."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from penrrr.errors import InputError

#: Okabe and Ito's colours for colour-blind readers, less the yellow that fades on white.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = COLORS[:2]
DARK, GREY, FAINT = "0.25", "0.6", "0.82"
NOTHING = "No term is selected"
_DASHES = ("-", "--", "-.", ":")


def panels(ax: Any, count: int, size: tuple[float, float], layout: str = "constrained") -> Any:
    """The caller's axes, checked, or a new figure's: an Axes, or an array of `count`.

    Axes of a fixed shape need the layout "compressed", or their labels can leave the page.
    """
    if ax is None:
        axes = plt.subplots(1, count, figsize=size, layout=layout, squeeze=False)[1][0]
        for each in axes:
            each.spines[["top", "right"]].set_visible(False)
    else:
        axes = np.ravel(np.array(ax, dtype=object))
        if len(axes) != count or not all(isinstance(each, Axes) for each in axes):
            wanted = f"{count} matplotlib Axes, as from plt.subplots(1, {count})"
            raise InputError(f"ax must be {wanted if count > 1 else 'one matplotlib Axes'}.")
    return axes if count > 1 else axes[0]


def style(i: int) -> dict[str, Any]:
    """The i-th line's look. Dashes tell lines apart once the colours run out."""
    return {"color": COLORS[i % len(COLORS)], "linestyle": _DASHES[i // len(COLORS) % 4]}


def as_text(name: object, most: int = 24) -> str:
    """A name on one line, cut in the middle if long, that matplotlib will not read as math."""
    parts = name if isinstance(name, tuple) else [name]  # a MultiIndex's label is a tuple
    text = " ".join(", ".join(map(str, parts)).split())
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")


def say(ax: Axes, message: str) -> Axes:
    """Stand a sentence in for a plot that has nothing to show."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color=DARK, transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def remark(ax: Axes, text: str) -> None:
    """A small line above the plot, which leaves the main title to the caller."""
    ax.set_title(text, loc="right", fontsize="small", color=DARK)


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """A legend to the right of the axes, where it hides no data."""
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    box = ax.legend(
        handles, [" "] * len(handles), frameon=False, fontsize="small", **place | options
    )
    # Set afterwards, as matplotlib before 3.10 leaves out a label that starts with "_".
    for text, label in zip(box.get_texts(), labels):
        text.set_text(label)


def lam_axis(ax: Axes, lams: np.ndarray) -> np.ndarray:
    """Make x a falling log axis of λ, and return the λs' places. Zero gets one past the end."""
    positive = lams[lams > 0]
    low, high = (positive.min(), positive.max()) if len(positive) else (1.0, 1.0)
    step = max(high / low, 2.0)
    zero = low / step**0.15
    places = np.where(lams > 0, lams, zero)
    ax.set_xscale("log")
    ax.set_xlim(high * step**0.03, places.min() / step**0.03)
    subs = (1.0,) if step > 2000 else (1.0, 3.0) if step > 150 else (1.0, 2.0, 5.0)
    locator = LogLocator(subs=subs, numticks=9) if step > 8 else MaxNLocator(6, steps=[1, 2, 5])
    near = np.asarray(locator.tick_values(low, high)) if low < high else positive[:1]
    ticks = {at: f"{at:.3g}" for at in near if low <= at <= high}
    ticks |= {zero: "0"} if (lams == 0).any() else {}
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.set_xticks([], minor=True)
    ax.set_xlabel("λ")
    return places


def height(rows: float) -> float:
    """The inches that a figure needs for so many named rows."""
    return float(np.clip(1.5 + 0.18 * rows, 2.4, 40))


def dots(count: int) -> dict[str, Any]:
    """Markers that shrink and fade in a crowd, and then do not bloat a vector file."""
    return {
        "s": float(np.clip(400 / np.sqrt(count + 1), 2, 22)),
        "alpha": float(np.clip(20 / np.sqrt(count + 1), 0.25, 0.8)),
        "linewidths": 0,
        "rasterized": count > 2000,
    }
