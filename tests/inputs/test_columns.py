"""Columns that are not what they seem."""

import io
import json
import unicodedata
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import penrrr
from penrrr import DataWarning, InputError
from penrrr.formula import from_arrays, from_formula

ALL = "Y1 + ... + Y4 ~ ."
MONTHS = pd.period_range("2020-01", periods=10, freq="M").repeat(10)
both = pytest.mark.parametrize("hold", [pd.DataFrame, lambda df: dd.from_pandas(df, 2)])


@pytest.mark.parametrize(
    "values",
    [
        MONTHS,
        MONTHS.asfreq("Q"),
        MONTHS.to_numpy(object),
        MONTHS.astype(str),
        MONTHS.strftime("%d-%b-%Y"),
        MONTHS.to_timestamp().date,
        pd.array(MONTHS.to_timestamp().date, "date32[pyarrow]"),
        pd.date_range("2020", periods=10, freq="h").repeat(10).time,
    ],
)
def test_dates_of_every_kind(df, values):
    with pytest.raises(InputError, match="'when' holds dates or times"):
        from_formula(ALL, df.assign(when=values))
    assert from_formula("Y1 ~ C(when)", df.assign(when=values)).X.shape[1] > 2


def test_a_category_of_numbers_with_a_few_labels(df):
    df["age"] = pd.Categorical([*range(18, 67), "refused"] * 2)
    with pytest.raises(InputError, match="'age' holds numbers as text, because 'refused'"):
        from_formula(ALL, df)
    assert from_formula("Y1 ~ C(age)", df).X.shape[1] == 49
    assert from_formula("Y1 ~ n", df.assign(n=pd.Categorical([0, 1, 2, "3+"] * 25))).X.shape[1] == 3


@pytest.mark.parametrize(
    "other", [unicodedata.normalize("NFD", "São José"), "São\u00a0José", "São José\u200b"]
)
def test_levels_that_look_the_same(df, other):
    with pytest.raises(InputError, match="differ only in spaces or Unicode form"):
        from_formula(ALL, df.assign(site=["São José", other, "Rio", "Rio"] * 25))


@both
@pytest.mark.parametrize("slip", ["North east", "north east.", "NORTH-EAST", "<b>north east</b>"])
def test_a_rare_spelling_warns(df, ols, hold, slip):
    df["site"] = [slip] + ["north east", "south", "west"] * 33
    with pytest.warns(DataWarning, match=f"'site' has the level '{slip}' in 1 rows, beside 'nor"):
        ols(ALL, hold(df))


@pytest.mark.parametrize("levels", ["AA Aa aa", "AABB AaBb aabb", "A A+ A-", "A/A A/a a/a"])
def test_genotypes_and_grades_are_no_slips(df, levels):
    sample = from_formula("Y1 ~ g", df.assign(g=np.repeat(levels.split(), [80, 18, 2])))
    assert sample.X.shape[1] == 2


@pytest.mark.parametrize(
    ("offset", "responses"),
    [
        ("np.log(Y1 + Y2 + Y3 + Y4)", "Y1 Y2 Y3 Y4 t"),
        ("np.log((Y1 + Y2 + Y3 + Y4) / t)", "Y1 Y2 Y3 Y4"),
        ("np.log(t * Y1 * Y2 * Y3 * Y4) / 5", "Y1 Y2 Y3 Y4 t"),
        ("np.log(t + 1)", "Y1 Y2 Y3 Y4"),
        ("np.log(t * Y4)", "Y1 Y2 Y3"),
        ("t", "Y1 Y2 Y3 Y4"),
    ],
)
def test_responses_that_the_offset_reads(df, offset, responses):
    frame = df.iloc[:, :6].abs().assign(t=2.0)
    assert list(from_formula(". ~ X1 + X2", frame, offset=offset).design.responses) == (
        responses.split()
    )


@both
@pytest.mark.parametrize(("name", "value"), [("X1", 999), ("Y2", -9999), ("X9", 1e30)])
def test_one_wild_cell_warns_and_stays(df, ols, hold, name, value):
    df.loc[70, name] = value
    with pytest.warns(DataWarning, match=f"Row 70 has .* in '{name}'.*make it NaN"):
        assert ols(ALL, hold(df)).nobs == 100


def test_wild_cells_in_sparse_data_and_covariates(df):
    X = df.filter(like="X").clip(lower=0).to_numpy(copy=True)
    X[[7, 8], 3] = 999
    for options in {"X": sparse.csr_array(X)}, {"X": df.X1, "covariates": X}:
        with pytest.warns(DataWarning, match=r"Row 7 has 999 in '[XU]4'"):
            from_arrays(df.Y1, **options)


@both
@pytest.mark.parametrize("shift", [0, 10])
def test_a_row_of_totals_warns(df, ols, hold, shift):
    df += shift
    df.loc[100] = df.sum().round(1)
    with pytest.warns(DataWarning, match=r"Row 100 looks like a row of totals.*Drop it"):
        ols(ALL, hold(df))


def test_skewed_and_rare_values_do_not_warn():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(size=(200, 300)), rng.binomial(2, 0.01, (200, 300))]
    assert from_arrays(rng.negative_binomial(0.5, 0.1, (200, 30)), X).X.shape == X.shape


@both
@pytest.mark.parametrize(
    ("name", "scale", "word"),
    [
        ("Y1", 1e160, "large"),
        ("X2", 1e-170, "small"),
        ("Y3", 1e-170, "small"),
        ("X1", -1e300, "large"),
    ],
)
def test_squares_that_float64_cannot_hold(df, ols, hold, name, scale, word):
    df[name] *= scale
    with pytest.raises(InputError, match=f"'{name}' has values of about .* too {word} for float64"):
        ols(ALL, hold(df))


@both
@pytest.mark.parametrize("missing", ["drop", "raise"])
def test_a_trailing_separator(df, ols, hold, missing):
    frame = pd.read_csv(io.StringIO(df.to_csv(index=False).replace("\n", ",\n")))
    res = ols(ALL, hold(frame), missing=missing)
    pd.testing.assert_frame_equal(res.params, ols(ALL, df).params)
    assert "Left out, for having no value: Unnamed: 14." in str(res.summary())
    with pytest.raises(InputError, match="'Unnamed: 14'"):
        ols(ALL + " + `Unnamed: 14`", hold(frame), missing=missing)


@pytest.mark.parametrize("nothing", [np.nan, None, pd.NaT])
def test_empty_columns_on_either_side(df, nothing):
    frame = df[["Y1", "X1", "X2"]].assign(void=nothing)
    assert from_formula("Y1 ~ (.)**2", frame).design.terms == ["X1", "X2", "X1:X2"]
    assert list(from_formula(". ~ X1", frame).design.responses) == ["Y1", "X2"]
    assert from_arrays(df.Y2, frame).design.terms == ["Y1", "X1", "X2"]


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_tweedie_fits_or_refuses_and_saves_valid_json(df, power, tmp_path):
    frame = df.assign(Y1=np.exp(df.Y1 / 4), Y2=np.exp(df.Y2 / 4))
    options = {"family": sm.families.Tweedie(var_power=power), "rank": 1, "penalty": None}
    res = penrrr.fit("Y1 ~ X1 + X2", frame, **options)
    theirs = sm.GLM(frame.Y1, sm.add_constant(df[["X1", "X2"]]), options["family"]).fit()
    assert_allclose(res.params["Y1"], theirs.params, atol=1e-5)
    res.save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        json.loads(archive.read("model.json"), parse_constant=pytest.fail)
    assert_allclose(penrrr.load(tmp_path / "fit").llf, res.llf)
    frame.loc[4, "Y2"] = 0 if power >= 2 else -1
    with pytest.raises(InputError, match=r"response 'Y2' needs .* row 4"):
        penrrr.fit("Y1 + Y2 ~ X1", frame, **options)


@pytest.mark.parametrize("power", [0.5, 3])
def test_a_tweedie_power_without_a_likelihood(df, power):
    with pytest.raises(InputError, match="var_power from 1 to 2"):
        penrrr.PenalizedRRR(np.exp(df.Y1), df.X1, family=sm.families.Tweedie(var_power=power))


@pytest.mark.parametrize("row", [0, 2500, 4999])
def test_tall_data_is_screened_to_its_last_row(row):
    X = np.random.default_rng(0).normal(size=(5000, 3))
    X[row, 1] = -999
    with pytest.warns(DataWarning, match=f"Row {row} has -999 in 'X2'"):
        from_arrays(np.arange(5000.0), X)


@pytest.mark.parametrize("total", ["sum([Y1, Y2, Y3])", "0.5 * Y1 + Y2 + Y3 + 1"])
def test_other_totals_in_the_offset(df, total):
    frame = df[["Y1", "Y2", "Y3", "Y4", "X1", "X2"]].abs()
    sample = from_formula(". ~ X1", frame, offset=f"np.log(X2) + np.log({total})")
    assert list(sample.design.responses) == ["Y1", "Y2", "Y3", "Y4"]


@pytest.mark.parametrize(("rows", "coded"), [(20, 2), (100, 5), (100, 12)])
def test_a_code_for_missing_values_in_several_rows_warns(df, rows, coded):
    df.loc[df.index[:rows][:: rows // coded][:coded], "X1"] = -999
    with pytest.warns(DataWarning, match="Row 0 has -999 in 'X1'"):
        from_formula("Y1 ~ .", df[:rows])


def test_a_category_with_a_level_for_each_row(df):
    days = pd.Categorical(pd.period_range("2020", periods=100, freq="D"))
    with pytest.raises(InputError, match="'z' holds dates"):
        from_formula("Y1 ~ .", df.assign(z=days))
    ids = df.assign(z=pd.Categorical([f"p{i}" for i in df.index]))
    with pytest.raises(InputError, match="'z' looks like an id"):
        from_formula("Y1 ~ .", ids)
    assert from_formula("Y1 ~ z", ids).X.shape == (100, 99)


def test_a_rare_spelling_without_its_accent_warns(df):
    df["town"] = ["Orléans"] * 48 + ["Orleans"] * 2 + ["Lyon"] * 50
    with pytest.warns(DataWarning, match="'Orleans' in 2 rows, beside 'Orléans'"):
        from_formula("Y1 ~ town", df)
