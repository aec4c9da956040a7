"""The closed forms of the jackknife, against fits that really leave each cluster out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from penrrr.inference.algebra import weighted_sums
from penrrr.inference.clusters import Clusters
from penrrr.inference.error_model import ErrorModel
from penrrr.inference.jackknife import Jackknife
from penrrr.inference.regression import Regression
from penrrr.inference.residuals import TermResiduals

N, Q = 30, 3


def jackknife(D, Y, labels, m, added):
    """For the term in D's last m rows. D is b × c × n."""
    fit = Regression(D[:, :-m] if added else D, Y, Clusters(labels), len(labels))
    columns = np.arange(D.shape[1])[None, -m:]
    term = fit.added_terms(D[:, None, -m:]) if added else fit.own_terms(columns)
    residuals = TermResiduals(fit.residuals, term, weighted_sums(term.z, Y[:, None]))
    return Jackknife.of(fit, term, ErrorModel.estimate(fit, None, None)), term, residuals


@pytest.mark.parametrize("added", [False, True])
@given(
    seed=st.integers(0, 999),
    m=st.integers(1, 3),
    count=st.sampled_from([N, 11]),
    b=st.sampled_from([1, Q]),
)
def test_the_changes_are_those_of_leaving_each_cluster_out(added, seed, m, count, b):
    r = np.random.default_rng(seed)
    D, Y, labels = r.normal(size=(b, 6, N)), r.normal(size=(Q, N)), r.permutation(N) % count
    ours, term, residuals = jackknife(D, Y, labels, m, added)

    def effects(keep):
        fits = [np.linalg.lstsq(D[k % b].T[keep], Y[k, keep], None)[0][-m:] for k in range(Q)]
        return np.linalg.solve(term.to_coefficients[:, 0], np.array(fits)[..., None])[..., 0]

    whole = effects(labels >= 0)
    changes = np.array([whole - effects(labels != g) for g in range(count)])
    assert_allclose(residuals.effects[:, 0], whole)
    assert_allclose(ours.sum_of_squares(residuals)[:, 0, 0], (changes**2).sum(axis=(0, 2)))
    axes = r.normal(size=(2, Q))
    along = np.einsum("dq,gqm->gmd", axes, changes)
    assert_allclose(
        ours.sum_of_products(residuals, axes)[0], np.einsum("gad,gbe->abde", along, along)
    )


@pytest.mark.parametrize("added", [False, True])
@pytest.mark.parametrize(("n", "carriers"), [(200, 2), (200, 5), (200, 30), (16, 8), (16, 3)])
def test_the_freedom_is_near_bell_and_mccaffreys(n, carriers, added):
    D = np.array([np.ones(n), np.arange(n) < carriers])
    ours = jackknife(D[None], np.ones((1, n)), np.arange(n), 1, added)[0]
    whole = np.linalg.pinv(D.T)[1]
    changes = np.array([np.linalg.pinv((D * (np.arange(n) != i)).T)[1] - whole for i in range(n)])
    gram = changes @ changes.T
    assert ours.df.item() == pytest.approx(np.trace(gram) ** 2 / np.sum(gram**2), rel=0.15)
