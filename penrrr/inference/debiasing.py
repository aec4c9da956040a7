"""Estimates that are free of the penalty's bias, with their errors, and each term's test."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penrrr.core.layout import Grouping
from penrrr.inference.adjustment import Adjustment, ConditionalRegression
from penrrr.inference.algebra import SQRT_TINY, blocks, small_matmul, weighted_sums
from penrrr.inference.effects import GenomicControl, TermEffects
from penrrr.inference.score_tests import ScoreTests
from penrrr.inference.sizes import CHUNK_ENTRIES
from penrrr.inference.stepwise import EqualWidthTerms, by_width
from penrrr.inference.wald import Directions, FTest, best_test, f_tail, sidak, term_test

_CACHED_ENTRIES = 500_000  # numbers in each array of the terms that are tested together
_LEAST_CHUNK_TERMS = 64  # tall data gets so many terms a chunk, since each reads the whole design
_MOST_CHUNK_ENTRIES = 20_000_000  # the limit on an array, however tall the data is
_RANKS_ALPHA = 1e-3  # family-wise: the ranks must show a term so clearly for its likelihood ratio

# The shares of alpha that a strong term's two tests get.
_SCORE_SHARE = 0.98
_RATIO_SHARE = 0.02


class CoefficientEstimates(NamedTuple):
    """Estimates with their two standard errors. Each array is columns × responses."""

    estimate: np.ndarray
    model_se: np.ndarray  # the error model's
    model_df: np.ndarray
    se: np.ndarray  # the jackknife's if it is used, and otherwise the error model's
    df: np.ndarray
    retested: np.ndarray  # the p-value where it does not follow from the above; elsewhere NaN

    @property
    def pvalues(self) -> np.ndarray:
        """The larger p-value of the two t tests, unless the coefficient was tested again."""
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no error
            by_model = f_tail((self.estimate / self.model_se) ** 2, 1.0, self.model_df)
            by_jackknife = f_tail((self.estimate / self.se) ** 2, 1.0, self.df)
        return np.where(np.isnan(self.retested), np.maximum(by_model, by_jackknife), self.retested)


class DebiasedFit(NamedTuple):
    """All that `debias` finds. What the data cannot identify is NaN."""

    coefficients: CoefficientEstimates  # p × q, for the standardized columns
    tests: FTest  # of each term


def debias(adjustment: Adjustment) -> DebiasedFit:
    """Estimate every coefficient by one Newton step from the adjustment's fit; test every term."""
    shape = (adjustment.grouping.starts[-1], len(adjustment.model.testable))
    coefficients = CoefficientEstimates(
        *(np.full(shape, np.nan) for _ in CoefficientEstimates._fields)
    )
    return DebiasedFit(coefficients, _Debiasing(adjustment, coefficients).run())


def term_tests(adjustment: Adjustment) -> FTest:
    """The `tests` of `debias` alone."""
    return _Debiasing(adjustment, None).run()


class _Debiasing:
    """Fills in `tests`, and the `coefficients` if it is given any, a few terms at a time."""

    def __init__(self, adjustment: Adjustment, coefficients: CoefficientEstimates | None) -> None:
        self.adjustment = adjustment
        self.model = adjustment.model
        self.all_terms = np.arange(adjustment.grouping.n_groups)
        self.working = self.model.linearized(adjustment.eta)
        self.row_whitener = adjustment.row_whitener(self.working)
        self.control: GenomicControl | None = None
        self.coefficients = coefficients
        self.tests = FTest(*(np.full(len(self.all_terms), np.nan) for _ in FTest._fields))

    def run(self) -> FTest:
        if self.model.is_wide:
            self.test_given_strong_terms()
        else:
            self.test_given_all_terms()
        return self.tests

    def test_given_all_terms(self) -> None:
        """With few columns, one regression on all of them serves every term."""
        adjustment = self.adjustment
        model = self.model
        X = adjustment.X
        regression = ConditionalRegression(model, self.working, X)
        chunks = self._chunks(self.all_terms, adjustment.weighted_grouping)
        for terms, columns in model.steps(chunks):
            given = [adjustment.other_strong_terms(term) for term in terms]
            self._record(terms, regression.own_effects(columns), adjustment.directions(given))
        if model.is_least_squares or model.is_textbook:
            return

        on_ranks = ConditionalRegression(model, adjustment.rank_normalized, X)
        for term in model.steps(adjustment.strong):
            others = adjustment.other_strong_terms(term)
            all_others = np.delete(self.all_terms, term)
            eta_without = model.fit_on(adjustment.columns(others), adjustment.columns(all_others))
            columns = adjustment.weighted_grouping.columns(np.array([term]))[None]
            self._retest(term, columns, adjustment.directions([others]), eta_without, on_ranks)

    def test_given_strong_terms(self) -> None:
        """In wide data, adjust each term for the background and for terms chosen without it."""
        adjustment = self.adjustment
        strong = adjustment.strong
        given = {term: adjustment.other_strong_terms(term) for term in strong}
        # A strong term that no other replaces can be tested in the regression on them all.
        is_apart = np.array([len(given[term]) >= len(strong) for term in strong], bool)
        is_apart |= self.model.retests_strong_terms

        strong_X = adjustment.columns(strong)
        regression = ConditionalRegression(self.model, self.working, strong_X, self.row_whitener)
        strong_terms = np.array(strong, int)
        weak = np.setdiff1d(self.all_terms, strong_terms)
        if self.model.is_large:
            weak = self._test_by_scores(weak, regression)
        self._test_added_terms(weak, regression)

        in_regression = Grouping(adjustment.weighted_grouping.locate(strong_terms).starts)
        for places, columns in self._chunks(np.flatnonzero(~is_apart), in_regression):
            terms = strong_terms[places]
            directions = adjustment.directions([given[term] for term in terms])
            self._record(terms, regression.own_effects(columns), directions)
        del regression, strong_X  # to make room for the next ones
        for term in self.model.steps(strong_terms[is_apart].tolist()):
            self._test_strong_term(term, given[term])

    def _test_by_scores(self, terms: np.ndarray, regression: ConditionalRegression) -> np.ndarray:
        """Record the terms' score tests. The answer is those that must still be tested in full."""
        adjustment = self.adjustment
        is_one_column = adjustment.grouping.widths[terms] == 1
        single = terms[is_one_column]
        if not len(single):
            return terms
        scores = ScoreTests(
            adjustment, self.working, regression, adjustment.grouping.starts[single]
        )
        self.control = scores.control
        self._record_tests(single, scores.tests)
        if self.coefficients is not None:
            estimate, se, df = scores.estimates()
            for whole, part in zip(self.coefficients, (estimate, se, df, se, df, np.nan)):
                whole[self._cells(single)] = part
        return np.union1d(terms[~is_one_column], single[scores.are_promising()])

    def _test_added_terms(self, terms: np.ndarray, regression: ConditionalRegression) -> None:
        """Add each term alone to the regression. Several chunks are read from X at a time."""
        adjustment = self.adjustment
        for of_width, columns in by_width(adjustment.grouping, terms):
            m = columns.shape[1]
            step = self._chunk_terms(m * self.model.n_contrasts)
            read_step = step * max(CHUNK_ENTRIES // (step * m * self.model.data.n), 1)
            for read in self.model.steps(blocks(len(of_width), 1, read_step)):
                X = adjustment.columns(of_width[read])
                for chunk in blocks(len(of_width[read]), 1, step):
                    some = of_width[read][chunk]
                    own_X = X[:, m * chunk.start : m * chunk.stop]
                    directions = adjustment.directions([adjustment.strong] * len(some))
                    self._record(some, regression.added_effects(own_X, len(some)), directions)

    def _test_strong_term(self, term: int, others: list[int]) -> None:
        """Test a strong term of wide data, in a regression of its own with these others."""
        adjustment = self.adjustment
        model = self.model
        directions = adjustment.directions([others])
        X = adjustment.columns([term, *others])
        columns = np.arange(adjustment.weighted_grouping.widths[term])[None]
        regression = ConditionalRegression(model, self.working, X, self.row_whitener)
        self._record(np.array([term]), regression.own_effects(columns), directions)
        del regression  # to make room for the next ones
        if model.retests_strong_terms:
            eta_without = model.fit_on(adjustment.columns(others))
            on_ranks = ConditionalRegression(
                model, adjustment.rank_normalized, X, adjustment.background.row_whitener
            )
            self._retest(term, columns, directions, eta_without, on_ranks)

    def _chunks(self, terms: np.ndarray, grouping: Grouping) -> list[EqualWidthTerms]:
        """Terms of one width that fit in an array together, with their weighted columns."""
        chunks = []
        for of_width, columns in by_width(grouping, terms):
            for some in blocks(len(of_width), 1, self._chunk_terms(m=columns.shape[1])):
                chunks.append(EqualWidthTerms(of_width[some], columns[some]))
        return chunks

    def _chunk_terms(self, m: int) -> int:
        """How many terms of m columns are tested together."""
        model = self.model
        q, d = self.adjustment.background.search.axes.shape
        if m == 1 and model.is_least_squares and model.clusters.are_single_rows:
            # `TermResiduals` then forms no array of q × n for each term.
            least = min(_LEAST_CHUNK_TERMS, _MOST_CHUNK_ENTRIES // max(model.n, q))
            return max(_CACHED_ENTRIES // max(model.n, q, d * d), least, 1)
        entries_per_term = m * max(model.n * q, m * d * d)
        if model.is_large:
            return max(CHUNK_ENTRIES // entries_per_term, 1)
        least = 1
        if self.row_whitener is not None:  # each chunk reads all of it
            least = min(_LEAST_CHUNK_TERMS // 2, CHUNK_ENTRIES // entries_per_term)
        return max(_CACHED_ENTRIES // entries_per_term, least, 1)

    def _cells(self, terms: np.ndarray) -> tuple[np.ndarray, ...]:
        """The index of these terms' coefficients on the testable responses."""
        return np.ix_(self.adjustment.grouping.columns(terms), self.model.testable)

    def _record_tests(self, terms: np.ndarray, tests: FTest) -> None:
        for whole, part in zip(self.tests, tests):
            whole[terms] = part

    def _controlled(self, effects: TermEffects) -> TermEffects:
        return replace(effects, control=self.control)

    def _record(self, terms: np.ndarray, effects: TermEffects, directions: Directions) -> None:
        effects = self._controlled(effects)
        self._record_tests(terms, term_test(effects, directions))
        if self.coefficients is None:
            return
        cells = self._cells(terms)
        for whole, part in zip(self.coefficients, _estimates(effects, self.working.contrasts)):
            whole[cells] = part

    def _retest(
        self,
        term: int,
        columns: np.ndarray,
        directions: Directions,
        eta_without: np.ndarray,
        on_ranks: ConditionalRegression,
    ) -> None:
        """Replace a strong term's Wald tests by score tests, at the fit without it.

        `on_ranks` is the regression of the rank-normalized model, and the term has its 1 × m
        `columns`. A large effect is far from linear at that fit, and its misfit passes for noise.
        So where the ranks leave no doubt of it, the likelihood ratio gets a small share of alpha.

        Each of the three is `term_test` on other responses:

        - score: the working responses and weights of the fit without the term. It has most of
          alpha.
        - ranks: the responses and weights of `on_ranks`. It only decides whether the third is made.
        - ratio: `_ratio_responses`, under the weights of `on_ranks`. It has the rest of alpha.

        The third can only add its own share to the error, and only where the second has rejected.
        """
        contrasts = self.working.contrasts
        working = self.model.linearized(eta_without)
        regression = ConditionalRegression(self.model, working, on_ranks.X, self.row_whitener)
        score_effects = self._controlled(regression.own_effects(columns))
        score_test = term_test(score_effects, directions)
        score_pvalues = _estimates(score_effects, contrasts).pvalues

        rank_effects = self._controlled(on_ranks.own_effects(columns))
        alpha = _RANKS_ALPHA / len(self.all_terms)
        term_is_clear = term_test(rank_effects, directions).pvalue.item() < alpha
        cell_is_clear = _estimates(rank_effects, contrasts).pvalues < alpha

        # Where the ranks leave doubt, the likelihood ratio's p-value counts as 1.
        ratio_test = score_test._replace(pvalue=np.ones(1))
        ratio_pvalues = np.ones_like(score_pvalues)
        if term_is_clear or cell_is_clear.any():
            z = rank_effects.unwhitened_jackknife.z  # the term's columns, net of the others
            Y = self._ratio_responses(on_ranks, z, eta_without)
            ratio_effects = rank_effects.with_responses(Y)
            if term_is_clear:
                ratio_test = term_test(ratio_effects, directions)
            ratio_estimates = _estimates(ratio_effects, contrasts)
            ratio_pvalues = np.where(cell_is_clear, ratio_estimates.pvalues, 1.0)

        terms = np.array([term])
        shares = np.array([[_SCORE_SHARE], [_RATIO_SHARE]])
        self._record_tests(terms, best_test([score_test, ratio_test], shares))
        if self.coefficients is None:
            return
        self.coefficients.retested[self._cells(terms)] = np.minimum(
            sidak(score_pvalues, 1 / _SCORE_SHARE), sidak(ratio_pvalues, 1 / _RATIO_SHARE)
        )

    def _ratio_responses(
        self, on_ranks: ConditionalRegression, z: np.ndarray, eta_without: np.ndarray
    ) -> np.ndarray:
        """Responses, q × n, on which the Wald test of the term z is its likelihood-ratio test.

        A Wald test sees responses only through their effect z·y and their residuals e, as
        (z·y)² / (‖e‖² / df). So take y = effect·z + e, with

            effect² = (deviance without the term) − (deviance with it), signed as the ranks' effect;
            e = the deviance residuals of the fit with the term, less their part along the columns.

        That statistic is then the drop in deviance over the mean deviance, and the sandwich and the
        directions of `term_test` apply to it as they are. z is the term's orthonormal columns net
        of the others. Its weights are those of the model without terms, which no effect can make
        uneven.
        """
        regression = on_ranks.unwhitened.regression
        deviance = self.model.deviance(self.adjustment.eta)
        deviance_without = self.model.deviance(eta_without)
        explained = np.maximum(deviance_without.sum(axis=1) - deviance.sum(axis=1), 0.0)
        effects = _scaled_to_squares(weighted_sums(z, regression.Y[:, None]), explained[:, None])
        fitted = small_matmul(effects[:, :, None], z)[:, 0, 0]

        pearson_residuals = self.working.residuals.reshape(*deviance.shape, -1)  # q × rows × a
        deviance_residuals = _scaled_to_squares(pearson_residuals, deviance)
        Y = regression.residualize(deviance_residuals.reshape(regression.Y.shape)) + fitted
        if on_ranks.row_whitener is None:
            return Y
        return on_ranks.row_whitener.apply(Y)


def _estimates(effects: TermEffects, contrasts: np.ndarray) -> CoefficientEstimates:
    """The coefficients of these terms' columns of X, on the testable responses.

    The a × K `contrasts` turn the a coefficients that a column has in a regression into one for
    each of K classes. Elsewhere a = K = 1.
    """
    a, K = contrasts.shape
    b, n_terms, m = effects.terms.identified.shape
    to_classes = np.kron(np.eye(m // a), contrasts.T)
    estimates, (by_model, by_jackknife) = effects.combinations(to_classes)
    reported = by_model if by_jackknife is None else by_jackknife

    column_is_identified = effects.terms.identified.reshape(b, n_terms, -1, a).all(axis=3)
    has_residuals = effects.model.regression.df_resid[:, None, None] >= 1
    is_known = column_is_identified.repeat(K, axis=2) & has_residuals

    def as_table(values: np.ndarray | float) -> np.ndarray:
        known = np.where(is_known, np.broadcast_to(values, estimates.shape), np.nan)
        return known.transpose(1, 2, 0).reshape(-1, len(estimates) * K)

    return CoefficientEstimates(
        estimate=as_table(estimates),
        model_se=as_table(by_model.value**0.5),
        model_df=as_table(by_model.df),
        se=as_table(reported.value**0.5),
        df=as_table(reported.df),
        retested=as_table(np.nan),
    )


def _scaled_to_squares(vectors: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The vectors along the last axis, each scaled to have this sum of squares."""
    return vectors * np.sqrt(squares / ((vectors**2).sum(axis=-1) + SQRT_TINY))[..., None]
