"""The content of `Results.summary()` and of the short view in a notebook."""

import textwrap
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.inference import Inference
from penrrr.results.notes import notes
from penrrr.text import Block, fixed, listing, number

if TYPE_CHECKING:
    from penrrr.results.results import Results

TITLE = "Penalized Reduced-Rank Regression"
_COMPONENTS = 6  # the most that a table shows


def _clip(name: object, width: int = 36) -> str:
    name = " ".join(str(name).split())
    return name if len(name) <= width else f"{name[: width - 13]}...{name[-10:]}"


def _chosen_by(res: "Results") -> str:
    outcome = res._outcome
    if outcome.rule is None:
        return "given"
    if outcome.rule not in ("cv", "cv1se"):
        return outcome.rule.upper()
    splits = "validation" if outcome.splits == 1 else f"{outcome.splits}-fold CV"
    return splits + (", one SE" if outcome.rule == "cv1se" else ", minimum")


def facts(res: "Results") -> Block:
    record, outcome, one = res._record, res._outcome, res._outcome.fit.candidate
    design, gaussian = record.design, record.likelihood.gaussian.all()
    families = [str(family) for family, _ in record.likelihood.parts]
    rows = f"{res.nobs:,}" + (", weighted" if record.weighted else "")
    reached = "" if res.rank_reached == res.rank else f" ({res.rank_reached} reached)"
    summed = outcome.plan.settings.summed_rows
    left = [
        ("Family:", families[0] if len(families) == 1 else "mixed"),
        (
            "Classes:" if record.likelihood.multinomial else "Responses:",
            f"{len(design.responses):,}",
        ),
        ("Rows used:", rows + (f" ({record.n_dropped:,} dropped)" if record.n_dropped else "")),
        ("Terms selected:", f"{len(res.selected):,} of {len(design.terms):,}"),
        ("Rank:", f"{res.rank}{reached}"),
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


def model_line(res: "Results") -> str:
    design = res._record.design
    formula = design.formula or f"{listing(design.responses, 3)} on {listing(design.terms, 3)}"
    return textwrap.shorten(formula, 200, placeholder=" ...")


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
    tidy = res.tidy()
    components = list(res.B.columns[: max(_COMPONENTS - extra.shape[1], 2)])
    rows: list[list[str]] = []
    shown = 0
    for term, part in tidy.groupby("term", sort=False):
        if len(rows) >= most:
            break
        shown += 1
        lead = [_clip(term), fixed(part["importance"].iloc[0])]
        lead += map(fixed, extra.loc[term] if extra.shape[1] else [])
        values = [list(map(fixed, row)) for row in part[components].to_numpy()]
        if len(part) == 1:
            rows.append(lead + values[0])
            continue
        rows.append(lead + [""] * len(components))
        for column, row in list(zip(part["column"], values))[: max(most // 3, 6)]:
            name = _clip(str(column).removeprefix(str(term)))
            rows.append([f"  {name}", *[""] * (len(lead) - 1), *row])
    said = []
    if (
        len(rows) < len(tidy) + np.sum(tidy["term"].value_counts() > 1)
        or len(components) < res.rank_reached
    ):
        said.append(
            f"Showing {shown} of {len(res.selected):,} selected terms and {len(components)} of "
            f"{res.rank_reached} components; tidy() has every row."
        )
    header = ["Term", "Importance", *extra.columns, *components]
    return Block(rows, "l" + "r" * (len(header) - 1), header), said


def content(res: "Results", inference: Any, most: int) -> tuple[list[Block], list[str]]:
    if not isinstance(inference, list | tuple):
        inference = [] if inference is None else [inference]
    for each in inference:
        if not isinstance(each, Inference) or (
            each.summary_columns.size and list(each.table.index) != res._design.terms
        ):
            raise InputError(
                "inference must come from this model's bootstrap(), split_test() or permutation_test()."
            )
    model = [
        [label, line]
        for label, line in zip_longest(["Model:"], textwrap.wrap(model_line(res), 68), fillvalue="")
    ]
    blocks, said = [Block(model, "ll"), facts(res)], ["No term was selected."]
    if res.selected:
        columns = [each.summary_columns for each in inference]
        terms, said = _terms(res, pd.concat(columns, axis=1) if columns else pd.DataFrame(), most)
        blocks += [_components(res), terms]
        said.append(
            "Importance is the norm of a term's standardized coefficients; the numbered columns "
            "are its row of B, where coef = B A'."
            if res._record.layout.standardize
            else "Importance is the norm of a term's row of B, where coef = B A'."
        )
    said += [each.note for each in inference]
    return blocks, said + notes(res._record, res._outcome)
