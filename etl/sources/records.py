"""A stream of text that never ends, cut between records so that each part can be read on its own."""

from __future__ import annotations

import io
import re
from dataclasses import replace

from etl.core.budget import Budget
from etl.core.format import Format
from etl.errors import DataError, UsageError
from etl.formats.csv_dialect import read_header
from etl.formats.inflate import codec_of
from etl.formats.sniffing import sniff_format
from etl.formats.text_input import TextInput, count_lines
from etl.sources.opening import Intake
from etl.units import show_size

_LINE = re.compile(rb"[^\n]*+\n")


class Records:
    """Takes bytes as they come, and gives whole records."""

    def __init__(self, name: str, implied: Format | None, intake: Intake, budget: Budget) -> None:
        self.name = name
        self.intake = replace(intake, format=intake.format or implied)
        self.head = b""  # the lines above the rows, with which every part begins
        self.lines = 0  # how many have been given, or kept as the head
        self.is_ready = False  # the format and the head are known
        self._budget = budget
        self._held = b""
        self._marks: list[bytes] = []  # those that can keep a line feed from ending a record
        self._record = _LINE

    def add(self, data: bytes) -> None:
        self._held += data
        if not self.is_ready and b"\n" in self._held.lstrip():
            self._begin()

    def end(self) -> None:
        """The stream has ended, which ends its last record too."""
        if self._held and not self._held.endswith(b"\n"):
            self._held += b"\n"
        if not self.is_ready:
            self._begin()
        self._record = _LINE  # An open quote is for the reader to report.

    def take(self, limit: int | None) -> tuple[bytes, int]:
        """Up to `limit` whole records, and their number."""
        held, end, records = self._held, 0, 0
        if self.is_ready and not any(mark in held for mark in self._marks):
            end, records = held.rfind(b"\n") + 1, held.count(b"\n")
        if self.is_ready and (not end or (limit is not None and records > limit)):
            end, records = self._count(limit)
        if not end and len(held) > self._budget.max_record_bytes:
            problem = f"a record is longer than {show_size(self._budget.max_record_bytes)}"
            cure = "End each line with a line feed, close each quote, or raise --max-record-size."
            raise DataError(problem, place=f"{self.name}, line {self.lines + 1:,}", cure=cure)
        taken, self._held = held[:end], held[end:]
        self.lines += count_lines(taken)
        return taken, records

    def _count(self, limit: int | None) -> tuple[int, int]:
        end = records = 0
        while records != limit and (match := self._record.match(self._held, end)):
            end, records = match.end(), records + 1
        return end, records

    def _begin(self) -> None:
        reading = self.intake.reading
        format = self.intake.format or sniff_format(io.BytesIO(self._held), self.name, reading, self._budget)
        wide = (reading.encoding or "").startswith(("utf-16", "utf-32"))
        if format.binary or wide or codec_of(self._held[:10]) or reading.footer_lines:
            cure = "Send uncompressed UTF-8 text with a record on each line, and no footer."
            raise UsageError("this input cannot be cut between rows", place="--commit-every", cure=cure)
        if format.delimiter:
            # Each part must take the same line for the header, so none may look for titles by itself.
            reading = replace(reading, skip_rows=reading.skip_rows or 0)
            quote = b'"' if reading.quote is None else reading.quote.encode()
            self._marks = list(filter(None, [quote, reading.escape.encode()]))
            self._record = _csv_record(quote, reading.escape.encode(), reading.comment.encode())
        self.intake = replace(self.intake, format=format, reading=reading)
        whole = self._held[: self._count(None)[0]]
        text = TextInput(self.name, io.BytesIO(whole), reading, self._budget, compressed=False)
        if format.delimiter and not read_header(text, reading, format.delimiter).names:
            return
        if text.line > (reading.skip_rows or 0):
            self.head = b"".join(whole.splitlines(keepends=True)[: text.line - 1])
            self._held = self._held[len(self.head) :]
            self.lines, self.is_ready = text.line - 1, True


def _csv_record(quote: bytes, escape: bytes, comment: bytes) -> re.Pattern[bytes]:
    """Any of the marks may be empty."""
    quote, escape = re.escape(quote), re.escape(escape)
    escaped = escape + rb"[\s\S]|" if escape else b""
    # A quote after a letter or a digit is text, as in 5" disk.
    quoted = rb"(?<![\w%b])%b(?:%b[^%b]|%b%b)*+%b|(?<=[\w%b])%b|" % (quote, quote, escaped, *[quote] * 6)
    record = rb"(?:%b%b[^%b%b\n]++)*+\n" % (escaped, quoted if quote else b"", quote, escape)
    return re.compile(re.escape(comment) + rb"[^\n]*+\n|" + record if comment else record)
