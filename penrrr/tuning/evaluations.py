"""The errors of candidates that one solve serves, as they come in.

One solve gives L fits, which differ in λ or else in the ridge. Each fit is judged in S variants,
which only scale its components.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penrrr.core import shrinkage
from penrrr.core.axes import Axes
from penrrr.core.candidate import Candidate
from penrrr.core.kernels.jit import Array
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.tuning.criteria import Criterion
from penrrr.tuning.curve import ELIGIBLE, INTERPOLATING, Curve
from penrrr.tuning.standard_errors import standard_errors

#: As a variant's rank: as many components as the shrinkage leaves on all the rows.
OPEN_RANK = 0
#: It is never more than this. Finding all the components of a larger fit costs more than the fit.
MOST_OPEN_RANK = 200


class Variant(NamedTuple):
    rank: int
    shrink: float


class Selection(NamedTuple):
    """What is kept of L fits to all the rows."""

    ranks: Array  # L × S
    n_selected: Array  # L
    interpolates: Array  # L: whether the fit nearly reproduces the responses
    # The nonzero importances of each fit and variant, one after another
    counts: Array  # L × S: how many there are
    groups: Array
    importances: Array

    def first(self, count: int) -> "Selection":
        """The same for the first `count` fits."""
        stored = self.counts[:count].sum()
        return Selection(
            self.ranks[:count],
            self.n_selected[:count],
            self.interpolates[:count],
            self.counts[:count],
            self.groups[:stored],
            self.importances[:stored],
        )


class Assessment(NamedTuple):
    """L fits on one problem."""

    errors: Array  # L × S: the held-out error; or on all the rows, a criterion or the loss
    converged: Array  # L
    selection: Selection | None = None  # only on all the rows

    def first(self, count: int) -> "Assessment":
        """The same for the first `count` fits."""
        selection = None if self.selection is None else self.selection.first(count)
        return Assessment(self.errors[:count], self.converged[:count], selection)


def join(parts: list[Assessment]) -> Assessment:
    """The assessments of consecutive fits on one problem, as one."""
    if len(parts) == 1:
        return parts[0]
    errors = np.concatenate([part.errors for part in parts])
    converged = np.concatenate([part.converged for part in parts])
    selections = [part.selection for part in parts if part.selection is not None]
    if not selections:
        return Assessment(errors, converged)
    fields = [np.concatenate(values) for values in zip(*selections)]
    return Assessment(errors, converged, Selection(*fields))


class _Varied(NamedTuple):
    fits: Solutions
    multipliers: Array | None  # L × S × r, of their components; None if the one variant has none
    ranks: Array  # L × S


@dataclass(eq=False)
class Evaluations:
    """The fits of one candidate so far, and their errors."""

    solved: Candidate  # what is solved for, apart from λ
    variants: list[Variant]
    lams: Array = field(default_factory=lambda: np.zeros(0))
    ridges: Array = field(default_factory=lambda: np.zeros(0))
    parts: list[Assessment] = field(default_factory=list)  # on all the rows, then in each fold
    split_errors: Array = field(init=False)  # splits × L × S; 1 × L × S for a criterion
    error: Array = field(init=False)  # L × S: their weighted mean

    @property
    def selection(self) -> Selection:
        assert self.parts[0].selection is not None
        return self.parts[0].selection

    @property
    def has_open_rank(self) -> bool:
        return any(variant.rank == OPEN_RANK for variant in self.variants)

    def extend(
        self, lams: Array | float, ridges: Array | float, parts: list[Assessment], weights: Array
    ) -> None:
        """Add fits, with an assessment of them on each problem. `weights` are the splits'."""
        lams, ridges = np.broadcast_arrays(lams, ridges)
        self.lams = np.append(self.lams, lams)
        self.ridges = np.append(self.ridges, ridges)
        if self.parts:
            parts = [join([old, new]) for old, new in zip(self.parts, parts)]
        self.parts = parts
        judged = parts[1:] if len(parts) > 1 else parts
        self.split_errors = np.array([part.errors for part in judged])
        self.error = np.einsum("k,kls->ls", weights, self.split_errors)

    def cut(self, count: int) -> None:
        """Keep only the first `count` fits."""
        self.lams = self.lams[:count]
        self.ridges = self.ridges[:count]
        self.parts = [part.first(count) for part in self.parts]
        self.split_errors = self.split_errors[:, :count]
        self.error = self.error[:count]

    def _varied(self, problem: Problem, fits: Solutions, ranks: Array | None) -> _Varied:
        """`ranks` are those that all the rows gave, where some are open and this is a fold."""
        shape = len(fits), len(self.variants)
        limits = np.broadcast_to([variant.rank for variant in self.variants], shape)
        if self.variants == [Variant(self.solved.rank, 0.0)]:
            return _Varied(fits, None, limits)
        shrinks = np.array([variant.shrink for variant in self.variants])
        count = max(variant.rank or MOST_OPEN_RANK for variant in self.variants)
        fits, shares = shrinkage.by_strength(problem.loss, fits, count)
        if ranks is None:
            left = np.count_nonzero(shares[:, None] > shrinks[:, None], axis=2)
            most = min(self.solved.rank, MOST_OPEN_RANK)
            ranks = np.where(limits == OPEN_RANK, np.clip(left, 1, most), limits)
        return _Varied(fits, shrinkage.multipliers(shares, ranks, shrinks), ranks)

    def in_fold(self, problem: Problem, fits: Solutions, ranks: Array | None) -> Assessment:
        """Assess fits to a fold. `ranks` are those found on all the rows, if any is open."""
        fits, multipliers, _ = self._varied(problem, fits, ranks)
        if multipliers is None:
            return Assessment(problem.loss.held_out(fits)[:, None], fits.converged)
        return Assessment(problem.loss.held_out_scaled(fits, multipliers), fits.converged)

    def on_all_rows(
        self,
        problem: Problem,
        fits: Solutions,
        criterion: Criterion | None,
        interpolates: Array,
        with_importances: bool = True,
    ) -> Assessment:
        """Assess fits to all the rows. Those on principal axes can do without importances."""
        varied = self._varied(problem, fits, None)
        if criterion is None:
            errors = np.broadcast_to(fits.loss[:, None], varied.ranks.shape)
        else:
            errors = _criterion_values(criterion, problem, varied, self.solved.n_responses)
        if with_importances:
            return Assessment(errors, fits.converged, _selection(varied, interpolates))
        axes = fits.working_set
        assert isinstance(axes, Axes)
        every_term = np.count_nonzero(problem.predictors.scaling.group_ranks[axes.terms])
        selection = Selection(
            varied.ranks,
            n_selected=np.full(len(fits), every_term),
            interpolates=interpolates,
            counts=np.zeros(varied.ranks.shape, int),
            groups=np.zeros(0, int),
            importances=np.zeros(0),
        )
        return Assessment(errors, fits.converged, selection)


def lowest_error(found: Iterable[Evaluations]) -> float:
    return min((evaluations.error.min() for evaluations in found), default=np.inf)


def _criterion_values(
    criterion: Criterion, problem: Problem, varied: _Varied, n_responses: int
) -> Array:
    """L × S."""
    variants = [varied.fits]
    if varied.multipliers is not None:
        by_variant = varied.multipliers.swapaxes(0, 1)
        variants = [problem.loss.scaled(varied.fits, multipliers) for multipliers in by_variant]
    return np.column_stack([criterion.values(problem, fits, n_responses) for fits in variants])


def _selection(varied: _Varied, interpolates: Array) -> Selection:
    fits = varied.fits.in_columns()
    if varied.multipliers is None:
        norms = fits.norms[:, None]
    else:
        norms = fits.working_set.norms_from_squares(varied.multipliers**2 @ fits.B**2)
    counts = np.count_nonzero(norms, axis=2)
    fit, variant, group = np.nonzero(norms)
    return Selection(
        varied.ranks,
        n_selected=counts.max(axis=1),
        interpolates=interpolates,
        counts=counts,
        groups=fits.working_set.groups[group],
        importances=norms[fit, variant, group],
    )


def grouped(templates: list[Candidate], full_rank: int) -> list[Evaluations]:
    """Empty evaluations for these candidates, with those that one solve serves together."""
    variants: dict[Candidate, list[Variant]] = {}
    for template in templates:
        solved = template
        if template.is_cut:
            solved = replace(template, rank=full_rank, shrink=0.0)
        variants.setdefault(solved, []).append(Variant(template.rank, template.shrink))
    return [Evaluations(solved, own) for solved, own in variants.items()]


# A curve lists each variant's fits in a row, so the L × S tables above are read by columns.


def _candidates(evaluations: Evaluations) -> list[Candidate]:
    solved = evaluations.solved
    lams = evaluations.lams.tolist()
    ridges = evaluations.ridges.tolist()
    return [
        # Not by `replace`, which is slow for so many.
        Candidate(
            rank,
            solved.penalty,
            lam,
            ridge,
            solved.refit,
            solved.ratio,
            solved.whiten,
            variant.shrink,
            solved.n_responses,
            solved.per_response,
        )
        for variant, ranks in zip(evaluations.variants, evaluations.selection.ranks.T.tolist())
        for rank, lam, ridge in zip(ranks, lams, ridges)
    ]


def _importances(evaluations: Evaluations, n_groups: int) -> sparse.csr_array:
    """Candidates × groups."""
    selection = evaluations.selection
    pointers = np.append(0, selection.counts.cumsum())
    stored = selection.importances, selection.groups, pointers
    by_fit = sparse.csr_array(stored, shape=(selection.counts.size, n_groups))
    L, S = evaluations.error.shape
    if S == 1:
        return by_fit
    return by_fit[np.arange(L * S).reshape(L, S).T.ravel()]


def as_curve(found: list[Evaluations], n_groups: int, independent: float) -> tuple[Curve, Array]:
    """All the candidates as a curve; and splits × candidates, their errors in each split.

    The splits are worth `independent` ones.
    """
    candidates, errors, split_errors = [], [], []
    n_selected, converged, interpolates = [], [], []
    for evaluations in found:
        L, S = evaluations.error.shape
        candidates += _candidates(evaluations)
        errors.append(evaluations.error.T.ravel())
        split_errors.append(evaluations.split_errors.T.reshape(S * L, -1))
        everywhere = np.all([part.converged for part in evaluations.parts], axis=0)
        converged.append(np.tile(everywhere, S))
        n_selected.append(np.tile(evaluations.selection.n_selected, S))
        interpolates.append(np.tile(evaluations.selection.interpolates, S))

    table = np.concatenate(split_errors).T
    importance = sparse.vstack([_importances(each, n_groups) for each in found], "csr")
    curve = Curve(
        tuple(candidates),
        error=np.concatenate(errors),
        se=standard_errors(table, independent),
        n_selected=np.concatenate(n_selected),
        converged=np.concatenate(converged),
        eligibility=np.where(np.concatenate(interpolates), INTERPOLATING, ELIGIBLE),
        importance=sparse.csr_array(importance),
    )
    return curve, table
