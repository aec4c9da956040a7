"""What tuning chose, and why, in words. An entry is a candidate's place in the curve."""

import numpy as np

from penrrr.core.candidate import Candidate, Refit
from penrrr.core.penalties import Forward
from penrrr.text import number
from penrrr.tuning import Curve, Outcome, Plan
from penrrr.tuning.curve import EXCLUDED, INTERPOLATING, UNPROVEN
from penrrr.tuning.plan import Auto


def penalty_label(penalty: Refit) -> str:
    """A penalty or a second stage as tables show it; "none" for None."""
    return str(penalty).lower()


def is_forward_list(candidate: Candidate) -> bool:
    """Whether it is a short list whose terms no penalty selected."""
    return candidate.is_short_list and candidate.lam == 0 and isinstance(candidate.penalty, Forward)


def method_name(candidate: Candidate) -> str:
    """The penalty's label; but at λ = 0 the penalty plays no part, and a ridge is just "ridge"."""
    if is_forward_list(candidate):
        return "short list"
    if candidate.ridge and candidate.is_dense:
        return "ridge per response" if candidate.per_response else "ridge"
    return penalty_label(candidate.penalty)


def list_name(candidate: Candidate, size: int) -> str:
    """As in "list of 10", or "lasso list of 10"."""
    if is_forward_list(candidate):
        return f"list of {size:,}"
    return f"{penalty_label(candidate.penalty)} list of {size:,}"


def selects_responses(plan: Plan) -> bool:
    """Whether any candidate may leave some responses without slopes."""
    return plan.responses != (0,)


def responses_kept(candidate: Candidate, q: int) -> int:
    """How many of the q responses a candidate gives slopes."""
    return q if candidate.n_responses == 0 else candidate.n_responses


def describe_folds(splits: int, repeats: int) -> str:
    """As in "5-fold CV, twice", for 10 splits that hold each row out two times."""
    if splits == 1:
        return "validation"
    if repeats < 2 or splits % repeats != 0:
        return f"{splits}-fold CV"
    how_often = "twice" if repeats == 2 else f"{repeats} times"
    return f"{splits // repeats}-fold CV, {how_often}"


def chosen_by(outcome: Outcome) -> str:
    """Who or what picked the fit, as in "BIC" or "10-fold CV, minimum"."""
    if outcome.rule is None:
        return "the user"
    if not outcome.splits:
        return outcome.rule.upper()
    folds = describe_folds(outcome.splits, outcome.repeats)
    if outcome.rule == "cv1se":
        return f"{folds}, one SE"
    auto = outcome.plan.auto
    if auto and not auto.selectors:  # the minimum need not win, and a note gives the rule
        return folds
    return f"{folds}, minimum"


def lowest_entry(curve: Curve) -> int:
    """The entry of least error that could have won, if "auto" did not favour simpler fits."""
    chosen = curve.choose("cv")
    errors = np.where(curve.eligibility < INTERPOLATING, curve.error, np.inf)
    lowest = int(errors.argmin())
    return lowest if curve.eligibility[lowest] == UNPROVEN else chosen


def notes_on_choice(outcome: Outcome, null_name: str) -> list[str]:
    """Whether the fit beats the null model, and how cross-validation chose it."""
    curve = outcome.curve
    entry = outcome.entry
    if curve is None or entry is None or not outcome.splits:
        return []
    notes = [_against_the_null(outcome, curve.error[entry], null_name)]
    if outcome.rule is not None:
        notes += _about_the_winner(outcome, curve, entry)
    return [note for note in notes if note]


def _against_the_null(outcome: Outcome, error: float, null_name: str) -> str:
    """A note unless the fit, whose CV error is `error`, clearly beats the null model."""
    rsquared = outcome.cv_rsquared
    if rsquared is not None:
        if rsquared.beats_null:
            return ""
        verb = "may be" if rsquared.value > rsquared.se else "is"
        return (
            f"This fit {verb} no better than {null_name} on held-out rows: its CV R-squared, which "
            "allows for the choice among candidates, is not clearly above 0."
        )
    if error >= outcome.null_error:
        return f"This fit is no better than {null_name} on held-out rows."
    cause = "One split cannot show" if outcome.splits == 1 else "This fit's file is too old to show"
    return (
        f"The CV error chose this fit, and so flatters it. {cause} by how much; "
        "cross_validate() can."
    )


def _about_the_winner(outcome: Outcome, curve: Curve, entry: int) -> list[str]:
    """What won under "auto", and the smallest model that did about as well."""
    best = curve.choose("cv")
    if outcome.rule == "cv1se" and entry != best:
        return [
            f"This is the smallest model within one SE of the best, {_describe(curve, best)}, "
            f"whose CV error is {number(curve.error[best])}."
        ]
    notes = []
    auto = outcome.plan.auto
    if auto and auto.selectors:
        notes.append(_about_the_list(curve, best, auto))
    elif auto:
        beats_null = outcome.cv_rsquared is not None and outcome.cv_rsquared.beats_null
        reason = _why_auto_chose(curve, best, beats_null)
        notes.append(f"penalty='auto' chose {_describe(curve, best)}. {reason}")
    if not np.isnan(curve.se[best]):
        smallest = curve.choose("cv1se")
        if _model_size(curve, smallest) != _model_size(curve, best):
            notes.append(_offer_of_smallest(curve, smallest))
    return notes


def _about_the_list(curve: Curve, chosen: int, auto: Auto) -> str:
    """What won where a short list was asked for. The dense ridge then could not."""
    among = ""
    if auto.most_terms is not None:
        among = f" with at most {_count_of_terms(auto.most_terms)}"
    note = f"The best fit{among} is {_describe(curve, chosen)}."
    ridge = curve.plain_ridge
    if ridge is None:
        return note
    error = number(curve.error[ridge])
    return f"{note} For reference, a plain ridge on all terms has CV error {error}."


def _why_auto_chose(curve: Curve, chosen: int, beats_null: bool) -> str:
    ridge = curve.plain_ridge
    lowest = lowest_entry(curve)
    reasons = []
    # A lead on the ridge is worth telling only if the fit predicts at all.
    if beats_null and ridge not in (None, chosen) and curve.eligibility[ridge] != EXCLUDED:
        error = number(curve.error[ridge])
        reasons.append(f"It beat the plain ridge's CV error, {error}, by more than a paired SE.")
    if lowest != chosen:
        simpler = "the ridge" if ridge == chosen else "a simpler one"
        reasons.append(
            f"Another fit reached {number(curve.error[lowest])}, but its lead on {simpler} is too "
            "small for its paired SE."
        )
    if not reasons:
        return "It had the lowest CV error."
    return " ".join(reasons)


def _model_size(curve: Curve, entry: int) -> tuple[int, int, int]:
    """An entry's rank, and its numbers of terms and of responses."""
    candidate = curve.candidates[entry]
    return candidate.rank, curve.n_selected[entry], candidate.n_responses


def _offer_of_smallest(curve: Curve, entry: int) -> str:
    candidate = curve.candidates[entry]
    facts = [f"rank {candidate.rank}"]
    if candidate.n_responses:
        facts.append(f"{candidate.n_responses:,} responses")
    facts.append(_count_of_terms(curve.n_selected[entry]))
    facts.append(f"CV error {number(curve.error[entry])}")
    return f"at(select='cv1se') gives the smallest model within one SE: {', '.join(facts)}."


def _describe(curve: Curve, entry: int) -> str:
    """As in "scad with 4 terms, at rank 2 (shrunk components)"."""
    candidate = curve.candidates[entry]
    terms = _count_of_terms(curve.n_selected[entry])
    if candidate.is_short_list and not curve.n_selected[entry]:
        return "the model without terms"
    if candidate.is_short_list:
        selector = "forward selection" if is_forward_list(candidate) else method_name(candidate)
        method = f"{_ridge_name(candidate)} on {terms} from {selector}"
    elif candidate.lam:
        method = f"{method_name(candidate)} with {terms}"
    else:
        method = f"{_ridge_name(candidate)} on all terms"
    extras = []
    if candidate.whiten:
        extras.append("whitened responses")
    if candidate.shrink:
        extras.append("shrunk components")
    description = f"{method}, at rank {candidate.rank}"
    if extras:
        description += f" ({', '.join(extras)})"
    return description


def _ridge_name(candidate: Candidate) -> str:
    if not candidate.ridge:
        return "an unpenalized fit"
    return "a ridge for each response" if candidate.per_response else "a ridge"


def _count_of_terms(count: int) -> str:
    return "1 term" if count == 1 else f"{count:,} terms"
