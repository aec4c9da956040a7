"""All that penrrr uses of patsy beyond its documented names. Check it when patsy changes."""

import math
from tokenize import TokenError
from typing import Any

import numpy as np
import patsy
from patsy.parse_formula import parse_formula
from patsy.redundancy import pick_contrasts_for_term
from patsy.tokens import normalize_token_spacing

from penrrr.errors import InputError

spaced = normalize_token_spacing


def parse(text: str) -> Any:
    """One side of a formula as a tree, whose nodes have an operator as `type`, and `args`."""
    try:
        return parse_formula(f"~ {text}").args[0]
    except (patsy.PatsyError, SyntaxError, TokenError, AssertionError) as error:
        raise InputError(
            f"The formula cannot be read: {error}\nPut unusual column names in backticks."
        ) from None


def leaf_text(node: Any) -> str | None:
    """A leaf as it was typed, and None for an operator."""
    if isinstance(node, str):
        return node
    return None if node.args else node.token.origin.relevant_code().strip()


def is_number(node: Any) -> bool:
    # patsy takes the names inf and nan for numbers too.
    return node.type != "PYTHON_EXPR" and not node.token.extra.isidentifier()


def pick_contrasts(term: tuple[str, ...], numeric: frozenset, spanned: set) -> list[dict]:
    """Per block of the term's columns, whether each factor has full rank. Adds to ``spanned``."""
    return pick_contrasts_for_term(patsy.Term(term), numeric, spanned)


def transform_class(function: Any) -> type | None:
    """The class behind a stateful transform, and None for anything else."""
    return getattr(function, "__patsy_stateful_transform__", None)


class Standardize:
    """patsy's transform, without its Python loop over the rows."""

    current_n, current_mean, current_M2 = 0, 0.0, 0.0

    def memorize_chunk(self, x: Any, *args: Any, **kwargs: Any) -> None:
        x = np.asarray(x, float).reshape(len(x), -1)
        before, mean = self.current_n, x.mean(0)
        self.current_n = before + len(x)
        shift, share = mean - self.current_mean, len(x) / self.current_n
        self.current_M2 = self.current_M2 + ((x - mean) ** 2).sum(0) + shift**2 * before * share
        self.current_mean = self.current_mean + shift * share

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Any:
        sd = np.sqrt(self.current_M2 / (self.current_n - ddof))
        return (np.asarray(x, float) - center * self.current_mean) / (sd if rescale else 1.0)


_CENTER, _BS, _CR, _CC, _TE = (
    transform_class(getattr(patsy, name)) for name in ("center", "bs", "cr", "cc", "te")
)
_CUBIC = {"_name": 0, "_cyclic": 0, "_all_knots": 1, "_constraints": 2}
#: What each transform learns, with its number of dimensions. These names are in saved files.
_LEARNT: dict[Any, dict[str, int]] = {
    _CENTER: {"_sum": 1, "_count": 0},
    Standardize: {"current_n": 0, "current_mean": 1, "current_M2": 1},
    _BS: {"_degree": 0, "_all_knots": 1},
    _CR: _CUBIC,
    _CC: _CUBIC,
    _TE: {"_constraints": 2},
}


def columns_asked(transform: Any, args: list[Any], kwargs: dict[str, Any]) -> float:
    """About how many columns a spline would make, known before any is."""
    if type(transform) is _TE:
        return math.prod(math.prod(np.shape(each)[1:]) for each in args)
    if type(transform) not in (_BS, _CR, _CC):
        return 1
    given = dict(zip(["x", "df", "knots", "degree" * (type(transform) is _BS)], args)) | kwargs
    return max(given.get("df") or 0, np.size(given.get("knots", ())), given.get("degree", 0))


def learnt_by(transform: Any) -> dict[str, Any]:
    """What a transform has learnt. patsy's own refuse to be pickled."""
    return vars(transform)


def finish(transform: Any) -> None:
    transform.memorize_finish()
    if type(transform) is _CENTER:  # long doubles do not travel between machines
        vars(transform)["_sum"] = np.asarray(vars(transform)["_sum"], float)


def is_builtin(transform: Any) -> bool:
    return type(transform) in _LEARNT


def restore(transform: Any, learnt: dict[str, Any]) -> None:
    """The inverse of `learnt_by`."""
    if is_builtin(transform):
        found = {name: np.ndim(value) for name, value in learnt.items()}
        if learnt.get("_constraints", 0) is None:
            found["_constraints"] = 2
        if found != _LEARNT[type(transform)]:
            raise ValueError("what a transform learnt has the wrong shape")
    transform.__dict__ = learnt


def can_give(transform: Any, width: int) -> bool:
    """Whether what a transform has learnt suits a result of this width."""
    learnt, kind = vars(transform), type(transform)
    constraints = learnt.get("_constraints")
    if constraints is not None and constraints.shape[1] - len(constraints) != width:
        return False
    if kind is _BS:
        knots, degree = learnt["_all_knots"], learnt["_degree"]
        clamped = knots[0] == knots[int(degree)] and knots[-1] == knots[-int(degree) - 1]
        return bool(clamped) and len(knots) - degree - width in (1, 2)
    if kind in (_CR, _CC):
        free = width if constraints is None else constraints.shape[1]
        return len(learnt["_all_knots"]) - learnt["_cyclic"] == free
    sums = (learnt[name] for name in ("_sum", "current_mean", "current_M2") if name in learnt)
    return all(len(each) == width for each in sums)
