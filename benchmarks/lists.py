"""How much of the accuracy a short list keeps, on real data.

real:     the share of leave-one-out ridge's held-out R², beside glmnet's lasso of the same size;
          and how far `by_size` is from the held-out figures.
discrete: held-out deviance for counts and classes, beside our lasso of the same size.
"""

from argparse import Namespace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.common import Targets, parser, run_parts, table
from benchmarks.data import SHUFFLES, Data, outer_folds, real
from benchmarks.default import Splits, peer_scores, seen
from benchmarks.problems import Problem, deviance, means
from benchmarks.race import Contender
from benchmarks.study import default_fit
from penrrr import Results

SETS = ["yeast", "liver", "tcga", "cookie", "atp1d", "oes10", "brca"]
SHARES = {5: 0.80, 10: 0.83, 20: 0.91}  # the targets, by size
DISCRETE_SIZES = (3, 5)
BRCA_RESPONSES = 150


def splits_of(folder: Path, name: str, shuffles: list[int]) -> Splits:
    data = real(folder, name)
    data = data.responses(np.arange(data.q) < BRCA_RESPONSES)
    return [split for shuffle in shuffles for split in outer_folds(data, shuffle)]


def error(res: Results, train: Data, test: Data) -> float:
    return deviance(test.family, test.Y, res.predict(seen(test, train)).to_numpy())


def null_error(splits: Splits) -> float:
    return float(np.mean([deviance(b.family, b.Y, a.Y.mean(axis=0)) for a, b in splits]))


def glmnet_error(splits: Splits, size: int) -> float:
    trains, tests = ([Problem.of(*data) for data in side] for side in zip(*splits))
    fits = peers.in_r(Contender("glmnet_size", "glmnet", rank=size, in_r=True), trains)
    errors = [deviance(t.family, t.Y, means(t, params)) for t, params in zip(tests, fits)]
    return float(np.mean(errors))


def real_sets(args: Namespace, targets: Targets) -> None:
    rows, gaps = [], []
    for name in args.sets:
        splits = splits_of(args.data, name, args.shuffles)
        null = null_error(splits)
        ridge_rsquared = 1 - peer_scores("ridge", splits).mean() / null
        fits = [default_fit(train.frame, train.q, time=False) for train, _ in splits]
        row: dict[str, object] = {"Data": name, "Ridge's R²": ridge_rsquared}
        for size in SHARES:
            errors = [error(res.at(n_selected=size), *split) for res, split in zip(fits, splits)]
            rsquared = 1 - np.mean(errors) / null
            stated = np.mean([res.by_size.loc[size, "cv_rsquared"] for res in fits])
            gaps.append(stated - rsquared)
            row[f"{size} terms"] = rsquared / ridge_rsquared
            row[f"glmnet, {size}"] = (1 - glmnet_error(splits, size) / null) / ridge_rsquared
            row[f"by_size's excess, {size}"] = stated - rsquared
        rows.append(row)
    mean = {k: float(np.mean([row[k] for row in rows])) for k in rows[0] if k != "Data"}
    table("The share of the ridge's held-out R²", [*rows, {"Data": "Mean"} | mean])
    for size, share in SHARES.items():
        targets.add(f"share kept by {size} terms", mean[f"{size} terms"], "≥", share)
    targets.add("by_size's mean distance from the held-out R²", np.abs(gaps).mean(), "≤", 0.03)


def discrete(args: Namespace, targets: Targets) -> None:
    rows = []
    for name in "emotions", "mite":
        splits = splits_of(args.data, name, args.shuffles)
        errors = []
        for train, test in splits:
            train_options = {"family": train.family, "time": False}
            fits = [
                default_fit(train.frame, train.q, **train_options, penalty=penalty)
                for penalty in ("auto", "lasso")
            ]
            errors.append(
                [[error(res.at(n_selected=k), train, test) for res in fits] for k in DISCRETE_SIZES]
            )
        for size, (ours, lasso) in zip(DISCRETE_SIZES, np.mean(errors, axis=0)):
            scores = {"Short list": ours, "Lasso": lasso, "Null": null_error(splits)}
            rows.append({"Data": name, "Terms": size} | scores)
            targets.add(f"{name}, {size} terms: deviance / the lasso's", ours / lasso, "<", 1)
    table("Held-out deviance of a cell", rows)


def main() -> None:
    parts = {"real": real_sets, "discrete": discrete}
    cli = parser(__doc__, data=True, parts=parts, sets=SETS)
    cli.add_argument("--shuffles", nargs="+", type=int, default=SHUFFLES, help="seeds of the rows")
    with threadpool_limits(1):
        run_parts(cli, parts)


if __name__ == "__main__":
    main()
