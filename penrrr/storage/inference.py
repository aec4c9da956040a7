"""The results of inference that outlive the training rows, in a saved file."""

from typing import Any

from penrrr.inference.calibration import ALPHAS, Calibration
from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.record import SavedInference

_OLD_TESTS = (
    "These p-values and q-values were saved by an older penrrr, whose test could make them far too "
    "small. Do not rely on them: fit again."
)


def inference_state(self: SavedInference) -> dict[str, Any]:
    found = self.calibration
    return {
        "tests": self.tests,
        "note": self.note,
        "quantiles": found and found.quantiles,
        "scaled": found and found.scaled,
        "floor": found and found.floor,
    }


def inference_from_state(state: dict[str, Any], terms: int, responses: int) -> SavedInference:
    """The inverse of `to_state`. A state that does not suit the model is a ValueError."""
    outdated = "floor" not in state
    if outdated:
        state = state | {"scaled": None, "floor": None}
    shapes = {
        "tests": (terms, len(TERM_COLUMNS)),
        "quantiles": (len(ALPHAS), responses),
        "scaled": (len(ALPHAS), responses),
        "floor": (responses,),
    }
    for name, shape in shapes.items():
        if state[name] is not None and (state[name].shape, state[name].dtype) != (shape, float):
            raise ValueError(f"its {name} are not {' × '.join(map(str, shape))} numbers")
    note = _OLD_TESTS if outdated and state["tests"] is not None else str(state["note"])
    calibration = None
    if state["quantiles"] is not None:
        calibration = Calibration(state["quantiles"], state["scaled"], state["floor"])
    return SavedInference(state["tests"], note, calibration, outdated)
