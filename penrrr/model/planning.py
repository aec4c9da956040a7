"""The options of a fit, checked and turned into a plan."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.candidate import WEAK_RIDGE, Refit, Settings
from penrrr.core.control import Control
from penrrr.core.layout import Layout
from penrrr.core.moments import MANY_RESPONSES
from penrrr.core.penalties import PENALTIES, SCAD, Forward, Penalty
from penrrr.errors import InputError, check_amount, check_choice, check_integer
from penrrr.formula import Design
from penrrr.model.options import FitOptions
from penrrr.model.ridge_options import check_per_response, with_short_lists
from penrrr.tuning import Plan
from penrrr.tuning.auto import SPARSE
from penrrr.tuning.criteria import CRITERIA
from penrrr.tuning.plan import Auto

MAX_CANDIDATES = 200_000
_TYPICAL_GRID = 50  # values of λ that the default grid counts as


def _listed(value: Any, option: str, check: Callable[[Any], Any]) -> tuple[Any, ...]:
    """The distinct values of an option, where a list means "choose among these"."""
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    if not (is_array or isinstance(value, list | tuple | range | pd.Series | pd.Index)):
        return (check(value),)
    if not 0 < len(value) <= MAX_CANDIDATES:
        raise InputError(f"{option} must list from 1 to {MAX_CANDIDATES:,} values.")
    return tuple(dict.fromkeys(map(check, value)))


def _penalty(value: Any, option: str, *keywords: str) -> Any:
    """A penalty from its name, class or instance; or None, or one of the option's `keywords`."""
    if value is None or isinstance(value, Penalty):
        return value
    if isinstance(value, type) and value in PENALTIES.values():
        return value()
    name = value.lower() if isinstance(value, str) else value
    check_choice(name, option, [*PENALTIES, *keywords])
    return PENALTIES[name]() if name in PENALTIES else name


def max_rank(design: Design, layout: Layout) -> int:
    return min(int(design.starts[-1]), layout.likelihood.free_responses)


def _ranks(rank: Any, design: Design, layout: Layout) -> tuple[int, ...] | None:
    if rank is None:
        return None
    noun = "classes" if layout.likelihood.is_multinomial else "responses"
    most = max_rank(design, layout)

    def check(value: Any) -> int:
        if isinstance(value, Integral) and int(value) > most:
            raise InputError(
                f"rank={value} is impossible: with {len(design.responses)} {noun} "
                f"and {len(design.columns)} predictor columns the maximum is {most}."
            )
        return check_integer(value, "rank", 1)

    return tuple(sorted(_listed(rank, "rank", check)))


def _penalty_factors(penalty_factor: Any, design: Design) -> np.ndarray | None:
    if penalty_factor is None:
        return None
    if not isinstance(penalty_factor, Mapping | pd.Series):
        raise InputError("penalty_factor must map terms to numbers, such as {'age': 0}.")
    factors = np.ones(len(design.terms))
    for term, factor in penalty_factor.items():
        factors[design.find_term(term)] = check_amount(factor, f"penalty_factor[{term!r}]")
    if not factors.any():
        raise InputError("penalty_factor leaves no term penalized. Use penalty=None for that.")
    return factors


def _amounts(value: Any, option: str) -> tuple[float, ...] | None:
    if value is None:
        return None
    return _listed(value, option, lambda amount: check_amount(amount, option))


def _shrinks(shrink: Any) -> tuple[float, ...] | None:
    shrinks = _amounts(shrink, "shrink")
    if shrinks and max(shrinks) >= 1:
        raise InputError(
            f"shrink must be below 1, which would remove every component; got {max(shrinks)!r}. "
            "Values from 0.001 to 0.1 are usual."
        )
    return shrinks


def _flags(value: Any, option: str) -> tuple[bool, ...] | None:
    def check(flag: Any) -> bool:
        if not isinstance(flag, bool | np.bool_):
            raise InputError(f"{option} must be True, False or a list of both; got {flag!r}.")
        return bool(flag)

    return None if value is None else _listed(value, option, check)


def _whitens(options: FitOptions, q: int, layout: Layout) -> tuple[bool, ...] | None:
    whitens = _flags(options.whiten, "whiten")
    if whitens is None:
        return None
    if not any(whitens):
        return whitens
    if not layout.likelihood.has_units.all():
        cause = "needs Gaussian or Huber responses"
    elif options.select_responses is not False:
        cause = "mixes the responses, so none can be selected"
    elif q > MANY_RESPONSES:
        cause = f"is limited to {MANY_RESPONSES} responses"
    else:
        return whitens
    raise InputError(f"whiten=True {cause}. Leave it out.")


def _responses(value: Any, q: int) -> tuple[int, ...] | None:
    """How many responses to keep, with 0 for all; or None to search."""
    if isinstance(value, bool | np.bool_):
        return None if value else (0,)

    def check(count: Any) -> int:
        if isinstance(count, bool) or not (isinstance(count, Integral) and 1 <= int(count) <= q):
            raise InputError(
                "select_responses must be True, to tune how many responses stay, or a number of "
                f"them from 1 to {q:,}; got {count!r}."
            )
        return 0 if count == q else int(count)

    return _listed(value, "select_responses", check)


def _in_place_of_auto(
    options: FitOptions,
    lams: tuple[float, ...] | None,
    responses: tuple[int, ...] | None,
    refits: tuple[Refit, ...],
) -> tuple[Penalty, ...]:
    """The penalties that "auto" stands for under these options; none if it can make its search."""
    if lams is not None or responses != (0,):
        return (SCAD(),)
    # Dense fits can be judged only by cross-validation, and make no selection to build on.
    if options.select in CRITERIA or any(refits) or options.loss == "sum":
        return SPARSE
    return ()


def _default_ridge(penalty: Penalty | None, refits: tuple[Refit, ...], layout: Layout) -> float:
    """A weak ridge where some stage leaves large terms unshrunk, and they could run to infinity."""
    if penalty is None or not layout.likelihood.can_separate:
        return 0.0
    for stage in penalty, *refits:
        if stage == "ols" or (isinstance(stage, Penalty) and stage.flat):
            return WEAK_RIDGE
    return 0.0


def _pairs(
    penalties: list[Penalty | None], fixed: Auto, refits: tuple[Refit, ...], layout: Layout
) -> tuple[tuple[Penalty | None, float], ...]:
    """Each named penalty with each of its ridges."""
    pairs = []
    for penalty in penalties:
        default = _default_ridge(penalty, refits, layout)
        if fixed.per_responses is not None and True in fixed.per_responses:
            default = 1.0  # which leaves each response's own ridge as it is
        pairs += [(penalty, ridge) for ridge in fixed.ridges or [default]]
    return tuple(dict.fromkeys(pairs))


def _check_single_options(options: FitOptions, layout: Layout) -> None:
    """Check the options that are not lists."""
    check_choice(options.select, "select", ["cv", "cv1se", *CRITERIA])
    check_choice(options.loss, "loss", ["mean", "sum"])
    if options.loss == "sum" and not layout.is_least_squares:
        raise InputError("loss='sum' is a sum of squares: it needs complete Gaussian responses.")
    if not isinstance(options.control, Control | None):
        raise InputError(f"control must be a penrrr.Control; got {options.control!r}.")


def _check_count(plan: Plan) -> None:
    lists = plan.ranks, plan.pairs, plan.whitens, plan.shrinks, plan.responses, plan.stages()
    count = math.prod(len(values) for values in lists if values)
    count *= _TYPICAL_GRID if plan.lams is None else len(plan.lams)
    if count > MAX_CANDIDATES:
        raise InputError(f"The lists make {count:,} candidates; the limit is {MAX_CANDIDATES:,}.")


def _refit(value: Any) -> Refit:
    refit: Refit = _penalty(value, "refit", "ols", "ridge")
    if isinstance(refit, Forward):
        raise InputError("Forward selection is no second stage. Give n_selected instead.")
    return refit


def make_plan(design: Design, layout: Layout, options: FitOptions) -> Plan:
    """The candidates that these options ask for."""
    _check_single_options(options, layout)
    q = len(design.responses)
    lams = _amounts(options.lam, "lam")
    responses = _responses(options.select_responses, q)
    fixed = Auto(
        _amounts(options.ridge, "ridge"),
        _whitens(options, q, layout),
        _shrinks(options.shrink),
        _flags(options.per_response, "per_response"),
    )
    penalties = _listed(options.penalty, "penalty", lambda one: _penalty(one, "penalty", "auto"))
    refits = _listed(options.refit, "refit", _refit)
    n_selected = options.n_selected
    if n_selected is not None:
        n_selected = check_integer(n_selected, "n_selected", 0)
    if penalties == (None,) and lams is not None and max(lams) > 0:
        raise InputError("lam has no meaning with penalty=None.")
    if penalties == (None,) and any(refits) and n_selected is None:
        raise InputError("refit has no meaning with penalty=None.")

    substitutes = _in_place_of_auto(options, lams, responses, refits)
    searches = "auto" in penalties and not substitutes
    named: list[Penalty | None] = []
    for penalty in penalties:
        named += substitutes if penalty == "auto" else [penalty]

    penalty_factors = _penalty_factors(options.penalty_factor, design)
    control = Control() if options.control is None else options.control
    plan = Plan(
        ranks=_ranks(options.rank, design, layout),
        pairs=_pairs(named, fixed, refits, layout),
        lams=None if lams is None else tuple(sorted(lams, reverse=True)),
        refits=refits,
        select=options.select,
        settings=Settings(control, penalty_factors, ridge_factors=penalty_factors),
        whitens=fixed.whitens or (False,),
        shrinks=fixed.shrinks or (0.0,),
        responses=responses,
        per_responses=fixed.per_responses or (False,),
        auto=fixed if searches else None,
    )
    _check_count(plan)
    if n_selected is not None and searches and not named and n_selected >= len(design.terms):
        n_selected = None  # every fit of the default is short enough
    wants_list = n_selected is not None or "ridge" in refits
    if any(plan.per_responses):
        check_per_response(plan, layout, fixed.ridges, wants_list)
    return with_short_lists(plan, penalties, fixed, n_selected) if wants_list else plan
