"""What goes into each plot of `Results`. `penrrr.plots` draws them, and loads matplotlib."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_choice, check_integer
from penrrr.inference import Bootstrap
from penrrr.plots.names import Labels, Relabeller
from penrrr.results import choice
from penrrr.results.influence import diagnose
from penrrr.results.ordination import Ordination, ordinate
from penrrr.results.rows import as_penalized, row_terms

if TYPE_CHECKING:
    from penrrr.formula import Sample
    from penrrr.plots.biplot import Layer
    from penrrr.results.results import Results

_CENTROIDS = 30  # more names than this would hide the sites


def _names(res: "Results", labels: Labels) -> Relabeller:
    design = res._design
    return Relabeller(labels, [*design.terms, *design.columns, *design.responses])


def cv(res: "Results", by: str | None, ax: Any) -> Any:
    from penrrr.plots.tuning import FIELDS, KEPT, draw_cv

    check_choice(by, "by", [None, *FIELDS])
    curve, plan = res.record.outcome.curve, res.record.outcome.plan
    if curve is None:
        raise InputError(
            "Nothing was chosen in this fit, so it has no curve. Leave out lam or rank, or "
            "give a list."
        )
    outcome, count = res.record.outcome, len(res._design.responses)
    rows = [
        (
            one.rank,
            "ridge" if plan.auto and not one.lam else str(one.penalty).lower(),
            float(f"{one.ridge:.2g}") if plan.auto and not plan.auto.ridges else one.ridge,
            str(one.refit).lower() + f" at {one.ratio:g}λ" * bool(one.ratio),
            one.shrink,
            one.whiten,
            one.n_responses or count,
            one.lam,
        )
        for one in curve.candidates
    ]
    table = pd.DataFrame(rows, columns=[*FIELDS, "lam"])
    table = table.assign(score=curve.error, se=curve.se, n_selected=curve.n_selected)
    table["flat"] = table["penalty"].isin(["none", "ridge"])
    chosen, least = curve.choose("cv"), choice.lowest(curve)
    marks = {"Minimum": least} | ({KEPT: chosen} if chosen != least else {})
    if not np.isnan(curve.se[chosen]):
        marks["One-SE rule"] = curve.choose("cv1se")
    what = f"Held-out mean {res.record.error_name}" if outcome.splits else plan.select.upper()
    # at() can leave every curve, as from the ridge to a λ above 0.
    entry = outcome.entry
    own = [*curve.along(res._fit.candidate), chosen][0] if entry is None else entry
    table["pinned"] = table.index == (choice.plain_ridge(curve) if plan.auto else None)
    if plan.auto:
        table = _of_auto(table, [own, *table.index[table["pinned"]], *marks.values()])
        by = by or "penalty"
    return draw_cv(table, marks, int(own), res.lam, what, by, ax)


def _of_auto(table: pd.DataFrame, marked: list[Any]) -> pd.DataFrame:
    """Only the best ridge and the marked ones; and each shrunk path as one curve."""
    ridges = table["score"][table["penalty"] == "ridge"]
    keep = ~table.index.isin(ridges.index) | table.index.isin([*marked, *ridges.nsmallest(1).index])
    paths = table.groupby(["penalty", "ridge", "shrink", "whiten"])
    one_rank = paths["lam"].transform("nunique") == paths["lam"].transform("size")
    follows = one_rank & (paths["rank"].transform("nunique") > 1)
    return table.assign(rank=table["rank"].mask(follows, 0))[keep]


def path(res: "Results", max_terms: int, labels: Labels, ax: Any) -> Any:
    from penrrr.plots.terms import draw_path

    most, table = check_integer(max_terms, "max_terms", 0), res.path
    keys = -table.max(), (table.to_numpy() > 0).argmax(axis=0), -res.importance[table.columns]
    table = table.iloc[:, np.lexsort(keys)].rename(columns=_names(res, labels))
    return draw_path(table, res.lam, most, ax)


def coef(
    res: "Results",
    kind: str,
    x: Any,
    standardize: bool,
    max_terms: int | None,
    labels: Labels,
    ax: Any,
) -> Any:
    from penrrr.plots.terms import draw_heatmap, draw_profiles

    check_choice(kind, "kind", ["heatmap", "lines"])
    check_choice(standardize, "standardize", [True, False])
    most = {"heatmap": 30, "lines": 7}[kind] if max_terms is None else max_terms
    most = check_integer(most, "max_terms", 1)
    rows, term = res.selected_rows, row_terms(res)
    importance, what = res._fit.importance[term], "Coefficient"
    if standardize:
        rows, what = as_penalized(res, rows / res._fit.y_scale), "Standardized coefficient"
    names = _names(res, labels)
    rows = rows.set_axis(names.columns(rows.index, res._terms(term)))
    rows = rows.set_axis(pd.Index(map(names, rows.columns), tupleize_cols=False), axis=1)
    rows = rows.iloc[np.argsort(-importance, kind="stable")]
    if kind == "heatmap":
        if x is not None:
            raise InputError("x= goes with kind='lines'.")
        kept = res._fit.A.any(axis=1) | (res._fit.candidate.n_responses == 0)
        return draw_heatmap(rows.loc[:, kept], rows.shape[1], most, what, ax)
    if x is not None:
        x = np.asarray(x)
        if x.shape != rows.shape[1:] or x.dtype.kind not in "iuf" or not np.isfinite(x).all():
            raise InputError(f"x needs a number for each of the {rows.shape[1]:,} responses.")
    return draw_profiles(rows, x, most, what, ax)


def biplot(
    res: "Results",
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
    from penrrr.plots.biplot import Layer, draw_biplot
    from penrrr.plots.sites import Sites

    check_choice(side_by_side, "side_by_side", [True, False])
    res.record.require_data("plot_biplot()")
    tables, names = ordinate(res, scaling, sites), _names(res, labels)
    which = _axes(components, len(tables.shares))
    species = tables.species.iloc[:, which]
    species = species.set_axis(pd.Index(map(names, species.index), tupleize_cols=False))
    lengths = np.linalg.norm(species, axis=1) * res._fit.A.any(axis=1)
    longest = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    longest = longest[: check_integer(max_responses, "max_responses", 0)]
    layers = _term_layers(res, tables, which, check_integer(max_terms, "max_terms", 0), names)
    layers.append(Layer("Responses", species.iloc[longest], len(species), scaling is None))

    gaussian = res.record.likelihood.is_gaussian.all()
    if scaling is None:
        title = "{} score in SDs ({:.1%} of Y's " + ("variance)" if gaussian else "deviance)")
        top = "Correlation (arrows)"
    else:
        title = "{} ({:.1%} of " + ("total variance)" if gaussian else "link-scale variance)")
        top = "Correlation (predictors)" if scaling == 2 else "Scaled correlation (predictors)"
    titles = [title.format(*each) for each in tables.shares.iloc[which].items()]
    scores = tables.sites.iloc[:, which].set_axis(titles, axis=1)
    if isinstance(site_labels, bool | np.bool_):
        site_labels = scores.index.to_flat_index() if site_labels else None
    marks = _by_row(res, color, "color"), _by_row(res, site_labels, "site_labels")
    return draw_biplot(Sites(scores, *marks), layers, top, side_by_side, ax)


def _axes(components: Any, count: int) -> list[int]:
    if components is None or not count:
        return list(range(min(count, 2)))
    which = [check_integer(h, "A component", 1, count) - 1 for h in np.ravel(components)]
    if not 1 <= len(set(which)) == len(which) <= 2:
        raise InputError("components must be one number, or two different ones.")
    return which


def _by_row(res: "Results", values: Any, option: str) -> pd.Series | None:
    if values is None:
        return None
    name = values if isinstance(values, str) else getattr(values, "name", None)
    return pd.Series(
        cast("Sample", res.record.sample).align(values, option), name=name
    ).infer_objects()


def _term_layers(
    res: "Results", tables: Ordination, which: list[int], most: int, names: Relabeller
) -> list["Layer"]:
    """The most important arrows and factors; and of those factors' levels, the commonest."""
    from penrrr.plots.biplot import Layer

    numbers, factors = row_terms(res), tables.centroids.index.get_level_values("term")
    terms = pd.Index(res._terms(numbers), object)
    is_factor = terms.isin(factors)
    order = np.argsort(-res._fit.importance[numbers], kind="stable")
    order = order[~(is_factor & terms.duplicated())[order]][:most]
    rows = order[~is_factor[order]]
    arrows = tables.arrows.iloc[rows, which]
    arrows.index = pd.Index(names.columns(arrows.index, terms[rows]), object)
    rows = np.argsort(-tables.counts.to_numpy(), kind="stable")
    centroids = tables.centroids.iloc[rows[factors[rows].isin(terms[order])][:_CENTROIDS], which]
    centroids.index = pd.Index([names.level(*each) for each in centroids.index], object)
    return [
        Layer("Predictors", arrows, int(np.sum(~is_factor)), own_axes=True),
        Layer("Centroids", centroids, len(factors)),
    ]


def diagnostics(res: "Results", max_labels: int, ax: Any) -> Any:
    from penrrr.plots.diagnostics import draw_diagnostics

    most = check_integer(max_labels, "max_labels", 0)
    measured = bool(res.record.likelihood.has_units.all())
    return draw_diagnostics(*diagnose(res, "plot_diagnostics()"), measured, most, ax)


def stability(res: "Results", boot: Bootstrap, max_terms: int, labels: Labels, ax: Any) -> Any:
    from penrrr.plots.terms import draw_stability

    own = res.importance
    if not (
        isinstance(boot, Bootstrap)
        and boot.table.index.equals(own.index)
        and np.allclose(boot.table["importance"], own, atol=0)
    ):
        raise InputError("boot must be what this fit's bootstrap() returned.")
    table = boot.table.rename(index=_names(res, labels))
    return draw_stability(table, boot.n, check_integer(max_terms, "max_terms", 1), ax)
