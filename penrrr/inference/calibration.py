"""How far new responses fall from their predictions, as the held-out residuals show.

A residual's variance is proportional to floor + 1 / weight. The floor is what no weight removes:
the fit's own error, and all the noise if the weights are no precisions. A proportion of m trials
has the variance μ(1 − μ)·(floor + (1 − floor) / m), whose floor also holds any overdispersion.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.families import Likelihood
from penrrr.dependence import effective_rows
from penrrr.inference import cell_likelihood

#: The shares of the residuals that exceed each of the quantiles that are kept.
ALPHAS = np.concatenate(
    [[1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.025, 0.03, 0.04], np.arange(1, 21) / 20]
)

_N_FLOORS = 60  # the number of floors that are tried
_LARGEST_TRIALS_FLOOR = 0.99  # at 1, the number of trials would say nothing
_LARGEST_WEIGHTS_FLOOR = 100  # times the largest 1 / weight; by then the weights hardly matter
_LARGEST_RESIDUAL = 1e100  # a log link can leave a residual whose square would overflow
_WINSORIZED_AT = 0.95  # the quantile at which sizes are capped, so that no outlier sets the floor

# A file without the rows has its quantiles rounded up to a grid. One that is far larger than a
# reference residual would still be recognized as one row's, and is left out.
_STEPS_PER_DOUBLING = 16
_REFERENCE_RANK = 5  # counted from the largest residual
_OUTLYING_RATIO = 4.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """Quantiles of the Pearson residuals' sizes, ALPHAS × responses, and each response's floor.

    A quantile is infinite where there are too few residuals to tell. Files of format version 2
    hold only the first array.
    """

    quantiles: np.ndarray  # for a row like the training rows, whatever its weight or trials
    scaled: np.ndarray | None = None  # of the residuals over √(floor + 1 / weight)
    floor: np.ndarray | None = None

    def coarsened(self, n_residuals: np.ndarray) -> "Calibration":
        """Quantiles that disclose no row's residual, given each response's number of them."""
        quantiles = _coarsen(self.quantiles, n_residuals)
        scaled = None if self.scaled is None else _coarsen(self.scaled, n_residuals)
        return replace(self, quantiles=quantiles, scaled=scaled)


def _coarsen(quantiles: np.ndarray, n_residuals: np.ndarray) -> np.ndarray:
    """Round the quantiles up to a grid, and make the outlying ones infinite.

    As they come, each is one row's residual, or lies between two.
    """
    with np.errstate(divide="ignore"):
        steps = np.ceil(_STEPS_PER_DOUBLING * np.log2(quantiles) - 1e-9)  # one on the grid stays
    rounded = 2 ** (steps / _STEPS_PER_DOUBLING)
    reference_alpha = np.minimum(_REFERENCE_RANK / (n_residuals + 1), 0.5)
    reference = rounded[np.searchsorted(ALPHAS, reference_alpha), np.arange(len(n_residuals))]
    return np.where(rounded > _OUTLYING_RATIO * reference, np.inf, rounded)


def quantile_at(quantiles: np.ndarray, alpha: float) -> np.ndarray:
    """For each response, the size that a new residual exceeds with probability alpha."""
    return np.array(
        [np.interp(np.log(alpha), np.log(ALPHAS), each, left=np.inf) for each in quantiles.T]
    )


def proportion_variance(floor: np.ndarray | float, trials: np.ndarray) -> np.ndarray:
    """The variance of a proportion of so many trials, as a share of one trial's variance."""
    return floor + (1 - floor) / trials


def from_residuals(
    data: Data, held_out: np.ndarray, fitted: np.ndarray, likelihood: Likelihood, fit: Estimate
) -> Calibration:
    """Calibrate on n × q linear predictors, with their offset, fitted without each row and with."""
    sd = cell_likelihood.relative_sd(likelihood, fit, held_out)

    def pearson_residuals(full_eta: np.ndarray) -> np.ndarray:
        residuals = (data.Y - cell_likelihood.mean(likelihood, full_eta)) / sd
        return np.clip(residuals, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)

    held_out_residuals = pearson_residuals(held_out)
    training_residuals = pearson_residuals(fitted)
    all_weights = np.ones(data.n) if data.weights is None else data.weights
    quantiles = []
    scaled = []
    floors = []
    for k, family in enumerate(likelihood.families):
        observed = ~np.isnan(held_out_residuals[:, k])
        sizes = np.abs(held_out_residuals[observed, k])
        training_sizes = np.abs(training_residuals[observed, k])
        weights = all_weights[observed]
        if not observed.any():
            floor = 0.0
        elif data.trials is not None and family.is_binary:
            floor = _floor_of_trials(sizes, training_sizes, data.trials[observed, k])
        else:
            floor = _floor_of_weights(sizes, training_sizes, weights)
        quantiles.append(_conformal_quantiles(sizes))
        scaled.append(_conformal_quantiles(sizes / np.sqrt(floor + 1 / weights)))
        floors.append(floor)

    widening = _series_widening(data, held_out_residuals)
    return Calibration(
        widening * np.transpose(quantiles), widening * np.transpose(scaled), np.array(floors)
    )


def from_sums(fit: Estimate, mean_weight: float) -> Calibration:
    """Calibrate for normal errors on the residual sums of squares, which is all that moments hold.

    The weights are taken for precisions, and a row whose weight is unknown has the mean.
    """
    q = len(fit.deviance)
    df_per_response = (fit.df_model + fit.df_fixed) / q
    variance = fit.deviance / max(fit.nobs - df_per_response, 1) * mean_weight
    scaled = -special.ndtri(ALPHAS / 2)[:, None] * np.sqrt(variance)
    floor = df_per_response / fit.nobs / mean_weight
    return Calibration(scaled * np.sqrt(floor + 1 / mean_weight), scaled, np.full(q, floor))


def _conformal_quantiles(sizes: np.ndarray) -> np.ndarray:
    """For each of ALPHAS, the size of rank (1 − alpha)·(n + 1), which is infinite beyond rank n."""
    n = len(sizes)
    ranks = np.round((1 - ALPHAS) * (n + 1), 9)  # rounding error must not push a rank past n
    return np.interp(ranks, np.arange(n + 1), np.r_[0.0, np.sort(sizes)], right=np.inf)


def _fit_error(sizes: np.ndarray, training_sizes: np.ndarray, precision: np.ndarray) -> float:
    """The fit's mean squared error, from the sizes of the held-out and the training residuals.

    It adds to a held-out residual's square what it takes from a training residual's.
    """
    return float(np.average(sizes**2 - training_sizes**2, weights=precision)) / 2


def _floor_of_trials(sizes: np.ndarray, training_sizes: np.ndarray, trials: np.ndarray) -> float:
    """For proportions, the likeliest floor that is no less than the fit's error."""
    # With many trials this rough estimate is the whole interval, so it is doubled.
    least = np.clip(2 * _fit_error(sizes, training_sizes, trials), 0.5 / trials.sum(), 0.5)

    def normal_loss(floor: float) -> float:
        variance = proportion_variance(floor, trials)
        return round(np.mean(np.log(variance) + sizes**2 / variance), 12)  # ties go to the least

    return min(np.geomspace(least, _LARGEST_TRIALS_FLOOR, _N_FLOORS), key=normal_loss)


def _floor_of_weights(sizes: np.ndarray, training_sizes: np.ndarray, weights: np.ndarray) -> float:
    """For weighted rows, the likeliest floor that is no less than the fit's error.

    The noise has a scale of its own and may have heavy tails, so the likelihood is Laplace's.
    """
    mean_square = np.average(sizes**2, weights=weights)
    if mean_square == 0:
        return 0.0
    fit_error = _fit_error(sizes, training_sizes, weights)
    share = np.clip(fit_error / mean_square, 0.5 / len(weights), 0.5)
    least = float(share / (1 - share) / weights.mean())
    if np.ptp(weights) == 0:
        return least

    def laplace_loss(floor: float) -> float:
        sd = np.sqrt(floor + 1 / weights)
        scaled = sizes / sd
        winsorized = np.minimum(scaled, np.quantile(scaled[scaled > 0], _WINSORIZED_AT))
        return np.log(winsorized.mean()) + np.log(sd).mean()

    largest = _LARGEST_WEIGHTS_FLOOR / weights.min()
    return min(np.geomspace(least, largest, _N_FLOORS), key=laplace_loss)


def _series_widening(data: Data, residuals: np.ndarray) -> np.ndarray | float:
    """The multipliers of a series' quantiles, ALPHAS × q: the ratios of t's to the normal's.

    Its residuals are worth only a few independent ones, which give t its degrees of freedom.
    """
    if data.series is None:
        return 1.0
    in_time = residuals[data.series.rows()]
    df = np.maximum(effective_rows(np.nan_to_num(in_time)) - 1, 1)
    tails = np.minimum(ALPHAS, 0.99)[:, None] / 2  # at alpha = 1 both quantiles are 0
    return special.stdtrit(df, tails) / special.ndtri(tails)
