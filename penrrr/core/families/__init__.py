"""The responses' distributions.

A family is one subclass of `Family`, which states its traits and its formulas, and is listed in
`FAMILIES`. The rest of penrrr reads the traits, and never asks which family it has. Its file
belongs in this folder, because the cache of compiled code watches only this one and `kernels`.
"""

from penrrr.core.families.base import Derivatives, Family
from penrrr.core.families.categorical import Binomial, Multinomial
from penrrr.core.families.counts import NegativeBinomial, Poisson
from penrrr.core.families.gaussian import Gaussian
from penrrr.core.families.huber import Huber
from penrrr.core.families.likelihood import Likelihood
from penrrr.core.families.statsmodels import StatsmodelsFamily

#: The families that the `family` option, and a saved file, can name.
FAMILIES: dict[str, type[Family]] = {
    kind.name: kind for kind in (Gaussian, Binomial, Poisson, NegativeBinomial, Multinomial, Huber)
}

__all__ = [
    "FAMILIES",
    "Binomial",
    "Derivatives",
    "Family",
    "Gaussian",
    "Huber",
    "Likelihood",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "StatsmodelsFamily",
]
