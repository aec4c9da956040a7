"""`PenalizedRRR`: from checked rows and options to `Results`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from penrrr.core.layout import Layout
from penrrr.core.threads import check_run
from penrrr.cv_option import about_folds, check_cv, make_folds
from penrrr.errors import InputError, check_choice
from penrrr.formula import LazySample, Sample, capture, from_arrays, from_formula
from penrrr.model.clusters import says_series, with_clusters
from penrrr.model.offsets import check_offset
from penrrr.model.options import FitOptions, ModelOptions, share, takes
from penrrr.model.partitions import TrainingRows, lazy_moments
from penrrr.model.planning import make_plan, max_rank
from penrrr.model.responses import Responses
from penrrr.record import FitRecord
from penrrr.results import Results
from penrrr.results.notes import about_trials, warn_about
from penrrr.tuning import tune

_LAZY_FOLDS = 5  # the rows of Dask data are not counted beforehand, and are never few


def _rows(options: ModelOptions, responses: Responses) -> dict[str, Any]:
    """What the formula layer needs to know."""
    names = "covariates", "weights", "offset", "trials", "groups", "time", "missing"
    return {name: getattr(options, name) for name in names} | {"kinds": responses.kinds}


class PenalizedRRR:
    """A penalized reduced-rank regression of Y on X, ready to fit.

    Parameters
    ----------
    Y, X : DataFrame or array
        The responses and the predictors. X may be scipy.sparse, and both may be Dask arrays.
    covariates : DataFrame or array, optional
        Columns outside both the penalty and the rank limit.
    weights, offset, trials, groups, time, family, standardize, standardize_y, missing
        As in `penrrr.fit`.

    Examples
    --------
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate(n=200, p=20, q=6, rank=2, p0=4, sigma2=1, seed=1)
    >>> model = penrrr.PenalizedRRR(df.filter(like="Y"), df.filter(like="X"))
    >>> model.fit(penalty="scad", select="bic").selected
    ['X1', 'X2', 'X3', 'X4']
    """

    @takes(ModelOptions)
    def __init__(self, Y: Any, X: Any, **options: Any) -> None:
        given = ModelOptions(**share(options, ModelOptions, self.__init__))  # type: ignore[misc]
        responses = Responses(given.family)
        self._take(from_arrays(Y, X, **_rows(given, responses)), responses, given)

    @classmethod
    @takes(ModelOptions)
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        eval_env: Any = None,
        exclude: Sequence[str] = (),
        **options: Any,
    ) -> "PenalizedRRR":
        """The model of a formula and a frame.

        The options are those of `penrrr.fit`, and `exclude`: columns that ``.`` is to skip.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.PenalizedRRR.from_formula("Y1 + ... + Y10 ~ .", df)
        <PenalizedRRR: 10 responses, 30 terms>
        """
        given = ModelOptions(**share(options, ModelOptions, cls.from_formula))
        responses, env = Responses(given.family), capture(eval_env, 1)
        reserved = [exclude] if isinstance(exclude, str) else exclude
        sample = from_formula(formula, data, env=env, reserved=reserved, **_rows(given, responses))
        model = cls.__new__(cls)
        model._take(sample, responses, given)
        return model

    def _take(self, sample: Sample | LazySample, responses: Responses, given: ModelOptions) -> None:
        check_choice(given.standardize, "standardize", [True, False])
        check_choice(given.standardize_y, "standardize_y", [True, False])
        design, lazy = sample.design, isinstance(sample, LazySample)
        holes = given.missing in ("observed", "impute") and (lazy or bool(np.isnan(sample.Y).any()))  # type: ignore[union-attr]
        likelihood = responses.likelihood(design)
        scaled = bool(given.standardize), bool(given.standardize_y)
        squares = not holes and bool(likelihood.is_gaussian.all())
        layout = Layout(design.starts, design.intercept, likelihood, squares, *scaled)
        if lazy and not layout.is_least_squares:
            raise InputError(
                "Dask data is fitted from one pass of sums, which only Gaussian responses without "
                "missing='observed' allow. Call .compute() on it, or on a sample of it."
            )
        if isinstance(sample, Sample):
            check_offset(sample, likelihood)
        self._sample = sample
        self._series = says_series(given.time)
        self._layout = layout

    @property
    def max_rank(self) -> int:
        """The largest `rank` that `fit` takes."""
        return max_rank(self._sample.design, self._layout)

    def __repr__(self) -> str:
        design = self._sample.design
        return f"<PenalizedRRR: {len(design.responses)} responses, {len(design.terms)} terms>"

    @takes(FitOptions)
    def fit(self, **options: Any) -> Results:
        """Choose among the candidates, and fit the choice. The options are those of `penrrr.fit`.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.PenalizedRRR.from_formula("Y1 + ... + Y10 ~ .", df).fit(select="cv1se").rank
        3
        """
        given, sample, layout = (
            FitOptions(**share(options, FitOptions, self.fit)),
            self._sample,
            self._layout,
        )
        plan = make_plan(sample.design, layout, given)
        seed, threads = check_run(given.seed, given.n_jobs, given.progress)
        check_cv(given.cv, given.repeats, sample)
        if isinstance(sample, LazySample):
            cv = (_LAZY_FOLDS if given.cv is None else given.cv) if plan.needs_folds else None
            rows = lazy_moments(sample, layout, self._series, cv, seed)
        else:
            source, related = with_clusters(sample.as_data(layout), sample, self._series, given.cv)
            folds = None
            if plan.needs_folds:
                folds = make_folds(given.cv, given.repeats, seed, sample, source)
            notes = related + about_folds(given.cv, folds, source)
            notes += sample.notes + about_trials(source)
            weighted = sample.weights is not None
            rows = TrainingRows(source, folds, notes, sample.n_dropped, weighted)
        if given.loss == "sum":
            plan = replace(plan, settings=replace(plan.settings, summed_rows=rows.source.n))
        outcome = tune(rows.source, rows.folds, plan, threads, given.progress)
        record = FitRecord(
            sample.design,
            layout,
            outcome,
            rows.n_dropped,
            rows.notes,
            rows.weighted,
            related=rows.related,
            sample=sample,
            source=rows.source,
        )
        warn_about(record)
        return Results(record)
