"""A fit as `penrrr.inference` takes it, and the tests of its terms."""

from typing import Any

import pandas as pd

from penrrr import inference
from penrrr.core.data import Data
from penrrr.errors import InputError
from penrrr.inference import correlated, model_under_test
from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.inference.standardized import as_rows
from penrrr.record import FitRecord, SavedInference
from penrrr.results.fit_cache import FitCache
from penrrr.tuning import Source

#: The multiplications that summary() and save() may spend on p-values. They take some seconds.
_MAX_AUTOMATIC_COST = 1e10
#: Beyond so many responses that allowance grows with them, as the cost of the fit does.
_RESPONSES_AN_ALLOWANCE = 10_000


def _model_names(record: FitRecord) -> inference.ModelLabels:
    """The labels that inference puts on its tables."""
    design = record.design
    c = len(design.covariate_columns)
    moved_in_x = None if design.moved is None else design.moved[c:, c:]
    return inference.ModelLabels(design.terms, design.columns, design.responses, moved_in_x)


def usable_saved_inference(record: FitRecord) -> SavedInference | None:
    """What the fit's file held, unless that is outdated and the rows allow it to be found anew."""
    saved = record.saved_inference
    if saved is not None and saved.outdated and record.source is not None:
        return None
    return saved


def _source_to_test(record: FitRecord, cov_type: str | None) -> Source:
    if cov_type is None and record.related:
        raise InputError(
            "To allow for the groups, or a series, infer() needs the rows in memory, but this "
            "fit was made on Dask data. cov_type='nonrobust' treats the rows as independent."
        )
    return record.require_source("infer()")


def infer(
    record: FitRecord,
    cache: FitCache,
    cov_type: str | None = None,
    correlation: float | None = None,
    progress: bool | None = None,
) -> inference.CoefTest:
    """See `Results.infer`. The caller gets tables of its own, and cannot change the cached ones."""
    is_default = cov_type is None and correlation is None
    if isinstance(record.source, Data):
        record.source.X.check_unchanged()
    if is_default and cache.tests is not None:
        return cache.tests.copy()
    source = _source_to_test(record, cov_type)
    labels = _model_names(record)
    tests = inference.infer(source, record.fit, labels, cov_type, correlation, progress)
    if is_default:
        cache.tests = tests.copy()
    return tests


def tests_of_terms(record: FitRecord, cache: FitCache) -> SavedInference:
    """The terms' table of `infer`, which costs far less than its tables of the coefficients."""
    if cache.term_tests is None:
        if cache.tests is None:
            source = _source_to_test(record, None)
            table, note = inference.term_table(source, record.fit, _model_names(record))
        else:
            table, note = cache.tests.table, cache.tests.note
        cache.term_tests = SavedInference(table[TERM_COLUMNS].to_numpy(), note)
    return cache.term_tests


def automatic_tests(record: FitRecord, cache: FitCache) -> SavedInference:
    """The tests of the terms that a summary or a file gets, or the reason that there are none."""
    if cache.tests is None and cache.term_tests is None:
        saved = usable_saved_inference(record)
        if saved is not None:
            return saved
        if _takes_too_long(record):
            return SavedInference(None, "They take a while on data this large. Call infer() first.")
    try:
        return tests_of_terms(record, cache)
    except InputError as error:
        return SavedInference(None, str(error))


def _takes_too_long(record: FitRecord) -> bool:
    if record.source is None:
        return False
    if model_under_test.is_large(record.source, record.fit):
        return True
    allowances = max(len(record.design.responses) / _RESPONSES_AN_ALLOWANCE, 1)
    return model_under_test.infer_cost(record.source, record.fit) > allowances * _MAX_AUTOMATIC_COST


def proxies(record: FitRecord, correlation: float) -> pd.DataFrame:
    """See `Results.proxies`."""
    data = as_rows(record.require_source("proxies()"))
    return correlated.proxies(data, record.fit.importance, record.design.terms, correlation)


def resampling(
    record: FitRecord, what: str, n: int, seed: int, n_jobs: int | None, progress: bool | None
) -> inference.Resampling:
    """All that the method `what` needs to resample the training rows `n` times."""
    data = record.require_data(what)
    return inference.Resampling(
        data, record.outcome, _model_names(record), n, seed, n_jobs, progress
    )


def permutation_test(
    record: FitRecord,
    n: int,
    by: str,
    strata: Any,
    seed: int,
    n_jobs: int | None,
    progress: bool | None,
) -> inference.PermutationTest:
    """See `Results.permutation_test`."""
    resamples = resampling(record, "permutation_test()", n, seed, n_jobs, progress)
    labels = None
    if strata is not None:
        labels = record.require_sample("permutation_test()").align(strata, "strata")
    return inference.permutation_test(resamples, by, labels)
