"""Between a fit and `penrrr.inference`: the labels, the new rows, and what is worked out once."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr import inference
from penrrr.core.data import Data
from penrrr.core.moments import Moments
from penrrr.errors import InputError, check_integer, suggest, warn
from penrrr.formula import is_lazy
from penrrr.inference import calibration, cell_likelihood, prediction
from penrrr.inference.calibration import Calibration
from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.inference.correlated import proxies
from penrrr.inference.means import corrected_means
from penrrr.inference.model_under_test import infer_cost, is_wide
from penrrr.inference.standardized import as_rows
from penrrr.record import SavedInference
from penrrr.tuning import Source

if TYPE_CHECKING:
    from penrrr.plots.names import Labels
    from penrrr.results.results import Results

_UNASKED = 1e10  # multiplications that summary() and save() may spend on p-values: some seconds
_PANELS = 4  # responses that a plot shows by default


@dataclass
class Known:
    """What a fit's file held, if it came from one, and what has been worked out since."""

    saved: SavedInference | None
    tests: inference.CoefTest | None = None
    held_out: np.ndarray | None = None
    calibration: Calibration | None = None

    @classmethod
    def of(cls, source: Source | None, saved: SavedInference | None) -> "Known":
        if saved is not None and saved.outdated and source is not None:  # to be worked out anew
            return cls(None)
        return cls(saved)


class Uncertainty:
    """The work behind the methods of `Results` that say how far to trust it."""

    def __init__(self, res: "Results") -> None:
        self.res, self.known, design = res, res._known, res._design
        c = len(design.covariate_columns)
        moved = None if design.moved is None else design.moved[c:, c:]
        self.names = inference.ModelLabels(design.terms, design.columns, design.responses, moved)

    def infer(self, cov_type: str | None, correlation: float | None) -> inference.CoefTest:
        res, known, default = self.res, self.known, cov_type is None and correlation is None
        if default and known.tests is not None:
            return known.tests.copy()
        if cov_type is None and res.record.related:
            raise InputError(
                "To allow for the groups, or a series, infer() needs the rows in memory, but this "
                "fit was made on Dask data. cov_type='nonrobust' treats the rows as independent."
            )
        found = inference.infer(
            res.record.require_source("infer()"), res._fit, self.names, cov_type, correlation
        )
        if default:
            known.tests = found.copy()
        return found

    def tests(self) -> SavedInference:
        """The default tests of the terms, or the reason that there are none."""
        source, known = self.res.record.source, self.known
        if known.tests is None and known.saved is not None:
            return known.saved
        if (
            known.tests is None
            and source is not None
            and infer_cost(source, self.res._fit) > _UNASKED
        ):
            return SavedInference(None, "They take a while on data this large. Call infer() first.")
        try:
            found = known.tests or self.infer(None, None)
        except InputError as error:
            return SavedInference(None, str(error))
        return SavedInference(found.table[TERM_COLUMNS].to_numpy(), found.note)

    def to_save(self, remove_data: bool) -> SavedInference:
        """The tests, and the quantiles if the file will not hold the rows that they come from."""
        if (
            remove_data and self.res.record.source is not None
        ):  # however long it takes: later is too late
            with suppress(InputError):
                self.infer(None, None)
        found = self.tests()
        if remove_data and not self.res.record.likelihood.is_multinomial:
            with suppress(InputError):  # too few rows or groups to hold any out
                return replace(found, calibration=self.calibration.coarsened(self._counts))
        return found

    @property
    def _counts(self) -> np.ndarray:
        """Each response's number of held-out residuals, or else of rows."""
        source = self.res.record.source
        if isinstance(source, Data):
            return np.sum(~np.isnan(source.Y + self.held_out), axis=0)
        return np.full(len(self.names.responses), self.res.nobs)

    def proxies(self, correlation: float) -> pd.DataFrame:
        data = as_rows(self.res.record.require_source("proxies()"))
        return proxies(data, self.res._fit.importance, self.names.terms, correlation)

    @property
    def held_out(self) -> np.ndarray:
        if self.known.held_out is None:
            data = self.res.record.require_data("Predicting held-out rows")
            self.known.held_out = prediction.held_out(data, self.res.record.outcome)
        return self.known.held_out

    @property
    def calibration(self) -> Calibration:
        res, known = self.res, self.known
        if known.saved is not None and known.saved.calibration is not None:
            return known.saved.calibration
        source = res.record.require_source("get_prediction()")
        if isinstance(source, Moments):
            return calibration.from_sums(res._fit, source.totals[:, 1].sum() / source.n)
        if known.calibration is None:
            fitted = res.predict(which="linear").to_numpy()
            known.calibration = calibration.from_residuals(
                source, self.held_out, fitted, res.record.likelihood, res._fit
            )
        return known.calibration

    @property
    def _has_trials(self) -> bool:
        source, design = self.res.record.source, self.res._design
        if isinstance(source, Data):
            return source.trials is not None
        return "trials" in design.given or "trials" in design.precision_columns

    def _precisions(self, new: Any, option: str, given: Any) -> np.ndarray | None:
        """The weights or trials of the rows to predict; None if they are unknown.

        A zero says no more of a new row than a missing value does, and becomes NaN.
        """
        if new is not None:
            values = self.res._design.new_precisions(new, option, given)
        elif given is not None:
            raise InputError(f"{option}= goes with new data; pass that too.")
        else:
            values = getattr(self.res.record.require_data("get_prediction()"), option)
        return None if values is None else np.column_stack([np.where(values > 0, values, np.nan)])

    def _weights_and_trials(
        self, new: Any, weights: Any, trials: Any, n: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `Prediction` holds them."""
        counted = (self.res.record.likelihood.is_binary) & self._has_trials
        if self.calibration.floor is None and (weights is not None or trials is not None):
            raise InputError(
                "An older penrrr saved this fit without its rows, and its intervals cannot allow "
                "for weights= or trials=. Fit again, or leave those out."
            )
        if trials is not None and not counted.any():
            raise InputError("trials= is only for a model that was fitted with trials.")
        if weights is not None and counted.all():
            raise InputError("A proportion's interval follows from trials=. Leave weights= out.")
        weights = self._precisions(new, "weights", weights)
        trials = self._precisions(new, "trials", trials)
        if trials is None and counted.any():
            warn(
                "The new rows' trials are unknown, so the intervals hold only on average over the "
                "training rows' trials. Pass trials=."
            )
        unknown = np.full((n, 1), np.nan)
        weights = unknown if weights is None else weights
        trials = unknown if trials is None else trials
        return np.where(counted, np.nan, weights), np.where(counted, trials, np.nan)

    def prediction(self, new: Any, weights: Any, trials: Any, **given: Any) -> inference.Prediction:
        res, likelihood = self.res, self.res.record.likelihood
        if likelihood.is_multinomial:
            raise InputError("A class has no interval. predict() gives each class's probability.")
        if is_lazy(new) or (new is None and isinstance(res.record.source, Moments)):
            raise InputError("get_prediction() needs new rows in memory. Call .compute() on them.")
        eta, corrected = res.predict(new, which="linear", **given), None
        source = None if res.record.related else res.record.source
        if source is not None and not is_wide(source, res._fit):
            # The means' intervals are left out where infer() refuses, or a dropped term is absent.
            with suppress(InputError):
                terms = np.arange(len(self.names.terms))
                rows: Any = source if new is None else res._design.new_rows(new, terms, **given)
                corrected = corrected_means(source, res._fit, rows.U, rows.X, rows.offset)
        spread = cell_likelihood.relative_sd(likelihood, res._fit, eta.to_numpy())
        sizes = self._weights_and_trials(new, weights, trials, len(eta))
        return inference.Prediction(eta, likelihood, spread, self.calibration, *sizes, corrected)

    def _responses(self, responses: Any, ranked: np.ndarray) -> np.ndarray:
        """The positions of the named responses; by default the first few of `ranked`."""
        known = list(self.names.responses)
        if responses is None:
            return np.sort(ranked[:_PANELS])
        names = [responses] if isinstance(responses, tuple) else pd.Series(responses).tolist()
        for name in names:
            if name not in known:
                raise InputError(f"{name!r} is not one of the responses.{suggest(name, known)}")
        check_integer(len(names), "The number of responses", 1, 12)
        return np.array([known.index(name) for name in names])

    def plot_intervals(
        self, found: Any, responses: Any, alpha: float, most: int, labels: "Labels", ax: Any
    ) -> np.ndarray:
        from penrrr.plots.intervals import draw_intervals
        from penrrr.plots.names import Names

        most, coef = check_integer(most, "max_terms", 1), self.res.coef
        found = self.infer(None, None) if found is None else found
        if not isinstance(found, inference.CoefTest) or not all(
            ours.equals(theirs) for ours, theirs in zip(coef.axes, found.params.axes)
        ):
            raise InputError("inference must be what this fit's infer() returned.")
        layout, pvalues = self.res.record.layout, found.pvalues.fillna(1.0).to_numpy()
        by_term = found.table["pvalue"].to_numpy()
        if "members" in found.table:
            by_term = np.minimum.reduceat(pvalues.min(axis=1), layout.starts[:-1])
        terms = np.argsort(by_term, kind="stable")
        rows = layout.columns(terms)[:most]
        which = self._responses(responses, np.argsort(pvalues[rows].min(axis=0), kind="stable"))
        names = Names(labels, [*self.names.terms, *coef.index, *coef.columns])
        owners = [self.names.terms[g] for g in terms.repeat(layout.widths[terms])[:most]]
        bounds = found.conf_int(alpha)
        values = [found.params, bounds["lower"], bounds["upper"], coef]
        return draw_intervals(
            np.array([each.to_numpy()[np.ix_(rows, which)] for each in values]),
            names.columns(coef.index[rows], owners),
            [names(name) for name in coef.columns[which]],
            coef.shape,
            1 - alpha,
            ax,
        )

    def plot_predictions(self, responses: Any, labels: "Labels", ax: Any) -> np.ndarray:
        from penrrr.plots.intervals import draw_predictions
        from penrrr.plots.names import Names

        Y, known = self.res.record.require_data("plot_predictions()").Y, self.names.responses
        which, names = self._responses(responses, np.arange(len(known))), Names(labels, known)
        mean = cell_likelihood.mean(self.res.record.likelihood, self.held_out)
        titles = [names(name) for name in known[which]]
        return draw_predictions(Y[:, which], mean[:, which], titles, len(known), ax)
