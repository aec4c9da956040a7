"""`Results.at`: another fit to the same rows, with no new cross-validation."""

import math
from dataclasses import replace

from penrrr.errors import InputError, check_amount, check_integer
from penrrr.record import FitRecord
from penrrr.results.notes import warn_about_fit_alone
from penrrr.tuning import neighbours


def record_at(
    record: FitRecord,
    lam: float | None,
    n_selected: int | None,
    rank: int | None,
    select: str | None,
) -> FitRecord:
    """The record of the fit that the one option which is not None asks for."""
    given = [option for option in (lam, n_selected, rank, select) if option is not None]
    if len(given) != 1:
        raise InputError("at() takes exactly one of lam, n_selected, rank and select.")
    source = record.require_source("at()")
    if select is not None:
        outcome = neighbours.choose_again(source, record.outcome, select)
    elif rank is not None:
        outcome = neighbours.move_to_rank(source, record.outcome, check_integer(rank, "rank", 1))
    elif record.fit.candidate.penalty is None:
        raise InputError("A fit with penalty=None has no path.")
    elif lam is not None:
        outcome = neighbours.move_to_lam(source, record.outcome, check_amount(lam, "lam"))
    else:
        # A short list has at most so many terms, but a point of a path has just so many.
        most = len(record.design.terms) if record.outcome.plan.auto is None else math.inf
        size = check_integer(n_selected, "n_selected", 0, most)
        outcome = neighbours.move_to_size(source, record.outcome, size)
    # What a file held was about the old fit.
    other = replace(record, outcome=outcome, saved_inference=None, row_summary=None)
    warn_about_fit_alone(other)
    return other
