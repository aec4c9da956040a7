"""How the effects z·y of some terms change when a cluster is left out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from penrrr.inference.clusters import Clusters
from penrrr.inference.error_model import ErrorModel
from penrrr.inference.regression import (
    Adjusted,
    Regression,
    inflation,
    is_exact,
    power,
    root_inflation,
    rotate,
    transpose,
)
from penrrr.inference.residuals import Residuals


@dataclass(frozen=True)
class Jackknife:
    """The part of that which depends on the design alone.

    Its sums are over each term's m effects if it is `joint`, and otherwise for each of them.
    """

    z: np.ndarray  # b × terms × m × n
    u: np.ndarray  # the same; a cluster's change is the sum of u·e over its rows
    alone: np.ndarray  # b × terms × m × m: picks out the effects that one cluster alone decides
    width: np.ndarray  # b × terms × 1, the independent columns of each term
    clusters: Clusters
    errors: ErrorModel
    joint: bool = True

    @classmethod
    def of(cls, fit: Regression, terms: Adjusted, errors: ErrorModel) -> "Jackknife":
        z, clusters = terms.z, fit.clusters
        exact = z[..., :0]
        if terms.added:  # the term's own leverage comes on top of the design's
            half = fit.by_leverage(z, root_inflation)
            u = fit.by_leverage(clusters.rescale(half, inflation), root_inflation)
            if is_exact(clusters.sum(np.einsum("btmn,btmn->btn", half, half))).any():
                exact = clusters.rescale(half, is_exact)
        else:
            u = fit.by_leverage(z, inflation)
            if fit.has_exact_rows:
                exact = fit.by_leverage(z, is_exact)
        # A row that is exact only to within EXACT leaves other terms a trace of weight on it.
        alone = power(exact @ transpose(exact), 0, np.full(z.shape[:2], 1e4))
        return cls(z, u, alone, np.maximum(terms.width, 1), clusters, errors)

    def along(self, directions: np.ndarray) -> "Jackknife":
        """For each of these unit combinations of a term's effects, b × terms × any × m."""
        z, u = rotate(directions, self.z), rotate(directions, self.u)
        alone = directions @ self.alone
        return replace(self, z=z, u=u, alone=alone, width=np.ones(z.shape[:3]), joint=False)

    def pool(self, values: np.ndarray) -> np.ndarray:
        """Sum over the third axis, if the effects are taken together."""
        if self.joint and values.shape[2] > 1:
            return values.sum(axis=2, keepdims=True)
        return values

    def _changes(self, residuals: Residuals) -> np.ndarray:
        """q × terms × m × clusters."""
        return self.clusters.sum(self.u * residuals.each[:, :, None])

    @cached_property
    def _row_weights(self) -> np.ndarray:
        return self.pool(self.u**2)

    def squares(self, residuals: Residuals) -> np.ndarray:
        """The sum of the clusters' squared changes, q × terms × (1, or m)."""
        if self.clusters.single:
            return residuals.squares(self._row_weights)
        return self.pool((self._changes(residuals) ** 2).sum(axis=3))

    def products(self, residuals: Residuals, axes: np.ndarray) -> np.ndarray:
        """The sum of the products of the changes along d × q axes, terms × m × m × d × d."""
        (b, terms, m, _), d = self.u.shape, len(axes)
        if b == m == 1 and self.clusters.single:
            return residuals.along(axes).products(self._row_weights[0, :, 0])[:, None, None]
        if b == 1:
            changes = self._changes(residuals.along(axes))
        else:
            changes = np.tensordot(axes, self._changes(residuals), 1)
        flat = changes.transpose(1, 2, 0, 3).reshape(terms, m * d, -1)
        return (flat @ transpose(flat)).reshape(terms, m, d, m, d).swapaxes(2, 3)

    def lost(self, effects: np.ndarray) -> np.ndarray:
        """The part of q × terms × m effects that one cluster decides, and takes with it."""
        return (self.alone @ effects[..., None])[..., 0]

    @cached_property
    def _shares(self) -> np.ndarray:
        """What each cluster adds to `squares` on average, for independent errors of variance 1."""
        return self.pool(self.clusters.sum(self.u * self.z))

    @cached_property
    def overshoot(self) -> np.ndarray:
        """By how much `squares` exceeds the true variance then: h / (1 − h) at leverage h."""
        return np.maximum(self._shares.sum(axis=3) / self.width - 1, 0.0)

    @cached_property
    def _model_parts(self) -> np.ndarray:
        return self.pool(self.errors.parts(self.z, self.clusters))

    @cached_property
    def model_variance(self) -> np.ndarray:
        """Of the effects under the error model, for errors of variance 1."""
        if self.errors.sd is None and self.errors.groups is None:
            return self.width
        return self._model_parts.sum(axis=3)

    @cached_property
    def freedom(self) -> np.ndarray:
        """Of `squares` under the error model: close to Bell and McCaffrey's, without their n × n.

        It is the effective number of clusters, less what the fit took from their residuals.
        """
        shares = self._shares
        total, squares = shares.sum(axis=3) + 1e-150, shares**2
        sum_of_squares = squares.sum(axis=3)
        uneven = sum_of_squares / total**2
        if self.errors.sd is not None or self.errors.groups is not None:
            plain = self.pool(self.clusters.sum(self.z**2)) + 1e-150
            expected = shares / plain * self._model_parts
            uneven = (expected**2).sum(axis=3) / (expected.sum(axis=3) ** 2 + 1e-300)
        fourth = np.einsum("...g,...g->...", squares, squares)
        taken_by_term = (sum_of_squares**2 / self.width - fourth) / total**2
        taken = np.maximum(taken_by_term, self.overshoot / self.clusters.count)
        return 1 / np.clip(uneven + taken, 1 / self.clusters.count, 1.0)
