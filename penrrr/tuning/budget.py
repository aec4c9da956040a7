"""The operations that the default may spend beyond its ridge and its short lists.

They are counted from the fits' sizes and never from a clock, so every machine gets the same result.
"""

from penrrr.core.problem import Problem
from penrrr.tuning.evaluations import Evaluations

_LEAST = 1e10  # about half a second, which even the smallest data gets
_TIMES_THE_AXES = 30.0  # and so many times the operations of the principal axes, on each split
_COMPONENT_OPERATIONS = 30  # times the cube of the rank, to find and score a fit's components


class Budget:
    """What is left for one search on these problems, of which the first has all the rows."""

    def __init__(self, problems: list[Problem]) -> None:
        self._whole = problems[0]
        self._n_problems = len(problems)
        axes = self._whole.predictors.axes_operations * self._n_problems
        self.left = _LEAST + _TIMES_THE_AXES * axes

    @property
    def is_spent(self) -> bool:
        return self.left <= 0

    def cost(self, n_terms: float, rank: int) -> float:
        """Of one fit on a path in every split, where it selects so many terms."""
        whole = self._whole
        predictors = whole.predictors
        columns = n_terms * predictors.p / predictors.grouping.n_groups
        operations = whole.solver.operations(columns, rank) + _COMPONENT_OPERATIONS * rank**3
        if predictors.p > whole.solver.few_columns:  # a pass over X finds the terms that enter
            operations += 4 * max(rank, 4) * predictors.p * len(whole.split.train.w)
        return operations * self._n_problems

    def spend_on(self, evaluations: Evaluations, count: int) -> None:
        """Take off the last `count` fits of a path."""
        for n_terms in evaluations.selection.n_selected[-count:]:
            self.left -= self.cost(n_terms, evaluations.solved.rank)
