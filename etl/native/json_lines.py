"""JSON Lines of objects and scalars whose types are known (json.c): several times as quick as Arrow."""

from __future__ import annotations

from dataclasses import dataclass, field

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from etl import native
from etl.native import cells, numbers
from etl.pieces import Wanted
from etl.types.sniff import sniff

_UNEXPECTED, _ONLY_NULL, _BOOLEAN, _INTEGER, _NUMBER, _STRING, _OBJECT, _PART_OF_OBJECT = range(8)
_KINDS = {pa.bool_(): _BOOLEAN, pa.int64(): _INTEGER, pa.float64(): _NUMBER, pa.string(): _STRING}


@dataclass
class _Node:
    name: str
    type: pa.DataType | None  # None: it is wanted, but no row has had it yet
    wanted: Wanted | None
    fields: dict[str, int] = field(default_factory=dict)  # their positions among the nodes

    @property
    def kind(self) -> int:
        if self.type is None:
            return _UNEXPECTED
        if pa.types.is_struct(self.type):
            return _OBJECT if self.wanted is None else _PART_OF_OBJECT
        return _KINDS.get(self.type, _ONLY_NULL)


def read(data: bytes, lines: int, schema: pa.Schema, wanted: Wanted | None) -> pa.Table | None:
    """`schema` has JSON's own types. None if the lines hold any other wanted field, or a wanted list."""
    nodes = _nodes(schema, wanted)
    keys = [native.padded(orjson.dumps(node.name)) for node in nodes]
    rules = native.structs(
        (*key, node.kind, min(node.fields.values(), default=0), len(node.fields))
        for key, node in zip(keys, nodes, strict=True)
    )
    if (texts := cells.split("json", data, lines, len(nodes), rules)) is None:
        return None
    try:
        return pa.Table.from_arrays(_columns(nodes[0], nodes, texts), schema=schema)
    except ValueError:
        return None


def _nodes(schema: pa.Schema, wanted: Wanted | None) -> list[_Node]:
    nodes = [_Node("", pa.struct(schema), wanted)]
    for node in nodes:  # which grows
        if node.type is not None and pa.types.is_struct(node.type):
            types = {each.name: each.type for each in node.type}
            for name, inner in (dict.fromkeys(types) if node.wanted is None else node.wanted).items():
                node.fields[name] = len(nodes)
                nodes.append(_Node(name, types.get(name), inner))
    return nodes


def _columns(node: _Node, nodes: list[_Node], texts: list[pa.Array]) -> list[pa.Array]:
    """The fields of an object. Raises ValueError for a number that its type does not hold."""
    columns, rows = [], len(texts[0])
    for each in node.type or ():
        if (at := node.fields.get(each.name)) is None or texts[at].null_count == rows:
            columns.append(pa.nulls(rows, each.type))
        elif pa.types.is_struct(each.type):
            children = _columns(nodes[at], nodes, texts)
            columns.append(pa.Array.from_buffers(each.type, rows, texts[at].buffers()[:1], children=children))
        else:
            columns.append(texts[at] if each.type == pa.string() else _typed(texts[at], each.type))
    return columns


def _typed(texts: pa.Array, type: pa.DataType) -> pa.Array:
    if (plain := numbers.read(texts)) and plain[0].type == type:
        return plain[0]
    # Up to 15 digits, every number survives a double.
    long = type == pa.float64() and pc.max(pc.binary_length(texts)).as_py() > 15
    if long and not sniff(texts, measure=False)[0].double:
        raise ValueError("a double would round it")
    return texts.cast(type)
