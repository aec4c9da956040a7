"""Choosing among candidates. Arrays go in, and frozen records come out.

`search.tune` takes a `plan` of candidates and some `folds`. The `evaluator` solves them on every
split, down a `grid` of λ, and collects their `evaluations`. Those become a `curve`, from which a
rule picks one. `auto` is the search of the default penalty. Its stages are in `ridges`, `lists` and
`nonconvex`, and `eligibility` says which of their candidates may win.

A candidate's "error" is its held-out error, or else the value of one of the `criteria`.
"""

from penrrr.tuning.curve import Curve
from penrrr.tuning.outcome import Outcome
from penrrr.tuning.plan import Plan
from penrrr.tuning.problems import Source
from penrrr.tuning.search import tune

__all__ = ["Curve", "Outcome", "Plan", "Source", "tune"]
