"""What a saved file must hold, and how one of an older version is brought up to date."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from penrrr.core.families import Family
from penrrr.core.penalties import Penalty
from penrrr.formula import Design

State = dict[str, Any]

_KINDS: dict[str, Any] = {
    **{"f": float | int, "i": int, "b": bool, "text": str},
    **{"penalty": Penalty | None, "stage": Penalty | str | None, "family": Family},
}
_DTYPES = {"f": "fiu", "i": "iu", "b": "b"}
_CANDIDATE = {
    "rank": "i",
    "penalty": "penalty",
    "refit": "stage",
    "whiten": "b",
    "n_responses": "i",
}
_CANDIDATE |= dict.fromkeys(("lam", "ridge", "ratio", "shrink"), "f")
#: By section, each field's kind (see `_KINDS`) and, for an array, its dimensions. "list" is a JSON
#: list of that kind, and "?" allows null. p, q, c, g and d come from the design: the columns of X,
#: Y and U, the terms, and c + p + q. Any other dimension is set by the first array that has it.
SHAPES = {
    "fit": {
        **{"B": "f p r", "A": "f q r", "gamma": "f c q", "origin": "f c r", "importance": "f g"},
        **{"explained": "f r 2", "loadings": "f p+q r", "constant": "i constants"},
        **dict.fromkeys(("y_scale", "theta", "ceiling", "deviance", "null_deviance"), "f q"),
        **{"covariate_deviance": "f q", "degenerate": "b q", "separated": "b q"},
        **dict.fromkeys(("objective", "llf", "df_effective"), "f"),
        **dict.fromkeys(("nobs", "df_model", "df_fixed"), "i"),
        **dict.fromkeys(("converged", "unique"), "b"),
    },
    "design": {"formula": "text ?", "given": "text list", "intercept": "b"},
    "choice": _CANDIDATE,
    "candidates": _CANDIDATE,
    "model": {
        **{"n_dropped": "i", "notes": "text list", "families": "family list ?"},
        **dict.fromkeys(("weighted", "standardize", "standardize_y", "scaled_a", "related"), "b"),
    },
    "plan": {
        **{"factors": "f g ?", "ranks": "i list ?", "lams": "f list ?", "select": "text"},
        **{"summed_rows": "i ?", "refits": "stage list", "ridge_factors": "f g ?"},
        **{"whitens": "b list", "shrinks": "f list", "responses": "i list ?"},
    },
    "plan.auto": {"ridges": "f list ?", "whitens": "b list ?", "shrinks": "f list ?"},
    "search": {
        "degenerate_in_a_fold": "b q",
        "splits": "i",
        "rule": "text ?",
        "repeats": "i",
        "null_error": "f",
        "dispersions": "f q ?",
    },
    "split_errors": {
        "candidates": "f splits candidates",
        "null": "f splits",
        "weights": "f splits",
    },
    "cv_rsquared": {"value": "f", "se": "f"},
    "curve": {
        **dict.fromkeys(("score", "se"), "f candidates"),
        **{"n_selected": "i candidates", "converged": "b candidates", "standing": "i candidates"},
    },
    "rows": {
        **{"Y": "f n q", "X": "f n p sparse", "U": "f n c", "keep": "b given"},
        **{"weights": "f n ?", "groups": "i n ?", "offset": "f n 1|q ?", "trials": "f n q ?"},
        "time": "i n ?",
    },
    "rows.gaps": {
        **{"factors": "f n factors", "blocks": "i coded 2", "codes": "i n coded"},
        **{"products": "i products degree"},
    },
    "remains": {"digest": "text ?", "outliers": "i q ?"},
    "remains.path": {"lams": "f steps", "terms": "i traced", "values": "f steps traced"},
    "clusters": {"labels": "i n ?"},
    "series": {"position": "i n", "gap": "i"},
    "folds": {"block": "i n", "place": "i blocks splits"},
    "moments": {
        "products": "f blocks d|c+p d",
        "squares": "f blocks d",
        "totals": "f blocks 3",
        "shift": "f d",
    },
}
#: Arrays of positions, each with the dimension that its values must stay below.
POSITIONS = {("fit", "constant"): "p", ("folds", "block"): "blocks", ("remains.path", "terms"): "g"}
POSITIONS |= {("clusters", "labels"): "n", ("series", "position"): "n"}


def _sections(state: State, path: str) -> list[State]:
    found: Any = state
    for name in path.split("."):
        found = None if found is None else found.get(name)
    return [] if found is None else found if isinstance(found, list) else [found]


def _suits(value: Any, spec: str, sizes: dict[str, int]) -> bool:
    kind, *words = spec.split()
    if (value is None and "?" in words) or (isinstance(value, dict) and "sparse" in words):
        return True
    dims = [word for word in words if word not in ("?", "sparse")]
    if dims == ["list"]:
        return isinstance(value, list) and all(isinstance(each, _KINDS[kind]) for each in value)
    if not dims:
        return isinstance(value, _KINDS[kind])
    if not isinstance(value, np.ndarray) or value.dtype.kind not in _DTYPES[kind]:
        return False
    return value.ndim == len(dims) and all(
        any(sizes.setdefault(one, size) == size for one in dim.split("|"))
        for dim, size in zip(dims, value.shape)
    )


def check_shapes(state: State, design: Design) -> None:
    """Raise ValueError unless the file's fields suit its design and one another."""
    p, q = int(design.x.widths().sum()), len(design.responses)
    c = int(design.u.widths().sum()) + design.intercept
    sizes = {"p": p, "q": q, "c": c, "g": len(design.terms), "d": c + p + q, "p+q": p + q}
    sizes |= {"c+p": c + p, "1": 1, "2": 2, "3": 3, "candidates": len(state.get("candidates", ()))}
    for path, fields in SHAPES.items():
        for section, (name, spec) in product(_sections(state, path), fields.items()):
            if not _suits(section[name], spec, sizes):
                raise ValueError(f"{path}.{name} has the wrong shape or type")
    for (path, name), dim in POSITIONS.items():
        for section in _sections(state, path):
            values = section[name]
            if values is not None and ((values < 0) | (values >= sizes[dim])).any():
                raise ValueError(f"{path}.{name} points outside the data")
    if len(state["model"]["families"] or range(q)) != q:
        raise ValueError("model.families does not suit the responses")
    if state.get("series") and (state["clusters"]["labels"] is None or state["series"]["gap"] < 0):
        raise ValueError("its series has no runs, or a negative gap")


def _from_version_1(state: State) -> None:
    state["design"] |= {"dtypes": {"dict": []}, "labels": None, "moved": None}
    if "rows" in state:
        state["rows"] |= {"trials": None, "gaps": None}
    state["model"]["scaled_a"] = False
    state["plan"] |= {"whitens": [False], "shrinks": [0.0], "responses": [0], "auto": None}
    for candidate in [state["choice"], *state.get("candidates", ())]:
        candidate |= {"whiten": False, "shrink": 0.0, "n_responses": 0}
    search, fit = state["search"], state["fit"]
    search |= {"degenerate_in_a_fold": search.pop("thin"), "repeats": 1, "null_error": np.nan}
    # Only the total is known, from the share of it that the components explain.
    left, gain = 1 - fit["explained"][:, 0].sum(), fit["null_deviance"] - fit["deviance"]
    units = fit["y_scale"] ** 2
    share = np.sum(fit["deviance"] / units) * (1 - left) / max(left * np.sum(gain / units), 1e-300)
    fit["covariate_deviance"] = fit["deviance"] + gain * (
        np.clip(share, 0, 1) if left > 1e-9 else 1
    )
    if "curve" in state:
        state["curve"]["standing"] = np.zeros(len(state["candidates"]), int)
    if "moments" in state:
        state["moments"]["squares"] = np.diagonal(state["moments"]["products"], 0, 1, 2)


def _from_version_2(state: State) -> None:
    # Its ridge was the same for every term. at() and the path must go on with that objective.
    state["plan"]["ridge_factors"] = None
    state["search"]["dispersions"] = None
    state["model"]["related"] = bool(state.get("findings", {}).get("grouped"))
    if "rows" in state:  # only its groups made rows related
        state |= {"clusters": {"labels": state["rows"]["groups"]}, "series": None}
        state["rows"]["time"] = None
    shrunk = state["choice"]["ridge"] or state["choice"]["shrink"]
    state["fit"]["df_effective"] = np.nan if shrunk else state["fit"]["df_model"]


#: Each changes the state of its version into that of the next.
UPGRADES: dict[int, Callable[[State], None]] = {1: _from_version_1, 2: _from_version_2}
VERSION = max(UPGRADES) + 1


def upgrade(state: State) -> State:
    for version in range(state["version"], VERSION):
        UPGRADES[version](state)
    return state
