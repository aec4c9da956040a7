"""A fitted model, its summary and its file."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, check_choice
from penrrr.results import storage
from penrrr.results.results import Results

__all__ = ["Results", "compare", "load"]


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
    return Results(*storage.read(path, eval_env or {}, trusted))


def compare(*results: Results, **named: Results) -> pd.DataFrame:
    """A column for each fit: its tuning in ``.loc["fit"]``, its terms in ``.loc["selected"]``.

    Terms that more fits selected come first. A fit is named by its keyword, or else its penalty.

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
    names = [str(res.penalty).lower() + (f"+{res.refit}" if res.refit else "") for res in results]
    taken = [*names, *named]
    names = [f"{name} ({i})" if taken.count(name) > 1 else name for i, name in enumerate(names, 1)]
    chosen = [set(res.selected) for res in every]
    terms = list(dict.fromkeys(term for res in every for term in res.selected))
    terms.sort(key=lambda term: -sum(term in each for each in chosen))

    def column(res: Results, selected: set[Any]) -> list[Any]:
        curve, entry = res._outcome.curve, res._outcome.entry
        scored = curve is not None and entry is not None and res._outcome.splits
        error = [curve.score[entry], curve.se[entry]] if scored else [np.nan] * 2  # type: ignore[union-attr]
        return [res.rank, res.lam, *error, len(selected), *(term in selected for term in terms)]

    rows = [("fit", name) for name in ("rank", "lam", "cv_error", "cv_se", "n_selected")]
    index = pd.MultiIndex.from_tuples(rows + [("selected", term) for term in terms])
    return pd.DataFrame(
        dict(zip([*names, *named], map(column, every, chosen))), index, dtype=object
    )
