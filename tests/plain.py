"""The method again in plain numpy, sharing no code with the package."""

import numpy as np
import pandas as pd

import penrrr

DERIVATIVES = {
    "lasso": lambda t, lam: lam + 0 * t,
    "scad": lambda t, lam: np.where(t <= lam, lam, np.maximum(3.7 * lam - t, 0) / 2.7),
    "mcp": lambda t, lam: np.maximum(lam - t / 3, 0),
    "hard": lambda t, lam: np.maximum(lam - t, 0),
    "bridge": lambda t, lam: 0.5 * lam / np.sqrt(t),
}


def scad(t, lam, a=3.7):
    middle = -(t**2 - 2 * a * lam * t + lam**2) / (2 * (a - 1))
    return np.where(t < lam, lam * t, np.where(t < a * lam, middle, (a + 1) * lam**2 / 2))


def printed_hard(t, lam):
    return lam**2 - (t - lam) ** 2 * (t < lam)


def draw(n=80, p=12, q=5, rank=2, p0=4, rho=0.3, noise=1.0, seed=0):
    """Y and X, with X's columns on different scales and off centre."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - rho) * rng.normal(size=(n, p)) + np.sqrt(rho) * rng.normal(size=(n, 1))
    Y = X[:, :p0] @ rng.normal(size=(p0, rank)) @ rng.normal(size=(rank, q))
    return Y + noise * rng.normal(size=(n, q)) + 3, X * rng.uniform(0.5, 2, p) + 1


def frame(Y, X):
    names = [f"Y{k + 1}" for k in range(Y.shape[1])] + [f"X{j + 1}" for j in range(X.shape[1])]
    return pd.DataFrame(np.hstack([Y, X]), columns=names)


#: The paper's estimator. `penrrr.fit` itself defaults to more.
PAPER = {"penalty": "scad", "standardize_y": False, "cv": 5}


def fit(Y, X, **options):
    return default_fit(Y, X, **PAPER | options)


def default_fit(Y, X, **options):
    of_model = {"covariates", "weights", "offset", "trials", "groups", "family", "missing"}
    of_model |= {"standardize", "standardize_y"}
    model = {name: options.pop(name) for name in of_model & options.keys()}
    return penrrr.PenalizedRRR(Y, X, **model).fit(**options, progress=False)


def standardized(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def lam_max(Y, X):
    return np.linalg.norm(standardized(X).T @ (Y - Y.mean(axis=0)), axis=1).max() / len(X)


def violation(E, C, rank, slope, gate):
    """The optimality residual of C, given the negative gradient E of the smooth part.

    `slope` is P′ as a function of the rows' norms, and `gate` what a zero row may bear.
    """
    U, sizes, Vt = np.linalg.svd(C, full_matrices=False)
    reached = int(np.sum(sizes > 1e-9 * max(sizes[0], 1e-300)))
    A = Vt[:reached].T if reached == rank else np.eye(C.shape[1])
    t = np.linalg.norm(C, axis=1)
    on = t > 0
    rest = E - (slope(np.where(on, t, 1)) * on / np.where(on, t, 1))[:, None] * C
    rows = np.linalg.norm(rest @ A, axis=1) - np.where(on, 0, gate)
    turn = U[:, :reached].T @ rest
    return max(rows.max(), np.linalg.norm(turn - turn @ A @ A.T))


def residual(res, Y, X, penalty, factors=1.0, ridge=0.0, standardize=True):
    """The Gaussian fit's optimality residual."""
    scale = X.std(axis=0) if standardize else np.ones(X.shape[1])
    Z, C, lam = (
        (X - X.mean(axis=0)) / scale,
        res.coef.to_numpy() * scale[:, None],
        res.lam * factors,
    )
    E = Z.T @ (Y - Y.mean(axis=0) - Z @ C) / len(X) - ridge * np.reshape(factors, (-1, 1)) * C
    gate = 1.5 * np.cbrt(lam**2 * (1 + ridge * factors)) if penalty == "bridge" else lam
    return violation(E, C, res.rank, lambda t: DERIVATIVES[penalty](t, lam), gate)
