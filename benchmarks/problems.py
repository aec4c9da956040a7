"""A problem as every contender receives it, and its objective in plain numpy."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from penrrr.datasets import simulate

FOLDS = 5
PROBES = (12, 30, 49)  # the places among the 50 λ at which coefficients are compared
SCAD_A = 3.7


@dataclass(frozen=True)
class Problem:
    """[Y X] in column order, with X standardized (divisor n) and a Gaussian Y centred.

    A multinomial Y is one column of class codes.
    """

    block: np.ndarray
    q: int
    family: str
    lam: np.ndarray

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

    def small(self) -> "Problem":
        """A corner of the data that is wide if the whole is, to load and compile the same code."""
        n, p = self.X.shape
        rows, columns = (60, 300) if p > n else (600, 60)
        return replace(self, block=self.block[:rows, : self.q + columns], lam=self.lam[::5])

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
    """The frame's first q columns are Y. The grid falls to 0.01 λ_max, or 0.05 if X is wide."""
    problem = Problem(np.array(frame, dtype=float, order="F"), q, family, np.empty(0))
    X, Y = problem.X, problem.Y
    n, p = X.shape
    X -= X.mean(axis=0)
    X /= np.sqrt(np.einsum("ij,ij->j", X, X) / n)
    if family == "gaussian":
        Y -= Y.mean(axis=0)
    S = X.T @ (problem.indicators if family == "multinomial" else Y) / n
    grid = np.geomspace(1, 0.05 if p > n else 0.01, 50)
    return replace(problem, lam=np.linalg.norm(S, axis=1).max() * grid)


def simulated(n: int, p: int, q: int, rank: int, **changes: Any) -> Problem:
    """AR(1) predictors with ρ = 0.5, 25 true rows, and as much noise as signal."""
    options: dict[str, Any] = {"p0": min(25, p), "rho_x": 0.5, "correlation": "ar1", "snr": 1.0}
    return prepare(simulate(n, p, q, rank, **(options | changes))[0], q)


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
