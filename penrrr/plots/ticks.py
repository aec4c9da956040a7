"""Axes whose ticks are values of λ, counts, or names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import FuncFormatter, Locator, LogLocator, MaxNLocator

from penrrr.plots.canvas import as_text

# Shares of the range of log λ
_MARGIN = 0.03  # at either end of the axis
_GAP_BEFORE_ZERO = 0.15  # between the least positive λ and the place of λ = 0

# Multiples of the font's size
_LINE_HEIGHT = 1.15
_CHARACTER_WIDTH = 0.7

_COUNT_MARGIN = 0.04  # of the range, at either end of an axis of counts
_MOST_LINEAR = 20  # the largest count on an axis that is not logarithmic
_MOST_FINELY_TICKED = 500  # an axis with higher counts has fewer ticks to a decade
_DIGIT_WIDTH = 0.03  # the share of such an axis that the last tick keeps clear, for each character

POINTS_PER_INCH = 72
_MOST_FILLED = 0.8  # names stay horizontal if they fill less than this share of the x axis
_THINNING = 1.4  # where some names must be left out, the others get so many times their room


def set_lam_axis(ax: Axes, lams: np.ndarray) -> np.ndarray:
    """Make x a falling log axis of λ, and return each λ's x. Zero gets a place past the end."""
    positive = lams[lams > 0]
    low = positive.min() if len(positive) else 1.0
    high = positive.max() if len(positive) else 1.0
    ratio = max(high / low, 2.0)  # so that a single λ has room on both sides
    x_of_zero = low / ratio**_GAP_BEFORE_ZERO
    x = np.where(lams > 0, lams, x_of_zero)
    ax.set_xscale("log")
    ax.set_xlim(high * ratio**_MARGIN, x.min() / ratio**_MARGIN)

    candidates = positive[:1]
    if low < high:
        candidates = np.asarray(_lam_locator(ratio).tick_values(low, high))
    ticks = {lam: f"{lam:.3g}" for lam in candidates if low <= lam <= high}
    if (lams == 0).any():
        ticks[x_of_zero] = "0"
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.set_xticks([], minor=True)
    ax.set_xlabel("λ")
    return x


def _lam_locator(ratio: float) -> Locator:
    """Ticks for a log axis whose ends have this ratio: the wider it is, the fewer to a decade."""
    if ratio > 2000:
        return LogLocator(subs=(1.0,), numticks=9)
    if ratio > 150:
        return LogLocator(subs=(1.0, 3.0), numticks=9)
    if ratio > 8:
        return LogLocator(subs=(1.0, 2.0, 5.0), numticks=9)
    return MaxNLocator(6, steps=[1, 2, 5])


def set_count_axis(ax: Axes, counts: np.ndarray, label: str) -> None:
    """Make x an axis of counts. If they run high, it is logarithmic, with a place for 0."""
    low, high = counts.min(), counts.max()
    ax.set_xlabel(label)
    if high <= _MOST_LINEAR:
        margin = max(_COUNT_MARGIN * (high - low), 0.3)
        ax.set_xlim(low - margin, high + margin)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5]))
        return
    ax.set_xscale("function", functions=(np.arcsinh, np.sinh))
    start, end = np.arcsinh([low, high])
    margin = max(_COUNT_MARGIN * (end - start), 0.1)
    ax.set_xlim(np.sinh(start - margin), np.sinh(end + margin))
    round_counts = [0, 1, 2, 5, 10, 20, 50, 100, 200]
    if high > _MOST_FINELY_TICKED:
        round_counts = [0, 2, 5, 10, 20, *(10**power for power in range(2, 10))]
    room = (end - start) * _DIGIT_WIDTH * len(f"{high:,.0f}")
    ticks = [count for count in round_counts if low <= count and np.arcsinh(count) < end - room]
    ticks.append(high)
    ax.set_xticks(ticks, [f"{count:,.0f}" for count in ticks])


def names_that_fit(axis: Axis) -> int:
    """How many names can stand upright along an axis, in the room that it has now."""
    return int(_length_in_points(axis) / name_height())


def name_height() -> float:
    """The points that a name takes across its line."""
    return _LINE_HEIGHT * FontProperties(size="small").get_size_in_points()


def set_name_ticks(axis: Axis, names: Sequence[object]) -> None:
    """Put names at 0, 1, … of an axis. On the x axis they are turned upright unless they fit."""
    texts = [as_text(name) for name in names]
    axis.set_tick_params(labelsize="small")
    font_size = float(axis.get_major_ticks()[0].label1.get_fontsize())
    room = _LINE_HEIGHT * font_size
    if axis is axis.axes.xaxis:
        text_width = _CHARACTER_WIDTH * font_size * max(map(len, texts))
        if text_width * len(texts) < _MOST_FILLED * _length_in_points(axis):
            room = text_width
        else:
            axis.set_tick_params(labelrotation=90)
    axis.set_major_locator(_NameLocator(len(texts), room))
    text_at = dict(enumerate(texts))
    axis.set_major_formatter(FuncFormatter(lambda tick, _: text_at.get(round(tick), "")))


def _length_in_points(axis: Any) -> float:
    box = axis.axes.bbox
    pixels = box.height if axis.axis_name == "y" else box.width
    return pixels * POINTS_PER_INCH / axis.figure.dpi


class _NameLocator(Locator):
    """Ticks at 0, 1, … for names that each need `room` points; or at every k-th, if crowded."""

    def __init__(self, n_names: int, room: float) -> None:
        self.n_names = n_names
        self.room = room

    def __call__(self) -> list[int]:
        axis: Any = self.axis
        names_in_view = np.ptp(axis.get_view_interval())
        crowding = names_in_view * self.room / _length_in_points(axis)
        step = 1 if crowding <= 1 else int(np.ceil(_THINNING * crowding))
        return list(range(0, self.n_names, step))
