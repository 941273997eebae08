"""Bytes that can be read only once: standard input, a file object, a named pipe, a download."""

from __future__ import annotations

import codecs
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa

from etl.core.format import Format
from etl.core.read_options import ReadOptions
from etl.core.source import Position, Scan, Source, Split
from etl.errors import Error, UsageError
from etl.formats import by_media_type, by_name, every
from etl.formats.inflate import codec_of
from etl.formats.sniffing import refuse_unreadable, sniff_format
from etl.formats.text_input import Rejoined
from etl.formats.zip_input import MAGIC as ZIP_MAGIC
from etl.sources.files import File, FileSource
from etl.sources.folders import open_blobs, refuse_foreign_options
from etl.sources.opening import Intake, Opener
from etl.storage import Blob, LocalStore, is_remote
from etl.storage.local import is_special_file
from etl.units import KIB, MIB


class Lookahead:
    """Keeps what is read, so that it can be read again."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._seen: list[bytes] = []

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        if not isinstance(data, bytes | bytearray):
            raise UsageError(
                "the file object gives no bytes", cure="Open it in binary mode, as in open(path, 'rb')."
            )
        self._seen.append(bytes(data))
        return self._seen[-1]

    def seekable(self) -> bool:
        return False

    def rewound(self) -> Any:
        return Rejoined(b"".join(self._seen), self._stream)


def open_download(intake: Intake, opener: Opener) -> Source | None:
    """An HTTP or HTTPS URL."""
    if not intake.location.lower().startswith(("http://", "https://")):
        return None
    from etl.sources.http import HttpDownload

    download = opener.resources.enter_context(closing(HttpDownload(intake.location)))
    format = intake.format or by_name(download.file_name) or by_media_type(download.content_type)
    head = download.read(64 * KIB)
    stream: Any = Rejoined(head, cast(BinaryIO, download))
    # Compressed and binary files show by themselves where they end.
    is_text = not codec_of(head) and not any(head.startswith((ZIP_MAGIC, *each.magic)) for each in every())
    if is_text and not download.marks_its_end:
        is_json = format.kind == "json" if format else head.lstrip().startswith((b"{", b"["))
        stream = _WholeRecords(stream, (b"}", b"]") if is_json else (), download.failure)
    if not intake.names_encoding and not _is_plainly_utf8(head, download.encoding):
        intake = replace(intake, reading=replace(intake.reading, encoding=download.encoding))
    return open_stream(download.place, stream, format, intake, opener, download.size)


def _is_plainly_utf8(head: bytes, declared: str | None) -> bool:
    """A byte order mark outranks the server's word. So does the text, against HTTP's old default."""
    if declared == "iso8859-1" and not head.isascii():
        with suppress(UnicodeDecodeError):
            codecs.getincrementaldecoder("utf-8")().decode(head)
            return True
    return head.startswith(codecs.BOM_UTF8)


class _WholeRecords:
    """Text whose end nothing marks. It fails unless it ends with a line break or one of the `closers`."""

    def __init__(self, stream: Rejoined, closers: tuple[bytes, ...], failure: Callable[[str], Error]) -> None:
        self._stream = stream
        self._endings = (b"\n", b"\r", *closers)
        self._failure = failure
        self._tail = b"\n"

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._tail = data.rstrip(b"\0")[-1:] or self._tail  # UTF-16 has a zero byte after a line break.
        if size and not data and self._tail not in self._endings:
            raise self._failure("the download ends inside a record, and the server does not give its length")
        return data


def open_pipe(intake: Intake, opener: Opener) -> Source | None:
    """Standard input, a named pipe or a device."""
    location = intake.location
    if location == "-":
        return open_stream("standard input", sys.stdin.buffer, None, intake, opener)
    if is_remote(location, intake.filesystem) or not is_special_file(location):
        return None
    file = opener.resources.enter_context(open(location, "rb"))  # noqa: SIM115
    return open_stream(location, file, by_name(location), intake, opener)


def open_stream(
    name: str, stream: Any, implied: Format | None, intake: Intake, opener: Opener, size: int | None = None
) -> Source:
    """`implied` is the format that the stream's name or origin suggests."""
    refuse_unreadable(name, name)
    ahead = Lookahead(stream)
    head = ahead.read(1)  # a stream of text, and not bytes, is refused at once
    while head and len(head) < len(ZIP_MAGIC) and ZIP_MAGIC.startswith(head) and (more := ahead.read(1)):
        head += more
    if head == ZIP_MAGIC:  # an archive or a workbook, whose list of files stands at its end
        return open_blobs(
            name, [(_copied(ahead.rewound(), opener.folder()), name)], intake, replace(opener, ledger=None)
        )
    format = intake.format or implied
    if format is None:
        ahead = Lookahead(ahead.rewound())
        format = sniff_format(ahead, name, intake.reading, opener.budget)
    refuse_foreign_options(intake.reading, format)
    source = StreamSource(name, ahead.rewound(), format, intake.reading, opener)
    if isinstance(size := size or getattr(stream, "size", None), int):
        source.total = size
    return source.replayable() if format.binary else source


def _copied(stream: BinaryIO, folder: Path) -> Blob:
    path = folder / "input"
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file, MIB)
    return Blob(LocalStore(folder), path.name, path.stat().st_size)


class StreamSource(Source):
    """It is copied to the work folder only if it must be read twice."""

    single = True

    def __init__(self, name: str, stream: Any, format: Format, reading: ReadOptions, opener: Opener) -> None:
        self.name = name
        self.kind = format.kind
        self.spelled = format.kind == "csv"
        self._stream = stream
        self._format = format
        self._reading = reading
        self._budget = opener.budget
        self._folder = opener.folder

    def schema(self, scan: Scan) -> pa.Schema:
        return self._format.fixed_schema

    def splits(
        self, scan: Scan, start: Position | None = None, stop: Position | None = None
    ) -> Iterator[Split]:
        return self._format.stream_splits(self._stream, self.name, self._reading, self._budget)

    def first_split(self, scan: Scan) -> Split:
        self._stream = ahead = Lookahead(self._stream)
        try:
            return super().first_split(scan)
        finally:
            self._stream = ahead.rewound()

    def replayable(self) -> Source:
        blob = _copied(self._stream, self._folder())
        return FileSource(
            self.name, [File(blob, self._format, self.name)], self._reading, self._budget, self._format
        )
