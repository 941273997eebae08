"""Just enough of Thrift's compact protocol to move Parquet row groups and size their pages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

I16, I32, I64, BINARY, LIST, STRUCT = 4, 5, 6, 8, 9, 12
_FIXED_BYTES = {1: 0, 2: 0, 3: 1, 7: 8}  # true, false, byte, double


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7


def varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def read_count(data: bytes, at: int = 0) -> int:
    """An integer field that is never negative."""
    return read_varint(data, at)[0] >> 1


def count(value: int) -> bytes:
    return varint(value << 1)


def read_list(data: bytes, at: int) -> tuple[int, int, int]:
    """The length, the type of the items, and where the first begins."""
    length, type = divmod(data[at], 16)
    if length < 15:
        return length, type, at + 1
    length, at = read_varint(data, at + 1)
    return length, type, at


def struct_list(length: int) -> bytes:
    return bytes([length << 4 | STRUCT]) if length < 15 else bytes([0xF0 | STRUCT]) + varint(length)


def read_field(data: bytes, at: int, previous: int) -> tuple[int, int, int]:
    """A field's number and type, and where its value begins. Type 0 ends the struct."""
    step, type = divmod(data[at], 16)
    if step or not type:
        return previous + step, type, at + 1
    number, at = read_varint(data, at + 1)
    return number >> 1, type, at


def skip(data: bytes, at: int, type: int) -> int:
    """Where a value ends. A wide file's footer has millions of fields, so those of a struct take no call."""
    depth = 0  # of the structs that are open
    while True:
        if I16 <= type <= I64:
            while data[at] > 0x7F:
                at += 1
            at += 1
        elif type == STRUCT:
            depth += 1
        elif not type:
            depth -= 1
        elif type == BINARY:
            length, at = read_varint(data, at)
            at += length
        elif type == LIST:
            length, inner, at = read_list(data, at)
            for _ in range(length):
                at = at + 1 if inner <= 2 else skip(data, at, inner)
        else:
            at += _FIXED_BYTES[type]
        if depth <= 0:
            return at
        type, at = data[at], at + 1
        if 0 < type < 16:  # The field's number follows.
            at = read_varint(data, at)[1]
        type &= 15


def fields(data: bytes, at: int = 0) -> Iterator[tuple[int, int, int]]:
    """The number of each field of a struct, and where its value begins and ends."""
    number = 0
    while True:
        number, type, at = read_field(data, at, number)
        if not type:
            return
        end = skip(data, at, type)
        yield number, at, end
        at = end


def struct(values: Mapping[int, tuple[int, bytes]]) -> bytes:
    """A struct of these fields, each with its type and encoded value. Numbers rise by less than 16."""
    out, previous = bytearray(), 0
    for number, (type, value) in values.items():
        out.append((number - previous) << 4 | type)
        out += value
        previous = number
    return bytes(out) + b"\0"


def values(data: bytes, at: int = 0) -> dict[int, bytes]:
    """The encoded value of each field of a struct."""
    return {number: data[start:end] for number, start, end in fields(data, at)}


def items(data: bytes) -> Iterator[bytes]:
    """The encoded items of a list."""
    length, type, at = read_list(data, 0)
    for _ in range(length):
        start, at = at, skip(data, at, type)
        yield data[start:at]


def replaced(data: bytes, changes: Mapping[int, bytes]) -> bytes:
    """A struct with other values for some of the fields that it has."""
    parts, copied = [], 0
    for number, start, end in fields(data):
        if number in changes:
            parts += [data[copied:start], changes[number]]
            copied = end
    return b"".join([*parts, data[copied:]])
