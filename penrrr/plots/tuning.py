"""The curve that chose a fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from penrrr.plots.canvas import COLORS, DARK, FAINT, lam_axis, legend, panels, style
from penrrr.plots.labels import name_ticks

FIELDS = ["rank", "penalty", "ridge", "refit", "shrink", "whiten", "n_responses"]
_NAMED = len(COLORS) + 1
KEPT = "Chosen: not clearly beaten"
_MARKS = {
    "Minimum": ("o", "black", 5, 6),
    "One-SE rule": ("D", "white", 7, 5),
    KEPT: ("*", COLORS[4], 12, 7),
}


def draw_cv(
    table: pd.DataFrame,
    marks: dict[str, int],
    own: int,
    lam: float,
    what: str,
    by: str | None,
    ax: Any,
) -> Axes:
    """Draw `score` and `se` for each candidate, which `FIELDS` and `lam` describe.

    λ plays no part in the `flat` ones, the `pinned` are always drawn, and a rank of 0 follows λ.
    `marks` and `own` are rows of the table; `own` is on the curve of the fit, which is at `lam`.
    """
    ax = panels(ax, 1, (7.4, 4.0))
    table = table.assign(score=table["score"].where(np.isfinite(table["score"])))
    varied = [field for field in FIELDS if table[field].nunique() > 1]
    on_lam = table.duplicated(FIELDS).any()
    if on_lam:
        placed = table["lam"][table["penalty"] != "none"]
        places = lam_axis(ax, np.append(placed, lam))
        x, here = pd.Series(places[:-1], placed.index), places[-1]
    else:
        x = _other_axis(ax, table, varied.pop(0) if varied else "rank")
        here = x[own]
    table = table.assign(x=x, name=_names(table, varied), flat=table["flat"] & on_lam)
    lines = dict(list(table.groupby("name", sort=False)))
    mine = table["name"][own]

    best = sorted(lines, key=lambda name: (name != mine, lines[name]["score"].fillna(np.inf).min()))
    if by is not None:
        best = list(table.groupby("name")[by].first()[best].drop_duplicates().index)
    marked = list(
        dict.fromkeys([mine, *table["name"][[*marks.values(), *table.index[table["pinned"]]]]])
    )
    named = [*marked, *(name for name in best if name not in marked)][:_NAMED]
    others = [name for name in best if name not in named]
    entries = {}
    for name in (name for name in lines if name in named):
        look = style(named.index(name)) | ({"lw": 2, "zorder": 3} if name == mine else {"lw": 1.1})
        entries[name] = _line(ax, lines[name], marker="" if on_lam else ".", **look)
    for name in others:
        handle = _line(ax, lines[name], color=FAINT, linewidth=0.6, zorder=1)
        entries[f"{len(others):,} more"] = handle
    if len(lines) == 1:
        entries = {}

    line = lines[mine].dropna(subset=["x", "score"])
    if line["se"].notna().any():
        band = line["score"] - line["se"], line["score"] + line["se"]
        across = ax.get_xlim() if line["flat"].all() else line["x"]
        entries["± 1 SE"] = ax.fill_between(across, *band, color=COLORS[0], alpha=0.18, lw=0)
    for name, row in marks.items():
        shape, face, size, order = _MARKS[name]
        at = np.nan_to_num(table["x"][row], nan=ax.get_xlim()[1]), table["score"][row]
        look = {"mfc": face, "mec": "black", "ms": size, "clip_on": False, "label": name}
        (entries[name],) = ax.plot(*at, shape, zorder=order, **look)
    if len(line):
        entries["This fit"] = ax.axvline(here, color=DARK, linestyle=":", linewidth=1)
        _count_on_top(ax, line, here, on_lam)
    if on_lam:
        _leave_out_blowups(ax, table)
    ax.set_ylabel(what)
    legend(ax, list(entries.values()), list(map(_folded, entries)))
    return ax


def _folded(name: str) -> str:
    """A long name on two lines, so that the legend leaves room for the plot."""
    parts = name.split(", ")
    return (
        name
        if len(name) <= 30 or len(parts) < 3
        else f"{parts[0]}, {parts[1]},\n{', '.join(parts[2:])}"
    )


def _names(table: pd.DataFrame, fields: list[str]) -> list[str]:
    """Each candidate's curve, by these fields. Those that are off go unsaid, if any others vary."""
    forms = {"penalty": "{}", "whiten": "whitened", "n_responses": "{} responses"}

    def name(values: tuple[Any, ...]) -> str:
        said = {field: value for field, value in zip(fields, values) if value}
        said = said or {f: v for f, v in zip(fields, values) if f != "whiten"}
        if said.get("penalty") == "ridge" and "ridge" in said:
            said["penalty"] = "all terms"
        parts = (forms.get(f, f + (" {}" if f == "refit" else " {:g}")) for f in said)
        return ", ".join(map(str.format, parts, said.values())) or "plain"

    return list(map(name, zip(*(table[field] for field in fields)))) or [""] * len(table)


def _other_axis(ax: Axes, table: pd.DataFrame, field: str) -> pd.Series:
    """With one λ to a curve, x is what was chosen instead."""
    ax.set_xlabel("Responses kept" if field == "n_responses" else field.capitalize())
    if field in ("rank", "n_responses"):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return table[field]
    codes, values = pd.factorize(table[field], sort=field in ("ridge", "shrink"))
    name_ticks(ax.xaxis, list(values))
    return pd.Series(codes)


def _line(ax: Axes, line: pd.DataFrame, **look: Any) -> Any:
    look["label"] = line["name"].iloc[0]
    if line["flat"].all():
        return ax.plot(ax.get_xlim(), [line["score"].iloc[0]] * 2, **look)[0]
    line = line.sort_values("x", ascending=False)
    return ax.plot(line["x"], line["score"], **look)[0]


def _count_on_top(ax: Axes, line: pd.DataFrame, here: float, on_lam: bool) -> None:
    scale = np.log if on_lam else np.asarray
    least = np.ptp(scale(ax.get_xlim())) / 9
    places = scale(line["x"].to_numpy(float))
    rows = [int(np.abs(places - scale(here)).argmin())]  # the fit's own count comes first
    for row, place in enumerate(places):
        if np.abs(place - places[rows]).min() >= least:
            rows.append(row)
    top = ax.secondary_xaxis("top")
    top.set_ticks(line["x"].iloc[rows], [f"{size:,.0f}" for size in line["n_selected"].iloc[rows]])
    top.set_ticks([], minor=True)
    top.tick_params(labelsize="small")
    top.set_xlabel("Terms selected")


def _leave_out_blowups(ax: Axes, table: pd.DataFrame) -> None:
    """An overfitted tail can be so high that it would flatten the rest of the curve."""
    low, start = table["score"].min(), table["score"][table["lam"].idxmax()]
    se = np.nan_to_num(table["se"][table["score"].idxmin()])
    room = 3 * max(start - low, 3 * se, 0.1 * abs(low))
    if table["score"].max() > low + room > low:
        ax.set_ylim(low - se - 0.05 * room, low + room)
