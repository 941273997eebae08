"""What pandas keeps in Arrow's metadata and not in its values: a named range as index, and Periods."""

from __future__ import annotations

import json
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from etl.values import periods
from etl.values.arrays import batch_of, decoded

_NAME, _DETAILS = b"ARROW:extension:name", b"ARROW:extension:metadata"
_PERIOD, _INTERVAL = b"pandas.period", b"pandas.interval"
# Once a column is restored, its type's details stand under a key that means nothing to Arrow.
_KEYS = {_PERIOD: b"etl:period", _INTERVAL: b"etl:interval"}


def restored_schema(schema: pa.Schema, rows: int | None = None) -> pa.Schema:
    """The columns as the frame showed them. `rows` counts the whole table, where that is known.

    A column of Periods is text, and its field's metadata remembers the type for `stored_batch`.
    """
    fields = [_restored_field(each) for each in schema]
    if index := named_range(schema, rows):
        fields.insert(0, pa.field(index[0], pa.int64()))
    return pa.schema(fields)


def restored_batch(
    arrow: pa.RecordBatch, schema: pa.Schema, first: int, rows: int | None = None
) -> pa.RecordBatch:
    """The rows that go with `restored_schema(schema, rows)`, given how many come before them.

    Raises ConversionError for a Period outside the calendar.
    """
    index, frequencies = (
        named_range(schema, rows),
        [frequency(_restored_field(each)) for each in arrow.schema],
    )
    if not index and not any(frequencies):
        return arrow
    names = arrow.schema.names
    columns = [
        periods.as_text(getattr(values := decoded(column), "storage", values), unit) if unit else column
        for column, unit in zip(arrow.columns, frequencies, strict=True)
    ]
    if index:
        name, numbers = index
        positions = pa.arange(first, first + arrow.num_rows)
        names.insert(0, name)
        columns.insert(0, pc.add(pc.multiply(positions, numbers.step), numbers.start))
    return batch_of(columns, names, arrow.num_rows)


def stored_schema(schema: pa.Schema) -> pa.Schema:
    """The schema under which pandas reads the restored columns as Periods again."""
    fields = []
    for field in schema:
        for name, key in _KEYS.items():
            if details := (field.metadata or {}).get(key):
                type = pa.int64() if name == _PERIOD else field.type
                field = pa.field(field.name, type, metadata={_NAME: name, _DETAILS: details})
        fields.append(field)
    return pa.schema(fields, schema.metadata)


def stored_batch(arrow: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The rows that go with `stored_schema(schema)`. Raises ConversionError for text that is no Period."""
    for at, field in enumerate(schema):
        if unit := frequency(field):
            arrow = arrow.set_column(at, field.name, periods.as_counts(arrow.column(at), unit))
    return arrow


def frequency(field: pa.Field) -> str | None:
    """The frequency of a restored column of Periods."""
    details = (field.metadata or {}).get(_KEYS[_PERIOD])
    return str(json.loads(details)["freq"]) if details else None


def named_range(schema: pa.Schema, rows: int | None = None) -> tuple[str, range] | None:
    """An index that is stored as its bounds. Bounds that miss the rows are left from another table."""
    index = _range_index((schema.metadata or {}).get(b"pandas", b"{}"))
    if index is None or rows not in (None, len(index[1])):
        return None
    return ("__index_level_0__", index[1]) if index[0] in schema.names else index


@lru_cache(maxsize=4)
def _range_index(metadata: bytes) -> tuple[str, range] | None:
    try:
        (index,) = json.loads(metadata)["index_columns"]
        numbers = range(index["start"], index["stop"], index["step"])
        return None if index["name"] is None else (str(index["name"]), numbers)
    except (ValueError, LookupError, TypeError):  # the index is absent, or is stored as columns
        return None


def _restored_field(field: pa.Field) -> pa.Field:
    """Arrow gives pandas' types as types once pandas has registered them, and as metadata until then."""
    type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if isinstance(type, pa.ExtensionType):
        name, details = type.extension_name.encode(), type.__arrow_ext_serialize__()
    else:
        name, details = map((field.metadata or {}).get, (_NAME, _DETAILS))
    if name not in _KEYS:
        return field.remove_metadata()
    return pa.field(
        field.name, pa.string() if name == _PERIOD else field.type, metadata={_KEYS[name]: details}
    )
