"""What goes into `Results.plot_coef`. `penrrr.plots` draws it, and loads matplotlib."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_choice, check_integer
from penrrr.plots.names import Labels, Relabeller
from penrrr.record import FitRecord
from penrrr.results import coefficient_tables
from penrrr.results.plotting import display_names, renamed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_MAX_TERMS = {"heatmap": 30, "lines": 7}
_CLUSTERED_RESPONSES = 40  # by default: as many as can be named across a page


def plot_coef(
    record: FitRecord,
    kind: str,
    *,
    x: Any,
    standardize: bool,
    cluster: bool,
    max_terms: int | None,
    max_responses: int | None,
    labels: Labels,
    ax: "Axes | None",
) -> "Axes":
    """See `Results.plot_coef`."""
    from penrrr.plots.heatmap import columns_that_fit, draw_heatmap, like_together
    from penrrr.plots.terms import draw_profiles

    check_choice(kind, "kind", ["heatmap", "lines"])
    check_choice(standardize, "standardize", [True, False])
    check_choice(cluster, "cluster", [True, False])
    if max_terms is None:
        max_terms = _DEFAULT_MAX_TERMS[kind]
    max_terms = check_integer(max_terms, "max_terms", 1)
    names = display_names(record, labels)
    quantity = "Standardized coefficient" if standardize else "Coefficient"
    if kind == "lines":
        if cluster or max_responses is not None:
            raise InputError("cluster= and max_responses= go with kind='heatmap'.")
        positions = _checked_positions(x, len(record.design.responses))
        table = _coefficients(record, record.ranked_terms, standardize, names)
        return draw_profiles(table, positions, max_terms, quantity, ax)
    if x is not None:
        raise InputError("x= goes with kind='lines'.")
    if max_responses is not None:
        max_responses = check_integer(max_responses, "max_responses", 1)
    elif cluster:
        room = _CLUSTERED_RESPONSES if ax is None else columns_that_fit(ax)
        max_responses = min(room, _CLUSTERED_RESPONSES)

    terms = record.ranked_terms[:max_terms]
    # Units must not decide which responses are shown, or which are alike.
    effects = _standardized(record, terms)[:max_terms]
    columns = _most_affected(record, effects, max_responses)
    if cluster and len(terms):
        columns = columns[like_together(effects[:, columns])]
    shown = _coefficients(record, terms, standardize, names).iloc[:max_terms, columns]
    return draw_heatmap(
        shown, _remarks(record, *shown.shape), quantity, max_responses is not None, ax
    )


def _standardized(record: FitRecord, terms: np.ndarray) -> np.ndarray:
    """These terms' rows of `coef`, as the penalty saw them."""
    values = coefficient_tables.rows_of(record, terms).to_numpy() / record.fit.y_scale
    return coefficient_tables.scaled_to_importance(record, values, terms)


def _coefficients(
    record: FitRecord, terms: np.ndarray, standardize: bool, names: Relabeller
) -> pd.DataFrame:
    """These terms' rows of `coef`, under their display names."""
    coef = coefficient_tables.rows_of(record, terms)
    table = pd.DataFrame(_standardized(record, terms) if standardize else coef.to_numpy())
    column_terms = record.term_names(terms.repeat(record.layout.widths[terms]))
    table = table.set_axis(names.columns(coef.index, column_terms))
    return table.set_axis(renamed(coef.columns, names), axis=1)


def _kept_responses(record: FitRecord) -> np.ndarray:
    """The numbers of the responses that `select_responses` has not dropped."""
    if record.fit.candidate.n_responses:
        return np.flatnonzero(record.has_slopes)
    return np.arange(len(record.design.responses))


def _most_affected(record: FitRecord, effects: np.ndarray, most: int | None) -> np.ndarray:
    """The numbers, in increasing order, of the responses with the longest columns of `effects`."""
    kept = _kept_responses(record)
    lengths = np.linalg.norm(effects[:, kept], axis=0)
    return np.sort(kept[np.argsort(-lengths, kind="stable")[:most]])


def _remarks(record: FitRecord, n_rows: int, n_columns: int) -> list[str]:
    """What a heatmap of this shape leaves out."""
    all_rows = len(record.selected_columns)
    q = len(record.design.responses)
    n_kept = len(_kept_responses(record))
    remarks = []
    if n_rows < all_rows:
        order = "" if record.outcome.order is None else ", in order of entry"
        remarks.append(f"Top {n_rows:,} of {all_rows:,} rows{order}")
    if n_columns < n_kept:
        remarks.append(f"The {n_columns:,} most affected of {q:,} responses")
    elif n_kept < q:
        remarks.append(f"{n_kept:,} of {q:,} responses kept")
    return remarks


def _checked_positions(x: Any, q: int) -> np.ndarray | None:
    """The option `x`, which places each of the q responses on an axis."""
    if x is None:
        return None
    x = np.asarray(x)
    if x.shape != (q,) or x.dtype.kind not in "iuf" or not np.isfinite(x).all():
        raise InputError(f"x needs a number for each of the {q:,} responses.")
    return x
