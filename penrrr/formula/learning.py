"""From a specification to a design: what the factors learn from the training rows."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from penrrr.formula import origins
from penrrr.formula.design import Design
from penrrr.formula.factor import Factor, Seen, Value
from penrrr.formula.inputs import Part
from penrrr.formula.specification import Specification
from penrrr.formula.terms import Terms, choose_codings
from penrrr.formula.usable_rows import UsableRows
from penrrr.tables.checks import Cell, refuse_text
from penrrr.tables.limits import check_size
from penrrr.tables.table import Table


class Chunk(NamedTuple):
    """Some training rows to learn from: all those in memory, or those of a Dask partition."""

    tables: dict[Part, Table]
    keep: np.ndarray  # boolean: the usable rows of the tables
    factor_values: dict[Part, dict[str, Value]]  # those computed so far; learning adds the rest
    non_numbers: dict[str, Cell | None]  # as in `UsableRows`
    ranges: origins.Ranges


#: Starts a pass over all the training rows.
ReadChunks = Callable[[], Iterable[Chunk]]
#: What a pass has shown of each factor, by `_levels_key`. It is None for a factor of numbers.
_SeenByFactor = dict[tuple[Part, str], Seen | None]


def as_chunk(spec: Specification, rows: UsableRows) -> Chunk:
    tables = rows.inputs.tables
    ranges: origins.Ranges = {}
    for part in (Part.U, Part.X):
        labels = origins.at_risk(spec.terms[part], spec.stated.intercept)
        ranges |= origins.find_ranges(
            labels, spec.terms[part], tables[part], rows.keep, rows.factor_values[part]
        )
    return Chunk(tables, rows.keep, rows.factor_values, rows.non_numbers, ranges)


def unsurveyed(spec: Specification) -> list[tuple[Part, Factor]]:
    """The factors whose expressions may read other rows, and must first see whole columns."""
    return [
        (part, factor)
        for part, factor in spec.factors
        if factor.expression and factor.expression.rows_read is None
    ]


def survey(spec: Specification, tables: dict[Part, Table]) -> None:
    """Let each of the `unsurveyed` expressions find out which rows it depends on."""
    for part, factor in unsurveyed(spec):
        table = tables[part]
        if factor.expression and table.n > 0:
            with factor.blaming_text(table):
                factor.expression.survey(table)


def learn_design(spec: Specification, read_chunks: ReadChunks) -> Design:
    """Learn transforms, levels and codings in as many passes as they need, into ``spec.terms``."""
    x = spec.terms[Part.X]
    u = spec.terms[Part.U]
    stated = spec.stated

    _learn_transforms(spec.factors, read_chunks)
    seen: _SeenByFactor = {}
    ranges: origins.Ranges = {}
    if spec.factors or origins.at_risk(u, stated.intercept) or origins.at_risk(x, stated.intercept):
        for chunk in read_chunks():
            _observe_levels(spec.factors, chunk, seen)
            origins.widen(ranges, chunk.ranges)
    contrasts = _fix_levels(spec, seen)

    choose_codings([u, x], stated.intercept, contrasts)
    check_size(0, sum(x.coded_widths() + u.coded_widths()))
    for part in (Part.OFFSET, Part.TRIALS):
        if part in spec.terms:
            _code_as_numbers(spec.terms[part])
    labels = spec.responses.code()

    return Design(
        formula=stated.formula,
        intercept=stated.intercept,
        responses=labels.responses,
        response_name=labels.response_name,
        levels=labels.levels,
        dtypes=labels.dtypes,
        x=x,
        u=u,
        offset=spec.terms.get(Part.OFFSET),
        given=stated.given,
        unnamed=stated.unnamed,
        labels=stated.labels,
        moved=origins.move_origins(u, x, stated.intercept, ranges),
        precision_columns=stated.precision_columns,
        order=stated.order,
        matrices=stated.matrices,
    )


def _learn_transforms(factors: list[tuple[Part, Factor]], read_chunks: ReadChunks) -> None:
    """Train stateful transforms, such as center(). One inside another takes a further pass."""
    n_passes = max((factor.passes for _, factor in factors), default=0)
    for step in range(n_passes):
        learners = [
            (part, factor, factor.expression)
            for part, factor in factors
            if factor.expression and step < factor.passes
        ]
        for chunk in read_chunks():
            for part, factor, expression in learners:
                table = chunk.tables[part]
                with factor.blaming_text(table):
                    computable, values = factor.inputs(table, chunk.keep)
                    if computable.any():
                        expression.memorize(step, values)
        for _, _, expression in learners:
            expression.finish(step)


def _levels_key(part: Part, factor: Factor) -> tuple[Part, str]:
    """The lags of one factor share a key, so that they are observed as one and share levels."""
    return part, factor.part_of or factor.label


def _observe_levels(factors: list[tuple[Part, Factor]], chunk: Chunk, seen: _SeenByFactor) -> None:
    """Add to ``seen`` what one chunk shows of each factor."""
    for part, factor in factors:
        values = chunk.factor_values[part]
        if factor.label not in values:
            values[factor.label] = factor.evaluate(chunk.tables[part], chunk.keep)
        key = _levels_key(part, factor)
        non_number = chunk.non_numbers.get(factor.label)
        seen[key] = factor.observe(values[factor.label], chunk.keep, seen.get(key), non_number)


def _fix_levels(spec: Specification, seen: _SeenByFactor) -> dict[str, Any]:
    """Fix each categorical factor's levels. Returns the contrast that each asks for, or None."""
    contrasts = {}
    for part, factor in spec.factors:
        observed = seen.get(_levels_key(part, factor))
        if observed is None:
            continue
        if part is Part.Y:
            spec.responses.observe(factor, observed)
        factor.settle(observed)
        declared = observed.first.declared
        contrasts[factor.label] = declared.contrast if declared else None
    return contrasts


def _code_as_numbers(terms: Terms) -> None:
    """Code the terms of the offset or of the trials, none of which may be categorical."""
    for factor in terms.factors.values():
        if factor.levels is not None:
            refuse_text(factor.label, factor.levels)
    choose_codings([terms], False, {})
