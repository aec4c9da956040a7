"""Variables far from zero, such as timestamps, inside interactions or without an intercept.

With t near 1.7e9, the columns of g:t are those of g to thirteen digits once they are squared, and
the slopes are lost to rounding. So such a term is computed from t less a value near its smallest,
which is called its origin. Where the model also has the term without t, that changes only that
term's coefficients, and by amounts that are known.

In `y ~ g + g:t`, for example, the slope b of level a gets the column [g = a]·(t − origin). Since

    b·[g = a]·(t − origin) = b·[g = a]·t − b·origin·[g = a],

the coefficients for t itself are those that were fitted, plus −origin·b times the weights that make
[g = a] from the intercept and g's columns. Those products are the entries of M, in b's column.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.matrix import as_matrix
from penrrr.errors import InputError
from penrrr.formula.factor import Value
from penrrr.formula.parse import Term
from penrrr.formula.terms import Terms
from penrrr.tables.checks import written
from penrrr.tables.compact import CompactTable
from penrrr.tables.table import Table, spans

# A variable's distance from zero is counted in multiples of its range.
_FAR = 1e4  # from this distance on, its squares keep only half of their digits
_LOST_TO_ROUNDING = 1e5  # from this one on, the solver takes what is left for rounding error
_EXACT = 1e-9  # on made-up rows, whose values are about 1, a smaller difference is rounding error


class ValueRange(NamedTuple):
    """The least and the greatest value of a variable."""

    low: float
    high: float

    @property
    def distance(self) -> float:
        """How many times its range the variable lies from zero; 0 if it does not vary."""
        if self.high > self.low:
            return min(abs(self.low), abs(self.high)) / (self.high - self.low)
        return 0.0


#: The ranges of some variables, by label.
Ranges = dict[str, ValueRange]


def at_risk(terms: Terms, intercept: bool) -> list[str]:
    """The labels of the factors whose origin may matter, if they are numbers."""
    if not intercept:
        risky = terms.terms
    elif terms.simple:
        risky = []
    else:
        risky = [term for term in terms.terms if len(term) > 1]
    return list(dict.fromkeys(label for term in risky for label in term))


def find_ranges(
    labels: list[str], terms: Terms, table: Table, keep: np.ndarray, values: dict[str, Value]
) -> Ranges:
    """Over the kept rows, the range of each of these factors that is one dense numeric column."""
    ranges: Ranges = {}
    # A matrix that stays as it is held is not read for this, and nor is a sparse one.
    skipped = set(terms.factors).union(table.sparse) if labels else set()
    for part in table.parts:
        if labels and isinstance(part, CompactTable):
            skipped.update(part.names)
    plain = [label for label in labels if label not in skipped]
    for some in spans(len(plain), table.n):
        ranges |= _column_ranges(plain[some], table.floats(plain[some])[keep])
    for label in labels:
        if label in values and values[label].data.shape == (table.n, 1):
            ranges |= _column_ranges([label], values[label].data[keep])
    return ranges


def _column_ranges(labels: list[str], block: np.ndarray) -> Ranges:
    lows, highs = as_matrix(block).extremes()
    return dict(zip(labels, map(ValueRange, lows.tolist(), highs.tolist())))


def widen(ranges: Ranges, other: Ranges) -> None:
    """Extend ``ranges``, in place, to cover those of other rows."""
    for label, new in other.items():
        old = ranges.get(label, new)
        ranges[label] = ValueRange(min(old.low, new.low), max(old.high, new.high))


class _PlacedTerm(NamedTuple):
    """A term of the covariates or of the predictors, and where its coefficients are."""

    owner: Terms
    number: int  # among its owner's terms
    columns: range  # among the intercept, the covariates' columns and the predictors'

    @property
    def labels(self) -> Term:
        return self.owner.terms[self.number]


def move_origins(u: Terms, x: Terms, intercept: bool, ranges: Ranges) -> sparse.csr_array | None:
    """Set the terms' origins. Returns M, by which b + M·b are the coefficients for the data's own.

    M runs over the intercept, the covariates' columns and the predictors'. It is None if no term
    was moved.
    """
    far = {label for label, extent in ranges.items() if extent.distance > _FAR}
    if not far:
        return None
    constants = {label: low for label, (low, high) in ranges.items() if low == high}
    stand_in = set() if intercept else _stand_in_for_intercept(u, x, constants)
    placed = _place_terms(u, x, intercept)
    size = placed[-1].columns.stop
    M = sparse.lil_array((size, size))

    for term in placed:
        far_labels = far.intersection(term.labels)
        if len(far_labels) != 1 or (len(term.labels) == 1 and not stand_in):
            continue
        (label,) = far_labels
        rest = set(term.labels) - far_labels
        # Moving the origin subtracts a multiple of the term without its far variable. Other terms
        # can make up for that only if they have no factors but these.
        allowed = rest
        if all(map(term.owner.is_coded, rest)):  # dummies may need the intercept, or its stand-in
            allowed = rest | stand_in
        others = [other for other in placed if allowed.issuperset(other.labels)]
        if term.owner is u:  # a covariate must keep its meaning whichever predictors are selected
            others = [other for other in others if other.owner is u]

        # With its far variable at 1, the term's columns are those of the term without it.
        rows = _MadeUpRows(u, x, allowed, fixed=constants | {label: 1.0})
        weights = rows.express(term, others, intercept)
        if weights is not None:
            origin = _round_origin(ranges[label])
            term.owner.origins[term.number] = (label, origin)
            changed = [0] if intercept else []
            changed += [column for other in others for column in other.columns]
            M[changed, term.columns.start : term.columns.stop] = -origin * weights
        elif any(map(term.owner.is_coded, rest)) and ranges[label].distance > _LOST_TO_ROUNDING:
            raise InputError(
                f"{label!r} varies too little for its distance from zero, so the slope of "
                f"{':'.join(term.labels)} would be lost to rounding. Measure it from a nearer "
                f"origin, as center({written(label)}) does."
            )
    return sparse.csr_array(M) if M.nnz else None


def _place_terms(u: Terms, x: Terms, intercept: bool) -> list[_PlacedTerm]:
    placed = []
    start = 1 if intercept else 0
    for owner in (u, x):
        for number, width in enumerate(owner.widths().tolist()):
            placed.append(_PlacedTerm(owner, number, range(start, start + width)))
            start += width
    return placed


def _stand_in_for_intercept(u: Terms, x: Terms, constants: dict[str, float]) -> set[str]:
    """At most one term that spans a constant: a constant column, or else the first categorical."""
    main_effects = [term[0] for term in u.terms + x.terms if len(term) == 1]
    for label in main_effects:
        if label in constants:
            return {label}
    for label in main_effects:
        if u.is_coded(label) or x.is_coded(label):
            return {label}
    return set()


def _round_origin(extent: ValueRange) -> float:
    """A round number just below the range. A saved file holds it, so it is no row's own value."""
    step = 2.0 ** math.floor(math.log2((extent.high - extent.low) / 8))
    return math.floor(extent.low / step) * step


class _MadeUpRows:
    """Rows on which terms are linearly related only if they are so on any data.

    They have every combination of the levels of the categorical factors among ``labels``, and
    random values for the numeric ones. The variables in ``fixed`` have one value throughout.
    """

    def __init__(self, u: Terms, x: Terms, labels: set[str], fixed: dict[str, float]) -> None:
        factors = u.factors | x.factors
        categorical = sorted(label for label in labels if u.is_coded(label) or x.is_coded(label))
        numeric = sorted(labels.difference(categorical))
        widths = {label: factors[label].width if label in factors else 1 for label in numeric}

        # Each combination of levels gets a row for each product that the numbers can form.
        repeats = math.prod(width + 1 for width in widths.values())
        level_counts = [len(factors[label].levels or ()) for label in categorical]
        grid = np.indices([*level_counts, repeats]).reshape(len(categorical) + 1, -1)
        self._n = grid.shape[1]

        rng = np.random.default_rng(0)
        numbers = {label: rng.normal(size=(self._n, width)) for label, width in widths.items()}
        for label, value in fixed.items():
            numbers[label] = np.full((self._n, 1), value)
        self._table = Table(pd.DataFrame({label: each[:, 0] for label, each in numbers.items()}))
        self._values = {label: Value(each) for label, each in numbers.items()}
        for label, codes in zip(categorical, grid):
            levels = pd.Index(factors[label].levels, dtype=object, tupleize_cols=False)
            self._values[label] = Value(pd.Categorical.from_codes(codes, levels))

    def _columns(self, term: _PlacedTerm) -> np.ndarray:
        alone = term.owner.subset([term.number])
        return alone.matrix(self._table, np.ones(self._n, bool), self._values)

    def express(
        self, term: _PlacedTerm, others: list[_PlacedTerm], intercept: bool
    ) -> np.ndarray | None:
        """The weights by which the intercept and other terms give a term's columns, if any do."""
        target = self._columns(term)
        constant = np.ones((self._n, 1 if intercept else 0))
        basis = np.hstack([constant, *map(self._columns, others)])
        weights, *_ = np.linalg.lstsq(basis, target, rcond=None)
        if not np.allclose(basis @ weights, target, rtol=0, atol=_EXACT):
            return None
        # Most weights are 0 or ±1, and their rounding errors would be multiplied by the origin.
        whole = weights.round()
        return np.where(np.abs(weights - whole) < _EXACT, whole, weights)
