"""CSV and TSV: parsed as text, then typed where that harms no value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import ArrowBatch
from etl.core.log import Log
from etl.core.read_options import ReadOptions
from etl.core.source import Scan, Split, WrongGuess
from etl.formats.csv_dialect import Dialect, read_header
from etl.formats.csv_records import CsvRecords
from etl.formats.text_columns import TextColumns
from etl.formats.text_input import Block, TextInput, count_lines
from etl.values.shape import Shape

_MANY_COLUMNS = (128, 2048)


def splits(
    text: TextInput, reading: ReadOptions, start: tuple[int, int], stop: int | None, usual: str
) -> Iterator[Split]:
    """The blocks of a file. `usual` is the separator that its format's name implies."""
    dialect = read_header(text, reading, usual)
    text.seek(*start)
    # Each column of each block has a fixed cost, so wide files get longer blocks.
    size = text.budget.chunk_bytes
    size *= 1 + sum(len(dialect.names) >= many for many in _MANY_COLUMNS)
    empty = True
    for block in text.blocks(dialect.last_record_end, size, stop):
        empty = False
        *earlier, final = _with_few_cells(block, dialect, size) if dialect.pads_rows else [block]
        for part in earlier:
            split = CsvSplit(text.name, part, dialect, reading, last=False)
            split.midway = True
            yield split
        yield CsvSplit(text.name, final, dialect, reading, last=text.at_end)
    if empty:  # the header still names the columns
        yield CsvSplit(text.name, Block(b"", text.line, 0), dialect, reading)


def _with_few_cells(block: Block, dialect: Dialect, most: int) -> list[Block]:
    """The block in parts, since a padded row takes a cell for every column however short it is."""
    data = block.data
    cut = dialect.last_record_end(data[: len(data) // 2]) or dialect.last_record_end(data[:-1])
    if not cut or block.lines * max(len(dialect.names), 16) <= most:
        return [block]
    lines = count_lines(data[:cut])
    halves = Block(data[:cut], block.line, lines), Block(data[cut:], block.line + lines, block.lines - lines)
    return [part for half in halves for part in _with_few_cells(half, dialect, most)]


class CsvSplit(Split):
    def __init__(
        self, source: str, block: Block, dialect: Dialect, reading: ReadOptions, *, last: bool = True
    ) -> None:
        self.source = source
        self.block = block
        self.dialect = dialect
        self.last = last
        self.reading = reading
        spelling = reading.spelling
        self.spelling = replace(
            spelling, blanks_are_null=dialect.all_quoted, semicolons=dialect.marks.delimiter == ";"
        )
        self.weight = len(block.data) + 1
        self.settled = not dialect.spare
        self.plain = not (dialect.all_quoted or spelling.decimal or spelling.date_formats)

    def survey(self, scan: Scan, log: Log) -> Shape:
        texts, columns = self._read(scan, log)
        return Shape("objects", fields=columns.shapes(), bare_nulls=self._has_bare_nulls(texts))

    def batches(self, scan: Scan, log: Log) -> Iterator[ArrowBatch]:
        for notice in self.dialect.notices:
            log.notice(notice)
        texts, columns = self._read(scan, log)
        log.counts.read += len(texts)
        if self.dialect.all_quoted and scan.shape and not scan.shape.bare_nulls:
            if scan.guessed and self._has_bare_nulls(texts):
                raise WrongGuess
            columns = columns.without_blanks()  # the file has no other way to write null
        yield columns.typed(log)

    def _read(self, scan: Scan, log: Log) -> tuple[ArrowBatch, TextColumns]:
        """The good rows as they stand in the file, and those of their columns that are in use."""
        records = CsvRecords(self.source, self.block, self.dialect, last=self.last)
        texts = records.read(log, numbered=not scan.guessed)
        columns = dict(zip(self.dialect.names, texts.arrow.columns, strict=True))
        for name in self.dialect.names[::-1][: self.dialect.spare]:
            if _holds_a_value(self.spelling.without_nulls(columns[name])):
                break
            del columns[name]
        wanted = {
            name: self.spelling.without_nulls(each) for name, each in columns.items() if scan.wants(name)
        }
        for name in wanted.keys() & self.reading.types.keys():
            wanted[name] = self.reading.style.standard(wanted[name], self.reading.types[name])
        return texts, TextColumns(wanted, texts.origin, texts.records, self.spelling, scan, records.place)

    def _has_bare_nulls(self, texts: ArrowBatch) -> bool:
        return self.dialect.all_quoted and any(column.null_count for column in texts.arrow.columns)


def _holds_a_value(texts: pa.Array) -> bool:
    return bool(pc.max(pc.binary_length(pc.ascii_trim_whitespace(texts))).as_py())
