"""A fit in words, at three lengths: its repr, the short view in a notebook, and its summary."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_integer
from penrrr.inference import CoefTest, Inference
from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.record import FitRecord
from penrrr.results import choice
from penrrr.results.accuracy_tables import note_on_lists
from penrrr.results.fit_cache import FitCache
from penrrr.results.notes import notes_on_fit
from penrrr.results.outliers import outlier_counts, outlier_table
from penrrr.results.stand_ins import DISCOVERY_Q, note_on_twins
from penrrr.results.summary_facts import facts_block, wrapped_fact
from penrrr.results.summary_tables import components_block, is_dense, responses_block, terms_block
from penrrr.results.term_tests import automatic_tests
from penrrr.text import Block, html, listing

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary

_TITLE = "Penalized Reduced-Rank Regression"
_FORMULA_WIDTH = 64  # the characters of the formula on one line
# A formula of more characters than the first of these is cut to its start and its end.
_MAX_FORMULA = 200
_FORMULA_START = 155
_FORMULA_END = 38


def one_line(record: FitRecord) -> str:
    """The repr of a `Results`."""
    design = record.design
    candidate = record.fit.candidate
    is_penalized = candidate.penalty is not None or candidate.ridge > 0
    parts = [choice.method_name(candidate) if is_penalized else "no penalty"]
    if candidate.refit == "ridge" and candidate.lam:
        parts = [f"short list by {choice.method_name(candidate)}"]
    parts.append(f"rank {candidate.rank}")
    if candidate.n_responses:
        n_kept = len(record.selected_response_names)
        parts.append(f"{n_kept:,} of {len(design.responses):,} responses")
    if is_dense(record):
        parts.append(f"all {len(design.terms):,} terms")
    else:
        has_order = record.outcome.order is not None
        selected = record.term_names(record.ranked_terms if has_order else record.selected_terms)
        terms = f"{len(selected):,} of {len(design.terms):,} terms"
        if selected:
            terms += f": {listing(selected)}"
        parts.append(terms)
    return f"<Results: {', '.join(parts)}>"


def notebook_html(record: FitRecord) -> str:
    """The short view: the facts and the notes, without any tests."""
    leading = listing(record.term_names(record.ranked_terms), 10)
    order = "by importance" if record.outcome.order is None else "in order of entry"
    if is_dense(record):
        selection = f"All terms are kept. {order.capitalize()}: {leading}."
    elif len(record.selected_terms):
        selection = f"Selected, {order}: {leading}."
    else:
        selection = "No term was selected."
    notes = [selection, *_leading_notes(record), *notes_on_fit(record)]
    return html(_model_line(record), [facts_block(record)], notes)


def summary(record: FitRecord, cache: FitCache, inference: Any, max_terms: int) -> "Summary":
    """See `Results.summary`."""
    from penrrr.report import Report

    max_terms = check_integer(max_terms, "max_terms", 1)
    given = _checked_inference(record, inference)
    given_tests = [each for each in given if isinstance(each, CoefTest)]
    tests = _pvalues(record, cache, given_tests[0] if given_tests else None)

    model = Block(wrapped_fact("Model:", _model_line(record), _FORMULA_WIDTH), "ll")
    blocks = [model, facts_block(record)]
    notes = _leading_notes(record)
    if len(record.selected_terms):
        terms = terms_block(record, _term_statistics(tests.table, given), max_terms)
        if len(record.design.responses) > 1:
            blocks.append(responses_block(record))
        blocks += [components_block(record), terms.block]
        notes += [*terms.notes, _how_to_read_terms(record, max_terms)]
    else:
        notes.append("No term was selected.")
    notes.append(tests.note)
    if tests.table is not None and (
        twins := note_on_twins(record, tests.table["q-value"].to_numpy())
    ):
        notes.append(twins)
    notes += [each.note for each in given if not isinstance(each, CoefTest)]
    notes += notes_on_fit(record)
    return Report(_TITLE, blocks, notes)


def _model_line(record: FitRecord) -> str:
    """The formula on one line; or for arrays, the first responses and terms."""
    design = record.design
    formula = design.formula
    if not formula:
        formula = f"{listing(design.responses, 3)} on {listing(design.terms, 3)}"
    formula = " ".join(formula.split())
    if len(formula) <= _MAX_FORMULA:
        return formula
    return f"{formula[:_FORMULA_START]} [...] {formula[-_FORMULA_END:]}"


def _leading_notes(record: FitRecord) -> list[str]:
    """The notes on the choice, and on the responses and cells that were set aside."""
    null_name = "the covariates alone" if record.has_covariates else "the mean"
    notes = choice.notes_on_choice(record.outcome, null_name)
    if lists := note_on_lists(record):
        notes.append(lists)
    if record.fit.candidate.n_responses and record.selected_response_names:
        kept = listing(record.selected_response_names, 10)
        notes.append(f"Selected responses: {kept}. The others have no slopes.")
    counts = outlier_counts(record)
    if counts is not None:
        notes.append(_outlier_note(record, counts))
    return notes


def _outlier_note(record: FitRecord, counts: np.ndarray) -> str:
    """How many outliers there are, and where. `counts` has each response's number."""
    if not counts.any():
        return "No cell is an outlier."
    if record.source is None:
        names = record.design.responses
        most_first = np.argsort(-counts, kind="stable")
        where = listing(f"{counts[k]:,} in {names[k]}" for k in most_first if counts[k] > 0)
    else:
        table = outlier_table(record)
        cells = [f"{name} in row {row}" for name, row in zip(table["response"], table["row"])]
        where = f"{listing(cells, 3)}; outliers has all"
    return f"Outlying cells, weighted down: {counts.sum():,} ({where})."


def _how_to_read_terms(record: FitRecord, max_terms: int) -> str:
    coefficients = "standardized coefficients" if record.layout.standardize else "coefficients"
    note = (
        f"Importance is the norm of a term's {coefficients}. Under each RR is its row "
        "of B, where coef = B A' in the data's own units."
    )
    order = record.outcome.order
    if order is None:
        return note
    is_listed = np.isin(record.ranked_terms[:max_terms], order)
    then = "" if is_listed.all() else ", and then by importance"
    return f"Terms are in the order in which they enter the short lists{then}. {note}"


def _checked_inference(record: FitRecord, inference: Any) -> list[Inference]:
    """The option `inference` as a list."""
    if inference is None:
        return []
    given = list(inference) if isinstance(inference, list | tuple) else [inference]
    if not all(_suits_model(each, record.design.terms) for each in given):
        raise InputError(
            "inference must come from this model's infer(), bootstrap(), split_test() or "
            "permutation_test(). Tests of sets of terms have a summary() of their own."
        )
    return given


def _suits_model(inference: Any, terms: list[Any]) -> bool:
    """Whether it is a result of inference, with these terms if it adds to the table of terms."""
    if not isinstance(inference, Inference):
        return False
    adds_columns = isinstance(inference, CoefTest) or inference.summary_columns.size > 0
    return not adds_columns or list(inference.table.index) == terms


class _PValues(NamedTuple):
    """The tests of the terms, as the summary shows them."""

    table: pd.DataFrame | None  # each term's "p-value" and "q-value"; None if there are none
    note: str  # what they mean, or why there are none


def _pvalues(record: FitRecord, cache: FitCache, given: CoefTest | None) -> _PValues:
    """The p-values of the tests that the user gave, or else of the default ones."""
    if given is not None:
        table = given.terms
        note = given.note
    else:
        automatic = automatic_tests(record, cache)
        if automatic.tests is None:
            return _PValues(None, f"No p-values. {automatic.note}")
        table = pd.DataFrame(automatic.tests, record.design.terms, TERM_COLUMNS)
        note = automatic.note

    selected = record.selected_term_names
    discoveries = table[table["qvalue"] <= DISCOVERY_Q].sort_values("pvalue", kind="stable").index
    dropped = discoveries[~discoveries.isin(selected)]
    note += f" Terms with q <= {DISCOVERY_Q}: {len(discoveries):,}"
    if len(dropped):
        note += f", of which this fit dropped {listing(dropped)}"
    note += ". infer() has all terms, standard errors and intervals."
    if table.loc[selected, "pvalue"].isna().any():
        note += " A blank marks a term that cannot be tested apart from the others."
    return _PValues(table[["pvalue", "qvalue"]].set_axis(["p-value", "q-value"], axis=1), note)


def _term_statistics(pvalues: pd.DataFrame | None, given: list[Inference]) -> pd.DataFrame:
    """The columns that inference adds to the table of terms."""
    tables = [] if pvalues is None else [pvalues]
    tables += [each.summary_columns for each in given if each.summary_columns.size]
    return pd.concat(tables, axis=1) if tables else pd.DataFrame()
