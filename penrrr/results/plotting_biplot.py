"""What goes into `Results.plot_biplot`. `penrrr.plots` draws it, and loads matplotlib."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_choice, check_integer
from penrrr.formula import Sample
from penrrr.plots.names import Labels, Relabeller
from penrrr.record import FitRecord
from penrrr.results.ordination import Ordination, ordinate
from penrrr.results.plotting import display_names, renamed

if TYPE_CHECKING:
    from penrrr.plots.biplot import Layer

_MAX_CENTROIDS = 30  # more names than this would hide the sites


def plot_biplot(
    record: FitRecord,
    components: Any,
    *,
    scaling: int | None,
    sites: str,
    site_labels: Any,
    color: Any,
    side_by_side: bool,
    max_terms: int,
    max_responses: int,
    labels: Labels,
    ax: Any,
) -> Any:
    """See `Results.plot_biplot`."""
    from penrrr.plots.biplot import Layer, draw_biplot
    from penrrr.plots.sites import Sites

    check_choice(side_by_side, "side_by_side", [True, False])
    sample = record.require_sample("plot_biplot()")
    ordination = ordinate(record, scaling, sites)
    names = display_names(record, labels)
    axes = _axes_to_show(components, len(ordination.shares))
    max_responses = check_integer(max_responses, "max_responses", 0)
    max_terms = check_integer(max_terms, "max_terms", 0)

    species = ordination.species.iloc[:, axes]
    species = species.set_axis(renamed(species.index, names))
    longest = _longest_arrows(species, record.has_slopes)[:max_responses]
    layers = _term_layers(record, ordination, axes, max_terms, names)
    layers.append(Layer("Responses", species.iloc[longest], len(species), scaling is None))

    is_gaussian = bool(record.likelihood.is_gaussian.all())
    titles = [
        _axis_title(name, share, scaling, is_gaussian)
        for name, share in ordination.shares.iloc[axes].items()
    ]
    scores = ordination.sites.iloc[:, axes].set_axis(titles, axis=1)
    if isinstance(site_labels, bool | np.bool_):
        site_labels = scores.index.to_flat_index() if site_labels else None
    colors = _by_row(sample, color, "color")
    site_names = _by_row(sample, site_labels, "site_labels")
    points = Sites(scores, colors, site_names)
    return draw_biplot(points, layers, _top_title(scaling), side_by_side, ax)


def _axes_to_show(components: Any, n_axes: int) -> list[int]:
    """The option `components`, counted from 0."""
    if components is None or n_axes == 0:
        return list(range(min(n_axes, 2)))
    axes = [check_integer(h, "A component", 1, n_axes) - 1 for h in np.ravel(components)]
    if len(axes) not in (1, 2) or len(set(axes)) < len(axes):
        raise InputError("components must be one number, or two different ones.")
    return axes


def _axis_title(name: str, share: float, scaling: int | None, is_gaussian: bool) -> str:
    if scaling is None:
        whole = "variance" if is_gaussian else "deviance"
        return f"{name} score in SDs ({share:.1%} of Y's {whole})"
    whole = "total variance" if is_gaussian else "link-scale variance"
    return f"{name} ({share:.1%} of {whole})"


def _top_title(scaling: int | None) -> str:
    """The title of the top axis, on which arrows are read."""
    if scaling is None:
        return "Correlation (arrows)"
    if scaling == 2:
        return "Correlation (predictors)"
    return "Scaled correlation (predictors)"


def _by_row(sample: Sample, values: Any, option: str) -> pd.Series | None:
    """An option that is a column's name or has a value for each row, as a named Series."""
    if values is None:
        return None
    name = values if isinstance(values, str) else getattr(values, "name", None)
    return pd.Series(sample.align(values, option), name=name).infer_objects()


def _longest_arrows(species: pd.DataFrame, has_slopes: np.ndarray) -> np.ndarray:
    """The numbers of the responses that have an arrow at all, the longest first."""
    lengths = np.linalg.norm(species, axis=1) * has_slopes
    return np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]


def _term_layers(
    record: FitRecord, ordination: Ordination, axes: list[int], max_terms: int, names: Relabeller
) -> list["Layer"]:
    """The first arrows and factors of the ranking; and of those factors' levels, the commonest."""
    from penrrr.plots.biplot import Layer

    # These have a value for each selected column, as `ordination.arrows` has a row.
    column_terms = pd.Index(record.term_names(record.selected_column_terms), object)
    places = record.places[record.selected_column_terms]
    centroid_terms = ordination.centroids.index.get_level_values("term")
    is_factor = column_terms.isin(centroid_terms)
    # A factor counts once, so its first column stands for the rest.
    is_counted = ~(is_factor & column_terms.duplicated())
    ranked = np.argsort(places, kind="stable")
    leading = ranked[is_counted[ranked]][:max_terms]

    numeric = leading[~is_factor[leading]]
    arrows = ordination.arrows.iloc[numeric, axes]
    arrows.index = pd.Index(names.columns(arrows.index, column_terms[numeric]), object)

    commonest = np.argsort(-ordination.counts.to_numpy(), kind="stable")
    of_leading_factor = centroid_terms[commonest].isin(column_terms[leading])
    centroids = ordination.centroids.iloc[commonest[of_leading_factor][:_MAX_CENTROIDS], axes]
    level_names = [names.level(term, level) for term, level in centroids.index]
    centroids.index = pd.Index(level_names, object)
    return [
        Layer("Predictors", arrows, int(np.sum(~is_factor)), own_axes=True),
        Layer("Centroids", centroids, len(centroid_terms)),
    ]
