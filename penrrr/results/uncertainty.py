"""Between a fit and `penrrr.inference`: the labels, the new rows, and what is worked out once."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr import inference
from penrrr.core.data import Data
from penrrr.core.moments import Moments
from penrrr.errors import InputError, check_integer, suggest
from penrrr.formula import LazySample, is_lazy
from penrrr.inference import cells, linear, prediction
from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.inference.correlated import proxies
from penrrr.inference.working import as_rows
from penrrr.results.findings import Findings

if TYPE_CHECKING:
    from penrrr.plots.names import Labels
    from penrrr.results.results import Results

_UNASKED = 1e10  # multiplications that summary() and save() may spend on p-values: some seconds
_PANELS = 4  # responses that a plot shows by default


@dataclass
class Known:
    """What a fit's file held, if it came from one, and what has been worked out since."""

    saved: Findings | None
    grouped: bool
    tests: inference.CoefTest | None = None
    held_out: np.ndarray | None = None

    @classmethod
    def of(cls, sample: Any, saved: Findings | None) -> "Known":
        lazy = isinstance(sample, LazySample)
        return cls(saved, sample.grouped if lazy else saved is not None and saved.grouped)


class Uncertainty:
    """The work behind the methods of `Results` that say how far to trust it."""

    def __init__(self, res: "Results") -> None:
        self.res, self.known, design = res, res._known, res._design
        c = len(design.covariate_columns)
        moved = None if design.moved is None else design.moved[c:, c:]
        self.names = inference.Names(design.terms, design.columns, design.responses, moved)

    def infer(self, cov_type: str | None, correlation: float | None) -> inference.CoefTest:
        res, known, default = self.res, self.known, cov_type is None and correlation is None
        if default and known.tests is not None:
            return known.tests.copy()
        if cov_type is None and known.grouped:
            raise InputError(
                "To allow for the groups, infer() needs the rows in memory, but this fit was "
                "made on Dask data. cov_type='nonrobust' treats the rows as independent."
            )
        found = inference.infer(res._sums("infer()"), res._fit, self.names, cov_type, correlation)
        if default:
            known.tests = found.copy()
        return found

    def tests(self) -> Findings:
        """The default tests of the terms, or the reason that there are none."""
        source, known = self.res._source, self.known
        if known.tests is None and known.saved is not None:
            return known.saved
        if (
            known.tests is None
            and source is not None
            and linear.cost(source, self.res._fit) > _UNASKED
        ):
            return Findings(None, "They take a while on data this large. Call infer() first.")
        try:
            found = known.tests or self.infer(None, None)
        except InputError as error:
            return Findings(None, str(error))
        return Findings(found.table[TERM_COLUMNS].to_numpy(), found.note)

    def to_save(self, remove_data: bool) -> Findings:
        """The tests, and the quantiles if the file will not hold the rows that they come from."""
        if remove_data and self.res._source is not None:  # however long it takes: later is too late
            with suppress(InputError):
                self.infer(None, None)
        found = replace(self.tests(), grouped=self.known.grouped)
        if remove_data and not self.res._record.likelihood.multinomial:
            with suppress(InputError):  # too few rows or groups to hold any out
                return replace(found, quantiles=self.quantiles)
        return found

    def proxies(self, correlation: float) -> pd.DataFrame:
        data = as_rows(self.res._sums("proxies()"))
        return proxies(data, self.res._fit.importance, self.names.terms, correlation)

    @property
    def held_out(self) -> np.ndarray:
        if self.known.held_out is None:
            data = self.res._data("Predicting held-out rows")
            self.known.held_out = prediction.held_out(data, self.res._outcome)
        return self.known.held_out

    @property
    def quantiles(self) -> np.ndarray:
        res, saved = self.res, self.known.saved
        if saved is not None and saved.quantiles is not None:
            return saved.quantiles
        source = res._sums("get_prediction()")
        if not isinstance(source, Data):
            return prediction.normal_quantiles(res._fit)
        return prediction.residual_quantiles(
            source.Y, self.held_out, res._record.likelihood, res._fit
        )

    def prediction(self, new: Any, **given: Any) -> inference.Prediction:
        res, likelihood = self.res, self.res._record.likelihood
        if likelihood.multinomial:
            raise InputError("A class has no interval. predict() gives each class's probability.")
        if is_lazy(new) or (new is None and isinstance(res._source, Moments)):
            raise InputError("get_prediction() needs new rows in memory. Call .compute() on them.")
        eta, corrected = res.predict(new, which="linear", **given), None
        source = None if self.known.grouped else res._source
        if source is not None and not linear.is_wide(source, res._fit):
            # The means' intervals are left out where infer() refuses, or a dropped term is absent.
            with suppress(InputError):
                terms = np.arange(len(self.names.terms))
                rows: Any = source if new is None else res._design.new_rows(new, terms, **given)
                corrected = prediction.corrected_means(source, res._fit, rows.U, rows.X)
                corrected[0] += 0.0 if rows.offset is None else rows.offset
        spread = cells.spread(likelihood, res._fit, eta.to_numpy())
        return inference.Prediction(eta, likelihood, spread, self.quantiles, corrected)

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
        layout, pvalues = self.res._record.layout, found.pvalues.fillna(1.0).to_numpy()
        by_term = found.table["pvalue"].to_numpy()
        if "members" in found.table:
            by_term = np.minimum.reduceat(pvalues.min(axis=1), layout.starts[:-1])
        terms = np.argsort(by_term, kind="stable")
        rows = layout.columns(terms)[0][:most]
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

        Y, known = self.res._data("plot_predictions()").Y, self.names.responses
        which, names = self._responses(responses, np.arange(len(known))), Names(labels, known)
        mean = cells.mean(self.res._record.likelihood, self.held_out)
        titles = [names(name) for name in known[which]]
        return draw_predictions(Y[:, which], mean[:, which], titles, len(known), ax)
