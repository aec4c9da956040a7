"""The base class of the results of inference, which displays their table."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from penrrr import text
from penrrr.errors import check_integer

if TYPE_CHECKING:  # statsmodels is slow to import
    from statsmodels.iolib.summary import Summary

_PVALUE_COLUMNS = ("pvalue", "qvalue", "p-value", "q-value")


def format_cell(column: Any, value: float) -> str:
    """A number in a table, blank if it is missing. A small p-value keeps its leading digits."""
    if np.isnan(value):
        return ""
    if column == "df":
        return f"{value:.3g}"
    if column in _PVALUE_COLUMNS and value < 1e-3:
        return "<1e-16" if value < 1e-16 else f"{value:.1e}"
    return text.fixed(value)


@dataclass(frozen=True, repr=False)
class Inference(text.Displayed):
    """A labelled `table` of results, which come from `n` resamples, or else from `n` rows."""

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
        """The table in the order in which it is displayed."""
        return self.table

    def _parts(self, most: int) -> tuple[str, list[text.Block], list[str]]:
        table = self._ranked()
        rows = []
        for name, values in table.head(most).iterrows():
            cells = [format_cell(column, value) for column, value in values.items()]
            rows.append([str(name), *cells])
        header = [table.index.name, *table.columns]
        block = text.Block(rows, "l" + "r" * len(table.columns), header)

        notes = []
        if len(table) > most:
            notes.append(f"Showing {most} of {len(table):,} rows; .table has all.")
        notes.append(self.note)
        return self.title, [block], notes

    def summary(self, max_terms: int = 20) -> "Summary":
        """The leading rows as a statsmodels `Summary`."""
        from penrrr.report import Report

        title, blocks, notes = self._parts(check_integer(max_terms, "max_terms", 1))
        return Report(title, blocks, notes)
