import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import penrrr
from penrrr.core.imputation import refill
from penrrr.formula import from_arrays, from_formula

RIGHT = "a*b + C(site, Sum)*a + np.log(c) + sex:b"
BY_HAND = RIGHT.replace("np.log(c)", "logc")


@pytest.fixture
def holed(df):
    rng = np.random.default_rng(3)
    df["site"] = np.repeat(list("pqr"), [14, 8, 18])
    df.iloc[:, 2:] = df.iloc[:, 2:].mask(rng.random((40, 5)) < 0.15)
    return df.assign(logc=np.log(df.c), w=rng.integers(1, 4, 40))


def filled_from(frame, rows):
    rows = rows.iloc[np.arange(len(rows)).repeat(rows.w)]
    fills = {name: rows[name].mode()[0] for name in ("site", "sex")}
    return frame.fillna(fills | rows[["a", "b", "logc"]].mean().to_dict())


def test_means_and_commonest_levels(holed):
    holed.loc["r0", "Y1"] = holed.loc["r1", "Y1"] = holed.loc["r1", "Y2"] = np.nan
    sample = from_formula(f"Y1 + Y2 ~ {RIGHT}", holed, missing="impute", weights="w")
    kept = holed.drop("r1")
    assert_allclose(
        sample.X.values, from_formula(f"Y1 ~ {BY_HAND}", filled_from(kept, kept).fillna(0)).X.values
    )
    assert np.isnan(sample.Y).sum() == sample.n_dropped == 1
    raw = from_formula(f"w ~ {BY_HAND}", filled_from(kept, kept)).design
    unfilled = raw.new_rows(kept, range(len(raw.terms))).X.values
    assert_array_equal(sample.gaps.filled.toarray(), np.isnan(unfilled))
    for k, span in enumerate(zip(raw.starts, raw.starts[1:])):
        assert_allclose(
            sample.design.new_rows(kept[:9], [k]).X.values, sample.X.values[:9, slice(*span)]
        )


@pytest.mark.parametrize("train", [np.arange(40), np.arange(22), np.r_[15:40, 20, 20]])
def test_a_fold_fills_from_its_own_rows(holed, train):
    sample = from_formula(f"Y1 ~ {RIGHT}", holed, missing="impute", weights="w")
    expected = from_formula(f"Y1 ~ {BY_HAND}", filled_from(holed, holed.iloc[train])).X.values
    before = sample.X.values.copy()
    assert_allclose(refill(sample.X, sample.gaps, train, sample.weights).values, expected)
    assert_array_equal(sample.X.values, before)
    part = refill(
        sample.X.take_rows(train), sample.gaps.take(train), slice(None), sample.weights[train]
    )
    assert_allclose(part.values, expected[train])


@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_genotypes(hold):
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.3, (200, 5000)) * np.where(rng.random((200, 5000)) < 0.02, np.nan, 1)
    sample = from_arrays(rng.normal(size=200), hold(X), missing="impute")
    fold = refill(sample.X, sample.gaps, np.arange(150)).values
    new = sample.design.new_rows(hold(X[:50]), range(5000)).X.values
    for found, rows in (sample.X.values, X), (fold, X[:150]), (new, X):
        assert sparse.issparse(found) == (hold is sparse.csr_array)
        found = found.toarray() if sparse.issparse(found) else found
        assert_allclose(found, np.where(np.isnan(X), np.nanmean(rows, 0), X)[: len(found)])
    assert_array_equal(sample.gaps.filled.toarray(), np.isnan(X))


def test_the_fills_are_saved_and_used_where_training_had_no_gap(df, holed, tmp_path):
    options = {"rank": 1, "penalty": None, "missing": "impute"}
    res = penrrr.fit("Y1 ~ a + site + bs(b, df=4)", holed, **options)
    assert "Missing values filled in" in str(res.summary())
    for remove_data in True, False:
        res.save(tmp_path / "fit", remove_data=remove_data)
        assert_allclose(penrrr.load(tmp_path / "fit").predict(holed), res.fittedvalues)
    again = penrrr.load(tmp_path / "fit").record.sample
    assert_allclose(
        *(refill(s.X, s.gaps, np.arange(20)).values for s in (again, res.record.sample))
    )
    whole = holed.dropna()
    res = penrrr.fit("Y1 ~ a + site", whole, **options)
    assert res.record.sample.gaps is None
    typical = {"a": whole.a.mean(), "site": whole.site.mode()[0]}
    assert_allclose(res.predict({"a": np.nan, "site": None}), res.predict(typical))


def test_what_is_not_filled(holed):
    sample = from_formula(
        "Y1 ~ a", holed[3:].assign(u=[np.nan] + [1.0] * 36), covariates="u", missing="impute"
    )
    assert sample.n_dropped == 1
    with pytest.raises(penrrr.InputError, match="'void' is missing in every row"):
        from_formula("Y1 ~ a + void", holed.assign(void=np.nan), missing="impute")
    with pytest.raises(penrrr.InputError, match="needs the rows in memory"):
        from_formula("Y1 ~ a", dd.from_pandas(holed, 2), missing="impute")
