"""The alternation for every loss but plain least squares. See `cells` for the notation.

`_solve` is the loop. Each round evaluates the cells once, takes a Newton step in A and the
covariates' coefficients, and solves a weighted least-squares problem in B with `alternate`.

The covariates join the B-step as unpenalized groups, so that it can move the intercepts too. So k
counts the c covariates as well as the working set. B's first c columns are zero between rounds.

A step can overshoot, because the curvature changes along it. So each round begins by comparing its
point's objective with that of the last accepted point:

    objective    the point is    what is done
    not higher   any             accept it, and damp less if the objective clearly fell
    higher       extrapolated    undo the extrapolation, and compare again
    higher       a plain step    go back to the accepted point, damp more, renew the curvature

At the start, and after going back, there is nothing to compare with, and the point is accepted.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from penrrr.core.kernels import anderson
from penrrr.core.kernels.alternation import alternate
from penrrr.core.kernels.anderson import History
from penrrr.core.kernels.cells import CELLS, Cells, CellValues, evaluate_cells, update_nuisance
from penrrr.core.kernels.curvature import LocalCurvature, local_curvature
from penrrr.core.kernels.group_penalty import (
    GroupPenalty,
    add_penalty_gradient,
    gradient_limits,
    group_norms,
    lqa_weights,
    optimality_residual,
    total_penalty,
)
from penrrr.core.kernels.jit import (
    INDICES,
    MATRIX,
    STACK,
    VECTOR,
    Array,
    allocating,
    entry,
    inlined,
    inner,
)
from penrrr.core.kernels.linalg import (
    add_scaled,
    copy,
    copy_vector,
    fill_vector,
    inner_products,
    max_or_nan,
    multiply,
    scale_rows,
    set_identity,
    transpose,
    vector_sum,
)
from penrrr.core.kernels.newton import newton_step
from penrrr.core.kernels.procrustes import (
    SingularVectors,
    fill_free_directions,
    new_singular_vectors,
    procrustes_step,
)
from penrrr.core.kernels.quadratic import Quadratic, compute_BG, compute_H
from penrrr.core.kernels.run import (
    REPORT,
    RUN,
    Run,
    first_unsolved,
    is_interrupted,
    set_start,
    write_report,
)

_alternate = alternate.kernel
_local_curvature = local_curvature.kernel

_HISTORY_DEPTH = 8  # the rounds that are extrapolated from
_ROUNDING = 1e-14  # of the objective, as a share of its terms

# A B-step ends at the first of these.
_B_STEP_PROGRESS = 0.2  # its residual has fallen to this share
_B_STEP_TOL = 0.3  # its residual is this share of the tolerance
_B_STEP_ROUNDS = 30

# The damping multiplies the curvature, and so shortens the steps.
_DAMPING_RISE = 3.0  # its multiplier after a step that raised the objective
_DAMPING_FALL = 0.7  # its multiplier after a step that clearly lowered it
_RESIDUAL_RISE = 2.0  # if the objective cannot tell, a residual so many times its least is bad too

# The curvature is renewed once the rounds since have cost as much. Costs are in multiplications.
_CELL_COST = 150.0  # of one cell's formulas
_PASS_COST = 4.0  # of a round's products with X, or of weighting X, for each entry and component
_WEIGHTING_COST = 10.0  # of preparing an entry of X for one Gram matrix
_NEWTON_COST = 8.0  # of the A-step besides its Hessians, for each cell and coefficient
_LEAST_GRAM_ROUNDS = 4.0  # Gram matrices serve for so many rounds, however cheap they are


class CellDesign(NamedTuple):
    """The covariates and the working set, and a curvature to begin each problem with."""

    X: Array  # k × n: the covariates, then the working set
    starts: Array  # groups + 1, as in a `Quadratic`; each covariate is a group
    ridges: Array  # groups
    is_root: bool  # whether Gram matrices are held by their square roots
    rotation: Array  # this and the next two are a `LocalCurvature`, or else empty
    grams: Array
    curvatures: Array


CELL_DESIGN = types.NamedTuple(
    (MATRIX, INDICES, VECTOR, types.boolean, MATRIX, STACK, MATRIX), CellDesign
)


class _Gradients(NamedTuple):
    """The gradient in B, for the test of optimality and the B-step.

    *Rotated* means in the components of the `LocalCurvature`.
    """

    score_slopes: Array  # r × n: the loss's derivative in each score
    of_loss: Array  # r × k: the loss's gradient
    rotated_B: Array  # r × k
    rotated_of_loss: Array  # r × k
    rotated_of_objective: Array  # r × k: with the penalty's gradient added
    limits: Array  # groups: the largest gradient norm that each can have at an optimum
    violations: Array  # k: begins with each group's gradient norm less its limit


class _Workspace(NamedTuple):
    """What the steps of a round share. B and `coefs` are views of the history's point."""

    n_covariates: int  # c
    fits_B: bool  # false if there are only covariates, and then A and B stay as they are
    fits_A: bool  # false then too, and also without a rank limit, where A stays I
    typical_curvature: float  # of a response, which sets the objective's scale
    B: Array  # r × k
    coefs: Array  # (c + r) × q: the covariates' coefficients, then A
    A: Array  # r × q: a view of `coefs`
    regressors: Array  # (c + r) × n: the covariates, then the scores B·X
    vectors: SingularVectors  # from the last time that A was made orthonormal
    norms: Array  # k: begins with each group's norm in B
    weights: Array  # k: B's `lqa_weights`
    weighted_B: Array  # r × k: B·diag(weights)
    lqa_matrix: Array  # r × r: B·diag(weights)·Bᵀ, the penalty's Hessian in a column of A
    gradients: _Gradients  # in B


class _Damping(NamedTuple):
    """The multiplier of the curvature, which shortens the steps while they go badly."""

    multiplier: float  # at least 1
    least_residual: float  # since a rise in the residual last raised the multiplier


@entry(CELLS, CELL_DESIGN, RUN, types.float64, STACK, STACK, MATRIX, MATRIX)
def reweight(
    cells: Cells,
    design: CellDesign,
    run: Run,
    typical_curvature: float,
    all_B: Array,
    all_coefs: Array,
    all_log_theta: Array,
    report: Array,
) -> None:
    """Solve each problem of the run in place, and fill its row of `report`.

    The starts come in `all_B` (problems × r × k), `all_coefs` (problems × (c + r) × q) and
    `all_log_theta` (problems × q). With no groups but the covariates, B and A stay as they are.
    """
    _, r, k = all_B.shape
    q, n = cells.y.shape
    c = all_coefs.shape[1] - r
    size = r * k + (c + r) * q
    history = anderson.new_history(np.int64(_HISTORY_DEPTH), size, size, r, k)
    values = CellValues(np.empty((q, n)), np.empty(q), np.empty((q, n)), np.empty((q, n)))
    work = _new_workspace(design, history.point, r, c, q, typical_curvature)
    for problem in range(first_unsolved(run), len(all_B)):
        if is_interrupted(run):
            return
        log_theta = all_log_theta[problem]
        set_start(work.B, all_B, problem, run.stride)
        set_start(work.coefs, all_coefs, problem, run.stride)
        if run.stride != 0.0:
            copy_vector(log_theta, all_log_theta[problem - 1])
        if work.fits_B and r == q:  # no rank limit
            set_identity(work.A)
            scale_rows(work.A, cells.kept)
        set_identity(work.vectors.V)
        anderson.forget(history)
        _solve(cells, design, run, problem, log_theta, work, values, history, report[problem])
        copy(all_B[problem], work.B)
        copy(all_coefs[problem], work.coefs)


@inlined
def _new_workspace(
    design: CellDesign, point: Array, r: int, c: int, q: int, typical_curvature: float
) -> _Workspace:
    """The workspace for rank r, c covariates and q responses, with B and `coefs` in `point`."""
    k, n = design.X.shape
    n_groups = len(design.ridges)
    fits_B = n_groups > c
    fits_A = fits_B and r < q
    coefs = point[r * k :].reshape((c + r, q))
    regressors = np.empty((c + r, n))
    copy(regressors[:c], design.X[:c])
    gradients = _Gradients(
        score_slopes=np.empty((r, n)),
        of_loss=np.empty((r, k)),
        rotated_B=np.empty((r, k)),
        rotated_of_loss=np.empty((r, k)),
        rotated_of_objective=np.empty((r, k)),
        limits=np.empty(n_groups),
        violations=np.empty(k),
    )
    return _Workspace(
        n_covariates=c,
        fits_B=fits_B,
        fits_A=fits_A,
        typical_curvature=typical_curvature,
        B=point[: r * k].reshape((r, k)),
        coefs=coefs,
        A=coefs[c:],
        regressors=regressors,
        vectors=new_singular_vectors(r, q),
        norms=np.empty(k),
        weights=np.empty(k),
        weighted_B=np.empty((r, k)),
        lqa_matrix=np.empty((r, r)),
        gradients=gradients,
    )


@inlined
def _solve(
    cells: Cells,
    design: CellDesign,
    run: Run,
    problem: int,
    log_theta: Array,
    work: _Workspace,
    values: CellValues,
    history: History,
    report: Array,
) -> None:
    """Take rounds from the history's point until one problem is solved, and fill its report."""
    X, starts, is_root = design.X, design.starts, design.is_root
    penalty = GroupPenalty(starts, run.lams[problem], design.ridges, run.shape)
    tol = run.tols[problem]
    curvature = LocalCurvature(design.rotation, design.grams, design.curvatures)
    round_cost, renewal_cost = _costs(design, work.A, work.n_covariates)
    is_stale = len(curvature.grams) == 0  # whether the curvature must be renewed
    cost = 0.0  # of the rounds since it was
    accepted_point = np.empty(len(history.point))
    accepted_objective = np.inf  # while there is no point to compare with
    damping = _Damping(multiplier=1.0, least_residual=np.inf)
    is_extrapolated = False
    rounds = np.int64(0)
    while True:
        # Step 1: one pass over the cells. The point is accepted unless the objective has risen.
        rounds += 1
        penalty_value = _evaluate(cells, X, penalty, log_theta, work, values)
        objective = vector_sum(values.losses) + penalty_value
        noise = _rounding_error(values.losses, work.typical_curvature)
        if accepted_objective < np.inf and not objective <= accepted_objective + noise:
            if is_extrapolated:
                anderson.undo_extrapolation(history)
            else:  # take the last round again, with shorter steps and a fresh curvature
                copy_vector(history.point, accepted_point)
                anderson.forget(history)
                accepted_objective = np.inf
                damping = _after_rise(damping)
                is_stale = True
            is_extrapolated = False
            continue
        is_undecided = objective > accepted_objective - noise  # it is the same but for rounding
        if accepted_objective < np.inf and not is_undecided:
            damping = _after_fall(damping)
        copy_vector(accepted_point, history.point)
        anderson.begin_round(history)
        theta_moved = update_nuisance(cells, log_theta, values, tol * tol / work.typical_curvature)
        loss = vector_sum(values.losses)
        accepted_objective = loss + penalty_value

        # Step 2: Newton's step in A and the covariates' coefficients. Then the test of optimality.
        residual, rank = _a_step(cells, X, penalty, damping.multiplier, work, values)
        if work.fits_B:
            if is_stale or cost >= renewal_cost:
                curvature = _local_curvature(X, starts, work.A, values.W, cells.coupled, is_root)
                is_stale = False
                cost = 0.0
            cost += round_cost
            b_residual = _b_residual(X, penalty, curvature, work, values.slopes)
            residual = max_or_nan(residual, b_residual)
        if (residual <= tol and not theta_moved) or rounds > run.max_iter or is_interrupted(run):
            write_report(report, loss, penalty_value, residual / tol, rank, rounds)
            return
        damping = _after_residual(damping, residual, is_undecided)

        # Step 3: penalized least squares in B. Then extrapolate.
        if work.fits_B:
            _b_step(curvature, is_root, penalty, damping.multiplier, tol, run.stop, work)
        is_extrapolated = anderson.extrapolate(history)
        anderson.stop_at_zero(history, work.B, penalty)


@inner
def _evaluate(
    cells: Cells,
    X: Array,
    penalty: GroupPenalty,
    log_theta: Array,
    work: _Workspace,
    values: CellValues,
) -> float:
    """Fill `values`, the scores and the norms for the point. Returns the penalty's value."""
    if work.fits_A:
        _orthonormalize(work.A, work.B, work.vectors)
    multiply(work.regressors[work.n_covariates :], work.B, X)
    evaluate_cells(values, cells, work.coefs, work.regressors, log_theta)
    group_norms(work.norms, work.B, penalty.starts)
    return total_penalty(penalty, work.norms)


@inner
def _rounding_error(losses: Array, typical_curvature: float) -> float:
    """How far rounding alone can move the objective, given each response's loss."""
    total = 0.0
    for i in range(len(losses)):
        total += _ROUNDING * (abs(losses[i]) + typical_curvature)
    return total


@inner
def _a_step(
    cells: Cells,
    X: Array,
    penalty: GroupPenalty,
    damping: float,
    work: _Workspace,
    values: CellValues,
) -> tuple[float, int]:
    """Improve `coefs`, and make A orthonormal again. `norms` and `values.slopes` follow.

    Returns about the norm of the gradient before the step, and B's rank (r if A is not fitted).
    """
    r = len(work.A)
    n_fitted_rows = 0  # of A
    if work.fits_A:
        n_fitted_rows = r
        _compute_lqa_matrix(penalty, work)
    m = work.n_covariates + n_fitted_rows
    residual = newton_step(
        work.coefs[:m],
        work.regressors[:m],
        work.lqa_matrix[:n_fitted_rows],
        values,
        cells.kept,
        cells.coupled,
        damping,
    )
    if not work.fits_A:
        return residual, r

    rank = _orthonormalize(work.A, work.B, work.vectors)
    group_norms(work.norms, work.B, penalty.starts)
    if rank < r:
        _complete_A(X, values.slopes, cells.kept, penalty, work)
    return residual, rank


@inlined
def _compute_lqa_matrix(penalty: GroupPenalty, work: _Workspace) -> None:
    """Fill `lqa_matrix`. Under the LQA, the penalty on C = AᵀB is ½·tr(Aᵀ·lqa_matrix·A)."""
    r, k = work.B.shape
    lqa_weights(work.weights, penalty, work.norms)
    for component in range(r):
        for j in range(k):
            work.weighted_B[component, j] = work.B[component, j] * work.weights[j]
    inner_products(work.lqa_matrix, work.weighted_B, work.B)


@allocating
def _orthonormalize(A: Array, B: Array, vectors: SingularVectors) -> int:
    """Make A's rows orthonormal with as little turning as can be, keeping C = AᵀB.

    Returns B's rank. As after `procrustes_step`, A then lacks the directions that B does not use.
    """
    r = len(A)
    BBt = np.empty((r, r))
    inner_products(BBt, B, B)
    M = np.empty(A.shape)  # B·Cᵀ: (3.1) with C in place of S
    multiply(M, BBt, A)
    old_A = np.empty(A.shape)
    copy(old_A, A)
    rank = procrustes_step(A, M, vectors)

    # The new B is A·C = (A·old_Aᵀ)·old_B.
    change_of_basis = np.empty((r, r))
    inner_products(change_of_basis, A, old_A)
    old_B = np.empty(B.shape)
    copy(old_B, B)
    multiply(B, change_of_basis, old_B)
    return rank


@allocating
def _complete_A(
    X: Array, slopes: Array, kept: Array, penalty: GroupPenalty, work: _Workspace
) -> None:
    """Fill A's free directions from the loss's gradient in C, which is slopes·Xᵀ."""
    n_groups = len(penalty.lams)
    curvatures = np.empty((1, n_groups))
    fill_vector(curvatures[0], work.typical_curvature)
    limits = np.empty(n_groups)
    gradient_limits(limits, penalty, work.norms, curvatures)
    fill_vector(limits[: work.n_covariates], np.inf)  # a covariate needs no direction of A

    gradient = np.empty((len(slopes), len(X)))
    inner_products(gradient, slopes, X)
    scale_rows(gradient, kept)
    fill_free_directions(work.A, work.vectors, gradient, limits, penalty.starts)


@inner
def _b_residual(
    X: Array, penalty: GroupPenalty, curvature: LocalCurvature, work: _Workspace, slopes: Array
) -> float:
    """The optimality residual in B, given the cells' slopes. Fills the workspace's `gradients`."""
    gradients = work.gradients
    multiply(gradients.score_slopes, work.A, slopes)
    inner_products(gradients.of_loss, gradients.score_slopes, X)
    multiply(gradients.rotated_of_loss, curvature.rotation, gradients.of_loss)
    multiply(gradients.rotated_B, curvature.rotation, work.B)

    gradient = gradients.rotated_of_objective
    copy(gradient, gradients.rotated_of_loss)
    lqa_weights(work.weights, penalty, work.norms)
    add_penalty_gradient(gradient, gradients.rotated_B, work.weights)
    gradient_limits(gradients.limits, penalty, work.norms, curvature.curvatures)
    return optimality_residual(gradients.violations, gradient, gradients.limits, penalty.starts)


@inlined
def _b_step(
    curvature: LocalCurvature,
    is_root: bool,
    penalty: GroupPenalty,
    damping: float,
    tol: float,
    stop: Array,
    work: _Workspace,
) -> None:
    """Move B toward the minimum of the penalty plus the loss's quadratic approximation about B.

    Damping multiplies the curvature. Here all else is divided by it instead, which has the same
    minimum and leaves the Gram matrices as they are.
    """
    rotation, grams, curvatures = curvature
    rotated_B = work.gradients.rotated_B
    r, k = rotated_B.shape

    # The approximation's gradient at B is B·G − T, and must be the loss's.
    H = np.empty((r, grams.shape[2]))
    compute_H(H, rotated_B, grams)
    T = np.empty((r, k))
    compute_BG(T, H, grams, is_root)
    add_scaled(T, -1.0 / damping, work.gradients.rotated_of_loss)

    # A run of one problem, with T as its S and so without a rank limit.
    damped = _divided(penalty, damping)
    quadratic = Quadratic(grams, is_root, curvatures, damped.ridges, damped.starts)
    tols = np.empty(1)
    tols[0] = _B_STEP_TOL * tol / damping
    lams = damped.lams.reshape((1, len(damped.lams)))
    run = Run(lams, damped.shape, tols, _B_STEP_PROGRESS, _B_STEP_ROUNDS, 0.0, stop)
    unused_A = np.empty((1, r, r))
    unused_report = np.empty((1, REPORT))
    _alternate(quadratic, T, run, rotated_B.reshape((1, r, k)), unused_A, unused_report)

    inverse_rotation = np.empty((r, r))
    transpose(inverse_rotation, rotation)
    multiply(work.B, inverse_rotation, rotated_B)
    _move_to_covariates(work.B, work.coefs)


@allocating
def _divided(penalty: GroupPenalty, divisor: float) -> GroupPenalty:
    """The penalty over a number. Its bends are multiples of λ, so they are scaled to stay put."""
    n_groups = len(penalty.lams)
    lams = np.empty(n_groups)
    ridges = np.empty(n_groups)
    for g in range(n_groups):
        lams[g] = penalty.lams[g] / divisor
        ridges[g] = penalty.ridges[g] / divisor
    start, end, power = penalty.shape
    return GroupPenalty(penalty.starts, lams, ridges, (start * divisor, end * divisor, power))


@inner
def _move_to_covariates(B: Array, coefs: Array) -> None:
    """Zero B's columns for the covariates, and add their effect to the covariates' coefficients."""
    n_covariates = len(coefs) - len(B)
    A = coefs[n_covariates:]
    for j in range(n_covariates):
        for component in range(len(B)):
            add_scaled(coefs[j : j + 1], B[component, j], A[component : component + 1])
            B[component, j] = 0.0


@inner
def _after_rise(damping: _Damping) -> _Damping:
    """The damping after a step that raised the objective."""
    return _Damping(damping.multiplier * _DAMPING_RISE, damping.least_residual)


@inner
def _after_fall(damping: _Damping) -> _Damping:
    """The damping after a step that lowered the objective by more than its rounding error."""
    return _Damping(max(damping.multiplier * _DAMPING_FALL, 1.0), damping.least_residual)


@inner
def _after_residual(damping: _Damping, residual: float, is_undecided: bool) -> _Damping:
    """The damping given a new residual, which judges a step that the objective could not."""
    if is_undecided and residual > _RESIDUAL_RISE * damping.least_residual:
        return _Damping(damping.multiplier / _DAMPING_FALL, residual)
    return _Damping(damping.multiplier, min(damping.least_residual, residual))


@inner
def _costs(design: CellDesign, A: Array, n_covariates: int) -> tuple[float, float]:
    """About how many multiplications a round takes, and a renewal of the curvature."""
    k, n = design.X.shape
    r, q = A.shape
    m = n_covariates + r
    products_with_X = _PASS_COST * r * k
    newton = q * m * (m + _NEWTON_COST)
    round_cost = n * (products_with_X + newton + q * _CELL_COST)
    if design.is_root:
        return round_cost, r * n * k * _PASS_COST
    gram_cost = r * n * k * (k / 2.0 + _WEIGHTING_COST)
    return round_cost, gram_cost + _LEAST_GRAM_ROUNDS * round_cost
