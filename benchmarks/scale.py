"""Very tall and very wide data, growth with the size, and the cost of a formula.

All fits are five-fold cross-validated lasso paths on one thread.
"""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from benchmarks.common import Targets, parser, run_parts, table
from benchmarks.problems import simulated
from benchmarks.race import ADELIE, Contender, add_timing_options, ours, race, row


def tall(args: Namespace, targets: Targets) -> None:
    contenders = {"penrrr": ours("lasso", 4), "one product": Contender("product", "numpy")}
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
        runs = race(problem, {"penrrr": ours("lasso", 3, default_grid=True)}, args)
        grid, title = runs["penrrr"].answer, problem.title
        if grid.size:
            title += f", the default grid: {grid.size} λ down to {grid[-1] / grid[0]:.3g} λ_max"
            if p == 100_000:
                runs |= race(replace(problem, lam=grid), {"adelie": ADELIE}, args)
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


def main() -> None:
    parts = {"tall": tall, "wide": wide, "formula": formula}
    cli = parser(__doc__, parts=parts)
    cli.add_argument("--shrink", type=int, default=1, help="divide the long side by this")
    add_timing_options(cli, limit=900)
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
