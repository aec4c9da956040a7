"""What the resampling methods share: seeded repeats through joblib, and a labelled table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from penrrr import text
from penrrr.core.data import Data
from penrrr.core.layout import Grouping
from penrrr.core.threads import check_run, one_blas_thread, progress_bar
from penrrr.errors import ConvergenceWarning, InputError, check_integer, warn
from penrrr.tuning import Outcome

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary

MAX_REPEATS = 1_000_000


class Names(NamedTuple):
    """A model's labels."""

    terms: list[Any]
    columns: pd.Index
    responses: pd.Index
    moved: Any  # None, or sparse M: the named columns' coefficients are B + M·B, for X's B

    @property
    def term_index(self) -> pd.Index:
        """The terms, with each tuple kept as one label."""
        return pd.Index(self.terms, name="term", tupleize_cols=False)

    @property
    def moved_columns(self) -> np.ndarray:
        """Those whose coefficients in X are effects at a variable's moved origin, and not at 0."""
        if self.moved is None:
            return np.zeros(len(self.columns), bool)
        return abs(self.moved).sum(axis=1) > 0

    def moved_terms(self, layout: Grouping) -> np.ndarray:
        """The terms with such a column. A test of X's columns is not the test that they name."""
        return np.logical_or.reduceat(self.moved_columns, layout.starts[:-1])

    def pairs(self, layout: Grouping) -> pd.DataFrame:
        """A row for each column and response."""
        p, q = len(self.columns), len(self.responses)
        return pd.DataFrame(
            {
                "term": pd.Series(self.terms).to_numpy().repeat(layout.widths * q),
                "column": self.columns.to_flat_index().to_numpy().repeat(q),
                "response": np.tile(self.responses.to_flat_index().to_numpy(), p),
            }
        )


class Study:
    """A fit's rows and tuning, and how often to resample them."""

    def __init__(
        self,
        data: Data,
        outcome: Outcome,
        names: Names,
        n: int,
        seed: int,
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        self.data, self.outcome, self.names, self.progress = data, outcome, names, progress
        self.n = check_integer(n, "n", 1, MAX_REPEATS)
        self.seed, threads = check_run(seed, n_jobs, progress)
        self.n_jobs = -1 if n_jobs is None else threads  # -1 also means all of a cluster

    def repeat(self, task: Callable[..., tuple[Any, bool]], *arguments: Any) -> list[Any]:
        """task(rng, *arguments), n times. Each gives a value and whether its fits converged."""
        seeds = np.random.SeedSequence(self.seed).spawn(self.n)
        parallel = Parallel(self.n_jobs, prefer="threads", return_as="generator")
        calls = (delayed(_run)(task, seed, *arguments) for seed in seeds)
        with one_blas_thread(), progress_bar(self.progress, total=self.n, desc="penrrr") as bar:
            answers = []
            for answer in parallel(calls):
                answers.append(answer)
                bar.update()
        if missed := sum(not converged for _, converged in answers):
            message = f"The fit did not converge in {missed} of {self.n} resamples."
            warn(f"{message} Raise max_iter in penrrr.Control.", ConvergenceWarning)
        return [value for value, _ in answers]


def _run(task: Callable[..., Any], seed: np.random.SeedSequence, *arguments: Any) -> Any:
    with one_blas_thread():  # joblib's workers do not inherit the caller's limit
        return task(np.random.default_rng(seed), *arguments)


def units(data: Data) -> tuple[np.ndarray, int]:
    """Each row's independent unit, which is its cluster or else itself; and their number."""
    if data.clusters is None:
        return np.arange(data.n), data.n
    labels, unit = np.unique(data.clusters, return_inverse=True)
    if len(labels) < 2:
        raise InputError("Resampling needs at least two groups.")
    return unit, len(labels)


def cell(column: Any, value: float) -> str:
    """A number in a table, blank if it is missing. A small p-value keeps its leading digits."""
    if np.isnan(value):
        return ""
    if column == "df":
        return f"{value:.3g}"
    if column in ("pvalue", "qvalue", "p-value", "q-value") and value < 1e-3:
        return "<1e-16" if value < 1e-16 else f"{value:.1e}"
    return text.fixed(value)


@dataclass(frozen=True, repr=False)
class Inference(text.Displayed):
    """A labelled `table` from `n` repeats, or rows."""

    table: pd.DataFrame
    n: int
    title: ClassVar[str]

    @property
    def note(self) -> str:
        """How to read the table."""
        raise NotImplementedError

    @property
    def summary_columns(self) -> pd.DataFrame:
        """What `Results.summary` adds to its table of terms."""
        return pd.DataFrame()

    def _ranked(self) -> pd.DataFrame:
        return self.table

    def _parts(self, most: int) -> tuple[str, list[text.Block], list[str]]:
        table = self._ranked()
        rows = [[str(name), *map(cell, table, row)] for name, row in table.head(most).iterrows()]
        block = text.Block(rows, "l" + "r" * table.shape[1], [table.index.name, *table.columns])
        cut = [f"Showing {most} of {len(table):,} rows; .table has all."] * (len(table) > most)
        return self.title, [block], [*cut, self.note]

    def summary(self, max_terms: int = 20) -> "Summary":
        """The leading rows as a statsmodels `Summary`."""
        from penrrr.report import Report

        return Report(*self._parts(check_integer(max_terms, "max_terms", 1)))
