"""Candidates solved in step on all the rows and in every fold, until their grid ends."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penrrr.core.candidate import WEAK_RIDGE, Candidate
from penrrr.core.fitting import stages
from penrrr.core.fitting.convex import ConvexPath, is_convex
from penrrr.core.fitting.path import Path, Start, starting_penalty
from penrrr.core.fitting.ridges import RidgeProblem
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.penalties import Penalty
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.core.threads import Workers
from penrrr.tuning import grid
from penrrr.tuning.budget import Budget
from penrrr.tuning.criteria import CRITERIA, NEARLY_ALL, Criterion
from penrrr.tuning.evaluations import Assessment, Evaluations, grouped, join, lowest_error
from penrrr.tuning.plan import Plan

_WHOLE = 0  # the place of the problem on all the rows; the folds' problems follow it


class _Answer(NamedTuple):
    """What one problem gives for some candidates, at some λ or ridges."""

    assessments: list[Assessment]  # one for each candidate
    lasso_error: float = np.inf  # of the last fit's start, where that guides the grid


#: For each candidate, the L × S ranks that all the rows gave; or None where no rank is open.
_Ranks = list[Array] | None


class Evaluator:
    """Finds the errors of candidates, and collects them in `found`.

    `problems` has the problem on all the rows, and then that of each split.
    """

    def __init__(self, problems: list[Problem], plan: Plan, team: Workers) -> None:
        self.problems = problems
        self.whole, *folds = problems
        self.plan = plan
        self.team = team
        weights = np.array([fold.loss.test_weight for fold in folds]) if folds else np.ones(1)
        #: Each split's share of the held-out cells.
        self.weights = weights / weights.sum()
        self.found: list[Evaluations] = []
        #: The path on all the rows that has led to the lowest error, for the chosen fit to use.
        self.best_path: Path | None = None
        self._best_error = np.inf
        self.criterion: Criterion | None = None
        if plan.select in CRITERIA:
            self.criterion = team.run(lambda: Criterion.of(plan.select, self.whole))

    @cached_property
    def null_errors(self) -> Array:
        """Each split's held-out error without terms."""
        return np.array([fold.null_error() for fold in self.problems[1:]])

    @property
    def null_error(self) -> float:
        return float(self.weights @ self.null_errors)

    def evaluate(self, templates: list[Candidate]) -> list[Evaluations]:
        """Evaluate these candidates at the plan's λ, or on the default grid."""
        lams = self.plan.lams
        new = []
        for together in self.sharing_starts(templates):
            has_penalty = together[0].solved.penalty is not None
            if has_penalty and (lams is None or max(lams) > 0):
                self.follow(together)
            if not has_penalty or (lams is not None and min(lams) == 0):
                for evaluations in together:
                    self.add_ridge(evaluations)
            new += together
        self.found += new
        return new

    def sharing_starts(self, templates: list[Candidate]) -> list[list[Evaluations]]:
        """Empty evaluations for these candidates, in lists that can share a path."""
        by_path = defaultdict(list)
        for evaluations in grouped(templates, self.whole.full_rank):
            by_path[self._path_key(evaluations.solved)].append(evaluations)
        return list(by_path.values())

    def _path_key(self, candidate: Candidate) -> tuple[object, ...]:
        key = candidate.rank, candidate.ridge, candidate.whiten, candidate.n_responses
        if candidate.penalty is None:
            return key
        start = starting_penalty(candidate.penalty)
        if self.plan.lams is None:
            return *key, start
        # A given λ must be at the same place on the path for all who share that.
        return *key, start, self.plan.settings.loss_multiplier(candidate.penalty)

    def ridge_problems(self, candidate: Candidate, exact: bool) -> list[RidgeProblem]:
        """Each problem, made ready for this candidate's ridges."""
        settings = self.plan.settings
        return self.team.each(
            lambda problem: RidgeProblem(problem, candidate, settings, exact), self.problems
        )

    def add_ridge(self, evaluations: Evaluations) -> None:
        """Add the fit that is `evaluations.solved` itself, whose last stage is a ridge."""
        ridge = evaluations.solved.ridge
        prepared = self.ridge_problems(evaluations.solved, exact=ridge == 0)
        self.add_ridges(evaluations, prepared, np.array([ridge]), with_importances=True)

    def add_ridges(
        self,
        evaluations: Evaluations,
        prepared: list[RidgeProblem],
        ridges: Array,
        with_importances: bool = False,
    ) -> None:
        """Add the fits with these ridges."""

        def assess(i: int, ranks: _Ranks) -> _Answer:
            problem, fits = prepared[i].solve(ridges)
            if i != _WHOLE:
                return _Answer([evaluations.in_fold(problem, fits, ranks[0] if ranks else None)])
            interpolates = self._interpolates(ridges, len(fits.working_set.columns))
            assessment = evaluations.on_all_rows(
                problem, fits, self.criterion, interpolates, with_importances
            )
            return _Answer([assessment])

        answers = self._on_each_problem(assess, [evaluations])
        parts = [answer.assessments[0] for answer in answers]
        evaluations.extend(evaluations.solved.lam, ridges, parts, self.weights)

    def follow(
        self,
        together: list[Evaluations],
        density: float = 1.0,
        budget: Budget | None = None,
    ) -> None:
        """Evaluate candidates that share a path, at the plan's λ or on the default grid.

        `density` is the share of the usual number of λ that the grid has.
        """
        paths = _Paths(self.problems, [each.solved for each in together], self.plan)
        if self.plan.lams is None:
            self._follow_grid(paths, together, density, budget)
        else:
            lams = np.array([lam for lam in self.plan.lams if lam > 0])
            lasso_lams = self.plan.settings.to_lasso_lam(_penalty(together[0]), lams)
            own_lams = [lams] * len(together)
            self._advance(paths, together, lasso_lams, own_lams, guided=False, is_last=True)
        error = lowest_error(together)
        if error < self._best_error:
            self._best_error = error
            path = paths[_WHOLE]
            self.best_path = path if isinstance(path, Path) else None

    def _follow_grid(
        self, paths: "_Paths", together: list[Evaluations], density: float, budget: Budget | None
    ) -> None:
        settings = self.plan.settings
        per_decade = max(round(density * settings.control.per_decade), 1)
        lam_max = self.team.run(lambda: paths[_WHOLE].lam_max)
        lasso_errors = []
        batches = deque(grid.batches(self.whole, lam_max, per_decade))
        largest = min(self.whole.predictors.grouping.n_groups, self.whole.split.n)
        is_tight = budget is not None and not budget.affords_path(largest, together[0].solved.rank)
        while batches and together:
            batch = batches.popleft()
            is_dear = is_tight or any(grid.has_dear_fits(each, self.whole) for each in together)
            if is_dear and len(batch) > 1:
                batches.appendleft(batch[1:])  # the grid may end before those, which are dear
                batch = batch[:1]
            own_lams = [settings.from_lasso_lam(_penalty(each), batch) for each in together]
            guided = any(not _penalty(each).convex or each.solved.refit for each in together)
            lasso_errors.append(self._advance(paths, together, batch, own_lams, guided))
            going_on = []
            for evaluations in together:
                ending = grid.why_ended(evaluations, self.whole, lasso_errors, budget)
                if ending is None:
                    going_on.append(evaluations)
                elif ending is grid.Ending.INTERPOLATES:
                    evaluations.cut(grid.first_interpolating(evaluations))
            together = going_on

    def _advance(
        self,
        paths: "_Paths",
        together: list[Evaluations],
        lasso_lams: Array,
        own_lams: list[Array],
        guided: bool,
        is_last: bool = False,
    ) -> float:
        """Add the fits at these places on the path, where each candidate has its `own_lams`.

        If the grid is `guided` by the lasso, return the error of the last fit's start; or else inf.
        If this `is_last` of the advances, each fold leaves its path's memory to the next fold.
        """

        def assess(i: int, ranks: _Ranks) -> _Answer:
            path = paths[i]
            parts: list[list[Assessment]] = [[] for _ in together]
            for start in path.starts(lasso_lams):
                for k, evaluations in enumerate(together):
                    own_ranks = None if ranks is None else ranks[k]
                    parts[k].append(
                        self._from_start(i, path, start, evaluations, own_lams[k], own_ranks)
                    )
                lowest_lasso = start.fits[-1:]
            lasso_error = self._error(i, path.problem, lowest_lasso) if guided else np.inf
            if is_last and i != _WHOLE:
                del paths[i]
            return _Answer([join(each) for each in parts], lasso_error)

        answers = self._on_each_problem(assess, together)
        for k, evaluations in enumerate(together):
            parts = [answer.assessments[k] for answer in answers]
            evaluations.extend(own_lams[k], evaluations.solved.ridge, parts, self.weights)
        if not guided:
            return np.inf
        judged = answers[1:] if len(answers) > 1 else answers
        return float(self.weights @ [answer.lasso_error for answer in judged])

    def _from_start(
        self,
        i: int,
        path: Path | ConvexPath,
        start: Start,
        evaluations: Evaluations,
        lams: Array,
        ranks: Array | None,
    ) -> Assessment:
        """Solve one candidate on problem i from these starts, and assess its fits.

        `lams` and `ranks` have an entry for every λ of the batch, of which `start` has some.
        """
        lams = lams[start.which]
        fits = stages.solve(path, start, evaluations.solved, lams)
        if i == _WHOLE:
            return self._on_all_rows(evaluations, path, lams, fits)
        return evaluations.in_fold(
            path.problem, fits, None if ranks is None else ranks[start.which]
        )

    def _on_each_problem(
        self, assess: Callable[[int, _Ranks], _Answer], together: list[Evaluations]
    ) -> list[_Answer]:
        """Each problem's answer. Where a rank is open, all the rows go first and set it."""
        every = range(len(self.problems))
        if not any(evaluations.has_open_rank for evaluations in together):
            return self.team.each(lambda i: assess(i, None), every)
        whole = self.team.run(lambda: assess(_WHOLE, None))
        ranks = [each.selection.ranks for each in whole.assessments if each.selection is not None]
        return [whole, *self.team.each(lambda i: assess(i, ranks), every[1:])]

    def _error(self, i: int, problem: Problem, fit: Solutions) -> float:
        """One fit's error on problem i. All the rows have none, unless a criterion gives it."""
        if i != _WHOLE:
            return problem.loss.held_out(fit)[0]
        if self.criterion is not None:
            return self.criterion.values(problem, fit, n_responses=0)[0]
        return np.inf

    def _on_all_rows(
        self, evaluations: Evaluations, path: Path | ConvexPath, lams: Array, fits: Solutions
    ) -> Assessment:
        unshrunk = _unshrunk_columns(path, evaluations.solved, lams, fits)
        interpolates = self._interpolates(evaluations.solved.ridge, unshrunk)
        return evaluations.on_all_rows(path.problem, fits, self.criterion, interpolates)

    def _interpolates(self, ridge: Array | float, unshrunk_columns: Array | int) -> Array:
        """Which fits to all the rows have nearly as many free columns as rows.

        Such a fit can be far off, although the folds' fits, with more columns than rows, are not.
        """
        has_units = self.whole.split.layout.likelihood.has_units.all()
        negligible_ridge = 0.0 if has_units else WEAK_RIDGE
        most = NEARLY_ALL * self.whole.split.free_rows
        return np.logical_and(ridge <= negligible_ridge, unshrunk_columns > most)


class _Paths:
    """The path that some candidates share on each problem, begun by the thread that needs it."""

    def __init__(self, problems: list[Problem], candidates: list[Candidate], plan: Plan) -> None:
        self._problems = problems
        self._candidates = candidates
        self._settings = plan.settings
        self._paths: dict[int, Path | ConvexPath] = {}

    def __getitem__(self, i: int) -> Path | ConvexPath:
        if i not in self._paths:
            path = stages.path_of(self._problems[i], self._candidates[0], self._settings)
            needs_no_ladder = is_convex(path.penalized, self._candidates)
            self._paths[i] = ConvexPath(path.penalized) if needs_no_ladder else path
        return self._paths[i]

    def __delitem__(self, i: int) -> None:
        del self._paths[i]


def _penalty(evaluations: Evaluations) -> Penalty:
    assert evaluations.solved.penalty is not None
    return evaluations.solved.penalty


def _unshrunk_columns(
    path: Path | ConvexPath, candidate: Candidate, lams: Array, fits: Solutions
) -> Array:
    """How many of each fit's columns lie where the last stage's penalty is flat."""
    penalty = candidate.penalty
    if candidate.refit is not None:
        penalty = candidate.refit_penalty
        lams = lams * candidate.ratio
    assert penalty is not None
    groups = fits.working_set.groups
    group_lams = np.outer(lams, path.penalized.weights(penalty)[groups])
    is_flat = fits.norms > group_lams * penalty.flat_from / path.problem.loss.curvature
    return is_flat @ path.problem.predictors.scaling.group_ranks[groups]
