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
from penrrr.core.reports.base import Components
from penrrr.core.solutions import Solutions
from penrrr.core.working_set import WorkingSet

_MATTERS = 1e-7  # a component counts if it has this share of any one response's fit
_ROUNDING = 1e-14  # and if it has more than this share of the first component's size
_CLEARLY_COUNTS = 1e-7  # of the first component's variance; with more, neither needs checking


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
        eta = np.hstack([X.times(self.B), U]) @ np.vstack([self.At, self.gamma])
        return np.minimum(eta, self.ceiling, out=eta)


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


def estimate(
    whole: Problem, candidate: Candidate, settings: Settings, known: Path | None = None
) -> Estimate:
    """Fit one candidate to all the rows. A `known` path saves time, if it is the candidate's."""
    single = _SingleFit(whole, candidate, settings, known)
    problem, solved = single.solve(polish=True)
    shrunk, multipliers = _shrink(problem, solved, candidate)
    fit, components = _in_canonical_form(problem, shrunk)
    on_groups = fit.in_columns()

    df_model = int(degrees_of_freedom(problem, on_groups, candidate.n_responses)[0])
    statistics = problem.reporter.statistics(fit, components, df_model)
    model = _linear_model(problem, on_groups, components.A)
    importance = np.zeros(problem.split.layout.n_groups)
    importance[on_groups.working_set.groups] = on_groups.norms[0]
    loadings = _loadings(problem, components)
    objective = float(problem.loss.objective(solved)[0])
    if settings.summed_rows:
        objective *= 2.0 * settings.summed_rows

    order = np.argsort(-statistics.shares, kind="stable")
    return Estimate(
        candidate,
        B=model.B[:, order],
        A=components.A[order].T,
        y_scale=problem.loss.y_scale,
        gamma=model.gamma,
        origin=model.origin[:, order],
        importance=importance,
        theta=problem.reporter.theta(fit),
        ceiling=model.ceiling,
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


def fold_model(fold: Problem, candidate: Candidate, settings: Settings) -> LinearModel:
    """What predicts as `estimate` would on a fold's training rows, at far less cost."""
    problem, solved = _SingleFit(fold, candidate, settings).solve(polish=True)
    fit, multipliers = _shrink(problem, solved, candidate)
    used = np.flatnonzero(multipliers)
    fit = replace(fit, B=fit.B[:, used], A=fit.A[:, used])
    return _linear_model(problem, fit.in_columns(), problem.loss.to_responses(fit.A[0]))


class NullFit(NamedTuple):
    """The model without terms. Errors are measured with its `y_scale` and `theta`."""

    model: LinearModel
    y_scale: Array
    theta: Array

    @classmethod
    def of(cls, problem: Problem) -> "NullFit":
        no_terms = WorkingSet(problem.predictors, np.zeros(0, int))
        fit = problem.solver.null_fit(no_terms, 1)
        model = _linear_model(problem, fit, fit.A[0])
        return cls(model, problem.loss.y_scale, problem.reporter.theta(fit))


class _SingleFit:
    """One candidate, which can be solved both to the tolerance and beyond it from one path."""

    def __init__(
        self, whole: Problem, candidate: Candidate, settings: Settings, known: Path | None = None
    ) -> None:
        self.candidate = candidate
        self.response_ridges = None
        self._source: RidgeProblem | Path
        if candidate.is_ridge:
            self._source = RidgeProblem(whole, candidate, settings, exact=candidate.ridge == 0)
            if self._source.factors is not None:
                self.response_ridges = candidate.ridge * self._source.factors
        else:
            self._source = stages.path_of(whole, candidate, settings, known)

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


def _in_canonical_form(problem: Problem, fit: Solutions) -> tuple[Solutions, Components]:
    """The same fit with orthonormal A, no idle component, uncorrelated scores and fixed signs."""
    working_set = fit.working_set
    A = fit.A[0]
    B = fit.B[0]
    if problem.split.layout.likelihood.is_multinomial and A.any(axis=0).all():
        A = A - A.mean(axis=1, keepdims=True)  # the classes' linear predictors sum to zero
    has_slopes = A.any(axis=0) & problem.loss.null_gradient.any(axis=1)

    # A ridge of full rank has A = I. It is in form once rotated, unless a component is tiny.
    principal = None
    if isinstance(working_set, Axes) and has_slopes.all() and np.array_equal(A, np.eye(len(A))):
        principal = _principal_scores(working_set, B)
    if principal is None or not principal.all_count:
        A, B = _without_idle_components(working_set, A, B, has_slopes)
        principal = _principal_scores(working_set, B)

    # Make the largest entry in each row of A positive.
    A = principal.rotation @ A
    shown = problem.loss.to_responses(A)
    signs = np.sign(shown[np.arange(len(A)), np.abs(shown).argmax(axis=1)])[:, None]
    B = signs * principal.rotation @ B
    canonical = replace(fit.copy(), B=B[None], A=(signs * A)[None])
    canonical.rank[:] = len(A)

    scores = working_set.train.scores(B)
    variances = scores**2 @ problem.split.train.w
    covariances = problem.reporter.covariances(canonical, scores)
    return canonical, Components(scores, variances, signs * shown, covariances)


class _PrincipalScores(NamedTuple):
    rotation: Array  # of the components, that makes their scores uncorrelated
    all_count: bool  # whether each then has a clear share of the variance


def _principal_scores(working_set: WorkingSet, B: Array) -> _PrincipalScores:
    scores = working_set.train.scores(B / np.abs(B).max(initial=1e-300))
    scores *= np.sqrt(working_set.split.train.w)
    variances, vectors = np.linalg.eigh(scores @ scores.T)
    all_count = (variances > _CLEARLY_COUNTS * variances.max(initial=0.0)).all()
    return _PrincipalScores(vectors.T, bool(all_count))


def _without_idle_components(
    working_set: WorkingSet, A: Array, B: Array, has_slopes: Array
) -> tuple[Array, Array]:
    """An orthonormal A, and its B. Only the responses that `has_slopes` marks keep any."""
    # The SVD of the coefficients, with each column at unit variance
    basis, R = np.linalg.qr(A.T)
    B = R @ B
    sds = np.sqrt(working_set.curvatures).repeat(np.diff(working_set.starts))
    U, sizes, _ = np.linalg.svd(B * sds, full_matrices=False)
    directions = basis @ U

    # A component counts if it matters to any response, however small that one's units are.
    parts = np.abs(directions * sizes)
    matters = parts > _MATTERS * parts.max(axis=1, keepdims=True, initial=0.0)
    keep = matters[has_slopes].any(axis=0) & (sizes > _ROUNDING * sizes.max(initial=0.0))
    return np.where(has_slopes, directions[:, keep].T, 0.0), U[:, keep].T @ B


def _linear_model(problem: Problem, fit: Solutions, A: Array) -> LinearModel:
    """In the data's own units, a fit on X's groups whose A for the responses themselves is this."""
    groups = fit.working_set.groups
    layout = problem.split.layout
    B = np.zeros((layout.starts[-1], fit.r))
    B[layout.columns(groups)] = problem.predictors.scaling.to_original(fit.B[0], groups).T
    At = A * problem.loss.y_scale
    origin = problem.predictors.on_covariates() @ B
    gamma = problem.reporter.gamma(fit) - origin @ At
    return LinearModel(B, At, gamma, origin, np.full(At.shape[1], np.inf))


class _Loadings(NamedTuple):
    correlations: Array  # (p + q) × r: of X's and Y's columns with the scores, net of covariates
    x_shares: Array  # of the standardized X's variance that each component explains


def _loadings(problem: Problem, components: Components) -> _Loadings:
    _, y_sds = problem.reporter.net_responses()
    x_sds = problem.predictors.scaling.sd
    with_x = problem.predictors.times_x(components.scores * problem.split.train.w)
    covariances = np.hstack([with_x, components.covariances]).T
    sds = np.outer(np.concatenate([x_sds, y_sds]), np.sqrt(components.variances))
    correlations = np.divide(covariances, sds, out=np.zeros_like(sds), where=sds > 0)
    x_shares = (correlations[: len(x_sds)] ** 2).sum(axis=0) / max(np.count_nonzero(x_sds), 1)
    return _Loadings(correlations, x_shares)
