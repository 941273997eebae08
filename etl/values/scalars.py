"""The plain Python values that rows are made of."""

from __future__ import annotations

import copyreg
import dataclasses
import gc
import io
import operator
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any, BinaryIO, SupportsIndex
from uuid import UUID

import pyarrow as pa

from etl.values.names import distinct_names

MAX_NESTING = 250
TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
HALF_A_PAIR = "the text holds half of a surrogate pair, which is not valid Unicode"

Row = dict[str, Any]


class ConversionError(ValueError):
    """A value that cannot be kept exactly in the form asked for. The argument says why."""


class NanoDatetime(datetime):
    """A datetime that also carries the nanoseconds below its last microsecond."""

    nanosecond = 0

    @classmethod
    def of(cls, moment: datetime, nanosecond: int) -> datetime:
        parts = (*moment.timetuple()[:6], moment.microsecond, moment.tzinfo)
        result = (cls if nanosecond else datetime)(*parts, fold=moment.fold)
        if isinstance(result, cls):
            result.nanosecond = nanosecond
        return result

    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        if timespec != "auto" or not self.nanosecond:
            return super().isoformat(sep, timespec)
        text = super().isoformat(sep, "microseconds")
        return f"{text[:26]}{self.nanosecond:03}{text[26:]}"

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return NanoDatetime.of, (NanoDatetime.of(self, 0), self.nanosecond)


IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, Decimal, date, datetime, NanoDatetime, time, timedelta, UUID}
)


_KNOWN_KEYS: set[str] = set()  # keys that have been found to be valid text, which spares a second look
_MAX_KNOWN_KEYS = 10_000
_SHORT_LIST = 12


def plain(value: Any, depth: int = 0) -> Any:
    """A private copy of `value`, made only of IMMUTABLE values, lists and dicts with text keys.

    An Arrow scalar stands for a value that Python has no type for, such as a date in year 10000.
    """
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if depth > MAX_NESTING:
        raise ConversionError(TOO_DEEP)
    # No comprehension is used below, since it would double the depth of the stack.
    if kind is dict:
        copy = value.copy() if _KNOWN_KEYS.issuperset(value) else _with_text_keys(value)
        for key, each in copy.items():
            if type(each) not in IMMUTABLE:
                copy[key] = plain(each, depth + 1)
        return copy
    if kind is list and len(value) > _SHORT_LIST and IMMUTABLE.issuperset(map(type, value)):
        return value.copy()
    if kind is list:
        items = []
        for each in value:
            items.append(each if type(each) in IMMUTABLE else plain(each, depth + 1))
        return items
    if (record := as_record(value)) is not None:
        return plain(dict(record), depth)
    if isinstance(value, list | tuple | Set | deque | range):
        return plain(sorted(value, key=repr) if isinstance(value, Set) else list(value), depth)
    if isinstance(value, pa.Scalar):
        return value if value.is_valid else None
    return plain(_simpler(value), depth + 1)


def _with_text_keys(record: dict[Any, Any]) -> Row:
    copy = {key if type(key) is str and key.isascii() else _key(key): each for key, each in record.items()}
    if len(copy) < len(record):
        raise ConversionError("two keys of one object read the same as text")
    if len(_KNOWN_KEYS) < _MAX_KNOWN_KEYS:
        _KNOWN_KEYS.update(key for key in copy if len(key) < 100)
    return copy


@contextmanager
def without_collecting() -> Iterator[None]:
    """While many rows are made at once. Python would search them for cycles again and again, and in vain."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def dump(value: object, file: BinaryIO) -> None:
    """Pickle a value. Arrow would pickle a scalar as its Python value, and ours are those that have none."""
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, **_SCALAR_REDUCERS}
    pickler.dump(value)


def pickled(value: object) -> bytes:
    dump(value, buffer := io.BytesIO())
    return buffer.getvalue()


_SCALAR_REDUCERS: dict[type, Any] = dict.fromkeys(
    [pa.Date32Scalar, pa.TimestampScalar, pa.Time64Scalar, pa.DurationScalar],
    lambda scalar: (operator.getitem, (pa.repeat(scalar, 1), 0)),
)


def as_record(value: Any, *, models: bool = True) -> Mapping[Any, Any] | None:
    """The fields of a mapping, dataclass, named tuple or database row; None for anything else.

    With `models`, also those of an ORM, attrs or msgspec object. A formatter gets such an object itself.
    """
    read = _reader_of(value.__class__, models)  # A lazy proxy gives the class that it stands for.
    return read(value) if read else None


@lru_cache(maxsize=256)
def _reader_of(kind: Any, models: bool) -> Callable[[Any], Mapping[Any, Any] | None] | None:
    """How the objects of this class give their fields."""
    if kind.__module__.startswith(("sqlalchemy.engine", "sqlite3", "asyncpg")):
        return _database_row
    if issubclass(kind, Mapping):
        return lambda value: value
    if issubclass(kind, Enum | type):
        return None
    if dataclasses.is_dataclass(kind):
        return partial(_attributes, [each.name for each in dataclasses.fields(kind)])
    for method in ("_asdict", "model_dump"):  # named tuples; Pydantic models
        if hasattr(kind, method):
            return lambda value: dict(getattr(value, method)())
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):
        return dict
    names = _model_fields(kind) if models else None
    return None if names is None else partial(_attributes, names)


def _attributes(names: Sequence[str], value: Any) -> Row:
    return {name: getattr(value, name) for name in names}


def _database_row(row: Any) -> Row | None:
    """A join can give two columns one name. As a dict, such a row would keep only one of them."""
    names = getattr(row, "_fields", None) or (row.keys() if hasattr(row, "keys") else None)
    if names is None:
        return None
    return dict(zip(_distinct(tuple(names)), row.values() if isinstance(row, Mapping) else row, strict=True))


@lru_cache(maxsize=64)
def _distinct(names: tuple[str, ...]) -> list[str]:
    return distinct_names(map(str, names))


def _model_fields(kind: Any) -> list[str] | None:
    """Only columns are taken from an ORM's object, since a relation would cost a query for each row."""
    if hasattr(kind, "__mapper__"):  # SQLAlchemy
        return list(kind.__mapper__.column_attrs.keys())
    if hasattr(getattr(kind, "_meta", None), "concrete_fields"):  # Django
        return [each.attname for each in kind._meta.concrete_fields]
    if hasattr(kind, "__attrs_attrs__"):
        return [each.name for each in kind.__attrs_attrs__]
    if hasattr(kind, "__struct_fields__"):  # msgspec
        return list(kind.__struct_fields__)
    return None


def _key(key: Any) -> str:
    key = plain(key)
    if isinstance(key, list | dict | bytes):
        raise ConversionError(f"a key must be text, a number or a date, not {type(key).__name__}")
    if key is None or isinstance(key, bool):
        return {None: "null", True: "true", False: "false"}[key]
    if isinstance(key, str) and key.encode(errors="replace").decode() != key:
        raise ConversionError(HALF_A_PAIR)
    return key.isoformat() if isinstance(key, date | time) else str(key)


def _simpler(value: Any) -> Any:
    name, package = type(value).__name__, type(value).__module__.partition(".")[0]
    if isinstance(value, Enum):
        return value.value
    if package == "numpy":
        return _from_numpy(value)
    if package == "pandas" and name in ("NaTType", "NAType"):
        return None
    if isinstance(value, datetime):
        return NanoDatetime.of(value, getattr(value, "nanosecond", 0))
    if isinstance(value, timedelta):
        whole = timedelta(*(part.__get__(value) for part in _TIMEDELTA_PARTS))
        nanos = getattr(value, "nanoseconds", 0)
        return pa.scalar(whole // timedelta.resolution * 1000 + nanos, pa.duration("ns")) if nanos else whole
    for kinds, simplify in _SIMPLER:
        if isinstance(value, kinds):
            return simplify(value)
    raise ConversionError(f"a value of type {name} has no form in a file; convert it in a transform")


_TIMEDELTA_PARTS = [vars(timedelta)[name] for name in ("days", "seconds", "microseconds")]
_SIMPLER: list[tuple[Any, Any]] = [
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (bytes | bytearray | memoryview, lambda value: bytes(memoryview(value))),
    (Decimal, Decimal),
    (date, lambda value: date.fromordinal(value.toordinal())),
    (time, lambda value: time.fromisoformat(time.isoformat(value))),
    (UUID, lambda value: UUID(int=value.int)),
    (PurePath | IPv4Address | IPv6Address | IPv4Network | IPv6Network, str),
]


def _from_numpy(value: Any) -> Any:
    if value.ndim:
        return list(value)
    item = value.item()
    if value.dtype.kind in "mM" and isinstance(item, int):  # finer or farther than Python's types reach
        if not value.dtype.name.endswith("[ns]"):
            raise ConversionError(f"{value!r} has no form in a file")
        if value.dtype.kind == "m":
            return pa.scalar(item, pa.duration("ns"))
        return NanoDatetime.of(datetime(1970, 1, 1) + timedelta(microseconds=item // 1000), item % 1000)
    return Decimal(str(value)) if value.dtype.kind == "f" and value.itemsize > 8 else item
