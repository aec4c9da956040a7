"""Tests, intervals and resampling for a fitted model."""

from penrrr.inference.bootstrap import Bootstrap, bootstrap
from penrrr.inference.coefficients import CoefTest, infer
from penrrr.inference.permutation import PermutationTest, permutation_test
from penrrr.inference.prediction import Prediction
from penrrr.inference.splitting import SplitTest, split_test
from penrrr.inference.study import Inference, Names, Study

__all__ = [
    "Bootstrap",
    "CoefTest",
    "Inference",
    "Names",
    "PermutationTest",
    "Prediction",
    "SplitTest",
    "Study",
    "bootstrap",
    "infer",
    "permutation_test",
    "split_test",
]
