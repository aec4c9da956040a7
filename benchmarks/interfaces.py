"""One fit, written in each of the ways that a user can ask for it.

An interface takes a frame and the options of `penrrr.fit`. It converts the data, off the clock,
and returns the call that fits, the rows to predict, and the way from what is fitted to its Results.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from bed_reader import open_bed, to_bed

import penrrr
from benchmarks.common import formula
from penrrr.sklearn import PenalizedRRRegressor

BY_ROW = ("covariates", "weights", "offset", "groups", "trials")  # the options that name columns
_FOLDER = tempfile.TemporaryDirectory()  # which is deleted when the process ends


class Calls(NamedTuple):
    fit: Callable[[], Any]
    new: Any
    results: Callable[[Any], Any] = lambda fitted: fitted


def through_formula(frame: Any, terms: str = "", predictors: str = ".", **options: Any) -> Calls:
    """`terms` is added to the formula."""
    q = sum(name.startswith("Y") for name in frame.columns)
    text = ("Y ~ ." if q == 1 else formula(q)).removesuffix(".") + predictors + terms
    fit = partial(penrrr.fit, text, frame, n_jobs=1, progress=False, **options)
    return Calls(fit, frame)


def through_dask(frame: pd.DataFrame, **options: Any) -> Calls:
    return through_formula(dd.from_pandas(frame, npartitions=4), **options)


def through_plink(frame: pd.DataFrame, terms: str = "", **options: Any) -> Calls:
    """X is rounded to genotypes, but for the covariates and any column that `terms` takes apart."""
    kept = [*options.get("covariates", []), *(["X1"] if terms else [])]
    X = frame.filter(regex="^X").drop(columns=kept)
    ids = [f"row{i}" for i in range(len(frame))]
    sites = {"sid": X.columns.tolist(), "bp_position": np.arange(1, X.shape[1] + 1)}
    file = Path(tempfile.mkdtemp(dir=_FOLDER.name), "x.bed")
    to_bed(file, X.to_numpy().round().clip(-1, 1) + 1, {"iid": ids} | sites)
    rest = frame.drop(columns=X.columns).set_axis(ids)
    predictors = "G + site" if terms else "G"
    return through_formula(rest, terms, predictors, eval_env={"G": open_bed(file)}, **options)


def as_arrays(frame: pd.DataFrame, options: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """Y, X, and the options with values in place of the columns' names."""
    columns = {name: options[name] for name in BY_ROW if name in options}
    Y = frame.filter(regex="^Y").to_numpy().squeeze()
    X = frame.filter(regex="^X").drop(columns=columns.get("covariates", [])).to_numpy()
    return Y, X, options | {name: frame[each].to_numpy() for name, each in columns.items()}


def taken_by(constructor: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Take the constructor's own options out. The rest are for its fit."""
    return {k: options.pop(k) for k in list(options) if k in signature(constructor).parameters}


def through_arrays(frame: pd.DataFrame, on_dask: bool = False, **options: Any) -> Calls:
    Y, new, options = as_arrays(frame, options)
    X = da.from_array(new, chunks=(-1, 1500)) if on_dask else new
    model = partial(penrrr.PenalizedRRR, Y, X, **taken_by(penrrr.PenalizedRRR, options))
    return Calls(lambda: model().fit(n_jobs=1, progress=False, **options), new)


def through_scikit_learn(frame: pd.DataFrame, **options: Any) -> Calls:
    Y, X, options = as_arrays(frame, options)
    model = partial(PenalizedRRRegressor, **taken_by(PenalizedRRRegressor, options))
    options["sample_weight"] = options.pop("weights", None)
    return Calls(lambda: model().fit(X, Y, **options), X, lambda fitted: fitted.results_)


INTERFACES: dict[str, Callable[..., Calls]] = {
    "formula": through_formula,
    "arrays": through_arrays,
    "scikit-learn": through_scikit_learn,
    "dask": through_dask,
    "dask array": partial(through_arrays, on_dask=True),
    "plink": through_plink,
}
