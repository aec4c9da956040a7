"""What tuning chose, and why, in words."""

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.text import number
from penrrr.tuning import Curve, Outcome
from penrrr.tuning.curve import ELIGIBLE, INTERPOLATING, UNPROVEN


def penalty_name(one: Candidate) -> str:
    """At λ = 0 the penalty plays no part, and the fit is a plain ridge."""
    return "ridge" if one.ridge and not one.lam else str(one.penalty).lower()


def scheme(splits: int, repeats: int) -> str:
    if splits == 1:
        return "validation"
    if repeats < 2 or splits % repeats:
        return f"{splits}-fold CV"
    return f"{splits // repeats}-fold CV, " + ("twice" if repeats == 2 else f"{repeats} times")


def chosen_by(outcome: Outcome) -> str:
    if outcome.rule is None:
        return "the user"
    if not outcome.splits:
        return outcome.rule.upper()
    # Under "auto" the minimum need not win, and a note gives the rule.
    rule = ", one SE" if outcome.rule == "cv1se" else "" if outcome.plan.auto else ", minimum"
    return scheme(outcome.splits, outcome.repeats) + rule


def lowest(curve: Curve) -> int:
    """The entry of least score that could have won, had simpler fits no head start."""
    chosen, free = (
        curve.choose("cv"),
        np.where(curve.eligibility < INTERPOLATING, curve.error, np.inf),
    )
    least = int(free.argmin())
    return least if curve.eligibility[least] == UNPROVEN else chosen


def _described(curve: Curve, entry: int) -> str:
    one, name = curve.candidates[entry], penalty_name(curve.candidates[entry])
    dense = f"{'a ridge' if one.ridge else 'an unpenalized fit'} on all terms"
    what = f"{name} with {_terms(curve, entry)}" if one.lam else dense
    extras = ["whitened responses"] * one.whiten + ["shrunk components"] * bool(one.shrink)
    return f"{what}, at rank {one.rank}" + f" ({', '.join(extras)})" * bool(extras)


def _terms(curve: Curve, entry: int) -> str:
    return f"{curve.n_selected[entry]:,} term" + "s" * int(curve.n_selected[entry] != 1)


def plain_ridge(curve: Curve) -> int | None:
    """The entry that "auto" makes the others beat: the ridge that is least shrunk and cut."""
    ridges = [
        (one.shrink, -one.rank, curve.error[i], i)
        for i, one in enumerate(curve.candidates)
        if not one.lam and curve.eligibility[i] == ELIGIBLE
    ]
    return min(ridges)[-1] if ridges else None


def _why(curve: Curve, chosen: int, predicts: bool) -> str:
    """A lead on the ridge is worth telling only if the fit `predicts` at all."""
    ridge, least, said = plain_ridge(curve), lowest(curve), []
    if predicts and ridge not in (None, chosen):
        error = number(curve.error[ridge])
        said.append(f"It beat the plain ridge's CV error, {error}, by more than a paired SE.")
    if least != chosen:
        said.append(
            f"Another fit reached {number(curve.error[least])}, but its lead on "
            f"{'the ridge' if ridge == chosen else 'a simpler one'} is too small for its paired SE."
        )
    return " ".join(said) or "It had the lowest CV error."


def _worth(outcome: Outcome, null: str) -> list[str]:
    """What the held-out errors show of the fit, against the `null` model."""
    curve, entry, rsquared = outcome.curve, outcome.entry, outcome.cv_rsquared
    if curve is None or entry is None or not outcome.splits:
        return []
    if rsquared is not None:
        if rsquared.beats_null:
            return []
        verb = "may be" if rsquared.value > rsquared.se else "is"
        return [
            f"This fit {verb} no better than {null} on held-out rows: its CV R-squared, which "
            "allows for the choice among candidates, is not clearly above 0."
        ]
    if curve.error[entry] >= outcome.null_error:
        return [f"This fit is no better than {null} on held-out rows."]
    cause = "One split cannot show" if outcome.splits == 1 else "This fit's file is too old to show"
    return [
        f"The CV error chose this fit, and so flatters it. {cause} by how much; "
        "cross_validate() can."
    ]


def explain(outcome: Outcome, null: str) -> list[str]:
    """Whether the fit beats the `null` model, and how it was chosen."""
    return _worth(outcome, null) + _winner(outcome)


def _winner(outcome: Outcome) -> list[str]:
    """What won under "auto", and the smallest model that did about as well."""
    curve, entry = outcome.curve, outcome.entry
    if curve is None or entry is None or outcome.rule is None or not outcome.splits:
        return []
    best, said = curve.choose("cv"), []
    if outcome.rule == "cv1se" and entry != best:
        return [
            f"This is the smallest model within one SE of the best, {_described(curve, best)}, "
            f"whose CV error is {number(curve.error[best])}."
        ]
    if outcome.plan.auto:
        predicts = outcome.cv_rsquared is not None and outcome.cv_rsquared.beats_null
        why = _why(curve, best, predicts)
        said.append(f"penalty='auto' chose {_described(curve, best)}. {why}")
    if np.isnan(curve.se[best]):
        return said
    small = curve.choose("cv1se")
    sizes = [
        (curve.candidates[i].rank, curve.n_selected[i], curve.candidates[i].n_responses)
        for i in (small, best)
    ]
    if sizes[0] != sizes[1]:
        rank, _, kept = sizes[0]
        said.append(
            f"at(select='cv1se') gives the smallest model within one SE: rank {rank}, "
            + f"{kept:,} responses, " * bool(kept)
            + f"{_terms(curve, small)}, CV error {number(curve.error[small])}."
        )
    return said
