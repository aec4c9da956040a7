"""The plot of held-out accuracy against the number of terms, or the rank."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from penrrr.plots import canvas
from penrrr.plots.canvas import BLUE, DARK, GREEN, GREY, PURPLE, RED, LegendEntry
from penrrr.plots.ticks import set_count_axis

_FIGURE = (6.8, 3.8)  # inches
_SERIES = ((BLUE, "o"), (GREEN, "s"), (PURPLE, "D"))  # each one's colour and marker
_MOST_BARS = 25  # more error bars would run together, and are drawn as a band
_DEPTH = 0.5  # the axis ends at most this share of its height above 0 below 0
_LEAST_HEIGHT = 0.1


def draw_accuracy(
    points: pd.DataFrame,
    x_of_fit: int,
    ridge: float | None,
    null_name: str,
    labels: tuple[str, str],
    ax: Any,
) -> Axes:
    """Draw the `value` of each point at its `x`, with its `se`, and join those of one `name`.

    `ridge` is the level of the plain ridge, and `labels` are those of the two axes.
    """
    panel = canvas.single_panel(ax, _FIGURE)
    x_label, y_label = labels
    set_count_axis(panel, np.append(points["x"], x_of_fit), x_label)
    panel.set_ylabel(y_label)
    entries = []
    for (name, series), (color, marker) in zip(points.groupby("name", sort=False), _SERIES):
        entries.append(_draw_series(panel, str(name), series, color, marker))
    if ridge is not None:
        line = panel.axhline(ridge, color=RED, linestyle="--", linewidth=1.1, label="Plain ridge")
        entries.append(LegendEntry(line, "Plain ridge"))
    line = panel.axhline(0, color=GREY, linewidth=1.1, label=null_name)
    entries.append(LegendEntry(line, null_name))
    line = panel.axvline(x_of_fit, color=DARK, linestyle=":", linewidth=1)
    entries.append(LegendEntry(line, "This fit"))

    # An overfitted tail must not flatten the rest.
    bottom, top = panel.get_ylim()
    lowest = min(-_DEPTH * max(top, _LEAST_HEIGHT), (points["value"] - points["se"]).max())
    if bottom < lowest:
        top = max((points["value"] + points["se"]).max(), ridge or 0.0, 0.0)
        panel.set_ylim(lowest, top + 0.05 * (top - lowest))
    canvas.add_remark(panel, "± 1 SE, paired with the null model")
    canvas.add_legend(panel, entries)
    return panel


def _draw_series(ax: Axes, name: str, points: pd.DataFrame, color: str, marker: str) -> LegendEntry:
    x = points["x"].to_numpy()
    values = points["value"].to_numpy()
    ses = points["se"].to_numpy()
    is_crowded = len(points) > _MOST_BARS
    if is_crowded:
        ax.fill_between(x, values - ses, values + ses, color=color, alpha=0.18, linewidth=0)
    else:
        ax.vlines(x, values - ses, values + ses, color=color, linewidth=1)
    (line,) = ax.plot(
        x,
        values,
        color=color,
        marker=marker,
        markersize=2.5 if is_crowded else 4.5,
        linestyle="-" if len(points) > 1 else "",
        label=name,
        zorder=3,
    )
    return LegendEntry(line, name)
