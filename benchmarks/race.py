"""Run contenders on one problem, one after the other, each in its own process."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import ROOT, environment, table
from benchmarks.problems import Problem, objectives
from benchmarks.worker import ABSENT

BUDGET = 5  # seconds of timed work after which a contender is not repeated


@dataclass(frozen=True)
class Contender:
    """An adapter, the package that it needs, and the problem that it solves."""

    adapter: str
    package: str
    penalty: str | None = "lasso"
    rank: int | None = None  # None is no rank limit
    options: dict[str, Any] = field(default_factory=dict)
    in_r: bool = False


GLMNET = Contender("glmnet", "glmnet", in_r=True)
ADELIE = Contender("adelie", "adelie")


def ours(penalty: str | None, rank: int, full: bool = False, **options: Any) -> Contender:
    """penrrr.fit, on one thread unless told otherwise. `full` says that the rank is no limit."""
    options = {"penalty": penalty, "rank": rank, "n_jobs": 1} | options
    return Contender("penrrr_fit", "penrrr", penalty, None if full else rank, options)


@dataclass(frozen=True)
class Run:
    seconds: float = np.nan
    megabytes: float = np.nan
    answer: np.ndarray = field(default_factory=lambda: np.empty(0))
    failure: str = ""


def add_timing_options(parser: argparse.ArgumentParser, limit: int = 300) -> None:
    parser.add_argument("--repeats", type=int, default=5, help="the best of this many counts")
    parser.add_argument("--limit", type=float, default=limit, help="seconds for each process")


def race(
    problem: Problem, contenders: Mapping[str, Contender], args: argparse.Namespace
) -> dict[str, Run]:
    with tempfile.TemporaryDirectory() as folder:
        problem.save(Path(folder, "full"))
        problem.small().save(Path(folder, "small"))
        return {name: _run(each, folder, args) for name, each in contenders.items()}


def _run(contender: Contender, folder: str, args: argparse.Namespace) -> Run:
    if contender.in_r and not shutil.which("Rscript"):
        return Run(failure="absent")
    shared = [folder, contender.adapter, contender.package, str(args.repeats), str(BUDGET)]
    if contender.in_r:
        command = ["Rscript", "benchmarks/adapters.R", *shared, str(contender.rank or 0)]
    else:
        options = json.dumps(contender.options)
        command = [sys.executable, "-m", "benchmarks.worker", *shared, options]
    env = environment(contender.options.get("n_jobs", 1))
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=env, timeout=args.limit, capture_output=True, text=True
        )
    except subprocess.TimeoutExpired:
        return Run(failure=f"stopped after {args.limit:g} s")
    if done.stderr:  # warnings of missed convergence belong beside the times
        print(f"{contender.adapter}: {done.stderr[-1500:]}", file=sys.stderr)
    if done.returncode:
        return Run(failure="absent" if done.returncode == ABSENT else "failed")
    result = np.fromfile(Path(folder, "result"))
    return Run(result[0], result[1], result[2:])


def seconds(runs: Mapping[str, Run], *names: str) -> float:
    """The fastest of the named runs; NaN if none of them finished."""
    return min(
        (runs[n].seconds for n in names if n in runs and not runs[n].failure), default=np.nan
    )


def row(name: str, run: Run) -> dict[str, object]:
    return {"Contender": name, "Seconds": run.failure or run.seconds, "Peak MB": run.megabytes}


def compare(
    title: str, problem: Problem, contenders: Mapping[str, Contender], args: argparse.Namespace
) -> dict[str, Run]:
    """Race, and print the times beside the objective gaps.

    A gap is the largest relative excess, over the probes, above the best objective that any
    contender reached with the same penalty and rank. One with no rival has none.
    """
    runs = race(problem, contenders, args)
    reached: dict[tuple[str | None, int | None], dict[str, np.ndarray]] = {}
    for name, each in contenders.items():
        if not runs[name].failure:
            values = objectives(problem, str(each.penalty), runs[name].answer)
            reached.setdefault((each.penalty, each.rank), {})[name] = values
    gaps = {
        name: np.max(values / np.min(list(rivals.values()), axis=0) - 1)
        for rivals in reached.values()
        for name, values in rivals.items()
        if len(rivals) > 1
    }
    rows = [
        row(name, runs[name])
        | {"Penalty": c.penalty, "Rank": c.rank or "full", "Objective gap": gaps.get(name, np.nan)}
        for name, c in contenders.items()
    ]
    table(f"{title}: {problem.title}", rows)
    return runs
