"""Every store against plain numpy, what a pass costs, and files that change."""

import os
import threading
import time

import numpy as np
import pytest
from bed_reader import to_bed
from holders import HOLDERS, as_int8, genotypes, in_plink, in_zarr, mapped
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from penrrr import InputError
from penrrr.core.matrix import ALL, as_matrix, side_by_side
from penrrr.core.stores import STORES, arrays, store_type
from penrrr.core.threads import together, workers

ANY_NUMBERS = ["float32", "memmap", "hdf5", "dask"]


def test_every_store_is_among_the_holders_here(tmp_path):
    assert {store_type(hold(genotypes(4, 3), tmp_path)) for hold in HOLDERS.values()} == set(STORES)


def check_against_numpy(matrix, X, rng):
    n, p = X.shape
    rows, columns = rng.integers(n, size=n - 2), rng.integers(p, size=3)
    assert_array_equal(matrix.dense(rows, columns), X[rows][:, columns])
    assert_array_equal(matrix.dense(rows[:2]), X[rows[:2]])
    assert_array_equal(matrix.dense(rows[:1], columns), X[rows[:1]][:, columns])

    matrix, X = matrix.take_rows(rows), X[rows]
    assert_array_equal(matrix.gap_counts().rows, np.isnan(X).sum(axis=1))
    assert_array_equal(matrix.gap_counts().columns, np.isnan(X).sum(axis=0))
    w = rng.dirichlet(np.ones(len(X)))
    means = np.ma.average(np.ma.masked_invalid(X), axis=0, weights=w).filled(0.0)
    matrix, X = matrix.filled(w), np.where(np.isnan(X), means, X)
    assert_allclose(matrix.dense(ALL, columns), X[:, columns])
    assert_allclose(matrix.extremes(), [X.min(axis=0), X.max(axis=0)])

    B, R = rng.normal(size=(p, 2)), rng.normal(size=(11, len(X)))
    B[::2] = 0.0
    assert_allclose(matrix.times(B), X @ B, atol=1e-8)
    assert_allclose(matrix.left_times(R), R @ X, atol=1e-8)
    products = np.empty((p - p // 2, p))
    for weights in w, np.full(len(X), 0.5):
        matrix.column_products(weights, products)
        assert_allclose(products, (X.T * weights @ X)[p // 2 :], rtol=1e-9, atol=1e-9)
    shift = matrix.typical_row()
    moments = matrix.column_moments(np.arange(len(X)), shift, np.ones((1, len(X))), w)
    assert_allclose(moments.along[0] + shift, w @ X, atol=1e-10)
    assert_allclose(moments.variance, w @ (X - w @ X) ** 2, atol=1e-10)
    assert_array_equal(moments.variance == 0, np.ptp(X, axis=0) < 1e-9)


@pytest.mark.parametrize("holder", HOLDERS)
@settings(max_examples=4)
@given(seed=st.integers(0, 999), n=st.integers(5, 60), p=st.integers(1, 110), other=st.booleans())
def test_a_store_answers_as_numpy_does(holder, tmp_path_factory, seed, n, p, other):
    X = genotypes(n, p, seed)
    if other and holder in ANY_NUMBERS:
        X = X / 4 + 1000
    matrix = as_matrix(HOLDERS[holder](X, tmp_path_factory.mktemp("x")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_TILE_ENTRIES", 1500)
        patch.setattr(arrays, "TILE_COLUMNS", 50)
        check_against_numpy(matrix, X, np.random.default_rng(seed))


def test_matrices_side_by_side_answer_as_one(tmp_path):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(30, 2)), genotypes(30, 9), genotypes(30, 3, 1) + 0.5
    held = parts[0], in_plink(parts[1], tmp_path), parts[2]
    check_against_numpy(side_by_side([as_matrix(each) for each in held]), np.hstack(parts), rng)


@pytest.mark.parametrize("order", "CF")
def test_the_packed_product_over_several_tiles(order):
    X = np.array(genotypes(1603, 2100, gaps=0.01), np.float32, order=order)
    R = np.random.default_rng(0).normal(size=(100, len(X)))
    matrix = as_matrix(X)
    assert matrix.is_compact
    assert_array_equal(matrix.values, X)
    filled = matrix.with_fill(np.full(2100, 0.25))
    X = np.nan_to_num(X, nan=0.25).astype(float)
    assert_allclose(filled.left_times(R), R @ X, atol=1e-10)
    products = np.empty((600, 2100))
    filled.column_products(np.ones(len(X)), products)
    assert_allclose(products, X[:, -600:].T @ X)


def test_minus_127_is_a_gap_only_among_genotypes(tmp_path):
    X = as_int8(genotypes(40, 90))
    assert as_matrix(X).has_genotype_gaps
    X[-1, -1] = 5  # in another chunk than most of the gaps
    for held in X, in_zarr(X, tmp_path):
        assert not as_matrix(held).has_genotype_gaps
        assert_array_equal(as_matrix(held).dense(), X)


def test_rows_that_are_left_out_may_hold_anything(tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 3))
    X[[0, 9]] = [np.inf, 1e300, np.nan]
    rows = np.delete(np.arange(20), [0, 9])
    matrix = as_matrix(mapped(X, tmp_path)).take_rows(rows)
    assert_allclose(matrix.left_times(np.ones((1, 18)))[0], X[rows].sum(axis=0))


# Files that change


def test_a_plink_file_of_the_wrong_size_is_refused(tmp_path):
    bed = in_plink(genotypes(40, 9), tmp_path)
    os.truncate(tmp_path / "x.bed", 50)
    with pytest.raises(InputError, match=r"x\.bed is truncated.*93 bytes, and it has 50"):
        as_matrix(bed)
    os.truncate(tmp_path / "x.bed", 103)
    with pytest.raises(InputError, match=r"does not belong with its \.fam"):
        as_matrix(bed)


def test_a_truncated_map_is_refused_in_a_view_too(tmp_path):
    matrix = as_matrix(mapped(genotypes(4000, 9), tmp_path)[3000:])
    os.truncate(tmp_path / "x.npy", 150_000)
    with pytest.raises(InputError, match="truncated"):
        matrix.dense()


def rewrite_plink(_, folder):
    time.sleep(0.02)  # for a coarse clock
    to_bed(folder / "x.bed", genotypes(40, 9, seed=1))


def set_a_cell(held, _):
    held[3, 4] = 2 if held[3, 4] != 2 else 1


@pytest.mark.parametrize(
    ("holder", "change", "message"),
    [
        ("plink", rewrite_plink, "has changed"),
        ("plink", lambda _, folder: (folder / "x.bed").unlink(), "moved or deleted"),
        ("memmap", lambda _, folder: os.truncate(folder / "x.npy", 200), "truncated"),
        ("memmap", lambda _, at: set_a_cell(np.load(at / "x.npy", "r+"), at), "has changed"),
        ("zarr", set_a_cell, "has changed"),
        ("hdf5", set_a_cell, "has changed"),
        ("hdf5", lambda held, _: held.file.close(), "closed"),
    ],
)
def test_a_change_is_noticed(holder, change, message, tmp_path):
    held = HOLDERS[holder](genotypes(40, 9), tmp_path)
    matrix = as_matrix(held)
    matrix.left_times(np.ones((1, 40)))
    matrix.check_unchanged()
    change(held, tmp_path)
    for read in matrix.check_unchanged, lambda: matrix.left_times(np.ones((1, 40))):
        with pytest.raises(InputError, match=message):
            read()


# Tasks in step


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_tasks_in_step_are_served_together_and_few_run_at_once(n_jobs):
    served, running, most = [], set(), []

    def double(requests):
        served.append(requests)
        return [2 * each for each in requests]

    def task(i):
        answers = []
        for step in range(i % 3):
            running.add(i)
            time.sleep(0.002)
            most.append(len(running))
            running.remove(i)
            answers.append(together(double, 10 * i + step))
        return answers

    with workers(n_jobs) as team:
        team.in_step = True
        assert team.each(task, range(6)) == [[], [20], [40, 42], [], [80], [100, 102]]
    assert served == [[10, 20, 40, 50], [21, 51]]
    assert max(most) <= n_jobs


@pytest.mark.parametrize("failing", ["task", "service"])
def test_a_failure_leaves_no_task_waiting(failing):
    def service(requests):
        return [1 / (failing != "service") for _ in requests]

    def task(i):
        together(service, i)
        return together(service, 1 / i)

    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), workers(1) as team:
        team.in_step = True
        team.each(task, range(20))
    left = [thread.name for thread in set(threading.enumerate()) - before]
    assert not [name for name in left if name.startswith("ThreadPool")]  # tqdm keeps its own
