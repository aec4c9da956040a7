"""Other fits near a tuned one, with no new cross-validation."""

from dataclasses import replace

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.estimate import estimate
from penrrr.core.fitting import stages
from penrrr.core.penalties import Penalty
from penrrr.core.threads import workers
from penrrr.errors import InputError
from penrrr.text import listing
from penrrr.tuning.curve import Curve
from penrrr.tuning.folds import problems
from penrrr.tuning.scorer import Scorer
from penrrr.tuning.scores import as_curve
from penrrr.tuning.search import Outcome, Source

_TRACE = 30  # values of λ on the path to a fit that was given
_TRACE_DEPTH = 1e-2  # how far below λ_max that runs, before a fit at λ = 0


def _move(source: Source, outcome: Outcome, to: Candidate, rule: str | None) -> Outcome:
    with workers(1, None) as team:
        whole = problems(source, None, team)[0]
        fit = team.run(lambda: estimate(whole, to, outcome.plan.settings))
    moved = replace(outcome, fit=fit, rule=rule)
    if moved.curve is None or (entry := moved.entry) is None:
        return moved
    return replace(moved, curve=moved.curve.with_fit(entry, fit))


def choose_again(source: Source, outcome: Outcome, select: str) -> Outcome:
    """Apply another rule to the same scores."""
    rules = ("cv", "cv1se") if outcome.splits else (outcome.plan.select,)
    if outcome.curve is None or select not in rules:
        raise InputError(f"This fit has no scores for select={select!r}. Fit again with it.")
    return _move(source, outcome, outcome.curve.candidates[outcome.curve.choose(select)], select)


def move_to_rank(source: Source, outcome: Outcome, rank: int) -> Outcome:
    """The best candidate of this rank, by the rule that chose the fit."""
    curve, here = outcome.curve, outcome.fit.candidate
    tried = sorted({one.rank for one in (curve.candidates if curve else [here])})
    if rank not in tried:
        raise InputError(
            f"rank={rank} was not tried; these were: {listing(tried, 20)}. Fit again with it."
        )
    if curve is None or (rank == here.rank and outcome.rule):
        return outcome
    entry = curve.choose(outcome.rule or outcome.plan.select, rank)
    return _move(source, outcome, curve.candidates[entry], None)


def move_to_lam(source: Source, outcome: Outcome, lam: float) -> Outcome:
    return _move(source, outcome, replace(outcome.fit.candidate, lam=lam), None)


def move_to_size(source: Source, outcome: Outcome, size: int) -> Outcome:
    """A fit on the same path with `size` groups, or with the most below that which λ can give."""
    curve, here, settings = outcome.curve, outcome.fit.candidate, outcome.plan.settings
    lam = here.lam
    if curve is not None and len(line := curve.along(here)):
        nearest = np.lexsort([curve.error[line], np.abs(curve.n_selected[line] - size)])[0]
        lam = curve.candidates[line[nearest]].lam or lam
    drops = any(isinstance(one, Penalty) and one.selects for one in (here.penalty, here.refit))
    kept = 0 if drops else len(outcome.fit.importance)
    if size < (
        least := kept
        or (0 if settings.penalty_factors is None else np.sum(settings.penalty_factors == 0))
    ):
        raise InputError(f"n_selected must be at least {least}: so many terms are never dropped.")
    low, high, best = 0.0, np.inf, None
    with workers(1, None) as team:
        whole = problems(source, None, team)[0]
        lam = lam or float(whole.null_squares.max()) ** 0.5 or 1.0
        while high > low * (1 + 1e-6) and (best is None or lam > 1e-9 * best.candidate.lam):
            fit = team.run(lambda: estimate(whole, replace(here, lam=lam), settings))  # noqa: B023
            count = np.count_nonzero(fit.importance)
            if count <= size and (best is None or count > np.count_nonzero(best.importance)):
                best = fit
            if count == size:
                break
            low, high = (lam, high) if count > size else (low, lam)
            lam = 2 * low if high == np.inf else np.sqrt(low * high) if low else high / 2
    assert best is not None
    return replace(outcome, fit=best, rule=None)


def trace(source: Source, outcome: Outcome) -> Curve:
    """The path from λ_max to a fit that lies on none of the curve's."""
    one, settings = outcome.fit.candidate, outcome.plan.settings
    assert one.penalty is not None
    with workers(1, None) as team:
        every = problems(source, None, team)
        level = np.array(stages.path_of(every[0], one, settings).lam_max)
        top = float(settings.from_lasso_lam(one.penalty, level))
        lams = np.geomspace(max(top, 1.1 * one.lam), one.lam or _TRACE_DEPTH * top, _TRACE).tolist()
        plan = replace(outcome.plan, select="cv", lams=(*lams, *[0.0] * (one.lam == 0)))
        found = Scorer(every, plan, team).score([one])
    return as_curve(found, len(outcome.fit.importance), 1)[0]
