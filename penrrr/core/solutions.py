"""The coefficients that a solver finds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.run import LOSS, PENALTY, RANK, REPORT, RESIDUAL, ROUNDS
from penrrr.core.products import product
from penrrr.core.working_set import WorkingSet


@dataclass(frozen=True)
class Solutions:
    """L fits on one working set, in Z's basis. Each has the coefficients C = AᵀB.

    It is indexed like an array of fits. The properties that give a column of `status` are views,
    which solvers write to.
    """

    working_set: WorkingSet
    B: Array  # L × r × k
    A: Array  # L × r × q
    #: L × (c + 1) × q: the covariates' coefficients and then log theta. Least squares has none.
    nuisance: Array
    status: Array  # L rows of what the kernel reports

    @classmethod
    def zero(
        cls, working_set: WorkingSet, r: int, q: int, nuisance: Array, loss: float
    ) -> "Solutions":
        """One fit without terms, which has this loss."""
        B = np.zeros((1, r, len(working_set.columns)))
        fit = cls(working_set, B, np.zeros((1, r, q)), nuisance, np.zeros((1, REPORT)))
        fit.loss[:] = loss
        return fit

    @classmethod
    def joined(cls, parts: list["Solutions"]) -> "Solutions":
        """All these fits, on one set of the groups that any of them selects."""
        if len(parts) == 1:
            return parts[0]
        selected = [part.norms.sum(axis=0) != 0 for part in parts]
        groups = [part.working_set.groups[used] for part, used in zip(parts, selected)]
        working_set = parts[0].working_set.of(np.unique(np.concatenate(groups)))
        B = np.zeros((sum(map(len, parts)), parts[0].r, len(working_set.columns)))
        first = 0
        for part, used in zip(parts, selected):
            own = part.working_set
            columns = own.columns_of(used)
            places = np.searchsorted(working_set.columns, own.columns[columns])
            B[first : first + len(part), :, places] = part.B[:, :, columns]
            first += len(part)
        _, *others = zip(*[part.arrays() for part in parts])
        return cls(working_set, B, *[np.concatenate(arrays) for arrays in others])

    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.B, self.A, self.nuisance, self.status

    def __len__(self) -> int:
        return len(self.B)

    def __getitem__(self, which: Any) -> "Solutions":
        B, A, nuisance, status = self.arrays()
        return Solutions(self.working_set, B[which], A[which], nuisance[which], status[which])

    def __setitem__(self, which: Any, other: "Solutions") -> None:
        for mine, theirs in zip(self.arrays(), other.arrays()):
            mine[which] = theirs

    def copy(self) -> "Solutions":
        return Solutions(self.working_set, *[array.copy() for array in self.arrays()])

    def repeated(self, count: int) -> "Solutions":
        """So many copies of the first fit."""
        return self[np.zeros(count, int)]

    def between(self, first: Array, share: Array) -> "Solutions":
        """The points at these shares of the way from the fits `first` to the ones after them."""
        weights = np.zeros((len(first), len(self)))
        weights[np.arange(len(first)), first] = 1 - share
        weights[np.arange(len(first)), first + 1] = share

        def mixed(every: Array) -> Array:
            flat = product(weights, every.reshape(len(self), -1))
            return flat.reshape(len(first), *every.shape[1:])

        status = self.status[first + 1]
        return Solutions(
            self.working_set, mixed(self.B), mixed(self.A), mixed(self.nuisance), status
        )

    def on(self, working_set: WorkingSet) -> "Solutions":
        """The same fits on a working set that extends this one."""
        if working_set is self.working_set:
            return self
        L, r, k = self.B.shape
        B = np.zeros((L, r, len(working_set.columns)))
        B[:, :, :k] = self.B
        return replace(self, working_set=working_set, B=B)

    def only(self, keep: Array) -> "Solutions":
        """The same fits on the groups that this mask marks, which include all that they select."""
        B = self.B.take(self.working_set.columns_of(keep), axis=2)
        return replace(self, working_set=self.working_set.only(keep), B=B)

    def in_columns(self) -> "Solutions":
        """The same fits on X's own groups, where they were on principal axes."""
        working_set, B = self.working_set.in_columns(self.B)
        return replace(self, working_set=working_set, B=B)

    def train_scores(self) -> Array:
        """L × r × n: the components' scores on the training rows."""
        return self.working_set.train.scores(self.B)

    def test_scores(self) -> Array:
        """L × r × n: the components' scores on the held-out rows."""
        return self.working_set.test.scores(self.B)

    @property
    def r(self) -> int:
        """The number of components that there is room for."""
        return self.A.shape[1]

    @property
    def loss(self) -> Array:
        """Half a row's mean deviance."""
        return self.status[:, LOSS]

    @property
    def penalty(self) -> Array:
        """The value of the penalty, with the ridge's."""
        return self.status[:, PENALTY]

    @property
    def objective(self) -> Array:
        return self.loss + self.penalty

    @property
    def rank(self) -> Array:
        """The rank that B reaches, where there is a limit."""
        return self.status[:, RANK]

    @property
    def residual(self) -> Array:
        """The optimality residual, as a multiple of the tolerance."""
        return self.status[:, RESIDUAL]

    @property
    def rounds(self) -> Array:
        return self.status[:, ROUNDS]

    @property
    def converged(self) -> Array:
        return self.residual <= 1

    @property
    def norms(self) -> Array:
        """L × groups: the importance of each group of the working set."""
        return self.working_set.norms(self.B)

    def groups_by_importance(self) -> Array:
        """The groups that the first fit selects, the most important first."""
        norms = self.norms[0]
        return self.working_set.groups[np.argsort(-norms)[: np.count_nonzero(norms)]]
