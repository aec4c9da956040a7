"""The columns that the solver sees, and the matrices that it needs of them."""

from functools import cached_property
from typing import Any

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.predictors import Columns, Predictors, SparseColumns, check_size

# Beyond this many columns a row, and this many in all, a sweep is cheaper on Z than on G.
_ROOT_RATIO, _ROOT_COLUMNS = 1.5, 256


class WorkingSet:
    """Some groups, in the order in which they are swept. Nothing is computed until it is needed.

    `ridge_factors` multiply the ridge, and are given for all of X's groups.
    """

    def __init__(
        self, predictors: Predictors, groups: Array, ridge_factors: Array | None = None
    ) -> None:
        self.predictors, self.split, self.groups = predictors, predictors.split, groups
        self.columns, self.starts = predictors.layout.columns(groups)
        self.whole = len(groups) == len(predictors.layout.widths)
        self.curvatures = predictors.scaling.curvature[groups]
        self._ridge_factors = ridge_factors
        self.ridge_weights = (
            np.ones(len(groups)) if ridge_factors is None else ridge_factors[groups]
        )
        self.memo: dict[Any, Any] = {}  # for what a loss computes of these columns

    @cached_property
    def train(self) -> Columns | SparseColumns:
        return self.predictors.columns(self.groups, self.split.train)

    @cached_property
    def test(self) -> Columns | SparseColumns:
        return self.predictors.columns(self.groups, self.split.test)

    @property
    def root(self) -> bool:
        """Whether `factor` is a root of G, and not G itself."""
        return len(self.columns) > max(_ROOT_RATIO * self.split.n, _ROOT_COLUMNS)

    @cached_property
    def factor(self) -> Array:
        if self.root:
            return self.train.dense * np.sqrt(self.split.train.w)
        check_size(len(self.columns), len(self.columns))
        return self.train.gram(self.split.train.w)

    def extended(self, groups: Array) -> "WorkingSet":
        """The set with these groups at its end. It keeps what is already computed."""
        grown = WorkingSet(
            self.predictors, np.concatenate([self.groups, groups]), self._ridge_factors
        )
        if self.predictors.sparse or "train" not in vars(self):
            return grown
        new, old, size = WorkingSet(self.predictors, groups), len(self.columns), len(grown.columns)
        check_size(size, len(self.split.train.w) if grown.root else size)
        grown.train = Columns(np.concatenate([self.train.dense, new.train.dense]))
        if "factor" in vars(self) and not grown.root:
            grown.factor = G = np.empty((size, size))
            np.matmul(new.train.dense * self.split.train.w, grown.train.dense.T, out=G[old:])
            G[:old, :old], G[:old, old:] = self.factor, G[old:, :old].T
        return grown

    def release(self) -> None:
        """Let go of the matrices, which all the folds would otherwise hold at once."""
        for name in "train", "test", "factor":
            vars(self).pop(name, None)
        self.memo.clear()

    def norms(self, B: Array) -> Array:
        """Each group's importance, from any × r × k coefficients."""
        return self.group_roots(np.einsum("...rk,...rk->...k", B, B))

    def group_roots(self, squares: Array) -> Array:
        """The root of each group's sum, along the last axis."""
        if len(self.groups) < len(self.columns):
            squares = np.add.reduceat(squares, self.starts[:-1], axis=-1)
        return np.sqrt(squares)

    def in_columns(self, B: Array) -> tuple["WorkingSet", Array]:
        """A set of X's own groups, and B on that."""
        return self, B
