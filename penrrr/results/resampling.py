"""The ways from a fit to `penrrr.inference`."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from penrrr import inference
from penrrr.results.estimates import Estimates
from penrrr.results.uncertainty import Known, Uncertainty

if TYPE_CHECKING:
    from penrrr.plots.names import Labels
    from penrrr.results.results import Results


class Resampling(Estimates):
    """The methods of `Results` that say how far to trust it."""

    _known: Known

    @property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(cast("Results", self))

    def _study(self, what: str, *run: Any) -> inference.Study:
        return inference.Study(self._data(what), self._outcome, self._uncertainty.names, *run)

    def infer(
        self, cov_type: str | None = None, *, correlation: float | None = None
    ) -> inference.CoefTest:
        """Corrected estimates, standard errors, intervals, p-values and q-values.

        They allow for the selection, and cover the dropped terms too.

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
        self, new: Any = None, *, offset: Any = None, covariates: Any = None
    ) -> inference.Prediction:
        """Predictions whose ``summary_frame(alpha)`` has intervals, from held-out residuals.

        The arguments are those of `predict`.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df[:80], rank=3)
        >>> list(res.get_prediction(df[80:]).summary_frame()["Y1"])
        ['mean', 'mean_ci_lower', 'mean_ci_upper', 'obs_ci_lower', 'obs_ci_upper']
        """
        return self._uncertainty.prediction(new, offset=offset, covariates=covariates)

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
            Permute the residuals within these blocks instead, as a blocked design calls for.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).permutation_test(19).pvalue
        0.05
        """
        study = self._study("permutation_test()", n, seed, n_jobs, progress)
        labels = None if strata is None else self._sample.align(strata, "strata")  # type: ignore[union-attr]
        return inference.permutation_test(study, by, labels)

    def plot_intervals(
        self,
        inference: inference.CoefTest | None = None,
        *,
        responses: Any = None,
        alpha: float = 0.05,
        max_terms: int = 15,
        labels: "Labels" = None,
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
        self, responses: Any = None, *, labels: "Labels" = None, ax: Any = None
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
