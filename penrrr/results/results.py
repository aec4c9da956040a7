"""`Results`: labels for a fit's record. Whatever takes work is done in the files beside this."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr import inference, storage
from penrrr.core.penalties import Penalty
from penrrr.errors import check_choice
from penrrr.formula import LazySample
from penrrr.plots.names import Labels
from penrrr.record import FitRecord
from penrrr.results import (
    accuracy_tables,
    coefficient_tables,
    disclosure,
    goodness_of_fit,
    held_out,
    influence,
    other_fits,
    outliers,
    plotting,
    plotting_accuracy,
    plotting_biplot,
    plotting_coef,
    plotting_cv,
    plotting_genome,
    prediction_intervals,
    predictions,
    summary,
    term_table,
    term_tests,
    tuning_tables,
    validation,
)
from penrrr.results.fit_cache import FitCache
from penrrr.results.ordination import Ordination, ordinate
from penrrr.results.predictions import NewValues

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
        self._cache = FitCache()

    def __getstate__(self) -> dict[str, Any]:
        # A Dask graph may hold the whole frame, with columns that the model never read.
        state = self.__dict__.copy()
        if isinstance(self.record.sample, LazySample):
            state["record"] = replace(self.record, sample=None)
        elif self.record.has_stored_x:
            state["record"] = disclosure.record_to_pickle(self.record, self._cache)
            state["_cache"] = FitCache()  # what it had may refer to X
        return state

    # What was chosen and reached

    @property
    def rank(self) -> int:
        """The rank limit, given or chosen."""
        return self.record.fit.candidate.rank

    @property
    def rank_reached(self) -> int:
        """The rank of `coef`, which few selected terms can hold below `rank`."""
        return self.record.rank_reached

    @property
    def penalty(self) -> Penalty | None:
        """The penalty, given or chosen. Where `lam` is 0, it only names the `path`."""
        return self.record.fit.candidate.penalty

    @property
    def lam(self) -> float:
        """λ, given or chosen; 0 without a penalty, and for a plain ridge."""
        return self.record.fit.candidate.lam

    @property
    def ridge(self) -> float:
        """The ridge, given or chosen. Under `per_response` it multiplies each response's own."""
        return self.record.fit.candidate.ridge

    @property
    def whiten(self) -> bool:
        """Whether the fit was made in the metric of the residuals' covariance."""
        return self.record.fit.candidate.whiten

    @property
    def shrink(self) -> float:
        """What each component lost, as a share of the first one's strength."""
        return self.record.fit.candidate.shrink

    @property
    def per_response(self) -> bool:
        """Whether each response has its own ridge, as in `response_ridges`."""
        return self.record.fit.candidate.per_response

    @property
    def response_ridges(self) -> pd.Series:
        """Each response's ridge: `ridge`, times its own factor under `per_response`."""
        responses = self.record.design.responses
        return pd.Series(self.record.response_ridges, responses, name="ridge", copy=True)

    @property
    def refit(self) -> Penalty | str | None:
        """The second stage."""
        return self.record.fit.candidate.refit

    @property
    def refit_lam(self) -> float:
        """The second stage's λ."""
        return self.record.fit.candidate.refit_lam

    @property
    def objective(self) -> float:
        """The loss plus the penalty, of the last stage. A likelihood's loss is deviance / 2n."""
        return self.record.fit.objective

    @property
    def converged(self) -> bool:
        """Whether this fit met the tolerance."""
        return self.record.fit.converged

    @property
    def nobs(self) -> int:
        """The rows used, all of positive weight."""
        return self.record.fit.nobs

    @property
    def cv_curve(self) -> pd.DataFrame | None:
        """A row for each candidate, or None if nothing was chosen.

        `cv_error` is the held-out squared error or deviance per cell. Under a criterion, a column
        of its name stands in for `cv_error` and `cv_se`. The least of many errors is too low; the
        summary's CV R² allows for that.
        """
        return tuning_tables.cv_curve(self.record)

    @property
    def by_size(self) -> pd.DataFrame:
        """What each number of terms achieves on held-out rows. The index is `n_selected`.

        There is a row for each size of short list, for all the terms, and for the winner. After a
        named penalty, there is one for each size on its paths. `cv_rsquared` has the selection
        inside the folds, and allows for the choice among the candidates of that size. Its `se` is
        paired with the null model. `share` divides it by the best, and is NaN if none is above 0.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> shares = penrrr.fit("Y1 + ... + Y10 ~ .", df).by_size["share"]
        >>> float(shares[0]), bool(shares[10] > 0.8), float(shares.max())
        (0.0, True, 1.0)
        """
        return accuracy_tables.by_size(self.record)

    @property
    def path(self) -> pd.DataFrame:
        """The importance of each term that is ever selected, with a row for each λ."""
        return tuning_tables.path_table(self.record, self._cache)

    # Coefficients

    @property
    def selected(self) -> list[Any]:
        """The names of the selected terms, in the design's order."""
        return self.record.selected_term_names

    @property
    def selected_responses(self) -> list[Any]:
        """The names of the responses that have slopes."""
        return self.record.selected_response_names

    @property
    def importance(self) -> pd.Series:
        """The norm of each term's standardized coefficients: what the penalty acts on."""
        return coefficient_tables.importance(self.record)

    @property
    def terms(self) -> pd.DataFrame:
        """A row for each term, in the order of the summary and the plots: the selected ones first.

        - `entry`: its place, from 1, in the order of the short lists, which reaches about 50
          terms. After a named penalty, its place on the `path`, where terms can tie.
        - `importance`, and the summary's `pvalue` and `qvalue`, or NaN where that has none.
        - `responses`: the three on which its coefficients are largest, on the fit's scale.
        - `proxies`: its five nearest stand-ins, as in `proxies`. A dense fit drops no term, so
          there they are the terms further down the table.

        The last two are empty for a dropped term. They are None where they were not worked out:
        `proxies` without the rows, and either one far down a very large table.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> terms = penrrr.fit("Y1 + ... + Y10 ~ .", df, n_selected=5).terms
        >>> terms["entry"].head(3).tolist(), list(terms)
        ([1, 2, 3], ['entry', 'importance', 'pvalue', 'qvalue', 'responses', 'proxies'])
        """
        return term_table.term_table(self.record, self._cache)

    @property
    def coef(self) -> pd.DataFrame:
        """The p × q coefficients. The rows of dropped terms are exactly zero."""
        return coefficient_tables.coef(self.record)

    @property
    def selected_rows(self) -> pd.DataFrame:
        """The selected terms' rows of `coef`."""
        return coefficient_tables.selected_rows(self.record)

    @property
    def params(self) -> pd.DataFrame:
        """The intercept's row, the covariates' rows, then `coef`."""
        return coefficient_tables.params(self.record)

    @property
    def B(self) -> pd.DataFrame:
        """The predictors' weights in each component: coef = B·Aᵀ."""
        return coefficient_tables.predictor_weights(self.record)

    @property
    def A(self) -> pd.DataFrame:
        """The responses' weights, in their own units. They are orthonormal in the fit's metric."""
        return coefficient_tables.response_weights(self.record)

    @property
    def explained(self) -> pd.DataFrame:
        """Each component's share of Y's variance and of the standardized X's, net of covariates.

        Under a likelihood, Y's column divides the deviance explained by the scores' variances.
        """
        return coefficient_tables.explained(self.record)

    @property
    def loadings(self) -> pd.DataFrame:
        """Correlations with the scores, net of covariates: ``.loc["X"]`` and ``.loc["Y"]``."""
        return coefficient_tables.loadings(self.record)

    def tidy(self) -> pd.DataFrame:
        """The selected terms by importance, a row for each of their columns, with its row of B."""
        return coefficient_tables.tidy(self.record)

    # Goodness of fit

    @property
    def deviance(self) -> float:
        """The deviance; for Gaussian responses, the residual sum of squares."""
        return float(self.record.fit.deviance.sum())

    @property
    def deviance_explained(self) -> float:
        """The share of the intercept-only model's deviance that is explained: the overall R²."""
        return goodness_of_fit.deviance_explained(self.record.fit)

    @property
    def rsquared(self) -> pd.Series:
        """Each response's R², or share of deviance explained; 0 for a constant response."""
        return goodness_of_fit.rsquared(self.record)

    @property
    def cv_rsquared(self) -> pd.Series:
        """Each response's held-out R², or share of deviance explained, on the fit's own folds.

        The chosen options are fitted again without each fold, and compared with the model without
        terms. Those folds also chose the options; `cross_validate` allows for that.
        """
        return held_out.response_rsquared(self.record, self._cache)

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
        return goodness_of_fit.variance(self.record)

    @property
    def outliers(self) -> pd.DataFrame:
        """The cells of "huber" responses that lie over 3.5 robust SDs from the fit, worst first.

        Each has its `row` and `response`, its `observed` and `fitted` values, its residual `z` in
        robust SDs, and the `weight` that it was left, where an ordinary cell has 1.
        """
        return outliers.outlier_table(self.record)

    @property
    def dispersion(self) -> pd.Series:
        """α of each negative binomial response, whose variance is μ + α·μ²."""
        return goodness_of_fit.dispersion(self.record)

    @property
    def llf(self) -> float:
        """The log-likelihood. Gaussian responses are independent, with one variance in the fit.

        For one response without a penalty it is that of statsmodels' WLS or GLM, given
        ``var_weights=weights / weights.mean()``. With `trials` it includes the binomial
        coefficients; a proportion without them counts as one trial. A scale, as of Gamma or Tweedie
        responses, is Pearson's statistic over the residual degrees of freedom, or over the rows if
        `df_model` leaves none.
        """
        return self.record.fit.llf

    @property
    def df_model(self) -> int:
        """r(s + q − r), for the rank r reached and s selected columns (at most n − 1)."""
        return self.record.fit.df_model

    @property
    def aic(self) -> float:
        """−2·llf + 2k, where k adds the intercepts, covariates and dispersions to `df_model`."""
        n_parameters = self.df_model + self.record.fit.df_fixed
        return -2 * self.llf + 2 * n_parameters

    @property
    def bic(self) -> float:
        """−2·llf + k·log(nobs), with k as in `aic`."""
        n_parameters = self.df_model + self.record.fit.df_fixed
        return float(-2 * self.llf + np.log(self.nobs) * n_parameters)

    # Rows, old and new

    def predict(
        self,
        new: Any = None,
        *,
        which: str = "mean",
        offset: Any = None,
        covariates: Any = None,
        matrices: Any = None,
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
        matrices : matrix or mapping, optional
            For the new rows, what the formula took from the scope, as in ``{"G": new_G}``. If that
            had ids, the rows are by default looked up in the fit's own.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.fit("Y1 + ... + Y10 ~ .", df[:80], rank=3).predict(df[80:]).shape
        (20, 10)
        """
        values = NewValues(new, offset, covariates, matrices)
        return predictions.predict(self.record, self._cache, values, which)

    def transform(self, new: Any = None, *, covariates: Any = None, matrices: Any = None) -> Any:
        """The component scores: X less its mean and its fit on the covariates, times B.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> list(penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).transform(df))
        ['RR1', 'RR2', 'RR3']
        """
        values = NewValues(new, covariates=covariates, matrices=matrices)
        return predictions.transform(self.record, self._cache, values)

    @property
    def fittedvalues(self) -> Any:
        """The means for the training rows, missing cells included."""
        return self.predict()

    @property
    def resid(self) -> Any:
        """The responses less `fittedvalues`; with `trials`, both as proportions."""
        return predictions.residuals(self.record, self._cache)

    # Other fits, the summary and the file

    def at(
        self,
        *,
        lam: float | None = None,
        n_selected: int | None = None,
        rank: int | None = None,
        select: str | None = None,
    ) -> "Results":
        """Another fit to the same rows, from the errors that this one found. Give one of the four.

        Parameters
        ----------
        lam : float
            Any λ, on the grid or not.
        n_selected : int
            After the default or a short list, what ``fit(n_selected=)`` gives: the best list of at
            most so many terms, with its CV error. A size that the search has not scored is
            cross-validated now, on the same folds. After a named penalty, the point of its path
            with so many terms; or, where no λ gives that, the most below it.
        rank : int
            The best of the candidates that were tried at this rank.
        select : {"cv", "cv1se"}
            Choose again among all the candidates. After the default, "cv1se" prefers fewer terms
            to a lower rank.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> len(penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).at(n_selected=5).selected)
        5
        """
        return Results(other_fits.record_at(self.record, lam, n_selected, rank, select))

    def summary(self, inference: Any = None, max_terms: int = 15) -> "Summary":
        """A statsmodels `Summary`, with ``as_text``, ``as_html`` and ``as_latex``.

        The terms are in the order of `terms`. Each has the p-value and q-value of `infer`; where
        there are none, a note says why.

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
        return summary.summary(self.record, self._cache, inference, max_terms)

    def save(self, path: str | PathLike[str], remove_data: bool = False) -> None:
        """Write a file that `penrrr.load` reads, with the training rows unless `remove_data`.

        `remove_data` refuses a fit that reproduces training responses, and then writes nothing.
        The rows of Dask data, or of an X on disk, are never stored. See `penrrr.load`.
        """
        check_choice(remove_data, "remove_data", [True, False])
        storage.write(path, disclosure.record_to_save(self.record, self._cache, remove_data))

    def __repr__(self) -> str:
        return summary.one_line(self.record)

    def _repr_html_(self) -> str:
        return summary.notebook_html(self.record)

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
        return validation.cross_validate(self.record, cv, repeats, seed, n_jobs, progress)

    def infer(
        self,
        cov_type: str | None = None,
        *,
        correlation: float | None = None,
        progress: bool | None = None,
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
        progress : bool, optional
            Whether to show a progress bar. By default it appears on a terminal after two seconds.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> found = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).infer()
        >>> bool(found.terms.loc["X3", "qvalue"] < 0.01), found.bse.shape
        (True, (30, 10))
        """
        return term_tests.infer(self.record, self._cache, cov_type, correlation, progress)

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
        return term_tests.proxies(self.record, correlation)

    def get_prediction(
        self,
        new: Any = None,
        *,
        offset: Any = None,
        covariates: Any = None,
        matrices: Any = None,
        weights: Any = None,
        trials: Any = None,
    ) -> inference.Prediction:
        """Predictions whose ``summary_frame(alpha)`` has intervals, from held-out residuals.

        Parameters
        ----------
        new, offset, covariates, matrices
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
        values = NewValues(new, offset, covariates, matrices)
        return prediction_intervals.get_prediction(
            self.record, self._cache, values, weights, trials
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
        resamples = term_tests.resampling(self.record, "bootstrap()", n, seed, n_jobs, progress)
        return inference.bootstrap(resamples)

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
        resamples = term_tests.resampling(self.record, "split_test()", n, seed, n_jobs, progress)
        return inference.split_test(resamples)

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
        return term_tests.permutation_test(self.record, n, by, strata, seed, n_jobs, progress)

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
        return plotting.plot_intervals(
            self.record, self._cache, inference, responses, alpha, max_terms, labels, ax
        )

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
        return plotting.plot_predictions(self.record, self._cache, responses, labels, ax)

    # Plots, and the tables behind them

    def plot_cv(
        self, *, x: str | None = None, by: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """The held-out error, or the criterion, against λ; or against the rank, if λ was fixed.

        The SE band and the counts on top are those of this fit's curve. Of many curves, the best
        eight are named. Where the default chose a ridge or a short list, the x axis is the number
        of terms.

        Parameters
        ----------
        x : {"size", "rank"}, optional
            Draw instead the CV R² of `by_size`, or that of each rank, with its paired SE. Level
            lines mark the null model and a plain ridge. After a named penalty that ridge is tuned
            now, on the same folds, if the rows are at hand.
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
        >>> res.plot_cv(x="size").get_ylabel()
        'Held-out R²'
        """
        if x is not None:
            return plotting_accuracy.plot_accuracy(self.record, x, by, ax)
        return plotting_cv.plot_cv(self.record, by, ax)

    def plot_path(
        self, *, max_terms: int = 10, labels: Labels = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Each term's importance against λ, as in `path`.

        Parameters
        ----------
        max_terms : int
            How many terms to name: the first of `terms` that this fit has, then the next to enter.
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
        return plotting.plot_path(self.record, self._cache, max_terms, labels, ax)

    def plot_coef(
        self,
        kind: str = "heatmap",
        *,
        x: Any = None,
        standardize: bool = False,
        cluster: bool = False,
        max_terms: int | None = None,
        max_responses: int | None = None,
        labels: Labels = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The selected rows of `coef`, in the order of `terms`.

        Parameters
        ----------
        kind : {"heatmap", "lines"}
            "lines" draws a line across the responses for each row, for responses in an order.
        x : array, optional
            For "lines", a number for each response, such as its time.
        standardize : bool
            Scale each term so that its norm is its `importance`, to compare terms whose units
            differ. In a default fit, a numeric predictor's coefficients are then per SD.
        cluster : bool
            Put responses with like coefficients side by side, in a heatmap that is wide enough to
            name each.
        max_terms : int, optional
            The rows of the heatmap, by default 30; or the lines to name, by default 7.
        max_responses : int, optional
            The columns of the heatmap: the responses on which the rows shown have most effect. By
            default all; or with `cluster`, 40, or as many as can be named in a narrow `ax`.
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
        >>> res.plot_coef(cluster=True, max_responses=6).images[0].get_array().shape[1]
        6
        """
        return plotting_coef.plot_coef(
            self.record,
            kind,
            x=x,
            standardize=standardize,
            cluster=cluster,
            max_terms=max_terms,
            max_responses=max_responses,
            labels=labels,
            ax=ax,
        )

    def plot_genome(
        self,
        y: str = "importance",
        *,
        max_terms: int = 10,
        labels: Labels = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The terms of a PLINK file along the genome.

        Parameters
        ----------
        y : {"importance", "pvalue"}
            Each selected variant's importance; or −log₁₀ of each variant's p-value, as in `terms`.
        max_terms : int
            How many peaks to name, each by its highest variant. Of p-values, only those that pass
            Bonferroni's correction are named.
        labels : mapping or function, optional
            New names for variants, as in ``{"rs429358": "APOE"}``.
        ax : Axes, optional

        Examples
        --------
        >>> import bed_reader, penrrr, tempfile
        >>> G = np.random.default_rng(0).integers(0, 3, (60, 8), np.int8)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     bed_reader.to_bed(f"{folder}/a.bed", G, {"bp_position": range(1, 9)})
        ...     bed = bed_reader.open_bed(f"{folder}/a.bed")
        ...     res = penrrr.PenalizedRRR(G[:, 2], bed).fit(penalty="lasso", lam=0.5)
        >>> [text.get_text() for text in res.plot_genome().texts]
        ['sid3']
        """
        return plotting_genome.plot_genome(self.record, self._cache, y, max_terms, labels, ax)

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
        return ordinate(self.record, scaling, sites)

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
            How many to draw: the first predictors of `terms`, of which a factor counts as one, and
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
        return plotting_biplot.plot_biplot(
            self.record,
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
        return influence.diagnose(self.record, "influence()").table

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
        return plotting.plot_diagnostics(self.record, max_labels, ax)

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
        return plotting.plot_stability(self.record, boot, max_terms, labels, ax)
