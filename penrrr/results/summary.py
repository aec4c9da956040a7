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
from penrrr.inference.study import cell
from penrrr.results.notes import notes
from penrrr.text import WIDTH, Block, fixed, listing, number

if TYPE_CHECKING:
    from penrrr.results.results import Results

TITLE = "Penalized Reduced-Rank Regression"
_COMPONENTS = 6  # the most that a table shows
_DISCOVERY = 0.1  # the q-value up to which terms are counted


def _clip(names: list[Any], width: int = 36) -> list[str]:
    """Long names without their middle, unless that makes two of them alike."""
    whole = [" ".join(str(name).split()) for name in names]
    short = [n if len(n) <= width else f"{n[: width - 13]}...{n[-10:]}" for n in whole]
    counts = Counter(short)
    return [each if counts[each] == 1 else name for each, name in zip(short, whole)]


def _chosen_by(res: "Results") -> str:
    outcome = res._outcome
    if outcome.rule is None:
        return "the user"
    if outcome.rule not in ("cv", "cv1se"):
        return outcome.rule.upper()
    splits = "validation" if outcome.splits == 1 else f"{outcome.splits}-fold CV"
    return splits + (", one SE" if outcome.rule == "cv1se" else ", minimum")


def _facts(res: "Results") -> Block:
    record, outcome, one = res._record, res._outcome, res._outcome.fit.candidate
    design, gaussian = record.design, record.likelihood.gaussian.all()
    families = [str(family) for family, _ in record.likelihood.parts]
    rows = f"{res.nobs:,}" + (", weighted" if record.weighted else "")
    remarks = ["chosen"] * (outcome.curve is not None and len(outcome.plan.ranks or ()) != 1)
    remarks += [f"{res.rank_reached} reached"] * (res.rank_reached != res.rank)
    summed = outcome.plan.settings.summed_rows
    left = [
        ("Family:", families[0] if len(families) == 1 else "mixed"),
        (
            "Classes:" if record.likelihood.multinomial else "Responses:",
            f"{len(design.responses):,}",
        ),
        ("Rows used:", rows + (f" ({record.n_dropped:,} dropped)" if record.n_dropped else "")),
        ("Terms selected:", f"{len(res.selected):,} of {len(design.terms):,}"),
        ("Rank:", f"{res.rank} ({', '.join(remarks)})" if remarks else str(res.rank)),
        ("R-squared:" if gaussian else "Deviance explained:", f"{res.deviance_explained:.3f}"),
    ]
    right = [("Penalty:", str(one.penalty).lower())]
    if one.penalty is not None:
        right.append(("Lambda:", number(one.lam)))
    if one.ridge:
        right.append(("Ridge:", number(one.ridge)))
    if one.refit is not None:
        right.append(
            ("Refit:", f"{one.refit}" + (f" at {number(one.refit_lam)}" if one.refit_lam else ""))
        )
    right.append(("Chosen by:", _chosen_by(res)))
    if outcome.curve is not None and outcome.entry is not None:
        score, se = outcome.curve.score[outcome.entry], outcome.curve.se[outcome.entry]
        label = "CV error:" if outcome.splits else f"{outcome.plan.select.upper()}:"
        right.append((label, number(score) + ("" if np.isnan(se) else f" (SE {number(se, 2)})")))
    right.append(
        ("Loss:", "sum of squares" if summed else "mean squares" if gaussian else "mean deviance")
    )
    right.append(("Converged:", "yes" if res.converged else "no"))
    return Block([(*a, *b) for a, b in zip_longest(left, right, fillvalue=("", ""))], "llll")


def _model_line(res: "Results") -> str:
    design = res._record.design
    formula = design.formula or f"{listing(design.responses, 3)} on {listing(design.terms, 3)}"
    formula = " ".join(formula.split())
    return formula if len(formula) <= 200 else f"{formula[:155]} [...] {formula[-38:]}"


def _components(res: "Results") -> Block:
    shares = res.explained.iloc[:_COMPONENTS]
    what = "Y's variance" if res._record.likelihood.gaussian.all() else "deviance"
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
        lead += map(cell, extra, extra.loc[term] if extra.shape[1] else [])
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
    cuts = [f"{shown} of {len(res.selected):,} selected terms"] * (shown < len(res.selected))
    cuts += [f"{count - first} of {res.rank_reached} components"] * (
        count - first < res.rank_reached
    )
    cuts += ["the first columns of wide terms"] * (hidden > 0)
    said = [f"Showing {' and '.join(cuts)}; tidy() has all."] if cuts else []
    return Block([row[:count] for row in rows], "l" + "r" * (count - 1), header[:count]), said


def brief(res: "Results") -> tuple[str, list[Block], list[str]]:
    leading = listing(dict.fromkeys(res.tidy()["term"]), 10)
    said = f"Selected, by importance: {leading}." if res.selected else "No term was selected."
    return _model_line(res), [_facts(res)], [said, *notes(res._record, res._outcome)]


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
        blocks += [_components(res), terms]
        scale = "standardized " * res._record.layout.standardize
        said.append(
            f"Importance is the norm of a term's {scale}coefficients. Under each RR is its row "
            "of B, in the data's own units, where coef = B A'."
        )
    said += tested + [each.note for each in inference if not isinstance(each, CoefTest)]
    return blocks, said + notes(res._record, res._outcome)
