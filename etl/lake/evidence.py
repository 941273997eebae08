"""Whether a table still has the rows that our state speaks of.

Its history can show a deletion, but not that there was none, since it expires. Compaction takes our files
away just as an overwrite does, so where files have gone, the new ones must hold as many rows, and among them
some that we noted.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.store import Blob, Store
from etl.dataset.manifest import Entry
from etl.dataset.naming import PART
from etl.lake.statistics import DataFile, opened
from etl.lake.table import TableSnapshot
from etl.lake.types import field_id
from etl.values import render
from etl.values.frozen import frozen
from etl.values.standard import standard, standard_batch

Witness = Mapping[str, str | None]  # the start of some values of one row, as text
_NEW_WITNESSES = 8  # for each commit
_COLUMNS, _CHARACTERS = 24, 64  # of each
_EARLIER_REMOVALS = 2000
_BATCH_ROWS = 2048


def tag(entry: Entry) -> str:
    """A short stand-in for a file's path."""
    return hashlib.blake2b(entry.path.encode(), digest_size=8).hexdigest()


@frozen
class Evidence:
    """The table as one of our commits left it. Files go by their tags. The field names are keys on disk."""

    rows: Mapping[str, int]  # of each live file
    witnesses: Mapping[str, Witness]  # the first row of some of them
    removed: Sequence[str]  # by that commit, and the latest of those before

    def after(
        self,
        store: Store,
        schema: pa.Schema,
        kept: Sequence[Entry],
        added: Sequence[DataFile],
        removed: Iterable[Entry],
    ) -> Evidence:
        """The evidence for the next commit."""
        rows = {tag(entry): entry.rows for entry in [*kept, *(file.entry for file in added)]}
        witnesses = {name: each for name, each in self.witnesses.items() if name in rows}
        # Files that others have written may now hold rows of ours.
        others = [each for each in kept if each.rows and tag(each) not in self.rows]
        for file in _spread(added) + _spread(
            [DataFile(each, Blob(store, each.path, each.bytes)) for each in others]
        ):
            witnesses[tag(file.entry)] = _first_row(file.source, schema)
        return Evidence(rows, witnesses, [*self.removed[-_EARLIER_REMOVALS:], *map(tag, removed)])

    def holds(self, store: Store, snapshot: TableSnapshot) -> bool:
        live = {tag(entry): entry for entry in snapshot.files}
        if not live.keys().isdisjoint(self.removed):
            return False
        gone = self.rows.keys() - live.keys()
        newer = [entry for name, entry in live.items() if name not in self.rows]
        if sum(entry.rows for entry in newer) < sum(self.rows[name] for name in gone):
            return False
        # A file of ours that is not listed comes from an older version.
        if gone and (any(PART.search(entry.path) for entry in newer) or snapshot.has_deletions()):
            return False
        sought = [self.witnesses[name] for name in gone if self.witnesses.get(name)]
        for entry in newer:
            if sought:
                sought = _not_in(Blob(store, entry.path, entry.bytes), sought, snapshot.declared)
        return not sought


def _spread(files: Sequence[DataFile]) -> list[DataFile]:
    """Some from all over, with the last, which holds new rows where the others are rewritten."""
    return list(files[:: -max(1, -(-len(files) // _NEW_WITNESSES))])


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):  # Writers differ in their units, and in whether they note a zone.
        column = column.cast(pa.timestamp("us"), safe=False)
    return pc.utf8_slice_codeunits(render.text(standard(column)), 0, _CHARACTERS)


def _is_comparable(type: pa.DataType) -> bool:
    """Whether its text is the same after another program has rewritten it, or widened its type."""
    types = pa.types
    return not (
        types.is_nested(type) or type in (pa.float32(), pa.uuid()) or types.is_fixed_size_binary(type)
    )


def _columns(stored: pa.Schema, schema: pa.Schema) -> dict[str, str]:
    """A file's name for each of the table's columns. PyIceberg escapes some, and keeps their ids."""
    by_id = {field_id(each): each.name for each in schema if field_id(each) is not None}
    names = {by_id.get(field_id(each), each.name): each.name for each in stored if _is_comparable(each.type)}
    return {name: own for name, own in names.items() if name in schema.names}


def _first_row(source: Path | Blob, schema: pa.Schema) -> Witness:
    with opened(source) as file:
        names = dict(islice(_columns(file.schema_arrow, schema).items(), _COLUMNS))
        batch = next(file.iter_batches(1, columns=list(names.values()), use_threads=False))
    return {name: _texts(batch[own])[0].as_py() for name, own in names.items()}


def _not_in(blob: Blob, sought: list[Witness], schema: pa.Schema) -> list[Witness]:
    """The witnesses that a file lacks. Columns that it has not, or the table no longer, are passed over."""
    with opened(blob) as file:
        columns = _columns(file.schema_arrow, schema)
        names = [name for name in columns if all(name in each for each in sought)]
        stored_names = [columns[name] for name in names]
        for stored in (
            file.iter_batches(_BATCH_ROWS, columns=stored_names, use_threads=False) if names else ()
        ):
            batch = standard_batch(stored.select(stored_names).rename_columns(names))
            for name in names:
                if batch.num_rows:
                    values = pa.array([each[name] for each in sought], pa.string())
                    batch = batch.filter(pc.is_in(_texts(batch[name]), values))
            rows = set(zip(*(_texts(batch[name]).to_pylist() for name in names), strict=True))
            sought = [each for each in sought if tuple(map(each.get, names)) not in rows]
            if not sought:
                break
    return sought
