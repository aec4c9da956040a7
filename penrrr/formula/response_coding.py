"""The left side of a model: how each response's labels or counts become the numbers in Y."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.families.base import Support
from penrrr.errors import InputError
from penrrr.formula.factor import Factor, Seen
from penrrr.formula.supports import (
    RULES,
    Supports,
    check_support,
    check_trials,
    support_by_response,
)
from penrrr.formula.terms import Terms
from penrrr.tables.checks import refuse_text
from penrrr.tables.table import Table


class ResponseLabels(NamedTuple):
    """What a `Design` remembers of the responses, in its fields of these names."""

    responses: pd.Index
    response_name: Any
    levels: dict[str, tuple[Any, Any]]
    dtypes: dict[str, pd.Index]


class ResponseCoder:
    """Learns the levels of the responses that hold labels, and checks the values of all.

    With ``has_trials``, a binary response is a count of successes out of some trials.
    """

    def __init__(self, y: Terms, table: Table, supports: Supports, has_trials: bool) -> None:
        self._supports = support_by_response(supports, y.labels)
        self._has_trials = has_trials
        if has_trials and "binary" not in self._supports.values():
            raise InputError("trials= is for binomial responses. Pass family='binomial' with it.")

        # Classes are labels even if they are numbers, and so is a binary column of booleans.
        factors = dict(y.factors)
        for label, support in self._supports.items():
            is_boolean = support == "binary" and label not in factors and table.is_boolean(label)
            if support == "classes" or is_boolean:
                factor = factors.setdefault(label, Factor(label))
                factor.categorical = True
        #: The responses' terms, in which each that holds labels is a categorical factor.
        self.terms = Terms(y.terms, factors)

        columns = [label for label in self._supports if label in table.where]
        # The labels of the responses that are plain columns, as the user gave them.
        self._column_labels = table.labelled(columns) if columns else pd.Index([])
        # The dtype in which predicted labels are to be returned, for each response that has labels.
        self._dtypes = {
            label: table.dtype(label)
            for label in columns
            if RULES[self._supports[label]].holds_labels
        }

    # Learning the labels

    def observe(self, factor: Factor, seen: Seen) -> None:
        """Take in what a pass has shown of a categorical response, before its levels are fixed."""
        categories = seen.first.data.categories
        if self._supports[factor.label] == "binary" and len(categories) == 2:
            # Both are levels, even if one never occurs.
            seen.counts.update(dict.fromkeys(categories.tolist(), 0))
        if seen.is_category or factor.expression:
            self._dtypes[factor.label] = seen.first.dtype

    def code(self) -> ResponseLabels:
        """Give the terms their codings, once the factors' levels are fixed."""
        binary_levels = {}
        classes = None
        response_name = None
        for k, (label, support) in enumerate(self._supports.items()):
            factor = self.terms.factors.get(label)
            if factor is None:
                continue
            self.terms.codings[k] = [[(label, False)]]  # one block, of this factor alone
            if factor.levels is None:  # an expression that gives numbers
                continue
            factor.coded[False] = _coding(label, support, factor.levels)
            if support == "binary":
                failure, success = factor.levels
                binary_levels[label] = (failure, success)
            elif support == "classes":
                classes = pd.Index(factor.levels, tupleize_cols=False)
                is_column = len(self._column_labels) > 0
                response_name = self._column_labels.tolist()[0] if is_column else label
        return ResponseLabels(
            responses=self._labels_of_columns() if classes is None else classes,
            response_name=response_name,
            levels=binary_levels,
            dtypes=self._label_dtypes(),
        )

    def _label_dtypes(self) -> dict[str, pd.Index]:
        """For each response that holds labels, an empty index of the labels' dtype."""
        if self._has_trials:
            return {}
        found = {}
        for label, dtype in self._dtypes.items():
            if isinstance(dtype, pd.SparseDtype):
                continue
            if isinstance(dtype, pd.CategoricalDtype):
                levels = self.terms.factors[label].levels or []
                if not pd.Index(levels).isin(dtype.categories).all():  # Dask's partitions differed
                    dtype = pd.CategoricalDtype(levels, dtype.ordered)
            elif dtype == np.float16:  # which an index cannot hold
                dtype = np.float32
            found[label] = pd.Index([], dtype=dtype)
        return found

    def _labels_of_columns(self) -> pd.Index:
        """The labels of Y's columns. A column of the data keeps its own, which need not be text."""
        names = self.terms.names()
        if len(self._column_labels) == len(names):
            return self._column_labels
        given = {str(label): label for label in self._column_labels.tolist()}
        return pd.Index([given.get(name, name) for name in names], tupleize_cols=False)

    # The columns of Y

    def _column_supports(self) -> list[tuple[str, Support]]:
        """For each column of Y, the label and the support of the response that it belongs to."""
        columns = []
        for (label, support), width in zip(self._supports.items(), self.terms.widths()):
            columns += [(label, support) for _ in range(width)]
        return columns

    def measured(self) -> np.ndarray:
        """Which columns of Y are measurements, and not labels."""
        return np.array([not RULES[support].holds_labels for _, support in self._column_supports()])

    def check(self, Y: np.ndarray, index: pd.Index) -> None:
        """Raise if Y has a value that its family cannot take."""
        for j, (label, support) in enumerate(self._column_supports()):
            check_support(label, support, Y[:, j], index)

    def divide_by_trials(self, Y: np.ndarray, trials: np.ndarray, index: pd.Index) -> np.ndarray:
        """Check Y, and turn its counts of successes into proportions, in place.

        ``trials`` is n × 1 or n × q. Returns n × q trials, which are 1 under other families.
        """
        given = np.broadcast_to(trials, Y.shape)
        each_cell = np.ones(Y.shape)
        for j, (label, support) in enumerate(self._column_supports()):
            if support == "binary":
                check_trials(label, Y[:, j], given[:, j], index)
                each_cell[:, j] = np.nan_to_num(given[:, j])
                Y[:, j] /= np.where(given[:, j] > 0, given[:, j], np.nan)
            else:
                check_support(label, support, Y[:, j], index)
        return each_cell


def _coding(label: str, support: Support, levels: list[Any]) -> tuple[sparse.csr_array, list[str]]:
    """The values in Y of each level, as a matrix with a row for each, and its columns' suffixes."""
    count = len(levels)
    if support == "classes":
        if count < 2:
            raise InputError(f"Response {label!r} needs two classes or more, but has one.")
        return sparse.csr_array(sparse.eye(count)), ["" for _ in levels]
    if support != "binary" and not isinstance(levels[0], bool):
        refuse_text(label, levels, ", or choose the binomial or multinomial family for classes")
    if count != 2:
        raise InputError(
            f"The binomial response {label!r} needs two levels, but has {count}: "
            f"{levels[:5]}. For more than two, choose the multinomial family."
        )
    return sparse.csr_array([[0.0], [1.0]]), [""]
