"""The record of a fit: all that is known of it, and all that a saved file holds.

`Results` labels a record, and `storage` writes and reads one. Neither adds anything to it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.families import Likelihood
from penrrr.core.layout import Layout
from penrrr.errors import InputError
from penrrr.formula import Design, LazySample, Sample
from penrrr.inference.calibration import Calibration
from penrrr.tuning import Outcome, Source
from penrrr.tuning.accuracy import Accuracy
from penrrr.tuning.optimism import CVRSquared


class ImportancePath(NamedTuple):
    """The importance of the terms along a path of λ."""

    lams: np.ndarray
    terms: np.ndarray  # those that are ever selected
    values: np.ndarray  # λs × terms


class Twins(NamedTuple):
    """A strong term that fails its test, and the term that the test cannot tell it from."""

    term: int
    twin: int
    correlation: float  # to two digits


class RowSummary(NamedTuple):
    """What a file without the training rows keeps in their place."""

    digest: str | None = None  # of the responses and the folds, for `compare`
    outliers: np.ndarray | None = None  # how many each response has
    path: ImportancePath | None = None  # where the curve lacks it, as it does for a ridge
    by_size: Accuracy | None = None
    by_rank: Accuracy | None = None
    ridge_rsquared: CVRSquared | None = None
    twins: Twins | None = None
    cv_rsquared: np.ndarray | None = None  # of each response; NaN where it would show a row


@dataclass(frozen=True, eq=False)
class SavedInference:
    """The results of inference that a file keeps, so that they outlive the training rows."""

    tests: np.ndarray | None  # terms × TERM_COLUMNS; None where they could not be found
    note: str  # what the p-values mean, or why there are none
    calibration: Calibration | None = None  # for prediction intervals
    outdated: bool = False  # read from a file of format version 2; saved again, only `note` says so


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord:
    """One fit. Other fits to the same data, as from `Results.at`, share all but the `outcome`."""

    design: Design  # the names, and how to make the columns of new rows
    layout: Layout
    outcome: Outcome  # the coefficients, and how they were chosen
    n_dropped: int  # rows with missing values
    notes: list[str]  # from reading the data
    weighted: bool
    scaled_a: bool = True  # whether `A` is shown in the responses' units; not in version-1 files
    related: bool = False  # whether the rows of Dask data are, which their moments do not show

    # The training rows, where they are at hand
    sample: Sample | LazySample | None = None  # with their labels
    source: Source | None = None  # as the core takes them: `Data`, or the `Moments` of Dask data

    # What the fit's file held, if it came from one
    saved_inference: SavedInference | None = None
    row_summary: RowSummary | None = None

    @property
    def fit(self) -> Estimate:
        return self.outcome.fit

    @property
    def likelihood(self) -> Likelihood:
        return self.layout.likelihood

    @property
    def error_name(self) -> str:
        """What cross-validation averages."""
        if not self.likelihood.has_units.all():
            return "deviance"
        return "capped squared error" if self.likelihood.is_robust.any() else "squared error"

    @property
    def has_covariates(self) -> bool:
        """Whether there are any besides the intercept."""
        return len(self.design.covariate_columns) > int(self.design.intercept)

    @property
    def has_stored_x(self) -> bool:
        """Whether X lies on disk or on a cluster, so that neither a file nor a pickle holds it."""
        return isinstance(self.source, Data) and not self.source.X.in_memory

    @property
    def selected_terms(self) -> np.ndarray:
        """The numbers of the selected terms, in the design's order."""
        return np.flatnonzero(self.fit.importance)

    @property
    def ranking(self) -> np.ndarray:
        """The numbers of all the terms, in the one order in which tables and plots show them.

        The selected ones come first. Then it goes by the order of the short lists, where there is
        one and as far as it reaches, and then by importance.
        """
        importance = self.fit.importance
        place = np.full(len(importance), len(importance))
        if self.outcome.order is not None:
            place[self.outcome.order] = np.arange(len(self.outcome.order))
        return np.lexsort([-importance, place, importance == 0])

    @property
    def ranked_terms(self) -> np.ndarray:
        """The numbers of the selected terms, in the order of `ranking`."""
        return self.ranking[: len(self.selected_terms)]

    @property
    def places(self) -> np.ndarray:
        """Each term's place in `ranking`."""
        return np.argsort(self.ranking)

    @property
    def selected_columns(self) -> np.ndarray:
        """The numbers in X of the selected terms' columns."""
        return self.layout.columns(self.selected_terms)

    @property
    def selected_column_terms(self) -> np.ndarray:
        """The number of the term that each of `selected_columns` belongs to."""
        terms = self.selected_terms
        return terms.repeat(self.layout.widths[terms])

    @property
    def selected_term_names(self) -> list[Any]:
        return self.term_names(self.selected_terms)

    @property
    def has_slopes(self) -> np.ndarray:
        """Whether each response depends on any term."""
        return np.asarray(self.fit.A.any(axis=1))

    @property
    def selected_response_names(self) -> list[Any]:
        """The names of the responses that have slopes."""
        return list(self.design.responses[self.has_slopes])

    @property
    def response_ridges(self) -> np.ndarray:
        """Each response's ridge. Under `per_response`, the candidate's is only a multiplier."""
        own = self.fit.response_ridges
        return np.full(len(self.design.responses), self.fit.candidate.ridge) if own is None else own

    @property
    def rank_reached(self) -> int:
        """The number of components, which can be below the rank limit."""
        return self.fit.A.shape[1]

    @property
    def component_names(self) -> pd.Index:
        return pd.Index([f"RR{h + 1}" for h in range(self.rank_reached)], dtype=object)

    def term_names(self, terms: np.ndarray) -> list[Any]:
        """The names of the terms with these numbers."""
        names = self.design.terms
        return [names[term] for term in terms]

    def require_source(self, what: str) -> Source:
        """The training rows or their moments, which the method `what` cannot do without."""
        if self.source is None:
            raise InputError(f"{what} needs the training rows, which were not saved with this fit.")
        if isinstance(self.source, Data):
            self.source.X.check_unchanged()
        return self.source

    def require_data(self, what: str) -> Data:
        """The training rows in memory, which the method `what` cannot do without."""
        source = self.require_source(what)
        if not isinstance(source, Data):
            raise InputError(
                f"{what} needs the rows in memory, but this fit was made on Dask data."
            )
        return source

    def require_sample(self, what: str) -> Sample:
        """The labelled training rows in memory, which the method `what` cannot do without."""
        self.require_data(what)
        return cast(Sample, self.sample)
