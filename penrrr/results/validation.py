"""Nested cross-validation: the whole call again without each fold, beside two baselines."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from penrrr import text
from penrrr.core.data import TEST, TRAIN, Data
from penrrr.core.estimate import Estimate
from penrrr.core.families import Likelihood
from penrrr.core.threads import check_run, one_blas_thread, progress_bar, workers
from penrrr.cv_option import about_folds, check_cv, make_folds
from penrrr.errors import ConvergenceWarning, InputError, check_integer, warn
from penrrr.formula import Sample
from penrrr.record import FitRecord
from penrrr.results.choice import scheme
from penrrr.tuning import Outcome
from penrrr.tuning.baselines import baselines
from penrrr.tuning.folds import independent_splits, random_folds
from penrrr.tuning.retuning import retune
from penrrr.tuning.standard_errors import standard_errors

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
        What was chosen without each fold.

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
        rows = [
            [name, text.number(error), text.number(se, 2), f"{share:.3f}"]
            + ([f"{more:+.3g}", text.number(more_se, 2)] if name != "model" else ["", ""])
            for name, error, se, share, more, more_se in self.table.itertuples()
            if not np.isnan(error)
        ]
        rows = [[cell.replace("nan", "") for cell in row] for row in rows]  # one split has no SE
        header = ["", "CV error", "SE", "R-squared", "Over the model", "Paired SE"]
        ranked = self.rsquared.sort_values(ascending=False, kind="stable")
        each = [[str(name), f"{round(value, 3) + 0.0:.3f}"] for name, value in ranked.items()]
        if len(each) > most:
            each[most - most // 2 : len(each) - most // 2] = [[f"({len(each) - most:,} more)", ""]]
        blocks = [
            text.Block(rows, "lrrrrr", header),
            text.Block(each, "lr", ["Response", "R-squared"]),
        ]
        low, high = (self.fits[["rank", "n_selected"]].agg(end) for end in ("min", "max"))
        ranks, terms = (text.span(*ends) for ends in zip(low, high))
        said = f"The folds' fits have rank {ranks}, and {terms} terms."
        return "Nested Cross-Validation", blocks, [*self._notes, said]

    def summary(self, max_responses: int = 12) -> "Summary":
        """The table, and the best and worst predicted responses, as a statsmodels `Summary`."""
        from penrrr.report import Report

        return Report(*self._parts(check_integer(max_responses, "max_responses", 1)))


class _Fold(NamedTuple):
    fit: Estimate
    means: np.ndarray  # of the held-out rows
    errors: np.ndarray  # 3 × q: the weighted sums, of the model, the ridge and the null
    weight: float


@one_blas_thread()
def _fold(
    data: Data, outcome: Outcome, family: Likelihood, train: Any, test: Any, seed: int
) -> _Fold:
    plan = outcome.recipe
    if plan.settings.summed_rows:
        plan = replace(plan, settings=replace(plan.settings, summed_rows=len(train)))
    try:
        fit, own = retune(data, outcome.folds, plan, train), data.take(train)
    except InputError as error:
        raise InputError(
            f"The tuning cannot be repeated on an outer fold's {len(train):,} training rows. "
            f"{error} Give cv outer folds whose training rows reach into more of the fit's own "
            "folds, or fit with more folds."
        ) from error
    ridge, null = baselines(own, random_folds(own, None, seed, None), plan.settings.control)

    X, U, Y = data.filled_from(train).X.take_rows(test), data.U[test], data.Y[test].T
    offset = 0.0 if data.offset is None else data.offset[test]
    weights = ~np.isnan(Y) * (1.0 if data.weights is None else data.weights[test])
    weights = weights * (1.0 if data.trials is None else data.trials[test].T)

    def linear(one: Estimate) -> np.ndarray:
        return (one.linear_model().linear_predictor(X, U) + offset).T

    # As in the fit's own folds: the null model's theta for all, and the units of all the rows.
    scale, theta = null.y_scale[:, None], null.theta[:, None]
    y, errors = np.where(np.isnan(Y), family.mean(linear(null)), Y), np.full((3, len(Y)), np.nan)
    for row, one in enumerate([fit, ridge, null]):
        if one is not None:
            cells = family.error(y / scale, linear(one) / scale, theta)
            errors[row] = (cells * weights).sum(axis=1) * (null.y_scale / outcome.fit.y_scale) ** 2
    weight = weights.sum() / (len(Y) if family.is_multinomial else 1)
    return _Fold(fit, family.mean(linear(fit)).T, errors, weight)


def cross_validate(
    record: FitRecord,
    outcome: Outcome,
    data: Data,
    sample: Sample,
    cv: Any,
    repeats: int,
    run: tuple[int, int | None, bool | None],
) -> CrossValidation:
    """`run` has the seed, `n_jobs` and `progress`."""
    seed, threads = check_run(*run)
    check_cv(cv, repeats, sample)
    # With the fit's own seed, the outer folds would be the inner ones.
    seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    folds = make_folds(cv, repeats, seed, sample, data)
    pairs = [(folds.rows(s, TRAIN), folds.rows(s, TEST)) for s in range(folds.n_splits)]
    calls = (delayed(_fold)(data, outcome, record.likelihood, *pair, seed) for pair in pairs)
    with workers(1):
        done = Parallel(threads, prefer="threads", return_as="generator")(calls)
        found = list(progress_bar(run[2], iterable=done, total=len(pairs), desc="penrrr"))
    if missed := sum(not each.fit.converged for each in found):
        message = f"The fit did not converge in {missed} of {len(found)} folds."
        warn(f"{message} Raise max_iter in penrrr.Control.", ConvergenceWarning)

    means, times = np.zeros(data.Y.shape), np.zeros((data.n, 1))
    for (_, test), each in zip(pairs, found):
        means[test] += each.means
        times[test] += 1
    sums, weights = np.array([each.errors for each in found]), np.array([f.weight for f in found])
    errors, independent = sums.sum(axis=2) / weights[:, None], independent_splits(folds)
    overall, responses = weights @ errors / weights.sum(), record.design.responses
    table = {
        "cv_error": overall,
        "cv_se": standard_errors(errors, independent),
        "rsquared": _gain(overall, overall[2]),
        "excess": overall - overall[0],
        "excess_se": standard_errors(errors - errors[:, :1], independent),
    }
    return CrossValidation(
        pd.DataFrame(means / np.where(times, times, np.nan), sample.index, responses),
        pd.Series(_gain(*sums.sum(axis=0)[::2]), responses, name="rsquared"),
        pd.DataFrame(table, ["model", "ridge", "null"]),
        pd.DataFrame([_chosen(each.fit) for each in found]).rename_axis("fold"),
        _notes(record, outcome, scheme(len(pairs), round(len(pairs) / independent)))
        + about_folds(cv, folds, data),
    )


def _gain(error: np.ndarray, null: np.ndarray) -> np.ndarray:
    return 1 - np.divide(error, null, out=np.ones(len(error)), where=null > 0)


def _chosen(fit: Estimate) -> dict[str, Any]:
    one = fit.candidate
    values = {name: getattr(one, name) for name in ("lam", "ridge", "whiten", "shrink")}
    first = {"rank": one.rank, "penalty": str(one.penalty).lower()}
    return first | values | {"n_selected": np.count_nonzero(fit.importance)}


def _notes(record: FitRecord, outcome: Outcome, folds: str) -> list[str]:
    design, scaled = record.design, " of standardized responses" * any(outcome.fit.y_scale != 1)
    covariates = len(design.covariate_columns) > design.intercept
    notes = [
        f"The mean {record.error_name}{scaled} in {folds}. Every choice was made again without "
        "each fold, the ridge's too. R-squared is the gain on the null model, which has "
        + ("only the covariates." if covariates else "no terms.")
    ]
    if outcome.rule is None and outcome.curve is not None:
        notes.append(
            "The values that at() gave this fit were held fixed. If you picked them from these "
            "rows, the model's error is optimistic."
        )
    return notes
