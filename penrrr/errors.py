"""The package's error and warnings."""

import difflib
import inspect
import math
import warnings
from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Data, a formula or an option that penrrr cannot use. The message gives the cause."""


class PenrrrWarning(UserWarning):
    """The base of every warning from penrrr."""


class DataWarning(PenrrrWarning):
    """The fit ran, but something in the data deserves a look."""


class ConvergenceWarning(PenrrrWarning):
    """A fit stopped before it met its tolerance."""


def warn(message: str, category: type[PenrrrWarning] = DataWarning) -> None:
    """Warn at the user's line, however deep inside the package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] == "penrrr":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def nearest(name: object, known: Iterable[object]) -> Any:
    """The known name that is most like this one, or None if none is close."""
    by_lower = {str(each).lower(): each for each in known}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    return by_lower[near[0]] if near else None


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    near = nearest(name, known)
    return "" if near is None else f" Did you mean {near!r}?"


def check_choice(value: object, option: str, choices: Sequence[object], more: str = "") -> None:
    if not (isinstance(value, Hashable) and value in choices):
        listed = ", ".join([*map(repr, choices), *filter(None, [more])])
        raise InputError(f"{option}={value!r} is not one of {listed}.{suggest(value, choices)}")


def check_integer(value: Any, option: str, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        bound = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{option} must be an integer {bound}; got {value!r}.")
    return int(value)


def check_amount(value: Any, option: str) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise InputError(f"{option} must be a finite number that is not negative; got {value!r}.")
    return float(value)
