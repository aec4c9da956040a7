"""A formula's text to lists of terms: patsy's grammar, with `.`, `...` and backticks.

patsy parses. The tree is expanded here, because patsy's expansion recurses once per term and
takes quadratic time.
"""

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, combinations, pairwise, product
from typing import Any

import pandas as pd

from penrrr.errors import InputError, warn
from penrrr.formula.binding import from_scope, label_of, per_row, python_tree, quoted_name
from penrrr.formula.expression import Expression
from penrrr.formula.internals import is_number, leaf_text, parse
from penrrr.formula.lags import spell_out
from penrrr.tables.checks import check_size, written
from penrrr.tables.containers import as_table, native
from penrrr.tables.table import Table

Term = tuple[str, ...]  # the labels of its factors

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_QUOTED = re.compile(rf"`([^`]*)`|{_STRING}|…")
_MARKS = re.compile(rf"{_STRING}|[~|()\[\]]")
_BARE = re.compile(r"[^\W\d][\w.]*|\.|\.\.\.")
_NUMBERED = re.compile(r"(.*?)(\d+)")


def unquote(text: str) -> str:
    """Backticks as Q(), so that a name is never read as code."""

    def replace(match: re.Match) -> str:
        return f"Q({match[1]!r})" if match[1] is not None else {"…": "..."}.get(match[0], match[0])

    return _QUOTED.sub(replace, text)


def _outermost(mark: str, text: str) -> list[int]:
    """Where a ~ or a | stands outside all brackets and strings."""
    depth, found = 0, []
    for match in _MARKS.finditer(text):
        depth += (match[0] in "([") - (match[0] in ")]")
        if match[0] == mark and depth == 0:
            found.append(match.start())
    return found


def _refuse_random_effect(text: str) -> None:
    """Raise for a term such as lme4's (1 | subject), which Python would take for a bitwise OR."""
    bars = _outermost("|", text)
    if not bars:
        return
    group = text[bars[-1] + 1 :].strip()
    if match := re.fullmatch(rf"Q\(({_STRING})\)", group):
        group = ast.literal_eval(match[1])
    elif not group.isidentifier():
        group = "subject"
    factor = f"C({written(group)})"
    raise InputError(
        f"The term {text!r} has a |, but penrrr fits no random effects. Pass groups={group!r} to "
        f"allow for rows that belong together, or covariates={factor!r} for an intercept in each "
        "group. For a logical OR, write I((a > 0) | (b > 0))."
    )


def split(formula: Any) -> tuple[str, str]:
    """The two sides of a formula."""
    if not isinstance(formula, str):
        raise InputError(f"The formula must be text like 'Y1 + Y2 ~ .', not {type(formula)}.")
    text = unquote(formula)
    tildes = _outermost("~", text)
    if len(tildes) != 1 or not text[: tildes[0]].strip() or not text[tildes[0] + 1 :].strip():
        raise InputError(
            "A formula needs responses, one ~ and predictors, as in 'Y1 + Y2 ~ .', with its "
            "brackets closed."
        )
    return text[: tildes[0]], text[tildes[0] + 1 :]


def key(term: Term) -> Term:
    """What a:b and b:a share."""
    return term if len(term) == 1 else tuple(sorted(term))


class Reader:
    """Reads lists of terms against one table, and keeps the expressions it meets."""

    def __init__(
        self, table: Table, scope: Mapping, in_memory: bool, responses: bool = False
    ) -> None:
        self.table, self.scope, self.responses = table, scope, responses
        self.frames: list[Table] = []  # the responses that were taken whole from the scope
        self.rows = table.n if in_memory else None
        self.columns = table.names  # without vectors taken from the caller's scope
        self.expressions: dict[str, Expression] = {}
        self.lags: dict[str, list[str]] = {}  # for a factor with several lags, the label of each
        self.named: set[str] = set()  # the columns written out in the last side read
        self.dot: list[str] | None = None  # what `.` stood for there
        self._taken: set[str] = set()

    def side(self, text: str, taken: Iterable[str]) -> tuple[list[Term], bool]:
        """The terms, and whether the intercept stays. `.` skips the columns ``taken``."""
        self.named, self.dot, self._taken = set(), None, set(taken)
        try:
            terms, intercept = self._sum(_summands(text))
        except (RecursionError, MemoryError):  # the second from Python's own parser
            raise InputError("The formula nests too many brackets or interactions.") from None
        return terms, intercept is not False

    def factor(self, text: str) -> str:
        """The label of a column or Python expression."""
        if text not in self.table.where:
            if text.isidentifier():
                self._from_scope(text)
            elif (name := quoted_name(python_tree(text))) is not None:
                text = name
                self._from_scope(text)
            else:
                return self._with_lags(text)
        self.named.add(text)
        return text

    def _from_scope(self, name: str) -> None:
        """Make a per-row vector of the caller's a column, so that it shares the rows' mask."""
        if name in self.table.where:
            return
        values = native(self.scope.get(name), name)
        if not per_row(name, values, self.rows):
            self.table.unknown(name)
        column = as_table(values, name, name, self.table.index).frame
        self.table = self.table.with_columns(Table(column.set_axis([name], axis=1)))

    def _frame(self, text: str) -> list[Term]:
        """The columns of a frame or matrix in the caller's scope, if the text stands for one."""
        if not self.responses or self.rows is None or text in self.table.where:
            return []
        values = native(from_scope(python_tree(text), self.table, self.scope), text)
        if not isinstance(values, Table) and len(getattr(values, "shape", ())) != 2:
            return []
        own = as_table(values, text, text, self.table.index)
        if own.sparse:
            own = Table(pd.DataFrame(own.floats(own.names), own.index, own.labels))
        own.positions(own.names)
        if any(not each.where.keys().isdisjoint(own.names) for each in self.frames):
            raise InputError(f"{text} repeats the names of other responses. Rename its columns.")
        self.frames.append(own)
        self.table = self.table.with_columns(own)
        self.named.update(own.names)
        return list(zip(own.names))

    def _with_lags(self, text: str) -> str:
        texts = spell_out(text, self.scope)
        if texts == [text]:
            return self._expression(text)
        label = label_of(text)
        if label in self.table.where:
            raise InputError(f"{label!r} has two meanings here. Rename the column.")
        self.check_width(len(texts))
        self.lags[label] = [self._expression(each) for each in texts]
        return label

    def by_lag(self, term: Term) -> list[Term]:
        """A term for each of this one's lags. In a product, the first factor's vary fastest."""
        choices = [self.lags.get(label, [label]) for label in reversed(term)]
        self.check_width(math.prod(map(len, choices)))
        return [labels[::-1] for labels in product(*choices)]

    def _expression(self, text: str) -> str:
        expression = Expression.read(text, self.table, self.scope, self.rows)
        for name in expression.columns:
            self._from_scope(name)
        known = self.expressions.setdefault(expression.label, expression)
        same = (known.code, known.columns) == (expression.code, expression.columns)
        if not same or expression.label in self.table.where:
            raise InputError(f"{expression.label!r} has two meanings here. Rename the column.")
        self.named.update(expression.columns)
        return expression.label

    def _sum(self, summands: list[tuple[str, Any]]) -> tuple[list[Term], bool | None]:
        terms: dict[Term, Term] = {}
        intercept = None
        for k, (sign, node) in enumerate(summands):
            if leaf_text(node) in ("0", "1"):
                intercept = (leaf_text(node) == "1") == (sign == "+")
                continue
            if leaf_text(node) == "...":
                found = self._between(summands[max(k - 1, 0) : k + 2])
            elif leaf_text(node) is None and node.type in "+-":
                found, inner = self._sum(_flatten(node))
                intercept = intercept if inner is None else inner == (sign == "+")
            else:
                found = self._expand(node)
            for term in found:
                if sign == "+":
                    terms.setdefault(key(term), term)
                else:
                    terms.pop(key(term), None)
        return list(terms.values()), intercept

    def _expand(self, node: Any) -> list[Term]:
        text = leaf_text(node)
        if text == ".":
            self.dot = [name for name in self.columns if name not in self._taken]
            return list(zip(self.dot))
        if text == "..." or (text is not None and not isinstance(node, str) and is_number(node)):
            raise InputError(f"{text} cannot stand there in a formula. For arithmetic, use I().")
        if text is not None and re.match(r"cbind\s*\(", text):
            call = python_tree(text)
            source = text.replace("\n", " ")
            parts = [ast.get_source_segment(source, part) for part in getattr(call, "args", [])]
            return self._sum([("+", part) for part in parts])[0]
        if text is not None:
            if not self.responses and text not in self.table.where:
                _refuse_random_effect(text)
            return self._frame(text) or [(self.factor(text),)]
        if node.type in "+-":
            return self._sum(_flatten(node))[0]
        if node.type == "~":
            raise InputError("A formula has one ~, and covariates have none.")
        if node.type == "*":
            return self._cross(node)
        left = self._expand(node.args[0])
        if node.type == "**":
            return self._power(left, leaf_text(node.args[1]) or "")
        right = self._expand(node.args[1])
        outer = [_merge(left)] if node.type == "/" else left
        self.check_width(len(outer) * len(right))
        products = [_merge((a, b)) for a in outer for b in right]
        return _unique(left + products if node.type == "/" else products)

    def _cross(self, node: Any) -> list[Term]:
        """a*b*c…, whose size is known beforehand when the operands share no factor."""
        nodes = []
        while node.type == "*":
            node, right = node.args
            nodes.append(right)
        operands = [self._expand(each) for each in [node, *reversed(nodes)]]
        factors = [label for terms in operands for label in _merge(terms)]
        if len(set(factors)) == len(factors):
            self.check_width(math.prod(len(terms) + 1 for terms in operands) - 1)
        found = operands[0]
        for terms in operands[1:]:
            self.check_width(len(found) * len(terms))
            found = _unique(found + terms + [_merge((a, b)) for a in found for b in terms])
        return found

    def _power(self, terms: list[Term], power: str) -> list[Term]:
        if not power.isdecimal() or int(power) < 1:
            raise InputError("** needs a positive whole number. For a power, write I(x**0.5).")
        degrees = range(1, min(int(power), len(terms)) + 1)
        count = 0
        for degree in degrees:
            count += math.comb(len(terms), degree)
            self.check_width(count)
        return _unique(_merge(some) for degree in degrees for some in combinations(terms, degree))

    def check_width(self, terms: int) -> None:
        dense = self.rows and not self.table.sparse
        check_size(self.table.n if dense else 0, terms)

    def _between(self, around: list[tuple[str, Any]]) -> list[Term]:
        """The columns that `first + ... + last` stands for."""
        texts = [leaf_text(node) for _, node in around]
        ends = [self.factor(text) for text in texts[::2] if text and text.strip(".")]
        alike = len({sign for sign, _ in around}) == 1
        if len(ends) != 2 or not alike or not self.table.where.keys() >= set(ends):
            raise InputError("... needs a column on each side, as in 'Y1 + ... + Y18'.")
        names = _run(ends[0], ends[1], self.columns)
        self.named.update(names)
        return list(zip(names))


def _run(first: str, last: str, columns: list[str]) -> list[str]:
    start, stop = _NUMBERED.fullmatch(first), _NUMBERED.fullmatch(last)
    if not (start and stop and start[1] == stop[1]):
        if first not in columns or last not in columns[columns.index(first) :]:
            raise InputError(f"In {first} + ... + {last}, {last!r} must follow {first!r} in data.")
        return columns[columns.index(first) : columns.index(last) + 1]
    stem, (low, high) = start[1], sorted([int(start[2]), int(stop[2])])
    tails = [name[len(stem) :] for name in columns if name.startswith(stem)]
    run = sorted((int(t), stem + t) for t in tails if t.isdecimal() and low <= int(t) <= high)
    steps = [b - a for (a, _), (b, _) in pairwise(run)]
    step = min(steps, default=0)
    if step and 2 * steps.count(step) >= len(steps) and not any(s % step for s in steps):
        gaps = [number + step for (number, _), s in zip(run, steps) if s > step]
        if gaps:
            absent = f"{stem}{gaps[0]:0{len(run[0][1]) - len(stem)}}"
            warn(f"{first} + ... + {last} has a gap: the data has no column {absent!r}.")
    return [name for _, name in run][:: 1 if int(start[2]) == low else -1]


def _summands(text: str) -> list[tuple[str, Any]]:
    names = [name.strip() for name in text.split("+")]
    if all(map(_BARE.fullmatch, names)):  # nothing to parse, which is the usual case
        return [("+", name) for name in names]
    return _flatten(parse(text))


def _flatten(node: Any) -> list[tuple[str, Any]]:
    """A chain of + and - as (sign, operand) pairs, without recursion."""
    summands = []
    while node.type in "+-" and len(node.args) == 2:
        summands.append((node.type, node.args[1]))
        node = node.args[0]
    summands.append((node.type, node.args[0]) if node.type in "+-" else ("+", node))
    return summands[::-1]


def _merge(terms: Sequence[Term]) -> Term:
    return tuple(dict.fromkeys(chain.from_iterable(terms)))


def _unique(terms: Iterable[Term]) -> list[Term]:
    found: dict[Term, Term] = {}
    for term in terms:
        found.setdefault(key(term), term)
    return list(found.values())
