"""Plots with a line or a row for each term.

`most` is how many terms to name, and `ax` is the user's Axes, or None for a new figure.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from penrrr.plots import canvas
from penrrr.plots.annotations import label_ends
from penrrr.plots.canvas import (
    BLUE,
    DARK,
    FAINT,
    GREY,
    GRID_GREY,
    NOTHING_SELECTED,
    RED,
    LegendEntry,
)
from penrrr.plots.ticks import set_lam_axis, set_name_ticks

_LINES_FIGURE = (6.8, 4.0)  # inches
_MOST_VECTOR_LINES = 500  # more would bloat a PDF, and are drawn as an image


def draw_path(path: pd.DataFrame, lam: float, most: int, ax: Any) -> Axes:
    """Draw each term's importance against λ, and mark the fit's own `lam`.

    `path` has a row for each λ, falling, and a column for each term, in the order of naming.
    """
    panel = canvas.single_panel(ax, _LINES_FIGURE)
    panel.set_ylabel("Importance (row norm)")
    if path.empty:
        canvas.show_message(panel, f"{NOTHING_SELECTED} at any λ")
        return panel
    x = set_lam_axis(panel, np.append(path.index, lam))
    x_of_path = x[:-1]
    x_of_fit = x[-1]
    _draw_lines(panel, x_of_path, path.T, most)
    panel.axvline(x_of_fit, color=DARK, linestyle=":", linewidth=1)
    panel.set_ylim(bottom=0)
    canvas.add_remark(panel, f"Dotted: this fit, λ = {lam:.3g}")
    return panel


def draw_profiles(
    rows: pd.DataFrame, x: np.ndarray | None, most: int, y_label: str, ax: Any
) -> Axes:
    """Draw a line across the responses for each row of coefficients, and name the first.

    `x` has each response's place. Without it they are evenly spaced, and named.
    """
    panel = canvas.single_panel(ax, _LINES_FIGURE)
    panel.set_ylabel(y_label)
    if rows.empty:
        canvas.show_message(panel, NOTHING_SELECTED)
        return panel
    panel.axhline(0, color=GREY, linewidth=0.6, zorder=1.5)
    if x is None:
        x = np.arange(rows.shape[1])
        set_name_ticks(panel.xaxis, list(rows.columns))
    left_to_right = np.argsort(x, kind="stable")
    panel.margins(x=0.01)
    _draw_lines(panel, x[left_to_right], rows.iloc[:, left_to_right], most)
    if most < len(rows):
        canvas.add_remark(panel, f"Grey: {len(rows) - most:,} more")
    return panel


def _draw_lines(ax: Axes, x: np.ndarray, rows: pd.DataFrame, most: int) -> None:
    """Draw each row against x: the first `most` in colour and by name, over the rest in grey."""
    values = rows.to_numpy()
    named = values[:most]
    others = values[most:]
    vertices = np.stack(np.broadcast_arrays(x, others), axis=-1)  # lines × points × 2
    grey_lines = LineCollection(list(vertices), colors=FAINT, linewidths=0.6, zorder=1)
    grey_lines.set_rasterized(len(others) > _MOST_VECTOR_LINES)
    ax.add_collection(grey_lines)

    marker = "o" if len(x) == 1 else ""  # a line of one point would not show
    colors = []
    for i, row in enumerate(named):
        style = canvas.line_style(i)
        ax.plot(x, row, marker=marker, linewidth=1.5, **style)
        colors.append(style["color"])
    label_ends(ax, list(rows.index[:most]), named[:, -1], colors)


def draw_stability(table: pd.DataFrame, n_resamples: int, most: int, ax: Any) -> np.ndarray:
    """Draw how often each term was selected, and how its importance varied, from a bootstrap."""
    ever_selected = table[(table["frequency"] > 0) | (table["importance"] > 0)]
    shown = ever_selected.sort_values(["frequency", "50%"], ascending=False).head(most)
    axes = canvas.panels(ax, 2, (7.6, canvas.figure_height(len(shown)) + 0.2))
    frequency_panel, importance_panel = axes
    frequency_panel.set_xlabel(f"Share of {n_resamples:,} resamples")
    importance_panel.set_xlabel("Importance")
    if shown.empty:
        for panel in axes:
            canvas.show_message(panel, NOTHING_SELECTED)
        return axes

    _draw_frequencies(frequency_panel, shown)
    _draw_importance_ranges(importance_panel, shown)
    for panel in axes:
        panel.set(ylim=(len(shown) - 0.4, -0.6), axisbelow=True)  # the first term is at the top
    if len(shown) < len(ever_selected):
        canvas.add_remark(importance_panel, f"Top {len(shown):,} of {len(ever_selected):,} terms")
    return axes


def _draw_frequencies(ax: Axes, table: pd.DataFrame) -> None:
    is_in_fit = table["importance"].to_numpy() > 0
    colors = np.where(is_in_fit, BLUE, GREY)
    ax.barh(np.arange(len(table)), table["frequency"], height=0.7, color=colors)
    ax.set_xlim(0, 1)
    set_name_ticks(ax.yaxis, list(table.index))
    remark = "Selection frequency"
    if not is_in_fit.all():
        remark += " (grey: not in this fit)"
    canvas.add_remark(ax, remark)


def _draw_importance_ranges(ax: Axes, table: pd.DataFrame) -> None:
    y = np.arange(len(table))
    ranges = ax.hlines(y, table["5%"], table["95%"], color=GREY, linewidth=2)
    (medians,) = ax.plot(table["50%"], y, "|", color="black", markersize=8, zorder=3)
    (this_fit,) = ax.plot(table["importance"], y, "o", color=RED, markersize=4)
    entries = [
        LegendEntry(ranges, "5% to 95%"),
        LegendEntry(medians, "Median"),
        LegendEntry(this_fit, "This fit"),
    ]
    canvas.add_legend(ax, entries)
    ax.set_yticks(y)
    ax.tick_params(labelleft=False)
    ax.grid(axis="y", color=GRID_GREY)
