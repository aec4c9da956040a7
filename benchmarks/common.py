"""What the scripts share: arguments, Markdown tables, targets and memory readings (Linux)."""

import argparse
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = ROOT / "benchmarks" / "output"
CACHE = Path(os.environ.get("BENCH_CACHE", OUTPUT / "cache"))
RELATIONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge, "=": operator.eq}


class AtLeast(float):
    """A lower bound: the time of a run that was stopped, or a ratio with that on top."""

    def __mul__(self, other: float) -> float:
        return AtLeast(float(self) * other)

    def __truediv__(self, other: float) -> float:
        return np.nan if isinstance(other, AtLeast) else AtLeast(float(self) / other)

    def __rtruediv__(self, other: float) -> float:
        return np.nan


def geometric_mean(values: Collection[float]) -> float:
    mean = float(np.exp(np.mean(np.log(list(values))))) if len(values) else np.nan
    return AtLeast(mean) if any(isinstance(each, AtLeast) for each in values) else mean


def parser(
    doc: str | None, data: bool = False, **subsets: Iterable[Any]
) -> argparse.ArgumentParser:
    """A parser in which each keyword is an option that picks among its values, all by default."""
    result = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    for name, values in subsets.items():
        known = list(values)
        result.add_argument(
            f"--{name}", nargs="+", choices=known, default=known, type=type(known[0])
        )
    if data:
        default = ROOT.parent / "shared" / "data"
        result.add_argument("--data", type=Path, default=default, help="the real data's folder")
    return result


def output(name: str) -> Path:
    OUTPUT.mkdir(exist_ok=True)
    return OUTPUT / name


def read_yeast(folder: Path) -> pd.DataFrame:
    frame = pd.read_csv(folder / "yeast.csv", index_col="gene")
    return frame.rename(columns={name: f"Y{k + 1}" for k, name in enumerate(frame.columns[:18])})


def formula(q: int) -> str:
    return f"Y1+...+Y{q} ~ ."


def squared_error(coef: pd.DataFrame, truth: pd.DataFrame) -> float:
    return float(np.sum((coef - truth).to_numpy() ** 2))


def environment(threads: int = 1) -> dict[str, str]:
    """The environment of a child process whose numerical libraries get this many threads."""
    pools = ["OMP", "OPENBLAS", "MKL", "NUMBA"]
    return os.environ | {f"{pool}_NUM_THREADS": str(threads) for pool in pools}


def two_workers(megabytes: int) -> Any:
    """A Dask cluster on this machine, whose workers each have one thread and so much memory."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=f"{megabytes}MB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


def memory(field: str = "VmHWM") -> float:
    """This process's peak resident memory in MB, or with "VmRSS" its present one."""
    kib = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(kib) * 1024 / 1e6


def cell(value: object, digits: int = 3) -> str:
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "–"
    if isinstance(value, AtLeast):
        return f"over {cell(float(value), digits)}"
    return f"{value:,.0f}" if abs(value) >= 10**digits else f"{value:.{digits}g}"


def table(title: str, rows: Iterable[Mapping[Any, object]], digits: int = 3) -> None:
    rows = list(rows)
    if not rows:
        return
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names)] + [[row.get(name, "–") for name in names] for row in rows]
    print(f"\n### {title}\n")
    for line in lines:
        print("|", " | ".join(cell(each, digits) for each in line), "|", flush=True)


class Targets:
    """Goals beside what was measured. NaN stands for a figure that the run did not produce."""

    def __init__(self) -> None:
        self.rows: list[dict[str, object]] = []

    def add(self, name: str, value: float, relation: str, bound: float) -> None:
        verdict = "met" if RELATIONS[relation](value, bound) else "**missed**"
        if isinstance(value, AtLeast) and value < bound:
            verdict = "undecided: raise --limit"
        self.rows.append(
            {
                "Figure": name,
                "Measured": value,
                "Target": f"{relation} {bound:.4g}",
                "Verdict": "not measured" if np.isnan(value) else verdict,
            }
        )

    def show(self) -> None:
        table("Targets", self.rows, digits=4)


def run_parts(cli: argparse.ArgumentParser, parts: Mapping[str, Callable[..., None]]) -> None:
    """Run the parts that --parts names, and then show their targets."""
    args, targets = cli.parse_args(), Targets()
    for name in args.parts:
        parts[name](args, targets)
    targets.show()
