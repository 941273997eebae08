"""Text files as a stream of UTF-8, cut into blocks of whole records."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import stringzilla as sz

from etl.core.budget import Budget
from etl.core.read_options import ReadOptions as ReadOptions
from etl.errors import DataError
from etl.formats.inflate import codec_of, inflater
from etl.units import KIB, show_size
from etl.values.arrays import count_bytes

HEAD_BYTES = 64 * KIB
_TAIL_BYTES = 32 * KIB  # of a block: cheap to cut, and likely to hold a line end
LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")


class Block(NamedTuple):
    """Whole records."""

    data: bytes
    line: int  # the number of its first line
    lines: int


class Rejoined:
    """A stream with its first bytes put back."""

    closed = False

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self.head = head
        self.rest = rest
        self.position = 0

    def read(self, size: int) -> bytes:
        data, self.head = self.head[:size], self.head[size:]
        data = data or self.rest.read(size)
        self.position += len(data)
        return data

    def readinto(self, buffer: memoryview) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seekable(self) -> bool:
        return False

    def close(self) -> None:
        pass  # the stream belongs to whoever opened it


class TextInput:
    """`offset` and `line` say where the next byte lies in the decompressed, UTF-8 text."""

    def __init__(
        self, name: str, raw: BinaryIO, reading: ReadOptions, budget: Budget, *, compressed: bool
    ) -> None:
        self.name = name
        self.budget = budget
        self.offset = 0
        self.line = 1
        head = b""
        while len(head) < 10 and (more := raw.read(10 - len(head))):
            head += more
        codec = codec_of(head)
        if compressed and codec is None and len(head) < 10:
            raise DataError("the compressed file is empty or cut off", place=name, cure="Fetch it again.")
        self._raw = Rejoined(head, raw)
        self._inflate = inflater(codec, self._raw) if codec else None
        self._decoder = codecs.getincrementaldecoder(reading.encoding)() if reading.encoding else None
        self._footer_lines = reading.footer_lines  # 0 once they have been dropped
        self._has_footer = reading.footer_lines > 0
        # Blank lines below a footer do not count, but our own datasets have none that are not the footer's.
        self._filler = b" \t\r\n\0\x1a" if reading.names is None else b""
        self._pending = b""
        self._beyond = b""  # read too, and follows `_pending`
        self._ended = False
        if self.peek(3).startswith(codecs.BOM_UTF8):
            self.take(3)
        for _ in range(reading.skip_rows or 0):
            if not self.take_line():
                break

    @property
    def consumed(self) -> int:
        """Bytes taken from the file as it is stored."""
        return self._raw.position if self._inflate or self._decoder else self.offset

    @property
    def plain(self) -> bool:
        """Whether offsets in the text are offsets in the file."""
        return not (self._inflate or self._decoder or self._has_footer)

    @property
    def at_end(self) -> bool:
        """Whether all is known to have been taken."""
        return self._ended and not (self._pending or self._beyond)

    def peek(self, size: int) -> bytes:
        """The next `size` bytes; fewer only at the end."""
        self._pending = b"".join(self._gather(size))
        if self._footer_lines:
            self._hold_back_footer(size)
        return self._pending[:size]

    def _hold_back_footer(self, size: int) -> None:
        """Read on until the footer is known to lie past `size` bytes, or to the end, and then drop it."""
        while not self._ended:
            if count_lines(self._pending[size:].rstrip(self._filler)) > self._footer_lines:
                return
            if len(self._pending) - size > self.budget.max_record_bytes:
                problem = f"the footer is longer than {show_size(self.budget.max_record_bytes)}"
                raise DataError(problem, place=self.name, cure="Raise --max-record-size, and --memory.")
            self._pending = b"".join(self._gather(len(self._pending) + HEAD_BYTES))
        lines = self._pending.rstrip(self._filler).splitlines(keepends=True)
        self._pending = b"".join(lines[: -self._footer_lines])
        self._footer_lines = 0

    def _peek_lines(self, size: int) -> bytes:
        """Up to `size` bytes, ending with a line feed; or none. Taking all of them needs no second copy."""
        *parts, last = self._gather(size, _TAIL_BYTES)
        end = 0
        if not (self._ended or self._footer_lines):
            room = max(size - sum(map(len, parts)), 0)
            end = last.rfind(b"\n", 0, room) + 1
        self._pending = b"".join([*parts, last[:end]])
        self._beyond = last[end:]
        return self._pending if end else b""

    def _gather(self, size: int, tail: int = 0) -> list[bytes]:
        """All that is unread, after reading on to `size` bytes. The last `tail` of them are read apart."""
        parts = [self._pending, self._beyond] if self._beyond else [self._pending]
        self._beyond = b""
        held = sum(map(len, parts))
        while held < size and not self._ended:
            wanted = size - held
            if wanted > tail:
                wanted -= tail
            parts.append(self._read(max(wanted, 4 * KIB), parts))
            held += len(parts[-1])
        return parts

    def _read(self, size: int, unread: list[bytes]) -> bytes:
        try:
            data = (self._inflate or self._raw.read)(size)
            self._ended = not data
            return self._decoder.decode(data, self._ended).encode() if self._decoder else data
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            place = self.place(b"".join(unread).count(b"\n") + before.count(b"\n"))
            raise DataError(
                f"the text is not in that encoding: {error}", place=place, cure="Try another --encoding."
            ) from None
        except (OSError, EOFError) as error:
            if getattr(error, "errno", None) or not self._inflate:
                raise
            place = self.place(count_lines(b"".join(unread)))
            raise DataError(
                f"the compressed file is cut off or damaged ({error})",
                place=place,
                cure="Fetch the file again.",
            ) from None

    def place(self, lines_ahead: int = 0) -> str:
        """Where the next byte lies, for a message."""
        return f"{self.name}, line {self.line + lines_ahead:,}"

    def take(self, size: int) -> Block:
        """Move past `size` bytes that have been peeked at."""
        data, self._pending = self._pending[:size], self._pending[size:]
        ends = count_lines(data)
        block = Block(data, self.line, ends + (not data.endswith((b"\n", b"\r"))))
        self.offset += len(data)
        self.line += ends
        return block

    def take_line(self) -> bytes:
        """The next line with its end; empty at the end of the text."""
        size = 4 * KIB
        while True:
            data = self.peek(size)
            end = first_line_end(data)
            if end or len(data) < size:
                return self.take(end or len(data)).data
            if size > self.budget.max_record_bytes:
                raise self.too_long()
            size *= 2

    def seek(self, offset: int, line: int) -> None:
        """Go on from a later place, which an earlier reading gave."""
        if offset <= self.offset:
            return
        if self.plain and self._raw.rest.seekable():
            self._raw.rest.seek(offset)
            self._pending, self._beyond, self._ended = b"", b"", False
        else:
            while self.offset < offset and (data := self.peek(min(offset - self.offset, 1024 * KIB))):
                self.take(len(data))
        self.offset, self.line = offset, line

    def next_block(
        self, boundary: Callable[[bytes], int], size: int, limit: int | None = None
    ) -> Block | None:
        """Whole records, about `size` bytes of them. `boundary` finds where the last whole one ends."""
        longest = self.budget.max_record_bytes + 2  # with its line end
        size = min(size, longest)
        if (limit is None or limit > size) and (cut := boundary(self._peek_lines(size))):
            return self.take(cut)
        while data := self.peek(size if limit is None else min(size, limit)):
            if len(data) < size:  # the last record needs no line end
                return self.take(len(data))
            if cut := boundary(data):
                return self.take(cut)
            if size == longest:
                raise self.too_long(quoted=bool(first_line_end(data)))
            size = min(size * 2, longest)
        return None

    def blocks(self, boundary: Callable[[bytes], int], size: int, stop: int | None) -> Iterator[Block]:
        """The rest of the text, or as far as the offset `stop`."""
        while block := self.next_block(boundary, size, None if stop is None else stop - self.offset):
            yield block

    def too_long(self, *, quoted: bool = False) -> DataError:
        """The error for the record that comes next. If `quoted`, it has line ends inside it."""
        problem = f"a record is longer than {show_size(self.budget.max_record_bytes)}"
        cure = "If it is meant to be so long, raise --max-record-size, and --memory to 64 times that."
        if self._pending.endswith(bytes(64)):
            problem += ", and ends in NUL padding"
            cure = "The file was probably not written to its end. Fetch it again, or cut the NULs off."
        elif quoted:
            problem += ", or a quote opened here is never closed"
            cure += " If a CSV file's quotes are part of its text, give --quote none."
        return DataError(problem, place=self.place(), cure=cure)


def count_lines(data: bytes) -> int:
    """The line ends of any kind."""
    ends = count_bytes(data, b"\r\n")
    if b"\r" in data:
        ends -= sz.count(data, b"\r\n")
    return ends


def last_line_end(data: bytes, start: int = 0, end: int | None = None) -> int:
    """Just past the last line end, or 0. A final CR does not count: its LF may be yet to come."""
    end = len(data) - data.endswith(b"\r") if end is None else end
    feed = data.rfind(b"\n", start, end)
    return max(feed, data.rfind(b"\r", max(feed, start), end)) + 1


def first_line_end(data: bytes) -> int:
    """Just past the first line end, or 0."""
    match = re.search(rb"\r\n|\n|\r(?=.)", data, re.DOTALL)
    return match.end() if match else 0
