"""The plots of `Results`: what goes into each. `penrrr.plots` draws them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_choice, check_integer
from penrrr.inference import Bootstrap
from penrrr.results.influence import Diagnosis, diagnose

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from penrrr.formula import Sample
    from penrrr.results.results import Results


class Figures:
    """The plotting methods of `Results`."""

    @property
    def _res(self) -> "Results":
        return cast("Results", self)

    @property
    def _row_terms(self) -> np.ndarray:
        """The term of each of `selected_rows`."""
        terms = self._res._predictor.terms
        return terms.repeat(self._res._record.layout.widths[terms])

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
        from penrrr.plots.tuning import FIELDS, draw_cv

        res = self._res
        check_choice(by, "by", [None, *FIELDS])
        curve, plan = res._outcome.curve, res._outcome.plan
        if curve is None:
            raise InputError(
                "Nothing was chosen in this fit, so it has no curve. Leave out lam or rank, or "
                "give a list."
            )
        rows = [
            (
                one.rank,
                str(one.penalty).lower(),
                one.ridge,
                str(one.refit).lower() + f" at {one.ratio:g}λ" * bool(one.ratio),
                one.lam,
            )
            for one in curve.candidates
        ]
        table = pd.DataFrame(rows, columns=[*FIELDS, "lam"])
        table = table.assign(score=curve.score, se=curve.se, n_selected=curve.n_selected)
        marks = {"Minimum": curve.choose("cv")}
        if not np.isnan(curve.se[marks["Minimum"]]):
            marks["One-SE rule"] = curve.choose("cv1se")
        error = "squared error" if res._record.likelihood.gaussian.all() else "deviance"
        what = f"Held-out mean {error}" if res._outcome.splits else plan.select.upper()
        own = int(curve.along(res._fit.candidate)[0])
        return draw_cv(table, marks, own, res.lam, what, by, ax)

    def plot_path(self, *, max_terms: int = 10, ax: "Axes | None" = None) -> "Axes":
        """Each term's importance against λ, as in `path`.

        Parameters
        ----------
        max_terms : int
            How many terms to name: the most important in this fit, then the next to enter.
        ax : Axes, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> len(res.plot_path(max_terms=4).texts)
        4
        """
        from penrrr.plots.terms import draw_path

        res, most = self._res, check_integer(max_terms, "max_terms", 0)
        path = res.path
        keys = -path.max(), (path.to_numpy() > 0).argmax(axis=0), -res.importance[path.columns]
        return draw_path(path.iloc[:, np.lexsort(keys)], res.lam, most, ax)

    def plot_coef(
        self,
        kind: str = "heatmap",
        *,
        x: Any = None,
        standardize: bool = False,
        max_terms: int | None = None,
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
        from penrrr.plots.terms import draw_heatmap, draw_profiles

        res = self._res
        check_choice(kind, "kind", ["heatmap", "lines"])
        check_choice(standardize, "standardize", [True, False])
        most = {"heatmap": 30, "lines": 7}[kind] if max_terms is None else max_terms
        most = check_integer(most, "max_terms", 1)
        rows, term = res.selected_rows, self._row_terms
        importance, what = res._fit.importance[term], "Coefficient"
        if standardize:
            rows, what = rows / res._fit.y_scale, "Standardized coefficient"
            norms = np.sqrt(np.bincount(term, (rows.to_numpy() ** 2).sum(axis=1)))[term]
            rows = rows.mul(importance / norms, axis=0)
        rows = rows.iloc[np.argsort(-importance, kind="stable")]
        if kind == "heatmap":
            if x is not None:
                raise InputError("x= goes with kind='lines'.")
            return draw_heatmap(rows, most, what, ax)
        if x is not None:
            x = np.asarray(x)
            if x.shape != rows.shape[1:] or x.dtype.kind not in "iuf" or not np.isfinite(x).all():
                raise InputError(f"x needs a number for each of the {rows.shape[1]:,} responses.")
        return draw_profiles(rows, x, most, what, ax)

    def plot_biplot(
        self,
        components: Sequence[int] | None = None,
        *,
        color: Any = None,
        side_by_side: bool = False,
        max_terms: int = 10,
        max_responses: int = 20,
        ax: Any = None,
    ) -> Any:
        """The rows' scores, with arrows for the selected predictors and for the responses.

        Scores are scaled to unit variance. Arrows are the correlations in `loadings`, and are read
        on the top and right axes.

        Parameters
        ----------
        components : one or two ints, optional
            Counted from 1. By default the first two, or the only one.
        color : str or array, optional
            A column's name, or a value for each row.
        side_by_side : bool
            Give the predictors and the responses a panel each.
        max_terms, max_responses : int
            How many arrows to draw: the most important predictors, and the responses most
            correlated with these scores.
        ax : Axes, optional
            Two, if `side_by_side`.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> left, right = res.plot_biplot((1, 3), color="X1", side_by_side=True)
        """
        from penrrr.plots.biplot import Arrows, draw_biplot

        res = self._res
        check_choice(side_by_side, "side_by_side", [True, False])
        weights, rank = res._data("plot_biplot()").weights, res.rank_reached
        which = list(range(min(rank, 2)))
        if components is not None and rank:
            which = [check_integer(h, "A component", 1, rank) - 1 for h in np.ravel(components)]
            if not 1 <= len(set(which)) == len(which) <= 2:
                raise InputError("components must be one number, or two different ones.")
        scores = res.transform().iloc[:, which]
        scores = scores / [np.sqrt(np.average(scores[h] ** 2, weights=weights)) for h in scores]
        share = "variance" if res._record.likelihood.gaussian.all() else "deviance"
        scores.columns = [
            f"{name} score in SDs ({part:.1%} of Y's {share})"
            for name, part in res.explained["Y"].iloc[which].items()
        ]
        loadings = res.loadings.iloc[:, which]
        order = np.argsort(-res._fit.importance[self._row_terms], kind="stable")
        predictors = loadings.loc["X"].iloc[res._predictor.columns[order]]
        responses = loadings.loc["Y"]
        responses = responses.iloc[np.argsort(-np.linalg.norm(responses, axis=1), kind="stable")]
        kinds = [
            Arrows("Predictors", predictors, check_integer(max_terms, "max_terms", 0)),
            Arrows("Responses", responses, check_integer(max_responses, "max_responses", 0)),
        ]
        if color is not None:
            name = color if isinstance(color, str) else getattr(color, "name", None)
            values = cast("Sample", res._sample).align(color, "color")
            color = pd.Series(values, name=name).infer_objects()
        return draw_biplot(scores, kinds, color, side_by_side, ax)

    def _diagnose(self, what: str) -> Diagnosis:
        res = self._res
        data, linear = res._data(what), res.predict(which="linear").to_numpy()
        return diagnose(data, res._fit, res._record.likelihood, res.transform(), linear)

    def influence(self) -> pd.DataFrame:
        """Each row's `leverage`, `residual` size and `cooks_distance`.

        They come from each response's regression on the covariates and the scores, averaged over
        the responses observed. The scores count as fixed, so a row's pull on the selection and on
        B is left out. `residual` is the root mean square of the standardized deviance residuals.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> float(res.influence()["leverage"].sum().round(6))  # the intercept and three scores
        4.0
        """
        return self._diagnose("influence()").table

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
        from penrrr.plots.diagnostics import draw_diagnostics

        most = check_integer(max_labels, "max_labels", 0)
        gaussian = bool(self._res._record.likelihood.gaussian.all())
        return draw_diagnostics(*self._diagnose("plot_diagnostics()"), gaussian, most, ax)

    def plot_stability(self, boot: Bootstrap, *, max_terms: int = 25, ax: Any = None) -> np.ndarray:
        """How often each term is selected in the bootstrap, and the spread of its importance.

        Parameters
        ----------
        boot : Bootstrap
            What this fit's `bootstrap` returned.
        max_terms : int
            How many terms to show, the most often selected first.
        ax : two Axes, optional

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> res.plot_stability(res.bootstrap(10))[0].get_xlabel()
        'Share of 10 resamples'
        """
        from penrrr.plots.terms import draw_stability

        own = self._res.importance
        if not (
            isinstance(boot, Bootstrap)
            and boot.table.index.equals(own.index)
            and np.allclose(boot.table["importance"], own, atol=0)
        ):
            raise InputError("boot must be what this fit's bootstrap() returned.")
        return draw_stability(boot.table, boot.n, check_integer(max_terms, "max_terms", 1), ax)
