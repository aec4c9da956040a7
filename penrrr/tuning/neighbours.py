"""Other fits near a tuned one, with no new cross-validation."""

from dataclasses import replace
from functools import partial

import numpy as np

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.estimate import Estimate, estimate
from penrrr.core.fitting import stages
from penrrr.core.penalties import Penalty
from penrrr.core.problem import Problem
from penrrr.core.threads import Workers, workers
from penrrr.errors import InputError
from penrrr.text import listing
from penrrr.tuning.curve import Curve
from penrrr.tuning.evaluations import as_curve
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.outcome import Outcome
from penrrr.tuning.problems import Source, problems

_PATH_POINTS = 30  # values of λ on the path to a fit that was given
_PATH_DEPTH = 1e-2  # how far below λ_max that runs, before a fit at λ = 0
# The search for a number of terms ends when its two λ are this close, as a share; or when λ has
# fallen so far since a term last entered.
_CLOSE = 1e-6
_FAR_BELOW = 1e-9


def _move(source: Source, outcome: Outcome, to: Candidate, rule: str | None) -> Outcome:
    """The outcome with another candidate as its fit, which `rule` picked."""
    with workers(1, None) as team:
        (whole,) = problems(source, None, team)
        fit = team.run(lambda: estimate(whole, to, outcome.plan.settings))
    moved = replace(outcome, fit=fit, rule=rule)
    entry = moved.entry
    if moved.curve is None or entry is None:
        return moved
    return replace(moved, curve=moved.curve.with_fit(entry, fit))


def choose_again(source: Source, outcome: Outcome, select: str) -> Outcome:
    """Apply another rule to the same errors."""
    curve = outcome.curve
    rules = ("cv", "cv1se") if outcome.splits else (outcome.plan.select,)
    if curve is None or select not in rules:
        raise InputError(f"This fit has no scores for select={select!r}. Fit again with it.")
    return _move(source, outcome, curve.candidates[curve.choose(select)], select)


def move_to_rank(source: Source, outcome: Outcome, rank: int) -> Outcome:
    """The best candidate of this rank, by the rule that chose the fit."""
    curve = outcome.curve
    current = outcome.fit.candidate
    candidates = [current] if curve is None else curve.candidates
    tried = sorted({candidate.rank for candidate in candidates})
    if rank not in tried:
        raise InputError(
            f"rank={rank} was not tried; these were: {listing(tried, 20)}. Fit again with it."
        )
    if curve is None or (rank == current.rank and outcome.rule is not None):
        return outcome
    entry = curve.choose(outcome.recipe.select, rank)
    return _move(source, outcome, curve.candidates[entry], None)


def move_to_lam(source: Source, outcome: Outcome, lam: float) -> Outcome:
    return _move(source, outcome, replace(outcome.fit.candidate, lam=lam), None)


def move_to_size(source: Source, outcome: Outcome, size: int) -> Outcome:
    """A fit on the same path with `size` terms, or with the most below that which λ can give."""
    least = _never_dropped(outcome)
    if size < least:
        raise InputError(f"n_selected must be at least {least}: so many terms are never dropped.")
    with workers(1, None) as team:
        (whole,) = problems(source, None, team)
        start = replace(outcome.fit.candidate, lam=_first_lam(whole, outcome, size))
        fit = _bisect_lam(whole, start, outcome.plan.settings, size, team)
    return replace(outcome, fit=fit, rule=None)


def _never_dropped(outcome: Outcome) -> int:
    """The number of terms that stay at any λ."""
    candidate = outcome.fit.candidate
    penalties = candidate.penalty, candidate.refit
    if not any(isinstance(penalty, Penalty) and penalty.selects for penalty in penalties):
        return len(outcome.fit.importance)
    penalty_factors = outcome.plan.settings.penalty_factors
    return 0 if penalty_factors is None else int(np.sum(penalty_factors == 0))


def _first_lam(whole: Problem, outcome: Outcome, size: int) -> float:
    """A positive λ from which to search: that of the curve's nearest size, if there is one."""
    curve = outcome.curve
    guesses = [outcome.fit.candidate.lam]
    if curve is not None:
        entries = curve.along(outcome.fit.candidate)
        if len(entries):
            distances = np.abs(curve.n_selected[entries] - size)
            nearest = entries[np.lexsort([curve.error[entries], distances])[0]]
            guesses.insert(0, curve.candidates[nearest].lam)
    for lam in guesses:
        if lam > 0:
            return lam
    largest_gradient = float(whole.null_squares.max()) ** 0.5
    return largest_gradient if largest_gradient > 0 else 1.0


def _bisect_lam(
    whole: Problem, start: Candidate, settings: Settings, size: int, team: Workers
) -> Estimate:
    """The fit with the most terms up to `size`, by bisection on the logarithm of λ."""
    too_low, too_high = 0.0, np.inf
    lam = start.lam
    best, best_count = None, -1
    while too_high > too_low * (1 + _CLOSE):
        fit = team.run(partial(estimate, whole, replace(start, lam=lam), settings))
        count = np.count_nonzero(fit.importance)
        if count == size:
            return fit
        if count > size:
            too_low = lam
        else:
            too_high = lam
            if count > best_count:
                best, best_count = fit, int(count)

        if too_high == np.inf:
            lam = 2 * too_low
        elif too_low == 0:
            lam = too_high / 2
        else:
            lam = np.sqrt(too_low * too_high)
        if best is not None and lam <= _FAR_BELOW * best.candidate.lam:
            break
    assert best is not None
    return best


def trace(source: Source, outcome: Outcome) -> Curve:
    """The path from λ_max to a fit that lies on none of the curve's paths."""
    candidate = outcome.fit.candidate
    settings = outcome.plan.settings
    assert candidate.penalty is not None
    with workers(1, None) as team:
        (whole,) = problems(source, None, team)
        lasso_lam_max = np.array(stages.path_of(whole, candidate, settings).lam_max)
        lam_max = float(settings.from_lasso_lam(candidate.penalty, lasso_lam_max))
        if candidate.lam > 0:
            top = max(lam_max, 1.1 * candidate.lam)  # so that the path has some length
            lams = np.geomspace(top, candidate.lam, _PATH_POINTS).tolist()
        else:
            lams = [*np.geomspace(lam_max, _PATH_DEPTH * lam_max, _PATH_POINTS).tolist(), 0.0]
        plan = replace(outcome.plan, select="cv", lams=tuple(lams))
        found = Evaluator([whole], plan, team).evaluate([candidate])
    curve, _ = as_curve(found, len(outcome.fit.importance), independent=1)
    return curve
