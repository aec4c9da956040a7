"""A fitted model, its summary and its file."""

from penrrr.results.functions import compare, load
from penrrr.results.results import Results

__all__ = ["Results", "compare", "load"]
