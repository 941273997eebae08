"""A block of JSON Lines as columns of known types, with no Python object for most values.

Arrow's reader builds the columns. Where it might skip a wanted key or a damaged value, msgspec checks
the text too. That also hands over the text of the columns that Arrow cannot read exactly.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import compress, repeat
from operator import attrgetter, is_
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import stringzilla as sz

from etl.core.source import Wanted
from etl.formats import json_numbers, json_rows
from etl.formats.json_damage import may_hide_damage
from etl.values import exact_json, observe
from etl.values import shape as shapes
from etl.values.arrays import is_utf8, leaves, made_of, single
from etl.values.columns import Column
from etl.values.shape import Shape

_NULL = msgspec.Raw(b"null")
_EXACT = msgspec.json.Decoder(float_hook=exact_json.number)


class _Absent:
    """No JSON value has this type, so a key that is declared with it must not occur."""


class ColumnReader:
    """Reads blocks whose rows fit a schema. `shape` is what its columns have been seen to hold."""

    def __init__(self, schema: pa.Schema, shape: Shape | None, wanted: Wanted | None) -> None:
        self.schema = schema
        self._wanted = wanted
        seen = shape.fields if shape else {}
        self._loose = {
            column.name: column.type
            for column in schema
            if _needs_its_text(column.type, seen.get(column.name, shapes.NULL))
        }
        self._skips = bool(self._loose) or wanted is not None
        self._checks_all = bool(self._loose) or not _has_all(schema, wanted)
        forms = [(each.name, _json_form(each.type)) for each in schema if each.name not in self._loose]
        self._options = pyarrow.json.ParseOptions(
            explicit_schema=pa.schema(forms), unexpected_field_behavior="ignore" if self._skips else "error"
        )

    @property
    def makes_objects(self) -> bool:
        """Whether some columns come as Python values, which take far more memory than their text."""
        return not all(map(pa.types.is_decimal, self._loose.values()))

    def read(self, data: bytes, count: int) -> tuple[dict[str, Column], range | pa.Array] | None:
        """The columns of `count` lines, and the positions of those that are not blank.

        None if a line is bad or does not fit, or if a value might have changed.
        """
        records: range | pa.Array = range(count)
        if not json_rows.breaks_between_objects(data, count):
            lines = list(map(bytes.strip, data.splitlines(), repeat(b" \t")))
            records = pa.array(compress(range(count), lines), pa.int64())
            data = b"\n".join(filter(None, lines))
            if not json_rows.breaks_between_objects(data, len(records)):
                return None
        if not len(self.schema):
            return None
        try:
            checks = self._checks_all or (self._skips and may_hide_damage(data))
            columns = self._loose_columns(data, len(records)) if checks else {}
            columns |= self._arrow_columns(data, len(records))
        except (*json_rows.REFUSED, pa.ArrowNotImplementedError):
            return None
        return {name: columns[name] for name in self.schema.names}, records

    def _arrow_columns(self, data: bytes, count: int) -> dict[str, Column]:
        if len(self._loose) == len(self.schema):
            return {}
        whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(data), whole, self._options)
        columns = dict(zip(table.column_names, map(single, table.columns), strict=True))
        floats = [leaf for column in columns.values() for leaf in _floats(column)]
        if table.num_rows != count or not json_numbers.are_exact(floats, data):
            raise ValueError("a line holds several objects, or a number was rounded")
        return columns

    def _loose_columns(self, data: bytes, count: int) -> dict[str, Column]:
        """Check all of the text, and read the columns that Arrow does not."""
        texts: dict[str, list[bytes]] = {name: [] for name in self._loose}
        for stretch in json_rows.stretches(data):
            rows = self._checker.decode_lines(stretch)
            count -= len(rows)
            for name, values in texts.items():
                found = list(map(attrgetter(_attribute(self.schema, name)), rows))
                if _may_repeat(name, len(rows) - sum(map(is_, found, repeat(_NULL))), stretch):
                    _decoded(stretch)
                values += map(bytes, found)
        if count or not is_utf8(data):
            raise ValueError("a line holds several objects, or is not UTF-8")
        wanted = self._wanted or {}
        return {
            name: _exact_column(texts[name], type, wanted.get(name)) for name, type in self._loose.items()
        }

    @cached_property
    def _checker(self) -> msgspec.json.Decoder[Any]:
        return msgspec.json.Decoder(_object_layout(self.schema, self._wanted, self._loose))


def _has_all(fields: pa.Schema | pa.StructType, wanted: Wanted | None) -> bool:
    """Whether every wanted key is among the fields, so that Arrow reads it."""
    for name, inner in (wanted or {}).items():
        if name not in fields.names:
            return False
        type = fields.field(name).type
        if inner is not None and not (pa.types.is_struct(type) and _has_all(type, inner)):
            return False
    return True


def _needs_its_text(type: pa.DataType, shape: Shape) -> bool:
    """Whether a column has decimals, or is text where the JSON holds something other than strings."""
    for part in shapes.parts(shape):
        is_leaf = part.kind in ("mixed", "numbers", "objects") and not part.fields
        if is_leaf and shapes.arrow_type(part) == pa.string():
            return True
    return any(map(pa.types.is_decimal, leaves(type)))


def _json_form(type: pa.DataType) -> pa.DataType:
    """What JSON holds where a column has this type."""
    if pa.types.is_struct(type):
        return pa.struct([(each.name, _json_form(each.type)) for each in type])
    if pa.types.is_list(type):
        return pa.list_(_json_form(type.value_type))
    if pa.types.is_integer(type):
        return pa.int64()
    if pa.types.is_floating(type):
        return pa.float64()
    return type if pa.types.is_boolean(type) or pa.types.is_null(type) else pa.string()


def _object_layout(
    fields: pa.Schema | pa.StructType, wanted: Wanted | None, kept: Collection[str] = ()
) -> Any:
    """A msgspec type that refuses the wanted keys which Arrow would skip, and keeps the text of `kept`."""
    members: list[tuple[str, Any, Any]] = []
    for name in (wanted or {}).keys() - set(fields.names):
        members.append((f"absent_{len(members)}", _Absent, msgspec.field(name=name, default=None)))
    for each in fields:
        inner = None if wanted is None else wanted.get(each.name)
        layout = msgspec.Raw if each.name in kept else _layout(each.type, inner)
        if wanted is None or layout is not msgspec.Raw or each.name in kept:
            key = msgspec.field(name=each.name, default=_NULL)
            members.append((_attribute(fields, each.name), layout, key))
    return msgspec.defstruct("Record", members, forbid_unknown_fields=wanted is None, gc=False)


def _layout(type: pa.DataType, wanted: Wanted | None) -> Any:
    if pa.types.is_struct(type):
        return _object_layout(type, wanted) | None
    if wanted is not None:
        return None  # It has no fields, so all else counts as null.
    if pa.types.is_list(type) and (item := _layout(type.value_type, None)) is not msgspec.Raw:
        return list[item] | None  # type: ignore[valid-type]
    return msgspec.Raw


def _attribute(fields: pa.Schema | pa.StructType, name: str) -> str:
    return f"field_{fields.get_field_index(name)}"


def _exact_column(texts: list[bytes], type: pa.DataType, wanted: Wanted | None) -> Column:
    """Values from their JSON: as decimals if all are plain numbers that fit, and otherwise in Python."""
    if pa.types.is_decimal(type):
        numbers = pa.array(texts, pa.binary()).view(pa.string())
        numbers = pc.if_else(pc.equal(numbers, "null"), None, numbers)
        if made_of(numbers.drop_null(), b"-.0123456789"):
            shape = observe.of_numerals(numbers)
            if shape.scale <= type.scale and shape.digits <= type.precision - type.scale:
                return numbers.cast(type)
    return json_rows.pruned(_decoded(b"\n".join(texts)), wanted)


def _may_repeat(name: str, found: int, text: bytes) -> bool:
    """Whether the text may have this key more often than it was found, in any spelling."""
    escapes = sz.contains(text, rb"\u") or "/" in name
    return bool(escapes or sz.count(text, msgspec.json.encode(name)) != found)


def _decoded(text: bytes) -> list[Any]:
    values = _EXACT.decode_lines(text)
    if not json_rows.has_every_key(values, text):
        raise ValueError("an object has a key twice")
    return values


def _floats(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_floating(array.type):
        yield array
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _floats(child)
    elif pa.types.is_list(array.type):
        yield from _floats(array.flatten())
