"""`load` and `compare`: the public functions that make or take a `Results`."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import pandas as pd

from penrrr import storage
from penrrr.errors import InputError, check_choice
from penrrr.results.comparison import comparison_table
from penrrr.results.results import Results


def load(
    path: str | PathLike[str], eval_env: Mapping[str, Any] | None = None, trusted: bool = False
) -> Results:
    """Read a file written by `Results.save`.

    The file's formula may use arithmetic, patsy's transforms, a fixed list of pure functions and
    methods, and what `eval_env` holds. Any other code is refused, and nothing is imported.

    Parameters
    ----------
    path : str or path
    eval_env : mapping, optional
        Your own functions and modules, under their names in the formula.
    trusted : bool
        Whether the file may import any module and run any code.

    Examples
    --------
    >>> import os, tempfile, penrrr
    >>> df, truth = penrrr.datasets.simulate()
    >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     res.save(os.path.join(folder, "fit.penrrr"))
    ...     again = penrrr.load(os.path.join(folder, "fit.penrrr"))
    >>> again.coef.equals(res.coef)
    True
    """
    check_choice(trusted, "trusted", [True, False])
    if not isinstance(eval_env, Mapping | None):
        raise InputError(
            f"eval_env must map names to your functions, as in {{'half': half}}; got {eval_env!r}."
        )
    return Results(storage.read(path, eval_env or {}, trusted))


def compare(*results: Results, cv_error: bool = True, **named: Results) -> pd.DataFrame:
    """A column for each fit: its tuning in ``.loc["fit"]``, its terms in ``.loc["selected"]``.

    Terms that more fits selected come first. A fit is named by its keyword, or else its penalty;
    a short list by its size, as in "list of 10".

    CV errors can be compared only on the same rows, responses, scale and folds, so fits that
    differ in those are refused. ``cv_error=False`` leaves the errors out, and compares any fits.
    The runs of a series depend on the model, so there each call is scored again on the folds of
    the first that found any. `cv_error` favours the fit that had more candidates; `cv_rsquared` is
    the summary's, which allows for that. `cv_diff` is the CV error less the lowest, and
    `cv_diff_se` its SE, paired over the splits; that is NaN if either fit's file lacks the rows.

    Examples
    --------
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate()
    >>> fits = [penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, penalty=p) for p in ("lasso", "hard")]
    >>> penrrr.compare(*fits).loc["selected"].loc["X1"].to_dict()
    {'lasso': True, 'hard': True}
    """
    every = [*results, *named.values()]
    if not every or not all(isinstance(res, Results) for res in every):
        raise InputError("compare() takes one or more Results, such as compare(first, second).")
    check_choice(cv_error, "cv_error", [True, False])
    unnamed_records = [res.record for res in results]
    named_records = {name: res.record for name, res in named.items()}
    return comparison_table(unnamed_records, named_records, cv_error)
