"""The summary's CV R-squared allows for the choice among candidates."""

import re
import zipfile

import dask.array as da
import numpy as np
import pytest
from plain import default_fit, draw, fit
from sklearn.model_selection import LeaveOneOut, ShuffleSplit

import penrrr

VERDICT = "no better than the mean"


def words(res):
    return " ".join(str(res.summary()).split())


def figure(res):
    return penrrr.compare(res).loc["fit"].loc[["cv_rsquared", "cv_rsquared_se"]].iloc[:, 0].tolist()


def own_figure(res):
    return 1 - penrrr.compare(res).loc["fit"].loc["cv_error"].item() / res.record.outcome.null_error


def noise(seed, n=20, p=50, q=2):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, q)), rng.normal(size=(n, p))


def test_against_a_plain_loop():
    (Y, X), rng = noise(3, n=30, p=8), np.random.default_rng(0)
    Y[:, 0] += 0.6 * X[:, 0]
    tests = [
        labels == k for labels in rng.permuted([np.arange(30) % 5] * 2, axis=1) for k in range(5)
    ]
    pairs, lams = [(np.flatnonzero(~t), np.flatnonzero(t)) for t in tests], [9, 0.5, 0.4, 0.3, 0.2]
    options = {"rank": 1, "penalty": "lasso"}

    def error(test, lam):
        return np.mean(
            (fit(Y[~test], X[~test], lam=lam, **options).predict(X[test]) - Y[test]) ** 2
        )

    table = np.array([[error(test, lam) for lam in lams] for test in tests]).reshape(2, 5, 5)
    scored = np.zeros((2, 5))
    for repeat, first in np.ndindex(2, 5):
        order = (first + np.arange(5)) % 5
        best = table[repeat, order[2:]].sum(axis=0).argmin()
        scored[repeat, order[:2]] += table[repeat, order[:2], best] / 2
    scored = scored.ravel()
    null = table[..., 0].ravel()
    ratio = scored.mean() / null.mean()
    se = np.std(scored - ratio * null, ddof=1) * np.sqrt(1 / 5 + 1 / 4) / null.mean()
    res = fit(Y, X, lam=lams, cv=pairs, **options)
    assert 1 - ratio < own_figure(res) - 0.01
    assert figure(res) == pytest.approx([1 - ratio, se], abs=1e-5)
    assert f"CV R-squared: {1 - ratio:.3f} (SE {se:.3f})" in words(res)


@pytest.mark.parametrize(
    ("n", "sets", "options"),
    [
        (20, 8, {}),
        (36, 8, {"groups": np.arange(36) // 6}),
        (20, 24, {"penalty": "lasso", "rank": 1, "cv": LeaveOneOut()}),
    ],
    ids=["default", "six groups", "leave-one-out"],
)
def test_noise_is_no_better_than_the_mean(n, sets, options):
    fits = [default_fit(*noise(seed, n), **options) for seed in range(sets)]
    values = np.array([figure(res)[0] for res in fits])
    assert values.mean() < min(0.02, np.mean([own_figure(res) for res in fits]) - 0.005)
    said = [res._repr_html_() for res in fits]  # the notes, without the cost of p-values
    assert sum(VERDICT in each for each in said) >= 0.85 * sets
    assert not any(VERDICT in each and "It beat" in each for each in said)


def test_a_lucky_set_of_noise_makes_no_claim():
    rng = np.random.default_rng(16)
    X = rng.normal(size=(20, 50))
    res = default_fit(rng.normal(size=(20, 2)), X)
    assert own_figure(res) > 0.2
    assert f"may be {VERDICT}" in words(res) and "It beat" not in words(res)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "negbin"])
def test_a_signal_agrees_with_nested_cross_validation(family):
    df, _ = penrrr.datasets.simulate(n=150, p=8, q=4, rank=2, p0=4, family=family)
    options = {"family": family, "rank": 2, "penalty": "lasso", "lam": [1, 0.1, 0.03, 0.01]}
    res = penrrr.fit("Y1+...+Y4 ~ .", df, **options)
    value, se = figure(res)
    assert abs(value - res.cross_validate().table.loc["model", "rsquared"]) < 2 * se
    assert "no better" not in words(res)


def test_other_points_of_the_curve_get_no_more_than_the_search():
    Y, X = draw(n=30, p=20, noise=4)
    res = fit(Y, X, penalty="lasso", rank=[1, 2])
    value = figure(res)[0]
    assert value < own_figure(res)
    assert figure(res.at(lam=res.lam)) == figure(res)
    assert all(figure(res.at(rank=rank))[0] <= value for rank in (1, 2))
    assert "CV R-squared" not in words(res.at(lam=1.01 * res.lam))
    small = fit(Y, X, penalty="lasso", rank=[1, 2], select="cv1se")
    assert figure(res.at(select="cv1se")) == figure(small)


def test_one_split_gives_no_figure():
    res = default_fit(*draw(), cv=ShuffleSplit(1, test_size=0.3, random_state=0))
    assert "CV R-squared" not in words(res) and "It beat" not in words(res)
    assert "One split cannot show by how much; cross_validate() can." in words(res)


def test_covariates_are_the_null_model():
    Y, X = noise(0, n=60, p=5)
    res = fit(Y + 3 * X[:, :1], X[:, 1:], covariates=X[:, :1], rank=1)
    assert "no better than the covariates alone" in words(res)


def test_dask():
    Y, X = draw(n=400)
    lazy = fit(da.from_array(Y, (100, -1)), da.from_array(X, (100, -1)), rank=2)
    value, se = figure(lazy)
    assert abs(value - figure(fit(Y, X, rank=2))[0]) < se
    assert re.search(r"CV R-squared: 0\.\d+ \(SE 0\.\d+\)", words(lazy))


def test_a_stripped_file_keeps_the_figure_but_no_rows_error(tmp_path):
    res, path = fit(*draw(n=30), rank=1, lam=[1, 0.1], cv=LeaveOneOut()), tmp_path / "fit"
    one_row = res.record.outcome.split_errors.null[7].tobytes()
    for remove_data in False, True:
        res.save(path, remove_data)
        assert figure(penrrr.load(path)) == figure(res)
        with zipfile.ZipFile(path) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        assert (one_row in content) != remove_data
