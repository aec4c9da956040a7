"""X on one split's rows, with the covariates taken out and the groups standardized.

The result is called Z. It is never formed whole, only for the groups of a working set.
"""

from penrrr.core.kernels.jit import Array
from penrrr.core.matrix import Centring
from penrrr.core.matrix.columns import Columns, stacked_rows
from penrrr.core.scaling import Scaling
from penrrr.core.split import Rows, Split
from penrrr.core.wide_factor import DummyCovariance, find_wide_factor, reduce_factor

# Principal axes are affordable up to these values of min(n, p), and of n·p·min(n, p).
_MOST_AXES = 3000
_MOST_AXES_OPERATIONS = 1e11
# For each entry of X, in a solver's operations: to read it, and to multiply it with a row.
_READING_OPERATIONS = 4.0
_PASS_OPERATIONS = 0.7


class Predictors:
    """Z for one split. `whole` is Z for all the rows, where this split is a fold.

    Everything is learnt from the training rows. X itself is never copied.
    """

    def __init__(self, split: Split, whole: "Predictors | None" = None) -> None:
        self.split = split
        data = split.data
        train = split.train
        moments = data.X.column_moments(train.index, data.x_shift, train.Q, train.w)
        self._along = moments.along

        #: The group that is reduced to a few directions, if any; and its covariance.
        self.wide_factor: int | None = whole.wide_factor if whole else find_wide_factor(data)
        self.dummies: DummyCovariance | None = None
        reduced = None
        if self.wide_factor is not None:
            reference = whole.dummies if whole else None
            reduced, self.dummies = reduce_factor(self.wide_factor, train, moments, reference)

        self.scaling: Scaling = Scaling(
            split.layout,
            moments.variance,
            self._covariance,
            whole.scaling if whole else None,
            reduced,
        )
        #: How Z's columns form the groups.
        self.grouping = self.scaling.z_grouping
        #: The number of Z's columns, which is X's unless a factor is reduced.
        self.p = int(self.grouping.starts[-1])

        #: The operations spent on these rows so far, by solvers and by passes over X.
        self.operations = 0.0
        #: Whether all the rows are few enough, or the columns, for a ridge on every term.
        self.has_axes: bool = whole.has_axes if whole else _affords_axes(len(train.w), self.p)

    def _centring(self, rows: Rows) -> Centring:
        return Centring(rows.index, self.split.data.x_shift, rows.Q, self._along)

    def _covariance(self, columns: slice) -> Array:
        train = self.split.train
        return self.split.data.X.covariance(self._centring(train), train.w, columns)

    def columns(self, groups: Array, rows: Rows) -> Columns:
        """These groups' columns of Z, on the training or the held-out rows."""
        return self.split.data.X.standardized(self._centring(rows), self.scaling, groups)

    def times_x(self, R: Array) -> Array:
        """R·X, for all of X's own columns.

        R's last axis runs over the training rows. It must be orthogonal to the covariates, so that
        X needs no centring.
        """
        X = self.split.data.X
        stacked = stacked_rows(R)
        self.operations += self.pass_operations(len(stacked))
        return X.rows_times(stacked, self.split.train.index).reshape(*R.shape[:-1], X.shape[1])

    def pass_operations(self, rows: int) -> float:
        """About how many operations `times_x` takes for an R of so many rows."""
        n, p = self.split.data.X.shape
        return (_READING_OPERATIONS + _PASS_OPERATIONS * rows) * n * p

    def gradient_squares(self, R: Array) -> Array:
        """Each group's ‖R·Z‖², for R of any × r × n as in `times_x`."""
        return self.scaling.group_squares(self.times_x(R))

    def on_covariates(self) -> Array:
        """c × p: the least-squares coefficients of X on U."""
        return self.split.x_on_covariates(self._along)


def _affords_axes(rows: int, columns: int) -> bool:
    smaller, larger = sorted([rows, columns])
    return smaller <= _MOST_AXES and smaller**2 * larger <= _MOST_AXES_OPERATIONS
