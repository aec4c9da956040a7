"""Standard errors of terms' coefficients, and each term's joint test over the responses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from penrrr.inference.regression import Regression, Sandwich, power, times

#: How one, two or three tests share the level. The first is the sharpest under a low rank.
_SHARES = [1.0], [0.5, 0.5], [0.5, 0.25, 0.25]
_Test = tuple[np.ndarray, np.ndarray, np.ndarray]  # each term's F, its df and its p-value


@dataclass(frozen=True)
class Wald:
    """Tests in `regressions`, one for each block of responses."""

    regressions: list[Regression]
    robust: bool
    known: np.ndarray  # each response's variance if the model holds; 0 where it must be estimated
    normal: np.ndarray  # responses whose classical test is a z test and not a t test
    added: bool = False  # the terms are not in the regressions, whose residuals hold their effects

    def _own(self, block: int, flags: np.ndarray) -> np.ndarray:
        return flags if len(self.regressions) == 1 else flags[[block]]

    def _dispersion(self, block: int) -> np.ndarray:
        """Below 1, a known variance is the errors' part alone, and a background may add to it."""
        known = self._own(block, self.known)
        return np.where(known == 1, 1.0, np.maximum(known, self.regressions[block].variance))

    @property
    def _left(self) -> int:
        return max(min(fit.freedom for fit in self.regressions), 1)

    def variance(self, block: int, weights: np.ndarray) -> tuple[np.ndarray, Sandwich | None]:
        """For terms × m × n weights: their summed variance and its freedom, 2 × terms × q."""
        fit, known = self.regressions[block], self._own(block, self.known) > 0
        size = np.einsum("tan,tan->t", weights, weights)[:, None]
        variance, sandwich = size * self._dispersion(block), None
        freedom = np.where(self._own(block, self.normal), np.inf, fit.freedom)
        if self.robust:
            sandwich = fit.sandwich(weights)
            if self.added:  # any excess is then mostly the term's own effect
                sandwich = sandwich._replace(blur=0 * sandwich.blur)
            seen = fit.clusters.squares(sandwich.weights, fit.residuals).sum(axis=1)
            variance, freedom = sandwich.adjust(seen, variance, known), sandwich.freedom[:, None]
            if self.added:  # an effect that is also in its own sandwich has light tails
                freedom = np.maximum(freedom, min(fit.freedom, fit.clusters.count - 1))
        return np.array(np.broadcast_arrays(variance, freedom)), sandwich

    def predict(self, block: int, design: np.ndarray) -> np.ndarray:
        """3 × rows × responses: the fit at these rows, its standard error, and their freedom."""
        fit, known = self.regressions[block], self._own(block, self.known) > 0
        rows = design @ fit.T
        variance = (rows**2).sum(axis=1, keepdims=True) * self._dispersion(block)
        freedom = np.array([fit.freedom or np.nan])
        if self.robust and fit.Q.size:
            # All rows share the adjustments of the whole design, so that each costs little.
            whole, each = fit.sandwich(fit.Q.T[None]), fit.sandwich(fit.Q.T[:, None])
            freedom, seen = np.median(each.freedom, keepdims=True), np.empty_like(variance)
            for k, residuals in enumerate(fit.residuals.T):
                sums = fit.clusters.sums(whole.weights[0], residuals[:, None])[..., 0]
                seen[:, k] = (rows @ (sums @ sums.T) * rows).sum(axis=1)
            variance = whole._replace(freedom=freedom).adjust(seen, variance, known)
        found = np.array([rows @ (fit.Q.T @ fit.Y), np.sqrt(variance), freedom + 0 * variance])
        found[:, (np.abs(design * fit.scale @ fit.aliases) > 1e-6).any(axis=1)] = np.nan
        return found

    def test(
        self, weights: Sequence[np.ndarray], directions: tuple[np.ndarray, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Test terms of one width, given the weights behind their coefficients in each block.

        Returns each term's statistic, df and p-value; and what `variance` gives for weights that
        are orthonormal within each term.
        """
        roots = [power(np.einsum("tan,tbn->tab", own, own), -0.5) for own in weights]
        units = [np.einsum("tab,tbn->tan", root, own) for root, own in zip(roots, weights)]
        effects = np.concatenate([times(u, fit.Y) for u, fit in zip(units, self.regressions)], 2)
        width = np.rint(np.max([np.einsum("tan,tan->t", u, u) for u in units], axis=0)).clip(1)
        variances, sandwiches = zip(*(self.variance(*each) for each in enumerate(units)))
        variance, freedom = found = np.concatenate(variances, axis=2)

        tests, df = self._joint(effects, width, sandwiches, *directions)
        squares, q = (effects**2).sum(axis=1), effects.shape[2]
        single = np.divide(squares, variance, out=np.zeros_like(squares), where=variance > 0)
        best = np.arange(len(single)), single.argmax(axis=1)
        pvalue = _best_of(f_tail(single[best], df, freedom[best]), q)
        every = np.array([*tests * (q > 1), (single[best], df, pvalue)])
        every[:, 2] = _best_of(every[:, 2], 1 / np.array(_SHARES[len(every) - 1])[:, None])
        table = every[every[:, 2].argmin(axis=0), :, best[0]]
        table[~(variance > 0).any(axis=1)] = np.nan
        return table, found

    def _joint(
        self,
        effects: np.ndarray,
        width: np.ndarray,
        sandwiches: Sequence[Sandwich],
        axes: np.ndarray,
        count: int,
    ) -> tuple[list[_Test], np.ndarray]:
        """Tests along the first `count` axes and along all; and the terms' df for one response.

        Each is Hotelling's test. The sandwich rescales it, and lowers its degrees of freedom as
        Box's rule says, so that no noisy covariance has to be inverted.
        """
        left: float = self._left
        residuals = np.hstack([fit.residuals for fit in self.regressions])
        axes = _whiten(axes[:, : max(self._left // 2, 1)], residuals, left)
        noise, tests, df, d = np.zeros(len(width)), [], width, 1
        if self.robust:
            left = max(left / self.regressions[0].clusters.dependence(residuals @ axes), 1)
            products = self._products([each.weights for each in sandwiches], axes)
            freedom = 1 / np.mean([1 / each.freedom for each in sandwiches], axis=0)
            blur = np.mean([each.blur for each in sandwiches], axis=0)
            typical = Sandwich(products, freedom, blur)
            noise = np.maximum(1 / freedom - 1 / left, 0.0)
        for d in sorted({min(count, axes.shape[1]), axes.shape[1]} - {0}):
            squares = (times(effects, axes[:, :d]) ** 2).sum(axis=(1, 2))
            trace = df = width * d
            if self.robust:
                seen, df = _box(products[:, :, :d, :, :d], df, noise + (1 - 1 / width) / left)
                trace = typical.adjust(seen[:, None], trace[:, None], False)[:, 0]
                trace = np.maximum(trace, width * np.sum(self.known @ axes[:, :d] ** 2))
            rest = np.maximum(left - self.added * width - d + 1, 1)
            share = self.added * squares / (self._left * np.minimum(width, d))
            statistic = squares / trace * rest / left / np.maximum(1 - share, 1e-12)
            lower = 1 / (1 / rest + noise / np.maximum(df / width, 1))
            tests.append((statistic, df, f_tail(statistic, df, lower)))
        return tests, np.clip(df / d, 1, width)

    def _products(self, weights: list[np.ndarray], axes: np.ndarray) -> np.ndarray:
        """The sandwich covariance of the effects along the axes: terms × m × d × m × d."""
        (terms, m, _), d, first = weights[0].shape, axes.shape[1], self.regressions[0]
        if len(weights) == 1 and m == 1 and first.clusters.single:  # one product for all terms
            along, squares = first.residuals @ axes, weights[0][:, 0] ** 2
            products, along = np.empty((terms, d, d)), along.T.copy()
            for a in range(d):
                products[:, a, a:] = products[:, a:, a] = squares @ (along[a:] * along[a]).T
            return products.reshape(terms, 1, d, 1, d)
        sums = [
            fit.clusters.sums(own, fit.residuals).transpose(3, 0, 1, 2)
            for fit, own in zip(self.regressions, weights)
        ]
        along = np.tensordot(axes.T, np.concatenate(sums), 1).transpose(1, 2, 0, 3)
        along = along.reshape(terms, m * d, first.clusters.count)
        return (along @ along.swapaxes(1, 2)).reshape(terms, m, d, m, d)


def _whiten(axes: np.ndarray, residuals: np.ndarray, freedom: float) -> np.ndarray:
    """The same nested spans, as directions with uncorrelated residuals of unit variance."""
    along = residuals @ axes
    covariance = along.T @ along / freedom
    covariance += (1e-12 * covariance.trace() + 1e-100) * np.eye(len(covariance))
    return linalg.solve_triangular(np.linalg.cholesky(covariance), axes.T, lower=True).T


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
