"""Estimates that are free of the penalty's bias, with their errors, and each term's test."""

from dataclasses import dataclass

import numpy as np

from penrrr.inference.adjustment import Adjustment, Given
from penrrr.inference.evidence import Evidence
from penrrr.inference.regression import dot, rotate, times
from penrrr.inference.search import by_width
from penrrr.inference.wald import Directions, best, f_tail, sidak, term_test

_CHUNK = 500_000  # numbers in each array of the terms that are tested together
_LEAST_TERMS = 64  # in a chunk of tall data, since each chunk reads the whole design
_LARGEST_CHUNK = 20_000_000
_BEYOND_DOUBT = 1e-3  # the chance that the ranks would show any term as clearly
#: How a strong term's score test and its likelihood-ratio test share the level.
_SHARES = np.array([[0.98], [0.02]])


@dataclass(frozen=True)
class Coefficients:
    """Each array is p × q."""

    estimate: np.ndarray
    model_se: np.ndarray
    model_df: np.ndarray
    se: np.ndarray  # the jackknife's, if it is used
    df: np.ndarray
    retested: np.ndarray  # the p-value where it does not follow from the above; elsewhere NaN

    @property
    def pvalues(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no error
            by_model = f_tail((self.estimate / self.model_se) ** 2, 1.0, self.model_df)
            by_jackknife = f_tail((self.estimate / self.se) ** 2, 1.0, self.df)
        return np.where(np.isnan(self.retested), np.maximum(by_model, by_jackknife), self.retested)


class Correction:
    """Tests every term.

    Attributes
    ----------
    pairs : the fields of `Coefficients` × p × q, for the standardized columns.
    tests : terms × 3, the statistic, df and p-value of each term.
    """

    def __init__(self, adjustment: Adjustment) -> None:
        self.adjustment, self.model = adjustment, adjustment.model
        self.layout = adjustment.search.layout  # of the weighted columns
        self.terms = np.arange(len(self.layout.widths))
        self.pairs = np.full((6, adjustment.X.shape[1], len(self.model.usable)), np.nan)
        self.tests = np.full((len(self.terms), 3), np.nan)
        self.working = self.model.about(adjustment.eta)
        self.mixer = adjustment.mixer(self.working)
        if self.model.wide:
            self._given_the_strong()
        else:
            self._given_all()

    def _given_all(self) -> None:
        """One regression serves every term."""
        adjustment, model = self.adjustment, self.model
        given = Given(model, self.working, adjustment.X)
        for terms, columns in self._chunks(self.terms):
            directions = adjustment.directions([adjustment.others(term) for term in terms])
            self._record(terms, given.inside(columns), directions)
        if model.squares or model.textbook:
            return
        ranked = Given(model, adjustment.ranked, adjustment.X)
        for term in adjustment.strong:
            others, rest = adjustment.others(term), np.delete(self.terms, term)
            without = model.fit_on(adjustment.columns(others), adjustment.columns(rest))
            self._retest(term, others, without, ranked, self.layout.columns(np.array([term])))

    def _given_the_strong(self) -> None:
        """Each term is adjusted for the background, and for terms that were chosen without it."""
        adjustment, model, strong = self.adjustment, self.model, self.adjustment.strong
        for term in strong:
            others = adjustment.others(term)
            X, own = adjustment.columns([term, *others]), np.arange(self.layout.widths[term])
            evidence = Given(model, self.working, X, self.mixer).inside(own[None])
            self._record(np.array([term]), evidence, adjustment.directions([others]))
            if not model.squares:
                without = model.fit_on(adjustment.columns(others))
                ranked = Given(model, adjustment.ranked, X, adjustment.background.mixer)
                self._retest(term, others, without, ranked, own)
        given = Given(model, self.working, adjustment.columns(strong), self.mixer)
        for terms, _ in self._chunks(np.setdiff1d(self.terms, strong)):
            evidence = given.outside(adjustment.columns(terms), len(terms))
            self._record(terms, evidence, adjustment.directions([strong] * len(terms)))

    def _chunks(self, terms: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Terms of one width that fit in an array together, each with its weighted columns."""
        model, chunks = self.model, list[tuple[np.ndarray, np.ndarray]]()
        q, d = self.adjustment.search.axes.shape
        for some, columns in by_width(self.layout, terms):
            m = columns.shape[1]
            if m == 1 and model.squares and model.clusters.single:  # see `Residuals`
                least = min(_LEAST_TERMS, _LARGEST_CHUNK // max(model.n, q))
                step = max(_CHUNK // max(model.n, q, d * d), least, 1)
            else:
                step = max(_CHUNK // (m * max(model.n * q, m * d * d)), 1)
            cuts = range(step, len(some), step)
            chunks += zip(np.split(some, cuts), np.split(columns, cuts))
        return chunks

    def _record(self, terms: np.ndarray, evidence: Evidence, directions: Directions) -> None:
        self.tests[terms] = np.transpose(term_test(evidence, directions))
        rows = self.adjustment.layout.columns(terms)
        self.pairs[np.ix_(np.arange(6), rows, self.model.usable)] = self._coefficients(evidence)

    def _coefficients(self, evidence: Evidence) -> np.ndarray:
        """The part of `pairs` for these terms and the usable responses."""
        contrasts, identified = self.working.contrasts, evidence.terms.identified
        (a, K), (b, terms, m) = contrasts.shape, identified.shape
        estimates, variances = evidence.combinations(np.kron(np.eye(m // a), contrasts.T))
        model, last = variances[0], variances[-1]
        fields = [estimates, model.value**0.5, model.freedom, last.value**0.5, last.freedom, np.nan]
        known = identified.reshape(b, terms, -1, a).all(axis=3).repeat(K, axis=2)
        known &= evidence.setting.fit.freedom[:, None, None] >= 1
        found = np.where(known, np.broadcast_arrays(*fields), np.nan)
        return found.transpose(0, 2, 3, 1).reshape(6, -1, len(estimates) * K)

    def _retest(
        self, term: int, others: list[int], without: np.ndarray, ranked: Given, own: np.ndarray
    ) -> None:
        """Test a strong term, the `own` columns of `ranked`, by its score at the fit `without` it.

        A large effect is far from linear there, and its misfit passes for noise. So where the ranks
        leave no doubt of it, the likelihood ratio gets a small share of the level.
        """
        adjustment, model = self.adjustment, self.model
        directions = adjustment.directions([others])
        score = Given(model, model.about(without), ranked.X, self.mixer).inside(own[None])
        ranks = ranked.inside(own[None])
        ratio = ranks.of(self._by_ratio(ranked, ranks.jackknives[-1].z, without))

        doubt = _BEYOND_DOUBT / len(self.terms)
        by_score, by_ratio, by_ranks = (term_test(e, directions) for e in (score, ratio, ranks))
        by_ratio.pvalue[~(by_ranks.pvalue < doubt)] = 1.0
        self.tests[term] = np.ravel(best([by_score, by_ratio], _SHARES))

        scores, ratios, rank_tests = (
            Coefficients(*self._coefficients(each)).pvalues for each in (score, ratio, ranks)
        )
        ratios[~(rank_tests < doubt)] = 1.0
        found = sidak(np.array([scores, ratios]), 1 / _SHARES[..., None]).min(axis=0)
        rows = adjustment.layout.columns(np.array([term]))
        self.pairs[5][np.ix_(rows, model.usable)] = found

    def _by_ratio(self, ranked: Given, z: np.ndarray, without: np.ndarray) -> np.ndarray:
        """Responses with the full fit's deviance residuals, and the term's deviance as its effect.

        The weights are those of the model without terms, which no effect can make uneven.
        """
        fit, deviance = ranked.settings[-1].fit, self.model.deviance(self.adjustment.eta)
        gain = np.maximum(self.model.deviance(without).sum(axis=1) - deviance.sum(axis=1), 0.0)
        effects = _with_squares(dot(z, fit.Y[:, None]), gain[:, None])
        pearson = self.working.residuals.reshape(*deviance.shape, -1)
        residuals = fit.residualize(_with_squares(pearson, deviance).reshape(fit.Y.shape))
        Y = residuals + rotate(effects[:, :, None], z)[:, 0, 0]
        return Y if ranked.mixer is None else times(Y, ranked.mixer)


def _with_squares(vectors: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The vectors along the last axis, stretched to have these sums of squares."""
    return vectors * np.sqrt(squares / ((vectors**2).sum(axis=-1) + 1e-150))[..., None]
