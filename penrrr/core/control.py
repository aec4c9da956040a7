"""The solver's settings that users can change."""

import math
from dataclasses import dataclass
from numbers import Real

from penrrr.errors import InputError, check_integer


@dataclass(frozen=True)
class Control:
    """The solver's settings.

    Parameters
    ----------
    tol : float
        A fit has converged when its optimality residual is at most tol·min(λ_max, 100λ). The fit
        that is returned is then polished far beyond that.
    max_iter : int
        The most rounds for one fit.
    per_decade : int
        How many values the default grid has for each factor of ten in λ.

    Examples
    --------
    >>> Control(tol=1e-6)
    Control(tol=1e-06, max_iter=5000, per_decade=25)
    """

    tol: float = 1e-4
    max_iter: int = 5000
    per_decade: int = 25

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, Real) and math.isfinite(self.tol) and 0 < self.tol < 1):
            raise InputError(f"tol must lie between 0 and 1; got {self.tol!r}.")
        object.__setattr__(self, "tol", float(self.tol))
        object.__setattr__(self, "max_iter", check_integer(self.max_iter, "max_iter", 1, 10**9))
        per_decade = check_integer(self.per_decade, "per_decade", 1, 1000)
        object.__setattr__(self, "per_decade", per_decade)
