"""What every kind of OUT can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, BinaryIO, Literal, Self

from etl import storage
from etl.core.store import Store
from etl.dataset.change import Change, FileRules
from etl.dataset.manifest import Entry, Snapshot
from etl.dataset.naming import new_run
from etl.destinations.workspace import Workspace
from etl.errors import Error, OutputError
from etl.values.frozen import frozen


@frozen
class Output:
    """The options that say where to write."""

    location: str
    kind: Literal["file", "folder", "stream"]  # what OUT's spelling says
    if_exists: str = "fail"
    allow_empty: bool = False
    work_dir: str | None = None
    filesystem: Any = None
    command: str = ""  # the same for runs with the same source and options
    stdout: Any = None
    wait_seconds: float = 0  # for another run's lock
    state_dir: str | None = None  # OUT is someone else's inbox, and its manifest is kept here
    erases: bool = False  # no copy of a removed row may stay
    table_format: str | None = None  # if --format names one
    catalog: str | None = None

    @property
    def adds(self) -> bool:
        """Whether new rows join those that are there."""
        return self.if_exists in ("append", "replace-partitions", "merge")

    @property
    def accumulates(self) -> bool:
        """Whether committing the rows in parts gives the same dataset."""
        return self.if_exists in ("append", "merge")


class Destination(ABC):
    """OUT under its lock. It may take many commits, each on the snapshot that the one before left."""

    rules = FileRules()
    snapshot: Snapshot | None = None  # what is there; None if nothing is, or if it keeps no list of files
    store: Store | None = None  # where the snapshot's paths lead
    folder: Store | None = None  # where a recipient finds the files, if a done file may stand among them
    stream: BinaryIO | None = None  # if the rules say that it is streamed
    rewrites = True  # its older files may be merged or widened
    keeps_history = False  # the files that a commit removes stay until another program clears them away
    library_bytes = 0  # the memory that its library takes
    is_own = False  # what is there was published by this command, in a run that then failed to end

    def __init__(self, output: Output, work: Workspace) -> None:
        self.output = output
        self.work = work  # a private folder for staged files
        self.run = new_run()  # names the next commit and its files

    @classmethod
    @abstractmethod
    def accepts(cls, output: Output) -> bool:
        """Whether OUT is of this kind."""

    @classmethod
    @abstractmethod
    def open(cls, output: Output, resources: ExitStack) -> Self:
        """Take the lock until `resources` is closed, settle what killed runs left, and read the snapshot."""

    @classmethod
    def peek(cls, output: Output) -> tuple[Store, Snapshot | None]:
        """The snapshot for a reader, who takes no lock, and the store that its paths lead to."""
        return storage.locate(output.location, output.filesystem), None

    @classmethod
    def rules_for(cls, output: Output) -> FileRules:
        """The rules for a dry run, which takes no lock."""
        return cls.rules

    @classmethod
    def irregularities(cls, store: Store, snapshot: Snapshot) -> list[str]:
        """For `verify`: what is wrong besides damage to the listed files."""
        return []

    @property
    def state_store(self) -> Store | None:
        """Where the files lie that the state names."""
        return self.store

    @property
    def rejects_location(self) -> str:
        """Where bad rows go if the user names no file."""
        return f"{self.output.location}.rejects-{self.run}.jsonl"

    def check(self, change: Change) -> None:  # noqa: B027
        """Refuse the change, if it is to be refused, before any OUT of the job is published."""

    @abstractmethod
    def commit(self, change: Change, proceed: Callable[[], None]) -> list[Entry]:
        """Publish all of a checked change or none, renew `snapshot` and `run`, and give the added files.

        Call `proceed` just before the step that counts. It raises if the run has been stopped.
        """

    def _exists(self, cure: str) -> OutputError:
        return OutputError("it exists already", place=self.output.location, cure=cure)

    def _refuse_emptying(self, change: Change) -> None:
        has_rows = change.added_rows or any(staged.rewritten for staged in change.add)
        if change.removed_rows and not (has_rows or self.output.allow_empty):
            raise self._would_empty()

    def _would_empty(self) -> OutputError:
        return OutputError(
            "this run has no rows, and would replace data",
            place=self.output.location,
            cure="If that is meant, add --allow-empty.",
        )


def unfinished(error: Error | OSError, outcome: str) -> OutputError:
    """The error for a failure at or after the step that counts."""
    problem, place = (error.problem, error.place) if isinstance(error, Error) else (str(error), "")
    failure = OutputError(problem, place=place, cure="Run the same command again: it finishes the job.")
    failure.outcome, failure.retryable = outcome, not isinstance(error, Error) or error.retryable
    return failure
