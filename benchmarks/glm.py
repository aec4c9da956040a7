"""Counts, classes and missing responses: speed against VGAM and glmnet, and simulated accuracy."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import penrrr
from benchmarks.common import Targets, formula, parser, run_parts, squared_error, table
from benchmarks.problems import Problem, prepare
from benchmarks.race import GLMNET, Contender, add_timing_options, compare, ours, race, row
from penrrr.datasets import simulate

SPARSE: dict[str, dict[str, Any]] = {
    "counts, mean 2": {"family": "poisson", "mean": 2},
    "counts, mean 20": {"family": "poisson", "mean": 20},
    "binary": {"family": "binomial"},
}


def vowel(args: Namespace) -> Problem:
    frame = pd.read_csv(args.data / "vowel.csv")
    return prepare(frame[frame.pop("split") == "train"], 1, "multinomial")


def hspider(args: Namespace) -> Problem:
    frame = pd.read_csv(args.data / "hspider.csv")
    return prepare(pd.concat([frame.iloc[:, 6:], frame.iloc[:, :6]], axis=1), 12, "poisson")


def ten_classes(args: Namespace) -> Problem:
    frame, _ = simulate(2_000, 300, 10, p0=25, rho_x=0.5, correlation="ar1", family="multinomial")
    return prepare(frame.assign(Y=frame["Y"].cat.codes), 1, "multinomial")


def vgam(args: Namespace, targets: Targets) -> None:
    rows = []
    for name, problem in [("hspider", hspider(args)), ("vowel", vowel(args))]:
        for rank in args.ranks:
            peer = Contender("rrvglm", "VGAM", None, rank, in_r=True)
            runs = race(problem, {"penrrr": ours(None, rank), "rrvglm": peer}, args)
            title = f"{name}, rank {rank}"
            deviance = {k: np.nan if run.failure else run.answer[0] for k, run in runs.items()}
            rows += [
                {"Data": title} | row(k, run) | {"Deviance": f"{deviance[k]:.4f}"}
                for k, run in runs.items()
            ]
            ratio = runs["rrvglm"].seconds / runs["penrrr"].seconds
            targets.add(f"{title}: rrvglm / penrrr", ratio, "≥", 5)
            excess = deviance["penrrr"] / deviance["rrvglm"] - 1
            targets.add(f"{title}: relative excess over rrvglm's deviance", excess, "≤", 1e-5)
    table("No penalty", rows)


def glmnet(args: Namespace, targets: Targets) -> None:
    for name in args.rows:
        problem = vowel(args) if name == "vowel" else ten_classes(args)
        rank = problem.indicators.shape[1] - 1
        contenders = {"penrrr": ours("lasso", rank, full=True), "glmnet": GLMNET}
        runs = compare(f"Cross-validated multinomial lasso, {name}", problem, contenders, args)
        ratio = runs["glmnet"].seconds / runs["penrrr"].seconds
        targets.add(f"{name}: cv.glmnet / penrrr", ratio, "≥", 2)


def error(frame: pd.DataFrame, truth: pd.DataFrame, **options: Any) -> float:
    res = penrrr.fit(formula(10), data=frame, rank=3, n_jobs=1, progress=False, **options)
    return squared_error(res.coef, truth)


def sparse_errors(seed: int, design: dict[str, Any]) -> list[float]:
    frame, truth = simulate(200, 50, seed=seed, **design)
    family = design["family"]
    return [error(frame, truth.coef, family=family, penalty=each) for each in ("lasso", "scad")]


def missing_errors(seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    frame, truth = simulate(seed=rng)
    Y = frame[truth.coef.columns]
    holed = frame.assign(**Y.mask(rng.random(Y.shape) < 0.3))
    return [error(frame, truth.coef), error(holed, truth.coef, missing="observed")]


def sparse(args: Namespace, targets: Targets) -> None:
    rows = []
    for name, design in SPARSE.items():
        jobs = (delayed(sparse_errors)(seed, design) for seed in range(args.reps))
        lasso, scad = np.mean(Parallel(args.jobs)(jobs), axis=0)
        rows.append({"Responses": name, "Lasso": lasso, "SCAD": scad})
        targets.add(f"{name}: SCAD's error / the lasso's", scad / lasso, "<", 1)
    table(f"Squared coefficient error, 200 × 50 → 10, rank 3, mean of {args.reps}", rows)


def missing(args: Namespace, targets: Targets) -> None:
    jobs = (delayed(missing_errors)(seed) for seed in range(args.reps))
    complete, holed = np.mean(Parallel(args.jobs)(jobs), axis=0)
    title = f"SCAD's squared coefficient error in case 1, mean of {args.reps}"
    table(title, [{"Complete": complete, "30% of Y missing": holed}])
    targets.add("30% missing: error / the complete data's", holed / complete, "≤", 2)


def main() -> None:
    parts = {"vgam": vgam, "glmnet": glmnet, "sparse": sparse, "missing": missing}
    cli = parser(__doc__, data=True, parts=parts, ranks=[1, 2, 3], rows=["vowel", "simulated"])
    cli.add_argument("--reps", type=int, default=20, help="data sets for each simulation")
    cli.add_argument("--jobs", type=int, default=2, help="processes for the simulations")
    add_timing_options(cli)
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
