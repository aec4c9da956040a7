"""A ridge on some or all of the terms, tuned on the folds, with its components shrunk or cut."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from penrrr.core.candidate import WEAK_RIDGE, Candidate
from penrrr.core.fitting.ridges import RidgeProblem
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Forward
from penrrr.core.problem import Problem
from penrrr.tuning.budget import is_dear
from penrrr.tuning.evaluations import MOST_OPEN_RANK, OPEN_RANK, Evaluations, Variant
from penrrr.tuning.evaluator import Evaluator

SHRINKS = (0.0, 0.001, 0.003, 0.01, 0.03, 0.1)

# The ridges that are scanned, in decades from the largest axis's variance.
_TOP = 1.5
_BOTTOM = -7.0
_CLOSED_FORM_STEP = 0.25
_SOLVED_STEP = 0.75  # where each ridge takes a solve, the scan also ends once the error rises
_SOLVED_AT_FIRST = 4
_SCANNED_STEP = 4  # where solves are dear, only every so many splits scan: their curve is smooth
_MULTIPLIERS = 10 ** np.array([1.0, 0.5, 0.0, -0.5])  # of each response's own ridge

_ALIKE = 0.01  # the share by which two ridges' errors may differ, on wide data, and count as equal
_MOST_FORGONE = 0.05  # but never more than this share of the gain on the null model
_WITH_SHRINKAGE = 0.5  # of the best ridge, as shrinking the components does part of its work


def least_ridge(whole: Problem) -> float:
    return WEAK_RIDGE if whole.split.layout.likelihood.can_separate else 0.0


def best_ridge(evaluator: Evaluator, prepared: list[RidgeProblem]) -> float:
    """The ridge of least held-out error, with nothing shrunk or cut."""
    whole, *folds = prepared
    weights = evaluator.weights
    if is_dear(evaluator.problems, len(whole.axes.terms)):
        folds = folds[::-_SCANNED_STEP]
        weights = weights[::-_SCANNED_STEP]

    def held_out(ridges: Array) -> Array:
        errors = evaluator.team.each(lambda fold: fold.held_out(ridges), folds)
        return weights @ np.array(errors)

    if whole.factors is not None:
        return float(np.exp(_lowest_point(np.log(_MULTIPLIERS), held_out(_MULTIPLIERS))))

    ridges = errors = np.zeros(0)
    for batch in _batches(evaluator.whole, whole):
        ridges = np.append(ridges, batch)
        errors = np.append(errors, held_out(batch))
        if errors.argmin() < len(errors) - 1:
            break
    n = whole.axes.split.n
    columns = evaluator.whole.predictors.grouping.widths[whole.axes.terms].sum()
    # With many rows to a column, nearly all of the error is noise that no ridge can change.
    best = _pick_ridge(ridges, errors, tolerance=_ALIKE * min(columns / n, 1.0))
    # A ridge is a prior, which weighs less against all the rows than against a fold's.
    share = np.mean([fold.axes.split.n for fold in folds]) / n
    return max(float(share * best), least_ridge(evaluator.whole))


def _batches(whole: Problem, prepared: RidgeProblem) -> list[Array]:
    """Decreasing ridges, from one that leaves nothing of any axis to one that shrinks none."""
    weights = prepared.axes.ridge_weights
    unit = whole.loss.curvature / (weights[weights > 0].min() if weights.any() else 1.0)
    step = _CLOSED_FORM_STEP if whole.solver.has_closed_form else _SOLVED_STEP
    bottom = _BOTTOM - prepared.factor_decades
    ridges = np.maximum(unit * 10 ** np.arange(_TOP, bottom, -step), least_ridge(whole))
    ridges = np.unique(ridges)[::-1]
    if whole.solver.has_closed_form:
        return [ridges]
    return np.split(ridges, range(_SOLVED_AT_FIRST, len(ridges)))


def _pick_ridge(ridges: Array, errors: Array, tolerance: float) -> float:
    """The best; or where the curve stays level down to the smallest, the largest that is as good.

    On wide data the smallest would give the training responses back, and gain nothing by it.
    """
    order = np.argsort(ridges)
    x = np.log(ridges[order])
    y = errors[order]
    gain = y[-1] - y.min()  # the largest ridge leaves the null model
    limit = y.min() + min(tolerance * y.min(), _MOST_FORGONE * gain)
    if y[0] > limit:
        return float(np.exp(_lowest_point(x, y)))
    last = np.flatnonzero(y <= limit)[-1]
    return float(np.exp(np.interp(limit, y[last : last + 2], x[last : last + 2])))


def _lowest_point(x: Array, y: Array) -> float:
    """Of the parabola through the lowest y and its two neighbours."""
    order = np.argsort(x)
    x = x[order]
    y = y[order]
    at = int(np.argmin(y))
    if not 0 < at < len(x) - 1:
        return x[at]
    left, right = np.diff(y[at - 1 : at + 2]) / np.diff(x[at - 1 : at + 2])
    return (x[at - 1] + x[at]) / 2 + (x[at + 1] - x[at - 1]) / 2 * left / (left - right)


def tune_ridge(
    evaluator: Evaluator, template: Candidate, given: tuple[float, ...] | None
) -> list[Evaluations]:
    """Evaluate the template's terms under the `given` ridges, or else under the best.

    The template has full rank, and no ridge or shrinkage.
    """
    prepared = cache(evaluator.ridge_problems)
    found = _empty_evaluations(evaluator, template)
    best = np.nan
    sparingly = False
    if given is None:
        problems = prepared(template, exact=False)
        best = best_ridge(evaluator, problems)
        sparingly = is_dear(evaluator.problems, len(problems[0].axes.terms))
    for evaluations in found:
        ridges = np.unique(given or _near(best, evaluations, evaluator.whole, sparingly))
        batches = [ridges[ridges > 0][::-1], ridges[ridges == 0]]
        if template.per_response:
            batches = list(ridges[:, None])
        for batch in filter(len, batches):
            problems = prepared(evaluations.solved, exact=not batch.any())
            evaluator.add_ridges(evaluations, problems, batch)
    return found


def _near(best: float, evaluations: Evaluations, whole: Problem, sparingly: bool) -> list[float]:
    """The ridges to evaluate: the best for a plain fit, and a weaker one for its variants."""
    solved = evaluations.solved
    plain = Variant(solved.rank, 0.0)
    weaker = max(_WITH_SHRINKAGE * best, least_ridge(whole))
    if evaluations.variants == [plain] or solved.per_response:
        return [best]
    if sparingly:
        return [math.sqrt(best * weaker)]
    if solved.is_dense and solved.rank > MOST_OPEN_RANK:  # each ridge's components are dear
        return [weaker]
    return [best, weaker]


def _empty_evaluations(evaluator: Evaluator, template: Candidate) -> list[Evaluations]:
    """What to solve for the plan's ranks and shrinkage, and the variants that each solve gives."""
    plan = evaluator.plan
    assert plan.auto is not None
    shrinks = plan.auto.shrinks or SHRINKS
    highest = _highest_rank(evaluator.whole, template)
    if highest == 0:
        return [Evaluations(template, [Variant(min(plan.ranks or [1]), min(shrinks))])]

    variants = [Variant(rank, s) for rank in plan.ranks or [OPEN_RANK] for s in shrinks if s > 0]
    if 0.0 not in shrinks:
        return [Evaluations(template, variants)]

    # For least squares on given terms, cutting the components off is the fit under a rank limit.
    can_cut = evaluator.whole.solver.has_closed_form and template.lam == 0
    ranks = plan.ranks
    if ranks is None:
        lower = range(1, min(highest, MOST_OPEN_RANK + 1)) if can_cut else []
        ranks = (highest, *lower)
    apart = []
    for rank in ranks:
        alone = Evaluations(replace(template, rank=rank), [Variant(rank, 0.0)])
        if rank == template.rank > MOST_OPEN_RANK:  # which needs no components found
            apart.append(alone)
        elif can_cut or rank >= highest:
            variants.append(Variant(rank, 0.0))
        elif template.lam > 0 or max(shrinks) == 0:  # otherwise a slight shrinkage stands in
            apart.append(alone)
    return [Evaluations(template, variants), *apart] if variants else apart


def _highest_rank(whole: Problem, template: Candidate) -> int:
    """A rank limit that cannot bind on the template's terms, in any split; 0 if it has none."""
    if not isinstance(template.penalty, Forward):
        return whole.full_rank
    widest_first = np.sort(whole.predictors.grouping.widths)[::-1]
    return min(whole.full_rank, int(widest_first[: template.penalty.n_terms].sum()))
