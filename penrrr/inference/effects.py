"""The effects of some terms in one regression, with the two estimates of their variance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penrrr.core.scaling import ROUNDING, ROW_ROUNDING
from penrrr.inference.algebra import TINY, divide_or_zero, weighted_sums
from penrrr.inference.error_model import ErrorModel
from penrrr.inference.jackknife import Jackknife, least_variance_share, unbiased_variance
from penrrr.inference.regression import AdjustedTerms, Regression
from penrrr.inference.residuals import TermResiduals


class Variance(NamedTuple):
    """Estimated variances, and their degrees of freedom."""

    value: np.ndarray
    df: np.ndarray

    def times(self, multiplier: np.ndarray) -> "Variance":
        return Variance(self.value * multiplier, self.df)


class Variances(NamedTuple):
    """The two estimates of the same variances: V_m and V_j in the derivation."""

    model: Variance
    jackknife: Variance | None  # None under cov_type="nonrobust"


class GenomicControl(NamedTuple):
    """By how much the typical term's effects vary more than they should. Each is at least 1."""

    of_responses: np.ndarray  # q
    of_directions: float  # along those of the joint tests


@dataclass(frozen=True)
class VarianceModel:
    """A regression, with all that is assumed of its errors. Each array has q entries."""

    regression: Regression
    errors: ErrorModel
    robust: bool  # whether the jackknife is used
    family_variance: np.ndarray  # the errors' variance if the family holds; 0 if it states none
    is_fixed: np.ndarray  # whether the variance is taken to be no more than that
    uses_z_test: np.ndarray  # whether the classical test is a z test, and not a t test

    @cached_property
    def _rounding(self) -> np.ndarray:
        """The variance below which residuals, and effects, are rounding error."""
        return ROW_ROUNDING * self.regression.y_squares / self.regression.Y.shape[1]

    @cached_property
    def responses_are_alike(self) -> bool:
        """Whether every response, and any combination of them, has its variances found alike.

        They are then Gaussian, on the same independent rows, and no term can fit one to rounding.
        """
        regression = self.regression
        if len(regression.Q) > 1 or not self.errors.is_iid or self.uses_z_test.any():
            return False
        least_mean_squares = ROUNDING * regression.residual_squares / regression.Y.shape[1]
        return bool((least_mean_squares > self._rounding).all())

    def dispersion(self, estimate: np.ndarray) -> np.ndarray:
        """The errors' variance σ², given the q × terms × 1 estimate from the residuals."""
        least = np.maximum(self.family_variance, self._rounding)[:, None, None]
        return np.where(self.is_fixed[:, None, None], least, np.maximum(estimate, least))


@dataclass(frozen=True)
class TermEffects:
    """What one regression says of some terms of m columns each."""

    model: VarianceModel
    terms: AdjustedTerms
    jackknife: Jackknife
    #: The jackknife on the rows before they were whitened against a background, since only that
    #: shows how few rows decide a term. Without a background it is `jackknife` itself.
    unwhitened_jackknife: Jackknife
    #: It multiplies the error model's variance. Only an X that is read in blocks has one.
    control: GenomicControl | None = None

    def with_responses(self, Y: np.ndarray) -> "TermEffects":
        """The effects on other responses, q × n, in the same design."""
        regression = self.model.regression.with_responses(Y)
        return replace(self, model=replace(self.model, regression=regression))

    @cached_property
    def values(self) -> np.ndarray:
        """The effects S = z·y, as q × terms × m."""
        regression = self.model.regression
        # From the residuals, rounding cannot make an added term explain more than they hold.
        Y = regression.residuals if self.terms.added else regression.Y
        return weighted_sums(self.terms.z, Y[:, None])

    @cached_property
    def residuals(self) -> TermResiduals:
        return TermResiduals(self.model.regression.residuals, self.terms, self.values)

    @cached_property
    def df_resid(self) -> np.ndarray:
        """The residuals' degrees of freedom, b × terms × 1."""
        rank = self.jackknife.rank
        df_added = rank if self.terms.added else np.zeros_like(rank)
        return np.maximum(self.model.regression.df_resid[:, None, None] - df_added, 1)

    @cached_property
    def mean_squares(self) -> np.ndarray:
        """The residuals' mean squares, q × terms × 1."""
        return self.residuals.sum_of_squares / self.df_resid

    @cached_property
    def _estimated_dispersion(self) -> np.ndarray:
        """The error model's σ², as the residuals alone show it."""
        sd = self.model.errors.sd
        if sd is None:
            return self.mean_squares
        precisions = np.broadcast_to(sd**-2, (*self.terms.rank.shape, len(sd)))
        return self.residuals.weighted_squares(precisions) / self.df_resid

    @cached_property
    def dispersion(self) -> np.ndarray:
        """The σ² that is used, which is at least the family's own. q × terms × 1."""
        return self.model.dispersion(self._estimated_dispersion)

    @cached_property
    def underdispersion(self) -> np.ndarray:
        """What the residuals lack of that σ², as they do in a run of zeros or near separation."""
        return np.maximum(self.dispersion - self._estimated_dispersion, 0.0)

    @cached_property
    def variances(self) -> Variances:
        """The variances of each term's effects, summed over its m columns: q × terms × 1."""
        return self._variances(self.jackknife, self.unwhitened_jackknife)

    def f_ratios(self, variance: Variance) -> np.ndarray:
        """q × terms: each term's F on each response, against one of its `variances`."""
        return divide_or_zero((self.values**2).sum(axis=2), variance.value[..., 0])

    @cached_property
    def least_f_ratios(self) -> np.ndarray:
        """The `f_ratios` against the larger variance."""
        by_model, by_jackknife = self.variances
        if by_jackknife is None:
            return self.f_ratios(by_model)
        return np.minimum(self.f_ratios(by_model), self.f_ratios(by_jackknife))

    def _variances(self, jackknife: Jackknife, unwhitened: Jackknife) -> Variances:
        by_model = self.dispersion * jackknife.model_variance
        if self.control is not None:
            by_model = by_model * self.control.of_responses[:, None, None]
        if not self.model.robust:
            classical_df = np.where(self.model.uses_z_test[:, None, None], np.inf, self.df_resid)
            return Variances(Variance(by_model, classical_df), None)

        df = np.minimum(np.minimum(self.df_resid, jackknife.df), unwhitened.df)
        classical = self.mean_squares * jackknife.rank
        squares = jackknife.sum_of_squares(self.residuals)
        unbiased = unbiased_variance(squares, jackknife.bias, classical)
        least = by_model * least_variance_share(df, self.model.family_variance[:, None, None])
        by_jackknife = np.maximum(unbiased, least)
        by_jackknife += jackknife.pool(unwhitened.one_cluster_part(self.values) ** 2)
        return Variances(Variance(by_model, self.df_resid), Variance(by_jackknife, df))

    def _variances_along(self, directions: np.ndarray) -> Variances:
        """The variances of each of these unit combinations of the effects, b × terms × any × m."""
        jackknife = self.jackknife.along(directions)
        if self.unwhitened_jackknife is self.jackknife:
            return self._variances(jackknife, jackknife)
        return self._variances(jackknife, self.unwhitened_jackknife.along(directions))

    def combinations(self, L: np.ndarray) -> tuple[np.ndarray, Variances]:
        """The estimates of L·β for each term's coefficients β, and their variances.

        L is any × m, and the answers are q × terms × any.
        """
        on_effects = L @ self.terms.to_coefficients
        estimates = (on_effects @ self.values[..., None])[..., 0]
        norms = np.linalg.norm(on_effects, axis=3)
        if L.shape == (1, 1):  # the term is its one coefficient, so its variances serve
            by_model, by_jackknife = self.variances
        else:
            by_model, by_jackknife = self._variances_along(on_effects / (norms[..., None] + TINY))
        if by_jackknife is not None:
            by_jackknife = by_jackknife.times(norms**2)
        return estimates, Variances(by_model.times(norms**2), by_jackknife)
