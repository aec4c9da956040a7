"""Counts, classes and missing responses: speed against glmnet and VGAM, and simulated accuracy.

each:    SCAD at rank 3 against one five-fold cv.glmnet per response, each on its own grid.
negbin:  the negative binomial against the Poisson, on the same overdispersed counts.
before:  the multinomial and missing cells, beside the --checkout if one is given.
vgam:    no penalty, against rrvglm.
glmnet:  the multinomial lasso against cv.glmnet, on one grid.
sparse:  the lasso's and SCAD's coefficient errors. Not timed.
missing: the coefficient error with 30% of Y missing. Not timed.

Our objective gap is the relative excess, at the chosen λ, over a fit with tol=1e-8.
"""

from argparse import Namespace
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.common import Targets, geometric_mean, parser, run_parts, squared_error, table
from benchmarks.data import SHAPES, Data, real, with_holes
from benchmarks.problems import Problem, deviance, means, prepare
from benchmarks.race import (
    GLMNET,
    GLMNET_EACH,
    Contender,
    Run,
    add_timing_options,
    compare,
    named,
    on_grid,
    race,
    row,
    timed,
)
from benchmarks.study import fit
from penrrr.datasets import simulate

SETS = [*SHAPES, "emotions", "mite", "hspider", "vowel", "classes"]
TIMED_FAMILIES = ["binomial", "poisson"]
TEST_ROWS = 1_000
SPARSE: dict[str, dict[str, Any]] = {
    "counts, mean 2": {"family": "poisson", "mean": 2},
    "counts, mean 20": {"family": "poisson", "mean": 20},
    "binary": {"family": "binomial"},
}


def among(args: Namespace, *names: str) -> list[str]:
    return [name for name in names if name in args.sets]


def scad(**options: Any) -> Contender:
    return named("scad", 3, answer="checked", **options)


def with_gap(name: str, run: Run) -> dict[str, object]:
    return row(name, run) | {"Objective gap": np.nan if run.failure else run.answer[0]}


def drawn(name: str, family: str) -> tuple[Problem, Problem]:
    """One of the three shapes, and test rows from the same model."""
    shape = SHAPES[name]
    frame, _ = simulate(**(shape | {"n": shape["n"] + TEST_ROWS}), family=family)
    data = Data(frame, 1 if family == "multinomial" else shape["q"], family)
    train, test = data.rows(slice(-TEST_ROWS)), data.rows(slice(-TEST_ROWS, None))
    return Problem.of(*train), Problem.of(*test)


def against_each(
    problem: Problem, test: Problem | None, count: int, args: Namespace
) -> dict[str, Any]:
    """cv.glmnet runs on the first `count` responses, and both deviances are of those."""
    ours = timed(problem, scad(), args)
    share = count / problem.q
    peer = timed(problem.corner(q=count), GLMNET_EACH, args, ours.seconds * share)
    result = {
        "Shape": problem.title,
        "penrrr": ours.failure or ours.seconds,
        "Objective gap": np.nan if ours.failure else ours.answer[0],
        "cv.glmnet": peer.seconds / share,
        "Scaled up from": f"{count} of {problem.q}" if share < 1 else "–",
        "Ratio": peer.seconds / share / ours.seconds,
    }
    for name, params in [("penrrr", ours.answer[1:]), ("cv.glmnet", peer.answer)]:
        if test and params.size:
            score = deviance(test.family, test.Y[:, :count], means(test, params)[:, :count])
            result[f"{name}'s test deviance"] = score
    return result


def each(args: Namespace, targets: Targets) -> None:
    rows = []
    for name, family in product(among(args, *SHAPES), args.families):
        problem, test = drawn(name, family)
        count = problem.q if name == "small" else min(args.responses, problem.q)
        rows.append({"Data": f"{name}, {family}"} | against_each(problem, test, count, args))
    average = geometric_mean([line["Ratio"] for line in rows])
    for name in among(args, "emotions", "mite"):
        data = real(args.data, name)
        if data.family in args.families:
            result = against_each(Problem.of(*data), None, data.q, args)
            rows.append({"Data": f"{name}, {data.family}"} | result)
    table("SCAD at rank 3 against one cv.glmnet per response, in seconds", rows)
    if args.peers:
        for line in rows:
            targets.add(f"{line['Data']}: cv.glmnet / penrrr", line["Ratio"], "≥", 3)
        targets.add("cv.glmnet / penrrr, geometric mean of the shapes", average, "≥", 5)


def negbin(args: Namespace, targets: Targets) -> None:
    rows = []
    for name in among(args, *SHAPES, "mite"):
        problem = drawn(name, "negbin")[0] if name in SHAPES else Problem.of(*real(args.data, name))
        runs = {k: timed(replace(problem, family=k), scad(), args) for k in ("poisson", "negbin")}
        rows += [{"Data": f"{name}: {problem.title}"} | with_gap(*run) for run in runs.items()]
        ratio = runs["negbin"].seconds / runs["poisson"].seconds
        targets.add(f"{name}: negative binomial / Poisson", ratio, "≤", 2)
    table("SCAD at rank 3 on overdispersed counts", rows)


def before(args: Namespace, targets: Targets) -> None:
    rows = []
    for name, kind in product(among(args, *SHAPES), ["multinomial", "20% of Y missing"]):
        if kind == "multinomial":
            problem, options = drawn(name, kind)[0], {}
        else:
            frame = with_holes(simulate(**SHAPES[name], snr=1)[0], "Y", 0.2)
            problem, options = Problem.of(frame, SHAPES[name]["q"]), {"missing": "observed"}
        runs = {"penrrr": timed(problem, scad(**options), args)}
        rows.append({"Data": f"{problem.title}, {kind}"} | with_gap("penrrr", runs["penrrr"]))
        if args.checkout and args.peers:
            other = named("scad", 3, checkout=str(args.checkout.resolve()), **options)
            run = timed(problem, replace(other, lead=5), args, runs["penrrr"].seconds)
            rows.append({"Data": ""} | row(args.checkout.name, run))
            ratio = run.seconds / runs["penrrr"].seconds
            targets.add(f"{name}, {kind}: {args.checkout.name} / penrrr", ratio, "≥", 5)
    table("SCAD at rank 3", rows)


def prepared(name: str, args: Namespace) -> Problem:
    if name == "hspider":
        return prepare(*real(args.data, name))
    if name == "vowel":
        frame = pd.read_csv(args.data / "vowel.csv")
        return prepare(frame[frame.pop("split") == "train"], 1, "multinomial")
    frame, _ = simulate(2_000, 300, 10, p0=25, rho_x=0.5, correlation="ar1", family="multinomial")
    return prepare(frame, 1, "multinomial")


def vgam(args: Namespace, targets: Targets) -> None:
    rows = []
    for name, rank in product(among(args, "hspider", "vowel"), args.ranks):
        contenders = {
            "penrrr": named(None, rank, answer="deviance"),
            "rrvglm": Contender("rrvglm", "VGAM", None, rank, in_r=True),
        }
        runs, title = race(prepared(name, args), contenders, args), f"{name}, rank {rank}"
        reached = {k: np.nan if run.failure else run.answer[0] for k, run in runs.items()}
        rows += [
            {"Data": title} | row(k, run) | {"Deviance": f"{reached[k]:.4f}"}
            for k, run in runs.items()
            if args.peers or k == "penrrr"
        ]
        if args.peers:
            ratio = runs["rrvglm"].seconds / runs["penrrr"].seconds
            targets.add(f"{title}: rrvglm / penrrr", ratio, "≥", 5)
            excess = reached["penrrr"] / reached["rrvglm"] - 1
            targets.add(f"{title}: relative excess over rrvglm's deviance", excess, "≤", 1e-5)
    table("No penalty", rows)


def glmnet(args: Namespace, targets: Targets) -> None:
    for name in among(args, "vowel", "classes"):
        problem = prepared(name, args)
        rank = problem.indicators.shape[1] - 1
        peer = replace(GLMNET, lead=2)
        contenders = {"penrrr": on_grid("lasso", rank, full=True), "glmnet": peer}
        runs = compare(f"Cross-validated multinomial lasso, {name}", problem, contenders, args)
        if args.peers:
            ratio = runs["glmnet"].seconds / runs["penrrr"].seconds
            targets.add(f"{name}: cv.glmnet / penrrr", ratio, "≥", 2)


def error(frame: pd.DataFrame, truth: pd.DataFrame, **options: Any) -> float:
    return squared_error(fit(frame, 10, rank=3, **options).coef, truth)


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
    parts = {f.__name__: f for f in (each, negbin, before, vgam, glmnet, sparse, missing)}
    cli = parser(
        __doc__, data=True, parts=parts, sets=SETS, families=TIMED_FAMILIES, ranks=[1, 2, 3]
    )
    cli.add_argument(
        "--responses", type=int, default=3, help="cv.glmnet's responses on the long and wide shapes"
    )
    cli.add_argument("--checkout", type=Path, help="another checkout of penrrr, such as a release")
    cli.add_argument("--reps", type=int, default=20, help="data sets for each simulation")
    cli.add_argument("--jobs", type=int, default=2, help="processes for the simulations")
    add_timing_options(cli)
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
