"""Worker processes for --stateless functions.

Workers are fresh interpreters that get the task through cloudpickle: nothing is forked, and the
caller's script is not run again, so it needs no `__main__` guard.
"""

from __future__ import annotations

import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO, Generic

from etl.core.children import Children, describe_status
from etl.core.source import Split
from etl.engine.tasks import Part, T
from etl.errors import Error, TransformError
from etl.units import MIB
from etl.values.scalars import dump

ATTEMPTS = 3
_HELD_BYTES = 4 * MIB
_START = """
import sys
sys.path[:] = sys.argv[2:]
from etl.engine.executors.worker import serve
serve(int(sys.argv[1]))
"""


def send(stream: BinaryIO, value: object) -> None:
    dump(value, stream)
    stream.flush()


class _Died(Exception):
    pass


class _Worker:
    def __init__(self, children: Children, greeting: object) -> None:
        self.socket, theirs = socket.socketpair()
        for end in (self.socket, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * MIB)
        with theirs:
            command = [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)]
            # What a transform prints must not land in the output.
            self.process = children.start(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, stdout=2
            )
        self.stream: BinaryIO = self.socket.makefile("rwb")  # type: ignore[assignment]
        self.greeting = greeting
        self.peak_bytes = 0

    def parts(self, split: Split) -> Iterator[Part[Any]]:
        try:
            if self.greeting:
                send(self.stream, self.greeting)
                self.greeting = None
            send(self.stream, split)
            while isinstance(answer := pickle.load(self.stream), Part):
                yield answer
        except (EOFError, OSError, pickle.UnpicklingError):
            raise _Died from None
        if isinstance(answer, BaseException):
            raise answer
        self.peak_bytes = answer

    def close(self) -> None:
        with suppress(OSError):
            self.stream.close()
        self.socket.close()


class Processes(Generic[T]):
    """A task runner for `Threads`: each call borrows a worker."""

    def __init__(self, task: bytes, count: int, *, has_own_code: bool, without_pandas: bool) -> None:
        self._greeting = (task, has_own_code, without_pandas)
        self._children = Children()
        self._workers: list[_Worker] = []
        self._idle: SimpleQueue[_Worker | None] = SimpleQueue()
        self._starting = threading.Lock()
        self._stopped = False
        for _ in range(count):
            self._idle.put(None)  # started when first needed

    @property
    def peak_bytes(self) -> int:
        return sum(worker.peak_bytes for worker in self._workers)

    def __call__(self, split: Split) -> Iterator[Part[T]]:
        worker = self._idle.get()
        relayed: list[tuple[int, int]] = []
        try:
            for _ in range(ATTEMPTS):
                worker = worker or self._start()
                try:
                    yield from self._attempt(worker, split, relayed)
                    return
                except _Died:
                    worker.process.kill()
                    status, worker.peak_bytes, worker = worker.process.wait(), 0, None
            raise TransformError(
                f"a worker died {ATTEMPTS} times on the same rows, last with {describe_status(status)}",
                cure="Run without --stateless to see where, and check free memory.",
            )
        except BaseException:
            if worker:  # it may be midway through an answer
                worker.process.kill()
                worker = None
            raise
        finally:
            self._idle.put(worker)

    def _start(self) -> _Worker:
        with self._starting:
            if self._stopped:
                raise Error("the run was stopped")
            self._workers.append(_Worker(self._children, self._greeting))
            return self._workers[-1]

    def _attempt(self, worker: _Worker, split: Split, relayed: list[tuple[int, int]]) -> Iterator[Part[T]]:
        """Parts wait for the split to end. Too many to hold go on, and a second attempt passes over them."""
        held: list[Part[T]] = []
        held_bytes = 0
        try:
            for number, part in enumerate(worker.parts(split)):
                if number < len(relayed):
                    if _rows(part) != relayed[number]:
                        raise TransformError(
                            "a worker died, and its transform gave other rows when run again"
                        )
                    continue
                held.append(part)
                held_bytes += part.weight
                if held_bytes > _HELD_BYTES and part.counts is None:
                    relayed += map(_rows, held)
                    yield from held
                    held, held_bytes = [], 0
        except Error:
            yield from held
            raise
        yield from held

    def stop(self) -> None:
        with self._starting:
            self._stopped = True
            self._children.kill()

    def close(self) -> None:
        self._children.close()
        for worker in self._workers:
            worker.close()


def _rows(part: Part[T]) -> tuple[int, int]:
    return len(part.value or ()), len(part.bad_rows)
