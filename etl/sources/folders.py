"""Opening a file, a folder, a glob or one of our datasets."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from etl import lake
from etl.core.format import Format
from etl.core.read_options import ReadOptions
from etl.core.source import Source
from etl.core.store import Blob
from etl.dataset.hive import parse_folders
from etl.errors import DataError, SourceError, UsageError
from etl.formats import by_name
from etl.formats.sniffing import refuse_unreadable, sniff_format
from etl.formats.xlsx import Xlsx
from etl.formats.zip_input import MAGIC as ZIP_MAGIC
from etl.sources import archives
from etl.sources.dataset import DatasetSource, present
from etl.sources.files import File, FileSource
from etl.sources.listing import Listing, list_files
from etl.sources.opening import Intake, Opener, refuse_unknown_scheme
from etl.storage import is_remote
from etl.units import count
from etl.values.shape import Shape
from etl.values.sniff import sniff

_ROTATED = re.compile(r"[.-][0-9][0-9_-]*(?=(?:\.[a-z][a-z0-9]+)?\Z)")  # app.log.1, app.csv-20260131.gz


def open_files(intake: Intake, opener: Opener) -> Source:
    """The last in the table of sources, so it takes any location."""
    location = intake.location
    if not is_remote(location, intake.filesystem):
        refuse_unknown_scheme(location, "SOURCE")
    if intake.catalog:
        return _open_table(lake.IN_CATALOGS, intake, opener)
    listing = list_files(location, intake.filesystem, opener.outputs)
    if listing.table_format:
        return _open_table(listing.table_format, intake, opener)
    if listing.manifest:
        return _open_dataset(listing, opener)
    blobs, others = _data_files(listing.blobs, intake.format) if listing.is_folder else (listing.blobs, [])
    if others:
        _refuse_other_rows(location, blobs, others, opener)
    return open_blobs(location, [(blob, blob.location) for blob in blobs], intake, opener, others)


def open_blobs(
    name: str, blobs: Sequence[tuple[Blob, str]], intake: Intake, opener: Opener, others: Sequence[Blob] = ()
) -> Source:
    """Each blob comes with its name in messages. `others` were left out, which a notice says."""
    files, others = list[File](), list(others)
    for blob, place in blobs:
        found, skipped = _files_in(blob, place, intake, opener)
        files += found
        others += skipped
    format, keys = _one_format(name, files), _path_keys(files)
    refuse_foreign_options(intake.reading, format)
    if opener.ledger:
        files = opener.ledger.admit(files, intake.reading, opener.budget)
    for at, file in enumerate(files):
        if file.packed and file.format.binary:
            files[at] = file._replace(blob=archives.extracted(file.blob, opener.folder), name=file.place)
    source = FileSource(name, files, intake.reading, opener.budget, format, keys)
    if others:
        source.notices = [
            f"left out {count(len(others), 'file')} of no known format, such as {others[0].location}"
        ]
    return source


def refuse_foreign_options(reading: ReadOptions, format: Format) -> None:
    """Options that pick the rows of one format must not be ignored in another."""
    if reading.sheet is not None and "sheet" not in format.options:
        raise UsageError("SOURCE is not a workbook", place="--sheet")
    if reading.records and format.kind != "json":
        raise UsageError("SOURCE is not JSON", place="--records")


def _data_files(blobs: Sequence[Blob], given: Format | None) -> tuple[list[Blob], list[Blob]]:
    """A folder's data files, and its others. Archives and workbooks count only where nothing else does."""

    def rank(blob: Blob) -> int:
        format = by_name(blob.name)
        if archives.is_archive(blob.name) or (format and format.secondary and format is not given):
            return 1
        return 2 if format or given else 0

    ranks = list(map(rank, blobs))
    best = max([1, *ranks])
    ranked = list(zip(blobs, ranks, strict=True))
    return [blob for blob, own in ranked if own == best], [blob for blob, own in ranked if own != best]


def _refuse_other_rows(folder: str, taken: Sequence[Blob], others: Sequence[Blob], opener: Opener) -> None:
    """A rotated log or an archive beside a folder's files may hold more of its rows, or copies of them."""
    formats = set(filter(None, (by_name(blob.name) for blob in taken)))
    unpacked = {(posixpath.basename(blob.name), blob.size) for blob in taken}
    for blob in others if formats else ():
        held = [_ROTATED.sub("", blob.name)]
        if archives.is_archive(blob.name):
            with suppress(DataError):  # It is empty, or has not arrived whole.
                members = archives.data_members(blob, blob.location, opener.budget)
                marks = {each.name: (posixpath.basename(each.name), each.size) for each in members}
                held = [name for name, mark in marks.items() if mark not in unpacked]
        for format in formats.intersection(map(by_name, held)):
            glob = posixpath.join(folder, "**", f"*{format.extensions[0]}")
            other = posixpath.join(folder, "**", "*.zip") if archives.is_archive(blob.name) else f"{glob}*"
            raise UsageError(
                f"{blob.name} may hold more rows, or copies of those in the other files",
                place=folder,
                cure=f"Choose the files with a glob, such as '{glob}' or '{other}'.",
            )


def _files_in(blob: Blob, place: str, intake: Intake, opener: Opener) -> tuple[list[File], list[Blob]]:
    """The file itself or, if it is an archive, its data files and its others."""
    if not archives.is_archive(place) and (by_name(place) or not _begins_as_zip(blob)):
        name = "" if place == blob.location else place
        return [File(blob, _format_of(blob, place, intake, opener), name)], []
    members = archives.data_members(blob, place, opener.budget)
    if archives.is_workbook(members):
        return [File(blob, Xlsx(), place)], []
    named = [each for each in members if intake.format and by_name(each.name) is intake.format]
    taken = members if len(members) == 1 else named or _data_files(members, intake.format)[0]
    files = []
    for member in taken:
        folders = posixpath.join(posixpath.dirname(blob.name), posixpath.dirname(member.name).lstrip("/"))
        format = _format_of(member, member.location, intake, opener)
        files.append(File(member, format, folders=folders, packed=True))
    names = {each.name for each in taken}
    return files, [each for each in members if each.name not in names]


def _begins_as_zip(blob: Blob) -> bool:
    with blob.open() as file:
        return file.read(len(ZIP_MAGIC)) == ZIP_MAGIC


def _format_of(blob: Blob, place: str, intake: Intake, opener: Opener) -> Format:
    refuse_unreadable(place, place)
    if archives.is_archive(place):
        raise UsageError(
            "an archive within an archive cannot be read", place=place, cure="Unpack the outer one."
        )
    if format := intake.format or by_name(place) or by_name(_ROTATED.sub("", place)):
        return format
    with blob.open() as stream:
        return sniff_format(stream, place, intake.reading, opener.budget)


def _open_table(format: str, intake: Intake, opener: Opener) -> Source:
    """A table's current version is read as one of our datasets is."""
    from etl.lake.state import peek

    lake.refuse_filesystem(intake.filesystem)
    table = lake.table_at(format, intake.location, intake.catalog)
    snapshot = peek(table)
    if snapshot is None:
        raise SourceError(f"there is no such {table.title} table", place=intake.location)
    opener.budget = opener.budget.less(table.library_bytes)
    source = _open_dataset(Listing(table.store, [], True, snapshot), opener)
    source.notices = table.notices
    return source


def _open_dataset(listing: Listing, opener: Opener) -> Source:
    assert listing.manifest is not None
    dataset = DatasetSource(listing.store, listing.manifest, opener.budget)
    if opener.ledger is None:
        return dataset
    admitted = opener.ledger.admit(list(map(present, dataset.files)), dataset.reading, opener.budget)
    names = {file.blob.name for file in admitted}
    entries = [entry for entry in listing.manifest.files if entry.path in names]
    return DatasetSource(listing.store, listing.manifest, opener.budget, entries)


def _path_keys(files: Sequence[File]) -> dict[str, Shape]:
    """The columns that stand in folder names such as `year=2026`, typed from all their values."""
    values: dict[str, list[str | None]] = {}
    for folder in sorted({file.partition for file in files}):
        for name, value in parse_folders(folder).items():
            values.setdefault(name, []).append(value)
    return {name: sniff(pa.array(texts, pa.string()))[0] for name, texts in values.items()}


def _one_format(location: str, files: Sequence[File]) -> Format:
    """Text formats mix if their rows are typed alike, as those of CSV and TSV are."""
    examples = {
        file.format.name if file.format.binary else (file.format.kind,): file for file in reversed(files)
    }
    if not examples:
        raise UsageError("no file in it has a known extension", place=location, cure="Use --input-format.")
    if len(examples) > 1:
        first, second, *_ = examples.values()
        cure = f"Pick one with a glob, such as '**/*{first.format.extensions[0]}'."
        raise UsageError(
            f"its files have different formats, such as {first.blob.name} and {second.blob.name}",
            place=location,
            cure="Pick one with --input-format." if first.packed else cure,
        )
    return files[0].format
