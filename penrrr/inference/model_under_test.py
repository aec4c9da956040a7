"""The data and the fit, checked and set up as the regressions in which the terms are tested."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import special

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.moments import MANY_RESPONSES, Moments
from penrrr.errors import InputError
from penrrr.inference import cell_likelihood, sizes
from penrrr.inference.algebra import TINY
from penrrr.inference.clusters import Clusters
from penrrr.inference.effects import VarianceModel
from penrrr.inference.error_model import ErrorModel
from penrrr.inference.newton_fits import newton_fit, null_fit
from penrrr.inference.progress import counted
from penrrr.inference.regression import Regression
from penrrr.inference.standardized import StandardizedDesign, as_rows
from penrrr.inference.stepwise import MAX_DIRECTIONS
from penrrr.inference.whitening import RowWhitener
from penrrr.inference.working_model import WorkingModel, linearize

T = TypeVar("T")

_FEW_ROWS = 20  # beyond the covariates; with fewer, least squares is used as long as it exists
_LEAST_CLUSTERS = 4
_STRONG_SHRINKAGE = 0.1  # the strong terms are few and real, and need little shrinking
_WEAK_SHRINKAGE = 1.0  # the others are fitted only as far as they exceed noise
_TYPICAL_STRONG = 10  # the number of strong terms that the estimate of the cost assumes
_RANK_DECIMALS = 14  # residuals are rounded before ranking, so that rounding error breaks no tie


def _is_penalized(fit: Estimate) -> bool:
    return fit.candidate.penalty is not None or fit.candidate.ridge > 0


def _can_vary(fit: Estimate) -> np.ndarray:
    return (fit.null_deviance > 0) & ~fit.degenerate


def _regression_sizes(data: Data, fit: Estimate) -> sizes.RegressionSizes:
    likelihood = data.layout.likelihood
    a = likelihood.free_responses if likelihood.is_multinomial else 1
    shares_weights = likelihood.is_multinomial or data.layout.is_least_squares
    b = 1 if shares_weights else int(_can_vary(fit).sum())
    return sizes.RegressionSizes(*data.X.shape, a=a, b=b)


def is_large(source: Data | Moments, fit: Estimate) -> bool:
    """Whether X is read in blocks, since the tests on all of it would need too large an array."""
    if isinstance(source, Moments):
        return False
    return not _regression_sizes(source, fit).can_be_held(_has_many_columns(source, fit))


def is_wide(source: Data | Moments, fit: Estimate) -> bool:
    """Whether there are too many columns to adjust each term for all the others."""
    return _has_many_columns(source, fit) or is_large(source, fit)


def _has_many_columns(source: Data | Moments, fit: Estimate) -> bool:
    p = source.layout.starts[-1]
    n_covariates = source.U.shape[1] if isinstance(source, Data) else source.c
    df = source.n - n_covariates
    if not _is_penalized(fit) or isinstance(source, Moments) or df < _FEW_ROWS:
        return p >= df
    # Past this, least squares has little power left, and a Newton step from the fit is inaccurate.
    return p > df / 2


def infer_cost(source: Data | Moments, fit: Estimate) -> float:
    """About how many multiplications the tests of all the terms take."""
    p = len(fit.B)
    q = len(fit.A)
    n = source.n if isinstance(source, Data) else p + q
    if source.layout.is_least_squares:
        n_regressions = 1
    else:
        # The one regression of classes has q − 1 times the rows and the columns.
        n_regressions = (q - 1) ** 3 if source.layout.likelihood.is_multinomial else q
        if not is_wide(source, fit):
            n_regressions *= min(p, _TYPICAL_STRONG)  # each strong term has a fit of its own
    per_column = n_regressions * min(n, p) + min(q, MAX_DIRECTIONS) ** 2
    principal_components = q * min(n, q)
    return float(n) * (p * per_column + principal_components)


class ModelUnderTest:
    """A fitted model, ready to be linearized about any linear predictor and regressed.

    `robust` says whether the jackknife is used. Only the `testable` responses are in its
    regressions. A progress `bar` is moved on by `steps`.
    """

    def __init__(
        self, source: Data | Moments, fit: Estimate, robust: bool, bar: Any = None
    ) -> None:
        data = as_rows(source)
        likelihood = data.layout.likelihood
        self.data = data
        self.fit = fit
        self.robust = robust
        self.bar = bar
        self.sizes = _regression_sizes(data, fit)
        self.is_large = is_large(source, fit)
        self.is_wide = is_wide(source, fit)
        self.is_least_squares = data.layout.is_least_squares
        self.is_multinomial = likelihood.is_multinomial
        #: Whether to give the textbook's tests, at the maximum of the likelihood.
        self.is_textbook = not (robust or self.is_wide or _is_penalized(fit))
        #: Whether each strong term gets a fit without it. Gaussian responses with gaps can do
        #: without, and on large data they do.
        self.retests_strong_terms = not (
            self.is_least_squares or (self.is_large and likelihood.is_gaussian.all())
        )

        #: A mask of the responses that can be tested.
        self.testable = _can_vary(fit)
        if self.is_textbook:
            self.testable &= ~fit.separated

        #: The a of `WorkingModel`: how many rows of a regression stand for each row of the data.
        self.n_contrasts = self.sizes.a
        #: The number of rows of a regression.
        self.n = source.n * self.n_contrasts
        self._has_clusters = robust and data.clusters is not None
        labels = np.asarray(data.clusters) if self._has_clusters else np.arange(data.n)
        #: The rows of a regression that the jackknife leaves out together.
        self.clusters = Clusters(np.repeat(labels, self.n_contrasts))

        self._last_whitened: tuple[np.ndarray, RowWhitener, np.ndarray] | None = None

        self._check(source)
        self.design = StandardizedDesign(data, is_held=not self.is_large)
        #: The linear predictor of the fit on the covariates alone.
        self.null_eta = null_fit(data, fit, self.design.U)

    def _check(self, source: Data | Moments) -> None:
        if isinstance(source, Moments) and (self.is_wide or len(self.testable) > MANY_RESPONSES):
            raise InputError(
                f"With more columns than rows, or over {MANY_RESPONSES} responses, infer() needs "
                "the rows in memory. Call .compute() on the Dask data, and fit that."
            )
        if self.is_wide and source.n - self.data.U.shape[1] < _LEAST_CLUSTERS:
            raise InputError(
                f"infer() needs more rows than columns, or else at least {_LEAST_CLUSTERS} rows "
                "beyond the covariates."
            )
        if self.robust and self.clusters.count < _LEAST_CLUSTERS:
            raise InputError(
                f"The sandwich covariance needs at least {_LEAST_CLUSTERS} rows, or groups. Make "
                "so few groups a covariate instead."
            )
        enough_testable = self.testable.all() if self.is_multinomial else self.testable.any()
        if not enough_testable:
            raise InputError(
                "infer() cannot test responses or classes that never vary. Those that an "
                "unpenalized fit predicts perfectly need the default cov_type."
            )
        if self.is_large:
            widest = int(self.data.layout.widths.max())
            self.sizes.check_blocks(self.data.U.shape[1], widest, len(self.testable))

    def steps(self, items: Sequence[T]) -> Iterator[T]:
        """The items, each of which counts as a task of the progress bar."""
        return counted(items, self.bar)

    # Linear predictors, and the working models about them

    def fit_on(self, strong_X: np.ndarray, all_X: np.ndarray | None = None) -> np.ndarray:
        """The linear predictor of a fit on the strong terms' columns, and then on all, if given."""
        if self.is_least_squares:
            return self.null_eta
        data = self.data
        U = self.design.U
        if self.is_textbook and all_X is not None:
            start = self.fit.linear_model().linear_predictor(data.X, data.U)
            return newton_fit(data, self.fit, np.hstack([U, all_X]), start)
        eta = newton_fit(data, self.fit, np.hstack([U, strong_X]), self.null_eta, _STRONG_SHRINKAGE)
        if all_X is None:
            return eta
        design = np.hstack([U, all_X])
        return newton_fit(data, self.fit, design, eta, _WEAK_SHRINKAGE, self.clusters)

    def linearized(self, eta: np.ndarray) -> WorkingModel:
        """The working model about this linear predictor."""
        if self.is_least_squares:
            return self._least_squares
        return linearize(self.data, self.fit, eta).take(self.testable)

    @cached_property
    def _least_squares(self) -> WorkingModel:
        return linearize(self.data, self.fit, self.null_eta).take(self.testable)

    def rank_normalized(self) -> WorkingModel:
        """The model without terms, with each residual replaced by its rank's normal quantile.

        However large an effect is, it then neither hides in one row nor flattens the weights.
        Least squares and classes keep their residuals.
        """
        from scipy.stats import rankdata

        null = self.linearized(self.null_eta)
        if self.is_least_squares or self.is_multinomial:
            return null
        sqrt_w = null.sqrt_w[..., 0, 0]
        observed = sqrt_w > 0
        residuals = np.divide(null.residuals, sqrt_w, out=np.zeros(sqrt_w.shape), where=observed)
        residuals /= np.abs(residuals).max(axis=1, keepdims=True) + TINY
        ranks = rankdata(np.where(observed, residuals.round(_RANK_DECIMALS), np.inf), axis=1)
        probabilities = ranks / (null.observed.sum(axis=1, keepdims=True) + 1)
        Y = special.ndtri(np.where(observed, probabilities, 0.5)) * sqrt_w
        Y *= np.sqrt(Y.shape[1] / (np.sum(Y**2, axis=1, keepdims=True) + TINY))
        return WorkingModel(null.sqrt_w, Y, Y, null.contrasts)

    def deviance(self, eta: np.ndarray) -> np.ndarray:
        """q × n: the deviance of each response of the regressions, in each row of the data."""
        cells = cell_likelihood.deviance(self.data, self.fit, eta).T[self.testable]
        if self.is_multinomial:
            return cells.sum(axis=0, keepdims=True)
        return cells

    # Regressions

    def regress(
        self, working: WorkingModel, X: np.ndarray, row_whitener: RowWhitener | None = None
    ) -> VarianceModel:
        """The working model's regression on the covariates and X, with its errors estimated.

        A `row_whitener` undoes the correlations that a background gives the rows.
        """
        design = working.weigh(np.vstack([self.design.U.T, X.T]).T)  # stored column by column
        Y = working.Y
        family_variance, is_fixed, uses_z_test = self._variance_rules()
        if row_whitener is not None:
            design = row_whitener.apply(design)
            Y = self._whitened(Y, row_whitener)
            family_variance = family_variance * row_whitener.squares / self.n
            is_fixed = np.zeros_like(is_fixed)  # the background adds to the errors' variance
        n_missing = np.sum(~working.observed, axis=1)
        regression = Regression(design, Y, self.clusters, self.n - n_missing)
        errors = ErrorModel.estimate(regression, self._row_weights, self._correlated_rows)
        return VarianceModel(
            regression, errors, self.robust, family_variance, is_fixed, uses_z_test
        )

    def _whitened(self, Y: np.ndarray, row_whitener: RowWhitener) -> np.ndarray:
        """Y on the whitened rows. In least squares, every strong term asks for the same."""
        last = self._last_whitened
        if last is None or last[0] is not Y or last[1] is not row_whitener:
            last = self._last_whitened = Y, row_whitener, row_whitener.apply(Y)
        return last[2]

    def _variance_rules(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `family_variance`, `is_fixed` and `uses_z_test` of `VarianceModel`."""
        likelihood = self.data.layout.likelihood
        responses = [0] if self.is_multinomial else self.testable
        is_discrete = likelihood.is_discrete[responses]
        if not self.robust:
            is_fixed = is_discrete
        elif self.data.trials is None:  # one draw of a class cannot be overdispersed
            is_fixed = likelihood.is_categorical[responses]
        else:
            is_fixed = np.zeros_like(is_discrete)
        return np.where(is_discrete, 1.0, 0.0), is_fixed, ~likelihood.is_gaussian[responses]

    @cached_property
    def _row_weights(self) -> np.ndarray | None:
        """The user's weights on a regression's rows, unless they are taken for precisions."""
        if not self.robust or self.data.weights is None:
            return None
        return cell_likelihood.row_weights(self.data).repeat(self.n_contrasts)

    @cached_property
    def _correlated_rows(self) -> Clusters | None:
        """The rows with correlated errors: those of one cluster, within one contrast of classes."""
        if not self._has_clusters:
            return None
        contrast = np.arange(self.n) % self.n_contrasts
        return Clusters(self.clusters.index * self.n_contrasts + contrast)
