"""The default's last stages: SCAD and a gentler penalty, at the ranks that are worth trying."""

from functools import partial
from itertools import product

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.fitting.responses import gains_from_whitening, whitening_columns
from penrrr.core.penalties import MCP, SCAD, Penalty
from penrrr.tuning.budget import Budget
from penrrr.tuning.evaluations import lowest_error
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.integers import search_integer
from penrrr.tuning.ridges import least_ridge
from penrrr.tuning.standard_errors import paired_errors

#: The least gain, as a share of the error, that is worth a further search.
WORTH = 0.005
#: The density of a grid without much ridge, as a share of `per_decade`.
ROUGH_GRID = 0.4

_PENALTIES = SCAD(), MCP(20)  # the second's gentle bend suits correlated predictors
_RIDGE_SHARE = 0.05  # of the best ridge on all the terms
_MOST_RIDGE = 0.02  # that one is huge on wide data, but few terms need little
_MOST_WHITENED = 200  # responses
_PILOT_FITS = 4  # of its full size, which the pilot of whitening costs as much as


class NonconvexSearch:
    """`dense_ridge` is the best on all the terms, and `n_terms` the size of the best short list."""

    def __init__(
        self, evaluator: Evaluator, budget: Budget, dense_ridge: float, n_terms: int
    ) -> None:
        assert evaluator.plan.auto is not None
        self._evaluator = evaluator
        self._budget = budget
        self._n_terms = n_terms
        self._errors: dict[tuple[int, Penalty], float] = {}
        self._first_rank = 1

        whole = evaluator.whole
        fixed = evaluator.plan.auto
        curvature = whole.loss.curvature * whole.predictors.scaling.curvature.mean()
        ridge = min(_RIDGE_SHARE * dense_ridge, _MOST_RIDGE * curvature)
        self._ridges = fixed.ridges or (max(ridge, least_ridge(whole)),)
        self._whitens = fixed.whitens or (self._can_whiten(),)
        self._shrinks = fixed.shrinks or (0.0,)

    def _can_whiten(self) -> bool:
        """Whether the responses allow it, the budget affords its pilot, and it is worth it."""
        whole = self._evaluator.whole
        has_units = bool(whole.split.layout.likelihood.has_units.all())
        columns = min(whitening_columns(whole), whole.predictors.p)
        is_affordable = self._budget.affords(columns, whole.full_rank, _PILOT_FITS)
        if not (has_units and 1 < whole.loss.q <= _MOST_WHITENED and is_affordable):
            return False
        return self._evaluator.team.run(partial(gains_from_whitening, whole))

    @property
    def error(self) -> float:
        """The lowest so far."""
        return min(self._errors.values(), default=np.inf)

    def begin(self, independent: float) -> None:
        """Try SCAD at the likeliest rank; or both penalties at the ranks that were given."""
        given = self._evaluator.plan.ranks
        if given is not None:
            for rank, penalty in product(given, _PENALTIES):
                self._error(rank, penalty)
            return
        self._first_rank = self._likely_rank(independent)
        self._error(self._first_rank, SCAD())

    def try_neighbours(self) -> None:
        """Try the other penalty, and with the better of the two, the neighbouring ranks."""
        better = min(_PENALTIES, key=partial(self._error, self._first_rank))
        full_rank = self._evaluator.whole.full_rank
        error = partial(self._error, penalty=better)
        rank = search_integer(error, full_rank, self._first_rank, patience=1, tie=WORTH)
        for penalty in _PENALTIES:
            self._error(rank, penalty)

    def _likely_rank(self, independent: float) -> int:
        """The smallest rank within a paired standard error of the lowest error so far."""
        found = self._evaluator.found
        errors = np.concatenate([each.error.ravel() for each in found])
        ranks = np.concatenate([each.selection.ranks.ravel() for each in found])
        tables = [each.split_errors.reshape(len(each.split_errors), -1) for each in found]
        margins = paired_errors(np.hstack(tables), int(errors.argmin()), independent)
        return int(ranks[errors <= errors.min() + margins].min())

    def _error(self, rank: int, penalty: Penalty) -> float:
        """The lowest error of this penalty at this rank, found once; inf if it is too dear."""
        evaluator = self._evaluator
        if (rank, penalty) not in self._errors and self._budget.affords_path(self._n_terms, rank):
            templates = [
                Candidate(rank, penalty, 0.0, ridge, whiten=whiten, shrink=shrink)
                for ridge, whiten, shrink in product(self._ridges, self._whitens, self._shrinks)
            ]
            new = []
            for together in evaluator.sharing_starts(templates):
                evaluator.follow(together, ROUGH_GRID, self._budget)
                new += together
            evaluator.found += new
            self._errors[rank, penalty] = lowest_error(new)
        return self._errors.get((rank, penalty), np.inf)
