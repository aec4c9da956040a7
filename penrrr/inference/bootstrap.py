"""The stability of the selection, over bootstrap resamples."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.data import Data, Folds
from penrrr.core.fitting.forward import never_dropped
from penrrr.inference.clusters import Clusters
from penrrr.inference.model_labels import ModelLabels
from penrrr.inference.resampling import Resampling, warn_unless_converged
from penrrr.inference.result_table import Inference
from penrrr.tuning import Outcome, Plan
from penrrr.tuning.lists import LONGEST
from penrrr.tuning.retuning import retune

_QUANTILES = {"5%": 0.05, "50%": 0.5, "95%": 0.95}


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
    most_terms : int or None
        For a short list, the most terms that a resample could select.
    """

    importances: pd.DataFrame
    coefs: pd.DataFrame
    most_terms: int | None = None
    title = "Bootstrap Stability of the Selection"

    @property
    def selection_frequency(self) -> pd.Series:
        """The share of resamples that select each term."""
        return self.table["frequency"].copy()

    @property
    def sign_frequency(self) -> pd.DataFrame:
        """For each coefficient in `coefs`, the share of resamples with its commoner sign."""
        shares = np.maximum((self.coefs > 0).mean(), (self.coefs < 0).mean())
        columns = shares.index.unique("column")
        responses = shares.index.unique("response")
        values = shares.to_numpy().reshape(len(columns), len(responses))
        return pd.DataFrame(values, index=columns, columns=responses)

    @property
    def note(self) -> str:
        limit = "" if self.most_terms is None else f" to a list of at most {self.most_terms:,}"
        return (
            f"Frequency is the share of {self.n} bootstrap resamples, each tuned afresh{limit}, "
            "that select the term. It and the spread of importance show stability; they are no "
            "test."
        )

    @property
    def summary_columns(self) -> pd.DataFrame:
        return self.selection_frequency.to_frame("Frequency")

    def _ranked(self) -> pd.DataFrame:
        return self.table.sort_values(["frequency", "50%"], ascending=False)


class _Refit(NamedTuple):
    """What is kept of the fit to one resample. Its coefficients are B·Aᵀ."""

    importance: sparse.csr_array  # 1 × terms
    B: sparse.csr_array  # p × rank
    At: np.ndarray  # rank × q, in the responses' units
    converged: bool


def bootstrap(resampling: Resampling) -> Bootstrap:
    """Tune and fit the model again on resamples of the rows, or of whole clusters."""
    data = resampling.data
    outcome = resampling.outcome
    terms = resampling.labels.term_index
    plan = _plan_to_repeat(outcome)
    task = partial(_refit, data, Clusters.to_resample(data), outcome.folds, plan)
    refits = resampling.repeat(task)
    warn_unless_converged([refit.converged for refit in refits])

    all_importances = sparse.vstack([refit.importance for refit in refits], "csr")
    ever_selected = np.unique(all_importances.indices)
    importances = all_importances[:, ever_selected].toarray()

    def for_all_terms(values: np.ndarray) -> np.ndarray:
        filled = np.zeros(len(terms))
        filled[ever_selected] = values
        return filled

    table = pd.DataFrame(index=terms)
    table["frequency"] = for_all_terms((importances > 0).mean(axis=0))
    table["importance"] = outcome.fit.importance
    for name, probability in _QUANTILES.items():
        table[name] = for_all_terms(np.quantile(importances, probability, axis=0))
    return Bootstrap(
        table=table,
        n=resampling.n,
        importances=pd.DataFrame(importances, columns=terms[ever_selected]),
        coefs=_coefficients(refits, data.layout.columns(ever_selected), resampling.labels),
        most_terms=None if plan.auto is None or plan.given else plan.auto.most_terms,
    )


def _plan_to_repeat(outcome: Outcome) -> Plan:
    """The fit's own tuning; but for a short list, the best list that is no longer.

    Another search could keep every term, which would say nothing of this list's stability.
    """
    plan = outcome.recipe
    if plan.auto is None or plan.given is not None:
        return plan
    candidate = outcome.fit.candidate
    size = max(int(np.count_nonzero(outcome.fit.importance)), never_dropped(plan.settings))
    is_short = candidate.is_short_list or (not candidate.is_dense and size <= LONGEST)
    if plan.select == "cv1se" and is_short:  # that rule would shorten the list a second time
        return replace(plan.with_most_terms(size), select="cv")
    if candidate.is_short_list and plan.lams is None:
        return plan.with_most_terms(size)
    return plan


def _refit(
    data: Data, clusters: Clusters, folds: Folds | None, plan: Plan, rng: np.random.Generator
) -> _Refit:
    """Fit one resample. A row's copies become its weight, so that they share a fold."""
    drawn = rng.integers(clusters.count, size=clusters.count)
    copies = np.bincount(drawn, minlength=clusters.count)[clusters.index]
    rows = np.flatnonzero(copies)
    fit = retune(data, folds, plan, rows, copies[rows])
    return _Refit(
        importance=sparse.csr_array(fit.importance[None]),
        B=sparse.csr_array(fit.B),
        At=fit.A.T * fit.y_scale,
        converged=fit.converged,
    )


def _coefficients(refits: list[_Refit], columns: np.ndarray, labels: ModelLabels) -> pd.DataFrame:
    """A row for each resample, with the coefficients of these columns under (column, response)."""
    moved = labels.moved
    if moved is not None:
        # Moving an origin back to 0 gives coefficients to other columns, selected or not.
        receivers, _ = moved[:, columns].nonzero()
        columns = np.union1d(columns, receivers)
    rows = []
    for refit in refits:
        B = refit.B if moved is None else refit.B + moved @ refit.B
        rows.append((B[columns] @ refit.At).ravel())
    index = pd.MultiIndex.from_product(
        [labels.columns[columns].to_flat_index(), labels.responses.to_flat_index()],
        names=["column", "response"],
    )
    return pd.DataFrame(np.array(rows), columns=index)
