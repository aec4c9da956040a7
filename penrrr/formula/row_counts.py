"""How many rows a fit uses, why it leaves out the others, and what the user is told of that."""

from collections import Counter
from dataclasses import dataclass, field

from penrrr.errors import InputError, warn
from penrrr.tables.checks import written
from penrrr.tables.screening import ValueSummary

_COLUMNS_SHOWN = 3


@dataclass
class RowCounts:
    """The numbers of rows by what became of them. The counts of Dask's partitions add up."""

    missing_by_column: Counter = field(default_factory=Counter)  # missing cells
    total: int = 0
    kept: int = 0
    dropped: int = 0  # for a missing value
    without_past: int = 0  # their lags lie before the start of their series
    value_summary: ValueSummary | None = None  # of a partition's kept rows, if it has any

    def __add__(self, later: "RowCounts") -> "RowCounts":
        if self.value_summary is None:
            value_summary = later.value_summary
        elif later.value_summary is None:
            value_summary = self.value_summary
        else:
            value_summary = self.value_summary + later.value_summary
        return RowCounts(
            missing_by_column=self.missing_by_column + later.missing_by_column,
            total=self.total + later.total,
            kept=self.kept + later.kept,
            dropped=self.dropped + later.dropped,
            without_past=self.without_past + later.without_past,
            value_summary=value_summary,
        )

    @property
    def eligible(self) -> int:
        """The rows with a weight and a past, in which missing values were looked for."""
        return self.kept + self.dropped

    def empty_columns(self) -> list[str]:
        """The columns that are missing in every eligible row."""
        return [name for name, count in self.missing_by_column.items() if count == self.eligible]

    def most_missing(self) -> str:
        """The columns with the most missing cells, and their counts, as text for a message."""
        worst = self.missing_by_column.most_common(_COLUMNS_SHOWN)
        return ", ".join(f"{name!r} ({count:,})" for name, count in worst)

    def notes(self) -> list[str]:
        """What the summary says of the rows that were not eligible."""
        notes = []
        weightless = self.total - self.eligible - self.without_past
        if weightless:
            notes.append(f"Rows left out for a weight of 0: {weightless:,}.")
        if self.without_past:
            notes.append(f"Rows left out for having no past to lag: {self.without_past:,}.")
        return notes

    def report(self) -> None:
        """Raise if a whole data set has no usable row, and warn if it lost more than a tenth."""
        if self.total == 0:
            raise InputError("The data has no rows.")
        if self.eligible == 0 and self.without_past:
            raise InputError(
                "No rows are left: all that have a past have a weight of 0. Use shorter lags."
            )
        if self.eligible == 0:
            raise InputError("No rows are left: all weights are zero.")

        if self.missing_by_column:
            [(name, count)] = self.missing_by_column.most_common(1)
            if count == self.eligible:
                is_expression = "(" in name
                term = name if is_expression else written(name)
                raise InputError(
                    f"{name!r} is missing in every row. Fill it in, or leave it out (- {term})."
                )
        if self.kept == 0:
            raise InputError(
                f"No rows are left: each has a missing value, most often in {self.most_missing()}. "
                "Fill those columns in or leave them out. For predictors, pass missing='impute'."
            )
        if 10 * self.dropped > self.eligible:
            warn(
                f"{self.dropped:,} of {self.eligible:,} rows were dropped for missing values, most "
                f"often in {self.most_missing()}."
            )
