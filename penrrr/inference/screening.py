"""Which of very many responses could give the best test on a single response.

Only those are then tested in full, so screening changes no p-value.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penrrr.inference.algebra import TINY, inverse_column_norms
from penrrr.inference.effects import TermEffects

#: With no more responses than this, it is as fast to test them all.
FEW_RESPONSES = 200

_TILE_ENTRIES = 150_000  # products that are screened at a time, to stay in the cache
_SINGLE_ROUNDING = 1e-5  # bounds the error of a correlation in single precision
_DOUBLE_ROUNDING = 1e-9  # and the relative error of a statistic in double precision


class AddedTerms(NamedTuple):
    """Terms of m columns each, to be added one at a time to k orthonormal columns."""

    columns: np.ndarray  # terms × m, in X
    on_given: np.ndarray  # terms × m × k: their products with the orthonormal columns
    whitener: np.ndarray  # terms × m × m: makes what is left of each one's columns orthonormal

    def effects(self, products: np.ndarray, given_effects: np.ndarray) -> np.ndarray:
        """terms × m × any: their effects on some responses.

        These have the `products` with the terms' columns, which are overwritten, and the k × any
        `given_effects` with the orthonormal columns.
        """
        products -= np.tensordot(self.on_given, given_effects, 1)
        if self.columns.shape[1] > 1:
            return self.whitener @ products
        products *= self.whitener
        return products


class SearchScreen:
    """XᵀY in single precision, for the stepwise search, which reads all of it at every step."""

    def __init__(self, X: np.ndarray, Y: np.ndarray) -> None:
        self._x_squares = np.einsum("np,np->p", X, X)
        self._y_scale = inverse_column_norms(Y)
        width = max(_TILE_ENTRIES // X.shape[1], 1)
        self._spans = [slice(first, first + width) for first in range(0, Y.shape[1], width)]
        single_X = X.astype(np.float32)
        single_Y = np.multiply(Y, self._y_scale, out=np.empty_like(Y, np.float32))
        self._tiles = [(single_Y[:, span].T @ single_X).T for span in self._spans]

    def contenders(
        self, added: AddedTerms, given_effects: np.ndarray, residual_squares: np.ndarray
    ) -> np.ndarray:
        """The responses among which is the one whose residuals some added term explains best."""
        scaled_effects = (given_effects * self._y_scale).astype(np.float32)
        if added.columns.shape[1] == 1:
            sizes = self._largest_of_columns(added, scaled_effects)
        else:
            sizes = self._largest_of_wide_terms(added, scaled_effects)

        # The less that is left of a term or a response, the more their rounding errors count.
        term_squares = self._x_squares[added.columns].sum(axis=1)
        magnified = term_squares * np.sum(added.whitener**2, axis=(1, 2))
        error = _SINGLE_ROUNDING * np.sqrt(magnified.max())
        left = np.where(self._y_scale > 0, np.sqrt(residual_squares) * self._y_scale, np.inf)
        return np.flatnonzero((sizes + error) / left >= np.max((sizes - error) / left))

    def _largest_of_wide_terms(self, added: AddedTerms, given_effects: np.ndarray) -> np.ndarray:
        """For each response, the largest norm of any term's effects."""
        single = added._replace(
            on_given=added.on_given.astype(np.float32), whitener=added.whitener.astype(np.float32)
        )
        largest = np.empty(len(self._y_scale))
        for span, tile in zip(self._spans, self._tiles):
            effects = single.effects(tile[added.columns], given_effects[:, span])
            largest[span] = np.linalg.norm(effects, axis=1).max(axis=0)
        return largest

    def _largest_of_columns(self, added: AddedTerms, given_effects: np.ndarray) -> np.ndarray:
        """The same for terms of one column. It copies no tile: the other columns get weight 0."""
        p = len(self._x_squares)
        on_given = np.zeros((p, len(given_effects)), np.float32)
        on_given[added.columns] = added.on_given
        whitener = np.zeros((p, 1), np.float32)
        whitener[added.columns] = added.whitener
        largest = np.empty(len(self._y_scale))
        for span, tile in zip(self._spans, self._tiles):
            effects = given_effects[:, span].T @ on_given.T
            effects -= tile.T
            effects *= whitener.T
            largest[span] = np.maximum(effects.max(axis=1), -effects.min(axis=1))
        return largest


def can_screen(effects: TermEffects) -> bool:
    """Whether the responses are many, and differ in nothing but their values."""
    are_many = len(effects.model.regression.Y) > FEW_RESPONSES
    return are_many and effects.control is None and effects.model.responses_are_alike


def on_responses(effects: TermEffects, Y: np.ndarray) -> TermEffects:
    """The effects on any other number of responses, where `can_screen` holds."""
    model = effects.model
    first = np.zeros(len(Y), int)
    other = replace(
        model,
        regression=model.regression.with_responses(Y),
        family_variance=model.family_variance[first],
        is_fixed=model.is_fixed[first],
        uses_z_test=model.uses_z_test[first],
    )
    return replace(effects, model=other)


def on_contenders(effects: TermEffects) -> TermEffects:
    """The effects on some responses, among which each term has its greatest `least_f_ratios`.

    A response cannot have that if its classical F is below another's lesser F.
    """
    regression = effects.model.regression
    z = effects.terms.z[0]
    n_terms, m, n = z.shape
    Y = regression.residuals if effects.terms.added else regression.Y
    shares = z.reshape(-1, n) @ Y.T
    np.square(shares, out=shares)
    if m > 1:
        shares = shares.reshape(n_terms, m, -1).sum(axis=1)
    shares *= 1 / (regression.residual_squares + TINY)  # terms × q, in the order of classical F

    leaders = np.unique(shares.argmax(axis=1))
    reached = on_responses(effects, regression.Y[leaders]).least_f_ratios.max(axis=0)
    needed = reached * (effects.jackknife.rank / effects.df_resid)[0, :, 0]
    if effects.terms.added:  # the term takes its share from the residuals
        needed /= 1 + needed
    could_lead = (shares > needed[:, None] * (1 - _DOUBLE_ROUNDING)).any(axis=0)
    could_lead[leaders] = True
    return on_responses(effects, regression.Y[could_lead])
