"""Least squares for all the responses at once, and a term's columns net of the other columns."""

from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penrrr.core.scaling import ROUNDING
from penrrr.inference.algebra import (
    small_matmul,
    span_projection,
    symmetric_power,
    times_each,
    transpose,
)
from penrrr.inference.clusters import EXACT, Clusters, Leverage

_IDENTIFIED = 1 - 1e-6  # a coefficient is identified if this share of it is estimable
_LEAST_LEFT = 1e-3  # of a sum of squares; with less, a difference would lose too many digits


class AdjustedTerms(NamedTuple):
    """Terms of m columns each, less their fit on the rest of a design, as in Frisch and Waugh.

    A term's *effects* on a response y are z·y: its coefficients on the orthonormal rows z.
    """

    z: np.ndarray  # b × terms × m × n, orthonormal within each term
    to_coefficients: np.ndarray  # b × terms × m × m: turns the effects into the coefficients
    identified: np.ndarray  # b × terms × m: whether the data determine each coefficient
    rank: np.ndarray  # b × terms × 1: how many of the m columns are independent of the rest
    added: bool  # whether the terms are outside the design, so that each is added to it alone


class Regression:
    """Y (q × n) on a design (b × c × n), whose columns may be collinear.

    `n_observed` is the number of rows that are not missing, for all or for each of the b designs.
    """

    def __init__(
        self, design: np.ndarray, Y: np.ndarray, clusters: Clusters, n_observed: np.ndarray | int
    ) -> None:
        gram = design @ transpose(design)
        squares = np.einsum("bcc->bc", gram)
        #: b × c × 1: what scales each column to length 1.
        self.scale = np.where(squares > 0, squares, 1.0)[..., None] ** -0.5
        values, vectors = np.linalg.eigh(gram * self.scale * transpose(self.scale))
        nonzero = (values > ROUNDING * values.shape[1])[:, None]
        singular_values = np.sqrt(np.where(nonzero, values[:, None], 1.0))

        #: b × c × c, with Q = Tᵀ·design. The coefficients are T·Q·y.
        self.T = np.where(nonzero, self.scale * vectors, 0.0) / singular_values
        #: b × c × c: its nonzero columns are the combinations of the scaled design that vanish.
        self.null_space = np.where(nonzero, 0.0, vectors)
        #: b × c × n: orthonormal rows that span the design, and rows of zeros beyond its rank.
        self.Q = transpose(self.T) @ design
        self.rank = nonzero.sum(axis=(1, 2))
        self.df_resid = n_observed - self.rank
        self.clusters = clusters
        self.leverage = Leverage(self.Q, clusters)
        self.Y = Y

    @cached_property
    def residuals(self) -> np.ndarray:
        """q × n."""
        return self.residualize(self.Y)

    @cached_property
    def residual_squares(self) -> np.ndarray:
        """Each response's sum of their squares, found without them where that is as accurate."""
        if len(self.Q) == 1:
            (Q,) = self.Q
            effects = self.Y @ Q.T
            # Q's rows are orthonormal only as nearly as collinear columns allow.
            explained = np.einsum("qc,qc->q", effects, effects @ (2 * np.eye(len(Q)) - Q @ Q.T))
            left = self.y_squares - explained
            if (left > _LEAST_LEFT * self.y_squares).all():
                return left
        return np.einsum("qn,qn->q", self.residuals, self.residuals)

    @cached_property
    def y_squares(self) -> np.ndarray:
        """Each response's own sum of squares."""
        return np.einsum("qn,qn->q", self.Y, self.Y)

    def with_responses(self, Y: np.ndarray) -> "Regression":
        """The regression of other responses on the same design."""
        other = copy(self)
        other.Y = Y
        for of_old_responses in ("residuals", "residual_squares", "y_squares"):
            vars(other).pop(of_old_responses, None)
        return other

    def residualize(self, M: np.ndarray) -> np.ndarray:
        """M, which is (b or q) × … × n, less its fit on the design."""
        flat = M.reshape(len(self.Q), -1, M.shape[-1])
        fitted = flat @ transpose(self.Q) @ self.Q
        return np.subtract(flat, fitted, out=fitted).reshape(M.shape)

    def own_terms(self, columns: np.ndarray) -> AdjustedTerms:
        """The terms that have these columns of the design, terms × m."""
        scale = self.scale[:, columns]
        aliased = span_projection(self.null_space[:, columns], 1.0)
        estimable = np.eye(columns.shape[1]) - aliased
        estimable[np.abs(estimable) < EXACT] = 0.0

        # The estimable part of a term's coefficients is on_Q·Q·y, with this unscaled covariance.
        on_Q = scale * (estimable @ (self.T[:, columns] / scale))
        covariance = on_Q @ transpose(on_Q)
        whitener = symmetric_power(covariance, -0.5)
        return AdjustedTerms(
            z=times_each(whitener @ on_Q, self.Q),
            to_coefficients=symmetric_power(covariance, 0.5),
            identified=_kept_coordinates(estimable),
            rank=_projection_rank(whitener @ covariance @ whitener),
            added=False,
        )

    def added_terms(self, X: np.ndarray) -> AdjustedTerms:
        """The terms with these columns, b × terms × m × n, each added to the design alone."""
        net = self.residualize(X)
        gram = net @ transpose(net)
        whitener = symmetric_power(gram, -0.5, size=np.einsum("btmn,btmn->bt", X, X))
        estimable = whitener @ gram @ whitener
        return AdjustedTerms(
            z=small_matmul(whitener, net),
            to_coefficients=whitener,
            identified=_kept_coordinates(estimable),
            rank=_projection_rank(estimable),
            added=True,
        )


def _projection_rank(projections: np.ndarray) -> np.ndarray:
    """… × 1: the rank of each projection, which is its trace."""
    return np.rint(np.einsum("...mm->...", projections))[..., None]


def _kept_coordinates(projections: np.ndarray) -> np.ndarray:
    """… × m: whether each projection leaves each coordinate as it is."""
    return np.einsum("...mm->...m", projections) > _IDENTIFIED
