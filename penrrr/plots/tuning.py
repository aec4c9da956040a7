"""The plot of the errors by which a fit was chosen.

It is drawn from a table with a row for each candidate, and these columns:

- `FIELDS` and `lam`: its settings. A rank of 0 stands for one that changes along with λ.
- `error` and `se`: its CV error or criterion, and the standard error of that.
- `n_selected`: its number of terms.
- `flat`: whether λ plays no part in it, so that its curve is a horizontal line.
- `pinned`: whether its curve must be among those that are named.

`draw_cv` adds `x`, and the name of its `curve`, which joins candidates that differ only in x.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from penrrr.plots import canvas
from penrrr.plots.canvas import BLUE, COLORS, DARK, FAINT, ORANGE, LegendEntry, Style
from penrrr.plots.ticks import set_count_axis, set_lam_axis, set_name_ticks

#: How each setting but λ is written in a curve's name.
_FIELD_FORMATS = {
    "rank": "rank {:g}",
    "penalty": "{}",
    "ridge": "ridge {:g}",
    "refit": "refit {}",
    "shrink": "shrink {:g}",
    "whiten": "whitened",
    "n_responses": "{} responses",
}
FIELDS = list(_FIELD_FORMATS)

#: The mark of a chosen candidate that is not the one of least error.
KEPT = "Chosen: not clearly beaten"
#: The mark of least error, where only some short lists could win.
BEST_ALLOWED = "Best allowed"
#: The candidates that can be marked, by their text in the legend.
_MARK_STYLES: dict[str, Style] = {
    "Minimum": {"marker": "o", "markerfacecolor": "black", "markersize": 5, "zorder": 6},
    BEST_ALLOWED: {"marker": "o", "markerfacecolor": "black", "markersize": 5, "zorder": 6},
    "One-SE rule": {"marker": "D", "markerfacecolor": "white", "markersize": 7, "zorder": 5},
    KEPT: {"marker": "*", "markerfacecolor": ORANGE, "markersize": 12, "zorder": 7},
}

_MOST_NAMED_CURVES = len(COLORS) + 1  # one in each colour, and one more that is dashed
_LONGEST_LEGEND_LINE = 30  # characters; a longer name would take room from the plot
_MOST_TOP_TICKS = 9  # the counts of terms are at least a ninth of the axis apart


class _XAxis(NamedTuple):
    """What is drawn along x."""

    field: str  # "lam", "n_selected", or one of `FIELDS`
    x: pd.Series  # each candidate's place; one without a penalty has none on an axis of λ
    x_of_fit: float

    @property
    def is_lam(self) -> bool:
        return self.field == "lam"

    @property
    def has_paths(self) -> bool:
        """Whether paths of λ run along it, so that a fit without one is a level line."""
        return self.field in ("lam", "n_selected")


def draw_cv(
    table: pd.DataFrame,
    marks: dict[str, int],
    fit_row: int,
    lam: float,
    y_label: str,
    by: str | None,
    ax: Any,
    size: int | None = None,
) -> Axes:
    """Draw the candidates' errors as curves.

    `marks` gives the rows to mark, by the keys of `_MARK_STYLES`. The fit is at `lam`, on the curve
    that holds `fit_row`. `by` is a field, of whose values each gets only its best curve. If the
    fit's `size` is given, x is the number of terms.
    """
    panel = canvas.single_panel(ax, (7.4, 4.0))
    varied = [field for field in FIELDS if table[field].nunique() > 1]
    if size is None:
        axis = _set_x_axis(panel, table, varied, fit_row, lam)
    else:
        set_count_axis(panel, np.append(table["n_selected"], size), "Terms selected")
        axis = _XAxis("n_selected", table["n_selected"], size)
    table = table.assign(
        error=table["error"].where(np.isfinite(table["error"])),
        x=axis.x,
        curve=_curve_names(table, [field for field in varied if field != axis.field]),
        flat=table["flat"] & axis.has_paths,
    )

    drawn = table
    if size is not None:  # of a curve's fits of one size, only the best is on its line
        least = table.groupby(["curve", "x"])["error"].transform("min")
        drawn = table[~(table["error"] > least)]

    fit_curve = table["curve"][fit_row]
    marked_rows = [fit_row, *marks.values(), *table.index[table["pinned"]]]
    named, unnamed = _choose_curves(table, fit_curve, marked_rows, by)
    entries = _draw_curves(panel, drawn, named, unnamed, marker="" if axis.is_lam else ".")

    fit_points = drawn[drawn["curve"] == fit_curve].dropna(subset=["x", "error"])
    if fit_points["se"].notna().any():
        entries.append(_draw_se_band(panel, fit_points))
    for text, row in marks.items():
        entries.append(_draw_mark(panel, text, table["x"][row], table["error"][row]))
    if len(fit_points):
        line = panel.axvline(axis.x_of_fit, color=DARK, linestyle=":", linewidth=1)
        entries.append(LegendEntry(line, "This fit"))
        if size is None:
            _add_term_counts(panel, fit_points, axis)
    if axis.is_lam:
        _crop_high_errors(panel, table)
    panel.set_ylabel(y_label)
    canvas.add_legend(panel, entries)
    return panel


def _set_x_axis(
    ax: Axes, table: pd.DataFrame, varied: list[str], fit_row: int, lam: float
) -> _XAxis:
    """Put λ on x if any setting was tried at several; or else the first field that `varied`."""
    if table.duplicated(FIELDS).any():
        lams = table["lam"][table["penalty"] != "none"]
        places = set_lam_axis(ax, np.append(lams, lam))
        return _XAxis("lam", x=pd.Series(places[:-1], lams.index), x_of_fit=places[-1])

    field = varied[0] if varied else "rank"
    ax.set_xlabel("Responses kept" if field == "n_responses" else field.capitalize())
    if field in ("rank", "n_responses"):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        x = table[field]
    else:
        codes, values = pd.factorize(table[field], sort=field in ("ridge", "shrink"))
        set_name_ticks(ax.xaxis, list(values))
        x = pd.Series(codes)
    return _XAxis(field, x, x_of_fit=x[fit_row])


def _curve_names(table: pd.DataFrame, fields: list[str]) -> list[str]:
    """The name of each candidate's curve, from the fields in which curves differ."""
    if not fields:
        return [""] * len(table)
    rows = table[fields].itertuples(index=False)
    return [_curve_name(dict(zip(fields, values))) for values in rows]


def _curve_name(settings: dict[str, Any]) -> str:
    """A name such as "rank 2, lasso". Settings that are off go unsaid, unless all of them are."""
    said = {field: value for field, value in settings.items() if value}
    if not said:
        said = {field: value for field, value in settings.items() if field != "whiten"}
    if not said:
        return "plain"
    if said.get("penalty") == "ridge" and "ridge" in said:
        said["penalty"] = "all terms"  # and not "ridge, ridge 0.1"
    return ", ".join(_FIELD_FORMATS[field].format(value) for field, value in said.items())


def _choose_curves(
    table: pd.DataFrame, fit_curve: str, marked_rows: list[int], by: str | None
) -> tuple[list[str], list[str]]:
    """The curves to draw in colour and name, the fit's first; and those to draw faintly."""
    curves = table.groupby("curve", sort=False)
    least_error = curves["error"].min().fillna(np.inf)
    by_error = list(least_error.drop(fit_curve).sort_values(kind="stable").index)
    ranked = [fit_curve, *by_error]
    if by is not None:
        value_of_curve = curves[by].first()
        ranked = list(value_of_curve[ranked].drop_duplicates().index)

    marked = list(table["curve"][marked_rows].drop_duplicates())
    unmarked = [name for name in ranked if name not in marked]
    named = [*marked, *unmarked][:_MOST_NAMED_CURVES]
    unnamed = [name for name in ranked if name not in named]
    return named, unnamed


def _draw_curves(
    ax: Axes, table: pd.DataFrame, named: list[str], unnamed: list[str], marker: str
) -> list[LegendEntry]:
    """Draw the curves, of which `named[0]` is the fit's, and return their lines of the legend."""
    curves = {str(name): points for name, points in table.groupby("curve", sort=False)}
    entries = []
    for name, points in curves.items():
        if name not in named:
            continue
        style = canvas.line_style(named.index(name)) | {"marker": marker, "linewidth": 1.1}
        if name == named[0]:
            style |= {"linewidth": 2, "zorder": 3}
        line = _draw_curve(ax, name, points, style)
        entries.append(LegendEntry(line, _on_two_lines(name)))

    faint_style: Style = {"color": FAINT, "linewidth": 0.6, "zorder": 1}
    faint_lines = [_draw_curve(ax, name, curves[name], faint_style) for name in unnamed]
    if faint_lines:
        entries.append(LegendEntry(faint_lines[0], f"{len(faint_lines):,} more"))
    return entries if len(curves) > 1 else []


def _draw_curve(ax: Axes, name: str, points: pd.DataFrame, style: Style) -> Line2D:
    if points["flat"].all():
        error = points["error"].iloc[0]
        unmarked: Style = style | {"marker": ""}
        (line,) = ax.plot(ax.get_xlim(), [error, error], label=name, **unmarked)
    else:
        ordered = points.sort_values("x", ascending=False)
        (line,) = ax.plot(ordered["x"], ordered["error"], label=name, **style)
    return line


def _on_two_lines(name: str) -> str:
    """A curve's name, broken after its second part if it is long."""
    parts = name.split(", ")
    if len(name) <= _LONGEST_LEGEND_LINE or len(parts) < 3:
        return name
    return ", ".join(parts[:2]) + ",\n" + ", ".join(parts[2:])


def _draw_se_band(ax: Axes, points: pd.DataFrame) -> LegendEntry:
    points = points.sort_values("x", ascending=False)
    x = ax.get_xlim() if points["flat"].all() else points["x"]
    lower = points["error"] - points["se"]
    upper = points["error"] + points["se"]
    band = ax.fill_between(x, lower, upper, color=BLUE, alpha=0.18, linewidth=0)
    return LegendEntry(band, "± 1 SE")


def _draw_mark(ax: Axes, text: str, x: float, error: float) -> LegendEntry:
    """Mark one candidate. One without a place on the axis is marked at its right end."""
    if np.isnan(x):
        _, x = ax.get_xlim()
    style = _MARK_STYLES[text]
    (mark,) = ax.plot(
        x, error, label=text, linestyle="", markeredgecolor="black", clip_on=False, **style
    )
    return LegendEntry(mark, text)


def _add_term_counts(ax: Axes, points: pd.DataFrame, axis: _XAxis) -> None:
    """Write the number of terms on a top axis: the fit's own, and as many others as have room."""
    to_page = np.log if axis.is_lam else np.asarray
    places = to_page(points["x"].to_numpy(float))
    least_distance = np.ptp(to_page(ax.get_xlim())) / _MOST_TOP_TICKS
    nearest_to_fit = int(np.abs(places - to_page(axis.x_of_fit)).argmin())
    chosen = [nearest_to_fit]
    for i, place in enumerate(places):
        if np.abs(place - places[chosen]).min() >= least_distance:
            chosen.append(i)

    ticks = points.iloc[chosen]
    top = ax.secondary_xaxis("top")
    top.set_ticks(ticks["x"], [f"{count:,.0f}" for count in ticks["n_selected"]])
    top.set_ticks([], minor=True)
    top.tick_params(labelsize="small")
    top.set_xlabel("Terms selected")


def _crop_high_errors(ax: Axes, table: pd.DataFrame) -> None:
    """Limit y, if an overfitted tail is so high that it would flatten the rest of the curves."""
    errors = table["error"]
    least = errors.min()
    at_largest_lam = errors[table["lam"].idxmax()]
    se = np.nan_to_num(table["se"][errors.idxmin()])
    # What matters is the fall from the emptiest model, or if that is slight, the noise.
    range_of_interest = max(at_largest_lam - least, 3 * se, 0.1 * abs(least))
    height = 3 * range_of_interest
    top = least + height
    if least < top < errors.max():
        ax.set_ylim(least - se - 0.05 * height, top)
