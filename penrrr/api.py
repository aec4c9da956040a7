"""`fit`: a formula in, Results out."""

from collections.abc import Mapping, Sequence
from typing import Any

from penrrr.core.control import Control
from penrrr.model import Amounts, PenalizedRRR, Penalties, Ranks, capture
from penrrr.model.options import refuse_unknown
from penrrr.results import Results


def fit(
    formula: str,
    data: Any,
    *,
    rank: Ranks = None,
    penalty: Penalties = "scad",
    lam: Amounts | None = None,
    ridge: Amounts = 0.0,
    refit: Penalties = None,
    penalty_factor: Mapping[str, float] | None = None,
    select: str = "cv",
    cv: Any = 5,
    loss: str = "mean",
    family: Any = "gaussian",
    covariates: str | Sequence[str] | None = None,
    weights: Any = None,
    offset: Any = None,
    groups: Any = None,
    standardize: bool = True,
    standardize_y: bool = False,
    missing: str = "drop",
    eval_env: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    control: Control | None = None,
    **unknown: Any,
) -> Results:
    """Fit a penalized reduced-rank regression.

    For `rank`, `penalty`, `lam`, `ridge` and `refit`, a list means "choose among these", on the
    same folds.

    Parameters
    ----------
    formula : str
        Such as ``"Y1 + ... + Y18 ~ . - id + C(site)"``. A term is selected whole.
    data : DataFrame
        From pandas, polars or Dask; or a dict of arrays.
    rank : int or list, optional
        The limit on the coefficient matrix's rank. None chooses it.
    penalty : str, Penalty, list or None
        "lasso", "scad", "hard", "mcp", "bridge" or "adaptive"; an object such as ``SCAD(a=10)``;
        "auto", a preset list; or None for classical reduced-rank regression.
    lam : float or list, optional
        The penalty's λ. None uses a grid that runs down from λ_max until the curve has turned.
    ridge : float or list
        Adds ridge / 2 · ‖B‖² on the standardized scale.
    refit : str, Penalty or list, optional
        A second stage on the selected terms: a penalty, whose λ is tuned, or "ols".
    penalty_factor : mapping, optional
        From term to a multiplier of its λ. 0 leaves it unpenalized, but inside the rank limit.
    select : {"cv", "cv1se", "aic", "bic", "ebic", "gcv"}
        "cv1se" takes the smallest rank, then the sparsest fit, within one SE of the best.
    cv : int, str, array or splitter
        A number of folds, a fold label for each row (or its column), a scikit-learn splitter, or
        (training, held-out) pairs of row positions.
    loss : {"mean", "sum"}
        RSS / 2n, or the plain RSS of Jung and Park's (2.7).
    family : str, statsmodels family or mapping
        "gaussian", "binomial", "poisson", "negbin" or "multinomial"; or one for each response.
    covariates : str, optional
        Terms outside both the penalty and the rank limit, such as ``"age + C(site)"``.
    weights, offset, groups : str or array, optional
        A column's name, or values. Weights are relative. An offset may be n × q. The rows of one
        group share a fold.
    standardize, standardize_y : bool
        Whether X and Y are scaled inside the fit. Results are in the original units.
    missing : {"drop", "raise", "observed", "impute"}
        "observed" keeps the rows that lack only some responses. "impute" does too, and gives a
        missing predictor its training mean or commonest level, at `predict` as well.
    eval_env : mapping or int, optional
        Where the formula's names are looked up; by default, in the caller's scope.
    seed : int
        Decides the folds.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    progress : bool, optional
        Whether to show a progress bar; by default, after two seconds.
    control : Control, optional
        The tolerance, the iteration limit and the grid's density.

    Returns
    -------
    Results

    Examples
    --------
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate(n=200, p=20, q=6, rank=2, p0=4, sigma2=1)
    >>> penrrr.fit("Y1 + ... + Y6 ~ .", data=df, rank=2, penalty="hard").selected
    ['X1', 'X2', 'X3', 'X4']
    """
    refuse_unknown(unknown, fit)
    model = PenalizedRRR.from_formula(
        formula,
        data,
        covariates=covariates,
        weights=weights,
        offset=offset,
        groups=groups,
        family=family,
        standardize=standardize,
        standardize_y=standardize_y,
        missing=missing,
        eval_env=capture(eval_env, 1),
        exclude=[cv] if isinstance(cv, str) else [],
    )
    return model.fit(
        rank=rank,
        penalty=penalty,
        lam=lam,
        ridge=ridge,
        refit=refit,
        penalty_factor=penalty_factor,
        select=select,
        cv=cv,
        loss=loss,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
        control=control,
    )
