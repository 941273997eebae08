"""Items on their way from the thread that makes them to the thread that runs the dump."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import suppress
from gc import is_tracked
from typing import Any

from etl.units import KIB
from etl.values import copies
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError, plain

_FIRST_BYTES = 256 * KIB
_MAX_BYTES = 3072 * KIB
_MAX_ITEMS = 8192
_MAX_GROUP_ITEMS = 61


class Parcel:
    """Private copies of some items. Without a `formatter`, they are made rows on their own thread."""

    def __init__(self, *, formatter: bool = False, max_bytes: int = _FIRST_BYTES) -> None:
        self.items: list[Any] = []
        self._formatter = formatter
        self._max_bytes = max_bytes
        self._size = 0
        self._group = 1  # one item of each group is weighed
        self._weigh_at = 1  # the number of items at which this group ends

    def add(self, item: Any) -> bool:
        """Gives whether the parcel is now full. It needs no lock against `take`."""
        copy = None
        if type(item) is dict and not is_tracked(item):  # See `Cells` for these two tests.
            try:
                hash(tuple(item.values()))
                copy = item.copy()
            except (TypeError, ValueError):
                pass
        self.items.append(copy := copy or self._copy(item))
        return len(self.items) >= self._weigh_at and self._is_full(copy)

    def take(self) -> Parcel:
        """Move the items to a parcel of their own. The next one is larger, since each has a fixed cost."""
        taken = Parcel()
        taken.items = self.items[:]
        del self.items[: len(taken.items)]
        self._size, self._group, self._weigh_at = 0, 1, 1
        self._max_bytes = min(self._max_bytes * 5 // 4, _MAX_BYTES)
        return taken

    def _copy(self, item: Any) -> Any:
        with suppress(ConversionError):  # It is refused when its turn comes, unless it is an Arrow batch.
            return (
                copies.detached(copies.for_formatter(item)) if self._formatter else plain(copies.as_row(item))
            )
        with suppress(ConversionError):
            return copies.detached(item)
        return item  # It is nested too deeply to be copied, or to be written.

    def _is_full(self, last: Any) -> bool:
        weight = copies.weigh(last) or KIB
        self._size += weight * self._group
        self._group = min(4 * self._group, _MAX_GROUP_ITEMS, self._max_bytes // (4 * weight) + 1)
        self._weigh_at = len(self.items) + self._group
        return self._size >= self._max_bytes or len(self.items) >= _MAX_ITEMS


@frozen
class Parcels:
    """A source whose items come in parcels."""

    parcels: Generator[Parcel, None, None]
    name: str = "the source"

    def __iter__(self) -> Iterator[Parcel]:
        return (parcel for parcel in self.parcels if parcel.items)

    def close(self) -> None:
        self.parcels.close()
