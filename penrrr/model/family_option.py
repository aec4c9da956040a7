"""The `family` option."""

from collections.abc import Mapping
from typing import Any

from penrrr.core.families import FAMILIES, Family, Likelihood, NegativeBinomial, StatsmodelsFamily
from penrrr.errors import InputError, check_choice
from penrrr.formula import Design

_OWN = {
    ("Gaussian", "Identity"): "gaussian",
    ("Binomial", "Logit"): "binomial",
    ("Poisson", "Log"): "poisson",
}
# Only links that map every linear predictor to a valid mean.
_LINKS = {
    "Gaussian": ["Identity", "Log"],
    "Binomial": ["Logit", "Probit", "CLogLog", "LogLog", "Cauchy"],
} | {
    kind: ["Log"] for kind in ("Poisson", "NegativeBinomial", "Gamma", "InverseGaussian", "Tweedie")
}


def _family(value: Any) -> Family:
    if not type(value).__module__.startswith("statsmodels.genmod.families"):
        name = value.lower() if isinstance(value, str) else value
        check_choice(name, "family", list(FAMILIES), "or a statsmodels family such as Poisson()")
        return FAMILIES[name]()
    kind, given = type(value).__name__, type(getattr(value, "link", None)).__name__
    check_choice(kind, "family", list(_LINKS))
    link = next((each for each in _LINKS[kind] if each.lower() == given.lower()), None)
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


class Responses:
    """One family for all responses, or one for each."""

    def __init__(self, family: Any) -> None:
        self.each = None
        if isinstance(family, Mapping):
            self.each = {str(name): _family(value) for name, value in family.items()}
            self.kinds: Any = {name: one.support for name, one in self.each.items()}
            if "classes" in self.kinds.values():
                raise InputError(
                    "A multinomial response cannot be mixed with others. Fit it alone, with "
                    "family='multinomial'."
                )
        else:
            self.all = _family(family)
            self.kinds = self.all.support

    def likelihood(self, design: Design) -> Likelihood:
        families = [self.each[str(name)] if self.each else self.all for name in design.responses]
        return Likelihood(tuple(families))
