"""The strong terms and the background of an X that is read in blocks.

A pass over X ranks the terms, given those found so far. The stepwise search then runs on a
shortlist of the best, and the background's variance is estimated again. That is repeated until
nothing changes.
"""

import numpy as np
from scipy import special

from penrrr.core.layout import Grouping
from penrrr.core.scaling import ROUNDING, orthonormalizer
from penrrr.inference.algebra import (
    few_rows,
    inverse_column_norms,
    orthonormal_basis,
    project_out,
)
from penrrr.inference.background import FIRST_RATIOS, RATIOS, Background, likeliest
from penrrr.inference.components import leading_components
from penrrr.inference.model_under_test import ModelUnderTest
from penrrr.inference.readers import ColumnReader
from penrrr.inference.sizes import RIVALS
from penrrr.inference.stepwise import CanonicalDirections, StepwiseSearch, leading_axes
from penrrr.inference.whitening import LowRankWhitener
from penrrr.inference.working_model import WorkingModel

_MOST_ROUNDS = 10
_FOLLOWED_EVALUE = 0.1  # a response follows a component, if chance would give fewer such pairs
_FOLLOWED_VARIANCE = 1e4  # of such a component, beside the errors': it is as good as a covariate


class _Shortlist:
    """A stepwise search among some terms, which takes and gives their numbers among all.

    The `terms` are in increasing order, and the `search` is among their whitened columns X.
    """

    def __init__(self, terms: np.ndarray, X: np.ndarray, search: StepwiseSearch) -> None:
        self.axes = search.axes
        self._terms = terms
        self._grouping = search.grouping
        self._X = X
        self._search = search

    def _places(self, terms: list[int]) -> list[int]:
        return np.searchsorted(self._terms, terms).tolist()

    def strong_terms(self, start: list[int], most: int) -> list[int]:
        return self._terms[self._search.strong_terms(self._places(start), most)].tolist()

    def strong_without(self, term: int, strong: list[int]) -> list[int]:
        (place,) = self._places([term])
        return self._terms[self._search.strong_without(place, self._places(strong))].tolist()

    def directions(self, terms: list[int]) -> CanonicalDirections:
        return self._search.directions(self._places(terms))

    def with_rivals(self, terms: list[int]) -> np.ndarray:
        """These terms, and then those that are most correlated with each."""
        X = self._X * inverse_column_norms(self._X)
        rivals = []
        for place in self._places(terms):
            squares = ((X[:, self._grouping.span(place)].T @ X) ** 2).sum(axis=0)
            by_term = np.maximum.reduceat(squares, self._grouping.starts[:-1])
            rivals += _descending(by_term)[: 1 + RIVALS].tolist()
        return np.concatenate([np.array(terms, int), self._terms[rivals]])


class ShortlistSearch:
    """The search of a model whose responses share their weights, as they do in `pooled`."""

    def __init__(
        self, model: ModelUnderTest, pooled: WorkingModel, reader: ColumnReader, grouping: Grouping
    ) -> None:
        self._model = model
        self._pooled = pooled
        self._reader = reader
        self._grouping = grouping
        self._Q = orthonormal_basis(pooled.weigh(model.design.U)[0].T)
        self._Y = project_out(self._Q, pooled.Y.T)
        self._df = model.n - self._Q.shape[1]
        self._axes = leading_axes(self._Y, self._df)

        # Along the background's orthonormal eigenvectors, the rows are independent.
        self._components = leading_components(model)
        weighted = project_out(self._Q, pooled.weigh(self._components)[0].T)
        values, vectors = np.linalg.eigh(weighted.T @ weighted)
        is_real = values > ROUNDING * values.sum()
        self._to_eigenvectors = vectors[:, is_real] / np.sqrt(values[is_real])
        self._eigenvectors = weighted @ self._to_eigenvectors
        mean_weight = np.sum(pooled.sqrt_w**2) / model.n
        self._eigenvalues = values[is_real] / mean_weight
        self._is_followed = self._followed_components()
        self._ratio = 0.0

    def background(self) -> Background:
        model = self._model
        most_strong = model.sizes.most_strong(model.retests_strong_terms)
        strong: list[int] = []
        kept = np.empty(0, int)
        directions = self._axes[:, :1]
        ratio = self._likeliest_ratio(strong, 1, FIRST_RATIOS)
        for _ in range(_MOST_ROUNDS):
            self._ratio = ratio
            shortlist = self._shortlist(np.concatenate([kept, self._ranking(strong, directions)]))
            earlier = set(strong)
            strong = shortlist.strong_terms(strong, most_strong)
            kept = shortlist.with_rivals(strong)
            on_axes, n_explained, _ = shortlist.directions(strong)
            n_axes = max(n_explained, 1)
            directions = self._axes @ on_axes[:, :n_axes]
            ratio = self._likeliest_ratio(strong, n_axes, RATIOS)
            if ratio == self._ratio and earlier.issuperset(strong):
                break
        return Background(shortlist, strong, self._ratio, self.row_whitener(self._pooled))

    def row_whitener(self, working: WorkingModel) -> LowRankWhitener | None:
        """Undoes the correlations that the background gives this model's rows, if it gives any."""
        variances = self._variances(self._ratio)
        is_used = variances > 0
        if not is_used.any():
            return None
        loadings = self._to_eigenvectors[:, is_used] * np.sqrt(variances[is_used])
        return LowRankWhitener(working, self._components, loadings)

    # The background's variance

    def _followed_components(self) -> np.ndarray:
        """A mask of the eigenvectors that some response clearly follows, as it may an ancestry.

        One variance for all the components and responses would leave much of that in.
        """
        responses = np.hstack([self._Y, self._Y @ self._axes])
        shares = (self._eigenvectors.T @ responses * inverse_column_norms(responses)) ** 2
        pvalues = special.betainc((self._df - 1) / 2, 0.5, np.maximum(1 - shares, 0.0))
        return pvalues.min(axis=1) * pvalues.size < _FOLLOWED_EVALUE

    def _variances(self, ratio: float) -> np.ndarray:
        """What the background adds along each eigenvector, relative to the errors' variance."""
        return np.where(self._is_followed, _FOLLOWED_VARIANCE, ratio * self._eigenvalues)

    def _likeliest_ratio(self, strong: list[int], n_axes: int, ratios: np.ndarray) -> float:
        M = np.hstack([self._net_columns(strong), self._Y @ self._axes[:, :n_axes]])
        along = self._eigenvectors.T @ M
        rest = few_rows(M - self._eigenvectors @ along)
        X, Y = np.split(np.vstack([along, rest]), [-n_axes], axis=1)
        backgrounds = np.array([np.pad(self._variances(each), (0, len(rest))) for each in ratios])
        return float(ratios[likeliest(X, Y, backgrounds, self._df)])

    def _whitened(self, M: np.ndarray) -> np.ndarray:
        """M, n × any, on the whitened rows."""
        share_removed = 1 - (1 + self._variances(self._ratio)) ** -0.5
        if not share_removed.any():
            return M
        removed = (M.T @ self._eigenvectors * share_removed) @ self._eigenvectors.T
        return np.subtract(M.T, removed, out=removed).T

    # The shortlist

    def _net_columns(self, terms: list[int] | np.ndarray) -> np.ndarray:
        """These terms' weighted columns, net of the covariates."""
        X = self._reader.columns(self._grouping.columns(np.array(terms, int)))
        return project_out(self._Q, self._pooled.weigh(X)[0].T)

    def _ranking(self, strong: list[int], directions: np.ndarray) -> np.ndarray:
        """All the terms, by their best place in three rankings of what they add to the strong ones.

        Those are on one response, along all the axes, and along these q × any `directions`.
        """
        basis = orthonormal_basis(self._whitened(self._net_columns(strong)))
        residuals = self._whitened(project_out(basis, self._whitened(self._Y)))
        scores = self._pooled.by_data_row(residuals.T)  # q × a × n
        q, a, n = scores.shape
        products = self._reader.left_times(scores.reshape(-1, n)).reshape(q, a, -1)

        sizes = inverse_column_norms(residuals)[:, None, None]
        statistics = [((products * sizes) ** 2).sum(axis=1).max(axis=0)]
        for combinations in (self._axes, directions):
            along = residuals @ combinations
            orthonormal = combinations @ orthonormalizer(along.T @ along)
            statistics.append((np.tensordot(orthonormal.T, products, 1) ** 2).sum(axis=(0, 1)))
        starts = self._grouping.starts[:-1]
        orders = [_descending(np.maximum.reduceat(each, starts)) for each in statistics]
        return np.column_stack(orders).ravel()

    def _shortlist(self, wanted: np.ndarray) -> _Shortlist:
        """The search among as many of these terms as there is room for. They may be repeated."""
        model = self._model
        _, first_places = np.unique(wanted, return_index=True)
        wanted = wanted[np.sort(first_places)]
        n_before = self._grouping.locate(wanted).starts[:-1]
        terms = np.sort(wanted[n_before < model.sizes.shortlist_columns])

        starts = self._grouping.locate(terms).starts * model.n_contrasts
        M = np.empty((model.n, starts[-1] + self._Y.shape[1]), order="F")
        for span in model.steps(model.design.spans(len(terms))):
            block = self._whitened(self._net_columns(terms[span]))
            first = starts[span.start]
            M[:, first : first + block.shape[1]] = block
        M[:, starts[-1] :] = self._whitened(self._Y)
        X, Y = np.split(few_rows(M), [starts[-1]], axis=1)
        n_terms = self._grouping.n_groups
        search = StepwiseSearch(X, Y, Grouping(starts), self._df, self._axes, n_terms)
        return _Shortlist(terms, X, search)


def _descending(values: np.ndarray) -> np.ndarray:
    """The positions from the largest value down. Equal columns keep their order, as they round."""
    return np.argsort(-values.astype(np.float32), kind="stable")
