"""Every candidate's error, and the rules that pick one."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from penrrr.core.candidate import Candidate
from penrrr.core.estimate import Estimate
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.errors import InputError

#: A candidate's eligibility. One of a higher kind wins only if there is none of a lower.
ELIGIBLE = 0
UNPROVEN = 1  # not clearly better than the ridge of "auto"
INTERPOLATING = 2  # it nearly reproduces the training responses
EXCLUDED = 3  # it is there for comparison, but is not the kind of fit that was asked for

_TIE = 1e-10  # errors this close, as a share, differ only by rounding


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
    eligibility: Array  # one of the four kinds above
    importance: sparse.csr_array  # candidates × groups, on all rows; empty for a ridge not chosen
    terms_first: bool = False  # whether "cv1se" prefers fewer terms to a lower rank

    def choose(self, select: str, rank: int | None = None) -> int:
        """The entry of lowest error, among those of this rank if one is given.

        For "cv1se" it is the simplest entry within one standard error of that.
        """
        errors = self.error
        if rank is not None:
            errors = np.where([one.rank == rank for one in self.candidates], errors, np.inf)
        judged = np.isfinite(errors)
        if not judged.any():
            raise InputError(
                f"Every candidate is too close to the saturated fit for select={select!r}. "
                "Use select='cv', or a stronger penalty."
            )
        most_eligible = self.eligibility[judged].min()
        contending = np.where(self.eligibility == most_eligible, errors, np.inf)
        # On a plateau rounding must not decide, so the first of the equals wins.
        best = int(np.argmax(contending <= contending.min() + _TIE * abs(contending.min())))
        if select != "cv1se":
            return best

        if np.isnan(self.se[best]):
            raise InputError("select='cv1se' needs a standard error, so at least two splits.")
        within_se = errors <= errors[best] + self.se[best]
        allowed = self.eligibility <= max(most_eligible, UNPROVEN)
        return min(np.flatnonzero(within_se & allowed).tolist(), key=self._complexity)

    def _complexity(self, entry: int) -> tuple[float, ...]:
        """What "cv1se" makes smallest, in order."""
        candidate = self.candidates[entry]
        responses = candidate.n_responses if candidate.n_responses else np.inf
        size = candidate.rank, self.n_selected[entry]
        if self.terms_first:
            size = size[::-1]
        return *size, responses, -candidate.lam, self.error[entry]

    @cached_property
    def plain_ridge(self) -> int | None:
        """The entry that "auto" makes the others beat: the plainest ridge on all the terms."""

        def plainest_first(entry: int) -> tuple[float, ...]:
            candidate = self.candidates[entry]
            return candidate.per_response, candidate.shrink, -candidate.rank, self.error[entry]

        ridges = [
            entry
            for entry, candidate in enumerate(self.candidates)
            if candidate.is_dense and self.eligibility[entry] != INTERPOLATING
        ]
        return min(ridges, key=plainest_first, default=None)

    def along(self, candidate: Candidate) -> Array:
        """The entries on this candidate's path, by decreasing λ; of its own rank where possible."""
        wanted = template(candidate)
        by_lam: dict[float, int] = {}
        for entry, other in enumerate(self.candidates):
            # The ridge is only a quick test: `template` is slow.
            on_path = other.ridge == candidate.ridge and template(other) == wanted
            if on_path and (other.lam not in by_lam or other.rank == candidate.rank):
                by_lam[other.lam] = entry
        return np.array([by_lam[lam] for lam in sorted(by_lam, reverse=True)], int)

    def with_fit(self, entry: int, fit: Estimate) -> "Curve":
        """The curve with this entry's selection taken from its polished fit."""
        old = self.importance
        terms = np.flatnonzero(fit.importance)
        # The entry's row is replaced within the arrays of the sparse matrix.
        first, last = old.indptr[entry : entry + 2]
        values = np.concatenate([old.data[:first], fit.importance[terms], old.data[last:]])
        columns = np.concatenate([old.indices[:first], terms, old.indices[last:]])
        counts = np.diff(old.indptr)
        counts[entry] = len(terms)
        importance = sparse.csr_array((values, columns, np.append(0, counts.cumsum())), old.shape)
        n_selected = self.n_selected.copy()
        n_selected[entry] = len(terms)
        return replace(self, importance=importance, n_selected=n_selected)
