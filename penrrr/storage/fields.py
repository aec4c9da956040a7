"""What the table in `schema` is made of: fields, and the kinds of value that they hold.

A kind encodes an attribute's value for the document. It decodes what the document has, and raises
ValueError if that is of the wrong type or shape. There, `where` names the field for the message.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from types import UnionType
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.core.matrix import JoinedMatrix, Matrix, as_matrix, side_by_side
from penrrr.storage import codec

#: A JSON object of the document, in which arrays, penalties and families have been decoded.
Stored = dict[str, Any]


# Shapes


class TotalOf:
    """A dimension that is the sum of some named ones, which must be known by then."""

    def __init__(self, *names: str) -> None:
        self.names = names


class OneOf:
    """A dimension that may have any of several sizes."""

    def __init__(self, *choices: int | str | TotalOf) -> None:
        self.choices = choices


#: The length of one axis of an array. A name stands for the same length throughout a file.
Dimension = int | str | TotalOf | OneOf


@dataclass
class FileContext:
    """What is known of the file that is being read."""

    version: int
    sizes: dict[str, int] = field(default_factory=dict)  # of the named dimensions met so far

    def size(self, dimension: int | str | TotalOf) -> int:
        if isinstance(dimension, TotalOf):
            return sum(self.sizes[name] for name in dimension.names)
        if isinstance(dimension, str):
            return self.sizes[dimension]
        return dimension

    def match_shape(self, shape: tuple[int, ...], dimensions: tuple[Dimension, ...]) -> bool:
        """Whether a shape suits these dimensions. It sets the size of any name that is new."""
        if len(shape) != len(dimensions):
            return False
        return all(map(self._match_length, shape, dimensions))

    def _match_length(self, length: int, dimension: Dimension) -> bool:
        if isinstance(dimension, OneOf):
            return any(length == self.size(choice) for choice in dimension.choices)
        if isinstance(dimension, str):
            self.sizes.setdefault(dimension, length)
        return length == self.size(dimension)


# Kinds of value


class FieldKind(ABC):
    """How one kind of value is written, checked and read."""

    def encode(self, value: Any) -> Any:
        return value

    @abstractmethod
    def decode(self, stored: Any, where: str, context: FileContext) -> Any: ...


def _mismatch(where: str) -> ValueError:
    return ValueError(f"{where} has the wrong shape or type")


@dataclass(frozen=True)
class InstanceOf(FieldKind):
    """A value that the document holds as it is."""

    types: type | UnionType

    def decode(self, stored: Any, where: str, context: FileContext) -> Any:
        if not isinstance(stored, self.types):
            raise _mismatch(where)
        return stored


@dataclass(frozen=True)
class Converted(FieldKind):
    """A value that a pair of functions converts. The second raises if it is given nonsense."""

    to_stored: Callable[[Any], Any]
    from_stored: Callable[[Any], Any]

    def encode(self, value: Any) -> Any:
        return self.to_stored(value)

    def decode(self, stored: Any, where: str, context: FileContext) -> Any:
        return self.from_stored(stored)


@dataclass(frozen=True)
class Named(FieldKind):
    """One of a few values, each of which is stored as its name."""

    by_name: dict[str, Any]

    def encode(self, value: Any) -> str:
        names = {each: name for name, each in self.by_name.items()}
        return names[value]

    def decode(self, stored: Any, where: str, context: FileContext) -> Any:
        if stored not in self.by_name:
            raise _mismatch(where)
        return self.by_name[stored]


@dataclass(frozen=True)
class ListOf(FieldKind):
    """A list of any length, whose items are of one kind."""

    item: FieldKind

    def encode(self, value: Any) -> list[Any]:
        return [self.item.encode(each) for each in value]

    def decode(self, stored: Any, where: str, context: FileContext) -> Any:
        if not isinstance(stored, list):
            raise _mismatch(where)
        return [self.item.decode(each, where, context) for each in stored]


class TupleOf(ListOf):
    """A tuple of any length, whose items are of one kind."""

    def decode(self, stored: Any, where: str, context: FileContext) -> tuple[Any, ...]:
        return tuple(super().decode(stored, where, context))


@dataclass(frozen=True)
class PairOf(FieldKind):
    """A tuple of two values, each of its own kind."""

    first: FieldKind
    second: FieldKind

    def encode(self, value: tuple[Any, Any]) -> list[Any]:
        first, second = value
        return [self.first.encode(first), self.second.encode(second)]

    def decode(self, stored: Any, where: str, context: FileContext) -> tuple[Any, Any]:
        first, second = stored
        return self.first.decode(first, where, context), self.second.decode(second, where, context)


class DictOf(FieldKind):
    """A dict that is stored as a list of pairs, since a JSON object's keys must be text."""

    def __init__(self, key: FieldKind, value: FieldKind) -> None:
        self.pairs = ListOf(PairOf(key, value))

    def encode(self, value: dict[Any, Any]) -> list[Any]:
        return self.pairs.encode(value.items())

    def decode(self, stored: Any, where: str, context: FileContext) -> dict[Any, Any]:
        return dict(self.pairs.decode(stored, where, context))


class Numbers(FieldKind):
    """A dense array of any numeric dtype. It is saved and restored in the dtype that it has."""

    dtypes = codec.NUMERIC_DTYPES

    def __init__(self, *shape: Dimension) -> None:
        self.shape = shape

    def decode(self, stored: Any, where: str, context: FileContext) -> Any:
        if not isinstance(stored, np.ndarray) or stored.dtype.kind not in self.dtypes:
            raise _mismatch(where)
        if not context.match_shape(stored.shape, self.shape):
            raise _mismatch(where)
        return stored


class Floats(Numbers):
    """An array of real numbers, for which integers will do."""

    dtypes = "fiu"


class Integers(Numbers):
    """An array of signed or unsigned integers."""

    dtypes = "iu"


class Booleans(Numbers):
    """An array of booleans."""

    dtypes = "b"


class Positions(Integers):
    """An array of positions along the named dimension `within`, which must be known by then."""

    def __init__(self, *shape: Dimension, within: str) -> None:
        super().__init__(*shape)
        self.within = within

    def decode(self, stored: Any, where: str, context: FileContext) -> np.ndarray:
        positions = super().decode(stored, where, context)
        is_outside = (positions < 0) | (positions >= context.size(self.within))
        if is_outside.any():
            raise ValueError(f"{where} points outside the data")
        return positions


@dataclass(frozen=True)
class Position(FieldKind):
    """One position along the named dimension `within`."""

    within: str

    def decode(self, stored: Any, where: str, context: FileContext) -> int:
        return int(Positions(within=self.within).decode(np.array(stored), where, context))


class Doubles(FieldKind):
    """An array of float64 and no other dtype, whose dimensions must be known by then."""

    def __init__(self, *shape: int | str) -> None:
        self.shape = shape

    def decode(self, stored: Any, where: str, context: FileContext) -> np.ndarray:
        shape = tuple(map(context.size, self.shape))
        if stored.shape != shape or stored.dtype != np.float64:
            name = where.split(".")[-1]
            raise ValueError(f"its {name} are not {' × '.join(map(str, shape))} numbers")
        return stored


class Compressed(FieldKind):
    """A sparse array of the given CSR or CSC class, whose dimensions must be known by then."""

    def __init__(self, sparse_class: type, *shape: str | TotalOf) -> None:
        self.sparse_class = sparse_class
        self.shape = shape

    def encode(self, value: Any) -> dict[str, np.ndarray]:
        return codec.encode_sparse(value)

    def decode(self, stored: Any, where: str, context: FileContext) -> Any:
        shape = tuple(map(context.size, self.shape))
        return codec.decode_sparse(stored, shape, self.sparse_class)


class AnyMatrix(FieldKind):
    """A `Matrix` in memory: a CSC array, a dense one of any numeric dtype, or a list of parts.

    Each part has its `values`, with their gaps, and the `fill` for those.
    """

    def __init__(self, rows: str, columns: str) -> None:
        self.shape = rows, columns

    def encode(self, value: Matrix) -> Any:
        if not isinstance(value, JoinedMatrix) and value.fill is None:
            return _encode_values(value.values)
        parts = value.parts if isinstance(value, JoinedMatrix) else [value]
        return [
            {"width": part.shape[1], "values": _encode_values(part.values), "fill": part.fill}
            for part in parts
        ]

    def decode(self, stored: Any, where: str, context: FileContext) -> Matrix:
        rows, columns = self.shape
        if not isinstance(stored, list):
            return _decode_values(stored, where, context, rows, columns)
        parts = []
        for each in stored:
            part = _decode_values(each["values"], where, context, rows, each["width"])
            if each["fill"] is not None:
                part = part.with_fill(Doubles(each["width"]).decode(each["fill"], where, context))
            parts.append(part)
        matrix = parts[0] if len(parts) == 1 else side_by_side(parts)
        if not context.match_shape(matrix.shape, self.shape):
            raise _mismatch(where)
        return matrix


def _encode_values(values: Any) -> Any:
    return codec.encode_sparse(values) if sparse.issparse(values) else values


def _decode_values(stored: Any, where: str, context: FileContext, *shape: Any) -> Matrix:
    kind = Compressed(sparse.csc_array, *shape) if isinstance(stored, dict) else Numbers(*shape)
    return as_matrix(kind.decode(stored, where, context))


# Fields

_NO_DEFAULT: Any = object()


@dataclass(frozen=True)
class Field:
    """One saved attribute of a class.

    Parameters
    ----------
    name : str
        Its name in the file. This must never change, even if the attribute is renamed.
    kind : FieldKind
        Its type and, for an array, its shape.
    attribute : str, optional
        Its name on the class, if that is another.
    nullable : bool
        Whether it may be None.
    default : optional
        Its value in a file that lacks it. Without a default, such a file is damaged.
    since : int, optional
        The first format version that always has it, which is at most `schema.VERSION`. Only older
        files then take the default.
    """

    name: str
    kind: FieldKind
    _: KW_ONLY
    attribute: str | None = None
    nullable: bool = False
    default: Any = _NO_DEFAULT
    since: int | None = None

    @property
    def attribute_name(self) -> str:
        return self.attribute or self.name

    def write(self, owner: Any) -> Any:
        """The field's value on an object, for the document."""
        value = getattr(owner, self.attribute_name)
        return None if value is None else self.kind.encode(value)

    def read(self, stored: Stored, section: str, context: FileContext) -> Any:
        """The field's checked value, from the JSON object of its section."""
        if self._takes_default(stored, context.version):
            return copy.copy(self.default)
        value = stored[self.name]
        if value is None and self.nullable:
            return None
        return self.kind.decode(value, f"{section}.{self.name}", context)

    def _takes_default(self, stored: Stored, version: int) -> bool:
        if self.default is _NO_DEFAULT:
            return False
        if self.since is None:
            return self.name not in stored
        return version < self.since


@dataclass(frozen=True)
class SavedClass(FieldKind):
    """The fields of one class. It is also the kind of a field that holds an object of that class.

    Parameters
    ----------
    owner : type
        A dataclass or a NamedTuple.
    section : str
        The JSON object that holds the fields. Several classes may share one.
    fields : list of Field
        They are read in this order.
    assembled : tuple of str
        The attributes that `document` or `formulas` supplies, from other entries of the file.
    not_saved : tuple of str
        The attributes that a file does not keep. They take the class's own defaults.
    exact : bool
        Whether any other name in the section counts as damage.
    """

    owner: type
    section: str
    fields: list[Field]
    _: KW_ONLY
    assembled: tuple[str, ...] = ()
    not_saved: tuple[str, ...] = ()
    exact: bool = False

    def encode(self, value: Any) -> Stored:
        return {each.name: each.write(value) for each in self.fields}

    def decode(self, stored: Any, where: str, context: FileContext) -> Any:
        return self.build(stored, context)

    def attributes(self, stored: Stored, context: FileContext) -> dict[str, Any]:
        """The fields' checked values, by the names of their attributes."""
        if self.exact:
            unknown = stored.keys() - {each.name for each in self.fields}
            if unknown:
                raise ValueError(f"{self.section} has the unknown field {min(unknown)!r}")
        return {
            each.attribute_name: each.read(stored, self.section, context) for each in self.fields
        }

    def build(self, stored: Stored, context: FileContext, **assembled: Any) -> Any:
        """An object of the class, from its section and the attributes that are assembled."""
        return self.owner(**self.attributes(stored, context), **assembled)
