"""Which files a path, a folder or a glob stands for."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from etl import lake, storage
from etl.core.store import Blob, Store
from etl.dataset import manifest as manifests
from etl.dataset.hive import parse_folders
from etl.dataset.manifest import Snapshot
from etl.dataset.naming import is_litter
from etl.errors import SourceError, UsageError
from etl.formats import by_name
from etl.sources.table_folders import refuse_tables

_MAGIC = re.compile(r"[*?\[]")
_SFTP = re.compile(r"sftp://([^/]*@)?([^/]*?)(?::22)?/+(.*)", re.DOTALL)
_UNDERSCORED_KEY = re.compile(r"(?<![^/])_+(?=[^/]*=[^/]*/)")  # `_year=2026/` holds data
_NOT_DATA = re.compile(
    r"(?:^|/)_(?:SUCCESS|(?:common_)?metadata|manifest\.json|temporary/.*|(?:intent|cursor|rejects|\d+)-\d{14}.*)\Z"
    r"|(?:^|/)~\$[^/]*\.xlsx\Z"  # Excel's mark that a workbook is open
    r"|_\$folder\$\Z"  # Hadoop's mark for a folder in a bucket
    r"|\.rejects-\d{14}\w{8}\.jsonl\Z"
)


class Listing(NamedTuple):
    store: Store
    blobs: list[Blob]
    is_folder: bool  # its files were not named or matched, so some may not be data
    manifest: Snapshot | None = None
    table_format: str | None = None  # if the folder is a table whose log says which files count


def list_files(location: str, filesystem: Any, outputs: Sequence[str]) -> Listing:
    """`outputs` are the places that this run writes to, which it must not take in."""
    store = storage.locate(location, filesystem)
    own = [identity(each) for each in outputs]
    if identity(location) in own or any(identity(location).startswith(each + "/") for each in own):
        cure = "Write to another place. To merge a dataset's files, use `etl compact`."
        raise UsageError("the source is also this run's output", place=location, cure=cure)
    folder, name = store.split()
    if name and not location.endswith("/") and (blob := folder.find(name)):
        return Listing(folder, [blob], False)
    if _MAGIC.search(location) and not store.is_folder():
        return _list_matches(location, filesystem, own)
    if manifest := manifests.read(store):
        return Listing(store, [], True, manifest)
    if (table_format := lake.format_at(store)) in lake.TABLES:
        return Listing(store, [], True, table_format=table_format)
    everything = list(store.walk())
    visible = [blob for blob in everything if not is_litter(_UNDERSCORED_KEY.sub("", blob.name))]
    blobs = _inputs(store, visible, own)
    if not blobs:
        problem = "the folder has no files" if store.is_folder() else "there is no such file or folder"
        raise SourceError(problem, place=location, cure=_near(folder, name))
    if binary := _binary(blobs):
        refuse_tables(store, binary, everything)
    return Listing(store, blobs, True)


def identity(location: str) -> str:
    return plain_url(location).rstrip("/") if "://" in location else os.path.realpath(location)


def plain_url(location: str) -> str:
    """One spelling for a path over SFTP. In a bucket, another spelling is another object."""
    if not (parts := _SFTP.fullmatch(location)):
        return location
    user, host, path = parts.groups("")
    return f"sftp://{user}{host.lower()}{posixpath.normpath(f'/{path}')}"


def _list_matches(pattern: str, filesystem: Any, own: Sequence[str]) -> Listing:
    start = _MAGIC.split(pattern)[0].rfind("/") + 1
    for end in (match.end() for match in re.finditer("/", pattern) if match.start() >= start):
        if re.search("[*?]", pattern[start:end]) or not storage.locate(pattern[:end], filesystem).is_folder():
            break
        start = end  # A folder such as r[1] exists under that very name.
    store, parts = storage.locate(pattern[:start] or ".", filesystem), pattern[start:].split("/")
    depth = None if "**" in parts else len(parts)
    everything = list(store.walk(depth))
    blobs = _inputs(store, [blob for blob in everything if _matches(blob.name.split("/"), parts)], own)
    if not blobs:
        raise SourceError("no file matches", place=pattern)
    if binary := _binary(blobs):  # a table's log lies one level below its files
        refuse_tables(store, binary, everything if depth is None else store.walk(depth + 1))
    return Listing(store, blobs, False)


def _inputs(store: Store, blobs: Sequence[Blob], own: Sequence[str]) -> list[Blob]:
    """In order, each file once, and without what this run or an earlier one wrote beside its data."""
    root = identity(store.location()).rstrip("/") + "/"
    outputs = tuple(each.removeprefix(root) + "/" for each in own)
    blobs = [
        blob for blob in blobs if not (_NOT_DATA.search(blob.name) or f"{blob.name}/".startswith(outputs))
    ]
    return sorted(_without_links(blobs, root) if store.local_path() else blobs, key=natural_order)


def _without_links(blobs: Sequence[Blob], root: str) -> Iterator[Blob]:
    """Of several names for one local file, keep its own.

    Tools that store equal content once leave links under different partitions, whose rows do differ.
    """
    alike: dict[tuple[int, str], list[Blob]] = {}
    for blob in blobs:
        alike.setdefault((blob.size, blob.stamp or blob.name), []).append(blob)  # a stamp has the inode
    for group in alike.values():
        if len(group) == 1:
            yield from group
            continue
        real = {blob.name: os.path.realpath(blob.location) for blob in group}
        targets = {path for name, path in real.items() if path == root + name}
        taken = set()
        for blob in sorted(
            group, key=lambda each: (real[each.name] != root + each.name, natural_order(each))
        ):
            if real[blob.name] in targets and real[blob.name] != root + blob.name:
                continue
            partition = parse_folders(blob.name.rpartition("/")[0])
            if (mark := (os.stat(blob.location).st_dev, *partition.items())) not in taken:
                taken.add(mark)
                yield blob


def _binary(blobs: Sequence[Blob]) -> list[Blob]:
    return [
        blob for blob in blobs if (format := by_name(blob.name)) and format.binary and not format.secondary
    ]


def _matches(names: list[str], parts: list[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if names[0].startswith(".") and not parts[0].startswith("."):
        return parts[0] == "**" and _matches(names, parts[1:])
    if parts[0] == "**":
        return _matches(names, parts[1:]) or _matches(names[1:], parts) or len(names) == len(parts) == 1
    return fnmatch.fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])


def natural_order(blob: Blob) -> list[Any]:
    """`2.csv` goes before `10.csv`."""
    parts = re.split(r"([0-9]+)", blob.name)
    return [[int(part) if at % 2 else part for at, part in enumerate(parts)], blob.name]


def _near(folder: Store, name: str) -> str:
    path = folder.local_path()
    if path is None or not path.is_dir():
        return ""
    import difflib

    near = difflib.get_close_matches(name, os.listdir(path), 1)
    return f"Did you mean {folder.location(near[0])!r}?" if near else ""
