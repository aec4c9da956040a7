"""The summary's first table: facts about the fit on the left, and about its tuning on the right."""

import textwrap
from itertools import zip_longest

import numpy as np

from penrrr.core.estimate import Estimate
from penrrr.record import FitRecord
from penrrr.results import choice, goodness_of_fit
from penrrr.text import Block, number
from penrrr.tuning import Outcome

#: A label and its value. A value that goes on for another line has "" as its label there.
Fact = tuple[str, str]
_CHOSEN_BY_WIDTH = 19  # the characters on a line, so that both halves stay on the page


def facts_block(record: FitRecord) -> Block:
    """Four columns: a label and a value for each half. The last two facts even up the halves."""
    left = _about_the_fit(record)
    right = _options(record.fit)
    right += wrapped_fact("Chosen by:", choice.chosen_by(record.outcome), _CHOSEN_BY_WIDTH)
    right += _errors(record.outcome)
    converged = "yes" if record.fit.converged else "no"
    for fact in [("Loss:", _loss_name(record)), ("Converged:", converged)]:
        shorter_half = left if len(left) <= len(right) else right
        shorter_half.append(fact)
    pairs = zip_longest(left, right, fillvalue=("", ""))
    return Block([(*on_left, *on_right) for on_left, on_right in pairs], "llll")


def wrapped_fact(label: str, value: str, width: int) -> list[Fact]:
    """A long value on several lines, with its label on the first."""
    return list(zip_longest([label], textwrap.wrap(value, width), fillvalue=""))


def _about_the_fit(record: FitRecord) -> list[Fact]:
    families = [str(family) for family, _ in record.likelihood.parts]
    n_selected = len(record.selected_terms)
    return [
        ("Family:", families[0] if len(families) == 1 else "mixed"),
        _responses(record),
        ("Rows used:", _rows_used(record)),
        ("Terms selected:", f"{n_selected:,} of {len(record.design.terms):,}"),
        ("Rank:", _rank(record)),
        *_share_explained(record),
    ]


def _responses(record: FitRecord) -> Fact:
    noun = "Classes" if record.likelihood.is_multinomial else "Responses"
    q = len(record.design.responses)
    if choice.selects_responses(record.outcome.plan):
        return f"{noun} selected:", f"{len(record.selected_response_names):,} of {q:,}"
    return f"{noun}:", f"{q:,}"


def _rows_used(record: FitRecord) -> str:
    rows = f"{record.fit.nobs:,}"
    if record.weighted:
        rows += ", weighted"
    if record.n_dropped:
        rows += f" ({record.n_dropped:,} dropped)"
    return rows


def _rank(record: FitRecord) -> str:
    rank = record.fit.candidate.rank
    ranks_tried = record.outcome.plan.ranks
    was_given = ranks_tried is not None and len(ranks_tried) == 1
    remarks = []
    if record.outcome.curve is not None and not was_given:
        remarks.append("chosen")
    if record.rank_reached != rank:
        remarks.append(f"{record.rank_reached} reached")
    return f"{rank} ({', '.join(remarks)})" if remarks else str(rank)


def _share_explained(record: FitRecord) -> list[Fact]:
    label = "R-squared:" if record.likelihood.is_gaussian.all() else "Deviance explained:"
    if not record.has_covariates:
        return [(label, f"{goodness_of_fit.deviance_explained(record.fit):.3f}")]
    shares = goodness_of_fit.variance(record)["share"].fillna(0.0)
    return [
        (label, f"{shares['terms']:.3f} by terms"),
        ("", f"{shares['covariates']:.3f} by covariates"),
    ]


def _options(fit: Estimate) -> list[Fact]:
    """The penalty, and those of the other options that are in use."""
    candidate = fit.candidate
    method = choice.method_name(candidate)
    facts = []
    if choice.is_forward_list(candidate):
        facts.append(("Selection:", "forward"))
        method = "ridge" if candidate.ridge else "none"
    facts.append(("Penalty:", f"{method}, whitened" if candidate.whiten else method))
    if candidate.lam or not (candidate.ridge or method == "none"):
        facts.append(("Lambda:", number(candidate.lam)))
    if fit.response_ridges is not None:
        facts.append(
            ("Ridges:", f"{fit.response_ridges.min():.3g} to {fit.response_ridges.max():.3g}")
        )
    elif candidate.ridge:
        facts.append(("Ridge:", number(candidate.ridge)))
    if candidate.shrink:
        facts.append(("Shrink:", f"{candidate.shrink:g}"))
    if candidate.refit is not None:
        refit = str(candidate.refit)
        if candidate.ratio:
            refit += f" at {number(candidate.refit_lam)}"
        facts.append(("Refit:", refit))
    return facts


def _errors(outcome: Outcome) -> list[Fact]:
    """The fit's CV error or criterion, and how that compares with the null model's."""
    curve = outcome.curve
    entry = outcome.entry
    if curve is None or entry is None:
        return []
    label = "CV error:" if outcome.splits else f"{outcome.plan.select.upper()}:"
    error = number(curve.error[entry])
    if not np.isnan(curve.se[entry]):
        error += f" (SE {number(curve.se[entry], 2)})"
    facts = [(label, error)]
    if outcome.null_error > 0:
        facts.append(("Null CV error:", number(outcome.null_error)))
    rsquared = outcome.cv_rsquared
    if rsquared is not None:
        value = round(rsquared.value, 3) + 0.0  # no −0
        facts.append(("CV R-squared:", f"{value:.3f} (SE {rsquared.se:.3f})"))
    return facts


def _loss_name(record: FitRecord) -> str:
    if record.outcome.plan.settings.summed_rows:
        return "sum of squares"
    if not record.likelihood.has_units.all():
        return "mean deviance"
    return "Huber's" if record.likelihood.is_robust.any() else "mean squares"
