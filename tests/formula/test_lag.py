import json
import pickle
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import penrrr
from penrrr.errors import DataWarning, InputError
from penrrr.formula import from_arrays, from_formula

ORDER = {"time": "day", "groups": "who"}
FULL = {"rank": 2, "penalty": None}


def make_panel():
    """Three subjects with uneven visits, in no order."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 5, (60, 4)), columns=["a", "b", "x", "z"])
    frame["who"] = np.repeat(["p", "q", "r"], [25, 20, 15])
    days = np.concatenate([rng.choice(40, size, replace=False) for size in (25, 20, 15)])
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    frame["cue"] = rng.choice(["face", "house", "rest"], 60)
    frame["on"] = rng.random(60) < 0.5
    return frame.sample(frac=1, random_state=0).set_axis([f"r{k}" for k in range(60)])


@pytest.fixture
def panel():
    return make_panel()


def earlier(frame, column, lag=1):
    """pandas' own answer."""
    return frame.sort_values("day").groupby("who")[column].shift(lag).reindex(frame.index)


def matrix(sample):
    X = sample.X.values.toarray() if sparse.issparse(sample.X.values) else sample.X.values
    return pd.DataFrame(X, sample.index, sample.design.columns)


def assert_columns(sample, expected):
    expected = pd.DataFrame(expected).dropna().astype(float)
    pd.testing.assert_frame_equal(matrix(sample), expected, check_column_type=False)


# The columns


@pytest.mark.parametrize(
    ("lags", "meant"),
    [("range(3)", [0, 1, 2]), ("[7, 1]", [7, 1]), ("ks", [2, 4]), ("k", [3]), ("2.0", [2])],
)
def test_several_lags_are_one_term_with_columns_named_by_lag(panel, lags, meant):
    env = {"ks": np.array([2, 4]), "k": 3}
    sample = from_formula(f"a ~ lag(x, {lags}) + z", panel, env=env, **ORDER)
    assert sample.design.terms == [f"lag(x, {lags})", "z"]
    assert list(sample.design.starts) == [0, len(meant), len(meant) + 1]
    assert_columns(sample, {f"lag(x, {k})": earlier(panel, "x", k) for k in meant} | {"z": panel.z})


@pytest.mark.parametrize(
    ("term", "answer"),
    [
        ("lag(x)", lambda f: earlier(f, "x")),
        ("lag(on, 2)", lambda f: earlier(f, "on", 2)),
        ("lag(np.log(x), 1)", lambda f: np.log(earlier(f, "x"))),
        ("np.log(lag(x, 1))", lambda f: np.log(earlier(f, "x"))),
        ("I(x - lag(x))", lambda f: f.x - earlier(f, "x")),
        ("lag(x * lag(z), 2)", lambda f: earlier(f, "x", 2) * earlier(f, "z", 3)),
        ("lag(x - x.mean())", lambda f: earlier(f, "x") - f.x.mean()),
        ("I(x - lag(x).mean())", lambda f: f.x - earlier(f, "x").mean()),
        ("center(lag(x))", lambda f: earlier(f, "x") - earlier(f, "x").mean()),
        ("lag(x).fillna(0)", lambda f: earlier(f, "x").fillna(0)),
        ("lag(x.fillna(0))", lambda f: earlier(f, "x")),
        ("I((day - lag(day)).dt.days)", lambda f: (f.day - earlier(f, "day")).dt.days),
        ("lag(x):z", lambda f: earlier(f, "x") * f.z),
    ],
)
def test_lags_in_expressions(panel, term, answer):
    sample = from_formula(f"a ~ {term}", panel, missing="raise", **ORDER)
    assert_columns(sample, {term: answer(panel)})
    new = sample.design.new_rows(panel, [0])
    assert_allclose(new.X.values[:, 0], answer(panel).astype(float))


@pytest.mark.parametrize(
    ("factor", "levels"),
    [
        ("cue", ["house", "rest"]),
        ("ordered", ["house", "face"]),
        ("C(cue, Treatment('rest'))", ["face", "house"]),
    ],
)
def test_a_factors_lags(panel, factor, levels):
    panel["ordered"] = pd.Categorical(panel.cue, ["rest", "house", "face"])
    sample = from_formula(f"a ~ lag({factor}, range(3))", panel, **ORDER)
    assert len(sample.design.terms) == 1
    past = {k: earlier(panel, "cue", k).dropna() for k in range(3)}
    marks = {f"lag({factor}, {k})[T.{v}]": past[k] == v for k in past for v in levels}
    assert_columns(sample, pd.DataFrame(marks, panel.index))


def test_all_of_a_factors_lags_have_the_same_levels():
    frame = {"y": np.arange(6.0), "cue": list("abcbcd")}
    columns = from_formula("y ~ lag(cue, [0, 1])", frame).design.columns
    assert list(columns) == [f"lag(cue, {k})[T.{level}]" for k in (0, 1) for level in "bcd"]


def test_a_misspelt_level_is_counted_once_for_all_lags():
    frame = {"y": np.arange(9.0), "cue": ["up"] * 4 + ["Up"] + ["up"] * 4}
    with pytest.warns(DataWarning, match=r"range\(3\)\)' has the level 'Up' in 1 rows"):
        from_formula("y ~ lag(cue, range(3))", frame)


def test_many_levels_stay_sparse():
    frame = pd.DataFrame({"y": np.arange(800.0), "k": np.arange(800) % 400})
    sample = from_formula("y ~ lag(C(k), [1, 2])", frame)
    assert sparse.issparse(sample.X.values)
    assert_array_equal(matrix(sample)["lag(C(k), 2)[T.7]"], frame.k.shift(2)[2:] == 7)
    new = sample.design.new_rows(frame, [0]).X.values.toarray()
    assert np.isnan(new[:2]).all()
    assert_array_equal(new[2:], sample.X.values.toarray())


def test_interactions_covariates_offsets_and_the_left_side(panel):
    options = {"covariates": "lag(z, [1, 2])", "offset": "np.log(lag(b))"} | ORDER
    sample = from_formula("I(a - lag(a)) ~ lag(x, [1, 2]):on + lag(a)", panel, **options)
    assert sample.design.terms == ["lag(x, [1, 2]):on", "lag(a)"]
    products = {f"lag(x, {k}):on": earlier(panel, "x", k) * panel.on for k in (1, 2)}
    assert_columns(sample, products | {"lag(a)": earlier(panel, "a")})
    assert_allclose(sample.Y[:, 0], (panel.a - earlier(panel, "a"))[sample.index])
    assert_allclose(sample.U[:, 2], earlier(panel, "z", 2)[sample.index])
    assert_allclose(sample.offset[:, 0], np.log(earlier(panel, "b"))[sample.index])
    assert_allclose(sample.design.new_rows(panel, []).offset[sample.keep], sample.offset)
    arrays = from_arrays(panel.a, panel[["x", "z", "who", "day"]], covariates="lag(z, 2)", **ORDER)
    assert_allclose(arrays.U[:, 1], sample.U[:, 2])


def test_a_column_of_any_name(panel):
    panel = panel.rename(columns={"x": "größe, lag(1)"})
    sample = from_formula("a ~ lag(`größe, lag(1)`, [1, 2])", panel, **ORDER)
    name = "größe, lag(1)"
    assert_columns(sample, {f"lag({name}, {k})": earlier(panel, name, k) for k in (1, 2)})


def test_a_users_own_lag_wins(panel, tmp_path):
    def lag(values, by):
        return values * by

    res = penrrr.fit("a + b ~ lag(x, by=-2) + z", panel, time=False, **FULL)
    assert_allclose(res.record.sample.X.values[:, 0], -2 * panel.x)
    res.save(tmp_path / "fit")
    again = penrrr.load(tmp_path / "fit", eval_env={"lag": lag})
    assert_allclose(again.predict(panel), res.fittedvalues)
    sample = from_formula("a ~ lag + lag(x)", panel.assign(lag=panel.z), env={}, **ORDER)
    assert_columns(sample, {"lag": panel.z, "lag(x)": earlier(panel, "x")})


@given(st.permutations(range(60)))
def test_shuffling_the_frame_changes_nothing(order):
    panel, formula = make_panel(), "a ~ lag(a, [1, 3]) + lag(cue)"
    panel.loc["r7", "a"] = np.nan
    plain, shuffled = (from_formula(formula, f, **ORDER) for f in (panel, panel.iloc[order]))
    pd.testing.assert_frame_equal(matrix(shuffled).sort_index(), matrix(plain).sort_index())
    assert dict(zip(shuffled.index, shuffled.time)) == dict(zip(plain.index, plain.time))


# The rows


def test_dropped_rows_do_not_shift_their_neighbours_lags(panel):
    panel["w"] = np.where(panel.index == "r3", 0, 1)
    panel.loc["r4", "a"] = panel.loc["r5", "who"] = np.nan
    sample = from_formula("a ~ lag(x)", panel, weights="w", **ORDER)
    assert_columns(sample, {"lag(x)": earlier(panel, "x").drop(["r3", "r4", "r5"])})
    assert sample.n_dropped == 2


def test_rows_without_a_past_are_noted_and_are_not_missing(panel):
    for missing in "drop", "raise", "impute":
        res = penrrr.fit("a + b ~ lag(x, [1, 5]) + z", panel, missing=missing, **ORDER, **FULL)
        assert res.nobs == 45
        text = str(res.summary())
        assert "Rows left out for having no past to lag: 15." in text
        assert "dropped" not in text
        assert "weight of 0" not in text


def test_a_gap_in_the_past_is_imputed_but_a_lack_of_past_is_not(panel):
    first = panel.sort_values("day").query("who == 'p'").index
    panel.loc[first[5], ["x", "cue"]] = np.nan
    formula = "a + b ~ lag(x, [1, 2]) + lag(cue, [1, 2])"
    res = penrrr.fit(formula, panel, missing="impute", **ORDER, **FULL)
    X = matrix(res.record.sample)
    assert X.loc[first[7], "lag(x, 2)"] == pytest.approx(earlier(panel, "x", 2).mean())
    predicted = res.predict(panel)
    assert predicted.loc[first[:2]].isna().all(axis=None)
    pd.testing.assert_frame_equal(predicted.dropna(), res.fittedvalues)


def test_with_lags_a_used_row_still_needs_a_time(panel):
    panel.loc["r9", "day"] = pd.NaT
    with pytest.raises(InputError, match=r"time is missing.*'r9'"):
        from_formula("a ~ lag(x)", panel, **ORDER)
    panel.loc["r9", "a"] = np.nan
    sample = from_formula("a ~ lag(x)", panel, **ORDER)
    assert_columns(sample, {"lag(x)": earlier(panel.drop("r9"), "x")})


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("lag(x, -1)", "negative lag -1"),
        ("lag(x, 1.5)", "whole number of rows.*1.5"),
        ("lag(x, '1D')", "whole number of rows.*'1D'"),
        ("lag(x, [1, 2, 1])", "repeats the lag 1"),
        ("lag(x, range(0))", "has no lags"),
        ("lag(x, range(10**30))", "more than 1,000 lags"),
        ("lag(x, 10**30)", "No rows are left.*largest group has only 25"),
        ("lag(x, range(26))", "looks 25 rows back.*below 25"),
        ("lag(x, z)", "no column"),
        ("lag(x, k=2)", r"unnamed. Write lag\(x, 2\)"),
        ("I(lag(x, [1, 2]) - lag(z, [1, 2]))", "only one lag"),
        ("lag(x, 1) + lag(x, range(3))", r"lag\(x, 1\) is in two terms"),
        ("lag(x.rank())", "depends on all the rows.*lag the column"),
        ("lags(x)", "Did you mean 'lag'"),
    ],
)
def test_bad_lags_are_refused(panel, term, message):
    with pytest.raises(InputError, match=message):
        from_formula(f"a ~ {term}", panel, **ORDER)


def test_lags_are_refused_on_dask_and_several_in_an_offset(panel):
    lazy = dd.from_pandas(panel, 2)
    with pytest.raises(InputError, match=r"lag\(x\).*Dask.*compute\(\)"):
        from_formula("a ~ lag(x)", lazy)
    with pytest.raises(InputError, match=r"lag\(x\).*Dask.*compute\(\)"):
        penrrr.fit("a + b ~ lag(x) + z", panel, time=False, **FULL).predict(lazy)
    with pytest.raises(InputError, match="offset cannot have several lags"):
        from_formula("a + b ~ x", panel, offset="lag(z, [1, 2])")


# A response's past


def test_lagged_responses_are_predictors_and_the_dot_leaves_their_present_out(panel):
    frame = panel[["a", "b", "x", "who", "day"]]
    sample = from_formula("a + b ~ . + lag(a, 1) + lag(b, 1)", frame, **ORDER)
    assert_columns(sample, {"x": panel.x} | {f"lag({y}, 1)": earlier(panel, y) for y in "ab"})


@pytest.mark.parametrize(
    "term",
    [
        "a.shift(1)",
        "a.shift(periods=k)",
        "np.log(a).shift()",
        "I(a.shift(1) - a.shift(2))",
        "a.shift(1).rolling(3).mean()",
        "a.diff().shift(1)",
        "a.groupby(who).shift(1)",
    ],
)
def test_a_responses_past_by_pandas_is_fitted(panel, term):
    names = {"np": np, "k": 2, "I": lambda values: values}
    expected = eval(term, names | dict(panel.items()))
    assert_columns(from_formula(f"a + b ~ {term}", panel, env=names), {term: expected})


@pytest.mark.parametrize(
    "formula",
    [
        "a ~ lag(a, 0)",
        "a ~ lag(a, range(3))",
        "a ~ I(a - lag(a))",
        "a ~ lag(a):a",
        "a ~ lag(a).shift(-1)",
        "lag(a) ~ lag(a)",
        "a ~ a.shift(0)",
        "a ~ a.shift(-1)",
        "a ~ a.diff()",
        "a ~ a.rolling(3).mean()",
        "a ~ a.shift(1).rolling(3, center=True).mean()",
        "a ~ a.shift(1).diff(-1)",
        "a ~ a.bfill().shift(1)",
        "a ~ a.shift(1).fillna(a)",
        "a ~ np.roll(a.shift(1), -1)",
        "a ~ I(x - a.mean())",
    ],
)
def test_a_responses_present_is_refused(panel, formula):
    with pytest.raises(InputError, match=r"'a' is a response.*Remove it from one side"):
        from_formula(formula, panel)


def test_shift_warns_where_the_frames_neighbours_are_not_the_series(panel):
    tidy = panel.sort_values(["who", "day"])
    with pytest.warns(DataWarning, match=r"another group's values. Write lag\(x, 1\)"):
        from_formula("a ~ x.shift(1)", tidy, groups="who")
    with pytest.warns(DataWarning, match=r"not in the order of time. Write lag\(x, 1\)"):
        from_formula("a ~ x.groupby(who).diff()", panel, **ORDER)
    sample = from_formula("a ~ x.groupby(who).shift(1)", tidy, **ORDER)
    assert_columns(sample, {"x.groupby(who).shift(1)": earlier(tidy, "x")})


def test_lags_warn_if_they_go_against_a_date_index_with_ties(panel):
    stacked = panel.sort_values(["who", "day"]).set_index("day")
    with pytest.warns(DataWarning, match=r"dates of the index repeat.*groups="):
        from_formula("a ~ lag(x)", stacked)
    for frame, time in (stacked, False), (stacked.sort_index(), None):
        assert_array_equal(
            from_formula("a ~ lag(x)", frame, time=time).X.values[:, 0], frame.x[:-1]
        )


# New rows


@pytest.fixture(scope="module")
def res():
    formula = "a + b ~ lag(a) + lag(C(cue, Treatment('rest')), range(3)) + center(lag(x, [1, 2]))"
    return penrrr.fit(formula, make_panel(), **ORDER, **FULL)


@pytest.mark.parametrize("how", ["fresh", "pickled", "saved", "stripped"])
def test_predictions_take_lags_from_the_new_frame(res, panel, how, tmp_path):
    again = pickle.loads(pickle.dumps(res)) if how == "pickled" else res
    if how in ("saved", "stripped"):
        res.save(tmp_path / "fit", remove_data=how == "stripped")
        again = penrrr.load(tmp_path / "fit")
    new = panel.iloc[::-1].assign(day=lambda frame: frame.day.astype(str))
    expected = res.fittedvalues.reindex(new.index)
    assert expected["a"].isna().sum() == 6
    pd.testing.assert_frame_equal(again.predict(new), expected)
    pd.testing.assert_frame_equal(again.transform(new), res.transform().reindex(new.index))
    assert_allclose(again.get_prediction(new).summary_frame()["a"]["mean"], expected["a"])
    assert again.coef.equals(res.coef)


def test_a_stripped_file_has_only_the_names_of_time_and_groups(res, tmp_path):
    res.save(tmp_path / "fit", remove_data=True)
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        text = archive.read("model.json").decode()
    assert json.loads(text)["design"]["order"] == ORDER
    assert "rows" not in json.loads(text)
    assert "2020-" not in text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"__lag__(_0)"', '"__lag__(_0, 2)"', "not what its name shows"),
        ('["center(lag(x, [1, 2]))", 2]', '["x", 2]', "not what its name shows"),
        ('["center(lag(x, [1, 2]))", 2]', '["center(lag(x, [1, 2]))", 3]', "differ in number"),
        ('"order": {', '"gone": {', "no order"),
    ],
)
def test_an_edited_file_is_refused(res, tmp_path, old, new, message):
    res.save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as source, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        for name in source.namelist():
            bad.writestr(name, source.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(InputError, match=message):
        penrrr.load(tmp_path / "bad")


def test_the_next_row_needs_no_response_of_its_own(res, panel):
    last = panel.query("who == 'q'").sort_values("day").tail(3).copy()
    last.iloc[-1, :2] = np.nan
    assert_allclose(res.predict(last).iloc[-1], res.fittedvalues.loc[last.index[-1]])
    assert res.predict(last[:1]).isna().all(axis=None)
    assert res.predict(last.assign(who=None)).isna().all(axis=None)


def test_new_rows_must_have_what_the_lags_need(res, panel):
    for column, message in {
        "a": r"no column 'a', whose earlier values lag\(a\) reads",
        "who": "follow groups.*no column 'who'",
        "day": "follow time.*no column 'day'",
    }.items():
        with pytest.raises(InputError, match=message):
            res.predict(panel.drop(columns=column))
    with pytest.raises(InputError, match="ties within a group"):
        res.predict(pd.concat([panel, panel]))
    assert_allclose(res.predict(panel.set_index("day").rename_axis(None)), res.predict(panel))


def test_time_and_groups_as_values(panel):
    def new_lags(frame, new, **options):
        return from_formula("a ~ lag(x)", frame, **options).design.new_rows(new, [0]).X.values[:, 0]

    expected = earlier(panel, "x")
    assert_allclose(new_lags(panel, panel, time=panel.day, groups=panel.who), expected)
    nested = panel.set_index(["who", "day"])
    who = nested.index.get_level_values("who")
    assert_allclose(new_lags(nested, nested, time="day", groups=who), expected)
    dated = panel.set_index("day").rename_axis(None)
    assert_allclose(new_lags(dated, dated, groups="who"), expected)
    numbered = panel.set_axis(panel.day.dt.day_of_year.to_numpy())
    assert_allclose(new_lags(numbered, numbered, time=numbered.index, groups="who"), expected)
    with pytest.raises(InputError, match="no index of dates"):
        new_lags(dated, dated.reset_index(drop=True), groups="who")
    with pytest.raises(InputError, match="Make groups a column"):
        new_lags(panel, panel, time="day", groups=panel.who.to_numpy())
    with pytest.raises(InputError, match="Make time a column"):
        new_lags(panel, panel, time=panel.day.to_numpy(), groups="who")


def test_a_term_with_several_lags_is_selected_whole(panel, tmp_path):
    panel["a"] += 5 * earlier(panel, "x", 2)
    formula = "a + b ~ lag(cue, range(3)) + z + lag(x, [1, 2]) + on"
    res = penrrr.fit(formula, panel, rank=1, penalty="lasso", lam=0.5, **ORDER)
    assert res.selected == ["lag(x, [1, 2])"]
    res.save(tmp_path / "fit", remove_data=True)
    predicted = penrrr.load(tmp_path / "fit").predict(panel[["x", "who", "day"]])
    pd.testing.assert_frame_equal(predicted.dropna(), res.fittedvalues)


def test_the_stimuli_of_a_scan(shared):
    scan = pd.read_csv(shared / "data/real/haxby.csv.gz", usecols=["stimulus", "run", "y_0"])
    sample = from_formula("y_0 ~ lag(stimulus, range(6))", scan, groups="run")
    assert list(sample.design.starts) == [0, (scan.stimulus.nunique() - 1) * 6]
    past = scan.groupby("run").stimulus.shift(5).dropna()
    assert_array_equal(matrix(sample)["lag(stimulus, 5)[T.face]"], past == "face")
