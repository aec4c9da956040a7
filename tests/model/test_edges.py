"""Awkward options and data, through `penrrr.fit` from end to end."""

import inspect
import io
import os
import re
import select
import signal
import struct
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penrrr

ALL = "Y1 + ... + Y3 ~ ."


@pytest.fixture
def df():
    return penrrr.datasets.simulate(n=90, p=8, q=3, rank=2, p0=4, sigma2=1)[0]


def words(res):
    return " ".join(str(res.summary()).split())


def caught(call):
    with warnings.catch_warnings(record=True) as record:
        warnings.simplefilter("always")
        return call(), record


def test_one_response_and_one_predictor(df):
    assert set(penrrr.fit("Y1 ~ X1 + ... + X8", df).selected) & {"X1", "X2", "X3", "X4"}
    res = penrrr.fit("Y1 + Y2 ~ X1", df, lam=1e-3)
    assert_allclose(res.params[::-1], np.polyfit(df["X1"], df[["Y1", "Y2"]], 1))
    assert penrrr.fit("Y1 + Y2 ~ X3", df).selected == ["X3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 4}, "3 responses and 8 predictor columns the maximum is 3"),
        ({"rank": [1, 9]}, "maximum is 3"),
        ({"rank": 0}, "rank must be an integer of at least 1"),
        ({"rank": 1.5}, "rank must be an integer"),
        ({"rank": True}, "rank must be an integer"),
        ({"rank": []}, "rank must list from 1"),
        ({"cv": 91}, "maximum is 90, the number of rows"),
        ({"cv": 1}, "cv must be an integer of at least 2"),
        ({"cv": [0, 1]}, "one value for each of the 90 rows"),
        ({"cv": np.zeros(90)}, "at least two folds"),
        ({"cv": "fold"}, "cv='fold' is not a column"),
        ({"cv": [([0, 1], [90])]}, "positions below 90"),
        ({"cv": "Y1"}, "also in the model"),
        ({"penalti": "scad"}, "Did you mean 'penalty'?"),
        ({"alpha": 1}, "Did you mean 'lam'?"),
        ({"penalty": "scda"}, "Did you mean 'scad'?"),
        ({"penalty": np.eye(2)}, "is not one of"),
        ({"penalty": None, "lam": 1}, "lam has no meaning"),
        ({"refit": "auto"}, "refit='auto' is not one of"),
        ({"lam": -1}, "not negative; got -1"),
        ({"lam": [1, np.nan]}, "finite"),
        ({"lam": "0.1"}, "finite number"),
        ({"ridge": -1}, "ridge must be"),
        ({"weights": -np.ones(90)}, "weights cannot be negative"),
        ({"weights": np.zeros(90)}, "all weights are zero"),
        ({"penalty_factor": {"X9": 0}}, "no term 'X9'"),
        ({"penalty_factor": [1] * 8}, "must map terms to numbers"),
        ({"select": "BIC"}, "Did you mean 'bic'?"),
        ({"family": "poison"}, "Did you mean 'poisson'?"),
        ({"family": {}}, "no entry for the response"),
        ({"standardize": "no"}, "standardize='no' is not one of"),
        ({"control": {"tol": 1}}, "must be a penrrr.Control"),
        ({"n_jobs": 0}, "n_jobs must not be 0"),
        ({"lam": np.arange(1, 1e5), "rank": [1, 2, 3]}, "the limit is 200,000"),
    ],
)
def test_bad_options(df, options, message):
    with pytest.raises(penrrr.InputError, match=re.escape(message)):
        penrrr.fit(ALL, df, **options)


@pytest.mark.parametrize(
    ("csv", "message"),
    [
        ("y,x\n1,north\n2, north \n3,south", "' north ' and 'north', which differ only in spaces"),
        ("y,x\n1,(0.4)\n2,(0.4)\n3,1.5-", "'x' holds numbers as text"),
        ("y;x;z\n1;2;3\n2;5;1", "no column 'y'. It has 'y;x;z'."),
    ],
)
def test_untidy_files(csv, message):
    with pytest.raises(penrrr.InputError, match=re.escape(message)):
        penrrr.fit("y ~ .", pd.read_csv(io.StringIO(csv)))


def test_scad_needs_a_above_two():
    with pytest.raises(penrrr.InputError, match=r"2.*1\.5"):
        penrrr.SCAD(a=1.5)


def test_fit_has_the_defaults_of_the_model_and_its_fit():
    ours = inspect.signature(penrrr.fit).parameters
    for function in penrrr.PenalizedRRR.from_formula, penrrr.PenalizedRRR.fit:
        for name, theirs in inspect.signature(function).parameters.items():
            assert name in ("self", "exclude") or ours[name].default == theirs.default


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_terms_for_the_rank(df, count):
    res = penrrr.fit(ALL, df, rank=3).at(n_selected=count)
    assert f"Rank: 3 ({count} reached)" in words(res)
    assert res.B.shape == (8, count)
    assert res.transform(df).shape == (90, count)
    assert res.loadings.shape == (11, count)
    assert len(res.tidy()) == count
    assert_allclose(res.predict(df).mean(), df.filter(like="Y").mean())
    for output in words(res), res._repr_html_(), res.summary().as_latex():
        assert ("No term was selected" in output) == (count == 0)


@pytest.mark.parametrize("wide", [True, False])
def test_a_fit_that_is_not_unique_has_minimum_norm(df, wide):
    df = df.head(6) if wide else df.assign(X9=df["X1"])
    X, Y = df.filter(like="X"), df.filter(like="Y")
    least = (
        np.linalg.pinv((X - X.mean()) / X.std(), 1e-10) @ Y.to_numpy() / X.std().to_numpy()[:, None]
    )
    for frame in df, df.iloc[:, ::-1]:
        with pytest.warns(penrrr.DataWarning, match="not unique") as record:
            res = penrrr.fit(ALL, frame, rank=3, penalty=None)
        assert len(record) == 1
        assert_allclose(res.coef.loc[X.columns], least, atol=1e-8)


def test_missed_convergence_warns_once_at_the_callers_line():
    df, _ = penrrr.datasets.simulate(rho_x=0.9)
    control = penrrr.Control(max_iter=2)
    res, (warning,) = caught(lambda: penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, control=control))
    missed = (~res.cv_curve["converged"]).sum()
    assert (warning.category, warning.filename) == (penrrr.ConvergenceWarning, __file__)
    assert f"{missed} of {len(res.cv_curve)} candidates did not converge" in str(warning.message)
    assert ("The returned fit did not converge" in str(warning.message)) == (not res.converged)
    assert str(warning.message) in caught(lambda: words(res))[0]
    assert not caught(lambda: (res.summary(), res.predict(), res.at(lam=99)))[1]


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"rank": 2, "lam": [0.4, 0.6]}, "lam is the smallest one tried"),
        ({"rank": 2, "lam": [1e-4, 1e-3], "penalty": "lasso"}, "lam is the largest one tried"),
        ({"rank": [1, 2]}, "rank is the largest one tried"),
        ({"rank": [1, 2, 3]}, None),
        ({"rank": 2}, None),
    ],
)
def test_an_optimum_at_the_edge_of_a_grid(df, options, note):
    res = penrrr.fit(ALL, df, **{"penalty": "scad"} | options)
    for output in words(res), res.summary().as_html(), res._repr_html_():
        assert note in output if note else "one tried" not in output


def test_a_huge_design_is_refused_quickly():
    df = pd.DataFrame(np.ones((50, 5000))).add_prefix("v")
    start = time.process_time()
    for right in "(.)**2", "*".join(f"v{j}" for j in range(1, 31)):
        with pytest.raises(penrrr.InputError, match=r"too large.* [\d,]+ columns, or .* GiB"):
            penrrr.fit(f"v0 ~ {right}", df)
    assert time.process_time() - start < 2


LONG_WORK = """
import signal, penrrr
signal.signal(signal.SIGINT, signal.default_int_handler)
df, _ = penrrr.datasets.simulate(n=700, p=600, q=40, rho_x=0.9)
try:
    print("started", flush=True)
    penrrr.fit("Y1 + ... + Y40 ~ .", df, rank=range(1, 41), penalty="scad", cv=20, n_jobs=1)
except KeyboardInterrupt:
    print("stopped", flush=True)
"""


@contextmanager
def long_work(df, stderr):
    """A fit that runs in another process until the block ends, when Ctrl-C must stop it."""
    penrrr.fit(ALL, df, rank=1, lam=1)  # so that the kernels are in the cache
    command = [sys.executable, "-c", LONG_WORK]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr) as child:
        try:
            assert child.stdout.readline() == b"started\n"
            yield
            start = time.monotonic()
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == b"stopped\n"
            assert time.monotonic() - start < 2
        finally:
            child.kill()


def test_a_terminal_shows_a_bar_with_a_total_and_ctrl_c_stops_the_work(df):
    termios, fcntl = pytest.importorskip("termios"), pytest.importorskip("fcntl")
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with open(screen, "rb", 0), open(terminal, "wb"), long_work(df, terminal):
        shown = b""
        while not re.search(rb"penrrr: .*\d+/[1-9]\d*", shown):
            assert select.select([screen], [], [], 30)[0], shown
            shown += os.read(screen, 1000)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_a_redirected_stderr_gets_no_bar(df, tmp_path):
    with (tmp_path / "log").open("wb") as log, long_work(df, log):
        time.sleep(2.6)  # a terminal has its bar after two seconds
    assert (tmp_path / "log").read_bytes() == b""


def test_constant_predictors(df):
    folds = np.arange(90) % 5
    res = penrrr.fit(ALL, df.assign(flat=0.1), rank=2, cv=folds)
    assert not res.coef.loc["flat"].any()
    assert "No variation, so no coefficients: flat." in words(res)
    assert_allclose(res.coef[:8], penrrr.fit(ALL, df, rank=2, cv=folds).coef, atol=1e-8)
    res = penrrr.fit(ALL, df.assign(flat=0.1 + (folds == 0) * df["X8"]), rank=2, cv=folds)
    assert res.cv_curve["cv_error"].min() < 1.5
    assert res.cv_curve["cv_error"].max() < 2 * df.filter(like="Y").var().mean()


@pytest.mark.parametrize("names", [["Y2"], ["Y1", "Y2", "Y3"]])
@pytest.mark.parametrize("options", [{}, {"standardize_y": True}, {"select": "bic"}])
def test_constant_responses(df, names, options):
    df[names] = 0.1
    res = penrrr.fit(ALL, df, **options)
    assert not res.coef[names].to_numpy().any()
    assert_allclose(res.params.loc["Intercept", names], 0.1)
    assert np.isfinite([*res.rsquared, res.aic, *res.loadings.to_numpy().ravel()]).all()
    assert "nan" not in words(res).split()


def test_tiny_and_far_off_columns(df):
    res = penrrr.fit(ALL, df, rank=2)
    moved = df.assign(X3=df["X3"] * 1e-12, X2=df["X2"] + 1e9)
    again = penrrr.fit(ALL, moved, rank=2)
    assert again.selected == res.selected
    assert_allclose(again.predict(moved), res.predict(df), atol=1e-4)


@pytest.mark.parametrize("penalty", ["lasso", "hard"])
def test_reference_levels_and_column_order(df, penalty):
    df["site"] = np.random.default_rng(0).choice(list("abcd"), 90)
    df["Y1"] += 4 * (df["site"] == "c")
    other = df.assign(site=pd.Categorical(df["site"], list("cdab"))).sample(
        frac=1, axis=1, random_state=0
    )
    first, second = (penrrr.fit(ALL, each, rank=3, penalty=penalty) for each in (df, other))
    assert "site" in first.selected
    assert set(first.selected) == set(second.selected)
    assert_allclose(first.predict(df), second.predict(df), atol=1e-6)


@pytest.mark.parametrize("covariates", [None, "site"])
def test_a_level_seen_once_and_one_never_seen(df, covariates):
    df["site"] = pd.Categorical(["once"] + ["a", "b"] * 44 + ["a"], ["once", "a", "b", "never"])
    res = penrrr.fit(ALL, df, rank=2, covariates=covariates)
    assert res.cv_curve["cv_error"].max() < 2 * df.filter(like="Y").var().mean()
    assert set(res.selected) >= {"X2", "X3", "X4"}


def test_predict_on_untidy_rows(df):
    df["site"] = ["a", "b", "c"] * 30
    res = penrrr.fit(ALL, df, rank=2, lam=0.6, covariates="site", standardize_y=False)
    assert res.selected == ["X2", "X3", "X4"]
    new = df.head(4).set_axis(["r", "r", "s", "q"]).drop(columns=["Y1", "X7"]).iloc[:, ::-1]
    new = new.assign(X2=new["X2"] * [1, np.nan, 1, 1], X8=np.nan, extra="text")
    expected = res.fittedvalues.head(4).set_axis(new.index).mul([1, np.nan, 1, 1], axis=0)
    pd.testing.assert_frame_equal(res.predict(new), expected)
    assert_allclose(res.predict(df.iloc[2]), expected[2:3])
    assert res.predict(df[:0]).shape == (0, 3)
    with pytest.raises(penrrr.InputError, match=r"level 'z'.*column 'site'"):
        res.predict(new.assign(site="z"))


def test_one_mask_serves_weights_groups_and_folds(df):
    rows = np.arange(90)
    side = {"weights": 1.0 + rows % 4, "groups": rows // 2, "cv": rows // 2 % 3}
    df.loc[3, "Y1"] = df.loc[8, "X2"] = np.nan
    before, keep = df.copy(), ~np.isin(rows, [3, 8])
    res = penrrr.fit(ALL + " - unused", df.assign(unused=np.nan), rank=2, **side)
    clean = penrrr.fit(ALL, df[keep], rank=2, **{k: v[keep] for k, v in side.items()})
    pd.testing.assert_frame_equal(res.cv_curve, clean.cv_curve)
    assert "88, weighted (2 dropped)" in words(res)
    assert df.equals(before)


def test_pairs_of_positions_count_the_dropped_rows_too(df):
    df.loc[3, "Y1"], labels = np.nan, np.arange(90) // 30
    pairs = [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(3)]
    expected = penrrr.fit(ALL, df, rank=2, cv=labels).cv_curve
    for cv in pairs, iter(pairs):
        pd.testing.assert_frame_equal(penrrr.fit(ALL, df, rank=2, cv=cv).cv_curve, expected)


@pytest.mark.parametrize(("p", "q"), [(20_000, 3), (10, 600)])
def test_many_predictors_or_responses(p, q):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, p))
    Y = X[:, :2].sum(axis=1, keepdims=True) + 0.1 * rng.normal(size=(60, q))
    df = pd.DataFrame(Y).add_prefix("Y").join(pd.DataFrame(X).add_prefix("X"))
    res = penrrr.fit(f"Y0 + ... + Y{q - 1} ~ .", df, rank=1, penalty="scad", select="cv1se")
    assert res.selected == ["X0", "X1"]
    assert len(str(res.summary()).splitlines()) < 40
    assert res.predict(df).shape == (60, q)


def in_a_new_process(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_without_the_jit_a_fit_is_the_same(family):
    code = f"""
import penrrr
df, _ = penrrr.datasets.simulate(n=40, p=4, q=3, rank=2, p0=2, family="{family}")
res = penrrr.fit("Y1+Y2+Y3 ~ .", df, family="{family}", rank=2, penalty="scad", lam=0.2)
"""
    exec(code, scope := {})
    plain = in_a_new_process(code + "print(res.objective)", NUMBA_DISABLE_JIT="1")
    assert float(plain) == pytest.approx(scope["res"].objective, rel=1e-9)


def test_it_works_where_no_folder_can_hold_numbas_cache():
    code = """
from numba.core import caching
def unwritable(self):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = unwritable
import penrrr
print(penrrr.SCAD(a=3).value([10.0])[0])
"""
    assert float(in_a_new_process(code)) == 2
