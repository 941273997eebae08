"""Steps that concern only which columns the rows have."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.step import Step
from etl.values.copies import LINE
from etl.values.frozen import frozen
from etl.values.paths import FieldPath

_SUGGESTIONS = 200


@frozen
class NoteNames(Step):
    """Notes which names occur in rows that have no schema, so that a mistyped one can be refused."""

    paths: Collection[FieldPath]
    takes_columns = True

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        counts = log.counts
        missing = [path for path in self.paths if ".".join(path) not in counts.found]
        counts.found.update(".".join(path) for path in missing if batch.has(path))
        if missing and len(counts.names) < _SUGGESTIONS:
            names = (name for row in batch[:20].rows() for name in _names(row) if name != LINE)
            counts.names.update(dict.fromkeys(islice(names, 5 * _SUGGESTIONS)))
        return [batch]


def _names(row: dict[Any, Any], prefix: str = "") -> Iterator[str]:
    for name, value in row.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _names(value, f"{prefix}{name}.")


@frozen
class Drop(Step):
    """Leaves out columns that were read for an earlier step alone."""

    names: Collection[str]

    def schema(self, given: pa.Schema) -> pa.Schema:
        return pa.schema([each for each in given if each.name not in self.names])

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        return [batch.without(self.names)]
