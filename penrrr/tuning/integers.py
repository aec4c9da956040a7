"""The search for a whole number, such as the rank, whose every value is dear to judge."""

from collections.abc import Callable

import numpy as np

_PATIENCE = 2  # values tried beyond the best one
_TIE = 1e-6  # a larger value must be better by this share


def search_integer(
    error: Callable[[int], float],
    most: int,
    start: int = 1,
    patience: int = _PATIENCE,
    tie: float = _TIE,
) -> int:
    """Step out from `start` until the error stops falling, then close in on the best value.

    Steps grow with the value. A `start` of 0 first looks at every power of three.
    """
    first = [min(start, most)]
    if start == 0:
        first = [*(3**power for power in range(int(np.log(most) / np.log(3)) + 1)), most]
    errors = {value: error(value) for value in first}
    while True:
        tried = sorted(errors)
        lowest = min(errors.values())
        best = next(value for value in tried if errors[value] <= lowest + tie * abs(lowest))
        smaller = [value for value in tried if value < best]
        larger = [value for value in tried if value > best]

        if not smaller and best > 1:  # step down
            following = best - max(1, best // 4)
        elif len(larger) < patience and tried[-1] < most:  # step up
            following = min(tried[-1] + max(1, tried[-1] // 3), most)
        elif smaller and best - smaller[-1] > 1:  # halve the gap below
            following = (smaller[-1] + best) // 2
        elif larger and larger[0] - best > 1:  # halve the gap above
            following = (best + larger[0]) // 2
        else:
            return best
        errors[following] = error(following)
