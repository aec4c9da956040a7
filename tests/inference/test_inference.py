import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from plain import draw, fit
from scipy import stats

import penrrr
from penrrr.core.data import Data
from penrrr.core.families import Gaussian, Likelihood
from penrrr.core.layout import Layout
from penrrr.core.matrix import as_matrix
from penrrr.inference import splitting
from penrrr.tuning import retuning

TRUE = ["X1", "X2", "X3", "X4"]


@pytest.fixture(scope="module")
def res():
    return fit(*draw(n=150, rho=0, seed=4), rank=2)


@pytest.mark.parametrize("method", ["bootstrap", "split_test", "permutation_test"])
def test_the_seed_decides_and_threads_do_not(res, method):
    one, two, other = (
        getattr(res, method)(8, seed=s, n_jobs=j) for s, j in [(1, 1), (1, 2), (2, 2)]
    )
    assert one.table.equals(two.table)
    assert method == "permutation_test" or not one.table.equals(other.table)
    assert one.title in str(one.summary())
    assert one.note.split()[0] in str(res.summary(inference=one))


def test_bootstrap_tells_stable_terms_from_noise(res):
    boot = res.bootstrap(30)
    assert (boot.selection_frequency[TRUE] == 1).all()
    assert boot.selection_frequency.drop(TRUE).mean() < 0.7
    true = boot.table.loc[TRUE]
    assert ((true["5%"] < true["importance"]) & (true["importance"] < true["95%"])).all()
    signs = np.sign(boot.coefs.median().unstack().loc[TRUE])
    sure = boot.sign_frequency.loc[TRUE] == 1
    assert sure.mean(axis=None) > 0.7
    assert (signs == np.sign(res.coef.loc[TRUE]))[sure].all(axis=None)
    assert "confidence" not in str(boot.summary()).lower()
    assert "Frequency" in res.summary(inference=boot).as_html()


def test_bootstrap_retunes_on_whole_groups_with_no_copy_in_another_fold(monkeypatch):
    (Y, X), groups = draw(n=60), np.arange(60) // 3
    res, seen = fit(Y, X, rank=2, groups=groups, weights=np.full(60, 2.0)), []

    def spy(data, folds, plan, tune=retuning.tune, **options):
        seen.append((data, folds, outcome := tune(data, folds, plan, **options)))
        return outcome

    monkeypatch.setattr(retuning, "tune", spy)
    res.bootstrap(4, n_jobs=1)
    assert len({outcome.fit.candidate.lam for *_, outcome in seen}) == 4
    for data, folds, _ in seen:
        assert len(np.unique(data.X.values, axis=0)) == data.n < 60
        assert data.weights.sum() == 120
        rows = pd.DataFrame({"group": data.clusters, "copies": data.weights, "fold": folds.block})
        assert (rows.value_counts() == 3).all()


def data_of(Y, X, starts, **extras):
    layout = Layout(np.array(starts), True, Likelihood((Gaussian(),) * Y.shape[1]), True)
    return Data(Y, as_matrix(X), np.ones((len(Y), 1)), layout, **extras)


def test_the_second_halfs_test_is_manova():
    Y, X = draw(n=40, p=5, q=3, noise=6)
    ours = splitting.term_pvalues(data_of(Y, X, [0, 1, 2, 5]), Y, np.arange(3))
    rows = [
        (name, np.eye(6)[columns]) for name, columns in [("a", [1]), ("b", [2]), ("c", [3, 4, 5])]
    ]
    tests = sm.MANOVA(Y, sm.add_constant(X)).mv_test(rows).results
    theirs = [tests[name]["stat"].loc["Wilks' lambda", "Pr > F"] for name in "abc"]
    np.testing.assert_allclose(ours, theirs, rtol=1e-7)


def test_with_groups_it_is_the_cluster_jackknife():
    (Y, X), groups = draw(n=60, p=3, q=1, rank=1, p0=1, noise=3), np.arange(60) // 4
    w, D = 1.0 + np.arange(60) % 3, sm.add_constant(X)
    ours = splitting.term_pvalues(
        data_of(Y, X, range(4), weights=w, clusters=groups), Y, np.arange(3)
    )
    keeps = [groups >= 0] + [groups != g for g in range(15)]
    whole, *rest = (sm.WLS(Y[keep, 0], D[keep], w[keep]).fit().params[1:] for keep in keeps)
    t = whole / np.linalg.norm(np.array(rest) - whole, axis=0)
    np.testing.assert_allclose(ours, 2 * stats.t.sf(np.abs(t), 14), rtol=1e-7)


def test_a_duplicated_column_cannot_be_significant():
    Y, X = draw(p=3, p0=3)
    pvalues = splitting.term_pvalues(data_of(Y, X[:, [0, 0, 1, 2]], range(5)), Y, np.arange(4))
    assert pvalues[0] == pvalues[1] == 1
    assert pvalues[2] < 1e-3


def test_aggregation_takes_the_best_quantile_and_pays_for_looking():
    column = np.r_[np.full(10, 0.001), np.ones(10)][:, None]
    assert splitting.aggregate(column) == pytest.approx(0.002 * (1 - np.log(0.05)))


def test_split_test_finds_the_true_terms_alone(res):
    pvalues = res.split_test(10).pvalues
    assert list(pvalues.index[pvalues < 0.05]) == TRUE


def test_permutations_find_the_rank():
    pvalues = fit(*draw(n=150, seed=4), rank=4, penalty="lasso").permutation_test(39).pvalues
    assert list(pvalues <= 0.05) == [True, True, False, False]


@pytest.mark.parametrize("extras", [{}, {"groups": np.arange(80) // 4}])
def test_permutations_allow_for_covariates(extras):
    rng = np.random.default_rng(2)
    u = rng.normal(size=(80, 1))
    Y, X = u + rng.normal(size=(80, 3)), u + rng.normal(size=(80, 6))
    assert fit(Y, X, rank=1, **extras).permutation_test(39).pvalue == 1 / 40
    assert fit(Y, X, rank=1, covariates=u, **extras).permutation_test(39).pvalue > 0.1


def test_what_is_not_valid_for_a_family_is_refused():
    Y, X = draw()
    options = {"family": "binomial", "rank": 1, "penalty": "lasso", "lam": 0.1}
    res = fit(1.0 * (Y > 3), X, **options)
    assert res.permutation_test(19).pvalue == 0.05
    assert res.bootstrap(3).selection_frequency.max() == 1
    with pytest.raises(penrrr.InputError, match="valid only for complete Gaussian"):
        res.split_test()
    with pytest.raises(penrrr.InputError, match="n must be an integer"):
        res.bootstrap(0)
