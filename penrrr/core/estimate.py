"""A returned fit: solved as the folds' are, polished, and put into the data's own units."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from penrrr.core import shrinkage
from penrrr.core.axes import Axes
from penrrr.core.candidate import Candidate, Settings
from penrrr.core.fitting import stages
from penrrr.core.fitting.path import Path
from penrrr.core.fitting.ridges import RidgeProblem
from penrrr.core.freedom import degrees_of_freedom, effective_df
from penrrr.core.kernels.jit import Array
from penrrr.core.matrix import ALL, Index, Matrix
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions

_MATTERS = 1e-7  # a component counts if it has this share of any one response's fit
_ROUNDING = 1e-14  # and if it has more than this share of the first component's size


class LinearModel(NamedTuple):
    """A fit's arithmetic on any rows. The fields are those of `Estimate`."""

    B: Array
    At: Array  # r × q: Aᵀ in the responses' own units, so that the coefficients are B·At
    gamma: Array
    origin: Array
    ceiling: Array

    def scores(self, X: Matrix, U: Array) -> Array:
        """rows × r: the components' scores."""
        return X.times(self.B) - U @ self.origin

    def linear_predictor(self, X: Matrix, U: Array) -> Array:
        """rows × q, without any offset."""
        return np.minimum(X.times(self.B) @ self.At + U @ self.gamma, self.ceiling)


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
    unique: bool  # false if there is no penalty, and some columns repeat the others
    response_ridges: Array | None = None  # each response's own, under `per_response`

    def linear_model(self, columns: Index = ALL) -> LinearModel:
        """What predicts new rows from these columns of X, which include all that are selected."""
        At = self.A.T * self.y_scale
        return LinearModel(self.B[columns], At, self.gamma, self.origin, self.ceiling)


def estimate(whole: Problem, candidate: Candidate, settings: Settings) -> Estimate:
    """Fit one candidate to all the rows."""
    single = _SingleFit(whole, candidate, settings)
    problem, solved = single.solve(polish=True)
    shrunk, multipliers = _shrink(problem, solved, candidate)
    fit = _in_canonical_form(problem, shrunk)
    on_groups = fit.in_columns()

    df_model = int(degrees_of_freedom(problem, on_groups, candidate.n_responses)[0])
    statistics = problem.reporter.statistics(fit, df_model)
    B, importance = _in_original_columns(on_groups)
    A = problem.loss.to_responses(fit.A[0])
    origin = problem.predictors.on_covariates() @ B
    loadings = _loadings(problem, fit.train_scores()[0])
    objective = float(problem.loss.objective(solved)[0])
    if settings.summed_rows:
        objective *= 2.0 * settings.summed_rows

    order = np.argsort(-statistics.shares, kind="stable")
    return Estimate(
        candidate,
        B=B[:, order],
        A=A.T[:, order],
        y_scale=problem.loss.y_scale,
        gamma=statistics.gamma - origin @ A * problem.loss.y_scale,
        origin=origin[:, order],
        importance=importance,
        theta=statistics.theta,
        ceiling=np.full(len(statistics.theta), np.inf),
        objective=max(objective, 0.0),
        converged=bool(solved.converged[0]),
        nobs=problem.split.n,
        llf=float(statistics.llf),
        df_model=df_model,
        df_effective=effective_df(
            problem, solved, multipliers[: fit.r], candidate, settings, single.response_ridges
        ),
        df_fixed=problem.split.u_rank * problem.loss.free_responses + statistics.n_thetas,
        deviance=statistics.deviance,
        covariate_deviance=statistics.covariate_deviance,
        null_deviance=statistics.null_deviance,
        explained=np.column_stack([statistics.shares, loadings.x_shares])[order],
        loadings=loadings.correlations[:, order],
        constant=np.flatnonzero(problem.predictors.scaling.sd == 0),
        degenerate=problem.loss.degenerate,
        separated=problem.reporter.separated(lambda: single.solve(polish=False)[1], solved),
        unique=candidate.ridge > 0 or _has_independent_columns(solved),
        response_ridges=single.response_ridges,
    )


class _SingleFit:
    """One candidate, which can be solved both to the tolerance and beyond it from one path."""

    def __init__(self, whole: Problem, candidate: Candidate, settings: Settings) -> None:
        self.candidate = candidate
        self.response_ridges = None
        self._source: RidgeProblem | Path
        if candidate.is_ridge:
            self._source = RidgeProblem(whole, candidate, settings, exact=candidate.ridge == 0)
            if self._source.factors is not None:
                self.response_ridges = candidate.ridge * self._source.factors
        else:
            self._source = stages.path_of(whole, candidate, settings)

    def solve(self, polish: bool) -> tuple[Problem, Solutions]:
        """The fit, and the problem in whose responses it is."""
        source = self._source
        if isinstance(source, Path):
            return source.problem, stages.solve_one(source, self.candidate, polish)
        return source.solve(np.array([self.candidate.ridge]), polish)


def _shrink(problem: Problem, fit: Solutions, candidate: Candidate) -> tuple[Solutions, Array]:
    """The fit with its components shrunk as the candidate asks, and their multipliers."""
    if not candidate.is_cut:
        return fit, np.ones(fit.r)
    fit, shares = shrinkage.by_strength(problem.loss, fit, candidate.rank)
    variants = shrinkage.multipliers(
        shares, np.array([candidate.rank]), np.array([candidate.shrink])
    )
    multipliers = variants[:, 0]
    return problem.loss.scaled(fit, multipliers), multipliers[0]


def _has_independent_columns(fit: Solutions) -> bool:
    """Whether a fit on principal axes has as many of them as its terms have columns."""
    axes = fit.working_set
    if not isinstance(axes, Axes):  # a penalty makes it unique
        return True
    ranks = axes.predictors.scaling.group_ranks[axes.terms]
    columns = axes.predictors.grouping.columns(axes.terms)
    no_repeats = len(axes.columns) == axes.predictors.scaling.varies[columns].sum()
    return bool(no_repeats and ranks.sum() == axes.split.layout.widths[axes.terms].sum())


def _in_canonical_form(problem: Problem, fit: Solutions) -> Solutions:
    """The same fit with orthonormal A, no idle component, uncorrelated scores and fixed signs."""
    working_set = fit.working_set
    A = fit.A[0]
    if problem.split.layout.likelihood.is_multinomial and A.any(axis=0).all():
        A = A - A.mean(axis=1, keepdims=True)  # the classes' linear predictors sum to zero
    has_slopes = A.any(axis=0) & problem.loss.null_gradient.any(axis=1)

    # The SVD of the coefficients, with each column at unit variance
    basis, R = np.linalg.qr(A.T)
    B = R @ fit.B[0]
    sds = np.sqrt(working_set.curvatures).repeat(np.diff(working_set.starts))
    U, sizes, _ = np.linalg.svd(B * sds, full_matrices=False)
    directions = basis @ U

    # A component counts if it matters to any response, however small that one's units are.
    parts = np.abs(directions * sizes)
    matters = parts > _MATTERS * parts.max(axis=1, keepdims=True, initial=0.0)
    keep = matters[has_slopes].any(axis=0) & (sizes > _ROUNDING * sizes.max(initial=0.0))
    A = np.where(has_slopes, directions[:, keep].T, 0.0)
    B = U[:, keep].T @ B

    # Rotate to uncorrelated scores, and make the largest entry in each row of A positive.
    scores = working_set.train.scores(B / sizes.max(initial=1e-300))
    _, vectors = np.linalg.eigh(scores * problem.split.train.w @ scores.T)
    rotation = vectors.T
    shown = problem.loss.to_responses(rotation @ A)
    rotation *= np.sign(shown[np.arange(len(A)), np.abs(shown).argmax(axis=1)])[:, None]

    canonical = replace(fit.copy(), B=(rotation @ B)[None], A=(rotation @ A)[None])
    canonical.rank[:] = len(A)
    return canonical


def _in_original_columns(fit: Solutions) -> tuple[Array, Array]:
    """B for all of X's own columns, p × r, and the importance of every group."""
    groups = fit.working_set.groups
    layout = fit.working_set.split.layout
    scaling = fit.working_set.predictors.scaling
    B = np.zeros((layout.starts[-1], fit.r))
    B[layout.columns(groups)] = scaling.to_original(fit.B[0], groups).T
    importance = np.zeros(layout.n_groups)
    importance[groups] = fit.norms[0]
    return B, importance


class _Loadings(NamedTuple):
    correlations: Array  # (p + q) × r: of X's and Y's columns with the scores, net of covariates
    x_shares: Array  # of the standardized X's variance that each component explains


def _loadings(problem: Problem, scores: Array) -> _Loadings:
    weighted = scores * problem.split.train.w
    Y, y_sds = problem.reporter.net_responses()
    x_sds = problem.predictors.scaling.sd
    covariances = np.hstack([problem.predictors.times_x(weighted), weighted @ Y.T]).T
    score_sds = np.sqrt((weighted * scores).sum(axis=1))
    sds = np.outer(np.concatenate([x_sds, y_sds]), score_sds)
    correlations = np.divide(covariances, sds, out=np.zeros_like(sds), where=sds > 0)
    x_shares = (correlations[: len(x_sds)] ** 2).sum(axis=0) / max(np.count_nonzero(x_sds), 1)
    return _Loadings(correlations, x_shares)
