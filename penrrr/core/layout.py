"""What is known of a model without its rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penrrr.core.families import Likelihood
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property


class GroupColumns(NamedTuple):
    """The columns of some groups."""

    columns: Array  # their numbers in X, one group after another
    starts: Array  # where each group starts among them, and then their count


@dataclass(frozen=True)
class Grouping:
    """How columns form groups. A group is the columns of one term, which are selected together."""

    starts: Array  # group g holds the columns from starts[g] up to starts[g + 1]

    @property
    def n_groups(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def widths(self) -> Array:
        """Each group's number of columns."""
        return np.diff(self.starts)

    @cached_property
    def wide_groups(self) -> Array:
        """The groups of more than one column."""
        return np.flatnonzero(self.widths > 1)

    def span(self, group: int) -> slice:
        """One group's columns."""
        return slice(self.starts[group], self.starts[group + 1])

    def locate(self, groups: Array) -> GroupColumns:
        """The columns of these groups, in the order given."""
        if not len(self.wide_groups):
            return GroupColumns(groups, np.arange(len(groups) + 1))
        widths = self.widths[groups]
        starts = np.concatenate([[0], np.cumsum(widths)]).astype(np.int64)
        moves = self.starts[groups] - starts[:-1]
        return GroupColumns(np.arange(starts[-1]) + moves.repeat(widths), starts)

    def columns(self, groups: Array) -> Array:
        """The numbers of these groups' columns."""
        return self.locate(groups).columns


@dataclass(frozen=True)
class Layout(Grouping):
    """X's groups, and the rest of a model that holds for any rows."""

    intercept: bool  # whether U's first column is all ones
    likelihood: Likelihood
    #: Whether all the responses are Gaussian and complete, so that only second moments matter.
    is_least_squares: bool
    standardize: bool = True
    standardize_y: bool = False
