"""JSON Lines in which every line has the same keys in the same order, as programs write them.

Cut at each key's end, such a block is a grid. What lies between the values must repeat the first
line byte for byte, and the values are checked and read a column at a time. That is three times as
quick as Arrow's JSON reader, and rounds nothing. Any other block is left to a real parser.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from etl.formats import json_cells
from etl.paths import Path
from etl.pieces import Wanted
from etl.types.arrays import payload
from etl.types.vectors import Vector, spans, take

_KEY_END = b'":'
_MAX_KEYS = 60
_GUESS_SHARE = 16
_CELL = re.compile(
    rb'( ?)("(?:[^"\\]|\\.)*"|\[(?:[^"\]]|"(?:[^"\\]|\\.)*")*\]|\{\}|[^,{}\s]*)(.*)', re.DOTALL
)


class _Slot(NamedTuple):
    """What follows a key's end: `before`, a value, and `after`, which runs up to the next key's end."""

    path: Path
    type: pa.DataType | None  # None: not wanted
    before: bytes
    sample: bytes  # empty for an object, whose own keys follow
    after: bytes
    bare: bool = False  # its quote marks are part of `before` and `after`


def read(data: bytes, lines: int, schema: pa.Schema, wanted: Wanted | None) -> pa.Table | None:
    """`schema` has JSON's own types, and every wanted field that the lines may hold."""
    try:
        head, slots = _first_line(data, schema, wanted)
        columns = dict(_columns(data, lines, head, slots))
    except ValueError:
        return None
    arrays = [_assemble((each.name,), each.type, columns, lines) for each in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("not a grid")


def _first_line(data: bytes, schema: pa.Schema, wanted: Wanted | None) -> tuple[bytes, list[_Slot]]:
    """What stands before the first key's end, and the slots."""
    line = data[: data.find(b"\n") + 1]
    _require(0 < line.count(_KEY_END) <= _MAX_KEYS and isinstance(row := orjson.loads(line), dict))
    head, *cells = (line + line.partition(_KEY_END)[0]).split(_KEY_END)
    slots = []
    for (path, opens), cell in zip(_paths(row, ()), cells, strict=True):
        type, match = _type(path, schema, wanted), _CELL.fullmatch(cell)
        assert match is not None
        _require(type is None or (pa.types.is_struct(type) if opens else type in json_cells.TYPES))
        _require(opens != bool(match[2]))
        slots.append(_Slot(path, type, match[1], match[2], match[3]))
    return head, slots


def _paths(row: dict[str, Any], above: Path) -> Iterator[tuple[Path, bool]]:
    for name, value in row.items():
        opens = isinstance(value, dict) and bool(value)
        yield (*above, name), opens
        if opens:
            yield from _paths(value, (*above, name))


def _type(path: Path, fields: Any, wanted: Wanted | None) -> pa.DataType | None:
    for name in path:
        if wanted is not None and name not in wanted:
            return None
        _require(name in getattr(fields, "names", ()))
        fields, wanted = fields.field(name).type, None if wanted is None else wanted[name]
    return fields


def _columns(
    data: bytes, lines: int, head: bytes, slots: list[_Slot]
) -> Iterator[tuple[Path, pa.Array | None]]:
    key_ends, width = _key_ends(data), 2 * len(slots)
    _require(len(key_ends) == lines * len(slots))
    codes = np.frombuffer(data, np.uint8)
    # The first lines nearly always show which columns hold nothing but strings.
    guessed = list(_unquoted(slots, codes, key_ends[: len(key_ends) // _GUESS_SHARE]))
    try:
        cells, edges = _cut(data, head, guessed, key_ends)
        slots = guessed
    except ValueError:
        _require((slots := list(_unquoted(slots, codes, key_ends))) != guessed)
        cells, edges = _cut(data, head, slots, key_ends)
    line_starts = np.arange(0, lines * width, width, dtype=np.int32)
    for at, slot in enumerate(slots):
        if not slot.sample:
            _require((edges[2 * at + 1 : -1 : width] == edges[2 * at + 2 :: width]).all())
            yield slot.path, None
            continue
        texts = take(cells[2 * at + 1 :], line_starts).view(pa.string())
        if slot.type is None:
            json_cells.check(texts, bare=slot.bare)
        else:
            yield slot.path, json_cells.read(texts, slot.type, bare=slot.bare)


def _cut(data: bytes, head: bytes, slots: list[_Slot], key_ends: Vector) -> tuple[pa.Array, Vector]:
    """The skeleton's parts and the values in turn, and their edges. The skeleton is checked."""
    skeleton = (head + b"".join(_KEY_END + slot.before + slot.after for slot in slots)).removesuffix(head)
    cells = spans(data, edges := _edges(key_ends, slots, len(data), head))
    found, step = payload(take(cells, np.arange(0, len(cells), 2, dtype=np.int32))), len(skeleton)
    _require(found.size == len(key_ends) // len(slots) * step)
    _require(found[:step] == skeleton and found[step:].equals(found[:-step]))
    return cells, edges


def _key_ends(data: bytes) -> Vector:
    """In valid JSON, no two start in one word of four bytes. Searching words is twice as quick."""
    pairs, mark = (len(data) - 1) // 4 * 2, int.from_bytes(_KEY_END, "little")
    words, odd = ((np.frombuffer(data, "<u2", pairs, start) == mark).view("<u2") for start in (0, 1))
    odd <<= 2
    words |= odd
    found = np.flatnonzero(words != 0)
    within = words.take(found, mode="clip")  # 1, 4, 256 or 1024, for the bytes 0 to 3
    within *= 0x10B0  # which puts that number in the top two bits
    ends = found.astype(np.int32) << 2
    ends += within >> 14
    return ends


def _unquoted(slots: list[_Slot], codes: Vector, key_ends: Vector) -> Iterator[_Slot]:
    """Where a column holds nothing but strings, their quote marks can go with the skeleton."""
    for at, slot in enumerate(slots):
        starts, values = key_ends[at :: len(slots)], codes[len(_KEY_END) + len(slot.before) :]
        bare = slot.sample.startswith(b'"') and (values.take(starts, mode="clip") == ord('"')).all()
        yield slot._replace(before=slot.before + b'"', after=b'"' + slot.after, bare=True) if bare else slot


def _edges(key_ends: Vector, slots: list[_Slot], size: int, head: bytes) -> Vector:
    """Where the skeleton and the values take turns."""
    edges = np.empty(2 * len(key_ends) + 2, np.int32)
    edges[0:-2:2] = edges[1:-2:2] = key_ends
    shifts = [(-len(slots[at - 1].after), len(_KEY_END) + len(slot.before)) for at, slot in enumerate(slots)]
    grid = edges[:-2].reshape(-1, 2 * len(slots))
    grid += np.array(shifts, np.int32).ravel()
    edges[0], edges[-2], edges[-1] = 0, size + len(head) - len(slots[-1].after), size
    _require((edges[:-1] <= edges[1:]).all())
    return edges


def _assemble(path: Path, type: pa.DataType, columns: dict[Path, pa.Array | None], rows: int) -> pa.Array:
    if path not in columns:
        return pa.nulls(rows, type)
    if (column := columns[path]) is not None:
        return column
    children = [_assemble((*path, each.name), each.type, columns, rows) for each in type]
    return pa.StructArray.from_arrays(children, fields=list(type))
