"""Many small text files, read as one. Each split has a fixed cost, which a hundred rows do not repay."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, TypeVar

from etl.core.batch import Batch
from etl.core.format import InputFile
from etl.core.log import Log, Stretch, whereabouts
from etl.core.read_options import ReadOptions
from etl.core.source import Scan, Split
from etl.errors import DataError
from etl.formats.text_input import TextInput, count_lines
from etl.values import shape as shapes
from etl.values.frozen import frozen
from etl.values.shape import Shape

if TYPE_CHECKING:
    from etl.formats.text import TextFormat

T = TypeVar("T")
_NAME = "\0"  # of the joined text, in messages that are yet to get the real file's name
_PLACE = re.compile(r"\0(?:, line (\d+(?:,\d{3})*))?")
_SMALL_SHARE = 8  # a small file takes at most this share of a split


@frozen
class SmallText:
    """All of a file's text, whose first line has the number `line`."""

    data: bytes
    line: int


def join(
    format: TextFormat,
    files: Iterator[InputFile],
    read: Callable[[InputFile, int], SmallText | None],
    size: int,
) -> JoinedSplit | None:
    """As many of the first files as begin alike and come to about `size` bytes, if that is more than one."""
    taken: list[InputFile] = []
    parts: list[bytes] = []
    stretches: list[Stretch] = []
    line, held = 1, 0
    for file, text in _read_ahead(files, read, size // _SMALL_SHARE):
        head = None if text is None else format.joinable_head(text.data, file.reading)
        if text is None or head is None or (parts and head != parts[0]):
            break
        head_lines = 1 if head else 0
        if not parts:
            parts.append(head)
            line += head_lines
        body = text.data[len(head) :]
        parts.append(body if body.endswith(b"\n") or not body else body + b"\n")
        taken.append(file)
        stretches.append(Stretch(line, file.place, text.line + head_lines))
        line += count_lines(parts[-1])
        held += len(text.data) + len(file.place)
        if held >= size:
            break
    return JoinedSplit(format, taken, parts, stretches) if len(taken) > 1 else None


def _read_ahead(
    files: Iterator[InputFile], read: Callable[[InputFile, int], SmallText | None], most: int
) -> Iterator[tuple[InputFile, SmallText | None]]:
    """A remote store is asked for several files at once, once the first two have shown that they join."""
    waiting: list[InputFile] = []

    def together() -> Iterator[tuple[InputFile, SmallText | None]]:
        if len(waiting) < 2:
            return ((file, read(file, most)) for file in waiting)
        with ThreadPoolExecutor(len(waiting)) as pool:
            return zip(waiting, pool.map(read, waiting, [most] * len(waiting)), strict=True)

    for number, file in enumerate(files):
        if file.blob.size > most:
            break
        waiting.append(file)
        if number < 2 or len(waiting) >= file.blob.store.concurrency:
            yield from together()
            waiting = []
    yield from together()


class JoinedSplit(Split):
    """If the joined text has a bad row or calls for a notice, its files are read one by one after all."""

    def __init__(
        self, format: TextFormat, files: Sequence[InputFile], parts: list[bytes], stretches: list[Stretch]
    ) -> None:
        self.format = format
        self.files = files
        self.data = b"".join(parts)
        self.ends = list(accumulate(map(len, parts)))  # of the head, and of each file's body
        self.stretches = stretches
        self.weight = len(self.data) + 1
        self.progress = sum(file.blob.size for file in files)

    def survey(self, scan: Scan, log: Log) -> Shape:
        found = self._at_once(lambda split, log: [split.survey(scan, log)], log)
        if found is None:
            found = [split.survey(scan, log) for split in self._one_by_one(scan)]
        return self._with_real_places(reduce(shapes.merge_records, found, shapes.EMPTY_RECORD))

    def batches(self, scan: Scan, log: Log) -> Iterator[Batch]:
        found = self._at_once(lambda split, log: list(split.batches(scan, log)), log)
        if found is None:
            for split in self._one_by_one(scan):
                yield from split.batches(scan, log)
            return
        for batch in found:
            batch.origin.source, batch.origin.stretches = self.files[0].place, self.stretches
            yield batch

    def _at_once(self, work: Callable[[Split, Log], list[T]], log: Log) -> list[T] | None:
        first = self.files[0]
        # The text has been decoded, and has lost the lines that were to be skipped.
        skip_rows = None if first.reading.skip_rows is None else 0
        reading = replace(first.reading, encoding=None, skip_rows=skip_rows, footer_lines=0)
        strict = Log(0)

        def text(size: int | None = None) -> TextInput:
            return TextInput(_NAME, io.BytesIO(self.data[:size]), reading, first.budget, compressed=False)

        with suppress(DataError):
            # Lines that one file shows to be titles can pass for rows once they repeat.
            bodies = (self.data[start:end] for start, end in pairwise(self.ends))
            for size, checked in ((self.ends[1], ()), (None, bodies)):
                if not self.format.reads_joined(text(size), reading, self.ends[0], checked):
                    return None
            found = [
                each
                for split in self.format.cut(text(), reading, (0, 0), None)
                for each in work(split, strict)
            ]
            if not strict.notices:
                log.counts.add(strict.counts)
                return found
        return None

    def _one_by_one(self, scan: Scan) -> Iterator[Split]:
        for file in self.files:
            for split, _ in self.format.splits(file, scan, (0, 0), None):
                yield split

    def _with_real_places(self, shape: Shape) -> Shape:
        def real(match: re.Match[str]) -> str:
            if not match[1]:
                return self.files[0].place
            source, line = whereabouts(self.stretches, int(match[1].replace(",", "")))
            return f"{source}, line {line:,}"

        fields = {name: self._with_real_places(each) for name, each in shape.fields.items()}
        evidence = shape.evidence.reworded(lambda text: _PLACE.sub(real, text))
        return replace(shape, why=_PLACE.sub(real, shape.why), evidence=evidence, fields=fields)


def treats_files_alike(reading: ReadOptions) -> bool:
    """Whether these options mean the same for several files as for their joined text."""
    harmless = ("delimiter", "encoding", "skip_rows", "no_header", "spelling", "names", "footer_lines")
    return ReadOptions(**{name: getattr(reading, name) for name in harmless}) == reading
