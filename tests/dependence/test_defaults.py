"""Series, visits and replicates of pure noise, with nothing said of them."""

import numpy as np
import pandas as pd
import pytest
from related import (
    FIXED,
    RIDGES,
    covered,
    cv_rsquared,
    discoveries,
    fit,
    frame,
    said,
    series,
    visits,
)
from sklearn.model_selection import KFold, TimeSeriesSplit

import penrrr


@pytest.fixture(scope="module")
def unrelated():
    rng = np.random.default_rng(0)
    return series(rng, 1500, 30), series(rng, 1500, 20)


def test_two_unrelated_series_claim_nothing(unrelated):
    Y, X = unrelated
    res = fit(Y[:1000], X[:1000], {})
    assert abs(cv_rsquared(res)) < 0.02
    assert discoveries(res) == 0
    assert abs(res.cross_validate().table.loc["model", "rsquared"]) < 0.03
    assert 0.93 < covered(res, X[1000:], Y[1000:]) < 0.98
    assert res.permutation_test(99).pvalue > 0.05
    assert "Neighbouring rows are related" in said(res)
    assert "runs of rows" in said(res)


def test_time_false_takes_them_for_independent(unrelated):
    Y, X = (each[:1000] for each in unrelated)
    res = fit(Y, X, RIDGES | {"rank": 20}, time=False)
    assert cv_rsquared(res) > 0.08
    assert discoveries(res) == 20
    assert "time=False" not in said(res)


def test_a_time_series_splitter_serves_inside_and_outside(unrelated):
    Y, X = (each[:1000] for each in unrelated)
    res = fit(Y, X, RIDGES | {"rank": 20, "cv": TimeSeriesSplit(5)})
    assert discoveries(res) == 0
    assert "on both sides" not in said(res)
    for cv in 5, TimeSeriesSplit(5):
        nested = res.cross_validate(cv)
        assert nested.table.loc["model", "rsquared"] < 0.02
    assert nested.predictions.iloc[:100].isna().all(axis=None)  # the first rows only train


def test_shuffled_folds_of_the_users_own_are_called_out(unrelated):
    Y, X = (each[:500] for each in unrelated)
    res = fit(Y, X, RIDGES | {"rank": 20, "cv": KFold(5, shuffle=True)})
    assert "put related rows on both sides" in said(res)
    assert "put related rows on both sides" in said(res.cross_validate(KFold(3, shuffle=True)))
    assert covered(res, unrelated[1][500:], unrelated[0][500:]) > 0.93


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("named", [False, True])
def test_the_tests_hold_on_visits(family, named):
    found, plain = [], []
    for seed in range(6):
        rng, subject = np.random.default_rng(seed), np.arange(320) // 8
        Y, X = visits(rng, subject, 4, 0.7), visits(rng, subject, 20, 0.7)
        Y = {"gaussian": Y, "binomial": Y > 0, "poisson": rng.poisson(np.exp(Y / 2))}[family]
        df, cv = frame(Y, X), {}
        if named:  # and in any order
            df, cv = df.assign(subject=subject).sample(frac=1, random_state=0), {"cv": "subject"}
        options = {"family": family, **FIXED, **cv}
        found.append(discoveries(penrrr.fit("y0 + ... + y3 ~ .", df, **options)))
        plain.append(discoveries(penrrr.fit("y0 + ... + y3 ~ .", df, time=False, **options)))
    assert np.count_nonzero(found) <= 2
    assert sum(plain) >= sum(found) + 4


@pytest.mark.parametrize("subjects", [12, 40])
def test_the_labels_of_cv_are_the_clusters(subjects):
    rng = np.random.default_rng(0)
    subject = rng.permutation(np.arange(240) % subjects)
    Y, X = visits(rng, subject, 3), visits(rng, subject, 5)
    res, grouped = fit(Y, X, FIXED | {"cv": subject}), fit(Y, X, groups=subject)
    np.testing.assert_allclose(res.infer().terms, grouped.infer().terms)
    assert f"each of cv's {subjects} labels" in said(res)


def test_a_few_labels_that_are_only_folds_are_not():
    rng = np.random.default_rng(0)
    res = fit(
        rng.normal(size=(240, 3)), rng.normal(size=(240, 5)), RIDGES | {"cv": np.r_[:240] % 12}
    )
    assert res.infer().cov_type == "robust"


@pytest.mark.parametrize("jitter", [0.05, 0.0])
def test_triplicates_count_once(jitter):
    rng, sample = np.random.default_rng(1), np.arange(120) // 3
    if not jitter:
        sample = rng.permutation(sample)
    Y, X = visits(rng, sample, 4, jitter), visits(rng, sample, 100, jitter)
    res = fit(Y, X, {})
    assert abs(cv_rsquared(res)) < 0.1
    assert 0.9 < covered(res, rng.normal(size=(500, 100)), rng.normal(size=(500, 4))) < 0.99
    assert ("40 runs of about 3 rows" if jitter else "copies of another: 80.") in said(res)
    np.testing.assert_allclose(res.infer().terms, fit(Y, X, groups=sample).infer().terms)
    assert cv_rsquared(fit(Y, X, RIDGES | {"rank": 4}, time=False)) > 0.8


def test_a_series_that_was_pasted_in_twice_counts_once():
    rng = np.random.default_rng(0)
    Y, X = series(rng, 200, 3), series(rng, 200, 5)
    once, twice = fit(Y, X, RIDGES), fit(np.vstack([Y, Y]), np.vstack([X, X]), RIDGES)
    np.testing.assert_allclose(twice.cv_curve["cv_error"], once.cv_curve["cv_error"], 0.1)
    np.testing.assert_allclose(twice.infer().bse, once.infer().bse, 0.05)


def test_random_walks_make_few_discoveries_and_are_called_drifting():
    fits = []
    for seed in range(20):
        walks = np.random.default_rng(seed).normal(size=(300, 10)).cumsum(axis=0)
        fits.append(fit(walks[:, :4], walks[:, 4:]))
    assert sum(discoveries(res) > 0 for res in fits) <= 5
    assert "Consider their differences" in said(fits[0])


def test_a_real_effect_in_a_series_is_found_and_predicted():
    rng = np.random.default_rng(0)
    X = series(rng, 600, 8, 0.8)
    Y = 0.5 * X[:, :1] + series(rng, 600, 4, 0.8)
    res = fit(Y, X, {"rank": 1, "penalty": "lasso"})
    assert list(res.infer().terms.query("qvalue < 0.01").index) == ["X1"]
    assert 0.1 < cv_rsquared(res) < 0.3  # of 0.2
    assert res.bootstrap(5).selection_frequency["X1"] == 1
    assert res.split_test(5).pvalues.idxmin() == "X1"


@pytest.mark.parametrize(("name", "most"), [("wq", 0.07), ("atp1d", 0.81), ("andro", 0.2)])
def test_real_series_are_not_flattered(shared, name, most):
    """Shuffled folds give 0.09, 0.83 and 0.52."""
    df = pd.read_csv(shared / "data" / "real" / f"{name}.csv.gz")
    Y = df.filter(regex="^y_")
    assert cv_rsquared(fit(Y, df.drop(columns=Y.columns), {})) < most


@pytest.mark.parametrize("labels", [np.arange(500) % 25, np.arange(500) // 3])
def test_labels_that_cut_through_a_series_are_no_clusters(unrelated, labels):
    res = fit(*(each[:500] for each in unrelated), RIDGES | {"cv": labels})
    assert discoveries(res) == 0
    assert "put related rows on both sides" in said(res)


def test_labels_that_are_clusters_outrank_an_empty_time_and_warn_of_lags():
    rng = np.random.default_rng(0)
    subject = rng.permutation(np.arange(240) % 30)
    df = frame(visits(rng, subject, 1), visits(rng, subject, 1)).assign(subject=subject)
    assert "30 labels" in said(penrrr.fit("y0 ~ x0", df, cv="subject", time=True, **FIXED))
    with pytest.warns(penrrr.PenrrrWarning, match="use groups="):
        penrrr.fit("y0 ~ lag(x0)", df, cv="subject", **FIXED)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_copies_of_coarse_responses_count_where_x_is_fine(family):
    rng = np.random.default_rng(0)
    sample = rng.permutation(np.arange(120) // 3)
    y = visits(rng, sample, 1, 0.0).round(1)
    res = fit(y if family == "gaussian" else y > 0, visits(rng, sample, 30, 0.0), family=family)
    assert "copies of another: 80." in said(res)


def test_strata_serve_a_frame_sorted_by_them():
    rng, block = np.random.default_rng(0), np.arange(150) // 50
    Y, X = visits(rng, block, 4, 0.5), visits(rng, block, 3, 0.5)
    res, plain = fit(Y, X), fit(Y, X, time=False)
    assert "sorted by something" in said(res)
    assert res.permutation_test(19, strata=block).pvalue == (
        plain.permutation_test(19, strata=block).pvalue
    )


def test_the_permutation_test_holds_on_wide_series_and_finds_a_signal():
    def pvalue(seed, effect):
        rng = np.random.default_rng(seed)
        X = series(rng, 120, 100, 0.95)
        Y = effect * X[:, :1] + series(rng, 120, 4, 0.95)
        return fit(Y, X, FIXED | {"lam": 10}).permutation_test(19, n_jobs=1).pvalue

    assert sum(pvalue(seed, 0) <= 0.05 for seed in range(20)) <= 3
    assert sum(pvalue(seed, 4) <= 0.05 for seed in range(5)) >= 4
