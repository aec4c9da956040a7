"""The short lists of a search: which sizes, and for a named penalty, at which λ."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.fitting import stages
from penrrr.core.fitting.forward import forward_terms, never_dropped
from penrrr.core.fitting.ridges import kept_terms
from penrrr.core.penalties import Forward
from penrrr.core.problem import Problem
from penrrr.errors import InputError
from penrrr.tuning.budget import is_dear
from penrrr.tuning.criteria import NEARLY_ALL
from penrrr.tuning.evaluations import Evaluations, lowest_error
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.plan import Auto
from penrrr.tuning.ridges import tune_ridge

#: The sizes that every search scores, and that the summary reports.
HEADLINE_SIZES = (5, 10, 20)
#: The default's longest list, and so the number of terms that have a place in its order.
LONGEST = 50
_OTHER_SIZES = (1, 2, 3, 4, 7, 14, 30, LONGEST, 70, 100, 150, 200, 300, 500)

_ABOVE_ALL = 100.0  # times λ_max, where no fold selects anything either
_DECADES = 4  # how far below λ_max a named penalty's lists are sought
_GROWTH = 1.25  # beyond the headline sizes, each of its lists is longer than the last by this
# The search for a number of terms ends when its two λ are this close, as a share; or when λ has
# fallen so far since a term last entered.
_CLOSE = 1e-6
_FAR_BELOW = 1e-9


def check_size(size: int, least: int) -> None:
    """Refuse a list that has no room for the `least` terms that are never dropped."""
    if size < least:
        raise InputError(f"n_selected must be at least {least}: so many terms are never dropped.")


def tune_lists(evaluator: Evaluator, template: Candidate, brief: bool) -> list[Evaluations]:
    """Evaluate ever longer lists that the template's penalty selects, until they are enough."""
    fixed = evaluator.plan.auto
    assert fixed is not None
    selections = _selections(evaluator, template, fixed.most_terms)
    found = []
    errors: dict[int, float] = {}
    while selection := evaluator.team.run(partial(next, selections, None)):
        new = tune_ridge(evaluator, selection, fixed.ridges)
        found += new
        errors[size_of(new[0])] = lowest_error(new)
        if evaluator.plan.lams is None and _are_enough(errors, fixed, brief):
            break
    return found


def size_of(evaluations: Evaluations) -> int:
    """The number of terms on a list."""
    return int(evaluations.selection.n_selected.max())


def _are_enough(errors: dict[int, float], fixed: Auto, brief: bool) -> bool:
    """`errors` has the lowest of each size so far."""
    longest = max(errors)
    wanted = fixed.most_terms
    if wanted is not None:
        return longest >= (wanted if brief else max(wanted, *HEADLINE_SIZES))
    if longest < max(HEADLINE_SIZES):
        return False
    if longest >= LONGEST and not fixed.selectors:
        return True
    return longest >= 2 * min(errors, key=errors.__getitem__)


def _selections(
    evaluator: Evaluator, template: Candidate, wanted: int | None
) -> Iterator[Candidate]:
    """The lists, the shortest first."""
    whole = evaluator.whole
    plan = evaluator.plan
    if isinstance(template.penalty, Forward):
        sparingly = is_dear(evaluator.problems, max(HEADLINE_SIZES))
        return _forward_lists(whole, template, plan.settings, wanted, sparingly)
    template = replace(template, refit="ridge")
    if plan.lams is not None:
        return (replace(template, lam=lam) for lam in plan.lams)
    return _penalty_lists(whole, template, plan.settings, wanted)


def _forward_lists(
    whole: Problem, template: Candidate, settings: Settings, wanted: int | None, sparingly: bool
) -> Iterator[Candidate]:
    """Lists of increasing size, one of them the size `wanted`; `sparingly`, few besides that."""
    least = never_dropped(settings)
    sizes = {least, *HEADLINE_SIZES}
    if not sparingly:
        sizes.update(_OTHER_SIZES)
    if wanted is not None:
        sizes.add(wanted)
    reached = -1
    for size in sorted(size for size in sizes if size >= least):
        count = len(forward_terms(whole, settings, size))
        if count > reached:
            yield replace(template, penalty=Forward(count))
        reached = count


def _penalty_lists(
    whole: Problem, template: Candidate, settings: Settings, wanted: int | None
) -> Iterator[Candidate]:
    """The template's selections down its path, one of them as near to `wanted` as can be."""
    assert template.penalty is not None

    def count(lam: float) -> int:
        return len(kept_terms(whole, replace(template, lam=lam), settings))

    per_decade = settings.control.per_decade
    shares = np.append(_ABOVE_ALL, 10 ** (-np.arange(1, _DECADES * per_decade) / per_decade))
    lam_max = stages.path_of(whole, template, settings).lam_max
    lams = settings.from_lasso_lam(template.penalty, shares * lam_max)
    last_size = -1
    for size, plateau in groupby(lams.tolist(), count):
        # The folds are likeliest to select as many in the middle of the λ that give this size.
        own_lams = list(plateau)
        lam = own_lams[len(own_lams) // 2]
        if wanted is not None and last_size < wanted < size:
            nearest = lam_for_size(count, lam, wanted)
            if count(nearest) > last_size:
                yield replace(template, lam=nearest)
        if size > NEARLY_ALL * whole.split.free_rows and last_size >= 0:
            return
        is_due = size <= max(HEADLINE_SIZES) or size >= _GROWTH * last_size or size == wanted
        if size > last_size and is_due:
            yield replace(template, lam=lam)
            last_size = size


def lam_for_size(count: Callable[[float], int], lam: float, size: int) -> float:
    """A λ with the most terms up to `size`, by bisection on its logarithm from this one."""
    too_low, too_high = 0.0, np.inf
    best, best_count = 0.0, -1
    while too_high > too_low * (1 + _CLOSE) and lam > _FAR_BELOW * best:
        found = count(lam)
        if found == size:
            return lam
        if found > size:
            too_low = lam
        else:
            too_high = lam
            if found > best_count:
                best, best_count = lam, found

        if too_high == np.inf:
            lam = 2 * too_low
        elif too_low == 0:
            lam = too_high / 2
        else:
            lam = float(np.sqrt(too_low * too_high))
    return best
