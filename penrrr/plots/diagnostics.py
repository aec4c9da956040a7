"""Residuals, leverage and influence."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from penrrr.plots.canvas import BLUE, DARK, RED, dots, panels, remark
from penrrr.plots.labels import label_points

MAX_POINTS = 20_000


def _some(*sizes: np.ndarray) -> np.ndarray:
    """Which points to draw: all; or the largest by each size, and a sample of the rest."""
    count = len(sizes[0])
    if count <= MAX_POINTS:
        return np.arange(count)
    sample = np.random.default_rng(0).choice(count, MAX_POINTS, replace=False)
    return np.unique(np.concatenate([sample, *(np.argpartition(-s, 100)[:100] for s in sizes)]))


def draw_diagnostics(
    fitted: np.ndarray,
    resid: np.ndarray,
    outlying: np.ndarray,
    table: pd.DataFrame,
    gaussian: bool,
    most: int,
    ax: Any,
) -> np.ndarray:
    """`fitted`, `resid` and `outlying` are n × q, and `table` is the rows' influence."""
    cells, rows, order = axes = panels(ax, 3, (10.0, 3.3))
    what = "Fitted value" if gaussian else "Linear predictor"
    if fitted.shape[1] > 1:  # the responses' units differ
        spread = np.where(np.ptp(fitted, axis=0) > 0, fitted.std(axis=0), np.inf)
        fitted, what = (fitted - fitted.mean(axis=0)) / spread, f"{what}, standardized"
    seen = ~np.isnan(resid)
    fitted, resid, outlying = fitted[seen], resid[seen], outlying[seen]
    shown = _some(np.abs(resid))
    cells.scatter(fitted[shown], resid[shown], color=BLUE, **dots(len(shown)))
    if len(marked := shown[outlying[shown]]):
        look: dict[str, Any] = {"marker": "x", "s": 18, "linewidths": 1, "label": "Outliers"}
        cells.scatter(fitted[marked], resid[marked], color=RED, **look)
    cells.axhline(0, color=DARK, linewidth=0.8)
    cells.set(xlabel=what, ylabel=f"{'Standardized' if gaussian else 'Deviance'} residual")
    part = f"{len(shown):,} of " * (len(shown) < len(resid))
    crosses = f"; × {outlying.sum():,} outlying" * bool(outlying.any())
    remark(cells, f"{part}{len(resid):,} cells{crosses}")

    leverage, size, cooks = table[["leverage", "residual", "cooks_distance"]].to_numpy().T
    shown, number = _some(leverage, size, cooks), np.arange(len(table))
    worst = np.argsort(-cooks, kind="stable")[: min(most, (cooks > 0).sum())]
    for panel, x, y in (rows, leverage, size), (order, number, cooks):
        panel.scatter(x[shown], y[shown], color=BLUE, **dots(len(shown)))
        panel.scatter(x[worst], y[worst], color=RED, s=20, marker="D", linewidths=0)
        label_points(panel, [(table.index[i], (x[i], y[i]), DARK) for i in worst])
        panel.set_ylim(0, 1.15 * np.nan_to_num(y).max() or 1)
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5], integer=panel is order))
        remark(panel, f"{len(shown):,} of " * (len(shown) < len(table)) + f"{len(table):,} rows")
    rows.set(xlabel="Leverage", ylabel="Residual size (RMS)", xlim=(0, 1.1 * leverage.max() or 1))
    order.set(xlabel="Row number", ylabel="Cook's distance")
    return axes
