"""Iceberg tables, through PyIceberg."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from etl import storage
from etl.core.store import Conflict
from etl.dataset.hive import Key
from etl.dataset.manifest import Entry, Ranges, is_inside
from etl.errors import OutputError, SourceError, UsageError, missing_extra
from etl.lake import partitions, records
from etl.lake.reading import TableParquet
from etl.lake.statistics import Statistics, bounds_in, has_bounds, range_of
from etl.lake.table import Commit, Table, TableSnapshot, form_of
from etl.lake.types import TypeRules, field_id
from etl.units import MIB
from etl.values.frozen import frozen
from etl.values.names import type_name
from etl.values.standard import standard_schema

try:
    from pyiceberg import table as tables
    from pyiceberg.conversions import from_bytes
    from pyiceberg.exceptions import CommitFailedException, TableAlreadyExistsError
    from pyiceberg.manifest import DataFileContent, FileFormat, ManifestFile
    from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
    from pyiceberg.schema import Schema
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table.metadata import TableMetadata, new_table_metadata
    from pyiceberg.table.snapshots import ancestors_of
    from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
    from pyiceberg.types import PrimitiveType

    from etl.lake.iceberg_catalog import BESIDE, Listing, metadata_files, newest_metadata
    from etl.lake.iceberg_commit import STATE, Draft
    from etl.lake.iceberg_io import StoreIO, plain_location
    from etl.lake.iceberg_schema import arrow_field, key_of, key_values
except ImportError:
    raise missing_extra("iceberg", "reading or writing an Iceberg table") from None

_NEWEST_WRITTEN = 2  # of the format's versions
_RECENT_VERSIONS = 8  # A commit that failed is looked for among so many.


class _Listed(NamedTuple):
    """A live file, without its statistics, which would not fit the budget for every file."""

    sequence: int
    location: str
    rows: int
    size: int
    manifest: ManifestFile
    partition: tuple[Any, ...]


@frozen
class _Snapshot(TableSnapshot):
    _: KW_ONLY
    live: Mapping[str, _Listed]  # by path
    logged: Schema
    metadata: TableMetadata

    def has_deletions(self) -> bool:
        """PyIceberg rewrites rows by deleting them first, so that does not count if all or as many follow."""
        added_next = 0
        for each in ancestors_of(self.metadata.current_snapshot(), self.metadata):
            counts = each.summary.additional_properties if each.summary else {}
            added, deleted, left = (
                int(counts.get(f"{name}-records", 0)) for name in ("added", "deleted", "total")
            )
            is_ours = f"/{self.state_number}-" in each.manifest_list
            if is_ours or each.timestamp_ms < self.committed_ms:
                break
            if deleted > added and left and deleted - added != added_next:
                return True
            added_next = added
        return False

    def ranges(self, columns: Collection[str]) -> Mapping[str, Ranges]:
        wanted = [each for each in self.declared if each.name in columns and has_bounds(each.type)]
        paths = {each.location: path for path, each in self.live.items()}
        found: dict[str, dict[str, Any]] = {}
        for manifest in {each.manifest for each in self.live.values()} if wanted else ():
            for file in (entry.data_file for entry in manifest.fetch_manifest_entry(StoreIO())):
                known = {
                    each.name: range_of(file.record_count, self._statistics(file, each)) for each in wanted
                }
                found[paths[file.file_path]] = {name: each for name, each in known.items() if each}
        return found

    def _statistics(self, file: Any, column: pa.Field) -> Statistics:
        number = field_id(column) or 0
        nulls, type = (file.null_value_counts or {}).get(number), self.logged.find_type(number)
        with suppress(Exception):  # The bounds are absent, or those of the column's earlier type.
            assert isinstance(type, PrimitiveType)
            bounds = [from_bytes(type, each[number]) for each in (file.lower_bounds, file.upper_bounds)]
            return Statistics(nulls, *bounds_in(key_values(Key(column.name), column.type, bounds)))
        return Statistics(nulls, None, None)


class IcebergTable(Table):
    title = "Iceberg"
    library_bytes = 60 * MIB
    data_folder = "data/"
    keeps_partition_columns = True

    def __init__(self, location: str, catalog: str | None, *, to_write: bool) -> None:
        super().__init__(location, catalog, to_write=to_write)
        self._to_write, self._is_beside = to_write, catalog is None
        self._listing: Listing | None = None
        self._table: tables.Table | None = None
        self._snapshot: _Snapshot | None = None
        if catalog is not None:
            with self.explained(SourceError):
                self._listing = Listing.configured(catalog, location)
                location = self._location_in(self._listing)
        elif to_write and storage.is_remote(location):
            cure = "Name one with --catalog. Only a table on a disk can have its SQLite catalog beside it."
            raise UsageError("an Iceberg table needs a catalog", place=location, cure=cure)
        self.store = storage.locate(_resolved(location))

    def _location_in(self, listing: Listing) -> str:
        table, is_folder = listing.load(), "/" in self.place
        if table is None:
            return self.place if is_folder or not self._to_write else listing.usual_location()
        location = plain_location(table.metadata.location)
        if is_folder and _resolved(location) != _resolved(self.place):
            problem = f"the catalog has the table {'.'.join(listing.name)} in another place, {location}"
            raise UsageError(problem, place=self.place, cure="Give the table's name, or that place.")
        return location

    def type_rules(self) -> TypeRules:
        last_id = self._table.metadata.last_column_id if self._table else 0
        known = self._snapshot.declared if self._snapshot else None
        return TypeRules(self.title, {pa.int8(): pa.int32(), pa.int16(): pa.int32()}, True, last_id, known)

    def read(self) -> TableSnapshot | None:
        with self.explained(SourceError):
            self._table = table = self._load()
            try:
                self._snapshot = self._snapshot_of(table.metadata, table.metadata_location) if table else None
            except NotImplementedError as feature:
                raise self.refusal(str(feature), "read") from None
        return self._snapshot

    def _load(self) -> tables.Table | None:
        folder, versions = self.store.local_path(), metadata_files(self.store)
        if self._is_beside and folder:
            if not versions:  # The catalog may still list a table whose folder has been removed.
                return None
            if self._listing is None and folder.with_name(BESIDE).exists():
                self._listing = Listing.beside(folder)
        if table := self._listing and self._listing.load():
            return table
        if not versions or (versions[-1][0] == 0 and records.is_being_made(self.store)):
            return None
        if self._to_write or not self._is_beside:
            problem = "this Iceberg table belongs to another catalog, which would not see a commit"
            raise UsageError(problem, place=self.place, cure="Name that catalog with --catalog.")
        newest = self.store.location(newest_metadata(self.store) or "")
        self.notices = [f"read the table as of {newest}; to ask its catalog instead, give --catalog"]
        return tables.StaticTable((), _metadata_in(newest), newest, StoreIO(), None)  # type: ignore[arg-type]

    def _snapshot_of(self, metadata: TableMetadata, version: str) -> _Snapshot:
        root = plain_location(metadata.location).rstrip("/")
        if _resolved(root) != self.store.location().rstrip("/"):
            cure = (
                "A copied or moved table still names its old files. Put it back, or have its paths rewritten."
            )
            raise SourceError(
                f"the table's metadata says that it lies in {root}", place=self.place, cure=cure
            )
        schema, spec = metadata.schema(), metadata.spec()
        declared = pa.schema(map(arrow_field, schema.fields))
        keys = [key_of(each, schema) for each in spec.fields]
        unwritable = [
            f"the partition field {each}" for each, key in zip(spec.fields, keys, strict=True) if not key
        ]
        if metadata.format_version > _NEWEST_WRITTEN:
            unwritable.append(f"format version {metadata.format_version}")
        listed = dict(sorted(_live_files(metadata, root), key=lambda pair: pair[1].sequence))
        folders, constants = _partitions(listed, metadata, declared)
        older_names = {each.field_id: each.names for each in _mapped(metadata.name_mapping() or ())}
        return _Snapshot(
            form_of([key for key in keys if key]),
            standard_schema(declared),
            False,
            [Entry(path, each.rows, each.size, "", folders[path]) for path, each in listed.items()],
            run=version.rpartition("/")[2],
            published_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(metadata.last_updated_ms / 1000)),
            reader=TableParquet(declared, older_names, constants),
            declared=declared,
            state_number=int(metadata.properties.get(STATE, 0)),
            unwritable=unwritable,
            misplaced={
                path for path, each in listed.items() if each.manifest.partition_spec_id != spec.spec_id
            },
            live=listed,
            logged=schema,
            metadata=metadata,
        )

    def check_keys(self, commit: Commit) -> None:
        for key in commit.keys:
            type = commit.schema.field(key.column).type
            if type == pa.float64() and not key.part:
                problem = f"{key} cannot be a key of an Iceberg table: PyIceberg would read it back rounded"
                raise UsageError(problem, place="--partition-by", cure="Make it a decimal with --type.")
            if not key.part:
                continue
            if not (pa.types.is_timestamp(type) or (pa.types.is_date(type) and key.part != "hour")):
                problem = f"{key} cannot be a key of an Iceberg table: the column is {type_name(type)}"
                raise UsageError(problem, place="--partition-by", cure="Make it a timestamp with --type.")
            if getattr(type, "tz", None) and commit.timezone != "UTC":
                cure = "Leave it out, or partition by a column that holds the local day."
                raise UsageError("Iceberg's time keys are always in UTC", place="--timezone", cure=cure)

    def commit(self, commit: Commit) -> None:
        with self.explained(OutputError):
            listing, table = self._listing or Listing.beside(Path(self.store.location())), self._table
            self._listing = listing
            draft = Draft(table.metadata if table else self._empty(), commit, is_new=table is None)
            if table is None:
                self._make_room(listing)
                table = tables.StagedTable(listing.name, self._empty(), "", StoreIO(), listing.catalog)
            listed = self._snapshot.live if self._snapshot else {}
            removed = [listed[entry.path] for entry in commit.remove]
            updates = draft.updates(
                self._snapshot.files if self._snapshot else (),
                {each.location for each in removed},
                {each.manifest.manifest_path for each in removed},
            )
            try:
                listing.catalog.commit_table(table, draft.requirements(), updates)
            except (CommitFailedException, TableAlreadyExistsError):
                raise Conflict from None

    def _empty(self) -> TableMetadata:
        location = self.store.location().rstrip("/")
        # A URL would end at either sign.
        uri = f"file://{location}" if self.store.local_path() and not {"?", "#"} & set(location) else location
        return new_table_metadata(Schema(), UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER, uri, {})

    def _make_room(self, listing: Listing) -> None:
        listing.make_namespace()
        if self._is_beside and not metadata_files(self.store):
            listing.forget()

    def discard(self, state_number: int) -> None:
        names = [f"metadata/{blob.name}" for blob in self.store.within("metadata").walk(1)]
        lost = [name for name in names if name.startswith(f"metadata/{state_number}-")]
        for _, name in metadata_files(self.store)[-_RECENT_VERSIONS:]:
            with suppress(Exception):  # Another program may be writing it, or have removed it.
                if _metadata_in(self.store.location(name)).properties.get(STATE) == str(state_number):
                    lost.append(name)
        self.store.delete(lost)


def _resolved(location: str) -> str:
    return plain_location(location).rstrip("/") if "://" in location else os.path.realpath(location)


def _metadata_in(location: str) -> TableMetadata:
    return FromInputFile.table_metadata(StoreIO().new_input(location))


def _mapped(fields: Any) -> Iterator[Any]:
    for each in fields:
        yield each
        yield from _mapped(each.fields or ())


def _live_files(metadata: TableMetadata, root: str) -> Iterator[tuple[str, _Listed]]:
    snapshot, io = metadata.current_snapshot(), StoreIO()
    for manifest in reversed(snapshot.manifests(io)) if snapshot else ():
        for entry in manifest.fetch_manifest_entry(io):
            file = entry.data_file
            if file.content != DataFileContent.DATA:
                raise NotImplementedError("delete files")
            if file.file_format != FileFormat.PARQUET:
                raise NotImplementedError(f"{file.file_format.value} files")
            path = plain_location(file.file_path).removeprefix(root + "/")
            if not is_inside(path):
                raise NotImplementedError("files outside its own folder")
            values = tuple(file.partition[at] for at in range(len(file.partition)))
            sequence = entry.sequence_number or 0
            yield (
                path,
                _Listed(
                    sequence, file.file_path, file.record_count, file.file_size_in_bytes, manifest, values
                ),
            )


def _partitions(
    listed: Mapping[str, _Listed], metadata: TableMetadata, schema: pa.Schema
) -> tuple[dict[str, str], dict[str, dict[str, pa.Array]]]:
    """Each file's folders. A file of an earlier spec has none, and may owe columns to its partition."""
    names: dict[str, list[str]] = {path: [] for path in listed}
    constants: dict[str, dict[str, pa.Array]] = {}
    for spec in metadata.partition_specs:
        paths = [path for path, each in listed.items() if each.manifest.partition_spec_id == spec.spec_id]
        for at, field in enumerate(spec.fields if paths else ()):
            if (key := key_of(field, metadata.schema())) is None:
                continue
            logged = [listed[path].partition[at] for path in paths]
            values = key_values(key, partitions.key_type(key, schema), logged)
            for row, (path, folder) in enumerate(zip(paths, partitions.folders(key, values), strict=True)):
                if spec.spec_id == metadata.default_spec_id:
                    names[path].append(folder)
                elif not key.part:
                    constants.setdefault(path, {})[key.name] = values[row : row + 1]
    return {path: "/".join(each) for path, each in names.items()}, constants
