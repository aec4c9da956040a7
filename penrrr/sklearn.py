"""penrrr as a scikit-learn estimator."""

from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    validate_data,
)

from penrrr.core.control import Control
from penrrr.errors import InputError
from penrrr.model import PenalizedRRR
from penrrr.model.options import Amounts, FitOptions, ModelOptions, Penalties, Ranks
from penrrr.tables.compact import is_plink, is_stored
from penrrr.tables.containers import as_frame, is_lazy, numbered

_NAN_IN_X = "X has NaN. Fill it in, or pass missing='impute'."


class PenalizedRRRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Penalized reduced-rank regression, tuned inside `fit`.

    The parameters are those of `penrrr.fit`, with `random_state` for its `seed`. A `rank` above
    what the data allows is lowered to that, since a selector may pass ever fewer columns.
    NaN is an error, except in y under ``missing="observed"``, and in both X and y under
    ``"impute"``. `score` is the R² of the means, so classes need a `scoring` of your own.

    X may stay on disk or on a cluster, as in `penrrr.PenalizedRRR`. A PLINK file's rows are matched
    to y's index, if that has ids. Missing genotypes take the training mean.

    Give `SelectFromModel` ``threshold=1e-5`` to keep all the selected columns; its default keeps
    only those above the mean. It and `RFE` read `coef_`, which is in the data's units, unless they
    are given ``importance_getter="feature_importances_"``.

    Attributes
    ----------
    coef_ : ndarray
        q × p, or of length p for a one-dimensional y. It is on the link's scale.
    intercept_ : ndarray or float
    feature_importances_ : ndarray
        Each column's importance, which is free of its units and zero if it was dropped.
    results_ : Results
        The whole fit, under the names of X's and y's columns.

    Examples
    --------
    >>> from sklearn.feature_selection import SelectFromModel
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate(n=200, p=20, q=6, rank=2, p0=4, sigma2=1, seed=1)
    >>> scad = PenalizedRRRegressor(penalty="scad", select="bic")
    >>> selector = SelectFromModel(scad, threshold=1e-5)
    >>> list(selector.fit(df.filter(like="X"), df.filter(like="Y")).get_feature_names_out())
    ['X1', 'X2', 'X3', 'X4']
    """

    def __init__(
        self,
        rank: Ranks = FitOptions.rank,
        *,
        penalty: Penalties = FitOptions.penalty,
        lam: Amounts = FitOptions.lam,
        ridge: Amounts = FitOptions.ridge,
        whiten: Any = FitOptions.whiten,
        shrink: Amounts = FitOptions.shrink,
        per_response: Any = FitOptions.per_response,
        n_selected: int | None = FitOptions.n_selected,
        refit: Penalties = FitOptions.refit,
        penalty_factor: Any = FitOptions.penalty_factor,
        select_responses: Any = FitOptions.select_responses,
        select: str = FitOptions.select,
        cv: Any = FitOptions.cv,
        repeats: int | None = FitOptions.repeats,
        loss: str = FitOptions.loss,
        family: Any = ModelOptions.family,
        time: bool | None = ModelOptions.time,
        standardize: bool = ModelOptions.standardize,
        standardize_y: bool = ModelOptions.standardize_y,
        missing: str = ModelOptions.missing,
        random_state: Any = FitOptions.seed,
        n_jobs: int | None = 1,
        control: Control | None = FitOptions.control,
    ) -> None:
        self.rank = rank
        self.penalty = penalty
        self.lam = lam
        self.ridge = ridge
        self.whiten = whiten
        self.shrink = shrink
        self.per_response = per_response
        self.n_selected = n_selected
        self.refit = refit
        self.penalty_factor = penalty_factor
        self.select_responses = select_responses
        self.select = select
        self.cv = cv
        self.repeats = repeats
        self.loss = loss
        self.family = family
        self.time = time
        self.standardize = standardize
        self.standardize_y = standardize_y
        self.missing = missing
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.control = control

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        trials: Any = None,
        time: Any = None,
    ) -> "PenalizedRRRegressor":
        """Tune and fit. The rows of one of `groups` share a fold; `trials` are a binomial's.

        `time` gives each row's time, in place of the parameter, which is None, True or False.
        """
        index = _kept_index(X, y)
        labelled_y = y if isinstance(y, pd.Series) else as_frame(y, "y")
        X, y = self._validate(X, y)
        if labelled_y is None and is_lazy(X):  # with labels, it is not summed by partitions
            labelled_y = pd.DataFrame(y, columns=numbered("Y", np.size(y[0])))
        _refuse_nan(sample_weight=sample_weight, groups=groups, trials=trials)

        model = PenalizedRRR(
            y if labelled_y is None else _by_position(labelled_y, index),
            _by_position(self._named(X), index),
            weights=_by_position(sample_weight, index),
            groups=_by_position(groups, index),
            trials=_by_position(trials, index),
            time=self.time if time is None else _by_position(time, index),
            family=self.family,
            standardize=self.standardize,
            standardize_y=self.standardize_y,
            missing=self.missing,
        )
        if is_stored(X) and (model.n_dropped or 0) > _rows_without_y(y):
            raise InputError(_NAN_IN_X)
        self.results_ = model.fit(**self._fit_options(model.max_rank))

        params = self.results_.params.to_numpy(copy=True)
        if y.ndim == 1 and params.shape[1] == 1:
            params = params[:, 0]
        self.intercept_ = params[0]
        self.coef_ = params[1:].T
        self.feature_importances_ = self.results_.importance.to_numpy(copy=True)
        return self

    def _validate(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """X and y after scikit-learn's own checks, as far as those apply."""
        checks = {"ensure_min_samples": 2} | self._x_checks()
        allows_gaps = self.missing in ("observed", "impute")
        may_hold_labels = self.family != ModelOptions.family
        if is_stored(X) and y is not None:  # scikit-learn's checks would read it into memory
            validate_data(self, X, skip_check_array=True)
            y = np.asarray(y)
            if not (allows_gaps or may_hold_labels):
                y = check_array(y, ensure_2d=False, input_name="y")
        elif y is not None and (allows_gaps or may_hold_labels):
            X = validate_data(self, X, **checks)
            y = np.asarray(y)
            check_consistent_length(X, y)
        else:
            X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **checks)
        if not allows_gaps:
            _refuse_nan(y=y)
        return X, y

    def _fit_options(self, max_rank: int) -> dict[str, Any]:
        """The parameters, as `PenalizedRRR.fit` takes them."""
        params = self.get_params(deep=False)
        options = {
            field.name: params[field.name] for field in fields(FitOptions) if field.name in params
        }
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        return options | {"rank": _at_most(self.rank, max_rank), "seed": seed, "progress": False}

    def predict(self, X: Any) -> np.ndarray:
        """The responses' means; for binary responses and for classes, the probabilities."""
        check_is_fitted(self)
        if not is_stored(X):
            X = validate_data(self, X, reset=False, **self._x_checks())
        elif not is_plink(X):  # whose variants are found by name, however many it has
            validate_data(self, X, reset=False, skip_check_array=True)
        means = np.array(self.results_.predict(X))
        if is_stored(X) and np.isnan(means).any():
            raise InputError(_NAN_IN_X)
        return means[:, 0] if self.coef_.ndim == 1 else means

    def _x_checks(self) -> dict[str, Any]:
        finite = "allow-nan" if self.missing == "impute" else True
        return {"accept_sparse": "csc", "dtype": "numeric", "ensure_all_finite": finite}

    def _named(self, X: Any) -> Any:
        """X with its columns' names again, which scikit-learn's checks took off."""
        names = getattr(self, "feature_names_in_", None)
        if names is None:
            return X
        if not sparse.issparse(X):
            return pd.DataFrame(X, columns=names, copy=False)
        columns = (pd.arrays.SparseArray.from_spmatrix(X[:, [j]]) for j in range(len(names)))
        return pd.DataFrame(dict(zip(names, columns)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags


def _kept_index(X: Any, y: Any) -> pd.Index | None:
    """Rows go by position. Only dates, and the ids to look for in a PLINK file, are kept."""
    if is_plink(X):
        return y.index if isinstance(y, pd.Series | pd.DataFrame) else None
    index = getattr(X, "index", None)
    return index if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) else None


def _rows_without_y(y: np.ndarray) -> int:
    return int(pd.isna(y).reshape(len(y), -1).all(axis=1).sum())


def _refuse_nan(**arguments: Any) -> None:
    """`penrrr.fit` would drop such rows, which no estimator of scikit-learn's does."""
    for name, values in arguments.items():
        if values is None:
            continue
        missing = np.argwhere(np.atleast_1d(pd.isna(np.asarray(values))))
        if len(missing):
            row = missing[0, 0]
            raise InputError(f"{name} is NaN in row {row}. Fill it in, or leave the row out.")


def _at_most(rank: Any, most: int) -> Any:
    """A rank, or a list of them, within the limit. Anything else is left for `fit` to refuse."""
    if pd.api.types.is_list_like(rank):
        return [_at_most(each, most) for each in rank]
    return min(rank, most) if pd.api.types.is_integer(rank) else rank


def _by_position(values: Any, index: pd.Index | None) -> Any:
    """Values with their columns' names. Their rows go by position, under this index if any."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return values.reset_index(drop=True) if index is None else values.set_axis(index)
    if values is None or np.isscalar(values) or sparse.issparse(values) or is_stored(values):
        return values
    return np.asarray(values)
