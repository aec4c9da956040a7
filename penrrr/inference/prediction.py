"""Intervals for new responses, from held-out residuals, and for their means."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from penrrr.core.data import TEST, TRAIN, Data
from penrrr.core.families import Likelihood
from penrrr.inference import cell_likelihood
from penrrr.inference.calibration import Calibration, proportion_variance, quantile_at
from penrrr.inference.clusters import Clusters
from penrrr.inference.coefficients import check_alpha, critical_value
from penrrr.inference.means import MeanEstimates
from penrrr.tuning import Outcome
from penrrr.tuning.folds import mixes_clusters, random_folds
from penrrr.tuning.nested import held_out_predictor
from penrrr.tuning.retuning import retune

_DEFAULT_FOLDS = 10  # where the fit's own folds do not serve
_MOST_FOLDS = 20  # with more, fitting each again would take too long

# These keep the parameters of a beta distribution positive.
_LEAST_CONCENTRATION = 1e-9
_MEAN_MARGIN = 1e-12


def held_out(data: Data, outcome: Outcome) -> np.ndarray:
    """n × q: each row's linear predictor, with its offset, from the chosen model without it."""
    plan = replace(outcome.plan, given=outcome.fit.candidate)
    folds = outcome.folds
    if folds is None or folds.n_splits > _MOST_FOLDS or mixes_clusters(folds, data):
        n_folds = min(_DEFAULT_FOLDS, Clusters.to_resample(data).count)
        folds = random_folds(data, n_folds, seed=0)
    eta = np.full(data.Y.shape, np.nan)
    for split in range(folds.n_splits):
        test = folds.rows(split, TEST)
        if not np.isnan(eta[test, 0]).any():  # repeated folds hold a row out more than once
            continue
        train = folds.rows(split, TRAIN)
        eta[test] = held_out_predictor(data, retune(data, None, plan, train), train, test)
    return eta


@dataclass(frozen=True, repr=False, eq=False)
class Prediction:
    """Predictions with their uncertainty, as `Results.get_prediction` returns them."""

    linear: pd.DataFrame  # the linear predictor, n × q as the arrays below are
    likelihood: Likelihood
    spread: np.ndarray  # each cell's `relative_sd`, by which the residuals were divided
    calibration: Calibration
    weights: np.ndarray  # NaN where they are unknown or do not apply
    trials: np.ndarray  # NaN where they are unknown or do not apply
    corrected: MeanEstimates | None  # None where the means have no intervals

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
        mean = self.predicted_mean.to_numpy()
        quantities = {"mean": mean}
        if self.corrected is not None:
            eta, se, df = self.corrected
            half_width = se * critical_value(alpha, df)
            one_end = cell_likelihood.mean(self.likelihood, eta - half_width)
            other_end = cell_likelihood.mean(self.likelihood, eta + half_width)
            # The fit is shrunk and the interval is not, so it may need stretching to hold the fit.
            quantities["mean_ci_lower"] = np.min([mean, one_end, other_end], axis=0)
            quantities["mean_ci_upper"] = np.max([mean, one_end, other_end], axis=0)
        quantities["obs_ci_lower"], quantities["obs_ci_upper"] = self._response_bounds(mean, alpha)

        columns = pd.MultiIndex.from_product(
            [self.linear.columns.to_flat_index(), quantities], names=["response", "quantity"]
        )
        values = np.stack(list(quantities.values()), axis=2).reshape(len(mean), len(columns))
        return pd.DataFrame(values, self.linear.index, columns)

    def _response_bounds(self, mean: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper bound of each new response."""
        scaled = self.calibration.scaled
        floor = self.calibration.floor
        quantile = quantile_at(self.calibration.quantiles, alpha)
        if scaled is not None and floor is not None:
            for_own_weight = quantile_at(scaled, alpha) * np.sqrt(floor + 1 / self.weights)
            quantile = np.where(np.isnan(self.weights), quantile, for_own_weight)
        half_width = self.spread * quantile
        least_mean, greatest_mean = self.likelihood.limits
        lower = np.clip(mean - half_width, least_mean, greatest_mean)
        upper = np.clip(mean + half_width, least_mean, greatest_mean)

        if floor is not None:
            has_trials = ~np.isnan(self.trials)
            cell_floor = np.broadcast_to(floor, mean.shape)
            lower[has_trials], upper[has_trials] = _proportion_bounds(
                mean[has_trials], self.trials[has_trials], cell_floor[has_trials], alpha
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
