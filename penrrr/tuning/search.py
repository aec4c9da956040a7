"""The search over ranks, penalties, ridges and λ, and the fit that it leads to."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from penrrr.core.control import Workers, workers
from penrrr.core.data import Data, Folds
from penrrr.core.estimate import Candidate, Fit, estimate
from penrrr.core.kernels.jit import Array
from penrrr.core.likelihood import LikelihoodProblem
from penrrr.core.moments import Moments
from penrrr.core.path import leader
from penrrr.core.penalties import Penalty
from penrrr.core.problem import Problem
from penrrr.errors import InputError
from penrrr.tuning.curve import Curve
from penrrr.tuning.folds import problems
from penrrr.tuning.plan import Plan
from penrrr.tuning.track import Line, Track

Source = Data | Moments
_PATIENCE = 2  # ranks tried beyond the best one


@dataclass(frozen=True)
class Outcome:
    """A fit, and how it was arrived at."""

    fit: Fit
    plan: Plan
    folds: Folds | None
    curve: Curve | None  # None where nothing was chosen
    thin: Array  # responses that lose all their variation in some fold
    rule: str | None  # the `select` that picked the fit; None where the user did
    splits: int

    @property
    def recipe(self) -> Plan:
        """The plan that would arrive at this fit again."""
        if self.rule is not None:
            return replace(self.plan, select=self.rule)
        return replace(self.plan, given=self.fit.candidate)

    @property
    def entry(self) -> int | None:
        """The fit's place in the curve."""
        candidates = self.curve.candidates if self.curve else ()
        return candidates.index(self.fit.candidate) if self.fit.candidate in candidates else None


def tune(
    source: Source, folds: Folds | None, plan: Plan, n_jobs: int = 1, progress: bool | None = False
) -> Outcome:
    """Choose among the plan's candidates on shared folds, and fit the choice to all rows."""
    with workers(n_jobs, progress) as team:
        whole, splits = problems(source, folds, team)
        only = plan.only()
        curve = None if only else _curve(_search([whole, *splits], plan, team))
        chosen = only or curve.candidates[(entry := curve.choose(plan.select))]  # type: ignore[union-attr]
        fit = team.run(lambda: estimate(whole, chosen, plan.settings))
    if curve is not None:
        curve.n_selected[entry] = np.count_nonzero(fit.importance)
    thin = np.zeros(whole.q, bool)
    for split in splits:
        if isinstance(split, LikelihoodProblem):
            thin |= split.degenerate
    return Outcome(fit, plan, folds, curve, thin, plan.select if curve else None, len(splits))


def _move(source: Source, outcome: Outcome, to: Candidate, rule: str | None) -> Outcome:
    with workers(1, None) as team:
        whole = problems(source, None, team)[0]
        fit = team.run(lambda: estimate(whole, to, outcome.plan.settings))
    return replace(outcome, fit=fit, rule=rule)


def choose_again(source: Source, outcome: Outcome, select: str) -> Outcome:
    """Apply another rule to the same scores."""
    rules = ("cv", "cv1se") if outcome.splits else (outcome.plan.select,)
    if outcome.curve is None or select not in rules:
        raise InputError(f"This fit has no scores for select={select!r}. Fit again with it.")
    return _move(source, outcome, outcome.curve.candidates[outcome.curve.choose(select)], select)


def move_to_lam(source: Source, outcome: Outcome, lam: float) -> Outcome:
    return _move(source, outcome, replace(outcome.fit.candidate, lam=lam), None)


def move_to_size(source: Source, outcome: Outcome, size: int) -> Outcome:
    """A fit on the same path with `size` groups, or with the most below that which λ can give."""
    curve, here, settings = outcome.curve, outcome.fit.candidate, outcome.plan.settings
    lam = here.lam
    if curve is not None and len(line := curve.along(here)):
        nearest = np.lexsort([curve.score[line], np.abs(curve.n_selected[line] - size)])[0]
        lam = curve.candidates[line[nearest]].lam or lam
    drops = any(isinstance(one, Penalty) and one.power <= 1 for one in (here.penalty, here.refit))
    kept = 0 if drops else len(outcome.fit.importance)
    if size < (least := kept or (0 if settings.factors is None else np.sum(settings.factors == 0))):
        raise InputError(f"n_selected must be at least {least}: so many terms are never dropped.")
    low, high, best = 0.0, np.inf, None
    with workers(1, None) as team:
        whole = problems(source, None, team)[0]
        lam = lam or float(whole.strength.max()) or 1.0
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
    """The path from λ_max to a fit whose λ was given and not chosen."""
    one = outcome.fit.candidate
    assert one.penalty is not None
    plan = replace(outcome.plan, select="cv")
    line = Line(one.rank, one.penalty, one.ridge, one.refit, one.ratio)
    with workers(1, None) as team:
        whole = problems(source, None, team)[0]
        top = float(
            plan.settings.lam(one.penalty, np.array(Track([whole], [line], plan).path(0).top))
        )
        lams = np.geomspace(max(top, 1.1 * one.lam), one.lam or 1e-3 * top, 30)
        Track([whole], [line], replace(plan, lams=tuple(lams))).run(team)
    return _curve([line])


def _search(every: list[Problem], plan: Plan, team: Workers) -> list[Line]:
    # Penalties with one leader and ridge share a path, unless a given λ means different levels.
    shared: dict[object, list[tuple[Penalty | None, float]]] = defaultdict(list)
    for penalty, ridge in plan.pairs:
        key = penalty and (leader(penalty), plan.lams and plan.settings.units(penalty))
        shared[key, ridge].append((penalty, ridge))
    lines: list[Line] = []
    best: dict[int, float] = {}

    def try_rank(rank: int) -> None:
        new = []
        for pairs in shared.values():
            track = [Line(rank, p, ridge, *stage) for p, ridge in pairs for stage in plan.stages(p)]
            Track(every, track, plan).run(team)
            new += track
        lines.extend(new)
        best[rank] = min(line.score.min() for line in new)

    whole = every[0]
    most = max(1, min(whole.free_responses, whole.layout.starts[-1], whole.n - whole.u_rank))
    for rank in plan.ranks or [1]:
        try_rank(rank)
    while plan.ranks is None and (following := _next_rank(best, most)):
        try_rank(following)
    return sorted(lines, key=lambda line: line.rank)


def _next_rank(best: dict[int, float], most: int) -> int | None:
    """Climb in growing steps until the score stops falling, then close in on the best rank."""
    tried, lowest = sorted(best), min(best.values())
    at = next(i for i, r in enumerate(tried) if best[r] <= lowest + 1e-6 * abs(lowest))
    if len(tried) - 1 - at < _PATIENCE and tried[-1] < most:
        return min(tried[-1] + max(1, tried[-1] // 3), most)
    for neighbour in tried[max(at - 1, 0) : at + 2]:
        if abs(neighbour - tried[at]) > 1:
            return int(neighbour + tried[at]) // 2
    return None


def _curve(lines: list[Line]) -> Curve:
    errors = np.hstack([line.errors for line in lines])
    K = len(errors)
    return Curve(
        tuple(candidate for line in lines for candidate in line.candidates()),
        score=np.concatenate([line.score for line in lines]),
        se=errors.std(axis=0, ddof=1) / np.sqrt(K) if K > 1 else np.full(errors.shape[1], np.nan),
        n_selected=np.concatenate([line.n_selected for line in lines]).astype(np.int64),
        converged=np.concatenate([line.converged for line in lines]),
        importance=sparse.vstack([line.importance for line in lines], "csr"),
    )
