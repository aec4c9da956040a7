"""Whether a term affects any response. "Many responses" in docs/derivation.md derives the tests.

Each test is made with the error model's variance and with the jackknife's, and the larger p-value
counts.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.inference import screening
from penrrr.inference.algebra import TINY, divide_or_zero, transpose
from penrrr.inference.effects import TermEffects, Variance
from penrrr.inference.jackknife import least_variance_share, unbiased_variance

#: Stands in for infinite degrees of freedom, in functions that need a finite number.
LARGEST_DF = 1e9

# The shares of alpha for the tests along the shared directions, along all, and on one response.
_THREE_TESTS = np.array([[0.5], [0.25], [0.25]])
_TWO_TESTS = np.array([[0.0], [0.5], [0.5]])

# These are added to a covariance's diagonal, so that it has a Cholesky decomposition.
_RELATIVE_JITTER = 1e-12
_ABSOLUTE_JITTER = 1e-100


class FTest(NamedTuple):
    """A test of some terms. Each array has a number for each term."""

    statistic: np.ndarray
    df: np.ndarray  # the numerator's
    pvalue: np.ndarray

    @classmethod
    def of(cls, statistic: np.ndarray, df: np.ndarray, df_denominator: np.ndarray) -> "FTest":
        return cls(statistic, df, f_tail(statistic, df, df_denominator))


class Directions(NamedTuple):
    """Combinations of the responses, led for each term by those that other strong terms explain."""

    axes: np.ndarray  # d × q: Y's leading principal components
    on_axes: np.ndarray  # terms × d × d: each row is a direction, as a combination of the axes
    n_shared: np.ndarray  # for each term, how many of its directions those other terms explain


def term_test(effects: TermEffects, directions: Directions) -> FTest:
    """The best of three tests: along the shared directions, along all, and on one response.

    It is NaN for a term that the data cannot tell from the others.
    """
    q = len(effects.model.regression.Y)
    if screening.can_screen(effects):
        # The joint tests see only the axes, and the other test only the best response.
        along_axes = screening.on_responses(effects, directions.axes @ effects.model.regression.Y)
        joint = _JointTest(along_axes, directions._replace(axes=np.eye(len(directions.axes))))
        effects = screening.on_contenders(effects)
    else:
        joint = _JointTest(effects, directions)
    n_shared = directions.n_shared
    n_all = np.full(len(n_shared), joint.d)
    df_per_direction = np.clip(joint.box_df(n_all) / joint.d, 1, joint.rank)
    test = _best_response_test(effects, joint.rank, df_per_direction)
    test = test._replace(pvalue=sidak(test.pvalue, q))
    if q > 1:
        along_shared = joint.test(n_shared.clip(1, joint.d))
        test = best_of_three([along_shared, joint.test(n_all), test], n_shared, joint.d)

    is_estimable = effects.terms.to_coefficients.any(axis=(0, 2, 3))
    has_variance = (effects.dispersion > 0).any(axis=(0, 2))
    return FTest(*(np.where(is_estimable & has_variance, field, np.nan) for field in test))


def best_of_three(tests: list[FTest], n_shared: np.ndarray, d: int) -> FTest:
    """The best of the tests along `n_shared` directions, along all d, and on one response."""
    are_distinct = (n_shared > 0) & (n_shared < d)
    return best_test(tests, np.where(are_distinct, _THREE_TESTS, _TWO_TESTS))


def _best_response_test(effects: TermEffects, rank: np.ndarray, box_df: np.ndarray) -> FTest:
    """Each term's F test on the response where it is clearest.

    The numerator has `rank` degrees of freedom under the error model, and `box_df` under the
    jackknife.
    """
    ratios = effects.least_f_ratios  # q × terms
    clearest = ratios.argmax(axis=0), np.arange(ratios.shape[1])

    def test_against(variance: Variance, df: np.ndarray) -> FTest:
        df_denominator = np.broadcast_to(variance.df[..., 0], ratios.shape)[clearest]
        return FTest.of(effects.f_ratios(variance)[clearest], df, df_denominator)

    by_model, by_jackknife = effects.variances
    if by_jackknife is None:
        return test_against(by_model, rank)
    return _more_cautious(test_against(by_model, rank), test_against(by_jackknife, box_df))


class _JointTest:
    """Hotelling's test along the first `count` of each term's d directions.

    The directions are whitened by the residuals, and the squared effects summed. The jackknife
    rescales that sum, and lowers its degrees of freedom as Box's rule says, so that no noisy
    covariance has to be inverted. Unless a shape is given, an array has a number for each term.
    """

    def __init__(self, effects: TermEffects, directions: Directions) -> None:
        self.effects = effects
        self.axes = directions.axes
        self.rank = effects.jackknife.rank.max(axis=0)[:, 0]
        self.df_resid = effects.df_resid.min(axis=0)[:, 0]
        most_directions = max(int(self.df_resid.min()) // 2, 1)
        self.d = min(directions.on_axes.shape[1], most_directions)

        is_lacking = effects.underdispersion.any(axis=(1, 2))
        by_response = effects.underdispersion[is_lacking].transpose(1, 2, 0)  # terms × 1 × any
        lacking_axes = self.axes[:, is_lacking]
        #: terms × d × d, on the axes: the covariance that the residuals lack of their family's.
        self.underdispersion = (lacking_axes * by_response) @ lacking_axes.T
        of_residuals = effects.residuals.products_along(self.axes) / self.df_resid[:, None, None]
        on_axes = directions.on_axes[:, : self.d]
        covariance = on_axes @ (of_residuals + self.underdispersion) @ transpose(on_axes)
        #: terms × directions × axes: turns effects along the axes into whitened directions.
        self.whitener = inverse_cholesky(covariance) @ on_axes

        classical = (effects.mean_squares + effects.underdispersion) * effects.jackknife.rank
        ratios = divide_or_zero(effects.variances.model.value, classical)
        #: The error model's variance over the classical one.
        self.design_effect = np.maximum(ratios.mean(axis=(0, 2)), TINY)
        if effects.control is not None:
            of_responses, of_directions = effects.control
            self.design_effect *= max(of_directions / of_responses.mean(), 1.0)

    def test(self, count: np.ndarray) -> FTest:
        df = self.rank * count
        squares = self._whitened_squares(self.effects.values, count)
        expected = self.design_effect * df
        df_denominator = self.df_resid - count + 1
        statistic = squares / expected * df_denominator / self.df_resid
        by_model = FTest.of(statistic, df, df_denominator)
        if not self.effects.model.robust:
            return by_model
        return _more_cautious(by_model, self._jackknife_test(squares, expected, count))

    def _jackknife_test(
        self, squares: np.ndarray, expected: np.ndarray, count: np.ndarray
    ) -> FTest:
        """Test the sum of `squares`, whose mean under the error model is `expected`.

        With C the jackknife's covariance of the whitened effects, the statistic is

            F = squares / tr C × df_left / whitener_df.

        The first ratio and its `box_df` degrees of freedom are Box's approximation to a sum of
        squares. The second is Hotelling's allowance for a whitener fitted to the same residuals.

        Three steps are rules of thumb, with no derivation: the floor under tr C, the larger
        `df_used` for noisier rows, and the denominator's degrees of freedom. There the relative
        variances of the whitener and of tr C are added, each being 2 over its degrees of freedom.
        `benchmarks/calibration.py` checks the level that results.
        """
        effects = self.effects
        family_variance = effects.model.family_variance[:, None]
        least_share = least_variance_share(self._jackknife_df, family_variance).mean(axis=0)
        unbiased = unbiased_variance(self._trace(count), self._bias, self.rank * count)
        trace = np.maximum(unbiased, least_share * expected)

        # The whitener was fitted to the residuals, and more closely to those of noisier rows.
        df_used = count * np.maximum(trace / expected, 1)
        df_left = np.maximum(self._whitener_df - df_used + 1, 1)

        one_cluster_part = effects.unwhitened_jackknife.one_cluster_part(effects.values)
        trace += self._whitened_squares(one_cluster_part, count)
        statistic = squares / trace * df_left / self._whitener_df

        # Pooling directions steadies the trace, but few rows cannot show that many are alike.
        box_df = self.box_df(count)
        n_pooled = np.clip(box_df / self.rank, 1, self._jackknife_df)
        df_denominator = 1 / (1 / df_left + self._jackknife_noise / n_pooled)
        return FTest.of(statistic, box_df, df_denominator)

    def box_df(self, count: np.ndarray) -> np.ndarray:
        """Box's (tr C)² / tr C², without the unevenness that estimating the covariance C adds."""
        full_df = self.rank * count
        if not self.effects.model.robust:
            return full_df
        used = self._first_directions(count)
        trace_of_square = np.einsum("tabde,td,te->t", self._covariance**2, used, used)
        observed = divide_or_zero(trace_of_square, self._trace(count) ** 2)
        # For a Wishart matrix of 1 / c degrees of freedom, a true unevenness u = tr C² / (tr C)²
        # shows as about (u + c + uc) / (1 + 2uc), which is solved here for u. With fewer than two
        # degrees of freedom, every sample is as uneven as can be.
        c = np.minimum(self._jackknife_noise + (1 - 1 / self.rank) / self._whitener_df, 0.5)
        unevenness = (observed - c) / (1 + c - 2 * c * observed)
        return 1 / np.clip(unevenness, 1 / full_df, 1.0)

    def _first_directions(self, count: np.ndarray) -> np.ndarray:
        """terms × d: whether each direction is among the term's first `count`."""
        return np.arange(self.d) < count[:, None]

    def _whitened_squares(self, values: np.ndarray, count: np.ndarray) -> np.ndarray:
        """The sum of squares of q × terms × m effects, along the first whitened directions."""
        along_axes = np.tensordot(self.axes, values, 1).swapaxes(0, 1)
        whitened = self.whitener @ along_axes
        return np.einsum("tdm,td->t", whitened**2, self._first_directions(count))

    @cached_property
    def _covariance(self) -> np.ndarray:
        """The jackknife's covariance C of the whitened effects: terms × m × m × d × d."""
        products = self.effects.jackknife.sum_of_products(self.effects.residuals, self.axes)
        lacking = self.underdispersion * (self.design_effect * (1 + self._bias))[:, None, None]
        diagonal = np.arange(products.shape[1])
        products[:, diagonal, diagonal] += lacking[:, None]
        whitener = self.whitener[:, None, None]
        return whitener @ products @ transpose(whitener)

    def _trace(self, count: np.ndarray) -> np.ndarray:
        return np.einsum("tmmdd,td->t", self._covariance, self._first_directions(count))

    @cached_property
    def _bias(self) -> np.ndarray:
        """The jackknife's bias, averaged over the responses."""
        return self.effects.jackknife.bias.mean(axis=(0, 2))

    @cached_property
    def _jackknife_df(self) -> np.ndarray:
        """The jackknife's degrees of freedom, as their harmonic mean over the responses."""
        variance = self.effects.variances.jackknife
        assert variance is not None
        return 1 / np.mean(1 / variance.df, axis=(0, 2))

    @cached_property
    def _whitener_df(self) -> np.ndarray:
        """The effective degrees of freedom of the residuals that gave the whitener."""
        return np.maximum(self.df_resid * self.effects.model.errors.effective_share, 1)

    @cached_property
    def _jackknife_noise(self) -> np.ndarray:
        """Half the relative variance of the jackknife's variance, once it has been whitened."""
        return np.maximum(1 / self._jackknife_df - 1 / self._whitener_df, 0.0)


def inverse_cholesky(covariance: np.ndarray) -> np.ndarray:
    """A whitener for each covariance, whose first k rows involve only the first k variables."""
    trace = np.einsum("...dd->...", covariance)[..., None, None]
    jitter = _RELATIVE_JITTER * trace + _ABSOLUTE_JITTER
    cholesky = np.linalg.cholesky(covariance + jitter * np.eye(covariance.shape[-1]))
    return np.linalg.inv(cholesky)


def _choose(tests: list[FTest], chosen: np.ndarray) -> FTest:
    """For each term, the test that has this position in the list."""
    return FTest(
        statistic=np.choose(chosen, [test.statistic for test in tests]),
        df=np.choose(chosen, [test.df for test in tests]),
        pvalue=np.choose(chosen, [test.pvalue for test in tests]),
    )


def _more_cautious(one: FTest, other: FTest) -> FTest:
    """For each term, the test with the larger p-value."""
    return _choose([one, other], np.argmax([one.pvalue, other.pvalue], axis=0))


def best_test(tests: list[FTest], shares: np.ndarray) -> FTest:
    """Each term's best test, where each test has its share of alpha: tests × (terms, or 1)."""
    pvalues = np.array([test.pvalue for test in tests])
    adjusted = sidak(pvalues, divide_or_zero(np.ones(1), shares))
    adjusted = np.where(shares > 0, adjusted, np.inf)
    return _choose(tests, adjusted.argmin(axis=0))._replace(pvalue=adjusted.min(axis=0))


def f_tail(statistic: np.ndarray, df: np.ndarray | float, df_denominator: np.ndarray) -> np.ndarray:
    """The F distribution's upper tail. For an infinite `df_denominator` it is a scaled χ²'s."""
    if np.isfinite(df_denominator).all():
        return special.fdtrc(df, df_denominator, statistic)
    by_f = special.fdtrc(df, np.minimum(df_denominator, LARGEST_DF), statistic)
    by_chi_square = special.chdtrc(df, df * statistic)
    return np.where(np.isinf(df_denominator), by_chi_square, by_f)


def sidak(pvalues: np.ndarray, count: np.ndarray | float) -> np.ndarray:
    """Šidák's 1 − (1 − p)^count, which allows for taking the least of so many p-values."""
    return -special.expm1(special.xlog1py(count, -pvalues))
