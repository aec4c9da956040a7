"""What tuning returns."""

from dataclasses import dataclass, replace

import numpy as np

from penrrr.core.data import Folds
from penrrr.core.estimate import Estimate
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.tuning.curve import Curve
from penrrr.tuning.optimism import CVRSquared, SplitErrors, errors_of_choice, rsquared
from penrrr.tuning.plan import Plan


@dataclass(frozen=True)
class Outcome:
    """A fit, and how it was arrived at."""

    fit: Estimate
    plan: Plan
    folds: Folds | None
    curve: Curve | None  # None where nothing was chosen
    degenerate_in_a_fold: Array  # responses that lose all their variation there
    rule: str | None  # the `select` that picked the fit; None where the user did
    splits: int  # 0 without cross-validation
    repeats: int = 1  # how often the splits hold each row out
    null_error: float = np.nan  # the held-out error without terms
    dispersions: Array | None = None  # of the responses, where a criterion was scaled by them
    split_errors: SplitErrors | None = None
    #: What takes the place of `split_errors` in a file without the rows.
    saved_rsquared: CVRSquared | None = None
    #: The first terms to enter the short lists, in their order; None if no such list was made.
    order: Array | None = None

    @property
    def recipe(self) -> Plan:
        """The plan that would arrive at this fit again."""
        if self.rule is not None:
            return replace(self.plan, select=self.rule)
        return replace(self.plan, given=self.fit.candidate)

    @property
    def entry(self) -> int | None:
        """The fit's place in the curve, if it has one."""
        if self.curve is None or self.fit.candidate not in self.curve.candidates:
            return None
        return self.curve.candidates.index(self.fit.candidate)

    @cached_property
    def cv_rsquared(self) -> CVRSquared | None:
        """The fit's held-out R², allowing for the choice; None where the splits cannot tell it.

        It is the lower of the fit's own and the search's. So a fit that the user picked from the
        curve is credited with no more than the search achieves.
        """
        errors = self.split_errors
        if errors is None or self.curve is None:
            return self.saved_rsquared
        entry = self.entry
        if entry is None or self.splits < 2 or not self.null_error > 0:
            return None
        of_fit = errors.candidates[:, entry]
        of_choice = errors_of_choice(errors, self.curve, self.repeats, self.recipe.select)
        return min(
            rsquared(of_fit, errors, self.repeats), rsquared(of_choice, errors, self.repeats)
        )
