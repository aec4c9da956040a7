"""Which rows are related: neighbours in a series, and exact duplicates.

`detection` tests whether the rows are autocorrelated, once `mean_structure` has been taken out.
`runs` then cuts them into nearly independent runs, at `change_points` if there are any.
`duplicates` finds the rows that repeat another. docs/related.md describes the method.
"""

from penrrr.dependence.autocorrelation import effective_rows
from penrrr.dependence.detection import LEAST_ROWS, looks_serial
from penrrr.dependence.duplicates import first_copies
from penrrr.dependence.runs import Runs, find_runs, outlasts

__all__ = [
    "LEAST_ROWS",
    "Runs",
    "effective_rows",
    "find_runs",
    "first_copies",
    "looks_serial",
    "outlasts",
]
