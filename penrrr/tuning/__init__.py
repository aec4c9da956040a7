"""Choosing among candidates: folds, criteria and the search. Arrays in, frozen records out."""

from penrrr.tuning.curve import Curve
from penrrr.tuning.plan import Plan
from penrrr.tuning.search import Outcome, Source, tune

__all__ = ["Curve", "Outcome", "Plan", "Source", "tune"]
