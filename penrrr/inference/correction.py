"""Estimates that are free of the penalty's bias, with their errors, and each term's test."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from penrrr.inference.linear import Linear
from penrrr.inference.search import Background, Search, by_width
from penrrr.inference.wald import Wald

_CHUNK = 1_000_000  # numbers in each array of the terms that are tested together
_LEAST = 32

#: From a block and terms × m columns, to what `Regression.inside` returns.
_Weights = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Correction:
    """Tests the groups `starts` of X, whose columns span the model's standardized predictors.

    Attributes
    ----------
    pairs : 3 × p × q, the estimate, standard error and degrees of freedom of each coefficient.
    tests : terms × 3, the statistic, df and p-value of each term.
    """

    def __init__(self, model: Linear, X: np.ndarray, starts: np.ndarray) -> None:
        self.model, self.X = model, model.lift(X)
        self.pairs = np.full((3, X.shape[1], len(model.usable)), np.nan)
        self.tests = np.full((len(starts) - 1, 3), np.nan)
        self.covariates = model.predictors.U.shape[1] * model.repeats
        pooled = model.pooled(X, starts)
        if model.wide:
            self._given_the_strong(Background.estimate(*pooled))
        else:
            self._given_all(Search(*pooled))

    def _given_all(self, search: Search) -> None:
        """One regression serves every term. The search only supplies directions."""
        self.search, wald = search, self.model.wald(self.X)
        strong = search.strong([]) if search.axes.shape[1] > 1 else []
        for term in strong:
            others = [each for each in strong if each != term]
            self._test(wald, np.array([term]), others, _inside(wald, self.covariates))
        self._test(wald, self._rest(strong), strong, _inside(wald, self.covariates))

    def _given_the_strong(self, background: Background) -> None:
        """Each term is adjusted for the background, and for terms that were chosen without it."""
        self.search, strong, whiteners = background.search, background.strong, self.model.whiteners
        if background.variance:
            covariance = background.variance * (self.X @ self.X.T)
            whiteners = [each.against(covariance) for each in whiteners]
        for term in strong:
            others = self.search.without(term, strong)
            columns = self._columns([term, *others])
            wald = self.model.wald(self.X[:, columns], whiteners)
            self._test(wald, np.array([term]), others, _inside(wald, self.covariates - columns[0]))
        wald = replace(self.model.wald(self.X[:, self._columns(strong)], whiteners), added=True)

        def weights(block: int, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            columns = whiteners[block](self.X[:, at.ravel()]).T
            return wald.regressions[block].outside(columns.reshape(*at.shape, -1))

        self._test(wald, self._rest(strong), strong, weights)

    def _columns(self, terms: list[int]) -> np.ndarray:
        return self.search.layout.columns(np.array(terms, int))[0]

    def _rest(self, terms: list[int]) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.tests)), terms)

    def _test(self, wald: Wald, terms: np.ndarray, others: list[int], weights: _Weights) -> None:
        """Fill in these terms. Their joint tests look along the directions of the `others`."""
        directions, a, blocks = self.search.directions(others), self.model.repeats, wald.regressions
        (q, d), n = directions[0].shape, len(self.X)
        for some, columns in by_width(self.search.layout, terms):
            m = columns.shape[1]
            plain = m == len(blocks) == 1 and self.model.clusters.single
            step = _CHUNK // (m * max(n if plain else n * q // 4, q, m * d * d))
            # Each chunk reads all the rows, so however tall they are it takes several terms.
            step = max(step, min(len(some) // 4, _LEAST) * plain, 1)
            for first in range(0, len(some), step):
                at = columns[first : first + step]
                own, estimable = zip(*(weights(block, at) for block in range(len(blocks))))
                self.tests[some[first : first + step]], unit = wald.test(own, directions)
                where = np.ix_(np.arange(3), at.ravel()[::a] // a, self.model.usable)
                same = m == 1 and not self.model.classes  # the term is its one coefficient
                self.pairs[where] = self._pairs(wald, own, estimable, unit if same else None)

    def _pairs(
        self,
        wald: Wald,
        weights: Sequence[np.ndarray],
        estimable: Sequence[np.ndarray],
        unit: np.ndarray | None,
    ) -> np.ndarray:
        """Part of `pairs`. `unit` has the variances and freedom, where `Wald.test` gave them."""
        contrasts, found = self.model.blocks[0].contrasts, []
        a, K = contrasts.shape
        for block, (fit, own, part) in enumerate(zip(wald.regressions, weights, estimable)):
            identified = (np.einsum("taa->ta", part) > 1 - 1e-6).reshape(-1, a).all(axis=1)
            if K > 1:
                own = contrasts.T @ own.reshape(-1, a, own.shape[2])
            own, q = own.reshape(-1, own.shape[2]), fit.Y.shape[1]
            size = np.einsum("tn,tn->t", own, own)[:, None]
            if unit is None:
                variance, freedom = wald.variance(block, (own / np.sqrt(size + 1e-300))[:, None])[0]
            else:
                variance, freedom = unit[:, :, block * q : (block + 1) * q]
            scaled = np.array([own @ fit.Y, np.sqrt(variance * size)]) / self.model.units[block]
            each = np.array([*scaled, freedom]).reshape(3, -1, q * K)
            each[:, ~identified | (fit.freedom < 1)] = np.nan
            found.append(each)
        return np.concatenate(found, axis=2)


def _inside(wald: Wald, shift: int) -> _Weights:
    return lambda block, at: wald.regressions[block].inside(at + shift)
