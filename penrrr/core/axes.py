"""All of Z, turned so that G = I and the ridge is diagonal.

Without selection nothing more is needed, however wide X is.
"""

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.predictors import Columns, Predictors
from penrrr.core.scaling import ROUNDING
from penrrr.core.working_set import WorkingSet

_NEGLIGIBLE = 1e-6  # with a smaller factor than this, a term would drown the others in rounding


class Axes(WorkingSet):
    """Uncorrelated unit scores, each a group of its own."""

    def __init__(
        self, predictors: Predictors, train: Array, test: Array, ridge_weights: Array
    ) -> None:
        self.predictors, self.split, self.whole, self.memo = predictors, predictors.split, True, {}
        self.train, self.test = Columns(np.ascontiguousarray(train)), Columns(test)
        self.groups = self.columns = np.arange(len(train))
        self.starts = np.arange(len(train) + 1)
        self.curvatures, self.ridge_weights = np.ones(len(train)), ridge_weights


class PrincipalAxes(Axes):
    """The axes of a ridge, which positive `factors` may multiply for each group."""

    def __init__(self, predictors: Predictors, exact: bool, factors: Array | None = None) -> None:
        self._factors = None if factors is None else factors.repeat(predictors.layout.widths)
        self.variances, train, test, self._back = predictors.principal_axes(exact, self._factors)
        super().__init__(predictors, train, test, 1 / self.variances)

    def in_columns(self, B: Array) -> tuple[WorkingSet, Array]:
        predictors, B = self.predictors, B @ self._back
        if predictors.p > len(self.split.train.w):
            B = predictors.scaling.standardize(predictors.transpose_times(B))
            if self._factors is not None:
                B /= self._factors
        everything = WorkingSet(predictors, np.arange(len(predictors.layout.widths)))
        return everything, B * predictors.scaling.live


class PartlyFreeAxes(Axes):
    """The axes of a ridge that spares the `free` groups.

    The first span those groups. The rest are the principal axes of what they leave unexplained.
    A fit is the sum of a part on the `principal` axes and a part on the free groups' own columns.
    """

    def __init__(self, principal: PrincipalAxes, free: WorkingSet) -> None:
        self._principal, self._free = principal, free
        weighted = principal.train.dense * principal.split.train.w
        left, sizes, right = np.linalg.svd(free.train.transpose_times(weighted))
        count = np.count_nonzero(sizes**2 > ROUNDING * np.sum(sizes**2))
        spanned, rest = left.T[:count], left.T[count:]
        variances, rotation = np.linalg.eigh(rest * principal.variances @ rest.T)
        rest = rotation.T @ rest
        turn = np.vstack([spanned, rest])

        # Of all the ways to make an axis, the one that costs the ridge least.
        cheapest = rest * principal.variances / variances[:, None]
        self._to_principal = np.vstack([np.zeros_like(spanned), cheapest])
        self._to_free = (turn - self._to_principal) @ spanned.T / sizes[:count] @ right[:count]
        test = principal.test.times(self._to_principal) + free.test.times(self._to_free)
        ridge_weights = np.concatenate([np.zeros(count), 1 / variances])
        super().__init__(principal.predictors, principal.train.times(turn), test, ridge_weights)

    def in_columns(self, B: Array) -> tuple[WorkingSet, Array]:
        everything, coefficients = self._principal.in_columns(B @ self._to_principal)
        coefficients[..., self._free.columns] += B @ self._to_free
        return everything, coefficients * self.predictors.scaling.live


def ridge_axes(predictors: Predictors, factors: Array) -> Axes:
    """The axes of a ridge that is multiplied by these factors, of which some may be 0."""
    free = spared(factors)
    principal = PrincipalAxes(predictors, False, np.where(free, factors[~free].min(), factors))
    if not free.any():
        return principal
    return PartlyFreeAxes(principal, WorkingSet(predictors, np.flatnonzero(free)))


def spared(factors: Array) -> Array:
    """The groups on which a ridge with these factors does not act."""
    return factors < _NEGLIGIBLE * min(factors.max(), 1.0)
