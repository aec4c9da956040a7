"""What a new process pays: the import, the first compilation, and loading the compiled cache."""

import subprocess
import sys
import tempfile
from argparse import Namespace

from benchmarks.common import ROOT, Targets, environment, parser, run_parts, table

IMPORT = """
import time
start = time.perf_counter()
import {}
print(time.perf_counter() - start)
"""
TWO_FITS = """
import time
import penrrr
from penrrr.datasets import simulate
data, _ = simulate()
for _ in range(2):
    start = time.perf_counter()
    penrrr.fit("Y1+...+Y10 ~ .", data=data, n_jobs=1, progress=False)
    print(time.perf_counter() - start)
"""


def run(code: str, times: int, **variables: str) -> tuple[list[float], list[str]]:
    """The seconds that the code prints last, and every other line of its output."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env=environment() | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stdout)
    lines = done.stdout.splitlines()
    return [float(line) for line in lines[-times:]], lines[:-times]


def imports(args: Namespace, targets: Targets) -> None:
    best = {
        name: min(run(IMPORT.format(name), 1)[0][0] for _ in range(args.reps))
        for name in ("penrrr", "statsmodels.api")
    }
    table("Import, in seconds", [best])
    ratio = best["penrrr"] / best["statsmodels.api"]
    targets.add("import: penrrr / statsmodels.api", ratio, "≤", 1)


def compiling(args: Namespace, targets: Targets) -> None:
    with tempfile.TemporaryDirectory() as cache:
        cold, *later = (run(TWO_FITS, 2, NUMBA_CACHE_DIR=cache) for _ in range(1 + args.reps))
    rows = []
    for name, ((first, second), lines), bound, notices in [
        ("empty cache", cold, 11, 1),
        ("filled cache", min(later), 1, 0),
    ]:
        rows.append(
            {"Process": name, "First fit": first, "Second fit": second, "Printed": " ".join(lines)}
        )
        targets.add(f"{name}: the first fit's extra seconds", first - second, "≤", bound)
        targets.add(f"{name}: lines of notice", len(lines), "=", notices)
    table("The call with no options in a new process, in seconds", rows)


def main() -> None:
    parts = {"import": imports, "compile": compiling}
    cli = parser(__doc__, parts=parts)
    cli.add_argument("--reps", type=int, default=2, help="the best of so many counts")
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
