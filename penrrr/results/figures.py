"""The plots of `Results`, and the tables behind them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from penrrr.inference import Bootstrap
from penrrr.plots.names import Labels
from penrrr.results import plotting
from penrrr.results.influence import diagnose
from penrrr.results.ordination import Ordination, ordinate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from penrrr.results.results import Results


class Figures:
    """The plotting methods of `Results`."""

    @property
    def _res(self) -> "Results":
        return cast("Results", self)

    def plot_cv(self, *, by: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """The held-out error, or the criterion, against λ; or against the rank, if λ was fixed.

        The SE band and the counts on top are those of this fit's curve. Of many curves, the best
        eight are named.

        Parameters
        ----------
        by : {"rank", "penalty", "ridge", "refit"}, optional
            Draw only the best curve for each value of this, and those that carry a mark.
        ax : Axes, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> res.plot_cv().get_ylabel()
        'Held-out mean squared error'
        """
        return plotting.cv(self._res, by, ax)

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
        return plotting.path(self._res, max_terms, labels, ax)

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
        return plotting.coef(self._res, kind, x, standardize, max_terms, labels, ax)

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
        return ordinate(self._res, scaling, sites)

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
            self._res,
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
        ridge, averaged over the responses observed. The scores count as fixed, so a row's pull on
        the selection and on B is left out. `residual` is the root mean square of the standardized
        deviance residuals.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, penalty="scad")
        >>> float(res.influence()["leverage"].sum().round(6))  # the intercept and three scores
        4.0
        """
        return diagnose(self._res, "influence()").table

    def plot_diagnostics(self, *, max_labels: int = 3, ax: Any = None) -> np.ndarray:
        """Residuals against fitted values, residual size against leverage, and Cook's distance.

        See `influence`. Past 20,000 points, a panel shows a sample and the most extreme.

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
        return plotting.diagnostics(self._res, max_labels, ax)

    def plot_stability(
        self, boot: Bootstrap, *, max_terms: int = 25, labels: Labels = None, ax: Any = None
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
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> res.plot_stability(res.bootstrap(10))[0].get_xlabel()
        'Share of 10 resamples'
        """
        return plotting.stability(self._res, boot, max_terms, labels, ax)
