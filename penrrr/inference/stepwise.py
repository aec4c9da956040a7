"""The stepwise search for the strong terms, and for the directions in Y that they explain.

None of it comes from the user's fit, which may be dense, and which has seen the term under test.
A term is judged by its E-value: the number of terms as good that chance alone would give.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.core.layout import Grouping
from penrrr.core.scaling import ROUNDING, orthonormalizer
from penrrr.inference.algebra import TINY, inverse_column_norms, symmetric_power
from penrrr.inference.screening import FEW_RESPONSES, AddedTerms, SearchScreen

#: The most principal components of Y in which the joint tests are made.
MAX_DIRECTIONS = 20
#: The most strong terms, unless a search is told otherwise. Any more are left to the background.
MAX_STRONG = 40

_ROWS_PER_DIRECTION = 4  # with fewer, the directions' covariance is too noisy to whiten by
_LEAST_COMPONENT = 1e-10  # of the first component's variance; any less is rounding error
_SPARE_ROWS = 8  # of the rest, strong terms may take half; more of them would fit chance
_STRONG_EVALUE = 1.0  # a term is strong if its E-value is less
_LOOK_AHEAD = 8  # steps past the last strong term, since several can hide one another
_LOOK_AHEAD_DISCOUNT = 0.3  # each such step is another try, so it multiplies the E-value needed
_MAX_SUBSTITUTES = 2  # terms that may take the place of the one under test
_LEADING_COUNTS = (1, 2, 4)  # a term is tried on so many of the residuals' components, and on all
_CANCELLATION = 1e3  # a difference of cross-products has so many times their rounding error
_NO_TERM = -1


class EqualWidthTerms(NamedTuple):
    """Some terms of m columns each."""

    terms: np.ndarray
    columns: np.ndarray  # terms × m


def by_width(grouping: Grouping, terms: np.ndarray) -> list[EqualWidthTerms]:
    """Sort terms by their number of columns, so that those of one width can share an array."""
    widths = grouping.widths[terms]
    batches = []
    for m in np.unique(widths):
        of_width = terms[widths == m]
        batches.append(EqualWidthTerms(of_width, grouping.starts[of_width, None] + np.arange(m)))
    return batches


def leading_axes(Y: np.ndarray, df: int) -> np.ndarray:
    """q × d: the directions that give the leading principal components of the standardized Y."""
    scale = inverse_column_norms(Y)
    Y = Y * scale
    is_tall = len(Y) >= Y.shape[1]
    values, vectors = np.linalg.eigh(Y.T @ Y if is_tall else Y @ Y.T)
    rank = np.sum(values > _LEAST_COMPONENT * values[-1])
    d = min(MAX_DIRECTIONS, max(df // _ROWS_PER_DIRECTION, 1), rank)
    values = values[::-1][:d]
    vectors = vectors[:, ::-1][:, :d]
    if not is_tall:
        vectors = Y.T @ vectors / np.sqrt(values)
    return scale[:, None] * vectors


class CanonicalDirections(NamedTuple):
    """The directions in Y, from the one that some terms explain best to the worst."""

    on_axes: np.ndarray  # d × d: each column is a direction, as a combination of the axes
    n_explained: int  # how many of them the terms explain beyond chance
    residual_products: np.ndarray  # d × d: the cross-products of the residuals along the axes


class _GivenTerms(NamedTuple):
    """The regression of Y on the k columns of some terms."""

    terms: list[int]
    products: np.ndarray  # k × p: their rows of XᵀX
    T: np.ndarray  # k × rank: makes their columns orthonormal
    effects: np.ndarray  # rank × d: the coefficients of Y's axes on the orthonormal columns


class _JointTests(NamedTuple):
    """The tests of a term that might enter, on several sets of directions."""

    directions: np.ndarray  # d × any, on the axes; along each, the residuals' sum of squares is 1
    sets: np.ndarray  # directions × sets: 1 where the direction belongs to the set


class _EachResponse(NamedTuple):
    """The regression of each response on the given terms."""

    effects: np.ndarray  # rank × q
    residual_squares: np.ndarray


class _Entry(NamedTuple):
    """The best term by one test. As tuples, the better of two is the less."""

    pvalue: float
    minus_explained: float  # decides between p-values that have rounded to 0
    term: int


class StepwiseSearch:
    """Stepwise regression of Y (n × q) on the terms of X (n × p), both net of the covariates.

    `df` is the degrees of freedom that the covariates leave, and `axes` is from `leading_axes`.
    If X has only the best of some terms, `n_terms` is the number of them all.
    """

    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        grouping: Grouping,
        df: int,
        axes: np.ndarray,
        n_terms: int | None = None,
    ) -> None:
        self.grouping = grouping
        self._n_terms = n_terms or grouping.n_groups
        self.axes = axes
        self._X = X
        self._df = df
        self._Y = Y
        self._y_squares = np.einsum("nq,nq->q", Y, Y)
        self._has_few_responses = Y.shape[1] <= FEW_RESPONSES
        on_axes = Y @ axes
        self._axis_products = on_axes.T @ on_axes
        self._X_axes = X.T @ on_axes
        self._batches = by_width(grouping, np.arange(grouping.n_groups))
        self._grams = [_term_grams(X, batch.columns) for batch in self._batches]
        self._products_of_term: dict[int, np.ndarray] = {}
        self._y_products_of_term: dict[int, np.ndarray] = {}

    def strong_terms(self, start: list[int], most: int = MAX_STRONG) -> list[int]:
        """Add terms while they are strong, then drop those that the later ones made needless."""
        terms = list(start)
        n_strong = len(start)
        while len(terms) < min(n_strong + _LOOK_AHEAD, most):
            evalue, term = self._best_term(terms, self._all_but(terms))
            if term == _NO_TERM:
                break
            steps_ahead = len(terms) - n_strong
            terms.append(term)
            if evalue < _STRONG_EVALUE * _LOOK_AHEAD_DISCOUNT**steps_ahead:
                n_strong = len(terms)

        strong = terms[:n_strong]
        for term in terms[:n_strong]:
            others = [other for other in strong if other != term]
            if not self._is_strong(term, others):
                strong = others
        return strong

    def strong_without(self, term: int, strong: list[int]) -> list[int]:
        """The strong terms, had this one not been measured. Others may then take its place."""
        others = [other for other in strong if other != term]
        substitutes: list[int] = []
        for _ in range(_MAX_SUBSTITUTES):
            given = others + substitutes
            evalue, substitute = self._best_term(given, self._all_but([term, *given]))
            if evalue >= _STRONG_EVALUE:
                break
            substitutes.append(substitute)
        # Terms that were picked to mimic this one bias its estimate. So they are let go if it is
        # still strong beside them.
        if substitutes and self._is_strong(term, others + substitutes):
            return others
        return others + substitutes

    def directions(self, terms: list[int]) -> CanonicalDirections:
        """The directions in Y, led by those that these terms explain."""
        return self._canonical_directions(self._regress_on(terms).effects)

    def _regress_on(self, terms: list[int]) -> _GivenTerms:
        blocks = [self._X[:0]]
        for term in terms:
            if term not in self._products_of_term:
                self._products_of_term[term] = self._X[:, self.grouping.span(term)].T @ self._X
            blocks.append(self._products_of_term[term])
        products = np.concatenate(blocks)
        columns = self.grouping.columns(np.array(terms, int))
        T = orthonormalizer(products[:, columns])
        return _GivenTerms(terms, products, T, T.T @ self._X_axes[columns])

    def _regress_each_response(self, given: _GivenTerms) -> _EachResponse:
        blocks = [self._Y[:0]]
        for term in given.terms:
            if term not in self._y_products_of_term:
                self._y_products_of_term[term] = self._X[:, self.grouping.span(term)].T @ self._Y
            blocks.append(self._y_products_of_term[term])
        effects = given.T.T @ np.concatenate(blocks)
        unexplained = self._y_squares - np.einsum("kq,kq->q", effects, effects)
        return _EachResponse(effects, np.maximum(unexplained, ROUNDING * self._y_squares) + TINY)

    @cached_property
    def _XY(self) -> np.ndarray:
        return self._X.T @ self._Y

    @cached_property
    def _screen(self) -> SearchScreen:
        return SearchScreen(self._X, self._Y)

    @cached_property
    def _axis_whitener(self) -> np.ndarray:
        return orthonormalizer(self._axis_products)

    def _canonical_directions(self, effects: np.ndarray) -> CanonicalDirections:
        """The canonical correlation analysis of Y's axes with columns that have these effects."""
        fitted_products = effects.T @ effects
        whitener = self._axis_whitener
        squared_correlations, vectors = np.linalg.eigh(whitener.T @ fitted_products @ whitener)
        n_explained = 0
        if len(effects):
            edge = _wachter_edge(len(effects) / self._df, len(squared_correlations) / self._df)
            n_explained = max(int(np.sum(squared_correlations > edge)), 1)
        residual_products = self._axis_products - fitted_products
        return CanonicalDirections(whitener @ vectors[:, ::-1], n_explained, residual_products)

    def _all_but(self, terms: list[int]) -> np.ndarray:
        """A mask of all the terms except these."""
        mask = np.ones(self.grouping.n_groups, bool)
        mask[terms] = False
        return mask

    def _is_strong(self, term: int, given: list[int]) -> bool:
        """Whether one term adds more than chance would to the `given` ones."""
        evalue, _ = self._best_term(given, ~self._all_but([term]), enough=_STRONG_EVALUE)
        return evalue < _STRONG_EVALUE

    def _best_term(
        self, given_terms: list[int], allowed: np.ndarray, enough: float = 0.0
    ) -> tuple[float, int]:
        """The E-value and the number of the allowed term that adds most to the given ones.

        If the joint tests give an E-value below `enough`, no single response is tried.
        """
        given = self._regress_on(given_terms)
        tests = self._joint_tests(given.effects)
        df = self._df - len(given.effects)
        q = len(self._y_squares)
        to_evalue = self._n_terms * min(tests.sets.shape[1] + 1, q)
        batches = self._added_terms(given, allowed)

        entries = [_Entry(np.inf, 0.0, _NO_TERM)]
        for terms, added in batches:
            effects = added.effects(self._X_axes[added.columns], given.effects)
            traces = (np.tensordot(effects, tests.directions, 1) ** 2).sum(axis=1) @ tests.sets
            entries += _best_entries(terms, added, traces, tests.sets.sum(axis=0), df, 1)
        if min(entries).pvalue * to_evalue >= enough:
            each = self._regress_each_response(given)
            for terms, added in batches:
                traces = self._on_best_response(added, each)[:, None]
                entries += _best_entries(terms, added, traces, np.ones(1), df, q)
        best = min(entries)
        return float(best.pvalue) * to_evalue, int(best.term)

    def _on_best_response(self, added: AddedTerms, each: _EachResponse) -> np.ndarray:
        """Each term's greatest share of a response's residuals; or less, unless it is the best."""
        responses: np.ndarray | slice = slice(None)
        if self._has_few_responses:
            products = self._XY[added.columns]
        else:
            if len(added.columns) > 1:
                responses = self._screen.contenders(added, *each)
            products = np.tensordot(self._X.T[added.columns], self._Y[:, responses], 1)
        effects = added.effects(products, each.effects[:, responses])
        return ((effects**2).sum(axis=1) / each.residual_squares[responses]).max(axis=1)

    def _joint_tests(self, effects: np.ndarray) -> _JointTests:
        """The tests for a further term, given terms that have these effects."""
        on_axes, n_explained, residual_products = self._canonical_directions(effects)

        # Strong terms that are still missing show in the residuals' leading components.
        values, vectors = np.linalg.eigh(residual_products)
        values = np.maximum(values, ROUNDING * self._axis_products.trace())
        components = (vectors / np.sqrt(values))[:, ::-1]
        d = len(values)

        # A missing term may also share the directions that the given terms explain.
        explained = on_axes[:, :n_explained]
        gram = explained.T @ residual_products @ explained
        shared = explained @ orthonormalizer(gram, np.ones(n_explained))

        directions = np.hstack([components, shared])
        position = np.arange(directions.shape[1])
        counts = sorted({min(count, d) for count in (*_LEADING_COUNTS, d)})
        sets = [position < count for count in counts]
        if shared.shape[1]:
            sets.append(position >= d)
        return _JointTests(directions, np.column_stack(sets).astype(float))

    def _added_terms(
        self, given: _GivenTerms, allowed: np.ndarray
    ) -> list[tuple[np.ndarray, AddedTerms]]:
        """For each width, the allowed terms that there is room for beside the given ones."""
        room = max((self._df - _SPARE_ROWS) / 2, 1) - len(given.products)
        found = []
        for batch, all_grams in zip(self._batches, self._grams):
            kept = np.flatnonzero(allowed[batch.terms])
            if not len(kept) or batch.columns.shape[1] > room:
                continue
            columns = batch.columns[kept]
            grams = all_grams[kept]
            on_given = (given.products.T[columns.ravel()] @ given.T).reshape(*columns.shape, -1)
            net_grams = grams - np.einsum("tas,tbs->tab", on_given, on_given)
            whitener = symmetric_power(net_grams, -0.5, _CANCELLATION * np.einsum("taa->t", grams))
            found.append((batch.terms[kept], AddedTerms(columns, on_given, whitener)))
        return found


def _best_entries(
    terms: np.ndarray,
    added: AddedTerms,
    traces: np.ndarray,
    dimensions: np.ndarray,
    df: int,
    multiplicity: int,
) -> list[_Entry]:
    """For each test, the best of these terms, by their Pillai's `traces`, terms × tests.

    A test is on so many `dimensions` of Y, and its trace is referred to a beta distribution. The
    `multiplicity` is Bonferroni's allowance for taking each term's best response.
    """
    m = added.columns.shape[1]
    greatest_trace = np.minimum(m, dimensions)
    explained = np.minimum(traces.max(axis=0) / greatest_trace, 1.0)
    df_hypothesis = m * dimensions
    df_error = np.maximum(greatest_trace * df - df_hypothesis, 1)
    pvalues = multiplicity * special.betainc(df_error / 2, df_hypothesis / 2, 1 - explained)
    best_terms = terms[traces.argmax(axis=0)]
    return [_Entry(*fields) for fields in zip(pvalues, -explained, best_terms)]


def _term_grams(X: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """terms × m × m: the cross-products within each of the terms that have these columns."""
    if columns.size < X.shape[1]:
        X = X[:, columns.ravel()]
    by_term = X.reshape(len(X), *columns.shape)
    return np.einsum("nta,ntb->tab", by_term, by_term)


def _wachter_edge(a: float, b: float) -> float:
    """The largest squared canonical correlation of noise, for a and b variables per row."""
    return (np.sqrt(a * max(1 - b, 0)) + np.sqrt(b * max(1 - a, 0))) ** 2
