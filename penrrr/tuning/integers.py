"""The search for a whole number, such as the rank, whose every value is dear to score."""

from collections.abc import Callable

import numpy as np

_PATIENCE = 2  # values tried beyond the best one
_TIE = 1e-6  # a larger value must be better by this share


def search_integer(
    score: Callable[[int], float],
    most: int,
    start: int = 1,
    patience: int = _PATIENCE,
    tie: float = _TIE,
) -> int:
    """Step out from `start` until the score stops falling, then close in on the best value.

    Steps grow with the value. A `start` of 0 first looks at every power of three.
    """
    first = (
        [min(start, most)] if start else [*3 ** np.arange(int(np.log(most) / np.log(3)) + 1), most]
    )
    found = {int(value): score(int(value)) for value in first}
    while True:
        tried, lowest = sorted(found), min(found.values())
        at = next(i for i, value in enumerate(tried) if found[value] <= lowest + tie * abs(lowest))
        gaps = [other for other in tried[max(at - 1, 0) : at + 2] if abs(other - tried[at]) > 1]
        if at == 0 and tried[0] > 1:
            following = tried[0] - max(1, tried[0] // 4)
        elif len(tried) - 1 - at < patience and tried[-1] < most:
            following = min(tried[-1] + max(1, tried[-1] // 3), most)
        elif gaps:
            following = (gaps[0] + tried[at]) // 2
        else:
            return tried[at]
        found[following] = score(following)
