"""Arrow has many layouts for one kind of value. Sources hand on one of each."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from etl.values import render, to_python
from etl.values.arrays import batch_of, coded_text_bytes, list_items, list_parts, longest_bytes
from etl.values.names import distinct_names
from etl.values.to_arrow import build

_types = pa.types


def standard_type(type: pa.DataType) -> pa.DataType:
    if isinstance(type, pa.JsonType):
        return pa.json_()
    if isinstance(type, pa.Bool8Type):
        return pa.bool_()
    if isinstance(type, pa.BaseExtensionType):
        return type if isinstance(type, pa.UuidType) else standard_type(type.storage_type)
    if _types.is_dictionary(type) or _types.is_run_end_encoded(type):
        return standard_type(type.value_type)
    if _types.is_large_string(type) or _types.is_string_view(type) or _has_no_parquet_form(type):
        return pa.string()
    if _types.is_large_binary(type) or _types.is_binary_view(type):
        return pa.binary()
    if _types.is_date64(type):
        return pa.date32()
    if _types.is_decimal32(type) or _types.is_decimal64(type):
        return pa.decimal128(type.precision, type.scale)
    if _types.is_struct(type):
        return pa.struct(standard_schema(type))
    if _types.is_map(type):
        return pa.map_(standard_type(type.key_type), standard_type(type.item_type))
    return pa.list_(standard_type(type.value_type)) if _types.is_nested(type) else type


def _has_no_parquet_form(type: pa.DataType) -> bool:
    return bool(
        _types.is_union(type) or _types.is_interval(type) or (_types.is_struct(type) and not type.num_fields)
    )


def standard_schema(schema: pa.Schema | pa.StructType) -> pa.Schema:
    types = (standard_type(each.type) for each in schema)
    return pa.schema(list(zip(distinct_names(schema.names), types, strict=True)))


def standard_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch_of(list(map(standard, batch.columns)), distinct_names(batch.schema.names), batch.num_rows)


def standard(array: pa.Array) -> pa.Array:
    type, wanted = array.type, standard_type(array.type)
    if type == wanted:
        return array
    if isinstance(type, pa.JsonType):
        return pa.ExtensionArray.from_storage(wanted, array.storage.cast(pa.string()))
    if isinstance(type, pa.BaseExtensionType):
        return standard(array.storage).cast(wanted)
    if _types.is_dictionary(type):
        return standard(array.dictionary).take(array.indices)
    if _types.is_run_end_encoded(type):
        return standard(pc.run_end_decode(array))
    if _types.is_union(type):
        return build(to_python.values(array), wanted)
    if _has_no_parquet_form(type):
        return render.text(array)
    if _types.is_struct(type):
        return pa.StructArray.from_arrays(
            list(map(standard, array.flatten())), fields=list(wanted), mask=array.is_null()
        )
    if _types.is_map(type):
        offsets, entries = list_parts(array)
        return pa.MapArray.from_arrays(offsets, *map(standard, entries.flatten()), mask=array.is_null())
    if _types.is_nested(type):
        ends = pc.cumulative_sum(pc.list_value_length(array).fill_null(0)).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
        return pa.ListArray.from_arrays(offsets, standard(list_items(array)), mask=array.is_null())
    return array.cast(wanted)


def slices(batch: pa.RecordBatch, max_bytes: int) -> list[pa.RecordBatch]:
    """Cut a batch so that no split of several rows decodes to much more than `max_bytes`."""
    if sum(map(_most_decoded_bytes, batch.columns)) <= max_bytes * 3 // 2:
        return [batch]
    size = sum(map(_decoded_bytes, batch.columns))
    if size <= max_bytes * 3 // 2 or batch.num_rows <= 1:
        return [batch]
    step = max(1, batch.num_rows * max_bytes // size)
    return [
        split for at in range(0, batch.num_rows, step) for split in slices(batch.slice(at, step), max_bytes)
    ]


def _most_decoded_bytes(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type) and array.type.value_type == pa.string():
        return (longest_bytes(array.dictionary) + 4) * len(array)
    if _types.is_primitive(array.type) or array.type == pa.string():
        return int(array.get_total_buffer_size()) or len(array)
    return _decoded_bytes(array)


def _decoded_bytes(array: pa.Array) -> int:
    type = array.type
    if _types.is_dictionary(type) and standard_type(type) in (pa.string(), pa.binary()):
        return coded_text_bytes(render.recoded(array, standard)) + 4 * len(array)
    if _types.is_dictionary(type):
        return int(len(array) * (array.dictionary.nbytes // max(len(array.dictionary), 1) + 1))
    if _types.is_string_view(type) or _types.is_binary_view(type):  # nbytes counts buffers that slices share
        views = memoryview(array.buffers()[1]).cast("B")[16 * array.offset : 16 * (array.offset + len(array))]
        return sum(views.cast("I")[::4]) + 4 * len(array)
    if _types.is_struct(type):
        return sum(map(_decoded_bytes, array.flatten()))
    if _types.is_nested(type) and not _types.is_map(type) and not _types.is_union(type):
        return _decoded_bytes(list_items(array)) + 4 * len(array)
    return int(array.nbytes) or len(array)
