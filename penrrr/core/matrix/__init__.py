"""X, whatever holds it. The rest of penrrr reads X only through `Matrix`.

A new container is one subclass of `Matrix`, in a file of its own, listed in `KINDS`. Given as X, it
then reaches that subclass unread, by way of `tables.table.MatrixTable`. A fit keeps, and saves, the
matrix that its `take_rows` returns, which must be of a kind that is in memory.

Three short cuts that only sparse data allows ask for a `SparseMatrix`: in `summing`, `wide_factor`
and `tables.screening`. Every other kind takes the general route there.
"""

from typing import Any

from penrrr.core.matrix.base import ALL, Centring, Index, Matrix
from penrrr.core.matrix.dense import DenseMatrix
from penrrr.core.matrix.numeric import NumericMatrix
from penrrr.core.matrix.sparse import SparseMatrix

#: The first of these that accepts a container holds it.
KINDS: tuple[type[Matrix], ...] = (SparseMatrix, NumericMatrix, DenseMatrix)


def is_matrix(values: Any) -> bool:
    """Whether some kind of matrix accepts this container."""
    return any(kind.accepts(values) for kind in KINDS)


def as_matrix(values: Any) -> Matrix:
    """A container of n × p numbers as a `Matrix`. The values are not copied."""
    for kind in KINDS:
        if kind.accepts(values):
            return kind(values)
    raise TypeError(f"No kind of matrix holds a {type(values).__name__}.")


__all__ = [
    "ALL",
    "KINDS",
    "Centring",
    "DenseMatrix",
    "Index",
    "Matrix",
    "SparseMatrix",
    "as_matrix",
    "is_matrix",
]
