"""The options that ask for a tuned ridge: `n_selected`, ``refit="ridge"`` and `per_response`."""

from dataclasses import replace
from typing import Any

from penrrr.core.fitting.forward import never_dropped
from penrrr.core.layout import Layout
from penrrr.core.penalties import SCAD, Forward, Penalty
from penrrr.errors import InputError
from penrrr.tuning import Plan, lists
from penrrr.tuning.criteria import CRITERIA
from penrrr.tuning.plan import Auto


def check_per_response(
    plan: Plan, layout: Layout, ridges: tuple[float, ...] | None, wants_list: bool
) -> None:
    """Refuse per_response=True where it has no meaning."""
    selects = any(
        penalty is not None and (plan.lams != (0.0,) or isinstance(penalty, Forward))
        for penalty, _ in plan.pairs
    )
    if not layout.likelihood.is_gaussian.all():
        cause = "needs Gaussian responses. Leave it out"
    elif plan.select in CRITERIA:
        cause = "is judged by cross-validation alone. Give select='cv'"
    elif selects or wants_list or plan.responses != (0,):
        cause = "is only for fits that select nothing. Give penalty=None, or leave it out"
    elif 0.0 in (ridges or ()):
        cause = "multiplies a positive ridge by each response's factor. Give ridge=1, or none"
    elif any(plan.whitens):
        cause = "needs the responses apart, and whiten=True mixes them. Leave one out"
    else:
        return
    raise InputError(f"per_response=True {cause}.")


def _check_short_list(plan: Plan, penalties: tuple[Any, ...], n_selected: int | None) -> None:
    """Refuse the options that do not go with `n_selected`, or with refit="ridge"."""
    option = "refit='ridge'" if n_selected is None else "n_selected"
    idle = [one for one in penalties if isinstance(one, Penalty) and not one.selects]
    if plan.select in CRITERIA:
        cause = "is tuned by cross-validation. Give select='cv' or 'cv1se'"
    elif plan.responses != (0,):
        cause = "does not go with select_responses. Leave the other responses out of the model"
    elif idle:
        cause = f"needs a penalty that drops terms, which {idle[0]} does not. Name another"
    elif any(isinstance(one, Forward) for one in penalties):
        cause = "selects forward by default, at every size. Leave penalty out"
    elif n_selected is not None and plan.lams is not None:
        cause = "and lam both set the number of terms. Give one of them"
    elif n_selected is not None and plan.refits not in [(None,), ("ridge",), ("ols",)]:
        cause = "fits its terms again by a ridge or by least squares. Give refit='ridge' or 'ols'"
    else:
        return
    raise InputError(f"{option} {cause}.")


def with_short_lists(
    plan: Plan, penalties: tuple[Any, ...], fixed: Auto, n_selected: int | None
) -> Plan:
    """The plan in which the penalties select short lists. Without a name, `Forward` does."""
    _check_short_list(plan, penalties, n_selected)
    unnamed = Forward() if plan.lams is None else SCAD()
    selectors = [one if isinstance(one, Penalty) else unnamed for one in penalties]
    fixed = replace(fixed, selectors=tuple(dict.fromkeys(selectors)), refit_given=any(plan.refits))
    if n_selected is not None:
        lists.check_size(n_selected, never_dropped(plan.settings))
        if plan.refits == ("ols",):
            fixed = replace(fixed, ridges=fixed.ridges or (0.0,), shrinks=fixed.shrinks or (0.0,))
        return replace(plan, pairs=(), refits=(None,), auto=fixed).with_most_terms(n_selected)
    if fixed.ridges and fixed.shrinks and plan.only() is not None:
        return plan
    others = tuple(refit for refit in plan.refits if refit != "ridge")
    if not others:
        return replace(plan, pairs=(), refits=(None,), auto=fixed)
    return replace(plan, refits=others, auto=fixed)
