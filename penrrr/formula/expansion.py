"""One side of a formula to its terms: patsy's operators, with `.`, `...` and cbind().

patsy parses. The tree is expanded here, because patsy's expansion recurses once per term and
takes quadratic time.
"""

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, combinations
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.binding import from_scope, label_of, per_row, python_tree, quoted_name
from penrrr.formula.ellipsis import columns_between
from penrrr.formula.expression import Expression
from penrrr.formula.factor import Factor
from penrrr.formula.internals import is_number, leaf_text
from penrrr.formula.lags import spell_out, split_by_lag
from penrrr.formula.parse import (
    Summand,
    Term,
    is_sum,
    main_effects,
    parse_side,
    refuse_random_effect,
    summands_of,
    term_key,
)
from penrrr.formula.terms import Terms
from penrrr.tables.compact import is_two_dimensional, predictor_table
from penrrr.tables.containers import as_table, is_lazy_frame, native
from penrrr.tables.joined import JoinedTable
from penrrr.tables.limits import check_size
from penrrr.tables.table import Table

_CBIND = re.compile(r"cbind\s*\(")


class _Sum(NamedTuple):
    """What a chain of + and - comes to."""

    terms: list[Term]
    intercept: bool | None  # None if it has neither a 0 nor a 1


class TermReader:
    """Reads terms against one table, and keeps the expressions that it meets.

    A name that is no column is looked up in ``scope``, the caller's variables. If the rows are
    ``in_memory``, a variable with a value for each row becomes a further column of `table`.
    """

    def __init__(
        self, table: Table, scope: Mapping, in_memory: bool, reads_responses: bool = False
    ) -> None:
        self.table = table
        self._scope = scope
        self._reads_responses = reads_responses
        self._n_rows = table.n if in_memory else None
        self._data_columns = table.names  # without those that come from the scope
        self._expressions: dict[str, Expression] = {}
        # For the label of a factor with several lags, the label of each of them.
        self._lags: dict[str, list[str]] = {}
        self._skipped_by_dot: set[str] = set()
        #: The frames and matrices of responses that were taken whole from the scope.
        self.frames: list[Table] = []
        #: The frames and matrices of predictors or covariates that were, by name.
        self.matrices: dict[str, Table] = {}
        #: The columns that the side which was read last writes out.
        self.named: set[str] = set()
        #: The columns that `.` stood for on that side, and None if it has no `.`.
        self.dot: list[str] | None = None

    def read_side(self, text: str, skipped_by_dot: Iterable[str]) -> tuple[list[Term], bool]:
        """The terms of one side of a formula, and whether the intercept stays."""
        self.named = set()
        self.dot = None
        self._skipped_by_dot = set(skipped_by_dot)
        try:
            found = self._sum(parse_side(text))
        except (RecursionError, MemoryError):  # the second comes from Python's own parser
            raise InputError("The formula nests too many brackets or interactions.") from None
        return found.terms, found.intercept is not False

    def read_factor(self, text: str) -> str:
        """The label of a column or of a Python expression."""
        if text in self.table.where or text.isidentifier():
            name: str | None = text
        else:
            name = quoted_name(python_tree(text))
        if name is None:
            return self._read_code(text)
        self._ensure_column(name)
        self.named.add(name)
        return name

    def with_factors(self, terms: list[Term]) -> Terms:
        """Terms that were read here, with one for each lag, and with new, untrained factors."""
        lag_spans: list[tuple[str, int]] = []
        if self._lags:
            terms, lag_spans = split_by_lag(terms, self._lags, self._check_width)
        if not self._expressions and not self.table.non_numpy:  # all are numeric columns
            return Terms(terms, lag_spans=lag_spans)

        part_of = {each: label for label, lags in self._lags.items() for each in lags}
        factors = {}
        for label in _factors_of(terms):
            if label in self._expressions:
                expression = self._expressions[label].fresh()
                factors[label] = Factor(label, expression, part_of=part_of.get(label))
            elif label in self.table.non_numpy and self.table.role(label) != "number":
                factors[label] = Factor(label, from_dot=label not in self.named)
        return Terms(terms, factors, lag_spans=lag_spans)

    def _check_width(self, n_terms: int) -> None:
        """Raise before so many terms are listed, if they would not fit in memory."""
        is_dense = self._n_rows is not None and not self.table.sparse
        check_size(self.table.n if is_dense else 0, n_terms)

    # Factors

    def _ensure_column(self, name: str) -> None:
        """Make a per-row vector of the caller's a column, so that it loses the same rows."""
        if name in self.table.where:
            return
        values = native(self._scope.get(name), name)
        if not per_row(name, values, self._n_rows):
            self.table.refuse_unknown(name)
        column = as_table(values, name, name, self.table.index).frame
        self.table = self.table.with_columns(Table(column.set_axis([name], axis=1)))

    def _responses_from_scope(self, text: str) -> list[Term]:
        """The columns of the caller's frame or matrix that the text stands for, if it does."""
        if self._n_rows is None or text in self.table.where:
            return []
        values = native(from_scope(python_tree(text), self.table, self._scope), text)
        is_matrix = len(getattr(values, "shape", ())) == 2
        if not is_matrix and not isinstance(values, Table):
            return []
        own = as_table(values, text, text, self.table.index)
        if own.sparse:
            own = Table(pd.DataFrame(own.floats(own.names), own.index, own.labels))
        own.refuse_repeated(own.names)
        if any(not earlier.where.keys().isdisjoint(own.names) for earlier in self.frames):
            raise InputError(f"{text} repeats the names of other responses. Rename its columns.")
        self.frames.append(own)
        self.table = self.table.with_columns(own)
        self.named.update(own.names)
        return main_effects(own.names)

    def _predictors_from_scope(self, name: str) -> list[Term]:
        """A term for each column of the caller's frame or matrix of this name, if there is one."""
        if name not in self.matrices:
            values = native(self._scope.get(name), name)
            if not is_two_dimensional(values):
                return []
            if self._n_rows is None or is_lazy_frame(values):
                raise InputError(
                    f"To take the matrix {name!r} from the scope, neither it nor the data may be a "
                    "Dask frame. Call .compute() on that frame."
                )
            own = predictor_table(values, name, name, self.table.frame)
            own.refuse_repeated(own.names)
            self._refuse_other_meanings(name, own)
            self.matrices[name] = own
            self.table = JoinedTable([*self.table.parts, own])
        own = self.matrices[name]
        self.named.update(column for column in self._data_columns if column in own.where)
        return main_effects(own.names)

    def _refuse_other_meanings(self, name: str, own: Table) -> None:
        """A matrix may have a column of the data, but not another one of the same name."""
        if len(own.names) == 0:
            raise InputError(f"{name} has no columns.")
        for column in own.where.keys() & self.table.where.keys():
            if own.role(column) == self.table.role(column) == "number":
                both = own.vector(column), self.table.vector(column)
                is_same = np.array_equal(*both, equal_nan=True)
            else:
                is_same = own.column(column).equals(self.table.column(column))
            if not is_same:
                raise InputError(
                    f"{name} has a column {column!r}, and the data or another matrix has a "
                    "different one of that name. Rename one of them."
                )

    def _read_code(self, text: str) -> str:
        """The label of Python code, which makes one expression for each of its lags."""
        texts = spell_out(text, self._scope)
        if texts == [text]:
            return self._read_expression(text)
        label = label_of(text)
        if label in self.table.where:
            _refuse_two_meanings(label)
        self._check_width(len(texts))
        self._lags[label] = [self._read_expression(each) for each in texts]
        return label

    def _read_expression(self, text: str) -> str:
        expression = Expression.read(text, self.table, self._scope, self._n_rows)
        for name in expression.columns:
            self._ensure_column(name)
        earlier = self._expressions.setdefault(expression.label, expression)
        is_same = earlier.code == expression.code and earlier.columns == expression.columns
        if not is_same or expression.label in self.table.where:
            _refuse_two_meanings(expression.label)
        self.named.update(expression.columns)
        return expression.label

    # Operators

    def _sum(self, summands: list[Summand]) -> _Sum:
        terms: dict[Term, Term] = {}  # by `term_key`
        intercept = None
        for k, (is_added, node) in enumerate(summands):
            text = leaf_text(node)
            if text == "1":
                found = _Sum([], True)
            elif text == "0":
                found = _Sum([], False)
            elif text == "...":
                found = _Sum(self._ellipsis(summands, k), None)
            elif text is None and is_sum(node):  # in brackets
                found = self._sum(summands_of(node))
            else:
                found = _Sum(self._expand(node), None)

            if found.intercept is not None:
                intercept = found.intercept if is_added else not found.intercept
            if is_added and max(map(len, found.terms), default=0) == 1:  # perhaps a million
                terms.update(zip(found.terms, found.terms))
                continue
            for term in found.terms:
                if is_added:
                    terms.setdefault(term_key(term), term)
                else:
                    terms.pop(term_key(term), None)
        return _Sum(list(terms.values()), intercept)

    def _ellipsis(self, summands: list[Summand], k: int) -> list[Term]:
        """The terms that summand k, which is `...`, stands for with its two neighbours."""
        around = summands[k - 1 : k + 2] if k > 0 else []
        texts = [leaf_text(summand.node) for summand in around]
        # An end is a leaf, and is neither `.` nor `...`.
        ends = [self.read_factor(text) for text in texts if text and text.strip(".")]
        have_one_sign = len({summand.is_added for summand in around}) == 1
        are_columns = all(end in self.table.where for end in ends)
        if len(ends) != 2 or not have_one_sign or not are_columns:
            raise InputError("... needs a column on each side, as in 'Y1 + ... + Y18'.")
        names = columns_between(ends[0], ends[1], self._data_columns)
        self.named.update(names)
        return main_effects(names)

    def _expand(self, node: Any) -> list[Term]:
        """The terms of any node of the tree."""
        text = leaf_text(node)
        if text is not None:
            return self._leaf(node, text)
        if is_sum(node):
            return self._sum(summands_of(node)).terms
        if node.type == "~":
            raise InputError("A formula has one ~, and covariates have none.")
        if node.type == "*":
            return self._cross(node)

        left_node, right_node = node.args
        left = self._expand(left_node)
        if node.type == "**":
            return self._power(left, leaf_text(right_node) or "")
        right = self._expand(right_node)
        if node.type == "/":  # (a + b)/c is a + b + a:b:c
            return _unique(left + self._interactions([_factors_of(left)], right))
        return _unique(self._interactions(left, right))

    def _leaf(self, node: Any, text: str) -> list[Term]:
        if text == ".":
            self.dot = [name for name in self._data_columns if name not in self._skipped_by_dot]
            return main_effects(self.dot)
        if text == "..." or (not isinstance(node, str) and is_number(node)):
            raise InputError(f"{text} cannot stand there in a formula. For arithmetic, use I().")
        if _CBIND.match(text):
            return self._sum([Summand(True, argument) for argument in _arguments(text)]).terms
        if self._reads_responses:
            whole_frame = self._responses_from_scope(text)
            if whole_frame:
                return whole_frame
        elif text not in self.table.where:
            refuse_random_effect(text)
            whole_matrix = self._predictors_from_scope(text)
            if whole_matrix:
                return whole_matrix
        return [(self.read_factor(text),)]

    def _interactions(self, left: list[Term], right: list[Term]) -> list[Term]:
        """a:b for every a on the left and b on the right."""
        self._check_width(len(left) * len(right))
        return [_factors_of((a, b)) for a in left for b in right]

    def _cross(self, node: Any) -> list[Term]:
        """a*b*c…, which is a + b + a:b + c + a:c + b:c + a:b:c…"""
        backwards = []
        while node.type == "*":
            node, right = node.args
            backwards.append(right)
        operands = [self._expand(each) for each in [node, *reversed(backwards)]]

        # Where the operands share no factor, too large a result is known before it is made.
        labels = [label for terms in operands for label in _factors_of(terms)]
        if len(set(labels)) == len(labels):
            self._check_width(math.prod(len(terms) + 1 for terms in operands) - 1)

        crossed = operands[0]
        for terms in operands[1:]:
            crossed = _unique(crossed + terms + self._interactions(crossed, terms))
        return crossed

    def _power(self, terms: list[Term], power: str) -> list[Term]:
        """(a + b + c)**k, which is all the interactions of up to k of the terms."""
        if not power.isdecimal() or int(power) < 1:
            raise InputError("** needs a positive whole number. For a power, write I(x**0.5).")
        degrees = range(1, min(int(power), len(terms)) + 1)
        count = 0
        for degree in degrees:
            count += math.comb(len(terms), degree)
            self._check_width(count)
        subsets = (subset for degree in degrees for subset in combinations(terms, degree))
        return _unique(map(_factors_of, subsets))


def _refuse_two_meanings(label: str) -> NoReturn:
    raise InputError(f"{label!r} has two meanings here. Rename the column.")


def _arguments(call: str) -> list[str | None]:
    """The text of each positional argument of a call."""
    nodes = getattr(python_tree(call), "args", [])
    one_line = call.replace("\n", " ")  # as `python_tree` parses it
    return [ast.get_source_segment(one_line, node) for node in nodes]


def _factors_of(terms: Sequence[Term]) -> Term:
    """The factors of all these terms, each once. As a term, that is their interaction."""
    return tuple(dict.fromkeys(chain.from_iterable(terms)))


def _unique(terms: Iterable[Term]) -> list[Term]:
    """The terms without those that repeat an earlier one, in whatever order of their factors."""
    by_key: dict[Term, Term] = {}
    for term in terms:
        by_key.setdefault(term_key(term), term)
    return list(by_key.values())
