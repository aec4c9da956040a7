"""Which of the candidates of `auto` may win."""

from dataclasses import replace

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.kernels.jit import Array
from penrrr.tuning.curve import ELIGIBLE, EXCLUDED, INTERPOLATING, UNPROVEN, Curve
from penrrr.tuning.plan import Auto
from penrrr.tuning.standard_errors import paired_errors

# In paired standard errors. A list or a nonconvex fit jumps with the rows, so it needs more.
_PROOF = 1.0
_PROOF_OF_A_JUMP = 1.5
_ROUNDING = 1e-10  # of the emptiest fit's error: a smaller gain is none


def judge(curve: Curve, errors: Array, independent: float, auto: Auto) -> Curve:
    """The curve with each candidate's eligibility. `errors` are splits × candidates."""
    sound = curve.eligibility != INTERPOLATING
    asked = _asked_for(curve, auto)
    eligibility = np.full(len(sound), ELIGIBLE)
    if not auto.selectors:
        eligibility[~_proven(curve, errors, independent, sound & asked)] = UNPROVEN
    eligibility[~sound] = INTERPOLATING
    eligibility[~asked] = EXCLUDED
    return replace(curve, eligibility=eligibility, terms_first=True)


def _asked_for(curve: Curve, auto: Auto) -> Array:
    """Which candidates are not there for comparison alone."""
    candidates = curve.candidates
    if not auto.selectors:
        allowed = auto.per_responses or (False, True)
        return np.array([candidate.per_response in allowed for candidate in candidates])
    if auto.most_terms is None:
        return np.array([not candidate.is_dense for candidate in candidates])
    is_list = np.array([candidate.is_short_list for candidate in candidates])
    return is_list & (curve.n_selected <= auto.most_terms)


def _best_of(curve: Curve, some: Array) -> int:
    return int(np.argmin(np.where(some, curve.error, np.inf)))


def _is_nonconvex(candidate: Candidate) -> bool:
    return not candidate.is_ridge and candidate.penalty is not None and not candidate.penalty.convex


def _proven(curve: Curve, errors: Array, independent: float, contending: Array) -> Array:
    """Which candidates beat the simpler ones by enough paired standard errors.

    Among so many, some are lucky. So each must beat the plain ridge. A list or a nonconvex fit must
    also beat those of its kind that have a lower rank, and a list every other kind.
    """
    ranks = np.array([candidate.rank for candidate in curve.candidates])
    is_list = np.array([candidate.is_short_list for candidate in curve.candidates])
    is_nonconvex = np.array([_is_nonconvex(candidate) for candidate in curve.candidates])
    margins = np.where(is_list | is_nonconvex, _PROOF_OF_A_JUMP, _PROOF)
    least_gain = _ROUNDING * curve.error[curve.n_selected.argmin()]

    def beat(entry: int) -> Array:
        needed = np.maximum(margins * paired_errors(errors, entry, independent), least_gain)
        return curve.error + needed < curve.error[entry]

    proven = contending.copy()
    ridge = curve.plain_ridge
    if ridge is not None and contending[ridge]:
        proven &= beat(ridge)
        proven[ridge] = True

    for kind in is_nonconvex, is_list:
        rivals = proven & kind
        if rivals.any():
            best = _best_of(curve, rivals)
            limits = curve.error[best] + _PROOF * paired_errors(errors, best, independent)
            as_good = rivals & (curve.error <= limits)
            proven &= ~rivals | (ranks <= ranks[as_good].min())

    if (proven & ~is_list).any():
        proven &= ~is_list | beat(_best_of(curve, proven & ~is_list))
    return proven
