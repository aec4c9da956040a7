"""X, whatever holds it. The rest of penrrr reads X only through `Matrix`.

It is float64 in memory, dense or sparse; or it is in one of the `stores`, which is where a new
container belongs; or it is several of those side by side.

Three short cuts that only sparse data allows ask for a `SparseMatrix`: in `summing`, `wide_factor`
and `tables.screening`. Every other kind takes the general route there.
"""

from typing import Any

import numpy as np

from penrrr.core.matrix.base import Centring, Matrix
from penrrr.core.matrix.dense import DenseMatrix
from penrrr.core.matrix.joined import JoinedMatrix, side_by_side
from penrrr.core.matrix.scanned import ScannedMatrix
from penrrr.core.matrix.sparse import SparseMatrix
from penrrr.core.stores.blocks import ALL, Index

#: The first of these that accepts a container holds it.
KINDS = (SparseMatrix, ScannedMatrix, DenseMatrix)


def is_matrix(values: Any) -> bool:
    """Whether some kind of matrix accepts this container."""
    return any(kind.accepts(values) for kind in KINDS)


def as_matrix(values: Any) -> Matrix:
    """A container of n × p numbers as a `Matrix`. Only genotypes in memory are copied, packed."""
    if type(values) is np.ndarray and values.dtype == np.float64:  # by far the most frequent
        return DenseMatrix(values)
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
    "JoinedMatrix",
    "Matrix",
    "SparseMatrix",
    "as_matrix",
    "is_matrix",
    "side_by_side",
]
