"""The contrast matrix of a categorical factor: its columns' values for each level."""

from typing import Any

import numpy as np
from patsy import ContrastMatrix, PatsyError
from scipy import sparse

from penrrr.errors import InputError

#: A matrix of levels × columns, and what each column's name adds to the factor's, as "[T.b]".
Contrast = tuple[sparse.csr_array, list[str]]


def treatment_contrast(levels: list[Any], full_rank: bool) -> Contrast:
    """An indicator of each level or, without full rank, of each but the first.

    patsy's own matrix is dense, and would take 200 MB for 5,000 levels.
    """
    names = [level if isinstance(level, str) else repr(level) for level in levels]
    k = len(levels)
    if full_rank:
        return sparse.csr_array(sparse.eye(k)), [f"[{name}]" for name in names]
    return sparse.csr_array(sparse.eye(k, k - 1, -1)), [f"[T.{name}]" for name in names[1:]]


def given_contrast(contrast: Any, levels: list[Any], full_rank: bool, label: str) -> Contrast:
    """The contrast that the user gave to C(), for the factor `label`."""
    try:
        coded = _as_contrast_matrix(contrast, levels, full_rank)
    except (PatsyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"The contrast of {label} cannot be made: {error}.") from None
    if len(coded.matrix) != len(levels):
        raise InputError(f"The contrast of {label} needs {len(levels)} rows.")
    return sparse.csr_array(np.asarray(coded.matrix, float)), list(coded.column_suffixes)


def _as_contrast_matrix(contrast: Any, levels: list[Any], full_rank: bool) -> ContrastMatrix:
    """patsy's matrix for a class such as Sum, an instance of one, or a matrix of the user's."""
    if callable(contrast):
        contrast = contrast()
    if hasattr(contrast, "code_with_intercept"):
        if full_rank:
            return contrast.code_with_intercept(levels)
        return contrast.code_without_intercept(levels)
    if isinstance(contrast, ContrastMatrix):
        return contrast
    matrix = np.asarray(contrast, float)
    return ContrastMatrix(matrix, [f"[custom{j}]" for j in range(matrix.shape[1])])
