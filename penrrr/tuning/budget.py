"""The operations that the default may spend on its paths.

They are counted, and never read from a clock, so a busy machine gets the same result. A solver does
some 5e9 of them a second.
"""

from penrrr.core.problem import Problem

_LEAST = 3e9  # which even the smallest data gets
# Beyond that come about three times the cost of the principal axes, on each split. Their large
# product and their eigendecomposition run several times faster than a solver's operations.
_TIMES_THE_PRODUCT = 0.4  # of n·p·min(n, p)
_TIMES_THE_CUBE = 4.0  # of min(n, p)
_TYPICAL_ROUNDS = 10  # of one fit on a path
_COMPONENT_OPERATIONS = 3  # times the cube of the rank, to find and score one fit's components


def fit_operations(problems: list[Problem], n_terms: float, rank: int) -> float:
    """A guess at one fit on each of these problems, where it selects so many terms."""
    whole = problems[0]
    predictors = whole.predictors
    columns = n_terms * predictors.p / predictors.grouping.n_groups
    operations = whole.solver.operations(columns, rank, _TYPICAL_ROUNDS)
    operations += _COMPONENT_OPERATIONS * rank**3
    if predictors.p > whole.solver.few_columns:  # a pass over X finds the terms that enter
        operations += predictors.pass_operations(rank)
    return operations * len(problems)


class Budget:
    """What is left for these problems, of which the first has all the rows.

    It also allows as much again as was spent before it was made, on the ridges and the lists.
    """

    def __init__(self, problems: list[Problem]) -> None:
        self._problems = problems
        predictors = problems[0].predictors
        smaller, larger = sorted([float(len(predictors.split.train.w)), float(predictors.p)])
        axes = _TIMES_THE_PRODUCT * smaller**2 * larger + _TIMES_THE_CUBE * smaller**3
        self._limit = _LEAST + axes * len(problems) + 2 * self._spent()

    def _spent(self) -> float:
        return sum(problem.predictors.operations for problem in self._problems)

    def affords(self, n_terms: float, rank: int, fits: int) -> bool:
        """Whether so many more fits of this size can be made."""
        return self._spent() + fits * fit_operations(self._problems, n_terms, rank) < self._limit
