"""Candidates that share a path, followed in step on all rows and in every fold."""

from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from penrrr.core.control import Workers
from penrrr.core.estimate import Candidate, unpenalized
from penrrr.core.kernels.jit import Array
from penrrr.core.path import Path, Refit, leader
from penrrr.core.penalties import Lasso, Penalty
from penrrr.core.problem import Fits, Problem
from penrrr.tuning.criteria import CRITERIA, NEARLY_ALL, criterion
from penrrr.tuning.plan import Plan

_PAST = 3.0  # the default grid runs about this factor beyond a curve's minimum
_PAST_PER_RANK = 1.7  # or this, where each rank of an open search has a curve of its own
_DECADES = 7  # and never further than this below λ_max


class Scored(NamedTuple):
    """What is kept of a run of fits on one problem."""

    score: Array
    converged: Array
    importance: sparse.csr_array | None = None  # on all rows only
    unexplained: Array | None = None
    unshrunk: Array | None = None  # columns that the penalty leaves alone


@dataclass
class Line:
    """Candidates that differ in λ alone. `errors` has a row per split, or one for a criterion."""

    rank: int
    penalty: Penalty | None
    ridge: float
    refit: Refit
    ratio: float
    lams: list[float] = field(default_factory=list)
    errors: Array = field(init=False)
    score: Array = field(init=False)
    converged: Array = field(init=False)
    runs: list[list[Scored]] = field(default_factory=list)  # by problem

    def candidates(self) -> list[Candidate]:
        return [
            Candidate(self.rank, self.penalty, lam, self.ridge, self.refit, self.ratio)
            for lam in self.lams
        ]

    def extend(self, lams: Array, runs: list[list[Scored]], folds: list[Problem]) -> None:
        self.lams += lams.tolist()
        self.runs = [old + new for old, new in zip(self.runs, runs)] or runs
        scored = self.runs[1:] or self.runs
        self.errors = np.array([np.concatenate([s.score for s in run]) for run in scored])
        self.score = np.average(self.errors, 0, [fold.test_weight for fold in folds] or None)
        done = [np.concatenate([s.converged for s in run]) for run in self.runs]
        self.converged = np.all(done, axis=0)

    def cut(self, most: float) -> bool:
        """End the line before the first fit with more unshrunk columns than this, if there is one.

        Such a fit nearly interpolates the rows, and can be wild where the folds' fits, which have
        fewer rows than columns, are tame. Its held-out error says nothing about it.
        """
        over = np.concatenate([s.unshrunk for s in self.runs[0]])[1:] > most  # type: ignore[arg-type]
        if over.any():
            keep = slice(int(np.argmax(over)) + 1)
            self.lams, self.errors = self.lams[keep], self.errors[:, keep]
            self.score, self.converged = self.score[keep], self.converged[keep]
        return bool(over.any())

    @property
    def importance(self) -> sparse.csr_array:
        return sparse.vstack([s.importance for s in self.runs[0]], "csr")[: len(self.lams)]

    @property
    def n_selected(self) -> Array:
        counts = [np.diff(s.importance.indptr) for s in self.runs[0]]  # type: ignore[union-attr]
        return np.concatenate(counts)[: len(self.lams)]


class Track:
    """The lines of one rank and ridge whose penalties have one leader."""

    def __init__(self, problems: list[Problem], lines: list[Line], plan: Plan) -> None:
        self.problems, self.lines, self.plan = problems, lines, plan
        self.rank, self.ridge, self.penalty = lines[0].rank, lines[0].ridge, lines[0].penalty
        self.paths: dict[int, Path] = {}

    def run(self, team: Workers) -> None:
        settings, lams = self.plan.settings, self.plan.lams
        if self.penalty is not None and lams is None:
            self._run_default_grid(team)
            return
        grid = np.array([0.0] if self.penalty is None or lams is None else lams)
        if self.penalty is not None and grid[0] > 0:
            self._advance(team, self.lines, settings.level(self.penalty, grid[grid > 0]), grid)
        if grid[-1] == 0:

            def score(i: int) -> list[Scored]:
                fits = unpenalized(self.problems[i], self.rank, self.ridge, settings)
                return [self._score(i, fits)]

            runs = list(team.map(score, range(len(self.problems))))
            team.bar.update(len(runs))
            for line in self.lines:
                line.extend(grid[-1:], runs, self.problems[1:])

    def _run_default_grid(self, team: Workers) -> None:
        per_decade = self.plan.settings.control.per_decade
        top = team.run(lambda: self.path(0).top)
        levels = top * 10 ** (-np.arange(_DECADES * per_decade + 1) / per_decade)
        past = _PAST if self.plan.ranks else _PAST_PER_RANK
        reach, step = int(np.ceil(np.log10(past) * per_decade)), -(-per_decade // 5)
        live, done, count = self.lines, 0, 3 * step
        assert self.penalty is not None
        # A nonconvex curve can rise for a while as true terms enter. The convex path beneath it
        # does not, so no line is taken to have turned while that one is still falling fast.
        base = self.penalty if self.penalty.convex else Lasso()
        needed = any(line.penalty != base or line.refit for line in live)
        guides = [Line(self.rank, base, self.ridge, None, 0.0)] * needed
        while live and done < len(levels):
            self._advance(team, live + guides, levels[done : done + count])
            falling = any(self._falling(*guide.score[[-1 - step, -1]]) for guide in guides)
            live = [line for line in live if not self._ended(line, reach, falling)]
            done, count = done + count, step

    def _falling(self, before: float, now: float) -> bool:
        """Whether a score has fallen by what a hundredth of the error is worth."""
        if self.plan.select in ("aic", "bic", "ebic"):
            return now < before - 0.01 * self.problems[0].residual_cells
        return now < 0.99 * before

    def _ended(self, line: Line, reach: int, falling: bool) -> bool:
        """Whether a line has turned or saturated. `reach` is how many λ to go past its minimum."""
        whole, score, selected = self.problems[0], line.score, line.n_selected
        if self.ridge == 0 and line.cut(NEARLY_ALL * (whole.n - whole.u_rank)):
            return True
        unexplained = line.runs[0][-1].unexplained[-1]  # type: ignore[index]
        crowded = selected[-1] >= min(np.count_nonzero(whole.scaling.freedom), whole.n / 2)
        if not np.isfinite(score[-1]) or unexplained < whole.saturation(crowded):
            return True
        if falling:
            return False
        best = int(np.argmin(score))
        if crowded:  # little can still enter, so a curve that has levelled off is at its end
            best = int(np.argmax(score <= score[best] + 1e-4 * abs(score[best])))
        # A plateau is no end: weaker terms may be yet to come. The rise must be a clear one.
        rise = line.errors[:, -1] - line.errors[:, best]
        noise = rise.std(ddof=1) / np.sqrt(len(rise)) if len(rise) > 1 else 0.0
        past = (len(score) - 1 - best) / reach
        if past >= 0.4 and rise.mean() > 2 * noise and selected[-1] >= 2 * selected[best] + 20:
            return True  # noise is flooding in, and such fits are the dearest
        return past >= 1 and (crowded or (rise.mean() > noise and selected[-1] > selected[best]))

    def path(self, i: int) -> Path:
        assert self.penalty is not None
        if i not in self.paths:
            lead, settings = leader(self.penalty), self.plan.settings
            self.paths[i] = Path(self.problems[i], self.rank, self.ridge, lead, settings)
        return self.paths[i]

    def _advance(
        self, team: Workers, lines: list[Line], levels: Array, grid: Array | None = None
    ) -> None:
        """Score these lines at these levels. `grid` gives the λ where the user did."""
        settings = self.plan.settings
        penalties = [line.penalty for line in lines if line.penalty is not None]
        lams = [settings.lam(p, levels) if grid is None else grid[: len(levels)] for p in penalties]

        size = self.rank * min(self.problems[0].layout.starts[-1], 5000)
        step = int(np.clip(4e6 // size, 2, 50))  # a run's coefficients stay small in memory
        batches = [slice(first, first + step) for first in range(0, len(levels), step)]

        def follow(i: int) -> list[list[Scored]]:
            path = self.path(i)
            out: list[list[Scored]] = [[] for _ in lines]
            for batch in batches:
                start = path.advance(levels[batch])
                bent = {p: path.bend(start, p, levels[batch]) for p in dict.fromkeys(penalties)}
                for line, penalty, lam, run in zip(lines, penalties, lams, out):
                    fits, last = bent[penalty], (cast(Refit, penalty), lam[batch])
                    if line.refit is not None:
                        first, last = fits, (line.refit, line.ratio * lam[batch])
                        fits = path.refit(first, first.norms > 0, *last, path.tols(levels[batch]))
                        fits.converged[:] &= first.converged
                    unshrunk = None if i else path.unshrunk(fits, *last)
                    run.append(self._score(i, fits)._replace(unshrunk=unshrunk))
                team.bar.update(len(start) * len(lines))
            path.rest()
            return out

        runs = list(team.map(follow, range(len(self.problems))))
        for k, line in enumerate(lines):
            line.extend(lams[k], [each[k] for each in runs], self.problems[1:])

    def _score(self, i: int, fits: Fits) -> Scored:
        problem, select = self.problems[i], self.plan.select
        if i > 0:
            return Scored(problem.held_out(fits), fits.converged)
        norms = fits.norms
        rows, at = np.nonzero(norms)
        pointers = np.searchsorted(rows, np.arange(len(fits) + 1))
        shape = len(fits), len(problem.layout.widths)
        importance = sparse.csr_array((norms[rows, at], fits.work.groups[at], pointers), shape)
        loss = problem.comparable_loss(fits)
        score = criterion(select, problem, fits) if select in CRITERIA else loss
        return Scored(score, fits.converged, importance, loss / (problem.null_loss or np.inf))
