"""The options of a fit, checked and turned into a plan."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.candidate import Refit, Settings
from penrrr.core.control import Control
from penrrr.core.layout import Layout
from penrrr.core.moments import MANY_RESPONSES
from penrrr.core.penalties import PENALTIES, SCAD, Penalty
from penrrr.errors import InputError, check_amount, check_choice, check_integer
from penrrr.formula import Design
from penrrr.model.options import FitOptions
from penrrr.tuning import Plan
from penrrr.tuning.auto import SPARSE
from penrrr.tuning.criteria import CRITERIA
from penrrr.tuning.plan import WEAK_RIDGE, Auto

MAX_CANDIDATES = 200_000


def _listed(value: Any, option: str, check: Callable[[Any], Any]) -> tuple[Any, ...]:
    """The distinct values of an option, where a list means "choose among these"."""
    many = isinstance(value, list | tuple | range | pd.Series | pd.Index) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )
    if many and not 0 < len(value) <= MAX_CANDIDATES:
        raise InputError(f"{option} must list from 1 to {MAX_CANDIDATES:,} values.")
    return tuple(dict.fromkeys(check(each) for each in (value if many else [value])))


def _penalty(value: Any, option: str, *others: str) -> Any:
    if value is None or isinstance(value, Penalty):
        return value
    if isinstance(value, type) and value in PENALTIES.values():
        return value()
    name = value.lower() if isinstance(value, str) else value
    check_choice(name, option, [*PENALTIES, *others])
    return PENALTIES[name]() if name in PENALTIES else name


def max_rank(design: Design, layout: Layout) -> int:
    return min(len(design.columns), layout.likelihood.free_responses)


def _ranks(rank: Any, design: Design, layout: Layout) -> tuple[int, ...] | None:
    if rank is None:
        return None
    p, q = len(design.columns), len(design.responses)
    classes = layout.likelihood.is_multinomial
    most = max_rank(design, layout)

    def check(value: Any) -> int:
        if isinstance(value, Integral) and int(value) > most:
            raise InputError(
                f"rank={value} is impossible: with {q} {'classes' if classes else 'responses'} "
                f"and {p} predictor columns the maximum is {most}."
            )
        return check_integer(value, "rank", 1)

    return tuple(sorted(_listed(rank, "rank", check)))


def _factors(penalty_factor: Any, design: Design) -> np.ndarray | None:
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
    return None if value is None else _listed(value, option, lambda x: check_amount(x, option))


def _shrinks(shrink: Any) -> tuple[float, ...] | None:
    shrinks = _amounts(shrink, "shrink")
    if shrinks and max(shrinks) >= 1:
        raise InputError(
            f"shrink must be below 1, which would remove every component; got {max(shrinks)!r}. "
            "Values from 0.001 to 0.1 are usual."
        )
    return shrinks


def _whitens(options: FitOptions, q: int, layout: Layout) -> tuple[bool, ...] | None:
    def check(value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"whiten must be True, False or a list of both; got {value!r}.")
        return bool(value)

    whitens = None if options.whiten is None else _listed(options.whiten, "whiten", check)
    for applies, cause in (
        (
            not layout.likelihood.has_units.all(),
            "needs Gaussian or Huber responses",
        ),
        (options.select_responses is not False, "mixes the responses, so none can be selected"),
        (q > MANY_RESPONSES, f"is limited to {MANY_RESPONSES} responses"),
    ):
        if applies and whitens and any(whitens):
            raise InputError(f"whiten=True {cause}. Leave it out.")
    return whitens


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
        return int(count) % q

    return _listed(value, "select_responses", check)


def make_plan(design: Design, layout: Layout, options: FitOptions) -> Plan:
    check_choice(options.select, "select", ["cv", "cv1se", *CRITERIA])
    check_choice(options.loss, "loss", ["mean", "sum"])
    if options.loss == "sum" and not layout.is_least_squares:
        raise InputError("loss='sum' is a sum of squares: it needs complete Gaussian responses.")
    if not isinstance(options.control, Control | None):
        raise InputError(f"control must be a penrrr.Control; got {options.control!r}.")

    q, lams = len(design.responses), _amounts(options.lam, "lam")
    responses, ridges = _responses(options.select_responses, q), _amounts(options.ridge, "ridge")
    whitens, shrinks = _whitens(options, q, layout), _shrinks(options.shrink)
    penalties = _listed(options.penalty, "penalty", lambda x: _penalty(x, "penalty", "auto"))
    refits: tuple[Refit, ...] = _listed(
        options.refit, "refit", lambda x: _penalty(x, "refit", "ols")
    )
    if penalties == (None,):
        for name, given in ("lam", lams and max(lams)), ("refit", any(refits)):
            if given:
                raise InputError(f"{name} has no meaning with penalty=None.")

    # Dense fits can be judged only by cross-validation, and make no selection to build on.
    sparse = options.select in CRITERIA or any(refits) or options.loss == "sum"
    stand_ins = (SCAD(),) if lams or responses != (0,) else SPARSE if sparse else ()
    named = [each for one in penalties for each in (stand_ins if one == "auto" else [one])]
    separable = layout.likelihood.can_separate

    def own_ridge(penalty: Penalty | None) -> float:
        last = [refit or penalty for refit in refits] if penalty else []
        flat = any(one == "ols" or one.flat for one in [penalty, *last] if one)  # type: ignore[union-attr]
        return WEAK_RIDGE * (separable and flat)

    pairs = [(one, ridge) for one in named for ridge in ridges or [own_ridge(one)]]
    factors = _factors(options.penalty_factor, design)
    plan = Plan(
        _ranks(options.rank, design, layout),
        tuple(dict.fromkeys(pairs)),
        lams and tuple(sorted(lams, reverse=True)),
        refits,
        options.select,
        Settings(options.control or Control(), factors, ridge_factors=factors),
        whitens or (False,),
        shrinks or (0.0,),
        responses,
        Auto(ridges, whitens, shrinks) if "auto" in penalties and not stand_ins else None,
    )
    lists = plan.ranks, plan.pairs, plan.whitens, plan.shrinks, responses, lams or range(50)
    count = np.prod([len(each or [1]) for each in lists], dtype=float)
    if (count := count * len(plan.stages())) > MAX_CANDIDATES:
        raise InputError(
            f"The lists make {count:,.0f} candidates; the limit is {MAX_CANDIDATES:,}."
        )
    return plan
