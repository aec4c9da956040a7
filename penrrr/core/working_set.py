"""The columns that the solver sees, and the matrices that it needs of them."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from penrrr.core.kernels import linalg
from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.columns import Columns, DenseColumns, check_size
from penrrr.core.predictors import Predictors

T = TypeVar("T")

# With so many columns for each row, a sweep is cheaper on Z than on its Gram matrix. It takes more
# while that matrix stays in cache, and a small one is always best.
_WIDE_COLUMNS_A_ROW = 1.5
_CACHED_COLUMNS_A_ROW = 3.5
_CACHED_COLUMNS = 640
_WIDE_COLUMNS = 256
# G is light up to so many entries, or to one for so many of X's. Six then weigh about as packed X.
_LIGHT_ENTRIES = 1_500_000
_X_ENTRIES_A_KEPT_ONE = 200


class WorkingSet:
    """Some groups with k columns in all, in the order in which they are swept.

    Its matrices are computed when they are first needed, and kept until `release`.
    `ridge_factors` multiply the ridge, and are given for all of X's groups.
    """

    def __init__(
        self, predictors: Predictors, groups: Array, ridge_factors: Array | None = None
    ) -> None:
        self.predictors = predictors
        self.split = predictors.split
        self.groups = groups
        self.columns, self.starts = predictors.grouping.locate(groups)
        self.has_all_groups = len(groups) == predictors.grouping.n_groups
        #: Each group's block of G is its curvature times the identity.
        self.curvatures = predictors.scaling.curvature[groups]
        #: What the ridge is multiplied by, for each of these groups.
        self.ridge_weights = np.ones(len(groups))
        if ridge_factors is not None:
            self.ridge_weights = ridge_factors[groups]
        #: Whether its matrices are small beside its training columns, and so outlast a `pause`.
        self.lasts = False
        self._ridge_factors = ridge_factors
        self._cache: dict[Hashable, Any] = {}
        self._copies: set[Hashable] = set()

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Something that depends on these columns, computed once. Losses keep theirs here too."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def cached_copy(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`cached`, for a copy of the training columns, which is large but soon made again."""
        self._copies.add(key)
        return self.cached(key, compute)

    def release(self) -> None:
        """Let go of the matrices, which all the folds would otherwise hold at once."""
        self._cache.clear()

    def pause(self) -> None:
        """`release`, for a set that will be used again. Packed columns cost far less than G."""
        if self.lasts:
            self._cache.pop("train", None)
            return
        self.lighten()
        gram = self._cache.get("gram")
        self.release()
        if gram is not None and self._is_of_large_packed_x:
            self._cache["gram"] = gram

    def lighten(self) -> None:
        """Before all the folds wait for a pass, let go of what is heavy and soon made again.

        That is any copy of the columns, and a G that counting bits gives back.
        """
        if self.split.data.X.shares_passes:
            for key in self._copies:
                self._cache.pop(key, None)
        n, p = self.split.data.X.shape
        is_heavy = len(self.columns) ** 2 > max(n * p / _X_ENTRIES_A_KEPT_ONE, _LIGHT_ENTRIES)
        if is_heavy and self._is_of_large_packed_x and np.ptp(self.split.train.w) == 0:
            self._cache.pop("gram", None)

    @property
    def _is_of_large_packed_x(self) -> bool:
        X = self.split.data.X
        return X.is_compact and X.shares_passes

    @property
    def train(self) -> Columns:
        return self.cached("train", lambda: self.predictors.columns(self.groups, self.split.train))

    @property
    def test(self) -> Columns:
        return self.cached("test", lambda: self.predictors.columns(self.groups, self.split.test))

    @property
    def uses_root(self) -> bool:
        """Whether the solver should work on `gram_root`, and not on `gram`."""
        n = self.split.n
        cached = min(_CACHED_COLUMNS_A_ROW * n, _CACHED_COLUMNS)
        return len(self.columns) > max(_WIDE_COLUMNS_A_ROW * n, cached, _WIDE_COLUMNS)

    @property
    def gram(self) -> Array:
        """G = ZᵀZ / n on the training rows, k × k."""
        check_size(len(self.columns), len(self.columns))
        return self.cached("gram", lambda: self.train.gram(self.split.train.w))

    @property
    def gram_root(self) -> Array:
        """L such that G = L·Lᵀ, k × n."""
        return self.cached("root", lambda: self.train.transposed * np.sqrt(self.split.train.w))

    def of(self, groups: Array) -> "WorkingSet":
        """A set of these groups on the same rows, with nothing computed yet."""
        return WorkingSet(self.predictors, groups, self._ridge_factors)

    def only(self, keep: Array) -> "WorkingSet":
        """The set of the groups that this mask marks. It keeps what is already computed."""
        smaller = self.of(self.groups[keep])
        columns = self.columns_of(keep)
        train = self._cache.get("train")
        if isinstance(train, DenseColumns):
            smaller.cached("train", lambda: DenseColumns(train.transposed[columns]))
        if "gram" in self._cache:
            smaller.cached("gram", lambda: _square_part(self.gram, columns))
        return smaller

    def columns_of(self, marked: Array) -> Array:
        """The places of the columns of the groups that this mask marks."""
        if len(self.groups) < len(self.columns):
            marked = marked.repeat(np.diff(self.starts))
        return np.flatnonzero(marked)

    def extended(self, groups: Array) -> "WorkingSet":
        """The set with these groups at its end. It keeps what is already computed."""
        grown = self.of(np.append(self.groups, groups))
        w = self.split.train.w
        size = len(grown.columns)
        old = self._cache.get("train")
        if isinstance(old, DenseColumns):  # any other kind is cheap to take again
            check_size(size, len(w) if grown.uses_root else size)
            new = self.predictors.columns(groups, self.split.train).transposed
            grown.cached("train", lambda: DenseColumns(np.concatenate([old.transposed, new])))
        if "gram" in self._cache and not grown.uses_root:
            check_size(size, size)
            grown.cached("gram", lambda: grown.train.gram(w, known=self.gram))
        return grown

    def norms(self, B: Array) -> Array:
        """Each group's importance, from any × r × k coefficients."""
        return self.norms_from_squares(np.einsum("...rk,...rk->...k", B, B))

    def norms_from_squares(self, squares: Array) -> Array:
        """The square root of each group's sum, from any × k squares."""
        if len(self.groups) < len(self.columns):
            squares = np.add.reduceat(squares, self.starts[:-1], axis=-1)
        return np.sqrt(squares)

    def in_columns(self, B: Array) -> tuple["WorkingSet", Array]:
        """A set of X's own groups, and B on that. Only `axes` have anything to change."""
        return self, B


def _square_part(gram: Array, columns: Array) -> Array:
    part = np.empty((len(columns), len(columns)))
    linalg.take_square(gram, columns, part)
    return part
