"""Resampling tests of any association, of successive components, and of each term."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.scaling import ROUNDING
from penrrr.errors import InputError, check_choice
from penrrr.inference import cells
from penrrr.inference.clusters import Clusters
from penrrr.inference.rearranging import Scheme, Shuffle, schemes
from penrrr.inference.regression import Regression, dot, root_inflation
from penrrr.inference.study import Inference, Names, Study
from penrrr.inference.working import Predictors, basis, linearize, null_fit
from penrrr.text import listing

_HOPELESS = 0.5  # past a component with this p-value, the later ones are not tested
_TIE = 1e-9
_LEAST_THRESHOLD = 0.1  # of a robust loss, in robust SDs; below it no null model can be reached


@dataclass(frozen=True, repr=False)
class PermutationTest(Inference):
    """Tests that Y is unrelated to X, given the covariates and earlier components or other terms.

    Attributes
    ----------
    table : DataFrame
        For each component, or term: the `statistic` and its `pvalue`. The components' p-values
        never fall down the table; a term's statistic is its F, beside its `df`.
    pvalue : float
        The p-value for any association at all.
    pairs : DataFrame
        For each column and response: their `correlation` given the covariates alone, and its
        `pvalue`, adjusted for the family-wise error over all pairs.
    """

    pvalue: float
    pairs: pd.DataFrame
    scheme: str
    title = "Permutation Test"

    @property
    def pvalues(self) -> pd.Series:
        """For each component's adding to the earlier ones, or each term's to the rest."""
        return self.table["pvalue"].copy()

    @property
    def summary_columns(self) -> pd.DataFrame:
        return self.pvalues.to_frame("Perm. p") if "df" in self.table else pd.DataFrame()

    @property
    def note(self) -> str:
        later = "".join(f", {name} {p:.3g}" for name, p in self.pvalues.iloc[1:8].items())
        rest = ". Each term is tested given all the others" if "df" in self.table else later
        return f"P-values from {self.n} {self.scheme}: any association {self.pvalue:.3g}{rest}."


class _Null:
    """The model with `design` alone, and its Pearson residuals, to be rearranged."""

    def __init__(self, data: Data, fit: Estimate, design: np.ndarray, scheme: Scheme) -> None:
        self.n, self.working = data.n, linearize(data, fit, null_fit(data, fit, design))
        clusters = Clusters(scheme.clusters.repeat(len(self.working.contrasts)))
        Y = self.working.Y
        self.fit = Regression(self.working.weigh(design), Y, clusters, Y.shape[1])
        real = (self.fit.residuals**2).sum(axis=1) > ROUNDING**2 * (Y**2).sum(axis=1)
        self.observed = self.pool = self.fit.residuals * real[:, None]
        if scheme.strata is None:  # the fit shrank each residual by its leverage
            self.pool = self.fit.by_leverage(self.observed, root_inflation)

    def residuals(self, shuffle: Shuffle | None) -> np.ndarray:
        """As observed, or as the null model would leave them once rearranged."""
        if shuffle is None:
            return self.observed
        moved = shuffle(self.pool.reshape(len(self.pool), self.n, -1))
        return self.fit.residualize(moved.reshape(self.pool.shape))


class _Association:
    """The correlations of X with the null model's scores, away from the `known` directions."""

    def __init__(
        self, data: Data, null: _Null, design: np.ndarray, X: np.ndarray, known: np.ndarray
    ) -> None:
        self.null, self.root = null, np.sqrt(cells.row_weights(data))
        Q, X = basis(self.root * design), self.root * X
        # Not scaled up again: what a score leaves of its main term points at the luckiest others.
        self.X = (X - Q @ (Q.T @ X)) / np.sqrt(data.n)
        norms = np.linalg.norm(self._scores(None), axis=0)
        self.scale = np.divide(1.0, norms, out=np.zeros_like(norms), where=norms > 0)
        shifts = null.working.respond(known)
        self.known = basis(shifts * self.scale[:, None])

    def _scores(self, shuffle: Shuffle | None) -> np.ndarray:
        return self.null.working.scores(self.null.residuals(shuffle)) / self.root

    def correlations(self, shuffle: Shuffle | None) -> np.ndarray:
        scores = self._scores(shuffle) * self.scale
        scores -= scores @ self.known @ self.known.T
        squares = (scores**2).sum(axis=0)
        return self.X.T @ (scores * (squares > ROUNDING) / np.sqrt(squares + 1e-300))

    def statistics(self, shuffle: Shuffle | None) -> np.ndarray:
        """The leading singular value, the strongest column's norm, and the strongest pair."""
        r = self.correlations(shuffle)
        top = np.linalg.eigvalsh(r.T @ r if len(r) > r.shape[1] else r @ r.T)[-1]
        return np.sqrt([max(top, 0.0), (r**2).sum(axis=1).max(), (r**2).max()])


class _Term:
    """The F ratio of what `own` columns add to a null model, pooled over the responses."""

    def __init__(self, null: _Null, own: np.ndarray, scale: np.ndarray) -> None:
        self.null, self.scale = null, scale
        term = null.fit.outside(null.working.weigh(own)[:, None])
        self.z, self.df = term.z, int(term.width.max())
        self.freedom = null.fit.freedom.min() - self.df

    def statistics(self, shuffle: Shuffle | None) -> np.ndarray:
        residuals = self.null.residuals(shuffle)
        explained = (dot(self.z, residuals[:, None]) ** 2).sum(axis=(1, 2))
        left = (residuals**2).sum(axis=1) - explained
        gain = explained @ self.scale
        if gain == 0:
            return np.zeros(1)
        ratio = gain / max(left @ self.scale, ROUNDING * gain)  # an exact fit leaves only rounding
        return np.array([ratio * self.freedom / max(self.df, 1)])


def _resample(
    rng: np.random.Generator, test: _Association | _Term, scheme: Scheme
) -> tuple[np.ndarray, bool]:
    return test.statistics(scheme.draw(rng)), True


def _run(study: Study, test: _Association | _Term, scheme: Scheme) -> tuple[np.ndarray, float]:
    """The statistics, with the observed ones first, and the p-value of the most unusual."""
    values = np.array([test.statistics(None), *study.repeat(_resample, test, scheme)])
    # The observed row is standardized along with the rest, which keeps them exchangeable.
    spread = values.std(axis=0) + 1e-6 * values.mean(axis=0) + 1e-300
    unusual = ((values - values.mean(axis=0)) / spread).max(axis=1)
    return values, float(np.mean(unusual >= unusual[0] - 1e-6))


def _check_strata(data: Data, strata: np.ndarray, scale: np.ndarray, names: Names) -> None:
    """Refuse terms that no permutation moves. `scale` is 0 for what the covariates explain."""
    X, first = data.X.dense(), np.unique(strata, return_index=True)[1]
    within = np.abs(X - X[first[strata]]).max(axis=0) * scale
    starts = data.layout.starts[:-1]
    fixed = (np.maximum.reduceat(scale, starts) > 0) & (np.maximum.reduceat(within, starts) < _TIE)
    if fixed.any():
        terms = listing(names.terms[g] for g in np.flatnonzero(fixed))
        raise InputError(
            "Permuting within the strata cannot test a term that is constant within each of them: "
            f"{terms}. To test it, fit with the strata as groups= and leave strata out. To test "
            "the other terms within the strata, make it, or the strata, a covariate."
        )


def _test(study: Study, by: str, scheme: Scheme, said: str) -> PermutationTest:
    data, fit, names = study.data, study.outcome.fit, study.names
    predictors = Predictors.of(data, "permutation_test()")
    U, X, starts = predictors.U, predictors.X, data.layout.starts
    if scheme.strata is not None:
        _check_strata(data, scheme.strata, predictors.scale, names)
    if by == "term" and X.shape[1] + U.shape[1] >= data.n:
        raise InputError(
            "by='term' tests each term given all the others, which needs more rows than columns. "
            "infer() tests the terms of wider data."
        )
    if not data.layout.is_least_squares:  # a close fit leaves a tiny threshold
        least = np.where(data.layout.likelihood.has_units, _LEAST_THRESHOLD, 0.0)
        fit = replace(fit, theta=np.maximum(fit.theta, least))
    scores = fit.linear_model().scores(data.X, data.U)

    def association(h: int) -> _Association:
        design, known = np.hstack([U, scores[:, :h]]), fit.A[:, :h] * fit.y_scale[:, None]
        return _Association(data, _Null(data, fit, design, scheme), design, X, known)

    values, overall = _run(study, first := association(0), scheme)
    r, largest = first.correlations(None), np.sort(values[1:, 2])
    beaten = len(largest) - np.searchsorted(largest, np.abs(r.ravel()) - _TIE)
    pairs = names.pairs(data.layout).assign(
        correlation=r.ravel(), pvalue=(1 + beaten) / len(values)
    )

    if by == "term":
        rows: list[tuple[float, ...]] = []
        scale = fit.y_scale[: len(first.null.observed)] ** -2.0
        for own, moved in zip(map(slice, starts[:-1], starts[1:]), names.moved_terms(data.layout)):
            null = _Null(data, fit, np.hstack([U, np.delete(X, own, axis=1)]), scheme)
            values, pvalue = _run(study, test := _Term(null, X[:, own], scale), scheme)
            known = test.df and not moved
            rows.append((values[0, 0], test.df, pvalue) if known else (np.nan, test.df, np.nan))
        index, columns = names.term_index, ["statistic", "df", "pvalue"]
    else:
        rows = [(values[0, 0], overall)]
        for h in range(1, fit.A.shape[1]):
            if rows[-1][1] > _HOPELESS:
                rows.append((np.nan, 1.0))
                continue
            values, pvalue = _run(study, association(h), scheme)
            rows.append((values[0, 0], max(pvalue, rows[-1][1])))
        index = pd.Index([f"RR{h + 1}" for h in range(len(rows))], name="component")
        columns = ["statistic", "pvalue"]
    return PermutationTest(pd.DataFrame(rows, index, columns), study.n, overall, pairs, said)


def _more_cautious(one: PermutationTest, other: PermutationTest) -> PermutationTest:
    """The larger of each two p-values."""
    table, pairs = (
        own.assign(pvalue=np.maximum(own["pvalue"], theirs["pvalue"]))
        for own, theirs in ((one.table, other.table), (one.pairs, other.pairs))
    )
    return replace(one, table=table, pairs=pairs, pvalue=max(one.pvalue, other.pvalue))


def permutation_test(study: Study, by: str, strata: np.ndarray | None) -> PermutationTest:
    check_choice(by, "by", ["component", "term"])
    every, said = schemes(study.data, strata)
    return reduce(_more_cautious, (_test(study, by, scheme, said) for scheme in every))
