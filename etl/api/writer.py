"""Push style: rows go in one by one, and are published by each commit and on a clean exit."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack

from etl.api import running
from etl.api.job import Job, Location
from etl.api.keywords import DumpKeywords
from etl.errors import UsageError
from etl.operations.result import Result
from etl.units import KIB, show_size

if TYPE_CHECKING:
    from etl.api.handoff import ItemHandoff

_MAX_STATE_BYTES = 64 * KIB  # Every commit writes it again.


class Writer:
    """Takes the options of `dump`. Afterwards, `result` says what was written.

    >>> with Writer("events", if_exists="append") as writer:
    ...     _ = writer.write({"id": 1})
    ...     _ = writer.commit(state={"offset": 1})
    >>> writer.result.rows_written, writer.state
    (1, {'offset': 1})

    With `async with`, await each `write` and `commit`: that is where a slow disk holds the caller back.
    """

    result: Result

    def __init__(self, out: Location, **options: Unpack[DumpKeywords]) -> None:
        self._job = Job.of(None, out, options)
        if self._job.dry_run:
            raise UsageError("a Writer has none", place="dry_run=", cure="Try some rows with etl.dump.")
        self._handoff: ItemHandoff | None = None
        self._add: Callable[[Any], bool] = _refuse
        self._is_async = False

    @property
    def state(self) -> Any:
        """The last state that was committed to the dataset, by any run, or None."""
        if self._handoff is None:
            raise _not_open()
        return json.loads(json.dumps(self._handoff.saved.state))  # The caller may change its copy.

    def write(self, row: Any) -> Awaitable[None]:
        """Take a copy of a row, or an Arrow batch. An error may come from an earlier row."""
        return self._make_room() if self._add(row) else _NO_WAIT

    def write_many(self, rows: Iterable[Any]) -> Awaitable[None]:
        """Write each of the rows."""
        waiting: Awaitable[None] = _NO_WAIT
        for row in rows:
            if self._add(row):
                waiting = self._make_room()
        return waiting

    def _make_room(self) -> Awaitable[None]:
        assert self._handoff is not None
        self._handoff.flush()
        return self._then(self._handoff.wait_for_room)

    def commit(self, state: Any = None) -> Awaitable[None]:
        """Publish all that has been written, or none of it, and keep the lock.

        `state` is a small JSON value, which is stored in the same commit.
        """
        handoff = self._handoff
        if handoff is None or self._add is _refuse:
            raise _not_open()
        if not handoff.plan.output.accumulates:
            cure = "Give if_exists='append' or 'merge', and a folder as OUT."
            raise UsageError("only a writer that adds rows can commit", place="commit()", cure=cure)
        if state is not None and handoff.plan.commit_every:
            cure = "Leave commit_every out, and call commit(state=...) when it is time."
            raise UsageError("the state would lag behind the rows", place="commit_every=", cure=cure)
        handoff.commit(_storable(state))
        return self._then(handoff.wait_for_commits)

    def _then(self, wait: Callable[[], None]) -> Awaitable[None]:
        if self._is_async:
            return _Wait(wait)
        wait()
        return _NO_WAIT

    def __enter__(self) -> Self:
        plan = running.plan_of(self._job)
        from etl.api.handoff import ItemHandoff

        self._handoff = ItemHandoff(plan, running.progress_of(self._job))
        self._handoff.open()
        self._add = self._handoff.add
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._handoff is not None
        self._add = _refuse
        self._handoff.close(kind)
        if kind is None:
            self.result = self._handoff.result

    async def __aenter__(self) -> Self:
        self._is_async = True
        await self._off_loop(self.__enter__)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._off_loop(partial(self.__exit__, kind))

    async def _off_loop(self, function: Callable[[], object]) -> None:
        """If the task is cancelled, the run lets go of OUT before the caller goes on."""
        import asyncio

        work = asyncio.ensure_future(asyncio.to_thread(function))
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            await asyncio.to_thread(self._cancel)
            await asyncio.gather(work, return_exceptions=True)
            await asyncio.to_thread(self._cancel)  # It may have begun only meanwhile.
            raise

    def _cancel(self) -> None:
        if self._handoff:
            self._handoff.cancel()
            self._handoff.join()


def _refuse(row: Any) -> NoReturn:
    raise _not_open()


def _not_open() -> UsageError:
    return UsageError("the writer is not open", cure="Use it inside `with etl.Writer(...) as writer:`.")


def _storable(state: Any) -> Any:
    """A copy. The next run must get back what was given, so a key that is not text is refused too."""
    cure = "Use text, numbers, booleans, lists, and dicts whose keys are text."
    try:
        text = json.dumps(state, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"it is not a JSON value: {error}", place="state=", cure=cure) from None
    if len(text) > _MAX_STATE_BYTES:
        raise UsageError(f"it is larger than {show_size(_MAX_STATE_BYTES)}", place="state=")
    copy = json.loads(text)
    if copy != state:
        raise UsageError(f"it would come back as {text[:80]}", place="state=", cure=cure)
    return copy


class _Wait:
    """What `write` and `commit` give. Outside `async with`, the waiting is over already."""

    def __init__(self, wait: Callable[[], None] | None) -> None:
        self._wait = wait

    def __await__(self) -> Generator[Any, None, None]:
        if self._wait:
            import asyncio

            yield from asyncio.to_thread(self._wait).__await__()


_NO_WAIT = _Wait(None)
