"""From lists of terms to a design, and from a design and rows to a sample."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, suggest
from penrrr.formula import checks
from penrrr.formula.design import Design
from penrrr.formula.factor import Factor, Seen
from penrrr.formula.rows import Selection, Source, compact, select, weightless
from penrrr.formula.sample import Sample
from penrrr.formula.table import Table
from penrrr.formula.terms import Terms, choose_codings

MISSING = ("drop", "raise", "observed")


class Plan:
    """The terms under "y", "x", "u" and perhaps "offset", and the rules for their rows."""

    design: Design  # set by `learn`

    def __init__(
        self, lists: dict[str, Terms], y: Table, missing: str, kinds: Any, **fields: Any
    ) -> None:
        if not isinstance(missing, str) or missing not in MISSING:
            raise InputError(
                f"missing must be one of {MISSING}, not {missing!r}.{suggest(missing, MISSING)}"
            )
        self.lists, self.missing, self.fields = lists, missing, fields
        self.kinds = _kinds(kinds, lists["y"].labels)
        terms, factors = lists["y"].terms, lists["y"].factors
        for label, kind in self.kinds.items():
            boolean = kind == "binary" and label not in factors and y.is_boolean(label)
            if kind == "classes" or boolean:
                factors.setdefault(label, Factor(label)).categorical = True
        lists["y"] = Terms(terms, factors)

    def select(self, source: Source) -> Selection:
        return select(self.lists, source, self.missing)

    def learn(self, chunks: Callable[[], Iterable[Selection]]) -> None:
        """Learn transforms and levels, in as many passes over ``chunks()`` as they need."""
        factors = [(part, f) for part, terms in self.lists.items() for f in terms.factors.values()]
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
        seen: dict[int, Seen | None] = dict.fromkeys(range(len(factors)))
        for chunk in chunks() if factors else ():
            for k, (part, factor) in enumerate(factors):
                values = chunk.values[part]
                if factor.label not in values:
                    values[factor.label] = factor.evaluate(chunk.source.tables[part], chunk.keep)
                seen[k] = factor.observe(values[factor.label], chunk.keep, seen[k])
        contrasts = {}
        for (part, factor), found in zip(factors, seen.values()):
            if found:
                declared = found.first.data.categories
                if part == "y" and self.kinds[factor.label] == "binary" and len(declared) == 2:
                    found.levels.update(declared.tolist())  # one of the two may never occur
                factor.settle(found)
                contrasts[factor.label] = found.first.contrast
        x, u, offset = self.lists["x"], self.lists["u"], self.lists.get("offset")
        choose_codings([u, x], self.fields["intercept"], contrasts)
        checks.check_size(0, sum(x.coded_widths() + u.coded_widths()))
        if offset:
            for factor in offset.factors.values():
                if factor.levels is not None:
                    checks.refuse_text(factor.label, factor.levels)
            choose_codings([offset], False, {})
        self.design = Design(**self.fields, **self._code_responses(), x=x, u=u, offset=offset)

    def _code_responses(self) -> dict[str, Any]:
        y, levels, classes = self.lists["y"], {}, None
        for k, (label, kind) in enumerate(self.kinds.items()):
            if label not in y.factors:
                continue
            factor, y.codings[k] = y.factors[label], [[(label, False)]]
            if factor.levels is None:
                continue
            count, boolean = len(factor.levels), isinstance(factor.levels[0], bool)
            if kind == "classes":
                if count < 2:
                    raise InputError(f"Response {label!r} needs two classes or more, but has one.")
                classes = label, pd.Index(factor.levels, tupleize_cols=False)
                factor.contrasts[False] = np.eye(count), [""] * count
                continue
            if kind != "binary" and not boolean:
                remedy = ", or choose the binomial or multinomial family for classes"
                checks.refuse_text(label, factor.levels, remedy)
            if count != 2:
                raise InputError(
                    f"The binomial response {label!r} needs two levels, but has {count}: "
                    f"{factor.levels[:5]}. For more than two, choose the multinomial family."
                )
            factor.contrasts[False] = np.array([[0.0], [1.0]]), [""]
            if kind == "binary":
                levels[label] = tuple(factor.levels)
        name, responses = classes or (None, pd.Index(y.names()))
        return {"responses": responses, "response_name": name, "levels": levels}

    def assemble(self, found: Selection, frame: pd.DataFrame | None = None) -> Sample:
        """The sample of the selected rows."""
        keep, source, design = found.keep, found.source, self.design
        n, full_index = int(keep.sum()), source.tables["x"].index
        index = full_index if n == len(keep) else full_index[keep]
        arrays = {}
        for part, terms in self.lists.items():
            table = source.tables[part]
            if part in found.blocks:
                arrays[part] = compact(found.blocks[part], keep)
                continue
            compressed = part == "x" and table.is_sparse(terms.plain)
            checks.check_size(n, sum(terms.coded_widths()))
            arrays[part] = terms.matrix(table, keep, found.values[part], compressed)
            if not terms.simple and not (part == "y" and self.missing == "observed"):
                _check_finite(arrays[part], terms, index)
        if design.u.terms or not design.x.simple:
            name, count = Counter(design.x.names() + design.u.names()).most_common(1)[0]
            if count > 1:
                raise InputError(f"Two columns of the design are named {name!r}. Rename one.")
        Y, y = arrays["y"], self.lists["y"]
        for (label, kind), stop, width in zip(self.kinds.items(), y.widths().cumsum(), y.widths()):
            if kind not in ("real", "classes"):
                for j in range(stop - width, stop):
                    checks.check_range(label, kind, Y[:, j], index)
        offset = arrays.get("offset")
        if offset is not None:
            names_given = self.lists["offset"].labels if "offset" in design.given else None
            offset = design.arrange_offset(offset, names_given)
        return Sample(
            design,
            Y,
            arrays["x"],
            design.with_intercept(arrays["u"]),
            None if source.weights is None else source.weights[keep],
            offset,
            None if source.groups is None else _codes(source.groups[keep]),
            index,
            found.n_dropped,
            weightless(len(keep) - n - found.n_dropped),
            keep,
            full_index,
            y.reads,
            frame,
        )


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


def _kinds(kinds: Any, responses: list[str]) -> dict[str, str]:
    if isinstance(kinds, Mapping):
        kinds = {str(name): kind for name, kind in kinds.items()}
        for name in sorted(kinds.keys() - set(responses)):
            raise InputError(f"family names {name!r}, not a response.{suggest(name, responses)}")
        for name in sorted(set(responses) - kinds.keys()):
            raise InputError(f"family has no entry for the response {name!r}. List every response.")
        found = {name: kinds[name] for name in responses}
    else:
        found = dict.fromkeys(responses, kinds)
    if "classes" in found.values() and len(found) > 1:
        raise InputError(
            f"The multinomial family needs one response that holds the classes, not {len(found)}."
        )
    return found
