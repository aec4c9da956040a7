"""A list of terms and the matrix it makes from a table."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import chain, groupby, product
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from penrrr.core.stores.genotypes import INT8_GAP
from penrrr.formula.factor import Factor, Value
from penrrr.formula.internals import pick_contrasts
from penrrr.formula.parse import Term
from penrrr.tables.table import Table, spans

# A matrix is made sparse if one factor's indicators are more than this many of its columns, and
# more than this share of them.
_MANY_LEVELS = 300
_MOST_COLUMNS = 0.9

# A dense matrix is filled a few rows at a time: about as many cells as fit in the cache, but
# enough rows for the loop to cost little.
_CELLS_PER_COPY = 2**16
_LEAST_ROWS_PER_COPY = 512

#: How a term becomes columns. It has one or more blocks of columns. Each block is the product of
#: some factors, listed as (the factor's label, whether its contrast has full rank).
Coding = list[list[tuple[str, bool]]]


@dataclass
class Terms:
    """A list of terms, each a tuple of labels. A label names a `Factor` or a plain numeric column.

    Attributes
    ----------
    terms : list of tuple of str
    factors : dict
        By label, for all but the plain columns.
    codings : dict
        By the term's number, for each term that has one of those factors.
    origins : dict
        By the term's number: the label of a variable that is measured from a nearer origin than
        zero, and that origin. See origins.py.
    fills : dict
        By label, what stands in for a missing value: the mean, or the number of a level.
    lag_spans : list
        A term of the formula with several lags is here a span of terms, one for each lag. If there
        is such a term, this has the label of each of the formula's terms and its span's length.
    has_genotypes : bool
        Whether a column with a fill may mark a gap as int8 genotypes do, whatever its dtype.
    """

    terms: list[Term]
    factors: dict[str, Factor] = field(default_factory=dict)
    codings: dict[int, Coding] = field(default_factory=dict)
    origins: dict[int, tuple[str, float]] = field(default_factory=dict)
    fills: dict[str, Any] = field(default_factory=dict)
    lag_spans: list[tuple[str, int]] = field(default_factory=list)
    has_genotypes: bool = False

    # What the terms are made of

    @cached_property
    def plain(self) -> list[str]:
        """The numeric columns that are used as they are."""
        return [label for label in _distinct(self.terms) if label not in self.factors]

    @cached_property
    def simple(self) -> bool:
        """Whether the matrix is just the plain columns."""
        return not self.factors and max(map(len, self.terms), default=1) == 1

    @cached_property
    def reads(self) -> list[str]:
        """Every column that is read, in order of first use."""
        if not self.factors:
            return self.plain
        return _distinct(
            self.factors[label].columns if label in self.factors else (label,)
            for label in _distinct(self.terms)
        )

    @cached_property
    def labels(self) -> list[str]:
        """The label of each term, as "a:b"."""
        return self.plain if self.simple else [":".join(term) for term in self.terms]

    def is_coded(self, label: str) -> bool:
        """Whether a factor is categorical."""
        return label in self.factors and self.factors[label].levels is not None

    def is_number(self, label: str) -> bool:
        """Whether a factor is one column of numbers."""
        return not self.is_coded(label) and self._size(label, False) == 1

    def coding(self, k: int) -> Coding:
        """The coding of term k. For plain columns it is one block: their product."""
        if k in self.codings:
            return self.codings[k]
        return [[(label, False) for label in self.terms[k]]]

    def origin(self, k: int, label: str) -> float:
        """The value from which a factor is measured in term k."""
        if k not in self.origins:
            return 0.0
        moved_label, origin = self.origins[k]
        return origin if moved_label == label else 0.0

    # Fewer terms

    def subset(self, numbers: Sequence[int]) -> "Terms":
        """These terms alone, numbered from 0."""
        terms = [self.terms[k] for k in numbers]
        used = dict.fromkeys(chain.from_iterable(terms))
        factors = {label: each for label, each in self.factors.items() if label in used}
        codings = {new: self.codings[old] for new, old in enumerate(numbers) if old in self.codings}
        origins = {new: self.origins[old] for new, old in enumerate(numbers) if old in self.origins}
        fills = {label: self.fills[label] for label in used if label in self.fills}
        return Terms(terms, factors, codings, origins, fills, has_genotypes=self.has_genotypes)

    def only(self, numbers: Sequence[int]) -> "Terms":
        """The same terms, of which only these can still be computed."""
        kept = self.subset(numbers)
        factors = {
            label: factor if label in kept.factors else factor.emptied()
            for label, factor in self.factors.items()
        }
        origins = {k: each for k, each in self.origins.items() if k in numbers}
        return replace(self, factors=factors, origins=origins, fills=kept.fills)

    # The columns

    def _size(self, label: str, full: bool) -> int:
        return self.factors[label].size(full) if label in self.factors else 1

    def _names(self, label: str, full: bool) -> list[str]:
        return self.factors[label].names(full) if label in self.factors else [label]

    def coded_widths(self) -> list[int]:
        """How many columns each of the `codings` makes, as Python's integers, which cannot wrap."""
        return [
            sum(math.prod(self._size(label, full) for label, full in block) for block in coding)
            for coding in self.codings.values()
        ]

    def widths(self) -> np.ndarray:
        """How many columns each term has."""
        widths = np.ones(len(self.terms), np.int64)
        widths[list(self.codings)] = self.coded_widths()
        return widths

    def names(self) -> list[str]:
        """The columns' names, as patsy has them: a product's first factor varies fastest."""
        if not self.codings:
            return self.labels
        names = []
        done = 0  # the terms between the coded ones may be very many
        for k in sorted(self.codings):
            names += self.labels[done:k]
            done = k + 1
            for block in self.codings[k]:
                # itertools varies the last one fastest, so give it the factors in reverse.
                backwards = [self._names(label, full) for label, full in reversed(block)]
                names += [":".join(reversed(parts)) for parts in product(*backwards)]
        return names + self.labels[done:]

    def measured(self) -> np.ndarray:
        """Which columns are one variable each, and no dummy, spline or product."""
        if self.simple:
            return np.ones(len(self.terms), bool)
        is_variable = np.fromiter(map(len, self.terms), int) == 1
        for k in self.codings:
            is_variable[k] &= self.is_number(self.terms[k][0])
        return np.repeat(is_variable, self.widths())

    def mostly_levels(self) -> bool:
        """Whether nearly all columns mark the many levels of one factor, and are best sparse."""
        indicators: Counter = Counter()  # by the columns read, so that a factor's lags add up
        for k in self.codings:
            term = self.terms[k]
            if len(term) == 1 and term[0] in self.factors:
                factor = self.factors[term[0]]
                indicators[tuple(factor.columns)] += _count_indicators(factor)
        most = max(indicators.values(), default=0)
        return most > max(_MANY_LEVELS, _MOST_COLUMNS * self.widths().sum())

    # The matrix. `rows` is a mask over the table, and `values` has factors evaluated on the table.

    def matrix(
        self, table: Table, rows: np.ndarray, values: dict[str, Value], compressed: bool = False
    ) -> Any:
        """The terms' columns on ``rows``, in a private array: dense, or CSC if ``compressed``.

        Any factor that ``values`` lacks is evaluated here.
        """
        n = int(rows.sum())
        all_values = {
            label: values[label] if label in values else factor.evaluate(table, rows)
            for label, factor in self.factors.items()
        }
        with np.errstate(all="ignore"):
            pieces = self._pieces(table, rows, all_values, compressed)
            if compressed:
                return _join_sparse(pieces, n)
            return _join_dense(pieces, rows, (n, self.widths().sum()))

    def part(
        self,
        table: Table,
        rows: np.ndarray,
        values: dict[str, Value],
        label: str,
        full: bool,
        origin: float,
        compressed: bool = False,
    ) -> Any:
        """One factor's columns on ``rows``, measured from ``origin``."""
        if label in self.factors:
            fill = self.fills.get(label)
            block = self.factors[label].matrix(values[label], rows, full, fill, compressed)
        else:
            block = self._read(table, [label], compressed=False)[rows]
        return block - origin if origin else block

    def _read(self, table: Table, names: Sequence[str], compressed: bool) -> Any:
        """Plain columns on every row, with their gaps filled; perhaps a view."""
        block: Any = table.compressed(names) if compressed else table.floats(names)
        if not self.fills:
            return block
        means = np.array([self.fills.get(name, np.nan) for name in names])
        if not compressed:
            is_gap = np.isnan(block)
            if self.has_genotypes:
                is_gap |= (block == INT8_GAP) & ~np.isnan(means)
            return np.where(is_gap, means, block)
        mean_of_each_entry = means.repeat(np.diff(block.indptr))
        block.data = np.where(np.isnan(block.data), mean_of_each_entry, block.data)
        return block

    def _read_rows(
        self, table: Table, rows: np.ndarray, names: Sequence[str], compressed: bool
    ) -> Any:
        block = self._read(table, names, compressed)
        return block if rows.all() else block[np.flatnonzero(rows)]

    def _pieces(
        self, table: Table, rows: np.ndarray, values: dict[str, Value], compressed: bool
    ) -> Iterator[Any]:
        """The matrix in blocks of columns, from left to right.

        Consecutive plain terms of one degree are computed together, as there may be very many.
        """
        for degree, numbers in groupby(range(len(self.terms)), self._plain_degree):
            if degree is None:
                for k in numbers:
                    yield from self._coded_pieces(table, rows, values, k, compressed)
                continue
            terms = [self.terms[k] for k in numbers]
            if degree == 1:
                yield from self._column_pieces(table, rows, _distinct(terms), compressed)
            else:
                yield from self._product_pieces(table, rows, terms, compressed)

    def _plain_degree(self, k: int) -> int | None:
        """How many plain columns term k multiplies; None if there is more to it than that."""
        if k in self.codings or k in self.origins:
            return None
        return len(self.terms[k])

    def _coded_pieces(
        self, table: Table, rows: np.ndarray, values: dict[str, Value], k: int, compressed: bool
    ) -> Iterator[Any]:
        for block in self.coding(k):
            stays_sparse = compressed and len(block) == 1  # interactions are computed densely
            parts = (
                self.part(table, rows, values, label, full, self.origin(k, label), stays_sparse)
                for label, full in block
            )
            yield reduce(_interact, parts)

    def _column_pieces(
        self, table: Table, rows: np.ndarray, names: list[str], compressed: bool
    ) -> Iterator[Any]:
        if compressed:
            for span in spans(len(names), 1):
                yield self._read_rows(table, rows, names[span], compressed)
        else:  # these keep every row, so that they can be views; `_join_dense` drops the others
            for span in table.pieces(names):
                yield self._read(table, names[span], compressed)

    def _product_pieces(
        self, table: Table, rows: np.ndarray, terms: list[Term], compressed: bool
    ) -> Iterator[Any]:
        names = _distinct(terms)
        columns = self._read_rows(table, rows, names, compressed)
        position_of = {name: j for j, name in enumerate(names)}
        positions = np.array([[position_of[name] for name in term] for term in terms])
        cells_per_column = 1 if compressed else table.n
        for span in spans(len(terms), cells_per_column):
            # The terms' first factors, times their second factors, and so on.
            yield reduce(mul, (columns[:, nth] for nth in positions[span].T))


def _distinct(lists: Iterable[Iterable[str]]) -> list[str]:
    """Each name in these lists, once, in the order of its first appearance."""
    return list(dict.fromkeys(chain.from_iterable(lists)))


def _count_indicators(factor: Factor) -> int:
    """The width of a factor's widest contrast that has no more entries than levels; or 0."""
    matrices = [matrix for matrix, _ in factor.coded.values()]
    return max((each.shape[1] for each in matrices if each.nnz <= each.shape[0]), default=0)


def _interact(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The product of each left column with each right one; the left ones vary fastest."""
    width = left.shape[1] * right.shape[1]
    return (right[:, :, None] * left[:, None, :]).reshape(len(left), width)


def _join_sparse(pieces: Iterable[Any], n: int) -> sparse.csc_array:
    blocks = [sparse.csc_array(piece) for piece in pieces]
    if not blocks:
        return sparse.csc_array((n, 0))
    return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csc")


def _join_dense(pieces: Iterable[Any], rows: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    out = np.empty(shape, order="F")
    start = 0
    for piece in pieces:
        stop = start + piece.shape[1]
        _copy_rows(out[:, start:stop], piece, rows)
        start = stop
    return out


def _copy_rows(out: np.ndarray, piece: np.ndarray, rows: np.ndarray) -> None:
    """Copy the kept rows a few at a time, so that a change of order happens in the cache.

    The piece has either just those rows, or all the table's.
    """
    kept = np.flatnonzero(rows) if len(piece) > len(out) else None
    step = max(_LEAST_ROWS_PER_COPY, _CELLS_PER_COPY // max(out.shape[1], 1))
    for first in range(0, len(out), step):
        span = slice(first, first + step)
        out[span] = piece[span] if kept is None else piece[kept[span]]


# Choosing the codings


class _ListedTerm(NamedTuple):
    """A term, with the list that it is in and its number there."""

    owner: Terms
    number: int
    term: Term

    @property
    def needs_coding(self) -> bool:
        return not self.owner.factors.keys().isdisjoint(self.term)


def choose_codings(lists: list[Terms], intercept: bool, contrasts: dict[str, Any]) -> None:
    """Code the categorical factors by patsy's rule, so that no column repeats an earlier term.

    ``contrasts`` has, for each categorical factor, the contrast given to C() or None.
    """
    if not any(terms.factors for terms in lists):
        return
    categorical = {label for terms in lists for label in terms.factors if terms.is_coded(label)}
    # Only terms with the same numeric factors can span each other.
    by_numeric_factors = defaultdict(list)
    # Of the plain columns, which may be very many, only those in an interaction can matter.
    involved = {label for terms in lists for label in terms.factors}
    involved.update(_distinct(term for terms in lists for term in terms.terms if len(term) > 1))
    for terms in lists:
        for k, term in enumerate(terms.terms):
            if term[0] in involved:
                numeric = frozenset(term) - categorical
                by_numeric_factors[numeric].append(_ListedTerm(terms, k, term))
    for numeric, members in by_numeric_factors.items():
        if any(member.needs_coding for member in members):
            _code_together(members, numeric, intercept, contrasts)


def _code_together(
    members: list[_ListedTerm], numeric: frozenset[str], intercept: bool, contrasts: dict[str, Any]
) -> None:
    """Code the terms that have just these numeric factors, from the lowest degree up."""
    spanned: set = set()  # patsy's record of what the earlier terms span
    if intercept and not numeric:
        pick_contrasts((), numeric, spanned)
    for member in sorted(members, key=lambda member: len(member.term)):
        # Each block says, for its categorical factors, whether they have full rank.
        blocks = pick_contrasts(member.term, numeric, spanned)
        if not member.needs_coding:
            continue
        coding = []
        for block in blocks:
            labels = [label for label in member.term if label in numeric or label in block]
            coding.append([(label, block.get(label, False)) for label in labels])
            for label, full in block.items():
                member.owner.factors[label].code(full, contrasts[label])
        member.owner.codings[member.number] = coding
