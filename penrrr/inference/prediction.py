"""Intervals for new responses, from held-out residuals, and for their means."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from penrrr.core.data import Data, Folds
from penrrr.core.families import Likelihood
from penrrr.inference import cell_likelihood
from penrrr.inference.algebra import blocks
from penrrr.inference.calibration import Calibration, proportion_variance, quantile_at
from penrrr.inference.clusters import Clusters
from penrrr.inference.coefficients import check_alpha, critical_value
from penrrr.inference.means import MeanEstimates
from penrrr.tuning.folds import mixes_clusters, random_folds

_DEFAULT_FOLDS = 10  # where the fit's own folds do not serve
_MOST_FOLDS = 20  # with more, fitting each again would take too long

# These keep the parameters of a beta distribution positive.
_LEAST_CONCENTRATION = 1e-9
_MEAN_MARGIN = 1e-12

_Bounds = tuple[np.ndarray, np.ndarray]  # the lower and the upper


def suits_intervals(folds: Folds, data: Data) -> bool:
    """Whether a fit's own folds should give the residuals for its intervals."""
    return folds.n_splits <= _MOST_FOLDS and not mixes_clusters(folds, data)


def default_folds(data: Data) -> Folds:
    """The folds that are held out where a fit's own do not serve."""
    return random_folds(data, min(_DEFAULT_FOLDS, Clusters.to_resample(data).count), seed=0)


@dataclass(frozen=True, repr=False, eq=False)
class Prediction:
    """Predictions with their uncertainty, as `Results.get_prediction` returns them."""

    linear: pd.DataFrame  # the linear predictor, n × q as the arrays below are
    likelihood: Likelihood
    spread: np.ndarray  # each cell's `relative_sd`, by which the residuals were divided
    calibration: Calibration
    weights: np.ndarray  # NaN where they are unknown or do not apply
    trials: np.ndarray  # NaN where they are unknown or do not apply
    estimate_means: Callable[[], MeanEstimates | None]  # which may never be needed

    @cached_property
    def corrected(self) -> MeanEstimates | None:
        """`infer`'s estimates of the rows' means; None where those have no intervals."""
        return self.estimate_means()

    @property
    def predicted_mean(self) -> pd.DataFrame:
        """What `predict` gives."""
        mean = cell_likelihood.mean(self.likelihood, self.linear.to_numpy())
        return pd.DataFrame(mean, self.linear.index, self.linear.columns)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The `mean` and intervals of level 1 − alpha, in columns named (response, quantity).

        `obs_ci_lower` and `obs_ci_upper` bound a new response. `mean_ci_lower` and `mean_ci_upper`
        bound its mean, and are there when `infer` can adjust for all the terms.
        """
        alpha = check_alpha(alpha)
        eta = self.linear.to_numpy()
        corrected = self.corrected
        quantities = ["mean", "obs_ci_lower", "obs_ci_upper"]
        if corrected is not None:
            quantities[1:1] = ["mean_ci_lower", "mean_ci_upper"]
            critical = critical_value(alpha, corrected.df)

        values = np.empty((*eta.shape, len(quantities)))
        for rows in blocks(*eta.shape):
            mean = cell_likelihood.mean(self.likelihood, eta[rows])
            parts = [mean]
            if corrected is not None:
                parts += self._mean_bounds(mean, corrected.eta[rows], corrected.se[rows] * critical)
            parts += self._response_bounds(mean, rows, alpha)
            np.stack(parts, axis=2, out=values[rows])

        columns = pd.MultiIndex.from_product(
            [self.linear.columns.to_flat_index(), quantities], names=["response", "quantity"]
        )
        values = values.reshape(len(eta), len(columns))
        return pd.DataFrame(values, self.linear.index, columns, copy=False)

    def _mean_bounds(self, mean: np.ndarray, eta: np.ndarray, half_width: np.ndarray) -> _Bounds:
        """The bounds of each mean, from an interval about a corrected linear predictor."""
        one_end = cell_likelihood.mean(self.likelihood, eta - half_width)
        other_end = cell_likelihood.mean(self.likelihood, eta + half_width)
        # The fit is shrunk and the interval is not, so it may need stretching to hold the fit.
        lower = np.minimum(np.minimum(one_end, other_end), mean)
        upper = np.maximum(np.maximum(one_end, other_end), mean)
        return lower, upper

    def _response_bounds(self, mean: np.ndarray, rows: slice, alpha: float) -> _Bounds:
        """The bounds of each new response in these rows."""
        weights = self.weights[rows]
        trials = self.trials[rows]
        scaled = self.calibration.scaled
        floor = self.calibration.floor
        quantile = quantile_at(self.calibration.quantiles, alpha)
        if scaled is not None and floor is not None:
            for_own_weight = quantile_at(scaled, alpha) * np.sqrt(floor + 1 / weights)
            quantile = np.where(np.isnan(weights), quantile, for_own_weight)
        half_width = self.spread[rows] * quantile
        least_mean, greatest_mean = self.likelihood.limits
        lower = np.clip(mean - half_width, least_mean, greatest_mean)
        upper = np.clip(mean + half_width, least_mean, greatest_mean)

        has_trials = ~np.isnan(trials)
        if floor is not None and has_trials.any():
            cell_floor = np.broadcast_to(floor, mean.shape)
            lower[has_trials], upper[has_trials] = _proportion_bounds(
                mean[has_trials], trials[has_trials], cell_floor[has_trials], alpha
            )
        return lower, upper

    def __repr__(self) -> str:
        rows, responses = self.linear.shape
        return f"<Prediction: {rows:,} rows, {responses:,} responses; see summary_frame()>"


def _proportion_bounds(
    mean: np.ndarray, trials: np.ndarray, floor: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of the beta distribution with each proportion's mean and variance.

    They are rounded to whole counts. Residuals of other numbers of trials would have the wrong
    shape: one trial gives 0 or 1.
    """
    concentration = np.maximum(1 / proportion_variance(floor, trials) - 1, _LEAST_CONCENTRATION)
    mu = np.clip(mean, _MEAN_MARGIN, 1 - _MEAN_MARGIN)
    probabilities = [[alpha / 2], [1 - alpha / 2]]
    quantiles = special.betaincinv(concentration * mu, concentration * (1 - mu), probabilities)
    lower, upper = np.round(quantiles * trials) / trials
    return np.minimum(lower, mean), np.maximum(upper, mean)
