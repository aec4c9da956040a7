"""The error rates and power of the tests, and the cost of the bootstrap.

errors: the paper's case 1, with its ten true terms and with none; and with none, in groups of
        dependent rows or with uneven weights.
cost:   200 resamples of yeast on two cores, against one fit on one thread.
"""

import timeit
from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.common import Targets, parser, read_yeast, run_parts, table
from benchmarks.study import RANK, draw, fit

SETTINGS = ["signal", "noise", "noise in groups", "noise with weights"]


def one_data_set(setting: str, rep: int, splits: int, permutations: int) -> dict[str, float]:
    frame, truth = draw(1, rep, p0=10 * (setting == "signal"))
    rng, options = np.random.default_rng(rep), {}
    if setting == "noise in groups":  # a shared effect in every column, as of a site
        options["groups"] = groups = np.arange(len(frame)) // 2
        frame = frame + rng.normal(size=frame.shape)[groups]
    if setting == "noise with weights":  # which do not describe the errors' variance
        options["weights"] = rng.uniform(0.2, 3, len(frame))
    rank = RANK + (setting == "signal")  # one component too many, for the test to refuse
    res, real = fit(frame, 10, rank=RANK, **options), truth.any(axis=1)
    found = res.split_test(splits, seed=rep, n_jobs=1, progress=False).pvalues <= 0.05
    wider = fit(frame, 10, rank=rank, **options)
    components = wider.permutation_test(permutations, seed=rep, n_jobs=1, progress=False).pvalues
    return {
        "split_test: any false term": found[~real].any(),
        "split_test: true terms found": found[real].mean(),
        "permutation_test: any association": components.iloc[0] <= 0.05,
        "permutation_test: a fourth component": components.get("RR4", 1.0) <= 0.05,
    }


def errors(args: Namespace, targets: Targets) -> None:
    rates = {}
    for setting in args.settings:
        task = partial(one_data_set, splits=args.splits, permutations=args.permutations)
        rows = Parallel(args.jobs)(delayed(task)(setting, rep) for rep in range(args.reps))
        rates[setting] = rate = 100 * pd.DataFrame(rows).mean()
        targets.add(f"{setting}: % with a false term", rate.iloc[0], "≤", 7)
        if setting == "signal":
            targets.add("signal: % of true terms found", rate.iloc[1], "≥", 80)
        else:
            targets.add(f"{setting}: % rejected by permutation", rate.iloc[2], "≥", 2)
            targets.add(f"{setting}: % rejected by permutation", rate.iloc[2], "≤", 9)
    table(f"% of {args.reps} data sets, at 0.05", [{"Data": k, **v} for k, v in rates.items()])


def cost(args: Namespace, targets: Targets) -> None:
    call = partial(fit, read_yeast(args.data), 18, rank=4)
    one = min(timeit.repeat(call, number=1, repeat=10))
    boot = timeit.timeit(partial(call().bootstrap, 200, n_jobs=2, progress=False), number=1)
    table("Seconds on yeast", [{"One fit": one, "200 resamples": boot}])
    targets.add("200 resamples / one fit", boot / one, "≤", 130)


def main() -> None:
    parts = {"errors": errors, "cost": cost}
    cli = parser(__doc__, data=True, parts=parts, settings=SETTINGS)
    cli.add_argument("--reps", type=int, default=200, help="data sets of each kind")
    cli.add_argument("--splits", type=int, default=20)
    cli.add_argument("--permutations", type=int, default=39)
    cli.add_argument("--jobs", type=int, default=2, help="processes")
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
