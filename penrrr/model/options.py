"""The options of a fit, checked and turned into a plan."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.control import Control
from penrrr.core.data import Layout
from penrrr.core.path import Refit, Settings
from penrrr.core.penalties import PENALTIES, Penalty
from penrrr.errors import InputError, check_amount, check_choice, check_integer, suggest
from penrrr.formula import Design
from penrrr.tuning import Plan
from penrrr.tuning.criteria import CRITERIA
from penrrr.tuning.plan import AUTO

MAX_CANDIDATES = 200_000
_ELSEWHERE = {"alpha": "lam", "lambda": "lam", "lambda_": "lam", "nrank": "rank", "nfolds": "cv"}


def refuse_unknown(unknown: Mapping[str, Any], function: Callable[..., Any]) -> None:
    for name in unknown:
        known = [each for each in inspect.signature(function).parameters if each != "unknown"]
        raise InputError(f"Unknown option {name!r}.{suggest(_ELSEWHERE.get(name, name), known)}")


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


def _ranks(rank: Any, design: Design, layout: Layout) -> tuple[int, ...] | None:
    if rank is None:
        return None
    p, q = len(design.columns), len(design.responses)
    classes = layout.likelihood is not None and layout.likelihood.multinomial
    most = min(p, q - classes)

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


def make_plan(
    design: Design,
    layout: Layout,
    *,
    rank: Any,
    penalty: Any,
    lam: Any,
    ridge: Any,
    refit: Any,
    penalty_factor: Any,
    select: str,
    loss: str,
    control: Control | None,
) -> Plan:
    check_choice(select, "select", ["cv", "cv1se", *CRITERIA])
    check_choice(loss, "loss", ["mean", "sum"])
    if loss == "sum" and layout.likelihood is not None:
        raise InputError("loss='sum' is a sum of squares: it needs complete Gaussian responses.")
    if not isinstance(control, Control | None):
        raise InputError(f"control must be a penrrr.Control; got {control!r}.")

    ridges = _listed(ridge, "ridge", lambda each: check_amount(each, "ridge"))
    pairs: list[tuple[Penalty | None, float]] = []
    for one in _listed(penalty, "penalty", lambda each: _penalty(each, "penalty", "auto")):
        if one == "auto" and ridges == (0.0,):
            pairs += AUTO
        else:
            chosen = [preset for preset, _ in AUTO] if one == "auto" else [one]
            pairs += [(each, amount) for each in chosen for amount in ridges]
    refits: tuple[Refit, ...] = _listed(refit, "refit", lambda each: _penalty(each, "refit", "ols"))
    lams = None if lam is None else _listed(lam, "lam", lambda each: check_amount(each, "lam"))
    if all(one is None for one, _ in pairs):
        for name, given in ("lam", lams and max(lams)), ("refit", any(refits)):
            if given:
                raise InputError(f"{name} has no meaning with penalty=None.")

    plan = Plan(
        _ranks(rank, design, layout),
        tuple(dict.fromkeys(pairs)),
        lams and tuple(sorted(lams, reverse=True)),
        refits,
        select,
        Settings(control or Control(), _factors(penalty_factor, design)),
    )
    lines = len(plan.ranks or [1]) * sum(len(plan.stages(one)) for one, _ in plan.pairs)
    if (count := lines * len(lams or range(50))) > MAX_CANDIDATES:
        raise InputError(f"The lists make {count:,} candidates; the limit is {MAX_CANDIDATES:,}.")
    return plan
