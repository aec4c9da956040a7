"""The stability of the selection."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.data import Data, Folds
from penrrr.inference.study import Inference, Study, units
from penrrr.tuning import Plan
from penrrr.tuning.retuning import retune


@dataclass(frozen=True, repr=False)
class Bootstrap(Inference):
    """How often each term is selected, and the spread of its importance, over resamples.

    Attributes
    ----------
    table : DataFrame
        For each term: `frequency`, the fit's own `importance`, and its quantiles over resamples.
    importances : DataFrame
        A row for each resample, and a column for each term that any of them selected.
    coefs : DataFrame
        A row for each resample, with its signed coefficients under (column, response), for the
        same terms.
    """

    importances: pd.DataFrame
    coefs: pd.DataFrame
    title = "Bootstrap Stability of the Selection"

    @property
    def selection_frequency(self) -> pd.Series:
        """The share of resamples that select each term."""
        return self.table["frequency"].copy()

    @property
    def sign_frequency(self) -> pd.DataFrame:
        """For each coefficient in `coefs`, the share of resamples with its commoner sign."""
        shares = np.maximum((self.coefs > 0).mean(), (self.coefs < 0).mean())
        rows, responses = (shares.index.unique(level) for level in range(2))
        return pd.DataFrame(shares.to_numpy().reshape(len(rows), len(responses)), rows, responses)

    @property
    def note(self) -> str:
        return (
            f"Frequency is the share of {self.n} bootstrap resamples, each tuned afresh, that "
            "select the term. It and the spread of importance show stability; they are no test."
        )

    @property
    def summary_columns(self) -> pd.DataFrame:
        return self.selection_frequency.to_frame("Frequency")

    def _ranked(self) -> pd.DataFrame:
        return self.table.sort_values(["frequency", "50%"], ascending=False)


def _resample(
    rng: np.random.Generator, data: Data, folds: Folds | None, plan: Plan
) -> tuple[tuple[sparse.csr_array, sparse.csr_array, np.ndarray], bool]:
    unit, count = units(data)
    copies = np.bincount(rng.integers(count, size=count), minlength=count)[unit]
    rows = np.flatnonzero(copies)  # a row's copies become its weight, so they share a fold
    fit = retune(data, folds, plan, rows, copies[rows])
    factors = sparse.csr_array(fit.B), fit.A.T * fit.y_scale
    return (sparse.csr_array(fit.importance[None]), *factors), fit.converged


def bootstrap(study: Study) -> Bootstrap:
    outcome, terms = study.outcome, study.names.term_index
    fits = study.repeat(_resample, study.data, outcome.folds, outcome.recipe)
    draws = sparse.vstack([importance for importance, _, _ in fits], "csr")
    seen = np.unique(draws.indices)
    values, columns = draws[:, seen].toarray(), np.zeros((len(terms), 5))
    columns[seen, 0], columns[:, 1] = (values > 0).mean(axis=0), outcome.fit.importance
    columns[seen, 2:] = np.quantile(values, [0.05, 0.5, 0.95], axis=0).T.reshape(-1, 3)
    table = pd.DataFrame(columns, terms, ["frequency", "importance", "5%", "50%", "95%"])
    rows, names = study.data.layout.columns(seen), study.names
    if names.moved is not None:
        fits = [(importance, B + names.moved @ B, At) for importance, B, At in fits]
        rows = np.union1d(rows, names.moved[:, rows].nonzero()[0])  # selected or not
    levels = [names.columns[rows].to_flat_index(), names.responses.to_flat_index()]
    coefs = pd.DataFrame(
        np.array([(B[rows] @ At).ravel() for _, B, At in fits]),
        columns=pd.MultiIndex.from_product(levels, names=["column", "response"]),
    )
    return Bootstrap(table, study.n, pd.DataFrame(values, columns=terms[seen]), coefs)
