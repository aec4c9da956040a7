"""Labels that keep clear of one another.

They are placed each time that the figure is drawn, and so at any size of axes. Positions are in
pixels, and the constants in typographic points.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.patheffects import withStroke
from matplotlib.text import Text

from penrrr.plots.canvas import GREY, as_text

#: The thin line that leads from a label to its point.
_LEADER = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0.5, "shrinkB": 1.5}
_LINE_SPACING = 1.25  # of labels in the margin, as a multiple of the font's size

# A label tries each of these gaps from its point, in each of these directions. An angle of 0 is
# straight away from the origin.
_GAPS = (3, 8, 14, 22, 32, 44, 58, 74)
_MINOR_GAPS = _GAPS[:2]
_ANGLES = np.radians([0, 30, -30, 60, -60, 90, -90, 120, -120, 150, -150, 180])

# How much further a label will go to stay off the arrows, and away from other labels' points.
_COST_ON_ARROW = 20
_COST_NEAR_OTHER_POINT = 40

_NEAR = 5  # a label this close to another point would seem to name it
_POINT_RADIUS = 2  # no label covers so much around a labelled point
_PADDING = 0.7  # around a label's text
_SAMPLES_PER_ARROW = 40  # a label is on an arrow if it covers one of so many points along it


class NamedPoint(NamedTuple):
    """A point to be labelled."""

    name: object
    xy: Any  # a pair of data coordinates
    color: Any


def label_ends(ax: Axes, names: Sequence[object], heights: Any, colors: Sequence[Any]) -> None:
    """Name lines in the right margin, each near the height at which it ends."""
    labels = []
    for name, height, color in zip(names, heights, colors):
        leader = _LEADER | {"relpos": (0, 0.5), "color": color, "patchA": None, "shrinkA": 2}
        label = _annotate(
            ax,
            NamedPoint(name, (1, height), color),
            arrowprops=leader,
            xycoords=ax.get_yaxis_transform(),  # in which x = 1 is the right edge
            xytext=(16, 0),
        )
        labels.append(label)
    if labels:
        ax.add_artist(_MarginPlacer(ax, labels))


def label_points(
    ax: Axes,
    points: Sequence[NamedPoint] = (),
    arrows: Sequence[NamedPoint] = (),
    minor: Sequence[NamedPoint] = (),
) -> None:
    """Write each name inside the axes, if there is room, and preferably away from the origin.

    `points` choose their places first, and then the tips of `arrows` from the origin. The labels
    of `minor` points are smaller, and stay next to their points or are left out.
    """
    halo = [withStroke(linewidth=2, foreground="white")]
    style = {"xytext": (0, 0), "ha": "center", "in_layout": False, "path_effects": halo}
    labels = [
        _annotate(ax, point, arrowprops=_LEADER, zorder=5, **style)
        for point in [*points, *arrows, *minor]
    ]
    n_major = len(points) + len(arrows)
    for label in labels[n_major:]:
        label.set_fontsize("x-small")
    if labels:
        ax.add_artist(_PointPlacer(ax, labels, slice(len(points), n_major), n_major))


def _annotate(ax: Axes, point: NamedPoint, **style: Any) -> Any:
    return ax.annotate(
        as_text(point.name),
        tuple(point.xy),
        color=point.color,
        textcoords="offset points",
        va="center",
        fontsize="small",
        **style,
    )


class _Placer(Artist):
    """An invisible artist, whose `draw` moves labels. They come in order of importance."""

    def __init__(self, ax: Axes, labels: list[Any]) -> None:
        super().__init__()
        self.ax = ax
        self.labels = labels
        self.set(zorder=-1, in_layout=False)  # so that it is drawn before the labels are


class _MarginPlacer(_Placer):
    """Spreads labels up and down the margin, and hides those for which it has no room."""

    def draw(self, renderer: RendererBase) -> None:
        pixels_per_point: Any = renderer.points_to_pixels(1.0)
        frame = self.ax.bbox
        spacing = _LINE_SPACING * self.labels[0].get_fontsize() * pixels_per_point
        shown = self.labels[: int(frame.height / spacing)]
        for label in self.labels:
            label.set_visible(label in shown)

        shown.sort(key=lambda label: label.xy[1])
        wanted = np.array([self._height_of_point(label) for label in shown])
        heights = _spread_out(wanted, spacing, frame.y0, frame.y1)
        for label, shift in zip(shown, heights - wanted):
            x_offset, _ = label.xyann
            label.xyann = (x_offset, shift / pixels_per_point)

    def _height_of_point(self, label: Any) -> float:
        _, height = self.ax.transData.transform(label.xy)
        return height


def _spread_out(wanted: np.ndarray, spacing: float, bottom: float, top: float) -> np.ndarray:
    """Heights near the rising `wanted` ones that are `spacing` apart, between bottom and top."""
    # Heights are that far apart just when, less this ramp, they never fall.
    ramp = spacing * np.arange(len(wanted))
    rest = wanted - ramp
    pushed_up = np.maximum.accumulate(rest)
    pushed_down = np.minimum.accumulate(rest[::-1])[::-1]
    never_falling = (pushed_up + pushed_down) / 2
    lowest = bottom + spacing / 2
    highest = top + spacing / 2 - spacing * len(wanted)
    return ramp + np.clip(never_falling, lowest, highest)


class _PointPlacer(_Placer):
    """Gives each label in turn the cheapest free place around its point, or else hides it."""

    def __init__(self, ax: Axes, labels: list[Any], arrows: slice, n_major: int) -> None:
        super().__init__(ax, labels)
        self.arrows = arrows  # the labels whose points are the tips of arrows
        self.n_major = n_major  # the labels after so many are minor

    def draw(self, renderer: RendererBase) -> None:
        pixels_per_point: Any = renderer.points_to_pixels(1.0)
        frame = self.ax.bbox
        points = self.ax.transData.transform([label.xy for label in self.labels])
        origin = self.ax.transData.transform((0, 0))
        along_arrows = np.linspace(origin, points[self.arrows], _SAMPLES_PER_ARROW).reshape(-1, 2)
        # The boxes that are taken, each by its centre and by half of its width and height.
        taken_centres = points
        taken_half_sizes = np.full_like(points, _POINT_RADIUS * pixels_per_point)

        for i, (label, point) in enumerate(zip(self.labels, points)):
            label.set_visible(True)  # or it would have no size
            size = Text.get_window_extent(label, renderer).size  # without its leader
            half_size = np.divide(size, 2) + _PADDING * pixels_per_point
            gap_choices = _GAPS if i < self.n_major else _MINOR_GAPS
            gaps = np.repeat(gap_choices, len(_ANGLES))
            angles = _angle_of(point - origin) + np.tile(_ANGLES, len(gap_choices))
            offsets = _offsets(angles, gaps * pixels_per_point, half_size)
            centres = point + offsets

            is_inside = (centres - half_size >= frame.min) & (centres + half_size <= frame.max)
            is_taken = _is_near_any(centres, taken_centres, half_size + taken_half_sizes)
            is_free = is_inside.all(axis=1) & ~is_taken
            if not is_free.any():
                label.set_visible(False)
                continue

            other_points = np.delete(points[: max(self.n_major, i + 1)], i, axis=0)
            is_on_arrow = _is_near_any(centres, along_arrows, half_size)
            is_ambiguous = _is_near_any(centres, other_points, half_size + _NEAR * pixels_per_point)
            costs = gaps.astype(float)
            costs[is_on_arrow] += _COST_ON_ARROW
            costs[is_ambiguous] += _COST_NEAR_OTHER_POINT
            costs[~is_free] = np.inf
            best = costs.argmin()

            label.xyann = tuple(offsets[best] / pixels_per_point)
            label.arrow_patch.set_visible(gaps[best] > _GAPS[0])
            taken_centres = np.vstack([taken_centres, centres[best]])
            taken_half_sizes = np.vstack([taken_half_sizes, half_size])


def _angle_of(vector: np.ndarray) -> float:
    x, y = vector
    return np.arctan2(y, x)


def _offsets(angles: np.ndarray, gaps: np.ndarray, half_size: np.ndarray) -> np.ndarray:
    """For each angle, the way from a point to the centre of a box whose edge is a gap from it."""
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    centre_to_edge = 1 / np.abs(directions / half_size).max(axis=1)
    return directions * (gaps + centre_to_edge)[:, None]


def _is_near_any(centres: np.ndarray, others: np.ndarray, within: np.ndarray) -> np.ndarray:
    """For each centre, whether any of the other points is `within` so much in both x and y."""
    distances = np.abs(centres[:, None] - others)  # centres × others × 2
    return (distances < within).all(axis=2).any(axis=1)
