"""What the call with no options does on related rows, and what it leaves alone.

level       false discoveries and coverage in noise, after a cheap fit, which infer() ignores
default     the printed CV R-squared in noise, and the later rows that 95% intervals cover
power       true terms found, beside the finest `groups` that hold their level in noise
resampling  how often the permutation test and split_test() reject Gaussian noise at 0.05
order       how often independent rows are taken for a series, and what that costs in error
cost        the look's time, beside that of a lasso with its rank tuned, and of rank 1
real        wq, atp1d and haxby, against five held-out stretches
"""

import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import signal
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import penrrr
from benchmarks import dependence_cells as cells
from benchmarks.common import Targets, parser, run_parts, table
from benchmarks.data import real
from penrrr.model.clusters import with_clusters

CHEAP: dict[str, Any] = {"rank": 1, "penalty": "lasso", "lam": 1e6}
#: For each structure, the effect in narrow and in wide data.
EFFECTS = {"AR 0.5": (0.1, 0.4), "AR 0.8": (0.16, 0.6), "AR 0.9": (0.25, 0.8), "AR 0.98": (0.6, 2)}
EFFECTS |= {
    "MA 5": (0.15, 0.6),
    "MA 20": (0.35, 1),
    "panel": (0.15, 0.5),
    "replicates": (0.15, 0.6),
}


def fit(Y: Any, X: Any, options: dict[str, Any], **model: Any) -> penrrr.Results:
    if model.get("family") in cells.NOISES:
        model["family"] = "gaussian"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", penrrr.PenrrrWarning)
        return penrrr.PenalizedRRR(Y, X, **model).fit(n_jobs=1, progress=False, **options)


def means(args: Namespace, task: Callable[..., dict], cell: tuple, reps: int) -> pd.Series:
    """The mean over seeds of what a task measures."""
    seeds = range(args.seed, args.seed + reps)
    each = Parallel(args.jobs)(delayed(task)(*cell, seed) for seed in seeds)
    found = pd.DataFrame(each).mean()
    print(*cell, found.round(3).to_dict(), file=sys.stderr)
    return found


def crossed(args: Namespace) -> Iterable[tuple[str, str, str]]:
    return product(args.structures, args.shapes, args.families)


def _level(structure: str, shape: str, family: str, seed: int) -> dict[str, float]:
    Y, X, n, *_ = cells.draw(structure, shape, family, 0.0, seed)
    found = fit(Y[:n], X[:n], CHEAP, family=family).infer()
    pvalues = found.pvalues.to_numpy()
    return {
        "FDR": 100.0 * (found.terms["qvalue"].min() <= 0.1),
        "coverage": 100 * np.mean(pvalues[~np.isnan(pvalues)] >= 0.05),
        "fired": 100.0 * (found.cov_type == "cluster"),
    }


def level(args: Namespace, targets: Targets) -> None:
    found = {cell: means(args, _level, cell, args.reps) for cell in crossed(args)}
    table("Noise, in percent", ({"cell": ", ".join(k), **v} for k, v in found.items()))
    frame = pd.DataFrame(found).T.sort_index()
    targets.add("highest FDR", frame["FDR"].max(), "≤", 10 + 60 / np.sqrt(args.reps))
    coverage = frame["coverage"].drop(cells.WALK, errors="ignore")
    targets.add("lowest coverage", coverage.min(), "≥", 92)
    targets.add("highest coverage", coverage.max(), "≤", 99)


def _default(structure: str, shape: str, family: str, seed: int) -> dict[str, float]:
    Y, X, n, *_ = cells.draw(structure, shape, family, 0.0, seed)
    res = fit(Y[:n], X[:n], {}, family=family)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", penrrr.PenrrrWarning)  # a walk leaves its range
        bounds = res.get_prediction(X[n:]).summary_frame()
    low, high = (bounds.xs(f"obs_ci_{end}", axis=1, level=1) for end in ("lower", "upper"))
    return {
        "CV R²": penrrr.compare(res).loc["fit"].loc["cv_rsquared"].item(),
        "later rows": 100 * np.mean((low.to_numpy() <= Y[n:]) & (Y[n:] <= high.to_numpy())),
    }


def default(args: Namespace, targets: Targets) -> None:
    found = {cell: means(args, _default, cell, args.fits) for cell in crossed(args)}
    table("The default in noise", ({"cell": ", ".join(k), **v} for k, v in found.items()))
    frame = pd.DataFrame(found).T.sort_index().drop(cells.WALK, errors="ignore")
    targets.add("highest mean CV R²", frame["CV R²"].max(), "≤", 0.03)
    targets.add("fewest later rows covered", frame["later rows"].min(), "≥", 92)
    targets.add("most later rows covered", frame["later rows"].max(), "≤", 99)


def _found(structure: str, shape: str, family: str, effect: float, blocks: Any, seed: int) -> dict:
    """`blocks` is a number of even groups, "subjects", or None for the default."""
    Y, X, n, _, unit = cells.draw(structure, shape, family, effect, seed)
    if not np.ptp(Y[:n], axis=0).any():  # a strong, slow signal can leave no variation to test
        return {}
    groups = None
    if blocks is not None:
        groups = np.arange(n) * blocks // n if unit is None else unit[:n]
    terms = fit(Y[:n], X[:n], CHEAP, family=family, groups=groups).infer().terms
    found = terms["qvalue"].to_numpy() <= 0.1
    false = found[3:] if effect else found
    return {"found": 100 * found[:3].mean(), "FDR": 100 * false.sum() / max(found.sum(), 1)}


def _best_groups(args: Namespace, cell: tuple[str, str, str]) -> int | str:
    """The subjects; or else the most blocks whose FDR in noise is at most 10%."""
    if cell[0] in ("panel", "replicates"):
        return "subjects"
    for blocks in 50, 25, 15:
        if means(args, _found, (*cell, 0.0, blocks), args.reps)["FDR"] <= 10:
            return blocks
    return 10


def power(args: Namespace, targets: Targets) -> None:
    rows = []
    for cell in (cell for cell in crossed(args) if cell[0] in EFFECTS):
        effect, best = EFFECTS[cell[0]][cell[1] == "wide"], _best_groups(args, cell)
        own, theirs = (means(args, _found, (*cell, effect, k), args.reps) for k in (None, best))
        ratio = own["found"] / theirs["found"] if theirs["found"] else np.nan
        row = {"cell": ", ".join(cell), **own, "groups": best, "theirs": theirs["found"]}
        rows.append(row | {"ratio": ratio})
    table("With a signal, in percent", rows)
    targets.add("least share of the power", np.nanmin([row["ratio"] for row in rows]), "≥", 0.8)


def _resampling(structure: str, shape: str, seed: int) -> dict[str, float]:
    Y, X, n, *_ = cells.draw(structure, shape, "gaussian", 0.0, seed)
    res = fit(Y[:n], X[:n], CHEAP | {"lam": 0.2})
    run: dict[str, Any] = {"seed": seed, "n_jobs": 1, "progress": False}
    return {
        "permutation_test": 100.0 * (res.permutation_test(39, **run).pvalue <= 0.05),
        "split_test": 100.0 * (res.split_test(10, **run).pvalues.min() <= 0.05),
    }


def resampling(args: Namespace, targets: Targets) -> None:
    rows = [
        {"cell": ", ".join(cell), **means(args, _resampling, cell, args.reps)}
        for cell in product(args.structures, args.shapes)
    ]
    table("Noise rejected at 0.05, in percent", rows)


def _left_alone(order: str, seed: int) -> dict[str, float]:
    Y, X, *_, family = cells.independent(order, seed)
    return {"left alone": 100.0 * (fit(Y, X, CHEAP, family=family).record.source.clusters is None)}


def _misled(order: str, seed: int) -> dict[str, float]:
    Y, X, fresh_Y, fresh_X, _ = cells.independent(order, seed)
    fits = fit(Y, X, {}), fit(Y, X, {}, time=False)
    own, plain = (np.mean((res.predict(fresh_X) - fresh_Y).to_numpy() ** 2) for res in fits)
    return {
        "left alone": 100.0 * (fits[0].record.source.clusters is None),
        "error ratio": own / plain,
    }


def order(args: Namespace, targets: Targets) -> None:
    rows = [
        {"order": name, **means(args, _left_alone, (name,), 6 * args.reps)} for name in cells.ORDERS
    ]
    targets.add("fewest left alone", min(row["left alone"] for row in rows), "≥", 97)
    for name in cells.MISLEADING:
        rows.append({"order": name, **means(args, _misled, (name,), args.reps)})
        targets.add(f"{name}: error ratio", rows[-1]["error ratio"], "≤", 1.02)
    table("Independent rows", rows, digits=4)


def _seconds(call: Callable[[], Any], times: int) -> float:
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        taken.append(time.perf_counter() - start)
    return min(taken)


def _shares(Y: Any, X: Any, family: str) -> np.ndarray:
    plain = fit(Y, X, CHEAP, family=family, time=False)
    look = _seconds(lambda: with_clusters(plain.record.source, plain.record.sample, None, None), 5)
    lassos = ({"penalty": "lasso", "rank": rank} for rank in (None, 1))
    calls = (partial(fit, Y, X, lasso, family=family, time=False) for lasso in lassos)
    return 100 * look / np.array([_seconds(call, 2) for call in calls])


def cost(args: Namespace, targets: Targets) -> None:
    found = {}
    for name in cells.ORDERS + cells.MISLEADING:
        sets = (cells.independent(name, seed) for seed in range(12))
        found[name] = [_shares(each.Y, each.X, each.family) for each in sets]
    rng = np.random.default_rng(0)
    for n, p, q in (100_000, 60, 10), (200, 20_000, 10), (200, 50, 5000):
        X = rng.normal(size=(n, p))
        X = X[np.argsort(X[:, 0])]
        Y = X[:, :3] @ rng.normal(size=(3, q)) + rng.normal(size=(n, q))
        found[f"{n:,} × {p:,} → {q:,}, by a predictor"] = [_shares(Y, X, "gaussian")]
    names = "median", "at rank 1", "worst", "worst at rank 1"
    rows = [
        {"data": name} | dict(zip(names, [*np.median(shares, 0), *np.max(shares, 0)]))
        for name, shares in found.items()
    ]
    table("The look, in percent of a lasso's time", rows)
    for name in names[2:]:
        targets.add(f"the look's share, {name}", max(row[name] for row in rows), "<", 5)


def _haxby(args: Namespace) -> tuple[np.ndarray, np.ndarray]:
    """Each run detrended and scaled, on lags 0 to 5 of the eight stimuli."""
    frame = pd.read_csv(args.data / "real" / "haxby.csv.gz")
    Y = frame.filter(regex="^y_").astype(float).groupby(frame["run"]).transform(signal.detrend)
    shown = pd.get_dummies(frame["stimulus"]).drop(columns="rest").astype(float)
    lags = [shown.groupby(frame["run"]).shift(k, fill_value=0) for k in range(6)]
    return (Y / Y.std(ddof=0)).to_numpy(), np.hstack(lags)


def _stretches(Y: np.ndarray, X: np.ndarray) -> dict[str, float]:
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.geomspace(1e-2, 1e6, 49)))
    errors = np.zeros(3)
    for test in np.array_split(np.arange(len(Y)), 5):
        train = np.delete(np.arange(len(Y)), test)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", penrrr.PenrrrWarning)  # rows outside the range
            own = fit(Y[train], X[train], {}).predict(X[test]).to_numpy()
        rivals = ridge.fit(X[train], Y[train]).predict(X[test]), Y[train].mean(axis=0)
        errors += [np.sum((each - Y[test]) ** 2) for each in (own, *rivals)]
    printed = [
        penrrr.compare(fit(Y, X, {}, time=each)).loc["fit"].loc["cv_rsquared"].item()
        for each in (None, False)
    ]
    return {
        "printed": printed[0],
        "with time=False": printed[1],
        "on stretches": 1 - errors[0] / errors[2],
        "error over ridge's": errors[0] / errors[1],
    }


def on_real_data(args: Namespace, targets: Targets) -> None:
    rows = []
    for name in "wq", "atp1d", "haxby", "andro":
        if name == "haxby":
            row = _stretches(*_haxby(args))
        else:
            data = real(args.data, name)
            row = _stretches(data.Y, data.frame.iloc[:, data.q :].to_numpy(float))
        rows.append({"data": name} | row)
        if name != "andro":
            targets.add(f"{name}: excess CV R²", row["printed"] - row["on stretches"], "≤", 0.05)
            targets.add(f"{name}: error over ridge's", row["error over ridge's"], "≤", 1)
    table("CV R-squared on real rows", rows, digits=4)


def main() -> None:
    parts = {"level": level, "default": default, "power": power, "order": order, "cost": cost}
    parts |= {"resampling": resampling, "real": on_real_data}
    cli = parser(
        __doc__,
        data=True,
        parts=parts,
        structures=[*cells.STRUCTURES, cells.WALK],
        shapes=cells.SHAPES,
        families=[*cells.FAMILIES, *cells.NOISES],
    )
    cli.set_defaults(shapes=["narrow", "wide"], families=cells.FAMILIES)
    cli.add_argument("--reps", type=int, default=200, help="data sets for each cell")
    cli.add_argument("--fits", type=int, default=30, help="the same, where each gets the default")
    cli.add_argument("--seed", type=int, default=0, help="the first")
    cli.add_argument("--jobs", type=int, default=2, help="processes")
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
