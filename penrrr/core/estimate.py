"""A returned fit: solved as the folds' are, polished, and put into the data's own units."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from penrrr.core import shrinkage, solver
from penrrr.core.candidate import Candidate, Settings
from penrrr.core.freedom import degrees_of_freedom, effective_df
from penrrr.core.kernels.jit import Array
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions

_MATTERS = 1e-7  # a component counts if it has this share of any one response's fit


@dataclass(frozen=True)
class Estimate:
    """A fit in the data's own units, with r the rank reached."""

    candidate: Candidate
    B: Array  # p × r
    A: Array  # q × r; the coefficients are B·Aᵀ·diag(y_scale)
    y_scale: Array
    gamma: Array  # c × q, the covariates' coefficients
    origin: Array  # c × r; the scores are X·B − U·origin
    importance: Array  # of each group
    theta: Array  # of each response's family
    ceiling: Array  # of each response's linear predictor; finite only in files of version 1
    objective: float
    converged: bool
    nobs: int
    llf: float
    df_model: int
    df_effective: float  # the same, less what shrinkage gives back; NaN if unknown
    df_fixed: int  # the intercepts, covariates and estimated thetas
    deviance: Array  # of each response
    covariate_deviance: Array  # of the model without terms
    null_deviance: Array
    explained: Array  # r × 2: shares of Y and of X
    loadings: Array  # (p + q) × r
    constant: Array  # columns of X that do not vary
    degenerate: Array  # responses that never leave the edge of their range
    separated: Array  # responses with no finite optimum
    unique: bool


def estimate(whole: Problem, candidate: Candidate, settings: Settings) -> Estimate:
    (problem, rank), penalty = solver.prepare(whole, candidate), candidate.penalty
    loss, lams, ridges = problem.loss, np.array([candidate.lam]), np.array([candidate.ridge])

    def solve(polish: bool) -> Solutions:
        if penalty is None or candidate.lam == 0:
            return solver.unpenalized(problem, rank, ridges, settings, polish)
        (start,) = path().starts(settings.level(penalty, lams))
        return solver.solve(path(), start, candidate, lams, polish)[0][1]

    path = cache(lambda: solver.path_of(whole, candidate, settings))
    fit = solved = solve(polish=True)
    multipliers = np.ones((1, fit.B.shape[1]))
    if candidate.shrink:
        fit, shares = shrinkage.by_strength(loss, fit)
        limits = np.array([candidate.rank]), np.array([candidate.shrink])
        multipliers = shrinkage.multipliers(shares, *limits)[:, 0]
        fit = loss.scaled(fit, multipliers)
    described = _describe(problem, _components(problem, fit), candidate.n_responses)
    reached = multipliers[0, : described["A"].shape[1]]
    scale = 2.0 * settings.summed_rows if settings.summed_rows else 1.0
    scaling = problem.predictors.scaling
    independent = len(solved.working_set.columns) == scaling.live.sum()
    every_column = bool(independent and scaling.freedom.sum() == len(scaling.sd))
    return Estimate(
        candidate,
        objective=max(float(loss.objective(solved)[0] * scale), 0.0),
        converged=bool(solved.converged[0]),
        separated=loss.separated(lambda: solve(polish=False), solved),
        unique=candidate.lam > 0 or candidate.ridge > 0 or every_column,
        df_effective=effective_df(problem, solved, reached, candidate, settings),
        **described,
    )


def _components(problem: Problem, fit: Solutions) -> Solutions:
    """The same fit with orthonormal A, no idle component, and uncorrelated scores."""
    on, A, B = fit.working_set, fit.A[0], fit.B[0]
    if problem.loss.free_responses < len(problem.loss.y_scale) and A.any(axis=0).all():
        A = A - A.mean(axis=1, keepdims=True)  # the classes' linear predictors sum to zero
    basis, R = np.linalg.qr(A.T)
    B, spread = R @ B, np.sqrt(on.curvatures).repeat(np.diff(on.starts))
    U, sizes, _ = np.linalg.svd(B * spread, full_matrices=False)
    # A component counts if it matters to any response, however small that one's units are.
    moves, A = A.any(axis=0) & problem.loss.null_gradient.any(axis=1), basis @ U
    parts = np.abs(A * sizes)
    matters = parts > _MATTERS * parts.max(axis=1, keepdims=True, initial=0.0)
    keep = matters[moves].any(axis=0) & (sizes > 1e-14 * sizes.max(initial=0.0))
    A, B = A[:, keep].T * moves, U[:, keep].T @ B
    scores = on.train.times(B / sizes.max(initial=1e-300))
    turn = np.linalg.eigh(scores * problem.split.train.w @ scores.T)[1].T
    shown = problem.loss.to_responses(turn @ A)
    turn *= np.sign(shown[np.arange(len(A)), np.abs(shown).argmax(axis=1)])[:, None]
    fit = replace(fit.copy(), B=(turn @ B)[None], A=(turn @ A)[None])
    fit.rank[:] = len(A)
    return fit


def _describe(problem: Problem, fit: Solutions, n_responses: int) -> dict[str, Any]:
    loss, predictors, split = problem.loss, problem.predictors, problem.split
    df_model = int(degrees_of_freedom(problem, fit.in_columns(), n_responses)[0][0])
    summary, A = loss.summary(fit, df_model), loss.to_responses(fit.A[0])
    scores, fit = fit.working_set.train.times(fit.B[0]), fit.in_columns()
    on, scaling, q = fit.working_set, predictors.scaling, len(loss.y_scale)
    B, importance = np.zeros((len(scaling.sd), len(A))), np.zeros(len(split.layout.widths))
    columns = split.layout.columns(on.groups)[0]
    B[columns], importance[on.groups] = scaling.to_original(fit.B[0], on.groups).T, fit.norms[0]
    origin = predictors.on_covariates() @ B

    weighted = scores * split.train.w
    Y, y_sd = loss.centred_responses()
    spreads = np.outer(np.concatenate([scaling.sd, y_sd]), np.sqrt((weighted * scores).sum(axis=1)))
    products = np.hstack([predictors.transpose_times(weighted), weighted @ Y.T]).T
    loadings = np.divide(products, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    x_shares = (loadings[:-q] ** 2).sum(axis=0) / max(np.count_nonzero(scaling.sd), 1)
    order = np.argsort(-summary.shares, kind="stable")
    return dict(
        B=B[:, order],
        A=A.T[:, order],
        y_scale=loss.y_scale,
        gamma=summary.gamma - origin @ A * loss.y_scale,
        origin=origin[:, order],
        importance=importance,
        theta=summary.theta,
        ceiling=np.full(q, np.inf),
        nobs=split.n,
        llf=float(summary.llf),
        df_model=df_model,
        df_fixed=split.u_rank * loss.free_responses + summary.nuisances,
        deviance=summary.deviance,
        covariate_deviance=summary.covariate_deviance,
        null_deviance=summary.null_deviance,
        explained=np.column_stack([summary.shares, x_shares])[order],
        loadings=loadings[:, order],
        constant=np.flatnonzero(scaling.sd == 0),
        degenerate=loss.degenerate,
    )
