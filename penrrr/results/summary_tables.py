"""The summary's tables of responses, components and terms."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.inference.result_table import format_cell
from penrrr.record import FitRecord
from penrrr.results import coefficient_tables
from penrrr.text import WIDTH, Block, fixed

_MAX_COMPONENTS = 6  # that a table shows
_MIN_COMPONENTS = 2  # that the table of terms shows, even if it is then too wide for the page
_MAX_RESPONSES = WIDTH // 6  # on one line, where each takes at least "0.00" and a gap
_MIN_COLUMN_LINES = 6  # that a term of many columns gets, however short the table is
_GAP = 2  # the spaces between two columns of text
_TERM_WIDTH = 36  # the characters of a term's or a column's name
_RESPONSE_WIDTH = 20  # the characters of a response's name
_NAME_ENDING = 10  # the characters that a shortened name keeps of its end
_FEW_TERMS = 5  # so many terms are listed by name even if all are selected


def is_dense(record: FitRecord) -> bool:
    """Whether the fit keeps all its terms, and they are too many to list."""
    n_terms = len(record.design.terms)
    return len(record.selected_terms) == n_terms and n_terms > _FEW_TERMS


def _shortened(names: Sequence[Any], width: int) -> list[str]:
    """The names, with long ones losing their middle unless that makes two of them alike."""
    whole_names = [" ".join(str(name).split()) for name in names]
    n_first = width - len("...") - _NAME_ENDING
    short_names = [
        name if len(name) <= width else f"{name[:n_first]}...{name[-_NAME_ENDING:]}"
        for name in whole_names
    ]
    uses = Counter(short_names)
    return [short if uses[short] == 1 else whole for short, whole in zip(short_names, whole_names)]


def _right_edges(columns: Sequence[Sequence[str]]) -> np.ndarray:
    """How far along the line each of these columns of text ends."""
    widths = [max(map(len, column)) + _GAP for column in columns]
    return np.cumsum(widths) - _GAP


def responses_block(record: FitRecord) -> Block:
    """The R² that the terms add for each response; if the line is too short, the best and worst."""
    fit = record.fit
    null_deviance = np.where(fit.null_deviance > 0, fit.null_deviance, np.inf)
    gains = (fit.covariate_deviance - fit.deviance) / null_deviance
    names = _shortened(list(record.design.responses), _RESPONSE_WIDTH)
    rounded = (gains.round(2) + 0.0).tolist()  # adding 0.0 turns −0 into 0
    columns = [(name, f"{gain:.2f}") for name, gain in zip(names, rounded)]
    ranked = [columns[k] for k in np.argsort(-gains, kind="stable")]

    noun = "Class" if record.likelihood.is_multinomial else "Response"
    measure = "R-squared" if record.likelihood.is_gaussian.all() else "Explained"
    if record.has_covariates:
        measure += " by terms"
    labels = (noun, measure)

    shown = columns
    count = min(len(columns), _MAX_RESPONSES)
    while count > 2 and _right_edges([labels, *shown])[-1] > WIDTH:
        count -= 1
        n_worst = count // 2
        omitted = (f"({len(columns) - count:,} more)", "...")
        shown = [*ranked[: count - n_worst], omitted, *ranked[-n_worst:]]
    return Block(list(zip(labels, *shown)), "l" + "r" * len(shown))


def components_block(record: FitRecord) -> Block:
    """What the leading components explain."""
    shares = coefficient_tables.explained(record).iloc[:_MAX_COMPONENTS]
    of_y = "Y's variance" if record.likelihood.is_gaussian.all() else "deviance"

    def row(label: str, values: pd.Series) -> list[str]:
        return [label, *(f"{value:.1%}" for value in values)]

    rows = [
        row(f"Share of {of_y}", shares["Y"]),
        row("Cumulative", shares["Y"].cumsum()),
        row("Share of X's variance", shares["X"]),
    ]
    return Block(rows, "l" + "r" * len(shares), ["Component", *shares.index])


class TermsBlock(NamedTuple):
    """The table of terms, and a note if it leaves anything out."""

    block: Block
    notes: list[str]


def terms_block(record: FitRecord, statistics: pd.DataFrame, max_lines: int) -> TermsBlock:
    """The selected terms in the order of the ranking, in about `max_lines` lines.

    `statistics` has the columns, such as p-values, that go between the importance and B.
    """
    tidy = coefficient_tables.tidy(record)
    components = list(record.component_names[:_MAX_COMPONENTS])
    terms = record.term_names(record.ranked_terms[:max_lines])
    max_columns = max(max_lines // 3, _MIN_COLUMN_LINES)
    lines: list[list[str]] = []
    n_terms_shown = 0
    hides_columns = False
    for term, label in zip(terms, _shortened(terms, _TERM_WIDTH)):
        if len(lines) >= max_lines:
            break
        columns = tidy[tidy["term"] == term]
        lines += _term_lines(term, label, columns.head(max_columns), statistics, components)
        n_terms_shown += 1
        hides_columns |= len(columns) > max_columns

    # Later components give way, so that the table stays on the page.
    leading_header = ["Term", "Importance", *statistics.columns]
    header = leading_header + components
    n_on_page = int(np.sum(_right_edges(list(zip(header, *lines))) <= WIDTH))
    n_components = min(max(n_on_page - len(leading_header), _MIN_COMPONENTS), len(components))
    width = len(leading_header) + n_components
    block = Block([line[:width] for line in lines], "l" + "r" * (width - 1), header[:width])
    return TermsBlock(block, _notes_on_cuts(record, n_terms_shown, n_components, hides_columns))


def _term_lines(
    term: Any, label: str, columns: pd.DataFrame, statistics: pd.DataFrame, components: list[str]
) -> list[list[str]]:
    """A line for the term; and if it has several `columns` (its rows of tidy), one for each."""
    term_cells = [fixed(columns["importance"].iloc[0])]
    if len(statistics.columns):
        values = statistics.loc[[term]].iloc[0]
        term_cells += [format_cell(name, value) for name, value in zip(statistics.columns, values)]
    weights = [[fixed(weight) for weight in row] for row in columns[components].to_numpy()]
    suffixes = [str(column).removeprefix(str(term)) for column in columns["column"]]
    suffixes = _shortened(suffixes, _TERM_WIDTH)

    if len(columns) == 1:
        if suffixes[0].startswith("["):  # a two-level factor still has to say which level is meant
            label += suffixes[0]
        return [[label, *term_cells, *weights[0]]]
    no_weights = [""] * len(components)
    no_term_cells = [""] * len(term_cells)
    lines = [[label, *term_cells, *no_weights]]
    for suffix, column_weights in zip(suffixes, weights):
        lines.append([f"  {suffix}", *no_term_cells, *column_weights])
    return lines


def _notes_on_cuts(
    record: FitRecord, n_terms: int, n_components: int, hides_columns: bool
) -> list[str]:
    """A note if a table with so many terms and components is not the whole of tidy()."""
    n_selected = len(record.selected_terms)
    shown = []
    if n_terms < n_selected:
        noun = "terms" if is_dense(record) else "selected terms"
        shown.append(f"{n_terms} of {n_selected:,} {noun}")
    if n_components < record.rank_reached:
        shown.append(f"{n_components} of {record.rank_reached} components")
    if hides_columns:
        shown.append("the first columns of wide terms")
    if not shown:
        return []
    return [f"Showing {' and '.join(shown)}; tidy() has all."]
