"""A SQLite column's type: the declared one if every value fits it, else the narrowest that holds them all."""

from __future__ import annotations

import contextlib
import enum
import re
import sqlite3
from decimal import Decimal

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from etl.sources.database.columns import MAX_DECIMAL_DIGITS, NAIVE, ZONED
from etl.sources.database.text import from_text
from etl.values.arrays import all_match, all_null, bounds
from etl.values.columns import Column

_EXACT_IN_DOUBLE = 2**53
_DOUBLE_DIGITS = 15
_DECIMAL = re.compile(r"(?:NUMERIC|DECIMAL|DEC|NUMBER)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)")
_UUID = "-".join(f"[0-9a-fA-F]{{{count}}}" for count in (8, 4, 4, 4, 12))
_CANDIDATES = {
    "DATE": [pa.date32(), NAIVE, ZONED],
    "DATETIME": [NAIVE, ZONED],
    "TIMESTAMP": [NAIVE, ZONED],
    "TIMESTAMPTZ": [ZONED, NAIVE],
    "TIME": [pa.time64("us")],
    "BOOL": [pa.bool_()],
    "BOOLEAN": [pa.bool_()],
    "JSON": [pa.json_()],
    "JSONB": [pa.json_()],
    "UUID": [pa.uuid()],
}
_AFFINITIES = {
    "INT": pa.int64(),
    "CHAR|CLOB|TEXT": pa.string(),
    "BLOB": pa.binary(),
    "REAL|FLOA|DOUB|NUM|DEC": pa.float64(),
}


class Storage(enum.Flag):
    """How SQLite holds values."""

    NULL = 0
    INTEGER = enum.auto()
    LONG = enum.auto()  # an integer that a float cannot hold
    REAL = enum.auto()
    TEXT = enum.auto()
    BLOB = enum.auto()


_BY_ARROW = {
    pa.null(): Storage.NULL,
    pa.int64(): Storage.INTEGER,
    pa.float64(): Storage.REAL,
    pa.string(): Storage.TEXT,
    pa.binary(): Storage.BLOB,
}
_BY_PYTHON = {int: Storage.INTEGER, float: Storage.REAL, str: Storage.TEXT, bytes: Storage.BLOB}


class Evidence:
    """What a column's values have shown so far."""

    def __init__(self, name: str, declared: str) -> None:
        self.name = name
        self.declared = declared
        self.storage = Storage.NULL
        self._candidates = _candidates(declared.upper())
        self.verdict = self._judge()  # the column's type, and a notice if that needs explaining

    def _judge(self) -> tuple[pa.DataType, str]:
        if self._candidates:
            return self._candidates[0], ""
        type, notice = _by_storage(self.storage, self.declared.upper())
        if not notice and _candidates(self.declared.upper()):
            shown = "text" if type == pa.string() else type
            notice = f"is {shown} because not every value fits {self.declared}"
        return type, notice and f"column {self.name} {notice}"

    def agrees_with(self, type: pa.DataType | None) -> bool:
        return type is not None and (not self.storage or self.verdict[0] == type)

    def add(self, values: Column) -> pa.Array:
        """Take in more values, and give them the type that the column now has."""
        storage, array = _classify(values)
        fitting = {}
        for type in self._candidates:
            with contextlib.suppress(ValueError):
                fitting[type] = _as_declared(values, array, type) if storage else all_null(len(values), type)
        if storage not in self.storage or len(fitting) < len(self._candidates):
            self.storage |= storage
            self._candidates = list(fitting)
            self.verdict = self._judge()
        type, _ = self.verdict
        if fitting:
            return fitting[type]
        if array is not None and (array.type == type or not storage or type == pa.float64()):
            return array if array.type == type else array.cast(type)
        return _spelled(values, type)


def _classify(values: Column) -> tuple[Storage, pa.Array | None]:
    """How the values are held, and an array of them unless they are too mixed for one."""
    try:
        array = pa.array(values) if isinstance(values, list) else values
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        array = None
    # Arrow takes text among bytes for bytes.
    if array is None or (array.type == pa.binary() and isinstance(values, list)):
        storage = Storage.NULL
        for held in set(map(type, values)):
            storage |= _BY_PYTHON.get(held, Storage.NULL)
        if storage & Storage.INTEGER and any(type(each) is int and _is_long(each) for each in values):
            storage |= Storage.LONG
        return storage, array
    if array.null_count == len(array):
        return Storage.NULL, pa.nulls(len(array))
    if array.type == pa.int64() and any(map(_is_long, bounds(array))):
        return Storage.INTEGER | Storage.LONG, array
    return _BY_ARROW[array.type], array


def _is_long(number: int) -> bool:
    return abs(number) > _EXACT_IN_DOUBLE


def _candidates(declared: str) -> list[pa.DataType]:
    """The types that a declaration suggests, best first."""
    if match := _DECIMAL.match(declared):
        digits, scale = int(match[1]), int(match[2] or 0)
        return [pa.decimal128(digits, scale)] if max(scale, 1) <= digits <= MAX_DECIMAL_DIGITS else []
    if re.fullmatch(r"(?:DATETIME|TIMESTAMP)\b.*WITH TIME ZONE", declared):
        return _CANDIDATES["TIMESTAMPTZ"]
    return _CANDIDATES.get(re.split(r"[\s(]", declared)[0], [])


def _by_storage(storage: Storage, declared: str) -> tuple[pa.DataType, str]:
    if not storage:
        return next(
            (type for words, type in _AFFINITIES.items() if re.search(words, declared)), pa.string()
        ), ""
    if storage & Storage.BLOB:
        mixed = storage != Storage.BLOB
        return pa.binary(), "is binary because it holds both bytes and other values" if mixed else ""
    if storage & Storage.TEXT:
        mixed = storage != Storage.TEXT
        return pa.string(), "is text because it holds both numbers and words" if mixed else ""
    if not storage & Storage.REAL:
        return pa.int64(), ""
    if storage & Storage.LONG:
        return pa.string(), "is text because it holds both fractions and integers too long for a float"
    return pa.float64(), ""


def _spelled(values: Column, type: pa.DataType) -> pa.Array:
    """Values of any kind as text or as bytes."""
    items = values if isinstance(values, list) else values.to_pylist()
    return pa.array([each if isinstance(each, bytes | None) else str(each) for each in items], type)


def _as_declared(values: Column, array: pa.Array | None, type: pa.DataType) -> pa.Array:
    """Raises ValueError unless every value has an exact form in the type."""
    held = None if array is None else array.type
    if pa.types.is_decimal(type):
        return _decimals(values, array if held in (pa.int64(), pa.float64()) else None, type)
    if type == pa.json_():
        items = values if isinstance(values, list) else values.to_pylist()
        for item in filter(None, items):
            orjson.loads(str(item))  # the `str` of bytes is never valid
        _require("" not in items and b"" not in items)
        return from_text(array if held == pa.string() else _spelled(items, pa.string()), type)
    _require(held == (pa.int64() if type == pa.bool_() else pa.string()))
    assert array is not None
    if type == pa.bool_():
        _require(set(bounds(array)) <= {0, 1})
        return array.cast(type)
    _require(all_match(array, _UUID) if type == pa.uuid() else not pc.starts_with(array, "0000").true_count)
    from_text(array[:1], type)  # Arrow is slow to refuse many values
    return from_text(array, type)


def _decimals(values: Column, numbers: pa.Array | None, type: pa.DataType) -> pa.Array:
    if numbers is not None and type.scale <= _DOUBLE_DIGITS:
        floats, unit = numbers.cast(pa.float64(), safe=False), 10.0**type.scale
        scaled = pc.floor(pc.add(pc.multiply(floats, unit), 0.5))
        if max(map(abs, bounds(scaled))) < 10 ** min(type.precision, _DOUBLE_DIGITS):
            for doubtful in floats.filter(pc.not_equal(pc.divide(scaled, unit), floats)).to_pylist():
                _require(_reads_as(f"{doubtful:.{type.scale}f}", doubtful))
            return scaled.cast(pa.int64()).cast(pa.decimal128(MAX_DECIMAL_DIGITS, 0)).view(type)
    items = values if isinstance(values, list) else values.to_pylist()
    return pa.array([None if each is None else _decimal(each) for each in items], type)


def _decimal(value: object) -> Decimal:
    if isinstance(value, int):
        return Decimal(value)
    _require(isinstance(value, float))
    number = Decimal(f"{value:.{_DOUBLE_DIGITS}g}")
    _require(number.is_finite() and (float(number) == value or _reads_as(str(number), value)))
    return number


def _reads_as(text: str, number: object) -> bool:
    """Whether SQLite makes this float of the text. Its last bit is not always the nearest."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return bool(connection.execute("SELECT CAST(? AS REAL) = ?", (text, number)).fetchone()[0])


def _require(fits: bool) -> None:
    if not fits:
        raise ValueError("a value does not fit the declared type")
