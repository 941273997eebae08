"""Items on their way from the thread that makes them to the thread that runs the dump."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from gc import is_tracked
from operator import itemgetter
from typing import Any, NamedTuple

from etl.units import KIB
from etl.values import copies
from etl.values.copies import Alike
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError, Row, plain

Items = list[Any] | Alike
_FIRST_BYTES = 256 * KIB
_MAX_BYTES = 3072 * KIB
_MAX_ITEMS = 8192
_MAX_GROUP_ITEMS = 61


class _Given(NamedTuple):
    """A tuple that the caller gave, which is not to be taken for a row's values."""

    item: Any


class Parcel:
    """Private copies of some items. Without a `formatter`, they are made rows on their own thread.

    After `keep_values`, rows that have the first one's keys are kept as their values.
    """

    def __init__(self, *, formatter: bool = False, max_bytes: int = _FIRST_BYTES) -> None:
        self._items: list[Any] = []
        self._formatter = formatter
        self._wants_names = False
        self._names: tuple[str, ...] = ()
        self._values_of: Callable[[Row], tuple[Any, ...]] = tuple
        self._width = -1  # the number of names, once they are known
        self._max_bytes = max_bytes
        self._size = 0
        self._group = 1  # one item of each group is weighed
        self._weigh_at = 1  # the number of items at which this group ends

    def keep_values(self) -> None:
        """The rows will become columns, so the order of their keys does not matter."""
        self._wants_names = True

    def add(self, item: Any) -> bool:
        """Gives whether the parcel is now full. It needs no lock against `take`."""
        copy: Any = None
        if type(item) is dict:
            try:  # See `Cells` for the tests of whether a value can change.
                if len(item) != self._width:
                    if not is_tracked(item):
                        hash(tuple(item.values()))
                        copy = item.copy()
                elif is_tracked(item):
                    copy = tuple(plain([*self._values_of(item)]))
                else:
                    hash(values := self._values_of(item))
                    copy = values
            except (KeyError, TypeError, ValueError):
                pass
        items = self._items
        items.append(copy := copy or self._copy(item))
        return len(items) >= self._weigh_at and self._is_full(copy)

    def take(self) -> Items:
        """Move the items out. The next ones may be more, since each handover has a fixed cost."""
        items, size = self._items[:], self._size
        del self._items[: len(items)]
        self._size, self._group, self._weigh_at = 0, 1, 1
        self._max_bytes = min(self._max_bytes * 5 // 4, _MAX_BYTES)
        kinds = set(map(type, items))
        if kinds == {tuple}:
            return Alike(self._names, items, size)
        if self._wants_names and kinds == {dict} and _are_plain(names := tuple(items[0])):
            self._names, self._values_of, self._wants_names = names, itemgetter(*names), False
            self._width = len(names)
        return list(map(self._unpacked, items)) if kinds & {tuple, _Given} else items

    def _unpacked(self, item: Any) -> Any:
        if type(item) is tuple:
            return dict(zip(self._names, item, strict=True))
        return item.item if type(item) is _Given else item

    def _copy(self, item: Any) -> Any:
        copy = self._any_copy(item)
        return _Given(copy) if type(copy) is tuple else copy

    def _any_copy(self, item: Any) -> Any:
        with suppress(ConversionError):  # It is refused when its turn comes, unless it is an Arrow batch.
            return (
                copies.detached(copies.for_formatter(item)) if self._formatter else plain(copies.as_row(item))
            )
        with suppress(ConversionError):
            return copies.detached(item)
        return item  # It is nested too deeply to be copied, or to be written.

    def _is_full(self, last: Any) -> bool:
        weight = copies.weigh(last.item if type(last) is _Given else last) or KIB
        self._size += weight * self._group
        self._group = min(4 * self._group, _MAX_GROUP_ITEMS, self._max_bytes // (4 * weight) + 1)
        self._weigh_at = len(self._items) + self._group
        return self._size >= self._max_bytes or len(self._items) >= _MAX_ITEMS


def _are_plain(names: tuple[Any, ...]) -> bool:
    return len(names) > 1 and all(type(name) is str and name.isprintable() for name in names)


@frozen
class Parcels:
    """A source whose items come in parcels."""

    parcels: Generator[Items, None, None]
    name: str = "the source"

    def __iter__(self) -> Iterator[Items]:
        return filter(len, self.parcels)

    def close(self) -> None:
        self.parcels.close()
