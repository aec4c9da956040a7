"""All that decides a fit, apart from the data."""

from dataclasses import dataclass, field
from typing import Literal

from penrrr.core.control import Control
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Forward, Lasso, Penalty

Refit = Penalty | Literal["ols", "ridge"] | None

#: A flat-tailed penalty has no minimizer under separation, so there it gets this ridge by default.
#: On 100 rows it is a normal prior with SD 3 on a standardized coefficient.
WEAK_RIDGE = 1e-3


@dataclass(frozen=True)
class Candidate:
    """The options that tuning chooses among."""

    rank: int
    penalty: Penalty | None
    lam: float
    ridge: float = 0.0  # of both stages; but under refit="ridge", of the second alone
    refit: Refit = None
    ratio: float = 0.0  # the second stage's λ as a share of the first's
    whiten: bool = False
    shrink: float = 0.0  # if positive, the rank limit is applied afterwards, as `shrinkage` does
    n_responses: int = 0  # how many have slopes; 0 for all
    per_response: bool = False  # whether each response multiplies `ridge` by a factor of its own

    @property
    def is_cut(self) -> bool:
        """Whether it is solved at full rank, and only then has its components cut or shrunk."""
        return self.shrink > 0 or self.per_response

    @property
    def is_ridge(self) -> bool:
        """Whether its last stage has no penalty but the ridge, which may be 0."""
        return self.penalty is None or self.lam == 0 or self.refit == "ridge"

    @property
    def is_short_list(self) -> bool:
        """Whether it is a ridge on some selected terms."""
        if self.lam > 0:
            return self.refit == "ridge"
        return isinstance(self.penalty, Forward)

    @property
    def is_dense(self) -> bool:
        """Whether it is a ridge on all the terms."""
        return self.is_ridge and not self.is_short_list

    @property
    def refit_lam(self) -> float:
        return self.ratio * self.lam

    @property
    def refit_penalty(self) -> Penalty | None:
        """The second stage's penalty, if there is one. A named refit is the lasso at λ = 0."""
        return Lasso() if isinstance(self.refit, str) else self.refit


@dataclass(frozen=True)
class Settings:
    """What all the fits of one call share."""

    control: Control = field(default_factory=Control)
    penalty_factors: Array | None = None  # a multiplier of each group's w_j
    summed_rows: int | None = None  # the full data's n under loss="sum"
    ridge_factors: Array | None = None  # `penalty_factors` again; None in files of versions 1 and 2

    def loss_multiplier(self, penalty: Penalty) -> float:
        """What the mean loss is multiplied by, in the objective with this penalty."""
        if self.summed_rows is None:
            return 1.0
        return 2 * self.summed_rows / penalty.printed

    def to_lasso_lam(self, penalty: Penalty, lam: Array) -> Array:
        """The λ of the lasso on the mean loss that has the same entry threshold as this penalty."""
        return (lam / self.loss_multiplier(penalty)) ** (1 / _entry_exponent(penalty))

    def from_lasso_lam(self, penalty: Penalty, lasso_lam: Array) -> Array:
        """The inverse of `to_lasso_lam`."""
        return self.loss_multiplier(penalty) * lasso_lam ** _entry_exponent(penalty)


def _entry_exponent(penalty: Penalty) -> float:
    """λ is proportional to this power of the entry threshold. Only a bridge below 1 is not 1."""
    return 2 - min(penalty.power, 1)
