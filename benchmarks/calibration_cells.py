"""The pure-noise data sets of calibration.py: every kind of X crossed with every kind of noise."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special, stats

PREDICTORS = ["normal", "rare", "heavy", "far rows"]
NOISES = ["normal", "skewed", "heavy", "unequal", "zeros"]
FAMILIES = ["gaussian", "huber", "binomial", "poisson", "negbin", "gamma", "multinomial"]
WIDTHS = ["narrow", "wide"]
DESIGNS = ["plain", "weighted", "clustered"]
#: For each number of rows, the columns of narrow and of wide data.
COLUMNS = {16: (3, 40), 40: (10, 100), 100: (20, 200), 300: (30, 300), 1000: (40, 600)}
CARRIERS = [1, 2, 3, 5, 10, 30, 100]
RESPONSES = 4
_CLASSES = {
    "normal": [1, 1, 1],
    "skewed": [7, 2, 1],
    "heavy": [12, 6, 4, 3],
    "unequal": [1, 1, 1],
    "zeros": [18, 1, 1],
}


class Cell(NamedTuple):
    X: str
    noise: str
    family: str
    width: str
    design: str
    n: int


def sample(rounds: int, seed: int) -> list[Cell]:
    """In each round, every X, noise and family once, and the other settings equally often."""
    rng, cells = np.random.default_rng(seed), []
    first = list(product(PREDICTORS, NOISES, FAMILIES))
    second = list(product(WIDTHS, DESIGNS, COLUMNS))
    dealt: list[int] = []
    for own in first * rounds:
        dealt = dealt or rng.permutation(len(second)).tolist()
        cell = Cell(*own, *second[dealt.pop()])
        if (cell.family, cell.width) == ("multinomial", "wide"):  # 1,000 rows take 5 to 20 s a set
            cell = cell._replace(n=min(cell.n, 300))
        cells.append(cell)
    return cells


def _groups(n: int, rng: np.random.Generator) -> np.ndarray:
    """At least eight, of uneven sizes."""
    count = max(n // 5, 8)
    rest = rng.choice(count, n - count, p=rng.dirichlet(np.full(count, 3.0)))
    return np.sort(np.r_[np.arange(count), rest])


def _normal(rng: np.random.Generator, groups: np.ndarray, common: np.ndarray) -> np.ndarray:
    """Standard normal columns, each with its `common` share of the variance within a group."""
    own, shared = rng.normal(size=(2, len(groups), len(common)))
    return np.sqrt(1 - common) * own + np.sqrt(common) * shared[groups]


def _predictors(cell: Cell, rng: np.random.Generator, groups: np.ndarray) -> np.ndarray:
    p = COLUMNS[cell.n][cell.width == "wide"]
    X = _normal(rng, groups, np.resize([1.0, 0.5, 0.0], p))
    if cell.X == "rare":  # a column that is constant within groups has whole groups as carriers
        counts = rng.choice([k for k in CARRIERS if k <= cell.n / 3], p)
        return 1.0 * (np.sort(X, axis=0)[counts - 1, np.arange(p)] >= X)
    if cell.X == "heavy":
        X[:, ::2] = np.exp(1.5 * X[:, ::2])
        X[:, 1::2] = stats.t.ppf(special.ndtr(X[:, 1::2]), 2)
    if cell.X == "far rows":
        X[rng.choice(cell.n, 3, replace=False)] *= 10
    return X


def _amounts(noise: str, z: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Positive noise whose mean is the same in every row."""
    if noise == "skewed":
        return np.exp(z)
    if noise == "heavy":
        return special.ndtr(-z) ** (-1 / 2.1)  # Pareto's, with a variance that is barely finite
    if noise == "zeros":
        return stats.gamma.isf(np.minimum(special.ndtr(-z) / 0.3, 1), 2)
    shape = 10 / spread**2 if noise == "unequal" else 10
    return stats.gamma.isf(special.ndtr(-z), shape) / shape


def _responses(
    cell: Cell, rng: np.random.Generator, z: np.ndarray, spread: np.ndarray
) -> tuple[Any, dict[str, Any]]:
    """Y from normal noise z, and the model's options."""
    noise, options = cell.noise, dict[str, Any](family=cell.family)
    if cell.family in ("gaussian", "huber"):
        if noise in ("skewed", "zeros"):
            return _amounts(noise, z, spread), options
        if noise == "heavy":
            return stats.t.ppf(special.ndtr(z), 2.1), options
        return z * spread if noise == "unequal" else z, options
    if cell.family == "gamma":
        if noise == "zeros":
            return _amounts(noise, z, spread), {"family": sm.families.Tweedie(var_power=1.5)}
        return _amounts(noise, z, spread), {"family": sm.families.Gamma(sm.families.links.Log())}
    if cell.family in ("poisson", "negbin"):
        return rng.poisson(_amounts(noise, z, spread) * [1, 3, 20, 150]), options
    if cell.family == "multinomial":
        if noise == "unequal":  # a covariate moves the classes' shares
            options["covariates"] = shift = rng.normal(size=(cell.n, 1))
            z = (z + shift) / np.sqrt(2)
        cuts = special.ndtri(np.cumsum(_CLASSES[noise])[:-1] / np.sum(_CLASSES[noise]))
        classes = np.searchsorted(cuts, z[:, 0])
        classes[z[:, 0].argmin()], classes[z[:, 0].argmax()] = 0, len(cuts)
        return pd.Series(classes, dtype="category"), options
    if noise in ("heavy", "unequal"):  # overdispersed proportions, of few trials or of many
        trials = rng.integers(1, 100, cell.n) if noise == "unequal" else np.full(cell.n, 20)
        chances = stats.beta.ppf(special.ndtr(z), 0.3, 1.5)
        return rng.binomial(trials[:, None], chances), options | {"trials": trials}
    events = special.ndtr(-z) < {"normal": 0.5, "skewed": 0.15, "zeros": 0.03}[noise]
    return 1.0 * (events | (z == z.max(axis=0))), options


def draw(cell: Cell, rep: int) -> tuple[Any, np.ndarray, dict[str, Any]]:
    """Y, an X that does not move its mean, and the model's options."""
    rng = np.random.default_rng([rep, *"".join(map(str, cell)).encode()])
    groups = _groups(cell.n, rng) if cell.design == "clustered" else np.arange(cell.n)
    X = _predictors(cell, rng, groups)
    z = _normal(rng, groups, np.full(RESPONSES + 1, 0.5))
    z = np.sqrt(0.7) * z[:, 1:] + np.sqrt(0.3) * z[:, :1]  # the responses are correlated
    # Unequal noise grows with the first two columns, up to fivefold.
    sizes = np.abs(X[:, :2] - np.median(X[:, :2], axis=0)) / (X[:, :2].std(axis=0) + 1e-9)
    spread = 1 + np.minimum(sizes, 2).sum(axis=1, keepdims=True)
    Y, options = _responses(cell, rng, z, spread)
    if cell.design == "clustered":
        options["groups"] = groups
    if cell.design == "weighted":
        options["weights"] = weights = 10 ** rng.uniform(-2, 2, cell.n)
        if rep % 2 and cell.family == "gaussian":  # in half of the sets they are precisions
            Y = (Y - _mean(cell.noise)) / np.sqrt(weights)[:, None]
    return Y, X, options


def _mean(noise: str) -> float:
    return {"skewed": np.exp(0.5), "zeros": 0.6}.get(noise, 0.0)
