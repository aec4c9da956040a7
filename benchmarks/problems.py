"""A problem as every contender receives it, and its objective in plain numpy."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, xlogy

FOLDS = 5
PROBES = (12, 30, 49)  # the places among the 50 λ at which coefficients are compared
SCAD_A = 3.7


@dataclass(frozen=True)
class Problem:
    """[Y X] in column order, and any grid of λ that the contenders share.

    A multinomial Y is one column of class codes.
    """

    block: np.ndarray
    q: int
    family: str
    lam: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, frame: pd.DataFrame, q: int, family: str = "gaussian") -> "Problem":
        """The frame's first q columns are Y. Factors among the others become dummies."""
        if family == "multinomial":
            frame = frame.assign(**{frame.columns[0]: pd.Categorical(frame.iloc[:, 0]).codes})
        block = np.array(pd.get_dummies(frame, drop_first=True), dtype=float, order="F")
        return cls(block, q, family)

    @property
    def Y(self) -> np.ndarray:
        return self.block[:, : self.q]

    @property
    def X(self) -> np.ndarray:
        return self.block[:, self.q :]

    @property
    def indicators(self) -> np.ndarray:
        return np.equal(self.Y, np.unique(self.Y)).astype(float)

    @property
    def probes(self) -> list[int]:
        return sorted({min(k, len(self.lam) - 1) for k in PROBES})

    @property
    def title(self) -> str:
        q = self.indicators.shape[1] if self.family == "multinomial" else self.q
        return "{:,} × {:,} → {}".format(*self.X.shape, q)

    def corner(self, n: int | None = None, p: int | None = None, q: int | None = None) -> "Problem":
        """The first rows, predictors and responses."""
        Y, X = self.Y[:n, :q], self.X[:n, :p]
        return replace(self, block=np.asfortranarray(np.hstack([Y, X])), q=Y.shape[1])

    def save(self, folder: Path) -> None:
        """Write plain doubles, which R reads as easily as numpy does."""
        folder.mkdir()
        # These are the fold sizes that rrpack insists on; the others take any labels.
        n = len(self.block)
        folds = np.minimum(np.random.default_rng(0).permutation(n) // round(n / FOLDS), FOLDS - 1)
        shape = [n, self.X.shape[1], self.q]
        arrays = {"shape": shape, "folds": folds, "lam": self.lam, "probes": self.probes}
        for name, values in (arrays | {"block": self.block.T}).items():
            np.asarray(values, dtype=float).tofile(folder / name)
        (folder / "family").write_text(self.family + "\n")


def load(folder: Path) -> tuple[Problem, np.ndarray]:
    """A saved problem and its fold labels."""
    n, _, q = np.fromfile(folder / "shape").astype(int)
    block = np.fromfile(folder / "block").reshape(-1, n).T
    family = (folder / "family").read_text().strip()
    problem = Problem(block, int(q), family, np.fromfile(folder / "lam"))
    return problem, np.fromfile(folder / "folds").astype(int)


def prepare(frame: pd.DataFrame, q: int, family: str = "gaussian") -> Problem:
    """X standardized (divisor n), a Gaussian Y centred, and 50 λ to 0.01 λ_max (0.05 if wide)."""
    problem = Problem.of(frame, q, family)
    X, Y = problem.X, problem.Y
    n, p = X.shape
    X -= X.mean(axis=0)
    X /= np.sqrt(np.einsum("ij,ij->j", X, X) / n)
    if family == "gaussian":
        Y -= Y.mean(axis=0)
    S = X.T @ (problem.indicators if family == "multinomial" else Y) / n
    grid = np.geomspace(1, 0.05 if p > n else 0.01, 50)
    return replace(problem, lam=np.linalg.norm(S, axis=1).max() * grid)


def deviance(family: str, Y: np.ndarray, mean: np.ndarray) -> float:
    """The mean deviance of a cell, for the Gaussian, Poisson or binomial family."""
    if family == "gaussian":
        return float(np.mean((Y - mean) ** 2))
    rest = mean - Y if family == "poisson" else -xlogy(1 - Y, 1 - mean)
    return float(2 * np.mean(xlogy(Y, Y) - xlogy(Y, mean) + rest))


def means(problem: Problem, params: np.ndarray) -> np.ndarray:
    """The predictions from coefficients, given row by row with the intercepts first."""
    params = params.reshape(problem.X.shape[1] + 1, -1)
    inverse_link = {"gaussian": np.asarray, "poisson": np.exp, "binomial": expit}[problem.family]
    return inverse_link(params[0] + problem.X @ params[1:])


def penalty_value(penalty: str, t: np.ndarray, lam: float) -> np.ndarray:
    if penalty == "lasso":
        return lam * t
    if penalty == "hard":
        return (lam**2 - np.maximum(lam - t, 0) ** 2) / 2
    t = np.minimum(t, SCAD_A * lam)
    return lam * t - np.maximum(t - lam, 0) ** 2 / (2 * (SCAD_A - 1))


def objectives(problem: Problem, penalty: str, values: np.ndarray) -> np.ndarray:
    """The objective at each probe. `values` holds their coefficient matrices, row by row.

    Multinomial matrices start with the intercept's row; Gaussian data are centred and need none.
    """
    X, classes = problem.X, problem.family == "multinomial"
    matrices = values.reshape(len(problem.probes), X.shape[1] + classes, -1)
    result = []
    for lam, params in zip(problem.lam[problem.probes], matrices):
        C = params[1:] if classes else params
        if classes:
            eta = params[0] + X @ C
            loss = np.mean(logsumexp(eta, axis=1) - np.sum(problem.indicators * eta, axis=1))
        else:
            loss = np.sum((problem.Y - X @ C) ** 2) / (2 * len(X))
        result.append(loss + penalty_value(penalty, np.linalg.norm(C, axis=1), lam).sum())
    return np.array(result)
