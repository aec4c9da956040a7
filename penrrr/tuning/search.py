"""The search over a plan's candidates, and the fit that it leads to."""

from dataclasses import replace
from functools import partial

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.data import Folds
from penrrr.core.estimate import Estimate, estimate
from penrrr.core.fitting.forward import forward_terms
from penrrr.core.fitting.path import Path
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Forward
from penrrr.core.problem import Problem
from penrrr.core.threads import Workers, workers
from penrrr.tuning import auto, lists
from penrrr.tuning.eligibility import judge
from penrrr.tuning.evaluations import as_curve
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.folds import count_repeats, independent_splits
from penrrr.tuning.integers import search_integer
from penrrr.tuning.optimism import SplitErrors
from penrrr.tuning.outcome import Outcome
from penrrr.tuning.plan import Plan
from penrrr.tuning.problems import Source, problems

_FIRST_RANK = 3  # at which the number of responses is first searched, if both are open


def tune(
    source: Source,
    folds: Folds | None,
    plan: Plan,
    n_jobs: int = 1,
    progress: bool | None = False,
    brief: bool = False,
) -> Outcome:
    """Choose among the plan's candidates on shared folds, and fit the choice to all the rows.

    `brief` is for callers who need only the fit, and leaves out the candidates that cannot win.
    """
    with workers(n_jobs, progress) as team:
        every = problems(source, folds, team)
        only = plan.only()
        if only is not None:
            return _fit(every, folds, plan, only, team)
        return _choose_and_fit(every, folds, plan, team, brief)


def _fit(
    every: list[Problem],
    folds: Folds | None,
    plan: Plan,
    candidate: Candidate,
    team: Workers,
    known: Path | None = None,
) -> Outcome:
    """The outcome of one candidate, as if nothing had been chosen."""
    whole, *splits = every

    def fit_and_order() -> tuple[Estimate, Array | None]:
        fit = estimate(whole, candidate, plan.settings, known)
        return fit, _order_of_lists(whole, plan, candidate)

    fit, order = team.run(fit_and_order)
    degenerate = np.zeros(len(fit.y_scale), bool)
    for split in splits:
        degenerate |= split.loss.degenerate
    return Outcome(
        fit,
        plan,
        folds,
        curve=None,
        degenerate_in_a_fold=degenerate,
        rule=None,
        splits=len(splits),
        order=order,
    )


def _order_of_lists(whole: Problem, plan: Plan, candidate: Candidate) -> Array | None:
    """The first terms of forward selection, where the fit or its search used that."""
    count = candidate.penalty.n_terms if isinstance(candidate.penalty, Forward) else None
    if plan.auto is not None and plan.given is None and plan.auto.lists_by_forward:
        count = max(lists.LONGEST, count or 0)
    return None if count is None else forward_terms(whole, plan.settings, count)


def _choose_and_fit(
    every: list[Problem], folds: Folds | None, plan: Plan, team: Workers, brief: bool
) -> Outcome:
    whole = every[0]
    independent = independent_splits(folds)
    evaluator = Evaluator(every, plan, team)
    if plan.auto is not None:
        auto.search(evaluator, independent, brief)
    if plan.pairs:
        _ListSearch(evaluator).run()
    curve, errors = as_curve(evaluator.found, whole.split.layout.n_groups, independent)
    if plan.auto is not None:
        curve = judge(curve, errors, independent, plan.auto)

    entry = curve.choose(plan.select)
    outcome = _fit(every, folds, plan, curve.candidates[entry], team, evaluator.best_path)
    outcome = replace(outcome, curve=curve.with_fit(entry, outcome.fit), rule=plan.select)
    if evaluator.criterion is not None:
        return replace(outcome, dispersions=evaluator.criterion.dispersions)
    return replace(
        outcome,
        repeats=1 if folds is None else count_repeats(folds),
        null_error=evaluator.null_error,
        split_errors=SplitErrors(errors, evaluator.null_errors, evaluator.weights),
    )


class _ListSearch:
    """Evaluates the listed candidates. An open rank and number of responses are searched in turn.

    A `count` is the number of responses that are kept. Both 0 and q stand for all of them.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.plan = evaluator.plan
        self.full_rank = evaluator.whole.full_rank
        self.q = len(evaluator.whole.loss.y_scale)
        self._errors: dict[tuple[int, int], float] = {}

    def run(self) -> None:
        if self.plan.responses is None:
            self._search_both()
        else:
            for count in self.plan.responses:
                self._best_rank(count, start=1)
        if self.plan.auto is None:
            self.evaluator.found.sort(key=lambda evaluations: evaluations.variants[0].rank)

    def _error(self, rank: int, count: int) -> float:
        """The lowest error of the candidates with this rank and count, evaluated once."""
        if count and self.plan.ranks is None:
            rank = min(rank, count)
        if count == self.q:
            count = 0
        if (rank, count) not in self._errors:
            found = self.evaluator.evaluate(self.plan.templates(rank, count))
            self._errors[rank, count] = min(evaluations.error.min() for evaluations in found)
        return self._errors[rank, count]

    def _best_rank(self, count: int, start: int) -> int:
        error = partial(self._error, count=count)
        if self.plan.ranks is not None:
            return min(self.plan.ranks, key=error)
        most = min(self.full_rank, count) if count else self.full_rank
        return search_integer(error, most, start)

    def _search_both(self) -> None:
        rank = min(_FIRST_RANK, self.full_rank) if self.plan.ranks is None else max(self.plan.ranks)
        count = 0
        while True:
            count = search_integer(partial(self._error, rank), self.q, count)
            best = self._best_rank(count, rank)
            if best == rank or self._error(best, count) >= self._error(rank, count):
                return
            rank = best
