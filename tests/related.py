"""Related rows for the tests, and what a user can read off a fit of them."""

import re

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import penrrr

FIXED = {"rank": 1, "penalty": "lasso", "lam": 0.1}  # infer() needs no tuning
RIDGES = {"rank": 1, "penalty": None, "ridge": [0.01, 1, 100, 1e4]}


def series(rng, n, columns, phi=0.9):
    return lfilter([1], [1, -phi], rng.normal(size=(n + 100, columns)), axis=0)[100:]


def visits(rng, subject, columns, own=1.0):
    """A part for each subject, and a part of this size for each row."""
    common = rng.normal(size=(subject.max() + 1, columns))[subject]
    return common + own * rng.normal(size=(len(subject), columns))


def frame(Y, X):
    parts = pd.DataFrame(Y).add_prefix("y"), pd.DataFrame(X).add_prefix("x")
    return pd.concat(parts, axis=1)


def fit(Y, X, options=FIXED, **model):
    return penrrr.PenalizedRRR(Y, X, **model).fit(n_jobs=1, **options)


def said(res):
    """The summary's text on one line."""
    return " ".join(str(res.summary()).split())


def cv_rsquared(res):
    return float(re.search(r"CV R-squared: (\S+)", said(res))[1])


def discoveries(res):
    return int(np.sum(res.infer().terms["qvalue"] <= 0.1))


def covered(res, X, Y):
    """The share of these cells that lie in their 95% intervals."""
    bounds = res.get_prediction(X).summary_frame()
    low, high = (bounds.xs(f"obs_ci_{end}", axis=1, level=1) for end in ("lower", "upper"))
    return np.mean((low.to_numpy() <= Y) & (high.to_numpy() >= Y))
