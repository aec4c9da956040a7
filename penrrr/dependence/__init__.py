"""Which rows are related: neighbours in a series, and exact copies."""

from penrrr.dependence.breaks import outlasts
from penrrr.dependence.copies import first_copies
from penrrr.dependence.look import LEAST_ROWS, looks_serial
from penrrr.dependence.runs import Runs, effective_rows, find_runs

__all__ = [
    "LEAST_ROWS",
    "Runs",
    "effective_rows",
    "find_runs",
    "first_copies",
    "looks_serial",
    "outlasts",
]
