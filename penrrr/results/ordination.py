"""Sites, species, arrows and centroids on common axes, scaled as in vegan."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from penrrr.core.matrix import Matrix
from penrrr.errors import InputError, check_choice

if TYPE_CHECKING:
    from penrrr.formula import Design, Sample
    from penrrr.results.results import Results

#: The power of the singular values that each scaling gives the sites; the species get the rest.
_SITE_POWER = {1: 1.0, 2: 0.0, 3: 0.5}
_DENSE_CELLS = 2**22  # how much of X is copied at a time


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
        names = "sites", "species", "arrows", "centroids"
        sizes = ", ".join(f"{len(getattr(self, name)):,} {name}" for name in names)
        return f"<Ordination: {len(self.shares)} axes; {sizes}>"


def ordinate(res: "Results", scaling: int | None, sites: str) -> Ordination:
    check_choice(scaling, "scaling", [*_SITE_POWER, None])
    check_choice(sites, "sites", ["predictors", "responses"])
    gaussian = res.record.likelihood.is_gaussian
    if sites == "responses" and not gaussian.all():
        raise InputError(
            "sites='responses' needs Gaussian responses, since the axes of other families lie on "
            "the link's scale. Use sites='predictors'."
        )
    res.record.require_data("ordination()")
    sample, columns = cast("Sample", res.record.sample), res._predictor.columns
    weights = np.ones(len(sample.Y)) if sample.weights is None else sample.weights
    weights = weights / weights.mean()
    Y, resid, units = _responses(res, sample, weights)
    scores, A = res.transform().to_numpy(), res._predictor.model.At.T / units[:, None]

    if scaling is None:
        axes, shares = res._components, res.explained["Y"].to_numpy()
        to_sites = np.diag(np.average(scores**2, 0, weights) ** -0.5)
        loadings = res.loadings.to_numpy()
        species, arrows = loadings[len(res._design.columns) :], loadings[columns]
    else:
        scores, total = _centre(scores, weights), np.sum(weights @ Y**2)
        to_unit, sizes, directions = _principal_axes(scores * np.sqrt(weights)[:, None], A)
        axes, shares = pd.Index([f"RDA{h + 1}" for h in range(len(sizes))]), sizes**2 / total
        # vegan's constant, which makes sites × species the fitted values under every scaling.
        constant, stretch = total**0.25, np.sqrt(shares) ** _SITE_POWER[scaling]
        to_sites = to_unit * stretch * constant
        species = directions * np.sqrt(shares) / stretch * constant
        arrows = _correlations(sample.X, columns, scores @ to_unit, weights) * stretch

    if sites == "responses":
        scores = scores + resid @ np.linalg.pinv(A).T
    points = pd.DataFrame(scores @ to_sites, sample.index, axes)
    return Ordination(
        points,
        pd.DataFrame(species, res._design.responses, axes),
        pd.DataFrame(arrows, res._design.columns[columns], axes),
        *_centroids(res, sample, points, weights),
        pd.Series(shares, axes, name="share"),
    )


def _centre(M: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return M - np.average(M, 0, weights)


def _responses(res: "Results", sample: "Sample", weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The centred responses less any offset, and their residuals, in the units returned with them.

    The linear predictor stands in for a response that is not Gaussian, and for a missing cell.
    """
    gaussian, linear = res.record.likelihood.is_gaussian, res.predict(which="linear").to_numpy()
    Y = np.where(gaussian & ~np.isnan(sample.Y), sample.Y, linear)
    resid, Y = Y - linear, Y if sample.offset is None else Y - sample.offset
    scaled = gaussian & (np.ptp(Y, axis=0) > 0) & res.record.layout.standardize_y
    Y = _centre(Y, weights)
    units = np.where(scaled, np.sqrt(weights @ Y**2 / (len(Y) - 1)), 1.0)
    return Y / units, resid / units, units


def _principal_axes(scores: np.ndarray, A: np.ndarray) -> tuple[np.ndarray, ...]:
    """M, d and V, such that (scores·M)·diag(d)·Vᵀ is the SVD of scores·Aᵀ, for any A."""
    _, sizes, Vt = np.linalg.svd(np.linalg.qr(scores, "r") @ A.T, full_matrices=False)
    keep = sizes > 1e-12 * sizes.max(initial=0.0)
    sizes, V = sizes[keep], Vt[keep].T
    V *= np.sign(V[np.abs(V).argmax(axis=0), np.arange(len(sizes))])
    V[~A.any(axis=1)] = 0.0  # not just to within rounding
    return A.T @ V / sizes, sizes, V


def _correlations(
    X: Matrix, columns: np.ndarray, unit: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Of X's columns with centred scores whose weighted sums of squares are 1."""
    parts = []
    for some in np.array_split(columns, 1 + len(unit) * len(columns) // _DENSE_CELLS):
        part = _centre(X.dense(columns=some), weights)
        norms = np.sqrt(weights @ part**2)
        parts.append((part.T * weights) @ unit / np.where(norms > 0, norms, np.inf)[:, None])
    return np.vstack(parts)


def _coding(design: "Design", term: int) -> dict[bytes, Any]:
    """The level for each value of a term's columns, if the term is one factor that they name."""
    part, *other_lags = design.parts([term])
    factor = design.x.factors.get(design.x.labels[part])
    if other_lags or factor is None or factor.levels is None:
        return {}
    (((_, full),),) = design.x.codings[part]
    levels = dict(zip(_keys(factor.contrasts[full][0]), factor.levels))
    return levels if len(levels) == len(factor.levels) else {}


def _keys(M: np.ndarray) -> list[bytes]:
    return [row.tobytes() for row in M + 0.0]  # the sum turns −0 into 0


def _centroids(
    res: "Results", sample: "Sample", sites: pd.DataFrame, weights: np.ndarray
) -> tuple[pd.DataFrame, pd.Series]:
    # Levels are read back from X, since a fit does not keep the frame that it came from.
    design, values = res._design, sites.to_numpy()
    terms, levels, means, counts = [], [], [], []
    for term in res._predictor.terms:
        if coding := _coding(design, term):
            keys = _keys(sample.X.dense(columns=slice(*design.starts[term : term + 2])))
            number = {key: i for i, key in enumerate(coding)}
            codes, names = np.array([number[key] for key in keys]), list(coding.values())
            for code in np.unique(codes):
                rows = codes == code
                terms.append(design.terms[term])
                levels.append(names[code])
                means.append(np.average(values[rows], 0, weights[rows]))
                counts.append(rows.sum())
    index = pd.MultiIndex.from_arrays([terms, pd.Index(levels, object)], names=["term", "level"])
    table = pd.DataFrame(np.reshape(means, (len(index), sites.shape[1])), index, sites.columns)
    return table, pd.Series(counts, index, int, "count")
