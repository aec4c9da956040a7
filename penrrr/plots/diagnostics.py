"""Plots of residuals, leverage and influence."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from penrrr.plots import canvas
from penrrr.plots.annotations import NamedPoint, label_points
from penrrr.plots.canvas import BLUE, DARK, MOST_POINTS, RED

_EXTREMES = 100  # so many of the largest values are drawn, even where the rest are sampled


def draw_diagnostics(
    fitted: np.ndarray,
    resid: np.ndarray,
    outlying: np.ndarray,
    table: pd.DataFrame,
    gaussian: bool,
    most: int,
    ax: Any,
) -> np.ndarray:
    """Draw residuals against fitted values, their size against leverage, and Cook's distances.

    `fitted`, `resid` and the flags `outlying` are n × q, and `table` has each row's influence.
    The `most` rows of largest Cook's distance are named.
    """
    axes = canvas.panels(ax, 3, (10.0, 3.3))
    residual_panel, leverage_panel, cooks_panel = axes
    _draw_residuals(residual_panel, fitted, resid, outlying, gaussian)

    leverage = table["leverage"].to_numpy()
    residual_size = table["residual"].to_numpy()
    cooks = table["cooks_distance"].to_numpy()
    shown = _points_to_draw([leverage, residual_size, cooks])
    n_named = min(most, (cooks > 0).sum())
    named = np.argsort(-cooks, kind="stable")[:n_named]

    _draw_rows(leverage_panel, leverage, residual_size, table.index, shown, named)
    leverage_panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5]))
    leverage_panel.set_xlim(0, _upper_limit(leverage.max(), 1.1))
    leverage_panel.set(xlabel="Leverage", ylabel="Residual size (RMS)")

    _draw_rows(cooks_panel, np.arange(len(table)), cooks, table.index, shown, named)
    cooks_panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5], integer=True))
    cooks_panel.set(xlabel="Row number", ylabel="Cook's distance")
    return axes


def _draw_residuals(
    ax: Axes, fitted: np.ndarray, resid: np.ndarray, outlying: np.ndarray, gaussian: bool
) -> None:
    """Draw a point for each observed cell of Y, and a cross on each outlier."""
    x_label = "Fitted value" if gaussian else "Linear predictor"
    y_label = "Standardized residual" if gaussian else "Deviance residual"
    if fitted.shape[1] > 1:  # the responses' units differ
        sd = np.where(np.ptp(fitted, axis=0) > 0, fitted.std(axis=0), np.inf)
        fitted = (fitted - fitted.mean(axis=0)) / sd
        x_label += ", standardized"

    is_observed = ~np.isnan(resid)
    x = fitted[is_observed]
    y = resid[is_observed]
    is_outlier = outlying[is_observed]
    shown = _points_to_draw([np.abs(y)])
    ax.scatter(x[shown], y[shown], color=BLUE, **canvas.scatter_style(len(shown)))
    crossed = shown[is_outlier[shown]]
    if len(crossed):
        ax.scatter(
            x[crossed], y[crossed], color=RED, marker="x", s=18, linewidths=1, label="Outliers"
        )
    ax.axhline(0, color=DARK, linewidth=0.8)
    ax.set(xlabel=x_label, ylabel=y_label)

    remark = canvas.some_of(len(shown), len(y), "cells")
    if is_outlier.any():
        remark += f"; × {is_outlier.sum():,} outlying"
    canvas.add_remark(ax, remark)


def _draw_rows(
    ax: Axes, x: np.ndarray, y: np.ndarray, names: pd.Index, shown: np.ndarray, named: np.ndarray
) -> None:
    """Draw the rows whose numbers are in `shown`, and mark and label those in `named`."""
    ax.scatter(x[shown], y[shown], color=BLUE, **canvas.scatter_style(len(shown)))
    ax.scatter(x[named], y[named], color=RED, s=20, marker="D", linewidths=0)
    label_points(ax, [NamedPoint(names[i], (x[i], y[i]), DARK) for i in named])
    ax.set_ylim(0, _upper_limit(np.nan_to_num(y).max(), 1.15))
    canvas.add_remark(ax, canvas.some_of(len(shown), len(names), "rows"))


def _upper_limit(largest: float, multiplier: float) -> float:
    """The end of an axis that starts at 0, and so must not end there."""
    return 1.0 if largest == 0 else multiplier * largest


def _points_to_draw(measures: list[np.ndarray]) -> np.ndarray:
    """The numbers of all the points; or if too many, of a sample and each measure's largest."""
    n_points = len(measures[0])
    if n_points <= MOST_POINTS:
        return np.arange(n_points)
    sample = np.random.default_rng(0).choice(n_points, MOST_POINTS, replace=False)
    largest = [np.argpartition(-measure, _EXTREMES)[:_EXTREMES] for measure in measures]
    return np.unique(np.concatenate([sample, *largest]))
