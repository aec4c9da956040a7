"""Fit a Parquet data set larger than the memory of two local Dask workers together.

The files go to a temporary folder (set TMPDIR to choose the disk) and are deleted afterwards.
"""

import os
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
from distributed import Client

import penrrr
from benchmarks.common import Targets, formula, memory, parser, squared_error, table, two_workers
from penrrr.datasets import Truth, simulate

P, Q, RANK = 100, 20, 4
LIMIT_MB = 1000


def write(folder: Path, gigabytes: float, rows: int, truth: Truth) -> float:
    """Add files of `rows` rows until the set is large enough. Returns its size in GB."""
    size, part = 0.0, 0
    while size < gigabytes:
        part += 1
        frame, _ = simulate(rows, P, Q, p0=0, rho_x=0.5, correlation="ar1", seed=part)
        frame[truth.coef.columns] += frame[truth.coef.index] @ truth.coef
        file = folder / f"part{part:05}.parquet"
        frame.to_parquet(file, index=False, use_dictionary=False)
        size += file.stat().st_size / 1e9
    return size


def main() -> None:
    cli = parser(__doc__)
    cli.add_argument("--gb", type=float, default=4.0, help="the size of the files together")
    cli.add_argument("--file-rows", type=int, default=50_000, help="rows in each file")
    args = cli.parse_args()
    frame, truth = simulate(500, P, Q, RANK, p0=25)
    options = {"rank": RANK, "penalty": "lasso", "standardize_y": False, "cv": 5, "progress": False}
    penrrr.fit(formula(Q), data=frame, **options)  # compile off the clock

    with tempfile.TemporaryDirectory() as folder:
        size = write(Path(folder), args.gb, args.file_rows, truth)
        with two_workers(LIMIT_MB) as cluster, Client(cluster) as client:
            before = set(client.run(os.getpid).values())
            start = time.perf_counter()
            res = penrrr.fit(formula(Q), data=dd.read_parquet(folder), **options)
            seconds = time.perf_counter() - start
            peak = max(client.run(memory).values())
            # A worker that was killed for its memory takes its peak with it.
            restarted = len(before - set(client.run(os.getpid).values()))

    row = {
        "GB": size,
        "Rows": f"{res.nobs:,}",
        "Seconds": seconds,
        "Workers' peak MB": peak,
        "Client's peak MB": memory(),
        "Squared coefficient error": squared_error(res.coef, truth.coef),
    }
    table(f"Cross-validated lasso from Parquet, {P} → {Q}, rank {RANK}", [row])
    targets = Targets()
    targets.add("GB of Parquet", size, "≥", 4)
    targets.add("the workers' peak MB", peak, "≤", LIMIT_MB)
    targets.add("workers restarted", restarted, "=", 0)
    targets.show()


if __name__ == "__main__":
    main()
