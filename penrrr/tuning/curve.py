"""Every candidate's score, and the rules that pick one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from penrrr.core.estimate import Candidate
from penrrr.core.kernels.jit import Array
from penrrr.errors import InputError


@dataclass(frozen=True)
class Curve:
    """One entry for each candidate tried."""

    candidates: tuple[Candidate, ...]
    score: Array  # the held-out error, or a criterion
    se: Array  # NaN without at least two splits
    n_selected: Array
    converged: Array  # on all rows and in every fold
    importance: Any  # sparse, candidates × groups, on all rows

    def choose(self, select: str) -> int:
        """The lowest score; for "cv1se", the smallest rank and then sparsest fit within one SE."""
        lowest = self.score.min()
        if not np.isfinite(lowest):
            raise InputError(
                f"Every candidate is too close to the saturated fit for select={select!r}. "
                "Use select='cv', or a stronger penalty."
            )
        # On a plateau rounding must not decide, so the first of the equals wins.
        best = int(np.argmax(self.score <= lowest + 1e-10 * abs(lowest)))
        if select != "cv1se":
            return best
        if np.isnan(self.se[best]):
            raise InputError("select='cv1se' needs a standard error, so at least two splits.")

        def simplicity(i: int) -> tuple[float, ...]:
            one = self.candidates[i]
            return one.rank, self.n_selected[i], -one.lam, self.score[i]

        near = np.flatnonzero(self.score <= self.score[best] + self.se[best])
        return min(near.tolist(), key=simplicity)

    def along(self, candidate: Candidate) -> Array:
        """The entries that differ from this candidate in λ alone, by decreasing λ."""

        def line(one: Candidate) -> tuple[object, ...]:
            return one.rank, one.penalty, one.ridge, one.refit, one.ratio

        wanted = line(candidate)
        return np.flatnonzero([line(one) == wanted for one in self.candidates])
