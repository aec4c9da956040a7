"""A value for each variant, along the chromosomes."""

import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from penrrr.plots.annotations import NamedPoint, label_points
from penrrr.plots.canvas import (
    BLACK,
    BLUE,
    DARK,
    GRID_GREY,
    NOTHING_SELECTED,
    RED,
    SKY_BLUE,
    add_remark,
    as_text,
    single_panel,
)

_SIZE = (10, 3.6)
_AFTER_THE_NUMBERS = ("X", "Y", "XY", "M", "MT")
_GRID = (2000, 300)  # of the points in one cell of this, only the highest is drawn
_GAP = 0.004  # between chromosomes, as a share of them all
_SAME_PEAK = 0.01  # of the genome; a point so near to a higher one on its chromosome gets no name
_DIGIT_WIDTH = 0.008  # of the genome: the room that one character of a chromosome's name needs
_HEADROOM = 1.2  # above the highest point, for the names
_MOST_VECTOR_POINTS = 2000
_FEW_POINTS = 300  # so many are drawn large


class Loci(NamedTuple):
    """Where some variants lie."""

    chromosome: pd.Categorical
    position: np.ndarray


class _Axis(NamedTuple):
    """The chromosomes end to end, from 0 to 1."""

    names: list[str]
    starts: np.ndarray
    stops: np.ndarray
    number: np.ndarray  # of each variant's chromosome
    x: np.ndarray  # of each variant


def _natural_order(name: str) -> tuple[int, int, list[Any]]:
    """1, 2, ... 10, then X, Y and MT, then any others, and last the unplaced variants."""
    bare = name.upper().removeprefix("CHR")
    if bare == "0":
        return 3, 0, []
    if bare.isdecimal():
        return 0, int(bare), []
    if bare in _AFTER_THE_NUMBERS:
        return 1, _AFTER_THE_NUMBERS.index(bare), []
    pieces = re.split(r"(\d+)", bare)  # text and numbers in turn
    return 2, 0, [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)]


def _lay_out(sites: Loci) -> _Axis:
    present = sites.chromosome.remove_unused_categories()
    names = sorted(present.categories, key=_natural_order)
    number = present.reorder_categories(names).codes
    position = sites.position.astype(float)
    extent = pd.Series(position).groupby(number).agg(["min", "max"])
    first = extent["min"].to_numpy()
    lengths = extent["max"].to_numpy() - first + 1
    gap = lengths.sum() * min(_GAP, 0.2 / len(names))
    total = lengths.sum() + gap * len(names)
    stops = np.cumsum(lengths + gap) - gap / 2
    starts = stops - lengths
    x = starts[number] + position - first[number]
    return _Axis(names, starts / total, stops / total, number, x / total)


def draw_genome(
    sites: Loci,
    heights: np.ndarray,
    name_of: Callable[[int], Any],
    ylabel: str,
    threshold: float | None,
    max_terms: int,
    ax: Axes | None,
) -> Axes:
    """Points for the positive `heights`: on stems, or else with a line at the `threshold`."""
    axes = single_panel(ax, _SIZE)
    axis = _lay_out(sites)
    _draw_chromosomes(axes, axis)
    positive = np.flatnonzero(heights > 0)
    highest_first = positive[np.argsort(-heights[positive], kind="stable")]
    top = _HEADROOM * max(heights[positive].max(initial=0.0), threshold or 0.0) or 1.0
    axes.set(xlim=(0, 1), ylim=(0, top), xlabel="Chromosome", ylabel=ylabel)

    shown = _one_to_a_cell(highest_first, axis.x, heights / top)
    colors = np.array([BLUE, SKY_BLUE])[axis.number[shown] % 2]
    is_few = len(shown) <= _FEW_POINTS
    if is_few and threshold is None:
        axes.vlines(axis.x[shown], 0, heights[shown], colors=list(colors), linewidth=0.8)
    is_large = np.full(len(shown), is_few) | (heights[shown] > (threshold or np.inf))
    for color, (size, has_size) in product([BLUE, SKY_BLUE], [(2.2, ~is_large), (4, is_large)]):
        some = shown[(colors == color) & has_size]
        axes.plot(  # a line's markers are drawn far faster than a scatter's
            axis.x[some],
            heights[some],
            "o",
            color=color,
            markersize=size,
            markeredgewidth=0,
            rasterized=len(some) > _MOST_VECTOR_POINTS,
        )

    if threshold is not None:
        axes.axhline(threshold, color=RED, linewidth=0.8, linestyle="--")
        add_remark(axes, f"{len(heights):,} variants; dashed: 0.05 after Bonferroni's correction")
    elif len(positive):
        add_remark(axes, f"{len(positive):,} of {len(heights):,} variants selected")
    else:
        axes.text(0.5, 0.5, NOTHING_SELECTED, ha="center", color=DARK, transform=axes.transAxes)
    peaks = _peaks(highest_first[heights[highest_first] > (threshold or 0)], axis, max_terms)
    label_points(axes, [NamedPoint(name_of(j), (axis.x[j], heights[j]), BLACK) for j in peaks])
    return axes


def _draw_chromosomes(ax: Axes, axis: _Axis) -> None:
    """Shade every other one, and name those for which there is room."""
    shaded = list(zip(axis.starts[1::2], (axis.stops - axis.starts)[1::2]))
    ax.broken_barh(shaded, (0, 1), transform=ax.get_xaxis_transform(), color=GRID_GREY, zorder=0)
    ticks = {}
    taken_to = -np.inf
    for name, middle in zip(axis.names, (axis.starts + axis.stops) / 2):
        text = as_text(re.sub("^chr", "", name, flags=re.IGNORECASE))
        half_width = _DIGIT_WIDTH * (len(text) + 0.5) / 2
        if middle - half_width >= taken_to:
            ticks[middle] = text
            taken_to = middle + half_width
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize="small")
    ax.tick_params(axis="x", length=0)


def _one_to_a_cell(points: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The first of these points in each cell of a grid that is finer than a marker."""
    width, height = _GRID
    cells = (x[points] * width).astype(int) * height + (y[points] * height).astype(int)
    _, first = np.unique(cells, return_index=True)
    return points[first]


def _peaks(highest_first: np.ndarray, axis: _Axis, count: int) -> Sequence[int]:
    """The highest points, without those beside a higher one."""
    peaks: list[int] = []
    left = highest_first
    while len(left) and len(peaks) < count:
        peak = left[0]
        peaks.append(int(peak))
        is_near = np.abs(axis.x[left] - axis.x[peak]) < _SAME_PEAK
        left = left[~is_near | (axis.number[left] != axis.number[peak])]
    return peaks
