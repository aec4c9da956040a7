"""Which rows are related: neighbours in a series, and exact duplicates.

`detection` tests whether the rows are autocorrelated, once `mean_structure` has been taken out.
`runs` then cuts them into nearly independent runs, at `change_points` if there are any.
`duplicates` finds the rows that repeat another. docs/related.md describes the method.
"""

from penrrr.dependence.autocorrelation import effective_rows
from penrrr.dependence.detection import LEAST_ROWS, is_series
from penrrr.dependence.duplicates import first_equal_rows
from penrrr.dependence.runs import Runs, continues_across_labels, find_runs

__all__ = [
    "LEAST_ROWS",
    "Runs",
    "continues_across_labels",
    "effective_rows",
    "find_runs",
    "first_equal_rows",
    "is_series",
]
