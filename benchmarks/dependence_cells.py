"""Simulated rows that are related, and independent rows that are stored in a telling order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, special

Rng = np.random.Generator
#: Makes columns of variance 1 whose rows are related.
Columns = Callable[[int], np.ndarray]

STRUCTURES = ["AR 0.5", "AR 0.8", "AR 0.9", "AR 0.98", "MA 5", "MA 20", "panel", "replicates"]
WALK = "random walk"
SHAPES = {
    "narrow": (300, 10, 6),
    "wide": (150, 200, 4),
    "small": (120, 4, 1),
    "long": (1000, 20, 30),
}
FAMILIES = ["gaussian", "binomial", "poisson"]
#: Noise that is not normal, though it is fitted by least squares.
NOISES = {"skewed": np.exp, "mostly zeros": lambda noise: np.maximum(noise - 0.8, 0)}
LATER = 100  # rows that follow the training rows
_BURN_IN = 400


class Draw(NamedTuple):
    """The first n rows are for training. `unit` is each row's subject, where there are such."""

    Y: np.ndarray
    X: np.ndarray
    n: int
    coef: np.ndarray
    unit: np.ndarray | None


def _related(structure: str, n: int, rng: Rng) -> tuple[Columns, np.ndarray | None]:
    kind, _, size = structure.partition(" ")
    rows = n + LATER
    if kind in ("panel", "replicates"):
        sizes = rng.integers(2, 15, rows) if kind == "panel" else np.full(rows, 3)
        unit = np.arange(rows).repeat(sizes)[:rows]
        share = 0.6 if kind == "panel" else 0.99

        def columns(m: int) -> np.ndarray:
            common = rng.normal(size=(unit[-1] + 1, m))[unit]
            return np.sqrt(share) * common + np.sqrt(1 - share) * rng.normal(size=(rows, m))

        return columns, unit
    if structure == WALK:
        return lambda m: rng.normal(size=(rows, m)).cumsum(axis=0) / np.sqrt(n / 4), None
    if kind == "AR":
        weights = [np.sqrt(1 - float(size) ** 2)], [1, -float(size)]
    else:
        weights = np.full(int(size), int(size) ** -0.5), [1]

    def filtered(m: int) -> np.ndarray:
        return signal.lfilter(*weights, rng.normal(size=(rows + _BURN_IN, m)), axis=0)[_BURN_IN:]

    return filtered, None


def respond(family: str, mean: np.ndarray, noise: np.ndarray, rng: Rng) -> np.ndarray:
    """Responses whose link is `mean`. Under Poisson, that is so on average over normal noise."""
    if family == "binomial":  # logistic noise, from normal
        return 1.0 * (mean + special.logit(special.ndtr(noise).clip(1e-12, 1 - 1e-12)) > 0)
    if family == "poisson":
        return rng.poisson(np.exp(1 + mean + 0.5 * noise))
    return mean + (NOISES[family](noise) if family in NOISES else noise)


def draw(structure: str, shape: str, family: str, effect: float, seed: int) -> Draw:
    """Three terms have this effect on every response, with a random sign for each."""
    rng = np.random.default_rng([seed, 18])
    n, p, q = SHAPES[shape]
    columns, unit = _related(structure, n, rng)
    X, coef = columns(p), np.zeros((p, q))
    scale = {"binomial": 2.0, "poisson": 0.7}.get(family, 1.0)
    coef[:3] = effect * scale * rng.choice([-1, 1], q)
    return Draw(respond(family, X @ coef, columns(q), rng), X, n, coef, unit)


ORDERS = [
    *("random", "by a response", "by a predictor", "by a named class", "by the class predicted"),
    *("one-way", "factorial"),
]
MISLEADING = ["curved dose", "by an unnamed class"]


class Sorted(NamedTuple):
    """Independent rows, in the order in which they are stored, and as many fresh ones."""

    Y: pd.DataFrame
    X: pd.DataFrame
    fresh_Y: pd.DataFrame
    fresh_X: pd.DataFrame
    family: str


def _design(order: str, rng: Rng) -> tuple[pd.DataFrame, np.ndarray]:
    """A designed experiment in standard order, and columns in which its effects are linear."""
    if order == "curved dose":
        dose = np.linspace(0, 1, 60).repeat(2)
        steep = rng.uniform(5, 30)
        frame = pd.DataFrame(rng.normal(size=(120, 5))).add_prefix("x").assign(dose=dose)
        return frame, 3 * np.c_[special.expit(steep * (dose - 0.5)), dose**2, np.sin(9 * dose) / 3]
    levels = rng.integers(2, 21, 1 if order == "one-way" else 2)
    if levels.prod() > 100:
        levels[1] = 100 // levels[0]
    repeats = max(rng.integers(2, 11), 24 // levels.prod())
    cells = pd.MultiIndex.from_product([range(each) for each in levels]).repeat(repeats)
    frame = cells.to_frame(index=False).add_prefix("f").astype("category")
    return frame, pd.get_dummies(frame).to_numpy(float) / np.sqrt(len(levels))


def independent(order: str, seed: int) -> Sorted:
    """The size, the family, X's correlations and the signal's strength vary with the seed."""
    rng = np.random.default_rng([seed, 19])
    family, q = FAMILIES[seed % 3], rng.choice([1, 4, 12])
    if order in MISLEADING:
        family, q = "gaussian", 6
    strength = rng.choice([0.3, 1.0]) * (0.6 if family == "poisson" else 1.5)
    n, p = [(60, 3), (200, 10), (100, 300), (1000, 30)][seed // 3 % 4]
    if order == "by an unnamed class":
        n, p = 100, 300
    classes = 5 if order in MISLEADING else rng.integers(2, 7)
    centres, loadings = rng.normal(size=(classes, p)) * rng.uniform(0.3, 1), rng.normal(size=p)
    loadings *= rng.choice([0, 1])
    design = _design(order, rng) if order in ("one-way", "factorial", "curved dose") else None
    coef = rng.normal(size=(design[1].shape[1] if design else 3 + classes, q)) * strength

    def rows() -> tuple[pd.DataFrame, pd.DataFrame]:
        if design:
            noise = rng.normal(size=(len(design[0]), q))
            return pd.DataFrame(respond(family, design[1] @ coef, noise, rng)), design[0]
        label = np.sort(rng.integers(classes, size=n))
        X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) * loadings
        mean = X[:, :3] @ coef[:3] / np.sqrt(3 + loadings[:3] @ loadings[:3])
        if "class" in order:
            X, mean = X + centres[label], mean + coef[3:][label]
        Y = respond(family, mean, rng.normal(size=(n, q)), rng)
        frame = pd.DataFrame(X).add_prefix("x")
        if order == "by a named class":
            frame["label"] = pd.Categorical(label)
        if order == "by the class predicted":
            return pd.DataFrame({"y": label}), frame
        key = {"by a response": Y[:, 0], "by a predictor": X[:, 0]}.get(order, np.zeros(n))
        stored = np.argsort(key, kind="stable")
        return pd.DataFrame(Y[stored]), frame.iloc[stored].reset_index(drop=True)

    return Sorted(*rows(), *rows(), "multinomial" if order == "by the class predicted" else family)
