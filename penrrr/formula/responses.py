"""The left side: each response's kind, its labels, and the values that its family can take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.errors import InputError, suggest
from penrrr.formula.factor import Factor, Seen
from penrrr.formula.terms import Terms
from penrrr.tables import checks
from penrrr.tables.table import Table

_LABELLED = ("binary", "classes")


class Responses:
    """``kinds`` is one kind for all, or a mapping from each response to its own."""

    def __init__(self, y: Terms, table: Table, kinds: Any, counted: bool) -> None:
        """``counted`` says that binary responses are counts out of trials."""
        self.kinds, self._counted = _kinds(kinds, y.labels), counted
        if counted and "binary" not in self.kinds.values():
            raise InputError("trials= is for binomial responses. Pass family='binomial' with it.")
        factors = dict(y.factors)
        for label, kind in self.kinds.items():
            boolean = kind == "binary" and label not in factors and table.is_boolean(label)
            if kind == "classes" or boolean:
                factors.setdefault(label, Factor(label)).categorical = True
        self.terms = Terms(y.terms, factors)
        columns = [label for label in self.kinds if label in table.where]
        self._dtypes = {k: table.dtype(k) for k in columns if self.kinds[k] in _LABELLED}
        self._labels = table.labelled(columns) if columns else pd.Index([])

    def observe(self, factor: Factor, seen: Seen) -> None:
        """Take in what a pass has shown of a categorical response, before its levels are fixed."""
        declared = seen.first.data.categories
        if self.kinds[factor.label] == "binary" and len(declared) == 2:
            seen.counts.update(dict.fromkeys(declared.tolist(), 0))  # one may never occur
        if seen.is_category or factor.expression:
            self._dtypes[factor.label] = seen.first.dtype

    def code(self) -> dict[str, Any]:
        """Code the labels as numbers. Returns the design's fields that describe the responses."""
        y, levels, name, responses = self.terms, {}, None, None
        for k, (label, kind) in enumerate(self.kinds.items()):
            if label not in y.factors:
                continue
            factor, y.codings[k] = y.factors[label], [[(label, False)]]
            if factor.levels is None:
                continue
            factor.coded[False] = _coding(label, kind, factor.levels)
            if kind == "binary":
                levels[label] = tuple(factor.levels)
            elif kind == "classes":
                name = self._labels.tolist()[0] if len(self._labels) else label
                responses = pd.Index(factor.levels, tupleize_cols=False)
        dtypes = {
            label: self._empty(label, dtype)
            for label, dtype in self._dtypes.items()
            if not self._counted and not isinstance(dtype, pd.SparseDtype)
        }
        responses = self._names() if responses is None else responses
        return {"responses": responses, "response_name": name, "levels": levels, "dtypes": dtypes}

    def _empty(self, label: str, dtype: Any) -> pd.Index:
        if isinstance(dtype, pd.CategoricalDtype):
            levels = self.terms.factors[label].levels or []
            if not pd.Index(levels).isin(dtype.categories).all():
                dtype = pd.CategoricalDtype(levels, dtype.ordered)  # Dask's partitions differed
        return pd.Index([], dtype=np.float32 if dtype == np.float16 else dtype)

    def _names(self) -> pd.Index:
        names = self.terms.names()
        if len(self._labels) == len(names):
            return self._labels
        given = {str(label): label for label in self._labels.tolist()}
        return pd.Index([given.get(name, name) for name in names], tupleize_cols=False)

    def _by_column(self) -> list[tuple[str, str]]:
        widths = self.terms.widths()
        return [each for each, width in zip(self.kinds.items(), widths) for _ in range(width)]

    def measured(self) -> np.ndarray:
        """Which columns are measurements, and not labels."""
        return np.array([kind not in _LABELLED for _, kind in self._by_column()])

    def check(self, Y: np.ndarray, given: np.ndarray | None, index: pd.Index) -> np.ndarray | None:
        """Check Y's ranges, and turn its counts out of trials into proportions. Returns trials."""
        trials = None if given is None else np.ones(Y.shape)
        for j, (label, kind) in enumerate(self._by_column()):
            if kind == "binary" and given is not None and trials is not None:
                own = given[:, j % given.shape[1]]
                checks.check_trials(label, Y[:, j], own, index)
                trials[:, j] = np.nan_to_num(own)
                Y[:, j] /= np.where(own > 0, own, np.nan)
            elif kind not in ("real", "classes"):
                checks.check_range(label, kind, Y[:, j], index)
        return trials


def _coding(label: str, kind: str, levels: list[Any]) -> tuple[sparse.csr_array, list[str]]:
    count = len(levels)
    if kind == "classes":
        if count < 2:
            raise InputError(f"Response {label!r} needs two classes or more, but has one.")
        return sparse.csr_array(sparse.eye(count)), [""] * count
    if kind != "binary" and not isinstance(levels[0], bool):
        remedy = ", or choose the binomial or multinomial family for classes"
        checks.refuse_text(label, levels, remedy)
    if count != 2:
        raise InputError(
            f"The binomial response {label!r} needs two levels, but has {count}: "
            f"{levels[:5]}. For more than two, choose the multinomial family."
        )
    return sparse.csr_array([[0.0], [1.0]]), [""]


def _kinds(kinds: Any, responses: list[str]) -> dict[str, str]:
    if isinstance(kinds, Mapping):
        kinds = {str(name): kind for name, kind in kinds.items()}
        for name in sorted(kinds.keys() - set(responses)):
            raise InputError(f"family names {name!r}, not a response.{suggest(name, responses)}")
        for name in sorted(set(responses) - kinds.keys()):
            raise InputError(f"family has no entry for the response {name!r}. List every response.")
        found = {name: kinds[name] for name in responses}
    else:
        found = dict.fromkeys(responses, kinds)
    if "classes" in found.values() and len(found) > 1:
        raise InputError(
            f"The multinomial family needs one response that holds the classes, not {len(found)}."
        )
    return found
