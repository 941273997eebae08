"""Columns of JSON values as they were written.

Each function raises ValueError unless all of them are valid. `bare` strings have lost their quote marks.
"""

from __future__ import annotations

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from etl.formats.json_syntax import NUMBER, SCALAR, STRING
from etl.types.arrays import all_match, by_distinct, has_any, made_of
from etl.types.render import PLAIN_IN_JSON
from etl.types.sniff import oddly_begun, sniff

_ANY = rf"{SCALAR}|\[(?:{SCALAR}(?:, ?{SCALAR})*)?\]|\{{\}}"
_DIGITS = b"0123456789"
_PLAIN_ASCII = bytes(byte for byte in PLAIN_IN_JSON if byte < 128)
_INTEGER = "0|-?[1-9][0-9]*"
_PATTERNS = {pa.int64(): _INTEGER, pa.float64(): NUMBER, pa.bool_(): "true|false", pa.null(): "null"}
TYPES = {pa.string(), *_PATTERNS}


def check(cells: pa.Array, *, bare: bool) -> None:
    """For a column that is not wanted."""
    if bare:
        if not _is_plain(cells):
            _match(pc.unique(cells), STRING[1:-1])
    elif made_of(cells, _DIGITS) and pc.min(pc.binary_length(cells)).as_py():
        _match(oddly_begun(cells), _INTEGER)
    else:
        _match(pc.unique(cells), _ANY)


def read(cells: pa.Array, type: pa.DataType, *, bare: bool) -> pa.Array:
    if bare:
        if type != pa.string():
            raise ValueError("strings in a column of another type")
        return _unescaped(cells)
    if type == pa.string() and has_any(cells, b"\\"):
        return by_distinct(cells, _string)
    if has_any(cells, b"u"):
        cells = pc.if_else(pc.equal(cells, "null"), pa.scalar(None, pa.string()), cells)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), type)
    if type == pa.string():
        quoted = pc.and_(pc.starts_with(cells, '"'), pc.ends_with(cells, '"'))
        if quoted.false_count or pc.min(pc.binary_length(cells)).as_py() < 2:
            raise ValueError("not strings")
        return _unescaped(pc.binary_slice(cells.view(pa.binary()), 1, -1).view(pa.string()))
    return _cast(cells, type)


def _cast(cells: pa.Array, type: pa.DataType) -> pa.Array:
    """Arrow's casts check most of the syntax, but take `007`, `.5`, `5.`, `0x1F` and `TRUE`."""
    numeric = type in (pa.int64(), pa.float64()) and made_of(cells, _DIGITS + b".-null")
    if numeric and not (has_any(cells, b".") and pc.ends_with(cells, ".").true_count):
        _match(oddly_begun(cells), _PATTERNS[type])
    else:
        _match(pc.unique(cells), _PATTERNS[type])
    # Up to 15 digits, every number survives a double.
    long = type == pa.float64() and pc.max(pc.binary_length(cells)).as_py() > 15
    if long and not sniff(cells, measure=False)[0].double:
        raise ValueError("a double would round it")
    return cells.cast(type)


def _match(cells: pa.Array, pattern: str) -> None:
    cells.validate(full=True)
    if not all_match(cells, pattern):
        raise ValueError("not valid")


def _is_plain(strings: pa.Array) -> bool:
    """Whether these strings, without their quote marks, are just as JSON spells them."""
    if made_of(strings, _PLAIN_ASCII):
        return True
    if plain := made_of(strings, PLAIN_IN_JSON):
        strings.validate(full=True)
    return plain


def _string(cell: str) -> str | None:
    if not isinstance(value := orjson.loads(cell), str | None):
        raise ValueError("not a string")
    return value


def _unescaped(strings: pa.Array) -> pa.Array:
    return strings if _is_plain(strings) else by_distinct(strings, lambda text: orjson.loads(f'"{text}"'))
