"""What goes into ``Results.plot_cv(x=)``. `penrrr.plots` draws it, and loads matplotlib."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_choice
from penrrr.record import FitRecord
from penrrr.results import accuracy_tables
from penrrr.results.choice import method_name
from penrrr.tuning import accuracy
from penrrr.tuning.accuracy import Accuracy
from penrrr.tuning.optimism import CVRSquared

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_accuracy(record: FitRecord, x: str, by: str | None, ax: "Axes | None") -> "Axes":
    """See `Results.plot_cv`."""
    from penrrr.plots.accuracy import draw_accuracy

    check_choice(x, "x", [None, "size", "rank"])
    if by is not None:
        raise InputError(f"x={x!r} draws a single curve, so it takes no by=. Leave one out.")
    what = f"plot_cv(x={x!r})"
    if x == "size":
        groups = accuracy_tables.required(accuracy_tables.size_accuracy(record), record, what)
        names = _size_names(record, groups)
        x_label, x_of_fit = "Number of terms", len(record.selected_terms)
    else:
        groups = accuracy_tables.required(accuracy_tables.rank_accuracy(record), record, what)
        names = ["Best of each rank"] * len(groups.counts)
        x_label, x_of_fit = "Rank", record.fit.candidate.rank

    points = pd.DataFrame(
        {"x": groups.counts, "value": groups.values, "se": groups.ses, "name": names}
    )
    ridge = _ridge(record)
    is_squared_error = record.likelihood.has_units.all()
    return draw_accuracy(
        points,
        x_of_fit,
        ridge=None if ridge is None else ridge.value,
        null_name="Covariates alone" if record.has_covariates else "Null model",
        labels=(x_label, "Held-out R²" if is_squared_error else "Held-out deviance explained"),
        ax=ax,
    )


def _size_names(record: FitRecord, sizes: Accuracy) -> list[str]:
    """The legend's name for each group. Those of one name are joined by a line."""
    curve = record.outcome.curve
    assert curve is not None
    is_list = accuracy_tables.is_list(record, sizes)
    if not is_list.any():
        return ["Best of each size"] * len(is_list)
    names = np.full(len(is_list), "Short lists", object)
    for group in np.flatnonzero(~is_list):
        candidate = curve.candidates[sizes.entries[group]]
        names[group] = (
            "Best on all terms" if candidate.is_dense else f"Best: {method_name(candidate)}"
        )
    return list(names)


def _ridge(record: FitRecord) -> CVRSquared | None:
    """The search's plain ridge; or else one that is tuned now, if that is possible."""
    outcome = record.outcome
    if outcome.plan.auto is not None or record.source is None or outcome.folds is None:
        return accuracy_tables.ridge_accuracy(record)
    return accuracy.of_new_ridge(record.source, outcome.folds, outcome.plan.settings.control)
