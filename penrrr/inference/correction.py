"""Estimates that are free of the penalty's bias, with their errors, and each term's test."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from penrrr.core.data import Layout
from penrrr.inference.jackknife import Jackknife
from penrrr.inference.linear import Linear
from penrrr.inference.regression import Adjusted, times
from penrrr.inference.search import by_width
from penrrr.inference.wald import Directions, Evidence, Setting, Test, best, divide, f_tail, sidak
from penrrr.inference.working import Working

_CHUNK = 500_000  # numbers in each array of the terms that are tested together
_LEAST_TERMS = 32  # in a chunk, if they share their residuals: each chunk reads the whole design
_LARGE_EFFECTS = 0.02  # the share of the level that goes to the test for them
import os
L=float(os.environ.get("L",5));M=float(os.environ.get("M",0))
FIELDS = "estimate", "model se", "model df", "se", "df", "pvalue"


class _Regression:
    """The model about one fit, on the covariates and some columns X."""

    def __init__(
        self,
        model: Linear,
        working: Working,
        X: np.ndarray,
        axes: np.ndarray,
        mixer: np.ndarray | None = None,
    ) -> None:
        self.working, self.mixer = working, mixer
        self.first = model.predictors.U.shape[1] * model.repeats
        self.settings = [model.setting(working, X, axes, mixer)]
        if mixer is not None and model.robust:
            # Mixing spreads a row over many. How few decide a term shows only before it.
            self.settings.append(model.setting(working, X, axes))

    def inside(self, columns: np.ndarray) -> Evidence:
        """For the terms with these columns of the weighted X."""
        return self._evidence([each.fit.inside(self.first + columns) for each in self.settings])

    def outside(self, X: np.ndarray, terms: int) -> Evidence:
        """For so many terms of one width, each added alone."""
        weighted = self.working.weigh(X)
        weighted = weighted.reshape(len(weighted), terms, -1, weighted.shape[2])
        forms = [weighted] if self.mixer is None else [times(weighted, self.mixer), weighted]
        return self._evidence([each.fit.outside(X) for each, X in zip(self.settings, forms)])

    def _evidence(self, terms: list[Adjusted]) -> Evidence:
        pairs = zip(self.settings, terms)
        jackknives = tuple(Jackknife.of(each.fit, own, each.errors) for each, own in pairs)
        return Evidence(self.settings[0], terms[0], jackknives[0], jackknives)


class Correction:
    """Tests the terms of X, whose columns span the model's standardized predictors.

    Attributes
    ----------
    pairs : FIELDS × p × q, for each coefficient. Its p-value is NaN where the others give it.
    tests : terms × 3, the statistic, df and p-value of each term.
    """

    def __init__(self, model: Linear, X: np.ndarray, layout: Layout) -> None:
        self.model, self.X, self.layout = model, X, layout
        self.pairs = np.full((len(FIELDS), X.shape[1], len(model.usable)), np.nan)
        self.tests = np.full((len(layout.widths), 3), np.nan)
        self.background = model.search(X, layout)
        self.search, self.strong = self.background.search, self.background.strong
        self.axes = self.search.axes.T
        self.strong = self._confirmed(self.strong)
        self.working = model.about(model.fit_on(self._of(self.strong), X))
        if model.wide:
            self._given_the_strong()
        else:
            self._given_all()

    def _of(self, terms: list[int] | np.ndarray) -> np.ndarray:
        return self.X[:, self.layout.columns(np.array(terms, int))[0]]

    def _given_all(self) -> None:
        """One regression serves every term."""
        full = _Regression(self.model, self.working, self.X, self.axes)
        for terms, columns in self._chunks(np.arange(len(self.tests))):
            others = [self._other_strong(term) for term in terms.tolist()]
            self._record(terms, full.inside(columns), self._directions(others))
        if self.model.squares or self.model.textbook:
            return
        ranks = _Regression(self.model, self._ranked, self.X, self.axes)
        for term in self.strong:
            others, own = self._other_strong(term), self.search.layout.columns(np.array([term]))[0]
            rest = self._of(np.delete(np.arange(len(self.tests)), term))
            without = self.model.about(self.model.fit_on(self._of(others), rest))
            null = _Regression(self.model, without, self.X, self.axes)
            self._retest(term, others, *(each.inside(own[None]) for each in (null, full, ranks)))

    def _given_the_strong(self) -> None:
        """Each term is adjusted for the background, and for terms that were chosen without it."""
        model, mixer = self.model, self._mixer(self.working)
        for term in self.strong:
            others = self._others(term)
            X, own = self._of([term, *others]), np.arange(self.search.layout.widths[term])[None]
            full = _Regression(model, self.working, X, self.axes, mixer).inside(own)
            self._record(np.array([term]), full, self._directions([others]))
            if not model.squares:
                without = model.about(model.fit_on(self._of(others), X))
                null = _Regression(model, without, X, self.axes, mixer).inside(own)
                ranks = _Regression(model, self._ranked, X, self.axes).inside(own)
                self._retest(term, others, null, full, ranks)
        base = _Regression(model, self.working, self._of(self.strong), self.axes, mixer)
        for terms, _ in self._chunks(np.setdiff1d(np.arange(len(self.tests)), self.strong)):
            directions = self._directions([self.strong] * len(terms))
            self._record(terms, base.outside(self._of(terms), len(terms)), directions)

    @cached_property
    def _ranked(self) -> Working:
        return self.model.ranked()

    def _mixer(self, working: Working) -> np.ndarray | None:
        """b × n × n: undoes the correlations that the background gives the weighted rows."""
        if not self.background.variance:
            return None
        root, n = working.root, self.model.n
        weights = working.mean_weights[:, None]
        covariance = np.einsum("biac,bjdc,ij->biajd", root, root, self.X @ self.X.T)
        values, vectors = np.linalg.eigh(covariance.reshape(-1, n, n))
        # The symmetric root keeps each row nearest itself, as the jackknife needs.
        scale = (1 + self.background.variance * np.maximum(values, 0.0) / weights) ** -0.5
        return vectors * scale[:, None] @ vectors.swapaxes(1, 2)

    @cached_property
    def _pooled(self):
        pooled = self._ranked.pooled()
        return pooled, self._mixer(pooled)

    def _confirmed(self, terms):
        if self.model.squares and not self.model.wide:
            return terms
        while terms:
            fit = _Regression(self.model, self._pooled[0], self._of(terms), self.axes, self._pooled[1])
            layout = Layout(self.search.layout.columns(np.array(terms))[1], False)
            chances = np.empty(len(terms))
            for at, columns in by_width(layout, np.arange(len(terms))):
                others = [terms[:i] + terms[i + 1 :] for i in at]
                chances[at] = fit.inside(columns).test(self._directions(others)).pvalue * len(self.tests)
            if (chances < L).all():
                break
            terms = [term for term, chance in zip(terms, chances) if chance < L]
        return terms

    def _others(self, term):
        return self.search.without(term, self.strong)

    def _other_strong(self, term: int) -> list[int]:
        return [each for each in self.strong if each != term]

    def _directions(self, others: list[list[int]]) -> Directions:
        found = {terms: self.search.directions(list(terms)) for terms in set(map(tuple, others))}
        vectors, shared = zip(*(found[tuple(terms)] for terms in others))
        return Directions(np.array(vectors), np.array(shared))

    def _chunks(self, terms: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Terms of one width that fit in an array together, each with its weighted columns."""
        model, (d, q), chunks = self.model, self.axes.shape, []
        for some, columns in by_width(self.search.layout, terms):
            m = columns.shape[1]
            step = _CHUNK // (m * max(model.n * q, m * d * d))
            if m == 1 and model.squares and model.clusters.single and not model.wide:
                step = max(step, _LEAST_TERMS)
            cuts = range(max(step, 1), len(some), max(step, 1))
            chunks += zip(np.split(some, cuts), np.split(columns, cuts))
        return chunks

    def _record(self, terms: np.ndarray, evidence: Evidence, directions: Directions) -> None:
        self.tests[terms] = np.transpose(evidence.test(directions))
        self.pairs[self._cells(terms, range(5))] = self._coefficients(evidence)

    def _cells(self, terms: np.ndarray, fields: range) -> tuple[np.ndarray, ...]:
        return np.ix_(fields, self.layout.columns(terms)[0], self.model.usable)

    def _coefficients(self, evidence: Evidence) -> np.ndarray:
        """The first five FIELDS × the terms' columns × the usable responses."""
        (a, K), identified = self.working.contrasts.shape, evidence.terms.identified
        weights = np.kron(np.eye(identified.shape[2] // a), self.working.contrasts.T)
        estimates, variances = evidence.combinations(weights)
        model, last = variances[0], variances[-1]
        fields = [estimates, np.sqrt(model.value), model.freedom, np.sqrt(last.value), last.freedom]
        known = identified.reshape(*identified.shape[:2], -1, a).all(axis=3).repeat(K, axis=2)
        known &= evidence.setting.fit.freedom[:, None, None] >= 1
        found = np.where(known, np.broadcast_arrays(*fields), np.nan)
        return found.transpose(0, 2, 3, 1).reshape(5, -1, len(estimates) * K)

    def _retest(
        self, term: int, others: list[int], null: Evidence, full: Evidence, ranks: Evidence
    ) -> None:
        """Test a strong term by its score at the fit without it.

        A large effect is far from linear there, and its misfit passes for noise. So a small share
        of the level goes to the test at the fit with the term, as far as the ranks bear it out.
        """
        directions = self._directions([others])
        full = replace(full, judges=ranks.judges)
        score, wald, rank = (each.test(directions) for each in (null, full, ranks))
        large = rank if rank.pvalue[0] > wald.pvalue[0] else wald
        shares = np.array([[1 - _LARGE_EFFECTS], [_LARGE_EFFECTS]])
        self.tests[term] = np.ravel(best([score, large], shares))
        score, wald, rank = (pvalues(self._coefficients(each)) for each in (null, full, ranks))
        large = sidak(np.maximum(wald, rank), 1 / _LARGE_EFFECTS)
        found = np.fmin(sidak(score, 1 / (1 - _LARGE_EFFECTS)), large)
        self.pairs[self._cells(np.array([term]), range(5, 6))] = found


def pvalues(fields: np.ndarray) -> np.ndarray:
    """Of the coefficients with these first five FIELDS."""
    estimate, model_se, model_df, se, df = fields
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no error
        by_model = f_tail((estimate / model_se) ** 2, 1.0, model_df)
        return np.maximum(by_model, f_tail((estimate / se) ** 2, 1.0, df))
