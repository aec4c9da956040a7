"""One adapter per Python contender; R's are in adapters.R.

An adapter does the timed work and returns a function that reads its answer off the clock: unless
it says otherwise, the full data's p × q coefficients at the problem's probes.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.common import formula
from benchmarks.problems import FOLDS, SCAD_A, Problem

Answer = Callable[[], Any]


def as_frame(problem: Problem) -> pd.DataFrame:
    """A view of the block. Naming the columns is the caller's work, so it is not timed."""
    X = problem.X
    names = [f"X{j + 1}" for j in range(X.shape[1])]
    if problem.family == "multinomial":
        frame = pd.DataFrame(X, columns=names, copy=False)
        frame.insert(0, "Y", pd.Categorical(problem.Y[:, 0].astype(int)))
        return frame
    names = [f"Y{k + 1}" for k in range(problem.q)] + names
    return pd.DataFrame(problem.block, columns=names, copy=False)


def _fit(problem: Problem, frame: pd.DataFrame, **options: Any) -> Any:
    import penrrr

    text = "Y ~ ." if problem.family == "multinomial" else formula(problem.q)
    return penrrr.fit(text, data=frame, family=problem.family, progress=False, **options)


def penrrr_path(problem: Problem, folds: np.ndarray, frame: pd.DataFrame, **options: Any) -> Answer:
    """On the shared folds and grid."""
    res = _fit(problem, frame, **(options | {"cv": folds, "lam": problem.lam.tolist()}))
    part = "params" if problem.family == "multinomial" else "coef"
    return lambda: [getattr(res.at(lam=lam), part) for lam in problem.lam[problem.probes].tolist()]


def penrrr_fit(
    problem: Problem,
    folds: np.ndarray,
    frame: pd.DataFrame,
    answer: str = "params",
    factor: str | None = None,
    **options: Any,
) -> Answer:
    """As a user calls it, on its own folds and grid. The column `factor` is a category."""
    from penrrr import Control

    if factor:
        frame = frame.astype({factor: int}).astype({factor: "category"})
    res = _fit(problem, frame, **options)

    def checked() -> np.ndarray:
        """The objective's relative excess over a tighter fit's at the chosen λ, then params."""
        tight = _fit(problem, frame, **options, lam=res.lam, control=Control(tol=1e-8))
        gap = (res.objective - tight.objective) / abs(tight.objective)
        return np.append(gap, res.params)

    return {
        "params": lambda: res.params,
        "checked": checked,
        "deviance": lambda: np.sum(res.deviance),
        "grid": lambda: np.unique(res.cv_curve["lam"])[::-1],
        "selected": lambda: len(res.selected),
    }[answer]


def penrrr_model(
    problem: Problem, folds: np.ndarray, frame: pd.DataFrame, arrays: bool, rank: int | None = None
) -> Answer:
    """Build the model from a formula or from arrays, and fit it if given a rank. No answer."""
    from penrrr import PenalizedRRR

    if arrays:
        model = PenalizedRRR(problem.Y, problem.X, standardize_y=False)
    else:
        model = PenalizedRRR.from_formula(formula(problem.q), frame, standardize_y=False)
    if rank:
        lam = problem.lam.tolist()
        model.fit(rank=rank, penalty="lasso", lam=lam, cv=folds, n_jobs=1, progress=False)
    return list


def product(problem: Problem, *_: Any) -> Answer:
    """[Y X]ᵀ[Y X], the least that a fit from moments must compute."""
    return (problem.block.T @ problem.block).diagonal


def scikit_learn(problem: Problem, folds: np.ndarray, *_: Any) -> Answer:
    """Its alpha is our λ. It keeps no path, so the answer comes from its own path routine."""
    from sklearn.linear_model import MultiTaskLassoCV
    from sklearn.model_selection import PredefinedSplit

    X, Y = problem.X, problem.Y
    model = MultiTaskLassoCV(alphas=problem.lam, cv=PredefinedSplit(folds)).fit(X, Y)
    return lambda: model.path(X, Y, alphas=problem.lam)[1].T[problem.probes]


def himalaya(problem: Problem, *_: Any) -> Answer:
    """Five folds and 20 ridges, chosen for each response. The answer has the intercepts first."""
    from himalaya.kernel_ridge import KernelRidgeCV
    from himalaya.ridge import RidgeCV

    X, Y = problem.X, problem.Y
    is_wide = X.shape[1] > len(X)
    kind = KernelRidgeCV if is_wide else RidgeCV
    model = kind(alphas=np.logspace(-2, 6, 20), cv=FOLDS, fit_intercept=True).fit(X, Y)
    if not is_wide:
        return lambda: np.vstack([model.intercept_, model.coef_])
    return lambda: np.vstack([model.predict(np.zeros((1, X.shape[1]))), model.get_primal_coef()])


def adelie(problem: Problem, folds: np.ndarray, *_: Any) -> Answer:
    """It divides the loss by q and weights each row by √q, so its λ is ours over q√q.

    Its own cv_grpnet takes neither folds nor a grid, and carries held-out rows at weight zero.
    """
    import adelie as ad

    def path(X: np.ndarray, Y: np.ndarray) -> Iterator[Any]:
        state = ad.grpnet(
            X,
            ad.glm.multigaussian(np.ascontiguousarray(Y)),
            lmda_path=problem.lam / problem.q**1.5,
            intercept=False,
            early_exit=False,
            progress_bar=False,
        )
        if len(state.lmdas) < len(problem.lam):
            raise RuntimeError(f"adelie stopped early: {state.error}")
        return (row.reshape(-1, problem.q) for row in state.betas)

    return cross_validate(path, problem, folds)


def skglm(problem: Problem, folds: np.ndarray, *_: Any) -> Answer:
    """Its alpha is our λ and its gamma our a. It has no cross-validation for many responses."""
    from skglm.datafits import QuadraticMultiTask
    from skglm.penalties import BlockSCAD
    from skglm.solvers import MultiTaskBCD

    def path(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        # The default of its estimators, which is looser than the bare solver's.
        solver = MultiTaskBCD(tol=1e-4, fit_intercept=False)
        penalty = BlockSCAD(problem.lam[0], SCAD_A)
        return solver.path(X, Y, QuadraticMultiTask(), penalty, problem.lam)[1].T

    return cross_validate(path, problem, folds)


def cross_validate(
    path: Callable[[np.ndarray, np.ndarray], Iterable[Any]], problem: Problem, folds: np.ndarray
) -> Answer:
    """A lean loop for a peer that gives only paths: centred folds, and sparse predictions."""
    q, errors = problem.q, np.zeros(len(problem.lam))
    for fold in range(FOLDS):
        train, test = (
            np.compress(m, problem.block.T, axis=1).T for m in (folds != fold, folds == fold)
        )
        mean = train.mean(axis=0)
        train -= mean
        test -= mean
        for k, C in enumerate(path(train[:, q:], train[:, :q])):
            C = sparse.csr_array(C)
            used = np.flatnonzero(np.diff(C.indptr))
            errors[k] += np.sum((test[:, :q] - test[:, q + used] @ C[used].toarray()) ** 2)
        del train, test
    full = list(path(problem.X, problem.Y))
    return lambda: [sparse.csr_array(full[k]).toarray() for k in problem.probes]
