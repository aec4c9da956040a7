"""`fit`: a formula in, Results out."""

from typing import Any

from penrrr.model.model import PenalizedRRR, capture
from penrrr.model.options import FitOptions, ModelOptions, options_of, takes
from penrrr.results import Results


@takes(FitOptions, ModelOptions)
def fit(formula: str, data: Any, *, eval_env: Any = None, **options: Any) -> Results:
    """Fit a penalized reduced-rank regression.

    For `rank`, `penalty`, `lam`, `ridge`, `whiten`, `shrink`, `per_response`, `refit` and
    `select_responses`, a list means "choose among these", on the same folds.

    Parameters
    ----------
    formula : str
        Such as ``"Y1 + ... + Y18 ~ . - id + C(site)"``. A term is selected whole. The name
        of a matrix, a frame or a PLINK file in the scope stands for a term for each column.
    data : DataFrame
        From pandas, polars or Dask; or a dict of arrays.
    rank : int or list, optional
        The limit on the coefficient matrix's rank. None chooses it.
    penalty : str, Penalty, list or None
        "auto" tunes a ridge, and takes a sparser fit if one predicts clearly better. Or "lasso",
        "scad", "hard", "mcp", "bridge" or "adaptive"; an object such as ``SCAD(a=10)``; or None
        for classical reduced-rank regression.
    lam : float or list, optional
        The penalty's λ. None uses a grid that runs down from λ_max until the curve has turned.
    ridge : float or list, optional
        Adds ridge / 2 · ‖B‖² on the standardized scale. "auto" tunes it. Otherwise it is 0, or
        0.001 where counts or classes would let SCAD, MCP or HARD run to infinity.
    whiten : bool or list, optional
        Whether to fit in the metric of the residuals' covariance. "auto" decides; otherwise no.
    shrink : float or list, optional
        From 0 to below 1. If positive, the fit is made at full rank, each component loses this
        share of the first one's strength, and `rank` then cuts. "auto" tunes it; otherwise 0.
    per_response : bool or list, optional
        Whether each response multiplies `ridge` by a factor of its own, which its marginal
        likelihood gives. Only for Gaussian responses, where nothing is selected. "auto"
        decides; otherwise no.
    n_selected : int, optional
        The best short list of at most so many terms. They are chosen by forward selection, or by
        the penalty that is named, and fitted again as by ``refit="ridge"``.
    refit : str, Penalty or list, optional
        A second stage on the selected terms: a penalty, whose λ is tuned; "ols"; or "ridge", which
        alone has `ridge` and `shrink`, and tunes them if they are not given.
    penalty_factor : mapping, optional
        From term to a multiplier of its λ and its ridge. 0 leaves it unpenalized, but inside the
        rank limit.
    select_responses : bool, int or list
        True tunes how many responses have slopes; an integer keeps that many.
    select : {"cv", "cv1se", "aic", "bic", "ebic", "gcv"}
        "cv1se" takes the smallest fit within one SE of the best: under "auto" and among short
        lists by its terms and then its rank, and otherwise by its rank and then its terms.
    cv : int, str, array or splitter, optional
        A number of folds, a fold label for each row (or its column), a scikit-learn splitter, or
        (training, held-out) pairs of row positions. By default five folds; below 130 rows or
        groups, ten folds twice.
    repeats : int, optional
        How often a number of folds is drawn.
    loss : {"mean", "sum"}
        RSS / 2n, or the plain RSS of Jung and Park's (2.7).
    family : str, statsmodels family or mapping
        "gaussian", "binomial", "poisson", "negbin" or "multinomial"; "huber", which resists
        outliers; or one for each response.
    covariates : str, optional
        Terms outside both the penalty and the rank limit, such as ``"age + C(site)"``.
    weights, offset, trials, groups : str or array, optional
        A column's name, or values. Weights are relative. An offset is on the link's scale, as in
        ``"np.log(effort)"``. It may be n × q, as may the trials behind binomial counts. The rows of
        one group are related: they share a fold, and tests treat them as one unit.
    time : bool, str or array, optional
        None looks at the rows' order, unless `groups` is given, and keeps related neighbours and
        exact copies together. True says that the rows are in time order, and a column's name or
        values give that order, which ``lag()`` follows too. False says that they are independent.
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
    >>> df, truth = penrrr.datasets.simulate(n=200, p=20, q=6, rank=2, p0=4, sigma2=1, seed=1)
    >>> penrrr.fit("Y1 + ... + Y6 ~ .", data=df, penalty="scad", select="bic").selected
    ['X1', 'X2', 'X3', 'X4']
    """
    model_options = options_of(ModelOptions, options, fit)
    fit_options = options_of(FitOptions, options, fit)
    cv = fit_options.get("cv")
    fold_column = [cv] if isinstance(cv, str) else []  # `.` must not take it for a predictor
    model = PenalizedRRR.from_formula(
        formula, data, eval_env=capture(eval_env, 1), exclude=fold_column, **model_options
    )
    return model.fit(**fit_options)
