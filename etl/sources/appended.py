"""Which of the source's files, and which parts of them, a dataset has taken in already."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from isal import isal_zlib

from etl.core.budget import Budget
from etl.core.format import codec_by_name
from etl.core.read_options import ReadOptions
from etl.core.store import Blob
from etl.dataset.manifest import Input
from etl.errors import DataError
from etl.formats.inflate import inflater
from etl.sources import first_rows, last_line
from etl.sources.dataset import DatasetSource
from etl.sources.files import File
from etl.sources.listing import identity, plain_url
from etl.storage import LocalStore
from etl.units import KIB, MIB, count

_EDGE_BYTES = 256 * KIB
_FETCHED_TWICE_BYTES = 256 * MIB
_CRC_BYTES = 256 * KIB  # A piece stays in the processor's cache between reading and summing.


@dataclass
class Ledger:
    """The record of a dataset's input files. A file has an entry for each --where that it was read with."""

    out: str
    where: str | None
    known: Sequence[Input]  # `admit` brings it up to date
    folder: Callable[[], Path]  # for work files
    recording: bool  # OUT keeps such a record
    appending: bool  # only then are files left out
    tails: bool  # of a file that has grown, take only the new end; without it, a cursor says what is new
    read_each: Callable[..., Iterable[Any]] = map  # on a cluster, the executors do the reading
    unfinished: Collection[str] = ()  # the files whose last line is left for the next run
    upserts: bool = False  # it is a merge, so a row that was cut is replaced as long as its key was whole

    notices: list[str] = field(default_factory=list)
    # By file, the other conditions that have taken rows from it, each with the first line that it missed.
    earlier: dict[str, list[tuple[str, int | None]]] = field(default_factory=dict)
    cut_lines: list[File] = field(default_factory=list)  # as an earlier run saw them; they have grown since
    whole_lines: list[File | None] = field(default_factory=list)  # the same now, if their bytes show where
    new_files: set[str] = field(default_factory=set)  # no earlier run has read any part of these
    _admitted: list[File] = field(default_factory=list)

    def admit(self, files: Sequence[File], reading: ReadOptions, budget: Budget) -> list[File]:
        """The files to read, each from where earlier runs stopped."""
        self._reading, self._budget = reading, budget
        self._part = reading.sheet or reading.records
        self.known = [each._replace(name=plain_url(each.name)) for each in self.known]
        aside = [each for each in self.known if self._part and each.part not in (None, self._part)]
        self.known = [each for each in self.known if not self._part or each.part in (None, self._part)]
        self._records = {(each.name, each.where): each for each in self.known}
        files = [self._whole_lines(file) if file.place in self.unfinished else file for file in files]
        admitted = self._new_parts(files) if self.appending else files
        for file in files if self.upserts and not self.appending else ():
            self._note_cut_line(file)
        if self.recording and not self.appending:
            # Downloading large files twice would double a first export's time.
            sums = sum(file.blob.size for file in files if not file.blob.local_path()) <= _FETCHED_TWICE_BYTES
            crcs = self.read_each(_crc, files) if sums else [None] * len(files)
            for file, crc in zip(files, crcs, strict=True):
                self._record(file, crc=crc)
        if len(admitted) < len(files):
            left_out = count(len(files) - len(admitted), "file")
            self.notices.append(f"left out {left_out} that the dataset has already")
        self.known = [*aside, *self._records.values()]
        # A size of 0 would stand for one that is not known.
        self._admitted = [file for file in admitted if file.blob.size or file.place not in self.unfinished]
        return self._admitted

    def caught_growing(self) -> set[str]:
        """The files that were read up to the middle of a line, and have grown during this run."""
        return {
            file.place for file in self._admitted if last_line.has_grown(file) and self._ends_midway(file)
        }

    def just_written_midway(self) -> list[File]:
        """The files whose last line is left for the next append if it does not parse."""
        recent = filter(last_line.is_just_written, self._admitted if self.appending else ())
        return list(filter(self._ends_midway, recent))

    def caught_unfinished(self, error: DataError) -> set[str]:
        """The file, if any, that is still being written and whose unfinished last line caused the error."""
        growing = (file for file in self._admitted if last_line.has_grown(file) and self._ends_midway(file))
        for file in [*self.just_written_midway(), *growing]:
            (_, line), text = last_line.last_line(file, self._reading, self._budget)
            blamed = re.match(re.escape(f"{file.place}, line {line:,}") + r"(?!,?\d)", error.place)
            if (
                blamed
                and file.place not in self.unfinished
                and not (file.format.kind == "json" and _is_json(text))
            ):
                return {file.place}
        return set()

    def _ends_midway(self, file: File) -> bool:
        return last_line.whole_lines_bytes(file, self._reading, self._budget) < file.blob.size

    def _whole_lines(self, file: File) -> File:
        size = last_line.whole_lines_bytes(file, self._reading, self._budget)
        if size < file.blob.size:
            self.notices.append(f"left the last line of {file.place} for the next run, as it is unfinished")
        return last_line.prefix(file, size)

    def _new_parts(self, files: Sequence[File]) -> list[File]:
        by_name, by_origin, by_inode = (defaultdict[object, list[Input]](list) for _ in range(3))
        for each in self.known:
            by_name[each.name].append(each)
            by_origin[each.origin].append(each)
            by_inode[_inode(each.stamp)].append(each)
        changed, names = [], set(map(self._name, files))
        gone = defaultdict[str, list[Input]](list)
        for each in self.known:
            if each.name not in names:
                gone[each.stamp].append(each._replace(stamp=""))  # Only its checksum can prove it the same.
        for file in files:
            named = by_name[self._name(file)] or by_origin[_origin(file)]  # The dataset may have moved.
            for each in named:
                self._records.pop((each.name, each.where), None)
            if any(self._covers(each) and _is_untouched(file, each) for each in named):
                self._carry_over(file, named)
            elif file.blob.local_path():
                changed.append((file, named, self._before_renaming(file, by_inode[_inode(file.blob.stamp)])))
            else:  # Where files are renamed and have no inode, they keep their time.
                changed.append((file, named, gone[file.blob.stamp] if file.blob.store.renames else []))
        sizes = {file.place: {each.bytes for each in named + renamed} for file, named, renamed in changed}
        checksums = self.read_each(partial(_checksums, sizes), [file for file, _, _ in changed])
        found, displaced = [], defaultdict[str, list[Input]](list)
        for (file, named, renamed), sums in zip(changed, checksums, strict=True):
            taken = [each for each in named if self._starts_with(file, each, sums)]
            if not taken:
                displaced[_family(self._name(file))] += named
                taken = [each for each in renamed if self._starts_with(file, each, sums)]
            self._carry_over(file, taken)
            self._record(file, sha256=sums[file.blob.size])
            found.append((file, named, taken))
        parts = []
        for file, named, taken in found:
            if not taken:
                name = self._name(file)
                uncompressed = by_name[name.rpartition(".")[0]] if file.is_compressed else []
                originals = [each for each in displaced[_family(name)] if each.name != name]
                file, taken = self._as_copy(file, originals + uncompressed)
            if self.tails and not taken and any(each.bytes for each in named):
                self._refuse_edited(file, named)
                notice = f"{file.place} has changed since the dataset took it in, and is appended whole"
                self.notices.append(notice)
            if part := self._new_part(file, [each for each in taken if each.bytes or not file.blob.size]):
                parts.append(part)
                self.new_files.update(() if taken else [part.place])
        return parts

    def _as_copy(self, file: File, originals: Sequence[Input]) -> tuple[File, list[Input]]:
        """Rotation may copy or compress a log. Gives the file to read, and the entries it begins with."""
        originals = [each for each in originals if each.bytes and not codec_by_name(each.name)]
        if not originals or file.format.binary or file.packed:
            return file, []
        plain = _inflated(file, self.folder()) if file.is_compressed else file
        sums = _checksums({plain.place: {each.bytes for each in originals}}, plain)
        taken = [each for each in originals if self._starts_with(plain, each, sums)]
        return (plain, taken) if taken else (file, [])

    def _new_part(self, file: File, taken: Sequence[Input]) -> File | None:
        """`taken` are the entries whose content the file begins with."""
        done = max((each.bytes for each in taken if self._covers(each)), default=-1)
        if done == file.blob.size:
            return None
        if done > 0 and not file.format.binary:
            seam = last_line.seam(file, done, self._reading, self._budget)
            if seam.cut:
                self._correct(file, done, seam, taken)
            if self.tails:
                file = file._replace(start=seam.start)
        for other in taken:
            if self.tails and other.where and other.bytes > done:
                self.earlier.setdefault(file.place, []).append((other.where, self._line_after(file, other)))
        return file

    def _note_cut_line(self, file: File) -> None:
        """For a file that is read whole each time."""
        old = self._records.get((self._name(file), self.where))
        if not (old and old.bytes < file.blob.size and self._ends_midway(last_line.prefix(file, old.bytes))):
            return
        sums = _checksums({file.place: [old.bytes]}, file) if old.crc32 is None else {}
        if self._starts_with(file, old, sums):
            self._new_part(file, [old])

    def _correct(self, file: File, size: int, seam: last_line.Seam, taken: Sequence[Input]) -> None:
        """Note a line that was cut at `size`, if the row that it gave can be made again."""
        part_of_a_record = file.format.kind == "csv" and seam.cut.count(b'"') % 2
        conditions = {each.where for each in taken if each.bytes == size}
        if not (self.tails or self.upserts) or conditions != {self.where} or part_of_a_record:
            raise was_unfinished(file.place, seam.start[1])
        self.cut_lines.append(last_line.prefix(file, size)._replace(start=seam.start))
        whole = last_line.prefix(file, seam.start[0] + len(seam.cut))._replace(start=seam.start)
        self.whole_lines.append(None if file.is_compressed or self._reading.encoding else whole)

    def _line_after(self, file: File, entry: Input) -> int | None:
        if entry.bytes == file.blob.size:
            return None
        seam = last_line.seam(file, entry.bytes, self._reading, self._budget)
        if seam.cut:
            raise was_unfinished(file.place, seam.start[1], f"Run once with --where {entry.where!r} first.")
        return seam.start[1]

    def _covers(self, entry: Input) -> bool:
        """Whether its run took every row that this one would."""
        return entry.where in (self.where, None)

    def _record(self, file: File, sha256: str | None = None, crc: int | None = None) -> None:
        blob, name = file.blob, self._name(file)
        head: Sequence[int] | None = []
        if self.tails and file.rows is None:  # A dataset's files never change.
            head = first_rows.checksums(file, self._reading, self._budget)
        if not head and (earlier := self._records.get((name, self.where))):  # It begins as it did.
            head = earlier.head
        self._records[name, self.where] = Input(
            name,
            self.where,
            blob.size,
            blob.stamp,
            sha256,
            origin=_origin(file),
            crc32=crc,
            ctime=_ctime(file),
            head=head,
            part=self._part,
        )

    def _refuse_edited(self, file: File, entries: Sequence[Input]) -> None:
        """Other content under a known name counts as a new delivery, unless it begins with the same rows."""
        if any(each.head == [] and each.bytes and not each.sha256 and each.crc32 is None for each in entries):
            raise DataError(
                "it has changed, and the first export kept nothing that shows which of its rows are new",
                place=file.place,
                cure="Export once with --if-exists append to a new OUT. If all rows are new, rename it.",
            )
        heads = (each.head for each in entries if each.head)
        if any(first_rows.repeat(head, file, self._reading, self._budget) for head in heads):
            raise DataError(
                "it has changed, but begins as it did when the dataset took it in, so rows would come twice",
                place=file.place,
                cure="If it is corrected, use --if-exists replace or merge. If all rows are new, rename it.",
            )

    def _carry_over(self, file: File, entries: Iterable[Input]) -> None:
        name = self._name(file)
        for each in entries:
            self._records[name, each.where] = each._replace(name=name, origin=_origin(file))

    def _before_renaming(self, file: File, same_inode: Iterable[Input]) -> list[Input]:
        """The entries that may be of this file under another name, as when logs are rotated."""
        folder = "" if "://" in self.out else identity(self.out)

        def is_rotated(entry: Input) -> bool:
            # A new file can get a deleted one's inode. After a rotation, the old name is in use again.
            name_in_use = os.path.exists(os.path.normpath(os.path.join(folder, entry.name)))
            return name_in_use and entry.name != self._name(file) and entry.bytes < file.blob.size

        candidates = sorted(same_inode, key=lambda each: each.bytes)
        return [each for each in candidates if _is_unchanged(file, each) or is_rotated(each)]

    def refuse_rewritten(self, source: DatasetSource) -> None:
        """Files that merge older ones have new names, and rows that were taken in under the old names."""
        manifest = source.manifest
        edited = manifest.state.merge or manifest.state.erased  # Then any file may be a rewritten one.
        rewritten = {entry.path for entry in manifest.files[: None if edited else manifest.unordered_files]}
        if not (self.appending and any(file.blob.name in rewritten for file in source.files)):
            return
        folder = self._relative(source.name) + "/"
        listed = {folder + entry.path for entry in source.manifest.files}
        if any(each.name.startswith(folder) and each.name not in listed for each in self.known):
            raise DataError(
                "its files were rewritten since the last append, so some rows would come twice",
                place=source.name,
                cure="Export it once more with --if-exists replace. Appends by a --cursor can cope.",
            )

    def _starts_with(self, file: File, old: Input, checksums: Mapping[int, str]) -> bool:
        if _is_untouched(file, old):
            return True
        if old.bytes > file.blob.size or (old.bytes < file.blob.size and file.format.binary):
            return False
        if old.crc32 is not None:
            return old.crc32 == _crc(last_line.prefix(file, old.bytes))
        if old.sha256 or not old.edges:
            return old.sha256 == checksums[old.bytes]
        same = old.edges == _edges(file.blob, old.bytes)
        if same and old.bytes > 2 * _EDGE_BYTES:
            self.notices.append(
                f"{file.place} begins and ends as what the dataset took in, which counts as unchanged"
            )
        return same

    def _name(self, file: File) -> str:
        return self._relative(file.blob.location)

    def _relative(self, location: str) -> str:
        """Relative to OUT, so that a project can move as a whole."""
        location = identity(location)
        return location if "://" in location + self.out else os.path.relpath(location, identity(self.out))


def was_unfinished(place: str, line: int, cure: str = "") -> DataError:
    """The error for a cut line whose row cannot be corrected."""
    return DataError(
        "this line was unfinished when the dataset took it in",
        place=f"{place}, line {line:,}",
        cure=cure or "Export again with --if-exists replace.",
    )


def _family(name: str) -> str:
    """What the names of a log and its rotated forms share: app.log, app.log.1 and app.2.log.gz."""
    folder, _, base = name.rpartition("/")
    return f"{folder}/{re.split('[._-]', base)[0]}"


def _inflated(file: File, folder: Path) -> File:
    """A copy without compression. If the file is damaged it comes back as it is, for its reader to report."""
    path = folder / f"inflated-{_origin(file)}"
    try:
        with file.blob.open() as raw, path.open("wb") as copy:
            read = inflater(codec_by_name(file.blob.name) or "", raw)
            while data := read(MIB):
                copy.write(data)
    except (OSError, EOFError) as error:
        if getattr(error, "errno", None):
            raise
        return file
    blob = Blob(LocalStore(folder), path.name, path.stat().st_size)
    return file._replace(blob=blob, name=file.place, folders=file.partition)


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _is_unchanged(file: File, entry: Input) -> bool:
    return (entry.bytes, entry.stamp) == (file.blob.size, file.blob.stamp)


def _is_untouched(file: File, entry: Input) -> bool:
    return _is_unchanged(file, entry) and entry.ctime in (None, _ctime(file))


def _ctime(file: File) -> int | None:
    """A dataset's files never change, and get a new one whenever a publish links them."""
    path = file.blob.local_path() if file.rows is None else None
    return path.stat().st_ctime_ns if path else None


def _origin(file: File) -> str:
    return hashlib.sha256(os.fsencode(identity(file.blob.location))).hexdigest()[:16]


def _inode(stamp: str) -> str:
    return stamp.partition("-")[2]


def _crc(file: File) -> int:
    """Several times as quick as SHA-256."""
    crc, left = 0, file.blob.size
    with file.blob.open() as reader:
        while data := reader.read(min(_CRC_BYTES, left)):
            crc, left = isal_zlib.crc32(data, crc), left - len(data)
    return crc


def _edges(blob: Blob, size: int) -> str | None:
    """A digest of the first and last bytes, which is all that release 0.2 kept of a first export's files."""
    if not blob.local_path():
        return None
    with blob.open() as reader:
        digest = hashlib.sha256(reader.read(head := min(size, _EDGE_BYTES)))
        digest.update(reader.read(size - reader.seek(max(head, size - _EDGE_BYTES))))
    return digest.hexdigest()


def _checksums(sizes: Mapping[str, Collection[int]], file: File) -> dict[int, str]:
    """Of the whole file and of its first so many bytes, in one reading."""
    digest, done, checksums = hashlib.sha256(), 0, {}
    with file.blob.open() as reader:
        for end in sorted({min(size, file.blob.size) for size in sizes[file.place]} | {file.blob.size}):
            while data := reader.read(min(MIB, end - done)):
                digest.update(data)
                done += len(data)
            checksums[end] = digest.hexdigest()
    return checksums
