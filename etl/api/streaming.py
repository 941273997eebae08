"""--commit-every: this thread pulls the source, so that another can commit while the source is idle."""

from __future__ import annotations

import inspect
import os
import select
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar

from etl.api.handoff import Handoff, ItemHandoff, TextHandoff
from etl.core.progress import Progress
from etl.core.source import Scan, TableSplit
from etl.errors import UsageError
from etl.formats import by_name
from etl.operations.plan import Plan
from etl.operations.result import Result
from etl.operations.run import accounted
from etl.sources import python
from etl.sources.objects import ObjectSource, open_objects
from etl.sources.opening import Opener
from etl.sources.records import Records
from etl.storage.local import is_special_file
from etl.units import KIB

AnyHandoff = TypeVar("AnyHandoff", bound=Handoff)
_READ_BYTES = 256 * KIB
_CHECK_SECONDS = 0.2


def dump_as_it_comes(plan: Plan, progress: Progress) -> Result:
    """For a stream or a Python source that may never end."""
    location, intake = plan.intake.location, plan.intake
    progress.goes_on = True
    with accounted(plan, progress), ExitStack() as resources:
        if location == "-":
            return _from_bytes(plan, progress, "standard input", sys.stdin.fileno())
        if location and is_special_file(location):
            file = resources.enter_context(open(location, "rb"))
            return _from_bytes(plan, progress, location, file.fileno())
        if hasattr(intake.given, "read") and not inspect.iscoroutinefunction(intake.given.read):
            return _from_bytes(plan, progress, "the source", intake.given)
        if not python.is_python(intake):
            cure = "Leave it out: files and tables are appended in one commit. Pipe a download in."
            raise UsageError("it is for a stream or a Python source", place="--commit-every", cure=cure)
        with _running(ItemHandoff(plan, progress)) as handoff:
            opener = Opener(plan.budget, resources, _no_folder, since=handoff.saved.since)
            for item in _items(plan, opener):
                if handoff.add(item):
                    handoff.flush()
                    handoff.wait_for_room()
                handoff.check()
        return handoff.result


@contextmanager
def _running(handoff: AnyHandoff) -> Iterator[AnyHandoff]:
    handoff.open()
    try:
        yield handoff
    except BaseException as error:
        handoff.close(type(error))
        raise
    handoff.close(None)


def _items(plan: Plan, opener: Opener) -> Iterator[Any]:
    name, given = python.resolve(plan.intake, opener, turn_bytes=0)
    if hasattr(given, "read"):
        raise UsageError("it takes a file only as the source itself, and not async", place="--commit-every")
    source = open_objects(name, given, plan.budget.chunk_bytes)
    if isinstance(source, ObjectSource):
        return source.items()
    return (split.batch for split in source.splits(Scan()) if isinstance(split, TableSplit))


def _from_bytes(plan: Plan, progress: Progress, name: str, stream: Any) -> Result:
    """`stream` is a descriptor or a file object."""
    records = Records(name, by_name(str(getattr(stream, "name", name))), plan.intake, plan.budget)
    with _running(TextHandoff(plan, progress, records)) as handoff:
        if isinstance(stream, int):
            read = partial(_read_when_ready, stream, handoff)
        else:
            read = getattr(stream, "read1", stream.read)
        while data := read(_READ_BYTES):
            if not isinstance(data, bytes):
                raise UsageError("the file object gives no bytes", cure="Open it in binary mode.")
            handoff.add(data)
            handoff.wait_for_room()
        handoff.add(b"")
    return handoff.result


def _read_when_ready(descriptor: int, handoff: Handoff, size: int) -> bytes:
    """A failed commit ends the run even while no input comes."""
    while not select.select([descriptor], [], [], _CHECK_SECONDS)[0]:
        handoff.check()
    return os.read(descriptor, size)


def _no_folder() -> NoReturn:
    raise UsageError("this input must be read whole", place="--commit-every")
