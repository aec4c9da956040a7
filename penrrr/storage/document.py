"""Which sections a file's document has, and how they make up a record.

The fields within each section are listed in `schema`.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.core.data import Data, Folds
from penrrr.core.families import Gaussian, Likelihood
from penrrr.core.layout import Layout
from penrrr.core.moments import Moments
from penrrr.formula import Design, Sample
from penrrr.record import FitRecord, SavedInference
from penrrr.storage import codec, schema
from penrrr.storage.fields import FileContext, SavedClass, Stored
from penrrr.storage.formulas import decode_design, encode_design
from penrrr.storage.migrations import migrate
from penrrr.storage.sandbox import Sandbox
from penrrr.tuning import Curve, Outcome, Plan

_OLD_TESTS = (
    "These p-values and q-values were saved by an older penrrr, whose test could make them far too "
    "small. Do not rely on them: fit again."
)


# Writing


def to_document(record: FitRecord) -> Stored:
    """All that a file holds of a record. Without a `source`, nothing in it tells of single rows."""
    outcome = record.outcome
    fit = outcome.fit
    design = record.design
    if record.source is None:
        design = design.only(np.flatnonzero(fit.importance), fit.nobs)
    document = {
        "format": schema.FORMAT,
        "version": schema.VERSION,
        "design": encode_design(design),
        "model": schema.RECORD.encode(record) | _encode_layout(record.layout),
        "plan": _encode_plan(outcome.plan),
        "choice": schema.CHOICE.encode(fit.candidate),
        "search": schema.OUTCOME.encode(outcome),
        "fit": schema.ESTIMATE.encode(fit),
    }
    if outcome.curve is not None:
        curve = outcome.curve
        document["curve"] = schema.CURVE.encode(curve) | codec.encode_sparse(curve.importance)
        document["candidates"] = [schema.CANDIDATE.encode(each) for each in curve.candidates]

    # A split's errors can be those of a single row, so they are removed with the rows.
    if record.source is None:
        document["cv_rsquared"] = _encode_optional(schema.CV_RSQUARED, outcome.cv_rsquared)
    elif outcome.split_errors is not None:
        document["split_errors"] = schema.SPLIT_ERRORS.encode(outcome.split_errors)

    if isinstance(record.source, Moments):
        document["moments"] = schema.MOMENTS.encode(record.source)
    elif record.source is not None:
        document["rows"] = schema.SAMPLE.encode(record.sample)
        document["clusters"] = schema.DATA.encode(record.source)
        document["series"] = _encode_optional(schema.TIME_ORDER, record.source.series)
        document["folds"] = _encode_optional(schema.FOLDS, outcome.folds)

    assert record.saved_inference is not None
    document["findings"] = _encode_inference(record.saved_inference)
    if record.row_summary is not None:
        document["remains"] = schema.ROW_SUMMARY.encode(record.row_summary)
    return document


def _encode_optional(saved_class: SavedClass, value: Any) -> Stored | None:
    return None if value is None else saved_class.encode(value)


def _encode_layout(layout: Layout) -> Stored:
    families = None if layout.is_least_squares else schema.FAMILIES.write(layout.likelihood)
    return schema.LAYOUT.encode(layout) | {schema.FAMILIES.name: families}


def _encode_plan(plan: Plan) -> Stored:
    return (
        schema.PLAN.encode(plan)
        | schema.SETTINGS.encode(plan.settings)
        | schema.CONTROL.encode(plan.settings.control)
    )


def _encode_inference(inference: SavedInference) -> Stored:
    stored = schema.INFERENCE.encode(inference)
    if inference.calibration is None:
        return stored | {field.name: None for field in schema.CALIBRATION.fields}
    return stored | schema.CALIBRATION.encode(inference.calibration)


# Reading


def from_document(document: Stored, sandbox: Sandbox) -> FitRecord:
    """The inverse of `to_document`, for any version. It raises if the parts do not fit together."""
    migrate(document)
    context = FileContext(document["version"])
    design = decode_design(document["design"], context, sandbox)
    layout = _decode_layout(document["model"], context, design)
    sample = None
    source: Data | Moments | None = None
    if "moments" in document:
        c = context.size("c")
        source = schema.MOMENTS.build(document["moments"], context, layout=layout, c=c)
    elif "rows" in document:
        sample = decode_sample(document["rows"], context, design)
        source = _decode_data(document, context, sample.as_data(layout))
    outcome = _decode_outcome(document, context)
    if isinstance(source, Moments) and outcome.splits:  # each of its blocks is a fold
        folds = Folds.from_labels(np.arange(outcome.splits), outcome.splits)
        outcome = replace(outcome, folds=folds)
    return schema.RECORD.build(
        document["model"],
        context,
        design=design,
        layout=layout,
        outcome=outcome,
        sample=sample,
        source=source,
        saved_inference=_decode_inference(document, context),
        row_summary=_decode_optional(schema.ROW_SUMMARY, document, context),
    )


def _decode_optional(saved_class: SavedClass, document: Stored, context: FileContext) -> Any:
    """The object in a class's section, or None if the section is absent or null."""
    stored = document.get(saved_class.section)
    return None if stored is None else saved_class.build(stored, context)


def _decode_layout(stored: Stored, context: FileContext, design: Design) -> Layout:
    q = len(design.responses)
    families = schema.FAMILIES.read(stored, "model", context)
    is_least_squares = families is None
    if is_least_squares:
        families = (Gaussian(),) * q
    if len(families) != q:
        raise ValueError("model.families does not suit the responses")
    return schema.LAYOUT.build(
        stored,
        context,
        starts=design.starts,
        intercept=design.intercept,
        likelihood=Likelihood(families),
        is_least_squares=is_least_squares,
    )


def decode_sample(stored: Stored, context: FileContext, design: Design) -> Sample:
    """The training rows, with their labels."""
    attributes = schema.SAMPLE.attributes(stored, context)
    keep = attributes["keep"]
    full_index = attributes["full_index"]
    if len(full_index) != len(keep) or keep.sum() != context.size("n"):
        raise ValueError("the rows and their labels differ in number")
    index = full_index if keep.all() else full_index[keep]
    return Sample(**attributes, design=design, index=index)


def _decode_data(document: Stored, context: FileContext, rows: Data) -> Data:
    """The sample's rows, with how they are related: their clusters and their order in time."""
    data = replace(rows, **schema.DATA.attributes(document["clusters"], context))
    if document["series"] is None:
        return data
    series = schema.TIME_ORDER.build(document["series"], context)
    if data.clusters is None or series.gap < 0:
        raise ValueError("its series has no runs, or a negative gap")
    return replace(data, series=series)


def _decode_outcome(document: Stored, context: FileContext) -> Outcome:
    candidate = schema.CHOICE.build(document["choice"], context)
    context.sizes["candidates"] = len(document.get("candidates", []))
    return schema.OUTCOME.build(
        document["search"],
        context,
        fit=schema.ESTIMATE.build(document["fit"], context, candidate=candidate),
        plan=_decode_plan(document["plan"], context),
        folds=_decode_optional(schema.FOLDS, document, context),
        curve=_decode_curve(document, context),
        split_errors=_decode_optional(schema.SPLIT_ERRORS, document, context),
        saved_rsquared=_decode_optional(schema.CV_RSQUARED, document, context),
    )


def _decode_plan(stored: Stored, context: FileContext) -> Plan:
    control = schema.CONTROL.build(stored, context)
    settings = schema.SETTINGS.build(stored, context, control=control)
    return schema.PLAN.build(stored, context, settings=settings)


def _decode_curve(document: Stored, context: FileContext) -> Curve | None:
    stored = document.get("curve")
    if stored is None:
        return None
    candidates = tuple(schema.CANDIDATE.build(each, context) for each in document["candidates"])
    shape = (len(candidates), context.size("g"))
    importance = codec.decode_sparse(stored, shape, sparse.csr_array)
    return schema.CURVE.build(stored, context, candidates=candidates, importance=importance)


def _decode_inference(document: Stored, context: FileContext) -> SavedInference | None:
    stored = document.get("findings")
    if stored is None:  # as in version 1
        return None
    # The floor came with the present test, so a file without it has the p-values of the older one.
    outdated = "floor" not in stored
    if outdated:
        stored = stored | {"scaled": None, "floor": None}
        if stored["tests"] is not None:
            stored["note"] = _OLD_TESTS
    calibration = schema.CALIBRATION.build(stored, context)
    if calibration.quantiles is None:
        calibration = None
    return schema.INFERENCE.build(stored, context, calibration=calibration, outdated=outdated)
