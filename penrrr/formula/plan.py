"""From lists of terms to a design, and from a design and rows to a sample."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.matrix import as_matrix
from penrrr.errors import InputError, suggest
from penrrr.formula import origins
from penrrr.formula.design import Design
from penrrr.formula.factor import Factor, Seen
from penrrr.formula.filling import find_gaps, learn_fills
from penrrr.formula.new_data import arrange
from penrrr.formula.responses import Responses
from penrrr.formula.rows import PARTIAL, Selection, Source, compact, select
from penrrr.formula.sample import Sample
from penrrr.formula.terms import Terms, choose_codings
from penrrr.tables import checks
from penrrr.tables.screening import Screen, screen
from penrrr.tables.table import Table
from penrrr.text import listing

MISSING = ("drop", "raise", *PARTIAL)


class Plan:
    """The terms under "y", "x", "u", perhaps "offset" and "trials", and the rules for rows."""

    design: Design  # set by `learn`

    def __init__(
        self,
        lists: dict[str, Terms],
        y: Table,
        missing: str,
        kinds: Any,
        notes: list[str],
        **fields: Any,
    ) -> None:
        if not isinstance(missing, str) or missing not in MISSING:
            raise InputError(
                f"missing must be one of {MISSING}, not {missing!r}.{suggest(missing, MISSING)}"
            )
        self.lists, self.missing, self.notes, self.fields = lists, missing, notes, fields
        self.responses = Responses(lists["y"], y, kinds, "trials" in lists)
        lists["y"] = self.responses.terms

    @property
    def factors(self) -> list[tuple[str, Factor]]:
        return [(part, f) for part, terms in self.lists.items() for f in terms.factors.values()]

    def unsurveyed(self) -> list[tuple[str, Factor]]:
        """The expressions that may look beyond their row, and must first see whole columns."""
        return [
            (part, f) for part, f in self.factors if f.expression and not f.expression.rows_read
        ]

    def survey(self, tables: dict[str, Table]) -> None:
        for part, factor in self.unsurveyed():
            if factor.expression and tables[part].n:
                with factor.blaming_text(tables[part]):
                    factor.expression.survey(tables[part])

    def select(self, source: Source) -> Selection:
        return select(self.lists, source, self.missing)

    def measure(self, found: Selection) -> Selection:
        """Add the ranges that `learn` needs."""
        found.ranges = origins.find_ranges(self.lists, self.fields["intercept"], found)
        return found

    def learn(self, chunks: Callable[[], Iterable[Selection]]) -> None:
        """Learn transforms and levels, in as many passes over ``chunks()`` as they need."""
        factors = self.factors
        for step in range(max((factor.passes for _, factor in factors), default=0)):
            due = [(p, f, f.expression) for p, f in factors if f.expression and step < f.passes]
            for chunk in chunks():
                for part, factor, expression in due:
                    table = chunk.source.tables[part]
                    with factor.blaming_text(table):
                        rows, inputs = factor.inputs(table, chunk.keep)
                        if rows.any():
                            expression.memorize(step, inputs)
            for _, _, expression in due:
                expression.finish(step)
        # A factor's lags are observed as one, so that all have the same levels.
        keys = [(part, factor.part_of or factor.label) for part, factor in factors]
        seen: dict[tuple[str, str], Seen | None] = dict.fromkeys(keys)
        x, u, intercept = self.lists["x"], self.lists["u"], self.fields["intercept"]
        ranges: origins.Ranges = {}
        risky = origins.at_risk(u, intercept) or origins.at_risk(x, intercept)
        for chunk in chunks() if factors or risky else ():
            for k, (part, factor) in zip(keys, factors):
                values = chunk.values[part]
                if factor.label not in values:
                    values[factor.label] = factor.evaluate(chunk.source.tables[part], chunk.keep)
                non_number = chunk.non_numbers.get(factor.label)
                seen[k] = factor.observe(values[factor.label], chunk.keep, seen[k], non_number)
            origins.widen(ranges, chunk.ranges)
        contrasts = {}
        for k, (part, factor) in zip(keys, factors):
            if found := seen[k]:
                if part == "y":
                    self.responses.observe(factor, found)
                factor.settle(found)
                contrasts[factor.label] = found.first.declared and found.first.declared.contrast
        choose_codings([u, x], intercept, contrasts)
        checks.check_size(0, sum(x.coded_widths() + u.coded_widths()))
        for terms in filter(None, map(self.lists.get, ("offset", "trials"))):
            for factor in terms.factors.values():
                if factor.levels is not None:
                    checks.refuse_text(factor.label, factor.levels)
            choose_codings([terms], False, {})
        self.design = Design(
            **self.fields,
            **self.responses.code(),
            x=x,
            u=u,
            offset=self.lists.get("offset"),
            moved=origins.move_origins(u, x, intercept, ranges),
        )

    def assemble(self, found: Selection) -> Sample:
        """The sample of the selected rows."""
        keep, source, design = found.keep, found.source, self.design
        n, full_index = int(keep.sum()), source.tables["x"].index
        index = full_index if n == len(keep) else full_index[keep]
        weights = None if source.weights is None else source.weights[keep]
        arrays, gaps, notes = {}, None, self.notes + found.tally().notes()
        if self.missing == "impute":
            predictors = design.x, source.tables["x"], keep, found.values["x"]
            if holes := learn_fills(*predictors, np.ones(n) if weights is None else weights):
                gaps = find_gaps(*predictors, holes)
                count = sum(each.any(1).sum() for each in holes.values())
                notes.append(f"Missing values filled in: {count:,}, in {listing(holes)}.")
        for part, terms in self.lists.items():
            table = source.tables[part]
            if part == "x" and found.matrix is not None:
                continue
            if part in found.blocks and not terms.origins:
                arrays[part] = compact(found.blocks[part], keep)
                continue
            compressed = part == "x" and (table.is_sparse(terms.plain) or terms.mostly_levels())
            checks.check_size(n, sum(terms.coded_widths()))
            arrays[part] = terms.matrix(table, keep, found.values[part], compressed)
            if not terms.simple and not (part in ("y", "trials") and self.missing in PARTIAL):
                _check_finite(arrays[part], terms, index)
        if design.u.terms or not design.x.simple:
            name, count = Counter(design.x.names() + design.u.names()).most_common(1)[0]
            if count > 1:
                raise InputError(f"Two columns of the design are named {name!r}. Rename one.")
        for part in arrays.keys() & {"offset", "trials"}:
            names = self.lists[part].labels if part in design.given else None
            arrays[part] = arrange(arrays[part], design.responses, part, names)
        X = (
            as_matrix(arrays["x"])
            if found.matrix is None
            else found.matrix.take_rows(np.flatnonzero(keep))
        )
        return Sample(
            design,
            arrays["y"],
            X,
            design.with_intercept(arrays["u"]),
            weights,
            arrays.get("offset"),
            None if source.groups is None else _codes(source.groups[keep]),
            index,
            len(found.dropped),
            notes,
            keep,
            full_index,
            self.lists["y"].reads,
            trials=self.responses.check(arrays["y"], arrays.get("trials"), index),
            gaps=gaps,
            time=source.timeline.times_of(keep),
        )

    def screen(self, sample: Sample) -> Screen:
        """What the sample's numbers look like. It needs a row."""
        design, y = self.design, self.lists["y"]
        parts = [
            (sample.X, design.x.names(), design.x.measured()),
            (as_matrix(sample.Y), y.names(), self.responses.measured()),
            (as_matrix(sample.U[:, design.intercept :]), design.u.names(), design.u.measured()),
        ]
        for name, values in ("offset", sample.offset), ("weights", sample.weights):
            if values is not None:
                values = values.reshape(len(values), -1)
                parts.append(
                    (as_matrix(values), [name] * values.shape[1], np.zeros(values.shape[1], bool))
                )
        return screen(parts, sample.index)


def _codes(groups: pd.Series) -> np.ndarray:
    return pd.Categorical(groups.to_numpy()).codes.astype(np.int64)


def _check_finite(matrix: Any, terms: Terms, index: pd.Index) -> None:
    """Catch what only a learnt transform or a product can bring in."""
    with np.errstate(all="ignore"):
        suspects = np.flatnonzero(~np.isfinite(matrix @ np.ones(matrix.shape[1])))
    for row in suspects[:1]:
        cells = matrix[[row]]
        cells = cells if isinstance(cells, np.ndarray) else cells.toarray()
        name = terms.names()[np.argmin(np.isfinite(cells))]
        raise InputError(
            f"{name} is not finite in row {checks.row_label(index, row)}, though the data there "
            "is. Check that term: a constant column, for one, cannot be standardized."
        )
