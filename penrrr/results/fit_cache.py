"""The answers about a fit that are worked out at most once."""

from dataclasses import dataclass

import numpy as np

from penrrr.inference import CoefTest
from penrrr.inference.calibration import Calibration
from penrrr.record import ImportancePath
from penrrr.results.prediction_rule import Classifier, PredictionRule
from penrrr.results.spread import Spread


@dataclass(eq=False, repr=False)
class FitCache:
    """The answers that have been worked out so far from one `FitRecord`.

    Each `Results` has one, and passes it along with its record. A field is None until the function
    named beside it is first called, and that function is how to read it.
    """

    rule: PredictionRule | None = None  # predictions.prediction_rule
    classifier: Classifier | None = None  # predictions.classifier
    spread: Spread | None = None  # predictions.training_spread
    path: ImportancePath | None = None  # tuning_tables.importance_path
    tests: CoefTest | None = None  # term_tests.infer, with its default options
    held_out: np.ndarray | None = None  # prediction_intervals.held_out_linear_predictor
    calibration: Calibration | None = None  # prediction_intervals.interval_calibration
