"""What every step between a source and a writer can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import field
from datetime import tzinfo
from typing import Self

import pyarrow as pa

from etl.core.batch import Batch
from etl.core.log import Log
from etl.values.frozen import frozen
from etl.values.paths import FieldPath


@frozen
class Needs:
    """The columns that rows must have at some point on their way."""

    names: Mapping[FieldPath, str] = field(default_factory=dict)  # each with the option that mentions it
    everything: bool = True  # the other columns are used too, so they must be read

    def plus(self, names: Mapping[FieldPath, str]) -> Needs:
        return Needs({**names, **self.names, **names}, self.everything)


class Step(ABC):
    """A batch in, batches out. The defaults suit a step that only leaves rows out."""

    ordered = False  # it must see every row, in order, in the calling process
    opaque = False  # it runs the user's code, so its columns are not known before it has run
    takes_columns = False  # it only looks at columns and leaves rows out, so rows need no dict each
    takes_dictionaries = False  # text may reach it, and pass it, as dictionary arrays
    takes_arrow = False  # that code is given Arrow data, which it may turn into a pandas frame

    def needs(self, later: Needs) -> Needs:
        """What this step's input must have, given what its output must."""
        return later

    def schema(self, given: pa.Schema) -> pa.Schema:
        """The schema of its output. Raises UsageError if the step does not suit `given`."""
        return given

    def source_of(self, name: str) -> str | None:
        """The input column that it passes on under this name, if any."""
        return None if self.opaque else name

    @property
    def has_enough(self) -> bool:
        """Whether it will let no more rows through, so that reading can stop."""
        return False

    def in_zone(self, zone: tzinfo) -> Self:
        """The same step, with times that have no offset read in this zone."""
        return self

    def start(self) -> None:  # noqa: B027
        """Called before each attempt at a pass, so that a step with a memory can forget the last."""

    @abstractmethod
    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]: ...


class Gate(Step):
    """A filter with a memory, such as the cursor. It comes first, so it also sees what --where drops."""

    ordered = True

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """Those that it cannot do without."""

    @property
    def whole_rows(self) -> bool:
        """Whether it looks at all others too."""
        return False

    def needs(self, later: Needs) -> Needs:
        own: dict[FieldPath, str] = {(name,): "--cursor or --key" for name in self.columns}
        return Needs(later.plus(own).names, later.everything or self.whole_rows)
