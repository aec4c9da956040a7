"""Accuracy against size and rank, the clustered heatmap, and the one ranking in every plot."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reading import legible
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import penrrr

FOLDS = np.arange(120) % 4


@cache
def data(q=12):
    """Each response follows one of three predictors, in turn, and all follow the rest a little."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 25))
    C = 0.1 * rng.normal(size=(25, q))
    C[np.arange(q) % 3, np.arange(q)] = np.linspace(1, 2, q)
    return X @ C + rng.normal(size=(120, q)), X


@cache
def fitted(q=12, **options):
    return penrrr.PenalizedRRR(*data(q), time=False, standardize_y=False).fit(cv=FOLDS, **options)


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def labels(axis):
    axis.figure.canvas.draw()
    return [label.get_text() for label in axis.get_ticklabels()]


def test_accuracy_by_size_draws_the_table():
    res = fitted()
    ax = res.plot_cv(x="size")
    legible(ax)
    drawn = lines(ax)
    sizes, values = drawn["Short lists"].T
    assert {5, 10, 20} <= set(sizes)
    assert (values <= res.by_size.loc[sizes, "cv_rsquared"]).all()
    assert values[sizes == 5] == res.by_size.loc[5, "cv_rsquared"]
    bar = next(bar for bar in ax.collections[0].get_segments() if bar[0, 0] == 5)
    assert np.ptp(bar[:, 1]) == pytest.approx(2 * res.by_size.loc[5, "se"])
    assert not drawn["Null model"][:, 1].any()


@pytest.mark.parametrize("options", [{}, {"penalty": "lasso"}])
def test_accuracy_by_rank_levels_off_at_the_truth_beside_a_tuned_ridge(options):
    ax = fitted(**options).plot_cv(x="rank")
    legible(ax)
    by_rank = dict(lines(ax)["Best of each rank"])
    assert by_rank[1] < by_rank[2] < by_rank[3] > 0.9 * max(by_rank.values())

    Y, X = data()
    errors = [
        np.sum((Y - cross_val_predict(Ridge(alpha), X, Y, cv=PredefinedSplit(FOLDS))) ** 2)
        for alpha in [*np.geomspace(1, 100, 9), 1e12]
    ]
    assert_allclose(lines(ax)["Plain ridge"][:, 1], 1 - min(errors) / errors[-1], atol=0.01)


def test_the_ordinary_curve_joins_the_lists():
    short = fitted().at(n_selected=4)
    ax = short.plot_cv()
    legible(ax)
    curve = short.cv_curve
    best = curve[curve["penalty"].str.startswith("forward")].groupby("n_selected")["cv_error"].min()
    assert ax.get_xlabel() == "Terms selected"
    assert dict(lines(ax)["short lists"]) == pytest.approx(best.to_dict())
    assert len(fitted().plot_cv().lines) < 14


@pytest.mark.parametrize("q", [12, 90])
def test_like_responses_lie_together_and_each_is_named(q):
    res = fitted(q, n_selected=3)
    ax = res.plot_coef(cluster=True, max_responses=q)
    legible(ax)
    names = labels(ax.xaxis)
    assert sorted(names) == sorted(res.coef.columns)
    kinds = res.coef.columns.get_indexer(names) % 3
    assert np.count_nonzero(np.diff(kinds)) == 2
    assert_allclose(ax.images[0].get_array(), res.coef.loc[labels(ax.yaxis), names])


def test_the_most_affected_responses_are_shown():
    res = fitted(90, n_selected=3)
    effects = res.coef.mul(data(90)[1].std(axis=0), axis=0)
    strongest = (effects**2).sum().nlargest(7).index
    ax = res.plot_coef(max_responses=7)
    assert labels(ax.xaxis) == [name for name in res.coef if name in strongest]
    assert ax.get_title("right") == "The 7 most affected of 90 responses"
    assert len(labels(res.plot_coef(cluster=True).xaxis)) == 40
    _, narrow = plt.subplots(figsize=(4, 3), layout="constrained")
    res.plot_coef(cluster=True, ax=narrow)
    assert 10 < len(labels(narrow.xaxis)) == narrow.images[0].get_array().shape[1] < 40


def test_every_plot_takes_the_first_terms_of_the_ranking():
    res = fitted(per_response=True)
    first = list(res.terms.index[:8])
    assert labels(res.plot_coef(max_terms=8).yaxis) == first
    for ax in res.plot_path(max_terms=8), res.plot_biplot(max_terms=8, max_responses=0):
        texts = [text for axes in ax.figure.axes for text in axes.findobj(plt.Text)]
        assert {text.get_text() for text in texts} & set(res.terms.index) == set(first)


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("plot_cv", {"x": "terms"}, "size"),
        ("plot_cv", {"x": "size", "by": "rank"}, "Leave one out"),
        ("plot_coef", {"kind": "lines", "cluster": True}, "kind='heatmap'"),
        ("plot_coef", {"max_responses": 0}, "max_responses"),
        ("plot_coef", {"cluster": "yes"}, "cluster"),
    ],
)
def test_bad_options(plot, options, message):
    with pytest.raises(penrrr.InputError, match=message):
        getattr(fitted(), plot)(**options)
