"""The data sets of inference.py, each with its true coefficients."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import ROOT, read_yeast
from benchmarks.study import CASES
from penrrr.datasets import simulate

DATA = ROOT.parent / "shared" / "data"
Drawn = tuple[Any, np.ndarray, np.ndarray, dict[str, Any]]

#: Arguments of `simulate`, whose defaults are the paper's case 1.
SIMULATED: dict[str, dict[str, Any]] = {
    **{f"case {case}": CASES[case] for case in (1, 3, 4, 5, 9)},
    "noise": {"p0": 0},
    "wide noise": {"p0": 0, "p": 300},
    "wide": {"p": 300, "rho_x": 0.5, "snr": 0.5},
    "dense": {"p": 200, "p0": 100, "rho_x": 0.3, "snr": 2.0},
    **{name: {"n": 200, "family": name} for name in ("binomial", "poisson", "negbin")},
    "multinomial": {"n": 300, "p": 20, "p0": 5, "q": 4, "family": "multinomial"},
    "wide poisson": {"n": 120, "p": 150, "p0": 5, "family": "poisson"},
    "wide binomial": {"n": 120, "p": 150, "p0": 5, "family": "binomial"},
    "unequal variances": {"snr": 0.5},
    "clusters": {"n": 200, "snr": 0.5},
    "huber": {"snr": 0.5},
    "select_responses": {"snr": 0.5},
}
#: Real predictors, with how many of them get an effect and the ratio of signal to noise.
PLANTED = {"yeast": (10, 0.25), "tcga": (10, 0.5), "liver": (5, 1.0)}
SETTINGS = [*SIMULATED, *PLANTED]


@cache
def real(name: str, folder: Path = DATA) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The responses and the predictors of a real data set."""
    if name == "yeast":
        frame = read_yeast(folder)
        return frame.iloc[:, :18], frame.iloc[:, 18:]
    frame = pd.read_csv(
        folder / "real" / f"{name}.csv.gz", keep_default_na=False
    )  # "None" is a level
    responses = frame.columns.str.startswith("y_")
    return frame.loc[:, responses], frame.loc[:, ~responses]


def _planted(name: str, rng: np.random.Generator, folder: Path) -> Drawn:
    """Rank 3 in some random predictors, with normal errors correlated like the real responses."""
    (Y, X), (count, snr) = (part.to_numpy(float) for part in real(name, folder)), PLANTED[name]
    X, coef = (X - X.mean(axis=0)) / X.std(axis=0), np.zeros((X.shape[1], Y.shape[1]))
    rows = rng.normal(size=(count, 3)) @ rng.normal(size=(3, Y.shape[1]))
    coef[rng.choice(len(coef), count, replace=False)] = rows
    coef *= np.sqrt(snr / (X @ coef).var(axis=0).mean())
    mixer = (Y - Y.mean(axis=0)) / Y.std(axis=0) / np.sqrt(len(Y))
    return X @ coef + rng.normal(size=(len(Y), len(Y))) @ mixer, X, coef, {}


def draw(name: str, rep: int, folder: Path = DATA) -> Drawn:
    """Y, X, the true coefficients, and the options that the model needs."""
    rng = np.random.default_rng([SETTINGS.index(name), rep])
    if name in PLANTED:
        return _planted(name, rng, folder)
    frame, truth = simulate(seed=rng, **SIMULATED[name])
    Y, X = frame.drop(columns=truth.coef.index), frame[truth.coef.index].to_numpy()
    coef = truth.coef.to_numpy()
    options = {key: value for key, value in SIMULATED[name].items() if key == "family"}
    if options:
        return Y, X, coef, options
    errors = Y.to_numpy() - X @ coef
    if name == "unequal variances":  # the SD grows with a true predictor and with a null one
        Y = X @ coef + errors * np.sqrt(0.2 + 0.4 * (X[:, [0]] ** 2 + X[:, [-1]] ** 2))
    if name == "clusters":  # 40 sites, which hold half the variance of X and of the errors
        options["groups"] = site = np.arange(len(X)) // 5
        X = (X + rng.normal(size=X.shape)[site]) / np.sqrt(2)
        Y = X @ coef + (errors + errors.std() * rng.normal(size=Y.shape)[site]) / np.sqrt(2)
    if name == "huber":  # one cell in twenty has eight times the SD
        options["family"] = name
        Y = X @ coef + errors * np.where(rng.random(Y.shape) < 0.05, 8, 1)
    if name == "select_responses":  # every other response is noise
        coef = coef * (np.arange(Y.shape[1]) % 2)
        Y = X @ coef + errors
    return Y, X, coef, options


NULLS = [
    *("normal", "wide", "variance by level", "strata", "weights", "clusters"),
    *("binomial", "poisson", "negbin", "multinomial", "mite"),
]


@cache
def mite(folder: Path = DATA) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The mites' abundances after Hellinger's transform, and their environment."""
    Y, X = real("mite", folder)
    return np.sqrt(Y.div(Y.sum(axis=1), axis=0)), X


def _mite_null(rng: np.random.Generator, effect: float, folder: Path) -> tuple[Any, ...]:
    """The real fit on the covariates and on water content, plus its residuals' rows, shuffled."""
    Y, frame = mite(folder)
    X, U = (
        pd.get_dummies(frame[names], drop_first=True).to_numpy(float)
        for names in (["WatrCont", "SubsDens", "Substrate"], ["Topo", "Shrub"])
    )
    design = np.column_stack([X[:, 0], np.ones(len(X)), U])
    coef = np.linalg.lstsq(design, Y)[0]
    errors = rng.permutation(Y.to_numpy() - design @ coef)
    coef[0] *= effect
    return design @ coef + errors, X, {"covariates": U, "standardize_y": False}, None


def null(name: str, rep: int, effect: float, folder: Path = DATA) -> tuple[Any, ...]:
    """Y, X, the model's options and the strata. X's first column alone has this effect.

    A covariate of two levels moves both X and Y. Counts have an offset too.
    """
    rng, n, q = np.random.default_rng([NULLS.index(name), rep, 1]), 90, 6
    if name == "mite":
        return _mite_null(rng, effect, folder)
    level = 1.0 * (np.arange(n) < n // 3)[:, None]
    X, errors = rng.normal(size=(n, 200 if name == "wide" else 4)), rng.normal(size=(n, q))
    options: dict[str, Any] = {"covariates": level}
    if name in ("variance by level", "strata"):
        X, errors = X * (1 + 2 * level), errors * (1 + 2 * level)
    if name == "weights":  # which do not describe the errors' variance
        options["weights"] = rng.uniform(0.2, 3, n)
    if name == "clusters":
        options["groups"] = site = np.arange(n) // 3
        X, errors = (each + rng.normal(size=each.shape)[site] for each in (X, errors))
    X = X + level + 0.5 * X[:, :1]
    eta = level * np.linspace(-1, 1, q) + effect * X[:, :1] * np.linspace(0.5, -0.5, q)
    if name in ("poisson", "negbin"):
        options["offset"] = offset = rng.normal(0, 0.5, n)
        noise = rng.gamma(2.0, 0.5, eta.shape) if name == "negbin" else 1.0
        Y: Any = rng.poisson(np.exp(eta + offset[:, None]) * noise)
    elif name == "binomial":
        Y = 1.0 * (rng.logistic(size=eta.shape) < 2 * eta)
    elif name == "multinomial":
        Y = pd.Series(
            np.argmax(2 * eta[:, ::2] + rng.gumbel(size=(n, 3)), axis=1), dtype="category"
        )
    else:
        return 2 * eta + errors, X, options, level[:, 0] if name == "strata" else None
    return Y, X, options | {"family": name}, None
