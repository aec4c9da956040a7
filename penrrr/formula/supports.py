"""The values that a response may hold under each family's support."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.families.base import Support
from penrrr.errors import InputError, suggest
from penrrr.tables.checks import row_label

#: One support for all the responses, or a mapping from each response's label to its own.
Supports = Support | Mapping[Any, Support]

_REMEDY = "Correct the data or choose another family."


class SupportRule(NamedTuple):
    """What a support allows, and what the error says of a value that it does not."""

    holds_labels: bool = False  # whether the response may be text or categories
    is_outside: Callable[[np.ndarray], np.ndarray] | None = None  # False for NaN; None allows all
    allowed: str = ""
    # For a value that is outside though it is not negative: what it is called, and the advice.
    fault: str = "value"
    remedy: str = _REMEDY


RULES: dict[Support, SupportRule] = {
    "real": SupportRule(),
    "positive": SupportRule(is_outside=lambda y: y <= 0, allowed="positive values"),
    "nonnegative": SupportRule(is_outside=lambda y: y < 0, allowed="values that are not negative"),
    "count": SupportRule(
        is_outside=lambda y: (y < 0) | (np.floor(y) < y),
        allowed="counts (whole numbers from 0)",
        fault="fractional value",
    ),
    "binary": SupportRule(
        holds_labels=True,
        is_outside=lambda y: (y < 0) | (y > 1),
        allowed="values between 0 and 1",
        remedy=(
            "For counts of successes, R's cbind(successes, failures), name the successes alone "
            "and give their totals as trials=."
        ),
    ),
    "classes": SupportRule(holds_labels=True),
}


def support_by_response(supports: Supports, responses: list[str]) -> dict[str, Support]:
    """The support of each response, in the responses' order."""
    if isinstance(supports, Mapping):
        by_name = {str(name): support for name, support in supports.items()}
        unknown = by_name.keys() - set(responses)
        if unknown:
            name = min(unknown)
            raise InputError(f"family names {name!r}, not a response.{suggest(name, responses)}")
        unlisted = set(responses) - by_name.keys()
        if unlisted:
            raise InputError(
                f"family has no entry for the response {min(unlisted)!r}. List every response."
            )
        found = {name: by_name[name] for name in responses}
    else:
        found = dict.fromkeys(responses, supports)
    if "classes" in found.values() and len(found) > 1:
        raise InputError(
            f"The multinomial family needs one response that holds the classes, not {len(found)}."
        )
    return found


def check_support(name: str, support: Support, values: np.ndarray, index: pd.Index) -> None:
    """Raise if a response has a value that its family cannot take. NaN passes."""
    rule = RULES[support]
    if rule.is_outside is None:
        return
    rows = np.flatnonzero(rule.is_outside(values))
    if len(rows) == 0:
        return
    value = values[rows[0]]
    fault = "negative value" if value < 0 else rule.fault
    remedy = _REMEDY if value < 0 else rule.remedy
    raise InputError(
        f"The family of response {name!r} needs {rule.allowed}, but row "
        f"{row_label(index, rows[0])} has the {fault} {value:.15g}. {remedy}"
    )


def check_trials(name: str, counts: np.ndarray, trials: np.ndarray, index: pd.Index) -> None:
    """Raise unless a binomial response holds whole counts out of whole trials. NaN passes."""

    def refuse(is_wrong: np.ndarray, requirement: str) -> None:
        if is_wrong.any():
            row = np.argmax(is_wrong)
            raise InputError(
                f"{requirement}, but in row {row_label(index, row)} {name!r} is "
                f"{counts[row]:.15g} out of {trials[row]:.15g}. Correct the data."
            )

    refuse((trials < 0) | (trials % 1 > 0), "The trials must be whole numbers from 0")
    refuse(counts % 1 > 0, "With trials=, a response holds whole counts and not proportions")
    refuse((counts < 0) | (counts > trials), "A count must lie between 0 and its trials")
