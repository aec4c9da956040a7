"""The effects of some terms in one regression, and the two variances that judge them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penrrr.core.scaling import ROW_ROUNDING
from penrrr.inference.error_model import ErrorModel
from penrrr.inference.jackknife import Jackknife
from penrrr.inference.regression import Adjusted, Regression, dot
from penrrr.inference.residuals import Residuals

_PRIOR_CLUSTERS = 4.0  # a jackknife is at least the share that so many more would contribute


class Variance(NamedTuple):
    value: np.ndarray
    freedom: np.ndarray


@dataclass(frozen=True)
class Setting:
    """What the tests of all the terms in one regression have in common."""

    fit: Regression
    errors: ErrorModel
    robust: bool  # whether the jackknife is used
    known: np.ndarray  # each response's variance if its family holds; 0 if it has none of its own
    fixed: np.ndarray  # responses whose variance is taken to be no more than that
    normal: np.ndarray  # responses whose classical test is a z test and not a t test

    @cached_property
    def _rounding(self) -> np.ndarray:
        """The variance below which residuals, and effects, are rounding error."""
        return ROW_ROUNDING * np.einsum("qn,qn->q", self.fit.Y, self.fit.Y) / self.fit.Y.shape[1]

    def dispersion(self, estimate: np.ndarray) -> np.ndarray:
        """The variance of the errors, given the q × terms × 1 that the residuals show."""
        known = np.maximum(self.known, self._rounding)[:, None, None]
        return np.where(self.fixed[:, None, None], known, np.maximum(estimate, known))


@dataclass(frozen=True)
class Evidence:
    """What a regression says of some terms of one width.

    The first of the `jackknives` is the regression's own. Where a background has mixed the rows,
    there is a second for the rows as they were, since only that shows how few decide a term.
    """

    setting: Setting
    terms: Adjusted
    jackknives: tuple[Jackknife, ...]

    @property
    def jackknife(self) -> Jackknife:
        return self.jackknives[0]

    def of(self, Y: np.ndarray) -> "Evidence":
        """For other responses on the same design."""
        return replace(self, setting=replace(self.setting, fit=self.setting.fit.of(Y)))

    @cached_property
    def effects(self) -> np.ndarray:
        """q × terms × m."""
        fit = self.setting.fit
        # From the residuals, rounding cannot make an added term explain more than they hold.
        return dot(self.terms.z, (fit.residuals if self.terms.added else fit.Y)[:, None])

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals(self.setting.fit.residuals, self.terms, self.effects)

    @cached_property
    def left(self) -> np.ndarray:
        """The degrees of freedom of those residuals, b × terms × 1."""
        freedom = self.setting.fit.freedom[:, None, None]
        taken = self.jackknife.width if self.terms.added else np.zeros_like(self.jackknife.width)
        return np.maximum(freedom - taken, 1)

    @cached_property
    def mean_squares(self) -> np.ndarray:
        """Of those residuals, q × terms × 1."""
        return self.residuals.sum_of_squares / self.left

    @cached_property
    def _seen(self) -> np.ndarray:
        """The errors' variance under the error model, as the residuals show it."""
        sd = self.setting.errors.sd
        if sd is None:
            return self.mean_squares
        weights = np.broadcast_to(sd**-2, (*self.terms.width.shape, len(sd)))
        return self.residuals.squares(weights) / self.left

    @cached_property
    def dispersion(self) -> np.ndarray:
        """That variance, or the family's if it is more. q × terms × 1."""
        return self.setting.dispersion(self._seen)

    @cached_property
    def shortfall(self) -> np.ndarray:
        """What the residuals lack of it, as they do in a run of zeros or near separation."""
        return np.maximum(self.dispersion - self._seen, 0.0)

    @cached_property
    def variances(self) -> list[Variance]:
        """Of each term's effects together: the error model's, then any jackknife's."""
        return self._variances(self.jackknives)

    def _variances(self, jackknives: tuple[Jackknife, ...]) -> list[Variance]:
        own = jackknives[0]
        model = self.dispersion * own.model_variance
        if not self.setting.robust:
            normal = self.setting.normal[:, None, None]
            return [Variance(model, np.where(normal, np.inf, self.left))]
        freedom = self.left
        for each in jackknives:
            freedom = np.minimum(freedom, each.freedom)
        classical = self.mean_squares * own.width
        value = unbiased(own.squares(self.residuals), own.overshoot, classical)
        value = np.maximum(value, model * least_share(freedom, self.setting.known[:, None, None]))
        value += own.pool(jackknives[-1].lost(self.effects) ** 2)
        return [Variance(model, self.left), Variance(value, freedom)]

    def combinations(self, weights: np.ndarray) -> tuple[np.ndarray, list[Variance]]:
        """Estimates and variances of any × m combinations of each term's coefficients."""
        on_effects = weights @ self.terms.to_coefficients
        sizes = np.linalg.norm(on_effects, axis=3)
        if weights.shape == (1, 1):  # the term is its one coefficient
            variances = self.variances
        else:
            units = on_effects / (sizes[..., None] + 1e-300)
            variances = self._variances(tuple(each.along(units) for each in self.jackknives))
        estimates = (on_effects @ self.effects[..., None])[..., 0]
        return estimates, [Variance(value * sizes**2, freedom) for value, freedom in variances]


def unbiased(squares: np.ndarray, overshoot: np.ndarray, classical: np.ndarray) -> np.ndarray:
    """The jackknife's variance, from its sum of squares.

    Its overshoot is the other rows' errors. That is taken off as a share where the term's rows are
    no noisier than those, and as an amount where they are.
    """
    return np.maximum(squares / (1 + overshoot), squares - overshoot * classical)


def least_share(freedom: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Of the error model's variance, below which the jackknife's is not believed.

    A few rows with equal values give a jackknife of zero. Among counts and classes, many can.
    """
    return np.where(known > 0, 1.0, _PRIOR_CLUSTERS / (_PRIOR_CLUSTERS + freedom))
