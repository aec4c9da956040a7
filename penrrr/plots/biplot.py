"""The rows' scores, under arrows for the variables and marks for the factors' levels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from penrrr.plots import canvas
from penrrr.plots.canvas import BLUE, COLORS, DARK, FAINT, GREY, NOTHING, RED, as_text, panels
from penrrr.plots.labels import label_points, name_ticks

_MARKERS = "o^sDv"
_BAND = 4  # the height of one component's scores, in rows
_LEVELS = 2 * len(COLORS)
_NAMED_SITES = 200  # about as many names as a page can hold
_LOOKS: dict[str, dict[str, Any]] = {
    "Predictors": {"linestyle": "-"},
    "Responses": {"linestyle": (0, (4, 1.5))},
    "Centroids": {"linestyle": "", "marker": "X", "ms": 7, "mec": "white", "mew": 0.5},
}


class Layer(NamedTuple):
    """The part of a table that is drawn, leaders first, with a column for each axis."""

    kind: str  # one of `_LOOKS`
    table: pd.DataFrame
    total: int  # how many rows the whole table has
    own_axes: bool = False  # read on the top and right axes, not with the scores

    @property
    def caption(self) -> str:
        shown = len(self.table)
        return self.kind + f"\n({shown:,} of {self.total:,})" * (shown < self.total)

    def look(self, coloured: bool) -> dict[str, Any]:
        # A colour for the points takes over the palette, so the layers give it up.
        inks = ("black", "0.35") if coloured else (BLUE, RED)
        return _LOOKS[self.kind] | {"color": inks[self.kind == "Responses"]}


class Sites(NamedTuple):
    scores: pd.DataFrame  # one or two columns, named as the axes should be
    color: pd.Series | None
    names: pd.Series | None


def draw_biplot(sites: Sites, layers: list[Layer], top: str, apart: bool, ax: Any) -> Any:
    """`top` names the top axis, and `apart` gives the responses a panel of their own."""
    layers = [layer for layer in layers if len(layer.table)]
    groups = [layers]
    if apart:
        groups = [[one for one in layers if (one.kind == "Responses") == k] for k in (False, True)]
    width, height = (11.0, 5.0) if apart else (7.8, 5.8)
    if sites.scores.shape[1] < 2:
        height = canvas.height(_BAND + max(sum(len(one.table) for one in g) for g in groups))
    axes = panels(ax, len(groups), (width, height), "compressed")
    for panel, group in zip(np.ravel(axes), groups):
        if sites.scores.empty:
            canvas.say(panel, NOTHING)
            continue
        draw = _plane if sites.scores.shape[1] == 2 else _strip
        points, last = draw(panel, sites, group, top), group is groups[-1]
        coloured = sites.color is not None
        entries = [(Line2D([], [], **one.look(coloured)), one.caption) for one in layers]
        entries += _points(panel, points, sites.color, last)
        if last and entries:
            canvas.legend(panel, *zip(*entries), bbox_to_anchor=(1.13, 1))
    return axes


def _mark(ax: Axes, start: Any, end: Any, look: dict[str, Any]) -> None:
    """A centroid's marker at `end`, or an arrow to it."""
    if "marker" in look:
        ax.plot(*end, zorder=4, **look)
        return
    ax.plot(*zip(start, end), linewidth=0.9, zorder=3, **look)
    # The head is drawn apart, since a dashed outline would break it up.
    head = {"arrowstyle": "-|>", "color": look["color"], "lw": 0, "shrinkA": 0, "shrinkB": 0}
    neck = tuple(np.add(0.001 * np.array(start), 0.999 * np.array(end)))
    ax.annotate("", tuple(end), neck, arrowprops=head, zorder=3, in_layout=False)


def _frame(ax: Axes, scores: pd.DataFrame, layers: list[Layer], top: str) -> list[pd.DataFrame]:
    """Set up the axes, and return each layer's table in the scores' coordinates."""

    def extent(tables: list[pd.DataFrame]) -> float:
        return max((np.abs(table.to_numpy()).max() for table in tables), default=0.0)

    reach = extent([scores, *(one.table for one in layers if not one.own_axes)])
    longest = extent([one.table for one in layers if one.own_axes])
    stretch = 0.85 * reach / (longest or 1.0)
    tables = [one.table * (stretch if one.own_axes else 1.0) for one in layers]
    # The smallest square that holds everything, with a margin for the names.
    every = np.vstack([np.zeros(scores.shape[1]), scores, *tables])
    middle, half = (every.min(axis=0) + every.max(axis=0)) / 2, 0.6 * np.ptp(every, axis=0).max()
    ax.set(xlim=(middle[0] - half, middle[0] + half), xlabel=scores.columns[0])
    ax.axvline(0, color=FAINT, linewidth=0.6, zorder=0)
    if longest:
        _arrows_axis(ax, "top", stretch).set_xlabel(top)
    if scores.shape[1] == 2:
        ax.set(ylim=(middle[1] - half, middle[1] + half), ylabel=scores.columns[1], aspect="equal")
        ax.axhline(0, color=FAINT, linewidth=0.6, zorder=0)
        if longest:
            _arrows_axis(ax, "right", stretch)
    return tables


def _arrows_axis(ax: Axes, side: str, stretch: float) -> Any:
    make: Any = ax.secondary_xaxis if side == "top" else ax.secondary_yaxis
    other = make(side, functions=(lambda v: v / stretch, lambda v: v * stretch))
    limits = np.divide(ax.get_xlim() if side == "top" else ax.get_ylim(), stretch)
    low, high = limits.clip(-1, 1)
    ticks = MaxNLocator(6, steps=[1, 2, 5]).tick_values(low, high)
    other.set_ticks([tick for tick in ticks if low - 1e-9 <= tick <= high + 1e-9])
    other.tick_params(labelsize="small", colors=DARK)
    return other


def _site_labels(sites: Sites, points: np.ndarray) -> list[Any]:
    """The outermost come first, as there is room for them."""
    if sites.names is None:
        return []
    order = np.argsort(-np.linalg.norm(sites.scores, axis=1), kind="stable")
    order = order[sites.names.notna().to_numpy()[order]][:_NAMED_SITES]
    return [(sites.names.iloc[i], points[i], "0.4") for i in order]


def _plane(ax: Axes, sites: Sites, layers: list[Layer], top: str) -> np.ndarray:
    arrows: list[Any] = []
    centroids: list[Any] = []
    for layer, table in zip(layers, _frame(ax, sites.scores, layers, top)):
        look = layer.look(sites.color is not None)
        for name, tip in zip(table.index, table.to_numpy()):
            _mark(ax, (0, 0), tip, look)
            (centroids if "marker" in look else arrows).append((name, tip, look["color"]))
    points = sites.scores.to_numpy()
    label_points(ax, centroids, arrows, _site_labels(sites, points))
    return points


def _strip(ax: Axes, sites: Sites, layers: list[Layer], top: str) -> np.ndarray:
    """With one component, each arrow or centroid gets a row, and the scores a band below them."""
    names: list[Any] = []
    for layer, table in zip(layers, _frame(ax, sites.scores, layers, top)):
        for name, value in table.iloc[:, 0].sort_values(ascending=False).items():
            _mark(ax, (0, len(names)), (value, len(names)), layer.look(sites.color is not None))
            names.append(name)
    ax.set_ylim(len(names) + _BAND + 0.3, -0.8)
    name_ticks(ax.yaxis, names or [""])
    spread = np.random.default_rng(0).random(len(sites.scores))
    points = np.column_stack([sites.scores.iloc[:, 0], len(names) + _BAND * spread])
    label_points(ax, [], minor=_site_labels(sites, points))
    return points


def _points(ax: Axes, points: np.ndarray, color: pd.Series | None, key: bool) -> list[Any]:
    """Draw the rows, and return the legend's entries for them."""
    look = canvas.dots(len(points))
    if color is None:
        ax.scatter(*points.T, color=GREY, **look | {"alpha": 0.7 * look["alpha"]})
        return []
    title, known = as_text(color.name or ""), color.notna().to_numpy()
    entries = []
    if pd.api.types.is_numeric_dtype(color) and color.nunique() > _LEVELS:
        x, y = points[known].T
        cloud = ax.scatter(x, y, c=color[known].astype(float), cmap="viridis", **look)
        if key:
            bar = ax.figure.colorbar(cloud, cax=ax.inset_axes((1.16, 0, 0.04, 0.6)), label=title)
            bar.solids.set_alpha(1)  # type: ignore[union-attr]
        rest, other = ~known, "missing"
    else:
        codes, levels = pd.factorize(color, sort=True)
        common = np.sort(np.argsort(-np.bincount(codes[known]), kind="stable")[:_LEVELS])
        entries += [(Line2D([], [], linestyle=""), title)] * bool(title)
        for i, code in enumerate(common):
            mark: dict[str, Any] = {
                "color": COLORS[i % len(COLORS)],
                "marker": _MARKERS[i % len(_MARKERS)],
            }
            # In a crowd the groups take turns, or the last would bury the others.
            turns = 8 if look["rasterized"] else 1
            for turn in range(turns):
                x, y = points[codes == code][turn::turns].T
                ax.scatter(x, y, zorder=1 + turn / 9, **mark, **look)
            entries.append((Line2D([], [], linestyle="", ms=5, **mark), as_text(levels[code])))
        rest, other = ~np.isin(codes, common), "other" if len(levels) > _LEVELS else "missing"
    if rest.any():
        ax.scatter(*points[rest].T, color=FAINT, zorder=0.5, **look)
        entries.append((Line2D([], [], linestyle="", marker="o", ms=5, color=FAINT), other))
    return entries
