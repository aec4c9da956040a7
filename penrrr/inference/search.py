"""The search for the strong terms, and for the directions in Y that they explain.

None of it comes from the user's fit, which may be dense, and which has seen the term under test.
"""

from functools import cached_property

import numpy as np
from scipy import special

from penrrr.core.layout import Grouping
from penrrr.core.scaling import orthonormalizer
from penrrr.inference.regression import power

MAX_DIRECTIONS = 20  # principal components of Y, in which the joint tests are made
_MAX_STRONG = 40  # terms; any more are left to the background
_SPARE_ROWS = 8  # of the rest, strong terms may take half; more of them would fit chance
_ENTRY = 1.0  # a term is strong if chance would give about this many like it
_PATIENCE = 8  # steps past the last strong term, since several can hide one another
_LAPSE = 0.3  # each such step is another try, so the next term must be this much less likely
_RIVALS = 2  # terms that may take the place of the one under test


def by_width(layout: Grouping, terms: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The terms of each width m, with their columns as terms × m."""
    widths = layout.widths[terms]
    kinds = [(terms[widths == m], m) for m in np.unique(widths)]
    return [(some, layout.starts[some, None] + np.arange(m)) for some, m in kinds]


def components(Y: np.ndarray, freedom: int) -> np.ndarray:
    """Directions that give the leading principal components of the standardized Y."""
    norms = np.linalg.norm(Y, axis=0)
    scale = np.divide(1.0, norms, out=np.zeros_like(norms), where=norms > 0)
    Y = Y * scale
    tall = len(Y) >= Y.shape[1]
    values, vectors = np.linalg.eigh(Y.T @ Y if tall else Y @ Y.T)
    count = min(MAX_DIRECTIONS, max(freedom // 4, 1), np.sum(values > 1e-10 * values[-1]))
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    return scale[:, None] * (vectors if tall else Y.T @ vectors / np.sqrt(values))


class Search:
    """Stepwise regression of Y on X, both net of the covariates, with `freedom` left by those."""

    def __init__(
        self, X: np.ndarray, Y: np.ndarray, layout: Grouping, freedom: int, axes: np.ndarray
    ) -> None:
        self.X, self.layout, self.freedom, self.axes = X, layout, freedom, axes
        self.XY, self.squares = X.T @ Y, (Y**2).sum(axis=0)
        self.total = (Y @ axes).T @ (Y @ axes)
        self.kinds = by_width(layout, np.arange(len(layout.widths)))
        parts = (X if at.size == X.shape[1] else X[:, at.ravel()] for _, at in self.kinds)
        shaped = (part.reshape(len(X), *at.shape) for part, (_, at) in zip(parts, self.kinds))
        self.grams = [np.einsum("nta,ntb->tab", part, part) for part in shaped]
        self._rows: dict[int, np.ndarray] = {}

    def _gram(self, terms: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """These terms' columns, and their rows of XᵀX."""
        starts = self.layout.starts
        for term in set(terms) - set(self._rows):
            self._rows[term] = self.X[:, starts[term] : starts[term + 1]].T @ self.X
        rows = np.concatenate([self.X[:0], *(self._rows[term] for term in terms)])
        return self.layout.columns(np.array(terms, int)), rows

    def _signal(self, effects: np.ndarray) -> tuple[np.ndarray, int, np.ndarray]:
        """Canonical directions among the axes, how many stand out, and the residual products."""
        fitted = (along := effects @ self.axes).T @ along
        T = self._whitener
        shares, vectors = np.linalg.eigh(T.T @ fitted @ T)
        a, b = len(effects) / self.freedom, len(shares) / self.freedom
        noise = (np.sqrt(a * max(1 - b, 0)) + np.sqrt(b * max(1 - a, 0))) ** 2  # Wachter's edge
        count = max(int(np.sum(shares > noise)), 1) if len(effects) else 0
        return T @ vectors[:, ::-1], count, self.total - fitted

    @cached_property
    def _whitener(self) -> np.ndarray:
        return orthonormalizer(self.total)

    def directions(self, terms: list[int]) -> tuple[np.ndarray, int]:
        """Combinations of the axes, led by those that `terms` explain, and their number."""
        columns, rows = self._gram(terms)
        vectors, count, _ = self._signal(orthonormalizer(rows[:, columns]).T @ self.XY[columns])
        return vectors, count

    def best(self, given: list[int], allowed: np.ndarray) -> tuple[float, int]:
        """The allowed term that adds most to `given`, after how many like it chance would give."""
        columns, rows = self._gram(given)
        T = orthonormalizer(rows[:, columns])
        effects, freedom = T.T @ self.XY[columns], self.freedom - T.shape[1]
        vectors, count, residual = self._signal(effects)
        # Strong terms that are still missing show in the residuals' leading components.
        values, leading = np.linalg.eigh(residual)
        leading = (leading / np.sqrt(np.maximum(values, 1e-12 * self.total.trace())))[:, ::-1]
        shared = vectors[:, :count] @ orthonormalizer(
            vectors[:, :count].T @ residual @ vectors[:, :count], np.ones(count)
        )
        k, r = len(values), shared.shape[1]
        sizes = sorted({min(size, k) for size in (1, 2, 4, k)})
        sums = np.zeros((k + r, len(sizes) + bool(r)))
        sums[:k, : len(sizes)], sums[k:, len(sizes) :] = np.arange(k)[:, None] < sizes, 1.0
        views = self.axes @ np.hstack([leading, shared])
        left = np.maximum(self.squares - (effects**2).sum(axis=0), 1e-12 * self.squares) + 1e-300
        dimensions, looks = np.r_[sums.sum(axis=0), 1], np.r_[np.ones(sums.shape[1]), len(left)]

        found = [(np.inf, 0.0, -1)]
        for (terms, at), grams in zip(self.kinds, self.grams):
            m, open_ = at.shape[1], np.flatnonzero(allowed[terms])
            if not len(open_) or len(columns) + m > max((self.freedom - _SPARE_ROWS) / 2, 1):
                continue
            at, grams = at[open_], grams[open_]
            inner = (rows.T[at.ravel()] @ T).reshape(*at.shape, -1)
            own = grams - np.einsum("tas,tbs->tab", inner, inner)
            root = power(own, -0.5, 1e3 * np.einsum("taa->t", grams))
            added = np.einsum("tab,tbq->taq", root, self.XY[at] - np.tensordot(inner, effects, 1))
            joint = (np.tensordot(added, views, 1) ** 2).sum(axis=1) @ sums
            shares = np.column_stack([joint, ((added**2).sum(axis=1) / left).max(axis=1)])
            s, size = np.minimum(m, dimensions), m * dimensions  # Pillai's trace, as a beta
            top = np.minimum(shares.max(axis=0) / s, 1.0)
            chance = looks * special.betainc(
                np.maximum(s * freedom - size, 1) / 2, size / 2, 1 - top
            )
            found += zip(chance, -top, terms[open_[shares.argmax(axis=0)]])
        chance, _, term = min(found)
        return float(chance) * len(allowed) * min(len(looks), len(left)), int(term)

    def _others(self, terms: list[int]) -> np.ndarray:
        allowed = np.ones(len(self.layout.widths), bool)
        allowed[terms] = False
        return allowed

    def strong(self, start: list[int]) -> list[int]:
        """Add terms while they are strong, then drop those that the later ones made needless."""
        terms, kept = list(start), len(start)
        while len(terms) < min(kept + _PATIENCE, _MAX_STRONG):
            chance, term = self.best(terms, self._others(terms))
            if term < 0:
                break
            terms.append(term)
            if chance < _ENTRY * _LAPSE ** (len(terms) - kept - 1):
                kept = len(terms)
        terms = terms[:kept]
        for term in list(terms):
            rest = [each for each in terms if each != term]
            if self.best(rest, ~self._others([term]))[0] >= _ENTRY:
                terms = rest
        return terms

    def without(self, term: int, strong: list[int]) -> list[int]:
        """The strong terms, had this one not been measured: its rivals may then come in."""
        terms = others = [each for each in strong if each != term]
        for _ in range(_RIVALS):
            chance, rival = self.best(terms, self._others([term, *terms]))
            if chance >= _ENTRY:
                break
            terms = [*terms, rival]
        # Rivals that were picked to mimic the term bias its estimate, so beaten ones are let go.
        beaten = terms != others and self.best(terms, ~self._others([term]))[0] < _ENTRY
        return others if beaten else terms
