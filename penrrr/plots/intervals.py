"""Plots with a panel for each response: coefficients' intervals, and held-out predictions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from penrrr.plots import canvas
from penrrr.plots.canvas import BLUE, DARK, GREY, GRID_GREY, MOST_POINTS, RED, LegendEntry
from penrrr.plots.ticks import set_name_ticks

_LONGEST_TITLE = 18  # characters, which fit above a narrow panel


def draw_intervals(
    values: np.ndarray,
    rows: list[Any],
    responses: list[Any],
    shape: tuple[int, int],
    coverage: float,
    ax: Any,
) -> np.ndarray:
    """Draw confidence intervals of this `coverage`, for some rows and responses of `coef`.

    `values` is 4 × rows × responses: the corrected estimates, their lower bounds, their upper
    bounds, and the fit's own coefficients. `shape` is that of the whole of `coef`.
    """
    width = 2.2 + 0.07 * canvas.longest_name(rows) + 1.6 * max(len(responses), 2)
    height = canvas.figure_height(len(rows)) + 0.2
    axes = canvas.panels(ax, len(responses), (width, height))
    for k, panel in enumerate(axes):
        estimate, lower, upper, coef = values[:, :, k]
        _draw_response_intervals(panel, estimate, lower, upper, coef)
        _set_title(panel, responses[k])
        panel.tick_params(labelleft=k == 0, labelsize="small")
    set_name_ticks(axes[0].yaxis, rows)

    all_rows, all_responses = shape
    counts = []
    if len(rows) < all_rows:
        counts.append(canvas.some_of(len(rows), all_rows, "rows"))
    if len(responses) < all_responses:
        counts.append(canvas.some_of(len(responses), all_responses, "responses"))
    interval = f"{100 * coverage:g}% interval"
    entries = [
        LegendEntry(Line2D([], [], color=BLUE, marker="o", markersize=4), interval),
        LegendEntry(Line2D([], [], color=GREY, marker="o", markersize=4), "Holds zero"),
        LegendEntry(Line2D([], [], color=RED, marker="|", linestyle=""), "This fit"),
    ]
    title = "\n".join(counts)
    canvas.add_legend(axes[-1], entries, title=title, title_fontsize="small", alignment="left")
    return axes


def _draw_response_intervals(
    ax: Axes, estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, coef: np.ndarray
) -> None:
    """Draw one response's intervals, from the top down."""
    y = np.arange(len(estimate))
    excludes_zero = (lower > 0) | (upper < 0)
    colors = list(np.where(excludes_zero, BLUE, GREY))
    ax.axvline(0, color=DARK, linewidth=0.6)
    ax.hlines(y, lower, upper, colors=colors, linewidth=1.6)
    ax.scatter(estimate, y, s=14, c=colors, zorder=3)
    ax.plot(coef, y, "|", color=RED, markersize=7, zorder=4)
    ax.set(ylim=(len(y) - 0.4, -0.6), yticks=y, axisbelow=True)
    ax.set_xlabel("Coefficient")
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.grid(axis="y", color=GRID_GREY)


def draw_predictions(
    Y: np.ndarray, predicted: np.ndarray, responses: list[Any], total: int, ax: Any
) -> np.ndarray:
    """Draw each column of Y against its held-out predictions. The fit has `total` responses."""
    axes = canvas.panels(ax, len(responses), (0.6 + 2.4 * len(responses), 2.9))
    for k, panel in enumerate(axes):
        is_known = ~np.isnan(Y[:, k] + predicted[:, k])
        _draw_response_predictions(panel, Y[is_known, k], predicted[is_known, k])
        _set_title(panel, responses[k])
    y_label = "Observed"
    if len(responses) < total:
        y_label += f" ({len(responses)} of {total:,} responses)"
    axes[0].set_ylabel(y_label)
    return axes


def _draw_response_predictions(ax: Axes, observed: np.ndarray, predicted: np.ndarray) -> None:
    """Draw one response's points, and if it varies, the line of equality and R²."""
    step = len(observed) // MOST_POINTS + 1
    x = predicted[::step]
    y = observed[::step]
    ax.scatter(x, y, color=BLUE, **canvas.scatter_style(len(y)))
    ax.set_xlabel("Predicted, held out")
    if len(observed) and np.ptp(observed) > 0:
        mean = observed.mean()
        ax.axline((mean, mean), slope=1, color=GREY, linewidth=0.8, zorder=0)
        rsquared = 1 - np.mean((observed - predicted) ** 2) / observed.var()
        ax.text(0.04, 0.97, f"R² {rsquared:.2f}", va="top", transform=ax.transAxes)


def _set_title(ax: Axes, response: object) -> None:
    ax.set_title(canvas.as_text(response, _LONGEST_TITLE), fontsize="medium")
