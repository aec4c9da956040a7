"""A list of terms and the matrix it makes from a table."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import chain, groupby, product
from operator import mul
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.formula.factor import Factor, Value
from penrrr.formula.internals import pick_contrasts
from penrrr.formula.parse import Term
from penrrr.tables.table import Table, spans

_MANY_LEVELS = 300

Coding = list[list[tuple[str, bool]]]  # per block of columns: its factors, and which have full rank


@dataclass
class Terms:
    """Terms over numeric columns and ``factors``. Those with a factor have a coding."""

    terms: list[Term]
    factors: dict[str, Factor] = field(default_factory=dict)
    codings: dict[int, Coding] = field(default_factory=dict)
    origins: dict[int, tuple[str, float]] = field(default_factory=dict)  # see origins.py
    fills: dict[str, Any] = field(default_factory=dict)  # for a missing value: the mean or level
    # A term of the formula with several lags is here a span of terms, one for each lag. If there is
    # such a term, this has the label of each of the formula's terms, and the length of its span.
    lag_spans: list[tuple[str, int]] = field(default_factory=list)

    @cached_property
    def plain(self) -> list[str]:
        """The numeric columns that are used as they are."""
        labels = dict.fromkeys(chain.from_iterable(self.terms))
        return [label for label in labels if label not in self.factors]

    @cached_property
    def simple(self) -> bool:
        """Whether the matrix is just the plain columns."""
        return not self.factors and max(map(len, self.terms), default=1) == 1

    @cached_property
    def reads(self) -> list[str]:
        """Every column that is read, in order of first use."""
        if not self.factors:
            return self.plain
        labels = dict.fromkeys(chain.from_iterable(self.terms))
        columns = (self.factors[k].columns if k in self.factors else [k] for k in labels)
        return list(dict.fromkeys(chain.from_iterable(columns)))

    @cached_property
    def labels(self) -> list[str]:
        return self.plain if self.simple else list(map(":".join, self.terms))

    def subset(self, numbers: Sequence[int]) -> "Terms":
        terms = [self.terms[k] for k in numbers]
        used = set(chain.from_iterable(terms))
        factors = {label: each for label, each in self.factors.items() if label in used}
        codings = {new: self.codings[old] for new, old in enumerate(numbers) if old in self.codings}
        origins = {new: self.origins[old] for new, old in enumerate(numbers) if old in self.origins}
        fills = {label: each for label, each in self.fills.items() if label in used}
        return Terms(terms, factors, codings, origins, fills)

    def only(self, numbers: Sequence[int]) -> "Terms":
        """The same terms, of which only these can still be computed."""
        kept = self.subset(numbers)
        factors = {k: kept.factors.get(k) or each.emptied() for k, each in self.factors.items()}
        origins = {k: each for k, each in self.origins.items() if k in numbers}
        return Terms(self.terms, factors, self.codings, origins, kept.fills, self.lag_spans)

    def is_coded(self, label: str) -> bool:
        return label in self.factors and self.factors[label].levels is not None

    def is_number(self, label: str) -> bool:
        """Whether a factor is one column of numbers."""
        return not self.is_coded(label) and self._size(label, False) == 1

    def coding(self, k: int) -> Coding:
        return self.codings[k] if k in self.codings else [[(f, False) for f in self.terms[k]]]

    def origin(self, k: int, label: str) -> float:
        moved, origin = self.origins.get(k, (label, 0.0))
        return origin if moved == label else 0.0

    def measured(self) -> np.ndarray:
        """Which columns are one variable each, and no dummy, spline or product."""
        if self.simple:
            return np.ones(len(self.terms), bool)
        lone = [len(term) == 1 and self.is_number(term[0]) for term in self.terms]
        return np.repeat(np.array(lone, bool), self.widths())

    def _size(self, label: str, full: bool) -> int:
        return self.factors[label].size(full) if label in self.factors else 1

    def _names(self, label: str, full: bool) -> list[str]:
        return self.factors[label].names(full) if label in self.factors else [label]

    def coded_widths(self) -> list[int]:
        return [
            sum(math.prod(self._size(*factor) for factor in block) for block in coding)
            for coding in self.codings.values()
        ]

    def widths(self) -> np.ndarray:
        widths = np.ones(len(self.terms), np.int64)
        widths[list(self.codings)] = self.coded_widths()
        return widths

    def mostly_levels(self) -> bool:
        """Whether nearly all columns mark the many levels of one factor, and are best sparse."""
        marks: Counter = Counter()  # by the columns read, so that a factor's lags count together
        for term in map(self.terms.__getitem__, self.codings):
            if len(term) == 1 and (factor := self.factors.get(term[0])):
                widths = (M.shape[1] for M, _ in factor.coded.values() if M.nnz <= M.shape[0])
                marks[tuple(factor.columns)] += max(widths, default=0)
        return max(marks.values(), default=0) > max(_MANY_LEVELS, 0.9 * self.widths().sum())

    def names(self) -> list[str]:
        """The columns' names, as patsy has them: a product's first factor varies fastest."""
        if not self.codings:
            return self.labels
        names = []
        for k, label in enumerate(self.labels):
            for block in self.codings.get(k, [[(label, False)]]):
                parts = [self._names(*each) for each in block] if k in self.codings else [[label]]
                names += [":".join(reversed(some)) for some in product(*reversed(parts))]
        return names

    def matrix(
        self, table: Table, rows: np.ndarray, values: dict[str, Value], compressed: bool = False
    ) -> Any:
        """The terms' columns on ``rows``, in a private array."""
        n = int(rows.sum())
        values = {
            k: values.get(k) or each.evaluate(table, rows) for k, each in self.factors.items()
        }
        with np.errstate(all="ignore"):
            pieces = self._pieces(table, rows, values, compressed)
            if compressed:
                blocks = [sparse.csc_array(piece) for piece in pieces] or [sparse.csc_array((n, 0))]
                return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csc")
            out, start = np.empty((n, self.widths().sum()), order="F"), 0
            for piece in pieces:
                _fill(out[:, start : start + piece.shape[1]], piece, rows)
                start += piece.shape[1]
        return out

    def _read(self, table: Table, names: Sequence[str], compressed: bool) -> Any:
        """Plain columns on every row; perhaps a view."""
        block: Any = table.compressed(names) if compressed else table.floats(names)
        if not self.fills:
            return block
        means = np.array([self.fills.get(name, np.nan) for name in names])
        if not compressed:
            return np.where(np.isnan(block), means, block)
        block.data = np.where(np.isnan(block.data), means.repeat(np.diff(block.indptr)), block.data)
        return block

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
        """One factor's columns on ``rows``."""
        if label in self.factors:
            fill = self.fills.get(label)
            block = self.factors[label].matrix(values[label], rows, full, fill, compressed)
        else:
            block = self._read(table, [label], False)[rows]
        return block - origin if origin else block

    def _pieces(
        self, table: Table, rows: np.ndarray, values: dict[str, Value], compressed: bool
    ) -> Iterator[Any]:
        everything = rows.all()

        def read(names: Sequence[str]) -> Any:
            block = self._read(table, names, compressed)
            return block if everything else block[np.flatnonzero(rows)]

        def degree(k: int) -> int:
            return 0 if k in self.codings or k in self.origins else len(self.terms[k])

        for size, numbers in groupby(range(len(self.terms)), degree):
            if size == 0:
                for k in numbers:
                    for block in self.coding(k):
                        alone = compressed and len(block) == 1
                        parts = (
                            self.part(
                                table, rows, values, label, full, self.origin(k, label), alone
                            )
                            for label, full in block
                        )
                        yield reduce(_interact, parts)
                continue
            run = [self.terms[k] for k in numbers]
            names = list(dict.fromkeys(chain.from_iterable(run)))
            chunks = spans(len(run), 1 if compressed else table.n)
            if size == 1 and not compressed:  # with every row, as these may be views
                yield from (self._read(table, names[span], False) for span in table.pieces(names))
                continue
            if size == 1:
                yield from (read(names[span]) for span in chunks)
                continue
            base, at = read(names), dict(zip(names, range(len(names))))
            picks = np.array([[at[name] for name in term] for term in run])
            yield from (reduce(mul, (base[:, j] for j in picks[span].T)) for span in chunks)

    def to_state(self) -> dict[str, Any]:
        return {
            "terms": list(map(list, self.terms)),
            "factors": [factor.to_state() for factor in self.factors.values()],
            "codings": [
                [k, [list(map(list, block)) for block in coding]]
                for k, coding in self.codings.items()
            ],
            "origins": [[k, *each] for k, each in self.origins.items()],
            "fills": list(map(list, self.fills.items())),
            "lag_spans": list(map(list, self.lag_spans)),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], env: Mapping, trusted: bool) -> "Terms":
        found = cls(
            list(map(tuple, state["terms"])),
            {each["label"]: Factor.from_state(each, env, trusted) for each in state["factors"]},
            {k: [list(map(tuple, block)) for block in coding] for k, coding in state["codings"]},
            {k: (label, float(origin)) for k, label, origin in state.get("origins", [])},
            dict(state.get("fills", [])),
            [(str(label), int(length)) for label, length in state.get("lag_spans", [])],
        )
        lengths = [length for _, length in found.lag_spans]
        if lengths and (min(lengths) < 1 or sum(lengths) != len(found.terms)):
            raise ValueError("the terms and their lags differ in number")
        for k, term in enumerate(found.terms):
            blocks = found.coding(k)
            named = all(block and {label for label, _ in block} <= set(term) for block in blocks)
            uncoded = k not in found.codings and not found.factors.keys().isdisjoint(term)
            if uncoded or not named or set(map(type, term)) != {str}:
                raise ValueError(f"the term {term} is not coded as it is named")
        for label, fill in found.fills.items():
            factor = found.factors.get(label)
            if factor and factor.levels is not None:
                suits = type(fill) is int and 0 <= fill < len(factor.levels)
            else:
                suits = fill.shape == (factor.width,) if factor else type(fill) is float
            if not suits:
                raise ValueError(f"what fills {label} has the wrong shape")
        return found


def _fill(out: np.ndarray, piece: np.ndarray, rows: np.ndarray) -> None:
    """Copy the kept rows a few at a time, so that a change of order happens in the cache."""
    at = np.flatnonzero(rows) if len(piece) > len(out) else None
    step = max(512, 2**16 // max(out.shape[1], 1))
    for first in range(0, len(out), step):
        span = slice(first, first + step)
        out[span] = piece[span if at is None else at[span]]


def _interact(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    width = left.shape[1] * right.shape[1]
    return (right[:, :, None] * left[:, None, :]).reshape(len(left), width)


def choose_codings(lists: list[Terms], intercept: bool, contrasts: dict[str, Any]) -> None:
    """Code the categorical factors by patsy's rule, so that no column repeats an earlier term."""
    if not any(terms.factors for terms in lists):
        return
    categorical = {k for each in lists for k, f in each.factors.items() if f.levels is not None}
    # Only terms with the same numeric factors can span each other.
    buckets = defaultdict(list)
    for terms in lists:
        for k, term in enumerate(terms.terms):
            buckets[frozenset(term) - categorical].append((terms, k, term))
    for numeric, members in buckets.items():
        if all(terms.factors.keys().isdisjoint(term) for terms, _, term in members):
            continue
        spanned: set = set()
        if intercept and not numeric:
            pick_contrasts((), numeric, spanned)
        for terms, k, term in sorted(members, key=lambda member: len(member[2])):
            blocks = pick_contrasts(term, numeric, spanned)
            if terms.factors.keys().isdisjoint(term):
                continue
            terms.codings[k] = [
                [(f, block.get(f, False)) for f in term if f in numeric or f in block]
                for block in blocks
            ]
            for label, full in chain.from_iterable(block.items() for block in blocks):
                terms.factors[label].code(full, contrasts[label])
