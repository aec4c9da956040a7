"""Simulated genotypes with linkage → 10 traits, on one thread.

adelie: a five-fold rank-3 lasso on int8 in memory, against five of adelie's paths.
plink:  cross-validated SCAD on a PLINK file, and on a quarter of its variants.
stores: one fit through each kind of X.
dask:   a wide binomial fit on two workers that together hold less than X.

Files go to a temporary folder (set TMPDIR to choose the disk), and are deleted afterwards.
"""

import ctypes
import gc
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import zarr
from bed_reader import open_bed, to_bed
from distributed import Client

import penrrr
from benchmarks import linkage
from benchmarks.common import (
    ROOT,
    Targets,
    environment,
    memory,
    parser,
    run_parts,
    table,
    two_workers,
)

FIT = {"rank": linkage.RANK, "cv": 5, "n_jobs": 1, "progress": False}
BIOBANK = 500_000, 800_000
WORKER_MB = 700


class Measured(NamedTuple):
    result: Any
    seconds: float
    megabytes: float  # the peak above the level before, mapped pages included


def measure(call: Callable[[], Any]) -> Measured:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from the present level
    before = memory("VmRSS")
    start = time.perf_counter()
    result = call()
    return Measured(result, time.perf_counter() - start, memory() - before)


def fit(Y: np.ndarray, X: Any, family: str = "gaussian", **options: Any) -> penrrr.Results:
    model = penrrr.PenalizedRRR(Y, X, family=family, standardize_y=False)
    return model.fit(**FIT | options)


def warm_up(family: str = "gaussian") -> None:
    X, simulation = linkage.in_memory(400, 1000)
    fit(simulation.Y if family == "gaussian" else simulation.Y > 0, X, family, penalty="scad")


def objective(X: np.ndarray, Y: np.ndarray, coef: np.ndarray, lam: float) -> float:
    """The lasso's, in plain numpy."""
    selected = np.flatnonzero(coef.any(axis=1))
    columns = X[:, selected].astype(float)
    residuals = Y - columns @ coef[selected]
    importances = columns.std(axis=0) * np.linalg.norm(coef[selected], axis=1)
    return residuals.var(axis=0).sum() / 2 + lam * importances.sum()


def adelie(args: Namespace, targets: Targets) -> None:
    warm_up()
    X, (Y, _) = linkage.in_memory(10_000, 30_000)
    folds = np.random.default_rng(0).permutation(len(X)) % 5
    own = measure(partial(fit, Y, X, penalty="lasso", cv=folds))
    # At full rank, adelie's held-out error is least near the end of this grid.
    lams = own.result.cv_curve["lam"].max() * np.geomspace(1, 0.1, 50)
    shared = measure(partial(fit, Y, X, penalty="lasso", cv=folds, lam=lams))
    tight = fit(Y, X, penalty="lasso", lam=shared.result.lam, control=penrrr.Control(tol=1e-9))
    reached = [objective(X, Y, each.coef.to_numpy(), tight.lam) for each in (shared.result, tight)]

    with tempfile.TemporaryDirectory() as name:
        np.savez(Path(name, "problem.npz"), shape=X.shape, folds=folds, lams=lams)
        python = os.environ.get("BENCH_PYTHON_ADELIE", sys.executable)
        command = [python, "-m", "benchmarks.genotypes_adelie", name]
        subprocess.run(command, cwd=ROOT, env=environment(), check=True)
        peer = dict(np.load(Path(name, "adelie.npz")))
    X, Y = X[folds != 0], Y[folds != 0]
    full = fit(Y, X, penalty="lasso", lam=lams[-1], rank=linkage.TRAITS).coef.to_numpy()
    peer_gap = objective(X, Y, peer["coef"], lams[-1]) / objective(X, Y, full, lams[-1]) - 1

    rows = [
        {"": "penrrr, its own grid", "Seconds": own.seconds, "Extra MB": own.megabytes},
        {"": "penrrr, the shared grid", "Seconds": shared.seconds, "Extra MB": shared.megabytes}
        | {"Objective gap": reached[0] / reached[1] - 1},
        {"": "adelie, five paths", "Seconds": float(peer["seconds"]), "Objective gap": peer_gap},
    ]
    table("10,000 × 30,000 int8", rows)
    for grid, run in ("own", own), ("shared", shared):
        targets.add(f"adelie / penrrr, {grid} grid", float(peer["seconds"]) / run.seconds, "≥", 20)
        targets.add(f"extra memory / the matrix, {grid} grid", run.megabytes / 300, "<", 1)


def plink(args: Namespace, targets: Targets) -> None:
    warm_up()
    n = args.people
    rows = []
    for p in args.variants // 4, args.variants:
        with tempfile.TemporaryDirectory() as name:
            Y, causal = linkage.write_plink(Path(name, "x.bed"), n, p)
            G = open_bed(Path(name, "x.bed"))
            frame = pd.DataFrame(Y, index=G.iid).add_prefix("y")
            formula = " + ".join(frame.columns) + " ~ G"
            run = measure(
                partial(penrrr.fit, formula, frame, eval_env={"G": G}, penalty="scad", **FIT)
            )
        found = np.flatnonzero(run.result.coef.to_numpy().any(axis=1)) // linkage.REGION
        is_causal = np.isin(np.unique(found), causal // linkage.REGION)
        rows.append(
            {"Variants": f"{p:,}", "Seconds": run.seconds, "Extra MB": run.megabytes}
            | {"Selected": len(found), f"Causal regions, of {len(causal)}": int(is_causal.sum())}
            | {"Other regions": int((~is_causal).sum())}
        )
    table(f"SCAD on a PLINK file of {n:,} people", rows)
    quarter, whole = (row["Seconds"] for row in rows)
    hours = whole * np.prod(BIOBANK) / (n * args.variants) / 3600
    print("\nIn proportion, {:,} × {:,} would take {:.1f} hours.".format(*BIOBANK, hours))
    targets.add("PLINK: minutes", whole / 60, "<", 10)
    targets.add("PLINK: GB", run.megabytes / 1000, "<", 3)
    targets.add("PLINK: time of the file / of its quarter", whole / quarter, "≤", 4)


def in_zarr(X: np.ndarray, folder: Path) -> Any:
    stored = zarr.open_array(
        folder / "x.zarr", mode="w", shape=X.shape, chunks=(2000, 1000), dtype=X.dtype
    )
    stored[:] = X
    return stored


def stores(args: Namespace, targets: Targets) -> None:
    warm_up()
    X, (Y, _) = linkage.in_memory(4000, 10_000)
    with tempfile.TemporaryDirectory() as name, h5py.File(Path(name, "x.h5"), "w") as hdf5:
        folder = Path(name)
        np.save(folder / "x.npy", X)
        to_bed(folder / "x.bed", X)
        kinds = {
            "float64": X.astype(float),
            "int8": X,
            "float32, not genotypes": X.astype(np.float32) / 2,
            "PLINK": open_bed(folder / "x.bed"),
            "int8 memory map": np.load(folder / "x.npy", mmap_mode="r"),
            "int8 HDF5": hdf5.create_dataset("X", data=X),
            "int8 zarr": in_zarr(X, folder),
            "int8 Dask": da.from_array(X, chunks=(2000, 2000)),
        }
        runs = {
            kind: measure(partial(fit, Y, each, penalty="scad")) for kind, each in kinds.items()
        }
    plain = runs["float64"].result.objective
    gaps = {kind: abs(run.result.objective / plain - 1) for kind, run in runs.items()}
    rows = [
        {"X": kind, "Seconds": run.seconds, "Extra MB": run.megabytes, "Objective gap": gaps[kind]}
        for kind, run in runs.items()
    ]
    table("SCAD on 4,000 × 10,000", rows)
    targets.add("stores: the largest objective gap", max(gaps.values()), "<", 1e-8)


def dask(args: Namespace, targets: Targets) -> None:
    warm_up("binomial")
    genotypes, (Y, _) = linkage.in_memory(4000, 50_000)
    X = genotypes + np.float64(0.5)  # so that it cannot be packed
    options = {"family": "binomial", "penalty": "lasso"}
    local = measure(partial(fit, Y[:, :4] > 0, X, **options))
    with (
        tempfile.TemporaryDirectory() as name,
        two_workers(WORKER_MB) as cluster,
        Client(cluster) as client,
    ):
        lazy = da.from_zarr(in_zarr(X, Path(name)))
        before = set(client.run(os.getpid).values())
        remote = measure(partial(fit, Y[:, :4] > 0, lazy, **options))
        peaks = list(client.run(memory).values())
        restarted = len(before - set(client.run(os.getpid).values()))
    difference = float(np.abs(remote.result.params - local.result.params).to_numpy().max())
    row = {"X, MB": X.nbytes / 1e6, "Workers' peaks together, MB": sum(peaks)}
    row |= {"Client's extra MB": remote.megabytes, "Seconds": remote.seconds}
    row |= {"Seconds in memory": local.seconds, "Selected": len(remote.result.selected)}
    table("Binomial lasso, 4,000 × 50,000 → 4, from zarr", [row])
    targets.add("Dask: the workers' limits / X", 2 * WORKER_MB / (X.nbytes / 1e6), "<", 1)
    targets.add("Dask: workers restarted", restarted, "=", 0)
    targets.add("Dask: the largest difference in a coefficient", difference, "<", 1e-6)


def main() -> None:
    parts = {"adelie": adelie, "plink": plink, "stores": stores, "dask": dask}
    cli = parser(__doc__, parts=parts)
    cli.add_argument("--people", type=int, default=50_000, help="in the PLINK file")
    cli.add_argument("--variants", type=int, default=200_000, help="in the PLINK file")
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
