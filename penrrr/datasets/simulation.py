"""The generator of Jung and Park's simulation study, with more families and correlations."""

import numbers
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.linalg import matmul_toeplitz

from penrrr.errors import InputError, suggest

# The linear predictor's SD, as a root mean square over the responses: a clear signal that
# neither separates the classes nor lets a few huge counts rule the likelihood.
_SIGNAL_SD = {"poisson": 0.7, "negbin": 0.7, "binomial": 1.5, "multinomial": 1.5}
_COUNT_FAMILIES = ("poisson", "negbin")
_DEFAULT_MEAN_COUNT = 2.0
_NEGBIN_SIZE = 2.0  # θ, in the variance μ + μ² / θ

# Those of case 1 in the study
_DEFAULT_RANK = 3
_DEFAULT_TRUE_PREDICTORS = 10


@dataclass(frozen=True, eq=False)
class Truth:
    """The model that simulated data came from.

    Attributes
    ----------
    coef : DataFrame
        The p × q coefficients BAᵀ, on the scale of the linear predictor.
    B, A : DataFrame
        The p × rank and q × rank factors as drawn. Unlike a fit's, A is not orthonormal.
    selected : list of str
        The predictors whose rows are not zero.
    rank : int
        The rank of `coef`.

    Examples
    --------
    >>> from penrrr.datasets import simulate
    >>> _, truth = simulate(p0=2)
    >>> truth.selected, truth.rank
    (['X1', 'X2'], 2)
    """

    coef: pd.DataFrame
    B: pd.DataFrame
    A: pd.DataFrame
    selected: list[str]
    rank: int


def simulate(
    n: int = 100,
    p: int = 30,
    q: int = 10,
    rank: int | None = None,
    p0: int | None = None,
    rho_x: float = 0.0,
    rho_e: float = 0.0,
    sigma2: float = 3.0,
    seed: int | np.random.Generator | None = 0,
    *,
    correlation: str = "equal",
    snr: float | None = None,
    family: str = "gaussian",
    mean: float | None = None,
) -> tuple[pd.DataFrame, Truth]:
    """Draw data from a row-sparse reduced-rank model, Y = XBAᵀ + E.

    X is normal with unit variances. A, and the first `p0` rows of B, are standard normal; the
    other rows of B are zero. The defaults give case 1 of Jung and Park's study.

    Parameters
    ----------
    n, p, q : int
        The numbers of rows, predictors and responses (classes, for ``"multinomial"``).
    rank : int, optional
        The rank of the coefficients: 3, or the most that `p0` and `q` allow if that is less.
    p0 : int, optional
        The number of true predictors: 10, but at least `rank` and at most `p`. With 0 the
        responses are pure noise, and the true rank is 0.
    rho_x, rho_e : float
        The correlation among the predictors, and among the Gaussian errors.
    sigma2 : float
        The variance of the Gaussian errors.
    seed : int, Generator or None
        Passed to `numpy.random.default_rng`.
    correlation : {"equal", "ar1"}
        Columns i and j, of X and of E alike, have correlation ρ, or ρ to the power ``|i − j|``.
    snr : float, optional
        The signal's total variance over the Gaussian errors'. It replaces `sigma2`.
    family : {"gaussian", "poisson", "negbin", "binomial", "multinomial"}
        Outside the Gaussian family, B is scaled so that the linear predictor has an SD of 0.7
        (counts, log link) or 1.5 (classes, logit link), as a root mean square over the
        responses. The negative binomial's variance is μ + μ² / 2.
    mean : float, optional
        The mean of each count response; 2 if not given.

    Returns
    -------
    data : DataFrame
        Float columns ``Y1``…``Yq`` and ``X1``…``Xp``. For ``"multinomial"`` the response is one
        categorical column ``Y``, with classes ``c1``…``cq``.
    truth : Truth
        The coefficients and the true predictors.

    Examples
    --------
    >>> from penrrr.datasets import simulate
    >>> data, truth = simulate(n=50, p=4, q=2)
    >>> list(data.columns), truth.coef.shape, truth.rank
    (['Y1', 'Y2', 'X1', 'X2', 'X3', 'X4'], (4, 2), 2)
    """
    _check_choice("family", family, ["gaussian", *_SIGNAL_SD])
    _check_choice("correlation", correlation, ["equal", "ar1"])
    is_multinomial = family == "multinomial"
    _check_count("n", n, least=1)
    _check_count("p", p, least=1)
    _check_count("q", q, least=2 if is_multinomial else 1)
    rank, p0 = _rank_and_p0(rank, p0, p, free_responses=q - 1 if is_multinomial else q)
    _check_correlation("rho_x", rho_x, p, correlation)
    _check_correlation("rho_e", rho_e, q, correlation)
    _check_noise(family, p0, rho_e, sigma2, snr, mean)

    # One array, a variable to a row, is filled in place and becomes the frame without a copy.
    predictors = _numbered_names("X", p)
    responses = _numbered_names("c" if is_multinomial else "Y", q)
    float_columns = predictors if is_multinomial else responses + predictors
    variables = np.empty((len(float_columns), n))
    Y = variables[:-p]
    X = variables[-p:]

    rng = np.random.default_rng(seed)
    B = np.zeros((p, rank))
    B[:p0] = rng.standard_normal((p0, rank))
    A = rng.standard_normal((q, rank))
    if is_multinomial:
        A -= A.mean(axis=0)  # only differences between classes can be identified
    _fill_normal(X, rho_x, correlation, rng)

    signal_variance = _signal_variance(B[:p0], A, rho_x, correlation)
    if family in _SIGNAL_SD and p0 > 0:
        multiplier = _SIGNAL_SD[family] ** 2 / signal_variance.mean()
        B *= np.sqrt(multiplier)
        signal_variance *= multiplier
    scores = B[:p0].T @ X[:p0]

    if family == "gaussian":
        error_variance = sigma2 if snr is None else signal_variance.mean() / snr
        _fill_normal(Y, rho_e, correlation, rng)
        Y *= np.sqrt(error_variance)
        for k in range(q):
            Y[k] += A[k] @ scores
    elif family == "binomial":
        for k in range(q):
            Y[k] = rng.logistic(size=n) < A[k] @ scores
    elif family in _COUNT_FAMILIES:
        for k in range(q):
            Y[k] = _draw_counts(A[k] @ scores, signal_variance[k], family, mean, rng)

    data = pd.DataFrame(variables.T, columns=float_columns, copy=False)
    if is_multinomial:
        data.insert(0, "Y", pd.Categorical.from_codes(_draw_classes(A, scores, rng), responses))
    return data, _labelled_truth(B, A, p0, predictors, responses)


def _numbered_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{k + 1}" for k in range(count)]


def _labelled_truth(
    B: np.ndarray, A: np.ndarray, p0: int, predictors: list[str], responses: list[str]
) -> Truth:
    rank = B.shape[1]
    components = pd.RangeIndex(1, rank + 1, name="component")
    return Truth(
        coef=pd.DataFrame(B @ A.T, predictors, responses, copy=False),
        B=pd.DataFrame(B, predictors, components),
        A=pd.DataFrame(A, responses, components),
        selected=predictors[:p0],
        rank=rank,
    )


def _fill_normal(Z: np.ndarray, rho: float, correlation: str, rng: np.random.Generator) -> None:
    """Fill the rows of Z with correlated standard normal variables, in place."""
    rng.standard_normal(out=Z)
    if rho == 0:
        return
    if correlation == "ar1":
        Z[1:] *= np.sqrt(1 - rho**2)
        for previous, row in pairwise(Z):
            row += rho * previous
    else:
        # The correlation matrix has one eigenvalue along the variables' mean, and 1 − ρ across it.
        sd_along = np.sqrt(1 + (len(Z) - 1) * rho)
        sd_across = np.sqrt(1 - rho)
        shared = (sd_along - sd_across) * Z.mean(axis=0)
        Z *= sd_across
        Z += shared


def _signal_variance(B: np.ndarray, A: np.ndarray, rho: float, correlation: str) -> np.ndarray:
    """The variance of each response's linear predictor: the diagonal of ABᵀΣBAᵀ.

    Σ is the predictors' correlation matrix. Both kinds are Toeplitz, so neither is formed.
    """
    if not B.size:
        return np.zeros(len(A))
    lags = np.arange(len(B))
    powers = lags if correlation == "ar1" else np.minimum(lags, 1)
    first_column = float(rho) ** powers
    scores_covariance = B.T @ matmul_toeplitz(first_column, B)
    return np.sum((A @ scores_covariance) * A, axis=1)


def _draw_counts(
    eta: np.ndarray, variance: float, family: str, mean: float | None, rng: np.random.Generator
) -> np.ndarray:
    """Counts with this overall mean, from a normal linear predictor η of this variance."""
    if mean is None:
        mean = _DEFAULT_MEAN_COUNT
    mu = mean * np.exp(eta - variance / 2)  # the mean of exp(η) is exp(variance / 2)
    if family == "negbin":  # a Poisson count whose mean is multiplied by a gamma variable
        mu *= rng.gamma(_NEGBIN_SIZE, 1 / _NEGBIN_SIZE, len(eta))
    return rng.poisson(mu)


def _draw_classes(A: np.ndarray, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's class: that whose linear predictor plus Gumbel noise is the largest.

    This is a draw from the softmax, made a class at a time so that no n × q array is held.
    """
    n = scores.shape[1]
    classes = np.zeros(n, dtype=int)
    largest = np.full(n, -np.inf)
    for k, loadings in enumerate(A):
        utility = loadings @ scores + rng.gumbel(size=n)
        classes[utility > largest] = k
        largest = np.maximum(largest, utility)
    return classes


def _rank_and_p0(rank: int | None, p0: int | None, p: int, free_responses: int) -> tuple[int, int]:
    """The two options, checked, with their defaults filled in."""
    if rank is not None:
        _check_count("rank", rank, least=0 if p0 == 0 else 1)
    if p0 is None:
        wanted = _DEFAULT_TRUE_PREDICTORS if rank is None else max(_DEFAULT_TRUE_PREDICTORS, rank)
        p0 = min(wanted, p)
    _check_count("p0", p0, least=0)
    if p0 > p:
        raise InputError(f"p0={p0} true predictors do not fit among p={p}. Use at most {p}.")
    highest_rank = min(free_responses, p0)
    if rank is None or p0 == 0:
        return min(_DEFAULT_RANK, highest_rank), p0
    if rank > highest_rank:
        raise InputError(f"rank={rank} is impossible: p0 and q allow at most {highest_rank}.")
    return rank, p0


def _check_choice(name: str, value: str, known: Collection[str]) -> None:
    if value not in known:
        choices = ", ".join(map(repr, known))
        raise InputError(f"Unknown {name} {value!r}: use one of {choices}.{suggest(value, known)}")


def _check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r}.")


def _check_positive_if_given(name: str, value: float | None) -> None:
    if value is None:
        return
    if not isinstance(value, numbers.Real) or not 0 < value < np.inf:
        raise InputError(f"{name} must be a finite number above 0, not {value!r}.")


def _check_correlation(name: str, rho: float, size: int, correlation: str) -> None:
    """Raise unless ρ gives `size` variables a positive definite correlation matrix."""
    low = -1 / max(size - 1, 1) if correlation == "equal" else -1
    if not isinstance(rho, numbers.Real) or not low < rho < 1:
        raise InputError(f"{name} must lie strictly between {low:.3g} and 1, not {rho!r}.")


def _check_noise(
    family: str, p0: int, rho_e: float, sigma2: float, snr: float | None, mean: float | None
) -> None:
    """Raise unless the options that describe the noise are valid, and suit the family."""
    if not isinstance(sigma2, numbers.Real) or not 0 <= sigma2 < np.inf:
        raise InputError(f"sigma2 must be a finite number of at least 0, not {sigma2!r}.")
    _check_positive_if_given("snr", snr)
    _check_positive_if_given("mean", mean)
    if family != "gaussian" and (rho_e != 0 or snr is not None):
        raise InputError(f"rho_e and snr describe Gaussian errors. Leave them out for {family!r}.")
    if mean is not None and family not in _COUNT_FAMILIES:
        raise InputError(f"mean is the mean of counts. Leave it out for {family!r}.")
    if snr is not None and p0 == 0:
        raise InputError("With p0=0 there is no signal for snr to refer to. Give sigma2 instead.")
