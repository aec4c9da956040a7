"""How far new responses fall from their predictions, as the held-out residuals show.

A residual's variance is proportional to floor + 1 / weight. The floor is what no weight removes:
the fit's own error, and all the noise if the weights are no precisions. A proportion of m trials
has the variance μ(1 − μ)·(floor + (1 − floor) / m), whose floor also holds any overdispersion.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.families import Likelihood
from penrrr.dependence import effective_rows
from penrrr.inference import cell_likelihood
from penrrr.inference.algebra import blocks, divide_or_zero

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
    if alpha < ALPHAS[0]:
        return np.full(quantiles.shape[1], np.inf)
    place = np.interp(np.log(alpha), np.log(ALPHAS), np.arange(len(ALPHAS)))
    return _between(quantiles[int(place)], quantiles[int(np.ceil(place))], place % 1)


def _between(one: np.ndarray, other: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """The sizes at this share of the way from `one` to the `other`; infinite if either is."""
    is_finite = np.isfinite(one) & np.isfinite(other)
    difference = np.subtract(other, one, out=np.zeros(one.shape), where=is_finite)
    return np.where(is_finite, one + share * difference, np.inf)


def proportion_variance(floor: np.ndarray | float, trials: np.ndarray) -> np.ndarray:
    """The variance of a proportion of so many trials, as a share of one trial's variance."""
    return floor + (1 - floor) / trials


def from_residuals(
    data: Data, held_out: np.ndarray, fitted: np.ndarray, likelihood: Likelihood, fit: Estimate
) -> Calibration:
    """Calibrate on n × q linear predictors, with their offset, fitted without each row and with."""
    sd = cell_likelihood.relative_sd(likelihood, fit, held_out)
    means = [cell_likelihood.mean(likelihood, eta) for eta in (held_out, fitted)]
    is_proportion = likelihood.is_binary & (data.trials is not None)

    def pearson_residuals(mean: np.ndarray, block: slice) -> np.ndarray:
        residuals = (data.Y[:, block] - mean[:, block]) / sd[:, block]
        return np.clip(residuals, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL, out=residuals).T

    parts = []
    for block in blocks(len(is_proportion), data.n):
        residuals, training = (pearson_residuals(mean, block) for mean in means)
        trials = None if data.trials is None else data.trials[:, block].T
        parts.append(_calibrate(data, residuals, training, trials, is_proportion[block]))
    return Calibration(*(np.concatenate(values, axis=-1) for values in zip(*parts)))


def _calibrate(
    data: Data,
    residuals: np.ndarray,
    training: np.ndarray,
    trials: np.ndarray | None,
    is_proportion: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `Calibration`, from held-out and training residuals of some responses × n."""
    sizes = np.abs(residuals, order="C")  # NaN where there is no residual
    weights = np.ones(data.n) if data.weights is None else data.weights
    floors = _least_floors(sizes, training, weights)
    has_equal_weights = np.ptp(weights) == 0
    for k in np.flatnonzero((is_proportion | ~has_equal_weights) & ~np.isnan(sizes).all(axis=1)):
        observed = ~np.isnan(sizes[k])
        if trials is not None and is_proportion[k]:
            floors[k] = _floor_of_trials(
                sizes[k, observed], training[k, observed], trials[k, observed]
            )
        else:
            floors[k] = _floor_of_weights(sizes[k, observed], weights[observed], floors[k])

    quantiles = _conformal_quantiles(sizes)
    if has_equal_weights:
        scaled = quantiles / np.sqrt(floors + 1 / weights[0])
    else:
        scaled = _conformal_quantiles(sizes / np.sqrt(floors[:, None] + 1 / weights))
    widening = _series_widening(data, residuals.T)
    return widening * quantiles, widening * scaled, floors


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
    """ALPHAS × q: of each response's n sizes that are not NaN, that of rank (1 − alpha)·(n + 1).

    It is infinite beyond rank n, and 0 at rank 0.
    """
    ordered = np.sort(sizes, axis=1)
    counts = sizes.shape[1] - np.isnan(ordered).sum(axis=1)
    ranks = np.round((1 - ALPHAS[:, None]) * (counts + 1), 9)  # rounding must not push one past n

    def of_rank(whole_ranks: np.ndarray) -> np.ndarray:
        places = np.clip(whole_ranks, 1, sizes.shape[1]).astype(int) - 1
        values = np.where(whole_ranks > 0, ordered[np.arange(len(sizes)), places], 0.0)
        return np.where(whole_ranks > counts, np.inf, values)

    lower = np.floor(ranks)
    return _between(of_rank(lower), of_rank(np.ceil(ranks)), ranks - lower)


def _fit_error(mean_square: Any, training_mean_square: Any) -> Any:
    """The fit's mean squared error, from those of the held-out and the training residuals.

    It adds to a held-out residual's square what it takes from a training residual's.
    """
    return (mean_square - training_mean_square) / 2


def _floor_of_trials(sizes: np.ndarray, training: np.ndarray, trials: np.ndarray) -> float:
    """For proportions, the likeliest floor that is no less than the fit's error."""
    fit_error = _fit_error(*np.average([sizes**2, training**2], axis=1, weights=trials))
    # With many trials this rough estimate is the whole interval, so it is doubled.
    least = np.clip(2 * fit_error, 0.5 / trials.sum(), 0.5)

    def normal_loss(floor: float) -> float:
        variance = proportion_variance(floor, trials)
        return round(np.mean(np.log(variance) + sizes**2 / variance), 12)  # ties go to the least

    return min(np.geomspace(least, _LARGEST_TRIALS_FLOOR, _N_FLOORS), key=normal_loss)


def _least_floors(sizes: np.ndarray, training: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each response's floor from the fit's error alone; 0 if it has no residual but 0.

    `sizes` and `training` are the held-out and the training residuals, q × n.
    """
    observed = ~np.isnan(sizes)
    if not observed.all():
        sizes = np.where(observed, sizes, 0.0)
        training = np.where(observed, training, 0.0)
    squares, training_squares = (
        np.einsum("qn,qn,n->q", each, each, weights) for each in (sizes, training)
    )
    counts = np.maximum(observed.sum(axis=1), 1)
    share = np.clip(
        divide_or_zero(_fit_error(squares, training_squares), squares), 0.5 / counts, 0.5
    )
    mean_weights = np.einsum("qn,n->q", observed, weights) / counts
    return np.where(squares > 0, divide_or_zero(share / (1 - share), mean_weights), 0.0)


def _floor_of_weights(sizes: np.ndarray, weights: np.ndarray, least: float) -> float:
    """For weighted rows, the likeliest floor that is no less than the `least`.

    The noise has a scale of its own and may have heavy tails, so the likelihood is Laplace's.
    """
    if least == 0 or np.ptp(weights) == 0:
        return least
    floors = np.geomspace(least, _LARGEST_WEIGHTS_FLOOR / weights.min(), _N_FLOORS)
    sds = np.sqrt(floors[:, None] + 1 / weights)
    scaled = sizes / sds
    caps = np.quantile(scaled[:, sizes > 0], _WINSORIZED_AT, axis=1, keepdims=True)
    losses = np.log(np.minimum(scaled, caps).mean(axis=1)) + np.log(sds).mean(axis=1)
    return float(floors[losses.argmin()])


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
