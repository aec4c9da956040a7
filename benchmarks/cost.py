"""The time of the call with no options, beside a cross-validated ridge's.

squares:   against himalaya's five-fold ridge, with the held-out error of both.
discrete:  against one five-fold cv.glmnet per response, which runs on a few and is scaled up.
responses: what summary(), cv_rsquared and get_prediction() cost with 20,000 responses.
"""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import Targets, parser, run_parts, table
from benchmarks.data import real, with_signal
from benchmarks.problems import Problem, deviance, means
from benchmarks.race import GLMNET_EACH, HIMALAYA, Run, add_timing_options, call, race, timed
from penrrr import PenalizedRRR, Results

LARGEST = (2000, 1000, 5000, "dense")
SQUARES = [
    (100, 50, 20_000, "dense"),
    LARGEST,
    (60, 40, 100_000, "few"),
    (600, 580, 200, "weak"),
    (700, 720, 40, "sparse"),
    (1500, 300, 800, "uneven"),
    (20_000, 200, 30, "sparse"),
    (900, 8000, 25, "sparse"),
    (400, 40_000, 12, "weak"),
]
DISCRETE = [
    (*shape, kind, family)
    for shape in [(1000, 1000, 10), (100, 30, 500)]
    for kind, family in [("dense", "binomial"), ("sparse", "poisson")]
]
GLMNET_RESPONSES = 0.1  # the share of them that it fits, though at least three
SLOW_ENOUGH = 0.1  # seconds, of the peer, from which the target holds

METHODS: dict[str, Callable[[Results], object]] = {
    "summary()": lambda res: str(res.summary()),
    "cv_rsquared": lambda res: res.cv_rsquared,
    "get_prediction()": lambda res: res.get_prediction(),
}


def held_out(test: Problem | None, run: Run, q: int | None = None) -> float:
    """The deviance of a cell, in the first q responses."""
    if test is None or run.failure:
        return np.nan
    return deviance(test.family, test.Y[:, :q], means(test, run.answer)[:, :q])


def problems(args: Namespace) -> Iterator[tuple[str, Problem, Problem | None]]:
    brca = Problem.of(*real(args.data, "brca"))
    yield "brca", brca, None
    for shape in SQUARES:
        yield shape[-1], *with_signal(*shape)


def squares(args: Namespace, targets: Targets) -> None:
    rows = []
    for kind, train, test in problems(args):
        runs = race(train, {"penrrr": call(), "himalaya": HIMALAYA}, args)
        ours, theirs = runs.values()
        ratio = ours.seconds / theirs.seconds
        rows.append(
            {"Shape": train.title, "Signal": kind}
            | {name: run.failure or run.seconds for name, run in runs.items()}
            | {"Ratio": ratio, "Our peak MB": ours.megabytes}
            | {"Error / its error": held_out(test, ours) / held_out(test, theirs)}
        )
        if theirs.seconds > SLOW_ENOUGH:
            bound = 0.5 if (*train.X.shape, train.q, kind) == LARGEST else 10
            targets.add(f"{train.title}: penrrr / himalaya", ratio, "≤", bound)
    table("Seconds with no options", rows)


def discrete(args: Namespace, targets: Targets) -> None:
    rows = []
    for shape in DISCRETE:
        train, test = with_signal(*shape)
        q = max(round(GLMNET_RESPONSES * train.q), 3)
        ours = timed(train, call(), args)
        theirs = timed(train.corner(q=q), GLMNET_EACH, args, ours.seconds)
        seconds = theirs.seconds * train.q / q
        rows.append(
            {"Shape": train.title, "Family": train.family, "Signal": shape[3]}
            | {"penrrr": ours.seconds, "cv.glmnet": seconds, "Ratio": seconds / ours.seconds}
            | {"Deviance / its": held_out(test, ours, q) / held_out(test, theirs, q)}
        )
        name = f"{train.title}, {train.family}: cv.glmnet / penrrr"
        targets.add(name, seconds / ours.seconds, "≥", 5)
    table("Seconds for counts and classes", rows)


def responses(args: Namespace, targets: Targets) -> None:
    rows = []
    for shape in (100, 50, 20_000, "dense"), (300, 400, 20_000, "few"):
        train, _ = with_signal(*shape)
        model = PenalizedRRR(train.Y, train.X)
        for method in METHODS.values():  # which loads the compiled code
            method(PenalizedRRR(train.Y[:, :5], train.X).fit(n_jobs=1))
        start = time.perf_counter()
        res = model.fit(n_jobs=1, progress=False)
        seconds = {"fit": time.perf_counter() - start}
        for name, method in METHODS.items():
            fresh = Results(res.record)  # with nothing cached
            start = time.perf_counter()
            method(fresh)
            seconds[name] = time.perf_counter() - start
            targets.add(f"{train.title}: {name} / fit", seconds[name] / seconds["fit"], "<", 1)
        rows.append({"Shape": train.title} | seconds)
    table("Seconds with many responses", rows)


def main() -> None:
    parts = {part.__name__: part for part in (squares, discrete, responses)}
    cli = parser(__doc__, data=True, parts=parts)
    add_timing_options(cli)
    with threadpool_limits(1):
        run_parts(cli, parts)


if __name__ == "__main__":
    main()
