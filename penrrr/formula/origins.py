"""Variables far from zero, such as timestamps, inside interactions or without an intercept.

With t near 1.7e9, the columns of g:t are those of g to thirteen digits once they are squared, and
the slopes are lost to rounding. So such a term is computed from t less a value near its smallest.
Where the model also has the term without t, that changes only that term's coefficients, and by
amounts that are known.
"""

import math
from collections.abc import Callable
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.matrix import as_matrix
from penrrr.errors import InputError
from penrrr.formula.factor import Value
from penrrr.formula.rows import Selection
from penrrr.formula.terms import Terms
from penrrr.tables.checks import written
from penrrr.tables.table import Table, spans

FAR = 1e4  # times its range from zero, at which a variable's squares keep half of its digits
HOPELESS = 1e5  # and at which the solver takes what is left for rounding error
Ranges = dict[str, tuple[float, float]]


def at_risk(terms: Terms, intercept: bool) -> list[str]:
    """The factors whose origin may matter, if they are numbers."""
    risky = [] if terms.simple and intercept else terms.terms
    return list(dict.fromkeys(label for term in risky if len(term) > intercept for label in term))


def find_ranges(lists: dict[str, Terms], intercept: bool, found: Selection) -> Ranges:
    """The smallest and largest value of each such number, among the kept rows."""
    ranges: Ranges = {}
    for part in "ux":
        terms, table, values = lists[part], found.source.tables[part], found.values[part]
        labels = at_risk(terms, intercept)
        plain = [k for k in labels if k not in terms.factors and k not in table.sparse]
        numbers = [k for k in labels if k in values and values[k].data.shape[1:] == (1,)]
        for names, block in chain(
            ((plain[span], table.floats(plain[span])) for span in spans(len(plain), table.n)),
            (([label], values[label].data) for label in numbers),
        ):
            low, high = as_matrix(block[found.keep]).extremes()
            ranges.update(zip(names, zip(low.tolist(), high.tolist())))
    return ranges


def widen(ranges: Ranges, other: Ranges) -> None:
    for label, ends in other.items():
        low, high = ranges.get(label, ends)
        ranges[label] = min(low, ends[0]), max(high, ends[1])


def _distance(low: float, high: float) -> float:
    """How many times its range a variable lies from zero; 0 if it does not vary."""
    return min(abs(low), abs(high)) / (high - low) if high > low else 0.0


def move_origins(u: Terms, x: Terms, intercept: bool, ranges: Ranges) -> sparse.csr_array | None:
    """Set the terms' origins. Returns M, by which b + M·b are the coefficients for the data's own.

    M runs over the intercept, the covariates' columns and the predictors'.
    """
    far = {label for label, ends in ranges.items() if _distance(*ends) > FAR}
    if not far:
        return None
    constants = {label: low for label, (low, high) in ranges.items() if low == high}
    every = [(terms, k) for terms in (u, x) for k in range(len(terms.terms))]
    starts = np.concatenate([[0], np.cumsum(np.r_[u.widths(), x.widths()])]) + intercept
    # Without an intercept, a constant column or the first factor may stand in for one.
    lone = [term[0] for terms in (u, x) for term in terms.terms if len(term) == 1]
    coded = [label for label in lone if u.is_coded(label) or x.is_coded(label)]
    level = [] if intercept else [label for label in lone if label in constants][:1] or coded[:1]
    M = sparse.lil_array((starts[-1],) * 2)
    for number, (terms, k) in enumerate(every):
        term = terms.terms[k]
        if len(far.intersection(term)) != 1 or (len(term) == 1 and not level):
            continue
        (label,) = far.intersection(term)
        rest = set(term) - {label}
        allowed = rest | set(level if all(map(terms.is_coded, rest)) else [])
        # A covariate must keep its meaning whichever predictors are selected.
        others = [
            i
            for i, (owner, j) in enumerate(every)
            if allowed.issuperset(owner.terms[j]) and (owner is u or terms is x)
        ]
        columns = _on_grid(u, x, allowed, constants | {label: 1.0})
        target = columns(terms, k)
        basis = np.hstack(
            [np.ones((len(target), int(intercept))), *(columns(*every[i]) for i in others)]
        )
        weights = np.linalg.lstsq(basis, target, rcond=None)[0]
        if np.allclose(basis @ weights, target, rtol=0, atol=1e-9):
            origin = _round_origin(*ranges[label])
            terms.origins[k] = label, origin
            rows = [*range(intercept), *(j for i in others for j in range(*starts[i : i + 2]))]
            M[rows, starts[number] : starts[number + 1]] = -origin * _exact(weights)
        elif any(map(terms.is_coded, rest)) and _distance(*ranges[label]) > HOPELESS:
            raise InputError(
                f"{label!r} varies too little for its distance from zero, so the slope of "
                f"{':'.join(term)} would be lost to rounding. Measure it from a nearer origin, as "
                f"center({written(label)}) does."
            )
    return sparse.csr_array(M) if M.nnz else None


def _round_origin(low: float, high: float) -> float:
    """A round number just below the range. A saved file holds it, so it is no row's own value."""
    step = 2.0 ** math.floor(math.log2((high - low) / 8))
    return math.floor(low / step) * step


def _exact(weights: np.ndarray) -> np.ndarray:
    """Most weights are 0 or ±1, and their rounding errors would be multiplied by the origin."""
    return np.where(np.abs(weights - weights.round()) < 1e-9, weights.round(), weights)


def _on_grid(
    u: Terms, x: Terms, labels: set[str], fixed: dict[str, float]
) -> Callable[[Terms, int], np.ndarray]:
    """A term's columns on made-up rows, with every mix of levels and arbitrary numbers."""
    factors = u.factors | x.factors
    coded = sorted(label for label in labels if u.is_coded(label) or x.is_coded(label))
    widths = {k: factors[k].width if k in factors else 1 for k in sorted(labels - set(coded))}
    sizes = [len(factors[label].levels or ()) for label in coded]
    repeats = math.prod(width + 1 for width in widths.values())
    grid = np.indices([*sizes, repeats]).reshape(len(sizes) + 1, -1)
    n, rng = grid.shape[1], np.random.default_rng(0)
    numbers = {label: rng.normal(size=(n, width)) for label, width in widths.items()}
    numbers |= {label: np.full((n, 1), value) for label, value in fixed.items()}
    values = {label: Value(each) for label, each in numbers.items()}
    for label, codes in zip(coded, grid):
        levels = pd.Index(factors[label].levels, dtype=object, tupleize_cols=False)
        values[label] = Value(pd.Categorical.from_codes(codes, levels))
    table = Table(pd.DataFrame({label: each[:, 0] for label, each in numbers.items()}))
    return lambda terms, k: terms.subset([k]).matrix(table, np.ones(n, bool), values)
