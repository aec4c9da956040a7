"""The rows of a biplot, which ecologists call sites: their points, colours and names."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from penrrr.plots import canvas
from penrrr.plots.annotations import NamedPoint
from penrrr.plots.canvas import COLORS, FAINT, GREY, LegendEntry, Style

_MARKERS = "o^sDv"
_MOST_LEVELS = 2 * len(COLORS)  # that colour and marker together can tell apart
_MOST_NAMES = 200  # about as many as a page can hold
_NAME_GREY = "0.4"
_CROWD_LAYERS = 8  # in a crowd the levels take so many turns, or the last would bury the others


class Sites(NamedTuple):
    """The rows' scores, and what to colour and name each row by."""

    scores: pd.DataFrame  # one or two columns, named as the axes should be
    color: pd.Series | None
    names: pd.Series | None


def site_labels(sites: Sites, points: np.ndarray) -> list[NamedPoint]:
    """The names to write at the n × 2 `points`. The outermost come first, as they have room."""
    if sites.names is None:
        return []
    outermost_first = np.argsort(-np.linalg.norm(sites.scores, axis=1), kind="stable")
    has_name = sites.names.notna().to_numpy()
    named = outermost_first[has_name[outermost_first]][:_MOST_NAMES]
    return [NamedPoint(sites.names.iloc[i], points[i], _NAME_GREY) for i in named]


def draw_sites(
    ax: Axes, points: np.ndarray, color: pd.Series | None, with_colorbar: bool
) -> list[LegendEntry]:
    """Draw the rows at the n × 2 `points`, and return their lines of the legend."""
    style = canvas.scatter_style(len(points))
    if color is None:
        style["alpha"] *= 0.7  # so that the arrows stand out
        ax.scatter(points[:, 0], points[:, 1], color=GREY, **style)
        return []
    if pd.api.types.is_numeric_dtype(color) and color.nunique() > _MOST_LEVELS:
        return _draw_by_value(ax, points, color, style, with_colorbar)
    return _draw_by_level(ax, points, color, style)


def _draw_by_value(
    ax: Axes, points: np.ndarray, color: pd.Series, style: Style, with_colorbar: bool
) -> list[LegendEntry]:
    """Colour the points on a continuous scale."""
    is_known = color.notna().to_numpy()
    x, y = points[is_known].T
    drawn = ax.scatter(x, y, c=color[is_known].astype(float), cmap="viridis", **style)
    if with_colorbar:
        beside_panel = ax.inset_axes((1.16, 0, 0.04, 0.6))
        colorbar = ax.figure.colorbar(drawn, cax=beside_panel, label=_title(color))
        colorbar.solids.set_alpha(1)  # type: ignore[union-attr]
    return _draw_uncoloured(ax, points[~is_known], "missing", style)


def _draw_by_level(
    ax: Axes, points: np.ndarray, color: pd.Series, style: Style
) -> list[LegendEntry]:
    """Give each of the commonest levels a colour and a marker."""
    codes, levels = pd.factorize(color, sort=True)  # a missing value has the code −1
    counts = np.bincount(codes[codes >= 0])
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    n_layers = _CROWD_LAYERS if style["rasterized"] else 1

    entries = []
    title = _title(color)
    if title:
        entries.append(LegendEntry(Line2D([], [], linestyle=""), title))
    for i, code in enumerate(commonest):
        symbol: Style = {"color": COLORS[i % len(COLORS)], "marker": _MARKERS[i % len(_MARKERS)]}
        of_level = points[codes == code]
        for layer in range(n_layers):
            x, y = of_level[layer::n_layers].T
            ax.scatter(x, y, zorder=1 + layer / (_CROWD_LAYERS + 1), **symbol, **style)
        handle = Line2D([], [], linestyle="", markersize=5, **symbol)
        entries.append(LegendEntry(handle, canvas.as_text(levels[code])))

    is_left = ~np.isin(codes, commonest)
    text = "other" if len(levels) > _MOST_LEVELS else "missing"
    return entries + _draw_uncoloured(ax, points[is_left], text, style)


def _draw_uncoloured(ax: Axes, points: np.ndarray, text: str, style: Style) -> list[LegendEntry]:
    """Draw faintly any points that got no colour, and return their line of the legend."""
    if not len(points):
        return []
    ax.scatter(points[:, 0], points[:, 1], color=FAINT, zorder=0.5, **style)
    handle = Line2D([], [], linestyle="", marker="o", markersize=5, color=FAINT)
    return [LegendEntry(handle, text)]


def _title(color: pd.Series) -> str:
    return canvas.as_text(color.name) if color.name else ""
