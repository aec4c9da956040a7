"""What the errors are taken to be when all rows are pooled: their sizes, and their correlation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from penrrr.inference.clusters import Clusters
from penrrr.inference.regression import Regression

_POWERS = np.linspace(0, 1, 5)  # from weights that are precisions to weights that say nothing


@dataclass(frozen=True)
class ErrorModel:
    """A weighted row's error has a variance proportional to a power of its weight.

    A share of that variance is common to the rows of a group. Nothing here depends on the term
    under test, so a few rows that happen to lie close together cannot make a term look precise.
    """

    sd: np.ndarray | None  # of each row, with mean square 1; None if they are alike
    groups: Clusters | None
    common: np.ndarray  # the share, for each response

    @classmethod
    def estimate(
        cls, fit: Regression, weights: np.ndarray | None, groups: Clusters | None
    ) -> "ErrorModel":
        sd = None if weights is None else _likeliest_sd(fit.residuals, weights)
        if groups is None or groups.single:
            return cls(sd, None, np.zeros(len(fit.Y)))
        return cls(sd, groups, _common_share(fit, sd, groups))

    @cached_property
    def effective_share(self) -> float:
        """How many independent rows of one variance each row is worth, for a covariance.

        For the errors' covariance V, that is (tr V)² / tr V² over the number of rows.
        """
        if self.groups is None:
            return 1.0 if self.sd is None else float(1 / np.mean(self.sd**4))
        variances = np.ones(len(self.groups.index)) if self.sd is None else self.sd**2
        own, together = np.sum(variances**2), np.sum(self.groups.sum(variances) ** 2)
        return float(len(variances) / (own + np.mean(self.common**2) * (together - own)))

    def parts(self, z: np.ndarray, clusters: Clusters) -> np.ndarray:
        """What each cluster adds to the variance of z·e, for errors of variance 1."""
        scaled = z if self.sd is None else z * self.sd
        own = clusters.sum(scaled**2)
        if self.groups is None:
            return own
        # Each row takes its part of its group's square, as a cluster may hold several groups.
        together = clusters.sum(scaled * self.groups.sum(scaled)[..., self.groups.index])
        common = self.common[:, None, None, None]
        return (1 - common) * own + common * together


def _likeliest_sd(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The power of the weights under which these residuals are likeliest, if they are normal."""
    variances = weights ** _POWERS[:, None]
    scales = residuals**2 @ (1 / variances).T
    losses = np.log(scales + 1e-300).mean(axis=0) + np.log(variances).mean(axis=1)
    best = variances[losses.argmin()]
    return np.sqrt(best / best.mean())


def _common_share(fit: Regression, sd: np.ndarray | None, groups: Clusters) -> np.ndarray:
    """One less the ratio of the mean square within the groups to the mean square over all."""
    scaled = fit.residuals if sd is None else fit.residuals / sd
    total = (scaled**2).sum(axis=1)
    within = total - (groups.sum(scaled) ** 2 / groups.sizes).sum(axis=1)
    fitted_between = (groups.sum(fit.Q) ** 2 / groups.sizes).sum(axis=(1, 2))
    freedom_within = np.maximum(fit.freedom - (groups.count - fitted_between), 1e-6)
    ratio = within / freedom_within * fit.freedom / np.maximum(total, 1e-300)
    return np.clip(1 - ratio, 0.0, 1.0)
