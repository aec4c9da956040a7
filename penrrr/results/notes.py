"""What a user should know about a fit: as warnings when it is made, and as the summary's notes."""

from dataclasses import replace

import numpy as np

from penrrr.core.data import Data
from penrrr.errors import ConvergenceWarning, warn
from penrrr.record import FitRecord
from penrrr.text import listing, span
from penrrr.tuning import Outcome


def _convergence(outcome: Outcome) -> str:
    curve, control = outcome.curve, outcome.plan.settings.control
    missed = 0 if curve is None else int(np.sum(~curve.converged))
    if outcome.fit.converged and not missed:
        return ""
    parts = []
    if curve is not None and missed:
        parts.append(f"{missed} of {len(curve.error)} candidates did not converge.")
    entry = outcome.entry
    if not outcome.fit.converged:
        parts.append("The returned fit did not converge.")
    elif curve is not None and entry is not None and not curve.converged[entry]:
        parts.append("The returned fit converged, but its score in cv_curve is affected.")
    else:
        parts.append("The returned fit is not among them.")
    return " ".join([*parts, f"Raise max_iter={control.max_iter} in penrrr.Control."])


def _extremes(record: FitRecord, outcome: Outcome) -> str:
    """One message for all the responses that push a linear predictor toward infinity."""
    fit, names = outcome.fit, record.design.responses
    noun = "class" if record.likelihood.is_multinomial else "response"
    parts = []
    if fit.degenerate.any():
        parts.append(
            f"The {noun} {listing(names[fit.degenerate])} is never seen, or never varies, so it "
            "gets no slopes and a mean just inside its range."
        )
    if (absent := outcome.degenerate_in_a_fold & ~fit.degenerate).any():
        parts.append(
            f"The {noun} {listing(names[absent])} is absent from a fold's training rows, or never "
            "varies there, which inflates the CV error."
        )
    if (separated := fit.separated & ~fit.degenerate).any():
        parts.append(
            f"Separation: the {noun} {listing(names[separated])} is predicted perfectly in some "
            "rows, so no finite optimum exists and the coefficients' size is arbitrary. A ridge or "
            "the lasso gives one, unless a covariate or an unpenalized term is the cause."
        )
    return " ".join(parts)


def _uniqueness(outcome: Outcome) -> str:
    if outcome.fit.unique:
        return ""
    return (
        "The predictors are collinear or outnumber the rows, so the unpenalized fit is not unique. "
        "This is the one of minimum norm; a ridge or a penalty gives a unique one."
    )


def warn_about(record: FitRecord, outcome: Outcome, again: bool = False) -> None:
    """Warn of what the notes will also say; `again` leaves out what was said of the search."""
    if again:
        outcome = replace(
            outcome, curve=None, degenerate_in_a_fold=np.zeros_like(outcome.fit.degenerate)
        )
    if message := _convergence(outcome):
        warn(message, ConvergenceWarning)
    for message in filter(None, [_extremes(record, outcome), _uniqueness(outcome)]):
        warn(message)


def _edges(record: FitRecord, outcome: Outcome) -> list[str]:
    """Where the choice lies at the end of a list that the user gave, and a longer one exists."""
    plan, fit, notes = outcome.plan, outcome.fit, []
    if outcome.rule is None:
        return []
    one, design = fit.candidate, record.design
    most = min(len(design.columns), len(design.responses) - record.likelihood.is_multinomial)
    ridges = sorted({ridge for _, ridge in plan.pairs})
    grids = [
        (
            "lam",
            one.lam,
            plan.lams if one.penalty else None,
            0,
            None if fit.importance.any() else one.lam,
        ),
        ("rank", one.rank, plan.ranks, 1, most),
        ("ridge", one.ridge, ridges if len(ridges) > 2 else None, 0, None),
    ]
    for name, value, grid, floor, ceiling in grids:
        if grid and len(grid) > 1:
            for side, edge, limit in (
                ("smallest", min(grid), floor),
                ("largest", max(grid), ceiling),
            ):
                if value == edge and value != limit:
                    notes.append(
                        f"The chosen {name} is the {side} one tried; a wider grid may do better."
                    )
    return notes


def _overdispersion(record: FitRecord, outcome: Outcome) -> str:
    dispersions, names = outcome.dispersions, record.design.responses
    if dispersions is None or (dispersions == 1).all():
        return ""
    each = (f"{names[k]} {dispersions[k]:.3g}" for k in np.flatnonzero(dispersions > 1))
    return (
        "About a pilot fit, the responses vary more than their family allows. So "
        f"{outcome.plan.select.upper()} divides each log-likelihood by its dispersion: "
        f"{listing(each, 8)}."
    )


def _even_ridge(outcome: Outcome) -> str:
    settings = outcome.plan.settings
    scaled = settings.penalty_factors is None or settings.ridge_factors is not None
    if scaled or not outcome.fit.candidate.ridge:
        return ""
    return (
        "In this fit's file, and in what at() makes of it, penalty_factor does not scale the "
        "ridge. In a new fit it does."
    )


def about_trials(data: Data) -> list[str]:
    if data.trials is None:
        return []
    trials = data.trials[:, data.layout.likelihood.is_binary]
    each = span(trials.min(), trials.max())
    return [f"Trials: {each} a cell. Predictions and residuals are proportions."]


def notes(record: FitRecord, outcome: Outcome) -> list[str]:
    fit, design = outcome.fit, record.design
    found = [_convergence(outcome), _extremes(record, outcome), _uniqueness(outcome)]
    found += _edges(record, outcome) + record.notes
    covariates = design.covariate_columns[design.intercept :]
    if len(fit.constant):
        given = ", given the covariates" if len(covariates) else ""
        found.append(
            f"No variation{given}, so no coefficients: {listing(design.columns[fit.constant])}."
        )
    if len(covariates):
        found.append(
            f"Covariates, outside the penalty and the rank limit: {listing(covariates)}."
            + " The null model has them too." * bool(outcome.null_error > 0)
        )
    if design.offset is not None:
        named = "given as values" if "offset" in design.given else listing(design.offset.labels)
        found.append(f"Offset: {named}.")
    if len(parts := record.likelihood.parts) > 1:
        each = (f"{family} for {listing(design.responses[rows])}" for family, rows in parts)
        found.append(f"Families: {'; '.join(each)}.")
    if design.levels:
        coded = (f"{name} is 1 for {levels[1]!r}" for name, levels in design.levels.items())
        found.append(f"Binary responses: {listing(coded, 20)}.")
    likelihood = record.likelihood
    if rows := np.flatnonzero(likelihood.estimates_theta & likelihood.reports_dispersion).tolist():
        alphas = (f"{design.responses[k]} {1 / fit.theta[k]:.3g}" for k in rows)
        found.append(f"Dispersion alpha (variance mu + alpha mu^2): {listing(alphas, 8)}.")
    found += [_overdispersion(record, outcome), _even_ridge(outcome)]
    if (fit.y_scale != 1).any():
        found.append("The responses were standardized for the fit and for the CV error.")
    return list(filter(None, found))
