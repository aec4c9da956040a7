"""Values as JSON, and back.

`to_json` and `from_json` convert a whole document. Beside JSON's own values it may hold numeric
arrays, NaN and infinities, penalties and families, each written as an object with a key like
``"$array"``. Any other value is first reduced to those:

- a sparse array by `encode_sparse`;
- an index of labels by `encode_labels`;
- a value whose type the schema cannot know, such as a level or a formula's variable, by
  `encode_tagged`, which writes the type beside it.
"""

import dataclasses
import datetime
import json
import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.families import FAMILIES, Family, StatsmodelsFamily
from penrrr.core.penalties import PENALTIES, Penalty
from penrrr.errors import InputError
from penrrr.tables.limits import MAX_COLUMNS

#: NumPy's letters for booleans, signed and unsigned integers, and floats.
NUMERIC_DTYPES = "biuf"

_STATSMODELS = "statsmodels"  # the name under which every `StatsmodelsFamily` is saved

ArrayReader = Callable[[str], np.ndarray]


# A whole document


def to_json(document: dict[str, Any]) -> tuple[str, dict[str, np.ndarray]]:
    """The document's text, and its arrays under the names by which the text refers to them."""
    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(_encode(document, arrays), allow_nan=False)
    return text, arrays


def from_json(text: str | bytes, read_array: ArrayReader) -> dict[str, Any]:
    """The inverse of `to_json`, with lists for tuples. `read_array` gives an array by its name."""
    return json.loads(text, object_hook=partial(_decode, read_array=read_array))


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A value in JSON's own types. The arrays within it are added to `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case str():  # these two come first, as a wide model has a great many names
            return value
        case list() if _is_all(value, str) or _are_terms(value, tuple):
            return value
        case np.ndarray():
            name = f"{len(arrays)}.npy"
            arrays[name] = value
            return {"$array": name, "shape": value.shape}
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case dict():
            return {key: _encode(each, arrays) for key, each in value.items()}
        case list() | tuple():
            return [_encode(each, arrays) for each in value]
        case Penalty():
            return _encode({"$penalty": value.name} | _parameters(value), arrays)
        case StatsmodelsFamily():
            return _encode({"$family": _STATSMODELS} | _parameters(value), arrays)
        case Family():
            return _encode({"$family": value.name} | _parameters(value), arrays)
    return value


def _is_all(values: Iterable[Any], kind: type) -> bool:
    return set(map(type, values)) <= {kind}


def _are_terms(values: list[Any], kind: type) -> bool:
    """Whether each value is a tuple, or a list, of text. It is quick on a million of them."""
    return _is_all(values, kind) and _is_all(chain.from_iterable(values), str)


def decode_terms(stored: Any) -> list[tuple[str, ...]]:
    if not isinstance(stored, list) or not _are_terms(stored, list):
        raise ValueError("terms.terms has the wrong shape or type")
    return list(map(tuple, stored))


def _parameters(penalty_or_family: Any) -> dict[str, Any]:
    fields = dataclasses.fields(penalty_or_family)
    return {field.name: getattr(penalty_or_family, field.name) for field in fields}


def _decode(stored: dict[str, Any], read_array: ArrayReader) -> Any:
    """What one JSON object stands for. The objects within it have been decoded already."""
    if "$array" in stored:
        array = read_array(stored["$array"])
        shape = list(array.shape)
        recorded_shape = stored.get("shape", shape)  # older files do not record it
        if array.dtype.kind not in NUMERIC_DTYPES or shape != recorded_shape:
            raise ValueError(f"{stored['$array']} has the wrong shape or type")
        return array
    if "$float" in stored:
        return float(stored["$float"])
    if "$penalty" in stored:
        name = stored.pop("$penalty")
        return PENALTIES[name](**stored)
    if "$family" in stored:
        name = stored.pop("$family")
        if name == _STATSMODELS:
            return StatsmodelsFamily(**stored)
        return FAMILIES[name](**stored)
    return stored


# Sparse arrays


def encode_sparse(matrix: Any) -> dict[str, np.ndarray]:
    """The three arrays of a CSR or CSC matrix. Its format and its shape are not recorded."""
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def decode_sparse(stored: Any, shape: tuple[int, ...], sparse_class: type) -> Any:
    """The inverse of `encode_sparse`. It also takes a dense array, as older files have."""
    if isinstance(stored, dict):
        matrix = sparse_class((stored["data"], stored["indices"], stored["indptr"]), shape=shape)
        has_its_size = len(stored["data"]) == matrix.nnz
    else:
        matrix = sparse_class(stored)
        has_its_size = matrix.shape == shape
    if not has_its_size:
        raise ValueError(f"a matrix of shape {shape} has another size")
    matrix.check_format(full_check=True)  # scipy's kernels trust the indices
    return matrix


# Values of any type


def encode_tagged(value: Any) -> Any:
    """A JSON scalar as it is, and anything else as ``{its type: its parts}``.

    Examples
    --------
    >>> encode_tagged([1, ("a", None)])
    {'list': [1, {'tuple': ['a', None]}]}
    """
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]  # as pandas' Timestamp or Timedelta
    elif isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case _ if value is pd.NA or value is pd.NaT:
            return {"missing": str(value)}
        case list():
            return {"list": _encode_each(value)}
        case tuple():
            return {"tuple": _encode_each(value)}
        case set():
            return {"set": _encode_each(value)}
        case range() if len(value) <= MAX_COLUMNS:
            return {"range": [value.start, value.stop, value.step]}
        case dict():
            return {"dict": [_encode_each(pair) for pair in value.items()]}
        case np.ndarray() if value.dtype.kind in NUMERIC_DTYPES:
            return {"array": value}
        case np.ndarray():
            return {"objects": encode_tagged(value.tolist())}
        case pd.Index():
            return {"index": encode_labels(value)}
        case pd.DataFrame():
            columns = [encode_labels(pd.Index(column)) for _, column in value.items()]
            return {"frame": [columns, encode_labels(value.index), encode_labels(value.columns)]}
        case pd.api.extensions.ExtensionArray():
            return {"extension": encode_labels(pd.Index(value))}
        case pd.Series():
            return {"series": [encode_labels(pd.Index(value)), encode_labels(value.index)]}
        case datetime.datetime() | datetime.timedelta() | pd.Period():
            return {"time": encode_labels(pd.Index([value]))}
        case datetime.date():
            return {"date": value.isoformat()}
        case Decimal():
            return {"decimal": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case pd.Interval():
            return {"interval": _encode_each([value.left, value.right, value.closed])}
    raise InputError(
        f"A value of type {type(value).__name__} cannot be saved. Use numbers, text or dates."
    )


def decode_tagged(stored: Any) -> Any:
    """The inverse of `encode_tagged`."""
    if not isinstance(stored, dict):
        return stored
    [(tag, parts)] = stored.items()
    match tag:
        case "float":
            return float(parts)
        case "missing":
            return pd.NaT if parts == "NaT" else pd.NA
        case "list":
            return _decode_each(parts)
        case "tuple":
            return tuple(_decode_each(parts))
        case "set":
            return set(_decode_each(parts))
        case "range":
            return _decode_range(parts)
        case "dict":
            return {decode_tagged(key): decode_tagged(each) for key, each in parts}
        case "array":
            return np.array(parts)
        case "objects":
            return np.array(decode_tagged(parts), dtype=object)
        case "index":
            return decode_labels(parts)
        case "frame":
            return _decode_frame(parts)
        case "extension":
            return decode_labels(parts).array
        case "series":
            values, index = parts
            return pd.Series(decode_labels(values), decode_labels(index))
        case "time":
            return decode_labels(parts)[0]
        case "date":
            return datetime.date.fromisoformat(parts)
        case "decimal":
            return Decimal(parts)
        case "bytes":
            return bytes.fromhex(parts)
        case "interval":
            left, right, closed = _decode_each(parts)
            return pd.Interval(left, right, closed)
    raise KeyError(tag)


def _encode_each(values: Iterable[Any]) -> list[Any]:
    return [encode_tagged(value) for value in values]


def _decode_each(parts: Iterable[Any]) -> list[Any]:
    return [decode_tagged(part) for part in parts]


def _decode_range(parts: list[int]) -> range:
    numbers = range(*parts)
    if len(numbers) > MAX_COLUMNS:  # three numbers could make one that takes hours to search
        raise ValueError("a range is too long")
    return numbers


def _decode_frame(parts: list[Any]) -> pd.DataFrame:
    columns, index, names = parts
    by_position = {j: decode_labels(column) for j, column in enumerate(columns)}
    frame = pd.DataFrame(by_position, decode_labels(index))
    return frame.set_axis(decode_labels(names), axis=1)


# Labels


def encode_labels(index: pd.Index) -> dict[str, Any]:
    """An index as nested JSON scalars and numeric arrays.

    Examples
    --------
    >>> decode_labels(encode_labels(pd.Index([7, "a"], name="id")))
    Index([7, 'a'], dtype='object', name='id')
    """
    if isinstance(index, pd.MultiIndex):
        levels = [encode_labels(index.get_level_values(k)) for k in range(index.nlevels)]
        return {"kind": "multi", "levels": levels}
    return _encode_index_values(index) | {"name": encode_tagged(index.name)}


def decode_labels(stored: dict[str, Any]) -> pd.Index:
    """The inverse of `encode_labels`."""
    if stored["kind"] == "multi":
        return pd.MultiIndex.from_arrays([decode_labels(level) for level in stored["levels"]])
    index = _decode_index_values(stored)
    index.name = decode_tagged(stored["name"])
    return index


def _encode_index_values(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.RangeIndex):
        return {"kind": "range", "values": [int(index.start), int(index.stop), int(index.step)]}
    if isinstance(index, pd.CategoricalIndex):
        return {
            "kind": "category",
            "values": np.asarray(index.codes),
            "categories": encode_labels(index.categories),
            "ordered": bool(index.ordered),
        }
    if isinstance(index, pd.PeriodIndex):
        return {"kind": "period", "values": index.asi8, "dtype": str(index.dtype)}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        return {
            "kind": "time",
            "values": index.asi8,
            "dtype": f"{index.dtype.kind}8[{index.unit}]",
            "zone": _zone_name(getattr(index, "tz", None)),
            "regular": bool(index.freq),
        }
    is_numeric = index.dtype.kind in NUMERIC_DTYPES
    if is_numeric and isinstance(index.dtype, np.dtype):
        return {"kind": "numbers", "values": index.to_numpy()}
    # Any other dtype is inferred again on reading, as pandas 2 and 3 hold text differently.
    is_portable = is_numeric or str(index.dtype) in ("object", "string")
    dtype = str(index.dtype) if is_portable else None
    return {"kind": "objects", "values": _encode_each(index.tolist()), "dtype": dtype}


def _decode_index_values(stored: dict[str, Any]) -> pd.Index:
    values = stored["values"]
    match stored["kind"]:
        case "range":
            return pd.RangeIndex(*values)
        case "category":
            categories = decode_labels(stored["categories"])
            return pd.Index(pd.Categorical.from_codes(values, categories, stored["ordered"]))
        case "period":
            dtype = pd.api.types.pandas_dtype(stored["dtype"])
            return pd.Index(pd.arrays.PeriodArray(np.array(values), dtype=dtype))
        case "time":
            index = pd.Index(np.array(values).view(stored["dtype"]))
            if stored["zone"]:
                index = index.tz_localize("UTC").tz_convert(stored["zone"])
            if stored["regular"]:  # pandas' names for frequencies change between versions
                index = type(index)(index, freq="infer")
            return index
        case "numbers":
            return pd.Index(values)
    return pd.Index(_decode_each(values), dtype=stored["dtype"], tupleize_cols=False)


def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    if zone is None:
        return None
    fixed_offset = zone.utcoffset(None)
    name = str(zone if fixed_offset is None else datetime.timezone(fixed_offset))
    if "(" in name:  # the text of an object, such as tzfile('...')
        raise InputError(f"The time zone {name} has no name to save. Use tz_convert('Area/City').")
    return name


def decode_dtypes(stored: dict[str, Any]) -> dict[str, pd.Index]:
    """A tagged mapping to empty indexes, each of which stands for its dtype.

    Where `encode_labels` left the dtype to be inferred, there are no values to infer it from, so
    that entry is left out.
    """
    dtypes = {}
    for name, tagged_index in stored["dict"]:
        labels = tagged_index["index"]
        is_inferred = "dtype" in labels and labels["dtype"] is None
        if not is_inferred:
            dtypes[name] = decode_tagged(tagged_index)[:0]
    return dtypes


def decode_level_pairs(stored: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """A tagged mapping from each binary response to its two levels."""
    return {name: (no, yes) for name, (no, yes) in decode_tagged(stored).items()}


# Other mappings of a design


def decode_name_lists(stored: dict[str, Any]) -> dict[str, list[str]]:
    """A JSON object whose values are lists of columns' names."""
    return {option: [str(name) for name in names] for option, names in stored.items()}


def encode_origins(origins: dict[int, tuple[str, float]]) -> list[list[Any]]:
    """`Terms.origins` as a list of [the term's number, the factor's label, its origin]."""
    return [[term, label, origin] for term, (label, origin) in origins.items()]


def decode_origins(stored: list[list[Any]]) -> dict[int, tuple[str, float]]:
    """The inverse of `encode_origins`."""
    return {term: (label, float(origin)) for term, label, origin in stored}
