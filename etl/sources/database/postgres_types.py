"""PostgreSQL's types as Arrow's, and their text as values."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from psycopg.pq.abc import PGresult

from etl.sources.database.columns import MAX_DECIMAL_DIGITS, NAIVE, ZONED, Column
from etl.sources.database.text import from_hex, from_text
from etl.values.arrays import masked
from etl.values.frozen import frozen

Fetch = Callable[[str], list[Any]]

# Every type that is not here, or numeric, is read as its text.
_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "oid": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": NAIVE,
    "timestamptz": ZONED,
    "bytea": pa.binary(),
    "uuid": pa.uuid(),
    "json": pa.json_(),
    "jsonb": pa.json_(),
}
_UNBOUNDED = {"text", "varchar", "json", "jsonb", "xml", "bytea"}
_MAX_VALUE_BYTES = 1 << 30
_MONEY_DIGITS = 19
_NO_MODIFIER = -1

# Follows domains to their base type, and one level of array to its element.
_RESOLVE = """
WITH RECURSIVE field(position, type, modifier, relation, attribute) AS (VALUES {fields}),
step(position, type, modifier, is_array, depth) AS (
    SELECT position, type::oid, modifier, false, 0 FROM field
    UNION ALL
    SELECT position, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
        greatest(modifier, typtypmod), is_array OR typtype <> 'd', depth + 1
    FROM step JOIN pg_type t ON t.oid = type
    WHERE typtype = 'd' OR (typoutput = 'array_out'::regproc AND typdelim = ',' AND NOT is_array)
)
SELECT DISTINCT ON (position)
    CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE '' END,
    step.modifier, is_array, attnum IS NOT NULL,
    CASE WHEN attndims > 1 THEN 'it has several dimensions' ELSE '' END
FROM step JOIN field USING (position) JOIN pg_type t ON t.oid = step.type
LEFT JOIN pg_attribute ON attrelid = relation::oid AND attnum = attribute
ORDER BY position, depth DESC
"""

_ELEMENT = re.compile(r'"((?:[^"\\]++|\\.)*+)"|([^,]+)', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


@frozen
class Field:
    """A column of a result, as the server declares it."""

    name: str
    alias: str
    type_name: str  # of the element, for an array
    modifier: int
    is_array: bool
    is_stored: bool  # a table's column rather than an expression
    text_because: str = ""
    measured: pa.DataType | None = None

    @property
    def value_sql(self) -> str:
        if self.type_name == "money":  # its text follows the locale
            return f"{self.alias}::numeric{'[]' if self.is_array else ''}"
        return self.alias

    @property
    def is_unconstrained(self) -> bool:
        return self.type_name == "numeric" and self.modifier == _NO_MODIFIER and not self.text_because

    @property
    def comparable_type(self) -> pa.DataType:
        if self.is_array:
            return pa.string()
        if self.type_name in ("numeric", "money"):
            return pa.decimal128(MAX_DECIMAL_DIGITS)
        return pa.string() if self.type_name == "oid" else _TYPES.get(self.type_name, pa.string())

    def select_sql(self, max_record_bytes: int) -> str:
        """Cuts a huge value just past the limit, so that its row is refused without being held whole."""
        cut = min(max_record_bytes + 1, _MAX_VALUE_BYTES)
        value = self.value_sql
        if not self.is_array and (self.type_name not in _UNBOUNDED or self.modifier != _NO_MODIFIER):
            return value
        if self.is_array or self.type_name in ("json", "jsonb", "xml"):
            return f"left({value}::text, {cut})"
        shortened = f"substr({value}, 1, {cut})"
        if not self.is_stored:
            return shortened
        # Asking a stored value for its length is far cheaper than copying it.
        return f"CASE WHEN octet_length({value}) > {cut} THEN {shortened} ELSE {value} END"


def describe(result: PGresult, names: Sequence[str], fetch: Fetch) -> list[Field]:
    values = ", ".join(
        f"({at}, {result.ftype(at)}, {result.fmod(at)}, {result.ftable(at)}, {result.ftablecol(at)})"
        for at in range(len(names))
    )
    resolved = fetch(_RESOLVE.format(fields=values))
    return [Field(names[at], f"c{at}", *facts) for at, facts in enumerate(resolved)]


def measure(fields: Sequence[Field], rows: str, fetch: Fetch) -> list[Field]:
    """Give a scale to the numbers that declare none. For `numeric` that takes a pass over the rows."""
    measured = {}
    if unconstrained := [field for field in fields if field.is_unconstrained]:
        [extremes] = fetch(f"SELECT {', '.join(map(_extremes_sql, unconstrained))} FROM {rows}")
        for field, (scale, largest) in zip(unconstrained, extremes, strict=True):
            measured[field.alias] = _with_extremes(field, int(scale or 0), largest or Decimal())
    if money := [field for field in fields if field.type_name == "money"]:
        [(scale,)] = fetch("SELECT scale(0::money::numeric)")
        measured |= {
            each.alias: replace(each, measured=pa.decimal128(_MONEY_DIGITS, scale)) for each in money
        }
    return [measured.get(field.alias, field) for field in fields]


def column(field: Field) -> Column:
    element, text_because = _element_type(field)
    kind = pa.list_(element) if field.is_array and not field.text_because else element
    quoted = '"' + field.name.replace('"', '""') + '"'
    notice = text_because and f"is text because {text_because}"
    return Column(field.name, kind, functools.partial(_convert, kind=kind), f"{quoted}::text", notice)


def _extremes_sql(field: Field) -> str:
    each = "(SELECT max({}(e)) FROM unnest({}) AS e)" if field.is_array else "{}({})"
    return f"ARRAY[max({each.format('scale', field.alias)}), max({each.format('abs', field.alias)})]"


def _with_extremes(field: Field, scale: int, largest: Decimal) -> Field:
    if not largest.is_finite():
        return replace(field, text_because=f"it holds {largest}")
    if max(largest.adjusted() + 1, 0) + scale > MAX_DECIMAL_DIGITS:
        return replace(field, text_because=f"it needs more than {MAX_DECIMAL_DIGITS} digits")
    return replace(field, measured=pa.decimal128(MAX_DECIMAL_DIGITS, scale))


def _element_type(field: Field) -> tuple[pa.DataType, str]:
    if field.text_because:
        return pa.string(), field.text_because
    if field.measured is not None:
        return field.measured, ""
    if field.type_name != "numeric":
        return _TYPES.get(field.type_name, pa.string()), ""
    # The scale is 11 bits with a sign. It may be negative or exceed the precision; Parquet's may not.
    precision, scale = (field.modifier - 4) >> 16, (((field.modifier - 4) & 0x7FF) ^ 0x400) - 0x400
    digits = max(precision, precision - scale, scale)
    if digits > MAX_DECIMAL_DIGITS:
        return pa.string(), f"it allows more than {MAX_DECIMAL_DIGITS} digits"
    return pa.decimal128(digits, max(scale, 0)), ""


def _convert(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_list(kind):
        lists = pa.array([each and _elements(each) for each in texts.to_pylist()], pa.list_(pa.string()))
        values = _convert(lists.values, kind.value_type)
        return pa.ListArray.from_arrays(lists.offsets, values, kind, mask=lists.is_null())
    if pa.types.is_boolean(kind):
        return pc.starts_with(texts, "t")
    if pa.types.is_binary(kind):
        return masked(from_hex(pc.binary_replace_slice(texts, 0, 2, "")), texts)
    return from_text(texts, kind)


def _elements(array: str) -> list[str | None]:
    if array.startswith(("{{", "[")):
        raise ValueError("a list has one dimension, which starts at 1")
    if '"' not in array:
        return [None if each == "NULL" else each for each in array[1:-1].split(",") if each]
    return [
        None if bare == "NULL" else bare or _ESCAPE.sub(r"\1", quoted)
        for quoted, bare in _ELEMENT.findall(array[1:-1])
    ]
