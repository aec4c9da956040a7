"""A stateful transform, such as center or bs, as an expression calls it."""

from typing import Any

import numpy as np
import pandas as pd

from penrrr.formula import internals
from penrrr.tables import limits


class Transform:
    """One call of a stateful transform. It skips the rows in which an argument is not finite."""

    def __init__(self, kind: type) -> None:
        self.state, self.ready = kind(), False

    def memorize(self, *args: Any, **kwargs: Any) -> None:
        rows, some = _finite(args)
        limits.check_spline(len(rows), internals.columns_asked(self.state, some, kwargs))
        if rows.any():
            self.state.memorize_chunk(*some, **kwargs)

    def finish(self) -> None:
        internals.finish(self.state)
        self.ready = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.ready:  # inside a part that is computed on the whole frame
            self.memorize(*args, **kwargs)
            self.finish()
        rows, some = _finite(args)
        out = self.state.transform(*some, **kwargs) if rows.any() else np.empty(0)
        if not rows.all():
            out, found = np.full((len(rows), *np.shape(out)[1:]), np.nan), out
            out[rows] = found
        index = getattr(args[0], "index", None)
        if not isinstance(index, pd.Index):
            return out
        return (pd.Series if np.ndim(out) == 1 else pd.DataFrame)(out).set_axis(index)


def _finite(args: tuple) -> tuple[np.ndarray, list[Any]]:
    rows = np.ones(len(args[0]), bool)
    by_row = [np.shape(each)[:1] == rows.shape and not isinstance(each, list) for each in args]
    for values in (np.asarray(each) for each, is_rows in zip(args, by_row) if is_rows):
        if values.dtype.kind == "f":
            rows &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    return rows, [each[rows] if is_rows else each for each, is_rows in zip(args, by_row)]
