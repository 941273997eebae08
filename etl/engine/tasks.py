"""The work on one split. Any executor can run it: this thread, others, worker processes or Spark."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, TypeVar

from etl.core.batch import Batch
from etl.core.log import BadRow, Counts, Log
from etl.core.source import Position, Scan, Split
from etl.core.step import Step
from etl.values.frozen import frozen
from etl.values.shape import EMPTY_RECORD, Shape, merge_records

_PART_BYTES = 500


class Output(Protocol):
    """What a task gives. Queues weigh it, and a second attempt at a split is compared by its rows."""

    @property
    def nbytes(self) -> int: ...

    def __len__(self) -> int: ...


T = TypeVar("T", bound=Output)
T_co = TypeVar("T_co", bound=Output, covariant=True)


@dataclass
class Part(Generic[T]):
    """One output, with what was reported on the way to it. A split's last part has its counts instead."""

    value: T | None
    bad_rows: list[BadRow]
    notices: list[str]
    counts: Counts | None = None
    progress: int = 0
    after: Position | None = None  # set once a split has ended where reading can start again

    @property
    def weight(self) -> int:
        reported = sum(len(bad.raw) + _PART_BYTES for bad in self.bad_rows) + _PART_BYTES
        return reported + (0 if self.value is None else self.value.nbytes)


def reported(values: Iterable[T], log: Log) -> Iterator[Part[T]]:
    """Each value with its share of the log. Bad rows that came before an error still go out before it."""

    def part(value: T | None, counts: Counts | None = None) -> Part[T]:
        bad_rows, log.bad_rows = log.bad_rows, []
        notices, log.notices = log.notices, []
        return Part(value, bad_rows, notices, counts)

    try:
        for value in values:
            yield part(value)
    except Exception:
        yield part(None)
        raise
    yield part(None, log.counts)


@frozen
class Task(ABC, Generic[T]):
    """How a pass turns each split into outputs."""

    scan: Scan
    allowance: int  # of bad rows

    @property
    def has_enough(self) -> bool:
        """Whether no further split is needed."""
        return False

    @abstractmethod
    def run(self, split: Split, log: Log) -> Iterator[T]: ...

    def parts(self, split: Split) -> Iterator[Part[T]]:
        log = Log(self.allowance)
        for part in reported(self.run(split, log), log):
            if part.counts is not None:
                part.progress, part.after = split.progress, split.after
            yield part


class Finish(Protocol[T_co]):
    """What takes a pass's rows after its last step."""

    @property
    def ordered(self) -> bool:
        """Whether it must see every row, in order."""

    @property
    def in_python(self) -> bool:
        """Whether it runs Python code for each row of an Arrow batch."""

    @property
    def in_arrow(self) -> bool:
        """Whether it has much to do, and does that outside Python's lock."""

    def apply(self, batch: Batch, log: Log) -> Iterable[T_co]: ...


class AsTheyAre:
    """A finish for callers that want the batches themselves."""

    ordered = in_python = in_arrow = False

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        return [batch]


@frozen
class Flow(Task[T]):
    """Decode a split, take each batch through the steps, and finish it."""

    steps: Sequence[Step]
    finish: Finish[T]
    in_python: bool = False  # most of its time goes to Python code, which threads cannot share out
    has_functions: bool = False
    stateful: bool = False  # its functions must see every row, in order

    @property
    def ordered(self) -> bool:
        return self.stateful or self.finish.ordered or any(step.ordered for step in self.steps)

    @property
    def may_finish_aside(self) -> bool:
        """Whether another thread should finish its batches while Python makes the next."""
        return self.finish.in_arrow and not (self.finish.ordered or any(step.ordered for step in self.steps))

    @property
    def has_enough(self) -> bool:
        return any(step.has_enough for step in self.steps)

    def run(self, split: Split, log: Log) -> Iterator[T]:
        for batch in split.batches(self.scan, log):
            yield from self.process(batch, log)

    def process(self, batch: Batch, log: Log, first: int = 0) -> Iterator[T]:
        """Take a batch through the steps from number `first` on."""
        if first == len(self.steps):
            yield from self.finish.apply(batch, log)
            return
        for result in self.steps[first].apply(batch, log):
            yield from self.process(result, log, first + 1)

    def go_on(self, part: Part[Batch]) -> Iterator[Part[T]]:
        """Take a part from the steps that come before these."""
        yield Part(None, part.bad_rows, part.notices, part.counts, part.progress, part.after)
        if part.value is not None:
            log = Log(self.allowance)
            yield from reported(self.process(part.value, log), log)

    def halves(self) -> tuple[Flow[Batch], Flow[T]]:
        """What any thread can do, and the rest, which the calling thread does batch after batch."""
        return self.cut(
            next((at for at, step in enumerate(self.steps) if step.ordered or step.opaque), len(self.steps))
        )

    def cut(self, at: int) -> tuple[Flow[Batch], Flow[T]]:
        """The steps before this number, and the others with the finish."""
        first = Flow(self.scan, self.allowance, self.steps[:at], AsTheyAre())
        return first, replace(self, steps=self.steps[at:])


@frozen
class Surveyed:
    """What one split's columns hold."""

    shape: Shape
    nbytes = 0

    def __len__(self) -> int:
        return 0


@dataclass
class Seen:
    """The shape of all splits so far."""

    shape: Shape = EMPTY_RECORD

    def add(self, shape: Shape) -> None:
        self.shape = merge_records(self.shape, shape)


@frozen
class Survey(Task[Surveyed]):
    """Find what the columns hold. A split that holds nothing new is read faster."""

    seen: Seen = field(default_factory=Seen)

    def run(self, split: Split, log: Log) -> Iterator[Surveyed]:
        yield Surveyed(split.survey(replace(self.scan, shape=self.seen.shape), log))
