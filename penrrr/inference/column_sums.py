"""The passes over a large X that its score tests need. In shapes, k is a number of its columns."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from penrrr.inference.adjustment import Adjustment
from penrrr.inference.algebra import blocks, divide_or_zero, symmetric_power, transpose
from penrrr.inference.readers import ColumnReader
from penrrr.inference.regression import Regression
from penrrr.inference.whitening import LowRankWhitener
from penrrr.inference.working_model import WorkingModel

_ROWS_A_PASS = 48


class ColumnSums(NamedTuple):
    """Of columns that are net of the covariates, and not yet adjusted for anything else."""

    information: np.ndarray  # b × k × a × a
    pooled_squares: np.ndarray  # k: their sums of squares in the pooled model
    sandwich: np.ndarray  # q × k: the variance of their effects, or 0 if the sandwich is not used
    effective_rows: np.ndarray  # k: (Σx²)² / Σx⁴, which for a rare variant is about its carriers


def weighted_products(reader: ColumnReader, working: WorkingModel, M: np.ndarray) -> np.ndarray:
    """any × p × a: the products of some rows M of the regressions with all the weighted columns."""
    rows = working.by_data_row(M)
    count, a, n = rows.shape
    return transpose(reader.left_times(rows.reshape(-1, n)).reshape(count, a, -1))


def explained_squares(adjustment: Adjustment, pooled: WorkingModel) -> np.ndarray:
    """What the adjustment takes from each column's sum of squares, in the pooled model."""
    model = adjustment.model
    whitener = adjustment.background.row_whitener
    design = pooled.weigh(np.hstack([model.design.U, adjustment.columns(adjustment.strong)]))
    if whitener is None:
        (rows,) = Regression(design, pooled.Y, model.clusters, model.n).Q
    else:
        assert isinstance(whitener, LowRankWhitener)
        Q = Regression(whitener.apply(design), pooled.Y, model.clusters, model.n).Q
        rows = np.vstack([whitener.apply(Q)[0], whitener.removed_rows()])
    explained = np.zeros(adjustment.grouping.starts[-1])
    for some in model.steps(blocks(len(rows), model.n_contrasts, _ROWS_A_PASS)):
        products = weighted_products(adjustment.reader, pooled, rows[some])
        explained += np.einsum("rpa,rpa->p", products, products)
    return explained


def column_sums(
    adjustment: Adjustment,
    working: WorkingModel,
    pooled: WorkingModel,
    residuals: np.ndarray,
    columns: np.ndarray,
) -> ColumnSums:
    """In one pass, for a regression of the `working` model that leaves these residuals."""
    model = adjustment.model
    W = working.sqrt_w @ working.sqrt_w
    b, n, a, _ = W.shape
    by_entry = W.transpose(0, 2, 3, 1).reshape(-1, n)
    pooled_weights = (pooled.sqrt_w[0] ** 2).sum(axis=(1, 2))
    row_scores = working.by_data_row(residuals)
    has_clusters = model.clusters.count < n
    weights = np.vstack([np.ones(n), pooled_weights, by_entry, (row_scores**2).sum(axis=1)])

    k = len(columns)
    sums = np.empty((len(by_entry), k))
    squares = np.empty((len(weights), k))
    fourths = np.empty(k)
    plain_squares, pooled_squares = squares[:2]
    information, sandwich = np.split(squares[2:], [len(by_entry)])
    for span in model.steps(model.design.spans(k)):
        X = adjustment.reader.columns(columns[span])
        X_squared = X**2
        sums[:, span] = by_entry @ X
        squares[:, span] = weights @ X_squared
        fourths[span] = np.einsum("nk,nk->k", X_squared, X_squared)
        if has_clusters:
            sandwich[:, span] = _by_cluster(X, row_scores, model.clusters.index[::a])

    totals = sums.reshape(b, a, a, k).transpose(0, 3, 1, 2)
    information = information.reshape(b, a, a, k).transpose(0, 3, 1, 2)
    sandwich = divide_or_zero(sandwich, np.einsum("bkaa->bk", information))
    if not model.robust:
        sandwich[:] = 0.0
    if model.data.layout.intercept:  # a column can be constant where one response is observed
        information = information - totals @ symmetric_power(W.sum(axis=1), -1)[:, None] @ totals
    effective_rows = divide_or_zero(plain_squares**2, fourths)
    return ColumnSums(information, pooled_squares, sandwich, effective_rows)


def _by_cluster(X: np.ndarray, row_scores: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """q × k: the sum of the clusters' squared scores. Those of a column of ones are q × a × n."""
    q, a, n = row_scores.shape
    X = np.ascontiguousarray(X)
    squares = np.zeros((q, X.shape[1]))
    for response, contrast in np.ndindex(q, a):
        scores = sparse.csc_array((row_scores[response, contrast], cluster, np.arange(n + 1))) @ X
        squares[response] += np.einsum("gk,gk->k", scores, scores)
    return squares
