import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from penrrr.errors import InputError
from penrrr.formula import from_arrays, from_formula, is_lazy, lazy_new_rows

FORMULA = "Y1 + np.log(Y2) ~ site*standardize(a) + bs(center(b), df=4) + c"
OPTIONS = {"covariates": "sex", "weights": "w", "groups": "site", "offset": "np.log(c)"}


@pytest.fixture
def frame(df):
    # Partitions differ in their levels, and the first has no usable row.
    frame = df.sort_values("site").reset_index(drop=True).assign(w=[0] * 8 + [1, 2] * 16)
    frame.loc[20, "a"] = np.nan
    return frame


def labelled(function, letters):
    meta = pd.DataFrame(columns=list(letters), dtype=float)
    return lambda rows: pd.DataFrame(function(rows), rows.index, meta.columns), meta


def assert_parts_match(frame):
    whole = from_formula(FORMULA, frame, **OPTIONS)
    lazy = from_formula(FORMULA, dd.from_pandas(frame, npartitions=5), **OPTIONS)
    samples, groups, _ = zip(*dask.compute(*lazy.parts()))
    assert lazy.design.columns.equals(whole.design.columns)
    assert len(samples[0].X.values) == 0 and sum(sample.n_dropped for sample in samples) == 1
    stacked = np.concatenate([sample.X.values for sample in samples])
    assert_allclose(stacked, whole.X.values, atol=1e-12)
    for name in ("Y", "U", "weights", "offset"):
        stacked = np.concatenate([getattr(sample, name) for sample in samples])
        assert_allclose(stacked, getattr(whole, name), atol=1e-12)
    assert_array_equal(np.concatenate(groups), frame.site[whole.index])
    return lazy, whole


def test_partitions_equal_the_whole(frame):
    lazy, whole = assert_parts_match(frame)
    labels = [part.compute()[1] for part in lazy.parts("w")]
    assert_array_equal(np.concatenate(labels), whole.weights)
    mapped = lazy.map(*labelled(lambda sample: sample.Y, "uv"))
    assert is_lazy(mapped)
    pd.testing.assert_frame_equal(mapped.compute(), pd.DataFrame(whole.Y, whole.index, ["u", "v"]))
    new = dd.from_pandas(frame, npartitions=3)
    rows = lazy_new_rows(
        lazy.design, new, [4], *labelled(lambda rows: rows.X.values + rows.offset, "s")
    )
    assert_allclose(rows.compute().s, frame.c + np.log(frame.c))


def test_on_worker_processes(frame):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        assert_parts_match(frame)


def test_plain_columns_need_no_earlier_pass(frame):
    def fail(part):
        raise RuntimeError("read")

    data = dd.from_pandas(frame, npartitions=2).map_partitions(fail, meta=frame[:0])
    assert from_formula("Y1 ~ a + b", data).design.terms == ["a", "b"]
    with pytest.raises(InputError, match="as column names"):
        from_formula("Y1 ~ a", data, weights=frame.w)


def test_arrays(frame):
    Y, X = frame[["Y1", "Y2"]].to_numpy(), frame[["a", "b"]].to_numpy()
    blocks, w = da.from_array(X, chunks=(15, 1)), frame.w.to_numpy()
    lazy = from_arrays(da.from_array(Y, chunks=7), blocks, weights=w)
    mapped = lazy.map(*labelled(lambda sample: np.c_[sample.Y, sample.X.values], "uvab"))
    assert_array_equal(mapped.compute(), np.c_[Y, X][(w > 0) & frame.a.notna()])
    assert_array_equal(
        lazy_new_rows(lazy.design, blocks, [0, 1], *labelled(lambda r: r.X.values, "ab")), X
    )
    with pytest.raises(InputError, match="needs 40 rows"):
        from_arrays(Y[1:], blocks)
