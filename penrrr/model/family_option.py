"""The `family` option."""

from collections.abc import Mapping
from typing import Any

from penrrr.core.families import FAMILIES, Family, Likelihood, NegativeBinomial, StatsmodelsFamily
from penrrr.core.families.base import Support
from penrrr.errors import InputError, check_choice
from penrrr.formula import Design

#: statsmodels' families and links that penrrr has under names of its own.
_OWN = {
    ("Gaussian", "Identity"): "gaussian",
    ("Binomial", "Logit"): "binomial",
    ("Poisson", "Log"): "poisson",
}
# Only links that map every linear predictor to a valid mean.
_LINKS = {
    "Gaussian": ["Identity", "Log"],
    "Binomial": ["Logit", "Probit", "CLogLog", "LogLog", "Cauchy"],
    "Poisson": ["Log"],
    "NegativeBinomial": ["Log"],
    "Gamma": ["Log"],
    "InverseGaussian": ["Log"],
    "Tweedie": ["Log"],
}


def _family(value: Any) -> Family:
    # Its module's name tells a statsmodels family, without the time that an import would take.
    if type(value).__module__.startswith("statsmodels.genmod.families"):
        return _from_statsmodels(value)
    name = value.lower() if isinstance(value, str) else value
    check_choice(name, "family", list(FAMILIES), "or a statsmodels family such as Poisson()")
    return FAMILIES[name]()


def _from_statsmodels(value: Any) -> Family:
    kind = type(value).__name__
    check_choice(kind, "family", list(_LINKS))
    given = type(getattr(value, "link", None)).__name__
    link = {name.lower(): name for name in _LINKS[kind]}.get(given.lower())
    if link is None:
        raise InputError(
            f"The {kind} family cannot take the link {given}, which leaves some linear predictors "
            f"without a valid mean. Use {' or '.join(_LINKS[kind])}."
        )
    if kind == "NegativeBinomial":
        if not value.alpha > 0:
            raise InputError(f"NegativeBinomial needs alpha > 0; got {value.alpha!r}.")
        return NegativeBinomial(float(value.alpha))
    if kind == "Tweedie" and not 1 <= value.var_power <= 2:
        raise InputError(
            "Tweedie needs a var_power from 1 to 2, where it has a likelihood; got "
            f"{value.var_power:g}. For 3, use InverseGaussian, and for 0, Gaussian, each with a "
            "log link."
        )
    if (kind, link) in _OWN:
        return FAMILIES[_OWN[kind, link]]()
    return StatsmodelsFamily(kind, link, float(value.var_power) if kind == "Tweedie" else None)


class FamilyOption:
    """One family for all the responses, or a mapping from each response's name to its own."""

    def __init__(self, family: Any) -> None:
        self._families: Family | dict[str, Family]
        if not isinstance(family, Mapping):
            self._families = _family(family)
            return
        self._families = {str(name): _family(value) for name, value in family.items()}
        if any(family.is_multinomial for family in self._families.values()):
            raise InputError(
                "A multinomial response cannot be mixed with others. Fit it alone, with "
                "family='multinomial'."
            )

    @property
    def supports(self) -> Support | dict[str, Support]:
        """The values that the responses may hold, which is all that reading the data needs."""
        if isinstance(self._families, Family):
            return self._families.support
        return {name: family.support for name, family in self._families.items()}

    @property
    def is_gaussian(self) -> bool:
        if isinstance(self._families, Family):
            return self._families.is_gaussian
        return all(family.is_gaussian for family in self._families.values())

    def likelihood(self, design: Design) -> Likelihood:
        if isinstance(self._families, Family):
            return Likelihood((self._families,) * len(design.responses))
        return Likelihood(tuple(self._families[str(name)] for name in design.responses))
