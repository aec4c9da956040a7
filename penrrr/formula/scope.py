"""Where a formula's names are looked up when they are not columns."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from patsy import EvalEnvironment

from penrrr.errors import InputError


def capture(eval_env: Any, depth: int) -> EvalEnvironment:
    """The environment that ``eval_env`` stands for.

    Parameters
    ----------
    eval_env : None, int, mapping or patsy.EvalEnvironment
        None is the scope ``depth`` frames above the caller; an integer goes further up.
    depth : int
        1 is the caller's caller.

    Examples
    --------
    >>> capture({"k": 3}, 1).namespace["k"]
    3
    """
    if isinstance(eval_env, EvalEnvironment):
        return eval_env
    if isinstance(eval_env, Mapping):
        return EvalEnvironment([eval_env])
    frames_up = 0 if eval_env is None else eval_env
    if not isinstance(frames_up, Integral) or frames_up < 0:
        raise InputError(
            f"eval_env must be a mapping of names or a number of stack levels, not {eval_env!r}."
        )
    try:
        return EvalEnvironment.capture(int(frames_up), reference=depth + 1)
    except (ValueError, AttributeError):
        raise InputError(f"eval_env={eval_env} is deeper than the call stack.") from None
