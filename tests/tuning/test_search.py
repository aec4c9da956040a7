import numpy as np
import plain
import pytest
from plain import draw, fit
from scipy import special

import penrrr

TIGHT = penrrr.Control(tol=1e-9)


def test_lists_are_crossed_on_shared_folds():
    Y, X = draw()
    penalties = {"lasso": "lasso", "scad(a=10)": penrrr.SCAD(10), "bridge": "bridge"}
    options = {"lam": [0.5, 0.1], "control": TIGHT}
    res = fit(Y, X, rank=[1, 2], penalty=list(penalties.values()), ridge=[0, 0.1], **options)
    curve = res.cv_curve
    assert len(curve) == 24
    for (rank, penalty, ridge), rows in curve.groupby(["rank", "penalty", "ridge"]):
        alone = fit(Y, X, rank=rank, penalty=penalties[penalty], ridge=ridge, **options)
        np.testing.assert_allclose(rows["cv_error"], alone.cv_curve["cv_error"], rtol=1e-9)
    best = curve.loc[curve["cv_error"].idxmin()]
    assert [res.rank, str(res.penalty), res.ridge, res.lam] == [
        *best[["rank", "penalty", "ridge", "lam"]]
    ]


def test_one_se_takes_the_smallest_rank_and_then_the_sparsest_fit():
    Y, X = draw(rank=3, noise=3)
    res = fit(Y, X, penalty="lasso", select="cv1se")
    curve = res.cv_curve
    best = curve.loc[curve["cv_error"].idxmin()]
    near = curve[curve["cv_error"] <= best["cv_error"] + best["cv_se"]]
    assert res.rank == near["rank"].min()
    assert len(res.selected) == near.loc[near["rank"] == res.rank, "n_selected"].min()
    assert len(res.selected) < best["n_selected"]


@pytest.mark.parametrize("rank", [1, 4, 13])
@pytest.mark.parametrize("penalty", ["scad", None])
def test_the_rank_is_found_without_a_cap(rank, penalty):
    Y, X = draw(n=400, p=25, q=25, rank=rank, p0=20, noise=0.5)
    assert fit(Y, X, penalty=penalty, select="bic").rank == rank


def test_the_default_grid_crosses_a_plateau_to_reach_weak_terms():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 20))
    Y = np.outer(1000 * X[:, 0] + 0.2 * X[:, 1], [1, -1, 1]) + rng.normal(size=(5000, 3))
    res = fit(Y, X, rank=1)
    lams = res.cv_curve["lam"]
    assert {"X1", "X2"} <= set(res.selected)
    assert lams.min() < 1e-4 * lams.max()


@pytest.mark.parametrize("penalty", ["lasso", "scad"])
@pytest.mark.parametrize("p", [20, 200])
def test_the_default_grid_stops_only_after_the_optimum(penalty, p):
    Y, X = draw(p=p)
    curve = fit(Y, X, rank=2, penalty=penalty).cv_curve
    longer = fit(Y, X, rank=2, penalty=penalty, lam=curve["lam"][0] * 10 ** (-np.arange(80) / 25))
    assert len(curve) < 80
    assert curve["cv_error"].min() == pytest.approx(longer.cv_curve["cv_error"].min(), rel=1e-4)


@pytest.mark.parametrize("select", ["aic", "bic", "ebic", "gcv"])
def test_criteria_follow_their_formulas(select):
    Y, X = draw()
    res, N = fit(Y, X, rank=2, select=select, control=TIGHT), 79 * 5
    for row in res.cv_curve[1::6].itertuples():
        one = res.at(lam=row.lam)
        s, rss = len(one.selected), np.sum(one.resid.to_numpy() ** 2)
        df, term = min(s, 2) * (s + 5 - min(s, 2)), N * np.log(rss / N)
        expected = {
            "aic": term + 2 * df,
            "bic": term + np.log(N) * df,
            "ebic": term + np.log(N) * df + 2 * np.log(special.comb(12, s)),
            "gcv": rss / N / (1 - df / N) ** 2,
        }
        assert getattr(row, select) == pytest.approx(expected[select], rel=1e-6)


@pytest.mark.parametrize("select", ["aic", "bic", "ebic", "gcv"])
@pytest.mark.parametrize("penalty", ["lasso", "scad", "hard"])
def test_criteria_do_not_run_to_the_saturated_fit(select, penalty):
    Y, X = draw(n=40, p=100, seed=1)
    res = fit(Y, X, select=select, penalty=penalty)
    assert {"X2", "X3", "X4"} <= set(res.selected)
    assert len(res.selected) <= 0.75 * 39
    assert res.df_model <= 39 * 5 / 2


def test_the_relaxed_fit_is_unpenalized_on_the_selected_terms():
    Y, X = draw()
    first = fit(Y, X, rank=2, penalty="lasso", lam=0.4)
    res, kept = fit(Y, X, rank=2, penalty="lasso", lam=0.4, refit="ols"), first.importance > 0
    assert res.selected == first.selected
    np.testing.assert_allclose(
        res.selected_rows, fit(Y, X[:, kept], rank=2, penalty=None).coef, atol=1e-8
    )


def test_a_second_penalty_is_tuned_jointly_and_is_optimal_on_the_first_stages_terms():
    Y, X = draw(n=40, p=30, p0=8, noise=2)
    res = fit(Y, X, rank=2, penalty="hard", refit=["scad", "lasso"])
    curve = res.cv_curve
    assert set((curve["refit_lam"] / curve["lam"]).round(9)) == {1, 0.5, 0.25, 0.1, 0.03}
    assert set(curve["refit"]) == {"scad", "lasso"}
    kept = fit(Y, X, rank=2, penalty="hard", lam=res.lam).importance.to_numpy() > 0
    assert not res.coef[~kept].any(axis=None)
    Z = plain.standardized(X[:, kept])
    C = res.coef.to_numpy()[kept] * X.std(axis=0)[kept, None]

    def slope(t):
        return plain.DERIVATIVES[str(res.refit)](t, res.refit_lam)

    assert plain.violation(Z.T @ res.resid.to_numpy() / 40, C, 2, slope, res.refit_lam) < 1e-7


def test_zero_in_a_list_of_lam_is_the_unpenalized_fit():
    Y, X = draw()
    listed = fit(Y, X, rank=2, lam=[0, 0.1]).cv_curve["cv_error"]
    assert listed[1] == pytest.approx(fit(Y, X, rank=[2, 3], penalty=None).cv_curve["cv_error"][0])


@pytest.mark.parametrize("p", [12, 300])
def test_exact_data_is_recovered(p):
    Y, X = draw(p=p, noise=0)
    res = fit(Y, X)
    assert (res.rank, res.selected) == (2, ["X1", "X2", "X3", "X4"])
    np.testing.assert_allclose(res.resid, 0, atol=1e-6)


@pytest.mark.parametrize("options", [{"penalty": "hard"}, {"penalty": "lasso", "refit": "ols"}])
def test_the_default_grid_ends_before_unshrunk_fits_interpolate(options):
    for seed in range(12):
        df, truth = penrrr.datasets.simulate(n=50, p=70, p0=25, rho_x=0.5, seed=seed)
        res = penrrr.fit("Y1+...+Y10 ~ .", df, rank=3, **options)
        last = res.at(lam=res.cv_curve["lam"].min())
        assert np.sum(last.importance > ("refit" not in options) * last.lam) <= 0.75 * 49
        assert np.sum((res.coef - truth.coef).to_numpy() ** 2) < 2 * np.sum(
            truth.coef.to_numpy() ** 2
        )


@pytest.mark.parametrize("seed", range(5))
def test_a_bump_in_a_nonconvex_curve_does_not_end_the_grid(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 70))
    res = fit(X @ np.ones((70, 4)) + rng.normal(size=(100, 4)), X)
    assert len(res.selected) == 70
    np.testing.assert_allclose(res.coef, 1, atol=0.5)


def test_a_size_is_found_from_lam_zero_and_through_a_second_stage():
    Y, X = draw()
    assert len(fit(1e-12 * Y, X, rank=2, lam=0).at(n_selected=2).selected) == 2
    res = fit(Y, X, rank=2, penalty=penrrr.Bridge(2), refit="lasso")
    assert len(res.at(n_selected=3).selected) == 3


def test_a_second_stage_that_drops_nothing_brings_nothing_back():
    (Y, X), options = draw(), {"rank": 2, "penalty": "lasso", "lam": 0.5}
    assert fit(Y, X, refit=penrrr.Bridge(2), **options).selected == fit(Y, X, **options).selected
