"""Sites, species, arrows and centroids on common axes, scaled as in vegan."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.matrix import Matrix
from penrrr.errors import InputError, check_choice
from penrrr.formula import Design, Sample
from penrrr.record import FitRecord
from penrrr.results.prediction_rule import fitted_linear_predictor, fitted_scores

#: The power of the singular values that each scaling gives the sites; the species get the rest.
_SITE_POWER = {1: 1.0, 2: 0.0, 3: 0.5}
_DENSE_CELLS = 2**22  # how much of X is copied at a time
_NEGLIGIBLE = 1e-12  # a singular value below this share of the largest is rounding


@dataclass(frozen=True, eq=False, repr=False)
class Ordination:
    """What `Results.ordination` returns: tables with a column for each axis.

    Attributes
    ----------
    sites : DataFrame
        The rows' scores.
    species : DataFrame
        The responses' scores.
    arrows : DataFrame
        A row for each selected column of X: its correlations with the sites' scores from the
        predictors, shortened under scalings 1 and 3. vegan calls these "biplot".
    centroids : DataFrame
        The mean of `sites` at each level of each selected factor, indexed by term and level.
    counts : Series
        How many sites each centroid stands for.
    shares : Series
        Each axis's share of the responses' total variance; see `Results.ordination`.

    Examples
    --------
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate()
    >>> df["soil"] = ["clay", "sand"] * 50
    >>> res = penrrr.fit("Y1 + ... + Y10 ~ X1 + soil", df, rank=2, penalty=None)
    >>> res.ordination().counts["soil"].to_dict()
    {'clay': 50, 'sand': 50}
    """

    sites: pd.DataFrame
    species: pd.DataFrame
    arrows: pd.DataFrame
    centroids: pd.DataFrame
    counts: pd.Series
    shares: pd.Series

    def __repr__(self) -> str:
        return (
            f"<Ordination: {len(self.shares)} axes; {len(self.sites):,} sites, "
            f"{len(self.species):,} species, {len(self.arrows):,} arrows, "
            f"{len(self.centroids):,} centroids>"
        )


class _OrdinationAxes(NamedTuple):
    """The k axes of an ordination, and the variables' places on them."""

    names: pd.Index
    shares: np.ndarray  # k
    to_sites: np.ndarray  # r × k: turns the components' scores into the sites' scores
    species: np.ndarray  # q × k
    arrows: np.ndarray  # selected columns × k


class _ScaledResponses(NamedTuple):
    """The responses as an ordination sees them, each divided by its `scale`."""

    centred: np.ndarray  # n × q, less any offset
    residuals: np.ndarray  # n × q
    scale: np.ndarray  # q: the SD of a standardized response, and otherwise 1


def ordinate(record: FitRecord, scaling: int | None, sites: str) -> Ordination:
    """See `Results.ordination`."""
    check_choice(scaling, "scaling", [*_SITE_POWER, None])
    check_choice(sites, "sites", ["predictors", "responses"])
    if sites == "responses" and not record.likelihood.is_gaussian.all():
        raise InputError(
            "sites='responses' needs Gaussian responses, since the axes of other families lie on "
            "the link's scale. Use sites='predictors'."
        )
    sample = record.require_sample("ordination()")
    weights = np.ones(len(sample.Y)) if sample.weights is None else sample.weights
    weights = weights / weights.mean()
    responses = _scaled_responses(record, sample, weights)
    scores = fitted_scores(record, sample)
    A = record.fit.linear_model().At.T / responses.scale[:, None]

    if scaling is None:
        axes = _component_axes(record, scores, weights)
    else:
        scores = _centre(scores, weights)
        total = np.sum(weights @ responses.centred**2)
        axes = _vegan_axes(sample.X, record.selected_columns, scores, A, weights, total, scaling)
    if sites == "responses":
        scores = scores + responses.residuals @ np.linalg.pinv(A).T

    design = record.design
    site_table = pd.DataFrame(scores @ axes.to_sites, sample.index, axes.names)
    centroids, counts = _centroids(record, sample.X, site_table, weights)
    return Ordination(
        sites=site_table,
        species=pd.DataFrame(axes.species, design.responses, axes.names),
        arrows=pd.DataFrame(axes.arrows, design.columns[record.selected_columns], axes.names),
        centroids=centroids,
        counts=counts,
        shares=pd.Series(axes.shares, axes.names, name="share"),
    )


def _centre(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return values - np.average(values, axis=0, weights=weights)


def _scaled_responses(record: FitRecord, sample: Sample, weights: np.ndarray) -> _ScaledResponses:
    """The responses, with the linear predictor in any cell that is missing or not Gaussian."""
    is_gaussian = record.likelihood.is_gaussian
    eta = fitted_linear_predictor(record, sample)
    Y = np.where(is_gaussian & ~np.isnan(sample.Y), sample.Y, eta)
    residuals = Y - eta
    if sample.offset is not None:
        Y = Y - sample.offset
    is_standardized = is_gaussian & (np.ptp(Y, axis=0) > 0) & record.layout.standardize_y
    Y = _centre(Y, weights)
    sds = np.sqrt(weights @ Y**2 / (len(Y) - 1))
    scale = np.where(is_standardized, sds, 1.0)
    return _ScaledResponses(Y / scale, residuals / scale, scale)


def _component_axes(record: FitRecord, scores: np.ndarray, weights: np.ndarray) -> _OrdinationAxes:
    """The fit's own components, with the scores in SDs and the variables at their loadings."""
    loadings = record.fit.loadings
    mean_squares = np.average(scores**2, axis=0, weights=weights)
    return _OrdinationAxes(
        names=record.component_names,
        shares=record.fit.explained[:, 0].copy(),
        to_sites=np.diag(mean_squares**-0.5),
        species=loadings[len(record.design.columns) :].copy(),
        arrows=loadings[record.selected_columns],
    )


def _vegan_axes(
    X: Matrix,
    columns: np.ndarray,
    scores: np.ndarray,
    A: np.ndarray,
    weights: np.ndarray,
    total: float,
    scaling: int,
) -> _OrdinationAxes:
    """The principal axes of the fitted values scores·Aᵀ, with arrows for these `columns` of X.

    The scores are centred, and `total` is the responses' weighted sum of squares.
    """
    singular_values, directions = _principal_axes(scores * np.sqrt(weights)[:, None], A)
    to_unit_scores = A.T @ directions / singular_values
    shares = singular_values**2 / total
    stretch = np.sqrt(shares) ** _SITE_POWER[scaling]
    # vegan's constant, which makes sites × species the fitted values under every scaling
    constant = total**0.25
    return _OrdinationAxes(
        names=pd.Index([f"RDA{h + 1}" for h in range(len(shares))]),
        shares=shares,
        to_sites=to_unit_scores * stretch * constant,
        species=directions * np.sqrt(shares) / stretch * constant,
        arrows=_correlations(X, columns, scores @ to_unit_scores, weights) * stretch,
    )


def _principal_axes(scores: np.ndarray, A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The k singular values of scores·Aᵀ that are not zero, and its right vectors, q × k."""
    triangle = np.linalg.qr(scores, "r")
    _, singular_values, Vt = np.linalg.svd(triangle @ A.T, full_matrices=False)
    keep = singular_values > _NEGLIGIBLE * singular_values.max(initial=0.0)
    V = Vt[keep].T
    largest_entries = V[np.abs(V).argmax(axis=0), np.arange(V.shape[1])]
    V *= np.sign(largest_entries)
    V[~A.any(axis=1)] = 0.0  # a response without slopes lies exactly at the origin
    return singular_values[keep], V


def _correlations(
    X: Matrix, columns: np.ndarray, unit_scores: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The correlations of X's `columns` with centred scores whose weighted squares sum to 1."""
    n_blocks = 1 + len(unit_scores) * len(columns) // _DENSE_CELLS
    correlations = []
    for block in np.array_split(columns, n_blocks):
        centred = _centre(X.dense(columns=block), weights)
        norms = np.sqrt(weights @ centred**2)
        products = (centred.T * weights) @ unit_scores
        correlations.append(products / np.where(norms > 0, norms, np.inf)[:, None])
    return np.vstack(correlations)


def _centroids(
    record: FitRecord, X: Matrix, sites: pd.DataFrame, weights: np.ndarray
) -> tuple[pd.DataFrame, pd.Series]:
    """`Ordination.centroids` and `Ordination.counts`."""
    site_scores = sites.to_numpy()
    terms = []
    levels = []
    means = []
    counts = []
    for term in record.selected_terms:
        for level, rows in _rows_of_levels(record, X, term):
            terms.append(record.design.terms[term])
            levels.append(level)
            means.append(np.average(site_scores[rows], axis=0, weights=weights[rows]))
            counts.append(len(rows))
    index = pd.MultiIndex.from_arrays([terms, pd.Index(levels, object)], names=["term", "level"])
    centroids = np.reshape(means, (len(index), sites.shape[1]))  # even if there are none
    return pd.DataFrame(centroids, index, sites.columns), pd.Series(counts, index, int, "count")


def _rows_of_levels(record: FitRecord, X: Matrix, term: int) -> list[tuple[Any, np.ndarray]]:
    """Each level that occurs in a term, with the numbers of its rows; none unless it is a factor.

    The levels are read back from X, since a fit does not keep the frame that it came from.
    """
    level_of_key = _levels_by_key(record.design, term)
    if not level_of_key:
        return []
    levels = list(level_of_key.values())
    code_of_key = {key: code for code, key in enumerate(level_of_key)}
    keys = _row_keys(X.dense(columns=record.layout.span(term)))
    codes = np.array([code_of_key[key] for key in keys])
    return [(levels[code], np.flatnonzero(codes == code)) for code in np.unique(codes)]


def _levels_by_key(design: Design, term: int) -> dict[bytes, Any]:
    """The level that each row of a term's columns stands for, under that row's key.

    It is empty unless the term is a single factor whose columns tell all its levels apart.
    """
    part, *other_lags = design.parts([term])
    factor = design.x.factors.get(design.x.labels[part])
    if other_lags or factor is None or factor.levels is None:
        return {}
    (coding,) = design.x.codings[part]
    ((_, is_full_rank),) = coding
    contrast_matrix, _ = factor.contrasts[is_full_rank]
    levels = dict(zip(_row_keys(contrast_matrix), factor.levels))
    return levels if len(levels) == len(factor.levels) else {}


def _row_keys(matrix: np.ndarray) -> list[bytes]:
    """Each row's bytes, by which equal rows can be looked up."""
    return [row.tobytes() for row in matrix + 0.0]  # the sum turns −0 into 0
