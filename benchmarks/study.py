"""The simulation study of Jung and Park's section 4. paper.py runs it.

paper_tables.csv holds the twelve designs and the figures of the paper's Tables 1–12.
"""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import penrrr
from benchmarks.common import Targets, formula, output, squared_error, table
from penrrr.datasets import simulate

PAPER = pd.read_csv(Path(__file__).with_name("paper_tables.csv"), index_col=["case", "penalty"])
CASES = PAPER.xs("lasso", level="penalty")[["n", "p", "p0", "rho_x", "rho_e"]].to_dict("index")
THREE = ["lasso", "hard", "scad"]
METHODS: dict[str, dict[str, Any]] = {
    **{name: {"penalty": name} for name in THREE},
    "hard+scad": {"penalty": "hard", "refit": "scad"},
    **{f"{name}-sum": {"penalty": name, "loss": "sum"} for name in THREE},
}
MEASURES = {"angle": "Angle", "C": "C", "IC": "IC", "error": "Squared coefficient error"}
RANK = 3


def fit(frame: pd.DataFrame, q: int, **options: Any) -> Any:
    """The paper's estimator, with SCAD unless another penalty is named."""
    return default_fit(frame, q, **({"penalty": "scad", "standardize_y": False, "cv": 5} | options))


def default_fit(frame: pd.DataFrame, q: int, **options: Any) -> Any:
    return penrrr.fit(formula(q), data=frame, n_jobs=1, progress=False, **options)


def draw(case: int, rep: int, **changes: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A data set with Y standardized, as in the paper, and the true coefficients on that scale."""
    frame, truth = simulate(seed=np.random.default_rng([case, rep]), **(CASES[case] | changes))
    Y = frame[truth.coef.columns]
    return frame.assign(**((Y - Y.mean()) / Y.std())), truth.coef / Y.std()


def score(coef: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """The mean angle over the true rows, π/2 for a dropped one. C and IC count elements of B."""
    fitted, true = coef.to_numpy(), truth.to_numpy()
    kept, real = fitted.any(axis=1), true.any(axis=1)
    lengths = np.linalg.norm(fitted, axis=1) * np.linalg.norm(true, axis=1)
    cosines = np.sum(fitted * true, axis=1) / np.where(kept & real, lengths, 1)
    return {
        "angle": np.arccos(np.clip(cosines[real], -1, 1)).mean(),
        "C": RANK * np.sum(kept & real),
        "IC": RANK * np.sum(kept & ~real),
        "error": squared_error(coef, truth),
    }


def repetition(case: int, rep: int, method: str) -> dict[str, Any]:
    frame, truth = draw(case, rep)
    res = fit(frame, 10, rank=RANK, **METHODS[method])
    labels = {"case": case, "rep": rep, "method": method, "converged": res.converged}
    return labels | score(res.coef, truth)


def study(args: Namespace, targets: Targets) -> None:
    repetition(1, 0, "scad")  # compile here, not on the clock in every process
    records, seconds = [], {}
    for method in args.methods:
        start = time.perf_counter()
        records += Parallel(args.jobs)(
            delayed(repetition)(case, rep, method)
            for case in args.cases
            for rep in range(args.reps)
        )
        seconds[method] = time.perf_counter() - start
    results = pd.DataFrame(records)
    results.to_csv(output("study.csv"), index=False)
    for case, runs in results.groupby("case"):
        title = f"Case {case}: " + ", ".join(f"{k} = {v:g}" for k, v in CASES[case].items())
        methods = runs.groupby("method", sort=False)
        table(f"{title}; mean (SD)", [beside_paper(case, *each) for each in methods])
        boxplots(title, runs, output(f"case{case:02}.png"))
    missed = (~results["converged"]).groupby(results["method"]).sum()
    table(
        f"{len(args.cases) * args.reps} fits of each method, in {args.jobs} processes",
        [{"Method": k, "Seconds": each, "Not converged": missed[k]} for k, each in seconds.items()],
    )
    judge(results, targets)
    total = sum(seconds.get(name, np.nan) for name in THREE)
    fits = len(THREE) * len(args.cases) * args.reps
    targets.add(f"seconds for the three penalties' {fits:,} fits", total, "<", 300 * fits / 3600)


def beside_paper(case: int, method: str, runs: pd.DataFrame) -> dict[str, str]:
    row, key = {"Method": method}, (case, method.removesuffix("-sum"))
    for name, label in MEASURES.items():
        spec = ".2f" if name in ("C", "IC") else ".3f"
        row[label] = f"{runs[name].mean():{spec}} ({runs[name].std():{spec}})"
        if name in PAPER and key in PAPER.index:
            mean, sd = PAPER.loc[key, [name, f"{name}_sd"]]
            row[f"Paper's {name}"] = f"{mean:{spec}} ({sd:{spec}})"
        elif name in PAPER:
            row[f"Paper's {name}"] = "–"
    return row


def boxplots(title: str, runs: pd.DataFrame, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.6), layout="constrained")
    methods = {name: each for name, each in runs.groupby("method", sort=False)}
    for ax, (name, label) in zip(figure.subplots(1, len(MEASURES)), MEASURES.items()):
        ax.boxplot([each[name] for each in methods.values()])
        ax.set_xticks(range(1, len(methods) + 1), list(methods), rotation=45, ha="right")
        ax.set_ylabel(label)
    figure.suptitle(title)
    figure.savefig(file, dpi=120)


def judge(results: pd.DataFrame, targets: Targets) -> None:
    """A method that was left out gives NaN. Summaries cover the cases that were run."""
    angle, IC, error = (
        results.pivot_table(name, "case", "method").reindex(columns=list(METHODS))
        for name in ("angle", "IC", "error")
    )
    mild = [case for case in angle.index if CASES[case]["rho_x"] < 0.9]
    for case in mild:
        paper = PAPER.loc[case, "scad"]
        ratio = angle.loc[case, "scad"] / paper["angle"]
        targets.add(f"case {case}: SCAD's angle / the paper's", ratio, "≤", 1.25)
        targets.add(f"case {case}: SCAD's IC", IC.loc[case, "scad"], "≤", paper["IC"] + 2)
    if mild:
        three = IC.loc[mild, THREE]
        lowest = np.nan if three.isna().any(axis=None) else sum(three["hard"] <= three.min(axis=1))
        name = f"cases of {len(mild)} with ρ_x < 0.9 in which HARD's IC is lowest"
        targets.add(name, lowest, "≥", max(len(mild) - 1, 1))
    if 9 in error.index:
        both, alone = error.loc[9, ["hard+scad", "hard"]]
        targets.add("case 9: error of HARD then SCAD / HARD's", both / alone, "<", 1)
