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

#: Python code with even spaces between its tokens.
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
    if node.args:
        return None
    return node.token.origin.relevant_code().strip()


def is_number(node: Any) -> bool:
    """Whether a leaf is a number. The names inf and nan are not, though patsy says so."""
    return node.type != "PYTHON_EXPR" and not node.token.extra.isidentifier()


def pick_contrasts(term: tuple[str, ...], numeric: frozenset, spanned: set) -> list[dict]:
    """Per block of the term's columns, whether each factor has full rank. Adds to ``spanned``."""
    return pick_contrasts_for_term(patsy.Term(term), numeric, spanned)


def transform_class(function: Any) -> type | None:
    """The class behind a stateful transform, and None for anything else."""
    return getattr(function, "__patsy_stateful_transform__", None)


class Standardize:
    """patsy's transform of that name, without its Python loop over the rows."""

    current_n = 0  # the rows seen so far
    current_mean = 0.0
    current_M2 = 0.0  # their sum of squares about that mean

    def memorize_chunk(self, x: Any, *args: Any, **kwargs: Any) -> None:
        x = np.asarray(x, float).reshape(len(x), -1)
        n_before = self.current_n
        self.current_n = n_before + len(x)
        share = len(x) / self.current_n
        chunk_mean = x.mean(0)
        shift = chunk_mean - self.current_mean
        squares_within = ((x - chunk_mean) ** 2).sum(0)
        squares_between = shift**2 * n_before * share
        self.current_M2 = self.current_M2 + squares_within + squares_between
        self.current_mean = self.current_mean + shift * share

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Any:
        origin = center * self.current_mean
        sd = np.sqrt(self.current_M2 / (self.current_n - ddof)) if rescale else 1.0
        return (np.asarray(x, float) - origin) / sd


_CENTER = transform_class(patsy.center)
_B_SPLINE = transform_class(patsy.bs)
_NATURAL_SPLINE = transform_class(patsy.cr)
_CYCLIC_SPLINE = transform_class(patsy.cc)
_TENSOR_PRODUCT = transform_class(patsy.te)

_LEARNT_BY_CUBIC_SPLINE = {"_name": 0, "_cyclic": 0, "_all_knots": 1, "_constraints": 2}
#: The attributes that each transform learns, with their numbers of dimensions. `learnt_by` gives
#: them out to be kept, so `restore` must go on accepting these names if patsy's change.
_LEARNT: dict[type | None, dict[str, int]] = {
    _CENTER: {"_sum": 1, "_count": 0},
    Standardize: {"current_n": 0, "current_mean": 1, "current_M2": 1},
    _B_SPLINE: {"_degree": 0, "_all_knots": 1},
    _NATURAL_SPLINE: _LEARNT_BY_CUBIC_SPLINE,
    _CYCLIC_SPLINE: _LEARNT_BY_CUBIC_SPLINE,
    _TENSOR_PRODUCT: {"_constraints": 2},
}


def columns_asked(transform: Any, args: list[Any], kwargs: dict[str, Any]) -> float:
    """About how many columns a transform would make from these arguments, before it makes any."""
    kind = type(transform)
    if kind is _TENSOR_PRODUCT:
        widths = [math.prod(np.shape(basis)[1:]) for basis in args]
        return math.prod(widths)
    if kind is _B_SPLINE:
        parameters = ["x", "df", "knots", "degree"]
    elif kind in (_NATURAL_SPLINE, _CYCLIC_SPLINE):
        parameters = ["x", "df", "knots"]
    else:
        return 1
    given = dict(zip(parameters, args)) | kwargs
    df = given.get("df") or 0
    n_knots = np.size(given.get("knots", ()))
    return max(df, n_knots, given.get("degree", 0))


def learnt_by(transform: Any) -> dict[str, Any]:
    """What a transform has learnt. patsy's own refuse to be pickled."""
    return vars(transform)


def finish(transform: Any) -> None:
    """Tell a transform that it has seen all the training rows."""
    transform.memorize_finish()
    if type(transform) is _CENTER:  # long doubles do not travel between machines
        learnt = learnt_by(transform)
        learnt["_sum"] = np.asarray(learnt["_sum"], float)


def is_builtin(transform: Any) -> bool:
    """Whether a transform is patsy's or ours, so that what it learns is known."""
    return type(transform) in _LEARNT


def restore(transform: Any, learnt: dict[str, Any]) -> None:
    """The inverse of `learnt_by`."""
    if is_builtin(transform):
        dimensions = {name: np.ndim(value) for name, value in learnt.items()}
        if "_constraints" in learnt and learnt["_constraints"] is None:
            dimensions["_constraints"] = 2  # None stands for a matrix without rows
        if dimensions != _LEARNT[type(transform)]:
            raise ValueError("what a transform learnt has the wrong shape")
    transform.__dict__ = learnt


def can_give(transform: Any, width: int) -> bool:
    """Whether what a transform has learnt suits a result of this width."""
    learnt = learnt_by(transform)
    kind = type(transform)
    basis_width = width
    constraints = learnt.get("_constraints")
    if constraints is not None:  # each constraint takes one column from the basis
        basis_width = constraints.shape[1]
        if basis_width - len(constraints) != width:
            return False
    if kind is _B_SPLINE:
        return _b_spline_can_give(learnt["_all_knots"], learnt["_degree"], width)
    if kind is _NATURAL_SPLINE or kind is _CYCLIC_SPLINE:
        n_knots = len(learnt["_all_knots"])
        # A cyclic spline's last knot is its first again.
        return basis_width == (n_knots - 1 if learnt["_cyclic"] else n_knots)
    per_column = [learnt[name] for name in ("_sum", "current_mean", "current_M2") if name in learnt]
    return all(len(values) == width for values in per_column)


def _b_spline_can_give(knots: np.ndarray, degree: int, width: int) -> bool:
    repeats = int(degree) + 1  # of each boundary knot
    is_clamped = knots[0] == knots[repeats - 1] and knots[-1] == knots[-repeats]
    basis_width = len(knots) - degree - 1
    # Without include_intercept=True, the basis loses its first column.
    return bool(is_clamped) and width in (basis_width, basis_width - 1)
