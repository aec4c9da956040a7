"""A fit applied to rows, old or new, in memory or on Dask."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_choice
from penrrr.formula import LazySample, is_lazy, lazy_new_rows
from penrrr.results.spread import RangeCheck

if TYPE_CHECKING:
    from penrrr.results.results import Results


def _labelled(function: Callable, frame: Callable, columns: pd.Index, rows: Any) -> pd.DataFrame:
    return frame(function(rows), rows.index, columns)


def _checked(check: RangeCheck, function: Callable, rows: Any) -> pd.DataFrame:
    check(rows)
    return function(rows)


def apply(
    res: "Results",
    function: Callable[..., Any],
    columns: pd.Index,
    new: Any,
    frame: Callable[..., pd.DataFrame] = pd.DataFrame,
    **options: Any,
) -> Any:
    """`function` of the new rows, or of the training rows, as a labelled frame."""
    predictor, sample = res._predictor, res.record.sample
    function = partial(_labelled, function, frame, columns)
    meta = partial(frame, np.empty((0, len(columns))), pd.RangeIndex(0), columns)
    if new is None:
        if options.get("offset") is not None or options.get("covariates") is not None:
            raise InputError("offset= and covariates= go with new data; pass that too.")
        if sample is None:
            raise InputError("This needs the training rows, which were not saved with this fit.")
        function = partial(predictor.on_sample, function)
        if isinstance(sample, LazySample):
            return sample.map(function, meta())
        return function(sample)
    if res._spread is not None:
        names = res._design.covariate_columns, res._design.columns
        function = partial(_checked, RangeCheck(res._spread, *names, predictor.columns), function)
    if is_lazy(new):
        return lazy_new_rows(res._design, new, predictor.terms, function, meta(), **options)
    return function(res._design.new_rows(new, predictor.terms, **options))


def predict(res: "Results", new: Any, which: str, **options: Any) -> Any:
    check_choice(which, "which", ["mean", "linear", "class"])
    if which != "class":
        return apply(res, getattr(res._predictor, which), res._design.responses, new, **options)
    if not res.record.likelihood.is_categorical.all():
        raise InputError("which='class' needs binomial or multinomial responses.")
    name = res._design.response_name
    columns = res._design.responses if name is None else pd.Index([name], tupleize_cols=False)
    labels = apply(res, res._predictor.labels, columns, new, res._predictor.typed, **options)
    return labels.iloc[:, 0] if name is not None and hasattr(labels, "columns") else labels
