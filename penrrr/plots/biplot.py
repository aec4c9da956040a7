"""The rows' scores, under arrows for the variables and marks for the factors' levels."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from penrrr.plots import canvas
from penrrr.plots.annotations import NamedPoint, label_points
from penrrr.plots.canvas import BLUE, DARK, FAINT, NOTHING_SELECTED, RED, LegendEntry, Style
from penrrr.plots.sites import Sites, draw_sites, site_labels
from penrrr.plots.ticks import set_name_ticks

_STRIP_HEIGHT = 4  # with one component, the scores fill a strip as high as so many arrows
_LONGEST_ARROW = 0.85  # of those on axes of their own, as a share of the scores' extent
_HALF_WIDTH = 0.6  # of the axes, as a share of the range drawn; over 0.5 leaves room for names
_LEGEND_LEFT = 1.13  # in widths of the axes, which leaves room for the ticks on the right
_TICK_TOLERANCE = 1e-9  # so that rounding does not drop the tick at an end
_LAYER_STYLES: dict[str, Style] = {
    "Predictors": {"linestyle": "-"},
    "Responses": {"linestyle": (0, (4, 1.5))},
    "Centroids": {
        "linestyle": "",
        "marker": "X",
        "markersize": 7,
        "markeredgecolor": "white",
        "markeredgewidth": 0.5,
    },
}


class Layer(NamedTuple):
    """Arrows or centroids of one kind, which are drawn over the sites."""

    kind: Literal["Predictors", "Responses", "Centroids"]
    table: pd.DataFrame  # those to draw, the most important first, with a column for each axis
    total: int  # how many there are, including those that are not drawn
    own_axes: bool = False  # whether they are read on the top and right axes, not with the scores

    @property
    def caption(self) -> str:
        """Its text in the legend."""
        if len(self.table) < self.total:
            return f"{self.kind}\n({len(self.table):,} of {self.total:,})"
        return self.kind

    def style(self, sites: Sites) -> Style:
        """How it is drawn: in colour, unless the sites have taken the palette."""
        if sites.color is None:
            color = RED if self.kind == "Responses" else BLUE
        else:
            color = "0.35" if self.kind == "Responses" else "black"
        return _LAYER_STYLES[self.kind] | {"color": color}


def draw_biplot(
    sites: Sites, layers: list[Layer], top_label: str, side_by_side: bool, ax: Any
) -> Axes | np.ndarray:
    """Draw one panel; or with `side_by_side` two, of which the second has the responses.

    `top_label` names the top axis, on which the layers with `own_axes` are read.
    """
    layers = [layer for layer in layers if len(layer.table)]
    layers_by_panel = [layers]
    if side_by_side:
        terms = [layer for layer in layers if layer.kind != "Responses"]
        responses = [layer for layer in layers if layer.kind == "Responses"]
        layers_by_panel = [terms, responses]
    size = _figure_size(sites, layers_by_panel)
    axes = canvas.panels(ax, len(layers_by_panel), size, layout="compressed")

    for i, (panel, own_layers) in enumerate(zip(axes, layers_by_panel)):
        if sites.scores.empty:
            canvas.show_message(panel, NOTHING_SELECTED)
            continue
        scaled_layers = _set_up_axes(panel, sites.scores, own_layers, top_label)
        if sites.scores.shape[1] == 2:
            points = _draw_two_components(panel, sites, scaled_layers)
        else:
            points = _draw_one_component(panel, sites, scaled_layers)
        is_last = i == len(axes) - 1
        site_entries = draw_sites(panel, points, sites.color, with_colorbar=is_last)
        if is_last:
            _add_legend(panel, sites, layers, site_entries)
    return axes if side_by_side else axes[0]


def _figure_size(sites: Sites, layers_by_panel: list[list[Layer]]) -> tuple[float, float]:
    width, height = (7.8, 5.8) if len(layers_by_panel) == 1 else (11.0, 5.0)
    if sites.scores.shape[1] < 2:
        n_names = max(sum(len(layer.table) for layer in layers) for layers in layers_by_panel)
        height = canvas.figure_height(_STRIP_HEIGHT + n_names)
    return width, height


def _add_legend(
    ax: Axes, sites: Sites, layers: list[Layer], site_entries: list[LegendEntry]
) -> None:
    entries = [LegendEntry(Line2D([], [], **layer.style(sites)), layer.caption) for layer in layers]
    entries += site_entries
    if entries:
        canvas.add_legend(ax, entries, left=_LEGEND_LEFT)


def _set_up_axes(
    ax: Axes, scores: pd.DataFrame, layers: list[Layer], top_label: str
) -> list[Layer]:
    """Set the limits, labels and second axes, and return the layers in the scores' coordinates."""
    with_scores = [layer.table for layer in layers if not layer.own_axes]
    scores_extent = _largest_coordinate([scores, *with_scores])
    arrows_extent = _largest_coordinate([layer.table for layer in layers if layer.own_axes])
    has_own_axes = arrows_extent != 0
    stretch = _LONGEST_ARROW * scores_extent / arrows_extent if has_own_axes else 1.0
    scaled_layers = [
        layer._replace(table=layer.table * stretch) if layer.own_axes else layer for layer in layers
    ]

    # The axes show the smallest square that holds everything, and a margin.
    origin = np.zeros(scores.shape[1])
    everything = np.vstack([origin, scores, *(layer.table for layer in scaled_layers)])
    centre = (everything.min(axis=0) + everything.max(axis=0)) / 2
    half_width = _HALF_WIDTH * np.ptp(everything, axis=0).max()
    low = centre - half_width
    high = centre + half_width

    to_own_and_back = (lambda value: value / stretch, lambda value: value * stretch)
    ax.set(xlim=(low[0], high[0]), xlabel=scores.columns[0])
    ax.axvline(0, color=FAINT, linewidth=0.6, zorder=0)
    if has_own_axes:
        top = ax.secondary_xaxis("top", functions=to_own_and_back)
        _set_correlation_ticks(top, np.divide(ax.get_xlim(), stretch))
        top.set_xlabel(top_label)
    if scores.shape[1] == 2:
        ax.set(ylim=(low[1], high[1]), ylabel=scores.columns[1], aspect="equal")
        ax.axhline(0, color=FAINT, linewidth=0.6, zorder=0)
        if has_own_axes:
            right = ax.secondary_yaxis("right", functions=to_own_and_back)
            _set_correlation_ticks(right, np.divide(ax.get_ylim(), stretch))
    return scaled_layers


def _largest_coordinate(tables: list[pd.DataFrame]) -> float:
    return max((np.abs(table.to_numpy()).max() for table in tables), default=0.0)


def _set_correlation_ticks(secondary_axis: Any, limits: np.ndarray) -> None:
    """Give an axis with these limits ticks only from −1 to 1."""
    low, high = limits.clip(-1, 1)
    ticks = MaxNLocator(6, steps=[1, 2, 5]).tick_values(low, high)
    inside = [tick for tick in ticks if low - _TICK_TOLERANCE <= tick <= high + _TICK_TOLERANCE]
    secondary_axis.set_ticks(inside)
    secondary_axis.tick_params(labelsize="small", colors=DARK)


def _draw_two_components(ax: Axes, sites: Sites, layers: list[Layer]) -> np.ndarray:
    """Draw the layers in the plane and write all names. Return the sites' points, n × 2."""
    centroids = []
    arrows = []
    for layer in layers:
        style = layer.style(sites)
        for name, (x, y) in zip(layer.table.index, layer.table.to_numpy()):
            point = NamedPoint(name, (x, y), style["color"])
            if layer.kind == "Centroids":
                _draw_centroid(ax, x, y, style)
                centroids.append(point)
            else:
                _draw_arrow(ax, np.zeros(2), np.array([x, y]), style)
                arrows.append(point)
    points = sites.scores.to_numpy()
    label_points(ax, centroids, arrows, minor=site_labels(sites, points))
    return points


def _draw_one_component(ax: Axes, sites: Sites, layers: list[Layer]) -> np.ndarray:
    """Give each arrow or centroid a named row. Return the sites' points, in a strip below them."""
    names: list[object] = []
    for layer in layers:
        style = layer.style(sites)
        for name, x in layer.table.iloc[:, 0].sort_values(ascending=False).items():
            y = len(names)
            if layer.kind == "Centroids":
                _draw_centroid(ax, x, y, style)
            else:
                _draw_arrow(ax, np.array([0, y]), np.array([x, y]), style)
            names.append(name)
    ax.set_ylim(len(names) + _STRIP_HEIGHT + 0.3, -0.8)
    set_name_ticks(ax.yaxis, names if names else [""])
    jitter = np.random.default_rng(0).random(len(sites.scores))
    points = np.column_stack([sites.scores.iloc[:, 0], len(names) + _STRIP_HEIGHT * jitter])
    label_points(ax, minor=site_labels(sites, points))
    return points


def _draw_centroid(ax: Axes, x: float, y: float, style: Style) -> None:
    ax.plot(x, y, zorder=4, **style)


def _draw_arrow(ax: Axes, tail: np.ndarray, tip: np.ndarray, style: Style) -> None:
    x, y = np.column_stack([tail, tip])
    ax.plot(x, y, linewidth=0.9, zorder=3, **style)
    # The head is a very short arrow of its own, since a dashed outline would break it up.
    just_before_tip = 0.001 * tail + 0.999 * tip
    head = {"arrowstyle": "-|>", "color": style["color"], "lw": 0, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", tuple(tip), tuple(just_before_tip), arrowprops=head, zorder=3, in_layout=False)
