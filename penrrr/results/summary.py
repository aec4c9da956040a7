"""The content of `Results.summary()` and of the short view in a notebook."""

import textwrap
from collections import Counter
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.inference import CoefTest, Inference
from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.inference.result_table import format_cell
from penrrr.results import choice, influence
from penrrr.results.notes import notes
from penrrr.text import WIDTH, Block, fixed, listing, number

if TYPE_CHECKING:
    from penrrr.results.results import Results

TITLE = "Penalized Reduced-Rank Regression"
_COMPONENTS = 6  # the most that a table shows
_NAMED = 5  # a fit that keeps all of more terms than this is called dense
_DISCOVERY = 0.1  # the q-value up to which terms are counted


def _clip(names: list[Any], width: int = 36) -> list[str]:
    """Long names without their middle, unless that makes two of them alike."""
    whole = [" ".join(str(name).split()) for name in names]
    short = [n if len(n) <= width else f"{n[: width - 13]}...{n[-10:]}" for n in whole]
    counts = Counter(short)
    return [each if counts[each] == 1 else name for each, name in zip(short, whole)]


def _dense(res: "Results") -> bool:
    return len(res.selected) == len(res._design.terms) > _NAMED


def _has_covariates(res: "Results") -> bool:
    return len(res._design.covariate_columns) > res._design.intercept


def one_line(res: "Results") -> str:
    count, kept = len(res._design.terms), res._fit.candidate.n_responses
    name = choice.penalty_name(res._fit.candidate) if res.penalty or res.ridge else "no penalty"
    terms = f"all {count:,} terms" if _dense(res) else f"{len(res.selected)} of {count} terms"
    terms += f": {listing(res.selected)}" * (bool(res.selected) and not _dense(res))
    responses = f"{len(res.selected_responses):,} of {len(res._design.responses):,} responses, "
    return f"<Results: {name}, rank {res.rank}, {responses * bool(kept)}{terms}>"


def _fit_facts(res: "Results") -> list[tuple[str, str]]:
    record, outcome = res.record, res.record.outcome
    design, families = record.design, [str(family) for family, _ in record.likelihood.parts]
    rows = f"{res.nobs:,}" + (", weighted" if record.weighted else "")
    remarks = ["chosen"] * (outcome.curve is not None and len(outcome.plan.ranks or ()) != 1)
    remarks += [f"{res.rank_reached} reached"] * (res.rank_reached != res.rank)
    noun = "Classes" if record.likelihood.is_multinomial else "Responses"
    responses = f"{noun}:", f"{len(design.responses):,}"
    if outcome.plan.responses != (0,):
        responses = f"{noun} selected:", f"{len(res.selected_responses):,} of {responses[1]}"
    what = "R-squared" if record.likelihood.is_gaussian.all() else "Deviance explained"
    explained = [(f"{what}:", f"{res.deviance_explained:.3f}")]
    if _has_covariates(res):
        shares = res.variance["share"].fillna(0.0)
        parts = (f"{shares[part]:.3f} by {part}" for part in ("terms", "covariates"))
        explained = list(zip([f"{what}:", ""], parts))
    return [
        ("Family:", families[0] if len(families) == 1 else "mixed"),
        responses,
        ("Rows used:", rows + (f" ({record.n_dropped:,} dropped)" if record.n_dropped else "")),
        ("Terms selected:", f"{len(res.selected):,} of {len(design.terms):,}"),
        ("Rank:", f"{res.rank} ({', '.join(remarks)})" if remarks else str(res.rank)),
        *explained,
    ]


def _tuning_facts(res: "Results") -> list[tuple[str, str]]:
    outcome, one = res.record.outcome, res._fit.candidate
    name = choice.penalty_name(one)
    facts = [("Penalty:", name + ", whitened" * one.whiten)]
    facts += [("Lambda:", number(one.lam))] * (name not in ("none", "ridge"))
    facts += [("Ridge:", number(one.ridge))] * bool(one.ridge)
    facts += [("Shrink:", f"{one.shrink:g}")] * bool(one.shrink)
    if one.refit is not None:
        facts.append(("Refit:", f"{one.refit}" + f" at {number(one.refit_lam)}" * bool(one.ratio)))
    facts += zip_longest(["Chosen by:"], textwrap.wrap(choice.chosen_by(outcome), 19), fillvalue="")
    if outcome.curve is not None and (entry := outcome.entry) is not None:
        score, se = outcome.curve.error[entry], outcome.curve.se[entry]
        label = "CV error:" if outcome.splits else f"{outcome.plan.select.upper()}:"
        facts.append((label, number(score) + ("" if np.isnan(se) else f" (SE {number(se, 2)})")))
        if (null := outcome.null_error) > 0:
            facts.append(("Null CV error:", number(null)))
        if (rsquared := outcome.cv_rsquared) is not None:
            shown = f"{round(rsquared.value, 3) + 0.0:.3f} (SE {rsquared.se:.3f})"
            facts.append(("CV R-squared:", shown))
    return facts


def _facts(res: "Results") -> Block:
    loss = {"squared error": "mean squares", "deviance": "mean deviance"}.get(
        res.record.error_name, "Huber's"
    )
    loss = "sum of squares" if res.record.outcome.plan.settings.summed_rows else loss
    left, right = _fit_facts(res), _tuning_facts(res)
    for fact in ("Loss:", loss), ("Converged:", "yes" if res.converged else "no"):
        min(left, right, key=len).append(fact)
    return Block([(*a, *b) for a, b in zip_longest(left, right, fillvalue=("", ""))], "llll")


def _responses(res: "Results") -> Block:
    """Each response's R²; or where they do not fit on a line, the best and the worst."""
    fit, null = res._fit, np.where(res._fit.null_deviance > 0, res._fit.null_deviance, np.inf)
    gains = (fit.covariate_deviance - fit.deviance) / null
    what = "R-squared" if res.record.likelihood.is_gaussian.all() else "Explained"
    names = _clip(list(res._design.responses), 20)
    cells = [(name, f"{round(gain, 2) + 0.0:.2f}") for name, gain in zip(names, gains)]
    label = "Class" if res.record.likelihood.is_multinomial else "Response"

    def table(shown: list[tuple[str, str]]) -> list[tuple[str, str]]:
        return [(label, what + " by terms" * _has_covariates(res)), *shown]

    shown, count = cells, min(len(cells), WIDTH // 6)
    ranked = [cells[k] for k in np.argsort(-gains, kind="stable")]
    while count > 2 and sum(max(map(len, each)) + 2 for each in table(shown)) > WIDTH + 2:
        count -= 1
        gap = f"({len(cells) - count:,} more)", "..."
        shown = [*ranked[: count - count // 2], gap, *ranked[-(count // 2) :]]
    return Block(list(zip(*table(shown))), "l" + "r" * len(shown))


def _remarks(res: "Results") -> list[str]:
    """The notes on the choice, and on the responses and cells that were set aside."""
    null = "the covariates alone" if _has_covariates(res) else "the mean"
    said, names = choice.explain(res.record.outcome, null), res._design.responses
    if res._fit.candidate.n_responses and (kept := res.selected_responses):
        said.append(f"Selected responses: {listing(kept, 10)}. The others have no slopes.")
    if (counts := influence.outlier_counts(res)) is None:
        return said
    if not counts.any():
        return [*said, "No cell is an outlier."]
    if res.record.source is None:
        worst = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        where = listing(f"{counts[k]:,} in {names[k]}" for k in worst)
    else:
        cells = res.outliers
        where = listing(map("{} in row {}".format, cells["response"], cells["row"]), 3)
        where += "; outliers has all"
    return [*said, f"Outlying cells, weighted down: {counts.sum():,} ({where})."]


def _model_line(res: "Results") -> str:
    design = res.record.design
    formula = design.formula or f"{listing(design.responses, 3)} on {listing(design.terms, 3)}"
    formula = " ".join(formula.split())
    return formula if len(formula) <= 200 else f"{formula[:155]} [...] {formula[-38:]}"


def _components(res: "Results") -> Block:
    shares = res.explained.iloc[:_COMPONENTS]
    what = "Y's variance" if res.record.likelihood.is_gaussian.all() else "deviance"
    rows = [
        [f"Share of {what}", *map("{:.1%}".format, shares["Y"])],
        ["Cumulative", *map("{:.1%}".format, shares["Y"].cumsum())],
        ["Share of X's variance", *map("{:.1%}".format, shares["X"])],
    ]
    return Block(rows, "l" + "r" * len(shares), ["Component", *shares.index])


def _terms(res: "Results", extra: pd.DataFrame, most: int) -> tuple[Block, list[str]]:
    """A line for each term, and under a wide term a line for each of its columns."""
    tidy, components = res.tidy(), list(res._components[:_COMPONENTS])
    terms = list(dict.fromkeys(tidy["term"]))[:most]
    rows: list[list[str]] = []
    shown = hidden = 0
    for term, label in zip(terms, _clip(terms)):
        if len(rows) >= most:
            break
        shown += 1
        part = tidy[tidy["term"] == term]
        lead = [label, fixed(part["importance"].iloc[0])]
        lead += map(format_cell, extra, extra.loc[[term]].iloc[0] if extra.shape[1] else [])
        head = part.head(max(most // 3, 6))
        hidden += len(part) - len(head)
        values = [list(map(fixed, row)) for row in head[components].to_numpy()]
        names = _clip([str(column).removeprefix(str(term)) for column in head["column"]])
        if len(part) == 1:  # a two-level factor still has to say which level is meant
            level = names[0] if names[0].startswith("[") else ""
            rows.append([label + level, *lead[1:], *values[0]])
            continue
        rows.append(lead + [""] * len(components))
        rows += [[f"  {name}", *[""] * (len(lead) - 1), *row] for name, row in zip(names, values)]
    header = ["Term", "Importance", *extra.columns, *components]
    # Later components give way, so that the table stays on the page.
    ends = np.cumsum([max(map(len, column)) + 2 for column in zip(header, *rows)]) - 2
    first = len(header) - len(components)
    count = min(max(int(np.sum(ends <= WIDTH)), first + 2), len(header))
    cuts = [f"{shown} of {len(res.selected):,} {'' if _dense(res) else 'selected '}terms"] * (
        shown < len(res.selected)
    )
    cuts += [f"{count - first} of {res.rank_reached} components"] * (
        count - first < res.rank_reached
    )
    cuts += ["the first columns of wide terms"] * (hidden > 0)
    said = [f"Showing {' and '.join(cuts)}; tidy() has all."] if cuts else []
    return Block([row[:count] for row in rows], "l" + "r" * (count - 1), header[:count]), said


def brief(res: "Results") -> tuple[str, list[Block], list[str]]:
    leading = listing(dict.fromkeys(res.tidy()["term"]), 10)
    said = f"Selected, by importance: {leading}." if res.selected else "No term was selected."
    said = f"All terms are kept. By importance: {leading}." if _dense(res) else said
    remarks = [said, *_remarks(res), *notes(res.record, res.record.outcome)]
    return _model_line(res), [_facts(res)], remarks


def _tests(res: "Results", given: list[CoefTest]) -> tuple[list[pd.DataFrame], list[str]]:
    """The columns of p-values and q-values, if there are any, and the notes on them."""
    if given:
        table, note = given[0].terms, given[0].note
    elif (found := res._uncertainty.tests()).tests is None:
        return [], [f"No p-values. {found.note}"]
    else:
        table, note = pd.DataFrame(found.tests, res._design.terms, TERM_COLUMNS), found.note
    clear = table[table["qvalue"] <= _DISCOVERY].sort_values("pvalue", kind="stable").index
    note += f" Terms with q <= {_DISCOVERY}: {len(clear):,}"
    if len(dropped := clear[~clear.isin(res.selected)]):
        note += f", of which this fit dropped {listing(dropped)}"
    note += ". infer() has all terms, standard errors and intervals."
    if table.loc[res.selected, "pvalue"].isna().any():
        note += " A blank marks a term that cannot be tested apart from the others."
    return [table[["pvalue", "qvalue"]].set_axis(["p-value", "q-value"], axis=1)], [note]


def content(res: "Results", inference: Any, most: int) -> tuple[list[Block], list[str]]:
    if not isinstance(inference, list | tuple):
        inference = [] if inference is None else [inference]
    for each in inference:
        if not isinstance(each, Inference) or (
            (each.summary_columns.size or isinstance(each, CoefTest))
            and list(each.table.index) != res._design.terms
        ):
            raise InputError(
                "inference must come from this model's infer(), bootstrap(), split_test() or "
                "permutation_test(). Tests of sets of terms have a summary() of their own."
            )
    model = zip_longest(["Model:"], textwrap.wrap(_model_line(res), 64), fillvalue="")
    blocks, said = [Block(list(model), "ll"), _facts(res)], ["No term was selected."]
    columns, tested = _tests(res, [each for each in inference if isinstance(each, CoefTest)])
    if res.selected:
        columns += [each.summary_columns for each in inference if each.summary_columns.size]
        terms, said = _terms(res, pd.concat(columns, axis=1) if columns else pd.DataFrame(), most)
        blocks += [_responses(res)] * (len(res._design.responses) > 1) + [_components(res), terms]
        scale = "standardized " * res.record.layout.standardize
        said.append(
            f"Importance is the norm of a term's {scale}coefficients. Under each RR is its row "
            "of B, where coef = B A' in the data's own units."
        )
    said += tested + [each.note for each in inference if not isinstance(each, CoefTest)]
    return blocks, _remarks(res) + said + notes(res.record, res.record.outcome)
