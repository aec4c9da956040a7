"""The standard error of a cross-validated figure."""

import numpy as np

from penrrr.core.kernels.jit import Array


def standard_errors(errors: Array, independent: float) -> Array:
    """The SE of the mean over the first axis, whose splits are worth so many independent ones."""
    if len(errors) < 2:
        return np.full(errors.shape[1:], np.nan)
    size = np.abs(errors).max(axis=0) + 1e-300  # errors are squares already, and could overflow
    return size * (errors / size).std(axis=0, ddof=1) / np.sqrt(independent)


def paired_errors(errors: Array, entry: int, independent: float) -> Array:
    """The SE of each column's difference from the column `entry`; 0 with only one split."""
    return np.nan_to_num(standard_errors(errors - errors[:, [entry]], independent))
