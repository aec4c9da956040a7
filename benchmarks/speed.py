"""Cross-validated paths against the peers: time, peak memory and objective gap.

Every contender gets the same standardized data, five folds and 50 λ, one thread, and its default
tolerance. Memory is the peak above the level after imports and a warm-up, the data included.
"""

from benchmarks.common import Targets, parser, read_yeast
from benchmarks.problems import prepare, simulated
from benchmarks.race import ADELIE, GLMNET, Contender, add_timing_options, compare, ours, seconds

SHAPES = {  # n, p, q, rank
    "yeast": (542, 106, 18, 4),
    "medium": (1_000, 300, 50, 5),
    "wide": (200, 2_000, 20, 3),
    "tall": (20_000, 100, 20, 4),
}
FULL_RANK_PEERS = ("glmnet", "scikit-learn", "adelie")
PENALTIES = ("penrrr-lasso", "penrrr-scad", "penrrr-hard")


def contenders(q: int, rank: int) -> dict[str, Contender]:
    return {
        "penrrr-lasso": ours("lasso", rank),
        "penrrr-2-threads": ours("lasso", rank, n_jobs=2),
        "penrrr-scad": ours("scad", rank),
        "penrrr-hard": ours("hard", rank),
        "rrpack": Contender("rrpack", "rrpack", rank=rank, in_r=True),
        "penrrr-full": ours("lasso", q, full=True),
        "glmnet": GLMNET,
        "scikit-learn": Contender("scikit_learn", "sklearn"),
        "adelie": ADELIE,
        "penrrr-full-scad": ours("scad", q, full=True),
        "skglm": Contender("skglm", "skglm", "scad"),
    }


def main() -> None:
    cli = parser(
        __doc__, data=True, rows=SHAPES, contenders=contenders(1, 1), parts=["peers", "correlated"]
    )
    add_timing_options(cli)
    args = cli.parse_args()
    targets = Targets()
    for name in args.rows:
        n, p, q, rank = SHAPES[name]
        chosen = {k: each for k, each in contenders(q, rank).items() if k in args.contenders}
        races = {}
        if "peers" in args.parts:
            real = name == "yeast"
            problem = prepare(read_yeast(args.data), q) if real else simulated(n, p, q, rank)
            runs = races[name] = compare(name, problem, chosen, args)
            lasso, peer = seconds(runs, "penrrr-lasso"), seconds(runs, *FULL_RANK_PEERS)
            full, two = seconds(runs, "penrrr-full"), seconds(runs, "penrrr-2-threads")
            targets.add(f"{name}: rrpack / lasso", seconds(runs, "rrpack") / lasso, "≥", 30)
            targets.add(f"{name}: fastest other peer / lasso", peer / lasso, "≥", 5)
            targets.add(f"{name}: fastest other peer / full-rank lasso", peer / full, "≥", 2)
            if name in ("medium", "wide"):
                targets.add(f"{name}: one thread / two", lasso / two, "≥", 1.5)
        if "correlated" in args.parts and name != "yeast":
            problem = simulated(n, p, q, rank, rho_x=0.9, correlation="equal")
            title = f"{name}, equicorrelation 0.9"
            own = {k: each for k, each in chosen.items() if k in PENALTIES}
            races[title] = compare(title, problem, own, args)
        for title, runs in races.items():
            for penalty in ("SCAD", "HARD"):
                ratio = seconds(runs, f"penrrr-{penalty.lower()}") / seconds(runs, "penrrr-lasso")
                targets.add(f"{title}: {penalty} / lasso", ratio, "≤", 3)
    targets.show()


if __name__ == "__main__":
    main()
