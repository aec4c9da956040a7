"""Some or all of Z's groups, turned so that G = I and the ridge is diagonal.

A fit without selection needs nothing more, however wide X is.
"""

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.columns import DenseColumns
from penrrr.core.predictors import Predictors
from penrrr.core.principal import principal_components, uses_row_products
from penrrr.core.scaling import ROUNDING
from penrrr.core.working_set import WorkingSet

_NEGLIGIBLE = 1e-6  # with a smaller ridge factor, a term would drown the others in rounding


class Axes(WorkingSet):
    """A working set whose columns are uncorrelated scores of unit variance, each a group.

    They span the columns of X's groups `terms`, which are in increasing order.
    """

    def __init__(
        self, predictors: Predictors, terms: Array, train: Array, test: Array, ridge_weights: Array
    ) -> None:
        super().__init__(predictors, np.zeros(0, int))
        self.terms = terms
        count = len(train)
        self.groups = np.arange(count)
        self.columns = np.arange(count)
        self.starts = np.arange(count + 1)
        self.has_all_groups = True
        self.curvatures = np.ones(count)
        self.ridge_weights = ridge_weights
        self._train = DenseColumns(np.ascontiguousarray(train))
        self._test = DenseColumns(test)

    @property
    def train(self) -> DenseColumns:
        return self._train

    @property
    def test(self) -> DenseColumns:
        return self._test


class PrincipalAxes(Axes):
    """The axes of a ridge, which positive `ridge_factors` may multiply for each group."""

    def __init__(
        self, predictors: Predictors, terms: Array, exact: bool, ridge_factors: Array | None = None
    ) -> None:
        self._multipliers = None
        if ridge_factors is not None:
            self._multipliers = ridge_factors[terms].repeat(predictors.grouping.widths[terms])
        components = principal_components(predictors, terms, exact, self._multipliers)
        self.variances = components.variances
        self._weights = components.weights
        super().__init__(predictors, terms, components.train, components.test, 1 / self.variances)

    def in_columns(self, B: Array) -> tuple[WorkingSet, Array]:
        predictors = self.predictors
        B = B @ self._weights
        if uses_row_products(predictors, self.terms):
            B = predictors.scaling.standardize(predictors.times_x(B))
            if self._multipliers is not None:
                B /= self._multipliers
        own_groups = WorkingSet(predictors, self.terms)
        return own_groups, B * predictors.scaling.varies[own_groups.columns]


class PartlyFreeAxes(Axes):
    """The axes of a ridge that does not act on the `free` groups.

    A fit is the sum of a part on the free groups' own columns, which costs nothing, and a part a on
    the m `principal` axes, which costs Σ a_i² / variance_i. The first axes here span the free
    groups. The others are the principal axes of what those leave unexplained.
    """

    def __init__(self, principal: PrincipalAxes, free: WorkingSet) -> None:
        self._principal = principal
        self._free = free

        # Each axis is a row of m weights on the principal axes. The free columns are `products`ᵀ.
        products = free.train.left_times(principal.train.transposed * principal.split.train.w)
        left, singular_values, right = np.linalg.svd(products)
        count = np.count_nonzero(singular_values**2 > ROUNDING * np.sum(singular_values**2))
        spanning = left.T[:count]
        complement = left.T[count:]
        variances, rotation = np.linalg.eigh(complement * principal.variances @ complement.T)
        others = rotation.T @ complement
        axes = np.vstack([spanning, others])

        # The free part can supply anything within `spanning`. So to make axis j of the others, a
        # need only have others·a = e_j. By Lagrange's rule, the a of least cost is then
        # others_j·diag(principal.variances) / variances_j, and its cost is 1 / variances_j.
        cheapest = others * principal.variances / variances[:, None]
        self._to_principal = np.vstack([np.zeros_like(spanning), cheapest])  # axes × m

        # The free columns make up the difference, through the pseudo-inverse of `products`.
        difference = (axes - self._to_principal) @ spanning.T
        self._to_free = difference / singular_values[:count] @ right[:count]  # axes × free columns

        train = principal.train.scores(axes)
        test = principal.test.scores(self._to_principal) + free.test.scores(self._to_free)
        ridge_weights = np.concatenate([np.zeros(count), 1 / variances])
        super().__init__(principal.predictors, principal.terms, train, test, ridge_weights)

    def in_columns(self, B: Array) -> tuple[WorkingSet, Array]:
        own_groups, coefficients = self._principal.in_columns(B @ self._to_principal)
        free_columns = np.searchsorted(own_groups.columns, self._free.columns)
        coefficients[..., free_columns] += B @ self._to_free
        return own_groups, coefficients * self.predictors.scaling.varies[own_groups.columns]


def make_axes(
    predictors: Predictors, terms: Array, exact: bool, ridge_factors: Array | None
) -> Axes:
    """The axes of a ridge on these terms, which is multiplied by factors of which some may be 0."""
    if not len(terms):
        split = predictors.split
        train = np.zeros((0, len(split.train.w)))
        test = np.zeros((0, len(split.test.w)))
        return Axes(predictors, terms, train, test, np.zeros(0))
    if ridge_factors is None:
        return PrincipalAxes(predictors, terms, exact)
    free = free_of_ridge(ridge_factors)
    positive = np.where(free, ridge_factors[~free].min(), ridge_factors)
    principal = PrincipalAxes(predictors, terms, exact, positive)
    if not free[terms].any():
        return principal
    return PartlyFreeAxes(principal, WorkingSet(predictors, terms[free[terms]]))


def free_of_ridge(ridge_factors: Array) -> Array:
    """Which groups a ridge with these factors does not act on."""
    return ridge_factors < _NEGLIGIBLE * min(ridge_factors.max(), 1.0)
