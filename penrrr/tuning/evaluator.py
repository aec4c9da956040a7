"""Candidates solved in step on all rows and in every fold, until their grid ends."""

from collections import defaultdict
from collections.abc import Callable
from typing import cast

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.fitting import stages
from penrrr.core.fitting.path import Path, starting_penalty
from penrrr.core.fitting.responses import prepare
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Penalty
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.core.threads import Workers
from penrrr.tuning.criteria import CRITERIA, NEARLY_ALL, Criterion
from penrrr.tuning.plan import WEAK_RIDGE, Plan
from penrrr.tuning.scores import Assessment, Scores, grouped, join

_PAST = 4.0  # see `well_past`
_FEW_TERMS = 10  # added to both sizes of the selection, so that the first few terms count little
_TIE = 1e-4  # scores this close, as a share, count as equal
_DECADES = 7  # the default grid never runs further below λ_max
_STEPS, _SMALL_STEPS = (0.4, 0.16), (0.6, 0.2)  # decades solved at first, and then at a time


def well_past(lams: Array, score: Array, n_selected: Array, most: float) -> bool:
    """Whether λ's fall and the selection's growth since the best score multiply to 4.

    λ's fall counts only once the selection has moved on, or has `most` terms: on a plateau,
    weaker terms may be yet to come.
    """
    best = int(np.argmax(score <= score.min() + _TIE * abs(score.min())))
    last = best + np.sum(np.cumprod(n_selected[best + 1 :] == n_selected[best]))
    fall = lams[best if n_selected[best] >= most else last] / lams[-1]
    growth = (n_selected[-1] + _FEW_TERMS) / (n_selected[best] + _FEW_TERMS)
    return bool(fall * growth >= _PAST)


class Scorer:
    """`problems` has the one on all rows first. `found` collects every score."""

    def __init__(self, problems: list[Problem], plan: Plan, team: Workers) -> None:
        self.problems, self.whole, self.plan, self.team = problems, problems[0], plan, team
        weights = np.array([fold.loss.test_weight for fold in problems[1:]] or [1.0])
        self.weights = weights / weights.sum()
        self.found: list[Scores] = []
        self.criterion: Criterion | None = None
        if plan.select in CRITERIA:
            self.criterion = team.run(lambda: Criterion.of(plan.select, self.whole))

    def sharing_starts(self, templates: list[Candidate]) -> list[list[Scores]]:
        """Empty scores for these candidates, in lists that can share a path."""
        shared: dict[object, list[Scores]] = defaultdict(list)
        for scores in grouped(templates, self.whole.full_rank):
            one, first, units = scores.solved, None, None
            if one.penalty is not None:  # a given λ must mean one level
                first, units = (
                    starting_penalty(one.penalty),
                    self.plan.settings.loss_multiplier(one.penalty),
                )
            shared[
                one.rank, first, one.ridge, one.whiten, one.n_responses, self.plan.lams and units
            ].append(scores)
        return list(shared.values())

    def score(self, templates: list[Candidate]) -> list[Scores]:
        """Score these candidates at the plan's λ."""
        new, lams = [], self.plan.lams
        for together in self.sharing_starts(templates):
            penalized = together[0].solved.penalty is not None
            if penalized and (lams is None or lams[0] > 0):
                self.follow(together)
            for scores in together if not penalized or (lams and lams[-1] == 0) else []:
                self.unpenalized(scores, np.array([scores.solved.ridge]))
            new += together
        self.found += new
        return new

    def _each(
        self, assess: Callable[[int, list | None], list[Assessment]], together: list[Scores]
    ) -> list:
        """Each problem's assessments. Ranks that follow the shrinkage come from all rows."""
        every = range(len(self.problems))
        if all(rank for scores in together for rank, _ in scores.variants):
            return self.team.each(lambda i: assess(i, None), every)
        whole = self.team.run(lambda: assess(0, None))
        ranks = [each.selection and each.selection.ranks for each in whole]
        return [whole, *self.team.each(lambda i: assess(i, ranks), every[1:])]

    def _interpolates(self, ridge: Array | float, unshrunk: Array) -> Array:
        """Such a fit can be wild where the folds' fits, with fewer rows than columns, are tame."""
        limit = NEARLY_ALL * self.whole.split.free_rows
        negligible = 0.0 if self.whole.split.layout.likelihood.has_units.all() else WEAK_RIDGE
        return (ridge <= negligible) & (unshrunk > limit)

    def unpenalized(self, scores: Scores, ridges: Array, brief: bool = False) -> None:
        """Add the fits at λ = 0 with these ridges."""
        one, settings = scores.solved, self.plan.settings

        def assess(i: int, ranks: list | None) -> list[Assessment]:
            problem, rank = prepare(self.problems[i], one)
            fits = stages.solve_unpenalized(problem, rank, ridges, settings)
            if i:
                return [scores.in_fold(problem, fits, ranks[0] if ranks else None)]
            wild = self._interpolates(ridges, np.full(len(ridges), len(fits.working_set.columns)))
            return [scores.on_all_rows(problem, fits, self.criterion, wild, brief)]

        parts = [each[0] for each in self._each(assess, [scores])]
        scores.extend(np.zeros(1), ridges, parts, self.weights)

    def follow(
        self,
        together: list[Scores],
        per_decade: int | None = None,
        enough: Callable[[Scores], bool] = lambda _: False,
    ) -> None:
        """Score candidates that share their starts, at the plan's λ or on the default grid."""
        settings, first = self.plan.settings, together[0].solved
        paths: dict[int, Path] = {}

        def path(i: int) -> Path:
            if i not in paths:
                paths[i] = stages.path_of(self.problems[i], first, settings)
            return paths[i]

        if self.plan.lams is not None:
            lams = np.array([lam for lam in self.plan.lams if lam > 0])
            self._advance(
                path, together, settings.to_lasso_lam(cast(Penalty, first.penalty), lams), lams
            )
            return
        per_decade = per_decade or settings.control.per_decade
        levels = 10 ** (-np.arange(_DECADES * per_decade + 1) / per_decade)
        levels *= self.team.run(lambda: path(0).lam_max)
        most = min(
            int(np.count_nonzero(self.whole.predictors.scaling.group_ranks)), self.whole.split.n / 2
        )
        lowest = np.inf
        # Past the best λ fits are dear, unless the problem is so small that the calls cost more.
        small = self.whole.predictors.p <= min(self.whole.solver.few_columns, self.whole.split.n)
        steps = [max(int(per_decade * size), 1) for size in (_SMALL_STEPS if small else _STEPS)]
        for batch in np.split(levels, range(steps[0], len(levels), steps[1])):
            lasso = self._advance(path, together, batch)
            live = []
            for scores in together:
                selection, score = scores.selection, scores.score.min(axis=1)
                if selection.interpolates[1:].any():
                    scores.cut(int(np.argmax(selection.interpolates[1:])) + 1)
                    continue
                # A nonconvex score can rise for a while as true terms enter. The lasso's does not.
                falling = lasso < min(score.min(), lowest - _TIE * abs(lasso))
                ended = well_past(scores.lams, score, selection.n_selected, most)
                if np.isfinite(score[-1]) and (falling or not ended) and not enough(scores):
                    live.append(scores)
            together, lowest = live, min(lowest, lasso)
            if not together:
                break

    def _advance(
        self,
        path: Callable[[int], Path],
        together: list[Scores],
        levels: Array,
        given: Array | None = None,
    ) -> float:
        """Score these levels, whose λ may be `given`. Returns the score of the last one's start."""
        settings, criterion = self.plan.settings, self.criterion
        penalties = [cast(Penalty, scores.solved.penalty) for scores in together]
        lams = [settings.from_lasso_lam(p, levels) if given is None else given for p in penalties]
        guided = given is None and any(
            not p.convex or s.solved.refit for p, s in zip(penalties, together)
        )
        guides = np.full(len(self.problems), np.inf)

        def assess(i: int, ranks: list | None) -> list[Assessment]:
            own, problem = path(i), path(i).problem
            parts: list[list[Assessment]] = [[] for _ in together]
            for start in own.starts(levels):
                for k, scores in enumerate(together):
                    one, here = scores.solved, lams[k][start.which]
                    for at, fits in stages.solve(own, start, one, here):
                        if i:
                            limits = ranks[k][start.which][at] if ranks else None
                            parts[k].append(scores.in_fold(problem, fits, limits))
                        else:
                            wild = self._interpolates(
                                one.ridge, _unshrunk(own, one, here[at], fits)
                            )
                            parts[k].append(
                                scores.on_all_rows(problem, fits, criterion, wild, False)
                            )
            if guided and i:
                guides[i] = problem.loss.held_out(start.fits[-1:])[0]
            elif guided and criterion is not None:
                guides[i] = criterion.score(problem, start.fits[-1:], 0)[0]
            return [join(each) for each in parts]

        found = self._each(assess, together)
        for k, scores in enumerate(together):
            ridge = np.array([scores.solved.ridge])
            scores.extend(lams[k], ridge, [each[k] for each in found], self.weights)
        return float(self.weights @ guides[-len(self.weights) :]) if guided else np.inf


def _unshrunk(path: Path, one: Candidate, lams: Array, fits: Solutions) -> Array:
    """How many columns lie where the last stage's penalty is flat."""
    penalty = cast(Penalty, one.penalty)
    if one.refit_penalty is not None:
        penalty, lams = one.refit_penalty, lams * one.ratio
    groups = fits.working_set.groups
    flat = np.outer(lams, path.penalized.weights(penalty)[groups]) * penalty.flat_from
    freedom = path.problem.predictors.scaling.group_ranks[groups]
    return (fits.norms > flat / path.problem.loss.curvature) @ freedom
