"""The alternating LQA loop: least squares, and the B-step of every other loss.

It minimizes ½·tr(B·G·Bᵀ) − tr(A·S·Bᵀ) + penalty(B) over B (r × k), and over A (r × q) with
orthonormal rows. S (q × k) is the paper's YᵀX / n. See `quadratic` for G, H and T = A·S.

That is the paper's objective with RSS / 2n as its loss, so the penalty here is the paper's over 2n.

`_solve` is the loop. Each round takes the A-step (3.1), and then a sweep over B's groups, which
takes the place of the paper's threshold on small rows. Where the sweeps converge slowly, as with
correlated predictors, each round also takes the ridge regression (3.5). None of the three can raise
the objective. The extrapolation between rounds, and `_complete_A`, are not in the paper.
"""

from typing import NamedTuple

import numpy as np

from penrrr.core.kernels import anderson
from penrrr.core.kernels.anderson import History
from penrrr.core.kernels.group_penalty import (
    GroupPenalty,
    add_penalty_gradient,
    gradient_limits,
    group_norms,
    lqa_weights,
    optimality_residual,
    total_penalty,
)
from penrrr.core.kernels.jit import MATRIX, STACK, Array, entry, inlined, inner, merged
from penrrr.core.kernels.linalg import (
    add_scaled,
    copy,
    multiply,
    scale,
    set_identity,
    transpose,
)
from penrrr.core.kernels.lqa import factorize, is_factorized, lqa_step, no_system
from penrrr.core.kernels.procrustes import (
    SingularVectors,
    fill_free_directions,
    new_singular_vectors,
    procrustes_step,
)
from penrrr.core.kernels.quadratic import (
    QUADRATIC,
    Quadratic,
    compute_BG,
    compute_H,
    quadratic_loss,
    update_H,
)
from penrrr.core.kernels.run import (
    LQA_STEPS,
    RUN,
    Run,
    first_unsolved,
    is_interrupted,
    set_start,
    write_report,
)
from penrrr.core.kernels.sweep import SweepScratch, new_sweep_scratch, threshold_sweep

_HISTORY_DEPTH = 6  # the rounds that are extrapolated from
_ROUNDING = 1e-14  # of the objective, as a share of the loss

# Extrapolation magnifies the rounding error in H. So H is computed afresh when the history is empty
# and H is this many rounds old, and at twice that age the history is emptied for it.
_H_LIFETIME = 16

# When to factorize for (3.5).
_REVIEW_INTERVAL = 4  # it is considered once in so many rounds, which often suffice without it
_REVIEWS_AHEAD = 2  # and passed over if the rounds would converge within so many more reviews
_GROUP_COST = 100.0  # of a sweep's visit to a group, in multiplications
_ENTRY_COST = 30.0  # of copying an entry of G, in multiplications


class _Workspace(NamedTuple):
    """The arrays that the steps of a round share. B and H are views of the history's point."""

    B: Array  # r × k
    H: Array  # r × width: B·G, or B·L where G = L·Lᵀ is given by L
    T: Array  # r × k: A·S
    St: Array  # k × q: Sᵀ, where there is a rank limit
    M: Array  # r × q: B·Sᵀ, the matrix that (3.1) decomposes
    vectors: SingularVectors  # of M
    At: Array  # q × r: Aᵀ
    BG: Array  # r × k: B·G
    C_descent: Array  # q × k: the negative gradient in C, needed while B's rank is below r
    norms: Array  # k: begins with each group's norm in B
    weights: Array  # k: the diagonal that (3.5) adds to G
    gradient: Array  # r × k: the objective's, in B
    limits: Array  # groups: the largest gradient norm that each can have at an optimum
    violations: Array  # k: begins with each group's gradient norm less its limit


class _Schedule(NamedTuple):
    """What decides when (3.5)'s matrix is factorized."""

    is_due: bool  # whether to factorize in this round
    cost: float  # of the rounds since the last factorization, in multiplications
    earlier_residual: float  # in the round after the last review


@entry(QUADRATIC, MATRIX, RUN, STACK, STACK, MATRIX)
def alternate(
    quadratic: Quadratic, S: Array, run: Run, all_B: Array, all_A: Array, report: Array
) -> None:
    """Solve each problem of the run, and fill its entry of `all_B`, `all_A` and `report`.

    `all_B` (problems × r × k) comes with the starts; `all_A` is problems × r × q. Nothing but a
    start is carried from one problem to the next, so that none depends on which others are in the
    run.
    """
    _, r, k = all_B.shape
    q = len(S)
    n_grams, _, width = quadratic.grams.shape
    point_size = r * k + r * width  # B and H, of which B alone decides the extrapolation
    history = anderson.new_history(np.int64(_HISTORY_DEPTH), point_size, r * k, r, k)
    scratch = new_sweep_scratch(n_grams, r, k)
    work = _new_workspace(quadratic, history.point, r, q)
    if r < q:
        transpose(work.St, S)
    for problem in range(first_unsolved(run), len(all_B)):
        if is_interrupted(run):
            return
        A = all_A[problem]
        set_start(work.B, all_B, problem, run.stride)
        set_identity(work.vectors.V)
        if r == q:  # without a rank limit, A stays I
            set_identity(A)
            copy(work.T, S)
        anderson.forget(history)
        _solve(quadratic, S, run, problem, A, work, history, scratch, report[problem])
        copy(all_B[problem], work.B)


@inlined
def _new_workspace(quadratic: Quadratic, point: Array, r: int, q: int) -> _Workspace:
    """The workspace for rank r and q responses, with B and H in `point`."""
    _, k, width = quadratic.grams.shape
    return _Workspace(
        B=point[: r * k].reshape((r, k)),
        H=point[r * k :].reshape((r, width)),
        T=np.empty((r, k)),
        St=np.empty((k if r < q else 0, q)),
        M=np.empty((r, q)),
        vectors=new_singular_vectors(r, q),
        At=np.empty((q, r)),
        BG=np.empty((r, k)),
        C_descent=np.empty((q, k)),
        norms=np.empty(k),
        weights=np.empty(k),
        gradient=np.empty((r, k)),
        limits=np.empty(len(quadratic.ridges)),
        violations=np.empty(k),
    )


@inlined
def _solve(
    quadratic: Quadratic,
    S: Array,
    run: Run,
    problem: int,
    A: Array,
    work: _Workspace,
    history: History,
    scratch: SweepScratch,
    report: Array,
) -> None:
    """Take rounds from work.B until one problem of the run is solved, and fill its report."""
    B, H, T = work.B, work.H, work.T
    norms, weights = work.norms, work.weights
    penalty = GroupPenalty(quadratic.starts, run.lams[problem], quadratic.ridges, run.shape)
    goal = run.tols[problem]  # for the optimality residual
    system = no_system()
    schedule = _Schedule(is_due=False, cost=0.0, earlier_residual=0.0)
    objective_to_beat = np.inf  # finite while the point is an extrapolated one
    rounds = lqa_steps = H_expiry = np.int64(0)
    while True:
        if anderson.is_empty(history) and rounds >= H_expiry:
            compute_H(H, B, quadratic.grams)
            H_expiry = rounds + _H_LIFETIME

        # Step 1: the best A for this B, by (3.1). Then the point can be judged.
        rank = _a_step(quadratic, S, penalty, A, work)
        loss = quadratic_loss(B, H, T, quadratic.is_root)
        penalty_value = total_penalty(penalty, norms)
        if _is_worse(loss, penalty_value, objective_to_beat):
            anderson.undo_extrapolation(history)
            objective_to_beat = np.inf
            continue
        n_active = lqa_weights(weights, penalty, norms)
        residual = _residual(quadratic, work)
        if rounds == 0 and run.progress * residual > goal:
            goal = run.progress * residual
        if residual <= goal or rounds >= run.max_iter or is_interrupted(run):
            write_report(report, loss, penalty_value, residual / run.tols[problem], rank, rounds)
            report[LQA_STEPS] = lqa_steps
            return
        rounds += 1
        anderson.begin_round(history)

        # Step 2: the best value for each group of B in turn, which decides the active ones.
        threshold_sweep(quadratic, penalty, T, B, H, norms, work.violations, scratch)

        # Step 3: all active groups at once, by (3.5), once a factorization is worth its cost.
        if is_factorized(system) or rounds % _REVIEW_INTERVAL == 0:
            n_active = lqa_weights(weights, penalty, norms)
        schedule = _advance(schedule, quadratic, A, n_active, rounds, residual, goal)
        if schedule.is_due:
            system = factorize(quadratic, weights)
        if is_factorized(system):
            lqa_step(quadratic, system, weights, T, B, H)
            group_norms(norms, B, penalty.starts)
            lqa_steps += 1

        # Extrapolate. The history starts afresh at the first (3.5), and when H is too old.
        if lqa_steps == 1 or rounds >= H_expiry + _H_LIFETIME:
            anderson.forget(history)
            objective_to_beat = np.inf
        else:
            objective_to_beat = _extrapolate(quadratic, penalty, history, T, B, H, norms)


@merged
def _a_step(
    quadratic: Quadratic, S: Array, penalty: GroupPenalty, A: Array, work: _Workspace
) -> int:
    """Make A the best for B, and T = A·S. Returns B's rank, or r if there is no rank limit.

    It also brings the workspace's `norms` and `limits` up to date with B.
    """
    r, q = A.shape
    group_norms(work.norms, work.B, penalty.starts)
    gradient_limits(work.limits, penalty, work.norms, quadratic.curvatures)
    if r >= q:
        return r
    multiply(work.M, work.B, work.St)
    rank = procrustes_step(A, work.M, work.vectors)
    if rank < r:
        _complete_A(quadratic, S, A, work)
    multiply(work.T, A, S)
    return rank


@inlined
def _complete_A(quadratic: Quadratic, S: Array, A: Array, work: _Workspace) -> None:
    """Fill A's free directions from the negative gradient in C = AᵀB, which is S − Aᵀ·B·G."""
    compute_BG(work.BG, work.H, quadratic.grams, quadratic.is_root)
    transpose(work.At, A)
    multiply(work.C_descent, work.At, work.BG)
    add_scaled(work.C_descent, -1.0, S)
    scale(work.C_descent, -1.0)
    fill_free_directions(A, work.vectors, work.C_descent, work.limits, quadratic.starts)


@merged
def _residual(quadratic: Quadratic, work: _Workspace) -> float:
    """The optimality residual, from the gradient B·G − T + B·diag(weights). Fills `violations`."""
    compute_BG(work.gradient, work.H, quadratic.grams, quadratic.is_root)
    add_scaled(work.gradient, -1.0, work.T)
    add_penalty_gradient(work.gradient, work.B, work.weights)
    return optimality_residual(work.violations, work.gradient, work.limits, quadratic.starts)


@merged
def _extrapolate(
    quadratic: Quadratic,
    penalty: GroupPenalty,
    history: History,
    T: Array,
    B: Array,
    H: Array,
    norms: Array,
) -> float:
    """Extrapolate B and H. Returns the objective before that, or infinity if they did not move."""
    objective = quadratic_loss(B, H, T, quadratic.is_root) + total_penalty(penalty, norms)
    if not anderson.extrapolate(history):
        return np.inf
    if anderson.stop_at_zero(history, B, penalty):
        update_H(H, history.zeroing, quadratic.grams)
    return objective


@inner
def _is_worse(loss: float, penalty_value: float, objective_to_beat: float) -> bool:
    """Whether an extrapolation has raised the objective beyond rounding, or made it NaN."""
    if objective_to_beat == np.inf:
        return False
    return not loss + penalty_value <= objective_to_beat + _ROUNDING * abs(loss)


@merged
def _advance(
    schedule: _Schedule,
    quadratic: Quadratic,
    A: Array,
    n_active: int,
    rounds: int,
    residual: float,
    goal: float,
) -> _Schedule:
    """The schedule after another round.

    A factorization is due once the rounds since the last one have cost as much as it would, unless
    at their pace they will soon reach the goal. That bounds the time lost by either choice.
    """
    r, q = A.shape
    cost = schedule.cost + _round_cost(quadratic, r, q, n_active)
    is_due = False
    if rounds % _REVIEW_INTERVAL == 0 and n_active > 0:
        pace = residual / schedule.earlier_residual
        is_nearly_done = residual * pace**_REVIEWS_AHEAD <= goal
        is_due = cost >= _factorization_cost(quadratic, n_active) and not is_nearly_done
    if is_due:
        cost = 0.0
    earlier_residual = residual if rounds % _REVIEW_INTERVAL == 1 else schedule.earlier_residual
    return _Schedule(is_due, cost, earlier_residual)


@inlined
def _round_cost(quadratic: Quadratic, r: int, q: int, n_active: int) -> float:
    """About how many multiplications a round takes, without (3.5)."""
    _, k, width = quadratic.grams.shape
    per_component = k * _GROUP_COST + width * n_active  # the sweep
    if r < q:
        per_component += 2.0 * k * q  # the A-step
    if quadratic.is_root:
        per_component += 2.0 * k * width  # B·G from H
    return r * per_component


@inlined
def _factorization_cost(quadratic: Quadratic, n_active: int) -> float:
    """About how many multiplications it takes to form (3.5)'s matrices and factorize them."""
    n_grams, _, width = quadratic.grams.shape
    if quadratic.is_root:
        return n_grams * width * width * (width / 6 + n_active / 2)
    return n_grams * n_active * n_active * (n_active / 6 + _ENTRY_COST)
