"""The principal components of some or all of Z's groups, for tall and for wide data."""

from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.columns import DenseColumns, check_size
from penrrr.core.predictors import Predictors
from penrrr.core.scaling import ROUNDING, ROW_ROUNDING
from penrrr.core.threads import raise_if_stopped

_BATCH_ENTRIES = 2_000_000  # of a wide Z, that are formed at a time
_LEAST_BATCH_COLUMNS = 256


class PrincipalComponents(NamedTuple):
    """Z's m components that have variance."""

    variances: Array  # m
    train: Array  # m × rows: the scores, scaled to unit variance
    test: Array  # the same scores on the held-out rows
    #: m × p: each score's coefficients on Z's columns. For wide data it is m × rows instead, and
    #: the coefficients are its product with Z.
    weights: Array


def uses_row_products(predictors: Predictors, groups: Array) -> bool:
    """Whether the components come from the rows' products, and not from the columns'."""
    has_all_groups = len(groups) == predictors.grouping.n_groups
    return has_all_groups and predictors.p > len(predictors.split.train.w)


def principal_components(
    predictors: Predictors, groups: Array, exact: bool, multipliers: Array | None
) -> PrincipalComponents:
    """The components of these groups, with each column divided by the root of its `multipliers`.

    `exact` takes them from Z itself, and not from its square. That is slower, but tells apart
    columns that differ only in their seventh digit.
    """
    if uses_row_products(predictors, groups):
        return _from_rows(predictors, multipliers)
    return _from_columns(predictors, groups, exact, multipliers)


def _from_columns(
    predictors: Predictors, groups: Array, exact: bool, multipliers: Array | None
) -> PrincipalComponents:
    split = predictors.split
    widths = predictors.grouping.widths[groups]
    p = int(widths.sum())
    check_size(p, p)
    Z = predictors.columns(groups, split.train)
    divisors = np.ones(p)
    if exact:  # there is no ridge then, so columns in their own units may be evened out
        divisors = np.sqrt(predictors.scaling.curvature[groups].repeat(widths))
    if multipliers is not None:
        divisors *= np.sqrt(multipliers)

    if exact and isinstance(Z, DenseColumns):
        R = np.linalg.qr((Z.transposed * np.sqrt(split.train.w)).T / divisors, "r")
        _, singular_values, directions = np.linalg.svd(R, full_matrices=False)
        variances = singular_values**2
        keep = variances > ROW_ROUNDING * p
    else:
        variances, vectors = np.linalg.eigh(Z.gram(split.train.w) / np.outer(divisors, divisors))
        directions = vectors.T
        keep = variances > ROUNDING * variances.sum()

    weights = directions[keep] / np.sqrt(variances[keep, None]) / divisors
    train = test = Z.scores(weights)
    if split.is_fold:
        test = predictors.columns(groups, split.test).scores(weights)
    return PrincipalComponents(variances[keep], train, test, weights)


def _from_rows(predictors: Predictors, multipliers: Array | None) -> PrincipalComponents:
    split = predictors.split
    sqrt_w = np.sqrt(split.train.w)
    n = len(sqrt_w)
    check_size(n, n)

    # The products of the training rows with each other, and with the held-out rows
    products = np.zeros((n, n))
    test_products = np.zeros((n, len(split.test.w)))
    for groups in _batches(predictors):
        raise_if_stopped()
        weighted = divided = predictors.columns(groups, split.train).transposed * sqrt_w
        if multipliers is not None:
            divided = weighted / multipliers[predictors.grouping.columns(groups), None]
        products += divided.T @ weighted
        if split.is_fold:
            test_products += divided.T @ predictors.columns(groups, split.test).transposed

    variances, vectors = np.linalg.eigh(products)
    keep = variances > ROUNDING * variances.sum()
    directions = vectors.T[keep]
    weights = directions / variances[keep, None]
    train = directions / sqrt_w
    test = weights @ test_products if split.is_fold else train
    return PrincipalComponents(variances[keep], train, test, weights * sqrt_w)


def _batches(predictors: Predictors) -> list[Array]:
    """All the groups, a few at a time."""
    width = max(_BATCH_ENTRIES // len(predictors.split.train.w), _LEAST_BATCH_COLUMNS)
    batch = predictors.grouping.starts[:-1] // width
    return np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch)) + 1)
