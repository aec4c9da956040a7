"""Run contenders on one problem, one after the other, each in its own process."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import CACHE, ROOT, AtLeast, environment, table
from benchmarks.problems import FOLDS, Problem, objectives
from benchmarks.worker import ABSENT

BUDGET = 1.5  # seconds of timed work after which a contender is not repeated
OWN_LIMIT = 120  # seconds after which a fit of ours is stopped


@dataclass(frozen=True)
class Contender:
    """An adapter, the package that it needs, and the problem that it solves.

    `lead` is how many times faster a target wants us to be. A peer is not stopped before that
    many times our own time, so that stopping it leaves no target undecided.
    """

    adapter: str
    package: str
    penalty: str | None = "lasso"
    rank: int | None = None  # None is no rank limit
    options: dict[str, Any] = field(default_factory=dict)
    in_r: bool = False
    lead: float = 0

    @property
    def is_peer(self) -> bool:
        return self.package != "penrrr" or "checkout" in self.options


GLMNET = Contender("glmnet", "glmnet", in_r=True, lead=10)
GLMNET_DEFAULT = Contender("glmnet_default", "glmnet", in_r=True, lead=5)
GLMNET_EACH = Contender("glmnet_each", "glmnet", in_r=True, lead=5)
HIMALAYA = Contender("himalaya", "himalaya", lead=10)
ADELIE = Contender("adelie", "adelie", lead=10)


def call(**options: Any) -> Contender:
    """penrrr.fit with these options and no others, on one thread unless told otherwise."""
    return Contender("penrrr_fit", "penrrr", options={"n_jobs": 1} | options)


def named(penalty: str | None, rank: int, **options: Any) -> Contender:
    """The paper's estimator, with five folds and its own grid."""
    return call(penalty=penalty, rank=rank, standardize_y=False, cv=FOLDS, **options)


def on_grid(penalty: str, rank: int, full: bool = False, **options: Any) -> Contender:
    """The paper's estimator on the shared folds and grid. `full` says that the rank is no limit."""
    options = named(penalty, rank, **options).options
    return Contender("penrrr_path", "penrrr", penalty, None if full else rank, options)


@dataclass(frozen=True)
class Run:
    seconds: float = np.nan
    megabytes: float = np.nan
    answer: np.ndarray = field(default_factory=lambda: np.empty(0))
    failure: str = ""


def add_timing_options(cli: argparse.ArgumentParser, *aliases: str) -> None:
    cli.add_argument("--repeats", *aliases, type=int, default=3, help="the best of so many counts")
    cli.add_argument("--limit", type=float, default=10, help="seconds before a peer may be stopped")
    cli.add_argument("--no-peers", dest="peers", action="store_false", help="run only penrrr")


def race(
    problem: Problem, contenders: Mapping[str, Contender], args: argparse.Namespace
) -> dict[str, Run]:
    """Time each contender. The first is the one that the peers' `lead` refers to."""
    runs: dict[str, Run] = {}
    for name, each in contenders.items():
        runs[name] = timed(problem, each, args, next(iter(runs.values()), Run()).seconds)
    return runs


def timed(
    problem: Problem, contender: Contender, args: argparse.Namespace, ours: float = np.nan
) -> Run:
    """Time one contender after a warm-up. `ours` is the time that its `lead` refers to."""
    if contender.is_peer and not args.peers:
        return Run(failure="left out")
    limit = float(np.fmax(args.limit, 1.1 * contender.lead * ours))
    # A corner that is wide if the whole is, so that the same code is loaded and compiled.
    n, p = problem.X.shape
    size = (100, 12) if contender.in_r else (150, 200) if p > n else (400, 60)
    q = max(6, contender.rank or contender.options.get("rank") or 0)
    warm_up = replace(problem.corner(*size, q), lam=problem.lam[::5])
    limit = limit if contender.is_peer else max(args.limit, OWN_LIMIT)
    return solve([problem], contender, args.repeats, limit, warm_up)[0]


def solve(
    problems: Sequence[Problem],
    contender: Contender,
    repeats: int = 1,
    limit: float = np.inf,
    warm_up: Problem | None = None,
) -> list[Run]:
    """Run one process. R's takes several problems, and Python's one with its warm-up."""
    if contender.in_r and not shutil.which("Rscript"):
        return [Run(failure="absent")] * len(problems)
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        folder = Path(name)
        for k, problem in enumerate(problems):
            problem.save(folder / str(k))
        if warm_up:
            warm_up.save(folder / "warm-up")
        command, env = _command(contender, name, repeats)
        with subprocess.Popen(
            command, cwd=ROOT, env=env, stdout=subprocess.DEVNULL, stderr=log
        ) as process:
            while process.poll() is None:
                time.sleep(0.1)
                # The file exists while a timed call runs, so imports and compilation are free.
                with suppress(FileNotFoundError):
                    if time.time() - (folder / "clock").stat().st_mtime > limit:
                        process.kill()
                        return [Run(AtLeast(limit), failure=f"stopped at {limit:.0f}")]
        log.seek(0)
        if text := log.read():  # warnings of missed convergence belong beside the times
            print(f"{contender.adapter}: {text[-600:]}", file=sys.stderr)
        if process.returncode:
            failure = "absent" if process.returncode == ABSENT else "failed"
            return [Run(failure=failure)] * len(problems)
        results = [np.fromfile(folder / str(k) / "result") for k in range(len(problems))]
    return [Run(float(each[0]), float(each[1]), each[2:]) for each in results]


def _command(contender: Contender, folder: str, repeats: int) -> tuple[list[str], dict[str, str]]:
    shared = [folder, contender.adapter, contender.package, str(repeats), str(BUDGET)]
    env = environment(contender.options.get("n_jobs", 1))
    if contender.in_r:
        return ["Rscript", "benchmarks/adapters.R", *shared, str(contender.rank or 0)], env
    if "checkout" in contender.options:  # write nothing into it
        env |= {"NUMBA_CACHE_DIR": str(CACHE / "numba"), "PYTHONDONTWRITEBYTECODE": "1"}
    python = os.environ.get(f"BENCH_PYTHON_{contender.package.upper()}", sys.executable)
    return [python, "-m", "benchmarks.worker", *shared, json.dumps(contender.options)], env


def seconds(runs: Mapping[str, Run], *names: str) -> float:
    """The fastest of the named runs; NaN if none of them has a time."""
    times = (runs[name].seconds for name in names if name in runs)
    return min((each for each in times if not np.isnan(each)), default=np.nan)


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
        if args.peers or not c.is_peer
    ]
    table(f"{title}: {problem.title}", rows)
    return runs
