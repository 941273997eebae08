"""The caller's thread has the rows, and another writes and commits them. This is what lies between."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from typing import Any, NamedTuple

from etl.core.progress import Cancelled, Progress
from etl.formats.text_input import count_lines
from etl.operations.commits import Part, Saved, dump_in_parts
from etl.operations.plan import Plan
from etl.operations.result import Result
from etl.sources.arrow import is_arrow
from etl.sources.opening import Intake
from etl.sources.parcels import Items, Parcel, Parcels
from etl.sources.records import Records

_ABORT = object()


class _Commit(NamedTuple):
    state: Any = None
    last: bool = False


class Handoff:
    """A queue of packets of input, with the commits in their places among them."""

    result: Result
    saved: Saved  # as of the last commit

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan = plan
        every = plan.commit_every
        self.rows_due = every if isinstance(every, int) else None  # until the next commit
        self._seconds = every.total_seconds() if isinstance(every, timedelta) else None
        self._progress = progress
        self._thread = threading.Thread(target=self._work, name="etl", daemon=True)
        self._changed = threading.Condition()
        self._queue: deque[Any] = deque()
        self._asked = self._done = 0  # commits
        self._ready = self._ended = False
        self._error: BaseException | None = None

    def _intake(self, packets: Generator[Any, None, None]) -> Intake:
        """The packets of one commit as a source."""
        raise NotImplementedError

    def flush(self) -> None:
        """Queue what has been gathered towards a packet."""

    def open(self) -> None:
        """Returns once OUT is locked."""
        self._thread.start()
        try:
            self._wait(lambda: self._ready)
        except BaseException:
            self.abort()
            raise

    def commit(self, state: Any = None, *, last: bool = False) -> None:
        """Ask for a commit of all that came before. `wait_for_commits` says how it went."""
        self.flush()
        with self._changed:
            self._asked += 1
            self._put(_Commit(state, last))

    def wait_for_room(self) -> None:
        self._wait(lambda: not self._queue)

    def wait_for_commits(self) -> None:
        self._wait(lambda: self._done == self._asked)

    def check(self) -> None:
        """Raise the error that has ended the run, if any."""
        if self._error:
            raise self._error

    def abort(self) -> None:
        """End the run after the commits that have been asked for."""
        with self._changed:
            if self._done == self._asked:
                self._progress.cancel()
            self._put(_ABORT)

    def cancel(self) -> None:
        """End the run as soon as it can be ended."""
        self._progress.cancel()
        self._put(_ABORT)

    def join(self) -> None:
        if self._thread.ident:
            self._thread.join()

    def close(self, failure: type[BaseException] | None) -> None:
        """At the end of the input. A run that commits as it goes also commits when it is told to stop."""
        if failure is None:
            self.commit(last=True)
        else:
            if self.plan.commit_every and issubclass(failure, KeyboardInterrupt):
                self.commit()
            self.abort()
        try:
            self.join()
        except BaseException:
            if self.plan.commit_every:
                self.join()
            self.cancel()
            raise
        if failure is None:
            self.check()

    def _put(self, packet: Any) -> None:
        with self._changed:
            self._queue.append(packet)
            self._changed.notify_all()

    def _count(self, rows: int) -> bool:
        """Gives whether --commit-every has asked for a commit."""
        if self.rows_due is None:
            return False
        self.rows_due -= rows
        if self.rows_due > 0:
            return False
        assert isinstance(self.plan.commit_every, int)
        self.rows_due = self.plan.commit_every
        return True

    def _wait(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._ended or condition())
        self.check()

    def _work(self) -> None:
        try:
            self.result = dump_in_parts(self.plan, self._progress, self._parts)
        except BaseException as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _parts(self, saved: Saved) -> Iterator[Part]:
        self.saved = saved
        while True:
            part = Part(self.plan.intake)
            part.intake = self._intake(self._packets(part))
            yield part
            with self._changed:
                if part.state is not None:
                    self.saved = saved._replace(state=part.state)
                self._done += 1
                self._changed.notify_all()
            if part.last:
                return

    def _packets(self, part: Part) -> Generator[Any, None, None]:
        """Up to the next commit. If that is due by the clock, this asks for it."""
        deadline = self._seconds and time.monotonic() + self._seconds
        has_rows = False
        while True:
            with self._changed:
                self._ready = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._queue, deadline and deadline - time.monotonic())
                packet = self._queue.popleft() if self._queue else None
                self._changed.notify_all()
            if packet is _ABORT:
                raise Cancelled
            if isinstance(packet, _Commit):
                part.state, part.last = packet
                return
            if packet is not None:
                has_rows = True
                yield packet
            if self._seconds and deadline and time.monotonic() >= deadline:
                self.flush()
                deadline = time.monotonic() + self._seconds
                if has_rows or self._queue:
                    self.commit()
                    deadline = None


class ItemHandoff(Handoff):
    """For rows, or other Python objects."""

    def __init__(self, plan: Plan, progress: Progress, name: str = "the source") -> None:
        super().__init__(plan, progress)
        self._name = name
        self._items = 0  # those that have been queued
        self._parcel = Parcel(formatter=bool(plan.steps.row_functions))
        self._adding = threading.RLock()
        # This takes a copy of an item, and gives whether the caller should now flush and wait for room.
        self.add: Callable[[Any], bool] = self._parcel.add if self.rows_due is None else self._add_and_count

    def _parts(self, saved: Saved) -> Iterator[Part]:
        steps = self.plan.steps
        if not (saved.keeps_rows or steps.row_functions or steps.before_functions or steps.pipe):
            self._parcel.keep_values()
        return super()._parts(saved)

    def _add_and_count(self, item: Any) -> bool:
        with self._adding:
            full = self._parcel.add(item)
            if due := self._count(_rows_in(item)):
                self.commit()
            return full or due

    def flush(self) -> None:
        with self._adding:
            if items := self._parcel.take():
                self._put(items)

    def _intake(self, packets: Generator[Items, None, None]) -> Intake:
        def counted() -> Generator[Items, None, None]:
            for parcel in packets:
                self._items += len(parcel)
                yield parcel

        name = f"{self._name} after row {self._items:,}" if self._items else self._name
        return replace(self.plan.intake, given=Parcels(counted(), name), params={}, host=None)


def _rows_in(item: Any) -> int:
    return len(item) if type(item) is not dict and is_arrow(item) and hasattr(item, "__len__") else 1


class TextHandoff(Handoff):
    """For the bytes of a stream."""

    def __init__(self, plan: Plan, progress: Progress, records: Records) -> None:
        super().__init__(plan, progress)
        self._records = records

    def add(self, data: bytes) -> None:
        """No bytes mean the end of the stream."""
        records = self._records
        if data:
            records.add(data)
        else:
            records.end()
        while True:
            lines = records.lines
            text, number = records.take(self.rows_due)
            if not text:
                return
            self._put((lines, text))
            if self._count(number):
                self.commit()

    def _intake(self, packets: Generator[tuple[int, bytes], None, None]) -> Intake:
        records = self._records
        lines, first = next(packets, (0, b""))  # Only then is the format known.
        texts = chain([records.head, first], (text for _, text in packets))
        # A place in a message counts from the head, so it is the sum of its two numbers.
        before = lines - count_lines(records.head)
        name = f"{records.name} after line {before:,}" if before > 0 else records.name
        return replace(records.intake, given=_Joined(name, texts), params={}, host=None)


class _Joined:
    """Pieces of text as a file object."""

    def __init__(self, name: str, texts: Iterator[bytes]) -> None:
        self.name = name
        self._texts = filter(None, texts)
        self._held = b""

    def read(self, size: int) -> bytes:
        held = self._held or next(self._texts, b"")
        self._held = held[size:]
        return held[:size]
