"""What each term is adjusted for: the strong terms, and in wide data a background of weak ones."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from penrrr.core.layout import Grouping
from penrrr.core.matrix import ALL
from penrrr.inference.algebra import blocks, gram_square_root, orthonormal_basis, project_out
from penrrr.inference.background import Background, estimate_background
from penrrr.inference.effects import TermEffects, VarianceModel
from penrrr.inference.jackknife import Jackknife
from penrrr.inference.model_under_test import ModelUnderTest
from penrrr.inference.readers import ColumnReader, KeptColumns
from penrrr.inference.regression import AdjustedTerms
from penrrr.inference.screening import FEW_RESPONSES
from penrrr.inference.shortlist import ShortlistSearch
from penrrr.inference.sizes import CHUNK_ENTRIES
from penrrr.inference.stepwise import StepwiseSearch, by_width, leading_axes
from penrrr.inference.wald import Directions, term_test
from penrrr.inference.whitening import DenseWhitener, RowWhitener, whitening_matrix
from penrrr.inference.working_model import WorkingModel

_CONFIRMED_EVALUE = 2.0  # a term stays strong if by the robust test chance would give fewer like it


class ConditionalRegression:
    """A working model regressed on the covariates and some columns X, to test terms given those.

    With a `row_whitener` it is made twice, on the whitened rows and on the rows as they were.
    """

    def __init__(
        self,
        model: ModelUnderTest,
        working: WorkingModel,
        X: np.ndarray,
        row_whitener: RowWhitener | None = None,
    ) -> None:
        self.X = X
        self.row_whitener = row_whitener
        self._working = working
        self._n_covariates = model.design.U.shape[1] * model.n_contrasts
        self.unwhitened = model.regress(working, X)
        self.whitened = self.unwhitened
        if row_whitener is not None:
            self.whitened = model.regress(working, X, row_whitener)
            # The unwhitened rows serve only to count the clusters that decide a term. What the
            # rows of a cluster share is in the background.
            uncorrelated = replace(self.unwhitened.errors, correlated=None)
            self.unwhitened = replace(self.unwhitened, errors=uncorrelated)

    def own_effects(self, columns: np.ndarray) -> TermEffects:
        """The effects of the terms that have these columns of the weighted X, terms × m."""
        in_design = self._n_covariates + columns
        unwhitened = self.unwhitened.regression.own_terms(in_design)
        if self.row_whitener is None:
            return self._effects(unwhitened, unwhitened)
        return self._effects(self.whitened.regression.own_terms(in_design), unwhitened)

    def added_effects(self, other_X: np.ndarray, n_terms: int) -> TermEffects:
        """The effects of other terms of one width, whose columns these are, each added alone."""
        weighted = self._working.weigh(other_X)
        b, _, n = weighted.shape
        by_term = weighted.reshape(b, n_terms, -1, n)
        unwhitened = self.unwhitened.regression.added_terms(by_term)
        if self.row_whitener is None:
            return self._effects(unwhitened, unwhitened)
        whitened = self.whitened.regression.added_terms(self.row_whitener.apply(by_term))
        return self._effects(whitened, unwhitened)

    def _effects(self, whitened: AdjustedTerms, unwhitened: AdjustedTerms) -> TermEffects:
        jackknife = _jackknife(self.whitened, whitened)
        if self.row_whitener is None:
            return TermEffects(self.whitened, whitened, jackknife, jackknife)
        unwhitened_jackknife = _jackknife(self.unwhitened, unwhitened)
        return TermEffects(self.whitened, whitened, jackknife, unwhitened_jackknife)


def _jackknife(model: VarianceModel, terms: AdjustedTerms) -> Jackknife:
    return Jackknife.of(model.regression, terms, model.errors)


class Adjustment(ABC):
    """The strong terms and the background, among the terms that `grouping` makes of X's columns.

    The `reader` has the model's standardized X, or other columns with the same span.
    """

    def __init__(self, model: ModelUnderTest, reader: ColumnReader, grouping: Grouping) -> None:
        self.model = model
        self.reader = reader
        self.grouping = grouping
        #: How the regressions' columns form the terms. For classes, each has several.
        self.weighted_grouping = Grouping(grouping.starts * model.n_contrasts)
        self.rank_normalized = model.rank_normalized()

        pooled = self.rank_normalized.pooled()
        self.background = self._search(pooled)
        self.strong = self.background.strong
        # In least squares on few columns, the strong terms only supply the directions of the tests.
        if model.is_wide or not model.is_least_squares:
            self.strong = self._confirmed(self.strong, pooled)
        all_X = None if model.is_wide else self.X
        #: The linear predictor of a fit on all the terms that need one.
        self.eta = model.fit_on(self.columns(self.strong), all_X)

    @abstractmethod
    def _search(self, pooled: WorkingModel) -> Background:
        """Find the strong terms, and for wide data the background of the others."""

    def columns(self, terms: list[int] | np.ndarray) -> np.ndarray:
        """These terms' columns of X."""
        return self.reader.columns(self.grouping.columns(np.array(terms, int)))

    @cached_property
    def X(self) -> np.ndarray:
        """All the columns, which only a model that is not large may ask for."""
        return self.reader.columns(ALL)

    @abstractmethod
    def row_whitener(self, working: WorkingModel) -> RowWhitener | None:
        """Undoes the correlations that the background gives this model's rows."""

    def other_strong_terms(self, term: int) -> list[int]:
        """The strong terms that this one is adjusted for."""
        if self.model.is_wide:
            return self.background.search.strong_without(term, self.strong)
        return [other for other in self.strong if other != term]

    def directions(self, given: list[list[int]]) -> Directions:
        """The directions in which to test some terms, from the other strong terms of each."""
        search = self.background.search
        distinct = {tuple(terms) for terms in given}
        by_given = {terms: search.directions(list(terms)) for terms in distinct}
        by_term = [by_given[tuple(terms)] for terms in given]
        on_axes = np.array([each.on_axes for each in by_term]).swapaxes(1, 2)
        n_shared = np.array([each.n_explained for each in by_term])
        return Directions(search.axes.T, on_axes, n_shared)

    def _confirmed(self, terms: list[int], pooled: WorkingModel) -> list[int]:
        """Drop terms until the robust test confirms each, given the rest.

        The search takes all rows for alike. Where a few are far noisier it picks terms that mimic
        those, and adjusting for such terms would make chance look like an effect.
        """
        while terms:
            evalues = self._pvalues_given_each_other(terms, pooled) * self.grouping.n_groups
            is_confirmed = evalues < _CONFIRMED_EVALUE
            if is_confirmed.all():
                break
            terms = np.compress(is_confirmed, terms).tolist()
        return terms

    def _pvalues_given_each_other(self, terms: list[int], pooled: WorkingModel) -> np.ndarray:
        regression = ConditionalRegression(
            self.model, pooled, self.columns(terms), self.background.row_whitener
        )
        grouping = Grouping(self.weighted_grouping.locate(np.array(terms)).starts)
        pvalues = np.empty(len(terms))
        for positions, columns in by_width(grouping, np.arange(len(terms))):
            entries_each = columns.shape[1] * self.model.n * min(len(pooled.Y), FEW_RESPONSES)
            for some in blocks(len(positions), entries_each, CHUNK_ENTRIES):
                directions = self.directions([terms[:i] + terms[i + 1 :] for i in positions[some]])
                effects = regression.own_effects(columns[some])
                pvalues[positions[some]] = term_test(effects, directions).pvalue
        return pvalues


class _WholeAdjustment(Adjustment):
    """X is held whole."""

    def columns(self, terms: list[int] | np.ndarray) -> np.ndarray:
        return self.X[:, self.grouping.columns(np.array(terms, int))]

    def row_whitener(self, working: WorkingModel) -> RowWhitener | None:
        if self.model.is_least_squares or self.background.row_whitener is None:
            return self.background.row_whitener
        n = self.model.n
        matrices = np.empty((len(working.sqrt_w), n, n))
        for own, sqrt_w in enumerate(self.model.steps(list(working.sqrt_w))):
            weighted_products = np.einsum("iac,jdc,ij->iajd", sqrt_w, sqrt_w, self._row_products)
            eigenvalues, eigenvectors = np.linalg.eigh(weighted_products.reshape(n, n))
            # With weights of mean 1, one variance of the background suits every response.
            eigenvalues = eigenvalues / working.relative_weights[own]
            matrices[own] = whitening_matrix(self.background.variance, eigenvalues, eigenvectors)
        return DenseWhitener(matrices)

    @cached_property
    def _row_products(self) -> np.ndarray:
        return self.X @ self.X.T

    def _search(self, pooled: WorkingModel) -> Background:
        model = self.model
        Q = orthonormal_basis(pooled.weigh(model.design.U)[0].T)
        X = pooled.weigh(self.X)[0].T
        if not model.is_least_squares:  # X has lost its fit on the covariates under other weights
            X = project_out(Q, X)
        Y = project_out(Q, pooled.Y.T)
        df = model.n - Q.shape[1]
        if model.is_wide:
            return estimate_background(X, Y, self.weighted_grouping, df, leading_axes(Y, df))

        n, p = X.shape
        if n > 2 * (p + Y.shape[1]):  # the search needs only the cross-products, so few rows do
            XY = X.T @ Y
            rows = gram_square_root(np.block([[X.T @ X, XY], [XY.T, Y.T @ Y]]))
            X, Y = np.split(rows, [p], axis=1)
        search = StepwiseSearch(X, Y, self.weighted_grouping, df, leading_axes(Y, df))
        return Background(search, search.strong_terms([]))


class _BlockAdjustment(Adjustment):
    """X is read in blocks. The background is of low rank, and the search is among a shortlist."""

    def _search(self, pooled: WorkingModel) -> Background:
        self._shortlist = ShortlistSearch(self.model, pooled, self.reader, self.grouping)
        background = self._shortlist.background()
        strong_columns = self.grouping.columns(np.array(background.strong, int))
        self.reader = KeptColumns(self.reader, strong_columns)  # every regression has them
        return background

    def row_whitener(self, working: WorkingModel) -> RowWhitener | None:
        return self._shortlist.row_whitener(working)


def adjust(model: ModelUnderTest, reader: ColumnReader, grouping: Grouping) -> Adjustment:
    """The kind of adjustment that suits the model's size."""
    kind = _BlockAdjustment if model.is_large else _WholeAdjustment
    return kind(model, reader, grouping)
