"""`Results.cross_validate`: its options, and labels for what `tuning.nested` finds."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr import text
from penrrr.core.estimate import Estimate
from penrrr.core.threads import check_run
from penrrr.cv_option import about_folds, check_cv, make_folds
from penrrr.errors import ConvergenceWarning, check_integer, warn
from penrrr.record import FitRecord
from penrrr.results.choice import describe_folds, penalty_label
from penrrr.tuning.nested import MODELS, NestedOutcome, nested_cross_validation

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(text.Displayed):
    """What `Results.cross_validate` returns.

    Attributes
    ----------
    predictions : DataFrame
        Each row's means from a fit that never saw it, averaged over the repeats.
    rsquared : Series
        For each response, 1 less its held-out error over the null model's.
    table : DataFrame
        For the "model", a tuned "ridge" and the "null" model, which has only the covariates:
        `cv_error` as in `cv_curve`, `cv_se`, `rsquared`, and the `excess` over the model's error
        with its paired `excess_se`. The ridge is NaN where the data is too large for it.
    fits : DataFrame
        What was chosen without each fold, under the names of `cv_curve`. A short list has the
        penalty "forward", or the refit "ridge".

    Examples
    --------
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate()
    >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, penalty="scad")
    >>> res.cross_validate().predictions.shape
    (100, 10)
    """

    predictions: pd.DataFrame
    rsquared: pd.Series
    table: pd.DataFrame
    fits: pd.DataFrame
    _notes: list[str]
    _shown = 6

    def _parts(self, most: int) -> tuple[str, list[text.Block], list[str]]:
        blocks = [_models_block(self.table), _responses_block(self.rsquared, most)]
        ranks = text.span(self.fits["rank"].min(), self.fits["rank"].max())
        sizes = text.span(self.fits["n_selected"].min(), self.fits["n_selected"].max())
        about_fits = f"The folds' fits have rank {ranks}, and {sizes} terms."
        return "Nested Cross-Validation", blocks, [*self._notes, about_fits]

    def summary(self, max_responses: int = 12) -> "Summary":
        """The table, and the best and worst predicted responses, as a statsmodels `Summary`."""
        from penrrr.report import Report

        return Report(*self._parts(check_integer(max_responses, "max_responses", 1)))


def _models_block(table: pd.DataFrame) -> text.Block:
    """`CrossValidation.table` as text, without a ridge that was not fitted."""
    rows = []
    for name, error, se, rsquared, excess, excess_se in table.itertuples():
        if np.isnan(error):
            continue
        cells = [name, text.number(error), text.number(se, 2), f"{rsquared:.3f}"]
        if name == "model":
            cells += ["", ""]
        else:
            cells += [f"{excess:+.3g}", text.number(excess_se, 2)]
        rows.append([cell.replace("nan", "") for cell in cells])  # one split has no SE
    header = ["", "CV error", "SE", "R-squared", "Over the model", "Paired SE"]
    return text.Block(rows, "lrrrrr", header)


def _responses_block(rsquared: pd.Series, most: int) -> text.Block:
    """The responses by their R², highest first. Of more than `most`, the middle is left out."""
    ranked = rsquared.sort_values(ascending=False, kind="stable")
    # Adding 0.0 turns −0 into 0.
    rows = [[str(name), f"{round(value, 3) + 0.0:.3f}"] for name, value in ranked.items()]
    if len(rows) > most:
        n_worst = most // 2
        best = rows[: most - n_worst]
        worst = rows[len(rows) - n_worst :]
        rows = [*best, [f"({len(rows) - most:,} more)", ""], *worst]
    return text.Block(rows, "lr", ["Response", "R-squared"])


def cross_validate(
    record: FitRecord, cv: Any, repeats: int, seed: int, n_jobs: int | None, progress: bool | None
) -> CrossValidation:
    """See `Results.cross_validate`."""
    data = record.require_data("cross_validate()")
    sample = record.require_sample("cross_validate()")
    seed, threads = check_run(seed, n_jobs, progress)
    check_cv(cv, repeats, sample)
    # With the fit's own seed, the outer folds would be the inner ones.
    outer_seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    folds = make_folds(cv, repeats, outer_seed, sample, data)
    nested = nested_cross_validation(data, record.outcome, folds, outer_seed, threads, progress)
    _warn_if_unconverged(nested.fits)

    responses = record.design.responses
    table = {
        "cv_error": nested.error,
        "cv_se": nested.error_se,
        "rsquared": nested.rsquared,
        "excess": nested.excess,
        "excess_se": nested.excess_se,
    }
    return CrossValidation(
        pd.DataFrame(nested.predictions, sample.index, responses),
        pd.Series(nested.response_rsquared, responses, name="rsquared"),
        pd.DataFrame(table, list(MODELS)),
        pd.DataFrame([_choices(fit) for fit in nested.fits]).rename_axis("fold"),
        _notes(record, nested) + about_folds(cv, folds, data),
    )


def _warn_if_unconverged(fits: list[Estimate]) -> None:
    unconverged = sum(not fit.converged for fit in fits)
    if unconverged:
        warn(
            f"The fit did not converge in {unconverged} of {len(fits)} folds. "
            "Raise max_iter in penrrr.Control.",
            ConvergenceWarning,
        )


def _choices(fit: Estimate) -> dict[str, Any]:
    """One row of `CrossValidation.fits`."""
    candidate = fit.candidate
    return {
        "rank": candidate.rank,
        "penalty": penalty_label(candidate.penalty),
        "lam": candidate.lam,
        "ridge": candidate.ridge,
        "whiten": candidate.whiten,
        "shrink": candidate.shrink,
        "per_response": candidate.per_response,
        "refit": penalty_label(candidate.refit),
        "n_selected": np.count_nonzero(fit.importance),
    }


def _notes(record: FitRecord, nested: NestedOutcome) -> list[str]:
    """What the errors are, and whether they are optimistic."""
    error_name = record.error_name
    if (record.fit.y_scale != 1).any():
        error_name += " of standardized responses"
    folds = describe_folds(len(nested.fits), nested.repeats)
    null_terms = "only the covariates" if record.has_covariates else "no terms"
    notes = [
        f"The mean {error_name} in {folds}. Every choice was made again without each fold, the "
        f"ridge's too. R-squared is the gain on the null model, which has {null_terms}."
    ]
    if record.fit.candidate.is_short_list:
        notes.append("The model selects its terms within each fold; the ridge has all of them.")
    if record.outcome.rule is None and record.outcome.curve is not None:
        notes.append(
            "The values that at() gave this fit were held fixed. If you picked them from these "
            "rows, the model's error is optimistic."
        )
    return notes
