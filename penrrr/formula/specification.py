"""A model as its formula and options state it, before anything is learnt from the rows."""

from dataclasses import dataclass

import pandas as pd

from penrrr.errors import InputError, suggest
from penrrr.formula.factor import Factor
from penrrr.formula.inputs import Part
from penrrr.formula.matrices import MatrixColumns
from penrrr.formula.order import Order
from penrrr.formula.response_coding import ResponseCoder
from penrrr.formula.terms import Terms

_MISSING_RULES = ("drop", "raise", "observed", "impute")


def check_missing_rule(missing: str) -> None:
    if not isinstance(missing, str) or missing not in _MISSING_RULES:
        hint = suggest(missing, _MISSING_RULES)
        raise InputError(f"missing must be one of {_MISSING_RULES}, not {missing!r}.{hint}")


@dataclass(frozen=True, eq=False)
class StatedFields:
    """The fields of a `Design` that need no pass over the rows. `Design` says what each is."""

    formula: str | None
    intercept: bool
    given: list[str]
    unnamed: bool
    labels: pd.Index | None
    precision_columns: dict[str, list[str]]
    order: Order | None
    matrices: list[MatrixColumns]


@dataclass(frozen=True, eq=False, repr=False)
class Specification:
    """A model's terms and its rule for missing values. It holds no rows, so Dask can share it.

    The terms' factors learn their levels and transforms in place; see `learn_design`.
    """

    terms: dict[Part, Terms]  # Y, X and U, which may have no term; the others if they were given
    responses: ResponseCoder
    missing: str
    stated: StatedFields
    notes: list[str]  # for the summary
    partitioned: bool  # whether the rows come a Dask partition at a time

    @property
    def factors(self) -> list[tuple[Part, Factor]]:
        """Every factor that is more than a numeric column, with the part that it belongs to."""
        return [
            (part, factor)
            for part, terms in self.terms.items()
            for factor in terms.factors.values()
        ]

    @property
    def imputes(self) -> bool:
        """Whether missing predictors are filled in."""
        return self.missing == "impute"

    def allows_gaps(self, part: Part) -> bool:
        """Whether a row is kept with NaN in some columns of this part, if it has a value too."""
        return part in (Part.Y, Part.TRIALS) and self.missing in ("observed", "impute")
