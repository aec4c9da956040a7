import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import penrrr
from penrrr.errors import InputError
from penrrr.formula import from_arrays, from_formula

DAYS = np.array([40, 2, 11, 9, 100, 0, 31, 10])
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, "D")
RANKS = pd.Series(DAYS).rank(method="dense").to_numpy(int) - 1
VISITS = [f"visit{day}" for day in DAYS]


@pytest.fixture
def frame():
    values = np.random.default_rng(0).normal(size=(8, 3))
    return pd.DataFrame(values, list("abcdefgh"), ["y", "x", "z"])


def ranks(frame, **options):
    return from_formula("y ~ x", frame, **options).time


FORMS = {
    "integers": lambda: DAYS,
    "floats": lambda: DAYS / 7,
    "nullable": lambda: pd.array(DAYS, "Int64"),
    "nanoseconds": lambda: DAYS + 2**60,
    "datetimes": lambda: DATES,
    "zoned": lambda: DATES.tz_localize("Asia/Tokyo"),
    "arrow": lambda: pd.array(DATES, "timestamp[us][pyarrow]"),
    "arrow dates": lambda: pd.array(DATES.date, "date32[pyarrow]"),
    "python dates": lambda: list(DATES.date),
    "periods": lambda: DATES.to_period("D"),
    "timedeltas": lambda: DATES - DATES[0],
    "ordered": lambda: pd.Categorical(VISITS, [f"visit{day}" for day in sorted(DAYS)], True),
    "unordered numbers": lambda: pd.Categorical(DAYS, DAYS),
    "ISO dates": lambda: list(DATES.strftime("%Y-%m-%d")),
    "some with a time": lambda: [f"{d.date()}{' 08:30' * (d.day % 2)}" for d in DATES],
    "ISO with offsets": lambda: [f"2020-01-01T12:00-{rank:02}:00" for rank in RANKS],
    "numbers as text": lambda: pd.array([f" {day}" for day in DAYS], "string"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_time_gives_the_same_ranks(frame, form):
    values = FORMS[form]()
    for found in (
        ranks(frame.assign(t=values), time="t"),
        ranks(frame, time=values),
        ranks(frame, time=pd.Series(values, frame.index).iloc[::-1]),
        ranks(frame.set_axis(pd.Index(values, name="t")), time="t"),
    ):
        assert found.dtype == np.int64
        assert_array_equal(found, RANKS)


def test_polars_dates(frame):
    pl = pytest.importorskip("polars")
    data = pl.DataFrame(frame.to_dict("list") | {"t": list(DATES.date)})
    assert_array_equal(ranks(data, time="t"), RANKS)
    assert_array_equal(ranks(data, time=data["t"]), RANKS)


def test_a_level_of_the_index_and_equal_times_in_different_groups(frame):
    frame.index = pd.MultiIndex.from_product([["p", "q"], [30, 10, 20, 40]], names=["who", "day"])
    found = ranks(frame, time="day", groups=frame.index.get_level_values("who"))
    assert_array_equal(found, [2, 0, 1, 3] * 2)


@pytest.mark.parametrize("form", ["datetimes", "zoned", "periods", "python dates", "ISO dates"])
def test_a_date_index_gives_the_order_unless_time_is_false(frame, form):
    frame.index = FORMS[form]()
    for time in None, True, np.True_:
        assert_array_equal(ranks(frame, time=time), RANKS)
    assert ranks(frame, time=False) is None
    assert ranks(frame, time=np.False_) is None
    assert_array_equal(from_arrays(frame["y"], frame[["x"]].to_numpy()).time, RANKS)


def test_any_other_index_leaves_the_frames_order(frame):
    tied = DATES[:4].append(DATES[:4])
    for index in DAYS, VISITS, tied, DATES.insert(0, pd.NaT)[:8], ["2020-01-01", *VISITS[1:]]:
        assert ranks(frame.set_axis(index), time=True) is None
    found = ranks(frame.set_axis(tied), groups=[0] * 4 + [1] * 4)
    assert_array_equal(found, [3, 0, 2, 1] * 2)


def test_the_dot_leaves_time_out_and_a_name_keeps_it(frame):
    frame["t"] = DAYS
    assert from_formula("y ~ .", frame, time="t").design.terms == ["x", "z"]
    assert from_formula("y ~ . + t", frame, time="t").design.terms == ["x", "z", "t"]
    assert list(from_formula(". ~ x", frame, time="t").design.responses) == ["y", "z"]
    sample = from_arrays(frame["y"], frame[["x"]].assign(date=DATES), time="date")
    assert sample.design.terms == ["x"]
    assert_array_equal(sample.time, RANKS)


def test_rows_that_are_not_used_need_no_time_of_their_own(frame):
    frame["t"] = [np.nan, 5, 5, 1, 2, 3, 4, 0]
    frame.loc["a", "y"] = np.nan
    with pytest.warns(penrrr.DataWarning, match="dropped"):
        found = ranks(frame, time="t", weights=[1, 0, 1, 1, 1, 1, 1, 1])
    assert_array_equal(found, [5, 1, 2, 3, 4, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": DATES.strftime("%d/%m/%Y")}, "'10/02/2020' in row 'a'.*pd.to_datetime"),
        ({"time": VISITS}, "'visit40' in row 'a'.*ordered=True"),
        ({"time": pd.Categorical(VISITS)}, "'visit40' in row 'a'.*ordered=True"),
        ({"time": DATES.month_name()}, "'February'"),
        ({"time": [*DATES[:7].astype(str), "2020-02-31"]}, "'2020-02-31' in row 'h'"),
        ({"time": [*DATES[:7], 3]}, "cannot be put in order"),
        ({"time": [0, 1, None, 3, 4, 5, 6, 7]}, "missing in 1 of the rows, first in row 'c'. Fill"),
        ({"time": np.ma.masked_equal(DAYS, 11)}, "missing.*row 'c'"),
        ({"time": ["0", "1", " ", "3", "4", "5", "6", "7"]}, "missing.*row 'c'"),
        ({"time": [0, 1, 2, 3] * 2}, "rows 'a' and 'e' have the same time.*groups="),
        ({"time": [0, 1, 2, 2] * 2, "groups": [0] * 4 + [1] * 4}, "within a group.*'c' and 'd'"),
        ({"time": np.arange(9)}, "9 values, but the data has 8 rows"),
        ({"time": pd.RangeIndex(7)}, "7 values, but the data has 8 rows"),
        ({"time": "Date"}, "names no column.*Did you mean 'date'"),
        ({"time": ["x", "z"]}, "one column, not 2"),
        ({"time": np.ones((8, 2))}, "one column, not 2"),
        ({"time": ["date"]}, "without a list: time='date'"),
        ({"time": 1}, "names no column.*True if the rows are in order"),
    ],
)
def test_a_bad_time_is_refused_with_its_remedy(frame, options, message):
    with pytest.raises(InputError, match=message):
        ranks(frame.assign(date=DATES), **options)


def test_times_are_saved_with_the_rows(frame, tmp_path):
    model = penrrr.PenalizedRRR(frame["y"], frame[["x"]], time=DATES)
    model.fit(rank=1, penalty=None).save(tmp_path / "fit")
    assert_array_equal(penrrr.load(tmp_path / "fit").record.sample.time, RANKS)


def test_dask_rows_must_be_in_order_already(frame):
    def parts(frame, **options):
        lazy = from_formula("y ~ .", dd.from_pandas(frame, 2, sort=False), **options)
        return lazy.design.terms, [len(p.compute(scheduler="sync")[0].Y) for p in lazy.parts()]

    assert parts(frame.assign(t=DATES.sort_values()), time="t") == (["x", "z"], [4, 4])
    panel = frame.assign(t=[0, 1] * 4, g=np.arange(8) // 2)
    assert parts(panel, time="t", groups="g") == (["x", "z"], [4, 4])
    for time in None, True, False:
        assert parts(frame.set_axis(DATES), time=time) == (["x", "z"], [4, 4])
        assert from_arrays(da.ones(8), da.ones((8, 1)), time=time).design.terms == ["X1"]
    with pytest.raises(InputError, match=r"row 'c' stands before the earlier row 'd'. Sort"):
        parts(frame.assign(t=DATES), time="t")
    with pytest.raises(InputError, match="With Dask data, time must be"):
        parts(frame, time=DAYS)
