"""What each term is adjusted for: the strong terms, and in wide data a background of weak ones."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from penrrr.core.layout import Grouping
from penrrr.inference.evidence import Evidence
from penrrr.inference.jackknife import Jackknife
from penrrr.inference.linear import Linear
from penrrr.inference.regression import Adjusted, times
from penrrr.inference.search import by_width
from penrrr.inference.wald import Directions, term_test
from penrrr.inference.working import Working

_CONFIRMED = 2.0  # a term stays strong if the robust test's chance would give so many like it


class Given:
    """The model about one fit, regressed on the covariates and on some columns X."""

    def __init__(
        self, model: Linear, working: Working, X: np.ndarray, mixer: np.ndarray | None = None
    ) -> None:
        self.working, self.X, self.mixer = working, X, mixer
        self.first = model.predictors.U.shape[1] * model.repeats  # of X's columns in the design
        self.settings = [model.setting(working, X)]  # as `Evidence.jackknives` explains
        if mixer is not None:
            # It only counts the clusters that decide a term. What they share is in the background.
            plain = self.settings[0]
            plain = replace(plain, errors=replace(plain.errors, groups=None))
            self.settings = [model.setting(working, X, mixer), plain]

    def inside(self, columns: np.ndarray) -> Evidence:
        """For the terms with these columns of the weighted X, terms × m."""
        return self._evidence([each.fit.inside(self.first + columns) for each in self.settings])

    def outside(self, X: np.ndarray, terms: int) -> Evidence:
        """For so many other terms of one width, each added alone."""
        weighted = self.working.weigh(X)
        weighted = weighted.reshape(len(weighted), terms, -1, weighted.shape[2])
        forms = [weighted] if self.mixer is None else [times(weighted, self.mixer), weighted]
        return self._evidence([each.fit.outside(own) for each, own in zip(self.settings, forms)])

    def _evidence(self, terms: list[Adjusted]) -> Evidence:
        pairs = zip(self.settings, terms)
        jackknives = tuple(Jackknife.of(each.fit, own, each.errors) for each, own in pairs)
        return Evidence(self.settings[0], terms[0], jackknives)


class Adjustment:
    """For the terms of X, whose columns span the model's standardized predictors."""

    def __init__(self, model: Linear, X: np.ndarray, layout: Grouping) -> None:
        self.model, self.X, self.layout = model, X, layout
        self.ranked = model.ranked()
        self.background = model.search(self.ranked.pooled(), X, layout)
        self.search, self.strong = self.background.search, self.background.strong
        if model.wide or not model.squares:  # elsewhere they only supply the directions
            self.strong = self._confirmed(self.strong)
        #: The linear predictor of a fit on all the terms that need one.
        self.eta = model.fit_on(self.columns(self.strong), None if model.wide else X)

    def columns(self, terms: list[int] | np.ndarray) -> np.ndarray:
        return self.X[:, self.layout.columns(np.array(terms, int))]

    def others(self, term: int) -> list[int]:
        """The strong terms that this one is adjusted for."""
        if self.model.wide:
            return self.search.without(term, self.strong)
        return [each for each in self.strong if each != term]

    def directions(self, others: list[list[int]]) -> Directions:
        """For terms that have these other strong terms."""
        found = {terms: self.search.directions(list(terms)) for terms in set(map(tuple, others))}
        vectors, shared = zip(*(found[tuple(terms)] for terms in others))
        return Directions(self.search.axes.T, np.swapaxes(vectors, 1, 2), np.array(shared))

    def mixer(self, working: Working) -> np.ndarray | None:
        """b × n × n: undoes the correlations that the background gives the weighted rows."""
        if self.model.squares or self.background.mixer is None:
            return self.background.mixer
        root, n = working.root, self.model.n
        covariance = np.einsum("biac,bjdc,ij->biajd", root, root, self._row_products)
        values, vectors = np.linalg.eigh(covariance.reshape(-1, n, n))
        # With weights of mean 1, one variance of the background suits every response.
        return self.background.mixing(values / working.mean_weights[:, None], vectors)

    @cached_property
    def _row_products(self) -> np.ndarray:
        return self.X @ self.X.T

    def _confirmed(self, terms: list[int]) -> list[int]:
        """Drop terms until the robust test bears out each, given the rest.

        The search takes all rows for alike. Where a few are far noisier it picks terms that mimic
        those, and adjusting for such terms would make chance look like an effect.
        """
        pooled = self.ranked.pooled()
        while terms:
            given = Given(self.model, pooled, self.columns(terms), self.background.mixer)
            starts = self.search.layout.locate(np.array(terms))[1]
            pvalues = np.empty(len(terms))
            for at, columns in by_width(Grouping(starts), np.arange(len(terms))):
                directions = self.directions([terms[:i] + terms[i + 1 :] for i in at])
                pvalues[at] = term_test(given.inside(columns), directions).pvalue
            borne_out = pvalues * len(self.layout.widths) < _CONFIRMED
            if borne_out.all():
                break
            terms = np.compress(borne_out, terms).tolist()
        return terms
