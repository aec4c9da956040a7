"""What a loss is asked to minimize, and what it answers."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.run import LOSS, PENALTY, RANK, REPORT, RESIDUAL, Run
from penrrr.core.kernels.thresholds import Shape
from penrrr.core.threads import stop_flag
from penrrr.core.working_set import WorkingSet


class Subproblem(NamedTuple):
    """A penalty at L strengths on one working set, and how closely to solve each."""

    levels: Array  # L × groups: w_j λ
    shape: Shape
    ridge: float
    tols: Array
    max_iter: int
    stride: float = 0.0  # see `kernels.run.Run`
    curvature: Any = None  # from the loss's `local_curvature`, if one is at hand

    @property
    def solved(self) -> slice:
        """The problems that are solved, and do not only lend their coefficients."""
        return slice(2 if self.stride else 0, None)

    def run(self, levels: Array, tols: Array) -> Run:
        return Run(levels, self.shape, tols, 0.0, self.max_iter, self.stride, stop_flag())


@dataclass(frozen=True)
class Solutions:
    """L fits on one working set, in the solver's basis. Each has coefficients C = AᵀB."""

    working_set: WorkingSet
    B: Array  # L × r × k
    A: Array  # L × r × q
    nuisance: Array  # L × (c + 1) × q: a likelihood's covariate coefficients, then log theta
    status: Array  # the kernel's report, with half a row's mean deviance as the loss

    @classmethod
    def zero(cls, on: WorkingSet, r: int, q: int, nuisance: Array, loss: float) -> "Solutions":
        status = np.zeros((1, REPORT))
        status[0, LOSS] = loss
        return cls(on, np.zeros((1, r, len(on.columns))), np.zeros((1, r, q)), nuisance, status)

    def _arrays(self) -> tuple[Array, ...]:
        return self.B, self.A, self.nuisance, self.status

    def __len__(self) -> int:
        return len(self.B)

    def __getitem__(self, which: Any) -> "Solutions":
        return Solutions(self.working_set, *[each[which] for each in self._arrays()])

    def __setitem__(self, which: Any, other: "Solutions") -> None:
        for mine, theirs in zip(self._arrays(), other._arrays()):
            mine[which] = theirs

    def copy(self) -> "Solutions":
        return Solutions(self.working_set, *[each.copy() for each in self._arrays()])

    def between(self, first: Array, share: Array) -> "Solutions":
        """The points at these shares of the way from the entries `first` to the next ones."""
        out, share = self[first + 1], share[:, None, None]
        for mine, earlier in (out.B, self.B), (out.A, self.A), (out.nuisance, self.nuisance):
            mine *= share
            mine += (1 - share) * earlier[first]
        return out

    def on(self, working_set: WorkingSet) -> "Solutions":
        """The same fits on a working set that extends this one."""
        if working_set is self.working_set:
            return self
        B = np.zeros((*self.B.shape[:2], len(working_set.columns)))
        B[:, :, : self.B.shape[2]] = self.B
        return replace(self, working_set=working_set, B=B)

    def in_columns(self) -> "Solutions":
        """The same fits on X's own groups."""
        working_set, B = self.working_set.in_columns(self.B)
        return replace(self, working_set=working_set, B=B)

    @property
    def loss(self) -> Array:
        return self.status[:, LOSS]

    @property
    def objective(self) -> Array:
        return self.status[:, LOSS] + self.status[:, PENALTY]

    @property
    def rank(self) -> Array:
        """The rank that B reaches, where there is a limit."""
        return self.status[:, RANK]

    @property
    def converged(self) -> Array:
        return self.status[:, RESIDUAL] <= 1

    @property
    def norms(self) -> Array:
        """Each working group's importance, L × groups."""
        return self.working_set.norms(self.B)
