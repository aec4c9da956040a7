"""The answers about a fit that are worked out at most once."""

from dataclasses import dataclass

from penrrr.inference import CoefTest
from penrrr.inference.calibration import Calibration
from penrrr.record import ImportancePath, SavedInference
from penrrr.results.prediction_rule import Classifier, PredictionRule
from penrrr.results.spread import Spread
from penrrr.tuning.out_of_fold import OutOfFold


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
    term_tests: SavedInference | None = None  # term_tests.tests_of_terms
    own_folds: OutOfFold | None = None  # held_out.on_own_folds
    default_folds: OutOfFold | None = None  # the same, where the fit's own folds do not serve
    calibration: Calibration | None = None  # prediction_intervals.interval_calibration
