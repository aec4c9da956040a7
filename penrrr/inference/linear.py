"""A fitted model as the regressions in which its terms are tested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from penrrr.core.data import Data, Layout
from penrrr.core.estimate import Estimate
from penrrr.core.moments import MANY_RESPONSES, Moments
from penrrr.errors import InputError
from penrrr.inference import cells
from penrrr.inference.regression import Clusters, Regression
from penrrr.inference.search import MAX_DIRECTIONS, Search, components
from penrrr.inference.wald import Wald
from penrrr.inference.working import Predictors, as_rows, basis, check_size, improve, linearize

_LEAST_WIDE = 20  # rows beyond the covariates, without which no search can tell terms apart
_LEAST_CLUSTERS = 4
_STRONG_CAUTION = 0.3  # the strong terms are few and real, and need little shrinking


def is_wide(source: Data | Moments, fit: Estimate) -> bool:
    """Whether there are too many columns to adjust each term for all the others."""
    p = source.layout.starts[-1]
    n = source.n - (source.U.shape[1] if isinstance(source, Data) else source.c)
    plain = fit.candidate.penalty is None and not fit.candidate.ridge
    if plain or isinstance(source, Moments) or n < _LEAST_WIDE:
        return p >= n
    # Past this, least squares has little power left, and a Newton step from the fit is inaccurate.
    return p > n / 2


def cost(source: Data | Moments, fit: Estimate) -> float:
    """About how many multiplications the tests of all the terms take."""
    p, q, likelihood = len(fit.B), len(fit.A), source.layout.likelihood
    n = source.n if isinstance(source, Data) else p + q
    blocks = 1 if likelihood is None else (q - 1) ** 3 if likelihood.multinomial else q
    return float(n) * (p * (blocks * min(n, p) + min(q, MAX_DIRECTIONS) ** 2) + q * min(n, q))


@dataclass(frozen=True)
class Whitener:
    """Makes a block's rows independent, with one variance."""

    root: np.ndarray  # n × 1, of the weights
    mixer: np.ndarray | None = None  # n × n, which undoes the background's correlations

    def against(self, covariance: np.ndarray) -> "Whitener":
        """Allow for a background that adds this covariance to the linear predictor's rows."""
        values, vectors = np.linalg.eigh(covariance * self.root * self.root.T)
        # The symmetric root keeps each row nearest itself, as the sandwich needs.
        return replace(self, mixer=vectors / np.sqrt(1 + np.maximum(values, 0.0)) @ vectors.T)

    @cached_property
    def errors(self) -> float:
        """The mean variance that errors of variance 1 have afterwards."""
        return 1.0 if self.mixer is None else float(np.sum(self.mixer**2)) / len(self.mixer)

    def mix(self, weighted: np.ndarray) -> np.ndarray:
        return weighted if self.mixer is None else self.mixer @ weighted

    def __call__(self, M: np.ndarray) -> np.ndarray:
        return self.mix(self.root * M)


class Linear:
    """The model, made linear about its fit. Only the `usable` responses are in its blocks."""

    def __init__(self, source: Data | Moments, fit: Estimate, robust: bool) -> None:
        self.data = data = as_rows(source)
        self.wide, self.robust, likelihood = is_wide(source, fit), robust, data.layout.likelihood
        self.usable = (fit.null_deviance > 0) & ~fit.degenerate & ~fit.separated
        self.classes = likelihood is not None and likelihood.multinomial
        self.repeats = a = len(self.usable) - 1 if self.classes else 1  # as `Block` explains
        labels = data.clusters if robust and data.clusters is not None else np.arange(data.n)
        self.clusters, self.n = Clusters(labels.repeat(a)), source.n * a
        self._check(source)
        self.predictors = Predictors.of(data, "infer()")
        self.known = self.normal = np.zeros(self.usable.sum(), bool)
        if likelihood is None:
            self._about(fit, np.zeros((1, len(self.usable))))
            return

        own = [0] if self.classes else self.usable
        self.known, self.normal = cells.known_dispersion(likelihood)[own], ~likelihood.gaussian[own]
        # One Newton step must reach the estimate, so a fit that was shrunk too far is mended first.
        eta, U, X = cells.linear_predictor(data, fit), self.predictors.U, self.predictors.X
        self._about(fit, eta)
        strong = Search(*self.pooled(X, data.layout.starts)).strong([])
        design = np.hstack([U, X[:, data.layout.columns(np.array(strong, int))[0]]])
        if self.wide:  # the rest of a wide fit has fitted noise too
            eta = (Q := basis(design)) @ (Q.T @ eta)
        eta = improve(data, fit, design, eta, _STRONG_CAUTION)
        if not self.wide:
            eta = improve(data, fit, np.hstack([U, X]), eta, 1.0)
        self._about(fit, eta)

    def _check(self, source: Data | Moments) -> None:
        if isinstance(source, Moments) and (self.wide or len(self.usable) > MANY_RESPONSES):
            raise InputError(
                f"With more columns than rows, or over {MANY_RESPONSES} responses, infer() needs "
                "the rows in memory. Call .compute() on the Dask data, and fit that."
            )
        if self.wide and source.n - self.data.U.shape[1] < _LEAST_WIDE:
            raise InputError(
                f"infer() needs more rows than columns, or else at least {_LEAST_WIDE} rows beyond "
                "the covariates. permutation_test() can still test for any association."
            )
        if self.robust and self.clusters.count < _LEAST_CLUSTERS:
            raise InputError(
                f"The sandwich covariance needs at least {_LEAST_CLUSTERS} rows, or groups. Make "
                "so few groups a covariate instead."
            )
        if not (self.usable.all() if self.classes else self.usable.any()):
            raise InputError(
                "infer() cannot test responses or classes that never vary, or that are predicted "
                "perfectly. A ridge or the lasso avoids separation, unless a covariate causes it."
            )
        n, p = (size * self.repeats for size in self.data.X.shape)
        blocks = 1 if self.classes or not source.layout.likelihood else self.usable.sum()
        check_size(n * max(p, blocks * (n if self.wide else p)), "infer()")

    def _about(self, fit: Estimate, eta: np.ndarray) -> None:
        self.eta, self.blocks = eta, linearize(self.data, fit, eta)
        if self.classes:  # the weights go into the columns, by `lift`
            roots = np.ones((self.n, 1))
        else:
            if self.data.layout.likelihood is None:
                self.blocks = [replace(self.blocks[0], Y=self.blocks[0].Y[:, self.usable])]
            else:
                self.blocks = [block for block, keep in zip(self.blocks, self.usable) if keep]
            roots = np.hstack([block.root[:, 0] for block in self.blocks])
        # With weights of mean 1, one variance of the background suits every response.
        self.units = np.sqrt(np.mean(roots**2, axis=0))
        self.roots = roots / self.units
        self.whiteners = [Whitener(root[:, None]) for root in self.roots.T]

    def lift(self, M: np.ndarray) -> np.ndarray:
        """Columns of the data as columns of the regressions, before their whiteners."""
        return self.blocks[0].weigh(M) if self.classes else M

    def pooled(
        self, X: np.ndarray, starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Layout, int, np.ndarray]:
        """What a `Search` takes: the blocks as one regression, with one weight for each row."""
        root = np.sqrt(np.mean(self.roots**2, axis=1, keepdims=True)) + 1e-150
        Y = self.blocks[0].Y
        if len(self.blocks) > 1:
            scores = self.roots * np.hstack([block.residuals for block in self.blocks])
            Y = root * self.eta[:, self.usable] * self.units + scores / root
        Q, X = basis(root * self.lift(self.predictors.U)), root * self.lift(X)
        X -= Q @ (Q.T @ X)
        Y, freedom = Y - Q @ (Q.T @ Y), self.n - Q.shape[1]
        return X, Y, Layout(starts * self.repeats, False), freedom, components(Y, freedom)

    def wald(self, X: np.ndarray, whiteners: Sequence[Whitener] | None = None) -> Wald:
        """Each block's regression on the covariates and on X, which is lifted already."""
        design, regressions = np.hstack([self.lift(self.predictors.U), X]), []
        whiteners = whiteners or self.whiteners
        for whiten, block in zip(whiteners, self.blocks):
            n = self.n - int(np.sum(whiten.root == 0))  # missing cells
            regressions.append(Regression(whiten(design), whiten.mix(block.Y), self.clusters, n))
        known = self.known * np.array([each.errors for each in whiteners])
        return Wald(regressions, self.robust, known, self.normal)
