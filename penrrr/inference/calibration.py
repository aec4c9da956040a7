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
from penrrr.inference import cells

#: The shares of the residuals that exceed each of the quantiles that are kept.
ALPHAS = np.r_[1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.025, 0.03, 0.04, np.r_[1:21] / 20]
_FLOORS = 60  # that are tried
_HUGE = 1e100  # a log link can leave a residual whose square would overflow
_BULK = 0.95  # the share of the residuals whose sizes count in full, so that a wild one does not
_CROWD, _APART = 5, 4.0  # a quantile is one row's if it is so many times the fifth largest residual
_STEPS = 16  # to a doubling, on the grid of the quantiles that are saved


@dataclass(frozen=True, eq=False)
class Calibration:
    """Quantiles of the Pearson residuals' sizes, ALPHAS × responses, and each response's floor.

    A quantile is infinite where there are too few residuals to tell. Files of format version 2
    hold only the first array.
    """

    quantiles: np.ndarray  # for a row like the training rows, whatever its weight or trials
    scaled: np.ndarray | None = None  # of the residuals over √(floor + 1 / weight)
    floor: np.ndarray | None = None

    def blurred(self, counts: np.ndarray) -> "Calibration":
        """For a file without the rows. `counts` are the numbers of residuals."""
        scaled = None if self.scaled is None else _blur(self.scaled, counts)
        return replace(self, quantiles=_blur(self.quantiles, counts), scaled=scaled)


def _blur(quantiles: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each quantile is one row's residual, or lies between two. These are not, and are no less."""
    with np.errstate(divide="ignore"):
        rounded = 2 ** (np.ceil(_STEPS * np.log2(quantiles) - 1e-9) / _STEPS)
    crowded = np.searchsorted(ALPHAS, np.minimum(_CROWD / (counts + 1), 0.5))
    usual = rounded[crowded, np.arange(len(counts))]
    return np.where(rounded > _APART * usual, np.inf, rounded)


def at_level(quantiles: np.ndarray, alpha: float) -> np.ndarray:
    """For each response, the size that a new residual exceeds with this probability."""
    places = np.log(ALPHAS)
    return np.array([np.interp(np.log(alpha), places, each, left=np.inf) for each in quantiles.T])


def proportion_variance(floor: np.ndarray | float, trials: np.ndarray) -> np.ndarray:
    """As a share of one trial's."""
    return floor + (1 - floor) / trials


def _quantiles(sizes: np.ndarray) -> np.ndarray:
    ranks = np.round((1 - ALPHAS) * (len(sizes) + 1), 9)
    return np.interp(ranks, np.arange(len(sizes) + 1), np.r_[0.0, np.sort(sizes)], right=np.inf)


def _fit_error(outside: np.ndarray, inside: np.ndarray, precision: np.ndarray) -> float:
    """The fit's mean squared error. It adds to a held-out residual what it takes from its own."""
    return float(np.average(outside**2 - inside**2, weights=precision)) / 2


def _floor_of_trials(outside: np.ndarray, inside: np.ndarray, trials: np.ndarray) -> float:
    """The likeliest floor that is no less than the fit's error."""
    # With many trials this rough estimate is the whole interval, so it is doubled.
    least = np.clip(2 * _fit_error(outside, inside, trials), 0.5 / trials.sum(), 0.5)

    def misfit(floor: float) -> float:
        variance = proportion_variance(floor, trials)
        return round(np.mean(np.log(variance) + outside**2 / variance), 12)  # ties go to the least

    return min(np.geomspace(least, 0.99, _FLOORS), key=misfit)


def _floor_of_weights(outside: np.ndarray, inside: np.ndarray, weights: np.ndarray) -> float:
    """The same, where the noise has a scale of its own and may have heavy tails."""
    total = np.average(outside**2, weights=weights)
    if total == 0:
        return 0.0
    share = np.clip(_fit_error(outside, inside, weights) / total, 0.5 / len(weights), 0.5)
    least = float(share / (1 - share) / weights.mean())
    if np.ptp(weights) == 0:
        return least

    def misfit(floor: float) -> float:
        sd = np.sqrt(floor + 1 / weights)
        sizes = outside / sd
        bulk = np.minimum(sizes, np.quantile(sizes[sizes > 0], _BULK))
        return np.log(bulk.mean()) + np.log(sd).mean()

    return min(np.geomspace(least, 100 / weights.min(), _FLOORS), key=misfit)


def _widening(data: Data, residuals: np.ndarray) -> np.ndarray | float:
    """A series' residuals are worth few independent ones, so its quantiles widen as t's do."""
    if data.series is None:
        return 1.0
    in_time = residuals[data.series.rows()]
    freedom = np.maximum(effective_rows(np.nan_to_num(in_time)) - 1, 1)
    tails = np.minimum(ALPHAS, 0.99)[:, None] / 2
    return special.stdtrit(freedom, tails) / special.ndtri(tails)


def from_residuals(
    data: Data, held_out: np.ndarray, fitted: np.ndarray, likelihood: Likelihood, fit: Estimate
) -> Calibration:
    """From the linear predictors, with their offset, of fits without each row and with it."""
    spread = cells.spread(likelihood, fit, held_out)
    residuals = np.clip((data.Y - cells.mean(likelihood, held_out)) / spread, -_HUGE, _HUGE)
    outside, wider = np.abs(residuals), _widening(data, residuals)
    inside = np.minimum(np.abs(data.Y - cells.mean(likelihood, fitted)) / spread, _HUGE)
    weights = np.ones(data.n) if data.weights is None else data.weights
    quantiles, scaled, floors = [], [], []
    for k, family in enumerate(likelihood.families):
        seen = ~np.isnan(outside[:, k])
        sizes, own = outside[seen, k], inside[seen, k]
        if not seen.any():
            floor = 0.0
        elif data.trials is not None and family.is_binary:
            floor = _floor_of_trials(sizes, own, data.trials[seen, k])
        else:
            floor = _floor_of_weights(sizes, own, weights[seen])
        quantiles.append(_quantiles(sizes))
        scaled.append(_quantiles(sizes / np.sqrt(floor + 1 / weights[seen])))
        floors.append(floor)
    return Calibration(
        wider * np.transpose(quantiles), wider * np.transpose(scaled), np.array(floors)
    )


def from_sums(fit: Estimate, mean_weight: float) -> Calibration:
    """For normal errors, from the residual sums of squares alone, which is all that moments hold.

    The weights are taken for precisions, and a row whose weight is unknown has the mean.
    """
    q = len(fit.deviance)
    used = (fit.df_model + fit.df_fixed) / q
    variance = fit.deviance / max(fit.nobs - used, 1) * mean_weight
    scaled = -special.ndtri(ALPHAS / 2)[:, None] * np.sqrt(variance)
    floor = used / fit.nobs / mean_weight
    return Calibration(scaled * np.sqrt(floor + 1 / mean_weight), scaled, np.full(q, floor))
