"""The call with no options, on real data and on the paper's simulations.

real:     held-out error over four outer folds in each of --shuffles, against leave-one-out ridge
          and other peers.
time:     against cv.glmnet(family="mgaussian") with its own defaults, on all the rows.
cases:    the paper's twelve cases with the rank not given, against the lasso at the true rank.
rank:     how often select="cv1se" finds the true rank, and finds nothing in pure noise.
uneven:   responses of unequal signal, against scikit-learn's ridge for each response.
discrete: counts and presences over random splits, against our lasso and a cv.glmnet per response.
units:    whether other units for the columns change the selection.
seeds:    how far the held-out error on liver moves with the seed of the folds.

peers.py has the peers' settings. With --no-peers, ridge still runs, as the unit of error.
"""

import time
from argparse import Namespace
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import RidgeCV
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.common import Targets, geometric_mean, parser, run_parts, squared_error, table
from benchmarks.data import (
    CONTINUOUS,
    DISCRETE,
    SHUFFLES,
    Data,
    outer_folds,
    random_split,
    real,
    with_signal,
)
from benchmarks.problems import Problem, deviance, means
from benchmarks.race import GLMNET_DEFAULT, GLMNET_EACH, add_timing_options, call, race
from benchmarks.study import CASES, RANK, default_fit, draw, fit
from penrrr import PenalizedRRR

PEERS = ["PLS", "MultiTaskLassoCV", "cv.glmnet"]
Splits = list[tuple[Data, Data]]


def chosen(args: Namespace, names: Iterable[str]) -> list[str]:
    return [name for name in names if name in args.sets]


def seen(test: Data, train: Data) -> pd.DataFrame:
    """The test rows, with a level that the training rows lack counted as their commonest."""
    factors = train.frame.select_dtypes("category")
    known = {k: test.frame[k].where(test.frame[k].isin(v), v.mode()[0]) for k, v in factors.items()}
    return test.frame.assign(**known)


def our_scores(splits: Splits, **options: Any) -> pd.DataFrame:
    """A row for each split: the held-out deviance of a cell, and what was fitted."""
    rows = []
    for train, test in splits:
        start = time.perf_counter()
        # The test rows lie among the training rows, so neighbours may help.
        res = default_fit(train.frame, train.q, family=train.family, time=False, **options)
        seconds = time.perf_counter() - start
        score = deviance(test.family, test.Y, res.predict(seen(test, train)).to_numpy())
        rows.append([score, len(res.selected), res.rank, seconds])
    return pd.DataFrame(rows, columns=["deviance", "selected", "rank", "seconds"])


def peer_scores(name: str, splits: Splits) -> np.ndarray:
    trains, tests = ([Problem.of(*data) for data in side] for side in zip(*splits))
    if name in peers.SCIKIT_LEARN:
        fits = [peers.scikit_learn(name, train.X, train.Y) for train in trains]
    else:
        fits = peers.in_r(GLMNET_DEFAULT if tests[0].family == "gaussian" else GLMNET_EACH, trains)
    return np.array([deviance(t.family, t.Y, means(t, params)) for t, params in zip(tests, fits)])


@cache
def against_ridge(
    folder: Path, name: str, rivals: tuple[str, ...], shuffles: tuple[int, ...]
) -> dict[str, Any]:
    splits = [split for shuffle in shuffles for split in outer_folds(real(folder, name), shuffle)]
    sizes = [len(test.frame) for _, test in splits]
    ridge = np.average(peer_scores("ridge", splits), weights=sizes)
    ours = our_scores(splits)
    errors = {"penrrr": ours["deviance"]} | {peer: peer_scores(peer, splits) for peer in rivals}
    return (
        {"Data": name, "Ridge's error": ridge}
        | {method: np.average(each, weights=sizes) / ridge for method, each in errors.items()}
        | {"Our terms": ours["selected"].mean(), "Our rank": ours["rank"].mean()}
    )


def rivals(args: Namespace) -> tuple[str, ...]:
    return tuple(args.rivals) if args.peers else ()


def held_out(args: Namespace, targets: Targets) -> None:
    shuffles = tuple(args.shuffles)
    rows = [
        against_ridge(args.data, name, rivals(args), shuffles) for name in chosen(args, CONTINUOUS)
    ]
    if not rows:
        return
    mean = {k: geometric_mean([row[k] for row in rows]) for k in ("penrrr", *rivals(args))}
    table("Held-out error over ridge's", [*rows, {"Data": "Geometric mean"} | mean], digits=4)
    worst = np.max([row["penrrr"] for row in rows])
    targets.add(f"error / ridge's, geometric mean of {len(rows)} sets", mean["penrrr"], "≤", 0.995)
    targets.add(f"error / ridge's, worst of {len(rows)} sets", worst, "≤", 1.02)


def timing(args: Namespace, targets: Targets) -> None:
    rows, contenders = [], {"penrrr": call(), "cv.glmnet": GLMNET_DEFAULT}
    for name in chosen(args, CONTINUOUS):
        problem = Problem.of(*real(args.data, name))
        runs = race(problem, contenders, args)
        ratio = runs["cv.glmnet"].seconds / runs["penrrr"].seconds
        row = {k: run.failure or run.seconds for k, run in runs.items()} | {"Ratio": ratio}
        if "real" in args.parts:
            errors = against_ridge(args.data, name, rivals(args), tuple(args.shuffles))
            row |= {f"{k}'s error / ridge's": errors[k] for k in runs if k in errors}
        rows.append({"Data": name, "Shape": problem.title} | row)
        if args.peers:
            targets.add(f"{name}: cv.glmnet / penrrr", ratio, "≥", 2)
        if name == "tcga":
            targets.add("tcga: seconds", runs["penrrr"].seconds, "≤", 5)
    table("Seconds with no options", rows)
    if args.peers:
        mean = geometric_mean([row["Ratio"] for row in rows])
        targets.add(f"cv.glmnet / penrrr, geometric mean of {len(rows)} sets", mean, "≥", 5)


def one_case(case: int, rep: int) -> tuple[float, float, bool]:
    frame, truth = draw(case, rep)
    ours, lasso = default_fit(frame, 10), fit(frame, 10, rank=RANK, penalty="lasso")
    return squared_error(ours.coef, truth), squared_error(lasso.coef, truth), ours.rank == RANK


def cases(args: Namespace, targets: Targets) -> None:
    rows, reps = [], args.reps or 20
    for case in args.cases:
        jobs = (delayed(one_case)(case, rep) for rep in range(reps))
        ours, lasso, found = np.mean(Parallel(args.jobs)(jobs), axis=0)
        scores = {"Default": ours, "Lasso": lasso, "Ratio": ours / lasso, "% rank 3": 100 * found}
        rows.append({"Case": case} | CASES[case] | scores)
    table(f"Squared coefficient error, mean of {reps}", rows)
    ratios, name = [row["Ratio"] for row in rows], "error / the rank-3 lasso's"
    targets.add(f"{name}, geometric mean of {len(rows)} cases", geometric_mean(ratios), "≤", 0.50)
    targets.add(f"{name}, worst of {len(rows)} cases", np.max(ratios), "≤", 1)


def recovered(rep: int) -> tuple[bool, bool]:
    signal, noise = (default_fit(draw(1, rep, p0=p0)[0], 10, select="cv1se") for p0 in (10, 0))
    return signal.rank == RANK, len(noise.selected) == 0


def rank(args: Namespace, targets: Targets) -> None:
    reps = args.reps or 100
    jobs = (delayed(recovered)(rep) for rep in range(reps))
    found, empty = 100 * np.mean(Parallel(args.jobs)(jobs), axis=0)
    targets.add(f"% of {reps} data sets of case 1 with the true rank found", found, "≥", 90)
    targets.add(f"% of {reps} data sets of noise with nothing selected", empty, "≥", 90)


def uneven_rsquareds(kind: str, rep: int) -> list[float]:
    """The held-out R² of the default, of a ridge for each response, and of one ridge for all."""
    train, test = with_signal(200, 100, 60, kind, seed=rep)
    X, Y = train.X, train.Y
    alphas = np.logspace(-2, 6, 33)
    predictions = [
        PenalizedRRR(Y, X).fit(n_jobs=1, progress=False).predict(test.X),
        RidgeCV(alphas, alpha_per_target=True).fit(X, Y).predict(test.X),
        RidgeCV(alphas).fit(X, Y).predict(test.X),
    ]
    null = np.sum((test.Y - Y.mean(axis=0)) ** 2)
    return [1 - np.sum((test.Y - np.asarray(each)) ** 2) / null for each in predictions]


def uneven(args: Namespace, targets: Targets) -> None:
    rows, reps = [], args.reps or 10
    for kind in "few", "few shared", "uneven", "uneven shared":
        ours, each, one = np.mean([uneven_rsquareds(kind, rep) for rep in range(reps)], axis=0)
        rows.append({"Signal": kind, "Default": ours, "A ridge for each": each, "One ridge": one})
        targets.add(f"{kind}: R² less that of a ridge for each response", ours - each, "≥", 0)
    table(f"Held-out R² at 200 × 100 → 60, mean of {reps}", rows)


def discrete(args: Namespace, targets: Targets) -> None:
    rows, reps = [], args.reps or 10
    for name in chosen(args, DISCRETE):
        data = real(args.data, name)
        splits = [random_split(data, seed) for seed in range(reps)]
        ours = our_scores(splits)
        scores = {
            "Default": ours["deviance"].to_numpy(),
            "Our lasso": our_scores(splits, penalty="lasso")["deviance"].to_numpy(),
            "Null": [deviance(b.family, b.Y, a.Y.mean(axis=0)) for a, b in splits],
        }
        if args.peers:
            scores["cv.glmnet"] = peer_scores("cv.glmnet", splits)
        mean = {k: np.mean(each) for k, each in scores.items()}
        cells = {k: f"{mean[k]:.4g} ({np.median(each):.4g})" for k, each in scores.items()}
        rows.append({"Data": name} | cells | {"Default's seconds": ours["seconds"].median()})
        infinite = int(np.sum(~np.isfinite(scores["Default"])))
        targets.add(f"{name}: splits whose deviance is not finite", infinite, "=", 0)
        targets.add(f"{name}: deviance / lasso's", mean["Default"] / mean["Our lasso"], "≤", 1.03)
        if args.peers:
            ratio = mean["Default"] / mean["cv.glmnet"]
            targets.add(f"{name}: deviance / cv.glmnet's", ratio, "<", 1)
        if name == "hspider":
            targets.add("hspider: median seconds", ours["seconds"].median(), "≤", 1)
    table(f"Held-out deviance of a cell, mean (median) of {reps} splits of 4 to 1", rows)


def units(args: Namespace, targets: Targets) -> None:
    """Each column is multiplied by its own factor between 0.001 and 1,000."""
    rng, rows = np.random.default_rng(0), []
    sets = {name: real(args.data, name) for name in chosen(args, ["yeast", "liver", "andro"])}
    for name, (frame, q, _) in (sets | {"case 1": Data(draw(1, 0)[0], 10)}).items():
        res = default_fit(frame, q)
        for side in "YX":
            exponents = rng.uniform(-3, 3, frame.shape[1]) * frame.columns.str.startswith(side)
            factors = 10**exponents
            other = default_fit(frame * factors, q)
            changed = len(set(res.selected) ^ set(other.selected))
            moved = (other.fittedvalues / factors[:q] - res.fittedvalues) / frame.iloc[:, :q].std()
            rows.append(
                {
                    "Data": f"{name}, {side} rescaled",
                    "Terms": len(res.selected),
                    "Terms changed": changed,
                    "Rank changed by": other.rank - res.rank,
                    "Largest move of a fitted value, in SD": moved.abs().to_numpy().max(),
                }
            )
    table("Other units", rows)
    changes = sum(bool(row["Terms changed"] or row["Rank changed by"]) for row in rows)
    targets.add(f"of {len(rows)} changes of units, those that change a selection", changes, "=", 0)


def seeds(args: Namespace, targets: Targets) -> None:
    splits, reps = outer_folds(real(args.data, "liver")), args.reps or 10
    scores = pd.DataFrame([our_scores(splits, seed=seed).mean() for seed in range(reps)])
    rows = scores.drop(columns="seconds").rename(columns={"deviance": "error"})
    table("Liver, means over the outer folds", rows.reset_index(names="seed").to_dict("records"), 4)
    spread = scores["deviance"].max() / scores["deviance"].min()
    targets.add(f"liver: highest / lowest held-out error of {reps} seeds", spread, "≤", 1.03)


def main() -> None:
    parts = {"real": held_out, "time": timing}
    parts |= {part.__name__: part for part in (cases, rank, uneven, discrete, units, seeds)}
    sets = [*CONTINUOUS, *DISCRETE]
    cli = parser(__doc__, data=True, parts=parts, sets=sets, cases=CASES, rivals=PEERS)
    cli.add_argument("--reps", type=int, help="by default: cases 20, rank 100, the others 10")
    cli.add_argument("--shuffles", nargs="+", type=int, default=SHUFFLES, help="seeds of the rows")
    cli.add_argument("--jobs", type=int, default=1, help="processes for cases and rank")
    add_timing_options(cli)
    with threadpool_limits(1):
        run_parts(cli, parts)


if __name__ == "__main__":
    main()
