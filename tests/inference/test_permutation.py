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


@pytest.mark.parametrize("by", ["component", "term"])
@pytest.mark.parametrize("right", ["dose", "x + dose", "x + C(dose)"])
def test_a_term_that_strata_hold_fixed_is_refused_and_both_remedies_work(by, right):
    rng, block = np.random.default_rng(0), np.arange(120) // 4
    df = pd.DataFrame({"block": block, "dose": block % 3, "x": rng.normal(size=120)})
    df["y"] = 3 * df["dose"] + df["x"] + rng.normal(size=120)
    run, term = {"n": 19, "by": by, "n_jobs": 1}, right.split()[-1]
    with pytest.raises(
        penrrr.InputError, match=r"constant within each of them: C?\(?dose.*groups="
    ):
        penrrr.fit(f"y ~ {right}", df, **NULL).permutation_test(strata="block", **run)
    grouped = penrrr.fit(f"y ~ {right}", df, groups="block", **NULL)
    assert grouped.permutation_test(**run).pvalues.iloc[-1] == 0.05
    within = penrrr.fit("y ~ x", df, covariates=term, **NULL)
    assert within.permutation_test(strata="block", **run).pvalues.iloc[0] == 0.05


def test_strata_as_a_covariate_leave_only_the_terms_that_vary_within_them():
    Y, X = draw(p=4)
    X[:, 0] = block = np.arange(80) // 20
    res = fit(Y, X, covariates=np.eye(4)[block, 1:], **NULL)
    pvalues = res.permutation_test(19, by="term", strata=block, n_jobs=1).pvalues
    assert list(pvalues.isna()) == [True, False, False, False]


@pytest.mark.parametrize("strata", [None, np.arange(40) // 8])
@pytest.mark.parametrize(
    ("unit", "options"),
    [
        (1, {}),
        (1e100, {}),
        (1e-100, {}),
        (1, {"weights": np.arange(1, 41)}),
        (1, {"family": "huber"}),
    ],
)
def test_a_term_of_an_exact_fit_has_the_least_p_value(unit, options, strata):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 4))
    res = fit(unit * X[:, :2] @ rng.normal(size=(2, 3)), X, rank=3, penalty=None, **options)
    test = res.permutation_test(19, by="term", strata=strata, n_jobs=1)
    assert list(test.pvalues) == [0.05, 0.05, 1, 1]
