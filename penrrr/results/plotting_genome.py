"""What goes into `Results.plot_genome`."""

from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
from pandas.api.types import union_categoricals

from penrrr.errors import InputError, check_choice, check_integer
from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.plots.names import Labels, Relabeller
from penrrr.record import FitRecord
from penrrr.results.fit_cache import FitCache
from penrrr.results.term_tests import automatic_tests, tests_of_terms

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ALPHA = 0.05
_LEAST_PVALUE = 1e-300  # in place of 0, whose logarithm cannot be drawn


def plot_genome(
    record: FitRecord, cache: FitCache, y: str, max_terms: int, labels: Labels, ax: "Axes | None"
) -> "Axes":
    """See `Results.plot_genome`."""
    from penrrr.plots.genome import Loci, draw_genome

    check_choice(y, "y", ["importance", "pvalue"])
    max_terms = check_integer(max_terms, "max_terms", 0)
    design = record.design
    files = [(each.columns, each.variants) for each in design.matrices if each.variants]
    number_of = dict(zip(design.term_map.labels, range(len(design.terms))))
    numbers = [np.fromiter(map(number_of.get, names, repeat(-1)), int) for names, _ in files]
    terms = np.concatenate([np.empty(0, int), *numbers])
    is_term = terms >= 0
    if not is_term.any():
        raise InputError("plot_genome() needs terms from a PLINK file, which has their positions.")
    terms = terms[is_term]
    chromosome = union_categoricals([variants.chromosome for _, variants in files])
    position = np.concatenate([variants.position for _, variants in files])
    if not position.any():
        raise InputError("plot_genome() needs positions, but the .bim file has 0 for them all.")

    if y == "importance":
        heights = record.fit.importance[terms]
        ylabel, threshold = "Importance", None
    else:
        heights = -np.log10(np.maximum(_pvalues(record, cache)[terms], _LEAST_PVALUE))
        ylabel, threshold = "−log₁₀ p", -np.log10(_ALPHA / len(design.terms))
    names = Relabeller(labels, design.terms)
    sites = Loci(chromosome[is_term], position[is_term])
    return draw_genome(
        sites, heights, lambda j: names(design.terms[terms[j]]), ylabel, threshold, max_terms, ax
    )


def _pvalues(record: FitRecord, cache: FitCache) -> np.ndarray:
    """Those of the summary. If it has none for the time that they take, they are made now."""
    found = automatic_tests(record, cache)
    if found.tests is None and record.source is not None:
        found = tests_of_terms(record, cache)
    if found.tests is None:
        raise InputError("This fit was saved without p-values. Call infer() before save().")
    return found.tests[:, TERM_COLUMNS.index("pvalue")]
