"""The ordered map: work on several splits at once, and give their parts in the order of the splits."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from etl.engine.tasks import Part, T


class _Weighed(Protocol):
    """A split, or a part that has further to go."""

    @property
    def weight(self) -> int: ...


S = TypeVar("S", bound=_Weighed)


@dataclass
class _Slot(Generic[T]):
    """The parts of one split that wait for their turn, each with its size."""

    weight: int
    waiting: deque[tuple[Part[T], int]] = field(default_factory=deque)
    ended: bool = False
    error: BaseException | None = None


class Threads(Generic[T]):
    """Work waits once `queue_bytes` of parts are waiting, so a slow consumer stops the reader."""

    def __init__(
        self, threads: int, queue_bytes: int, chunk_bytes: int, on_stop: Callable[[], None] | None = None
    ) -> None:
        self._threads = threads
        self._queue_bytes = queue_bytes
        self._max_slots = threads + 2
        self._max_weight = self._max_slots * chunk_bytes
        self._on_stop = on_stop
        self._slots: deque[_Slot[T]] = deque()
        self._changed = threading.Condition()
        self._queued_bytes = 0
        self._stopped = False

    def map(
        self, runner: Callable[[S], Iterator[Part[T]]], splits: Iterable[S]
    ) -> Generator[Part[T], None, None]:
        """The splits are pulled on the calling thread."""
        pool = ThreadPoolExecutor(self._threads, "etl-read")
        remaining = iter(splits)
        try:
            while True:
                try:
                    split = next(remaining, None)
                except Exception:
                    yield from self._drain()  # An error in an earlier split goes first.
                    raise
                if split is None:
                    break
                while self._slots and (self._slots[0].ended or not self._has_room(split)):
                    yield from self._first()
                self._slots.append(_Slot(split.weight))
                pool.submit(self._work, runner, split, self._slots[-1])
            yield from self._drain()
        finally:
            with self._changed:
                self._stopped = True
                self._changed.notify_all()
            if self._on_stop:
                self._on_stop()
            pool.shutdown(cancel_futures=True)

    def _has_room(self, split: _Weighed) -> bool:
        """A split with a very long record runs with few others, or none."""
        weight = sum(slot.weight for slot in self._slots) + split.weight
        return len(self._slots) < self._max_slots and weight <= self._max_weight

    def _work(self, runner: Callable[[S], Iterator[Part[T]]], split: S, slot: _Slot[T]) -> None:
        try:
            for part in runner(split):
                size = part.weight
                with self._changed:
                    self._changed.wait_for(lambda: self._stopped or self._may_add(slot, part))  # noqa: B023
                    if self._stopped:
                        return
                    slot.waiting.append((part, size))
                    self._queued_bytes += size
                    self._changed.notify_all()
        except BaseException as error:
            slot.error = error
        with self._changed:
            slot.ended = True
            self._changed.notify_all()

    def _may_add(self, slot: _Slot[T], part: Part[T]) -> bool:
        # The first slot may always hold one part, or it could wait for ever on the others.
        is_awaited = slot is self._slots[0] and not slot.waiting
        return is_awaited or part.counts is not None or self._queued_bytes <= self._queue_bytes

    def _drain(self) -> Iterator[Part[T]]:
        while self._slots:
            yield from self._first()

    def _first(self) -> Iterator[Part[T]]:
        slot = self._slots[0]
        while True:
            with self._changed:
                self._changed.wait_for(lambda: slot.waiting or slot.ended)
                self._changed.notify_all()
                if not slot.waiting:
                    self._slots.popleft()
                    break
                part, size = slot.waiting.popleft()
                self._queued_bytes -= size
            yield part
        if slot.error:
            raise slot.error
