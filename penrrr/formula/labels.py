"""Labels and plain values to and from JSON scalars and numeric arrays."""

import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.tables.limits import MAX_COLUMNS


def encode(value: Any) -> Any:
    """A JSON scalar as it is, and anything else as ``{its type: its parts}``."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    elif isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not np.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case _ if value is pd.NA or value is pd.NaT:
            return {"missing": str(value)}
        case list() | tuple() | set():
            kind = next(kind for kind in (list, tuple, set) if isinstance(value, kind))
            return {kind.__name__: [encode(each) for each in value]}
        case range() if len(value) <= MAX_COLUMNS:
            return {"range": [value.start, value.stop, value.step]}
        case dict():
            return {"dict": [[encode(key), encode(each)] for key, each in value.items()]}
        case np.ndarray() if value.dtype.kind in "biuf":
            return {"array": value}
        case np.ndarray():
            return {"objects": encode(value.tolist())}
        case pd.Index():
            return {"index": encode_labels(value)}
        case pd.DataFrame():
            parts = [encode_labels(pd.Index(column)) for _, column in value.items()]
            return {"frame": [parts, encode_labels(value.index), encode_labels(value.columns)]}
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
            return {"interval": [encode(value.left), encode(value.right), value.closed]}
    raise InputError(
        f"A value of type {type(value).__name__} cannot be saved. Use numbers, text or dates."
    )


def _range(parts: list[int]) -> range:
    if len(found := range(*parts)) > MAX_COLUMNS:  # three numbers that would take hours to search
        raise ValueError("a range is too long")
    return found


_DECODERS: dict[str, Any] = {
    "float": float,
    "missing": lambda text: pd.NaT if text == "NaT" else pd.NA,
    "list": lambda parts: list(map(decode, parts)),
    "tuple": lambda parts: tuple(map(decode, parts)),
    "set": lambda parts: set(map(decode, parts)),
    "range": _range,
    "dict": lambda pairs: {decode(key): decode(each) for key, each in pairs},
    "array": np.array,
    "objects": lambda parts: np.array(decode(parts), dtype=object),
    "index": lambda state: decode_labels(state),
    "series": lambda parts: pd.Series(*map(decode_labels, parts)),
    "frame": lambda parts: pd.DataFrame(
        dict(enumerate(map(decode_labels, parts[0]))), decode_labels(parts[1])
    ).set_axis(decode_labels(parts[2]), axis=1),
    "extension": lambda state: decode_labels(state).array,
    "time": lambda state: decode_labels(state)[0],
    "date": datetime.date.fromisoformat,
    "decimal": Decimal,
    "bytes": bytes.fromhex,
    "interval": lambda parts: pd.Interval(*map(decode, parts)),
}


def decode(state: Any) -> Any:
    """The inverse of `encode`."""
    if not isinstance(state, dict):
        return state
    ((kind, parts),) = state.items()
    return _DECODERS[kind](parts)


def encode_sparse(matrix: Any) -> dict[str, np.ndarray]:
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def decode_sparse(state: Any, shape: tuple[int, int], kind: Any) -> Any:
    """The inverse of `encode_sparse`, for a CSR or CSC ``kind``. A dense array passes too."""
    parts = (
        tuple(state[name] for name in ("data", "indices", "indptr"))
        if isinstance(state, dict)
        else state
    )
    matrix = kind(parts, shape=shape if isinstance(state, dict) else None)
    if matrix.shape != shape or (isinstance(state, dict) and len(state["data"]) != matrix.nnz):
        raise ValueError(f"a matrix of shape {shape} has another size")
    matrix.check_format(full_check=True)  # scipy's kernels trust the indices
    return matrix


def encode_labels(index: pd.Index) -> dict[str, Any]:
    """An index as nested JSON scalars and numeric arrays.

    Examples
    --------
    >>> decode_labels(encode_labels(pd.Index([7, "a"], name="id")))
    Index([7, 'a'], dtype='object', name='id')
    """
    state: dict[str, Any]
    if isinstance(index, pd.MultiIndex):
        levels = [encode_labels(index.get_level_values(k)) for k in range(index.nlevels)]
        return {"kind": "multi", "levels": levels}
    if isinstance(index, pd.RangeIndex):
        state = {"kind": "range", "values": [int(index.start), int(index.stop), int(index.step)]}
    elif isinstance(index, pd.CategoricalIndex):
        state = {"kind": "category", "values": np.asarray(index.codes)}
        state |= {"categories": encode_labels(index.categories), "ordered": bool(index.ordered)}
    elif isinstance(index, pd.PeriodIndex):
        state = {"kind": "period", "values": index.asi8, "dtype": str(index.dtype)}
    elif isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        dtype = f"{index.dtype.kind}8[{index.unit}]"
        state = {"kind": "time", "values": index.asi8, "dtype": dtype}
        state |= {"zone": _zone_name(getattr(index, "tz", None)), "regular": bool(index.freq)}
    elif isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        state = {"kind": "numbers", "values": index.to_numpy()}
    else:
        state = {"kind": "objects", "values": [encode(each) for each in index.tolist()]}
        # Other dtypes are inferred again, as pandas 2 and 3 hold text differently.
        nullable = index.dtype.kind in "biuf" or str(index.dtype) in ("object", "string")
        state["dtype"] = str(index.dtype) if nullable else None
    return state | {"name": encode(index.name)}


def decode_dtypes(state: dict[str, Any]) -> dict[str, pd.Index]:
    """A mapping to empty indexes, without those whose dtype was left to be inferred from values."""
    return {
        name: decode(index)[:0]
        for name, index in state["dict"]
        if index["index"].get("dtype", "") is not None
    }


def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    if zone is None:
        return None
    offset = zone.utcoffset(None)
    name = str(zone if offset is None else datetime.timezone(offset))
    if "(" in name:
        raise InputError(f"The time zone {name} has no name to save. Use tz_convert('Area/City').")
    return name


def decode_labels(state: dict[str, Any]) -> pd.Index:
    """The index that `encode_labels` described.

    Examples
    --------
    >>> decode_labels(encode_labels(pd.RangeIndex(3)))
    RangeIndex(start=0, stop=3, step=1)
    """
    if state["kind"] == "multi":
        return pd.MultiIndex.from_arrays([decode_labels(level) for level in state["levels"]])
    values = state["values"]
    match state["kind"]:
        case "range":
            index = pd.RangeIndex(*values)
        case "category":
            categories = decode_labels(state["categories"])
            index = pd.Index(pd.Categorical.from_codes(values, categories, state["ordered"]))
        case "period":
            dtype = pd.api.types.pandas_dtype(state["dtype"])
            index = pd.Index(pd.arrays.PeriodArray(np.array(values), dtype=dtype))
        case "time":
            index = pd.Index(np.array(values).view(state["dtype"]))
            if state["zone"]:
                index = index.tz_localize("UTC").tz_convert(state["zone"])
            if state["regular"]:  # pandas' names for frequencies change between versions
                index = type(index)(index, freq="infer")
        case "numbers":
            index = pd.Index(values)
        case _:
            index = pd.Index(list(map(decode, values)), dtype=state["dtype"], tupleize_cols=False)
    index.name = decode(state["name"])
    return index
