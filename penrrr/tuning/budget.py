"""The operations that the default may spend on its elastic net, and again on its nonconvex fits.

They are counted, and never read from a clock, so a busy machine gets the same result. A solver does
some 1e10 of them a second.
"""

from penrrr.core.problem import Problem

_LEAST = 5e9  # which even the smallest data gets
# Beyond that come about three times the cost of the principal axes, on each split. Their large
# product and their eigendecomposition run several times faster than a solver's operations.
_TIMES_THE_PRODUCT = 0.4  # of n·p·min(n, p)
_TIMES_THE_CUBE = 4.0  # of min(n, p)
_DEAR = 5e8  # for one solve in every split
_TYPICAL_PATH = 10  # fits
_TYPICAL_ROUNDS = 10  # of one fit on a path
_COMPONENT_OPERATIONS = 3  # times the cube of the rank, to find and score one fit's components


def is_dear(problems: list[Problem], n_terms: int) -> bool:
    """Whether a ridge on so many terms takes solves that are large enough to be sparing with."""
    whole = problems[0]
    if whole.solver.ridges is not None:
        return False
    n_terms = min(n_terms, whole.split.n)
    return fit_operations(problems, n_terms, min(max(n_terms, 1), whole.full_rank)) > _DEAR


def spent(problems: list[Problem]) -> float:
    """The operations that these problems have taken so far."""
    return sum(problem.predictors.operations for problem in problems)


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

    It includes `base`, which is what the ridges and the lists took.
    """

    def __init__(self, problems: list[Problem], base: float) -> None:
        self._problems = problems
        predictors = problems[0].predictors
        smaller, larger = sorted([float(len(predictors.split.train.w)), float(predictors.p)])
        axes = _TIMES_THE_PRODUCT * smaller**2 * larger + _TIMES_THE_CUBE * smaller**3
        self._limit = spent(problems) + _LEAST + axes * len(problems) + base

    def affords(self, n_terms: float, rank: int, fits: int) -> bool:
        """Whether so many more fits of this size can be made."""
        wanted = fits * fit_operations(self._problems, n_terms, rank)
        return spent(self._problems) + wanted < self._limit

    def affords_path(self, n_terms: float, rank: int) -> bool:
        """Whether a path is worth beginning, if its best fit would have about this size."""
        return self.affords(n_terms, rank, _TYPICAL_PATH)
