"""Ordination scores against vegan's and against their geometry; and the biplot that draws them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reading import legible
from scipy import sparse
from scipy.spatial.distance import pdist

import penrrr

VEGAN = pd.read_csv(Path(__file__).with_name("vegan_mite.csv"), dtype={"name": str})
PLAIN = {"penalty": None, "standardize_y": False}
DF = penrrr.datasets.simulate(n=60, p=5, q=4, rank=2, p0=3)[0]
DF["soil"] = np.resize(["clay", "loam", "sand", "sand"], 60)
LEFT, Y = "Y1 + ... + Y4 ~ ", DF.filter(like="Y")


@pytest.fixture(scope="module")
def mite(shared):
    df = pd.read_csv(shared / "data" / "real" / "mite.csv.gz", keep_default_na=False)
    counts = df.filter(like="y_")
    df[counts.columns] = np.sqrt(counts.div(counts.sum(axis=1), axis=0))
    return df.rename(index=lambda i: str(i + 1), columns=lambda name: name.removeprefix("y_"))


@pytest.fixture(scope="module")
def res():
    return penrrr.fit(LEFT + ".", DF, rank=2, **PLAIN)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("model", ["whole", "partial"])
def test_mite_scores_are_vegans(mite, model, scale):
    options = {"rank": 8, "covariates": ["Topo", "Shrub"]} if model == "partial" else {"rank": 11}
    formula = ". ~ SubsDens + WatrCont + Substrate" + " + Topo + Shrub" * (model == "whole")
    res = penrrr.fit(formula, mite, penalty=None, standardize_y=scale, **options)
    for scaling in 1, 2, 3:
        lc, wa = (res.ordination(scaling, sites=each) for each in ("predictors", "responses"))
        ours = {"species": lc.species, "sites": wa.sites, "constraints": lc.sites}
        ours |= {
            "biplot": lc.arrows,
            "centroids": lc.centroids.set_axis(lc.counts.index.map("".join)),
        }
        theirs = VEGAN.query("model == @model and scale == @scale and scaling == @scaling")
        theirs = theirs.set_index(["kind", "name"])[["RDA1", "RDA2"]].sort_index()
        assert_allclose(lc.shares[:2], theirs.loc["shares"].iloc[0], rtol=1e-6)
        theirs = theirs.drop("shares")
        ours = pd.concat(ours).loc[theirs.index, theirs.columns]
        assert len(ours) >= 14
        assert_allclose(ours * np.sign((ours * theirs).sum()), theirs, atol=1e-6)
        assert_allclose(wa.centroids, lc.centroids, atol=1e-8)


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(1, 3))
def test_the_geometry_holds_for_any_factors_of_the_coefficients(seed, rank):
    """A is neither orthogonal nor of unit length here, and one response has no part in the fit."""
    res = penrrr.fit(LEFT + ".", DF, rank=rank, **PLAIN)
    A = np.random.default_rng(seed).normal(size=(4, rank)) * [[1], [9], [0], [1]]
    outcome = replace(res.record.outcome, fit=replace(res.record.fit, A=A))
    res = penrrr.Results(replace(res.record, outcome=outcome))
    fitted = (res.fittedvalues - res.fittedvalues.mean()).to_numpy()
    one, two, three = map(res.ordination, (1, 2, 3))
    for each in one, two, three:
        assert_allclose(each.sites @ each.species.T, fitted, atol=1e-8)
    constant = np.sum((Y - Y.mean()).to_numpy() ** 2) ** 0.25
    assert_allclose(pdist(one.sites) * constant, pdist(fitted), atol=1e-8)
    assert_allclose(two.species @ two.species.T * constant**2, fitted.T @ fitted, atol=1e-6)
    assert_allclose(two.arrows.loc["X2"], two.sites.corrwith(DF["X2"]), atol=1e-9)
    assert "Y3" not in [text.get_text() for text in res.plot_biplot(scaling=2).texts]


def test_sites_from_the_responses_are_their_projection_under_a_penalty():
    res = penrrr.fit(LEFT + ".", DF, rank=2, penalty="lasso", lam=0.3, standardize_y=False)
    for scaling in 1, 2:
        wa = res.ordination(scaling, sites="responses")
        assert_allclose(wa.sites, np.linalg.lstsq(wa.species, (Y - Y.mean()).T, None)[0].T)
    own = res.ordination(None, sites="responses").sites
    assert_allclose(own, (Y - Y.mean()) @ res.A / res.transform().std(ddof=0))


@pytest.mark.parametrize(
    "term", ["soil", "C(soil, Sum)", "C(soil, Poly)", "C(soil, Treatment('sand'))", "0 + soil"]
)
def test_every_level_has_a_centroid_whatever_the_coding(term, tmp_path):
    df = DF.assign(X1=DF["X1"].mask(DF.index < 5))
    penrrr.fit(f"{LEFT}{term} + X1", df, rank=2, **PLAIN).save(tmp_path / "fit")
    found = penrrr.load(tmp_path / "fit").ordination(1, sites="responses")
    by_level = found.sites.groupby(df["soil"])
    assert found.counts.droplevel("term").to_dict() == by_level.size().to_dict()
    assert_allclose(found.centroids, by_level.mean())


def test_a_weight_of_two_is_the_row_twice():
    w = 1 + np.arange(60) % 3
    weighted = penrrr.fit(LEFT + ".", DF, weights=w, rank=2, **PLAIN).ordination(1)
    repeated = penrrr.fit(LEFT + ".", DF.loc[DF.index.repeat(w)], rank=2, **PLAIN).ordination(1)
    assert_allclose(weighted.shares, repeated.shares)
    assert_allclose(weighted.arrows, repeated.arrows)
    assert_allclose(weighted.centroids * w.mean() ** -0.25, repeated.centroids)


def test_sparse_predictors_and_an_offset_change_nothing():
    X, offset = DF.filter(like="X").clip(lower=0).to_numpy(), np.arange(60.0)
    models = [
        penrrr.PenalizedRRR(Y, X, standardize_y=False),
        penrrr.PenalizedRRR(
            Y.add(offset, axis=0), sparse.csc_array(X), offset=offset, standardize_y=False
        ),
    ]
    plain, other = (each.fit(rank=2, penalty=None).ordination(sites="responses") for each in models)
    for name in "sites", "species", "arrows", "shares":
        assert_allclose(getattr(other, name), getattr(plain, name), atol=1e-8)


def test_a_missing_cell_counts_as_its_fitted_value():
    df = DF.assign(Y2=DF["Y2"].mask(DF.index < 5))
    res = penrrr.fit(LEFT + ".", df, rank=2, missing="observed", **PLAIN)
    wa, filled = res.ordination(1, sites="responses"), df[Y.columns].fillna(res.fittedvalues)
    wanted = np.linalg.lstsq(wa.species, (filled - res.fittedvalues.mean()).T, None)[0].T
    assert_allclose(wa.sites, wanted, atol=1e-8)


def test_counts_are_ordinated_on_the_links_scale():
    df = DF.assign(**np.floor(np.exp(Y / Y.std())))
    res = penrrr.fit(LEFT + ".", df, family="poisson", rank=2, penalty=None)
    found, linear = res.ordination(), res.predict(which="linear")
    assert_allclose(found.sites @ found.species.T, linear - linear.mean(), atol=1e-8)
    assert "link-scale" in res.plot_biplot(scaling=2).get_xlabel()
    with pytest.raises(penrrr.InputError, match="needs Gaussian responses"):
        res.ordination(sites="responses")


def test_an_empty_selection_has_no_axes():
    res = penrrr.fit(LEFT + ".", DF, rank=2, penalty="lasso", lam=100, standardize_y=False)
    assert res.ordination(sites="responses").sites.shape == (60, 0)
    assert legible(res.plot_biplot(scaling=1, site_labels=True)) == ["No term is selected"]


@pytest.mark.parametrize("scaling", [None, 1, 2])
def test_the_biplot_draws_the_tables(res, scaling):
    options = {"scaling": scaling, "sites": "responses"}
    ax, found = res.plot_biplot(site_labels=True, **options), res.ordination(**options)
    assert {"soil: clay", "soil: loam", "soil: sand", "Centroids"} <= set(legible(ax))
    at = {text.get_text(): np.array(text.xy) for text in ax.texts}
    stretch = ax.get_xlim()[1] / ax.child_axes[0].get_xlim()[1]
    assert "soil[T.sand]" not in at
    assert_allclose(ax.collections[0].get_offsets(), found.sites)
    assert_allclose(at["17"], found.sites.loc[17])
    assert_allclose(at["soil: clay"], found.centroids.loc["soil", "clay"])
    assert_allclose(at["X1"] / stretch, found.arrows.loc["X1"])
    assert_allclose(at["Y1"] / (1 if scaling else stretch), found.species.loc["Y1"])


def test_site_labels_follow_their_rows_past_dropped_ones():
    df = DF.assign(X1=DF["X1"].mask(DF.index < 5), plot=[f"p{i}" for i in range(59)] + [None])
    res = penrrr.fit(LEFT + "X1 + X2", df, rank=2, **PLAIN)
    ax = res.plot_biplot(1, scaling=2, site_labels=df["plot"], max_terms=0, max_responses=0)
    at = {text.get_text(): text.xy[0] for text in ax.texts}
    assert at == {f"p{i}": res.ordination().sites.loc[i, "RDA1"] for i in range(5, 59)}


def test_hundreds_of_terms_and_levels_stay_legible():
    df, _ = penrrr.datasets.simulate(n=240, p=200, q=40)
    df["g"] = [f"g{i % 50}" for i in range(240)]
    options = {"rank": 40, "penalty": None, "ridge": 1.0, "standardize_y": True}
    res = penrrr.fit("Y1 + ... + Y40 ~ .", df, **options)
    assert "Centroids\n(30 of 50)" in legible(res.plot_biplot(scaling=2, site_labels=True))
    assert "Top 30 of 249 rows" in legible(res.plot_coef())


def test_the_mite_biplot_names_every_level(mite):
    res = penrrr.fit(". ~ SubsDens + WatrCont + Substrate + Topo + Shrub", mite, rank=11, **PLAIN)
    levels = {f"{term}: {level}" for term in ("Substrate", "Topo", "Shrub") for level in mite[term]}
    for scaling in None, 2:
        assert levels | {"WatrCont", "LCIL"} <= set(legible(res.plot_biplot(scaling=scaling)))
