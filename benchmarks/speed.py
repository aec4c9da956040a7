"""Cross-validated paths against the peers: time, peak memory and objective gap.

Every contender gets the same standardized data, five folds and 50 λ, one thread, and its default
tolerance. Memory is the peak above the level after imports and a warm-up, the data included.

peers:      yeast, and four simulated shapes with AR(1) predictors.
correlated: our three penalties on the simulated shapes with equicorrelation 0.9.

With --checkout, the lasso of that copy of penrrr races too, and ours must be at least as fast.
"""

from argparse import Namespace
from pathlib import Path

from benchmarks.common import Targets, parser, run_parts
from benchmarks.data import real, simulated
from benchmarks.problems import prepare
from benchmarks.race import (
    ADELIE,
    GLMNET,
    Contender,
    Run,
    add_timing_options,
    compare,
    on_grid,
    seconds,
)

SHAPES = {  # n, p, q, rank
    "yeast": (542, 106, 18, 4),
    "medium": (1_000, 300, 50, 5),
    "wide": (200, 2_000, 20, 3),
    "tall": (20_000, 100, 20, 4),
    "broad": (3_000, 1_000, 10, 3),
}
FULL_RANK_PEERS = ("glmnet", "scikit-learn", "adelie")
PENALTIES = ("penrrr-lasso", "penrrr-scad", "penrrr-hard")


def contenders(q: int, rank: int) -> dict[str, Contender]:
    return {
        "penrrr-lasso": on_grid("lasso", rank),
        "penrrr-2-threads": on_grid("lasso", rank, n_jobs=2),
        "penrrr-scad": on_grid("scad", rank),
        "penrrr-hard": on_grid("hard", rank),
        "rrpack": Contender("rrpack", "rrpack", rank=rank, in_r=True, lead=100),
        "penrrr-full": on_grid("lasso", q, full=True),
        "glmnet": GLMNET,
        "scikit-learn": Contender("scikit_learn", "sklearn", lead=10),
        "adelie": ADELIE,
        "penrrr-full-scad": on_grid("scad", q, full=True),
        "skglm": Contender("skglm", "skglm", "scad"),
    }


def older_contenders(q: int, rank: int, args: Namespace) -> dict[str, Contender]:
    """The checkout's lasso, beside each of ours that is chosen."""
    if not args.checkout:
        return {}
    checkout = str(args.checkout.resolve())
    older = {
        "lasso": on_grid("lasso", rank, checkout=checkout),
        "full": on_grid("lasso", q, full=True, checkout=checkout),
    }
    return {f"checkout-{k}": each for k, each in older.items() if f"penrrr-{k}" in args.contenders}


def judge_penalties(title: str, runs: dict[str, Run], targets: Targets) -> None:
    for penalty, bound in [("SCAD", 2.5), ("HARD", 3)]:
        ratio = seconds(runs, f"penrrr-{penalty.lower()}") / seconds(runs, "penrrr-lasso")
        targets.add(f"{title}: {penalty} / lasso", ratio, "≤", bound)


def peers(args: Namespace, targets: Targets) -> None:
    for name in args.sets:
        n, p, q, rank = SHAPES[name]
        chosen = {k: each for k, each in contenders(q, rank).items() if k in args.contenders}
        chosen |= older_contenders(q, rank, args)
        yeast = name == "yeast"
        problem = prepare(*real(args.data, name)) if yeast else simulated(n, p, q, rank)
        runs = compare(name, problem, chosen, args)
        lasso, full = seconds(runs, "penrrr-lasso"), seconds(runs, "penrrr-full")
        if args.peers:
            peer = seconds(runs, *FULL_RANK_PEERS)
            targets.add(f"{name}: rrpack / lasso", seconds(runs, "rrpack") / lasso, "≥", 100)
            targets.add(f"{name}: fastest other peer / lasso", peer / lasso, "≥", 10)
            targets.add(f"{name}: fastest other peer / full-rank lasso", peer / full, "≥", 2)
        if args.checkout:
            ratio = seconds(runs, "checkout-lasso") / lasso
            targets.add(f"{name}: the checkout's lasso / ours", ratio, "≥", 1)
            ratio = seconds(runs, "checkout-full") / full
            targets.add(f"{name}: the checkout's full-rank lasso / ours", ratio, "≥", 1)
        judge_penalties(name, runs, targets)
        if name == "wide":
            ratio = seconds(runs, "penrrr-full-scad") / full
            targets.add("wide: full-rank SCAD / full-rank lasso", ratio, "<", 3)
        if name in ("medium", "wide"):
            ratio = lasso / seconds(runs, "penrrr-2-threads")
            targets.add(f"{name}: one thread / two", ratio, "≥", 1.5)


def correlated(args: Namespace, targets: Targets) -> None:
    for name in (name for name in args.sets if name != "yeast"):
        n, p, q, rank = SHAPES[name]
        own = {k: contenders(q, rank)[k] for k in PENALTIES if k in args.contenders}
        problem = simulated(n, p, q, rank, rho_x=0.9, correlation="equal")
        title = f"{name}, equicorrelation 0.9"
        judge_penalties(title, compare(title, problem, own, args), targets)


def main() -> None:
    parts = {"peers": peers, "correlated": correlated}
    cli = parser(__doc__, data=True, parts=parts, sets=SHAPES, contenders=contenders(1, 1))
    add_timing_options(cli, "--reps")
    cli.add_argument("--checkout", type=Path, help="another checkout of penrrr, such as a release")
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
