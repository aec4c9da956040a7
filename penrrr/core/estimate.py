"""The one routine behind every returned fit, and the record that it returns."""

from dataclasses import dataclass, replace

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.likelihood import LikelihoodProblem
from penrrr.core.path import Path, Refit, Settings, leader
from penrrr.core.penalties import Penalty
from penrrr.core.problem import Fits, Problem

_POLISH_ROUNDS = 400


@dataclass(frozen=True)
class Candidate:
    """All that decides a fit, apart from the data."""

    rank: int
    penalty: Penalty | None
    lam: float
    ridge: float = 0.0
    refit: Refit = None
    ratio: float = 0.0  # the second stage's λ as a share of the first's

    @property
    def refit_lam(self) -> float:
        return self.ratio * self.lam


@dataclass(frozen=True)
class Fit:
    """A fit in the data's own units, with r the rank reached."""

    candidate: Candidate
    B: Array  # p × r
    A: Array  # q × r; the coefficients are B·Aᵀ·diag(y_scale)
    y_scale: Array
    gamma: Array  # c × q, the covariates' coefficients
    origin: Array  # c × r; the scores are X·B − U·origin
    importance: Array  # of each group
    theta: Array  # of each response; used by the negative binomial
    ceiling: Array  # of each response's linear predictor, less the offset
    objective: float
    converged: bool
    nobs: int
    llf: float
    df_model: int
    df_fixed: int  # the intercepts, covariates and estimated thetas
    deviance: Array  # of each response
    null_deviance: Array
    explained: Array  # r × 2: shares of Y and of X
    loadings: Array  # (p + q) × r
    constant: Array  # columns of X that do not vary
    degenerate: Array  # responses that never leave the edge of their range
    separated: Array  # responses with no finite optimum
    unique: bool


def degrees_of_freedom(problem: Problem, fits: Fits) -> tuple[Array, Array]:
    """r′(min(s, n − 1) + q − r′) for the rank r′ reached and s selected columns; and s."""
    s = (fits.norms > 0) @ problem.scaling.freedom[fits.work.groups]
    used, q = np.minimum(s, max(problem.n - problem.u_rank, 0)), problem.free_responses
    rank = np.minimum(np.minimum(fits.rank, used), q)
    return rank * (used + q - rank), s


def unpenalized(
    problem: Problem, rank: int, ridge: float, settings: Settings, start: Fits | None = None
) -> Fits:
    """The fit with no selection; or `start`, polished."""
    control = settings.control
    tol = control.tol * problem.gradient_scale
    if start is None:
        return problem.unpenalized(rank, ridge, tol, control.max_iter)
    rounds = min(control.max_iter, _POLISH_ROUNDS)
    return problem.unpenalized(rank, ridge, tol * problem.polish, rounds, start)


def estimate(problem: Problem, candidate: Candidate, settings: Settings) -> Fit:
    """Solve from λ_max down a fixed ladder, whatever grid led to this candidate."""
    penalty, rank, ridge = candidate.penalty, candidate.rank, candidate.ridge
    if penalty is None or candidate.lam == 0:
        loose = unpenalized(problem, rank, ridge, settings)
        tight = unpenalized(problem, rank, ridge, settings, loose)
        unique = ridge > 0 or problem.basis(ridge).shape[1] == len(problem.everything.columns)
    else:
        path = Path(problem, rank, ridge, leader(penalty), settings)
        level, unique = settings.level(penalty, np.array([candidate.lam])), True
        loose = path.bend(path.advance(level), penalty, level)
        tight = path.bend(loose, penalty, level, problem.polish, _POLISH_ROUNDS)
        if candidate.refit is not None:
            first, refit, lam = loose, candidate.refit, np.array([candidate.refit_lam])
            kept = tight.norms > 0
            loose = path.refit(tight, kept, refit, lam, path.tols(level))
            tols = path.tols(level, problem.polish)
            tight = path.refit(loose, kept, refit, lam, tols, _POLISH_ROUNDS)
            loose.converged[:] &= first.converged

    scale = 2.0 * settings.summed_rows if settings.summed_rows else 1.0
    return replace(
        _describe(problem, tight, candidate),
        objective=float(tight.objective[0] * scale),
        converged=bool(loose.converged[0]),
        separated=problem.separated(loose, tight),
        unique=unique,
    )


def _components(problem: Problem, fits: Fits) -> Fits:
    """The same fit with orthonormal A, no idle component, and uncorrelated scores."""
    work = fits.work
    spread = np.sqrt(problem.scaling.curvature[work.groups]).repeat(np.diff(work.starts))
    basis, R = np.linalg.qr(fits.A[0].T)
    B = R @ fits.B[0]
    U, sizes, _ = np.linalg.svd(B * spread, full_matrices=False)
    A = basis @ U
    # A component counts if it matters to any response, however small that one's units are.
    parts = np.abs(A * sizes)
    moves = fits.A[0].any(axis=0) & (problem.y_variance > 0)
    matters = parts > 1e-7 * np.linalg.norm(parts, axis=1, keepdims=True)
    keep = matters[moves].any(axis=0) & (sizes > 1e-14 * sizes.max(initial=0.0))
    A = A[:, keep] * moves[:, None]
    fits = replace(fits, B=(U[:, keep].T @ B)[None], A=A.T[None])
    turn = np.linalg.eigh(problem.score_moments(fits, False)[0][0])[1].T
    A = turn @ fits.A[0]
    signs = np.sign(A[np.arange(len(A)), np.abs(A).argmax(axis=1)])[:, None]
    return replace(fits, B=signs * turn @ fits.B, A=(signs * A)[None], rank=np.array([len(A)]))


def _describe(problem: Problem, fits: Fits, candidate: Candidate) -> Fit:
    fits = _components(problem, fits)
    p, q, n = problem.layout.starts[-1], problem.q, problem.n
    FF, FY, YY = problem.score_moments(fits, False)
    variance, FY, A = np.diag(FF[0]), FY[0], fits.A[0]
    B, importance = np.zeros((p, len(A))), np.zeros(len(problem.layout.widths))
    B[fits.work.columns], importance[fits.work.groups] = fits.raw[0].T, fits.norms[0]
    origin = problem.on_u[:, :p] @ B

    if isinstance(problem, LikelihoodProblem):
        gamma, theta = problem.covariate_fit(fits), fits.nuisance[0, :, -1]
        deviance, covariates_only, null_deviance = problem.deviances(fits)
        llf, degenerate = problem.loglike(fits, 0), problem.degenerate
        units = problem.y_scale**2
        gain = 1 - np.sum(deviance / units) / (np.sum(covariates_only / units) or np.inf)
        y_share = variance / variance.sum() * gain
        thetas, ceiling = len(problem.likelihood.estimated), problem.ceiling(fits, 0)
    else:
        gamma, theta, degenerate, thetas = problem.on_u[:, p:], np.ones(q), np.zeros(q, bool), 0
        deviance, null_deviance = n * problem.errors(fits, False)[0], n * problem.y_total
        ceiling = np.full(q, np.inf)
        null_deviance = np.where(problem.y_varies, null_deviance, 0.0)
        sigma2 = max(np.mean(deviance / problem.y_scale**2) / n, 1e-300)
        llf = -0.5 * q * (n * (np.log(2 * np.pi * sigma2) + 1) - problem.log_weights)
        llf -= n * np.log(problem.y_scale).sum()
        y_share = ((A * FY / problem.y_scale).sum(axis=1) - 0.5 * variance) / problem.null_loss

    sd = np.concatenate([problem.scaling.sd, np.sqrt(YY * (problem.y_variance > 0))])
    spreads = np.outer(sd, np.sqrt(variance))
    products = np.hstack([problem.correlate(fits), FY]).T
    loadings = np.divide(products, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    x_share = (loadings[:p] ** 2).sum(axis=0) / max(np.count_nonzero(problem.scaling.sd), 1)
    order = np.argsort(-y_share, kind="stable")
    return Fit(
        candidate,
        B=B[:, order],
        A=A.T[:, order],
        y_scale=problem.y_scale,
        gamma=gamma - origin @ A * problem.y_scale,
        origin=origin[:, order],
        importance=importance,
        theta=theta,
        ceiling=ceiling,
        objective=np.nan,
        converged=True,
        nobs=n,
        llf=float(llf),
        df_model=int(degrees_of_freedom(problem, fits)[0][0]),
        df_fixed=problem.u_rank * problem.free_responses + thetas,
        deviance=deviance,
        null_deviance=null_deviance,
        explained=np.column_stack([y_share, x_share])[order],
        loadings=loadings[:, order],
        constant=np.flatnonzero(problem.scaling.sd == 0),
        degenerate=degenerate,
        separated=np.zeros(q, bool),
        unique=True,
    )
