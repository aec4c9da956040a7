"""The compiled code's cache, and the BLAS that it finds."""

import ctypes
import errno
import importlib
import re
import runpy
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba.core import caching
from threadpoolctl import threadpool_info, threadpool_limits

import penrrr
from penrrr.core import threads
from penrrr.core.data import Data
from penrrr.core.kernels import cache, callbacks, jit, lapack

PACKAGE = Path(penrrr.__file__).parent

KERNELS = """
from numba import types
from penrrr.core.kernels import jit

@jit.inner
def helper():
    return float(VALUE)

def kernel(x):
    return x * helper()

def row(task, n, theta, y, w, eta, slopes, W):
    return theta * helper()
"""


@pytest.fixture(params=["entry", "callback"])
def run(request, tmp_path, monkeypatch):
    """Declares a kernel afresh, as a new process would. It gives the value that was compiled in."""
    (tmp_path / "kernels.py").write_text(KERNELS)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)

    def run(value):
        monkeypatch.delitem(sys.modules, "kernels", raising=False)
        module = importlib.import_module("kernels")
        module.VALUE = value
        if request.param == "entry":
            return jit.entry(numba.float64)(module.kernel)(1.0)
        return callbacks.call(callbacks.callback(module.row), (0, 0, 1.0, 0, 0, 0, 0, 0))

    return run


def test_code_is_kept_until_a_source_changes(run, monkeypatch):
    assert (run(1), run(2)) == (1, 1)
    monkeypatch.setattr(cache, "_SOURCE_HASH", b"upgraded")
    assert (run(3), run(4)) == (3, 3)


def test_a_disk_that_fills_up_during_an_upgrade_leaves_no_old_code_running(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert run(1) == 1
    monkeypatch.setattr(cache, "_SOURCE_HASH", b"upgraded")
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", full)
    assert (run(2), run(3)) == (2, 3)


def one_bit_flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("files", "damage"),
    [("*.nbi", lambda _: b""), ("*.nbc", lambda _: b""), ("*.nbc", one_bit_flipped)],
)
def test_a_damaged_cache_is_replaced(run, tmp_path, files, damage):
    assert run(1) == 1
    (path,) = tmp_path.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    assert (run(2), run(3)) == (2, 2)


def test_the_hash_covers_every_file_that_is_compiled():
    declares = re.compile(
        r"^\s*@(\w+\.)?(entry|inner|inlined|allocating|formula|njit)\b", re.MULTILINE
    )
    compiled = {path for path in PACKAGE.rglob("*.py") if declares.search(path.read_text("utf-8"))}
    assert PACKAGE / "core" / "families" / "counts.py" in compiled
    assert compiled <= set(cache.SOURCES)
    for path in PACKAGE.glob("core/kernels/*.py"):  # an imported constant would be compiled in
        assert not re.search(r"(from|import) penrrr(?!\.core\.kernels)", path.read_text("utf-8"))


@pytest.mark.parametrize("name", ["kernels/sweep.py", "families/counts.py"])
def test_the_hash_follows_the_files(name, tmp_path):
    core = shutil.copytree(PACKAGE / "core", tmp_path / "core", ignore=lambda *_: ["__pycache__"])

    def source_hash():
        return runpy.run_path(str(core / "kernels" / "cache.py"))["_SOURCE_HASH"]

    assert source_hash() == cache._SOURCE_HASH  # noqa: SLF001
    (core / name).write_bytes((core / name).read_bytes() + b"\n")
    assert source_hash() != cache._SOURCE_HASH  # noqa: SLF001


def test_a_blas_with_64_bit_integers_reads_the_same_sizes(monkeypatch):
    seen = []

    def routine(*integers):
        def read(*addresses):
            seen.append([ctypes.c_int64.from_address(int(addresses[k])).value for k in integers])

        return read

    monkeypatch.setattr(lapack, "_potrf", routine(1, 3, 4))
    monkeypatch.setattr(lapack, "_syrk", routine(2, 3, 6, 9))
    K = np.eye(3)
    lapack.large_cholesky.py_func(K)
    lapack.add_gram.py_func(K, np.ones((3, 7)), True)
    assert seen == [[3, 3, 0], [3, 7, 7, 3]]


@pytest.mark.parametrize("options", [{}, {"penalty": None}, {"penalty": "adaptive"}])
def test_one_predictor(options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 1))
    Y = x * [2.0, -1.0] + 0.1 * rng.normal(size=(60, 2))
    found = penrrr.PenalizedRRR(Y, x).fit(**options).coef
    np.testing.assert_allclose(found, np.polyfit(x[:, 0], Y, 1)[:1], rtol=0.03)


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def small_fit(**options):
    df, _ = penrrr.datasets.simulate(n=40, p=4, q=3, rank=2, p0=2)
    return penrrr.fit("Y1 + Y2 + Y3 ~ .", df, rank=2, penalty="lasso", lam=0.1, **options)


@pytest.fixture
def two_blas_threads():
    """Set by a thread that then ends, so that no thread is left in control of the limit."""

    def set_to(count):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, count, "blas").result()

    before = max(blas_threads(), default=1)
    set_to(2)
    if blas_threads() != {2}:
        pytest.skip("this BLAS has no limit for the whole process")
    yield
    set_to(before)


def test_after_a_fit_another_thread_can_set_the_limit(two_blas_threads):
    def limited():
        with threadpool_limits(1, "blas"):
            return blas_threads()

    small_fit()
    assert blas_threads() == {2}
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {1}


@pytest.mark.parametrize("first_out", [0, 1])
def test_overlapping_fits_share_the_limit_and_restore_it(two_blas_threads, first_out):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        fits = [(pool, threads.workers(1)) for pool in (one, other)]
        for pool, fit in fits:
            pool.submit(fit.__enter__).result()
        found = []
        for pool, fit in fits[first_out], fits[1 - first_out]:
            pool.submit(fit.__exit__, None, None, None).result()
            found.append(blas_threads())
        assert found == [{1}, {2}]


def test_a_limit_for_each_thread_is_set_in_every_worker(monkeypatch):
    local, seen = threading.local(), []

    class Limit:
        """As MKL's: it holds in the thread that set it."""

        def __init__(self, limits):
            self.before, local.count = getattr(local, "count", 8), limits

        def __enter__(self):
            pass

        def __exit__(self, *_):
            local.count = self.before

    def watched(*args, **kwargs):
        seen.append(getattr(local, "count", 8))
        return take(*args, **kwargs)

    take = Data.take
    monkeypatch.setattr(threads, "_blas", lambda: SimpleNamespace(limit=Limit))
    with threads.workers(2) as team:
        assert team.each(lambda _: local.count, range(4)) == [1] * 4
    res = small_fit()
    monkeypatch.setattr(Data, "take", watched)
    res.bootstrap(4, n_jobs=2)
    res.cross_validate(3, n_jobs=2)
    assert len(seen) >= 7 and set(seen) == {1}
    assert local.count == 8
