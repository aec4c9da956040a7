"""Plots with a panel for each response: coefficients' intervals, and held-out predictions."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from penrrr.plots import canvas
from penrrr.plots.canvas import BLUE, DARK, GREY, RED, as_text, panels
from penrrr.plots.labels import name_ticks

_MOST_POINTS = 20_000  # in a panel


def draw_intervals(
    values: np.ndarray,
    rows: list[Any],
    responses: list[Any],
    shape: tuple[int, int],
    level: float,
    ax: Any,
) -> np.ndarray:
    """`values` has the estimates, both bounds and the fit's own: part of `coef`, of this shape."""
    count, y = len(responses), np.arange(len(rows))
    longest = max(min(len(str(name)), 24) for name in rows)
    size = 2.2 + 0.07 * longest + 1.6 * max(count, 2), canvas.height(len(rows)) + 0.2
    axes = np.atleast_1d(panels(ax, count, size))
    for each, name, (estimate, lower, upper, own) in zip(
        axes, responses, values.transpose(2, 0, 1)
    ):
        colors = np.where((lower > 0) | (upper < 0), BLUE, GREY)
        each.axvline(0, color=DARK, linewidth=0.6)
        each.hlines(y, lower, upper, colors=list(colors), linewidth=1.6)
        each.scatter(estimate, y, 14, list(colors), zorder=3)
        each.plot(own, y, "|", color=RED, markersize=7, zorder=4)
        each.set(ylim=(len(rows) - 0.4, -0.6), yticks=y, axisbelow=True)
        each.set_title(as_text(name, 18), fontsize="medium")
        each.set_xlabel("Coefficient")
        each.xaxis.set_major_locator(MaxNLocator(4))
        each.tick_params(labelleft=each is axes[0], labelsize="small")
        each.grid(axis="y", color="0.93")
    name_ticks(axes[0].yaxis, rows)
    dot: dict[str, Any] = {"marker": "o", "markersize": 4}
    entries = {
        f"{100 * level:g}% interval": Line2D([], [], color=BLUE, **dot),
        "Holds zero": Line2D([], [], color=GREY, **dot),
        "This fit": Line2D([], [], color=RED, marker="|", linestyle=""),
    }
    counts = zip((len(rows), count), shape, ("rows", "responses"))
    cut = "\n".join(f"{some} of {whole:,} {what}" for some, whole, what in counts if some < whole)
    options = {"title": cut, "title_fontsize": "small", "alignment": "left"}
    canvas.legend(axes[-1], list(entries.values()), list(entries), **options)
    return axes


def draw_predictions(
    Y: np.ndarray, predicted: np.ndarray, responses: list[Any], total: int, ax: Any
) -> np.ndarray:
    """Columns of observed values against their held-out predictions, of `total` responses."""
    axes = np.atleast_1d(panels(ax, len(responses), (0.6 + 2.4 * len(responses), 2.9)))
    for each, name, y, mean in zip(axes, responses, Y.T, predicted.T):
        seen = ~np.isnan(y + mean)
        y, mean = y[seen], mean[seen]
        shown = slice(None, None, len(y) // _MOST_POINTS + 1)
        each.scatter(mean[shown], y[shown], color=BLUE, **canvas.dots(len(y[shown])))
        if len(y) and np.ptp(y):
            each.axline((y.mean(), y.mean()), slope=1, color=GREY, linewidth=0.8, zorder=0)
            share = 1 - np.mean((y - mean) ** 2) / y.var()
            each.text(0.04, 0.97, f"R² {share:.2f}", va="top", transform=each.transAxes)
        each.set_title(as_text(name, 18), fontsize="medium")
        each.set_xlabel("Predicted, held out")
    axes[0].set_ylabel("Observed" + f" ({len(axes)} of {total:,} responses)" * (len(axes) < total))
    return axes
