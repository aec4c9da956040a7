"""Plots with a line or a row for each term."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from penrrr.plots import canvas
from penrrr.plots.canvas import BLUE, DARK, FAINT, GREY, NOTHING, RED, panels, remark, say
from penrrr.plots.labels import label_ends, name_ticks


def _lines(ax: Axes, x: np.ndarray, rows: pd.DataFrame, most: int) -> None:
    """The first rows in colour and by name, over the rest in grey."""
    values = rows.to_numpy()
    rest = np.stack(np.broadcast_arrays(x, values[most:]), axis=-1)
    grey = LineCollection(list(rest), colors=FAINT, linewidths=0.6, zorder=1)
    grey.set_rasterized(len(rest) > 500)
    ax.add_collection(grey)
    marker, colors = "o" * (len(x) == 1), []
    for i, row in enumerate(values[:most]):
        (line,) = ax.plot(x, row, marker=marker, linewidth=1.5, **canvas.style(i))
        colors.append(line.get_color())
    label_ends(ax, list(rows.index[:most]), values[:most, -1], colors)


def draw_path(path: pd.DataFrame, lam: float, most: int, ax: Any) -> Axes:
    """`path` has a row for each λ, falling, and its columns in order of importance."""
    ax = panels(ax, 1, (6.8, 4.0))
    ax.set_ylabel("Importance (row norm)")
    if path.empty:
        return say(ax, f"{NOTHING} at any λ")
    places = canvas.lam_axis(ax, np.append(path.index, lam))
    _lines(ax, places[:-1], path.T, most)
    ax.axvline(places[-1], color=DARK, linestyle=":", linewidth=1)
    ax.set_ylim(bottom=0)
    remark(ax, f"Dotted: this fit, λ = {lam:.3g}")
    return ax


def draw_heatmap(rows: pd.DataFrame, responses: int, most: int, what: str, ax: Any) -> Axes:
    """`rows` are coefficients, in order of importance, for those kept of so many `responses`."""
    shown = rows.head(most)
    longest = [max((min(len(str(n)), 24) for n in names), default=0) for names in shown.axes]
    width = np.clip(2.2 + 0.3 * shown.shape[1], 3.2, 6.4) + 0.07 * longest[0]
    ax = panels(ax, 1, (width, canvas.height(len(shown)) + 0.06 * longest[1]))
    if shown.empty:
        return say(ax, NOTHING)
    limit = np.abs(shown.to_numpy()).max()
    image = ax.imshow(
        shown, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label=what, aspect=max(len(shown), 12), pad=0.03)
    ax.spines[:].set_visible(True)
    name_ticks(ax.xaxis, list(shown.columns))
    name_ticks(ax.yaxis, list(shown.index))
    cuts = [f"Top {len(shown):,} of {len(rows):,} rows"] * (len(shown) < len(rows))
    cuts += [f"{rows.shape[1]:,} of {responses:,} responses kept"] * (rows.shape[1] < responses)
    remark(ax, "\n".join(cuts))
    return ax


def draw_profiles(rows: pd.DataFrame, x: np.ndarray | None, most: int, what: str, ax: Any) -> Axes:
    """A line across the responses for each row, which come in order of importance."""
    ax = panels(ax, 1, (6.8, 4.0))
    ax.set_ylabel(what)
    if rows.empty:
        return say(ax, NOTHING)
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=1.5)
    if x is None:
        x = np.arange(rows.shape[1])
        name_ticks(ax.xaxis, list(rows.columns))
    order = np.argsort(x, kind="stable")
    ax.margins(x=0.01)
    _lines(ax, x[order], rows.iloc[:, order], most)
    if most < len(rows):
        remark(ax, f"Grey: {len(rows) - most:,} more")
    return ax


def draw_stability(table: pd.DataFrame, n: int, most: int, ax: Any) -> np.ndarray:
    """`table` is a bootstrap's, from `n` resamples."""
    seen = table[(table["frequency"] > 0) | (table["importance"] > 0)]
    shown = seen.sort_values(["frequency", "50%"], ascending=False).head(most)
    left, right = axes = panels(ax, 2, (7.6, canvas.height(len(shown)) + 0.2))
    left.set_xlabel(f"Share of {n:,} resamples")
    right.set_xlabel("Importance")
    if shown.empty:
        return np.array([say(each, NOTHING) for each in axes])
    y, kept = np.arange(len(shown)), shown["importance"].to_numpy() > 0
    left.barh(y, shown["frequency"], 0.7, color=np.where(kept, BLUE, GREY))
    left.set_xlim(0, 1)
    name_ticks(left.yaxis, list(shown.index))
    entries = {
        "5% to 95%": right.hlines(y, shown["5%"], shown["95%"], color=GREY, linewidth=2),
        "Median": right.plot(shown["50%"], y, "|", color="black", markersize=8, zorder=3)[0],
        "This fit": right.plot(shown["importance"], y, "o", color=RED, markersize=4)[0],
    }
    canvas.legend(right, list(entries.values()), list(entries))
    right.set_yticks(y)
    right.tick_params(labelleft=False)
    right.grid(axis="y", color="0.93")
    for each in axes:
        each.set(ylim=(len(shown) - 0.4, -0.6), axisbelow=True)
    remark(left, "Selection frequency" + " (grey: not in this fit)" * (not kept.all()))
    if len(shown) < len(seen):
        remark(right, f"Top {len(shown):,} of {len(seen):,} terms")
    return axes
