import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.model_selection import ShuffleSplit

import penrrr

PLAIN = "Y1 + ... + Y4 ~ X1 + ... + X8"
RICH = "Y1 + ... + Y4 ~ C(site) + center(X1) + bs(X2, df=4) + X3 + X4 + X5"
HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.penrrr"


def assert_same(res, again, new):
    assert again.params.equals(res.params)
    pd.testing.assert_frame_equal(again.predict(new), res.predict(new), check_exact=True)
    pd.testing.assert_frame_equal(again.transform(new), res.transform(new), check_exact=True)
    assert str(again.summary()) == str(res.summary())
    assert (again.aic, again.penalty, again.refit) == (res.aic, res.penalty, res.refit)
    assert again.cv_curve is None if res.cv_curve is None else again.cv_curve.equals(res.cv_curve)


def round_trip(res, path, new):
    res.save(path, remove_data=True)
    assert_same(res, penrrr.load(path), new)
    res.save(path)
    for again in penrrr.load(path), pickle.loads(pickle.dumps(res)):
        assert_same(res, again, new)
        pd.testing.assert_frame_equal(again.resid, res.resid)
        if res.penalty:
            assert_allclose(again.at(lam=0.2).coef, res.at(lam=0.2).coef, atol=1e-9)


def test_a_new_process_predicts_identically(df, path):
    res = penrrr.fit(RICH, df, rank=3, lam=0.01, covariates="standardize(age)")
    res.save(path, remove_data=True)
    df.head(7).to_pickle(path.with_name("new"))
    code = "import pandas, penrrr; new = pandas.read_pickle('new'); "
    code += "penrrr.load('fit.penrrr').predict(new).to_pickle('out')"
    subprocess.run([sys.executable, "-c", code], cwd=path.parent, check=True)
    assert len(res.selected) == 6
    assert pd.read_pickle(path.with_name("out")).equals(res.predict(df.head(7)))


@pytest.mark.parametrize(
    "options",
    [
        {"rank": None, "select": "cv1se"},
        {"penalty": "auto"},
        {"penalty": None},
        {"penalty": None, "rank": [1, 2], "ridge": [0, 0.1]},
        {"penalty": [penrrr.SCAD(a=np.int64(9)), penrrr.Bridge(), "adaptive"], "select": "ebic"},
        {"penalty": "hard", "refit": ["scad", "ols"], "lam": np.array([0.1, 1])},
        {"lam": 99},
        {"loss": "sum", "weights": "w", "offset": "X8", "penalty_factor": {"X5": 0}},
        {"groups": np.arange(120) // 3, "standardize": False, "standardize_y": True},
        {"cv": ShuffleSplit(1), "covariates": "age", "control": penrrr.Control(per_decade=5)},
    ],
    ids=lambda options: "-".join(options),
)
def test_every_way_of_tuning(df, path, options):
    round_trip(penrrr.fit(RICH, df, **{"rank": 2} | options), path, df.head())


@pytest.mark.parametrize(
    ("responses", "family"),
    [
        ("sick + tall", "binomial"),
        ("sick + tall", sm.families.Binomial(sm.families.links.Probit())),
        ("n1 + n2", "poisson"),
        ("n1 + n2", "negbin"),
        ("n1 + n2", sm.families.NegativeBinomial(alpha=0.5)),
        ("n1 + n2", sm.families.Tweedie(var_power=1.5)),
        ("w + age", sm.families.Gamma(sm.families.links.Log())),
        ("site", "multinomial"),
        ("sick + n1 + Y1", {"sick": "binomial", "n1": "poisson", "Y1": "gaussian"}),
        ("Y1 + Y2", "gaussian"),
    ],
)
def test_every_family(df, path, responses, family):
    df["sick"], df["tall"] = np.where(df["Y2"] > 0, "yes", "no"), df["Y3"] > 0
    df["n1"], df["n2"] = np.floor(df["w"] ** 2), np.floor(df["Y2"].abs())
    df.loc["row9", ["Y1", "n1"]] = np.nan
    options = {"rank": 1, "penalty": "lasso", "lam": [0.1, 0.02], "missing": "observed", "cv": 2}
    res = penrrr.fit(f"{responses} ~ X1 + X3 + X7", df, family=family, **options)
    round_trip(res, path, df.head())
    if responses in ("site", "sick + tall"):
        assert penrrr.load(path).predict(df, which="class").equals(res.predict(df, which="class"))


def test_sparse_arrays_and_resampling(df, path):
    X = sparse.csr_array(df.filter(like="X").clip(lower=0).to_numpy())
    res = penrrr.PenalizedRRR(df.filter(like="Y").to_numpy(), X).fit(rank=2)
    round_trip(res, path, X[:4])
    first, second = (each.bootstrap(2, n_jobs=1).table for each in (res, penrrr.load(path)))
    pd.testing.assert_frame_equal(first, second)


def test_remove_data_leaves_no_row(df, path):
    res = penrrr.fit(PLAIN + " + site + center(age)", df, rank=2, weights="w")

    def traces():
        with zipfile.ZipFile(path) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        values = df.drop(columns="site").to_numpy().ravel()
        found = sum(v.tobytes() in content or repr(float(v)).encode() in content for v in values)
        return found, b"row77" in content

    res.save(path)
    assert traces() >= (120 * 12, True)
    res.save(path, remove_data=True)
    assert traces() == (0, False)
    bare = penrrr.load(path)
    assert bare.path.equals(res.path)
    for use in bare.predict, bare.bootstrap, lambda: bare.resid, lambda: bare.at(lam=1):
        with pytest.raises(penrrr.InputError, match="training rows, which were not saved"):
            use()


def test_the_users_functions_are_looked_up_again(df, path):
    scope = {"twice": lambda x: 2 * x}
    res = penrrr.fit("Y1 + Y2 ~ twice(X1)", df, rank=1, penalty=None, eval_env=scope)
    res.save(path)
    with pytest.raises(penrrr.InputError, match="function 'twice', which is not defined"):
        penrrr.load(path)
    assert_same(res, penrrr.load(path, eval_env=scope), df)
    twice = scope["twice"]  # noqa: F841
    for trusted in False, True:  # the caller's scope is never searched
        with pytest.raises(penrrr.InputError, match="eval_env="):
            penrrr.load(path, trusted=trusted)


def test_a_failed_save_leaves_the_old_file(df, path, monkeypatch):
    res = penrrr.fit(PLAIN, df, rank=2, lam=0.1)
    path.write_bytes(b"old")

    def full(*args, **options):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "save", full)
        with pytest.raises(OSError, match="No space"):
            res.save(path)
    odd = penrrr.fit("Y1 ~ np.real(X1 * z)", df, rank=1, lam=0.1, eval_env={"z": 1j + 1})
    with pytest.raises(penrrr.InputError, match=r"variable 'z'.*cannot be saved"):
        odd.save(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]
    with pytest.raises(penrrr.InputError, match="not a regular file"):
        res.save(path.parent)
    with pytest.raises(penrrr.InputError, match="does not exist"):
        res.save(path.parent / "absent" / "fit")


def test_damage_is_reported_or_harmless(df, path):
    res = penrrr.fit(PLAIN, df, rank=2, lam=0.1)
    res.save(path, remove_data=True)
    whole = path.read_bytes()
    for content in b"", b"a,b\n1,2\n", whole[: len(whole) // 2], pickle.dumps(res):
        path.write_bytes(content)
        with pytest.raises(penrrr.InputError, match="is damaged, or is not a penrrr file"):
            penrrr.load(path)
    for at in range(0, len(whole), 23):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            assert penrrr.load(path).params.equals(res.params)
        except penrrr.InputError as error:
            assert "is damaged" in str(error)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"format": "penrrr", "version": 99}, r"version 99, but .* up to \d\. Upgrade"),
        ({"format": "penrrr", "version": 1}, "is damaged"),
        ({"format": "other", "version": 7}, "not a penrrr file"),
        ([], "not a penrrr file"),
    ],
)
def test_other_documents(path, document, message):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps(document))
    with pytest.raises(penrrr.InputError, match=message):
        penrrr.load(path)


def test_files_of_version_1_stay_readable():
    """The three files are never made again: a later format must still read them.

    The CSV holds the training rows, and the predictions made when the models were saved.
    """
    rows = pd.read_csv(HERE / "version1.csv", index_col="id")
    res, counts = (penrrr.load(HERE / f"version1{end}.penrrr") for end in ("", "_counts"))
    assert_allclose(res.predict(rows), rows[["fit1", "fit2"]], atol=1e-9)
    assert_allclose(res.resid + res.fittedvalues, rows[["Y1", "Y2"]])
    assert list(res.fittedvalues.index) == list(rows.index)
    assert res.selected == ["C(site)", "center(a)", "bs(b, df=4)"]
    assert_allclose(res.at(lam=res.lam).coef, res.coef, atol=1e-5)
    assert "3-fold CV" in str(res.summary())
    assert_allclose(counts.predict(rows), rows[["mean1", "mean2"]], atol=1e-9)
    assert "negbin for n1; binomial for sick" in " ".join(str(counts.summary()).split())


RELEASED = json.loads((HERE / "version1" / "expected.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_files_of_the_first_release_open_whole(name, path):
    """Release 0.1.0 saved these files, and computed all that `expected.json` holds."""
    rows, expected = pd.read_csv(HERE / "version1" / "rows.csv"), RELEASED[name]
    env = {"half": lambda x: x / 2, "special": special} if name == "functions" else None
    res = penrrr.load(HERE / "version1" / f"{name}.penrrr", env)
    res.save(path)
    for each in res, penrrr.load(path, env):
        assert (each.selected, each.lam) == (expected["selected"], expected["lam"])
        assert_allclose(each.aic, expected["aic"], rtol=1e-12)
        assert_allclose(each.A, expected["A"], rtol=1e-12)
        assert_allclose(each.coef, expected["coef"], rtol=1e-12)
        assert_allclose(each.predict(rows.head(6)), expected["predictions"], rtol=1e-10)
        curve = pd.DataFrame(expected["cv_curve"])
        pd.testing.assert_frame_equal(each.cv_curve[curve.columns], curve)
        assert "3-fold CV" in str(each.summary())
        if name != "dask":
            assert each.record.outcome.folds.block.tolist() == expected["folds"]
            assert_allclose(each.fittedvalues.head(6), expected["predictions"], rtol=1e-10)
    assert_allclose(res.at(lam=res.lam).coef, res.coef, atol=1e-4)


SECOND = json.loads((HERE / "version2" / "expected.json").read_text())


@pytest.mark.parametrize("name", SECOND)
def test_files_of_version_2_open_whole(name, path):
    """`version2/make.py` saved these files, and computed all that `expected.json` holds."""
    rows, expected = pd.read_csv(HERE / "version2" / "rows.csv"), SECOND[name]
    res = penrrr.load(HERE / "version2" / f"{name}.penrrr")
    res.save(path)
    for each in res, penrrr.load(path):
        for attribute in "selected", "lam", "ridge":
            assert getattr(each, attribute) == expected[attribute]
        assert_allclose(each.aic, expected["aic"], rtol=1e-12)
        assert_allclose(each.params, expected["params"], rtol=1e-12)
        assert_allclose(each.predict(rows.head(4)), expected["predictions"], rtol=1e-10)
        assert_allclose(each.variance["share"], expected["shares"], atol=1e-12)
        scores = each.cv_curve["bic" if name == "poisson_bic" else "cv_error"]
        assert_allclose(scores, expected["scores"], rtol=1e-12)
        if "path" in expected:
            assert_allclose(each.path, expected["path"], atol=1e-4)
        if "moved" in expected:
            moved = each.at(lam=0.2) if each.penalty else each.at(rank=1)
            assert_allclose(moved.params, expected["moved"], atol=1e-6)
        said = " ".join(str(each.summary()).split())
        assert ("penalty_factor does not scale the ridge" in said) == ("factors" in name)
        assert "CV R-squared" not in said and "It beat" not in said


def test_an_old_file_claims_nothing_that_it_cannot_know():
    res = penrrr.load(HERE / "version2" / "default.penrrr")
    assert "too old to show by how much; cross_validate() can" in " ".join(
        str(res.summary()).split()
    )
    assert np.isnan(penrrr.compare(res).loc["fit"].loc["cv_rsquared"].item())
    assert res.ridge > 0 and np.isnan(res.variance.loc["terms", "adj_rsquared"])
    assert 0 < res.at(select="cv").variance.loc["terms", "adj_rsquared"] < 1


def test_an_old_file_that_needs_more_says_what_to_pass():
    file, half = HERE / "version1" / "functions.penrrr", {"half": lambda x: x / 2}
    with pytest.raises(penrrr.InputError, match=r"scipy\.special.*eval_env=.*trusted=True"):
        penrrr.load(file, half)
    assert penrrr.load(file, half, trusted=True).selected == ["half(a)", "special.erf(b)"]
