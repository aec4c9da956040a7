"""The model: checked, labelled data, and the call that fits it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from penrrr.core.control import Control, check_run
from penrrr.core.data import Layout
from penrrr.core.penalties import Penalty
from penrrr.errors import InputError, check_choice
from penrrr.formula import LazySample, Sample, capture, from_arrays, from_formula
from penrrr.model.options import make_plan, refuse_unknown
from penrrr.model.responses import Responses
from penrrr.model.splits import check_cv, lazy_moments, make_folds
from penrrr.results import Results
from penrrr.results.notes import warn_about
from penrrr.results.record import Record, as_data
from penrrr.tuning import Source, tune

Ranks = int | Sequence[int] | None
Penalties = str | Penalty | Sequence[str | Penalty | None] | None
Amounts = float | Sequence[float] | np.ndarray


def _kinds(responses: Responses) -> Any:
    """What each response may hold. For a Tweedie family that depends on its power."""

    def kind(family: Any) -> str:
        power = getattr(family, "var_power", None)
        if power is not None and not 1 <= power <= 2:
            raise InputError(
                f"Tweedie needs a var_power from 1 to 2, where it has a likelihood; got {power:g}. "
                "For 3, use InverseGaussian, and for 0, Gaussian, each with a log link."
            )
        return "positive" if power == 2 else family.values

    if responses.each is None:
        return kind(responses.all)
    return {name: kind(family) for name, family in responses.each.items()}


class PenalizedRRR:
    """A penalized reduced-rank regression of Y on X, ready to fit.

    Parameters
    ----------
    Y, X : DataFrame or array
        The responses and the predictors. X may be scipy.sparse, and both may be Dask arrays.
    covariates : DataFrame or array, optional
        Columns outside both the penalty and the rank limit.
    weights, offset, groups, family, standardize, standardize_y, missing
        As in `penrrr.fit`.

    Examples
    --------
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate(n=200, p=20, q=6, rank=2, p0=4, sigma2=1)
    >>> model = penrrr.PenalizedRRR(df.filter(like="Y"), df.filter(like="X"))
    >>> model.fit(rank=2, penalty="hard").selected
    ['X1', 'X2', 'X3', 'X4']
    """

    def __init__(
        self,
        Y: Any,
        X: Any,
        *,
        covariates: Any = None,
        weights: Any = None,
        offset: Any = None,
        groups: Any = None,
        family: Any = "gaussian",
        standardize: bool = True,
        standardize_y: bool = False,
        missing: str = "drop",
        **unknown: Any,
    ) -> None:
        refuse_unknown(unknown, PenalizedRRR)
        responses = Responses(family)
        rows = {"covariates": covariates, "weights": weights, "offset": offset, "groups": groups}
        sample = from_arrays(Y, X, **rows, missing=missing, kinds=_kinds(responses))
        self._take(sample, responses, standardize, standardize_y, missing)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        covariates: str | Sequence[str] | None = None,
        weights: Any = None,
        offset: Any = None,
        groups: Any = None,
        family: Any = "gaussian",
        standardize: bool = True,
        standardize_y: bool = False,
        missing: str = "drop",
        eval_env: Any = None,
        exclude: Sequence[str] = (),
        **unknown: Any,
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
        refuse_unknown(unknown, cls.from_formula)
        responses, env = Responses(family), capture(eval_env, 1)
        rows = {"covariates": covariates, "weights": weights, "offset": offset, "groups": groups}
        reserved = [exclude] if isinstance(exclude, str) else exclude
        sample = from_formula(
            formula,
            data,
            env=env,
            **rows,
            missing=missing,
            kinds=_kinds(responses),
            reserved=reserved,
        )
        model = cls.__new__(cls)
        model._take(sample, responses, standardize, standardize_y, missing)
        return model

    def _take(
        self,
        sample: Sample | LazySample,
        responses: Responses,
        standardize: bool,
        standardize_y: bool,
        missing: str,
    ) -> None:
        check_choice(standardize, "standardize", [True, False])
        check_choice(standardize_y, "standardize_y", [True, False])
        design, lazy = sample.design, isinstance(sample, LazySample)
        holes = missing in ("observed", "impute") and (lazy or bool(np.isnan(sample.Y).any()))  # type: ignore[union-attr]
        likelihood = responses.likelihood(design, holes)
        if lazy and likelihood is not None:
            raise InputError(
                "Dask data is fitted from one pass of sums, which only Gaussian responses without "
                "missing='observed' allow. Call .compute() on it, or on a sample of it."
            )
        self._sample = sample
        self._layout = Layout(
            design.starts, design.intercept, bool(standardize), bool(standardize_y), likelihood
        )

    def __repr__(self) -> str:
        design = self._sample.design
        return f"<PenalizedRRR: {len(design.responses)} responses, {len(design.terms)} terms>"

    def fit(
        self,
        *,
        rank: Ranks = None,
        penalty: Penalties = "scad",
        lam: Amounts | None = None,
        ridge: Amounts = 0.0,
        refit: Penalties = None,
        penalty_factor: Mapping[str, float] | None = None,
        select: str = "cv",
        cv: Any = 5,
        loss: str = "mean",
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
        control: Control | None = None,
        **unknown: Any,
    ) -> Results:
        """Choose among the candidates, and fit the choice. The options are those of `penrrr.fit`.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.PenalizedRRR.from_formula("Y1 + ... + Y10 ~ .", df).fit(select="cv1se").rank
        3
        """
        refuse_unknown(unknown, self.fit)
        sample, layout = self._sample, self._layout
        plan = make_plan(
            sample.design,
            layout,
            rank=rank,
            penalty=penalty,
            lam=lam,
            ridge=ridge,
            refit=refit,
            penalty_factor=penalty_factor,
            select=select,
            loss=loss,
            control=control,
        )
        seed, threads = check_run(seed, n_jobs, progress)
        check_cv(cv, sample)
        source: Source
        if isinstance(sample, LazySample):
            source, folds, record = lazy_moments(
                sample, layout, cv if plan.needs_folds else None, seed
            )
        else:
            source = as_data(sample, layout)
            folds = make_folds(cv, seed, sample, source) if plan.needs_folds else None
            weighted = sample.weights is not None
            record = Record(sample.design, layout, sample.n_dropped, sample.notes, weighted)
        if loss == "sum":
            plan = replace(plan, settings=replace(plan.settings, summed_rows=source.n))
        outcome = tune(source, folds, plan, threads, progress)
        warn_about(record, outcome)
        return Results(record, outcome, sample, source)
