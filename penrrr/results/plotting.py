"""What goes into the plots of `Results` that show terms, responses or rows.

`penrrr.plots` draws them. It loads matplotlib, so each function imports it only when called.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_integer, suggest
from penrrr.inference import Bootstrap, CoefTest, cell_likelihood
from penrrr.plots.names import Labels, Relabeller
from penrrr.record import FitRecord
from penrrr.results import coefficient_tables
from penrrr.results.fit_cache import FitCache
from penrrr.results.held_out import held_out_linear_predictor
from penrrr.results.influence import diagnose
from penrrr.results.term_tests import infer
from penrrr.results.tuning_tables import importance_path, path_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_PANELS = 4  # in a plot that gives each response a panel
_MAX_PANELS = 12


def display_names(record: FitRecord, labels: Labels) -> Relabeller:
    """The names that a plot shows for the model's terms, columns and responses."""
    design = record.design
    return Relabeller(labels, [*design.terms, *design.columns, *design.responses])


def renamed(index: pd.Index, names: Relabeller) -> pd.Index:
    """An index of terms or responses under their display names. A tuple stays one label."""
    return pd.Index([names(name) for name in index], tupleize_cols=False)


def plot_path(
    record: FitRecord, cache: FitCache, max_terms: int, labels: Labels, ax: "Axes | None"
) -> "Axes":
    """See `Results.plot_path`."""
    from penrrr.plots.terms import draw_path

    max_terms = check_integer(max_terms, "max_terms", 0)
    path = path_table(record, cache)
    terms = importance_path(record, cache).terms
    is_ranked = record.fit.importance[terms] > 0
    if record.outcome.order is not None:
        is_ranked |= np.isin(terms, record.outcome.order)
    places = np.where(is_ranked, record.places[terms], np.inf)
    entry_step = (path.to_numpy() > 0).argmax(axis=0)
    # By the ranking where it tells, then by entry, then by peak: lexsort's last key comes first.
    order = np.lexsort((-path.max(), entry_step, places))
    path = path.iloc[:, order].rename(columns=display_names(record, labels))
    return draw_path(path, record.fit.candidate.lam, max_terms, ax)


def plot_diagnostics(record: FitRecord, max_labels: int, ax: Any) -> np.ndarray:
    """See `Results.plot_diagnostics`."""
    from penrrr.plots.diagnostics import draw_diagnostics

    max_labels = check_integer(max_labels, "max_labels", 0)
    linear, resid, outlying, table = diagnose(record, "plot_diagnostics()")
    have_units = bool(record.likelihood.has_units.all())
    return draw_diagnostics(linear, resid, outlying, table, have_units, max_labels, ax)


def plot_stability(
    record: FitRecord, boot: Bootstrap, max_terms: int, labels: Labels, ax: Any
) -> np.ndarray:
    """See `Results.plot_stability`."""
    from penrrr.plots.terms import draw_stability

    importance = coefficient_tables.importance(record)
    is_of_this_fit = (
        isinstance(boot, Bootstrap)
        and boot.table.index.equals(importance.index)
        and np.allclose(boot.table["importance"], importance, atol=0)
    )
    if not is_of_this_fit:
        raise InputError("boot must be what this fit's bootstrap() returned.")
    table = boot.table.rename(index=display_names(record, labels))
    return draw_stability(table, boot.n, check_integer(max_terms, "max_terms", 1), ax)


def plot_intervals(
    record: FitRecord,
    cache: FitCache,
    tests: CoefTest | None,
    responses: Any,
    alpha: float,
    max_terms: int,
    labels: Labels,
    ax: Any,
) -> np.ndarray:
    """See `Results.plot_intervals`."""
    from penrrr.plots.intervals import draw_intervals

    max_terms = check_integer(max_terms, "max_terms", 1)
    coef = coefficient_tables.coef(record)
    if tests is None:
        tests = infer(record, cache)
    is_of_this_fit = (
        isinstance(tests, CoefTest)
        and coef.index.equals(tests.params.index)
        and coef.columns.equals(tests.params.columns)
    )
    if not is_of_this_fit:
        raise InputError("inference must be what this fit's infer() returned.")

    layout = record.layout
    pvalues = tests.pvalues.fillna(1.0).to_numpy()  # p × q
    if "members" in tests.table:  # its rows are sets of terms, so each term takes its best cell
        term_pvalues = np.minimum.reduceat(pvalues.min(axis=1), layout.starts[:-1])
    else:
        term_pvalues = tests.table["pvalue"].to_numpy()
    terms = np.argsort(term_pvalues, kind="stable")
    rows = layout.columns(terms)[:max_terms]
    row_terms = terms.repeat(layout.widths[terms])[:max_terms]
    clearest_first = np.argsort(pvalues[rows].min(axis=0), kind="stable")
    panels = _responses_to_show(record, responses, clearest_first)

    names = display_names(record, labels)
    bounds = tests.conf_int(alpha)
    tables = [tests.params, bounds["lower"], bounds["upper"], coef]
    return draw_intervals(
        np.array([table.to_numpy()[np.ix_(rows, panels)] for table in tables]),
        names.columns(coef.index[rows], record.term_names(row_terms)),
        [names(name) for name in coef.columns[panels]],
        coef.shape,
        1 - alpha,
        ax,
    )


def plot_predictions(
    record: FitRecord, cache: FitCache, responses: Any, labels: Labels, ax: Any
) -> np.ndarray:
    """See `Results.plot_predictions`."""
    from penrrr.plots.intervals import draw_predictions

    Y = record.require_data("plot_predictions()").Y
    all_responses = record.design.responses
    panels = _responses_to_show(record, responses, np.arange(len(all_responses)))
    names = Relabeller(labels, all_responses)
    predicted = cell_likelihood.mean(record.likelihood, held_out_linear_predictor(record, cache))
    titles = [names(name) for name in all_responses[panels]]
    return draw_predictions(Y[:, panels], predicted[:, panels], titles, len(all_responses), ax)


def _responses_to_show(record: FitRecord, responses: Any, ranked: np.ndarray) -> np.ndarray:
    """The numbers of the responses that the user named; by default, the first few of `ranked`."""
    if responses is None:
        return np.sort(ranked[:_DEFAULT_PANELS])
    known = list(record.design.responses)
    # A tuple is one response's name. A Series makes a list both of one name and of several.
    names = [responses] if isinstance(responses, tuple) else pd.Series(responses).tolist()
    for name in names:
        if name not in known:
            raise InputError(f"{name!r} is not one of the responses.{suggest(name, known)}")
    check_integer(len(names), "The number of responses", 1, _MAX_PANELS)
    return np.array([known.index(name) for name in names])
