"""The types that a table stores. A type that its format lacks is widened exactly, or refused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import pyarrow as pa

from etl.errors import DataError
from etl.values.arrays import list_parts
from etl.values.frozen import frozen
from etl.values.names import type_name
from etl.values.shape import MAX_DIGITS

FIELD_ID = b"PARQUET:field_id"
_types = pa.types
_WIDER = {
    pa.null(): pa.string(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
}


@frozen
class TypeRules:
    """One format's types, for one version of one table."""

    title: str
    instead: Mapping[pa.DataType, pa.DataType]  # for the types that only this format lacks
    has_fixed_binary: bool = False
    last_id: int | None = None  # the highest field id in use, if fields have ids
    known: pa.Schema | None = None  # the table's fields, with their ids

    def stored_schema(self, schema: pa.Schema) -> pa.Schema:
        """The columns as the files have them."""
        if not schema:
            raise DataError(
                f"{self.title} needs a column, and the input has none", cure="Name one with --type."
            )
        fields = self._fields(list(schema), "")
        if self.last_id is not None:
            path, times = Counter(_paths(fields)).most_common(1)[0]
            if times > 1:
                problem = f"{path!r} names both a column and a nested field"
                raise DataError(problem, cure=f"For {self.title}, rename one with --select.")
            ids = count(self.last_id + 1)
            fields = [_numbered(each, _namesake(each, list(self.known or ())), ids) for each in fields]
        return pa.schema(fields)

    def _fields(self, fields: Sequence[pa.Field], prefix: str) -> list[pa.Field]:
        spellings: dict[str, str] = {}
        for each in fields:
            # Iceberg itself allows such a pair, but Spark, Trino and DuckDB cannot tell the two apart.
            if (other := spellings.setdefault(each.name.lower(), each.name)) != each.name:
                problem = f"the columns {prefix + other!r} and {prefix + each.name!r} differ only in case"
                raise DataError(problem, cure=f"For {self.title}, rename one with --select.")
        return [pa.field(each.name, self._stored(each.type, prefix + each.name)) for each in fields]

    def _stored(self, type: pa.DataType, column: str) -> pa.DataType:
        if _types.is_struct(type):
            return pa.struct(self._fields(list(type), column + "."))
        if _types.is_nested(type):
            return with_children(
                type, [pa.field(each.name, self._stored(each.type, column)) for each in children(type)]
            )
        if _types.is_timestamp(type):  # A value with nanoseconds is refused when it is converted.
            return pa.timestamp("us", type.tz and "UTC")
        if _types.is_decimal(type):
            scale = max(type.scale, 0)
            precision = max(type.precision - type.scale, 0) + scale
            if precision > MAX_DIGITS:
                problem = (
                    f"column {column!r} is {type_name(type)}, and {self.title} holds {MAX_DIGITS} digits"
                )
                raise DataError(problem, cure="With --type, make it text or a smaller decimal.")
            return pa.decimal128(precision, scale)
        if _types.is_duration(type) or isinstance(type, pa.JsonType):
            return pa.string()
        if _types.is_fixed_size_binary(type) and not self.has_fixed_binary:
            return pa.binary()
        type = pa.time64("us") if _types.is_time(type) else _like(type, _WIDER)
        return _like(type, self.instead)


def _paths(fields: Sequence[pa.Field], prefix: str = "") -> Iterator[str]:
    for each in fields:
        yield prefix + each.name
        if _types.is_struct(each.type):
            yield from _paths(children(each.type), f"{prefix}{each.name}.")


def _like(type: pa.DataType, replacements: Mapping[pa.DataType, pa.DataType]) -> pa.DataType:
    return next((new for old, new in replacements.items() if old == type), type)


def children(type: pa.DataType) -> list[pa.Field]:
    """A struct's fields, a list's item, or a map's key and value."""
    if _types.is_map(type):
        return [type.key_field, type.item_field]
    return [type.field(at) for at in range(type.num_fields)]


def with_children(type: pa.DataType, fields: Sequence[pa.Field]) -> pa.DataType:
    """The same sort of type round other children."""
    if _types.is_map(type):
        return pa.map_(fields[0].with_nullable(False), fields[1])
    if _types.is_struct(type):
        return pa.struct(fields)
    return pa.list_(fields[0]) if fields else type


def child_arrays(array: pa.Array) -> list[pa.Array]:
    """The values that go with `children(array.type)`."""
    if not _types.is_nested(array.type):
        return []
    inner = array if _types.is_struct(array.type) else list_parts(array)[1]
    return list(inner.flatten()) if _types.is_struct(array.type) or _types.is_map(array.type) else [inner]


def field_id(field: pa.Field) -> int | None:
    text = (field.metadata or {}).get(FIELD_ID)
    return None if text is None else int(text)


def _namesake(field: pa.Field, known: Sequence[pa.Field]) -> pa.Field | None:
    return next((each for each in known if each.name == field.name), None)


def _numbered(field: pa.Field, old: pa.Field | None, ids: Iterator[int]) -> pa.Field:
    """A field keeps its id unless its type changes in a way that older files could not follow."""
    if old is not None and not _follows(field.type, old.type):
        old = None
    number = next(ids) if old is None else field_id(old)
    inner, known = children(field.type), [] if old is None else children(old.type)
    partners = (
        known if known and not _types.is_struct(field.type) else [_namesake(each, known) for each in inner]
    )
    inner = [_numbered(each, partner, ids) for each, partner in zip(inner, partners, strict=True)]
    return pa.field(field.name, with_children(field.type, inner), metadata={FIELD_ID: str(number)})


def _follows(new: pa.DataType, old: pa.DataType) -> bool:
    if _types.is_nested(new):
        return bool(new.id == old.id)
    if _types.is_decimal(new) and _types.is_decimal(old):
        return bool(new.scale == old.scale and new.precision >= old.precision)
    return new == old or (old, new) in ((pa.int32(), pa.int64()), (pa.float32(), pa.float64()))


def requires_values(field: pa.Field) -> bool:
    """Whether the field, or one within it, may not be null. A map's key never is."""
    inner = children(field.type)[_types.is_map(field.type) :]
    return not field.nullable or any(map(requires_values, inner))


def lacks_values(field: pa.Field, array: pa.Array) -> bool:
    """Whether the array has a null where the field allows none."""
    if array.null_count and not field.nullable:
        return True
    return any(map(lacks_values, children(field.type), child_arrays(array.drop_null())))
