"""The loop that the resampling methods share: seeded repeats, run through joblib."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed

from penrrr.core.data import Data
from penrrr.core.threads import check_run, one_blas_thread, progress_bar
from penrrr.errors import ConvergenceWarning, check_integer, warn
from penrrr.inference.model_labels import ModelLabels
from penrrr.tuning import Outcome

_MAX_REPEATS = 1_000_000

Answer = TypeVar("Answer")


class Resampling:
    """A fit's rows, tuning and labels, and the user's options for resampling them `n` times."""

    def __init__(
        self,
        data: Data,
        outcome: Outcome,
        labels: ModelLabels,
        n: int,
        seed: int,
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        self.data = data
        self.outcome = outcome
        self.labels = labels
        self.n = check_integer(n, "n", 1, _MAX_REPEATS)
        self._seed, threads = check_run(seed, n_jobs, progress)
        self._n_jobs = -1 if n_jobs is None else threads  # -1 also means all of a Dask cluster
        self._progress = progress

    def repeat(self, task: Callable[[np.random.Generator], Answer]) -> list[Answer]:
        """Run the task n times, each with its own generator. Every call uses the same n seeds."""
        seeds = np.random.SeedSequence(self._seed).spawn(self.n)
        parallel = Parallel(self._n_jobs, prefer="threads", return_as="generator")
        calls = (delayed(_run)(task, seed) for seed in seeds)
        answers = []
        with one_blas_thread(), progress_bar(self._progress, total=self.n, desc="penrrr") as bar:
            for answer in parallel(calls):
                answers.append(answer)
                bar.update()
        return answers


def _run(task: Callable[[np.random.Generator], Answer], seed: np.random.SeedSequence) -> Answer:
    with one_blas_thread():  # joblib's workers do not inherit the caller's limit
        return task(np.random.default_rng(seed))


def warn_unless_converged(converged: list[bool]) -> None:
    """`converged` says of each resample whether its fit did."""
    n_failed = len(converged) - sum(converged)
    if n_failed:
        warn(
            f"The fit did not converge in {n_failed} of {len(converged)} resamples. "
            "Raise max_iter in penrrr.Control.",
            ConvergenceWarning,
        )
