"""The search of penalty="auto", and of short lists: `STAGES`, each tried if it is worth it.

The first three cost about a ridge. The others follow paths within a `Budget`, and those end as
`grid.why_ended` says.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.fitting.ridges import own_ridges
from penrrr.core.penalties import MCP, SCAD, Forward, Hard, Lasso
from penrrr.tuning.budget import Budget, spent
from penrrr.tuning.evaluations import OPEN_RANK, Evaluations, Variant, lowest_error
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.lists import size_of, tune_lists
from penrrr.tuning.nonconvex import ROUGH_GRID, WORTH, NonconvexSearch
from penrrr.tuning.ridges import SHRINKS, tune_ridge

#: What "auto" stands for where it has no dense candidates.
SPARSE = Lasso(), MCP(8), SCAD(), Hard()

_SUPPORT = 2.0  # in log-likelihood, for ridges that differ between the responses
_BESIDE_SHRINKAGE = 0.25  # and they must promise this share of what shrinking has gained
# An elastic net may pay where the lists keep between these shares of what all the terms gain.
_NET_RANGE = (0.6, 1.5)
_SOME_GAIN = 1e-3  # of the null model's error
_NET_RIDGE = 0.3  # of the best ridge, as dropping terms does part of its work
_SMOOTH_GRID = 0.2  # its grid's density, as a share of `per_decade`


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
        self.templates = [
            Candidate(self.whole.full_rank, Lasso(), 0.0, whiten=whiten)
            for whiten in self.fixed.whitens or [False]
        ]
        #: Whether fits with any number of terms can win.
        self.selects_freely = not self.fixed.selectors and self.fixed.per_responses != (True,)

        self.dense: list[Evaluations] = []  # the ridges
        self.sparse: list[Evaluations] = []  # the lists and the elastic nets
        self.ridge = 0.0  # the best plain one
        self.ridge_error = np.inf
        self.list_size = 1  # of the best list
        self.base = 0.0  # the operations that the ridge and the lists took
        self.nonconvex: NonconvexSearch | None = None

    def _keep(self, new: list[Evaluations], kind: list[Evaluations]) -> None:
        kind += new
        self.evaluator.found += new

    def _gain(self, error: float) -> float:
        return self.evaluator.null_error - error

    def _new_budget(self) -> Budget:
        return Budget(self.evaluator.problems, self.base)

    # 1. A ridge

    def ridge_is_needed(self) -> bool:
        return self.whole.predictors.has_axes and not (self.brief and self.fixed.selectors)

    def try_ridge(self) -> None:
        # Beside short lists it is only for comparison, and a given ridge is theirs.
        given = None if self.fixed.selectors else self.fixed.ridges
        for template in self.templates:
            self._keep(tune_ridge(self.evaluator, template, given), self.dense)
        last = self.dense[-1]  # the plain ridge comes last, if it is solved apart
        plainest = min(last.variants, key=lambda variant: (variant.shrink, -variant.rank))
        self.ridge = last.ridges[0]
        self.ridge_error = last.error[0, last.variants.index(plainest)]

    # 2. Short lists

    def lists_are_needed(self) -> bool:
        return not self.brief or self.fixed.per_responses != (True,)

    def try_lists(self) -> None:
        for selector, template in product(self.fixed.selectors or [Forward()], self.templates):
            new = tune_lists(self.evaluator, replace(template, penalty=selector), self.brief)
            self._keep(new, self.sparse)
        self.list_size = size_of(min(self.sparse, key=lambda each: each.error.min()))
        self.base = spent(self.evaluator.problems)

    # 3. A ridge for each response

    def responses_differ(self) -> bool:
        whole = self.whole
        if self.fixed.per_responses is not None:
            return True in self.fixed.per_responses
        is_open = self.selects_freely and not self.fixed.ridges and not self.templates[0].whiten
        if not (is_open and whole.solver.ridges is not None and whole.predictors.has_axes):
            return False
        found = self.evaluator.team.run(lambda: own_ridges(whole, self.plan.settings))
        # The log-likelihood is −½·log(error) a cell, so the support tells what they would gain.
        promised = 2 * found.support / (whole.split.n * whole.loss.q) * self.ridge_error
        by_shrinking = self.ridge_error - lowest_error(self.dense)
        return found.support > _SUPPORT and promised > _BESIDE_SHRINKAGE * by_shrinking

    def try_ridge_per_response(self) -> None:
        template = replace(self.templates[0], per_response=True)
        self._keep(tune_ridge(self.evaluator, template, self.fixed.ridges), self.dense)

    # 4. An elastic net

    def lists_keep_most(self) -> bool:
        full_rank = self.whole.full_rank
        if not (self.selects_freely and self._new_budget().affords_path(self.list_size, full_rank)):
            return False
        if not self.dense:  # then it is the only fit with many terms
            return True
        least, most = np.multiply(_NET_RANGE, self._gain(lowest_error(self.dense)))
        return bool(least <= self._gain(lowest_error(self.sparse)) <= most)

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
        density = _SMOOTH_GRID if max(ridges) else ROUGH_GRID
        budget = self._new_budget()
        for template, ridge in product(self.templates, ridges):
            evaluations = Evaluations(replace(template, ridge=ridge), variants)
            self.evaluator.follow([evaluations], density, budget)
            self._keep([evaluations], self.sparse)

    # 5. SCAD

    def dropping_terms_pays(self) -> bool:
        error = lowest_error(self.sparse)
        is_level = error <= self.ridge_error * (1 + WORTH)
        # Under a weak signal even the null model is level with the ridge, so the gains must tell.
        beside_ridge = _NET_RANGE[0] * self._gain(self.ridge_error)
        least_gain = max(beside_ridge, _SOME_GAIN * self.evaluator.null_error)
        return self.selects_freely and is_level and self._gain(error) > least_gain

    def try_scad(self) -> None:
        budget = self._new_budget()
        self.nonconvex = NonconvexSearch(self.evaluator, budget, self.ridge, self.list_size)
        self.nonconvex.begin(self.independent)

    # 6. A gentler penalty, and the neighbouring ranks

    def scad_competes(self) -> bool:
        if self.nonconvex is None or self.plan.ranks is not None:
            return False
        return self.nonconvex.error < self.ridge_error

    def try_neighbours(self) -> None:
        assert self.nonconvex is not None
        self.nonconvex.try_neighbours()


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
