"""Private copies of the caller's rows. A generator may change any part of a row once it has given it."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from etl.values.frozen import frozen
from etl.values.scalars import IMMUTABLE, MAX_NESTING, TOO_DEEP, ConversionError, Row, as_record

LINE = "\0line"  # the one key of a row that is a finished line of text
ONE_KIND = "Give either rows or Arrow batches, not both."
_CELL_BYTES = 60  # a slot in a dict, and a small value
_SAMPLED_ITEMS = 50
_CONTAINERS = frozenset({dict, list, tuple})


class BadItem(ConversionError):
    """An item that cannot be kept, with the item itself for the file of bad rows."""

    def __init__(self, reason: str, item: Any) -> None:
        super().__init__(reason)
        self.item = item


@frozen
class Alike:
    """Private copies of rows that have the same keys in the same order, each as its values alone."""

    names: tuple[str, ...]
    values: list[tuple[Any, ...]]
    nbytes: int

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Row]:
        return map(dict, map(zip, repeat(self.names), self.values))


def as_row(item: Any) -> Row:
    """The row that an item of an iterable stands for."""
    if type(item) is dict:
        return item
    if isinstance(item, str):
        return {"line": item.removesuffix("\n").removesuffix("\r")}
    if hasattr(item, "__arrow_c_stream__") or (record := as_record(item)) is None:
        raise ConversionError(
            f"a row must be a mapping, a dataclass or a named tuple, not {type(item).__name__}."
            ' Make it one with a formatter, as in transform=lambda item: {"value": item}'
        )
    return dict(record)


def for_formatter(item: Any) -> Any:
    """A record comes as a dict of its own, so that a function changes nothing of the caller's."""
    if type(item) is dict:
        return item.copy()
    record = None if hasattr(item, "__arrow_c_stream__") else as_record(item, models=False)
    return item if record is None else dict(record)


def detached(value: Any, depth: int = 0) -> Any:
    """A copy whose values keep their classes, for rows that the user's function has yet to see."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if depth > MAX_NESTING + 1:  # A row that holds itself twice would otherwise take for ever.
        raise ConversionError(TOO_DEEP)
    if isinstance(value, dict):
        copied = value.copy() if kind is dict else copy.copy(value)
        for name, each in value.items():
            if type(each) not in IMMUTABLE:
                copied[name] = detached(each, depth + 1)
        return copied
    if kind in (list, tuple):
        return kind([detached(each, depth + 1) for each in value])
    changes = isinstance(value, list | set | deque | bytearray) or hasattr(value, "__array_interface__")
    if changes or dataclasses.is_dataclass(value) or hasattr(value, "model_dump"):
        try:
            return copy.deepcopy(value)
        except (TypeError, copy.Error):  # It holds a handle, such as a lock.
            return copy.copy(value)
    return value


def weigh(value: Any, depth: int = 0) -> int:
    """About how much memory a value holds. Of a long list, the first items stand for the others."""
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value)
    if kind not in _CONTAINERS or not value or depth > MAX_NESTING:
        return int(getattr(value, "nbytes", 0)) if hasattr(kind, "nbytes") else 0
    sample = value.values() if kind is dict else value[:_SAMPLED_ITEMS] if kind is list else value
    held = 0
    for each in sample:
        if type(each) is str:
            held += len(each)
        elif type(each) not in (int, float, bool):
            held += weigh(each, depth + 1)
    return (2 + len(value)) * _CELL_BYTES + held * len(value) // len(sample)
