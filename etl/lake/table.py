"""What every table format can do. Its library reads and writes the log, and we the Parquet files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY
from typing import Any

import pyarrow as pa

from etl.core.store import Conflict, Store
from etl.dataset.hive import Key
from etl.dataset.manifest import FORM, Entry, Snapshot
from etl.errors import Error, UsageError
from etl.lake.statistics import DataFile
from etl.lake.types import TypeRules
from etl.values.frozen import frozen

PARQUET = "parquet"


def form_of(keys: Sequence[Key], timezone: str = "UTC") -> dict[str, Any]:
    """The options that a table's log fixes."""
    fixed = {"format": PARQUET, "compression": "zstd", "partition_by": list(map(str, keys))}
    return dict.fromkeys(FORM) | fixed | {"timezone": timezone}


@frozen
class TableSnapshot(Snapshot):
    """A table's current version. Its files are in the order in which they were added."""

    _: KW_ONLY
    declared: pa.Schema  # the schema with its required fields and its field ids
    state_number: int = 0  # names our state, and is 0 if we have never committed
    unwritable: Sequence[str] = ()  # features that a writer would have to honour
    misplaced: Collection[str] = frozenset()  # the files that were written under other partition keys

    def has_deletions(self) -> bool:
        """Whether what is left of its history shows that some rows were deleted since our last commit."""
        raise NotImplementedError

    @property
    def committed_ms(self) -> int:
        """About when that was, since a state's number is the time in nanoseconds."""
        return self.state_number // 10**6


@frozen
class Commit:
    """A change to the version that was read last. The added files are in place already."""

    schema: pa.Schema
    keys: Sequence[Key]
    timezone: str
    state_number: int
    add: Sequence[DataFile] = ()
    remove: Sequence[Entry] = ()
    same_rows: bool = False  # the added files hold just the rows of the removed ones
    reshapes: bool = False  # the schema or the keys are new, and every older file is removed


class Table(ABC):
    """One table, which need not exist yet."""

    title: str  # in messages
    library_bytes: int  # the memory that its library takes
    data_folder = ""
    keeps_partition_columns = False
    store: Store

    def __init__(self, location: str, catalog: str | None, *, to_write: bool) -> None:
        self.place = location
        self.notices: list[str] = []

    @abstractmethod
    def read(self) -> TableSnapshot | None:
        """The current version. Refuses a table whose rows we would read wrongly."""

    @abstractmethod
    def type_rules(self) -> TypeRules:
        """How columns are stored in files that follow the version that was read last."""

    @abstractmethod
    def check_keys(self, commit: Commit) -> None:
        """Refuse partition keys that the format cannot have."""

    def check_partitions(self, keys: Sequence[Key], values: Sequence[pa.Array]) -> None:  # noqa: B027
        """Refuse values of the keys that the format cannot hold."""

    def check_removals(self, commit: Commit) -> None:  # noqa: B027
        """Refuse to remove files that the version which was read last cannot lose."""

    @abstractmethod
    def commit(self, commit: Commit) -> None:
        """Raises Conflict if there is a later version than the one that was read last."""

    def discard(self, state_number: int) -> None:  # noqa: B027
        """Remove what a commit that can no longer succeed has left in the log's folder."""

    def refusal(self, feature: str, doing: str) -> UsageError:
        return UsageError(
            f"this {self.title} table has {feature}, so etl cannot {doing} it",
            place=self.place,
            cure="Use a program that knows that feature, or have the table rewritten without it.",
        )

    @contextmanager
    def explained(self, kind: type[Error]) -> Iterator[None]:
        """Turn the library's errors into `kind`. They have no common base, as those of its drivers pass."""
        try:
            yield
        except (Error, Conflict):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            reason = str(error).strip().partition("\n")[0][:400] or type(error).__name__
            raise kind(f"the {self.title} library failed: {reason}", place=self.place) from error
