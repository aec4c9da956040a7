"""A fitted model as the regressions in which its terms are tested."""

import numpy as np
from scipy import special

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.layout import Grouping
from penrrr.core.moments import MANY_RESPONSES, Moments
from penrrr.errors import InputError
from penrrr.inference import cells
from penrrr.inference.background import Background
from penrrr.inference.clusters import Clusters
from penrrr.inference.error_model import ErrorModel
from penrrr.inference.evidence import Setting
from penrrr.inference.regression import Regression, times
from penrrr.inference.search import MAX_DIRECTIONS, Search, components
from penrrr.inference.working import (
    Predictors,
    Working,
    as_rows,
    basis,
    check_size,
    improve,
    linearize,
    null_fit,
    square_root,
)

_FEW_ROWS = 20  # beyond the covariates; with fewer, least squares is used as long as it exists
_LEAST_CLUSTERS = 4
_STRONG_CAUTION = 0.1  # the strong terms are few and real, and need little shrinking
_WEAK_CAUTION = 1.0  # the others are fitted only as far as they exceed noise
_TYPICAL_STRONG = 10


def is_penalized(fit: Estimate) -> bool:
    return fit.candidate.penalty is not None or fit.candidate.ridge > 0


def is_wide(source: Data | Moments, fit: Estimate) -> bool:
    """Whether there are too many columns to adjust each term for all the others."""
    p = source.layout.starts[-1]
    n = source.n - (source.U.shape[1] if isinstance(source, Data) else source.c)
    if not is_penalized(fit) or isinstance(source, Moments) or n < _FEW_ROWS:
        return p >= n
    # Past this, least squares has little power left, and a Newton step from the fit is inaccurate.
    return p > n / 2


def cost(source: Data | Moments, fit: Estimate) -> float:
    """About how many multiplications the tests of all the terms take."""
    p, q, likelihood = len(fit.B), len(fit.A), source.layout.likelihood
    n = source.n if isinstance(source, Data) else p + q
    squares = source.layout.is_least_squares
    blocks = 1 if squares else (q - 1) ** 3 if likelihood.is_multinomial else q
    if not squares and not is_wide(source, fit):
        blocks *= min(p, _TYPICAL_STRONG)  # each strong term has a fit of its own
    return float(n) * (p * (blocks * min(n, p) + min(q, MAX_DIRECTIONS) ** 2) + q * min(n, q))


class Linear:
    """The model, to be made linear about some fit. Only the `usable` responses are tested."""

    def __init__(self, source: Data | Moments, fit: Estimate, robust: bool) -> None:
        self.data = data = as_rows(source)
        self.fit, self.robust, self.wide = fit, robust, is_wide(source, fit)
        likelihood = data.layout.likelihood
        self.squares = data.layout.is_least_squares
        #: Whether to give the textbook's tests, at the maximum of the likelihood.
        self.textbook = not (robust or self.wide or is_penalized(fit))
        self.usable = (fit.null_deviance > 0) & ~fit.degenerate & ~(fit.separated & self.textbook)
        self.classes = likelihood.is_multinomial
        self.repeats = a = len(self.usable) - 1 if self.classes else 1  # as `Working` explains
        self.n = source.n * a
        grouped = robust and data.clusters is not None
        labels = np.asarray(data.clusters) if grouped else np.arange(data.n)
        self.clusters = Clusters(np.repeat(labels, a))
        self._check(source)
        self.predictors = Predictors.of(data, "infer()")

        self._groups = self._weights = None
        if grouped:  # the rows of a group go together within each contrast of the classes
            self._groups = Clusters(self.clusters.index * a + np.arange(self.n) % a)
        if robust and data.weights is not None:
            self._weights = cells.row_weights(data).repeat(a)
        self._known = self._fixed = self._normal = np.zeros(self.usable.sum(), bool)
        if not self.squares:
            own = [0] if self.classes else self.usable
            self._known = cells.known_dispersion(likelihood)[own]
            self._fixed = cells.one_trial(data)[own] if robust else self._known
            self._normal = ~likelihood.is_gaussian[own]
        self.null_eta = null_fit(data, fit, self.predictors.U)

    def _check(self, source: Data | Moments) -> None:
        if isinstance(source, Moments) and (self.wide or len(self.usable) > MANY_RESPONSES):
            raise InputError(
                f"With more columns than rows, or over {MANY_RESPONSES} responses, infer() needs "
                "the rows in memory. Call .compute() on the Dask data, and fit that."
            )
        if self.wide and source.n - self.data.U.shape[1] < _LEAST_CLUSTERS:
            raise InputError(
                f"infer() needs more rows than columns, or else at least {_LEAST_CLUSTERS} rows "
                "beyond the covariates."
            )
        if self.robust and self.clusters.count < _LEAST_CLUSTERS:
            raise InputError(
                f"The sandwich covariance needs at least {_LEAST_CLUSTERS} rows, or groups. Make "
                "so few groups a covariate instead."
            )
        if not (self.usable.all() if self.classes else self.usable.any()):
            raise InputError(
                "infer() cannot test responses or classes that never vary. Those that an "
                "unpenalized fit predicts perfectly need the default cov_type."
            )
        n, p = (size * self.repeats for size in self.data.X.shape)
        blocks = 1 if self.classes or self.squares else self.usable.sum()
        check_size(n * max(p, blocks * (n if self.wide else p)), "infer()")

    def about(self, eta: np.ndarray) -> Working:
        return linearize(self.data, self.fit, eta).take(self.usable)

    def deviance(self, eta: np.ndarray) -> np.ndarray:
        """Of each response of the regressions in each row of the data, q × n."""
        each = cells.deviance(self.data, self.fit, eta).T[self.usable]
        return each.sum(axis=0, keepdims=True) if self.classes else each

    def ranked(self) -> Working:
        """The model without terms, with each response's residuals replaced by their normal scores.

        However large an effect is, it then neither hides in one row nor flattens the weights.
        """
        from scipy.stats import rankdata

        null = self.about(self.null_eta)
        if self.squares or self.classes:
            return null
        root = null.root[..., 0, 0]
        residuals = np.divide(null.residuals, root, out=np.zeros(root.shape), where=root > 0)
        residuals /= np.abs(residuals).max(axis=1, keepdims=True) + 1e-300
        residuals = residuals.round(14)  # rounding error must not break a tie
        ranks = rankdata(np.where(root > 0, residuals, np.inf), axis=1)
        shares = ranks / (null.observed.sum(axis=1, keepdims=True) + 1)
        scores = special.ndtri(np.where(root > 0, shares, 0.5)) * root
        scores *= np.sqrt(len(scores.T) / (np.sum(scores**2, axis=1, keepdims=True) + 1e-300))
        return Working(null.root, scores, scores, null.contrasts)

    def search(self, pooled: Working, X: np.ndarray, layout: Grouping) -> Background:
        """The strong terms among X's, and for wide data the background of the others."""
        Q = basis(pooled.weigh(self.predictors.U)[0].T)
        X, Y = pooled.weigh(X)[0].T, pooled.Y.T
        if not self.squares:  # X has lost its fit on the covariates under other weights
            X = X - Q @ (Q.T @ X)
        Y, freedom = Y - Q @ (Q.T @ Y), self.n - Q.shape[1]
        layout = Grouping(layout.starts * self.repeats)
        if self.wide:
            return Background.estimate(X, Y, layout, freedom, components(Y, freedom))
        if len(X) > 2 * (X.shape[1] + Y.shape[1]):  # the search needs only their cross-products
            cross = X.T @ Y
            rows = square_root(np.block([[X.T @ X, cross], [cross.T, Y.T @ Y]]))
            X, Y = np.split(rows, [X.shape[1]], axis=1)
        search = Search(X, Y, layout, freedom, components(Y, freedom))
        return Background(0.0, search, search.strong([]))

    def fit_on(self, strong: np.ndarray, every: np.ndarray | None = None) -> np.ndarray:
        """The linear predictor of a fit on the `strong` columns, and then on `every` one."""
        data, fit, U = self.data, self.fit, self.predictors.U
        if self.squares:
            return self.null_eta
        if self.textbook and every is not None:
            return improve(data, fit, np.hstack([U, every]), cells.linear_predictor(data, fit))
        eta = improve(data, fit, np.hstack([U, strong]), self.null_eta, _STRONG_CAUTION)
        if every is None:
            return eta
        return improve(data, fit, np.hstack([U, every]), eta, _WEAK_CAUTION, self.clusters)

    def setting(self, working: Working, X: np.ndarray, mixer: np.ndarray | None = None) -> Setting:
        """The regression on the covariates and X. A `mixer` undoes a background's correlations."""
        design = working.weigh(np.vstack([self.predictors.U.T, X.T]).T)
        Y, known, fixed = working.Y, 1.0 * self._known, self._fixed
        if mixer is not None:
            design, Y = design @ mixer, times(Y, mixer)
            known = known * np.einsum("bij,bij->b", mixer, mixer) / self.n
            fixed = np.zeros_like(fixed)  # the background adds to the errors' variance
        missing = np.sum(~working.observed, axis=1)
        fit = Regression(design, Y, self.clusters, self.n - missing)
        errors = ErrorModel.estimate(fit, self._weights, self._groups)
        return Setting(fit, errors, self.robust, known, fixed, self._normal)
