"""The heatmap of coefficients, and an order for its columns in which like ones lie together."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.cluster import hierarchy

from penrrr.plots import canvas
from penrrr.plots.canvas import NOTHING_SELECTED
from penrrr.plots.ticks import POINTS_PER_INCH, name_height, names_that_fit, set_name_ticks

_MOST_CLUSTERED = 1000  # columns; the best order of a tree's leaves takes cubic time
_WIDEST = 100  # inches
_SPACING = 1.2  # of upright names, as a multiple of the room that they need
_BESIDE = 1.6  # inches, for the colour bar and the margins
_COLOR_BAR_GAP = 0.15  # inches
_COLOR_BAR_SHARE = 0.15  # of the axes' width at most, which is matplotlib's default
_LEFT_FOR_COLUMNS = 0.7  # of a user's Axes, once the colour bar and the rows' names have theirs


def like_together(values: np.ndarray) -> np.ndarray:
    """An order of the columns, by average linkage on their directions."""
    if len(values) == 1 or values.shape[1] < 3:
        return np.argsort(-values[0], kind="stable")
    norms = np.linalg.norm(values, axis=0)
    directions = (values / np.where(norms > 0, norms, 1.0)).T
    if len(directions) > _MOST_CLUSTERED:  # by their angle in the plane that shows them best
        _, axes = np.linalg.eigh(directions.T @ directions)
        return np.argsort(np.arctan2(*(directions @ axes[:, -2:]).T), kind="stable")
    # In a fit of rank 1 there are only two directions, so the sizes must settle the ties.
    sizes = norms / max(norms.max(), 1e-300)
    tree = hierarchy.linkage(directions * (1 + sizes[:, None]), "average", optimal_ordering=True)
    return np.asarray(hierarchy.leaves_list(tree))


def columns_that_fit(ax: Any) -> int:
    """How many columns can be named in the user's Axes."""
    (panel,) = canvas.panels(ax, 1, (0, 0))
    return max(int(_LEFT_FOR_COLUMNS * names_that_fit(panel.xaxis)), 1)


def draw_heatmap(
    shown: pd.DataFrame, remarks: list[str], color_label: str, names_all: bool, ax: Any
) -> Axes:
    """Draw coefficients as colours. With `names_all`, a new figure has room for every name."""
    n_rows, n_columns = shown.shape
    width = np.clip(2.2 + 0.3 * n_columns, 3.2, 6.4)
    for_names = 0.07 * canvas.longest_name(shown.index)
    if names_all:
        needed = _SPACING * n_columns * name_height() / POINTS_PER_INCH
        width = np.clip(_BESIDE + needed, width, _WIDEST)
        for_names *= _SPACING
    width += for_names
    height = canvas.figure_height(n_rows) + 0.06 * canvas.longest_name(shown.columns)
    panel = canvas.single_panel(ax, (width, height))
    if shown.empty:
        canvas.show_message(panel, NOTHING_SELECTED)
        return panel

    limit = np.abs(shown.to_numpy()).max()
    image = panel.imshow(
        shown, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    inches = panel.bbox.width / panel.figure.dpi
    panel.figure.colorbar(
        image,
        ax=panel,
        label=color_label,
        aspect=max(n_rows, 12),
        pad=min(_COLOR_BAR_GAP / inches, 0.03),
        fraction=min(_COLOR_BAR_SHARE, _BESIDE / inches),
    )
    panel.spines[:].set_visible(True)
    set_name_ticks(panel.xaxis, list(shown.columns))
    set_name_ticks(panel.yaxis, list(shown.index))
    canvas.add_remark(panel, "\n".join(remarks))
    return panel
