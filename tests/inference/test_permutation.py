import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from plain import draw, fit

import penrrr
from penrrr.datasets import simulate

NULL = {"rank": 1, "penalty": "lasso", "lam": 100.0}


def test_unequal_variances_do_not_pass_for_an_association():
    rejected, level = [], 1.0 * (np.arange(60) < 20)[:, None]
    for seed in range(60):
        Y, X = np.random.default_rng(seed).normal(size=(2, 60, 8)) * (1 + 3 * level)
        test = fit(Y, X, covariates=level, **NULL).permutation_test(19, seed=seed, n_jobs=1)
        rejected.append(test.pvalue <= 0.05)
    assert np.mean(rejected) < 0.12


def test_one_strong_pair_among_many_is_found_and_named():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(100, 150)), rng.normal(size=(100, 80))
    Y[:, 4] -= 0.8 * X[:, 6]
    test = fit(Y, X, **NULL).permutation_test(39, n_jobs=1)
    assert test.pvalue == 1 / 40
    ((term, _, response, r, _),) = test.pairs.query("pvalue <= 0.05").to_numpy()
    assert (term, response, r) == ("X7", "Y5", pytest.approx(np.corrcoef(X[:, 6], Y[:, 4])[0, 1]))


def test_strata_keep_what_differs_between_blocks():
    rng, block = np.random.default_rng(0), np.arange(80) // 10
    Y, X = rng.normal(size=(2, 80, 4)) + block[:, None]
    res = fit(Y, X, **NULL)
    assert res.permutation_test(39, n_jobs=1).pvalue == 1 / 40
    assert res.permutation_test(39, strata=block, n_jobs=1).pvalue > 0.1
    Y[:, 0] += 2 * (X[:, 0] - block)
    assert fit(Y, X, **NULL).permutation_test(39, strata=block, n_jobs=1).pvalue == 1 / 40


def test_each_terms_f_is_vegans(shared):
    df = pd.read_csv(shared / "data" / "real" / "mite.csv.gz", keep_default_na=False)
    Y = df.filter(like="y_")
    df[Y.columns] = np.sqrt(Y.div(Y.sum(axis=1), axis=0))
    formula, options = f"{'+'.join(Y)} ~ SubsDens + WatrCont + Substrate", {"standardize_y": False}
    res = penrrr.fit(formula, df, covariates="Topo + Shrub", **NULL, **options)
    table = res.permutation_test(by="term", n_jobs=1).table
    assert_allclose(table["statistic"], [4.7999, 11.5702, 1.7874], atol=5e-5)
    assert list(table["df"]) == [1, 1, 6]
    assert (table["pvalue"] < 0.03).all()


def test_counts_are_tested_about_their_offset_and_covariates():
    rng = np.random.default_rng(1)
    X, u, effort = rng.normal(size=(150, 3)), rng.normal(size=(150, 1)), rng.normal(size=150)
    X[:, 0] += effort + u[:, 0]
    Y = rng.poisson(np.exp(effort[:, None] + u * [0.5, -0.5]))
    options = {"family": "poisson", "covariates": u, **NULL}
    assert fit(Y, X, **options).permutation_test(39, n_jobs=1).pvalue <= 0.05
    test = fit(Y, X, offset=effort, **options).permutation_test(39, n_jobs=1)
    assert test.pvalue > 0.05
    null = sm.GLM(Y[:, 0], sm.add_constant(u), sm.families.Poisson(), effort).fit()
    x = sm.OLS(X[:, 0], sm.add_constant(u)).fit().resid
    assert test.pairs["correlation"][0] == pytest.approx(np.corrcoef(x, null.resid_response)[0, 1])


def test_classes_are_tested_by_term_and_by_component():
    df, _ = simulate(n=300, p=4, q=4, p0=2, rank=1, family="multinomial", seed=3)
    res = penrrr.fit("Y ~ .", df, family="multinomial", rank=2, penalty=None)
    assert list(res.permutation_test(39, n_jobs=1).pvalues <= 0.025) == [True, False]
    pvalues = res.permutation_test(39, by="term", n_jobs=1).pvalues
    assert list(pvalues <= 0.025) == [True, True, False, False]


@pytest.mark.parametrize(
    ("p", "model", "options", "message"),
    [
        (5, {}, {"by": "margin"}, "by='margin' is not one of 'component', 'term'"),
        (90, {}, {"by": "term"}, "needs more rows than columns"),
        (5, {}, {"strata": np.arange(80)}, "nothing to permute"),
        (5, {}, {"strata": [None, 1] * 40}, "no label for 40"),
        (
            5,
            {"groups": np.arange(80) // 4},
            {"strata": [0, 1] * 40},
            "mix rows of different groups",
        ),
    ],
)
def test_refusals_name_their_cause(p, model, options, message):
    with pytest.raises(penrrr.InputError, match=message):
        fit(*draw(p=p), **model, **NULL).permutation_test(**options)


def test_a_selected_term_does_not_count_twice_towards_a_second_component():
    """What the first score leaves of X1 is a small copy of X2, and must stay small."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    Y = np.outer(X[:, 0], [3, -3, 3, -3]) + rng.normal(size=(200, 4))
    test = fit(Y, X, rank=2, penalty=None).permutation_test(9)
    residuals = [M - np.c_[X[:, 0], np.ones(200)] @ np.polyfit(X[:, 0], M, 1) for M in (X[:, 1], Y)]
    across = residuals[1] - np.outer(residuals[1] @ [1, -1, 1, -1], [1, -1, 1, -1]) / 4
    alone = np.linalg.norm(np.corrcoef(residuals[0], across.T)[0, 1:])
    assert test.table["statistic"]["RR2"] == pytest.approx(alone, rel=0.1)  # and not √2 times it
