"""What a file without the training rows keeps of them."""

from typing import NamedTuple

import numpy as np


class Trace(NamedTuple):
    """A path."""

    lams: np.ndarray
    terms: np.ndarray  # those that are ever selected
    values: np.ndarray  # their importances, λs × terms


class Remains(NamedTuple):
    digest: str | None = None  # of the responses and the folds, for `compare`
    outliers: np.ndarray | None = None  # how many each response has
    path: Trace | None = None  # where the curve lacks it, as it does a ridge's
