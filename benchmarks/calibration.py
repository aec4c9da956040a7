"""How often infer() makes a discovery in pure noise, over crossed settings.

calibration_cells.py has the data. Each cell of a balanced sample gets --reps data sets and a cheap
fixed fit, and some get the default as well. A cell that is over either level by two standard errors
is flagged, and run again on --again new data sets.
"""

import warnings
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

import penrrr
from benchmarks.calibration_cells import DESIGNS, WIDTHS, Cell, draw, sample
from benchmarks.common import Targets, output, parser, table

LEVELS = {"q ≤ 0.1": 0.1, "q ≤ 0.01": 0.01}
#: The tests take from the fit only its dispersions and Huber's scales.
FITS: dict[str, dict[str, Any]] = {
    "fixed": {"rank": 1, "penalty": "lasso", "lam": 1e6},
    "default": {},
}


def least_qvalue(cell: Cell, fit: str, rep: int) -> float:
    """NaN if the data is refused."""
    Y, X, model = draw(cell, rep)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", penrrr.PenrrrWarning)
        try:
            res = penrrr.PenalizedRRR(Y, X, **model).fit(n_jobs=1, progress=False, **FITS[fit])
            return res.infer().terms["qvalue"].min()
        except penrrr.InputError:
            return np.nan


def run(cell: Cell, fit: str, reps: range) -> dict[str, Any]:
    least = np.array([least_qvalue(cell, fit, rep) for rep in reps])
    tested = least[~np.isnan(least)]
    row = cell._asdict() | {"fit": fit, "sets": len(tested), "refused": len(least) - len(tested)}
    excess = []
    for name, level in LEVELS.items():
        row[name] = 100 * np.mean(tested <= level)
        excess.append((row[name] / 100 - level) / np.sqrt(level * (1 - level) / len(tested)))
    return row | {"SEs over": max(excess)}


def run_all(args: Namespace, tasks: list[tuple[Cell, str]], reps: range) -> list[dict[str, Any]]:
    parallel = Parallel(args.jobs, return_as="generator", batch_size=1)
    return list(tqdm(parallel(delayed(run)(*task, reps) for task in tasks), total=len(tasks)))


def main() -> None:
    cli = parser(__doc__, widths=WIDTHS, designs=DESIGNS)
    cli.add_argument("--rounds", type=int, default=1, help="of 140 cells")
    cli.add_argument("--seed", type=int, default=0, help="of the sample of cells")
    cli.add_argument("--reps", type=int, default=100)
    cli.add_argument("--again", type=int, default=1000)
    cli.add_argument("--defaults", type=int, default=7, help="cells that also get the default")
    cli.add_argument("--jobs", type=int, default=2, help="processes")
    args = cli.parse_args()

    cells = sample(args.rounds, args.seed)
    small = [cell for cell in cells if cell.n <= 40]
    tuned = small[:: len(small) // args.defaults][: args.defaults] if args.defaults else []
    tasks = [(cell, "fixed") for cell in cells] + [(cell, "default") for cell in tuned]
    tasks = [task for task in tasks if task[0].width in args.widths]
    tasks = [task for task in tasks if task[0].design in args.designs]
    rows = run_all(args, tasks, range(args.reps))
    flagged = [i for i, row in enumerate(rows) if row["SEs over"] > 2]
    table("Flagged cells, at first", [rows[i] for i in flagged])
    again = run_all(args, [tasks[i] for i in flagged], range(args.reps, args.reps + args.again))
    for i, row in zip(flagged, again):
        rows[i] = row

    found = pd.DataFrame(rows).sort_values(["SEs over", *LEVELS], ascending=False)
    found.to_csv(output("calibration.csv"), index=False)
    table("The worst cells: % of noise sets with a discovery", found.head(10).to_dict("records"))
    totals = found.groupby("fit").agg(
        cells=("sets", "size"), refused=("refused", "sum"), mean=("q ≤ 0.1", "mean")
    )
    table("All cells, and their mean % at q ≤ 0.1", totals.reset_index().to_dict("records"))
    targets = Targets()
    targets.add("the worst cell, in SEs over its level", found["SEs over"].max(), "≤", 3)
    targets.show()


if __name__ == "__main__":
    main()
