"""Every public feature's time on one thread, through a formula and through arrays.

The shapes and correlations are not those of the other benchmarks. Fits use the default grid.
"""

import io
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib import pyplot
from threadpoolctl import threadpool_limits

import penrrr
from benchmarks.common import formula, output, parser, table
from penrrr.datasets import simulate
from penrrr.sklearn import PenalizedRRRegressor

SHAPES = {
    "small": {"n": 120, "p": 25, "q": 6, "rho_x": 0.6},
    "long": {"n": 8_000, "p": 150, "q": 12, "rho_x": 0.8, "correlation": "ar1"},
    "wide": {"n": 300, "p": 6_000, "q": 30, "rho_x": 0.2},
}
RUN = {"rank": 3, "n_jobs": 1, "progress": False}
FITS: dict[str, dict[str, Any]] = {
    **{name: {"penalty": name} for name in ("lasso", "scad", "hard", "mcp", "bridge", "adaptive")},
    "auto": {"penalty": "auto"},
    "ridge alone": {"penalty": None, "ridge": [0.01, 0.1, 1]},
    "rank=None": {"rank": None},
    "refit=scad": {"penalty": "hard", "refit": "scad"},
    "refit=ols": {"penalty": "lasso", "refit": "ols"},
    **{name: {"select": name} for name in ("bic", "gcv")},
    "penalty_factor": {"penalty_factor": {"X1": 0}},
}
Calls = Iterator[tuple[str, Callable[[], Any]]]


def draw_plot(method: Callable[[], Any]) -> None:
    method()
    pyplot.savefig(io.BytesIO(), format="png")
    pyplot.close("all")


def calls(shape: dict[str, Any]) -> Calls:
    frame, q, n = simulate(**shape, snr=1)[0], shape["q"], shape["n"]
    rng, Y, X = np.random.default_rng(0), frame.to_numpy()[:, :q], frame.to_numpy()[:, q:]
    fit = partial(penrrr.fit, formula(q), frame, **RUN)
    for name, options in FITS.items():
        yield name, partial(fit, **options)
    yield "scad, arrays", lambda: penrrr.PenalizedRRR(Y, X).fit(**RUN)
    yield "scad, scikit-learn", lambda: PenalizedRRRegressor(3).fit(X, Y)
    sites = frame.assign(site=rng.choice([*"abcdefgh"], n))
    yield (
        "factor and spline",
        partial(penrrr.fit, f"{formula(q)} - X1 + bs(X1, df=5)", sites, **RUN),
    )
    yield "covariates", partial(fit, covariates="X20 + X21")
    yield "weights, groups", partial(fit, weights=rng.uniform(0.5, 2, n), groups=np.arange(n) // 4)
    holes = np.where(rng.random(Y.shape) < 0.2, np.nan, Y)
    yield (
        "missing cells, arrays",
        lambda: penrrr.PenalizedRRR(holes, X, missing="observed").fit(**RUN),
    )
    for family in "binomial", "poisson", "negbin", "multinomial":
        data = simulate(**shape, family=family)[0]
        model = "Y ~ ." if family == "multinomial" else formula(q)
        yield family, partial(penrrr.fit, model, data, family=family, **RUN)

    res, file = fit(), output("features.penrrr")
    yield "predict", partial(res.predict, frame)
    yield "predict, array", partial(penrrr.PenalizedRRR(Y, X).fit(**RUN).predict, X)
    yield "summary", lambda: str(res.summary())
    yield "at(n_selected=5)", partial(res.at, n_selected=5)
    yield "save and load", lambda: (res.save(file), penrrr.load(file))
    for name in "cv", "path", "coef", "biplot", "diagnostics":
        yield f"plot_{name}", partial(draw_plot, getattr(res, f"plot_{name}"))
    for name in "bootstrap", "split_test", "permutation_test":
        yield f"{name}(10)", partial(getattr(res, name), 10, n_jobs=1, progress=False)


def seconds(call: Callable[[], Any]) -> float:
    """The best of up to three runs, or of one if it is slow."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    cli = parser(__doc__, shapes=SHAPES)
    cli.add_argument("--only", nargs="+", help="the rows to run")
    args = cli.parse_args()
    pyplot.switch_backend("agg")
    warnings.simplefilter("ignore", penrrr.DataWarning)
    rows: dict[str, dict[str, Any]] = {}
    with threadpool_limits(1):
        for shape in (SHAPES[name] for name in args.shapes):
            for name, call in calls(shape):
                if not args.only or name in args.only:
                    column = "{n:,} × {p:,} → {q}".format(**shape)
                    rows.setdefault(name, {"Feature": name})[column] = seconds(call)
    table("Seconds", rows.values(), digits=2)


if __name__ == "__main__":
    main()
