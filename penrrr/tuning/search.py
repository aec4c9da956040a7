"""The search over a plan's candidates, and the fit that it leads to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from penrrr.core.data import Data, Folds
from penrrr.core.estimate import Estimate, estimate
from penrrr.core.kernels.jit import Array
from penrrr.core.moments import Moments
from penrrr.core.threads import workers
from penrrr.tuning import auto
from penrrr.tuning.curve import Curve
from penrrr.tuning.folds import independent_splits, problems
from penrrr.tuning.integers import search_integer
from penrrr.tuning.optimism import CVRSquared, SplitErrors, errors_of_choice, rsquared
from penrrr.tuning.plan import Plan
from penrrr.tuning.scorer import Scorer
from penrrr.tuning.scores import as_curve

Source = Data | Moments
_FIRST_RANK = 3  # at which the number of responses is first searched, if both are open


@dataclass(frozen=True)
class Outcome:
    """A fit, and how it was arrived at."""

    fit: Estimate
    plan: Plan
    folds: Folds | None
    curve: Curve | None  # None where nothing was chosen
    degenerate_in_a_fold: Array  # responses that lose all their variation there
    rule: str | None  # the `select` that picked the fit; None where the user did
    splits: int
    repeats: int = 1  # how often the splits hold each row out
    null_error: float = np.nan  # the held-out error without terms
    dispersions: Array | None = None  # of the responses, where a criterion was scaled by them
    split_errors: SplitErrors | None = None
    saved_rsquared: CVRSquared | None = None  # in their place, in a file without the rows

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

    @cached_property
    def cv_rsquared(self) -> CVRSquared | None:
        """The fit's held-out R², allowing for the choice; None where the splits cannot tell it.

        It is the lower of the fit's own and the search's. So a fit that the user picked from the
        curve is credited with no more than the search achieves.
        """
        errors, curve, entry = self.split_errors, self.curve, self.entry
        if errors is None or curve is None:
            return self.saved_rsquared
        if entry is None or self.splits < 2 or not self.null_error > 0:
            return None
        of_choice = errors_of_choice(errors, curve, self.repeats, self.rule or self.plan.select)
        both = errors.candidates[:, entry], of_choice
        return min(rsquared(each, errors, self.repeats) for each in both)


def tune(
    source: Source, folds: Folds | None, plan: Plan, n_jobs: int = 1, progress: bool | None = False
) -> Outcome:
    """Choose among the plan's candidates on shared folds, and fit the choice to all rows."""
    curve, chosen, independent = None, plan.only(), independent_splits(folds)
    with workers(n_jobs, progress) as team:
        whole, *splits = every = problems(source, folds, team)
        if chosen is None:
            scorer = Scorer(every, plan, team)
            if plan.auto:
                auto.search(scorer, independent)
            if plan.pairs:
                _search_lists(scorer)
            curve, errors = as_curve(scorer.found, len(whole.split.layout.widths), independent)
            curve = auto.demand_proof(curve, errors, independent) if plan.auto else curve
            chosen = curve.candidates[entry := curve.choose(plan.select)]
        fit = team.run(lambda: estimate(whole, chosen, plan.settings))
    degenerate = np.zeros(len(fit.y_scale), bool) | np.any([s.loss.degenerate for s in splits], 0)
    if curve is None:
        return Outcome(fit, plan, folds, None, degenerate, None, len(splits))
    curve = curve.with_fit(entry, fit)
    outcome = Outcome(fit, plan, folds, curve, degenerate, plan.select, len(splits))
    if scorer.criterion is not None:
        return replace(outcome, dispersions=scorer.criterion.dispersions)
    null = np.array([split.null_error() for split in splits])
    return replace(
        outcome,
        repeats=max(round(len(splits) / independent), 1),
        null_error=scorer.weights @ null,
        split_errors=SplitErrors(errors, null, scorer.weights),
    )


def _search_lists(scorer: Scorer) -> None:
    """Score the listed candidates. An open rank and number of responses are searched in turn."""
    plan, q = scorer.plan, len(scorer.whole.loss.y_scale)
    best: dict[tuple[int, int], float] = {}

    def score(rank: int, count: int) -> float:
        key = (rank if plan.ranks else min(rank, count or q)), count * (count < q)
        if key not in best:
            best[key] = min(each.score.min() for each in scorer.score(plan.templates(*key)))
        return best[key]

    def over(
        listed: tuple[int, ...] | None, at: Callable[[int], float], most: int, start: int
    ) -> int:
        return min(listed, key=at) if listed else search_integer(at, most, start)

    def best_rank(count: int, start: int) -> int:
        most = min(scorer.whole.full_rank, count or q)
        return over(plan.ranks, lambda rank: score(rank, count), most, start)

    if plan.responses:
        for count in plan.responses:
            best_rank(count, 1)
    else:
        rank, count = (plan.ranks or [min(_FIRST_RANK, scorer.whole.full_rank)])[-1], 0
        while True:
            count = search_integer(lambda count: score(rank, count), q, count)  # noqa: B023
            rank, before = best_rank(count, rank), rank
            if rank == before or score(rank, count) >= score(before, count):
                break
    if not plan.auto:
        scorer.found.sort(key=lambda scores: scores.variants[0][0])
