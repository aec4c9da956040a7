"""The check for an offset that was given as an exposure, and not as its logarithm."""

import numpy as np
from scipy import optimize

from penrrr.core.families import Family, Likelihood
from penrrr.errors import InputError, warn
from penrrr.formula import Sample
from penrrr.tables.checks import written

# Mismatches, on the link's scale: rates that are 7 times, and 22,000 times, too low.
_DOUBTFUL = 2.0
_IMPOSSIBLE = 10.0
_RESPONSES = 15  # that are looked at
_EVENTS = 5  # rows off the edge of a response's range, below which it says too little


def check_offset(sample: Sample, likelihood: Likelihood) -> None:
    """Raise or warn if the responses follow a positive offset far more weakly than it claims."""
    offset = sample.offset
    if offset is None or likelihood.is_multinomial:
        return
    if offset.min() < 0 or np.ptp(offset) <= _DOUBTFUL:  # no exposure, or too even to tell
        return
    mismatch = _typical_mismatch(sample, offset, likelihood)
    if mismatch <= _DOUBTFUL:
        return
    message = (
        f"The offset runs from {offset.min():.3g} to {offset.max():.3g}, which is far more than "
        "the responses bear out. It is added to the linear predictor, so an exposure must be "
        f"given as its logarithm: {_with_logarithm(sample)}."
    )
    if mismatch > _IMPOSSIBLE:
        raise InputError(message)
    warn(message)


def _typical_mismatch(sample: Sample, offset: np.ndarray, likelihood: Likelihood) -> float:
    """The median `_mismatch` of some of the responses that have a link; 0 if none tells."""
    linked = np.flatnonzero(~likelihood.has_units)
    offsets = np.broadcast_to(offset, sample.Y.shape)
    mismatches = []
    for k in linked[:: len(linked) // _RESPONSES + 1]:
        y = sample.Y[:, k]
        family = likelihood.families[k]
        low, high = family.limits
        if min(np.sum(y > low), np.sum(y < high)) < _EVENTS:
            continue
        weights = np.ones(len(y)) if sample.weights is None else sample.weights
        if sample.trials is not None:
            weights = weights * sample.trials[:, k]
        seen = y >= low  # and so not NaN
        mismatches.append(_mismatch(y[seen], offsets[seen, k], weights[seen], family))
    return float(np.median(mismatches)) if mismatches else 0.0


def _mismatch(y: np.ndarray, offset: np.ndarray, weights: np.ndarray, family: Family) -> float:
    """The mean offset of the events that the offset predicts, less that of the events seen.

    It is near 0 for a right offset. For a binary response it is the same whichever level counts
    as the event.
    """
    mean = np.average(y, weights=weights)
    centre = family.link(np.array([mean]))[0]

    def excess(intercept: float) -> np.ndarray:
        return weights * (family.mean(intercept + offset) - y)

    ends = centre - offset.max() - 1, centre - offset.min() + 1
    intercept = optimize.bisect(lambda each: excess(each).sum(), *ends, xtol=1e-6, disp=False)
    _, greatest_mean = family.limits
    events = weights.sum() * mean * (1 - mean / greatest_mean)
    return float(excess(intercept) @ (offset - offset.mean()) / events)


def _with_logarithm(sample: Sample) -> str:
    """The remedy, in the form in which the user gave the offset."""
    terms = sample.design.offset
    if terms is None or "offset" in sample.design.given or len(terms.labels) > 1:
        return "pass np.log of each value"
    (label,) = terms.labels
    expression = f"np.log({label if terms.factors else written(label)})"
    return f"offset={expression!r}"
