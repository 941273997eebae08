"""Async sources, for a pipeline that is not async."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from etl.errors import Error, SourceError, UsageError, from_user_code
from etl.sources.arrow import is_arrow
from etl.sources.parcels import Items, Parcel, Parcels


class Host:
    """`run` awaits what a function returns on the right loop, and blocks until it is done."""

    def __init__(self, run: Callable[[Callable[[], Awaitable[Any]]], Any]) -> None:
        self._run = run

    def reader(self, file: Any) -> Any:
        return SimpleNamespace(read=lambda size: self._run(lambda: file.read(size)))

    def pull(self, name: str, given: Any, turn_bytes: int) -> Parcels:
        return Parcels(self._parcels(name, given, turn_bytes))

    def _parcels(self, name: str, given: Any, turn_bytes: int) -> Generator[Items, None, None]:
        pulled, ended = 0, False
        parcel = Parcel()
        try:
            if asyncio.iscoroutine(given):
                given = self._run(lambda: given)
            items = (
                aiter(given)
                if hasattr(given, "__aiter__")
                else _as_async([given] if is_arrow(given) else given)
            )
            while not ended:
                parcel = Parcel(formatter=True, max_bytes=turn_bytes)
                ended = self._run(partial(_fill, parcel, items))
                pulled += len(taken := parcel.take())
                yield taken
        except Error:
            raise
        except Exception as error:
            yield (taken := parcel.take())  # The items before the error go first.
            place = f"{name}, item {pulled + len(taken) + 1:,}"
            raise from_user_code(SourceError, "the source", error, place) from error


async def _as_async(items: Any) -> AsyncIterator[Any]:
    for item in items:
        yield item


async def _fill(parcel: Parcel, items: AsyncIterator[Any]) -> bool:
    """Gives whether the items have run out."""
    with suppress(StopAsyncIteration):
        while not parcel.add(await anext(items)):
            pass
        return False
    return True


@contextmanager
def own_loop() -> Iterator[Host]:
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise UsageError("this call would block the event loop", cure="Write `await etl.adump(...)`.")
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield Host(lambda function: runner.get_loop().run_until_complete(function()))
