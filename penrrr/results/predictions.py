"""A fit applied to rows, old or new, in memory or on Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_choice
from penrrr.formula import LazySample, is_lazy, lazy_new_rows
from penrrr.results.estimates import Estimates


def _labelled(function: Callable, frame: Callable, columns: pd.Index, rows: Any) -> pd.DataFrame:
    return frame(function(rows), rows.index, columns)


class Predictions(Estimates):
    """The methods of `Results` that give a value for each row."""

    def _apply(
        self,
        function: Callable[..., Any],
        columns: pd.Index,
        new: Any,
        frame: Callable[..., pd.DataFrame] = pd.DataFrame,
        **options: Any,
    ) -> Any:
        """`function` of the new rows, or of the training rows, as a labelled frame."""
        predictor, sample = self._predictor, self._sample
        function = partial(_labelled, function, frame, columns)
        meta = partial(frame, np.empty((0, len(columns))), pd.RangeIndex(0), columns)
        if new is None:
            if options.get("offset") is not None or options.get("covariates") is not None:
                raise InputError("offset= and covariates= go with new data; pass that too.")
            if sample is None:
                raise InputError(
                    "This needs the training rows, which were not saved with this fit."
                )
            function = partial(predictor.on_sample, function)
            if isinstance(sample, LazySample):
                return sample.map(function, meta())
            return function(sample)
        if is_lazy(new):
            return lazy_new_rows(self._design, new, predictor.terms, function, meta(), **options)
        return function(self._design.new_rows(new, predictor.terms, **options))

    def predict(
        self, new: Any = None, *, which: str = "mean", offset: Any = None, covariates: Any = None
    ) -> Any:
        """Predict the responses, with a row for every row of `new`, under its label.

        Parameters
        ----------
        new : DataFrame or array, optional
            By default the training rows. It needs only the selected terms' columns and the
            covariates. Dask data gives a lazy result.
        which : {"mean", "linear", "class"}
            Means or probabilities, the linear predictor, or the likeliest labels in the
            response's own dtype.
        offset, covariates : array, optional
            For the new rows, where the model was given these as values and not as columns.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.fit("Y1 + ... + Y10 ~ .", df[:80], rank=3).predict(df[80:]).shape
        (20, 10)
        """
        check_choice(which, "which", ["mean", "linear", "class"])
        options = {"offset": offset, "covariates": covariates}
        if which != "class":
            return self._apply(
                getattr(self._predictor, which), self._design.responses, new, **options
            )
        if any(f.values not in ("binary", "classes") for f in self._record.likelihood.families):
            raise InputError("which='class' needs binomial or multinomial responses.")
        name = self._design.response_name
        columns = self._design.responses if name is None else pd.Index([name], tupleize_cols=False)
        labels = self._apply(self._predictor.labels, columns, new, self._predictor.typed, **options)
        return labels.iloc[:, 0] if name is not None and hasattr(labels, "columns") else labels

    def transform(self, new: Any = None, *, covariates: Any = None) -> Any:
        """The component scores: X less its mean and its fit on the covariates, times B.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> list(penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).transform(df))
        ['RR1', 'RR2', 'RR3']
        """
        options = {"covariates": covariates, "linear": False}
        return self._apply(self._predictor.scores, self._components, new, **options)

    @property
    def fittedvalues(self) -> Any:
        """The means for the training rows, missing cells included."""
        return self.predict()

    @property
    def resid(self) -> Any:
        """The responses less `fittedvalues`."""
        return self._apply(self._predictor.resid, self._design.responses, None)
