"""Labels for a fit's arrays: the choice, the coefficients and the goodness of fit."""

from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.data import Data
from penrrr.core.penalties import Penalty
from penrrr.errors import InputError
from penrrr.formula import LazySample, Sample
from penrrr.results.predictor import Predictor
from penrrr.results.record import Record
from penrrr.tuning import Outcome, Source, neighbours


class Estimates:
    """The attributes of `Results`."""

    def __init__(
        self,
        record: Record,
        outcome: Outcome,
        sample: Sample | LazySample | None,
        source: Source | None,
    ) -> None:
        self._record, self._outcome, self._sample, self._source = record, outcome, sample, source
        self._design, self._fit = record.design, outcome.fit
        self._predictor = Predictor.of(record, outcome.fit)

    def __getstate__(self) -> dict[str, Any]:
        # A Dask graph may hold the whole frame, with columns that the model never read.
        return vars(self) | ({"_sample": None} if isinstance(self._sample, LazySample) else {})

    def _sums(self, what: str) -> Source:
        if self._source is None:
            raise InputError(f"{what} needs the training rows, which were not saved with this fit.")
        return self._source

    def _data(self, what: str) -> Data:
        """The training rows, in memory."""
        source = self._sums(what)
        if not isinstance(source, Data):
            raise InputError(
                f"{what} needs the rows in memory, but this fit was made on Dask data."
            )
        return source

    # What was chosen and reached

    @property
    def rank(self) -> int:
        """The rank limit, given or chosen."""
        return self._fit.candidate.rank

    @property
    def rank_reached(self) -> int:
        """The rank of `coef`, which few selected terms can hold below `rank`."""
        return self._fit.A.shape[1]

    @property
    def penalty(self) -> Penalty | None:
        """The penalty, given or chosen."""
        return self._fit.candidate.penalty

    @property
    def lam(self) -> float:
        """λ, given or chosen; 0 without a penalty."""
        return self._fit.candidate.lam

    @property
    def ridge(self) -> float:
        """The ridge, given or chosen."""
        return self._fit.candidate.ridge

    @property
    def whiten(self) -> bool:
        """Whether the fit was made in the metric of the residuals' covariance."""
        return self._fit.candidate.whiten

    @property
    def shrink(self) -> float:
        """What each component lost, as a share of the first one's strength."""
        return self._fit.candidate.shrink

    @property
    def refit(self) -> Penalty | str | None:
        """The second stage."""
        return self._fit.candidate.refit

    @property
    def refit_lam(self) -> float:
        """The second stage's λ."""
        return self._fit.candidate.refit_lam

    @property
    def objective(self) -> float:
        """The loss plus the penalty, of the last stage. A likelihood's loss is deviance / 2n."""
        return self._fit.objective

    @property
    def converged(self) -> bool:
        """Whether this fit met the tolerance."""
        return self._fit.converged

    @property
    def nobs(self) -> int:
        """The rows used, all of positive weight."""
        return self._fit.nobs

    @property
    def cv_curve(self) -> pd.DataFrame | None:
        """A row for each candidate, or None if nothing was chosen.

        `cv_error` is the held-out squared error or deviance per cell. Under a criterion, a column
        of its name stands in for `cv_error` and `cv_se`.
        """
        curve, plan = self._outcome.curve, self._outcome.plan
        if curve is None:
            return None
        fields = ["rank", "penalty", "lam", "ridge", "whiten", "shrink"]
        fields += ["refit", "refit_lam"] * any(plan.refits) + ["n_responses"] * (
            plan.responses != (0,)
        )
        table: dict[str, Any] = {f: [getattr(one, f) for one in curve.candidates] for f in fields}
        for name in {"penalty", "refit"} & set(fields):
            labels = {each: str(each).lower() for each in set(table[name])}
            table[name] = [labels[each] for each in table[name]]
        if "n_responses" in table:
            table["n_responses"] = [count or len(self._fit.A) for count in table["n_responses"]]
        table["n_selected"] = curve.n_selected
        if self._outcome.splits:
            table |= {"cv_error": curve.score, "cv_se": curve.se}
        else:
            table[plan.select] = curve.score
        return pd.DataFrame(table | {"converged": curve.converged})

    @property
    def path(self) -> pd.DataFrame:
        """The importance of each term that is ever selected, with a row for each λ."""
        curve, one = self._outcome.curve, self._fit.candidate
        if one.penalty is None:
            raise InputError("A fit with penalty=None has no path.")
        if curve is None or len(curve.along(one)) < 2:
            curve = neighbours.trace(self._sums("The path of a given lam"), self._outcome)
        line = curve.along(one)
        line = line[np.diff(curve.importance.indptr)[line] == curve.n_selected[line]]
        importance = curve.importance[line]
        terms = np.unique(importance.indices)
        lams = pd.Index([curve.candidates[i].lam for i in line], name="lam")
        return pd.DataFrame(importance[:, terms].toarray(), lams, self._terms(terms))

    # Coefficients

    def _terms(self, which: np.ndarray) -> list[Any]:
        terms = self._design.terms
        return [terms[g] for g in which]

    @property
    def _components(self) -> pd.Index:
        return pd.Index([f"RR{h + 1}" for h in range(self.rank_reached)], dtype=object)

    def _table(self, values: np.ndarray, rows: Any) -> pd.DataFrame:
        return pd.DataFrame(values + 0.0, rows, self._design.responses)

    def _original(self, B: np.ndarray, gamma: np.ndarray | None = None) -> np.ndarray:
        """The covariates' rows and then X's, for the columns as they are named."""
        gamma = np.zeros((len(self._fit.gamma), B.shape[1])) if gamma is None else gamma
        return self._design.to_original(np.vstack([gamma, B]))

    @property
    def _weights(self) -> np.ndarray:
        return self._original(self._fit.B)[len(self._fit.gamma) :]

    @property
    def selected(self) -> list[Any]:
        """The names of the selected terms, in the design's order."""
        return self._terms(self._predictor.terms)

    @property
    def selected_responses(self) -> list[Any]:
        """The names of the responses that have slopes."""
        return list(self._design.responses[self._fit.A.any(axis=1)])

    @property
    def importance(self) -> pd.Series:
        """The norm of each term's standardized coefficients: what the penalty acts on."""
        return pd.Series(self._fit.importance, self._design.terms, name="importance", copy=True)

    @property
    def coef(self) -> pd.DataFrame:
        """The p × q coefficients. The rows of dropped terms are exactly zero."""
        return self._table(self._weights @ self._predictor.At, self._design.columns)

    @property
    def selected_rows(self) -> pd.DataFrame:
        """The selected terms' rows of `coef`."""
        columns, At = self._predictor.columns, self._predictor.At
        return self._table(self._weights[columns] @ At, self._design.columns[columns])

    @property
    def params(self) -> pd.DataFrame:
        """The intercept's row, the covariates' rows, then `coef`."""
        rows = pd.Index(
            [*self._design.covariate_columns, *self._design.columns], tupleize_cols=False
        )
        return self._table(self._original(self._fit.B @ self._predictor.At, self._fit.gamma), rows)

    @property
    def B(self) -> pd.DataFrame:
        """The predictors' weights in each component: coef = B·Aᵀ."""
        return pd.DataFrame(self._weights + 0.0, self._design.columns, self._components)

    @property
    def A(self) -> pd.DataFrame:
        """The responses' weights, in their own units. They are orthonormal in the fit's metric."""
        A = self._predictor.At.T if self._record.scaled_a else self._fit.A
        return pd.DataFrame(A + 0.0, self._design.responses, self._components)

    @property
    def explained(self) -> pd.DataFrame:
        """Each component's share of Y's variance and of the standardized X's, net of covariates.

        Under a likelihood, Y's column divides the deviance explained by the scores' variances.
        """
        return pd.DataFrame(self._fit.explained, self._components, ["Y", "X"], copy=True)

    @property
    def loadings(self) -> pd.DataFrame:
        """Correlations with the scores, net of covariates: ``.loc["X"]`` and ``.loc["Y"]``."""
        parts = np.split(self._fit.loadings, [len(self._design.columns)])
        names = self._design.columns.to_flat_index(), self._design.responses.to_flat_index()
        frames = [pd.DataFrame(*each, self._components, copy=True) for each in zip(parts, names)]
        return pd.concat(frames, keys=["X", "Y"])

    def tidy(self) -> pd.DataFrame:
        """The selected terms by importance, a row for each of their columns, with its row of B."""
        terms = self._predictor.terms
        terms = terms[np.argsort(-self._fit.importance[terms], kind="stable")]
        columns, starts = self._record.layout.columns(terms)
        terms = terms.repeat(np.diff(starts))
        labels = {
            "term": self._terms(terms),
            "column": self._design.columns[columns].to_flat_index(),
            "importance": self._fit.importance[terms],
        }
        return pd.DataFrame(labels | dict(zip(self._components, self._weights[columns].T + 0.0)))

    # Goodness of fit

    @property
    def deviance(self) -> float:
        """The deviance; for Gaussian responses, the residual sum of squares."""
        return float(self._fit.deviance.sum())

    @property
    def deviance_explained(self) -> float:
        """The share of the intercept-only model's deviance that is explained: the overall R²."""
        units = self._fit.y_scale**2
        null = np.sum(self._fit.null_deviance / units)
        return float(1 - np.sum(self._fit.deviance / units) / null) if null else 0.0

    @property
    def rsquared(self) -> pd.Series:
        """Each response's R², or share of deviance explained; 0 for a constant response."""
        null = self._fit.null_deviance
        left = np.divide(self._fit.deviance, null, out=np.ones(len(null)), where=null > 0)
        return pd.Series(1 - left, self._design.responses, name="rsquared")

    @property
    def dispersion(self) -> pd.Series:
        """α of each negative binomial response, whose variance is μ + α·μ²."""
        rows = np.flatnonzero(self._record.likelihood.each("theta_is_dispersion"))
        return pd.Series(1 / self._fit.theta[rows], self._design.responses[rows], name="alpha")

    @property
    def llf(self) -> float:
        """The log-likelihood. Gaussian responses count as independent, with one variance."""
        return self._fit.llf

    @property
    def df_model(self) -> int:
        """r(s + q − r), for the rank r reached and s selected columns (at most n − 1)."""
        return self._fit.df_model

    @property
    def aic(self) -> float:
        """−2·llf + 2k, where k adds the intercepts, covariates and dispersions to `df_model`."""
        return -2 * self.llf + 2 * (self.df_model + self._fit.df_fixed)

    @property
    def bic(self) -> float:
        """−2·llf + k·log(nobs), with k as in `aic`."""
        return float(-2 * self.llf + np.log(self.nobs) * (self.df_model + self._fit.df_fixed))
