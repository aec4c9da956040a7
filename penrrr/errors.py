"""The package's error and warnings, and the checks of options that raise that error."""

import difflib
import inspect
import math
import warnings
from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral, Real
from types import FrameType
from typing import Any

_LEAST_SIMILARITY = 0.5  # of a name that is suggested, on difflib's scale from 0 to 1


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
    frame = inspect.currentframe()
    stacklevel = 1
    while frame is not None and _is_in_penrrr(frame):
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, category, stacklevel=stacklevel)


def _is_in_penrrr(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module == "penrrr" or module.startswith("penrrr.")


def nearest(name: object, known: Iterable[object]) -> Any:
    """The known name that is most like this one, whatever its case; or None if none is close."""
    by_lowercase = {str(each).lower(): each for each in known}
    wanted = str(name).lower()
    matches = difflib.get_close_matches(wanted, by_lowercase, n=1, cutoff=_LEAST_SIMILARITY)
    return by_lowercase[matches[0]] if matches else None


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    near = nearest(name, known)
    return "" if near is None else f" Did you mean {near!r}?"


def check_choice(value: object, option: str, choices: Sequence[object], more: str = "") -> None:
    """Raise unless the value is one of `choices`. `more` names what else the option takes."""
    if isinstance(value, Hashable) and value in choices:  # an array is not compared
        return
    allowed = [repr(choice) for choice in choices]
    if more:
        allowed.append(more)
    listed = ", ".join(allowed)
    raise InputError(f"{option}={value!r} is not one of {listed}.{suggest(value, choices)}")


def check_integer(value: object, option: str, least: int, most: float = math.inf) -> int:
    """The option's value as an int, if it is an integer from `least` to `most`, and not a bool."""
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    bound = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
    raise InputError(f"{option} must be an integer {bound}; got {value!r}.")


def check_amount(value: object, option: str) -> float:
    """The option's value as a float, if it is a finite number of at least 0, and not a bool."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf:
        return float(value)
    raise InputError(f"{option} must be a finite number that is not negative; got {value!r}.")
