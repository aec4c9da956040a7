"""Penalized reduced-rank regression."""

from penrrr.errors import ConvergenceWarning, DataWarning, InputError, PenrrrWarning

__all__ = ["ConvergenceWarning", "DataWarning", "InputError", "PenrrrWarning"]
