"""Score tests of the weak terms of a large X, from sums over its rows.

They are the tests of `wald`, with two short cuts. The share of a column that the adjustment leaves
is taken to be the same for every response, and the sandwich is that of the column before it is
adjusted. So they only settle the terms that show nothing. The others are then tested in full.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from penrrr.inference.adjustment import Adjustment, ConditionalRegression
from penrrr.inference.algebra import blocks, divide_or_zero, symmetric_power, transpose
from penrrr.inference.regression import Regression
from penrrr.inference.wald import FTest, best_of_three, inverse_cholesky, sidak
from penrrr.inference.whitening import LowRankWhitener
from penrrr.inference.working_model import WorkingModel

#: A term whose score test has a smaller p-value is tested in full.
PROMISING = 0.01

# A large effect in a few rows inflates its own sandwich. So a term is also tested in full if it
# reaches this p-value with the typical term's variance.
_PROMISING_IF_TYPICAL = 1e-4
_LEAST_LEFT = 0.01  # so is one of which the adjustment leaves less, since the sums lose digits
_ROWS_A_PASS = 48


class ScoreTests:
    """The tests of some `columns` of X, each added alone to a regression of the `working` model.

    In shapes, k is the number of columns.
    """

    def __init__(
        self,
        adjustment: Adjustment,
        working: WorkingModel,
        regression: ConditionalRegression,
        columns: np.ndarray,
    ) -> None:
        model = adjustment.model
        self._adjustment = adjustment
        self._model = model
        self._working = working
        self._pooled = adjustment.rank_normalized.pooled()
        self._columns = columns
        self._residuals = regression.whitened.regression.residuals
        self._df_resid = np.maximum(regression.whitened.regression.df_resid, 1)
        self._df = np.minimum(self._df_resid, model.clusters.count - 1)
        self._mean_squares = (self._residuals**2).sum(axis=1) / self._df_resid
        self._dispersion = regression.whitened.dispersion(self._mean_squares[:, None, None])[:, 0]

        information, pooled_squares, sandwich = self._sums_of_squares()
        self._share_left = divide_or_zero(pooled_squares - self._explained(), pooled_squares)
        self._varies = pooled_squares > 0
        size = np.einsum("bkaa->bk", information).max(axis=1, keepdims=True)
        information *= np.maximum(self._share_left, _LEAST_LEFT)[:, None, None]
        #: b × k × a × a: turns the scores into effects, and those into coefficients.
        self._whitener = symmetric_power(information, -0.5, size)
        #: q × k × a.
        self._effects = (self._whitener @ self._scores(regression)[..., None])[..., 0]
        #: q × k: the effects' variance over the dispersion, which is at least 1.
        self._inflation = np.maximum(divide_or_zero(sandwich, self._dispersion), 1.0)

    # Passes over X

    def _left_times(self, working: WorkingModel, M: np.ndarray) -> np.ndarray:
        """any × k × a: the products of the weighted columns with rows of the regressions."""
        rows = working.by_data_row(M)
        count, a, n = rows.shape
        products = self._adjustment.reader.left_times(rows.reshape(-1, n))[:, self._columns]
        return transpose(products.reshape(count, a, -1))

    def _scores(self, regression: ConditionalRegression) -> np.ndarray:
        """q × k × a: the whitened columns' products with the residuals."""
        if regression.row_whitener is None:
            return self._left_times(self._working, self._residuals)
        return self._left_times(self._working, regression.row_whitener.apply(self._residuals))

    def _explained(self) -> np.ndarray:
        """What the adjustment takes from each column's sum of squares, in the pooled model."""
        model = self._model
        whitener = self._adjustment.background.row_whitener
        strong_X = self._adjustment.columns(self._adjustment.strong)
        design = self._pooled.weigh(np.hstack([model.design.U, strong_X]))
        if whitener is None:
            rows = Regression(design, self._pooled.Y, model.clusters, model.n).Q[0]
        else:
            assert isinstance(whitener, LowRankWhitener)
            Q = Regression(whitener.apply(design), self._pooled.Y, model.clusters, model.n).Q
            rows = np.vstack([whitener.apply(Q)[0], whitener.removed_rows()])
        explained = np.zeros(len(self._columns))
        for some in model.steps(blocks(len(rows), model.n_contrasts, _ROWS_A_PASS)):
            explained += (self._left_times(self._pooled, rows[some]) ** 2).sum(axis=(0, 2))
        return explained

    def _sums_of_squares(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the columns before they are adjusted:

        - their information in each regression, b × k × a × a;
        - their sums of squares in the pooled one;
        - the sandwich's variance of their effects, q × k, or 0 if it is not used.
        """
        model = self._model
        W = self._working.sqrt_w @ self._working.sqrt_w
        b, n, a, _ = W.shape
        by_entry = W.transpose(0, 2, 3, 1).reshape(-1, n)
        pooled_weights = (self._pooled.sqrt_w[0] ** 2).sum(axis=(1, 2))
        k = len(self._columns)
        sums = np.empty((len(by_entry), k))
        squares = np.empty_like(sums)
        pooled_squares = np.empty(k)
        sandwich = np.zeros((len(self._residuals), k))
        for span in model.steps(model.design.spans(k)):
            X = self._adjustment.reader.columns(self._columns[span])
            X_squared = X**2
            sums[:, span] = by_entry @ X
            squares[:, span] = by_entry @ X_squared
            pooled_squares[span] = pooled_weights @ X_squared
            if model.robust:
                sandwich[:, span] = self._squared_scores(X, X_squared)

        sums, information = (M.reshape(b, a, a, k).transpose(0, 3, 1, 2) for M in (sums, squares))
        sandwich = divide_or_zero(sandwich, np.einsum("bkaa->bk", information))
        if model.data.layout.intercept:  # so that a column may be constant where Y is observed
            information = information - sums @ symmetric_power(W.sum(axis=1), -1)[:, None] @ sums
        return information, pooled_squares, sandwich

    @cached_property
    def _row_scores(self) -> np.ndarray:
        """q × a × n: what each row adds to the score of a column of ones."""
        return self._working.by_data_row(self._residuals)

    @cached_property
    def _row_squares(self) -> np.ndarray:
        return (self._row_scores**2).sum(axis=1)

    def _squared_scores(self, X: np.ndarray, X_squared: np.ndarray) -> np.ndarray:
        """q × any: the sum over the clusters of each one's squared score, for these columns."""
        clusters = self._model.clusters
        q, a, n = self._row_scores.shape
        if clusters.count == n:
            return self._row_squares @ X_squared
        X = np.ascontiguousarray(X)
        shape = clusters.count, n
        squares = np.zeros((q, X.shape[1]))
        for response, contrast in np.ndindex(q, a):
            entries = self._row_scores[response, contrast], clusters.index[::a], np.arange(n + 1)
            by_cluster = sparse.csc_array(entries, shape=shape) @ X
            squares[response] += np.einsum("gk,gk->k", by_cluster, by_cluster)
        return squares

    # The results

    @cached_property
    def tests(self) -> FTest:
        """NaN for a column that the covariates explain."""
        return FTest(
            *(np.where(self._varies, field, np.nan) for field in self._tests(self._inflation))
        )

    def are_promising(self) -> np.ndarray:
        """A mask of the columns that must be tested in full."""
        typical = np.median(self._inflation, axis=1, keepdims=True)
        is_promising = self.tests.pvalue < PROMISING
        is_promising |= self._tests(typical).pvalue < _PROMISING_IF_TYPICAL
        return self._varies & (is_promising | (self._share_left < _LEAST_LEFT))

    def _tests(self, inflation: np.ndarray) -> FTest:
        q, k, a = self._effects.shape
        df = np.full(k, self._df.min())
        ratios = divide_or_zero((self._effects**2).mean(axis=2), self._dispersion * inflation)
        on_best = FTest.of(ratios.max(axis=0), np.full(k, float(a)), df)
        if q == 1:
            return on_best

        axes, (on_axes,), n_shared = self._adjustment.directions([self._adjustment.strong])
        directions = on_axes @ axes
        along = directions @ (self._residuals / np.sqrt(self._df_resid)[:, None])
        lacking = self._dispersion[:, 0] - self._mean_squares
        whitener = inverse_cholesky(along @ along.T + directions * lacking @ directions.T)
        squares = (whitener @ directions @ self._effects[..., 0]) ** 2 / inflation.max(axis=0)

        def joint_test(count: int) -> FTest:
            df_left = np.maximum(df - count + 1, 1)
            statistic = squares[:count].mean(axis=0) * df_left / df
            return FTest.of(statistic, np.full(k, float(count)), df_left)

        d = len(directions)
        on_best = on_best._replace(pvalue=sidak(on_best.pvalue, q))
        tests = [joint_test(max(n_shared.item(), 1)), joint_test(d), on_best]
        return best_of_three(tests, n_shared, d)

    def estimates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The coefficients, their standard errors and those's df, as k × responses or classes."""
        to_classes = self._working.contrasts.T @ self._whitener
        estimate = (to_classes @ self._effects[..., None])[..., 0]
        variance = (to_classes**2).sum(axis=3) * (self._dispersion * self._inflation)[..., None]

        def as_table(values: np.ndarray) -> np.ndarray:
            known = np.where(variance > 0, values, np.nan)
            return known.swapaxes(0, 1).reshape(len(self._columns), -1)

        return as_table(estimate), as_table(np.sqrt(variance)), as_table(self._df[:, None, None])
