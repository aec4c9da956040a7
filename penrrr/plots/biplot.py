"""Scores, under arrows for the variables' correlations with them."""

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


class Arrows(NamedTuple):
    """One kind of variable: a row of correlations for each, leaders first, and how many to draw."""

    kind: str
    table: pd.DataFrame
    most: int

    @property
    def shown(self) -> pd.DataFrame:
        return self.table.head(self.most)

    @property
    def caption(self) -> str:
        total = len(self.table)
        return self.kind + f"\n({self.most:,} of {total:,})" * (self.most < total)


def draw_biplot(
    scores: pd.DataFrame, kinds: list[Arrows], color: pd.Series | None, apart: bool, ax: Any
) -> Any:
    """`scores` have unit variance, in one or two columns that are named as the axes should be."""
    width, height = (10.5, 5.0) if apart else (7.2, 5.8)
    if scores.shape[1] < 2:
        rows = [len(kind.shown) for kind in kinds]
        height = canvas.height(_BAND + (max(rows) if apart else sum(rows)))
    axes = panels(ax, 1 + apart, (width, height))
    groups = [[0], [1]] if apart else [[0, 1]]
    for panel, group in zip(np.ravel(axes), groups):
        if scores.empty:
            canvas.say(panel, NOTHING)
            continue
        # A colour for the points takes over the palette, so the arrows give it up.
        inks = (BLUE, RED) if color is None else ("black", "0.35")
        looks: list[Any] = [
            {"color": inks[k], "linestyle": ("-", (0, (4, 1.5)))[k]} for k in (0, 1)
        ]
        draw = _plane if scores.shape[1] == 2 else _strip
        points = draw(panel, scores, [(kinds[k].shown, looks[k]) for k in group])
        last = group is groups[-1]
        entries = [(Line2D([], [], **look), kind.caption) for look, kind in zip(looks, kinds)]
        entries = [entry for entry, kind in zip(entries, kinds) if kind.most]
        entries += _points(panel, points, color, last)
        if last and entries:
            canvas.legend(panel, *zip(*entries), bbox_to_anchor=(1.13, 1))
    return axes


def _arrow(ax: Axes, start: Any, end: Any, look: dict[str, Any]) -> None:
    ax.plot(*zip(start, end), linewidth=0.9, zorder=3, **look)
    # The head is drawn apart, since a dashed outline would break it up.
    head = {"arrowstyle": "-|>", "color": look["color"], "lw": 0, "shrinkA": 0, "shrinkB": 0}
    neck = tuple(np.add(0.001 * np.array(start), 0.999 * np.array(end)))
    ax.annotate("", tuple(end), neck, arrowprops=head, zorder=3, in_layout=False)


def _frame(ax: Axes, scores: pd.DataFrame, arrows: list[Any]) -> tuple[float, float]:
    """Set up the x axes. Returns their limit, and the score at which a correlation is 1."""
    reach = np.abs(scores.to_numpy()).max()
    longest = max(np.abs(table.to_numpy()).max(initial=0.0) for table, _ in arrows) or 1.0
    stretch = 0.85 * reach / longest
    ax.set(xlim=(-1.08 * reach, 1.08 * reach), xlabel=scores.columns[0])
    ax.axvline(0, color=FAINT, linewidth=0.6, zorder=0)
    _correlation_axis(ax, "top", stretch).set_xlabel("Correlation (arrows)")
    return 1.08 * reach, stretch


def _correlation_axis(ax: Axes, side: str, stretch: float) -> Any:
    make: Any = ax.secondary_xaxis if side == "top" else ax.secondary_yaxis
    other = make(side, functions=(lambda v: v / stretch, lambda v: v * stretch))
    limit = min(ax.get_xlim()[1] / stretch, 1.0)
    ticks = MaxNLocator(6, symmetric=True, steps=[1, 2, 5]).tick_values(-limit, limit)
    other.set_ticks([tick for tick in ticks if abs(tick) <= limit + 1e-9])
    other.tick_params(labelsize="small", colors=DARK)
    return other


def _plane(ax: Axes, scores: pd.DataFrame, arrows: list[Any]) -> np.ndarray:
    limit, stretch = _frame(ax, scores, arrows)
    ax.set(ylim=(-limit, limit), ylabel=scores.columns[1], aspect="equal")
    ax.axhline(0, color=FAINT, linewidth=0.6, zorder=0)
    _correlation_axis(ax, "right", stretch)
    labels = []
    for table, look in arrows:
        for name, tip in zip(table.index, stretch * table.to_numpy()):
            _arrow(ax, (0, 0), tip, look)
            labels.append((name, tip, look["color"]))
    label_points(ax, labels, arrows=True)
    return scores.to_numpy()


def _strip(ax: Axes, scores: pd.DataFrame, arrows: list[Any]) -> np.ndarray:
    """With one component, each arrow gets a row, and the scores a band below them."""
    _, stretch = _frame(ax, scores, arrows)
    names: list[Any] = []
    for table, look in arrows:
        for name, value in table.iloc[:, 0].sort_values(ascending=False).items():
            _arrow(ax, (0, len(names)), (stretch * value, len(names)), look)
            names.append(name)
    ax.set_ylim(len(names) + _BAND + 0.3, -0.8)
    name_ticks(ax.yaxis, names or [""])
    spread = np.random.default_rng(0).random(len(scores))
    return np.column_stack([scores.iloc[:, 0], len(names) + _BAND * spread])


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
