"""The file format: a zip of plain arrays and one JSON document. `docs/saving.md` describes it.

The names written here are the format. They must not follow a class's fields when those change.
"""

import json
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.control import Control
from penrrr.core.data import Folds, TimeOrder
from penrrr.core.estimate import Estimate
from penrrr.core.families import FAMILIES, Family, Gaussian, Likelihood, StatsmodelsFamily
from penrrr.core.layout import Layout
from penrrr.core.moments import Moments
from penrrr.core.penalties import PENALTIES, Penalty
from penrrr.errors import InputError
from penrrr.formula import Design, Sample
from penrrr.formula.labels import decode_sparse
from penrrr.record import FitRecord, ImportancePath, RowSummary, SavedInference
from penrrr.storage.inference import inference_from_state, inference_state
from penrrr.storage.schema import VERSION, check_shapes, upgrade
from penrrr.tuning import Curve, Outcome, Plan, Source
from penrrr.tuning.optimism import CVRSquared, SplitErrors
from penrrr.tuning.plan import Auto

_FIT = (
    *("B", "A", "y_scale", "gamma", "origin", "importance", "theta", "ceiling"),
    *("objective", "converged"),
    *("nobs", "llf", "df_model", "df_fixed", "deviance", "null_deviance", "explained", "loadings"),
    *("constant", "degenerate", "separated", "unique", "covariate_deviance", "df_effective"),
)
_CANDIDATE = "rank", "penalty", "lam", "ridge", "refit", "ratio", "whiten", "shrink", "n_responses"
_CURVE = "se", "n_selected", "converged"
_SEARCH = "degenerate_in_a_fold", "rule", "splits", "repeats", "null_error", "dispersions"
_LISTS = "ranks", "lams", "refits", "whitens", "shrinks", "responses"
_RECORD = "n_dropped", "notes", "weighted", "scaled_a", "related"
_AUTO = "ridges", "whitens", "shrinks"


def _pick(source: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _tuples(section: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: section[name] and tuple(section[name]) for name in names}


def _named(value: Any) -> dict[str, Any]:
    """A penalty or a family, by its name and its public parameters."""
    key = "$penalty" if isinstance(value, Penalty) else "$family"
    name = "statsmodels" if isinstance(value, StatsmodelsFamily) else value.name
    return {key: name} | _pick(value, *(field.name for field in fields(value)))


def _state(
    record: FitRecord, outcome: Outcome, sample: Any, source: Source | None
) -> dict[str, Any]:
    plan, curve, layout = outcome.plan, outcome.curve, record.layout
    design, fit = record.design, outcome.fit
    if source is None:
        design = design.only(np.flatnonzero(fit.importance), fit.nobs)
    state = {
        "format": "penrrr",
        "version": VERSION,
        "design": design.to_state(),
        "model": _pick(record, *_RECORD)
        | _pick(layout, "standardize", "standardize_y")
        | {"families": None if layout.is_least_squares else layout.likelihood.families},
        "plan": _pick(plan, *_LISTS, "pairs", "select")
        | {"auto": plan.auto and _pick(plan.auto, *_AUTO)}
        | {"factors": plan.settings.penalty_factors}
        | _pick(plan.settings, "summed_rows", "ridge_factors")
        | _pick(plan.settings.control, "tol", "max_iter", "per_decade"),
        "choice": _pick(outcome.fit.candidate, *_CANDIDATE),
        "search": _pick(outcome, *_SEARCH),
        "fit": _pick(outcome.fit, *_FIT),
    }
    if curve is not None:
        state["curve"] = (
            _pick(curve, *_CURVE)
            | {"score": curve.error, "standing": curve.eligibility}
            | _pick(curve.importance, "data", "indices", "indptr")
        )
        state["candidates"] = [_pick(one, *_CANDIDATE) for one in curve.candidates]
    if source is None:  # a split's errors can be those of a single row, so they go with the rows
        rsquared = outcome.cv_rsquared
        state["cv_rsquared"] = rsquared and _pick(rsquared, "value", "se")
    elif outcome.split_errors is not None:
        state["split_errors"] = _pick(outcome.split_errors, "candidates", "null", "weights")
    if isinstance(source, Moments):
        state["moments"] = _pick(source, "products", "squares", "totals", "shift")
    elif source is not None:
        state["rows"] = sample.to_state()
        state["clusters"] = {"labels": source.clusters}
        state["series"] = source.series and _pick(source.series, "position", "gap")
        state["folds"] = outcome.folds and _pick(outcome.folds, "block", "place")
    return state


def _findings(state: dict[str, Any], design: Design) -> SavedInference | None:
    found = state.get("findings")  # version 1 has none
    if found is None:
        return None
    return inference_from_state(found, len(design.terms), len(design.responses))


def _remains(state: dict[str, Any]) -> RowSummary | None:
    if (left := state.get("remains")) is None:
        return None
    return RowSummary(
        left["digest"], left["outliers"], left["path"] and ImportancePath(**left["path"])
    )


def _restore(state: dict[str, Any], env: Mapping[str, Any], trusted: bool) -> FitRecord:
    design, model, plan = (
        Design.from_state(state["design"], env, trusted),
        state["model"],
        state["plan"],
    )
    check_shapes(state, design)
    families = model["families"]
    likelihood = Likelihood(tuple(families or [Gaussian()] * len(design.responses)))
    scaled = model["standardize"], model["standardize_y"]
    layout = Layout(design.starts, design.intercept, likelihood, families is None, *scaled)
    control = Control(plan["tol"], plan["max_iter"], plan["per_decade"])
    plan = Plan(
        **_tuples(plan, _LISTS),
        pairs=tuple((penalty, float(ridge)) for penalty, ridge in plan["pairs"]),
        auto=plan["auto"] and Auto(**_tuples(plan["auto"], _AUTO)),
        select=plan["select"],
        settings=Settings(control, plan["factors"], plan["summed_rows"], plan["ridge_factors"]),
    )
    curve = state.get("curve")
    if curve is not None:
        candidates = tuple(Candidate(**one) for one in state["candidates"])
        shape = len(candidates), len(design.terms)
        importance = decode_sparse(curve, shape, sparse.csr_array)
        curve = Curve(
            candidates,
            importance=importance,
            eligibility=curve["standing"],
            error=curve["score"],
            **{name: curve[name] for name in _CURVE},
        )
    fit = Estimate(Candidate(**state["choice"]), **state["fit"])
    folds = Folds(**state["folds"]) if state.get("folds") else None
    errors = SplitErrors(**state["split_errors"]) if state.get("split_errors") else None
    rsquared = CVRSquared(**state["cv_rsquared"]) if state.get("cv_rsquared") else None
    outcome = Outcome(
        fit, plan, folds, curve, **state["search"], split_errors=errors, saved_rsquared=rsquared
    )
    record = FitRecord(
        design,
        layout,
        outcome,
        **{name: model[name] for name in _RECORD},
        saved_inference=_findings(state, design),
        row_summary=_remains(state),
    )
    if "moments" in state:
        c = len(design.covariate_columns)
        return replace(record, source=Moments(**state["moments"], layout=layout, c=c))
    if "rows" not in state:
        return record
    sample = Sample.from_state(state["rows"], design)
    series = state["series"] and TimeOrder(**state["series"])
    data = replace(sample.as_data(layout), clusters=state["clusters"]["labels"], series=series)
    return replace(record, sample=sample, source=data)


def write(path: str | os.PathLike[str], record: FitRecord) -> None:
    """Write beside `path` and then rename, so that a failure leaves an older file whole."""
    arrays: list[np.ndarray] = []

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"$array": f"{len(arrays) - 1}.npy", "shape": value.shape}
        if isinstance(value, Penalty | Family):
            value = _named(value)
        if isinstance(value, dict):
            return {key: encode(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(encode, value))
        value = value.item() if isinstance(value, np.generic) else value
        # JSON has no NaN and no infinity.
        return (
            {"$float": str(value)}
            if isinstance(value, float) and not math.isfinite(value)
            else value
        )

    findings, remains = record.saved_inference, record.row_summary
    assert findings is not None
    state = _state(record, record.outcome, record.sample, record.source) | {
        "findings": inference_state(findings)
    }
    if remains is not None:
        traced = remains.path and _pick(remains.path, "lams", "terms", "values")
        state["remains"] = _pick(remains, "digest", "outliers") | {"path": traced}
    document = json.dumps(encode(state), allow_nan=False)
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot save to {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot save to {path}: it is not a regular file. Give a file's name.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".penrrr-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("model.json", document, zipfile.ZIP_DEFLATED)
                for i, array in enumerate(arrays):
                    with archive.open(f"{i}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        os.replace(draft, target)


def read(path: str | os.PathLike[str], env: Mapping[str, Any], trusted: bool) -> FitRecord:
    def decode(value: dict[str, Any]) -> Any:
        if "$array" in value:
            with archive.open(value["$array"]) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
            if array.dtype.kind not in "biuf" or list(array.shape) != value.get(
                "shape", list(array.shape)
            ):
                raise ValueError(f"{value['$array']} has the wrong shape or type")
            return array
        if "$float" in value:
            return float(value["$float"])
        if "$penalty" in value:
            return PENALTIES[value.pop("$penalty")](**value)
        if "$family" in value:
            return (FAMILIES | {"statsmodels": StatsmodelsFamily})[value.pop("$family")](**value)
        return value

    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                document = archive.read("model.json")
                header = json.loads(document)
                if header["format"] != "penrrr":
                    raise ValueError(f"its format is {header['format']!r}")
                if (version := header["version"]) > VERSION:
                    raise InputError(
                        f"{path} has format version {version}, but this penrrr reads up to "
                        f"{VERSION}. Upgrade penrrr."
                    )
                if (name := archive.testzip()) is not None:
                    raise ValueError(f"bad checksum in {name}")
                return _restore(upgrade(json.loads(document, object_hook=decode)), env, trusted)
        except InputError:
            raise
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
            *(ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError),
            *(SyntaxError, TokenError),  # from an array's header
        ) as error:
            raise InputError(f"{path} is damaged, or is not a penrrr file ({error}).") from error
