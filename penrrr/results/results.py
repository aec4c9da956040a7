"""`Results`: labels for a fit's arrays."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr import inference, text
from penrrr.core.data import Data
from penrrr.core.penalties import Penalty
from penrrr.errors import InputError, check_amount, check_choice, check_integer
from penrrr.formula import LazySample, Sample, is_lazy, lazy_new_rows
from penrrr.results import storage, summary
from penrrr.results.figures import Figures
from penrrr.results.notes import notes, warn_about
from penrrr.results.predictor import Predictor
from penrrr.results.record import Record
from penrrr.tuning import Outcome, Source, search

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary


class Results(Figures):
    """A fitted model, as `penrrr.fit` returns it. Coefficients are in the data's own units.

    Examples
    --------
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate(n=200, p=20, q=6, rank=2, p0=4, sigma2=1)
    >>> res = penrrr.fit("Y1 + ... + Y6 ~ .", data=df, rank=2, penalty="hard")
    >>> res
    <Results: hard, rank 2, 4 of 20 terms: X1, X2, X3, X4>
    >>> res.coef.shape, res.B.shape, res.A.shape
    ((20, 6), (20, 2), (6, 2))
    """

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
        fields = ["rank", "penalty", "lam"] + ["ridge"] * any(ridge for _, ridge in plan.pairs)
        fields += ["refit", "refit_lam"] * any(plan.refits)
        table: dict[str, Any] = {f: [getattr(one, f) for one in curve.candidates] for f in fields}
        for name in {"penalty", "refit"} & set(fields):
            labels = {each: str(each).lower() for each in set(table[name])}
            table[name] = [labels[each] for each in table[name]]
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
            curve = search.trace(self._sums("The path of a given lam"), self._outcome)
        line = curve.along(one)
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

    @property
    def selected(self) -> list[Any]:
        """The names of the selected terms, in the design's order."""
        return self._terms(self._predictor.terms)

    @property
    def importance(self) -> pd.Series:
        """The norm of each term's standardized coefficients: what the penalty acts on."""
        return pd.Series(self._fit.importance, self._design.terms, name="importance", copy=True)

    @property
    def coef(self) -> pd.DataFrame:
        """The p × q coefficients. The rows of dropped terms are exactly zero."""
        return self._table(self._fit.B @ self._predictor.At, self._design.columns)

    @property
    def selected_rows(self) -> pd.DataFrame:
        """The selected terms' rows of `coef`."""
        predictor = self._predictor
        return self._table(predictor.B @ predictor.At, self._design.columns[predictor.columns])

    @property
    def params(self) -> pd.DataFrame:
        """The intercept's row, the covariates' rows, then `coef`."""
        rows = [*self._design.covariate_columns, *self._design.columns]
        return self._table(np.vstack([self._fit.gamma, self._fit.B @ self._predictor.At]), rows)

    @property
    def B(self) -> pd.DataFrame:
        """The predictors' weights in each component: coef = B·Aᵀ, on any standardized Y."""
        return pd.DataFrame(self._fit.B + 0.0, self._design.columns, self._components)

    @property
    def A(self) -> pd.DataFrame:
        """The responses' weights, with orthonormal columns whose largest entries are positive."""
        return pd.DataFrame(self._fit.A + 0.0, self._design.responses, self._components)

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
        names = self._design.columns, self._design.responses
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
            "column": self._design.columns[columns],
            "importance": self._fit.importance[terms],
        }
        return pd.DataFrame(labels | dict(zip(self._components, self._fit.B[columns].T)))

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
        rows = np.flatnonzero([f.name == "negbin" for f in self._record.likelihood.families])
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

    # Rows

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

    def _apply(
        self,
        function: Callable[..., Any],
        columns: Any,
        new: Any,
        dtype: Any = float,
        **options: Any,
    ) -> Any:
        """`function` of the new rows, or of the training rows, as a labelled frame."""
        predictor, sample = self._predictor, self._sample
        if new is None:
            if options.get("offset") is not None or options.get("covariates") is not None:
                raise InputError("offset= and covariates= go with new data; pass that too.")
            if sample is None:
                raise InputError(
                    "This needs the training rows, which were not saved with this fit."
                )
            function = partial(predictor.on_sample, function)
            if isinstance(sample, LazySample):
                return sample.map(function, columns, dtype)
            return pd.DataFrame(function(sample), sample.index, columns)
        if is_lazy(new):
            return lazy_new_rows(
                self._design, new, predictor.terms, function, columns, dtype, **options
            )
        rows = self._design.new_rows(new, predictor.terms, **options)
        return pd.DataFrame(function(rows), rows.index, columns)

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
            Means or probabilities, the linear predictor, or the likeliest labels.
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
        columns = self._design.responses if name is None else [name]
        labels = self._apply(self._predictor.labels, columns, new, object, **options)
        labels = labels.infer_objects() if isinstance(labels, pd.DataFrame) else labels
        return labels[name] if name is not None and hasattr(labels, "columns") else labels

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

    # Other fits

    def at(
        self, *, lam: float | None = None, n_selected: int | None = None, select: str | None = None
    ) -> "Results":
        """Another point of the path, with no new cross-validation. Give one of the three.

        Parameters
        ----------
        lam : float
            Any λ, on the grid or not.
        n_selected : int
            So many terms; or, where no λ gives that, the most below it.
        select : {"cv", "cv1se"}
            Choose again among all the candidates.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> len(penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).at(n_selected=5).selected)
        5
        """
        if sum(each is not None for each in (lam, n_selected, select)) != 1:
            raise InputError("at() takes exactly one of lam, n_selected and select.")
        source = self._sums("at()")
        if select is not None:
            outcome = search.choose_again(source, self._outcome, select)
        elif self.penalty is None:
            raise InputError("A fit with penalty=None has no path.")
        elif lam is not None:
            outcome = search.move_to_lam(source, self._outcome, check_amount(lam, "lam"))
        else:
            size = check_integer(n_selected, "n_selected", 0, len(self._design.terms))
            outcome = search.move_to_size(source, self._outcome, size)
        warn_about(self._record, outcome, again=True)
        return Results(self._record, outcome, self._sample, source)

    def _study(self, what: str, *run: Any) -> inference.Study:
        return inference.Study(self._data(what), self._outcome, self._design.terms, *run)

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
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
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
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> bool(res.split_test(10).pvalues["X3"] < 0.05)
        True
        """
        return inference.split_test(self._study("split_test()", n, seed, n_jobs, progress))

    def permutation_test(
        self,
        n: int = 199,
        *,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> inference.PermutationTest:
        """P-values for any association at all, and for each component, from `n` permutations.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).permutation_test(19).pvalue
        0.05
        """
        return inference.permutation_test(
            self._study("permutation_test()", n, seed, n_jobs, progress)
        )

    # Output

    def summary(self, inference: Any = None, max_terms: int = 15) -> "Summary":
        """A statsmodels `Summary`, with ``as_text``, ``as_html`` and ``as_latex``.

        Parameters
        ----------
        inference : optional
            What `bootstrap`, `split_test` or `permutation_test` returned, or a list of such.
        max_terms : int
            About how many lines the table of terms may take.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> "5-fold CV" in str(penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).summary())
        True
        """
        from penrrr.report import Report

        most = check_integer(max_terms, "max_terms", 1)
        return Report(summary.TITLE, *summary.content(self, inference, most))

    def save(self, path: str | PathLike[str], remove_data: bool = False) -> None:
        """Write a file that `penrrr.load` reads, with the training rows unless `remove_data`.

        The rows of Dask data are never stored. See `penrrr.load` for an example.
        """
        check_choice(remove_data, "remove_data", [True, False])
        kept = (None, None) if remove_data else (self._sample, self._source)
        storage.write(path, self._record, self._outcome, *kept)

    def __repr__(self) -> str:
        terms = f"{len(self.selected)} of {len(self._design.terms)} terms"
        names = f": {text.listing(self.selected)}" if self.selected else ""
        return f"<Results: {self.penalty or 'no penalty'}, rank {self.rank}, {terms}{names}>"

    def _repr_html_(self) -> str:
        leading = text.listing(dict.fromkeys(self.tidy()["term"]), 10) or "none"
        said = [f"Selected, by importance: {leading}.", *notes(self._record, self._outcome)]
        return text.html(summary.model_line(self), [summary.facts(self)], said)
