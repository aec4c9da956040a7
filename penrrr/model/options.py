"""The options of a fit, declared once. `penrrr.fit` documents them."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from penrrr.core.control import Control
from penrrr.core.penalties import Penalty
from penrrr.errors import InputError, nearest

Ranks = int | Sequence[int] | None
Penalties = str | Penalty | Sequence[str | Penalty | None] | None
Amounts = float | Sequence[float] | np.ndarray | None
F = TypeVar("F", bound=Callable[..., Any])

#: Other packages' names for the options.
_ELSEWHERE = {
    "alpha": "lam",
    "lambda": "lam",
    "lambda_": "lam",
    "alpha_per_target": "per_response",
    "dfmax": "n_selected",
    "keepX": "n_selected",
    "nrank": "rank",
    "nfolds": "cv",
    "random_state": "seed",
    "sample_weight": "weights",
}


@dataclass(frozen=True)
class ModelOptions:
    """What the rows mean."""

    family: Any = "gaussian"
    covariates: Any = None
    weights: Any = None
    offset: Any = None
    trials: Any = None
    groups: Any = None
    time: Any = None
    standardize: bool = True
    standardize_y: bool = True
    missing: str = "drop"


@dataclass(frozen=True)
class FitOptions:
    """What to choose among, and how."""

    rank: Ranks = None
    penalty: Penalties = "auto"
    lam: Amounts = None
    ridge: Amounts = None
    whiten: bool | Sequence[bool] | None = None
    shrink: Amounts = None
    per_response: bool | Sequence[bool] | None = None
    n_selected: int | None = None
    refit: Penalties = None
    penalty_factor: Mapping[str, float] | None = None
    select_responses: bool | int | Sequence[int] = False
    select: str = "cv"
    cv: Any = None
    repeats: int | None = None
    loss: str = "mean"
    seed: int = 0
    n_jobs: int | None = None
    progress: bool | None = None
    control: Control | None = None


def takes(*groups: type) -> Callable[[F], F]:
    """Show these classes' fields in the signature of a function that takes them as **options."""

    def show(function: F) -> F:
        own = inspect.signature(function)
        added = [
            each.replace(kind=each.KEYWORD_ONLY)
            for group in groups
            for each in inspect.signature(group).parameters.values()
        ]
        named = [each for each in own.parameters.values() if each.kind != each.VAR_KEYWORD]
        function.__signature__ = own.replace(parameters=[*named, *added])  # type: ignore[attr-defined]
        return function

    return show


def _homes() -> dict[str, str]:
    """For each option, the call that takes it."""
    homes = {}
    for field in fields(ModelOptions):
        homes[field.name] = f"the model, as in PenalizedRRR(Y, X, {field.name}=...).fit()"
    for field in fields(FitOptions):
        homes[field.name] = f"fit(), as in PenalizedRRR(Y, X).fit({field.name}=...)"
    for name in "eval_env", "exclude":
        call = f"PenalizedRRR.from_formula(formula, data, {name}=...)"
        homes[name] = f"a formula's model, as in {call}"
    return homes


def _misplaced(name: str, known: Collection[str]) -> str:
    """The message for an option that a function does not take."""
    homes = _homes()
    meant = nearest(_ELSEWHERE.get(name, name), [*known, *homes])
    if meant is None:
        return f"Unknown option {name!r}."
    if meant == name:
        return f"The option {name!r} belongs to {homes[name]}."
    where = "" if meant in known else f" It belongs to {homes[meant]}."
    return f"Unknown option {name!r}. Did you mean {meant!r}?{where}"


def options_of(
    group: type, options: Mapping[str, Any], function: Callable[..., Any]
) -> dict[str, Any]:
    """The options that are fields of `group`. Any that `function` does not take are refused."""
    known = inspect.signature(function).parameters
    for name in options:
        if name not in known:
            raise InputError(_misplaced(name, known))
    return {field.name: options[field.name] for field in fields(group) if field.name in options}
