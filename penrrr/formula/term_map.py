"""From the terms that the user sees to those that are computed.

The two differ only where a term has several lags. ``lag(x, [1, 2])`` is one term of the model, but
it has two parts in `Terms`, one for each lag.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from penrrr.formula.terms import Terms


class TermMap:
    """The model's terms, each of which is a span of the parts in `x`."""

    def __init__(self, x: Terms) -> None:
        if x.lag_spans:
            labels = [label for label, _ in x.lag_spans]
            bounds = np.cumsum([0] + [length for _, length in x.lag_spans])
        else:
            labels = x.labels
            bounds = np.arange(len(x.terms) + 1)
        self.labels = labels  # of the model's terms, as text
        self.bounds = bounds  # term k has the parts from bounds[k] up to bounds[k + 1]

    def parts(self, terms: Sequence[int] | np.ndarray) -> list[int]:
        """The numbers of all the parts of these terms."""
        numbers = np.asarray(terms, int)
        starts = self.bounds[numbers].tolist()
        stops = self.bounds[numbers + 1].tolist()
        return [part for start, stop in zip(starts, stops) for part in range(start, stop)]

    def find(self, name: str) -> int | None:
        """The number of the term with this label, or failing that with nearly this label."""
        if name in self._number_by_label:
            return self._number_by_label[name]
        normalized = _normalized(name)
        return self._number_by_label.get(normalized, self._number_by_spelling.get(normalized))

    @cached_property
    def _number_by_label(self) -> dict[str, int]:
        return dict(zip(self.labels, range(len(self.labels))))

    @cached_property
    def _number_by_spelling(self) -> dict[str, int]:
        """It takes seconds for a million terms, and so is made only when a label is not exact."""
        return {_normalized(label): k for k, label in enumerate(self.labels)}


def _normalized(label: str) -> str:
    """A term's label without its spacing, its quoting and the order of its factors."""
    without_q = re.sub(r"""\bQ\((['"]?)(.*?)\1\)""", r"\2", label)
    bare = re.sub(r"[\s`]", "", without_q.replace('"', "'"))
    return ":".join(sorted(bare.split(":")))
