"""A fit's whole tuning again, on some of its rows."""

import numpy as np

from penrrr.core.data import TEST, TRAIN, Data, Folds
from penrrr.core.estimate import Estimate
from penrrr.errors import InputError
from penrrr.tuning.folds import random_folds
from penrrr.tuning.plan import Plan
from penrrr.tuning.search import tune


def retune(
    data: Data, folds: Folds | None, plan: Plan, rows: np.ndarray, counts: np.ndarray | None = None
) -> Estimate:
    """The whole tuning again on some rows, each in the folds that it had before.

    A series gets new stretches, since the gaps beside the old ones may leave nothing to train on.
    """
    own = data.take(rows, counts)
    if not plan.needs_folds:
        folds = None
    elif own.series is not None:
        folds = random_folds(own, count=None, seed=0)
    elif folds is not None:
        folds = _restricted(folds, rows)
        least_splits = 2 if plan.select == "cv1se" else 1
        if folds.n_splits < least_splits:
            raise InputError("A resample has too few rows, or groups, to be cross-validated.")
    try:
        return tune(own, folds, plan, brief=True).fit
    except InputError as error:
        raise InputError(
            f"A resample of {len(rows)} distinct rows could not be tuned as the model was. {error}"
        ) from error


def _restricted(folds: Folds, rows: np.ndarray) -> Folds:
    """The folds of these rows alone, less the splits that lack training or held-out rows."""
    present, block = np.unique(folds.block[rows], return_inverse=True)
    place = folds.place[present]
    usable = (place == TRAIN).any(axis=0) & (place == TEST).any(axis=0)
    return Folds(block, place[:, usable])
