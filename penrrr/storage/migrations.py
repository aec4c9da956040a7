"""How the document of an older file is brought up to date.

A field that older files merely lack has its default in `schema`. A migration is needed only where
a value is renamed, or must be worked out from others. The p-values of an older test are marked as
such when they are read, in `document`.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np

from penrrr.formula.vocabulary import LAGS
from penrrr.storage.fields import Stored
from penrrr.storage.schema import VERSION

_NOTHING_UNEXPLAINED = 1e-9  # a smaller share is rounding error, and cannot be divided by
_TINY = 1e-300  # keeps a denominator above zero


def _from_version_1(document: Stored) -> None:
    search = document["search"]
    search["degenerate_in_a_fold"] = search.pop("thin")
    document["fit"]["covariate_deviance"] = _covariate_deviance(document["fit"])
    if "curve" in document:  # every candidate could be chosen
        document["curve"]["standing"] = np.zeros(len(document["candidates"]), int)
    if "moments" in document:
        moments = document["moments"]
        moments["squares"] = np.diagonal(moments["products"], axis1=1, axis2=2)
    # Version 1 ran each expression on whatever rows it was given, so none is refused on new rows.
    for expression in _expressions(document["design"]):
        words = re.split(r"\W", expression["code"])
        expression.setdefault("reach", "row" if LAGS.isdisjoint(words) else "neighbours")


def _expressions(design: Stored) -> Iterator[Stored]:
    for terms in design["predictors"], design["covariates"], design["offset"]:
        if terms is None:
            continue
        for factor in terms["factors"]:
            if factor["expression"] is not None:
                yield factor["expression"]


def _covariate_deviance(fit: Stored) -> np.ndarray:
    """Each response's deviance without terms, as far as a file of version 1 tells it.

    Only the total is known, from the share of it that the components explain. Each response is
    put at the same fraction of the way from its deviance to its null deviance.
    """
    deviance = fit["deviance"]
    gain = fit["null_deviance"] - deviance
    unexplained = 1 - fit["explained"][:, 0].sum()
    fraction = 1.0
    if unexplained > _NOTHING_UNEXPLAINED:
        variances = fit["y_scale"] ** 2
        total_deviance = np.sum(deviance / variances)
        total_gain = np.sum(gain / variances)
        fraction = total_deviance * (1 - unexplained) / max(unexplained * total_gain, _TINY)
    return deviance + gain * np.clip(fraction, 0, 1)


def _from_version_2(document: Stored) -> None:
    inference = document.get("findings", {})
    document["model"]["related"] = bool(inference.get("grouped"))
    if "rows" in document:  # only its groups made rows related
        document["clusters"] = {"labels": document["rows"]["groups"]}
        document["series"] = None
    choice = document["choice"]
    is_shrunk = choice["ridge"] or choice.get("shrink")  # version 1 has no `shrink`
    fit = document["fit"]
    fit["df_effective"] = np.nan if is_shrunk else fit["df_model"]


#: Each changes a document of its version, in place, into one of the next.
_MIGRATIONS: dict[int, Callable[[Stored], None]] = {1: _from_version_1, 2: _from_version_2}


def migrate(document: Stored) -> None:
    """Bring a document up to date, in place. Its "version" stays, for the schema's defaults."""
    for version in range(document["version"], VERSION):
        _MIGRATIONS[version](document)
