"""Labels that keep clear of one another. They are placed when drawn, so at any size of axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, Locator

from penrrr.plots.canvas import GREY, as_text

Point = tuple[Any, Any, Any]  # a name, a place and a colour
_LEADER = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0.5, "shrinkB": 1.5}
_TURNS = np.radians([0, 30, -30, 60, -60, 90, -90, 120, -120, 150, -150, 180])
_GAPS = (3, 8, 14, 22, 32, 44, 58, 74)  # in points
_DETOUR = 20  # how much further a label will go to stay off the arrows
_NEAR = 5  # a label this close to another point would seem to name it


class _Placer(Artist):
    """Moves labels, the most important first, just before they are drawn."""

    def __init__(self, ax: Axes, labels: list[Any]) -> None:
        super().__init__()
        self.ax, self.labels = ax, labels
        self.set(zorder=-1, in_layout=False)
        ax.add_artist(self)


class _Column(_Placer):
    def draw(self, renderer: Any) -> None:
        point, frame = renderer.points_to_pixels(1.0), self.ax.bbox
        gap = 1.25 * self.labels[0].get_fontsize() * point
        shown = self.labels[: int(frame.height / gap)]
        for label in self.labels:
            label.set_visible(label in shown)
        shown.sort(key=lambda label: label.xy[1])
        wanted = np.array([self.ax.transData.transform((1, each.xy[1]))[1] for each in shown])
        # Heights a gap apart are an increasing sequence plus this ramp.
        ramp = gap * np.arange(len(shown))
        rest = wanted - ramp
        rest = (np.maximum.accumulate(rest) + np.minimum.accumulate(rest[::-1])[::-1]) / 2
        heights = ramp + np.clip(rest, frame.y0 + gap / 2, frame.y1 + gap / 2 - gap * len(shown))
        for label, shift in zip(shown, heights - wanted):
            label.xyann = label.xyann[0], shift / point


class _Around(_Placer):
    arrows = slice(0)  # the points to which a line runs from the origin
    major = 0  # labels after these stay next to their points, or are left out

    def draw(self, renderer: Any) -> None:
        point, frame = renderer.points_to_pixels(1.0), self.ax.bbox
        tips = self.ax.transData.transform([label.xy for label in self.labels])
        origin = self.ax.transData.transform((0, 0))
        shafts = np.linspace(origin, tips[self.arrows], 40).reshape(-1, 2)
        centres, halves = tips, np.full_like(tips, 2 * point)  # of the boxes that are taken
        for i, (label, tip) in enumerate(zip(self.labels, tips)):
            steps = _GAPS if i < self.major else _GAPS[:2]
            gaps = np.repeat(steps, len(_TURNS))
            label.set_visible(True)
            half = np.divide(Text.get_window_extent(label, renderer).size, 2) + 0.7 * point
            angles = np.arctan2(*(tip - origin)[::-1]) + np.tile(_TURNS, len(steps))
            ways = np.column_stack([np.cos(angles), np.sin(angles)])
            shifts = ways * (gaps * point + 1 / np.abs(ways / half).max(axis=1))[:, None]
            spots = tip + shifts
            free = ((spots - half >= frame.min) & (spots + half <= frame.max)).all(axis=1)
            free &= ~(np.abs(spots[:, None] - centres) < half + halves).all(axis=2).any(axis=1)
            crossing = (np.abs(spots[:, None] - shafts) < half).all(axis=2).any(axis=1)
            rivals = np.delete(tips[: max(self.major, i + 1)], i, axis=0)
            beside = (
                (np.abs(spots[:, None] - rivals) < half + _NEAR * point).all(axis=2).any(axis=1)
            )
            best = np.where(free, gaps + _DETOUR * (crossing + 2 * beside), np.inf).argmin()
            label.set_visible(bool(free[best]))
            if free[best]:
                centres, halves = np.vstack([centres, spots[best]]), np.vstack([halves, half])
                label.xyann = tuple(shifts[best] / point)
                label.arrow_patch.set_visible(gaps[best] > _GAPS[0])


def _label(ax: Axes, name: object, at: Any, color: Any, **options: Any) -> Any:
    shared: dict[str, Any] = {"textcoords": "offset points", "va": "center", "fontsize": "small"}
    return ax.annotate(as_text(name), tuple(at), color=color, **shared, **options)


def label_ends(ax: Axes, names: Sequence[Any], heights: Any, colors: Sequence[Any]) -> None:
    """Name lines in the right margin, each near the height at which it ends."""
    options = {"xycoords": ax.get_yaxis_transform(), "xytext": (16, 0)}
    labels = []
    for name, y, color in zip(names, heights, colors):
        leader = _LEADER | {"relpos": (0, 0.5), "color": color, "patchA": None, "shrinkA": 2}
        labels.append(_label(ax, name, (1, y), color, arrowprops=leader, **options))
    if labels:
        _Column(ax, labels)


def label_points(
    ax: Axes, points: Sequence[Point], arrows: Sequence[Point] = (), minor: Sequence[Point] = ()
) -> None:
    """Write each name inside the axes, if it can be, away from the origin.

    `points` choose their places first, then the tips of `arrows`; `minor` points get what is left.
    """
    halo = [withStroke(linewidth=2, foreground="white")]
    options = {"xytext": (0, 0), "ha": "center", "in_layout": False, "path_effects": halo}
    every, major = [*points, *arrows, *minor], len(points) + len(arrows)
    labels = [_label(ax, *each, arrowprops=_LEADER, zorder=5, **options) for each in every]
    for label in labels[major:]:
        label.set_fontsize("x-small")
    if labels:
        placer = _Around(ax, labels)
        placer.arrows, placer.major = slice(len(points), major), major


class _Fitting(Locator):
    """Every one of `count` places, or every k-th where their names would not fit."""

    def __init__(self, count: int, room: float) -> None:
        self.count, self.room = count, room

    def __call__(self) -> list[int]:
        axis: Any = self.axis
        length = axis.axes.bbox.size[int(axis.axis_name == "y")] * 72 / axis.figure.dpi
        span = np.ptp(axis.get_view_interval())
        crowding = span * self.room / length
        return list(range(0, self.count, 1 if crowding <= 1 else int(np.ceil(1.4 * crowding))))


def name_ticks(axis: Axis, names: Sequence[Any], most: int = 24) -> None:
    """Put names at 0, 1, … Across the page, they are turned upright unless they are few."""
    texts = [as_text(name, most) for name in names]
    axis.set_tick_params(labelsize="small")
    size = float(axis.get_major_ticks()[0].label1.get_fontsize())
    room = 1.15 * size
    if axis is axis.axes.xaxis:
        width = 0.7 * size * max(map(len, texts))
        if width * len(texts) < 0.8 * axis.axes.bbox.width * 72 / axis.axes.figure.dpi:
            room = width
        else:
            axis.set_tick_params(labelrotation=90)
    axis.set_major_locator(_Fitting(len(texts), room))
    by_place = dict(enumerate(texts))
    axis.set_major_formatter(FuncFormatter(lambda at, _: by_place.get(round(at), "")))
