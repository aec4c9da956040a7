"""missing="impute": what fills each gap in the predictors, and where the gaps were."""

from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.core.imputation import Gaps, commonest
from penrrr.formula.factor import Value
from penrrr.formula.terms import Terms
from penrrr.tables.table import Table, spans


def _means(block: np.ndarray, weights: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(block)
    total = weights @ seen
    return weights @ np.where(seen, block, 0.0) / np.where(total > 0, total, 1.0)


def learn_fills(
    x: Terms, table: Table, keep: np.ndarray, values: dict[str, Value], weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Set ``x.fills``. Returns the missing cells of each factor that has any."""
    holes, x.fills = {}, {}
    for span in spans(len(x.plain), table.n):
        names = x.plain[span]
        block = table.floats(names)[keep]
        x.fills.update(zip(names, _means(block, weights).tolist()))
        absent = np.isnan(block)
        holes.update({names[j]: absent[:, [j]] for j in np.flatnonzero(absent.any(0))})
    for label, factor in x.factors.items():
        if factor.levels is None:
            block = values[label].data[keep]
            x.fills[label], absent = _means(block, weights), np.isnan(block)
        else:
            codes = factor.codes(values[label], keep)
            x.fills[label], absent = commonest(codes, weights), codes[:, None] < 0
        if absent.any():
            holes[label] = absent
    return holes


def _mask(n: int, width: int, cells: list[tuple[int, np.ndarray]]) -> sparse.csc_array:
    """A boolean matrix from blocks, each with its first column."""
    found: list[Any] = [(*np.nonzero(block), start) for start, block in cells]
    rows = np.concatenate([np.empty(0, int), *(rows for rows, _, _ in found)])
    columns = np.concatenate([np.empty(0, int), *(columns + start for _, columns, start in found)])
    return sparse.csc_array((np.ones(len(rows), bool), (rows, columns)), shape=(n, width))


def find_gaps(
    x: Terms, table: Table, keep: np.ndarray, values: dict[str, Value], holes: dict[str, np.ndarray]
) -> Gaps:
    n, widths = int(keep.sum()), x.widths()
    p = end = int(widths.sum())
    filled, missing, blocks, codes, products, extra = [], [], [], [], [], []
    places: dict[tuple[str, bool, Any], range] = {}

    def record(label: str, start: int, width: int) -> None:
        if label in holes and x.is_coded(label):
            blocks.append((start, start + width))
            codes.append(x.factors[label].codes(values[label], keep))
        elif label in holes:
            missing.append((start, holes[label]))

    for k, (term, start) in enumerate(zip(x.terms, np.cumsum(widths) - widths)):
        if holes.keys().isdisjoint(term):
            continue
        absent = np.any([holes[label].any(1) for label in term if label in holes], axis=0)
        filled.append((start, np.broadcast_to(absent[:, None], (n, widths[k]))))
        if len(term) == 1:
            record(term[0], start, widths[k])
            continue
        for block in x.coding(k):
            keys = [(label, full, x.origin(k, label)) for label, full in block]
            for key in (key for key in keys if key not in places):
                extra.append(x.part(table, keep, values, *key))
                places[key] = range(end, end := end + extra[-1].shape[1])
                record(key[0], places[key].start, len(places[key]))
            for sources in product(*(places[key] for key in reversed(keys))):
                products.append([start, *sources])
                start += 1
    longest = max(map(len, products), default=1)
    padded = [row + [-1] * (longest - len(row)) for row in products]
    return Gaps(
        _mask(n, p, filled),
        np.hstack([np.empty((n, 0)), *extra]),
        _mask(n, end, missing),
        np.array(blocks, int).reshape(-1, 2),
        np.array(codes, int).reshape(-1, n).T,
        np.array(padded, int).reshape(-1, longest),
    )
