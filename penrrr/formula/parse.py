"""The syntax of a formula: its two sides, its backticks, and the summands of a side."""

import ast
import re
from typing import Any, NamedTuple

from penrrr.errors import InputError
from penrrr.formula.internals import parse
from penrrr.tables.checks import written

#: A term of a model, as the labels of its factors. A main effect has one.
Term = tuple[str, ...]

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# Both patterns also match whole strings, so that nothing inside one is taken for syntax.
_BACKTICKS_OR_ELLIPSIS = re.compile(rf"`([^`]*)`|{_STRING}|…")
_BRACKET_OR_MARK = re.compile(rf"{_STRING}|[~|()\[\]]")
_NAME_OR_DOTS = re.compile(r"[^\W\d][\w.]*|\.|\.\.\.")


class Sides(NamedTuple):
    """The text on each side of a formula's ~."""

    left: str
    right: str


class Summand(NamedTuple):
    """What follows a + or a - in a formula."""

    is_added: bool
    node: Any  # a node of patsy's tree, or just the text of a leaf


def term_key(term: Term) -> Term:
    """A form of the term that is the same for a:b and b:a."""
    return term if len(term) == 1 else tuple(sorted(term))


def main_effects(labels: list[str]) -> list[Term]:
    """A term for each of these factors."""
    return list(zip(labels))  # tuples of one, made faster than by a loop


def unquote(text: str) -> str:
    """Backticks as Q(), so that a name is never read as code, and … as three dots."""

    def replace(match: re.Match) -> str:
        if match[1] is not None:
            return f"Q({match[1]!r})"
        return "..." if match[0] == "…" else match[0]

    return _BACKTICKS_OR_ELLIPSIS.sub(replace, text)


def _outermost(mark: str, text: str) -> list[int]:
    """The positions at which a ~ or a | stands outside all brackets and strings."""
    depth = 0
    positions = []
    for match in _BRACKET_OR_MARK.finditer(text):
        token = match[0]
        if token in ("(", "["):
            depth += 1
        elif token in (")", "]"):
            depth -= 1
        elif token == mark and depth == 0:
            positions.append(match.start())
    return positions


def split_sides(formula: Any) -> Sides:
    if not isinstance(formula, str):
        raise InputError(f"The formula must be text like 'Y1 + Y2 ~ .', not {type(formula)}.")
    text = unquote(formula)
    tildes = _outermost("~", text)
    if len(tildes) == 1:
        sides = Sides(text[: tildes[0]], text[tildes[0] + 1 :])
        if sides.left.strip() and sides.right.strip():
            return sides
    raise InputError(
        "A formula needs responses, one ~ and predictors, as in 'Y1 + Y2 ~ .', with its "
        "brackets closed."
    )


def refuse_random_effect(text: str) -> None:
    """Raise for a term such as lme4's (1 | subject), which Python would take for a bitwise OR."""
    pipes = _outermost("|", text)
    if not pipes:
        return
    group = text[pipes[-1] + 1 :].strip()
    quoted = re.fullmatch(rf"Q\(({_STRING})\)", group)
    if quoted:
        group = ast.literal_eval(quoted[1])
    elif not group.isidentifier():
        group = "subject"
    factor = f"C({written(group)})"
    raise InputError(
        f"The term {text!r} has a |, but penrrr fits no random effects. Pass groups={group!r} to "
        f"allow for rows that belong together, or covariates={factor!r} for an intercept in each "
        "group. For a logical OR, write I((a > 0) | (b > 0))."
    )


def parse_side(text: str) -> list[Summand]:
    """The summands of one side of a formula."""
    names = [name.strip() for name in text.split("+")]
    if all(map(_NAME_OR_DOTS.fullmatch, names)):  # the usual case, which needs no parser
        return [Summand(True, name) for name in names]
    return summands_of(parse(text))


def is_sum(node: Any) -> bool:
    """Whether a node of patsy's tree is a + or a -, with two operands or with one."""
    return node.type in ("+", "-")


def summands_of(node: Any) -> list[Summand]:
    """A chain of + and -, from left to right. It may be too long for recursion."""
    backwards = []
    while is_sum(node) and len(node.args) == 2:
        left, right = node.args
        backwards.append(Summand(node.type == "+", right))
        node = left
    if is_sum(node):  # the first summand has a sign of its own
        backwards.append(Summand(node.type == "+", node.args[0]))
    else:
        backwards.append(Summand(True, node))
    return backwards[::-1]
