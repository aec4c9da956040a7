"""The data sets, real and simulated. Each is a frame whose first q columns are Y1…Yq."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.common import read_yeast
from benchmarks.problems import Problem, prepare
from penrrr.datasets import simulate

CONTINUOUS = ["yeast", "wq", "tcga", "liver", "atp1d", "cookie", "oes10", "andro"]
DISCRETE = {
    "hspider": "poisson",
    "mite": "poisson",
    "mite-presence": "binomial",
    "emotions": "binomial",
}
#: The seeds that order the rows in the tables of accuracy. The design used others.
SHUFFLES = [21, 22, 23]
SHAPES: dict[str, dict[str, Any]] = {
    "small": {"n": 120, "p": 25, "q": 6, "rho_x": 0.6},
    "long": {"n": 8_000, "p": 150, "q": 12, "rho_x": 0.8, "correlation": "ar1"},
    "wide": {"n": 300, "p": 6_000, "q": 30, "rho_x": 0.2},
}


class Data(NamedTuple):
    frame: pd.DataFrame
    q: int
    family: str = "gaussian"

    @property
    def Y(self) -> np.ndarray:
        return self.frame.iloc[:, : self.q].to_numpy(float)

    def rows(self, which: np.ndarray | slice) -> "Data":
        return self._replace(frame=self.frame.iloc[which])

    def responses(self, keep: np.ndarray) -> "Data":
        """Only the responses that the mask keeps, numbered afresh."""
        frame = self.frame.drop(columns=self.frame.columns[: self.q][~keep])
        return labelled(frame, int(keep.sum()), self.family)


def labelled(frame: pd.DataFrame, q: int, family: str = "gaussian") -> Data:
    names = [f"Y{k + 1}" for k in range(q)] + [f"X{j + 1}" for j in range(frame.shape[1] - q)]
    return Data(frame.set_axis(names, axis=1), q, family)


def real(folder: Path, name: str) -> Data:
    """Continuous responses get unit variance, except yeast's, which share a unit."""
    if name == "yeast":
        return labelled(read_yeast(folder), 18)
    if name == "hspider":
        frame = pd.read_csv(folder / "hspider.csv")
        return labelled(pd.concat([frame.iloc[:, 6:], frame.iloc[:, :6]], axis=1), 12, "poisson")
    file = folder / "real" / f"{name.removesuffix('-presence')}.csv.gz"
    frame = pd.read_csv(file, keep_default_na=False)  # "None" is a level of mite's Shrub
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    Y = frame.filter(regex="^y_")
    if name.endswith("-presence"):
        Y = (Y > 0).astype(int)
    elif name not in DISCRETE:
        Y = Y / Y.std(ddof=0)
    frame = pd.concat([Y, frame.drop(columns=Y.columns)], axis=1)
    return labelled(frame, Y.shape[1], DISCRETE.get(name, "gaussian"))


def outer_folds(data: Data, shuffle: int = 0) -> list[tuple[Data, Data]]:
    """Four pairs of training and test rows."""
    fold = np.argsort(np.random.default_rng(shuffle).permutation(len(data.frame))) % 4
    return [(data.rows(fold != k), data.rows(fold == k)) for k in range(4)]


def random_split(data: Data, seed: int) -> tuple[Data, Data]:
    """A fifth of the rows are the test. A response that is constant in the others is left out."""
    order = np.random.default_rng(seed).permutation(len(data.frame))
    test, train = map(np.sort, np.split(order, [round(len(order) / 5)]))
    data = data.responses(np.ptp(data.Y[train], axis=0) > 0)
    return data.rows(train), data.rows(test)


def with_holes(frame: pd.DataFrame, stem: str, share: float, seed: int = 0) -> pd.DataFrame:
    """A share of the cells go missing, at random, in the columns whose names start so."""
    chosen = np.random.default_rng([seed, 1]).random(frame.shape) < share
    return frame.mask(chosen & frame.columns.str.startswith(stem))


def simulated(n: int, p: int, q: int, rank: int, **changes: Any) -> Problem:
    """AR(1) predictors with ρ = 0.5, 25 true rows, and as much noise as signal."""
    options: dict[str, Any] = {"p0": min(25, p), "rho_x": 0.5, "correlation": "ar1", "snr": 1.0}
    return prepare(simulate(n, p, q, rank, **(options | changes))[0], q)


def with_signal(
    n: int, p: int, q: int, kind: str, family: str = "gaussian", seed: int = 0
) -> tuple[Problem, Problem]:
    """n training rows and 300 test rows, with neighbouring predictors correlated and noise of SD 1.

    dense:  rank 5, from all the predictors, with SD 0.7.
    sparse: the same from 15 predictors.
    weak:   full rank, with SD 0.3.
    few:    one response in 15 has a signal, of SD 1.5.
    uneven: the signals' SDs are log-normal.
    The last two have full rank; or rank 2, if they are "shared".
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n + 300, p))
    X[:, 1:] += 0.5 * X[:, :-1]
    rank = {"dense": 5, "sparse": 5, "few shared": 2, "uneven shared": 2}.get(kind)
    B = rng.normal(size=(p, rank or q))
    if kind == "sparse":
        B[15:] = 0.0
    signal = X @ B if rank is None else X @ B @ rng.normal(size=(rank, q))
    if kind.startswith("few"):
        signal *= np.where(np.arange(q) % 15 == 0, 1.5, 0.0) / signal.std(axis=0)
    elif kind.startswith("uneven"):
        signal *= rng.lognormal(-1.5, 1.0, q) / signal.std(axis=0)
    else:
        signal *= (0.3 if kind == "weak" else 0.7) / signal.std()

    if family == "poisson":
        Y = rng.poisson(np.exp(0.7 * signal))
    elif family == "binomial":
        Y = rng.binomial(1, expit(2 * signal))
    else:
        Y = signal + rng.normal(size=signal.shape)
    block = np.hstack([Y, X])
    train, test = (Problem(np.asfortranarray(rows), q, family) for rows in np.split(block, [n]))
    return train, test
