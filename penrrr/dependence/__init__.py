"""Which rows are related: neighbours in a series, and exact copies."""

from penrrr.dependence.copies import first_copies
from penrrr.dependence.look import looks_serial
from penrrr.dependence.runs import Runs, effective_rows, find_runs

__all__ = ["Runs", "effective_rows", "find_runs", "first_copies", "looks_serial"]
