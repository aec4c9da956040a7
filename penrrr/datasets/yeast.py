"""The yeast cell-cycle data, as the R package spls publishes it."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from penrrr.errors import InputError

COMMIT = "e3a2ab62ead4c84f78baf81bd3ecda4e70316961"
URL = f"https://raw.githubusercontent.com/cran/spls/{COMMIT}/data/yeast.RData"
SHA256 = "105a994fe20721529608eb1fdc1170f57f7930b734e07e97a889d8aa4568fbc4"


def fetch_yeast(
    path: str | os.PathLike[str] | None = None,
    *,
    url: str = URL,
    cache: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Load the expression of 542 yeast genes over the cell cycle, and their regulators.

    The file is downloaded once and kept, and its SHA-256 hash is checked wherever it comes
    from. This needs pooch and rdata, which the extra ``penrrr[data]`` installs.

    Parameters
    ----------
    path : path, optional
        A local copy of ``yeast.RData``. With it, nothing is downloaded.
    url : str
        Where to download the file. The default is a fixed commit of spls 2.2-3 on GitHub.
    cache : path, optional
        The folder that keeps the download. The default is ``penrrr`` in the user's cache.

    Returns
    -------
    DataFrame
        A row per gene, indexed by ``gene``. ``Y1``…``Y18`` are RNA levels at 0, 7, …, 119
        minutes, and the other 106 columns are the binding of transcription factors.

    Notes
    -----
    The measurements are by Spellman et al. (1998) and Lee et al. (2002), and were prepared by
    Chun and Keleş (2010). spls is licensed under the GPL, version 2 or later.

    Examples
    --------
    >>> from penrrr.datasets import fetch_yeast
    >>> fetch_yeast().shape  # doctest: +SKIP
    (542, 124)
    """
    import pooch
    import rdata

    if path is None:
        folder = pooch.os_cache("penrrr") if cache is None else cache
        path = pooch.retrieve(url, f"sha256:{SHA256}", fname="yeast.RData", path=folder)
    file = Path(path).expanduser()
    if not file.is_file():
        raise _wrong_file(file, "there is no such file")
    if pooch.file_hash(str(file)) != SHA256:
        raise _wrong_file(file, "its SHA-256 hash differs")

    matrices = rdata.read_rda(file, default_encoding="ascii")["yeast"]
    binding = matrices["x"].to_pandas()
    expression = matrices["y"].to_pandas()
    responses = [f"Y{k + 1}" for k in range(expression.shape[1])]
    predictors = [str(name) for name in binding.columns]
    # The rows match by position: the two matrices number the same genes differently.
    return pd.DataFrame(
        np.hstack([expression, binding]),
        index=pd.Index(expression.index.astype("int64"), name="gene"),
        columns=responses + predictors,
    )


def _wrong_file(file: Path, cause: str) -> InputError:
    return InputError(
        f"{str(file)!r} is not the yeast.RData of spls 2.2-3: {cause}. "
        "Give that file's path, or leave path out to download it."
    )
