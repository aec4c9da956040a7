"""The residuals of the fit with each term, and sums over their rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from penrrr.core.scaling import ROUNDING
from penrrr.inference.algebra import small_matmul, transpose, weighted_sums
from penrrr.inference.regression import AdjustedTerms

_BLOCK_ROWS = 512  # the products of so many rows are formed at a time, to stay in the cache


@dataclass(frozen=True)
class TermResiduals:
    """For each term, the residuals e of the regression that includes it.

    If the terms are in the design, e is the design's own residuals r. If a term is added to it,
    e = r − S·z for its effects S. Those would fill q × terms × n, so wherever a term is one column,
    sums of their squares and products are expanded in r, S and z instead.
    """

    of_design: np.ndarray  # r, q × n
    terms: AdjustedTerms
    effects: np.ndarray  # S, q × terms × m

    def along(self, axes: np.ndarray) -> "TermResiduals":
        """The residuals of d × q combinations of the responses, which must share their weights."""
        effects = np.tensordot(axes, self.effects, 1)
        return replace(self, of_design=axes @ self.of_design, effects=effects)

    @cached_property
    def values(self) -> np.ndarray:
        """e itself: q × terms × n, or q × 1 × n if the terms are in the design."""
        r = self.of_design[:, None]
        if not self.terms.added:
            return r
        fitted = small_matmul(self.effects[:, :, None], self.terms.z)[:, :, 0]
        return r - fitted

    @cached_property
    def sum_of_squares(self) -> np.ndarray:
        """Σ e², as q × (terms, or 1) × 1."""
        total = np.einsum("qn,qn->q", self.of_design, self.of_design)[:, None, None]
        if not self.terms.added:
            return total
        explained = (self.effects**2).sum(axis=2, keepdims=True)
        return np.maximum(total - explained, ROUNDING * total)

    def weighted_squares(self, w: np.ndarray) -> np.ndarray:
        """Σ w·e² for weights of b × terms × any × n, as q × terms × any."""
        z = self.terms.z
        if not self.terms.added or z.shape[2] > 1:
            return weighted_sums(w, self.values**2)
        r = self.of_design[:, None]
        S = self.effects
        wz = w * z
        sum_wrr = weighted_sums(w, r**2)
        sum_wzr = weighted_sums(wz, r)
        sum_wzz = np.einsum("btan,btan->bta", wz, z)
        return np.maximum(sum_wrr - 2 * S * sum_wzr + S**2 * sum_wzz, 0.0)

    def weighted_products(self, w: np.ndarray) -> np.ndarray:
        """Σ w·eeᵀ for weights of terms × n, as terms × q × q. It needs b = m = 1."""
        sum_wrr = _weighted_products(w, self.of_design)
        if not self.terms.added:
            return sum_wrr
        z = self.terms.z[0, :, 0]
        S = self.effects.swapaxes(0, 1)  # terms × q × 1
        wz = w * z
        cross = S * (wz @ self.of_design.T)[:, None]
        sum_wzz = np.einsum("tn,tn->t", wz, z)[:, None, None]
        return sum_wrr - cross - transpose(cross) + sum_wzz * S * transpose(S)

    def products_along(self, axes: np.ndarray) -> np.ndarray:
        """Σ eeᵀ for d × q combinations of the responses, as (terms, or 1) × d × d."""
        z_differs_by_response = len(self.terms.z) > 1
        if self.terms.added and z_differs_by_response:
            e = np.tensordot(axes, self.values, 1).swapaxes(0, 1)
            return e @ transpose(e)
        combined = self.along(axes)
        total = combined.of_design @ combined.of_design.T
        if not self.terms.added:
            return total[None]
        S = combined.effects.swapaxes(0, 1)
        jitter = ROUNDING * np.trace(total) * np.eye(len(axes))  # keeps the difference definite
        return total + jitter - S @ transpose(S)


def _weighted_products(w: np.ndarray, r: np.ndarray) -> np.ndarray:
    """Σ w·rrᵀ for w of terms × n and r of q × n, as terms × q × q."""
    n_terms, n = w.shape
    j, k = np.triu_indices(len(r))
    triangle = np.zeros((n_terms, len(j)))
    for first in range(0, n, _BLOCK_ROWS):
        rows = slice(first, first + _BLOCK_ROWS)
        block = r[:, rows]
        triangle += w[:, rows] @ (block[j] * block[k]).T
    products = np.empty((n_terms, len(r), len(r)))
    products[:, j, k] = triangle
    products[:, k, j] = triangle
    return products
