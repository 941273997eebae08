"""Delta Lake tables, through deltalake.

The number of our state is an application's transaction version, which checkpoints carry along.
"""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY
from datetime import date, datetime, timedelta
from typing import Any, Literal
from urllib.parse import quote, unquote

import pyarrow as pa

from etl import storage
from etl.core.store import Blob, Conflict
from etl.dataset.hive import NULL_MARKER, Key
from etl.dataset.manifest import Entry, Ranges, is_inside
from etl.errors import DataError, OutputError, SourceError, UsageError, missing_extra
from etl.lake import partitions
from etl.lake.reading import TableParquet
from etl.lake.statistics import Footers, Statistics, bounds_in, has_bounds, opened, range_of
from etl.lake.table import Commit, Table, TableSnapshot, form_of
from etl.lake.types import TypeRules
from etl.storage import disk
from etl.units import MIB
from etl.values import exact_json, render
from etl.values.arrays import leaves
from etl.values.frozen import frozen
from etl.values.standard import standard, standard_schema

try:
    import deltalake
    from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
    from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions
except ImportError:
    raise missing_extra("delta", "reading or writing a Delta table") from None

_APPLICATION = "etl"
# Delta has no derived keys, so a time key is a column. Its metadata says what it is derived from.
_KEY, _ZONE = "etl.key", "etl.timezone"
_NAIVE_TIMES = "timestampNtz"
# Features that ask nothing more of us, as long as none of the uses below is found.
_KNOWN_FEATURES = {
    *(_NAIVE_TIMES, "appendOnly", "changeDataFeed", "checkConstraints", "columnMapping", "deletionVectors"),
    *("generatedColumns", "identityColumns", "invariants", "variantType", "vacuumProtocolCheck"),
    "domainMetadata",
}
_ONLY_FOR_READING = {"v2Checkpoint", "typeWidening"}
_IN_COLUMNS = {
    "delta.invariants": "column invariants",
    "delta.generationExpression": "generated columns",
    "delta.identity.start": "identity columns",
    "__CHAR_VARCHAR_TYPE_STRING": "length constraints (char or varchar columns)",
}
# A commit's counts, as deltalake and Spark name them.
_DELETED_ROWS = ("num_deleted_rows", "num_target_rows_deleted", "numDeletedRows", "numTargetRowsDeleted")
_UNESCAPED = "!$&'()+,/:;=@"  # in the paths that the library writes
_DOUBLE_DIGITS = 15  # Some writers pass a decimal's bounds through a double.
_CUT_TEXT = 32  # Some cut text's bounds at this many characters.
_MILLISECOND = timedelta(milliseconds=1)


@frozen
class _Snapshot(TableSnapshot):
    _: KW_ONLY
    actions: pa.Table
    table: deltalake.DeltaTable

    def has_deletions(self) -> bool:
        later = (each for each in self.table.history() if each.get("timestamp", 0) > self.committed_ms)
        metrics = (each.get("operationMetrics") or {} for each in later)
        return any(int(each.get(name) or 0) for each in metrics for name in _DELETED_ROWS)

    def ranges(self, columns: Collection[str]) -> Mapping[str, Ranges]:
        paths = list(map(unquote, self.actions["path"].to_pylist()))
        rows = {entry.path: entry.rows for entry in self.files}
        found: dict[str, dict[str, Any]] = {path: {} for path in paths}
        for column in self.schema:
            if column.name in columns and has_bounds(column.type):
                parts = (self._statistic(part, column.name) for part in ("null_count", "min", "max"))
                for path, *known in zip(paths, *parts, strict=True):
                    if known_range := range_of(rows[path], _trusted(Statistics(*known), column.type)):
                        found[path][column.name] = known_range
        return found

    def _statistic(self, part: str, column: str) -> list[Any]:
        with suppress(KeyError, AttributeError, ValueError, OverflowError):
            columns = self.actions[part].combine_chunks()
            return bounds_in(columns.flatten()[columns.type.names.index(column)])
        return [None] * len(self.actions)


def _trusted(known: Statistics, type: pa.DataType) -> Statistics:
    if known.high is None:
        return known
    if pa.types.is_timestamp(type):  # Bounds are cut to milliseconds.
        with suppress(OverflowError):
            return Statistics(known.nulls, known.low and known.low - _MILLISECOND, known.high + _MILLISECOND)
    elif pa.types.is_decimal(type):
        if type.precision <= _DOUBLE_DIGITS:
            return known
    elif not isinstance(known.high, str) or len(known.high.encode()) < _CUT_TEXT:
        return known
    return Statistics(known.nulls, None, None)


class DeltaTable(Table):
    title = "Delta"
    library_bytes = 44 * MIB

    def __init__(self, location: str, catalog: str | None, *, to_write: bool) -> None:
        super().__init__(location, catalog, to_write=to_write)
        self.store = storage.locate(location)
        self._table: deltalake.DeltaTable | None = None
        self._fields: dict[str, Any] = {}  # as the log spells them
        self._types: dict[str, pa.DataType] = {}
        self._newest_file = 0
        self._respelled: set[str] = set()  # files that the log spells otherwise than the library would
        path = self.store.local_path()
        self._uri = path.resolve().as_uri() if path else quote(self.store.location(), ":/")
        if not path and self.store.settings() is None:
            raise UsageError("a Delta table must lie on a disk or in S3", place=location)

    def type_rules(self) -> TypeRules:
        return TypeRules(self.title, {pa.time64("us"): pa.string(), pa.uuid(): pa.string()})

    def _has_log(self) -> bool:
        return any(
            blob.name.endswith((".json", ".parquet")) for blob in self.store.within("_delta_log").walk(1)
        )

    def read(self) -> TableSnapshot | None:
        self._table = None
        if not self._has_log():
            return None
        with self.explained(SourceError), suppress(TableNotFoundError):
            self._table = deltalake.DeltaTable(self._uri, storage_options=self.store.settings())
            return self._snapshot(self._table)
        return None

    def _snapshot(self, table: deltalake.DeltaTable) -> TableSnapshot:
        metadata = table.metadata()
        self._refuse_unreadable(table)
        self._fields = {each["name"]: each for each in json.loads(table.schema().to_json())["fields"]}
        declared = pa.schema(table.schema().to_arrow())
        self._types = {each.name: each.type for each in standard_schema(declared)}
        keys, zone = [], "UTC"
        for name in metadata.partition_columns:
            noted = self._fields[name]["metadata"]
            keys.append(Key.parse(noted[_KEY]) if _KEY in noted else Key(name))
            zone = noted.get(_ZONE, zone)
            if pa.types.is_binary(self._types[name]):
                raise self.refusal(f"a binary partition column, {name!r}", "read")
        derived = [key.name for key in keys if key.part]
        declared = pa.schema([each for each in declared if each.name not in derived])
        # `pa.table` would import pandas, to see whether this is a frame.
        actions = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()
        if "deletion_vector" in actions.schema.names and actions["deletion_vector"].null_count < len(actions):
            raise self.refusal("deletion vectors", "read")
        changed = next(iter(table.history(1)), {}).get("timestamp", 0)
        return _Snapshot(
            form_of(keys, zone),
            standard_schema(declared),
            False,
            self._entries(actions, keys),
            run=f"{metadata.id}-{table.version()}",
            published_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(changed / 1000)),
            reader=TableParquet(declared),
            declared=declared,
            state_number=table.transaction_version(_APPLICATION) or 0,
            unwritable=list(self._unwritable(table)),
            actions=actions,
            table=table,
        )

    def _refuse_unreadable(self, table: deltalake.DeltaTable) -> None:
        if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
            raise self.refusal("column mapping", "read")
        for feature in set(table.protocol().reader_features or ()) - _KNOWN_FEATURES - _ONLY_FOR_READING:
            raise self.refusal(f"the feature {feature}", "read")
        if '"type":"variant"' in table.schema().to_json():
            raise self.refusal("a variant column", "read")

    def _unwritable(self, table: deltalake.DeltaTable) -> Iterator[str]:
        settings, schema = table.metadata().configuration, table.schema().to_json()
        if settings.get("delta.enableDeletionVectors", "").lower() == "true":
            yield "deletion vectors"
        for name in settings:
            if name.startswith("delta.constraints."):
                yield f"the check constraint {name.removeprefix('delta.constraints.')!r}"
        if "delta.setTransactionRetentionDuration" in settings:
            yield "delta.setTransactionRetentionDuration, under which it would forget what was exported"
        yield from (feature for name, feature in _IN_COLUMNS.items() if f'"{name}":' in schema)
        for feature in sorted(set(table.protocol().writer_features or ()) - _KNOWN_FEATURES):
            yield f"the feature {feature}"

    def _entries(self, actions: pa.Table, keys: Sequence[Key]) -> list[Entry]:
        self._newest_file, self._respelled = 0, set()
        if not len(actions):
            return []
        values = actions["partition"].combine_chunks() if keys else None
        folders = [partitions.folders(key, standard(values.field(key.name))) for key in keys if values]
        columns = (
            actions[name].to_pylist() for name in ("modification_time", "path", "num_records", "size_bytes")
        )
        dated = []
        for modified, escaped, rows, size, *names in zip(*columns, *folders, strict=True):
            path = unquote(escaped)
            if not is_inside(path) or escaped.startswith("file:"):
                raise self.refusal("files outside its own folder", "read")
            if quote(path, _UNESCAPED) != escaped:
                self._respelled.add(path)
            if rows is None:
                with opened(Blob(self.store, path, size)) as file:
                    rows = file.metadata.num_rows
            dated.append((modified, path.rpartition("/")[2], Entry(path, rows, size, "", "/".join(names))))
        dated.sort()
        self._newest_file = dated[-1][0]
        return [entry for _, _, entry in dated]

    def check_keys(self, commit: Commit) -> None:
        for key in commit.keys:
            if not key.part and pa.types.is_binary(commit.schema.field(key.column).type):
                problem = f"{key} cannot be a key: Delta's readers disagree on binary partition values"
                raise UsageError(problem, place="--partition-by", cure="Make it text with --type.")

    def check_partitions(self, keys: Sequence[Key], values: Sequence[pa.Array]) -> None:
        for key, own in zip(keys, values, strict=True):
            for value in {"", NULL_MARKER}.intersection(own.to_pylist() if own.type == pa.string() else ()):
                raise DataError(
                    f"column {key.name!r} has the value {value!r}, which Delta reads as null in a partition",
                    place=self.place,
                    cure="Partition by another column, or make that value null or another text.",
                )

    def check_removals(self, commit: Commit) -> None:
        settings = self._table.metadata().configuration if self._table else {}
        if settings.get("delta.appendOnly", "").lower() == "true" and commit.remove and not commit.same_rows:
            raise self.refusal("delta.appendOnly", "remove rows from")
        # Readers match a removal to its file letter for letter, so the file's rows would stay.
        for path in self._respelled.intersection(entry.path for entry in commit.remove):
            raise self.refusal(f"a file whose path deltalake would escape differently, {path!r}", "remove")

    def commit(self, commit: Commit) -> None:
        with self.explained(OutputError):
            try:
                self._commit(commit)
            except DeltaError as error:
                if isinstance(error, CommitFailedError) or (self._table is None and self._has_log()):
                    raise Conflict from None
                raise
        version = self._table.version() + 1 if self._table else 0
        if path := self.store.local_path(f"_delta_log/{version:020}.json"):
            disk.sync([path, path.parent, path.parent.parent])  # The library syncs nothing.

    def _commit(self, commit: Commit) -> None:
        now = max(time.time_ns() // 10**6, self._newest_file + 1)  # Files are ordered by it.
        added = list(_additions(commit, now))
        schema, names = self._schema(commit), [key.name for key in commit.keys]
        # The library would retry by itself, without asking whether a racing run has the same rows.
        properties = deltalake.CommitProperties(
            max_commit_retries=0, app_transactions=[deltalake.Transaction(_APPLICATION, commit.state_number)]
        )
        table = self._table
        if table and not commit.reshapes:
            actions: list[AddAction | RemoveAction] = [*_removals(commit, now), *added]
            table.create_write_transaction(actions, "append", schema, names, commit_properties=properties)
            return
        if table:
            self._allow_naive_times(table, commit.schema)
        if table and names == table.metadata().partition_columns:
            table.create_write_transaction([*added], "overwrite", schema, names, commit_properties=properties)
            return
        # Only "create or replace" changes the partition columns. It starts from whatever version it finds.
        old, settings = table and table.metadata(), self.store.settings()
        if table and deltalake.DeltaTable(self._uri, storage_options=settings).version() != table.version():
            raise Conflict
        kept = (old.name, old.description, old.configuration) if old else (None, None, None)
        mode: Literal["overwrite", "error"] = "overwrite" if old else "error"
        create_table_with_add_actions(
            self._uri, schema, added, mode, names, *kept, settings, commit_properties=properties
        )

    def _allow_naive_times(self, table: deltalake.DeltaTable, schema: pa.Schema) -> None:
        """The library would commit such a column without its feature, and no reader could open the table."""
        needed = any(type == pa.timestamp("us") for column in schema for type in leaves(column.type))
        if needed and _NAIVE_TIMES not in (table.protocol().reader_features or ()):
            table.alter.add_feature(
                deltalake.TableFeatures.TimestampWithoutTimezone,
                allow_protocol_versions_increase=True,
                commit_properties=deltalake.CommitProperties(max_commit_retries=0),
            )

    def _schema(self, commit: Commit) -> deltalake.Schema:
        """A column keeps its comment, and stays required if it was."""
        derived = [
            pa.field(key.name, key.part_type, metadata={_KEY: str(key), _ZONE: commit.timezone})
            for key in commit.keys
            if key.part
        ]
        schema = pa.schema([*standard_schema(commit.schema), *derived])
        spelled = json.loads(deltalake.Schema.from_arrow(schema).to_json())
        for column, field in zip(commit.schema, spelled["fields"], strict=False):
            old = self._fields.get(column.name)
            if old and _KEY not in old["metadata"]:
                field |= old if self._types[column.name] == column.type else old | {"type": field["type"]}
        return deltalake.Schema.from_json(json.dumps(spelled))


def _partition_values(entries: Sequence[Entry], commit: Commit) -> list[dict[str, str | None]]:
    spelled: list[dict[str, str | None]] = [{} for _ in entries]
    arrays = partitions.values_in([entry.partition for entry in entries], commit.keys, commit.schema)
    for key, values in zip(commit.keys, arrays, strict=True):
        is_time = pa.types.is_timestamp(values.type)
        texts = values.cast(pa.timestamp("us")).cast(pa.string()) if is_time else render.text(values)
        for own, text in zip(spelled, texts.to_pylist(), strict=True):
            # Without its Z, Spark would read an instant in the session's zone.
            own[key.name] = text.replace(" ", "T") + "Z" if text and is_time and values.type.tz else text
    return spelled


def _removals(commit: Commit, now: int) -> Iterator[RemoveAction]:
    for entry, values in zip(commit.remove, _partition_values(commit.remove, commit), strict=True):
        yield RemoveAction(entry.path, not commit.same_rows, now, entry.bytes, values)


def _additions(commit: Commit, now: int) -> Iterator[AddAction]:
    footers = Footers()
    for file, values in zip(
        commit.add, _partition_values([each.entry for each in commit.add], commit), strict=True
    ):
        columns = footers.statistics(file)
        bounded = {name: each for name, each in columns.items() if each.low is not None}
        statistics = {
            "numRecords": file.entry.rows,
            "minValues": {name: _bound(each.low) for name, each in bounded.items()},
            "maxValues": {name: _bound(each.high, upper=True) for name, each in bounded.items()},
            "nullCount": {name: each.nulls for name, each in columns.items()},
        }
        text = exact_json.dumps(statistics).decode()
        yield AddAction(file.entry.path, file.entry.bytes, values, now, not commit.same_rows, text)


def _bound(value: Any, *, upper: bool = False) -> Any:
    """The log has milliseconds."""
    if isinstance(value, datetime):
        with suppress(OverflowError):
            value += timedelta(microseconds=999 if upper else 0)
        text = value.replace(tzinfo=None).isoformat(timespec="milliseconds")
        return text + "Z" if value.tzinfo else text
    return value.isoformat() if isinstance(value, date) else value
