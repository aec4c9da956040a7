"""Every candidate's score, and the rules that pick one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.core.candidate import Candidate
from penrrr.core.estimate import Estimate
from penrrr.core.kernels.jit import Array
from penrrr.errors import InputError

#: A candidate's eligibility: free to win; not clearly better than "auto"'s ridge; or interpolating.
ELIGIBLE, UNPROVEN, INTERPOLATING = range(3)


def template(candidate: Candidate) -> Candidate:
    """What the candidates of one path share. With shrunk components, the rank may follow λ."""
    return replace(candidate, lam=0.0, rank=0 if candidate.shrink else candidate.rank)


@dataclass(frozen=True)
class Curve:
    """One entry for each candidate tried."""

    candidates: tuple[Candidate, ...]
    error: Array  # the held-out error, or a criterion
    se: Array  # NaN without at least two splits
    n_selected: Array
    converged: Array  # on all rows and in every fold
    eligibility: Array
    importance: Any  # sparse, candidates × groups, on all rows; empty for a ridge not chosen

    def choose(self, select: str, rank: int | None = None) -> int:
        """The lowest score; for "cv1se", the smallest rank and then sparsest fit within one SE."""
        score = self.error
        if rank is not None:
            score = np.where([one.rank == rank for one in self.candidates], score, np.inf)
        if not (scored := np.isfinite(score)).any():
            raise InputError(
                f"Every candidate is too close to the saturated fit for select={select!r}. "
                "Use select='cv', or a stronger penalty."
            )
        least = self.eligibility[scored].min()
        contest = np.where(self.eligibility == least, score, np.inf)
        # On a plateau rounding must not decide, so the first of the equals wins.
        best = int(np.argmax(contest <= contest.min() + 1e-10 * abs(contest.min())))
        if select != "cv1se":
            return best
        if np.isnan(self.se[best]):
            raise InputError("select='cv1se' needs a standard error, so at least two splits.")

        def simplicity(i: int) -> tuple[float, ...]:
            one = self.candidates[i]
            return one.rank, self.n_selected[i], one.n_responses or np.inf, -one.lam, score[i]

        near = (score <= score[best] + self.se[best]) & (self.eligibility <= max(least, UNPROVEN))
        return min(np.flatnonzero(near).tolist(), key=simplicity)

    def along(self, candidate: Candidate) -> Array:
        """The entries on this candidate's path, by decreasing λ."""
        wanted, first = template(candidate), {}
        for i, one in enumerate(self.candidates):
            alike = one.ridge == candidate.ridge and template(one) == wanted
            if alike and (one.lam not in first or one.rank == candidate.rank):
                first[one.lam] = i
        return np.array([first[lam] for lam in sorted(first, reverse=True)], int)

    def with_fit(self, entry: int, fit: Estimate) -> "Curve":
        """The curve with this entry's selection taken from its polished fit."""
        old, terms = self.importance, np.flatnonzero(fit.importance)
        (first, last), counts = old.indptr[entry : entry + 2], np.diff(old.indptr)
        counts[entry] = len(terms)
        values = np.concatenate([old.data[:first], fit.importance[terms], old.data[last:]])
        columns = np.concatenate([old.indices[:first], terms, old.indices[last:]])
        importance = sparse.csr_array((values, columns, np.r_[0, counts.cumsum()]), old.shape)
        n_selected = self.n_selected.copy()
        n_selected[entry] = len(terms)
        return replace(self, importance=importance, n_selected=n_selected)
