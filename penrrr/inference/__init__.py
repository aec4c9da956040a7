"""Uncertainty that allows for the selection."""

from penrrr.inference.bootstrap import Bootstrap, bootstrap
from penrrr.inference.permutation import PermutationTest, permutation_test
from penrrr.inference.splitting import SplitTest, split_test
from penrrr.inference.study import Inference, Study

__all__ = [
    "Bootstrap",
    "Inference",
    "PermutationTest",
    "SplitTest",
    "Study",
    "bootstrap",
    "permutation_test",
    "split_test",
]
