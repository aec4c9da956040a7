"""Every public feature's time on one thread, through each interface.

fits:    SCAD at rank 3 with five folds and Y unscaled, but for what the row names. The rows that
         start with "auto" have no options but those named.
methods: on that SCAD fit; at(rank=2) is on a fit that tried ranks 2 and 3.

Unless --interfaces is given, the small shape runs through the three interfaces in memory, the long
one through the formula and Dask, and the wide one through the formula, a PLINK file and a Dask
array. A dash is a feature that the interface does not have.
"""

import io
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.special import expit
from threadpoolctl import threadpool_limits

import penrrr
from benchmarks.common import Targets, output, parser, run_parts, table
from benchmarks.data import SHAPES, with_holes
from benchmarks.interfaces import INTERFACES, Calls
from penrrr.datasets import simulate

USUAL = {
    "small": ["formula", "arrays", "scikit-learn"],
    "long": ["formula", "dask"],
    "wide": ["formula", "plink", "dask array"],
}
SCAD = {"rank": 3, "penalty": "scad", "standardize_y": False, "cv": 5}
QUIET = {"n_jobs": 1, "progress": False}
FORMULAS = ("formula", "dask", "plink")
ARRAYS = ("arrays", "dask array")
WITH_ROWS = ("formula", "plink", *ARRAYS, "scikit-learn")
BUDGET = 3.0  # seconds of timed work after which a call is not repeated


class Fit(NamedTuple):
    options: dict[str, Any]
    data: str = "gaussian"
    interfaces: tuple[str, ...] = tuple(INTERFACES)


def scad(data: str = "gaussian", on: tuple[str, ...] = tuple(INTERFACES), **changes: Any) -> Fit:
    return Fit(SCAD | changes, data, on)


FITS = {
    "auto": Fit({}),
    "auto, rank=3": Fit({"rank": 3}),
    **{f"auto, {k}": Fit({"family": k}, k, WITH_ROWS) for k in ("binomial", "poisson")},
    "auto, n_selected=10": Fit({"n_selected": 10}),
    "auto, per_response": Fit({"per_response": True}),
    **{k: scad(penalty=k) for k in ("lasso", "scad", "hard", "mcp", "bridge", "adaptive")},
    "ridge alone": scad(penalty=None, ridge=[0.01, 0.1, 1]),
    "rank=None": scad(rank=None),
    "standardize_y": scad(standardize_y=True),
    "whiten": scad(whiten=True),
    "shrink": scad(shrink=[0, 0.05, 0.2]),
    "repeats=2": scad(on=WITH_ROWS, repeats=2),
    "refit=scad": scad(penalty="hard", refit="scad"),
    "refit=ols": scad(penalty="lasso", refit="ols"),
    "refit=ridge": scad(penalty="lasso", refit="ridge"),
    **{k: scad(select=k) for k in ("cv1se", "bic", "gcv")},
    "penalty_factor": scad(on=FORMULAS, penalty_factor={"X1": 0}),
    "select_responses": scad(select_responses=True),
    "factor and spline": scad("sites", FORMULAS, terms=" - X1 + bs(X1, df=5)"),
    "covariates": scad(on=(*FORMULAS, *ARRAYS), covariates=["X20", "X21"]),
    "weights, groups": scad("weighted", weights="weight", groups="group"),
    "missing=observed": scad("holes in Y", WITH_ROWS, missing="observed"),
    "missing=impute": scad("holes in X", WITH_ROWS, missing="impute"),
    **{k: scad(k, WITH_ROWS, family=k) for k in ("binomial", "poisson", "negbin", "multinomial")},
    "huber": scad(on=WITH_ROWS, family="huber"),
    "offset": scad("exposed", ("formula", "plink", *ARRAYS), family="poisson", offset="exposure"),
    "trials": scad("trials", WITH_ROWS, family="binomial", trials="trials"),
}


@cache
def frame_of(shape: str, kind: str) -> pd.DataFrame:
    """The responses' names start with Y, and the plain predictors' with X."""
    rng, n = np.random.default_rng(0), SHAPES[shape]["n"]
    if kind in ("binomial", "poisson", "negbin", "multinomial"):
        return simulate(**SHAPES[shape], family=kind)[0]
    if kind == "exposed":
        return frame_of(shape, "poisson").assign(exposure=rng.normal(0, 0.1, n))
    if kind == "trials":
        frame, truth = simulate(**SHAPES[shape], family="binomial")
        trials = rng.integers(5, 20, n)
        chances = expit(frame[truth.coef.index] @ truth.coef)
        frame[chances.columns] = rng.binomial(trials[:, None], chances)
        return frame.assign(trials=trials)
    frame = simulate(**SHAPES[shape], snr=1)[0]
    return {
        "gaussian": lambda: frame,
        "sites": lambda: frame.assign(site=rng.choice([*"abcdefgh"], n)),
        "weighted": lambda: frame.assign(weight=rng.uniform(0.5, 2, n), group=np.arange(n) // 4),
        "holes in Y": lambda: with_holes(frame, "Y", 0.2),
        "holes in X": lambda: with_holes(frame, "X", 0.03),
    }[kind]()


def draw_plot(name: str, res: Any) -> None:
    getattr(res, name)()
    pyplot.savefig(io.BytesIO(), format="png")
    pyplot.close("all")


def save_and_load(res: Any) -> None:
    res.save(output("features.penrrr"))
    penrrr.load(output("features.penrrr"))


def plots(*names: str) -> dict[str, Callable[[Any], Any]]:
    return {f"plot_{name}": partial(draw_plot, f"plot_{name}") for name in names}


FROM_MOMENTS: dict[str, Callable[[Any], Any]] = {
    "summary": lambda res: str(res.summary()),
    "variance": attrgetter("variance"),
    **{name: attrgetter(name) for name in ("by_size", "terms", "cv_rsquared")},
    "at(n_selected=5)": methodcaller("at", n_selected=5),
    "at(rank=2)": methodcaller("at", rank=2),
    "save and load": save_and_load,
    **plots("cv", "path", "coef"),
}
FROM_ROWS: dict[str, Callable[[Any], Any]] = {
    "cross_validate": methodcaller("cross_validate"),
    "infer": lambda res: res.infer().terms,
    "infer(correlation=0.8)": lambda res: res.infer(correlation=0.8).terms,
    "proxies": methodcaller("proxies", 0.8),
    "influence": methodcaller("influence"),
    **plots("genome", "biplot", "diagnostics", "intervals", "predictions"),
    "bootstrap(10)": methodcaller("bootstrap", 10, **QUIET),
    "split_test(10)": methodcaller("split_test", 10, **QUIET),
    "permutation_test(99)": methodcaller("permutation_test", 99, **QUIET),
    "permutation_test(99, by=term)": methodcaller("permutation_test", 99, by="term", **QUIET),
}
METHODS = ["predict", *FROM_MOMENTS, "get_prediction", *FROM_ROWS]

# From a row's name, a shape and an interface to the call to time, or None if there is none.
Setup = Callable[[str, str, str], Callable[[], Any] | None]


def fit_call(name: str, shape: str, interface: str) -> Callable[[], Any] | None:
    options, data, interfaces = FITS[name]
    if interface not in interfaces:
        return None
    return INTERFACES[interface](frame_of(shape, data), **options).fit


@cache
def fitted(shape: str, interface: str, two_ranks: bool) -> tuple[Calls, Any]:
    options = SCAD | ({"rank": [2, 3]} if two_ranks else {})
    calls = INTERFACES[interface](frame_of(shape, "gaussian"), **options)
    return calls, calls.fit()


def method_call(name: str, shape: str, interface: str) -> Callable[[], Any] | None:
    if name not in ("predict", *FROM_MOMENTS) and interface not in WITH_ROWS:
        return None
    if name == "plot_genome" and interface != "plink":
        return None
    if "by=term" in name and SHAPES[shape]["p"] > SHAPES[shape]["n"]:
        return None
    calls, fit = fitted(shape, interface, name == "at(rank=2)")
    if name == "predict":
        return lambda: dask.compute(fit.predict(calls.new))
    res = penrrr.Results(
        calls.results(fit).record
    )  # or a call could read what an earlier one cached
    if name == "get_prediction":
        return lambda: res.get_prediction(calls.new).summary_frame(0.05)
    return partial((FROM_MOMENTS | FROM_ROWS)[name], res)


def seconds(setup: Callable[[], Callable[[], Any] | None], reps: int) -> float:
    times: list[float] = []
    while len(times) < reps and sum(times) < BUDGET and (call := setup()):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times, default=np.nan)


def measure(title: str, names: list[str], setup: Setup, args: Namespace, targets: Targets) -> None:
    def cell(name: str, shape: str, interface: str, reps: int) -> float | str:
        try:
            return seconds(partial(setup, name, shape, interface), reps)
        except Exception as error:  # one fault should not cost the whole table
            print(f"{name}, {shape}, {interface}: {error!r}", file=sys.stderr)
            return "failed"

    rows = []
    columns = [(shape, way) for shape in args.sets for way in args.interfaces or USUAL[shape]]
    for name in (name for name in names if not args.only or name in args.only):
        cell(name, "small", "formula", 1)  # compile and import off the clock
        times = {f"{shape}, {way}": cell(name, shape, way, args.reps) for shape, way in columns}
        rows.append({"Feature": name} | times)
        print(rows[-1], file=sys.stderr)  # the whole table takes many minutes
    sizes = (name + " is {n:,} × {p:,} → {q}".format(**SHAPES[name]) for name in args.sets)
    table(f"{title}, in seconds: {'; '.join(sizes)}", rows, digits=2)
    failed = sum(value == "failed" for row in rows for value in row.values())
    targets.add(f"{title.lower()} that failed", failed, "=", 0)


def main() -> None:
    parts = {
        "fits": partial(measure, "Fits", list(FITS), fit_call),
        "methods": partial(measure, "Methods", METHODS, method_call),
    }
    cli = parser(__doc__, parts=parts, sets=SHAPES)
    cli.add_argument("--interfaces", nargs="+", choices=INTERFACES, help="for every shape")
    cli.add_argument("--only", nargs="+", choices=[*FITS, *METHODS], metavar="ROW")
    cli.add_argument("--reps", type=int, default=3, help="the best of so many counts")
    pyplot.switch_backend("agg")
    warnings.simplefilter("ignore", penrrr.DataWarning)
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        run_parts(cli, parts)


if __name__ == "__main__":
    main()
