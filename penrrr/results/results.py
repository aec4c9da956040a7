"""`Results`: labels for a fit's record. Whatever takes work is done in the files beside this."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from penrrr import inference, storage, text
from penrrr.core.penalties import Penalty
from penrrr.errors import InputError, check_amount, check_choice, check_integer
from penrrr.formula import LazySample, Sample
from penrrr.plots.names import Labels
from penrrr.record import FitRecord, ImportancePath, RowSummary
from penrrr.results import (
    comparison,
    disclosure,
    influence,
    plotting,
    predictions,
    spread,
    summary,
    tables,
    validation,
)
from penrrr.results.notes import warn_about
from penrrr.results.ordination import Ordination, ordinate
from penrrr.results.predictor import Predictor
from penrrr.results.uncertainty import Known, Uncertainty
from penrrr.tuning import neighbours

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from statsmodels.iolib.summary import Summary


class Results:
    """A fitted model, as `penrrr.fit` returns it. Coefficients are in the data's own units.

    Examples
    --------
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate(n=200, p=20, q=6, rank=2, p0=4, sigma2=1, seed=1)
    >>> res = penrrr.fit("Y1 + ... + Y6 ~ .", data=df, penalty="scad", select="bic")
    >>> res
    <Results: scad, rank 2, 4 of 20 terms: X1, X2, X3, X4>
    >>> res.coef.shape, res.B.shape, res.A.shape
    ((20, 6), (20, 2), (6, 2))
    """

    def __init__(self, record: FitRecord) -> None:
        self.record = record
        self._design, self._fit = record.design, record.fit
        self._predictor = Predictor.of(record, record.fit)
        self._known = Known.of(record.source, record.saved_inference)

    def __getstate__(self) -> dict[str, Any]:
        # A Dask graph may hold the whole frame, with columns that the model never read.
        if isinstance(self.record.sample, LazySample):
            return vars(self) | {"record": replace(self.record, sample=None)}
        return vars(self)

    @cached_property
    def _spread(self) -> spread.Spread | None:
        if self.record.source is not None:
            return spread.measure(self.record.source, self._predictor.columns)
        return None if self._design.spread is None else spread.Spread(*self._design.spread)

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
        """The penalty, given or chosen. Where `lam` is 0, it only names the `path`."""
        return self._fit.candidate.penalty

    @property
    def lam(self) -> float:
        """λ, given or chosen; 0 without a penalty, and for a plain ridge."""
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
        of its name stands in for `cv_error` and `cv_se`. The least of many errors is too low; the
        summary's CV R² allows for that.
        """
        return tables.cv_curve(self)

    @property
    def path(self) -> pd.DataFrame:
        """The importance of each term that is ever selected, with a row for each λ."""
        lams, terms, values = self._trace
        return pd.DataFrame(values, pd.Index(lams, name="lam"), self._terms(terms), copy=True)

    @cached_property
    def _trace(self) -> ImportancePath:
        return tables.trace(self)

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
        return self._table(self._weights @ self._predictor.model.At, self._design.columns)

    @property
    def selected_rows(self) -> pd.DataFrame:
        """The selected terms' rows of `coef`."""
        columns, At = self._predictor.columns, self._predictor.model.At
        return self._table(self._weights[columns] @ At, self._design.columns[columns])

    @property
    def params(self) -> pd.DataFrame:
        """The intercept's row, the covariates' rows, then `coef`."""
        rows = pd.Index(
            [*self._design.covariate_columns, *self._design.columns], tupleize_cols=False
        )
        return self._table(
            self._original(self._fit.B @ self._predictor.model.At, self._fit.gamma), rows
        )

    @property
    def B(self) -> pd.DataFrame:
        """The predictors' weights in each component: coef = B·Aᵀ."""
        return pd.DataFrame(self._weights + 0.0, self._design.columns, self._components)

    @property
    def A(self) -> pd.DataFrame:
        """The responses' weights, in their own units. They are orthonormal in the fit's metric."""
        A = self._predictor.model.At.T if self.record.scaled_a else self._fit.A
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
        return tables.loadings(self)

    def tidy(self) -> pd.DataFrame:
        """The selected terms by importance, a row for each of their columns, with its row of B."""
        return tables.tidy(self)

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
        left = np.divide(self._fit.deviance, null, out=np.ones(len(null)), where=null != 0)
        return pd.Series(1 - left, self._design.responses, name="rsquared")

    @property
    def variance(self) -> pd.DataFrame:
        """The responses' total variance, parted among "covariates", "terms" and "residual".

        The columns are the `variance`, with divisor n − 1 and 1 for each standardized response;
        its `share`; and `adj_rsquared`, that share adjusted for the fit's effective degrees of
        freedom. Without shrinkage those are `df_model`, as in vegan's ``RsquareAdj``. They do not
        count the search for the terms. The adjusted share is NaN where none are left, or over
        1,500 columns are selected from as many rows. Under a likelihood, the deviance per row is
        parted.
        """
        return tables.variance(self)

    @property
    def outliers(self) -> pd.DataFrame:
        """The cells of "huber" responses that lie over 3.5 robust SDs from the fit, worst first.

        Each has its `row` and `response`, its `observed` and `fitted` values, its residual `z` in
        robust SDs, and the `weight` that it was left, where an ordinary cell has 1.
        """
        return influence.outliers(self)

    @property
    def dispersion(self) -> pd.Series:
        """α of each negative binomial response, whose variance is μ + α·μ²."""
        rows = np.flatnonzero(self.record.likelihood.reports_dispersion)
        return pd.Series(1 / self._fit.theta[rows], self._design.responses[rows], name="alpha")

    @property
    def llf(self) -> float:
        """The log-likelihood. Gaussian responses are independent, with one variance in the fit.

        For one response without a penalty it is that of statsmodels' WLS or GLM, given
        ``var_weights=weights / weights.mean()``. With `trials` it includes the binomial
        coefficients; a proportion without them counts as one trial. A scale, as of Gamma or Tweedie
        responses, is Pearson's statistic over the residual degrees of freedom, or over the rows if
        `df_model` leaves none.
        """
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

    # Rows, old and new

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
            response's own dtype. With `trials`, a mean is the probability of one success.
        offset, covariates : array, optional
            For the new rows, where the model was given these as values and not as columns.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.fit("Y1 + ... + Y10 ~ .", df[:80], rank=3).predict(df[80:]).shape
        (20, 10)
        """
        return predictions.predict(self, new, which, offset=offset, covariates=covariates)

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
        return predictions.apply(self, self._predictor.scores, self._components, new, **options)

    @property
    def fittedvalues(self) -> Any:
        """The means for the training rows, missing cells included."""
        return self.predict()

    @property
    def resid(self) -> Any:
        """The responses less `fittedvalues`; with `trials`, both as proportions."""
        return predictions.apply(self, self._predictor.resid, self._design.responses, None)

    # Other fits, the summary and the file

    def at(
        self,
        *,
        lam: float | None = None,
        n_selected: int | None = None,
        rank: int | None = None,
        select: str | None = None,
    ) -> "Results":
        """Another fit, with no new cross-validation. Give one of the four.

        Parameters
        ----------
        lam : float
            Any λ, on the grid or not.
        n_selected : int
            So many terms; or, where no λ gives that, the most below it.
        rank : int
            The best of the candidates that were tried at this rank.
        select : {"cv", "cv1se"}
            Choose again among all the candidates.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> len(penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).at(n_selected=5).selected)
        5
        """
        if sum(each is not None for each in (lam, n_selected, rank, select)) != 1:
            raise InputError("at() takes exactly one of lam, n_selected, rank and select.")
        source = self.record.require_source("at()")
        if select is not None:
            outcome = neighbours.choose_again(source, self.record.outcome, select)
        elif rank is not None:
            outcome = neighbours.move_to_rank(
                source, self.record.outcome, check_integer(rank, "rank", 1)
            )
        elif self.penalty is None:
            raise InputError("A fit with penalty=None has no path.")
        elif lam is not None:
            outcome = neighbours.move_to_lam(source, self.record.outcome, check_amount(lam, "lam"))
        else:
            size = check_integer(n_selected, "n_selected", 0, len(self._design.terms))
            outcome = neighbours.move_to_size(source, self.record.outcome, size)
        record = replace(self.record, outcome=outcome, saved_inference=None, row_summary=None)
        warn_about(record, outcome, again=True)
        return Results(record)

    def summary(self, inference: Any = None, max_terms: int = 15) -> "Summary":
        """A statsmodels `Summary`, with ``as_text``, ``as_html`` and ``as_latex``.

        Each term has the p-value and q-value of `infer`. Where there are none, a note says why.

        Parameters
        ----------
        inference : optional
            What `infer`, `bootstrap`, `split_test` or `permutation_test` returned, or a list.
        max_terms : int
            About how many lines the table of terms may take.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> "10-fold CV, twice" in str(penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).summary())
        True
        """
        from penrrr.report import Report

        most = check_integer(max_terms, "max_terms", 1)
        return Report(summary.TITLE, *summary.content(self, inference, most))

    def save(self, path: str | PathLike[str], remove_data: bool = False) -> None:
        """Write a file that `penrrr.load` reads, with the training rows unless `remove_data`.

        `remove_data` refuses a fit that reproduces training responses, and then writes nothing.
        The rows of Dask data are never stored. See `penrrr.load` for an example.
        """
        check_choice(remove_data, "remove_data", [True, False])
        record = self.record
        if remove_data:
            disclosure.check_reproduction(self)
            record, outcome = disclosure.without_wild_sums(self)
            record = replace(record, outcome=outcome, sample=None, source=None)
        findings = self._uncertainty.to_save(remove_data)
        left = self._leaves() if remove_data or self.record.source is None else None
        if remove_data and self._spread is not None:
            record = replace(record, design=replace(record.design, spread=self._spread.rounded()))
        storage.write(path, replace(record, saved_inference=findings, row_summary=left))

    def _leaves(self) -> RowSummary:
        """What a file needs in place of the rows."""
        if self.record.source is None:
            return (self.record.row_summary or RowSummary())._replace(
                digest=comparison.digest(self)
            )
        tuned = (
            self.record.outcome.plan.auto
            and self.record.outcome.rule
            and not tables.on_a_tuned_path(self)
        )
        path = self._trace if tuned and self.penalty else None
        return RowSummary(comparison.digest(self), influence.outlier_counts(self), path)

    def __repr__(self) -> str:
        return summary.one_line(self)

    def _repr_html_(self) -> str:
        return text.html(*summary.brief(self))

    # How far to trust it

    def cross_validate(
        self,
        cv: Any = 5,
        repeats: int = 1,
        *,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> validation.CrossValidation:
        """How well the whole call predicts new rows, beside a ridge and the null model.

        The error in `cv_curve` chose this fit, and so flatters it. Here all the tuning is done
        again without each outer fold, on what is left of the fit's own folds; or for a series, on
        new stretches.

        Parameters
        ----------
        cv : int, str, array or splitter
            The outer folds, as in `penrrr.fit`. A number of them keeps related rows together, and
            is drawn apart from the fit's own.
        repeats : int
            How often a number of folds is drawn.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> table = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).cross_validate().table
        >>> list(table.sort_values("cv_error").index)
        ['model', 'ridge', 'null']
        """
        rows = self.record.require_data("cross_validate()"), cast(Sample, self.record.sample)
        run = seed, n_jobs, progress
        return validation.cross_validate(self.record, self.record.outcome, *rows, cv, repeats, run)

    @property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(self)

    def _study(self, what: str, *run: Any) -> inference.Resampling:
        return inference.Resampling(
            self.record.require_data(what), self.record.outcome, self._uncertainty.names, *run
        )

    def infer(
        self, cov_type: str | None = None, *, correlation: float | None = None
    ) -> inference.CoefTest:
        """Corrected estimates, standard errors, intervals, p-values and q-values.

        They cover every term, dropped or not, and the q-values allow for testing them all. A
        p-value or an interval does not allow for its term having been selected.

        Parameters
        ----------
        cov_type : {"robust", "nonrobust"}, optional
            The sandwich covariance, over the `groups` if there are any; or the classical one. The
            default is the sandwich, except on Dask data, whose sums give only the classical.
        correlation : float, optional
            Test sets of terms that are all correlated above this, in place of single terms.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> found = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).infer()
        >>> bool(found.terms.loc["X3", "qvalue"] < 0.01), found.bse.shape
        (True, (30, 10))
        """
        return self._uncertainty.infer(cov_type, correlation)

    def proxies(self, correlation: float = 0.8) -> pd.DataFrame:
        """The dropped terms that could stand in for each selected one.

        There is a row for each `term` and `proxy` whose `correlation`, given the covariates,
        exceeds this in size.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> df["twin"] = df["X3"] + 0.2 * df["X30"].to_numpy()[::-1]
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, penalty="hard")
        >>> res.proxies()[["term", "proxy"]].to_numpy().tolist()
        [['X3', 'twin']]
        """
        return self._uncertainty.proxies(correlation)

    def get_prediction(
        self,
        new: Any = None,
        *,
        offset: Any = None,
        covariates: Any = None,
        weights: Any = None,
        trials: Any = None,
    ) -> inference.Prediction:
        """Predictions whose ``summary_frame(alpha)`` has intervals, from held-out residuals.

        Parameters
        ----------
        new, offset, covariates
            As in `predict`.
        weights, trials : str, number or array, optional
            Of the new rows; weights in the units of the fit's. By default they are read from the
            columns that gave the fit's. A row without them gets the interval that holds on average
            over the training rows.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df[:80], rank=3)
        >>> list(res.get_prediction(df[80:]).summary_frame()["Y1"])
        ['mean', 'mean_ci_lower', 'mean_ci_upper', 'obs_ci_lower', 'obs_ci_upper']
        """
        return self._uncertainty.prediction(
            new, weights, trials, offset=offset, covariates=covariates
        )

    def bootstrap(
        self,
        n: int = 200,
        *,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> inference.Bootstrap:
        """How stable the selection is, over `n` resamples in which the tuning is repeated.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, penalty="scad", cv=5)
        >>> float(res.bootstrap(10).selection_frequency["X3"])
        1.0
        """
        return inference.bootstrap(self._study("bootstrap()", n, seed, n_jobs, progress))

    def split_test(
        self, n: int = 50, *, seed: int = 0, n_jobs: int | None = None, progress: bool | None = None
    ) -> inference.SplitTest:
        """P-values for the terms, adjusted for the family-wise error, from `n` splits in half.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, penalty="scad", cv=5)
        >>> bool(res.split_test(10).pvalues["X3"] < 0.05)
        True
        """
        return inference.split_test(self._study("split_test()", n, seed, n_jobs, progress))

    def permutation_test(
        self,
        n: int = 199,
        *,
        by: str = "component",
        strata: Any = None,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> inference.PermutationTest:
        """P-values for any association at all, for each component or term, and for each pair.

        Parameters
        ----------
        n : int
            How often to resample. Each row's residuals, or each group's, get a random sign.
        by : {"component", "term"}
            Test each component given the earlier ones, or each term given all the others.
        strata : str or array, optional
            Permute the residuals within these blocks instead, as a blocked design calls for. Each
            term must vary within them.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).permutation_test(19).pvalue
        0.05
        """
        study = self._study("permutation_test()", n, seed, n_jobs, progress)
        labels = None if strata is None else self.record.sample.align(strata, "strata")  # type: ignore[union-attr]
        return inference.permutation_test(study, by, labels)

    def plot_intervals(
        self,
        inference: inference.CoefTest | None = None,
        *,
        responses: Any = None,
        alpha: float = 0.05,
        max_terms: int = 15,
        labels: Labels = None,
        ax: Any = None,
    ) -> np.ndarray:
        """The corrected estimates with their intervals, for the terms of least p-value.

        Parameters
        ----------
        inference : optional
            What this fit's `infer` returned; by default, ``infer()``.
        responses : name or list, optional
            Each gets a panel. By default, the four with the clearest effects.
        alpha : float
            The intervals have level 1 − alpha.
        max_terms : int
            How many rows to show.
        labels : mapping or function, optional
            New names for terms and responses.
        ax : an Axes for each response, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> [ax.get_title() for ax in res.plot_intervals(responses=["Y1", "Y2"])]
        ['Y1', 'Y2']
        """
        return self._uncertainty.plot_intervals(inference, responses, alpha, max_terms, labels, ax)

    def plot_predictions(
        self, responses: Any = None, *, labels: Labels = None, ax: Any = None
    ) -> np.ndarray:
        """Observed values against those that the chosen model predicts when fitted without them.

        Parameters
        ----------
        responses : name or list, optional
            Each gets a panel. By default, the first four.
        labels : mapping or function, optional
            New names for the responses.
        ax : an Axes for each response, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).plot_predictions("Y7")[0].get_title()
        'Y7'
        """
        return self._uncertainty.plot_predictions(responses, labels, ax)

    # Plots, and the tables behind them

    def plot_cv(self, *, by: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """The held-out error, or the criterion, against λ; or against the rank, if λ was fixed.

        The SE band and the counts on top are those of this fit's curve. Of many curves, the best
        eight are named.

        Parameters
        ----------
        by : {"rank", "penalty", "ridge", "refit", "shrink", "whiten", "n_responses"}, optional
            Draw only the best curve for each value of this, and those that carry a mark. Under
            ``penalty="auto"`` it is the penalty by default, and the ridge is a level line.
        ax : Axes, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> res.plot_cv().get_ylabel()
        'Held-out mean squared error'
        """
        return plotting.cv(self, by, ax)

    def plot_path(
        self, *, max_terms: int = 10, labels: Labels = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Each term's importance against λ, as in `path`.

        Parameters
        ----------
        max_terms : int
            How many terms to name: the most important in this fit, then the next to enter.
        labels : mapping or function, optional
            New names for terms, as in ``{"X1": "Depth"}``.
        ax : Axes, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> len(res.plot_path(max_terms=4).texts)
        4
        """
        return plotting.path(self, max_terms, labels, ax)

    def plot_coef(
        self,
        kind: str = "heatmap",
        *,
        x: Any = None,
        standardize: bool = False,
        max_terms: int | None = None,
        labels: Labels = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The selected rows of `coef`, the most important first.

        Parameters
        ----------
        kind : {"heatmap", "lines"}
            "lines" draws a line across the responses for each row, for responses in an order.
        x : array, optional
            For "lines", a number for each response, such as its time.
        standardize : bool
            Scale each term so that its norm is its `importance`, to compare terms whose units
            differ. In a default fit, a numeric predictor's coefficients are then per SD.
        max_terms : int, optional
            The rows of the heatmap, by default 30; or the lines to name, by default 7.
        labels : mapping or function, optional
            New names for terms and responses, as in ``{"X1": "Depth"}``.
        ax : Axes, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> res.plot_coef().images[0].get_array().shape[1]
        10
        >>> ax = res.plot_coef("lines", x=range(0, 70, 7))
        """
        return plotting.coef(self, kind, x, standardize, max_terms, labels, ax)

    def ordination(self, scaling: int | None = 2, *, sites: str = "predictors") -> Ordination:
        """The scores of sites, species, arrows and centroids, as in vegan's ``scores(rda(...))``.

        The axes are the principal axes of the fitted values, net of covariates. For responses that
        are not Gaussian, the linear predictor stands in for both the fit and the response.

        Parameters
        ----------
        scaling : {1, 2, 3, None}
            1 keeps the distances between sites, 2 the covariances between species, and 3 is
            halfway. None gives `transform` in SDs, with `loadings` and `explained`.
        sites : {"predictors", "responses"}
            Score the sites from their fitted values (vegan's "lc"), or from their observed
            responses ("wa"), which must be Gaussian.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ X1 + X2 + X3", df, rank=2, penalty=None)
        >>> res.ordination(scaling=1)
        <Ordination: 2 axes; 100 sites, 10 species, 3 arrows, 0 centroids>
        """
        return ordinate(self, scaling, sites)

    def plot_biplot(
        self,
        components: Sequence[int] | None = None,
        *,
        scaling: int | None = None,
        sites: str = "predictors",
        site_labels: Any = False,
        color: Any = None,
        side_by_side: bool = False,
        max_terms: int = 10,
        max_responses: int = 20,
        labels: Labels = None,
        ax: Any = None,
    ) -> Any:
        """The rows' scores, arrows for responses and predictors, and centroids for factors' levels.

        It draws the tables of `ordination`. By default the scores have unit variance, and arrows
        are the correlations in `loadings`, which are read on the top and right axes.

        Parameters
        ----------
        components : one or two ints, optional
            Counted from 1. By default the first two, or the only one.
        scaling, sites
            As in `ordination`. With a scaling, the responses share the sites' axes.
        site_labels : bool, str or array
            Name the rows by their index, by a column, or by a value for each.
        color : str or array, optional
            A column's name, or a value for each row.
        side_by_side : bool
            Give the predictors and the responses a panel each.
        max_terms, max_responses : int
            How many to draw: the most important predictors, of which a factor counts as one, and
            the responses with the longest arrows.
        labels : mapping or function, optional
            New names for terms, levels and responses, as in ``{"X1": "Depth"}``.
        ax : Axes, optional
            Two, if `side_by_side`.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> left, right = res.plot_biplot((1, 3), color="X1", side_by_side=True)
        """
        return plotting.biplot(
            self,
            components,
            scaling=scaling,
            sites=sites,
            site_labels=site_labels,
            color=color,
            side_by_side=side_by_side,
            max_terms=max_terms,
            max_responses=max_responses,
            labels=labels,
            ax=ax,
        )

    def influence(self) -> pd.DataFrame:
        """Each row's `leverage`, `residual` size and `cooks_distance`.

        They come from each response's regression on the covariates and the scores, with the fit's
        ridge and shrinkage, averaged over the responses observed. The scores count as fixed, so a
        row's pull on the selection and on B is left out. `residual` is the root mean square of the
        standardized deviance residuals. A "huber" cell has the weight that the fit left it.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, penalty="scad")
        >>> float(res.influence()["leverage"].sum().round(6))  # the intercept and three scores
        4.0
        """
        return influence.diagnose(self, "influence()").table

    def plot_diagnostics(self, *, max_labels: int = 3, ax: Any = None) -> np.ndarray:
        """Residuals against fitted values, residual size against leverage, and Cook's distance.

        See `influence`. Crosses mark the `outliers`. Past 20,000 points, a panel shows a sample and
        the most extreme.

        Parameters
        ----------
        max_labels : int
            How many of the most influential rows to name.
        ax : three Axes, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> res.plot_diagnostics()[1].get_xlabel()
        'Leverage'
        """
        return plotting.diagnostics(self, max_labels, ax)

    def plot_stability(
        self,
        boot: inference.Bootstrap,
        *,
        max_terms: int = 25,
        labels: Labels = None,
        ax: Any = None,
    ) -> np.ndarray:
        """How often each term is selected in the bootstrap, and the spread of its importance.

        Parameters
        ----------
        boot : Bootstrap
            What this fit's `bootstrap` returned.
        max_terms : int
            How many terms to show, the most often selected first.
        labels : mapping or function, optional
            New names for terms, as in ``{"X1": "Depth"}``.
        ax : two Axes, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, penalty="scad", cv=5)
        >>> res.plot_stability(res.bootstrap(10))[0].get_xlabel()
        'Share of 10 resamples'
        """
        return plotting.stability(self, boot, max_terms, labels, ax)
