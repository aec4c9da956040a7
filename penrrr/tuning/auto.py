"""The search of penalty="auto", and of short lists: `STAGES`, each tried if it is worth it.

The first three cost about a ridge. The others follow paths, share a `Budget`, and end as
`grid.why_ended` says.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.fitting.responses import whitening_columns
from penrrr.core.fitting.ridges import own_ridges
from penrrr.core.penalties import MCP, SCAD, Forward, Hard, Lasso, Penalty
from penrrr.tuning import lists
from penrrr.tuning.budget import Budget, fit_operations, spent
from penrrr.tuning.evaluations import OPEN_RANK, Evaluations, Variant
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.integers import search_integer
from penrrr.tuning.ridges import SHRINKS, least_ridge, tune_ridge
from penrrr.tuning.standard_errors import paired_errors

#: What "auto" stands for where it has no dense candidates.
SPARSE = Lasso(), MCP(8), SCAD(), Hard()

_WORTH = 0.005  # the least gain, as a share of the error, that is worth a further stage
_SUPPORT = 2.0  # in log-likelihood, for ridges that differ between the responses
_BESIDE_SHRINKAGE = 0.25  # and they must promise this share of what shrinking has gained
# An elastic net may pay where the lists keep between these shares of what all the terms gain.
_NET_RANGE = (0.8, 1.1)
_TYPICAL_PATH = 10  # fits, of which the budget must afford as many before a path is begun
_DEAR_LIST = 5e8  # operations of one solve, from which only the headline sizes are scored
_PILOT_FITS = 4  # of its full size, which the pilot of whitening costs as much as
_MOST_WHITENED = 200  # responses

_NONCONVEX = SCAD(), MCP(20)  # the second's gentle bend suits correlated predictors
# Shares of the best ridge. Dropping terms does part of its work.
_NET_RIDGE = 0.3
_NONCONVEX_RIDGE = 0.05
_MOST_NONCONVEX_RIDGE = 0.02  # the best ridge is huge on wide data, but few terms need little
# The grids' density, as shares of `per_decade`. A ridge makes the curve smooth.
_SMOOTH_GRID = 0.2
_ROUGH_GRID = 0.4


def _lowest(found: Iterable[Evaluations]) -> float:
    return min((evaluations.error.min() for evaluations in found), default=np.inf)


class _Search:
    """The stages, and what they have found so far. `brief` leaves out what cannot win."""

    def __init__(self, evaluator: Evaluator, independent: float, brief: bool) -> None:
        assert evaluator.plan.auto is not None
        self.evaluator = evaluator
        self.independent = independent
        self.brief = brief
        self.plan = evaluator.plan
        self.fixed = evaluator.plan.auto
        self.whole = evaluator.whole
        self.dense = [
            Candidate(self.whole.full_rank, Lasso(), 0.0, whiten=whiten)
            for whiten in self.fixed.whitens or [False]
        ]
        self.ridge = 0.0  # the best plain one
        self.ridge_error = np.inf
        self.sparse: list[Evaluations] = []  # the lists and the elastic nets
        self.list_size = 1  # of the best list
        self.base = 0.0  # the operations that the ridge and the lists took
        self.budget = Budget(evaluator.problems, self.base)
        self.nonconvex: dict[tuple[int, Penalty], float] = {}  # the lowest error of each
        self.rank = 1  # at which those are tried first
        self.whiten = False  # whether they are whitened

    @property
    def selects_freely(self) -> bool:
        """Whether fits with any number of terms can win."""
        return not self.fixed.selectors and self.fixed.per_responses != (True,)

    @property
    def dense_error(self) -> float:
        """The lowest of any fit that keeps all the terms."""
        return _lowest(each for each in self.evaluator.found if each not in self.sparse)

    # 1. A ridge

    def ridge_is_needed(self) -> bool:
        return self.whole.predictors.has_axes and not (self.brief and self.fixed.selectors)

    def try_ridge(self) -> None:
        # Beside short lists it is only for comparison, and a given ridge is theirs.
        given = None if self.fixed.selectors else self.fixed.ridges
        for template in self.dense:
            self.evaluator.found += tune_ridge(self.evaluator, template, given)
        for evaluations in self.evaluator.found:
            plainest = min(evaluations.variants, key=lambda one: (one.shrink, -one.rank))
            self.ridge = evaluations.ridges[0]
            self.ridge_error = evaluations.error[0, evaluations.variants.index(plainest)]

    # 2. Short lists

    def lists_are_needed(self) -> bool:
        return not self.brief or self.fixed.per_responses != (True,)

    def try_lists(self) -> None:
        for selector, template in product(self.fixed.selectors or [Forward()], self.dense):
            errors: dict[int, float] = {}
            selections = self._selections(replace(template, penalty=selector))
            while not self._has_enough_lists(errors):
                selection = self.evaluator.team.run(partial(next, selections, None))
                if selection is None:
                    break
                new = tune_ridge(self.evaluator, selection, self.fixed.ridges)
                errors[int(new[0].selection.n_selected.max())] = _lowest(new)
                self.sparse += new
            self.list_size = min(errors, key=errors.__getitem__)
        self.evaluator.found += self.sparse
        self.base = spent(self.evaluator.problems)
        self.budget = Budget(self.evaluator.problems, self.base)

    def _selections(self, template: Candidate) -> Iterator[Candidate]:
        settings = self.plan.settings
        wanted = self.fixed.most_terms
        if isinstance(template.penalty, Forward):
            size = max(lists.HEADLINE_SIZES)
            operations = fit_operations(
                self.evaluator.problems, size, min(size, self.whole.full_rank)
            )
            sparingly = not self.whole.solver.has_closed_form and operations > _DEAR_LIST
            return lists.forward_lists(self.whole, template, settings, wanted, sparingly)
        template = replace(template, refit="ridge")
        if self.plan.lams is not None:
            return (replace(template, lam=lam) for lam in self.plan.lams)
        return lists.penalty_lists(self.whole, template, settings, wanted)

    def _has_enough_lists(self, errors: dict[int, float]) -> bool:
        """`errors` has the lowest of each size so far."""
        if not errors or self.plan.lams is not None:
            return False
        longest = max(errors)
        wanted = self.fixed.most_terms
        if wanted is not None:
            return longest >= (wanted if self.brief else max(wanted, *lists.HEADLINE_SIZES))
        if longest < max(lists.HEADLINE_SIZES):
            return False
        if longest >= lists.LONGEST and not self.fixed.selectors:
            return True
        return longest >= 2 * min(errors, key=errors.__getitem__)

    # 3. A ridge for each response

    def responses_differ(self) -> bool:
        whole = self.whole
        if self.fixed.per_responses is not None:
            return True in self.fixed.per_responses and not self.fixed.selectors
        is_open = self.selects_freely and not self.fixed.ridges and not self.dense[0].whiten
        if not (is_open and whole.solver.has_closed_form and whole.predictors.has_axes):
            return False
        found = self.evaluator.team.run(lambda: own_ridges(whole, self.plan.settings))
        # The log-likelihood is −½·log(error) a cell, so the support tells what share they gain.
        promised = 2 * found.support / (whole.split.n * whole.loss.q)
        by_shrinking = self.ridge_error - self.dense_error
        is_promising = promised * self.ridge_error > _BESIDE_SHRINKAGE * by_shrinking
        return found.support > _SUPPORT and is_promising

    def try_ridge_per_response(self) -> None:
        template = replace(self.dense[0], whiten=False, per_response=True)
        self.evaluator.found += tune_ridge(self.evaluator, template, self.fixed.ridges)

    # 4. An elastic net

    def lists_keep_most(self) -> bool:
        if not (self.selects_freely and self._affords_path(self.whole.full_rank)):
            return False
        null = self.evaluator.null_error
        if not self.whole.predictors.has_axes:
            return True
        least, most = np.multiply(_NET_RANGE, null - self.dense_error)
        return bool(least <= null - _lowest(self.sparse) <= most)

    def try_elastic_net(self) -> None:
        full = self.whole.full_rank
        ranks = self.plan.ranks or [OPEN_RANK]
        # Without shrinkage, a rank limit needs a solve of its own; the nonconvex fits have that.
        variants = [
            Variant(rank if shrink else full, shrink)
            for rank, shrink in product(ranks, self.fixed.shrinks or SHRINKS)
            if shrink or rank in (OPEN_RANK, full)
        ]
        if not variants:
            return
        ridges = self.fixed.ridges or [_NET_RIDGE * self.ridge]
        density = self._density(_SMOOTH_GRID if max(ridges) else _ROUGH_GRID)
        for template, ridge in product(self.dense, ridges):
            evaluations = Evaluations(replace(template, ridge=ridge), variants)
            self.evaluator.follow([evaluations], density, self.budget)
            self.evaluator.found.append(evaluations)
            self.sparse.append(evaluations)

    def _affords_path(self, rank: int) -> bool:
        return self.budget.affords(self.list_size, rank, _TYPICAL_PATH)

    def _density(self, share: float) -> int:
        return max(round(share * self.plan.settings.control.per_decade), 1)

    # 5. SCAD

    def dropping_terms_pays(self) -> bool:
        return self.selects_freely and _lowest(self.sparse) <= self.ridge_error * (1 + _WORTH)

    def try_scad(self) -> None:
        self.budget = Budget(self.evaluator.problems, self.base)
        self.whiten = self._can_whiten()
        if self.plan.ranks is not None:
            for rank, penalty in product(self.plan.ranks, _NONCONVEX):
                self._nonconvex_error(rank, penalty)
            return
        self.rank = self._likely_rank()
        self._nonconvex_error(self.rank, SCAD())

    def _can_whiten(self) -> bool:
        """Whether the responses allow it, and the budget affords its pilot."""
        whole = self.whole
        has_units = bool(whole.split.layout.likelihood.has_units.all())
        columns = min(whitening_columns(whole), whole.predictors.p)
        is_affordable = self.budget.affords(columns, whole.full_rank, _PILOT_FITS)
        return has_units and 1 < whole.loss.q <= _MOST_WHITENED and is_affordable

    def _likely_rank(self) -> int:
        """The smallest rank within a paired standard error of the lowest error."""
        found = self.evaluator.found
        errors = np.concatenate([each.error.ravel() for each in found])
        ranks = np.concatenate([each.selection.ranks.ravel() for each in found])
        in_splits = np.hstack(
            [each.split_errors.reshape(len(each.split_errors), -1) for each in found]
        )
        margin = paired_errors(in_splits, int(errors.argmin()), self.independent)
        return int(ranks[errors <= errors.min() + margin].min())

    def _nonconvex_error(self, rank: int, penalty: Penalty) -> float:
        """The lowest error of this penalty at this rank, found once; inf if it is too dear."""
        if (rank, penalty) not in self.nonconvex and self._affords_path(rank):
            new = []
            for together in self.evaluator.sharing_starts(self._nonconvex_templates(rank, penalty)):
                self.evaluator.follow(together, self._density(_ROUGH_GRID), self.budget)
                new += together
            self.evaluator.found += new
            self.nonconvex[rank, penalty] = _lowest(new)
        return self.nonconvex.get((rank, penalty), np.inf)

    def _nonconvex_templates(self, rank: int, penalty: Penalty) -> list[Candidate]:
        loss = self.whole.loss
        ridge = min(_NONCONVEX_RIDGE * self.ridge, _MOST_NONCONVEX_RIDGE * loss.curvature)
        options = product(
            self.fixed.ridges or [max(ridge, least_ridge(self.whole))],
            self.fixed.whitens or [self.whiten],
            self.fixed.shrinks or [0.0],
        )
        return [
            Candidate(rank, penalty, 0.0, ridge, whiten=whiten, shrink=shrink)
            for ridge, whiten, shrink in options
        ]

    # 6. A gentler penalty, and the neighbouring ranks

    def scad_competes(self) -> bool:
        error = self.nonconvex.get((self.rank, SCAD()), np.inf)
        return self.plan.ranks is None and error < self.ridge_error

    def try_neighbours(self) -> None:
        better = min(_NONCONVEX, key=partial(self._nonconvex_error, self.rank))
        error = partial(self._nonconvex_error, penalty=better)
        rank = search_integer(error, self.whole.full_rank, self.rank, patience=1, tie=_WORTH)
        for penalty in _NONCONVEX:
            self._nonconvex_error(rank, penalty)


class _Stage(NamedTuple):
    run: Callable[[_Search], None]
    when: Callable[[_Search], bool]


STAGES = (
    _Stage(_Search.try_ridge, when=_Search.ridge_is_needed),
    _Stage(_Search.try_lists, when=_Search.lists_are_needed),
    _Stage(_Search.try_ridge_per_response, when=_Search.responses_differ),
    _Stage(_Search.try_elastic_net, when=_Search.lists_keep_most),
    _Stage(_Search.try_scad, when=_Search.dropping_terms_pays),
    _Stage(_Search.try_neighbours, when=_Search.scad_competes),
)


def search(evaluator: Evaluator, independent: float, brief: bool) -> None:
    """Evaluate the candidates. `brief` leaves out those that are only for comparison."""
    state = _Search(evaluator, independent, brief)
    for stage in STAGES:
        if stage.when(state):
            stage.run(state)
