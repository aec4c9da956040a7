"""The held-out error of a choice among candidates.

The winner's own CV error is the lowest of many, and so too low. Here the choice is made again
on half of the splits, and judged on the other half.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.tuning.curve import ELIGIBLE, UNPROVEN, Curve
from penrrr.tuning.standard_errors import standard_errors

_MOST_HALVES = 10  # that are taken from one repeat, however many splits it has
_CLEAR = 2.25  # standard errors: Student's 95% interval for ten folds


@dataclass(frozen=True)
class SplitErrors:
    """The held-out errors behind a curve."""

    candidates: Array  # splits × the curve's entries
    null: Array  # of the model without terms, in each split
    weights: Array  # each split's share of the held-out rows


class CVRSquared(NamedTuple):
    """The share of the null model's held-out error that a fit removes."""

    value: float
    se: float

    @property
    def beats_null(self) -> bool:
        return self.value > _CLEAR * self.se


def _choose_on(splits: Array, errors: SplitErrors, curve: Curve, select: str) -> int:
    """The entry that these splits of one repeat choose.

    The ridge of "auto" was tuned on all the splits, so here it gets no head start.
    """
    table = errors.candidates[splits]
    weights = errors.weights[splits]
    again = replace(
        curve,
        error=weights @ table / (weights.sum() if weights.any() else 1.0),
        se=np.nan_to_num(standard_errors(table, len(splits))),
        eligibility=np.where(curve.eligibility == UNPROVEN, ELIGIBLE, curve.eligibility),
    )
    return again.choose(select)


def _splits_a_repeat(errors: SplitErrors, repeats: int) -> int:
    """The splits in one repeat; at least two, however much random splits overlap."""
    return max(len(errors.weights) // repeats, 2)


def errors_of_choice(errors: SplitErrors, curve: Curve, repeats: int, select: str) -> Array:
    """Each split's mean error, for the candidates that halves of its repeat choose without it.

    Another repeat holds out the same rows, and so must have no say.
    """
    count = len(errors.weights)
    sums = np.zeros(count)
    times = np.zeros(count)
    for repeat in np.array_split(np.arange(count), count // _splits_a_repeat(errors, repeats)):
        n_halves = min(len(repeat), _MOST_HALVES)
        for turn in np.linspace(0, len(repeat), n_halves, endpoint=False).astype(int):
            judging, choosing = np.split(np.roll(repeat, turn), [len(repeat) // 2])
            chosen = _choose_on(choosing, errors, curve, select)
            sums[judging] += errors.candidates[judging, chosen]
            times[judging] += 1
    return sums / times


def rsquared(own: Array, errors: SplitErrors, repeats: int) -> CVRSquared:
    """The CV R² of a fit, from its `own` error in each split.

    The SE is that of a ratio of paired means, widened by Nadeau and Bengio's rule because the
    splits share their training rows.
    """
    null = errors.weights @ errors.null
    ratio = errors.weights @ own / null
    deviations = len(own) * errors.weights * (own - ratio * errors.null) / null
    folds = _splits_a_repeat(errors, repeats)
    independent = 1 / (1 / folds + 1 / (folds - 1))
    se = float(standard_errors(deviations, independent))
    return CVRSquared(float(1 - ratio), se)
