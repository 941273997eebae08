"""Where the records and fields of standard CSV begin and end. A quote opens a field only at its start."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

import pyarrow as pa
import pyarrow.compute as pc

from etl.formats.csv_bitmaps import quotes_pair_up
from etl.formats.text_input import LINE, last_line_end
from etl.values.arrays import as_array, batch_of, has_any, has_match, payload, single
from etl.values.shape import MAX_COLUMNS


def _repeats(pattern: bytes) -> bytes:
    """`(?:pattern)*`, in groups: the matcher keeps memory for each repeat that it could go back to."""
    return rb"(?>(?:%b){1,500})*" % pattern


INSIDE = rb'[^"]*+' + _repeats(rb'""[^"]*+')


class Syntax:
    """CSV with this one-byte separator. If `spaced`, a quote also opens a field after spaces."""

    def __init__(self, delimiter: bytes, spaced: bool) -> None:
        self.delimiter = delimiter
        self._mark = b"\\x%02x" % delimiter[0]
        self._opener = rb'"(?<![^%b\r\n]")' % self._mark
        start = rb'(?:%b|%b +")' % (self._opener, self._mark) if spaced else self._opener
        self._quoted = re.compile(start + INSIDE + b'"?')
        # An odd run of quotes after an ordinary character closes a field or stands in an unquoted one.
        # Either way what follows is outside quotes, whatever came before.
        self._outside = re.compile(rb'"(?<=[^"%b\r\n ]")(?:"")*(?=[^"])' % self._mark)

    @cached_property
    def _field(self) -> re.Pattern[bytes]:
        return re.compile(rb'(?:"%b"|(?!")[^%b\r\n]*+)' % (INSIDE, self._mark))

    @cached_property
    def _record(self) -> re.Pattern[bytes]:
        field = self._field.pattern
        return re.compile(field + _repeats(self._mark + field) + rb"(?:\r\n?|\n|\Z)")

    def last_record_end(self, data: bytes) -> int:
        """Looks only at the tail, as far back as it takes to be sure of being outside quotes."""
        end = len(data) - data.endswith(b"\r")
        reach = 512
        while reach < end:
            anchor = self._outside.search(data, end - reach, end)
            if anchor and (cut := self._last_end_after(data, anchor.end(), end)):
                return cut
            reach *= 16
        return self._last_end_after(data, 0, end)

    def _last_end_after(self, data: bytes, start: int, end: int) -> int:
        """The last line end outside quotes, or 0. `start` lies outside them."""
        cut = 0
        if data.find(b'"', start, end) >= 0:
            for quoted in self._quoted.finditer(data, start, end):
                cut = last_line_end(data, start, quoted.start()) or cut
                start = quoted.end()
        return last_line_end(data, start, end) or cut

    def record_end(self, data: bytes, start: int) -> int:
        """Just past the record that starts there, even if its quotes are not in order."""
        part = rb'%b|[^"\r\n]++|"' % self._quoted.pattern
        record = re.compile(_repeats(part) + rb"(?:\r\n?|\n|)").match(data, start)
        assert record is not None
        return record.end()

    def well_quoted(self, data: bytes) -> bool:
        """Arrow lets an unclosed quote swallow the next rows, and drops the quotes of `"a"b`."""
        if b'"' not in data or quotes_pair_up(data, self.delimiter):
            return True
        # A quote may also be text within an unquoted field, as in 5" disk.
        ends = rf"{self._mark.decode()}\r\n"
        field = rf'(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*)?'
        return has_match(data, rf"\A{field}(?:[{ends}]{field})*\z")

    def records(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        """Each record, and whether its quotes are in order. Where they are not, one line stands for it."""
        at = 0
        while at < len(data):
            record = self._record.match(data, at)
            match = record or LINE.match(data, at)
            assert match is not None
            yield match[0], record is not None
            at = match.end()

    def padded(self, data: bytes, width: int) -> tuple[bytes, int]:
        """With separators added to each record that has too few, and the number of records.

        It is right only if the text parses to that many, which the caller must check.
        """
        mark = self._mark.decode()
        text = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").removesuffix(b"\n")
        lines = bare = pc.split_pattern(as_array(text), "\n").values
        if b'"' in data and quotes_pair_up(data, self.delimiter) and not _has_quoted_cr(data):
            outside = pc.split_pattern(as_array(text), '"').values[::2]
            lines, bare = (
                _joined_while_quoted(lines),
                pc.split_pattern(as_array(payload(outside)), "\n").values,
            )
        elif b'"' in data:
            bare = pc.replace_substring_regex(lines, rf'(^|{mark})"(?:[^"]|"")*"', r"\1")
        missing = pc.max_element_wise(pc.subtract(width - 1, pc.count_substring(bare, self.delimiter)), 0)
        whole = pc.binary_join_element_wise(lines, pc.binary_repeat(self.delimiter, missing), b"\n", b"")
        blank = pc.and_(pc.greater(missing, 0), pc.match_substring_regex(lines, rf"^[ \t\x00\x1a{mark}]+$"))
        if blank.true_count:
            whole = pc.if_else(blank, b"\n", whole)
        return payload(whole).to_pybytes(), len(lines)

    def has_quoted_field(self, record: bytes) -> bool:
        return self._quoted.search(record) is not None

    def width(self, record: bytes) -> int:
        """How many fields a record has."""
        return self._quoted.sub(b"", record).count(self.delimiter) + 1

    def fields(self, record: bytes) -> list[bytes]:
        """The fields as written, quotes included; of too many, just enough to show it."""
        if b'"' not in record:
            return record.rstrip(b"\r\n").split(self.delimiter, MAX_COLUMNS)
        fields: list[bytes] = []
        at = 0
        while len(fields) <= MAX_COLUMNS and (match := self._field.match(record, at)):
            fields.append(match[0])
            at = match.end() + 1
            if record[match.end() : at] != self.delimiter:
                break
        return fields

    def unspace(self, data: bytes, *, many: bool) -> bytes:
        """Drop the space, or all the spaces, after each separator."""
        if not many and b'"' not in data:
            return data.replace(self.delimiter + b" ", self.delimiter)
        spaces = b" +" if many else b" "
        pattern = rb'(%b%b"?)|(%b)(?: +("%b"?)|%b)' % (self._opener, INSIDE, self._mark, INSIDE, spaces)
        return re.sub(pattern, rb"\1\2\3", data)


def _has_quoted_cr(data: bytes) -> bool:
    return b"\r" in data and has_any(pc.split_pattern(as_array(data), '"').values[1::2], b"\r")


def _joined_while_quoted(lines: pa.Array) -> pa.Array:
    """A record ends at each line that brings the number of quotes so far to an even one."""
    odd = pc.bit_wise_and(pc.cumulative_sum(pc.count_substring(lines, '"')), 1)
    ends = pc.add(pc.indices_nonzero(pc.equal(odd, 0)).cast(pa.int32()), pa.scalar(1, pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, lines), b"\n")


@cache
def syntax(delimiter: str, spaced: bool = False) -> Syntax:
    return Syntax(delimiter.encode(), spaced)


def unquote(field: bytes) -> bytes:
    return field[1:-1].replace(b'""', b'"') if field.startswith(b'"') else field


def read_texts(data: bytes, names: Sequence[str], delimiter: str = ",", null: str = "") -> pa.RecordBatch:
    """Well-quoted records as columns of text, with `null` as null where it is not quoted.

    Raises ArrowInvalid if a record has the wrong number of fields. The text is not checked to be UTF-8.
    """
    import pyarrow.csv

    if not data or not names:
        return batch_of([pa.array([], pa.string())] * len(names), names, 0)
    if data.startswith(codecs.BOM_UTF8):  # Arrow would drop it
        return read_texts(b"\n" + data, names, delimiter, null).slice(1)
    if not data.endswith((b"\n", b"\r")):
        data += b"\n"
    # One block, or Arrow alters a quoted CRLF that lies across the edge.
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[null],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
    return batch_of(list(map(single, table.columns)), names, table.num_rows)
