"""How these files were made, with the package at commit b23b203. They are never made again."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import penrrr

HERE = Path(__file__).parent
TERMS = "a + b + c + site"
REAL = f"y1 + y2 + y3 ~ {TERMS}"
LASSO = {"penalty": "lasso", "rank": 2, "lam": [0.3, 0.1, 0.03]}
FACTORS = {"penalty_factor": {"a": 0, "b": 20}}
FITS = {
    "default": (REAL, {"control": penrrr.Control(per_decade=5)}),
    "default_factors": (REAL, FACTORS | {"control": penrrr.Control(per_decade=5)}),
    "net_factors": (REAL, LASSO | FACTORS | {"ridge": 0.5}),
    "ridge_factors": (REAL, FACTORS | {"penalty": None, "rank": [1, 2], "ridge": 0.5}),
    "options": (
        "y1 + y2 + y3 ~ center(a) + bs(b, df=4) + site",
        LASSO | {"penalty": "scad", "refit": "ols", "whiten": True, "select": "cv1se"},
    ),
    "weighted": (REAL, LASSO | {"weights": "m", "covariates": "age", "groups": "subject"}),
    "poisson_bic": (f"n1 + n2 ~ {TERMS}", LASSO | {"family": "poisson", "select": "bic"}),
    "negbin": (f"n1 + n2 ~ {TERMS}", LASSO | {"family": "negbin", "offset": "np.log(m)"}),
    "trials": (f"k1 + k2 ~ {TERMS}", LASSO | {"family": "binomial", "trials": "m"}),
    "multinomial": ("site ~ a + b + y1", LASSO | {"family": "multinomial"}),
    "huber": (f"y1 + y2 + gappy ~ {TERMS}", LASSO | {"family": "huber", "missing": "observed"}),
    "dask": (REAL, LASSO),
}
STRIPPED = "default", "net_factors", "trials", "huber"


def draw(n=48):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(n, 4)), columns=["a", "b", "c", "age"])
    rows["site"], rows["m"] = rng.choice(["east", "north", "south"], n), rng.integers(5, 12, n)
    rows["subject"] = np.arange(n) // 4
    first, second = rows["a"] + rows["b"], (rows["site"] == "north") - 0.5 * rows["b"]
    for name, mean in {"y1": first + second, "y2": 3 * first, "y3": second}.items():
        rows[name] = mean + rng.normal(size=n)
    for k, score in enumerate([first, second], 1):
        rows[f"n{k}"] = rng.negative_binomial(2, 2 / (2 + np.exp(1.5 + 0.5 * score)))
        rows[f"k{k}"] = rng.binomial(rows["m"], 1 / (1 + np.exp(-score)))
    rows["gappy"] = rows["y3"].mask(np.arange(n) % 9 == 0)
    return rows.round(3)


def values(res, rows, stripped):
    found = {"selected": res.selected, "lam": res.lam, "ridge": res.ridge, "aic": res.aic}
    arrays = {"params": res.params, "predictions": res.predict(rows.head(4))}
    arrays["shares"] = res.variance["share"]
    arrays["scores"] = res.cv_curve["bic" if "bic" in res.cv_curve else "cv_error"]
    if res.penalty:
        arrays["path"] = res.path
    if not stripped:
        arrays["moved"] = (res.at(lam=0.2) if res.penalty else res.at(rank=1)).params
    return found | {name: each.to_numpy().tolist() for name, each in arrays.items()}


if __name__ == "__main__":
    draw().to_csv(HERE / "rows.csv", index=False)
    rows, lines = pd.read_csv(HERE / "rows.csv"), []
    for name, (formula, options) in FITS.items():
        data = dd.from_pandas(rows, 2) if name == "dask" else rows
        res = penrrr.fit(formula, data, cv=3, **options)
        for stripped in [False, True] if name in STRIPPED else [False]:
            stem = f"{name}_stripped" if stripped else name
            res.save(HERE / f"{stem}.penrrr", remove_data=stripped)
            lines.append(f'"{stem}": {json.dumps(values(res, rows, stripped))}')
    (HERE / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
