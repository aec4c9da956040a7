"""Formulas and users' data in, checked arrays out. The only package that imports patsy."""

from penrrr.formula.build import from_arrays, from_formula
from penrrr.formula.design import Design
from penrrr.formula.lazy import LazySample, lazy_new_rows
from penrrr.formula.new_data import NewRows
from penrrr.formula.sample import Sample
from penrrr.formula.scope import capture
from penrrr.tables.containers import is_lazy

__all__ = [
    "Design",
    "LazySample",
    "NewRows",
    "Sample",
    "capture",
    "from_arrays",
    "from_formula",
    "is_lazy",
    "lazy_new_rows",
]
