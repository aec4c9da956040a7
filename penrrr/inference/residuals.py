"""The residuals of the fit with each term, and sums over their rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from penrrr.core.scaling import ROUNDING
from penrrr.inference.regression import Adjusted, dot, rotate, transpose

_ROWS = 512  # whose products are formed at a time


@dataclass(frozen=True)
class Residuals:
    """A design's own; less effects·z for terms that are added to it.

    Those of added terms would fill q × terms × n, so sums over them are multiplied out instead
    wherever a term is one column.
    """

    shared: np.ndarray  # q × n, the design's
    terms: Adjusted
    effects: np.ndarray  # q × terms × m

    def along(self, axes: np.ndarray) -> "Residuals":
        """Of d × q combinations of responses that share their weights."""
        effects = np.tensordot(axes, self.effects, 1)
        return replace(self, shared=axes @ self.shared, effects=effects)

    @cached_property
    def each(self) -> np.ndarray:
        """q × terms × n; or q × 1 × n if the terms are in the design."""
        if not self.terms.added:
            return self.shared[:, None]
        return self.shared[:, None] - rotate(self.effects[:, :, None], self.terms.z)[:, :, 0]

    @cached_property
    def sum_of_squares(self) -> np.ndarray:
        """q × (terms, or 1) × 1."""
        total = np.einsum("qn,qn->q", self.shared, self.shared)[:, None, None]
        if not self.terms.added:
            return total
        return np.maximum(total - (self.effects**2).sum(axis=2, keepdims=True), ROUNDING * total)

    def squares(self, weights: np.ndarray) -> np.ndarray:
        """Σ w·e² for b × terms × any × n weights w, as q × terms × any."""
        z, effects = self.terms.z, self.effects
        if not self.terms.added or z.shape[2] > 1:
            return dot(weights, self.each**2)
        shared, weighted = self.shared[:, None], weights * z
        own = np.einsum("btan,btan->bta", weighted, z)
        squares = dot(weights, shared**2) - 2 * effects * dot(weighted, shared) + effects**2 * own
        return np.maximum(squares, 0.0)

    def products(self, weights: np.ndarray) -> np.ndarray:
        """Σ w·eeᵀ for terms × n weights, as terms × q × q. Each term must be one column."""
        rows, columns = np.triu_indices(len(self.shared))
        sums = np.zeros((len(weights), len(rows)))
        for first in range(0, weights.shape[1], _ROWS):
            some = self.shared[:, first : first + _ROWS]
            sums += weights[:, first : first + _ROWS] @ (some[rows] * some[columns]).T
        products = np.empty((len(weights), len(self.shared), len(self.shared)))
        products[:, rows, columns] = products[:, columns, rows] = sums
        if not self.terms.added:
            return products
        z, effects = self.terms.z[0, :, 0], self.effects.swapaxes(0, 1)
        weighted = weights * z
        cross = effects * (weighted @ self.shared.T)[:, None]
        own = np.einsum("tn,tn->t", weighted, z)[:, None, None]
        return products - cross - transpose(cross) + own * effects * transpose(effects)

    def products_along(self, axes: np.ndarray) -> np.ndarray:
        """Σ eeᵀ for d × q combinations of the responses, as (terms, or 1) × d × d."""
        if self.terms.added and len(self.terms.z) > 1:
            each = np.tensordot(axes, self.each, 1).swapaxes(0, 1)
            return each @ transpose(each)
        along = self.along(axes)
        total, effects = (along.shared @ along.shared.T)[None], along.effects.swapaxes(0, 1)
        if not self.terms.added:
            return total
        rounding = ROUNDING * np.trace(total[0]) * np.eye(len(axes))
        return total + rounding - effects @ transpose(effects)
