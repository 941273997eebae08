"""The last line of a text file that another program may still be writing."""

from __future__ import annotations

import time
from typing import NamedTuple

from etl.core.budget import Budget
from etl.core.format import Offset
from etl.core.read_options import ReadOptions
from etl.formats.text import open_text
from etl.sources.files import File
from etl.units import MIB

_JUST_WRITTEN_SECONDS = 300  # A program that buffers its log can sit on half a line for minutes.


class Seam(NamedTuple):
    """Where what a file has gained begins."""

    start: Offset
    cut: bytes = b""  # the line at `start`, if the older part ended inside it


def prefix(file: File, size: int) -> File:
    """The file as it was when it had this size."""
    return file._replace(
        blob=file.blob._replace(size=size, whole_size=file.blob.whole_size or file.blob.size)
    )


def last_line(file: File, reading: ReadOptions, budget: Budget) -> tuple[Offset, bytes]:
    """Where the text after the last line end starts, and that text."""
    with open_text(file.as_input(reading, budget)) as text:
        start, rest = (text.offset, text.line), b""
        while data := text.peek(MIB):
            if len(data) == MIB:
                data = data.removesuffix(b"\r")  # Its line feed may follow.
            text.take(len(data))
            if end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
                start, rest = (text.offset - len(data) + end, text.line), b""
            rest = (rest + data[end:])[: budget.max_record_bytes]
    return start, rest


def seam(file: File, size: int, reading: ReadOptions, budget: Budget) -> Seam:
    """For a file that has grown from `size` bytes."""
    (offset, line), rest = last_line(prefix(file, size), reading, budget)
    with open_text(file.as_input(reading, budget)) as text:
        if not rest:
            text.seek(max(offset - 1, 0), line)
            parted = text.peek(2) == b"\r\n"  # The older part ended between the two.
            return Seam((offset + parted, line))
        text.seek(offset, line)
        whole = text.take_line().rstrip(b"\r\n")
        if whole != rest:
            return Seam((offset, line), whole)
        return Seam((text.offset, text.line))


def whole_lines_bytes(file: File, reading: ReadOptions, budget: Budget) -> int:
    """The file's size without an unfinished last line, where its bytes show one."""
    size = file.blob.size
    wide = (reading.encoding or "").startswith(("utf-16", "utf-32"))
    if file.format.binary or wide or file.is_compressed:
        return size
    with file.blob.open() as reader:
        start = reader.seek(max(size - budget.max_record_bytes, 0))
        data = reader.read(size - start)
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    return start + end if end or not start else size


def has_grown(file: File) -> bool:
    """Since it was listed. Only a file on a disk can."""
    now = file.blob.store.find(file.blob.name) if file.blob.local_path() else None
    return now is not None and now.size > file.blob.size


def is_just_written(file: File) -> bool:
    path = file.blob.local_path()
    return path is not None and time.time() - path.stat().st_mtime < _JUST_WRITTEN_SECONDS
