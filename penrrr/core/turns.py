"""Tasks that run in step, so that they can share each pass over X.

Each task has a thread, but only so many run at a time. One that needs a pass leaves its request and
waits. Once all are waiting or done, the last to stop serves the requests together. So what is
served together depends on the tasks alone, and not on the clock.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

#: Takes some requests to their answers.
Service = Callable[[list[Any]], list[Any]]


class _Request(NamedTuple):
    task: int
    service: Service
    urgent: bool
    argument: Any
    answer: Future


class Turns:
    """For `n_tasks` tasks, of which `at_once` may run at a time.

    Requests are served within the context that `serving` makes.
    """

    def __init__(
        self, n_tasks: int, at_once: int, serving: Callable[[], AbstractContextManager]
    ) -> None:
        self._serving = serving
        self._permits = threading.Semaphore(at_once)
        self._lock = threading.Lock()
        self._unfinished = n_tasks
        self._waiting: list[_Request] = []

    def run(self, task: Callable[[], T]) -> T:
        """Run one of the tasks on this thread."""
        try:
            with self._permits:
                return task()
        finally:
            with self._lock:
                self._unfinished -= 1
                due = self._take_due()
            self._serve(due)

    def ask(self, task: int, service: Service, argument: Any, urgent: bool) -> Any:
        """The answer to a running task's request. Urgent ones are served before any other."""
        request = _Request(task, service, urgent, argument, Future())
        self._permits.release()
        try:
            with self._lock:
                self._waiting.append(request)
                due = self._take_due()
            self._serve(due)
            return request.answer.result()
        finally:
            self._permits.acquire()

    def _take_due(self) -> list[_Request]:
        """If no task can go on, the requests for one service, in the order of their tasks."""
        if not self._waiting or len(self._waiting) < self._unfinished:
            return []
        waiting = sorted(self._waiting, key=lambda request: (not request.urgent, request.task))
        service = waiting[0].service
        self._waiting = [request for request in waiting if request.service != service]
        return [request for request in waiting if request.service == service]

    def _serve(self, requests: list[_Request]) -> None:
        if not requests:
            return
        try:
            with self._serving():
                answers = requests[0].service([request.argument for request in requests])
        except BaseException as error:
            for request in requests:
                request.answer.set_exception(error)
        else:
            for request, answer in zip(requests, answers):
                request.answer.set_result(answer)
