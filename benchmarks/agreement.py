"""Whether two versions of the code give the same answers, over many kinds of call.

Run ``record FILE`` with the one version and ``check FILE`` with the other. Numbers must agree to
1e-8 of the largest in their column, and text exactly.
"""

import pickle
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy import signal, sparse
from statsmodels.genmod import families
from threadpoolctl import threadpool_limits

import penrrr
from benchmarks.common import parser
from benchmarks.data import real, with_holes
from penrrr.datasets import simulate
from penrrr.sklearn import PenalizedRRRegressor

TOLERANCE = 1e-8
ALL = "Y1 + ... + Y6 ~ ."
QUIET = {"n_jobs": 1, "progress": False}
SCAD = {"rank": 2, "penalty": "scad", "cv": 4}
LASSO = {"rank": 2, "penalty": "lasso", "cv": 4}

Calls = dict[str, Callable[[], penrrr.Results]]


def frame(n: int = 150, p: int = 12, **options: Any) -> pd.DataFrame:
    return simulate(n, p, 6, 2, 4, 0.4, seed=3, **options)[0]


def call(data: Any, formula: str = ALL, **options: Any) -> Callable[[], penrrr.Results]:
    return partial(penrrr.fit, formula, data, eval_env={"np": np}, **QUIET, **options)


def least_squares() -> Calls:
    narrow, wide, tall = frame(), frame(60, 400), frame(3_000, 20)
    penalties = ("lasso", "scad", "hard", "mcp", "bridge", "adaptive")
    return {
        **{name: call(narrow, rank=2, penalty=name, cv=4) for name in penalties},
        "default": call(narrow),
        "default, wide": call(wide),
        "default, tall": call(tall),
        "no penalty": call(narrow, rank=2, penalty=None),
        "lasso, wide": call(wide, penalty="lasso", cv=4),
        "elastic net, wide": call(wide, **LASSO, ridge=0.5),
        "scad, tall": call(tall, **SCAD),
        "whiten and shrink": call(narrow, **LASSO, whiten=[False, True], shrink=[0, 0.1]),
        "refit": call(narrow, **LASSO, refit=["ols", "scad"]),
        "responses": call(narrow, **SCAD, select_responses=True),
        "factors": call(narrow, **SCAD, penalty_factor={"X1": 0, "X5": 2}),
        "ridge factors, wide": call(wide, ridge=[1, 10], penalty=None, penalty_factor={"X1": 0}),
        "bic": call(narrow, penalty="scad", select="bic"),
        "gcv": call(narrow, penalty="lasso", select="gcv"),
        "sum, raw": call(narrow, **SCAD, loss="sum", standardize=False, standardize_y=False),
    }


def other_losses() -> Calls:
    counts, binary = frame(family="poisson"), frame(family="binomial")
    rng = np.random.default_rng(0)
    effort, trials = rng.uniform(1, 3, len(counts)), rng.integers(20, 30, len(counts))
    shares = counts.assign(**counts.filter(like="Y").clip(upper=20))
    mixed = frame().assign(Y1=counts["Y1"], Y2=binary["Y2"])
    each = {"Y1": "poisson", "Y2": "binomial", "Y3": "huber"}
    each |= dict.fromkeys(["Y4", "Y5", "Y6"], "gaussian")
    positive = counts.assign(**(counts.filter(like="Y") + 0.5))
    return {
        "poisson, default": call(counts, family="poisson"),
        "poisson, offset": call(counts, **SCAD, family="poisson", offset=np.log(effort)),
        "poisson, no penalty": call(counts, rank=2, penalty=None, family="poisson"),
        "binomial": call(binary, **SCAD, family="binomial"),
        "binomial, wide": call(frame(60, 200, family="binomial"), family="binomial"),
        "binomial, trials": call(shares, **LASSO, family="binomial", trials=trials),
        "negbin": call(frame(family="negbin"), **LASSO, family="negbin"),
        "multinomial": call(frame(family="multinomial"), "Y ~ .", **LASSO, family="multinomial"),
        "huber": call(frame(), **LASSO, family="huber", whiten=True),
        "mixed": call(mixed, **LASSO, family=each, select_responses=[4, 6]),
        "gamma": call(positive, **LASSO, family=families.Gamma(families.links.Log())),
        "gaps in Y": call(with_holes(frame(), "Y", 0.1), **LASSO, missing="observed"),
    }


def rows_and_containers() -> Calls:
    narrow, rng = frame(), np.random.default_rng(1)
    sites = narrow.assign(site=rng.choice([*"abcd"], 150), weight=rng.uniform(0.5, 2, 150))
    terms = "Y1 + ... + Y6 ~ . - X1 + bs(X1, df=4) + X2:site"
    series = frame(300).apply(lambda column: signal.lfilter([1], [1, -0.8], column))
    lags = "Y1 + ... + Y6 ~ lag(X1, range(3)) + X2 + X3"
    lazy = dd.from_pandas(frame(600), 3)
    Y, X = narrow.filter(like="Y").to_numpy(), narrow.filter(like="X").to_numpy()
    thin = sparse.random_array((150, 300), density=0.2, random_state=0, format="csc")
    thin_y = Y + 8 * thin[:, :6].toarray()
    dosages = np.digitize(X, [-0.5, 0.5]).astype(np.int8)
    counts = frame(family="poisson").filter(like="Y")

    def arrays(Y: Any, X: Any, family: str = "gaussian", **options: Any) -> Any:
        return lambda: penrrr.PenalizedRRR(Y, X, family=family).fit(**QUIET, **options)

    return {
        "terms and weights": call(sites, terms, **SCAD, weights="weight"),
        "covariates, groups": call(sites, **LASSO, covariates="site", groups=np.arange(150) // 3),
        "gaps in X": call(with_holes(narrow, "X", 0.03), **SCAD, missing="impute"),
        "series": call(series, **LASSO),
        "lags": call(series, lags, **LASSO, time=True),
        "copies": call(pd.concat([narrow, narrow[:40]], ignore_index=True), **LASSO),
        "dask": call(lazy, **SCAD),
        "dask, default": call(lazy),
        "arrays": arrays(Y, X, **SCAD),
        "int8": arrays(Y, dosages, **LASSO),
        "float32, poisson": arrays(counts, X.astype(np.float32), "poisson", **LASSO),
        "sparse": arrays(thin_y, thin, **LASSO),
        "sparse, default": arrays(thin_y, thin),
        "sparse, tall": arrays(thin_y, thin[:, :15], **SCAD),
        "sparse, binomial": arrays(thin_y > 0, thin, "binomial", **LASSO),
        "scikit-learn": lambda: PenalizedRRRegressor(**SCAD).fit(X, Y).results_,
    }


def real_data(folder: Path) -> Calls:
    options = {
        "yeast": {"rank": 4, "penalty": "scad"},
        "liver": {},
        "wq": {},
        "mite": {"family": "poisson", **LASSO},
    }
    sets = {name: real(folder, name) for name in options}
    return {k: call(data.frame, f"Y1+...+Y{data.q} ~ .", **options[k]) for k, data in sets.items()}


def reopened(res: penrrr.Results, remove_data: bool) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        res.save(Path(folder, "fit"), remove_data)
        again = penrrr.load(Path(folder, "fit"))
    return [again.params, again.cv_curve, again.path, str(again.summary())]


ATTRIBUTES = ["params", "B", "A", "cv_curve", "path", "objective", "llf", "aic", "rsquared"]
ATTRIBUTES += ["variance", "explained", "loadings", "outliers", "dispersion"]
METHODS: dict[str, Callable[[Any], Any]] = {
    "summary": lambda res: str(res.summary()),
    "html": lambda res: res._repr_html_(),
    "infer": lambda res: [res.infer().terms, res.infer().params, res.infer().bse],
    "infer, sets": lambda res: res.infer(correlation=0.35).terms,
    "proxies": lambda res: res.proxies(0.3),
    "resid": lambda res: pd.DataFrame(np.asarray(res.resid)),
    "transform": lambda res: pd.DataFrame(np.asarray(res.transform())),
    "intervals": lambda res: res.get_prediction().summary_frame(),
    "influence": lambda res: res.influence(),
    "ordination": lambda res: [res.ordination().sites, res.ordination().species],
    "at": lambda res: [res.at(n_selected=2).params, res.at(select="cv1se").params],
    "saved": partial(reopened, remove_data=False),
    "saved without rows": partial(reopened, remove_data=True),
}
RESAMPLING: dict[str, Callable[[Any], Any]] = {
    "cross_validate": lambda res: res.cross_validate(3, **QUIET).table,
    "bootstrap": lambda res: res.bootstrap(3, **QUIET).selection_frequency,
    "split_test": lambda res: res.split_test(3, **QUIET).pvalues,
    "permutation": lambda res: str(res.permutation_test(19, **QUIET).summary()),
    "permutation by term": lambda res: res.permutation_test(19, by="term", **QUIET).pvalues,
    "compare": lambda res: penrrr.compare(a=res, b=res.at(select="cv1se")),
}
RESAMPLED = {"scad", "lasso, wide", "binomial", "gaps in Y", "gaps in X", "series", "sparse"}
RESAMPLED |= {"covariates, groups", "terms and weights", "int8", "multinomial", "dask"}


def answers(name: str, res: penrrr.Results) -> Iterator[tuple[str, Any]]:
    """What a fit says. A refusal is an answer too."""
    questions = {each: partial(getattr, res, each) for each in ATTRIBUTES}
    methods = METHODS | RESAMPLING if name in RESAMPLED else METHODS
    questions |= {each: partial(method, res) for each, method in methods.items()}
    for question, ask in questions.items():
        try:
            yield f"{name}: {question}", ask()
        except penrrr.InputError as error:
            yield f"{name}: {question}", str(error)


def difference(old: Any, new: Any) -> float:
    """The largest difference, relative to its column; infinite where labels or text differ."""
    if type(old) is not type(new):
        return np.inf
    if isinstance(old, list):
        return max(map(difference, old, new))
    if isinstance(old, pd.DataFrame):
        if old.index.name == "lam":  # these labels are numbers too
            old, new = old.reset_index(), new.reset_index()
        if not (old.columns.equals(new.columns) and old.index.equals(new.index)):
            return np.inf
        return max((difference(old[name], new[name]) for name in old), default=0.0)
    if isinstance(old, float):
        return difference(pd.Series([old]), pd.Series([new]))
    if not isinstance(old, pd.Series):
        return 0.0 if old == new else np.inf
    if old.equals(new):
        return 0.0
    if not old.index.equals(new.index):
        return np.inf
    if old.dtype != float:  # numbers among text are compared one by one
        return difference(old.tolist(), new.tolist())
    finite = np.isfinite(old)
    if not old[~finite].equals(new[~finite]):
        return np.inf
    gaps = np.abs(old[finite].to_numpy() - new[finite].to_numpy())
    return float(gaps.max() / max(old[finite].abs().max(), 1e-6))


def main() -> None:
    cli = parser(__doc__, data=True)
    cli.add_argument("action", choices=["record", "check"])
    cli.add_argument("file", type=Path)
    cli.add_argument("--only", nargs="+", metavar="CALL")
    args = cli.parse_args()
    warnings.simplefilter("ignore", penrrr.PenrrrWarning)
    calls = least_squares() | other_losses() | rows_and_containers() | real_data(args.data)
    names = args.only or list(calls)
    with threadpool_limits(1):
        found = dict(answer for name in names for answer in answers(name, calls[name]()))
    if args.action == "record":
        args.file.write_bytes(pickle.dumps(found))
        print(f"Recorded {len(found):,} answers of {len(names)} calls.")
        return
    recorded = pickle.loads(args.file.read_bytes())
    gaps = pd.Series({key: difference(recorded[key], answer) for key, answer in found.items()})
    failed = gaps[~(gaps <= TOLERANCE)]
    print(f"{len(gaps):,} answers of {len(names)} calls: {(gaps == 0).sum():,} are identical.")
    print(f"The largest difference is {gaps.max():.2g}, in {gaps.idxmax()}.")
    sys.exit(failed.to_string() if len(failed) else 0)


if __name__ == "__main__":
    main()
