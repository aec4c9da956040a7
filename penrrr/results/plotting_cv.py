"""What goes into `Results.plot_cv`. `penrrr.plots` draws it, and loads matplotlib."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr.core.candidate import Candidate
from penrrr.errors import InputError, check_choice
from penrrr.record import FitRecord
from penrrr.results import choice
from penrrr.tuning import Curve, Outcome
from penrrr.tuning.curve import EXCLUDED
from penrrr.tuning.plan import Auto

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RIDGES = ["ridge", "ridge per response"]  # as the legend names them


def plot_cv(record: FitRecord, by: str | None, ax: "Axes | None") -> "Axes":
    """See `Results.plot_cv`."""
    from penrrr.plots.tuning import FIELDS, draw_cv

    check_choice(by, "by", [None, *FIELDS])
    outcome = record.outcome
    curve = outcome.curve
    auto = outcome.plan.auto
    if curve is None:
        raise InputError(
            "Nothing was chosen in this fit, so it has no curve. Leave out lam or rank, or "
            "give a list."
        )
    q = len(record.design.responses)
    table = pd.DataFrame([_options(candidate, auto, q) for candidate in curve.candidates])
    table = table.assign(error=curve.error, se=curve.se, n_selected=curve.n_selected)
    table["flat"] = table["penalty"].isin(["none", *_RIDGES])
    table["pinned"] = False
    marks = _marks(curve, auto)
    own = _own_entry(outcome, curve)
    size = None

    if auto is not None:
        marked = [own, *marks.values()]
        plain_ridge = curve.plain_ridge
        if plain_ridge is not None:
            table.loc[plain_ridge, "pinned"] = True
            marked.append(plain_ridge)
        is_list = pd.Series([candidate.is_short_list for candidate in curve.candidates])
        others = _without_other_ridges(_with_shrunk_paths_joined(table[~is_list]), marked)
        could_win = curve.eligibility[others.index] != EXCLUDED
        others = others[others["flat"] | could_win | others.index.isin(marked)]
        has_paths = (others["lam"] > 0).any()
        lists = table[is_list].assign(ridge=0.0, shrink=0.0, whiten=False, refit="")
        if is_list.any() and (record.fit.candidate.is_ridge or not has_paths):
            size = len(record.selected_terms)
            lists = lists.assign(rank=0)  # so that each way to select has one curve
        else:
            lists = _lists_as_levels(lists, marked)
        table = pd.concat([part for part in (lists, others) if len(part)])
        if by is None:
            by = "penalty"
    if outcome.splits:
        quantity = f"Held-out mean {record.error_name}"
    else:
        quantity = outcome.plan.select.upper()
    return draw_cv(table, marks, own, record.fit.candidate.lam, quantity, by, ax, size)


def _options(candidate: Candidate, auto: Auto | None, q: int) -> dict[str, Any]:
    """A candidate's options, as the legend shows them."""
    penalty = choice.penalty_label(candidate.penalty)
    ridge = candidate.ridge
    if auto is not None and candidate.is_short_list:
        penalty = "short lists" if choice.is_forward_list(candidate) else f"{penalty} lists"
    elif auto is not None and candidate.per_response:
        penalty = "ridge per response"
        ridge = 0.0  # it is only a multiplier
    elif auto is not None and not candidate.lam:
        penalty = "ridge"
    elif candidate.per_response:
        penalty = "ridge per response"
    if auto is not None and not auto.ridges:  # not the user's own value, so two digits will do
        ridge = float(f"{ridge:.2g}")
    refit = choice.penalty_label(candidate.refit)
    if auto is not None and candidate.refit is None:
        refit = ""  # which goes unsaid
    if candidate.ratio:
        refit += f" at {candidate.ratio:g}λ"
    return {
        "rank": candidate.rank,
        "penalty": penalty,
        "ridge": ridge,
        "refit": refit,
        "shrink": candidate.shrink,
        "whiten": candidate.whiten,
        "n_responses": choice.responses_kept(candidate, q),
        "lam": candidate.lam,
    }


def _marks(curve: Curve, auto: Auto | None) -> dict[str, int]:
    """The entries that get a marker, under their names in the legend."""
    from penrrr.plots.tuning import BEST_ALLOWED, KEPT

    chosen = curve.choose("cv")
    lowest = choice.lowest_entry(curve)
    only_lists = auto is not None and bool(auto.selectors)
    marks = {BEST_ALLOWED if only_lists else "Minimum": lowest}
    if chosen != lowest:
        marks[KEPT] = chosen
    if not np.isnan(curve.se[chosen]):
        marks["One-SE rule"] = curve.choose("cv1se")
    return marks


def _own_entry(outcome: Outcome, curve: Curve) -> int:
    """An entry on the line that is drawn as this fit's own."""
    if outcome.entry is not None:
        return outcome.entry
    on_path = curve.along(outcome.fit.candidate)
    if len(on_path):
        return int(on_path[0])
    # at() can leave every line, as from the ridge to a λ above 0.
    return curve.choose("cv")


def _with_shrunk_paths_joined(table: pd.DataFrame) -> pd.DataFrame:
    """The table with rank 0 on each path whose rank follows λ, so that it is drawn as one line."""
    paths = table.groupby(["penalty", "ridge", "shrink", "whiten"])
    one_rank_per_lam = paths["lam"].transform("nunique") == paths["lam"].transform("size")
    rank_follows_lam = one_rank_per_lam & (paths["rank"].transform("nunique") > 1)
    return table.assign(rank=table["rank"].mask(rank_follows_lam, 0))


def _lists_as_levels(lists: pd.DataFrame, marked: list[int]) -> pd.DataFrame:
    """The `marked` lists alone, each as a level line: they have no place on an axis of λ."""
    lists = lists[lists.index.isin(marked)]
    return lists.assign(penalty=[f"list of {size:,}" for size in lists["n_selected"]], flat=True)


def _without_other_ridges(table: pd.DataFrame, marked: list[int]) -> pd.DataFrame:
    """The table less the many ridges of "auto", except for the best and the `marked` entries."""
    is_ridge = table["penalty"].isin(_RIDGES)
    best_ridge = table.loc[is_ridge, "error"].nsmallest(1).index
    return table[~is_ridge | table.index.isin([*marked, *best_ridge])]
