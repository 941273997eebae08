"""The marks, header and habits of a CSV file, from its first lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from etl.core.read_options import ReadOptions
from etl.errors import DataError
from etl.formats.csv_delimiter import (
    CANDIDATES,
    MOST_TITLE_LINES,
    SAMPLE_RECORDS,
    bare_lines,
    choose_delimiter,
    other_delimiter,
    spaces_after,
)
from etl.formats.csv_marks import Marks
from etl.formats.csv_quotes import is_never_quoted
from etl.formats.csv_syntax import Syntax, syntax
from etl.formats.csv_titles import Record, find_title, is_second_header
from etl.formats.text_input import HEAD_BYTES, TextInput, count_lines, last_line_end
from etl.units import count, excerpt, show_size
from etl.values.arrays import is_utf8
from etl.values.exact_json import NOT_UTF8
from etl.values.frozen import frozen
from etl.values.names import distinct_names
from etl.values.shape import check_width
from etl.values.sniff import kind_of

_OTHER_FORMATS = {
    rb"PAR1\x15": ("Parquet", "Say so with --input-format parquet."),
    rb'(?:\[\s*)?\{\s*"[^"\r\n]*"\s*:': ("JSON", "Say so with --input-format json."),
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": ("a workbook or a zip archive", "Unpack it, or save it as CSV."),
    rb"(?i)\s*<(?:!doctype html|html[\s>])": ("a web page", "Fetch the file itself; it may need a login."),
}
_EMPTY_LINES = re.compile(rb"(?:(?:[ \t]*|[ ,]*|[ ;]*|[ |]*)(?:\r\n|\n|\r(?=[^\n])))++")
_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t|]*(?:\r\n?|\n|\Z)', re.IGNORECASE)
_NEEDLESSLY_QUOTED = re.compile(rb'"[^",;\t|\r\n]+"')
_DATE_NAME = re.compile(r"(?i)(?:^|[\W_])(?:date|day|datum)$")
_SERIAL = re.compile(rb"4[0-9]{4}(?:\.[0-9]+)?")  # the years 2009 to 2036
_COMMENT_BYTES = 4 * HEAD_BYTES
_COMMENTS = re.compile(rb"#[#\s]")
_FENCE = "```"
_WIDE_TEXT = re.compile(rb"\0{0,3}(?:[^\0]\0{1,3}){2}|(?:[^\0]{1,9}\0){4}")
_NUL_PADDING = re.compile(rb"\0\0(?<=[^\0\r\n]\0\0)\0*+[^\0]")
_FOUR_LINES = re.compile(rb"(?:#[^\r\n]*+[\r\n]++)*+(?:[^\r\n]*+(?:\r\n?+|\n)){4}")  # below any comments


@frozen
class Dialect:
    """All that it takes to read any block of a file."""

    marks: Marks
    names: tuple[str, ...] = ()
    spaces: int = 0  # after each separator: none, one, or 2 for any number
    spare: int = 0  # so many columns at the end have no name, and are dropped if they stay empty
    all_quoted: bool = False
    sure_of_quotes: bool = False  # they are known to enclose fields
    pads_rows: bool = False  # a short row has nulls for its missing fields
    nul_padded: bool = False  # fields are filled up with NUL
    null: str = ""  # what stands for null, where it is not quoted
    tidy: bool = True  # skip empty rows
    notices: tuple[str, ...] = ()

    @property
    def syntax(self) -> Syntax:
        """That of the text which `standard` gives."""
        return syntax(self.marks.standard_delimiter, self.spaces > 0)

    def last_record_end(self, data: bytes) -> int:
        return self.marks.last_record_end(data, self.spaces > 0)

    def standard(self, data: bytes) -> bytes:
        """Whole records as standard CSV, on the same lines."""
        data = self.marks.recode(data.rstrip(b"\0") if self.tidy and data.endswith(b"\0\0") else data)
        return self.syntax.unspace(data, many=self.spaces > 1) if self.spaces else data


def read_header(text: TextInput, reading: ReadOptions, usual: str) -> Dialect:
    """Work out the dialect, and leave `text` at the first row of data."""
    marks = Marks(
        reading.delimiter or usual,
        '"' if reading.quote is None else reading.quote,
        reading.escape,
        reading.comment,
    )
    if reading.names is not None:
        return Dialect(marks, reading.names, sure_of_quotes=True, tidy=False, null=reading.style.null)
    named = _take_sep_line(text)
    delimiter = reading.delimiter or named
    _refuse_other_format(text)
    if text.peek(3) == _FENCE.encode() and not marks.comment:  # It was copied from a Markdown page.
        marks = replace(marks, comment=_FENCE)
    _take_empty_lines(text, marks.comment, reading)
    candidates = [replace(marks, delimiter=each) for each in ([delimiter] if delimiter else CANDIDATES)]
    head = _head(text, candidates)
    if not head.strip():
        text.take(len(head))
        return Dialect(marks)
    if b"\0" in head[:200]:
        _refuse_nuls(head[:200], text.name)

    lines = bare_lines(marks.without_comments(replace(marks, delimiter=",").recode(head.rstrip(b"\0"))))
    marks = replace(marks, delimiter=delimiter or choose_delimiter(lines, usual, text.name))
    notices = []
    if reading.skip_rows is None and (skipped := _skip_title(text, head, _spaced(marks, head))):
        notices.append(skipped)
        head = _head(text, [marks])
    if (
        reading.quote is None
        and not marks.escape
        and is_never_quoted(_first_lines(text, marks), Dialect(marks).syntax)
    ):
        notices.append(f"{text.name} has stray quotes, so all quotes are read as text, as with --quote none")
        marks = replace(marks, quote="")
        head = _head(text, [marks])
    dialect = _read_names(text, head, _spaced(marks, head), reading)
    if len(dialect.names) == 1 and not delimiter and (other := other_delimiter(lines)):
        notices.append(f"{text.name} {other}")
    nul_padded = _NUL_PADDING.search(head) is not None
    if nul_padded:
        notices.append(f"the fields of {text.name} are padded with NUL characters, which are dropped")
    return replace(
        dialect, pads_rows=reading.pad_rows, nul_padded=nul_padded, notices=(*notices, *dialect.notices)
    )


def _take_empty_lines(text: TextInput, comment: str, reading: ReadOptions) -> None:
    """Move past the comments at the top, and past empty lines unless they may be rows."""
    while True:
        if comment and text.peek(len(comment.encode())) == comment.encode():
            text.take_line()
        elif not reading.no_header and (empty := _EMPTY_LINES.match(text.peek(4096))):
            text.take(empty.end())
        else:
            return


def _refuse_nuls(start: bytes, place: str) -> None:
    """In UTF-16 and UTF-32, NULs stand between the letters. Padding stands before a separator."""
    if not start.strip(b"\0"):
        cure = "It was probably not written to its end. Fetch it again."
        raise DataError("the file starts with NUL padding in place of a header", place=place, cure=cure)
    if _WIDE_TEXT.match(start) or start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise DataError(NOT_UTF8, place=place)


def _take_sep_line(text: TextInput) -> str | None:
    """The separator that Excel's `sep=;` names."""
    line = _SEP_LINE.match(text.peek(64))
    if line is None:
        return None
    text.take(line.end())
    return line[1].decode()


def _refuse_other_format(text: TextInput) -> None:
    for start, (format, cure) in _OTHER_FORMATS.items():
        if re.match(start, text.peek(256)):
            raise DataError(f"this is {format}, not CSV", place=text.name, cure=cure)


def _head(text: TextInput, candidates: list[Marks]) -> bytes:
    """Whole records from the start, by any of the marks: several, unless they are very long."""
    longest = text.budget.max_record_bytes + 2  # with its line end
    size = min(HEAD_BYTES, longest)
    while len(head := text.peek(size)) == size:
        cuts = [marks.last_record_end(head, spaced=True) for marks in candidates]
        if _FOUR_LINES.match(head, 0, min(cuts)):
            return head[: min(cuts)]
        if size >= _COMMENT_BYTES and count_lines(head[: min(cuts)]) > 3:  # They all start with `#`.
            if _COMMENTS.match(head, last_line_end(head, 0, min(cuts) - 2)):
                problem = f"it starts with more than {show_size(_COMMENT_BYTES)} of what look like comments"
                raise DataError(problem, place=text.name, cure="Give --comment '#' to pass over them.")
            return head[: min(cuts)]
        if size == longest:
            if not any(cuts):
                raise text.too_long(quoted=count_lines(head) > 0)
            return head[: min(cuts) or max(cuts)]
        size = min(4 * size, longest)
    return head


def _first_lines(text: TextInput, marks: Marks) -> list[bytes]:
    head = text.peek(HEAD_BYTES)
    if b'"' not in head:
        return []
    whole = head if len(head) < HEAD_BYTES else head[: last_line_end(head)]
    return marks.without_comments(marks.recode(whole)).splitlines()


def _spaced(marks: Marks, head: bytes) -> Dialect:
    data = marks.without_comments(marks.recode(head))
    if marks.standard_delimiter.encode() + b" " not in data:
        return Dialect(marks)
    return Dialect(marks, spaces=spaces_after(marks.standard_delimiter, bare_lines(data)))


def _skip_title(text: TextInput, head: bytes, dialect: Dialect) -> str:
    """Move past the lines above the table, and give a notice of them. Where in doubt, ask."""
    if _starts_with_table(dialect.marks.without_comments(dialect.standard(head)), dialect.syntax):
        return ""
    records = list(_filled_records(head, dialect))
    title = find_title(records, dialect.marks.standard_delimiter) if records else None
    if title is None:
        return ""
    first, last = excerpt(records[0].text), text.line - 1 + title.lines
    if not title.certain:
        other = " and a --delimiter that the file does not use" if len(records[0].cells) == 1 else ""
        raise DataError(
            f"{first} looks like a title above the header on line {last + 1:,}",
            place=text.place(),
            cure=f"Skip {count(last, 'line')} with --skip-rows {last}."
            f" If it is the header, give --skip-rows 0{other}.",
        )
    _take_lines(text, head, title.lines)
    return f"skipped {count(last, 'line')} above the table in {text.name}, from {first} on"


def _starts_with_table(data: bytes, syntax: Syntax) -> bool:
    """A quick look that settles most files: a full first record, and more that are as wide."""
    records = [record for record, _ in islice(syntax.records(data), SAMPLE_RECORDS)]
    if not records or data.startswith(b"#") or not b"".join(syntax.fields(records[0])[-1:]).strip(b'" '):
        return False
    return len(set(map(syntax.width, records))) == 1 and syntax.width(records[0]) > 1


def _filled_records(head: bytes, dialect: Dialect) -> Iterator[Record]:
    """The comments at the top, and enough records to see a table below a long title."""
    line = records = 0
    for record, well_quoted in dialect.syntax.records(dialect.standard(head)):
        fields = dialect.syntax.fields(record) if well_quoted else record.split(dialect.syntax.delimiter)
        cells = dialect.marks.texts(fields)
        if any(cells) and not dialect.marks.is_comment(record):
            yield Record(line, record.strip().decode(errors="replace"), cells)
            records += bool(records) or not record.startswith(b"#")
        if records == MOST_TITLE_LINES:
            return
        line += dialect.marks.count_lines(record)


def _take_lines(text: TextInput, head: bytes, lines: int) -> bytes:
    return text.take(sum(map(len, head.splitlines(keepends=True)[:lines]))).data


def _read_names(text: TextInput, head: bytes, dialect: Dialect, reading: ReadOptions) -> Dialect:
    """Complete the dialect from the header and the rows below it."""
    place = text.place()
    data = dialect.marks.without_comments(dialect.standard(head))
    records = list(islice(dialect.syntax.records(data), SAMPLE_RECORDS))
    header, well_quoted = records[0]
    if not well_quoted:
        cure = "Fix the line. If the file's quotes are part of its text, give --quote none."
        raise DataError("a quote in the header is not closed where its field ends", place=place, cure=cure)
    sample = [dialect.syntax.fields(record) for record, _ in records]
    rows = [fields for fields in sample if any(map(bytes.strip, fields))] or sample[:1]
    check_width(len(rows[0]), place, "Check the separator and the line ends, or split the file.")
    if reading.no_header:
        names = [""] * len(rows[0])
    else:
        names = [name.rstrip("\0") for name in dialect.marks.texts(rows[0])]
        if not is_utf8(_take_lines(text, head, dialect.marks.count_lines(header.rstrip(b"\r\n")) + 1)):
            raise DataError(NOT_UTF8, place=place)
    names, spare = _settle_spare_columns(names, rows[1:])
    needless = any(map(_NEEDLESSLY_QUOTED.fullmatch, rows[0]))
    notices = []
    if len(rows) > 1 and _looks_like_data(names, dialect.marks.texts(rows[1])):
        notices.append(f"{place} is taken as the header but looks like data; if it is, use --no-header")
    elif not reading.no_header and is_second_header([dialect.marks.texts(fields) for fields in rows[1:5]]):
        cure = "if they are the names, give --skip-rows; if units, drop the line with --comment or --where"
        notices.append(f"{text.place()} has words where the rows below have numbers; {cure}")
    for at, name in enumerate(names):
        if _DATE_NAME.search(name) and all(
            _SERIAL.fullmatch(b"".join(row[at : at + 1])) for row in rows[1:] or [[]]
        ):
            notices.append(
                f"column {name!r} stays a number, though it may count days as a spreadsheet's dates do"
            )
    return replace(
        dialect,
        names=tuple(distinct_names(names)),
        spare=spare,
        all_quoted=needless and all(field.startswith(b'"') for fields in rows for field in fields),
        sure_of_quotes=needless or reading.quote is not None or bool(reading.escape),
        notices=tuple(notices),
    )


def _settle_spare_columns(names: list[str], rows: list[list[bytes]]) -> tuple[list[str], int]:
    """Separators may end the header, the rows, or both. Gives the names, and how many are spare."""
    named = max((at for at, name in enumerate(names, 1) if name), default=len(names))
    widths = {len(fields) for fields in rows}
    width = widths.pop() if len(widths) == 1 else len(names)
    if width < named or any(field.strip() for fields in rows for field in fields[len(names) :]):
        width = len(names)
    return (names + [""] * width)[:width], width - named


def _looks_like_data(names: list[str], below: list[str]) -> bool:
    kinds = list(map(kind_of, names))
    return any(kinds) and kinds == list(map(kind_of, below))
