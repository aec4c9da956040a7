"""Very tall and very wide data, growth with the size, and the cost of a formula.

tall:    a million rows, beside the one product that a fit from moments needs.
wide:    100,000 columns, beside adelie.
formula: a formula against arrays.
growth:  ten times the rows, the predictors and the responses in turn.
awkward: 5,000 responses; 4,000 rows of 4,000 predictors; a factor of 4,999 levels.

Fits are five-fold cross-validated lasso paths on one thread; growth and awkward also run the call
with no options. Peak memory includes the data.
"""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.common import Targets, parser, run_parts, table
from benchmarks.data import simulated
from benchmarks.problems import Problem
from benchmarks.race import (
    ADELIE,
    Contender,
    Run,
    add_timing_options,
    call,
    named,
    on_grid,
    race,
    row,
    timed,
)

CALLS = {"lasso": named("lasso", 3, answer="selected"), "default": call(answer="selected")}
USUAL = {"n": 500, "p": 100, "q": 20}
AWKWARD = {"responses": (6_000, 20, 5_000), "square": (4_000, 4_000, 10), "levels": (20_000, 10, 4)}
LEVELS = 4_999


def tall(args: Namespace, targets: Targets) -> None:
    contenders = {"penrrr": on_grid("lasso", 4), "one product": Contender("product", "numpy")}
    times = []
    for n in (100_000, 1_000_000):
        problem = simulated(n // args.shrink, 100, 20, 4)
        runs = race(problem, contenders, args)
        table(problem.title, [row(*each) for each in runs.items()])
        times.append(runs["penrrr"].seconds)
    targets.add("tall: fit / one product", times[1] / runs["one product"].seconds, "≤", 3)
    targets.add("ten times the rows: time ratio", times[1] / times[0], "≤", 12)


def wide(args: Namespace, targets: Targets) -> None:
    times = []
    for p in (10_000, 100_000):
        problem = simulated(500, p // args.shrink, 20, 3)
        runs = race(problem, {"penrrr": named("lasso", 3, answer="grid")}, args)
        grid, title = runs["penrrr"].answer, problem.title
        if grid.size:
            title += f", the default grid: {grid.size} λ down to {grid[-1] / grid[0]:.3g} λ_max"
            if p == 100_000:
                peer, ours = replace(ADELIE, lead=3), runs["penrrr"].seconds
                runs["adelie"] = timed(replace(problem, lam=grid), peer, args, ours)
        table(title, [row(*each) for each in runs.items()])
        times.append(runs["penrrr"].seconds)
    if "adelie" in runs:
        targets.add("wide: adelie / penrrr", runs["adelie"].seconds / times[1], "≥", 3)
    size = problem.block.nbytes / 1e6
    targets.add("wide: peak memory / the data", runs["penrrr"].megabytes / size, "≤", 2.5)
    targets.add("ten times the columns: time ratio", times[1] / times[0], "≤", 12)


def formula(args: Namespace, targets: Targets) -> None:
    contenders = {
        f"{step}, {source}": Contender(
            "penrrr_model", "penrrr", options={"arrays": source == "arrays", "rank": rank}
        )
        for step, rank in [("Model", None), ("Model and fit", 3)]
        for source in ("arrays", "formula")
    }
    rows: list[dict[str, Any]] = []
    for p in (2_000, 20_000, 200_000):
        problem = simulated(200, p // args.shrink, 20, 3)
        runs = race(problem, contenders, args)
        rows.append({"Shape": problem.title} | {name: run.seconds for name, run in runs.items()})
    table("A formula against arrays, in seconds", rows)
    _, middle, large = rows
    added = middle["Model and fit, formula"] - middle["Model and fit, arrays"]
    allowed = max(0.3, 0.2 * middle["Model and fit, arrays"])
    targets.add(f"{middle['Shape']}: seconds that the formula adds", added, "≤", allowed)
    growth = large["Model, formula"] / middle["Model, formula"]
    targets.add("ten times the columns: the formula's time ratio", growth, "≤", 12)


def usage(name: str, problem: Problem, run: Run) -> dict[str, Any]:
    return row(name, run) | {
        "Shape": problem.title,
        "Peak / data": run.megabytes / (problem.block.nbytes / 1e6),
        "Selected": np.nan if run.failure else int(run.answer[0]),
    }


def work(n: int, p: int, q: int) -> int:
    return n * p * min(n, p) + n * p * q


def growth(args: Namespace, targets: Targets) -> None:
    shapes = {"usual": USUAL} | {k: USUAL | {k: 10 * USUAL[k]} for k in USUAL if k in args.sets}
    rows = []
    for name in args.calls:
        runs = {}
        for side, shape in shapes.items():
            problem = simulated(**shape, rank=3)
            run = runs[side] = timed(problem, CALLS[name], args)
            rows.append(usage(name, problem, run))
            if side != "usual":
                title, usual = f"{name}, ten times {side}", runs["usual"]
                bound = work(**shape) / work(**USUAL)
                targets.add(f"{title}: time ratio", run.seconds / usual.seconds, "≤", bound)
                targets.add(f"{title}: memory ratio", run.megabytes / usual.megabytes, "≤", 10)
    table("Ten times each side in turn; time may grow as np·min(n, p) + npq", rows)


def awkward(args: Namespace, targets: Targets) -> None:
    rows = []
    for kind in (kind for kind in AWKWARD if kind in args.sets):
        problem = simulated(*(max(size // args.shrink, min(size, 20)) for size in AWKWARD[kind]), 3)
        options = {}
        if kind == "levels":
            problem.X[:, -1] = np.arange(len(problem.X)) // 4 % (LEVELS // args.shrink)
            options["factor"] = f"X{problem.X.shape[1]}"
        for name in args.calls:
            run = timed(problem, replace(CALLS[name], options=CALLS[name].options | options), args)
            rows.append({"Data": kind} | usage(name, problem, run))
            if kind == "levels":
                title = f"{name}, {LEVELS // args.shrink:,} levels"
                targets.add(f"{title}: seconds", run.seconds, "≤", 5)
            else:
                title = f"{name}, {problem.title}"
                targets.add(f"{title}: peak memory / the data", rows[-1]["Peak / data"], "≤", 3)
    table("Awkward shapes", rows)


def main() -> None:
    parts = {"tall": tall, "wide": wide, "formula": formula, "growth": growth, "awkward": awkward}
    cli = parser(__doc__, parts=parts, sets=[*USUAL, *AWKWARD], calls=CALLS)
    cli.add_argument("--shrink", type=int, default=1, help="divide long sides by this (not growth)")
    add_timing_options(cli, "--reps")
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
