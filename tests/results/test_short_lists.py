"""What users see of short lists: `by_size`, `terms`, the summary, `compare` and the files."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import penrrr

HERE = Path(__file__).parent
N, P, Q = 150, 40, 6
FOLDS = np.arange(N) % 5


def draw(n, seed=0):
    """Rows in which every predictor matters, each less than the one before."""
    weights = np.random.default_rng(0).normal(size=(P, Q)) / np.arange(2, P + 2)[:, None] ** 0.7
    rng = np.random.default_rng(seed + 1)
    X = rng.normal(size=(n, P))
    return X @ weights + 0.7 * rng.normal(size=(n, Q)), X


def model_of(Y, X, **options):
    return penrrr.PenalizedRRR(Y, X, time=False, standardize_y=False, **options)


@cache
def default():
    return model_of(*draw(N)).fit(cv=FOLDS)


def words(res):
    return " ".join(str(res.summary()).split())


def reloaded(res, tmp_path, remove_data):
    res.save(tmp_path / "fit", remove_data)
    return penrrr.load(tmp_path / "fit")


def ridge_errors(Y, X, ridge):
    """The mean squared error in each fold of a ridge on standardized columns; inf for the mean."""
    errors = []
    for fold in range(5):
        train = fold != FOLDS
        Z = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
        centred = Y - Y[train].mean(axis=0)
        gram = Z[train].T @ Z[train] / train.sum() + min(ridge, 1e30) * np.eye(X.shape[1])
        C = np.linalg.solve(gram, Z[train].T @ centred[train] / train.sum())
        errors.append(np.mean((centred - Z @ C)[~train] ** 2))
    return np.array(errors)


# by_size


def test_by_size_is_near_the_accuracy_on_new_rows():
    res = default()
    table = res.by_size
    assert table.index.name == "n_selected"
    assert table.index.is_unique and table.index.is_monotonic_increasing
    assert {0, 5, 10, 20, P, len(res.selected)} <= set(table.index)
    assert_allclose(table["share"], table["cv_rsquared"] / table["cv_rsquared"].max())
    assert not table.loc[0].any()
    Y, X = draw(20_000, seed=1)
    null = np.mean((Y - draw(N)[0].mean(axis=0)) ** 2)
    for size in 2, 5, 10, 20:
        true = 1 - np.mean((Y - np.asarray(res.at(n_selected=size).predict(X))) ** 2) / null
        assert abs(table.loc[size, "cv_rsquared"] - true) < 2 * table.loc[size, "se"]


def test_a_size_with_one_candidate_has_its_own_paired_figure():
    Y, X = draw(N)
    res = model_of(Y, X).fit(penalty="lasso", lam=[100, 0], ridge=0.2, rank=Q, cv=FOLDS)
    own, null = ridge_errors(Y, X, 0.2), ridge_errors(Y, X, np.inf)
    ratio = own.sum() / null.sum()
    se = np.std(own - ratio * null, ddof=1) / null.mean() * np.sqrt(1 / 5 + 1 / 4)
    assert_allclose(res.by_size.loc[P], [1 - ratio, se, 1], rtol=1e-6)
    assert list(res.by_size.index) == [0, P]


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_no_size_is_credited_with_more_than_its_best_candidate(seed):
    rng = np.random.default_rng(seed)
    res = model_of(rng.normal(size=(30, 2)), rng.normal(size=(30, 8))).fit(n_selected=3, cv=4)
    lowest = res.cv_curve.groupby("n_selected")["cv_error"].min()
    assert (res.by_size["cv_rsquared"] <= 1 - lowest / lowest[0] + 1e-9).all()


def test_a_size_that_only_a_poor_path_has_does_not_seem_poor():
    res = model_of(*draw(N)).fit(penalty="lasso", rank=[1, Q], cv=FOLDS)
    table = res.by_size
    assert set(table.index) == set(res.cv_curve["n_selected"])
    assert table.loc[10:30, "cv_rsquared"].diff().min() > -0.03


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"lam": 0.1}, "Leave out lam"),
        ({"select": "bic"}, "select='cv'"),
        ({"cv": [(np.arange(100), np.arange(100, N))]}, "cv=5"),
    ],
)
def test_by_size_says_why_it_is_missing(options, remedy):
    res = model_of(*draw(N)).fit(penalty="lasso", rank=2, **options)
    with pytest.raises(penrrr.InputError, match=remedy):
        _ = res.by_size
    assert len(res.terms) == P


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_file_keeps_the_tables(remove_data, tmp_path):
    res = default()
    again = reloaded(reloaded(res, tmp_path, remove_data), tmp_path, remove_data)
    pd.testing.assert_frame_equal(again.by_size, res.by_size)
    pd.testing.assert_frame_equal(again.terms.iloc[:, :5], res.terms.iloc[:, :5])
    assert (again.terms["proxies"].iloc[0] is None) == remove_data
    assert words(again) == words(res)
    for x in "size", "rank":
        for line, other in zip(again.plot_cv(x=x).lines, res.plot_cv(x=x).lines, strict=True):
            assert_allclose(line.get_xydata(), other.get_xydata())


@pytest.mark.parametrize("name", ["version1.penrrr", "version2/default.penrrr"])
def test_old_files_have_terms_but_no_sizes(name):
    res = penrrr.load(HERE / name)
    assert set(res.terms.index[: len(res.selected)]) == set(res.selected)
    with pytest.raises(penrrr.InputError, match="by_size needs"):
        _ = res.by_size


# The ranking, and the words


def test_the_summary_follows_the_lists_and_says_what_they_keep():
    res = default()
    order = list(res.terms.index)
    for size in 1, 3, 10:
        assert set(order[:size]) == set(res.at(n_selected=size).selected)
    assert order != list(res.importance.sort_values(ascending=False).index)
    starts = [line.split()[0] for line in str(res.summary()).splitlines() if line.strip()]
    assert [word for word in starts if word in order][:15] == order[:15]
    assert f"n order of entry: {', '.join(order[:10])}" in res._repr_html_()
    shares = [f"{share:.0%}" for share in res.by_size.loc[[5, 10, 20], "share"]]
    assert "5, 10 and 20 terms keep {}, {} and {} of the best".format(*shares) in words(res)
    assert res.tidy()["importance"].is_monotonic_decreasing


def test_the_line_on_lists_suits_few_terms_and_noise():
    Y, X = draw(N)
    assert "3 terms keep" in words(model_of(Y, X[:, :4]).fit())
    assert "keep" not in words(model_of(Y, X[:, :1]).fit())
    assert "keep" not in words(model_of(draw(N, seed=5)[0], X).fit(n_selected=3))


def test_lists_and_ridges_for_each_response_are_named_as_such():
    res = default()
    short = res.at(n_selected=3)
    names = ", ".join(res.terms.index[:3])
    assert repr(short) == f"<Results: short list, rank {short.rank}, 3 of {P} terms: {names}>"
    assert "at most 3 terms is a ridge on 3 terms from forward selection" in words(short)
    assert "Lambda" not in words(short) and "It beat" not in words(short)

    model = model_of(*draw(N))
    each = model.fit(per_response=True, cv=FOLDS)
    ridges = each.response_ridges
    assert f"Ridges: {ridges.min():.3g} to {ridges.max():.3g}" in words(each)
    assert "chose a ridge for each response" in words(each) and "It beat" not in words(each)
    by_lasso = model.fit(penalty="lasso", n_selected=3, cv=FOLDS)
    table = penrrr.compare(short, each, by_lasso)
    assert list(table) == ["list of 3", "ridge per response", "lasso list of 3"]
    assert by_lasso.terms["entry"].iloc[:3].max() <= 3


# terms


def twin_data(noise=0.02):
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.normal(size=(120, 5)), columns=["a", "b", "c", "idle", "spare"])
    X["a2"] = X["a"] + noise * rng.normal(size=120)
    Y = X[["a", "b"]].to_numpy() @ [[2, 1, 0, 0.5], [0, 0.5, 1, -2]] + rng.normal(size=(120, 4))
    return pd.DataFrame(Y, columns=list("wxyz")), X


def test_terms_agrees_with_the_other_tables():
    Y, X = twin_data()
    res = model_of(Y, X).fit(n_selected=2)
    terms = res.terms
    tests = res.infer().terms
    assert_allclose(terms[["pvalue", "qvalue"]], tests.loc[terms.index, ["pvalue", "qvalue"]])
    assert_allclose(terms["importance"], res.importance[terms.index])
    assert terms["entry"].tolist()[:2] == [1, 2]
    for term in res.selected:
        assert terms.loc[term, "responses"] == list(res.coef.loc[term].abs().nlargest(3).index)
    ((term, proxy),) = res.proxies()[["term", "proxy"]].to_numpy()
    assert terms["proxies"].to_dict() == {name: [] for name in X} | {term: [proxy]}

    dense = model_of(Y, X).fit(penalty=None, ridge=1.0, rank=2).terms
    first, second = [name for name in dense.index if name in ("a", "a2")]
    assert dense.loc[[first, second], "proxies"].tolist() == [[second], []]
    assert dense["entry"].isna().all()


def test_a_named_penalty_gives_the_order_of_its_path():
    res = model_of(*draw(N)).fit(penalty="lasso", rank=Q, cv=FOLDS)
    steps = (res.path > 0).to_numpy().argmax(axis=0)
    expected = pd.Series(steps, res.path.columns).rank(method="min")
    assert res.terms.loc[expected.index, "entry"].tolist() == expected.tolist()
    assert res.terms["importance"].is_monotonic_decreasing


def test_a_strong_term_with_a_twin_points_to_sets(tmp_path):
    Y, X = twin_data()
    res = model_of(Y, X).fit()
    term, twin = [name for name in res.terms.index if name in ("a", "a2")]
    said = f"{term} is a strong term, but its test cannot tell it from {twin} (correlation 1.00)"
    assert said in words(res)
    assert said in words(reloaded(res, tmp_path, remove_data=True))
    assert res.infer(correlation=0.8).terms.loc["a, a2", "qvalue"] < 1e-6


def test_twins_that_are_idle_or_told_apart_go_unmentioned():
    Y, X = twin_data(noise=0.4)
    X["spare"] = X["idle"] + 0.02 * X["spare"]
    for options in {}, {"penalty": None, "ridge": 0.1, "rank": 4}:
        assert "correlation=" not in words(model_of(Y, X).fit(**options))


# compare


def test_compare_pairs_the_splits(tmp_path):
    Y, X = draw(N)
    options = {"penalty": None, "rank": Q}
    good = model_of(Y, X).fit(ridge=[0.2, 1e3], cv=FOLDS, **options)
    poor = model_of(Y, X).fit(ridge=[5, 1e3], cv=(FOLDS + 2) % 5, **options)  # other labels
    differences = ridge_errors(Y, X, 5) - ridge_errors(Y, X, 0.2)
    table = penrrr.compare(poor=poor, good=good).loc["fit"].astype(float)
    assert_allclose(table.loc["cv_diff"], [differences.mean(), 0])
    assert_allclose(table.loc["cv_diff_se"], [differences.std(ddof=1) / np.sqrt(5), 0])

    bare = penrrr.compare(poor=reloaded(poor, tmp_path, True), good=good).loc["fit"]["poor"]
    assert bare["cv_diff"] == pytest.approx(differences.mean()) and np.isnan(bare["cv_diff_se"])


# A ridge for each response, and what a file gives away


def test_leverage_takes_each_responses_own_ridge():
    Y, X = draw(N)
    X = X[:, :4]  # fewer than the responses, so that the scores span them
    Y[:, -2:] = np.random.default_rng(0).normal(size=(N, 2))
    res = model_of(Y, X).fit(penalty=None, per_response=True, ridge=1.0, rank=4)
    assert res.response_ridges.max() > 3 * res.response_ridges.min()
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    hats = [Z @ np.linalg.solve(Z.T @ Z + N * r * np.eye(4), Z.T) for r in res.response_ridges]
    assert_allclose(res.influence()["leverage"], 1 / N + np.diag(np.mean(hats, axis=0)))


@pytest.mark.parametrize("seed", [4, 5, 7])
def test_a_list_that_one_row_made_is_not_saved_without_the_rows(seed, tmp_path):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 30))
    X[:, -1] = np.arange(60) == 7
    Y = 3 * X[:, :3] @ rng.normal(size=(3, 3)) + rng.normal(size=(60, 3))
    Y[7] += 6
    res = model_of(Y, X).fit(penalty=penrrr.Forward(8), lam=0, ridge=1e-3, rank=3)
    assert np.abs(np.asarray(res.resid)[7]).max() < 0.05
    with pytest.raises(penrrr.InputError, match="in row 7"):
        res.save(tmp_path / "fit", remove_data=True)
    model_of(Y, X[:, :-1]).fit(n_selected=8).save(tmp_path / "fit", remove_data=True)
