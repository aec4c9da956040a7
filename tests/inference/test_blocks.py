"""Inference on an X that is read in blocks. The limits are lowered, so that small data is."""

import os
import signal
import tracemalloc
from dataclasses import replace

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from bed_reader import open_bed, to_bed
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plain import default_fit, frame
from scipy import linalg, sparse

import penrrr
from penrrr.core.matrix import DenseMatrix, as_matrix
from penrrr.inference import components, correlated, score_tests, sizes, standardized, stepwise
from penrrr.inference.whitening import LowRankWhitener
from penrrr.inference.working_model import WorkingModel

GIVEN = {"rank": 1, "penalty": "lasso", "lam": 0.3}
CAUSAL = [3, 40]


@pytest.fixture(autouse=True)
def in_blocks(monkeypatch):
    monkeypatch.setattr(sizes, "LARGEST_WHOLE", 0)
    monkeypatch.setattr(sizes, "_LEAST_SHORTLIST", 30)
    monkeypatch.setattr(sizes, "_MOST_SHORTLIST", 30)
    monkeypatch.setattr(standardized, "_READ_ENTRIES", 15_000)
    monkeypatch.setattr(correlated, "_HELD_ENTRIES", 0)


def study(n=240, p=100, seed=0):
    """Genotypes of two peoples, who differ in the first trait too. Two variants have effects."""
    rng = np.random.default_rng(seed)
    people = np.arange(n) % 2
    X = rng.binomial(2, rng.uniform(0.15, 0.5, (2, p))[people]).astype(float)
    Y = X[:, CAUSAL] @ [[1, 1, -1], [1, -1, 0.5]] + rng.normal(size=(n, 3))
    Y[:, 0] += 2 * people
    return Y - Y.mean(axis=0), X


def responses(Y, kind):
    if kind == "gaps":
        is_gap = np.random.default_rng(0).random(Y.shape) < 0.1
        groups = np.arange(len(Y)) // 3
        return np.where(is_gap, np.nan, Y), {"missing": "observed", "groups": groups}
    if kind == "binomial":
        return 1.0 * (Y > 0), {"family": kind}
    if kind == "multinomial":
        return pd.Series(Y.argmax(axis=1), dtype="category"), {"family": kind}
    return Y, {"weights": np.linspace(1, 2, len(Y))}


def held_in(res, X):
    """The same fit, with its X in another container."""
    record = res.record
    return penrrr.Results(replace(record, source=replace(record.source, X=X)))


def contained(X, container, folder):
    if container == "plink":
        to_bed(folder / "x.bed", X)
        return open_bed(folder / "x.bed")
    if container == "memmap":
        np.save(folder / "x.npy", X)
        return np.load(folder / "x.npy", mmap_mode="r")
    if container == "hdf5":
        return h5py.File(folder / "x.h5", "w").create_dataset("X", data=X.astype("f4"))
    if container == "dask":
        return da.from_array(X, chunks=(120, 50))
    return sparse.csc_array(X) if container == "sparse" else X.astype(np.int8)


@pytest.mark.parametrize(
    "kind, container, is_whole",
    [
        ("gaps", "plink", False),
        ("gaps", "plink", True),
        ("binomial", "hdf5", False),
        ("multinomial", "int8", False),
        ("weights", "memmap", False),
        ("weights", "dask", False),
        ("weights", "sparse", False),
    ],
)
def test_the_container_changes_nothing(kind, container, is_whole, tmp_path, monkeypatch):
    if is_whole:
        monkeypatch.setattr(sizes, "LARGEST_WHOLE", np.inf)
    Y, X = study()
    X[5:, 41] = X[5:, 40]
    Y, options = responses(Y, kind)
    if container == "plink":
        X[np.random.default_rng(1).random(X.shape) < 0.01] = np.nan
    stored = as_matrix(contained(X, container, tmp_path))
    if container == "plink":
        stored = stored.filled(np.ones(len(X)))
    res = default_fit(Y, np.where(np.isnan(X), np.nanmean(X, axis=0), X), **GIVEN | options)
    expected, found = res.infer(), held_in(res, stored).infer()
    assert ("principal components" in found.note) != is_whole
    assert found.terms["pvalue"].idxmin() in ("X4", "X41", "X42")
    assert_allclose(found.terms, expected.terms, 1e-7)
    assert_allclose(found.conf_int(), expected.conf_int(), 1e-7)


def test_without_a_background_each_term_is_added_to_least_squares_on_the_strong(monkeypatch):
    monkeypatch.setattr(components, "MOST_COMPONENTS", 0)
    monkeypatch.setattr(stepwise, "_STRONG_EVALUE", 1e-4)  # so that only the causal terms are
    Y, X = study()
    people = np.arange(len(X))[:, None] % 2
    found = default_fit(Y, X, covariates=people, **GIVEN).infer("nonrobust")
    for column in range(0, 100, 3):
        others = np.setdiff1d(CAUSAL, column)
        ols = sm.OLS(Y[:, 1], np.c_[X[:, column], X[:, others], people, np.ones(len(X))]).fit()
        assert_allclose(found.params.iloc[column, 1], ols.params[0], 1e-8)
        # A score test does not take the term's own effect from the residuals.
        assert_allclose(found.bse.iloc[column, 1], ols.bse[0], 0.02)


@pytest.mark.parametrize("kind", ["gaps", "binomial", "multinomial", "weights"])
def test_the_score_tests_are_near_the_full_ones_and_give_no_small_pvalue(kind, monkeypatch):
    Y, X = study(n=600)
    Y, options = responses(Y, kind)
    res = default_fit(Y, X, **GIVEN | options)
    found = res.infer("robust")
    monkeypatch.setattr(score_tests, "PROMISING", 2.0)
    in_full = res.infer("robust")
    is_small = found.terms["pvalue"] < 0.01
    assert is_small.iloc[CAUSAL].all()
    assert_allclose(found.terms[is_small].iloc[:, :3], in_full.terms[is_small].iloc[:, :3], 1e-6)
    assert 0 < np.max(abs(found.params - in_full.params) / in_full.bse) < 0.3
    assert abs(np.median(found.bse / in_full.bse) - 1) < 0.03


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.sampled_from([(1, 1), (3, 1), (1, 2)]), st.integers(1, 4))
def test_the_low_rank_whitener_is_the_inverse_square_root(seed, shape, k):
    rng = np.random.default_rng(seed)
    (b, a), n = shape, 9
    sqrt_w = rng.normal(size=(b, n, a, a))
    sqrt_w = sqrt_w @ sqrt_w.swapaxes(2, 3)
    Y = rng.normal(size=(b, n * a))
    F, loadings = rng.normal(size=(n, k)), rng.normal(size=(k * a, k))
    working = WorkingModel(sqrt_w, Y, Y, np.eye(a))
    whitener = LowRankWhitener(working, F, loadings)
    for own in range(b):
        G = linalg.block_diag(*sqrt_w[own]) @ np.kron(F, np.eye(a)) @ loadings
        inverse = np.linalg.inv(np.eye(n * a) + G @ G.T / working.relative_weights[own])
        assert_allclose(whitener.apply(Y)[own], linalg.sqrtm(inverse) @ Y[own], atol=1e-8)
        assert_allclose(whitener.squares[own], inverse.trace())
    if b == 1:
        R = whitener.removed_rows()
        assert_allclose(np.eye(n * a) - R.T @ R, inverse, atol=1e-8)


def test_ancestry_makes_no_discovery():
    Y, X = study(n=600, p=400)
    terms = default_fit(Y, X, **GIVEN).infer().terms
    assert np.flatnonzero(terms["qvalue"] < 0.01).tolist() == CAUSAL
    assert np.mean(terms["pvalue"] < 0.05) < 0.07


def test_relatives_that_the_components_miss_are_met_by_genomic_control(monkeypatch):
    monkeypatch.setattr(components, "MOST_COMPONENTS", 5)
    rng = np.random.default_rng(0)
    family = rng.permutation(400) // 4
    X = rng.normal(size=(100, 1500))[family] + rng.normal(size=(400, 1500))
    Y = rng.normal(size=(100, 2))[family] + rng.normal(size=(400, 2))
    res = default_fit(Y, X, **GIVEN)
    assert np.mean(res.infer("robust").terms["pvalue"] < 0.01) < 0.015
    monkeypatch.setattr(score_tests, "_LEAST_CONTROL_COLUMNS", np.inf)
    assert np.mean(res.infer("robust").terms["pvalue"] < 0.01) > 0.025


def test_a_large_effect_in_five_carriers_is_found_and_one_in_a_single_row_is_not():
    Y, X = study()
    X[:, 7] = np.arange(len(X)) % 48 == 0
    X[:, 8] = np.arange(len(X)) == 9
    X[:, 9] = 1.0
    Y[:, 1] += 10 * X[:, 7] + 10 * X[:, 8]
    pvalues = default_fit(Y, X, **GIVEN).infer().terms["pvalue"]
    assert pvalues["X8"] < 1e-3
    assert pvalues["X9"] > 0.3
    assert np.isnan(pvalues["X10"])


def test_twins_are_named_and_pass_as_a_set():
    Y, X = study()
    X[:, 70] = X[:, 3]
    X[:2, 70] += 0.1
    level = np.arange(len(X)) // 7 % 3
    df = frame(Y + 2 * (level == 1)[:, None], X).assign(f=np.array(list("abc"))[level])
    res = penrrr.fit("Y1 + Y2 + Y3 ~ .", df, n_selected=3)
    pvalues = res.infer().terms["pvalue"]
    assert pvalues[["X4", "X71"]].min() > 0.01
    assert pvalues["f"] < 1e-10
    assert res.infer(correlation=0.8).terms.loc["X4, X71", "qvalue"] < 1e-10
    assert "infer(correlation=0.8)" in " ".join(str(res.summary()).split())
    ((term, proxy, correlation),) = res.proxies().to_numpy()
    assert {term, proxy} == {"X4", "X71"}
    assert_allclose(correlation, np.corrcoef(X[:, 3], X[:, 70])[0, 1])
    assert res.terms.loc[term, "proxies"] == [proxy]


def test_x_is_never_held_whole(monkeypatch, capsys):
    monkeypatch.setattr(components, "MOST_COMPONENTS", 10)
    Y, X = study(n=2000, p=3000)
    res = default_fit(Y, X.astype(np.int8), **GIVEN)
    tracemalloc.start()
    assert "Call infer() first" in " ".join(str(res.summary()).split())
    res.infer(progress=True)
    assert res.terms["qvalue"].iloc[0] < 1e-10
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.nbytes / 3
    assert "tasks" in capsys.readouterr().err


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_it_between_two_blocks(monkeypatch):
    res = default_fit(*study(), **GIVEN)
    expected = res.infer("robust")
    dense, reads = DenseMatrix.dense, []

    def interrupted(*arguments):
        reads.append(None)
        if len(reads) == 6:
            signal.raise_signal(signal.SIGINT)
        return dense(*arguments)

    monkeypatch.setattr(DenseMatrix, "dense", interrupted)
    with pytest.raises(KeyboardInterrupt):
        res.infer()
    assert len(reads) == 6
    assert_allclose(res.infer().terms, expected.terms)


def test_what_cannot_be_offered_is_refused(monkeypatch):
    res = default_fit(*study(), **GIVEN | {"lam": 0.1})
    assert "mean_ci_lower" not in res.get_prediction().summary_frame()["Y1"]
    monkeypatch.setattr(standardized, "LARGEST_ARRAY", 5000)
    monkeypatch.setattr(correlated, "LARGEST_ARRAY", 5000)
    monkeypatch.setattr(correlated, "_MOST_PRODUCTS", 24_000)
    with pytest.raises(penrrr.InputError, match=r"limit is 5,000. infer\(\) tests the terms"):
        res.permutation_test()
    with pytest.raises(penrrr.InputError, match=r"limit is 5,000\. Use a sample of the rows"):
        res.infer()
    with pytest.raises(penrrr.InputError, match="at most 1 selected"):
        res.proxies()
    assert "X4" in str(res.summary())


def test_a_changed_file_is_refused_and_the_summary_goes_on(tmp_path):
    Y, X = study()
    stored = as_matrix(contained(X, "plink", tmp_path))
    res = held_in(default_fit(Y, X, **GIVEN), stored)
    res.infer()
    with open(tmp_path / "x.bed", "r+b") as file:
        file.seek(3)
        file.write(bytes(600))
    os.utime(tmp_path / "x.bed", (0, 0))
    for method in (res.infer, res.proxies):
        with pytest.raises(penrrr.InputError, match="changed"):
            method()
    assert "X4" in str(res.summary())
