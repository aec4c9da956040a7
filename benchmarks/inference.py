"""The error rates, power and cost of inference. inference_settings.py has the data.

terms:        infer()'s coverage, false discoveries and power, beside split_test and OLS.
permutations: the level of each permutation test.
power:        theirs against one strong pair.
vegan:        each term's F beside vegan's.
predictions:  the coverage of prediction intervals on the real data.
classical:    unpenalized fits beside statsmodels.
cost:         infer() and the bootstrap against one cross-validated fit.

Tuning is most of the work. So the default call is made on the first --pilots data sets of each
setting, and the others take those winners in turn. split_test needs a sparse fit, and gets SCAD at
rank 3, with λ cross-validated once.
"""

import timeit
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from joblib import Parallel, delayed
from scipy import stats

import penrrr
from benchmarks.common import Targets, parser, run_parts, table
from benchmarks.inference_settings import NULLS, SETTINGS, draw, mite, null, real
from penrrr.datasets import simulate

QUIET: dict[str, Any] = {"n_jobs": 1, "progress": False}
SCAD: dict[str, Any] = {"rank": 3, "penalty": "scad"}
CHOSEN = "rank", "penalty", "lam", "ridge", "whiten", "shrink"
REAL = ["yeast", "wq", "tcga", "liver", "atp1d", "cookie", "oes10", "andro"]
FDR = 0.1
VEGAN_F = [4.7999, 11.5702, 1.7874]  # vegan 2.6-4, anova(rda(...), by = "margin")


def fit(Y: Any, X: Any, model: dict[str, Any], **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", penrrr.PenrrrWarning)
        return penrrr.PenalizedRRR(Y, X, **model).fit(**QUIET, **options)


def winner(res: Any) -> dict[str, Any]:
    """The options that give this fit without tuning."""
    options = {name: getattr(res, name) for name in CHOSEN}
    kept = len(res.selected_responses)
    return options | {"select_responses": kept if 0 < kept < res.coef.shape[1] else False}


def repeat(args: Namespace, task: Callable[[int], dict[str, float]]) -> pd.DataFrame:
    return pd.DataFrame(Parallel(args.jobs)(map(delayed(task), range(args.reps))), dtype=float)


def holds(targets: Targets, name: str, rates: pd.Series, nominal: float) -> None:
    """A rate holds unless it is above its nominal value by three Monte Carlo SEs."""
    targets.add(name, 100 * rates.mean(), "≤", 100 * (nominal + 3 * rates.sem()))


def by_ols(Y: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The terms at q ≤ FDR in each response's own least squares, in two ways.

    The first combines a term's p-values by Simes' rule, and so controls the rate among terms. The
    second takes any term with a pair at q ≤ FDR among all pairs, and does not.
    """
    D = sm.add_constant(X)
    coef, squares = np.linalg.lstsq(D, Y)[:2]
    freedom = len(D) - D.shape[1]
    t = coef / np.sqrt(np.outer(np.diag(np.linalg.inv(D.T @ D)), squares / freedom))
    pvalues = 2 * stats.t.sf(np.abs(t[1:]), freedom)
    adjust = stats.false_discovery_control
    pairs = adjust(pvalues, axis=None).reshape(pvalues.shape)
    return adjust(adjust(pvalues, axis=1).min(axis=1)) <= FDR, pairs.min(axis=1) <= FDR


def false_share(clear: np.ndarray, true: np.ndarray) -> float:
    return (clear & ~true).sum() / max(clear.sum(), 1)


def coverage(found: Any, coef: np.ndarray, alpha: float) -> np.ndarray:
    """The share of each term's coefficients that lie in their intervals."""
    bounds = found.conf_int(alpha)
    return ((bounds["lower"] <= coef) & (coef <= bounds["upper"])).mean(axis=1).to_numpy()


def one_fit(
    args: Namespace, setting: str, winners: list[dict[str, Any]], lam: float, rep: int
) -> dict[str, float]:
    Y, X, coef, model = draw(setting, rep, args.data)
    res = fit(Y, X, model, **winners[rep % len(winners)])
    found, true, kept = res.infer(), coef.any(axis=1), res.importance.to_numpy() > 0
    covered, clear = coverage(found, coef, 0.05), found.terms["qvalue"].to_numpy() <= FDR
    row = {"FDR": false_share(clear, true)}
    for name, terms in {"True": true, "Null": ~true, "Selected": kept, "Dropped": ~kept}.items():
        row[name], row[f"{name} terms"] = covered[terms].sum(), terms.sum()
    if 0 < kept.mean() < 0.5:  # a sparse fit; the wider level is Benjamini and Yekutieli's
        row["Few terms"], row["Few"] = kept.sum(), covered[kept].sum()
        row["Widened terms"] = kept.sum()
        row["Widened"] = coverage(found, coef, 0.05 * kept.mean())[kept].sum()
    if true.any():
        row["Found"] = clear[true].mean()
        if not model and X.shape[1] + 1 < len(X):  # OLS knows no families or groups
            by_term, by_pair = by_ols(np.asarray(Y), X)
            row["By OLS"], row["By its pairs"] = by_term[true].mean(), by_pair[true].mean()
            row["Their FDR"] = false_share(by_pair, true)
        if "family" not in model and rep < args.split_reps:
            res = fit(Y, X, model, lam=lam, **SCAD)
            split = res.split_test(args.splits, seed=rep, **QUIET).pvalues.to_numpy() <= FDR
            row["By split_test"], row["Found there"] = split[true].mean(), row["Found"]
    return row


def terms(args: Namespace, targets: Targets) -> None:
    rows = []
    for setting in args.settings:
        pilots = [draw(setting, rep, args.data) for rep in range(args.pilots)]
        asked = {"select_responses": setting == "select_responses"}
        winners = [winner(fit(Y, X, model, **asked)) for Y, X, _, model in pilots]
        Y, X, _, model = pilots[0]
        lam = np.nan if "family" in model else fit(Y, X, model, **SCAD).lam
        runs = repeat(args, partial(one_fit, args, setting, winners, lam))
        total, mean, row = runs.sum(), 100 * runs.mean(), {"Setting": setting}
        for name in "True", "Null", "Selected", "Dropped", "Few", "Widened":
            row[name] = 100 * total.get(name, 0) / (total.get(f"{name} terms") or np.nan)
            if name in ("True", "Null") and total[f"{name} terms"]:
                label = f"{setting}: {name.lower()} coefficients covered, distance from 95.5%"
                targets.add(label, abs(row[name] - 95.5), "≤", 2.5)
        holds(targets, f"{setting}: % of discoveries false", runs["FDR"], FDR)
        for ours, theirs in ("Found", "By OLS"), ("Found there", "By split_test"):
            if theirs in mean:
                targets.add(f"{setting}: % found, against {theirs}", mean[ours], "≥", mean[theirs])
        columns = ["FDR", "Found", "By OLS", "By its pairs", "Their FDR"]
        columns += ["Found there", "By split_test"]
        rows.append(row | dict(mean.reindex(columns)))
    table(f"infer() on {args.reps} data sets: % covered, false and found", rows)


def one_null(
    args: Namespace, setting: str, winners: list[dict[str, Any]], rep: int
) -> dict[str, float]:
    """With 19 resamples, p ≤ 0.05 says that the observed statistic is the largest."""

    def tester(effect: float, **options: Any) -> Any:
        Y, X, model, strata = null(setting, rep, effect, args.data)
        res = fit(Y, X, model, **options)
        return partial(res.permutation_test, 19, strata=strata, seed=rep, **QUIET)

    noise = tester(0, rank=1, penalty="lasso", lam=100.0)()  # these two tests ignore the fit
    row = {"Any association": noise.pvalue, "Any pair": noise.pairs["pvalue"].min()}
    test = tester(1, **winners[rep % len(winners)])
    row["A second component"] = test().pvalues.get("RR2", 1.0)
    rejected = {name: pvalue <= 0.05 for name, pvalue in row.items()}
    if setting != "wide":
        rejected["A null term"] = (test(by="term").pvalues.iloc[1:] <= 0.05).mean()
    return rejected


def one_pair(rep: int) -> dict[str, float]:
    rng, n = np.random.default_rng(rep), 100
    X, Y = rng.normal(size=(n, 150)), rng.normal(size=(n, 80))
    Y[:, 0] += 8 / np.sqrt(n) * X[:, 0]
    test = fit(Y, X, {}, rank=1, penalty="lasso", lam=100.0).permutation_test(39, seed=rep, **QUIET)
    return {"Any association": test.pvalue <= 0.05, "The pair": test.pairs["pvalue"][0] <= 0.05}


def permutations(args: Namespace, targets: Targets) -> None:
    rows = []
    for setting in args.nulls:
        # The default would seldom leave a second component to test.
        pilots = (null(setting, rep, 1, args.data)[:3] for rep in range(args.pilots))
        winners = [winner(fit(*each, rank=2, shrink=0)) for each in pilots]
        runs = repeat(args, partial(one_null, args, setting, winners))
        for test in runs:
            holds(targets, f"{setting}: % with {test.lower()}", runs[test], 0.05)
        rows.append({"Setting": setting, **100 * runs.mean()})
    table(f"% of {args.reps} true null hypotheses rejected at 0.05", rows)


def power(args: Namespace, targets: Targets) -> None:
    for test, share in repeat(args, one_pair).mean().items():
        targets.add(f"one pair with t = 8 of 150 × 80: % with {test.lower()}", 100 * share, "≥", 95)


def vegan(args: Namespace, targets: Targets) -> None:
    Y, X = mite(args.data)
    frame = pd.concat([Y, X], axis=1)
    formula, options = f"{'+'.join(Y)} ~ SubsDens + WatrCont + Substrate", {"standardize_y": False}
    res = penrrr.fit(formula, frame, covariates="Topo + Shrub", penalty=None, rank=3, **options)
    ours = res.permutation_test(999, by="term", **QUIET).table.assign(vegan=VEGAN_F)
    table("mite, by term", ours.reset_index().to_dict("records"), digits=6)
    targets.add("mite: F's gap from vegan's", (ours["statistic"] - VEGAN_F).abs().max(), "≤", 5e-5)


def one_fold(args: Namespace, name: str, fold: int) -> np.ndarray:
    Y, X = real(name, args.data)
    test = np.isin(np.arange(len(Y)), np.random.default_rng(0).permutation(len(Y))[fold::4])
    res = fit(Y[~test], X[~test], {"time": False})  # the test rows lie among the others
    frame = res.get_prediction(X[test]).summary_frame().swaplevel(axis=1)
    return ((frame["obs_ci_lower"] <= Y[test]) & (Y[test] <= frame["obs_ci_upper"])).to_numpy()


def predictions(args: Namespace, targets: Targets) -> None:
    row = {}
    for name in args.sets:
        folds = Parallel(args.jobs)(delayed(one_fold)(args, name, fold) for fold in range(4))
        row[name] = 100 * np.vstack(folds).mean()
        targets.add(f"{name}: cells covered, distance from 95.5%", abs(row[name] - 95.5), "≤", 2.5)
    table("% of held-out cells inside 95% prediction intervals", [row])


def classical(args: Namespace, targets: Targets) -> None:
    families = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
    for name in "gaussian", *families:
        frame, _ = simulate(n=300, p=8, q=3, family=name)
        Y, X = frame.filter(like="Y"), frame.filter(like="X")
        ours = fit(Y, X, {"family": name}, rank=3, penalty=None).infer("nonrobust")
        model = partial(sm.GLM, family=families[name]) if name in families else sm.OLS
        theirs = [model(Y[k], sm.add_constant(X)).fit() for k in Y]
        gaps = [
            getattr(ours, field)[k] - getattr(one, field).iloc[1:]
            for k, one in zip(Y, theirs)
            for field in ("params", "bse", "pvalues")
        ]
        targets.add(f"{name}: gap from statsmodels", np.abs(gaps).max(), "≤", 1e-5)


def cost(args: Namespace, targets: Targets) -> None:
    sets = {name: (*draw(name, 0, args.data)[:2], {}) for name in ("case 1", "case 9")}
    sets |= {name: (*real(name, args.data), {}) for name in ("yeast", "tcga", "liver")}
    sets["poisson"] = (*draw("poisson", 0)[:2], {"family": "poisson"})
    calls: list[tuple[str, str, dict[str, Any]]] = [(name, "default", {}) for name in sets]
    for n, p in (2_000, 20_000), (100_000, 60):
        frame, _ = simulate(n=n, p=p)
        sets[name := f"{n:,} × {p:,}"] = frame.filter(like="Y"), frame.filter(like="X"), {}
        calls += [(name, "SCAD", {"penalty": "scad"}), (name, "SCAD at rank 3", SCAD)]
    for name in "case 1", "poisson":  # so that loading the kernels is not timed
        fit(*sets[name]).infer()
    rows = []
    for name, kind, options in calls:
        seconds: list[list[float]] = []
        while np.sum(seconds) < 4:
            start, res = timeit.default_timer(), fit(*sets[name], **options)
            seconds.append([timeit.default_timer() - start, timeit.timeit(res.infer, number=1)])
        whole, infer = np.min(seconds, axis=0)
        rows.append({"Data": name, "Fit": kind, "The fit": whole, "infer()": infer})
        targets.add(f"{name}, {kind}: infer() / the fit", infer / whole, "≤", 1)
    table("Seconds on one thread", rows)
    call = partial(fit, *sets["yeast"], rank=4, penalty="scad")
    one = min(timeit.repeat(call, number=1, repeat=10))
    boot = timeit.timeit(partial(call().bootstrap, 200, n_jobs=2, progress=False), number=1)
    targets.add("yeast: 200 resamples on two cores / one fit", boot / one, "≤", 130)


def main() -> None:
    every = terms, permutations, power, vegan, predictions, classical, cost
    parts = {each.__name__: each for each in every}
    cli = parser(__doc__, data=True, parts=parts, settings=SETTINGS, nulls=NULLS, sets=REAL)
    cli.add_argument("--reps", type=int, default=200, help="data sets of each kind")
    cli.add_argument("--split-reps", type=int, default=20, help="of them, those for split_test")
    cli.add_argument("--splits", type=int, default=10)
    cli.add_argument("--pilots", type=int, default=3, help="of them, those that are tuned")
    cli.add_argument("--jobs", type=int, default=2, help="processes")
    run_parts(cli, parts)


if __name__ == "__main__":
    main()
