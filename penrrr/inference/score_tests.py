"""Score tests of the weak terms of a large X, from sums over its rows.

They are the tests of `wald`, with two short cuts. The share of a column that the adjustment leaves
is taken to be the same for every response, and the sandwich is that of the column before it is
adjusted. So they only settle the terms that show nothing. The others are then tested in full.
"""

from functools import cached_property

import numpy as np
from scipy import special

from penrrr.inference.adjustment import Adjustment, ConditionalRegression
from penrrr.inference.algebra import divide_or_zero, symmetric_power
from penrrr.inference.column_sums import column_sums, explained_squares, weighted_products
from penrrr.inference.effects import GenomicControl
from penrrr.inference.wald import FTest, best_of_three, inverse_cholesky, sidak
from penrrr.inference.working_model import WorkingModel

#: A term whose score test has a smaller p-value is tested in full.
PROMISING = 0.01

# A large effect in a few rows inflates its own sandwich. So a term is also tested in full if it
# reaches this p-value with the typical term's variance.
_PROMISING_IF_TYPICAL = 1e-4
_LEAST_LEFT = 0.01  # so is one of which the adjustment leaves less, since the sums lose digits

# Genomic control needs many columns, each of which rests on so many rows that its effect is normal.
_LEAST_CONTROL_COLUMNS = 500
_LEAST_CONTROL_ROWS = 50


class ScoreTests:
    """The tests of k `columns` of X, each added alone to a regression of the `working` model."""

    def __init__(
        self,
        adjustment: Adjustment,
        working: WorkingModel,
        regression: ConditionalRegression,
        columns: np.ndarray,
    ) -> None:
        self._contrasts = working.contrasts
        self._directions = adjustment.directions([adjustment.strong])
        self._residuals = regression.whitened.regression.residuals
        self._df_resid = np.maximum(regression.whitened.regression.df_resid, 1)
        self._df = np.minimum(self._df_resid, adjustment.model.clusters.count - 1)
        self._mean_squares = (self._residuals**2).sum(axis=1) / self._df_resid
        self._dispersion = regression.whitened.dispersion(self._mean_squares[:, None, None])[:, 0]

        pooled = adjustment.rank_normalized.pooled()
        sums = column_sums(adjustment, working, pooled, self._residuals, columns)
        left = sums.pooled_squares - explained_squares(adjustment, pooled)[columns]
        self._share_left = divide_or_zero(left, sums.pooled_squares)
        self._varies = sums.pooled_squares > 0
        self._is_typical = sums.effective_rows >= _LEAST_CONTROL_ROWS
        self._is_typical &= self._share_left >= _LEAST_LEFT

        size = np.einsum("bkaa->bk", sums.information).max(axis=1, keepdims=True)
        information = sums.information * np.maximum(self._share_left, _LEAST_LEFT)[:, None, None]
        #: b × k × a × a: turns the scores into effects, and those into coefficients.
        self._whitener = symmetric_power(information, -0.5, size)
        residuals = self._residuals
        if regression.row_whitener is not None:  # which is cheaper than to whiten the columns
            residuals = regression.row_whitener.apply(residuals)
        scores = weighted_products(adjustment.reader, working, residuals)[:, columns]
        #: q × k × a.
        self._effects = (self._whitener @ scores[..., None])[..., 0]
        #: q × k: the sandwich's variance over the dispersion, or 1 if that is more.
        self._inflation = np.maximum(divide_or_zero(sums.sandwich, self._dispersion), 1.0)

    @cached_property
    def _ratios(self) -> np.ndarray:
        """q × k: the classical F of each response."""
        return divide_or_zero((self._effects**2).mean(axis=2), self._dispersion)

    @cached_property
    def _direction_ratios(self) -> np.ndarray:
        """d × k: the same along each of the whitened directions. It needs several responses."""
        axes, (on_axes,), _ = self._directions
        directions = on_axes @ axes
        along = directions @ (self._residuals / np.sqrt(self._df_resid)[:, None])
        lacking = self._dispersion[:, 0] - self._mean_squares
        whitener = inverse_cholesky(along @ along.T + directions * lacking @ directions.T)
        return (whitener @ directions @ self._effects[..., 0]) ** 2

    @property
    def _n_shared(self) -> int:
        return max(self._directions.n_shared.item(), 1)

    @cached_property
    def control(self) -> GenomicControl:
        """The median F over the median that chance gives.

        Relatives, and the weak terms that the background leaves, raise it for all the terms alike.
        """
        q, _, a = self._effects.shape
        if self._is_typical.sum() < _LEAST_CONTROL_COLUMNS:
            return GenomicControl(np.ones(q), 1.0)

        def excess(ratios: np.ndarray) -> np.ndarray:
            return np.median(ratios[:, self._is_typical], axis=1) / (special.chdtri(a, 0.5) / a)

        of_responses = np.maximum(excess(self._ratios / self._inflation), 1.0)
        if q == 1:
            return GenomicControl(of_responses, of_responses.item())
        each = excess(self._direction_ratios / self._inflation.mean(axis=0))
        return GenomicControl(of_responses, max(each.mean(), each[: self._n_shared].mean(), 1.0))

    @cached_property
    def tests(self) -> FTest:
        """NaN for a column that the covariates explain."""
        tests = self._tests(self._inflation)
        return FTest(*(np.where(self._varies, field, np.nan) for field in tests))

    def are_promising(self) -> np.ndarray:
        """A mask of the columns that must be tested in full."""
        typical = np.median(self._inflation, axis=1, keepdims=True)
        is_promising = self.tests.pvalue < PROMISING
        is_promising |= self._tests(typical).pvalue < _PROMISING_IF_TYPICAL
        return self._varies & (is_promising | (self._share_left < _LEAST_LEFT))

    def _tests(self, inflation: np.ndarray) -> FTest:
        q, k, a = self._effects.shape
        df = np.full(k, self._df.min())
        ratios = self._ratios / (inflation * self.control.of_responses[:, None])
        on_best = FTest.of(ratios.max(axis=0), np.full(k, float(a)), df)
        if q == 1:
            return on_best

        by_direction = self._direction_ratios / (inflation.max(axis=0) * self.control.of_directions)

        def joint_test(count: int) -> FTest:
            df_left = np.maximum(df - count + 1, 1)
            statistic = by_direction[:count].mean(axis=0) * df_left / df
            return FTest.of(statistic, np.full(k, float(count)), df_left)

        d = len(by_direction)
        on_best = on_best._replace(pvalue=sidak(on_best.pvalue, q))
        tests = [joint_test(self._n_shared), joint_test(d), on_best]
        return best_of_three(tests, self._directions.n_shared, d)

    def estimates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The coefficients, their standard errors and their df, each k × responses or classes."""
        to_classes = self._contrasts.T @ self._whitener
        estimate = (to_classes @ self._effects[..., None])[..., 0]
        of_effects = self._dispersion * self._inflation * self.control.of_responses[:, None]
        variance = (to_classes**2).sum(axis=3) * of_effects[..., None]

        def as_table(values: np.ndarray) -> np.ndarray:
            known = np.where(variance > 0, values, np.nan)
            return known.swapaxes(0, 1).reshape(len(self._varies), -1)

        return as_table(estimate), as_table(np.sqrt(variance)), as_table(self._df[:, None, None])
