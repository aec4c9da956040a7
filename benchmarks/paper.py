"""Jung and Park's simulations and yeast analysis, with our figures beside theirs.

study: the twelve cases, with σ² = 3. Boxplots and each fit's scores go to benchmarks/output.
yeast: the test error at rank 4 over random half splits, each used both ways.
rank:  how often the one-SE rule finds the true rank, and finds nothing in pure noise.
cost:  the time that choosing the rank or the penalty takes on yeast, on one thread.
"""

import timeit
from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from benchmarks.common import Targets, parser, read_yeast, run_parts, table
from benchmarks.study import CASES, METHODS, RANK, draw, fit, study

TABLE_13 = {"lasso": 0.187, "hard": 0.192, "scad": 0.188}
YEAST_TARGETS = {"lasso": 0.189, "scad-sum": 0.190, "hard-sum": 0.193}


def both_ways(frame: pd.DataFrame, seed: int, method: str) -> np.ndarray:
    """The squared test error per cell and the number selected, averaged over the two halves."""
    order = np.random.default_rng(seed).permutation(len(frame))
    halves = [frame.iloc[rows] for rows in np.array_split(order, 2)]
    scores = []
    for train, test in (halves, halves[::-1]):
        res = fit(train, 18, rank=4, **METHODS[method])
        residuals = test.iloc[:, :18].to_numpy() - res.predict(test).to_numpy()
        scores.append([np.mean(residuals**2), len(res.selected)])
    return np.mean(scores, axis=0)


def yeast(args: Namespace, targets: Targets) -> None:
    frame, rows = read_yeast(args.data), []
    for method in args.methods:
        jobs = (delayed(both_ways)(frame, seed, method) for seed in range(args.splits))
        scores = pd.DataFrame(Parallel(args.jobs)(jobs), columns=["error", "selected"])
        rows.append(
            {
                "Method": method,
                "Test error": scores["error"].mean(),
                "SE over splits": f"{scores['error'].sem():.5f}",
                "Paper": TABLE_13.get(method.removesuffix("-sum"), np.nan),
                "Selected": scores["selected"].mean(),
            }
        )
        if method in YEAST_TARGETS:
            bound = YEAST_TARGETS[method]
            targets.add(f"yeast: test error of {method}", scores["error"].mean(), "≤", bound)
    table(f"Yeast, rank 4, {args.splits} splits used both ways", rows, digits=4)


def recovered(rep: int) -> tuple[bool, bool]:
    signal, noise = (fit(draw(1, rep, p0=p0)[0], 10, select="cv1se") for p0 in (10, 0))
    return signal.rank == RANK, len(noise.selected) == 0


def rank(args: Namespace, targets: Targets) -> None:
    jobs = (delayed(recovered)(rep) for rep in range(args.reps))
    found, empty = 100 * np.mean(Parallel(args.jobs)(jobs), axis=0)
    targets.add(f"% of {args.reps} data sets of case 1 with the true rank found", found, "≥", 93)
    targets.add(f"% of {args.reps} data sets of noise with nothing selected", empty, "≥", 95)


def cost(args: Namespace, targets: Targets) -> None:
    call = partial(fit, read_yeast(args.data), 18)
    calls = {
        "rank=4": partial(call, rank=4),
        "rank=None": call,
        'rank=4, penalty="auto"': partial(call, rank=4, penalty="auto"),
    }
    with threadpool_limits(1):
        best = {name: min(timeit.repeat(each, number=1, repeat=5)) for name, each in calls.items()}
    table("Seconds on yeast", [best])
    for name in list(best)[1:]:
        targets.add(f"yeast: time of {name} / rank=4", best[name] / best["rank=4"], "≤", 6)


def main() -> None:
    parts = {"study": study, "yeast": yeast, "rank": rank, "cost": cost}
    cli = parser(__doc__, data=True, parts=parts, cases=CASES, methods=METHODS)
    cli.add_argument("--reps", type=int, default=100, help="data sets for each case")
    cli.add_argument("--splits", type=int, default=50, help="half splits of yeast")
    cli.add_argument("--jobs", type=int, default=2, help="processes")
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
