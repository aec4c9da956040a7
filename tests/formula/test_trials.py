import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from penrrr.errors import InputError
from penrrr.formula import from_arrays, from_formula
from penrrr.storage import schema
from penrrr.storage.document import decode_sample
from penrrr.storage.fields import FileContext


@pytest.fixture
def counts(df):
    n = np.arange(40) % 5 + 3
    return df[["a", "b"]].assign(s=n // 2, f=n - n // 2, n=n)


def test_every_way_to_give_trials(counts):
    n = counts.n.to_numpy()
    for trials in "n", ["n", "n"], "s + f", n, counts.n[::-1], np.c_[n, n]:
        sample = from_formula("s + f ~ a", counts, trials=trials, supports="binary")
        assert_array_equal(sample.trials, np.c_[n, n])
        assert_allclose(sample.Y, counts[["s", "f"]].div(n, axis=0))
    named = pd.DataFrame({"f": 9, "s": 8}, counts.index)
    sample = from_arrays(counts[["s", "f"]], counts.a, trials=named, supports="binary")
    assert_array_equal(sample.trials, [[8, 9]] * 40)
    assert_allclose(
        from_arrays(counts.s, counts.a, trials=10, supports="binary").Y[:, 0], counts.s / 10
    )
    lazy = from_arrays(counts.s.to_numpy(), da.ones(40), trials=10, supports="binary")
    assert_array_equal(lazy.parts()[0].compute()[0].trials, [[10]] * 40)
    assert from_formula("s ~ a", counts).trials is None


def test_dot_skips_the_trials(counts):
    options = {"trials": "n", "supports": "binary"}
    assert from_formula("s ~ .", counts, **options).design.terms == ["a", "b", "f"]
    assert list(from_formula(". ~ a + b", counts, **options).design.responses) == ["s", "f"]
    assert from_arrays(counts.s, counts[["a", "n"]], **options).design.terms == ["a"]


def test_no_trials_missing_trials_and_other_families(counts):
    counts.loc["r0", ["s", "n"]], counts.loc["r1", "n"] = 0, np.nan
    supports = {"s": "binary", "f": "count"}
    sample = from_formula("s + f ~ a", counts, trials="n", supports=supports)
    assert sample.n_dropped == 1
    assert_array_equal(sample.Y[:2], [[np.nan, 2], [0.4, 3]])
    assert_array_equal(sample.trials[:2], [[0, 1], [5, 1]])
    back = decode_sample(schema.SAMPLE.encode(sample), FileContext(schema.VERSION), sample.design)
    assert_array_equal(back.trials, sample.trials)
    each = np.c_[counts.n, np.full(40, 9)]
    sample = from_formula("s + f ~ a", counts, trials=each, supports="binary", missing="observed")
    assert_array_equal(np.r_[sample.Y[1], sample.trials[1]], [np.nan, 2 / 9, 0, 9])


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ("s", {"trials": 2}, "between 0 and its trials, but in row 'r3' 's' is 3 out of 2"),
        ("I(-s)", {"trials": "n"}, "between 0 and its trials"),
        ("I(s / n)", {"trials": 9}, "whole counts and not proportions"),
        ("s", {"trials": 7.5}, "trials must be whole numbers"),
        ("s", {"trials": "-n"}, "trials must be whole numbers from 0"),
        ("s", {"trials": ["n", "f"]}, "trials has 2 columns"),
        ("s", {"trials": "n", "supports": "count"}, "trials= is for binomial responses"),
        ("s", {}, "as trials="),
        ("cbind(s, n - s)", {}, r"cbind\(successes, failures\).*as trials="),
    ],
)
def test_bad_trials(counts, left, options, message):
    with pytest.raises(InputError, match=message):
        from_formula(f"{left} ~ a", counts, **{"supports": "binary"} | options)
