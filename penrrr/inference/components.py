"""The leading principal components of a large X, which stand for all of it in the background."""

import numpy as np

from penrrr.inference.algebra import TINY
from penrrr.inference.model_under_test import ModelUnderTest

#: The most components.
MOST_COMPONENTS = 200

_COLUMNS_A_COMPONENT = 20  # with fewer, a component would be little but a few of the terms
_SAMPLE_ENTRIES = 100_000_000
_LEAST_SAMPLE = 5000  # columns
_PASSES = 3  # of subspace iteration
_LEAST_EIGENVALUE = 1e-8  # of the largest; any less is rounding error


def leading_components(model: ModelUnderTest) -> np.ndarray:
    """F, n × k, such that FFᵀ and a multiple of I add up to about XXᵀ / p.

    They come from evenly spaced columns, as geneticists thin out linked variants.
    """
    design = model.design
    n, p = design.shape
    k = min(MOST_COMPONENTS, p // _COLUMNS_A_COMPONENT, n)
    if k == 0:
        return np.empty((n, 0))
    count = min(max(_SAMPLE_ENTRIES // n, _LEAST_SAMPLE), p)
    sample = np.arange(count) * p // count

    image = np.random.default_rng(0).normal(size=(n, k))
    for _ in range(_PASSES):
        basis = np.linalg.qr(image)[0]
        image = np.zeros((n, k))
        trace = TINY
        for span in model.steps(design.spans(count)):
            X = design.columns(sample[span])
            image += X @ (X.T @ basis)
            trace += np.einsum("nk,nk->", X, X)

    # Nyström's approximation, which gets one more step out of the last pass.
    values, vectors = np.linalg.eigh(basis.T @ image)
    is_real = values > _LEAST_EIGENVALUE * max(values[-1], TINY)
    factor = image @ (vectors[:, is_real] / np.sqrt(values[is_real]))
    values, vectors = np.linalg.eigh(factor.T @ factor)

    # The other eigenvalues are taken to be equal. That level, in every direction, counts as noise.
    level = max(trace - values.sum(), 0.0) / max(n - len(values), 1)
    stands_out = values > level
    excess = (1 - level / values[stands_out]) * n / trace
    return np.asfortranarray(factor @ (vectors[:, stands_out] * np.sqrt(excess)))
