"""The section "design" of a file: the lists of terms, their factors and their expressions.

The plain fields are listed in `schema`. Here the parts are put together and checked against one
another, and each expression must pass the `Sandbox` before it can run.
"""

from collections.abc import Iterable
from typing import Any

from scipy import sparse

from penrrr.errors import InputError
from penrrr.formula import Design
from penrrr.formula.expression import Expression
from penrrr.formula.factor import Factor
from penrrr.formula.past import lagged
from penrrr.formula.rows_read import RowsRead
from penrrr.formula.terms import Terms
from penrrr.storage import codec, schema
from penrrr.storage.fields import FileContext, Stored
from penrrr.storage.sandbox import Sandbox
from penrrr.tables import limits

# The design


def encode_design(design: Design) -> Stored:
    return schema.DESIGN.encode(design) | {
        "predictors": _encode_terms(design.x),
        "covariates": _encode_terms(design.u),
        "offset": None if design.offset is None else _encode_terms(design.offset),
    }


def decode_design(stored: Stored, context: FileContext, sandbox: Sandbox) -> Design:
    """The inverse of `encode_design`. It sets the context's dimensions p, c, q and g."""
    if stored["predictors"] is None or stored["covariates"] is None:
        raise ValueError("it has no terms")
    x = _decode_terms(stored["predictors"], context, sandbox)
    u = _decode_terms(stored["covariates"], context, sandbox)
    offset = None
    if stored["offset"] is not None:
        offset = _decode_terms(stored["offset"], context, sandbox)
    sandbox.check_formula(stored["formula"] or "", x)

    context.sizes["p"] = int(x.widths().sum())
    context.sizes["c"] = int(u.widths().sum())
    if stored["intercept"]:
        context.sizes["c"] += 1
    limits.check_size(0, sum(x.coded_widths() + u.coded_widths()))

    design = schema.DESIGN.build(stored, context, x=x, u=u, offset=offset)
    _check_design(design)
    context.sizes["q"] = len(design.responses)
    context.sizes["g"] = len(design.terms)
    return design


def _check_design(design: Design) -> None:
    term_lists = [terms for terms in (design.x, design.u, design.offset) if terms is not None]
    if design.order is None and lagged(term_lists):
        raise ValueError("it has lags, but no order")
    for matrix in design.matrices:
        if any(field.shape != (len(matrix.columns),) for field in matrix.variants or ()):
            raise ValueError(f"the columns of {matrix.name} and its variants differ in number")
    if design.labels is not None:
        is_one_for_each = len(design.labels) == len(design.x.terms)
        if not is_one_for_each or list(map(str, design.terms)) != design.term_map.labels:
            raise ValueError("the terms and their labels differ")


# A list of terms


def _encode_terms(terms: Terms) -> Stored:
    factors = [_encode_factor(factor) for factor in terms.factors.values()]
    return schema.TERMS.encode(terms) | {"factors": factors}


def _decode_terms(stored: Stored, context: FileContext, sandbox: Sandbox) -> Terms:
    factors = [_decode_factor(each, context, sandbox) for each in stored["factors"]]
    terms = schema.TERMS.build(stored, context, factors={each.label: each for each in factors})
    lengths = [length for _, length in terms.lag_spans]
    if lengths and (min(lengths) < 1 or sum(lengths) != len(terms.terms)):
        raise ValueError("the terms and their lags differ in number")
    for k, term in enumerate(terms.terms):
        if not _is_coded_as_named(terms, k):
            raise ValueError(f"the term {term} is not coded as it is named")
    for label, fill in terms.fills.items():
        if not _can_fill(fill, terms.factors.get(label)):
            raise ValueError(f"what fills {label} has the wrong shape")
    return terms


def _is_coded_as_named(terms: Terms, k: int) -> bool:
    """Whether term k has a coding if it needs one, and each block is made of its own factors."""
    labels = set(terms.terms[k])
    if not labels:
        return False
    if k not in terms.codings:
        return terms.factors.keys().isdisjoint(labels)
    for block in terms.codings[k]:
        if not block or any(label not in labels for label, _ in block):
            return False
    return True


def _can_fill(fill: Any, factor: Factor | None) -> bool:
    """Whether a value can stand in where a factor is missing. None is a plain numeric column."""
    if factor is None:
        return type(fill) is float
    if factor.levels is None:
        return fill.shape == (factor.width,)
    return type(fill) is int and 0 <= fill < len(factor.levels)


# A factor


def _encode_factor(factor: Factor) -> Stored:
    expression = None if factor.expression is None else _encode_expression(factor.expression)
    contrasts = [
        [full_rank, codec.encode_sparse(matrix), suffixes]
        for full_rank, (matrix, suffixes) in factor.coded.items()
    ]
    return schema.FACTOR.encode(factor) | {"expression": expression, "contrasts": contrasts}


def _decode_factor(stored: Stored, context: FileContext, sandbox: Sandbox) -> Factor:
    expression = None
    if stored["expression"] is not None:
        expression = _decode_expression(stored["expression"], context, sandbox)
    factor = schema.FACTOR.build(stored, context, expression=expression)
    _check_factor(factor)
    n_levels = 0 if factor.levels is None else len(factor.levels)
    for full_rank, stored_matrix, suffixes in stored["contrasts"]:
        matrix = codec.decode_sparse(stored_matrix, (n_levels, len(suffixes)), sparse.csr_array)
        factor.coded[full_rank] = (matrix, suffixes)
    return factor


def _check_factor(factor: Factor) -> None:
    label = factor.label
    expression = factor.expression
    if expression and (expression.label != label or not expression.can_give(factor.width)):
        raise ValueError(f"the expression of {label} does not suit it")
    if type(factor.width) is not int or factor.width < 1:
        raise ValueError(f"{label} has the width {factor.width!r}")
    levels = factor.levels
    if levels is not None and (type(levels) is not list or len(set(levels)) != len(levels)):
        raise ValueError(f"the levels of {label} are no list of labels")


# An expression


def _encode_expression(expression: Expression) -> Stored:
    stored = schema.EXPRESSION.encode(expression)
    if expression.rows_read is RowsRead.ALL:  # it never runs again, so it needs nothing more
        return stored
    if not all(transform.is_builtin for transform in expression.transforms):
        raise InputError(
            f"{expression.label} cannot be saved: it uses a stateful transform that is not "
            "patsy's own. Compute that column beforehand, or use pickle."
        )
    values = _encode_variables(expression.label, expression.program.plain_variables.items())
    constants = _encode_variables(expression.label, expression.constants.items())
    return stored | {
        "modules": expression.module_names,
        "functions": expression.function_names,
        "values": dict(values),
        "constants": constants,
        "categories": codec.encode_tagged(expression.categories),
        "learnt": codec.encode_tagged(expression.learnt()),
    }


def _encode_variables(label: str, variables: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    encoded = []
    for name, value in variables:
        try:
            encoded.append((name, codec.encode_tagged(value)))
        except InputError as error:
            raise InputError(f"{label} uses the variable {name!r}. {error}") from None
    return encoded


def _decode_variables(variables: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {name: codec.decode_tagged(stored) for name, stored in variables}


def _decode_expression(stored: Stored, context: FileContext, sandbox: Sandbox) -> Expression:
    attributes = schema.EXPRESSION.attributes(stored, context)
    label = attributes["label"]
    sandbox.check_label(label, attributes["code"], attributes["columns"])
    if attributes["rows_read"] is RowsRead.ALL:
        return Expression(**attributes, variables={}).emptied()

    values = _decode_variables(stored["values"].items())
    imports = sandbox.look_up(label, stored["functions"], stored["modules"])
    constants = _decode_variables(stored.get("constants", []))  # version 1 has none
    expression = Expression(**attributes, variables=values | imports.values, constants=constants)
    if "categories" in stored:  # version 1 has none
        categories = codec.decode_tagged(stored["categories"])
        for name in expression.program.sources:
            if name in categories:
                expression.categories[name] = categories[name][:0]
    sandbox.check_code(label, expression.program, imports.users_own)

    expression.restore(codec.decode_tagged(stored["learnt"]))
    if not all(transform.ready for transform in expression.transforms):
        raise ValueError(f"{label} lacks what it learnt")
    return expression
