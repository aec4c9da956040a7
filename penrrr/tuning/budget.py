"""The operations that the default may spend beyond its ridge and its short lists.

They are counted from the fits' sizes and never from a clock, so every machine gets the same result.
"""

from penrrr.core.problem import Problem
from penrrr.tuning.evaluations import Evaluations

_LEAST = 2e10  # about half a second, which even the smallest data gets
# Beyond that, so many times what the principal axes took: a product, and an eigendecomposition.
_TIMES_THE_AXES = 3.0
_EIGEN_OPERATIONS = 10  # times the cube of a matrix's order
_RIDGE_SOLVES = 3  # and where each ridge takes a solve, so many fits as large as those
_SLOWER = 8.0  # a solver's operations take so many times as long as those of one large product
_LEAST_PASS = 4  # a pass over X is limited by memory, and costs as much as for this rank


class Budget:
    """What is left for one search on these problems, of which the first has all the rows."""

    def __init__(self, problems: list[Problem]) -> None:
        self._whole = problems[0]
        self._n_problems = len(problems)
        predictors = self._whole.predictors
        smaller, larger = sorted([float(len(predictors.split.train.w)), float(predictors.p)])
        axes = smaller**2 * larger + _EIGEN_OPERATIONS * smaller**3
        self._left = _LEAST + _TIMES_THE_AXES * axes * self._n_problems
        if not self._whole.solver.has_closed_form:
            self._left += _RIDGE_SOLVES * self._cost(smaller, self._whole.full_rank)

    def affords(self, n_terms: float, rank: int, fits: int) -> bool:
        """Whether so many more fits of this size can be made."""
        return fits * self._cost(n_terms, rank) < self._left

    def _cost(self, n_terms: float, rank: int) -> float:
        """Of one fit on a path in every split, where it selects so many terms."""
        whole = self._whole
        predictors = whole.predictors
        columns = n_terms * predictors.p / predictors.grouping.n_groups
        operations = whole.solver.operations(columns, rank) + _EIGEN_OPERATIONS * rank**3
        if predictors.p > whole.solver.few_columns:  # a pass over X finds the terms that enter
            operations += 2 * max(rank, _LEAST_PASS) * predictors.p * len(whole.split.train.w)
        return _SLOWER * operations * self._n_problems

    def spend_on(self, evaluations: Evaluations, count: int) -> None:
        """Take off the last `count` fits of a path."""
        for n_terms in evaluations.selection.n_selected[-count:]:
            self._left -= self._cost(n_terms, evaluations.solved.rank)
