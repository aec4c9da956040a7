"""Other fits near a tuned one. Only a short list of a new size takes new cross-validation."""

from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.estimate import Estimate, estimate
from penrrr.core.fitting import stages
from penrrr.core.fitting.forward import never_dropped
from penrrr.core.penalties import Forward, Penalty
from penrrr.core.problem import Problem
from penrrr.core.threads import workers
from penrrr.errors import InputError
from penrrr.text import listing
from penrrr.tuning import lists
from penrrr.tuning.curve import EXCLUDED, Curve
from penrrr.tuning.eligibility import judge
from penrrr.tuning.evaluations import as_curve, grouped
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.folds import independent_splits
from penrrr.tuning.outcome import Outcome
from penrrr.tuning.problems import Source, problems
from penrrr.tuning.search import tune

_PATH_POINTS = 30  # values of λ on the path to a fit that was given
_PATH_DEPTH = 1e-2  # how far below λ_max that runs, before a fit at λ = 0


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
    candidates = [current]
    if curve is not None:
        candidates = list(compress(curve.candidates, curve.eligibility != EXCLUDED))
    tried = sorted({candidate.rank for candidate in candidates})
    if rank not in tried:
        raise InputError(
            f"rank={rank} was not tried; these were: {listing(tried, 20)}. Fit again with it."
        )
    if curve is None or (rank == current.rank and outcome.rule is not None):
        return outcome
    entry = curve.choose(outcome.recipe.select, rank)
    return _move(source, outcome, curve.candidates[entry], None)


def on_path(outcome: Outcome) -> Candidate:
    """The fit's candidate as its path has it. Terms are selected under one ridge: the least."""
    fit = outcome.fit
    if fit.response_ridges is None:
        return fit.candidate
    return replace(fit.candidate, per_response=False, ridge=float(fit.response_ridges.min()))


def move_to_lam(source: Source, outcome: Outcome, lam: float) -> Outcome:
    candidate = on_path(outcome) if lam > 0 else outcome.fit.candidate
    return _move(source, outcome, replace(candidate, lam=lam), None)


def move_to_size(source: Source, outcome: Outcome, size: int) -> Outcome:
    """The best short list of at most `size` terms; or after a named penalty, a point of its path.

    That has `size` terms, or the most below it which λ can give.
    """
    settings = outcome.plan.settings
    if outcome.plan.auto is not None:
        lists.check_size(size, never_dropped(settings))
        return _best_list(source, outcome, size)
    lists.check_size(size, _never_dropped(outcome))
    with workers(1, None) as team:
        (whole,) = problems(source, None, team)

        @lru_cache(1)
        def fit_at(lam: float) -> Estimate:
            candidate = replace(on_path(outcome), lam=lam)
            return team.run(partial(estimate, whole, candidate, settings))

        def count(lam: float) -> int:
            return int(np.count_nonzero(fit_at(lam).importance))

        fit = fit_at(lists.lam_for_size(count, _first_lam(whole, outcome, size), size))
    return replace(outcome, fit=fit, rule=None)


def _best_list(source: Source, outcome: Outcome, size: int) -> Outcome:
    """What the same call with ``n_selected=size`` returns."""
    before = outcome.plan.auto
    plan = replace(outcome.plan, lams=None).with_most_terms(size)
    assert before is not None and plan.auto is not None
    curve = outcome.curve
    wanted = Forward(size)
    is_scored = curve is not None and any(one.penalty == wanted for one in curve.candidates)
    auto = plan.auto
    if size >= len(outcome.fit.importance) and auto.lists_by_forward and not auto.refit_given:
        auto = replace(auto, selectors=(), most_terms=None)  # every fit is short enough
        plan = replace(plan, auto=auto)
        is_scored = not before.selectors

    errors = outcome.split_errors
    folds = outcome.folds
    if curve is None or errors is None or not (is_scored and auto.lists_by_forward):
        return tune(source, folds, plan, progress=None)
    curve = judge(curve, errors.candidates, independent_splits(folds), auto)
    limited = replace(outcome, plan=plan, curve=curve)
    return _move(source, limited, curve.candidates[curve.choose(plan.select)], plan.select)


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


def trace(source: Source, outcome: Outcome) -> Curve:
    """The path from λ_max to a fit that lies on none of the curve's paths."""
    candidate = on_path(outcome)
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
        evaluator = Evaluator([whole], plan, team)
        if candidate.refit == "ridge":
            found = grouped([replace(candidate, lam=lam) for lam in lams], whole.full_rank)
            for evaluations in found:
                evaluator.add_ridge(evaluations)
        else:
            found = evaluator.evaluate([replace(candidate, lam=0.0)])
    curve, _ = as_curve(found, len(outcome.fit.importance), independent=1)
    return curve
