"""JSON Lines of objects and scalars whose types are known (json.c): several times as quick as Arrow."""

from __future__ import annotations

from typing import NamedTuple

import orjson
import pyarrow as pa

from etl import native
from etl.native import cells
from etl.pieces import Wanted
from etl.types.sniff import sniff

_UNEXPECTED, _ONLY_NULL, _BOOLEAN, _INTEGER, _NUMBER, _STRING, _OBJECT, _PART_OF_OBJECT = range(8)
_KINDS = {pa.bool_(): _BOOLEAN, pa.int64(): _INTEGER, pa.float64(): _NUMBER, pa.string(): _STRING}
_MAX_FIELDS = 300  # a key that is out of order is compared with all the others


class _Node(NamedTuple):
    name: str
    type: pa.DataType | None  # None: it is wanted, but no row has had it yet
    wanted: Wanted | None


def read(data: bytes, lines: int, schema: pa.Schema, wanted: Wanted | None) -> pa.Table | None:
    """`schema` has JSON's own types. None if the lines hold any other wanted field, or a wanted list."""
    nodes, fields = [_Node("", pa.struct(schema), wanted)], list[range]()
    for node in nodes:  # which grows
        first = len(nodes)
        nodes += _fields(node)
        fields.append(range(first, len(nodes)))
        if len(nodes) > _MAX_FIELDS:
            return None
    keys = [orjson.dumps(node.name) + bytes(native.SPARE_BYTES) for node in nodes]
    rules = native.structs(
        (key, len(key) - native.SPARE_BYTES, _kind(node), own.start, len(own))
        for key, node, own in zip(keys, nodes, fields, strict=True)
    )
    if (texts := cells.split("json", data, lines, len(nodes), rules)) is None:
        return None

    def children(at: int, type: pa.DataType) -> list[pa.Array]:
        places = {nodes[field].name: field for field in fields[at]}
        return [column(places.get(each.name), each.type) for each in type]

    def column(at: int | None, type: pa.DataType) -> pa.Array:
        if at is None or texts[at].null_count == lines:
            return pa.nulls(lines, type)
        if pa.types.is_struct(type):
            return pa.Array.from_buffers(type, lines, texts[at].buffers()[:1], children=children(at, type))
        return _typed(texts[at], type)

    try:
        return pa.Table.from_arrays(children(0, pa.struct(schema)), schema=schema)
    except ValueError:
        return None


def _fields(node: _Node) -> list[_Node]:
    if node.type is None or not pa.types.is_struct(node.type):
        return []
    types = {each.name: each.type for each in node.type}
    wanted = dict.fromkeys(types) if node.wanted is None else node.wanted
    return [_Node(name, types.get(name), wanted[name]) for name in wanted]


def _kind(node: _Node) -> int:
    if node.type is None:
        return _UNEXPECTED
    if pa.types.is_struct(node.type):
        return _OBJECT if node.wanted is None else _PART_OF_OBJECT
    return _KINDS.get(node.type, _ONLY_NULL)


def _typed(texts: pa.Array, type: pa.DataType) -> pa.Array:
    """Raises ValueError for a number that the type does not hold."""
    if type in (pa.string(), pa.bool_()):
        return texts.cast(type)
    shape, numbers = sniff(texts, measure=False)
    if numbers is None or (numbers.type != type and not (type == pa.float64() and shape.double)):
        raise ValueError("it would be rounded")
    return numbers.cast(type, safe=False)
