"""Selecting responses, resisting outliers and imputing predictors, on simulated data.

select: 10 of 200 responses and 10 of 500 terms are active at n = 100; beside rrpack's sofar.
huber:  5% of the cells of Y are shifted by 10 to 20 SD, up or down; beside rrpack's r4.
impute: 3% of the cells of 200 × 5,000 genotypes are missing.

Every fit is told the true rank, 3, and otherwise has its defaults. Errors are means over --reps
data sets; times are of the first one, each contender in its own process. r4's time covers all ten
ranks, since it cannot be told to fit fewer.
"""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.common import Targets, parser, run_parts, table
from benchmarks.data import Data, labelled, with_holes
from benchmarks.problems import Problem
from benchmarks.race import Contender, add_timing_options, call, timed
from benchmarks.study import RANK, default_fit
from penrrr.datasets import simulate

ACTIVE = 10
SOFAR = Contender("sofar", "rrpack", rank=RANK, in_r=True, lead=30)
R4 = Contender("r4", "rrpack", rank=RANK, in_r=True)
Draws = list[tuple[Data, np.ndarray]]  # data sets, each with its true coefficients


def options(args: Namespace, **others: Any) -> dict[str, Any]:
    return {"rank": RANK, "penalty": args.penalty} | others


def our_coefs(draws: Draws, **settings: Any) -> list[np.ndarray]:
    return [default_fit(data.frame, data.q, **settings).coef.to_numpy() for data, _ in draws]


def peer_coefs(peer: Contender, draws: Draws) -> list[np.ndarray]:
    answers = peers.in_r(peer, [Problem.of(*data) for data, _ in draws])
    return [answer.reshape(-1, data.q)[1:] for answer, (data, _) in zip(answers, draws)]


def error(coefs: list[np.ndarray], draws: Draws) -> float:
    return float(np.mean([np.sum((coef - truth) ** 2) for coef, (_, truth) in zip(coefs, draws)]))


def few_responses(seed: int, q: int = 200) -> tuple[Data, np.ndarray]:
    """The paper's model for the active responses, and its noise alone for the rest. Centred."""
    rng = np.random.default_rng(seed)
    frame, truth = simulate(100, 500, ACTIVE, RANK, p0=10, sigma2=3, seed=rng)
    noise = rng.normal(scale=np.sqrt(3), size=(len(frame), q - ACTIVE))
    block = np.hstack([frame.iloc[:, :ACTIVE], noise, frame.iloc[:, ACTIVE:]])
    coef = np.pad(truth.coef, [(0, 0), (0, q - ACTIVE)])
    return labelled(pd.DataFrame(block - block.mean(axis=0)), q), coef


def selection(coefs: list[np.ndarray], draws: Draws) -> dict[str, float]:
    kept = np.array([coef.any(axis=0) for coef in coefs])
    false = kept[:, ACTIVE:].sum(axis=1) / np.maximum(kept.sum(axis=1), 1)
    scores = {
        "Error": error(coefs, draws),
        "% of active kept": 100 * kept[:, :ACTIVE].mean(),
        "% false among kept": 100 * false.mean(),
        "Terms": np.mean([coef.any(axis=1).sum() for coef in coefs]),
    }
    return dict.fromkeys(scores, np.nan) if np.isnan(scores["Error"]) else scores


def select(args: Namespace, targets: Targets) -> None:
    draws = [few_responses(seed) for seed in range(args.reps)]
    problem, rows = Problem.of(*draws[0][0]), {}
    for name, more in [("select_responses", {"select_responses": True}), ("all responses", {})]:
        settings = options(args, **more)
        seconds = timed(problem, call(**settings), args).seconds
        rows[name] = selection(our_coefs(draws, **settings), draws) | {"Seconds": seconds}
    ours = rows["select_responses"]
    targets.add("% of the active responses kept", ours["% of active kept"], "≥", 90)
    targets.add("% false among the responses kept", ours["% false among kept"], "≤", 10)
    ratio = ours["Error"] / rows["all responses"]["Error"]
    targets.add("error / that without select_responses", ratio, "≤", 0.5)
    if args.peers:
        seconds = timed(problem, SOFAR, args, ours["Seconds"]).seconds
        rows["sofar"] = selection(peer_coefs(SOFAR, draws), draws) | {"Seconds": seconds}
        targets.add("error / sofar's", ours["Error"] / rows["sofar"]["Error"], "≤", 1)
        targets.add("time: sofar / penrrr", seconds / ours["Seconds"], "≥", 30)
    title = f"Selecting responses: {problem.title}, mean of {args.reps}"
    table(title, [{"Method": name} | row for name, row in rows.items()])


def shifted(seed: int, share: float) -> tuple[Data, np.ndarray]:
    """The paper's case 1. A shift is in units of its response's clean SD."""
    rng = np.random.default_rng(seed)
    frame, truth = simulate(seed=rng)
    Y = frame[truth.coef.columns]
    shifts = rng.choice([-1, 1], Y.shape) * rng.uniform(10, 20, Y.shape) * Y.std().to_numpy()
    frame = frame.assign(**(Y + shifts * (rng.random(Y.shape) < share)))
    return Data(frame, Y.shape[1]), truth.coef.to_numpy()


def huber(args: Namespace, targets: Targets) -> None:
    clean, dirty = ([shifted(seed, share) for seed in range(args.reps)] for share in (0, 0.05))
    methods = {
        "Huber": options(args, family="huber"),
        "Least squares": options(args),
        "Huber, no penalty (as r4)": options(args, family="huber", penalty=None),
    }
    rows = {}
    for name, settings in methods.items():
        family = settings.pop("family", "gaussian")
        problem = Problem.of(*dirty[0][0]._replace(family=family))
        rows[name] = {
            "Clean": error(our_coefs(clean, family=family, **settings), clean),
            "Shifted": error(our_coefs(dirty, family=family, **settings), dirty),
            "Seconds": timed(problem, call(**settings), args).seconds,
        }
    if args.peers:
        rows["r4"] = {
            "Clean": error(peer_coefs(R4, clean), clean),
            "Shifted": error(peer_coefs(R4, dirty), dirty),
            "Seconds": timed(problem, R4, args).seconds,
        }
    title = f"Squared coefficient error with outliers: {problem.title}, mean of {args.reps}"
    table(title, [{"Method": name} | row for name, row in rows.items()])
    robust, plain = rows["Huber"], rows["Least squares"]
    ratio = robust["Shifted"] / plain["Clean"]
    targets.add("Huber's error, shifted / least squares', clean", ratio, "≤", 1.5)
    targets.add("least squares' error, shifted / clean", plain["Shifted"] / plain["Clean"], "≥", 3)
    targets.add("clean: Huber's error / least squares'", robust["Clean"] / plain["Clean"], "≤", 1.1)


def genotypes(seed: int, n: int, p: int = 5_000, q: int = 10) -> pd.DataFrame:
    """Allele counts in which neighbours are linked. Ten markers explain half of Y's variance."""
    rng = np.random.default_rng(seed)
    cut = norm.ppf(rng.uniform(0.05, 0.5, p))  # the rarer allele's frequency
    latent = simulate(2 * n, p, 1, rho_x=0.7, correlation="ar1", seed=rng)[0].to_numpy()[:, 1:]
    X = (latent < cut).reshape(2, n, p).sum(axis=0)
    causal = X[:, rng.choice(p, 10, replace=False)]
    signal = causal / causal.std(axis=0) @ rng.normal(size=(10, RANK)) @ rng.normal(size=(RANK, q))
    Y = signal + rng.normal(size=(n, q)) * np.sqrt(signal.var(axis=0).mean())
    return labelled(pd.DataFrame(np.hstack([Y, X])), q).frame


def impute(args: Namespace, targets: Targets) -> None:
    n, q, errors = 200, 10, []
    for seed in range(args.reps):
        complete = genotypes(seed, n + 500, q=q)
        holed = with_holes(complete, "X", 0.03, seed)
        plain = default_fit(complete[:n], q, **options(args))
        filled = default_fit(holed[:n], q, **options(args, missing="impute"))
        pairs = [(plain, complete), (filled, complete), (filled, holed)]
        Y = complete.to_numpy()[n:, :q]
        errors.append([np.mean((Y - res.predict(new[n:]).to_numpy()) ** 2) for res, new in pairs])
    names = ["Complete", "Gaps in the training rows", "Gaps in the test rows too"]
    row = dict(zip(names, np.mean(errors, axis=0)))
    table(f"Held-out error on genotypes, mean of {args.reps}", [row], digits=4)
    for name in names[1:]:
        targets.add(f"{name.lower()}: error / complete", row[name] / row["Complete"], "≤", 1.05)


def main() -> None:
    parts = {"select": select, "huber": huber, "impute": impute}
    cli = parser(__doc__, parts=parts)
    cli.add_argument("--reps", type=int, default=5, help="data sets for each part")
    cli.add_argument("--penalty", default="auto", help="the penalty of our fits")
    add_timing_options(cli)
    with threadpool_limits(1):
        run_parts(cli, parts)


if __name__ == "__main__":
    main()
