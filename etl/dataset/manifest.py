"""What a dataset holds, and `_manifest.json`, which stores that. docs/datasets.md describes the format.

The field names of Entry, Input, CursorState and MergeState are keys on disk.
"""

from __future__ import annotations

import hashlib
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from etl.core.format import Format
from etl.core.store import Blob, Store
from etl.dataset.hive import Key
from etl.errors import DataError, SourceError
from etl.formats import FORMATS
from etl.units import MIB
from etl.values import style
from etl.values.frozen import frozen
from etl.values.names import type_name
from etl.version import __version__

NAME = "_manifest.json"
SUCCESS = "_SUCCESS"
FORMAT_VERSION = 2
_CHECKING_THREADS = 2
CLAIM = "-claim"  # ends the run of a manifest that was committed halfway, to free or reserve file names
# These came after release 0.2, and are stored only where they are set.
_LATER_FORM = (*style.OPTIONS, "done_file")
# The options that fix the form of a dataset's files. Later runs inherit them.
FORM = (
    "format",
    "compression",
    "partition_by",
    "timezone",
    "out_delimiter",
    "out_encoding",
    "newline",
    "header",
    "footer",
    "file_name",
    *_LATER_FORM,
)
_LEAVES_THE_FOLDER = re.compile(r"(?:^|/)\.{0,2}(?:/|\Z)|\0")

# By column: the least value, the greatest, and whether any is null.
Ranges = Mapping[str, tuple[Any, Any, bool]]


class Entry(NamedTuple):
    """A file of a dataset."""

    path: str
    rows: int
    bytes: int
    sha256: str  # empty if the destination keeps none
    folders: str | None = None  # its partition as Hive folders, where the path does not say

    @property
    def partition(self) -> str:
        return self.path.rpartition("/")[0] if self.folders is None else self.folders

    def stored(self) -> dict[str, Any]:
        return {"path": self.path, "rows": self.rows, "bytes": self.bytes, "sha256": self.sha256}


class Input(NamedTuple):
    """A file whose rows the dataset has."""

    name: str
    where: str | None
    bytes: int
    stamp: str
    sha256: str | None  # if an append took it in
    edges: str | None = None  # a digest of the first and last bytes, which release 0.2 kept for `crc32`
    origin: str | None = None  # a digest of its absolute path, which holds when only the dataset moves
    crc32: int | None = None  # if any other run did
    ctime: int | None = None  # of a local file. Unlike the time in `stamp`, no program can set it back.
    head: Sequence[int] | None = None  # a CRC-32 of each of the first rows
    part: str | None = None  # the sheet, or the records of an envelope, that an option chose


class CursorState(NamedTuple):
    """How far the cursor has come. Positions are whole numbers, or microseconds since 1970."""

    column: str
    key: Sequence[str]
    kind: str | None = None  # None until a row has been seen
    value: str | int | None = None  # the position, for people
    position: int | None = None
    floor: int | None = None
    window: Entry | None = None  # a digest of each row written from the floor on
    columns: Sequence[str] = ()  # those that the digests cover, for a table with no key
    behind: int | None = None  # how many rows the table had behind the floor
    passed: int | None = None  # how many rows the cursor has let through in all
    where: str | None = None  # the condition of the last run


class MergeState(NamedTuple):
    """What the last merge left."""

    key: Sequence[str]
    rows: int | None  # how many, each with a key of its own; None once other rows may have joined them
    cursor: str | None  # the cursor's column in the files, if they have it
    deletes: bool  # it followed the source's deletions
    deleted_when: str | None = None  # a condition whose columns have been seen to exist


@frozen
class State:
    """What the next run must know, and so is committed together with the rows."""

    cursor: CursorState | None = None
    inputs: Sequence[Input] = ()
    notations: Mapping[str, str] = field(default_factory=dict)  # by input column: decimal mark or date order
    writer: Any = None  # the JSON value that a Writer last committed
    unfinished: bool = False  # a run has committed part of an input that it could not skip a second time
    merge: MergeState | None = None
    erased: bool = False  # `etl delete` has removed rows, so the files do not show all that was written

    @property
    def files(self) -> list[Entry]:
        """The files that hold more of it."""
        return [self.cursor.window] if self.cursor and self.cursor.window else []

    def stored(self) -> dict[str, Any]:
        """As JSON values."""
        cursor = None if self.cursor is None else self.cursor._asdict()
        if cursor and cursor["window"]:
            cursor["window"] = cursor["window"].stored()
        stored: dict[str, Any] = {
            "cursor": cursor,
            "notations": [{"column": name, "notation": each} for name, each in self.notations.items()],
            "inputs": [each._asdict() for each in self.inputs],
        }
        if cursor:  # These stand apart, since release 0.2 refuses a cursor with other fields.
            stored["cursor_counts"] = {name: cursor.pop(name) for name in ("behind", "passed")}
        if self.writer is not None:
            stored["state"] = self.writer
        if self.unfinished:
            stored["unfinished"] = True
        if self.merge:
            stored["merge"] = self.merge._asdict()
        if self.erased:
            stored["erased"] = True
        return stored

    @classmethod
    def of_stored(cls, stored: Mapping[str, Any]) -> State:
        """Raises KeyError, TypeError or ValueError if it is damaged."""
        cursor = stored["cursor"] and CursorState(**stored["cursor"], **stored.get("cursor_counts", {}))
        if cursor and cursor.window:
            cursor = cursor._replace(window=_entry(cursor.window))
        notations = {str(each["column"]): str(each["notation"]) for each in stored.get("notations", ())}
        inputs = [Input(**each) for each in stored["inputs"]]
        merge = MergeState(**stored["merge"]) if "merge" in stored else None
        writer, unfinished = _unshrunk(stored.get("state")), bool(stored.get("unfinished"))
        return cls(cursor, inputs, notations, writer, unfinished, merge, bool(stored.get("erased")))


@frozen
class Snapshot:
    """What a destination holds at one commit."""

    form: Mapping[str, Any]  # a value for each name of FORM
    schema: pa.Schema
    open_schema: bool  # rows have keys of their own, and the schema lists only the partition columns
    files: Sequence[Entry] = ()
    state: State = State()
    run: str = ""  # differs from commit to commit
    published_at: str = ""
    unordered_files: int = 0  # rewriting has lost the order between the partitions of the first so many
    shared: bool = False  # other programs have written rows to it
    reader: Format | None = None  # for its files, where their format alone would not give its columns

    @property
    def rows(self) -> int:
        return sum(entry.rows for entry in self.files)

    @property
    def cursor(self) -> CursorState | None:
        return self.state.cursor

    @property
    def keys(self) -> tuple[Key, ...]:
        return tuple(map(Key.parse, self.form["partition_by"]))

    def ranges(self, columns: Collection[str]) -> Mapping[str, Ranges]:
        """By path, what is known of these columns in each file without opening it."""
        return {}

    def listed(self) -> list[Entry]:
        """The data files, and those of the state."""
        return [*self.files, *self.state.files]


@frozen
class Manifest(Snapshot):
    """A snapshot as our own datasets store it."""

    abandoned: Sequence[str] = ()  # runs that were overtaken, and whose files may still arrive
    blob: Blob | None = field(default=None, compare=False)  # where it was read from

    @property
    def is_claim(self) -> bool:
        return self.run.endswith(CLAIM)

    def write(self, path: Path) -> None:
        state = self.state.stored()
        inputs = state.pop("inputs")
        form = {
            name: value for name, value in self.form.items() if value is not None or name not in _LATER_FORM
        }
        is_later = state.keys() & {"state", "unfinished", "merge", "erased"} or form.keys() & set(_LATER_FORM)
        head = {
            # Release 0.2 would drop state or options that it does not know, so it must refuse such a dataset.
            "format_version": FORMAT_VERSION if is_later else 1,
            "written_by": f"etl {__version__}",
            "run": self.run,
            "published_at": self.published_at,
            "rows": self.rows,
            **form,
            "schema": [{"name": each.name, "type": type_name(each.type)} for each in self.schema],
            "arrow_schema": b64encode(self.schema.serialize()).decode(),
            "open_schema": self.open_schema,
            **state,
            "abandoned": list(self.abandoned),
            "unordered_files": self.unordered_files,
        }
        path.unlink(missing_ok=True)  # It may be a link to a published one.
        with path.open("w", encoding="ascii") as file:
            file.write("{\n")
            file.writelines(f'"{name}": {json.dumps(value)},\n' for name, value in head.items())
            file.writelines(_array("inputs", inputs, ",\n"))
            file.writelines(_array("files", map(Entry.stored, self.files), "\n}\n"))


def _array(name: str, items: Iterable[Mapping[str, Any]], end: str) -> Iterator[str]:
    yield f'"{name}": ['
    for at, item in enumerate(items):
        yield (",\n  " if at else "\n  ") + json.dumps(item)
    yield "\n]" + end


def is_inside(name: Any) -> bool:
    return isinstance(name, str) and not _LEAVES_THE_FOLDER.search(name)


def _entry(stored: Any) -> Entry:
    entry = stored if isinstance(stored, Entry) else Entry(**stored)
    if not (is_inside(entry.path) and isinstance(entry.rows, int) and isinstance(entry.bytes, int)):
        raise ValueError(f"it lists {entry.path!r}")
    return entry


def _shrunk(value: dict[str, Any]) -> Any:
    """A dict for each of 100,000 files would not fit the memory budget."""
    return Entry(**value) if value.keys() == {"path", "rows", "bytes", "sha256"} else value


def _unshrunk(value: Any) -> Any:
    """A user's own value may look like an entry."""
    if isinstance(value, Entry | dict):
        items = value.stored() if isinstance(value, Entry) else value
        return {name: _unshrunk(each) for name, each in items.items()}
    return list(map(_unshrunk, value)) if isinstance(value, list) else value


def _check_form(stored: Mapping[str, Any]) -> None:
    if stored["format"] not in FORMATS:
        raise ValueError(f"its format is {stored['format']!r}")
    texts = [stored["run"], stored["published_at"], *stored["partition_by"], *stored["abandoned"]]
    texts += [stored[name] for name in FORM if name != "partition_by" and stored[name] is not None]
    if not all(isinstance(each, str) for each in texts):
        raise ValueError("a field that should be text is not")


def find_written_by(store: Store, run: str) -> Blob | None:
    """The manifest's current version if that run wrote it. It reads only the first lines."""
    blob = store.find(NAME)
    if blob is None:
        return None
    with suppress(SourceError), blob.open() as file:  # The error says that it has just been replaced.
        if f'"run": "{run}"'.encode() in file.read(256):
            return blob
    return None


def read(store: Store) -> Manifest | None:
    """The folder's manifest, if it has one."""
    blob = store.find(NAME)
    while blob:
        try:
            return _parse(blob)
        except SourceError:
            if (newer := store.find(NAME)) == blob:  # else a publish came between finding and reading it
                raise
            blob = newer
    return None


def _parse(blob: Blob) -> Manifest:
    try:
        with blob.open() as file:
            stored = json.load(file, object_hook=_shrunk)
        if stored["format_version"] > FORMAT_VERSION:
            raise DataError(
                f"it has format version {stored['format_version']}, and this etl reads {FORMAT_VERSION}",
                place=blob.location,
                cure="Upgrade etl.",
            )
        stored = dict.fromkeys(_LATER_FORM) | stored
        _check_form(stored)
        return Manifest(
            {name: stored[name] for name in FORM},
            pa.ipc.read_schema(pa.py_buffer(b64decode(stored["arrow_schema"]))),
            stored["open_schema"],
            list(map(_entry, stored["files"])),
            State.of_stored(stored),
            stored["run"],
            stored["published_at"],
            stored["unordered_files"],
            abandoned=stored["abandoned"],
            blob=blob,
        )
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(
            f"the manifest is damaged, or not one of ours ({type(error).__name__}: {error})",
            place=blob.location,
            cure="Restore it from a backup, or remove the folder and export it again.",
        ) from None


def damage(store: Store, entry: Entry) -> str | None:
    """How a file differs from its entry, if it does."""
    blob = store.find(entry.path)
    if blob is None:
        return "is missing"
    if blob.size != entry.bytes:
        return f"has {blob.size:,} bytes, and the manifest says {entry.bytes:,}"
    if not entry.sha256:
        return None
    checksum = hashlib.sha256()
    with blob.open() as file:
        while data := file.read(MIB):
            checksum.update(data)
    return None if checksum.hexdigest() == entry.sha256 else "has changed: its checksum is not the manifest's"


def require_whole(store: Store, entries: Iterable[Entry], cure: str = "") -> list[Entry]:
    """Call this before rewriting files, or the new ones would vouch for the damage. It gives them back."""

    def check(entry: Entry) -> Entry:
        if problem := damage(store, entry):
            raise DataError(f"it {problem}", place=store.location(entry.path), cure=cure)
        return entry

    with ThreadPoolExecutor(_CHECKING_THREADS, "etl-check") as pool:
        return list(pool.map(check, entries))
