"""The threads that work runs on, their progress bar, and how Ctrl-C stops them."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from penrrr.core.kernels.jit import Array
from penrrr.core.turns import Turns
from penrrr.errors import InputError, check_choice, check_integer

T = TypeVar("T")
R = TypeVar("R")

_MOST_IN_STEP = 12  # tasks, each of which holds its working set meanwhile


def check_run(seed: int, n_jobs: int | None, progress: bool | None) -> tuple[int, int]:
    """The seed and the number of threads, which counts back from all cores as in joblib."""
    check_choice(progress, "progress", [None, True, False])
    threads = -1 if n_jobs is None else check_integer(n_jobs, "n_jobs", -4096, 4096)
    if threads == 0:
        raise InputError("n_jobs must not be 0. Use 1 for one thread, or None for all cores.")
    if threads < 0:
        threads = max(_cores() + 1 + threads, 1)
    return check_integer(seed, "seed", 0, 2**32 - 1), threads


class Interrupted(Exception):
    """Ends a worker's task once the caller has stopped waiting for it."""


_local = threading.local()
_NEVER_SET = np.zeros(1, np.uint8)  # the flag of a thread that is no worker


def stop_flag() -> Array:
    """This thread's flag, which kernels poll. It is set when the caller stops waiting."""
    return getattr(_local, "flag", _NEVER_SET)


def raise_if_stopped() -> None:
    """End this thread's task if the caller has stopped waiting for it, as after Ctrl-C."""
    if stop_flag()[0]:
        raise Interrupted


def together(service: Callable[[list[T]], list[R]], request: T, urgent: bool = False) -> R:
    """The service's answer to a request, made with those of any tasks that run in step."""
    ask = getattr(_local, "ask", None)
    return service([request])[0] if ask is None else ask(service, request, urgent)


def spread(function: Callable[[T], R], items: list[T]) -> Iterator[R]:
    """Each item's answer, in order. A shared pass gets the threads that its tasks leave idle."""
    team = getattr(_local, "serving", None)
    return map(function, items) if team is None else team.map(function, items)


class Workers:
    """Threads for folds. Even one job runs off the main thread, which stays free for Ctrl-C."""

    def __init__(self, count: int, bar: Any) -> None:
        self.flag = np.zeros(1, np.uint8)
        self.bar = bar
        #: Whether the tasks of `each` run in step. See `turns`.
        self.in_step = False
        self._count = count
        start = partial(_start_worker, self.flag)
        self._pool = ThreadPoolExecutor(count, initializer=start)
        self._step_pool = ThreadPoolExecutor(_MOST_IN_STEP, initializer=start)

    def close(self) -> None:
        """Stop whatever is running."""
        self.flag[0] = 1
        self._step_pool.shutdown()  # none is cancelled, since the others would wait for it
        self._pool.shutdown(cancel_futures=True)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Each item's answer, in order, as soon as it is ready. Few are made ahead of their use."""
        remaining = iter(items)

        def begin(count: int) -> list[Future]:
            return [self._pool.submit(function, item) for item in islice(remaining, count)]

        futures = deque(begin(2 * self._count))
        while futures:
            while not wait([futures[0]], timeout=0.2).done:
                self.bar.update(0)  # so that the bar appears during a long task too
            futures.extend(begin(1))
            yield futures.popleft().result()

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """All the answers. The caller wakes only once, and so does not hold the workers up."""

        def counted(item: T) -> R:
            answer = function(item)
            self.bar.update()
            return answer

        tasks = [partial(counted, item) for item in items]
        self.bar.total += len(tasks)
        if not self.in_step:
            return self._results([self._pool.submit(task) for task in tasks])
        answers = []
        for first in range(0, len(tasks), _MOST_IN_STEP):
            group = tasks[first : first + _MOST_IN_STEP]
            turns = Turns(len(group), self._count, self._serving)
            futures = [
                self._step_pool.submit(self._take_turns, turns, number, task)
                for number, task in enumerate(group)
            ]
            answers += self._results(futures)
        return answers

    def _take_turns(self, turns: Turns, number: int, task: Callable[[], R]) -> R:
        _local.ask = partial(turns.ask, number)
        return turns.run(task)

    @contextmanager
    def _serving(self) -> Iterator[None]:
        """While this thread serves the others, `spread` has the pool, and nothing waits again."""
        ask = _local.ask
        _local.ask, _local.serving = None, self
        try:
            yield
        finally:
            _local.ask, _local.serving = ask, None

    def _results(self, futures: list[Future]) -> list[Any]:
        while wait(futures, 0.2, FIRST_EXCEPTION).not_done:
            self.bar.update(0)
            for future in filter(Future.done, futures):
                future.result()  # raises at once if it failed
        return [future.result() for future in futures]

    def run(self, function: Callable[[], R]) -> R:
        """One call, on a worker."""
        return self.each(lambda _: function(), [None])[0]


_cores = cache(cpu_count)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _start_worker(flag: Array) -> None:
    _local.flag = flag
    _blas().limit(limits=1)  # for a BLAS with a limit in each thread; it ends with this one


class _ProcessLimit:
    """The limit of a BLAS that has one for the whole process, shared by overlapping fits.

    threadpoolctl needs a limit to be left by the thread that entered it, and the first fit to start
    need not be the last to end. So a thread of its own holds the limit.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.held = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.holder = ThreadPoolExecutor(1)
                self.holder.submit(self._hold).result()
            self.users += 1

    def _hold(self) -> None:
        self.held.enter_context(_blas().limit(limits=1))

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.holder.submit(self.held.close)
                self.holder.shutdown()


_process_limit = _ProcessLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, so that no result depends on `n_jobs`.

    Some limits are the process's (OpenBLAS) and some a thread's (MKL), so each thread that does
    work must enter this.
    """
    with _process_limit, _blas().limit(limits=1):
        yield


def progress_bar(progress: bool | None, **options: Any) -> Any:
    """A text bar, which needs no notebook widget.

    By default it appears after two seconds, and only on a terminal or in a notebook.
    """
    if progress is not None:
        disable = not progress
    elif type(sys.stderr).__module__.startswith("ipykernel"):
        disable = False
    else:
        disable = None  # which tqdm takes for "unless it is a terminal"
    return tqdm(disable=disable, delay=0 if progress else 2, leave=False, miniters=0, **options)


@contextmanager
def workers(count: int, progress: bool | None = False) -> Iterator[Workers]:
    """Threads for one call. Leaving, as by Ctrl-C, stops whatever they are running."""
    with one_blas_thread(), progress_bar(progress, desc="penrrr", unit=" tasks", total=0) as bar:
        team = Workers(count, bar)
        try:
            yield team
        finally:
            team.close()
