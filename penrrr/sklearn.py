"""penrrr as a scikit-learn estimator."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from penrrr.core.control import Control
from penrrr.errors import InputError
from penrrr.model import PenalizedRRR
from penrrr.model.options import Amounts, Penalties, Ranks


class PenalizedRRRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Gaussian penalized reduced-rank regression, tuned inside `fit`.

    The parameters are those of `penrrr.fit`, with `random_state` for its `seed`.

    `SelectFromModel` treats it as it does `Lasso`: with no threshold, it keeps the selected
    columns, down to coefficients of 1e-5. It and `RFE` read `coef_`, which is in the data's units,
    unless they are given ``importance_getter="feature_importances_"``.

    Attributes
    ----------
    coef_ : ndarray
        q × p, or of length p for a one-dimensional y.
    intercept_ : ndarray or float
    feature_importances_ : ndarray
        Each column's importance, which is free of its units and zero if it was dropped.
    results_ : Results
        The whole fit.

    Examples
    --------
    >>> from sklearn.feature_selection import SelectFromModel
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate(n=200, p=20, q=6, rank=2, p0=4, sigma2=1)
    >>> selector = SelectFromModel(PenalizedRRRegressor(rank=2, penalty="hard"))
    >>> list(selector.fit(df.filter(like="X"), df.filter(like="Y")).get_feature_names_out())
    ['X1', 'X2', 'X3', 'X4']
    """

    def __init__(
        self,
        rank: Ranks = None,
        *,
        penalty: Penalties = "scad",
        lam: Amounts | None = None,
        ridge: Amounts = 0.0,
        refit: Penalties = None,
        penalty_factor: Any = None,
        select: str = "cv",
        cv: Any = 5,
        loss: str = "mean",
        standardize: bool = True,
        standardize_y: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = 1,
        control: Control | None = None,
    ) -> None:
        self.rank = rank
        self.penalty = penalty
        self.lam = lam
        self.ridge = ridge
        self.refit = refit
        self.penalty_factor = penalty_factor
        self.select = select
        self.cv = cv
        self.loss = loss
        self.standardize = standardize
        self.standardize_y = standardize_y
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.control = control

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> "PenalizedRRRegressor":
        """Tune and fit. The rows of one of `groups` share a fold."""
        checks = {"multi_output": True, "y_numeric": True, "ensure_min_samples": 2}
        X, y = validate_data(self, X, y, accept_sparse="csc", dtype=float, **checks)
        options = self.get_params(deep=False)
        scaling = {name: options.pop(name) for name in ("standardize", "standardize_y")}
        weights, groups = (None if v is None else np.asarray(v) for v in (sample_weight, groups))
        for name, values in {"y": y, "sample_weight": weights, "groups": groups}.items():
            # `penrrr.fit` drops such rows, which no estimator of scikit-learn's does.
            if values is not None and pd.isna(values).any():
                row = np.nonzero(np.atleast_1d(pd.isna(values)))[0][0]
                raise InputError(f"{name} is NaN in row {row}. Fill it in, or leave the row out.")
        if not isinstance(seed := options.pop("random_state"), Integral):
            seed = check_random_state(seed).randint(2**31)
        if (names := getattr(self, "feature_names_in_", None)) is not None:
            if sparse.issparse(X):
                columns = (
                    pd.arrays.SparseArray.from_spmatrix(X[:, [j]]) for j in range(len(names))
                )
                X = pd.DataFrame(dict(zip(names, columns)))
            else:
                X = pd.DataFrame(X, columns=names, copy=False)
        model = PenalizedRRR(y, X, weights=weights, groups=groups, **scaling)
        self.results_ = model.fit(seed=seed, progress=False, **options)
        params = self.results_.params.to_numpy(copy=True)
        params = params[:, 0] if y.ndim == 1 else params
        self.intercept_, self.coef_ = params[0], params[1:].T
        self.feature_importances_ = self.results_.importance.to_numpy(copy=True)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The predicted responses."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=["csr", "csc"], reset=False)
        return X @ self.coef_.T + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _SparseModelName(str):
    """The same name, but one in which `SelectFromModel` finds the word that it looks for.

    scikit-learn has no tag for models that select. It keeps the nonzero coefficients of a class
    with "Lasso" in its name, and only the above-average ones of others.
    """

    def __contains__(self, part: Any) -> bool:
        return part == "Lasso" or super().__contains__(part)


PenalizedRRRegressor.__name__ = _SparseModelName(PenalizedRRRegressor.__name__)
