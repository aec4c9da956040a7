"""Gaps in Gaussian responses: what they cost, and the default's accuracy on the stock mice.

cost:  each fit on complete data and with a tenth of the cells missing, side by side on one thread.
       Beside the lasso and SCAD is the objective's gap: the share by which it exceeds that of the
       same fit after plain numpy rounds. Beside the default is its error on new rows.
stock: held-out R² with whole cages held out, beside a ridge for each trait on its own rows.
"""

import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import linalg
from threadpoolctl import threadpool_limits

import penrrr
from benchmarks.common import Targets, parser, run_parts, table
from benchmarks.data import with_holes
from benchmarks.problems import SCAD_A, penalty_value

T = TypeVar("T")

SHAPES: dict[str, dict[str, Any]] = {
    "small": {"n": 120, "p": 25, "q": 6, "rank": 3, "p0": 8, "rho_x": 0.6},
    "long": {"n": 8_000, "p": 150, "q": 12, "rank": 3, "rho_x": 0.8, "correlation": "ar1"},
    "tall": {"n": 200_000, "p": 100, "q": 20, "rank": 3, "rho_x": 0.5, "correlation": "ar1"},
    "medium": {"n": 1_000, "p": 300, "q": 50, "rank": 5, "rho_x": 0.5, "correlation": "ar1"},
    "wide": {"n": 300, "p": 6_000, "q": 30, "rank": 3, "p0": 15, "rho_x": 0.2},
}
MISSING = 0.1
NEW_ROWS = 1_000
PLAIN_ROUNDS = 200
OUTER_FOLDS = 5
RIDGES = np.geomspace(0.03, 300, 17)  # as multiples of the kinship's mean diagonal


def timed(call: Callable[[], T], reps: int = 1) -> tuple[float, T]:
    """The least processor time of some calls, and the result."""
    times = []
    for _ in range(reps):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return min(times), result


def objective_gap(res: penrrr.Results, penalty: str, Y: np.ndarray, X: np.ndarray) -> float:
    """Each round fills the gaps, and takes one proximal gradient step in B and the best A."""
    n = len(X)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    C = res.coef.to_numpy() * X.std(axis=0)[:, None] / np.nanstd(Y, axis=0)
    Y = Y / np.nanstd(Y, axis=0)
    step = n / np.linalg.norm(Z, 2) ** 2

    def residuals(C: np.ndarray) -> np.ndarray:
        E = Y - Z @ C
        return np.nan_to_num(E - np.nanmean(E, axis=0))

    def objective(C: np.ndarray) -> float:
        sizes = np.linalg.norm(C, axis=1)
        return np.sum(residuals(C) ** 2) / (2 * n) + penalty_value(penalty, sizes, res.lam).sum()

    ours = objective(C)
    A = np.linalg.svd(C, full_matrices=False)[2][: res.rank].T
    for _ in range(PLAIN_ROUNDS):
        target = C + step * Z.T @ residuals(C) / n
        slopes = np.full(len(C), res.lam)
        if penalty == "scad":
            slopes = np.minimum(
                slopes, (SCAD_A * res.lam - np.linalg.norm(C, axis=1)) / (SCAD_A - 1)
            )
        B = target @ A
        B *= np.maximum(1 - step * slopes.clip(0) / np.linalg.norm(B, axis=1), 0)[:, None]
        left, _, right = np.linalg.svd(target.T @ B, full_matrices=False)
        A = left @ right
        C = B @ A.T
    return max(ours / objective(C) - 1, 0.0)


def cost_row(name: str, penalty: str, reps: int) -> dict[str, object]:
    shape = {"p0": 25, "snr": 1.0} | SHAPES[name]
    n, q = shape["n"], shape["q"]
    frame, _ = penrrr.datasets.simulate(**(shape | {"n": n + NEW_ROWS}))
    train, new = frame[:n], frame[n:]
    options = {} if penalty == "auto" else {"rank": shape["rank"]}
    row: dict[str, object] = {"Data": f"{n:,} × {shape['p']:,} → {q}", "Penalty": penalty}
    seconds = []
    for label, rows in ("Complete", train), ("With gaps", with_holes(train, "Y", MISSING)):
        Y, X = rows.iloc[:, :q], rows.iloc[:, q:]

        def fit(Y: pd.DataFrame = Y, X: pd.DataFrame = X) -> penrrr.Results:
            model = penrrr.PenalizedRRR(Y, X, missing="observed")
            return model.fit(penalty=penalty, n_jobs=1, **options)

        fit()  # which loads the kernels
        taken, res = timed(fit, reps)
        seconds.append(taken)
        row[f"{label}: s"] = taken
        if penalty == "auto":
            errors = new.iloc[:, :q] - res.predict(new.iloc[:, q:])
            row[f"{label}: error"] = float(np.mean(errors.to_numpy() ** 2))
        else:
            row[f"{label}: gap"] = objective_gap(res, penalty, Y.to_numpy(), X.to_numpy())
    return row | {"Ratio": seconds[1] / seconds[0]}


def cost(args: Namespace, targets: Targets) -> None:
    for penalty in args.penalties:
        rows = [cost_row(name, penalty, args.reps) for name in args.sets]
        table(f"A tenth of the cells missing: penalty={penalty!r}", rows)
        for name, row in zip(args.sets, rows):
            targets.add(f"{name}, {penalty}: with gaps / complete", row["Ratio"], "≤", 3)


class Mice(NamedTuple):
    traits: pd.DataFrame
    genotypes: np.ndarray
    sex: pd.DataFrame
    cage: np.ndarray

    def rows(self, which: np.ndarray) -> "Mice":
        return Mice(*[values[which] for values in self])

    @property
    def covariates(self) -> np.ndarray:
        return np.column_stack([np.ones(len(self.sex)), self.sex])


def read_mice(args: Namespace) -> Mice:
    from bed_reader import open_bed

    bed = open_bed(args.data / "real" / "stock.bed")
    frame = pd.read_csv(args.data / "real" / "stock.csv.gz", index_col="id").loc[bed.iid]
    traits = frame.filter(regex="^y_")
    sex = (frame[["sex"]] == "M").astype(float)
    return Mice(traits, bed.read(dtype="int8"), sex, pd.factorize(frame["cage"])[0])


def by_sex(train: Mice, test: Mice) -> np.ndarray:
    means = train.traits.groupby(train.sex["sex"]).mean()
    return means.loc[test.sex["sex"]].to_numpy()


def by_default(train: Mice, test: Mice) -> np.ndarray:
    model = penrrr.PenalizedRRR(
        train.traits,
        train.genotypes,
        covariates=train.sex,
        groups=train.cage,
        missing="observed",
        standardize_y=True,
    )
    return np.asarray(model.fit(n_jobs=1).predict(test.genotypes, covariates=test.sex))


def ridge_weights(K: np.ndarray, U: np.ndarray, y: np.ndarray, cage: np.ndarray) -> np.ndarray:
    """A kernel ridge's weights on the rows, and then on U. Leaving out each cage tunes it."""
    others = linalg.qr(U)[0][:, U.shape[1] :]
    variances, vectors = np.linalg.eigh(others.T @ K @ others)
    V = others @ vectors
    inverses = 1 / (variances + RIDGES[:, None])
    alphas = inverses * (y @ V) @ V.T
    errors = np.zeros(len(RIDGES))
    for label in np.unique(cage):
        own = cage == label
        blocks = V[own] * inverses[:, None] @ V[own].T
        errors += np.sum(np.linalg.solve(blocks, alphas[:, own, None]) ** 2, axis=(1, 2))
    alpha = alphas[errors.argmin()]
    return np.append(alpha, np.linalg.lstsq(U, y - K @ alpha, rcond=None)[0])


def by_own_ridges(train: Mice, test: Mice) -> np.ndarray:
    mean = train.genotypes.mean(axis=0)
    sd = train.genotypes.std(axis=0)
    scale = np.divide(1, sd * np.sqrt(len(sd)), out=np.zeros(len(sd)), where=sd > 0)
    Z = (train.genotypes - mean) * scale
    K = Z @ Z.T
    with_test = (test.genotypes - mean) * scale @ Z.T
    predictions = []
    for y in train.traits.to_numpy().T:
        seen = ~np.isnan(y)
        weights = ridge_weights(K[seen][:, seen], train.covariates[seen], y[seen], train.cage[seen])
        predictions.append(np.hstack([with_test[:, seen], test.covariates]) @ weights)
    return np.column_stack(predictions)


def stock(args: Namespace, targets: Targets) -> None:
    mice = read_mice(args)
    fold = (
        np.random.default_rng(args.seed).permutation(mice.cage.max() + 1)[mice.cage] % OUTER_FOLDS
    )
    methods = {"Sex alone": by_sex, "A ridge for each trait": by_own_ridges, "Default": by_default}
    squares = {}
    slowest = {}
    for name, method in methods.items():
        predictions = np.empty(mice.traits.shape)
        times = []
        for k in range(OUTER_FOLDS):
            train, test = mice.rows(fold != k), mice.rows(fold == k)
            taken, predictions[fold == k] = timed(lambda: method(train, test))  # noqa: B023
            times.append(taken)
        squares[name] = np.nansum((mice.traits.to_numpy() - predictions) ** 2, axis=0)
        slowest[name] = max(times)

    # Each trait counts alike. Sex explains much of some, so both denominators are shown.
    baseline = squares.pop("Sex alone")
    totals = np.nansum((mice.traits - mice.traits.mean()) ** 2, axis=0)
    rsquared = {name: float(np.mean(1 - each / baseline)) for name, each in squares.items()}
    rows = [
        {
            "Fit": name,
            "Of what sex leaves": rsquared[name],
            "Of all the variance": float(np.mean((baseline - each) / totals)),
            "Slowest fold: s": slowest[name],
        }
        for name, each in squares.items()
    ]
    table("stock: the share that the genotypes explain in new cages, over the traits", rows)
    ratio = rsquared["Default"] / rsquared["A ridge for each trait"]
    targets.add("stock: the default's R² / the ridges'", ratio, "≥", 0.98)
    on_all_mice, _ = timed(lambda: by_default(mice, mice))
    targets.add("stock: seconds for the default on all the mice", on_all_mice, "<", 60)


def main() -> None:
    parts = {"cost": cost, "stock": stock}
    penalties = ["lasso", "scad", "auto"]
    cli = parser(__doc__, data=True, parts=parts, sets=SHAPES, penalties=penalties)
    cli.add_argument("--reps", type=int, default=3, help="the least time of so many counts")
    cli.add_argument("--seed", type=int, default=0, help="which deals the cages to outer folds")
    with threadpool_limits(1):
        run_parts(cli, parts)


if __name__ == "__main__":
    main()
