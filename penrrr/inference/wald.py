"""Standard errors of terms' coefficients, and each term's joint test over the responses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from penrrr.inference.regression import Regression, power, times

#: A few rows with like values give a sandwich near zero. So it is kept above the share of the
#: classical variance that this many more clusters would contribute.
_PRIOR_CLUSTERS = 4.0


@dataclass(frozen=True)
class Wald:
    """Tests in `regressions`, one for each block of responses."""

    regressions: list[Regression]
    robust: bool
    known: np.ndarray  # responses whose variance is 1 if the model holds
    normal: np.ndarray  # responses whose classical test is a z test and not a t test
    added: bool = False  # the terms are not in the regressions, whose residuals hold their effects

    def _own(self, block: int, flags: np.ndarray) -> np.ndarray:
        return flags if len(self.regressions) == 1 else flags[[block]]

    def variance(self, block: int, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """For terms × m × n weights: each response's summed variance, and its degrees of freedom.

        The third array has the weights that the sandwich applied to the residuals.
        """
        fit, known = self.regressions[block], self._own(block, self.known)
        size = np.einsum("tan,tan->t", weights, weights)[:, None]
        classical = size * np.where(known, 1.0, fit.variance)
        if not self.robust:
            freedom = np.where(self._own(block, self.normal), np.inf, fit.freedom)
            return classical, freedom * np.ones_like(classical), weights
        inflated, freedom = fit.sandwich(weights)
        sandwich = fit.clusters.squares(inflated, fit.residuals).sum(axis=1)
        floor = _floor(known, freedom[:, None])
        return np.maximum(sandwich, floor * classical), freedom[:, None] + 0 * floor, inflated

    def tail_freedom(self, freedom: np.ndarray) -> np.ndarray:
        """An effect that is also in its own sandwich has light tails, however few rows carry it."""
        most = self.regressions[0].clusters.count - 1
        return np.maximum(freedom, min(self._left, most)) if self.added and self.robust else freedom

    @property
    def _left(self) -> int:
        return max(min(fit.freedom for fit in self.regressions), 1)

    def test(
        self, weights: Sequence[np.ndarray], directions: tuple[np.ndarray, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Test terms of one width, given the weights behind their coefficients in each block.

        Returns each term's statistic, df and p-value; and each response's variance and freedom,
        as `variance` gives them for weights of unit length.
        """
        parts = []
        for block, (fit, own) in enumerate(zip(self.regressions, weights)):
            grams = np.einsum("tan,tbn->tab", own, own)
            root = power(grams, -0.5)
            unit = np.einsum("tab,tbn->tan", root, own)
            effects = times(unit, fit.Y)
            width = np.rint(np.einsum("tan,tan->t", unit, unit))[:, None] + 0 * fit.variance
            parts.append((effects, width, *self.variance(block, unit)))
        effects, widths, variance, freedom = (np.concatenate(x, -1) for x in list(zip(*parts))[:4])
        width, q = np.maximum(widths.max(axis=1), 1), effects.shape[2]

        axes, count = self._whiten(directions[0]), directions[1]
        products = self._products([part[4] for part in parts], axes) if self.robust else None
        left: float = self._left
        if products is not None:
            residuals = np.hstack([fit.residuals for fit in self.regressions])
            left = max(left / self.regressions[0].clusters.dependence(residuals @ axes), 1)
        extra = np.maximum(np.mean(1 / freedom, axis=1) - 1 / left, 0.0)  # the sandwich's noise
        tests, even = [], np.ones(len(width))
        for d in sorted({min(count, axes.shape[1]), axes.shape[1]} - {0}):
            squares, df = (times(effects, axes[:, :d]) ** 2).sum(axis=(1, 2)), width * d
            trace, rest = df, np.maximum(left - self.added * width - d + 1, 1)
            if products is not None:
                trace, df = _box(products[:, :, :d, :, :d], df, extra + (1 - 1 / width) / left)
                floor = _floor(False, freedom.mean(axis=1))
                trace = np.maximum(
                    trace, width * np.maximum(floor * d, np.sum(axes[self.known, :d] ** 2))
                )
            share = self.added * squares / (left * np.minimum(width, d))
            statistic = squares / trace * rest / left / np.maximum(1 - share, 1e-12)
            lower = 1 / (1 / rest + extra / np.maximum(df / width, 1))
            tests.append((statistic, df, f_tail(statistic, df, lower)))
            even = np.clip(df / d, 1, width)

        squares = (effects**2).sum(axis=1)
        single = np.divide(squares, variance, out=np.zeros_like(squares), where=variance > 0)
        best = np.arange(len(single)), single.argmax(axis=1)
        pvalue = _best_of(f_tail(single[best], even, self.tail_freedom(freedom[best])), q)
        every = np.array([*tests * (q > 1), (single[best], even, pvalue)])
        # Half of the level goes to the first test, which is the sharpest under a low rank.
        shares = np.array([[1.0], [0.5, 0.5], [0.5, 0.25, 0.25]][len(every) - 1])
        every[:, 2] = _best_of(every[:, 2], 1 / shares[:, None])
        table = every[every[:, 2].argmin(axis=0), :, best[0]]
        table[~(variance > 0).any(axis=1)] = np.nan
        return table, np.array([variance, freedom])

    def predict(self, block: int, design: np.ndarray) -> np.ndarray:
        """3 × rows × responses: the fit at these rows, its standard error, and their freedom."""
        fit, known = self.regressions[block], self._own(block, self.known)
        rows = design @ fit.T
        variance = (rows**2).sum(axis=1, keepdims=True) * np.where(known, 1.0, fit.variance)
        freedom = float(fit.freedom or np.nan)
        if self.robust and fit.Q.size:
            inflated, each = fit.sandwich(fit.Q.T[:, None])
            freedom = float(np.median(each))
            for k, residuals in enumerate(fit.residuals.T):
                sums = fit.clusters.sums(inflated[:, 0], residuals[:, None])[..., 0]
                sandwich = (rows @ (sums @ sums.T) * rows).sum(axis=1)
                variance[:, k] = np.maximum(sandwich, _floor(known[k], freedom) * variance[:, k])
        found = np.array([rows @ (fit.Q.T @ fit.Y), np.sqrt(variance), freedom + 0 * variance])
        found[:, (np.abs(design * fit.scale @ fit.aliases) > 1e-6).any(axis=1)] = np.nan
        return found

    def _whiten(self, axes: np.ndarray) -> np.ndarray:
        """The same nested spans, as directions with uncorrelated residuals of unit variance."""
        left = self._left
        axes = axes[:, : max(left // 2, 1)]
        along = np.hstack([fit.residuals for fit in self.regressions]) @ axes
        covariance = along.T @ along / left
        covariance += (1e-12 * covariance.trace() + 1e-100) * np.eye(len(covariance))
        return linalg.solve_triangular(np.linalg.cholesky(covariance), axes.T, lower=True).T

    def _products(self, inflated: list[np.ndarray], axes: np.ndarray) -> np.ndarray:
        """The sandwich covariance of the effects along the axes: terms × m × d × m × d."""
        (terms, m, _), d, first = inflated[0].shape, axes.shape[1], self.regressions[0]
        if len(inflated) == 1 and m == 1 and first.clusters.single:  # one product for all terms
            along, squares = first.residuals @ axes, inflated[0][:, 0] ** 2
            rows = [squares @ (along * along[:, [a]]) for a in range(d)]
            return np.stack(rows, axis=1).reshape(terms, 1, d, 1, d)
        sums = [
            fit.clusters.sums(own, fit.residuals).transpose(3, 0, 1, 2)
            for fit, own in zip(self.regressions, inflated)
        ]
        along = np.tensordot(axes.T, np.concatenate(sums), 1).transpose(1, 2, 0, 3)
        along = along.reshape(terms, m * d, -1)
        return (along @ along.swapaxes(1, 2)).reshape(terms, m, d, m, d)


def _floor(known: np.ndarray | bool, freedom: np.ndarray | float) -> np.ndarray:
    """The least share of the classical variance that a sandwich may be.

    For counts and classes it is the whole: a run of zeros has no spread, and yet proves little.
    """
    return np.where(known, 1.0, _PRIOR_CLUSTERS / (_PRIOR_CLUSTERS + freedom))


def _box(products: np.ndarray, most: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, ...]:
    """The trace of each covariance, and Box's degrees of freedom for a sum of squares that has it.

    `noise` is what estimating the covariance adds to the unevenness of its eigenvalues.
    """
    trace = np.einsum("tadad->t", products)
    uneven = np.einsum("tadbe,tadbe->t", products, products) / np.maximum(trace**2, 1e-300)
    return trace, 1 / np.clip(uneven - noise, 1 / most, 1.0)


def f_tail(statistic: np.ndarray, upper: np.ndarray | float, lower: np.ndarray) -> np.ndarray:
    """The F distribution's upper tail, which for infinite `lower` is a scaled χ²'s."""
    if np.isfinite(lower).all():
        return special.fdtrc(upper, lower, statistic)
    tail = special.fdtrc(upper, np.minimum(lower, 1e9), statistic)
    return np.where(np.isinf(lower), special.chdtrc(upper, upper * statistic), tail)


def _best_of(pvalues: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    """Šidák's allowance for taking the least of so many p-values."""
    return -special.expm1(count * special.log1p(-pvalues))
