"""What a file without the rows may hold, and how the findings of an older file are shown."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plain import default_fit, draw, frame

import penrrr
from penrrr.inference.calibration import ALPHAS

GIVEN = {"rank": 2, "penalty": "lasso", "lam": 0.1}
WILD = 98765.4


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.penrrr"


def stripped(res, path):
    res.save(path, remove_data=True)
    return penrrr.load(path)


def words(res):
    return " ".join(str(res.summary()).split())


def noise(family, n):
    rng = np.random.default_rng(0)
    return {
        "poisson": rng.poisson(5, (n, 2)),
        "binomial": rng.integers(2, size=(n, 2)),
        "multinomial": rng.integers(3, size=n),
    }.get(family, rng.normal(size=(n, 2)))


FAMILIES = ["gaussian", "huber", "poisson", "binomial", "multinomial"]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {"penalty": None, "ridge": 1e-3}) for family in FAMILIES if family != "huber"),
        ("gaussian", {"penalty": None, "ridge": 1e-6}),
        ("gaussian", {"penalty": "lasso", "lam": 1e-3}),
        ("binomial", {"penalty": None, "ridge": 0.3}),
    ],
)
def test_an_interpolating_fit_is_refused_and_the_path_left_alone(family, options, path):
    X = np.random.default_rng(1).normal(size=(30, 100))
    res = default_fit(noise(family, 30), X, family=family, rank=2, **options)
    path.write_bytes(b"old")
    with pytest.raises(penrrr.InputError, match=r"reproduces these training responses.*ridge"):
        res.save(path, remove_data=True)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]
    res.save(path)
    with pytest.raises(penrrr.InputError, match="reproduces"):
        stripped(penrrr.load(path), path)
    assert penrrr.load(path).fittedvalues.equals(res.fittedvalues)


def test_an_exact_response_is_named_unless_it_is_a_law_in_few_columns(path):
    Y, X = draw(p=60)
    Y[:, 3] = X[:, 0] - X[:, 1]
    with pytest.raises(penrrr.InputError, match="cannot hide Y4:"):
        stripped(default_fit(Y, X, rank=5, penalty=None), path)
    law = stripped(default_fit(Y, X[:, :5], rank=5, penalty=None), path)
    assert_allclose(law.predict(X[:, :5])["Y4"], Y[:, 3])


def shared_factors(noise, q, seed=0):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(60, 40))
    return (
        factors @ rng.normal(size=(40, k)) + noise * rng.normal(size=(60, k)) for k in (q, 2000)
    )


@pytest.mark.parametrize("noise", [0.01, 1.0])
def test_a_default_that_gives_two_digits_back_is_refused(noise, path):
    Y, X = shared_factors(noise, 20)
    res = default_fit(Y, X)
    assert (res.resid.std() < 0.02 * Y.std(axis=0)).any()
    with pytest.raises(penrrr.InputError, match="reproduces these training responses"):
        stripped(res, path)
    bare = stripped(default_fit(Y, X, rank=20, penalty=None, ridge=5), path)
    assert ((bare.predict(X) - Y).std() > 0.05 * Y.std(axis=0)).all()


@pytest.mark.filterwarnings("ignore:Row 0 has")
def test_a_wild_cell_does_not_excuse_giving_the_others_back(path):
    Y, X = shared_factors(0.3, 1)
    Y[0] = WILD
    res = default_fit(Y, X, family="huber", rank=1, penalty=None, ridge=0.05)
    assert res.resid.abs().median().item() < 0.02 * Y[1:].std()
    with pytest.raises(penrrr.InputError, match="cannot hide Y1:"):
        stripped(res, path)


def test_few_columns_that_were_picked_to_fit_these_rows_are_no_law(path):
    Y, X = shared_factors(0.1, 1)
    res = default_fit(Y, X, rank=1, penalty="scad", lam=0.01, refit="ols")
    assert len(res.selected) < 29 and res.resid.std().item() < 0.05 * Y.std()
    with pytest.raises(penrrr.InputError, match="cannot hide Y1:"):
        stripped(res, path)


@pytest.mark.filterwarnings("ignore:Row 4 has")
def test_a_wild_held_out_prediction_does_not_make_a_poor_fit_a_close_one(path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(99, 8))
    Y = np.abs(X[:, :3] + rng.normal(size=(99, 3)) + 5).round()
    Y[4, 0] = round(WILD)
    res = default_fit(Y, X, family="poisson", rank=1, penalty="lasso", lam=0.05)
    assert stripped(res, path).params.equals(res.params)


def with_a_lone_row(family, level):
    df = pd.DataFrame(noise(family, 60).reshape(60, -1)[:, 0], columns=["y"])
    df["x"], df["site"] = np.random.default_rng(1).normal(size=60), ["m", "n"] * 30
    df.loc[7, "site"] = level
    return df


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("level", ["a", "z"], ids=["reference", "other"])
def test_a_level_that_one_row_holds_is_refused(family, level, path):
    df, options = with_a_lone_row(family, level), {"family": family, "rank": 1, "penalty": None}
    with pytest.raises(penrrr.InputError, match=r"in row 7: .*merge or drop"):
        stripped(penrrr.fit("y ~ x", df, covariates="site", **options), path)
    res = penrrr.fit("y ~ x", df.drop(index=7), covariates="site", **options)
    assert stripped(res, path).params.equals(res.params)


def test_so_is_it_on_dask(path):
    dd, df = pytest.importorskip("dask.dataframe"), with_a_lone_row("gaussian", "a")
    lone, rest = (
        penrrr.fit("y ~ x + site", dd.from_pandas(rows, npartitions=2), rank=1, penalty=None)
        for rows in (df, df.drop(index=7))
    )
    with pytest.raises(penrrr.InputError, match="y in 1 of the rows"):
        stripped(lone, path)
    assert stripped(rest, path).params.equals(rest.params)


def test_so_is_it_where_a_penalty_factor_spares_the_level_from_the_ridge(path):
    dd, df = pytest.importorskip("dask.dataframe"), with_a_lone_row("gaussian", "z")
    spared, shrunk = (
        penrrr.fit(
            "y ~ x + site",
            dd.from_pandas(df, npartitions=2),
            **{"rank": 1, "penalty": None, "ridge": 1, "penalty_factor": {"site": factor}},
        )
        for factor in (0, 1)
    )
    with pytest.raises(penrrr.InputError, match="y in 1 of the rows"):
        stripped(spared, path)
    assert stripped(shrunk, path).params.equals(shrunk.params)


def test_a_wide_ridge_on_dask_is_refused_only_if_it_is_small(path):
    da = pytest.importorskip("dask.array")
    arrays = [da.from_array(each, (20, -1)) for each in draw(n=40, p=80)]
    small, large = (default_fit(*arrays, rank=5, penalty=None, ridge=ridge) for ridge in (1e-3, 1))
    with pytest.raises(penrrr.InputError, match="reproduces these training responses"):
        stripped(small, path)
    assert stripped(large, path).params.equals(large.params)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({"noise": 0.01}, {"rank": 2, "penalty": None}),
        ({"n": 3000, "q": 1, "rank": 1}, {"rank": 1, "penalty": None}),
        ({"n": 60, "p": 300, "q": 20}, {"rank": 20, "penalty": None, "ridge": 0.5}),
    ],
    ids=["precise", "tall", "wide"],
)
def test_good_fits_and_chance_residuals_are_saved(shape, options, path):
    res = default_fit(*draw(**shape), **options)
    assert (res.resid.abs() < 0.002).any(axis=None)
    assert stripped(res, path).params.equals(res.params)


def half_widths(res, X):
    prediction = res.get_prediction(X[:1])
    tables = [prediction.summary_frame(alpha)["Y1"] for alpha in ALPHAS[:-1]]
    return np.array([(table["obs_ci_upper"] - table["mean"]).item() for table in tables])


@pytest.mark.filterwarnings("ignore:Row 0 has")
@pytest.mark.parametrize("cells", [1, 3])
def test_saved_quantiles_are_no_rows_residual_and_no_narrower(cells, path):
    Y, X = draw(n=99)  # so that each quantile is one residual
    Y[:cells, 0] = WILD
    res = default_fit(Y, X, family="huber", **GIVEN)
    bare = stripped(res, path)
    exact, saved = half_widths(res, X), half_widths(bare, X)
    assert exact[ALPHAS[:-1] == 0.01] == pytest.approx(WILD, rel=1e-3)
    assert (saved >= exact).all()
    assert np.array_equal(np.isfinite(saved), exact < 100)
    assert not np.isclose(saved, exact, rtol=1e-5)[exact < 100].any()
    assert_allclose(saved[exact < 100], exact[exact < 100], rtol=0.045)
    assert_allclose(half_widths(stripped(bare, path), X), saved)


def numbers(path):
    """Every finite number in the file."""
    found = []
    with zipfile.ZipFile(path) as archive:
        json.loads(archive.read("model.json"), parse_float=lambda text: found.append(float(text)))
        arrays = [np.load(archive.open(n)).ravel() for n in archive.namelist() if n.endswith("npy")]
    held = np.concatenate([found, *arrays])
    return held[np.isfinite(held)]


@pytest.mark.filterwarnings("ignore:Row 0 has")
@pytest.mark.parametrize("select", ["cv", "bic", "gcv"])
def test_no_sum_of_a_robust_fit_shows_its_outlier(select, path):
    Y, X = draw()
    Y[0, 0] = 1e3 * WILD
    res = default_fit(Y, X, family="huber", select=select, **GIVEN | {"lam": [0.1, 0.2]})
    bare, held = stripped(res, path), numbers(path)
    assert np.abs(held).max() < WILD / 10
    assert bare.predict(X).equals(res.predict(X))
    assert bare.rsquared.equals(res.rsquared.mask(res.rsquared.index == "Y1"))
    assert "The deviance of Y1 would show one outlier's value" in words(bare)


def test_a_timestamps_origin_is_no_rows_own(path):
    df = frame(*draw()).assign(site=["a", "b"] * 40)
    df["t"] = 1.7e9 + 1000 * df["X1"]
    stripped(penrrr.fit("Y1 + Y2 ~ site * t", df, rank=2, penalty=None), path)
    assert np.abs(np.abs(numbers(path)) - df["t"].min()).min() > 1


def test_the_hash_cannot_pick_the_responses_out_of_many_guesses(path):
    Y, X = draw()
    stripped(default_fit(Y, X, **GIVEN | {"lam": [0.1, 0.2]}), path)
    with zipfile.ZipFile(path) as archive:
        digest = json.loads(archive.read("model.json"))["remains"]["digest"]
    assert 16 ** len(digest.split()[0]) < 5000


def as_released(path):
    """The file as format version 2 held its findings, with numbers that no fit would give."""
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    model = json.loads(content["model.json"])
    findings = model["findings"]
    del findings["scaled"], findings["floor"]
    findings["note"] = "The p-values allow for the selection."
    findings["quantiles"] = {"$array": "sizes.npy"}
    findings["tests"] = {"$array": "tests.npy"}
    with zipfile.ZipFile(path, "w") as archive:
        for name, member in (content | {"model.json": json.dumps(model)}).items():
            archive.writestr(name, member)
        for name, values in (
            ("sizes", np.full((len(ALPHAS), 5), 7.0)),
            ("tests", [[4.2e-9] * 4] * 12),
        ):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, values)
    return penrrr.load(path)


@pytest.mark.parametrize("lazy", [False, True])
def test_an_old_file_with_its_rows_or_sums_is_tested_anew(lazy, path):
    df = frame(*draw())
    data = pytest.importorskip("dask.dataframe").from_pandas(df, npartitions=2) if lazy else df
    res = penrrr.fit("Y1 + ... + Y5 ~ .", data, **GIVEN)
    res.save(path)
    old = as_released(path)
    assert words(old) == words(res)
    assert_allclose(*(each.get_prediction(df).summary_frame() for each in (old, res)))


def test_an_old_stripped_file_keeps_its_p_values_and_disowns_them(path):
    Y, X = draw()
    stripped(default_fit(Y, X, **GIVEN), path)
    old = as_released(path)
    assert_allclose(half_widths(old, X), 7)
    for each in old, stripped(old, path):
        assert "4.2e-09" in words(each)
        assert "could make them far too small. Do not rely on them: fit again" in words(each)
        assert "allow for the selection" not in words(each)
        with pytest.raises(penrrr.InputError, match=r"older penrrr.*Fit again"):
            each.get_prediction(X, weights=2)
