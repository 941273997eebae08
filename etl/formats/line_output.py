"""CSV, JSON Lines, JSON and text. Rows are rendered to lines early, and travel as one column.

Any further column holds the amounts for a control total.
"""

from __future__ import annotations

import codecs
import re
import shutil
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.encoder import Caption, Encoder, FileFacts, Segment
from etl.errors import UsageError
from etl.formats import inflate
from etl.formats.csv_delimiter import CANDIDATES
from etl.units import excerpt
from etl.values import render, totals
from etl.values.arrays import decoded, has_any, int32, payload
from etl.values.scalars import ConversionError
from etl.values.style import Style

_ZIP_BYTES = 240  # at most what an archive takes besides its one file and that file's name


def lines_batch(lines: pa.Array) -> pa.RecordBatch:
    """Finished lines, as the one column that travels to the writer."""
    return pa.RecordBatch.from_arrays([lines.view(pa.binary())], names=["line"])


class LineEncoder(Encoder):
    """Text. Each segment is compressed on its own: gzip, zstd and bzip2 all allow joined streams."""

    @property
    def line_end(self) -> str:
        return self.writing.newline

    @property
    def rewrites(self) -> bool:  # type: ignore[override]
        return self._zipped or bool(self.writing.header and self.writing.header.needs_all_rows)

    @property
    def _zipped(self) -> bool:
        return self.writing.compression == "zip"

    def check(self, text: str) -> None:
        """Refuse a character that the output's encoding lacks, or would turn into another."""
        encoding = self.writing.encoding
        if encoding is None:
            return
        try:
            if text.encode(encoding).decode(encoding) == text:
                return
        except UnicodeError:
            pass
        lacking = next(
            (each for each in text if each.encode(encoding, "replace").decode(encoding) != each), ""
        )
        raise ConversionError(f"{encoding} has no character {lacking!r}")

    def render_lines(self, lines: pa.Array) -> pa.RecordBatch:
        return self._checked(
            lines if self.line_end == "\n" else pc.replace_substring(lines, "\n", self.line_end)
        )

    def _checked(self, lines: pa.Array) -> pa.RecordBatch:
        if self.writing.encoding:
            self.check(str(payload(lines), "utf-8"))
        return lines_batch(lines)

    def heading(self, facts: FileFacts) -> str:
        return self._caption(self.writing.header, facts)

    def closing(self, facts: FileFacts) -> str:
        return self._caption(self.writing.footer, facts)

    def _caption(self, caption: Caption | None, facts: FileFacts) -> str:
        text = caption.fill(facts) if caption else ""
        return re.sub(r"\r\n?|\n", self.writing.newline, text + "\n") if text else ""

    def head(self, facts: FileFacts) -> bytes:
        text = self.heading(facts).encode(self.writing.encoding or "utf-8")
        return bytes(self._compress(text)) if text else b""

    def encode(self, table: pa.Table) -> Segment:
        parts = [payload(chunk) for chunk in table.column(0).chunks]
        data = self._store(self._trim(parts[0] if len(parts) == 1 else b"".join(parts)))
        return Segment(data, sums={name: totals.total(table[name]) for name in table.column_names[1:]})

    def _trim(self, lines: Any) -> Any:
        return lines

    def tail(self, facts: FileFacts, notes: Iterable[tuple[int, bytes]]) -> Iterable[bytes]:
        text = self.closing(facts)
        return [bytes(self._store(text.encode()))] if text or not facts.rows else []

    def overhead_bytes(self, facts: FileFacts) -> int:
        deferred = len(self.head(facts)) if self.rewrites else 0
        if self._zipped:
            deferred += _ZIP_BYTES + 2 * len(self._member(facts).encode())
        return deferred + sum(map(len, self.tail(facts, ())))

    def rewrite(self, draft: Path, final: Path, facts: FileFacts) -> None:
        if self._zipped:
            from etl.formats import zip_output

            zip_output.wrap(self.head(facts), draft, final, self._member(facts))
            return
        with draft.open("rb") as body, final.open("wb") as file:
            file.write(self.head(facts))
            shutil.copyfileobj(body, file)

    def _member(self, facts: FileFacts) -> str:
        """The name of the file within a zip archive."""
        assert self.writing.name is not None
        name = self.writing.name.fill(facts)
        return name[: -len(".zip")] if name.lower().endswith(".zip") else name

    def _store(self, utf8: Any) -> Any:
        if encoding := self.writing.encoding:
            # Only the head may begin with a byte order mark.
            utf8 = str(utf8, "utf-8").encode(encoding).removeprefix("".encode(encoding))
        return self._compress(utf8)

    def _compress(self, data: Any) -> Any:
        codec = self.writing.compression
        return inflate.compress(codec, data) if codec else data


class CsvEncoder(LineEncoder):
    """A line of names, then a line for each row. Unless asked, a field is quoted only where it must be."""

    def render(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self._lines(batch, [None] * batch.num_columns)

    def render_spelled(self, batch: pa.RecordBatch, spelled: pa.RecordBatch) -> pa.RecordBatch:
        return self._lines(batch, spelled.columns)

    def heading(self, facts: FileFacts) -> str:
        return super().heading(facts) if self.writing.header else self._names

    @cached_property
    def _names(self) -> str:
        if not self.schema:
            return ""
        delimiter, names = self.writing.delimiter, pa.array(self.schema.names, pa.string())
        # Any separator that a reader might guess at is quoted here, where readers look for one.
        separators = delimiter + (CANDIDATES if self.writing.style.quote != "none" else "")
        try:
            fields = self._quoted(names, pa.string(), separators)
        except ConversionError as error:
            raise UsageError(
                f"the name {error}", place="--out-quote", cure="Rename it with --select."
            ) from None
        return delimiter.join(fields.to_pylist()) + self.line_end

    def _lines(self, batch: pa.RecordBatch, spelled: list[pa.Array | None]) -> pa.RecordBatch:
        delimiter, style = self.writing.delimiter, self.writing.style
        separators = delimiter + (CANDIDATES if batch.num_columns == 1 and style.quote != "none" else "")
        fields = []
        for name, column, spelling in zip(batch.schema.names, batch.columns, spelled, strict=True):
            try:
                fields.append(self._fields(column, spelling, separators))
            except ConversionError as error:
                raise ConversionError(f"column {name!r}: {error}") from None
        ended = render.suffixed(fields.pop().fill_null(style.null), self.line_end)
        lines = pc.binary_join_element_wise(
            *fields, ended, delimiter, null_handling="replace", null_replacement=style.null
        )
        return self._checked(lines)

    def _fields(self, column: pa.Array, spelled: pa.Array | None, separators: str) -> pa.Array:
        """A column's values as they stand in the file. Nulls stay null."""
        style = self.writing.style
        if pa.types.is_dictionary(column.type) and style.is_standard:
            return self._fields(column.dictionary, None, separators).take(column.indices)
        column = decoded(column)  # An entry of the dictionary that no row uses must not make a bad row.
        texts = style.text(column, spelled)
        harmless = spelled is None and style.is_standard and pa.types.is_primitive(column.type)
        if harmless and not separators.strip(CANDIDATES):
            return texts  # No number or time holds one of the usual separators.
        return self._quoted(texts, column.type, separators)

    def _quoted(self, texts: pa.Array, type: pa.DataType, separators: str) -> pa.Array:
        style = self.writing.style
        if style.quotes(type):
            return _in_quotes(texts)
        if style.quote == "none":
            _require_bare(texts, separators, style)
            return texts
        needed = _need_quotes(texts, separators, style.null)
        return pc.if_else(needed, _in_quotes(texts), texts) if needed.true_count else texts


def _in_quotes(texts: pa.Array) -> pa.Array:
    return render.quoted(pc.replace_substring(texts, '"', '""') if has_any(texts, b'"') else texts)


def _holding(texts: pa.Array, characters: str) -> pa.Array:
    listed = "".join(f"\\x{{{ord(each):x}}}" for each in characters)
    return pc.match_substring_regex(texts, f"[{listed}]")


def _need_quotes(texts: pa.Array, separators: str, null: str) -> pa.Array:
    """The texts that hold a separator, a quote or a line end, and those that would pass for null."""
    special = separators + '"\r\n'
    needed = pc.equal(pc.binary_length(texts), int32(0))
    if null:
        needed = pc.or_(needed, pc.equal(texts, null))
    if has_any(texts, special.encode()):
        needed = pc.or_(needed, _holding(texts, special))
    if has_any(texts, codecs.BOM_UTF8[:1]):  # A reader would drop it from the start of a file.
        needed = pc.or_(needed, pc.starts_with(texts, "\ufeff"))
    return needed


def _require_bare(texts: pa.Array, separators: str, style: Style) -> None:
    """Raise ConversionError for a text that cannot do without quotes."""
    special = separators + "\r\n"
    if has_any(texts, special.encode()) and (broken := texts.filter(_holding(texts, special))):
        problem = "holds the separator or a line break, and --out-quote is none"
        raise ConversionError(f"{excerpt(broken[0].as_py())} {problem}")
    if (style.null or style.read_back) and pc.equal(texts, style.null).true_count:
        raise ConversionError(f"{style.null!r} without quotes would be null; give another --out-null")


class JsonLinesEncoder(LineEncoder):
    """An object on each line."""

    holds_empty_rows = True

    def render(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self._checked(
            render.json_objects(batch.schema.names, batch.columns, batch.num_rows, self.line_end)
        )


class JsonEncoder(JsonLinesEncoder):
    """One array, with an object on each line."""

    @property
    def line_end(self) -> str:
        return "," + self.writing.newline

    @cached_property
    def joiner(self) -> bytes:  # type: ignore[override]
        return bytes(self._store(self.line_end.encode()))

    def heading(self, facts: FileFacts) -> str:
        return "[" + self.writing.newline

    def closing(self, facts: FileFacts) -> str:
        return (self.writing.newline if facts.rows else "") + "]" + self.writing.newline

    def _trim(self, lines: Any) -> Any:
        return memoryview(lines)[: -len(self.line_end)]
