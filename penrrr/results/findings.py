"""The results of inference that outlive the training rows, in a saved file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.inference.prediction import ALPHAS


@dataclass(frozen=True, eq=False)
class Findings:
    """Either array is None where it could not be found."""

    tests: np.ndarray | None  # terms × TERM_COLUMNS
    note: str  # what the p-values mean, or why there are none
    grouped: bool = False  # whether Dask data had groups, which its moments do not show
    quantiles: np.ndarray | None = None  # ALPHAS × responses, of the held-out residuals

    def to_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("tests", "note", "grouped", "quantiles")}

    @classmethod
    def from_state(cls, state: dict[str, Any], terms: int, responses: int) -> "Findings":
        """The inverse of `to_state`. A state that does not suit the model is a ValueError."""
        shapes = {"tests": (terms, len(TERM_COLUMNS)), "quantiles": (len(ALPHAS), responses)}
        for name, shape in shapes.items():
            if state[name] is not None and (state[name].shape, state[name].dtype) != (shape, float):
                raise ValueError(f"its {name} are not {shape[0]} × {shape[1]} numbers")
        return cls(state["tests"], str(state["note"]), bool(state["grouped"]), state["quantiles"])
