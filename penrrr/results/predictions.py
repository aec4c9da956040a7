"""A fit applied to rows, old or new, in memory or on Dask.

Each function returns a labelled frame, or for Dask data a lazy one. The functions that Dask runs
are partial applications that hold neither the record nor the training rows.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_choice
from penrrr.formula import LazySample, NewRows, Sample, is_lazy, lazy_new_rows
from penrrr.record import FitRecord
from penrrr.results.fit_cache import FitCache
from penrrr.results.prediction_rule import Classifier, PredictionRule
from penrrr.results.spread import RangeCheck, Spread, measure_spread


def prediction_rule(record: FitRecord, cache: FitCache) -> PredictionRule:
    """The fit's rule, which is made once, since it copies the selected rows of B."""
    if cache.rule is None:
        cache.rule = PredictionRule.of(record)
    return cache.rule


def classifier(record: FitRecord, cache: FitCache) -> Classifier:
    """The fit's classifier, which is made once, since it looks up each response's dtype."""
    if cache.classifier is None:
        cache.classifier = Classifier.of(record, prediction_rule(record, cache))
    return cache.classifier


def training_spread(record: FitRecord, cache: FitCache) -> Spread | None:
    """Where the training rows lie; None if neither they nor the fit's file can tell."""
    if cache.spread is None:
        if record.source is not None:
            with suppress(InputError):  # new rows can be predicted though X's file is gone
                cache.spread = measure_spread(record.source, record.selected_columns)
        elif record.design.spread is not None:
            cache.spread = Spread(*record.design.spread)
    return cache.spread


class NewValues(NamedTuple):
    """What the user passes for new rows. `data` is None for the training rows."""

    data: Any
    offset: Any = None
    covariates: Any = None
    matrices: Any = None

    def joined(self, record: FitRecord, terms: np.ndarray) -> "NewValues":
        """The same, with the matrices that these terms read as a part of `data`."""
        if self.data is None:
            return self
        original = _original_matrices(record) if self.matrices is None else {}
        beside = [self.covariates, self.offset]
        data = record.design.with_matrices(self.data, terms, self.matrices, original, beside)
        return self._replace(data=data, matrices=None)


def _original_matrices(record: FitRecord) -> dict[str, Any]:
    """The fit's own matrices with ids."""
    return record.sample.matrices if isinstance(record.sample, Sample) else {}


def _frame(values: np.ndarray, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(values, index, columns, copy=False)  # nothing else holds the values


@dataclass(frozen=True)
class _Output:
    """Something to compute for each row, such as its means, and how to label that."""

    compute: Callable[[NewRows], np.ndarray]
    columns: pd.Index
    to_frame: Callable[[np.ndarray, pd.Index, pd.Index], pd.DataFrame] = _frame
    needs_offset: bool = True

    def frame(self, rows: NewRows) -> pd.DataFrame:
        return self.to_frame(self.compute(rows), rows.index, self.columns)

    def empty_frame(self) -> pd.DataFrame:
        """A frame without rows, which tells Dask the columns and their dtypes."""
        return self.to_frame(np.empty((0, len(self.columns))), pd.RangeIndex(0), self.columns)


def predict(record: FitRecord, cache: FitCache, new: NewValues, which: str) -> Any:
    """See `Results.predict`."""
    check_choice(which, "which", ["mean", "linear", "class"])
    if which == "class":
        return _predict_classes(record, cache, new)
    rule = prediction_rule(record, cache)
    compute = rule.mean if which == "mean" else rule.linear
    output = _Output(compute, record.design.responses)
    return _apply(record, cache, output, new)


def _predict_classes(record: FitRecord, cache: FitCache, new: NewValues) -> Any:
    """A frame of binary responses' labels, or a series of a multinomial response's."""
    if not record.likelihood.is_categorical.all():
        raise InputError("which='class' needs binomial or multinomial responses.")
    multinomial_name = record.design.response_name
    if multinomial_name is None:
        columns = record.design.responses
    else:
        columns = pd.Index([multinomial_name], tupleize_cols=False)
    classify = classifier(record, cache)
    output = _Output(classify.labels, columns, classify.to_frame)
    labels = _apply(record, cache, output, new)
    is_frame = hasattr(labels, "columns")  # a Dask array gives an array
    if multinomial_name is not None and is_frame:
        return labels.iloc[:, 0]
    return labels


def transform(record: FitRecord, cache: FitCache, new: NewValues) -> Any:
    """See `Results.transform`."""
    rule = prediction_rule(record, cache)
    output = _Output(rule.scores, record.component_names, needs_offset=False)
    return _apply(record, cache, output, new)


def residuals(record: FitRecord, cache: FitCache) -> Any:
    """See `Results.resid`."""
    sample = _training_sample(record)
    rule = prediction_rule(record, cache)
    responses = record.design.responses
    if isinstance(sample, LazySample):
        empty_frame = _Output(rule.mean, responses).empty_frame()
        return sample.map(partial(_residual_frame, rule, responses), empty_frame)
    return _residual_frame(rule, responses, sample)


def _apply(record: FitRecord, cache: FitCache, output: _Output, new: NewValues) -> Any:
    """The output for the new rows; or if there are none, for the training rows."""
    rule = prediction_rule(record, cache)
    if new.data is None:
        if new.offset is not None or new.covariates is not None:
            raise InputError("offset= and covariates= go with new data; pass that too.")
        if new.matrices is not None:
            raise InputError(
                "matrices= goes with a frame. If there is none, pass the matrix alone."
            )
        sample = _training_sample(record)
        if isinstance(sample, LazySample):
            return sample.map(partial(_training_frame, rule, output), output.empty_frame())
        return _training_frame(rule, output, sample)

    design = record.design
    spread = training_spread(record, cache)
    check = None
    if spread is not None:
        check = RangeCheck(spread, design.covariate_columns, design.columns, rule.columns)
    data = new.joined(record, rule.terms).data
    options = {"offset": new.offset, "covariates": new.covariates, "linear": output.needs_offset}
    if is_lazy(data):
        on_partition = partial(_new_frame, check, output)
        return lazy_new_rows(
            design, data, rule.terms, on_partition, output.empty_frame(), **options
        )
    return _new_frame(check, output, design.new_rows(data, rule.terms, **options))


def _training_sample(record: FitRecord) -> Sample | LazySample:
    if record.sample is None:
        raise InputError("This needs the training rows, which were not saved with this fit.")
    if isinstance(record.sample, Sample):
        record.sample.X.check_unchanged()
    return record.sample


def _training_frame(rule: PredictionRule, output: _Output, sample: Sample) -> pd.DataFrame:
    return output.frame(rule.rows_of(sample))


def _residual_frame(rule: PredictionRule, responses: pd.Index, sample: Sample) -> pd.DataFrame:
    return pd.DataFrame(rule.residuals(sample), sample.index, responses)


def _new_frame(check: RangeCheck | None, output: _Output, rows: NewRows) -> pd.DataFrame:
    if check is not None:
        check.warn_if_far(rows)
    return output.frame(rows)
