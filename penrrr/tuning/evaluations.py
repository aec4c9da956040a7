"""The scores of candidates that one solve serves, as they come in."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penrrr.core import shrinkage
from penrrr.core.candidate import Candidate
from penrrr.core.kernels.jit import Array
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.tuning.criteria import Criterion
from penrrr.tuning.curve import ELIGIBLE, INTERPOLATING, Curve


class Selection(NamedTuple):
    """What is kept of L fits to all rows, each in S variants."""

    ranks: Array  # L × S
    n_selected: Array  # L
    interpolates: Array  # L
    counts: Array  # L × S: the nonzero importances, which follow
    groups: Array
    importances: Array


class Assessment(NamedTuple):
    """L fits on one problem."""

    errors: Array  # L × S: the held-out error; or on all rows, a criterion or the loss
    converged: Array  # L
    selection: Selection | None = None


def join(parts: list[Assessment]) -> Assessment:
    if len(parts) == 1:
        return parts[0]
    errors, converged, selections = zip(*parts)
    selection = selections[0] and Selection(*map(np.concatenate, zip(*selections)))
    return Assessment(np.concatenate(errors), np.concatenate(converged), selection)


@dataclass
class Scores:
    """Fits that differ in λ, or else in the ridge; each in variants of rank and shrinkage."""

    solved: Candidate  # what is solved for, apart from λ
    variants: list[tuple[int, float]]  # (rank, shrink); a rank of 0 follows the shrinkage
    lams: Array = field(default_factory=lambda: np.zeros(0))
    ridges: Array = field(default_factory=lambda: np.zeros(0))
    parts: list[Assessment] = field(default_factory=list)  # on all rows, then in each fold
    errors: Array = field(init=False)  # splits × L × S, or one row for a criterion
    score: Array = field(init=False)  # L × S

    @property
    def selection(self) -> Selection:
        assert self.parts[0].selection is not None
        return self.parts[0].selection

    def extend(self, lams: Array, ridges: Array, parts: list[Assessment], weights: Array) -> None:
        lams, ridges = np.broadcast_arrays(lams, ridges)
        self.lams, self.ridges = np.append(self.lams, lams), np.append(self.ridges, ridges)
        self.parts = [join(list(pair)) for pair in zip(self.parts, parts)] or parts
        self.errors = np.array([part.errors for part in self.parts[1:] or self.parts])
        self.score = np.einsum("k,kls->ls", weights, self.errors)

    def cut(self, count: int) -> None:
        """Keep only the first `count` fits."""
        self.lams, self.ridges = self.lams[:count], self.ridges[:count]
        self.errors, self.score = self.errors[:, :count], self.score[:count]

    def candidates(self) -> list[Candidate]:
        one, ranks = self.solved, self.selection.ranks.tolist()
        fixed = one.refit, one.ratio, one.whiten
        return [
            Candidate(rank, one.penalty, lam, ridge, *fixed, shrink, one.n_responses)
            for lam, ridge, row in zip(self.lams.tolist(), self.ridges.tolist(), ranks)
            for rank, (_, shrink) in zip(row, self.variants)
        ]

    def _varied(
        self, problem: Problem, fits: Solutions, ranks: Array | None
    ) -> tuple[Solutions, Array | None, Array]:
        """The fits, their components' multipliers if any variant has some, and the L × S ranks."""
        limits, shrinks = np.array(self.variants).T
        limits = np.broadcast_to(limits.astype(int), (len(fits), len(limits)))
        if self.variants == [(self.solved.rank, 0.0)]:
            return fits, None, limits
        fits, shares = shrinkage.by_strength(problem.loss, fits)
        if ranks is None:
            left = np.count_nonzero(shares[:, None] > shrinks[:, None], axis=2)
            ranks = np.where(limits > 0, limits, np.clip(left, 1, self.solved.rank))
        return fits, shrinkage.multipliers(shares, ranks, shrinks), ranks

    def in_fold(self, problem: Problem, fits: Solutions, ranks: Array | None) -> Assessment:
        """`ranks` are those found on all rows, where a variant leaves its rank open."""
        fits, factors, _ = self._varied(problem, fits, ranks)
        if factors is None:
            return Assessment(problem.loss.held_out(fits)[:, None], fits.converged)
        return Assessment(problem.loss.held_out_scaled(fits, factors), fits.converged)

    def on_all_rows(
        self,
        problem: Problem,
        fits: Solutions,
        criterion: Criterion | None,
        interpolates: Array,
        brief: bool,
    ) -> Assessment:
        """`brief` leaves out the importances of fits that keep every term."""
        fits, factors, ranks = self._varied(problem, fits, None)
        errors = np.broadcast_to(fits.loss[:, None], ranks.shape)
        if criterion is not None:
            each = (
                [fits]
                if factors is None
                else [problem.loss.scaled(fits, f) for f in factors.swapaxes(0, 1)]
            )
            kept = self.solved.n_responses
            errors = np.column_stack([criterion.score(problem, one, kept) for one in each])
        if brief:
            selected = np.full(len(fits), np.count_nonzero(problem.predictors.scaling.group_ranks))
            nothing = np.zeros(ranks.shape, int), np.zeros(0, int), np.zeros(0)
            return Assessment(
                errors, fits.converged, Selection(ranks, selected, interpolates, *nothing)
            )
        fits = fits.in_columns()
        on = fits.working_set
        norms = (
            fits.norms[:, None]
            if factors is None
            else on.norms_from_squares(factors**2 @ fits.B**2)
        )
        found = np.nonzero(norms)
        counts = np.count_nonzero(norms, axis=2)
        selection = Selection(
            ranks, counts.max(axis=1), interpolates, counts, on.groups[found[2]], norms[found]
        )
        return Assessment(errors, fits.converged, selection)


def standard_errors(errors: Array, independent: float) -> Array:
    """Of the mean over the first axis, whose splits are worth so many independent ones."""
    if len(errors) < 2:
        return np.full(errors.shape[1:], np.nan)
    size = np.abs(errors).max(axis=0) + 1e-300  # errors are squares already, and could overflow
    return size * (errors / size).std(axis=0, ddof=1) / np.sqrt(independent)


def as_curve(found: list[Scores], groups: int, independent: float) -> tuple[Curve, Array]:
    """All the candidates, with each variant's fits in a row; and their errors in each split."""
    candidates: list[Candidate] = []
    columns: list[tuple[Array, ...]] = []
    for scores in found:
        (L, S), selection = scores.score.shape, scores.selection
        order, own = np.arange(L * S).reshape(L, S).T.ravel(), scores.candidates()
        candidates += [own[i] for i in order.tolist()]
        converged = np.all([part.converged[:L] for part in scores.parts], axis=0)
        eligibility = np.where(selection.interpolates[:L], INTERPOLATING, ELIGIBLE)
        counts = selection.counts.ravel()
        starts, counts = (counts.cumsum() - counts)[order], counts[order]
        at = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        per_fit = [np.tile(each, S) for each in (selection.n_selected[:L], converged, eligibility)]
        errors = scores.errors.reshape(-1, L * S).T[order]
        stored = counts, selection.groups[at], selection.importances[at]
        columns.append((scores.score.T.ravel(), errors, *per_fit, *stored))
    score, errors, *per_fit, counts, terms, values = map(np.concatenate, zip(*columns))
    pointers, shape = np.r_[0, counts.cumsum()], (len(candidates), groups)
    importance = sparse.csr_array((values, terms, pointers), shape)
    se = standard_errors(errors.T, independent)
    return Curve(tuple(candidates), score, se, *per_fit, importance), errors.T  # type: ignore[call-arg]


def grouped(templates: list[Candidate], full_rank: int) -> list[Scores]:
    """Empty scores for these candidates, with those that one solve serves together."""
    found: dict[Candidate, list[tuple[int, float]]] = {}
    for one in templates:
        solved = replace(one, rank=full_rank if one.shrink else one.rank, shrink=0.0)
        found.setdefault(solved, []).append((one.rank, one.shrink))
    return [Scores(solved, variants) for solved, variants in found.items()]
