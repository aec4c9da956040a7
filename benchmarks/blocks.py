"""The tests of an X that is read in blocks, beside those of the same X held whole.

The limit between the two is lowered, so that small data takes either route. So that the background
is no richer than it would be on large data, it gets one component for every 50 rows, as at 10,000.
blocks_cells.py has the data. The stock settings are left out if --data lacks the files.
"""

import time
import tracemalloc
import warnings
from argparse import Namespace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import penrrr
from benchmarks import linkage
from benchmarks.blocks_cells import SETTINGS, Study, draw
from benchmarks.common import parser, table
from penrrr.inference import CoefTest, components, sizes

#: The tests take from the fit only its dispersions.
FIT: dict[str, Any] = {"rank": 1, "penalty": "lasso", "lam": 1e6, "progress": False}
ROUTES = {"blocks": 0, "whole": sizes.LARGEST_WHOLE}


def scores(study: Study, found: CoefTest) -> dict[str, float]:
    """Percentages, of one data set."""
    terms = found.terms
    null = terms["pvalue"].iloc[study.first_null :].dropna()
    is_discovery = (terms["qvalue"] <= 0.1).to_numpy()
    null_cells = found.pvalues.to_numpy()[study.first_null :]
    shares = {
        "p < 0.05": np.mean(null < 0.05),
        "p < 0.001": np.mean(null < 0.001),
        "Any at 0.05 / p": np.any(null < 0.05 / len(null)),
        "Share of the discoveries": is_discovery[study.first_null :].sum()
        / max(is_discovery.sum(), 1),
        "Coverage": np.mean(null_cells[~np.isnan(null_cells)] >= 0.05),
        "Causes found": is_discovery[study.causal].mean(),
    }
    return {name: 100 * float(share) for name, share in shares.items()}


def calibrate(setting: str, args: Namespace) -> list[dict[str, Any]]:
    found: dict[str, list[dict[str, float]]] = {route: [] for route in args.routes}
    reps = max(3 * args.reps // 10, 1) if "stock" in setting else args.reps
    for rep in range(reps):
        study = draw(setting, rep, args.data / "real")
        res = penrrr.PenalizedRRR(study.Y, study.X, **study.options).fit(**FIT)
        n_components = len(study.X) // args.rows_a_component
        for route in args.routes:
            with (
                patch.object(sizes, "LARGEST_WHOLE", ROUTES[route]),
                patch.object(components, "MOST_COMPONENTS", n_components),
            ):
                found[route].append(scores(study, res.infer("robust", progress=False)))
    return [
        {"Setting": setting, "Route": route, **pd.DataFrame(rows).mean()}
        for route, rows in found.items()
    ]


def cost(n: int, p: int, kind: str) -> dict[str, Any]:
    """The processor's seconds and the peak of the arrays, on linked genotypes → 10 traits."""
    X, (Y, causal) = linkage.in_memory(n, p)
    options: dict[str, Any] = {"time": False}
    if kind == "gaps":
        Y[np.random.default_rng(0).random(Y.shape) < 0.1] = np.nan
        options["missing"] = "observed"
    if kind == "binomial":
        Y, options["family"] = 1.0 * (Y > 1), "binomial"
    res = penrrr.PenalizedRRR(Y, X, **options).fit(**FIT)
    tracemalloc.start()
    start = time.process_time()
    is_discovery = (res.infer().terms["qvalue"] <= 0.1).to_numpy()
    seconds = time.process_time() - start
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    regions = np.unique(np.flatnonzero(is_discovery) // linkage.REGION)
    is_true = np.isin(regions, causal // linkage.REGION)
    return {
        "Data": f"{n:,} × {p:,}, {kind}",
        "Seconds": seconds,
        "MB": peak / 1e6,
        "Discoveries": is_discovery.sum(),
        "Causal variants": is_discovery[causal].sum(),
        "Causal regions": is_true.sum(),
        "Other regions": (~is_true).sum(),
    }


def main() -> None:
    kinds = ["complete", "gaps", "binomial"]
    cli = parser(
        __doc__, True, parts=["level", "cost"], settings=SETTINGS, routes=ROUTES, kinds=kinds
    )
    cli.add_argument("--reps", type=int, default=40, help="the stock settings get 30%% of them")
    cli.add_argument("--rows-a-component", type=int, default=50)
    cli.add_argument("--shape", type=int, nargs=2, default=[10_000, 30_000], help="for the cost")
    args = cli.parse_args()
    warnings.simplefilter("ignore", penrrr.PenrrrWarning)
    if "level" in args.parts:
        has_stock = (args.data / "real" / "stock.bed").exists()
        settings = [each for each in args.settings if has_stock or "stock" not in each]
        rows = [row for setting in settings for row in calibrate(setting, args)]
        table("Null variants rejected, and causal ones found at q ≤ 0.1, in percent", rows)
    if "cost" in args.parts:
        table("infer()", [cost(*args.shape, kind) for kind in args.kinds])


if __name__ == "__main__":
    main()
