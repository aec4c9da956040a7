"""Whichever of the default's candidates wins, the result reads and works alike."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reading import legible

import penrrr
from penrrr.tuning.curve import ELIGIBLE, UNPROVEN

KINDS = {
    "ridge": "lam == 0 and shrink == 0 and rank == 6 and n_selected == 20 and not per_response",
    "short list": "lam == 0 and n_selected == 7",
    "shrunk lasso": "lam > 0 and shrink > 0",
    "whitened": "whiten",
}


@cache
def tuned():
    df, _ = penrrr.datasets.simulate(n=80, p=20, q=6, rank=2, p0=5)
    model = penrrr.PenalizedRRR(df.filter(like="Y"), df.filter(like="X"))
    return model, model.fit(cv=5)


@cache
def won_by(kind):
    """The default fit, as if the best of this kind had been the only one to prove itself."""
    res = tuned()[1]
    curve = res.record.outcome.curve
    eligibility = np.where(res.cv_curve.eval(KINDS[kind]), ELIGIBLE, UNPROVEN)
    outcome = replace(res.record.outcome, curve=replace(curve, eligibility=eligibility))
    return penrrr.Results(replace(res.record, outcome=outcome)).at(select="cv")


def words(res):
    return " ".join(str(res.summary()).split())


@pytest.mark.parametrize("kind", KINDS)
def test_the_winners_values_give_the_same_fit(kind):
    res = won_by(kind)
    values = {k: getattr(res, k) for k in ("rank", "penalty", "lam", "ridge", "whiten", "shrink")}
    assert_allclose(tuned()[0].fit(**values).coef, res.coef, atol=1e-10)
    assert_allclose(res.path.loc[res.lam], res.importance[res.path.columns], atol=5e-3)
    assert len(res.at(n_selected=3).selected) == 3
    assert res.at(rank=1).rank == 1
    legible(res.at(lam=0.123).plot_cv())


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_the_same_after_saving(kind, tmp_path):
    res = won_by(kind)
    for remove_data in False, True:
        res.save(tmp_path / "a", remove_data)
        penrrr.load(tmp_path / "a").save(tmp_path / "b")
        again = penrrr.load(tmp_path / "b")
        assert (words(again), repr(again)) == (words(res), repr(res))
        pd.testing.assert_frame_equal(again.path, res.path)
        pd.testing.assert_frame_equal(again.variance, res.variance)
    for plot in again.plot_cv, again.plot_path, again.plot_coef, res.plot_biplot:
        legible(plot())
    legible(res.plot_diagnostics())


def test_a_ridge_that_keeps_its_place_is_not_called_the_minimum():
    res = won_by("ridge")
    curve = res.cv_curve
    least, ridge = curve["cv_error"].min(), curve.query(KINDS["ridge"])["cv_error"].min()
    marks = {line.get_label(): line.get_ydata()[0] for line in res.plot_cv().lines}
    assert (marks["Minimum"], marks["Chosen: not clearly beaten"]) == pytest.approx((least, ridge))
    assert repr(res) == f"<Results: ridge, rank {res.rank}, all 20 terms>"
    assert "chose a ridge on all terms" in words(res)
    assert f"reached {least:#.4g}, but its lead on the ridge is too small" in words(res)
    assert "Lambda" not in words(res)


def test_the_summary_says_what_won_and_offers_a_smaller_model():
    res = tuned()[1]
    curve, said = res.cv_curve, words(res)
    whitened, listed = won_by("whitened"), won_by("short list")
    size = len(whitened.selected)
    assert f"chose {whitened.penalty} with {size} terms, at rank {whitened.rank}" in words(whitened)
    assert f"a ridge on 7 terms from forward selection, at rank {listed.rank}" in words(listed)
    assert f"plain ridge's CV error, {curve.query(KINDS['ridge'])['cv_error'].min():#.4g}," in said
    null = curve.query("n_selected == 0")["cv_error"].max()
    assert float(said.split("Null CV error: ")[1].split()[0]) == pytest.approx(null, rel=0.05)
    own = penrrr.compare(res).loc["fit"].loc["cv_error"].item()
    printed = float(said.split("CV R-squared: ")[1].split()[0])
    assert 0.95 * (1 - own / null) < printed <= round(1 - own / res.record.outcome.null_error, 3)
    assert "R-squared " + " ".join(f"{each:.2f}" for each in res.rsquared) in said
    lasso = tuned()[0].fit(penalty="lasso", rank=[2, 3], cv=5)
    small = lasso.at(select="cv1se")
    assert f"within one SE: rank {small.rank}, {len(small.selected)} terms" in words(lasso)
    assert "This is the smallest model within one SE of the best, lasso with" in words(small)
