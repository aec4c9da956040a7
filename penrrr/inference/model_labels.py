"""The names of a model's terms, columns and responses."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.layout import Grouping


class ModelLabels(NamedTuple):
    """What the tables of inference are labelled with.

    A variable that lies far from zero, as a timestamp does, enters X about a moved origin. Some of
    X's coefficients B are then not those that the columns' names promise, which are B + moved·B.
    """

    terms: list[Any]
    columns: pd.Index
    responses: pd.Index
    moved: sparse.csr_array | None  # p × p; None if no origin was moved

    @property
    def term_index(self) -> pd.Index:
        """The terms, with each tuple kept as one label."""
        return pd.Index(self.terms, name="term", tupleize_cols=False)

    @property
    def moved_columns(self) -> np.ndarray:
        """A mask of the columns whose coefficients in X are effects at a moved origin, not at 0."""
        if self.moved is None:
            return np.zeros(len(self.columns), bool)
        return abs(self.moved).sum(axis=1) > 0

    def moved_terms(self, grouping: Grouping) -> np.ndarray:
        """A mask of the terms with a moved column. A test in X is not the test that they name."""
        return np.logical_or.reduceat(self.moved_columns, grouping.starts[:-1])

    def pairs(self, grouping: Grouping) -> pd.DataFrame:
        """A row for each column and response, which holds their names and the term's."""
        p = len(self.columns)
        q = len(self.responses)
        return pd.DataFrame(
            {
                "term": pd.Series(self.terms).to_numpy().repeat(grouping.widths * q),
                "column": self.columns.to_flat_index().to_numpy().repeat(q),
                "response": np.tile(self.responses.to_flat_index().to_numpy(), p),
            }
        )
