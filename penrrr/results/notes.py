"""What a user should know about a fit: as warnings when it is made, and as the summary's notes.

A function that returns one message returns "" where there is nothing to say.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from penrrr.core.data import Data
from penrrr.errors import ConvergenceWarning, warn
from penrrr.record import FitRecord
from penrrr.text import listing, span
from penrrr.tuning import Outcome


def warn_about(record: FitRecord) -> None:
    """Warn of trouble in a new fit or in its tuning. The summary's notes will say it again."""
    if message := _convergence(record.outcome):
        warn(message, ConvergenceWarning)
    if message := _infinite_optima(record):
        warn(message)
    if message := _uniqueness(record):
        warn(message)


def warn_about_fit_alone(record: FitRecord) -> None:
    """Warn of trouble in a fit whose tuning has been warned of before."""
    no_response = np.zeros_like(record.fit.degenerate)
    untuned = replace(record.outcome, curve=None, degenerate_in_a_fold=no_response)
    warn_about(replace(record, outcome=untuned))


def notes_on_fit(record: FitRecord) -> list[str]:
    """The notes that end a summary."""
    notes = [
        _convergence(record.outcome),
        _infinite_optima(record),
        _uniqueness(record),
        *_ends_of_grids(record),
        *record.notes,
        _constant_columns(record),
        _covariates(record),
        _offset(record),
        _mixed_families(record),
        _binary_coding(record),
        _estimated_dispersions(record),
        _overdispersion(record),
        _unscaled_ridge(record.outcome),
        _standardized_responses(record),
    ]
    return [note for note in notes if note]


def about_trials(data: Data) -> list[str]:
    """A note on the numbers of trials, if there are any."""
    if data.trials is None:
        return []
    trials = data.trials[:, data.layout.likelihood.is_binary]
    per_cell = span(trials.min(), trials.max())
    return [f"Trials: {per_cell} a cell. Predictions and residuals are proportions."]


# Trouble, which is also warned of


def _convergence(outcome: Outcome) -> str:
    curve = outcome.curve
    sentences = []
    if curve is not None and not curve.converged.all():
        unconverged = int(np.sum(~curve.converged))
        sentences.append(f"{unconverged} of {len(curve.error)} candidates did not converge.")
    elif outcome.fit.converged:
        return ""

    entry = outcome.entry
    if not outcome.fit.converged:
        sentences.append("The returned fit did not converge.")
    elif curve is not None and entry is not None and not curve.converged[entry]:
        sentences.append("The returned fit converged, but its score in cv_curve is affected.")
    else:
        sentences.append("The returned fit is not among them.")
    sentences.append(f"Raise max_iter={outcome.plan.settings.control.max_iter} in penrrr.Control.")
    return " ".join(sentences)


def _infinite_optima(record: FitRecord) -> str:
    """One message for all the responses that push a linear predictor toward infinity."""
    names = record.design.responses
    noun = "class" if record.likelihood.is_multinomial else "response"
    degenerate = record.fit.degenerate
    absent = record.outcome.degenerate_in_a_fold & ~degenerate
    separated = record.fit.separated & ~degenerate
    sentences = []
    if degenerate.any():
        sentences.append(
            f"The {noun} {listing(names[degenerate])} is never seen, or never varies, so it "
            "gets no slopes and a mean just inside its range."
        )
    if absent.any():
        sentences.append(
            f"The {noun} {listing(names[absent])} is absent from a fold's training rows, or never "
            "varies there, which inflates the CV error."
        )
    if separated.any():
        sentences.append(
            f"Separation: the {noun} {listing(names[separated])} is predicted perfectly in some "
            "rows, so no finite optimum exists and the coefficients' size is arbitrary. A ridge or "
            "the lasso gives one, unless a covariate or an unpenalized term is the cause."
        )
    return " ".join(sentences)


def _uniqueness(record: FitRecord) -> str:
    if record.fit.unique:
        return ""
    return (
        "The predictors are collinear or outnumber the rows, so the unpenalized fit is not unique. "
        "This is the one of minimum norm; a ridge or a penalty gives a unique one."
    )


# Notes that only the summary has


def _ends_of_grids(record: FitRecord) -> list[str]:
    """Where the choice lies at the end of a list that the user gave, and a longer one exists."""
    if record.outcome.rule is None:
        return []
    plan = record.outcome.plan
    chosen = record.fit.candidate
    notes = []
    if chosen.penalty is not None and plan.lams is not None:
        # Once no term is left, a larger λ changes nothing.
        ceiling = None if record.fit.importance.any() else chosen.lam
        notes.append(_end_of_grid("lam", chosen.lam, plan.lams, floor=0, ceiling=ceiling))
    if plan.ranks is not None:
        full_rank = min(len(record.design.columns), record.likelihood.free_responses)
        notes.append(_end_of_grid("rank", chosen.rank, plan.ranks, floor=1, ceiling=full_rank))
    ridges = sorted({ridge for _, ridge in plan.pairs})
    if len(ridges) > 2:  # of two, either is at an end
        notes.append(_end_of_grid("ridge", chosen.ridge, ridges, floor=0, ceiling=None))
    return notes


def _end_of_grid(
    option: str, chosen: float, grid: Sequence[float], floor: float, ceiling: float | None
) -> str:
    """A note if the choice is at an end of its grid. No grid can pass `floor` or `ceiling`."""
    if len(grid) < 2:
        return ""
    if chosen == min(grid) and chosen != floor:
        end = "smallest"
    elif chosen == max(grid) and chosen != ceiling:
        end = "largest"
    else:
        return ""
    return f"The chosen {option} is the {end} one tried; a wider grid may do better."


def _constant_columns(record: FitRecord) -> str:
    constant = record.fit.constant
    if not len(constant):
        return ""
    given = ", given the covariates" if record.has_covariates else ""
    return f"No variation{given}, so no coefficients: {listing(record.design.columns[constant])}."


def _covariates(record: FitRecord) -> str:
    if not record.has_covariates:
        return ""
    names = record.design.covariate_columns
    if record.design.intercept:
        names = names[1:]
    note = f"Covariates, outside the penalty and the rank limit: {listing(names)}."
    if record.outcome.null_error > 0:
        note += " The null model has them too."
    return note


def _offset(record: FitRecord) -> str:
    design = record.design
    if design.offset is None:
        return ""
    if "offset" in design.given:
        return "Offset: given as values."
    return f"Offset: {listing(design.offset.labels)}."


def _mixed_families(record: FitRecord) -> str:
    parts = record.likelihood.parts
    if len(parts) == 1:
        return ""
    names = record.design.responses
    families = [f"{family} for {listing(names[responses])}" for family, responses in parts]
    return f"Families: {'; '.join(families)}."


def _binary_coding(record: FitRecord) -> str:
    levels = record.design.levels
    if not levels:
        return ""
    codings = [f"{name} is 1 for {success!r}" for name, (_, success) in levels.items()]
    return f"Binary responses: {listing(codings, 20)}."


def _estimated_dispersions(record: FitRecord) -> str:
    likelihood = record.likelihood
    responses = np.flatnonzero(likelihood.estimates_theta & likelihood.reports_dispersion)
    if not len(responses):
        return ""
    names = record.design.responses
    alphas = [f"{names[k]} {1 / record.fit.theta[k]:.3g}" for k in responses]
    return f"Dispersion alpha (variance mu + alpha mu^2): {listing(alphas, 8)}."


def _overdispersion(record: FitRecord) -> str:
    dispersions = record.outcome.dispersions
    if dispersions is None or (dispersions == 1).all():
        return ""
    names = record.design.responses
    overdispersed = [f"{names[k]} {dispersions[k]:.3g}" for k in np.flatnonzero(dispersions > 1)]
    return (
        "About a pilot fit, the responses vary more than their family allows. So "
        f"{record.outcome.plan.select.upper()} divides each log-likelihood by its dispersion: "
        f"{listing(overdispersed, 8)}."
    )


def _unscaled_ridge(outcome: Outcome) -> str:
    """In files of format versions 1 and 2, `penalty_factor` does not apply to the ridge."""
    settings = outcome.plan.settings
    is_unscaled = settings.penalty_factors is not None and settings.ridge_factors is None
    if not (is_unscaled and outcome.fit.candidate.ridge):
        return ""
    return (
        "In this fit's file, and in what at() makes of it, penalty_factor does not scale the "
        "ridge. In a new fit it does."
    )


def _standardized_responses(record: FitRecord) -> str:
    if (record.fit.y_scale == 1).all():
        return ""
    return "The responses were standardized for the fit and for the CV error."
