"""Time one contender in a process of its own. Started by race.py; adapters.R does the same in R."""

import ctypes
import gc
import importlib.util
import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import adapters
from benchmarks.common import memory
from benchmarks.problems import load

ABSENT = 3  # the exit status when the contender's package is not installed


def main(folder: str, name: str, package: str, repeats: str, budget: str, settings: str) -> None:
    options = json.loads(settings)
    if checkout := options.pop("checkout", None):
        sys.path.insert(0, checkout)  # nothing has imported penrrr yet
    if importlib.util.find_spec(package) is None:
        sys.exit(ABSENT)
    adapter, clock = getattr(adapters, name), Path(folder, "clock")
    small, folds = load(Path(folder, "warm-up"))
    adapter(small, folds, adapters.as_frame(small), **options)

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or pages freed by the warm-up would hide the first MBs
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from the present level
    base = memory("VmRSS")
    problem, folds = load(Path(folder, "0"))
    frame = adapters.as_frame(problem)
    times: list[float] = []
    while len(times) < int(repeats) and sum(times) < float(budget):
        clock.touch()
        start = time.perf_counter()
        answer = adapter(problem, folds, frame, **options)
        times.append(time.perf_counter() - start)
        clock.unlink()
        if len(times) == 1:
            peak = memory() - base
    np.append([min(times), peak], np.asarray(answer(), float)).tofile(Path(folder, "0", "result"))


if __name__ == "__main__":
    main(*sys.argv[1:])
