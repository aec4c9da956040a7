"""A stateful transform, such as center or bs, as an expression calls it."""

from typing import Any

import numpy as np
import pandas as pd

from penrrr.formula import internals
from penrrr.tables import limits


class Transform:
    """One call of a stateful transform. It skips the rows in which an argument is not finite."""

    def __init__(self, kind: type) -> None:
        self._state = kind()  # the object of patsy's protocol, which does the work
        self.ready = False  # whether it has finished learning

    @property
    def is_builtin(self) -> bool:
        """Whether it is one of patsy's, and not the user's own."""
        return internals.is_builtin(self._state)

    def memorize(self, *args: Any, **kwargs: Any) -> None:
        """Learn from one chunk of the training rows."""
        finite, finite_args = _finite_rows(args)
        limits.check_spline(len(finite), internals.columns_asked(self._state, finite_args, kwargs))
        if finite.any():
            self._state.memorize_chunk(*finite_args, **kwargs)

    def finish(self) -> None:
        """Stop learning."""
        internals.finish(self._state)
        self.ready = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.ready:  # inside a part that is computed on the whole frame
            self.memorize(*args, **kwargs)
            self.finish()
        finite, finite_args = _finite_rows(args)
        computed = self._state.transform(*finite_args, **kwargs) if finite.any() else np.empty(0)
        if finite.all():
            result = computed
        else:
            result = np.full((len(finite), *np.shape(computed)[1:]), np.nan)
            result[finite] = computed
        index = getattr(args[0], "index", None)
        return with_index(result, index) if isinstance(index, pd.Index) else result

    def learnt(self) -> dict[str, Any]:
        """What it has learnt, by name; nothing until it is ready."""
        return internals.learnt_by(self._state) if self.ready else {}

    def restore(self, learnt: dict[str, Any]) -> None:
        """The inverse of `learnt`."""
        if learnt:
            internals.restore(self._state, learnt)
            self.ready = True

    def can_give(self, width: int) -> bool:
        """Whether what it has learnt suits a result with this many columns."""
        return internals.can_give(self._state, width)


def with_index(values: Any, index: pd.Index) -> pd.Series | pd.DataFrame:
    """A vector as a Series, or a matrix as a frame. Any labels of its own are replaced."""
    if np.ndim(values) == 1:
        return pd.Series(values).set_axis(index)
    return pd.DataFrame(values).set_axis(index)


def _finite_rows(args: tuple[Any, ...]) -> tuple[np.ndarray, list[Any]]:
    """Which rows are finite in every argument, and the arguments on those rows."""
    n = len(args[0])

    def has_rows(argument: Any) -> bool:
        # A list is an option, such as the knots, even if it happens to have n items.
        return np.shape(argument)[:1] == (n,) and not isinstance(argument, list)

    finite = np.ones(n, bool)
    for argument in filter(has_rows, args):
        values = np.asarray(argument)
        if values.dtype.kind == "f":
            finite &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    return finite, [argument[finite] if has_rows(argument) else argument for argument in args]
