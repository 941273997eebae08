"""Which partition each row belongs in."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import field, replace
from datetime import tzinfo
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.dataset.hive import NULL_MARKER, PARTS, Key, escape, number_name
from etl.errors import DataError, UsageError, unknown_name
from etl.values import render
from etl.values.arrays import by_distinct, decoded, join, made_of
from etl.values.clock import wall_clock
from etl.values.columns import Column
from etl.values.frozen import frozen
from etl.values.names import type_name
from etl.values.scalars import ConversionError, plain
from etl.values.shape import of_type
from etl.values.to_arrow import by_kind

KEY = "\0partition"  # the column that carries each row's path to the writer, as a dictionary array
_HARMLESS = b"0123456789-."
_MAX_NAME_BYTES = 255


@frozen
class Partitioner:
    """Gives each row a path such as `country=NO/ts_day=2026-01-31`. It depends on that row alone."""

    keys: tuple[Key, ...]
    zone: tzinfo
    only: Mapping[str, frozenset[str]] = field(default_factory=dict)  # escaped values, by key name
    keeps_columns: bool = False  # in the files, as well as in their paths
    texts: frozenset[str] = frozenset()  # the keys that are text in the dataset, where 3.0 is not 3
    spellings: Mapping[str, str] = field(
        default_factory=dict
    )  # its folders, where we would spell them otherwise
    derived: frozenset[str] = frozenset()  # time keys whose values come as columns, which no file keeps

    @property
    def consumed(self) -> list[str]:
        """The columns that stand in the path, and so not in the files."""
        columns = [key.column for key in self.keys if not key.part]
        return [name for name in columns if name in self.derived or not self.keeps_columns]

    def joining(self, schema: pa.Schema, partitions: Set[str]) -> Partitioner:
        """For rows that join a dataset. A number goes to its folder there, however that is spelled."""
        texts = frozenset(each.name for each in schema if of_type(each.type).kind not in ("numbers", "null"))
        typed = replace(self, texts=texts)
        spellings = {typed.by_value(each): each for each in sorted(partitions)}
        return replace(
            typed, spellings={ours: theirs for ours, theirs in spellings.items() if ours not in partitions}
        )

    def by_value(self, partition: str) -> str:
        """A partition's path with its numbers in our spelling, so that equal partitions have equal paths."""
        folders = partition.split("/")
        for at, key in enumerate(self.keys[: len(folders)]):
            if folders[at].startswith(key.prefix):
                folders[at] = key.prefix + self.value_name(key, folders[at].removeprefix(key.prefix))
        return "/".join(folders)

    def value_name(self, key: Key, text: str) -> str:
        """Our spelling of a value in a folder's name."""
        return text if key.part or key.name in self.texts else number_name(text)

    def check(self, schema: pa.Schema, *, needs_column: bool) -> None:
        """Refuse keys that rows of this schema cannot have."""
        for key in self.keys:
            if key.column not in schema.names:
                raise unknown_name("column", key.column, schema.names, place="--partition-by")
            type = schema.field(key.column).type
            timed = pa.types.is_date(type) or pa.types.is_timestamp(type) or type in (pa.string(), pa.null())
            if pa.types.is_nested(type) or (key.part and not timed):
                cure = "Unnest a field with --select, or give the column a type with --type."
                problem = f"{key} cannot be a key: it is {type_name(type)}"
                raise UsageError(problem, place="--partition-by", cure=cure)
            if key.part and key.name in schema.names:
                raise _name_is_taken(key)
        if needs_column and len(self.consumed) == len(schema):
            raise UsageError(
                "every column is a key, which leaves nothing for the files", place="--partition-by"
            )

    def covers(self, partition: str) -> bool:
        """Whether a partition lies within --only."""
        for key, folder in zip(self.keys, partition.split("/"), strict=False):
            allowed = {self.value_name(key, each) for each in self.only.get(key.name, ())}
            if allowed and self.value_name(key, folder.partition("=")[2]) not in allowed:
                return False
        return True

    def require_within_only(self, partitions: pa.DictionaryArray, batch: Batch) -> None:
        """A row outside --only fails the run. It is no bad row to set aside."""
        for partition in partitions.dictionary.to_pylist() if self.only else ():
            if not self.covers(partition):
                row = pc.index(decoded(partitions), partition).as_py()
                cure = "Leave it out with --where, or widen --only."
                raise DataError(
                    f"the row belongs in {partition}, outside --only", place=batch.place(row), cure=cure
                )

    def partitions(self, batch: Batch) -> pa.DictionaryArray:
        """Each row's path. Raises ConversionError if a row has none."""
        paths, *others = (self._folders_of(key, batch) for key in self.keys)
        for folders in others:
            width = pa.scalar(len(folders.dictionary), pa.int64())
            pairs = pc.add(pc.multiply(paths.indices, width), folders.indices).dictionary_encode()
            above = paths.dictionary.take(pc.divide(pairs.dictionary, width))
            below = folders.dictionary.take(pc.remainder(pairs.dictionary, width))
            paths = pa.DictionaryArray.from_arrays(pairs.indices, join(above, "/", below), safe=False)
        if self.spellings:
            paths = render.recoded(
                paths, partial(by_distinct, convert=lambda ours: self.spellings.get(ours, ours))
            )
        return paths

    def _folders_of(self, key: Key, batch: Batch) -> pa.DictionaryArray:
        if key.part and batch.has((key.name,)):
            raise _name_is_taken(key)
        return self.folders(key, batch.column((key.column,), "--partition-by"))

    def folders(self, key: Key, column: Column) -> pa.DictionaryArray:
        """The name of each value's folder."""
        if isinstance(column, list):
            if any(isinstance(each, dict | list) for each in plain(column)):
                raise _nested(key)
            return by_kind(column, partial(self.folders, key)).dictionary_encode()
        if pa.types.is_nested(column.type):
            raise _nested(key)
        coded = self._texts(key, decoded(column))
        texts = (
            coded.dictionary
            if made_of(coded.dictionary, _HARMLESS)
            else by_distinct(coded.dictionary, escape)
        )
        names = join(key.prefix, texts.fill_null(NULL_MARKER))
        if (pc.max(pc.binary_length(names)).as_py() or 0) > _MAX_NAME_BYTES:
            raise ConversionError(f"the value of {key.name!r} is too long for a folder's name")
        return pa.DictionaryArray.from_arrays(coded.indices, names, safe=False)

    def _texts(self, key: Key, column: pa.Array) -> pa.DictionaryArray:
        """Each value as text, with null as an entry of the dictionary."""
        type = column.type
        if key.part:
            return self._time_parts(key, column)
        if pa.types.is_integer(type) or pa.types.is_date(type):
            return render.recoded(column.dictionary_encode("encode"), render.text)
        texts = render.text(column)
        if pa.types.is_floating(type) or pa.types.is_decimal(type):
            texts = by_distinct(texts, number_name)
        return texts.dictionary_encode("encode")

    def _time_parts(self, key: Key, column: pa.Array) -> pa.DictionaryArray:
        assert key.part is not None
        try:
            stamps = wall_clock(column, self.zone)
        except ConversionError as error:
            raise ConversionError(f"column {key.column!r}: {error}, so it has no {key.part}") from None
        starts = (
            pc.floor_temporal(stamps, unit="hour")
            if key.part == "hour"
            else stamps.cast(pa.date32(), safe=False)
        )
        coded = starts.dictionary_encode("encode")
        texts = pc.utf8_slice_codeunits(render.text(coded.dictionary), 0, PARTS[key.part])
        distinct = texts.dictionary_encode("encode")  # Several days have one month.
        return pa.DictionaryArray.from_arrays(
            distinct.indices.take(coded.indices), distinct.dictionary, safe=False
        )


def _nested(key: Key) -> ConversionError:
    return ConversionError(f"column {key.column!r} is nested, and cannot be a key")


def _name_is_taken(key: Key) -> UsageError:
    return UsageError(f"{key} adds the key {key.name!r}, which is a column already", place="--partition-by")
