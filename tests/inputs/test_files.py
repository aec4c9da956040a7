"""Files and pickles hold only what they need, and a file runs only what it may."""

import builtins
import importlib
import io
import json
import pickle
import sys
import time
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penrrr
from penrrr import InputError

FIXED = {"rank": 1, "penalty": "lasso", "lam": 1.0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.penrrr"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in content.items():
            archive.writestr(name, data)


def holds(content, value):
    forms = (
        [value.encode()]
        if isinstance(value, str)
        else [np.float64(value).tobytes(), repr(float(value)).encode()]
    )
    return any(form in content for form in forms)


def test_a_pickle_holds_only_what_the_model_uses(df):
    df = df.assign(ssn=[f"078-05-{i:04}" for i in df.index], pay=df.X9 * 7, site=["a", "b"] * 50)
    df.attrs["owner"] = "078-05-0042"
    formula, scope = "Y1 + Y2 ~ . - ssn - pay + I(X1 - raw.mean()):X2", {"raw": df.pay.to_numpy()}
    model = penrrr.PenalizedRRR.from_formula(formula, df, eval_env=scope)
    lazy = penrrr.fit(formula, dd.from_pandas(df, 2), eval_env=scope, **FIXED)
    for each in model, model.fit(**FIXED), lazy:
        content = pickle.dumps(each)
        assert not holds(content, "078-05-0042") and not holds(content, df.pay[42])
    assert_allclose(pickle.loads(content).predict(df), model.fit(**FIXED).fittedvalues)
    assert list(pickle.loads(pickle.dumps(model))._sample.align("site", "color")) == list(df.site)  # noqa: SLF001


@pytest.fixture
def patients(df):
    df["id"] = [f"patient{i}" for i in df.index]
    df["visit"] = [f"patient{i // 4}" for i in df.index]
    return df, {
        "lookup": dict(zip(df.id, df.X9)),
        "raw": df.X8.to_numpy(),
        "risk": dict(zip(df.id, df.X2)),
    }


def test_a_categorys_unused_labels_stay_out_of_a_stripped_file(patients, path):
    df, _ = patients
    df["twin"] = pd.Categorical(np.where(df.Y1 > 0, "patient1", "patient2"), df.id)
    res = penrrr.fit("twin ~ X1", df, family="multinomial", **FIXED | {"lam": 0.01})
    res.save(path, remove_data=True)
    assert not holds(b"".join(members(path).values()), "patient77")
    classes = penrrr.load(path).predict(df, which="class")
    assert classes.tolist() == res.predict(df, which="class").tolist()
    res = penrrr.fit("Y1 ~ id.cat.codes", df.astype({"id": "category"}), rank=1, penalty=None)
    with pytest.raises(InputError, match="cannot remove 'id'"):
        res.save(path, remove_data=True)


def test_a_stripped_file_holds_only_what_predict_needs(patients, path):
    df, scope = patients
    formula = "Y1 + Y2 ~ I(X1 - raw.mean()) + id.map(lookup) + visit + bs(X7, df=4) + X2"
    res = penrrr.fit(formula, df, eval_env=scope, **FIXED | {"lam": 0.8}, standardize_y=False)
    assert res.selected == ["I(X1 - raw.mean())", "X2"]
    res.save(path, remove_data=True)
    content = b"".join(members(path).values())
    assert not any(holds(content, v) for v in ["patient", *df.X9, *df.X8, *df.X7])
    again = penrrr.load(path)
    assert again.predict(df[["X1", "X2"]]).equals(res.predict(df))
    assert_allclose(again.params, res.params)
    again.save(path)
    assert str(penrrr.load(path).summary()) == str(res.summary())


@pytest.mark.parametrize(
    ("right", "covariates", "named"),
    [
        ("id.map(risk)", None, "'risk'"),
        ("X1", "id.map(lookup)", "'lookup'"),
        ("C(id)", None, "the levels"),
    ],
)
def test_what_predict_needs_is_itself_a_value_per_row(patients, path, right, covariates, named):
    df, scope = patients
    options = FIXED | {"lam": 0.01, "covariates": covariates, "eval_env": scope}
    res = penrrr.fit(f"Y1 + Y2 ~ {right}", df, **options)
    with pytest.raises(InputError, match=f"cannot remove {named}.*a value for each row"):
        res.save(path, remove_data=True)
    assert not path.exists()
    res.save(path)
    assert penrrr.load(path).predict(df).equals(res.predict(df))


def edited(df, path, label, code, **state):
    """A file in which the one term, np.exp(X1), has other code."""
    penrrr.fit("Y1 ~ np.exp(X1)", df, rank=1, penalty=None).save(path)
    content = members(path)
    model = json.loads(content["model.json"].decode().replace("np.exp(X1)", label))
    model["design"]["predictors"]["factors"][0]["expression"] |= {"code": code, **state}
    write(path, content | {"model.json": json.dumps(model)})


@pytest.mark.parametrize(
    "code",
    [
        "print(X1)",
        "eval('X1')",
        "__import__('this')",
        "np.save('x', X1)",
        "np.lib.format.os.getcwd() + X1",
        "pd.eval('1') + X1",
        "X1.to_csv('x')",
        "X1.agg('to_csv', 0, 'x')",
        "X1.map(print)",
        "X1.apply(print)",
        "X1.apply('to_csv')",
        "X1.__class__",
        "np.exp.__class__(X1)",
        "[print(1) for k in X1]",
        "(lambda: X1)()",
        "X1.rolling(2, win_type='get_window').mean()",
        "I(X1 + 9**9**9)",
    ],
)
def test_code_off_the_list_is_refused(df, path, code):
    edited(df, path, code, code.replace("X1", "_0") if "'X1'" not in code else code)
    with pytest.raises(InputError, match=r"not on the list.*trusted=True"):
        penrrr.load(path, {"np": np})


def test_no_module_is_imported_unless_trusted(df, path, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    edited(df, path, "I(X1 * m.ONE_THIRD)", "_I(_0 * m.ONE_THIRD)", modules={"m": "colorsys"})
    with pytest.raises(InputError, match="the module 'colorsys'"):
        penrrr.load(path)
    assert "colorsys" not in sys.modules
    res = penrrr.load(path, trusted=True)
    assert_allclose(res.predict({"X1": 3}), [res.params.sum()])


def test_what_runs_is_what_the_summary_shows(df, path):
    for state in {"code": "np.sin(_0)"}, {"code": "np.exp(_0)", "columns": ["X2"]}:
        edited(df, path, "np.exp(X1)", **state)
        with pytest.raises(InputError, match="not what its name shows"):
            penrrr.load(path)
    edited(df, path, "np.sin(X1)", "np.sin(_0)")
    content = members(path)
    content["model.json"] = content["model.json"].replace(b"~ np.sin", b"~ np.exp")
    write(path, content)
    with pytest.raises(InputError, match="formula does not show"):
        penrrr.load(path)


@pytest.mark.parametrize("name", ["fat g", "7", "a-b", "it's", "class", "g.1", "x²", "(a"])
def test_odd_names_pass_that_check(df, path, name):
    df = df.rename(columns={"X1": name})
    res = penrrr.fit(f"Y1 ~ I((`{name}`) * 0.7e0 + Q( 'X2' ))", df, rank=1, penalty=None)
    res.save(path)
    assert penrrr.load(path).predict(df).equals(res.predict(df))


@pytest.fixture
def rich(df, path):
    df["site"], df["w"] = ["a", "b", "c", "d"] * 25, 1.0 + df.index % 2
    df.loc[5, ["X1", "site"]] = np.nan
    formula = "Y1 + Y2 ~ C(site, Sum)*center(X1) + bs(X2, df=4) + I(X3 / X3.max())"
    formula += " + cr(X4, df=3, constraints='center')"
    options = {"weights": "w", "offset": "X5", "covariates": "standardize(X6)", "missing": "impute"}
    penrrr.fit(formula, df[:40], rank=1, penalty="lasso", lam=[0.1, 0.01], cv=2, **options).save(
        path
    )
    return members(path)


@pytest.mark.parametrize("recorded", [True, False])
def test_an_array_of_the_wrong_shape(rich, path, recorded):
    def forget(value):
        return {k: v for k, v in value.items() if k != "shape" or recorded}

    rich["model.json"] = json.dumps(json.loads(rich["model.json"], object_hook=forget))
    model = json.loads(rich["model.json"])
    # These two are lists, of any length.
    free = {model["fit"]["constant"]["$array"], model["rows"]["gaps"]["products"]["$array"]}
    for name in (name for name in rich if name.endswith(".npy")):
        array = np.load(io.BytesIO(rich[name]))
        for wrong in [array[None]] + [array[1:]] * (len(array) > 0 and name not in free):
            np.save(buffer := io.BytesIO(), wrong)
            write(path, rich | {name: buffer.getvalue()})
            with pytest.raises(InputError, match="is damaged"):
                penrrr.load(path)
                pytest.fail(f"{name} of shape {array.shape} passed as {wrong.shape}")


@pytest.mark.filterwarnings("ignore:.*training SDs")  # an edited transform can put rows far out
def test_any_edit_gives_a_result_or_an_input_error(rich, df, path, monkeypatch):
    def places(node):
        for key in range(len(node)) if isinstance(node, list) else node:
            yield node, key
            if isinstance(node[key], list | dict):
                yield from places(node[key])

    junk = [None, True, -1, 0, 10**12, 1e308, "", "os", "print(_0)", [], {}, [[]], ["print"]]
    junk += [{"np": "this"}, {"$array": "0.npy"}, {"range": [0, 10**12, 1]}, {"$penalty": "scad"}]
    for owner, name in (builtins, "print"), (importlib, "import_module"):
        monkeypatch.setattr(owner, name, lambda *args, **options: pytest.fail(f"ran {args}"))
    rng, loaded = np.random.default_rng(0), 0
    for _ in range(250):
        model = json.loads(rich["model.json"])
        every = list(places(model))
        (node, key), (other, at) = (every[i] for i in rng.integers(len(every), size=2))
        value = junk[rng.integers(len(junk))] if rng.random() < 0.7 else other[at]
        node[key] = json.loads(json.dumps(value))
        write(path, rich | {"model.json": json.dumps(model)})
        start = time.process_time()
        try:
            assert penrrr.load(path).predict(df[:8]).shape == (8, 2)
            loaded += 1
        except InputError:
            pass
        assert time.process_time() - start < 1, (key, value)
    assert loaded > 10
