"""Intervals for new responses, from held-out residuals, and for their means."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from penrrr.core.data import TEST, TRAIN, Data
from penrrr.core.families import Likelihood
from penrrr.inference import cells
from penrrr.inference.calibration import Calibration, at_level, proportion_variance
from penrrr.inference.coefficients import check_alpha, critical
from penrrr.inference.study import units
from penrrr.tuning import Outcome
from penrrr.tuning.folds import mixes_clusters, random_folds
from penrrr.tuning.retuning import retune

_FOLDS = 10  # where the fit had none, or had more than twice as many


def held_out(data: Data, outcome: Outcome) -> np.ndarray:
    """Each row's linear predictor, with its offset, from the chosen model fitted without it."""
    folds, plan = outcome.folds, replace(outcome.plan, given=outcome.fit.candidate)
    if folds is None or folds.n_splits > 2 * _FOLDS or mixes_clusters(folds, data):
        folds = random_folds(data, min(_FOLDS, units(data)[1]), 0)
    eta = np.full(data.Y.shape, np.nan)
    for split in range(folds.n_splits):
        rows = folds.rows(split, TEST)
        if np.isnan(eta[rows, 0]).any():
            train = folds.rows(split, TRAIN)
            fit = retune(data, None, plan, train)
            eta[rows] = cells.linear_predictor(data.filled_from(train), fit)[rows]
    return eta if data.offset is None else eta + data.offset


def _proportion_bounds(
    mean: np.ndarray, trials: np.ndarray, floor: np.ndarray, alpha: float
) -> np.ndarray:
    """Those of the beta distribution with the proportion's mean and variance, as whole counts.

    Residuals of other numbers of trials would have the wrong shape: one trial gives 0 or 1.
    """
    size = np.maximum(1 / proportion_variance(floor, trials) - 1, 1e-9)
    inside = np.clip(mean, 1e-12, 1 - 1e-12)
    ends = special.betaincinv(size * inside, size * (1 - inside), [[alpha / 2], [1 - alpha / 2]])
    lower, upper = np.round(ends * trials) / trials
    return np.array([np.minimum(lower, mean), np.maximum(upper, mean)])


@dataclass(frozen=True, repr=False, eq=False)
class Prediction:
    """Predictions with their uncertainty, as `Results.get_prediction` returns them."""

    linear: pd.DataFrame
    likelihood: Likelihood
    spread: np.ndarray
    calibration: Calibration
    weights: np.ndarray  # n × q, as are the trials; NaN where they are unknown or do not apply
    trials: np.ndarray
    corrected: np.ndarray | None  # as from `corrected_means`, with the offset

    @property
    def predicted_mean(self) -> pd.DataFrame:
        """What `predict` gives."""
        mean = cells.mean(self.likelihood, self.linear.to_numpy())
        return pd.DataFrame(mean, self.linear.index, self.linear.columns)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The `mean` and intervals of level 1 − alpha, in columns named (response, quantity).

        `obs_ci_lower` and `obs_ci_upper` bound a new response. `mean_ci_lower` and `mean_ci_upper`
        bound its mean, and are there when `infer` can adjust for all the terms.
        """
        alpha, mean = check_alpha(alpha), self.predicted_mean.to_numpy()
        values = {"mean": mean}
        if self.corrected is not None:
            centre, errors, freedom = self.corrected
            half = errors * critical(alpha, freedom)
            # The fit is shrunk and the interval is not, so it may need stretching to hold the fit.
            ends = [mean, *(cells.mean(self.likelihood, centre + side * half) for side in (-1, 1))]
            values |= {"mean_ci_lower": np.min(ends, 0), "mean_ci_upper": np.max(ends, 0)}
        values["obs_ci_lower"], values["obs_ci_upper"] = self._bounds(mean, alpha)
        columns = pd.MultiIndex.from_product(
            [self.linear.columns.to_flat_index(), values], names=["response", "quantity"]
        )
        table = np.stack(list(values.values()), axis=2).reshape(len(mean), len(columns))
        return pd.DataFrame(table, self.linear.index, columns)

    def _bounds(self, mean: np.ndarray, alpha: float) -> np.ndarray:
        """The lower and the upper bound of each new response."""
        found = self.calibration
        sizes = at_level(found.quantiles, alpha)
        if found.scaled is not None and found.floor is not None:
            own = at_level(found.scaled, alpha) * np.sqrt(found.floor + 1 / self.weights)
            sizes = np.where(np.isnan(self.weights), sizes, own)
        half = self.spread * sizes
        bounds = np.clip([mean - half, mean + half], *cells.limits(self.likelihood))
        if found.floor is not None:
            rows, responses = at = np.nonzero(~np.isnan(self.trials))
            own = _proportion_bounds(mean[at], self.trials[at], found.floor[responses], alpha)
            bounds[:, rows, responses] = own
        return bounds

    def __repr__(self) -> str:
        rows, responses = self.linear.shape
        return f"<Prediction: {rows:,} rows, {responses:,} responses; see summary_frame()>"
