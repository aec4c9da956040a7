"""Tables with a row for each selected column of X."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from penrrr.results.results import Results


def row_terms(res: "Results") -> np.ndarray:
    """The term of each of `selected_rows`."""
    terms = res._predictor.terms
    return terms.repeat(res.record.layout.widths[terms])


def as_penalized(res: "Results", rows: Any) -> Any:
    """Each term's rows, scaled so that their norm is its importance."""
    term = row_terms(res)
    norms = np.sqrt(np.bincount(term, np.sum(np.asarray(rows) ** 2, axis=1)))[term]
    return rows * (res._fit.importance[term] / norms)[:, None]
