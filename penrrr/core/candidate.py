"""All that decides a fit, apart from the data."""

from dataclasses import dataclass, field
from typing import Literal

from penrrr.core.control import Control
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Penalty

Refit = Penalty | Literal["ols"] | None


@dataclass(frozen=True)
class Candidate:
    """The options that tuning chooses among."""

    rank: int
    penalty: Penalty | None
    lam: float
    ridge: float = 0.0
    refit: Refit = None
    ratio: float = 0.0  # the second stage's λ as a share of the first's
    whiten: bool = False
    shrink: float = 0.0  # if positive, the rank limit is applied afterwards, as `shrinkage` does
    n_responses: int = 0  # how many have slopes; 0 for all

    @property
    def refit_lam(self) -> float:
        return self.ratio * self.lam


@dataclass(frozen=True)
class Settings:
    """What all the fits of one call share."""

    control: Control = field(default_factory=Control)
    factors: Array | None = None  # a multiplier of each group's w_j
    summed_rows: int | None = None  # the full data's n under loss="sum"
    ridge_factors: Array | None = None  # `factors` again; None in files of versions 1 and 2

    def units(self, penalty: Penalty) -> float:
        """What the loss is multiplied by, against this penalty."""
        return 1.0 if self.summed_rows is None else 2 * self.summed_rows / penalty.printed

    def level(self, penalty: Penalty, lam: Array) -> Array:
        """The λ of the lasso that has the same entry threshold, on the mean loss."""
        return (lam / self.units(penalty)) ** (1 / (2 - min(penalty.power, 1)))

    def lam(self, penalty: Penalty, level: Array) -> Array:
        """The inverse of `level`."""
        return self.units(penalty) * level ** (2 - min(penalty.power, 1))
