"""`PenalizedRRR`: from checked rows and options to `Results`."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.layout import Layout
from penrrr.core.threads import check_run
from penrrr.cv_option import check_cv
from penrrr.errors import InputError, check_choice
from penrrr.formula import LazySample, Sample, capture, from_arrays, from_formula
from penrrr.model.clusters import says_series
from penrrr.model.family_option import FamilyOption
from penrrr.model.offsets import check_offset
from penrrr.model.options import FitOptions, ModelOptions, options_of, takes
from penrrr.model.partitions import can_be_summed
from penrrr.model.planning import make_plan, max_rank
from penrrr.model.training import FoldRequest, training_rows
from penrrr.record import FitRecord
from penrrr.results import Results
from penrrr.results.notes import warn_about
from penrrr.tuning import tune


def _reading_options(options: ModelOptions, family: FamilyOption) -> dict[str, Any]:
    """What the formula layer needs to know."""
    names = "covariates", "weights", "offset", "trials", "groups", "time", "missing"
    return {name: getattr(options, name) for name in names} | {"supports": family.supports}


def _layout(sample: Sample | LazySample, family: FamilyOption, options: ModelOptions) -> Layout:
    """The model's layout. Data that does not suit the families is refused."""
    check_choice(options.standardize, "standardize", [True, False])
    check_choice(options.standardize_y, "standardize_y", [True, False])
    likelihood = family.likelihood(sample.design)
    may_have_gaps = options.missing in ("observed", "impute")
    if may_have_gaps and isinstance(sample, Sample):
        may_have_gaps = bool(np.isnan(sample.Y).any())
    is_least_squares = bool(likelihood.is_gaussian.all()) and not may_have_gaps

    if isinstance(sample, Sample):
        check_offset(sample, likelihood)
    elif not is_least_squares:
        raise InputError(
            "A Dask frame is fitted from one pass of sums, which only Gaussian responses without "
            "missing='observed' allow. Call .compute() on it, or give the predictors as an array."
        )
    return Layout(
        sample.design.starts,
        sample.design.intercept,
        likelihood,
        is_least_squares,
        standardize=bool(options.standardize),
        standardize_y=bool(options.standardize_y),
    )


class _DaskArrays(NamedTuple):
    """What it takes to leave the one pass of sums, if a fit's folds cannot use that."""

    X: Any
    read_as_matrix: Callable[[], Sample | LazySample]


class PenalizedRRR:
    """A penalized reduced-rank regression of Y on X, ready to fit.

    Parameters
    ----------
    Y, X : DataFrame or array
        The responses and the predictors. Both may be Dask arrays. X may also be scipy.sparse, or
        stay on disk: a memory map, a zarr or HDF5 array, or what ``bed_reader.open_bed`` gives.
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

    _arrays: _DaskArrays | None = None

    @takes(ModelOptions)
    def __init__(self, Y: Any, X: Any, **options: Any) -> None:
        given = ModelOptions(**options_of(ModelOptions, options, self.__init__))  # type: ignore[misc]
        family = FamilyOption(given.family)
        read = partial(from_arrays, Y, X, **_reading_options(given, family))
        is_least_squares = family.is_gaussian and given.missing not in ("observed", "impute")
        self._hold(read(by_partitions=is_least_squares), family, given)
        if isinstance(self._sample, LazySample):
            self._arrays = _DaskArrays(X, partial(read, by_partitions=False))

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
        given = ModelOptions(**options_of(ModelOptions, options, cls.from_formula))
        family = FamilyOption(given.family)
        sample = from_formula(
            formula,
            data,
            env=capture(eval_env, 1),
            reserved=[exclude] if isinstance(exclude, str) else exclude,
            **_reading_options(given, family),
        )
        model = cls.__new__(cls)  # without `__init__`, which reads arrays
        cls._hold(model, sample, family, given)
        return model

    def _hold(self, sample: Sample | LazySample, family: FamilyOption, given: ModelOptions) -> None:
        self._sample = sample
        self._layout = _layout(sample, family, given)
        self._series = says_series(given.time)

    def _sample_for(self, cv: Any) -> Sample | LazySample:
        """The rows. A Dask X that cannot be summed for these folds is read in passes instead."""
        n_folds = int(cv) if isinstance(cv, Integral) else 0
        arrays = self._arrays
        if arrays is None or can_be_summed(arrays.X, self._sample.design, self._layout, n_folds):
            return self._sample
        return arrays.read_as_matrix()

    @property
    def max_rank(self) -> int:
        """The largest `rank` that `fit` takes."""
        return max_rank(self._sample.design, self._layout)

    @property
    def n_dropped(self) -> int | None:
        """The rows that a missing value leaves out; None on Dask data, until it is summed."""
        return self._sample.n_dropped if isinstance(self._sample, Sample) else None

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
        given = FitOptions(**options_of(FitOptions, options, self.fit))
        sample = self._sample_for(given.cv)
        layout = self._layout
        plan = make_plan(sample.design, layout, given)
        seed, threads = check_run(given.seed, given.n_jobs, given.progress)
        check_cv(given.cv, given.repeats, sample)
        request = FoldRequest(given.cv, given.repeats, seed, plan.needs_folds, self._series)
        rows = training_rows(sample, layout, request)
        if given.loss == "sum":
            plan = plan.for_rows(rows.source.n)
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
