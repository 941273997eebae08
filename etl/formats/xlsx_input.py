"""A sheet's rows, with the types that their cells have."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import pyarrow as pa

from etl.core.batch import Batch, DictBatch
from etl.core.format import InputFile
from etl.core.log import Log, Origin
from etl.core.source import Scan, Split
from etl.errors import DataError, UsageError, unknown_name
from etl.formats.xlsx_book import Book, Style, text_of, unescaped, unreadable
from etl.units import count
from etl.values import exact_json, observe
from etl.values import shape as shapes
from etl.values.names import distinct_names
from etl.values.shape import MAX_COLUMNS, Shape, check_width

_SAMPLE_ROWS = 30
_CELL_BYTES = 40
_DAY_MILLISECONDS = 86_400_000
_UNCALCULATED = "a formula has no saved value; open the workbook in a spreadsheet program and save it"


class Row(NamedTuple):
    number: int
    values: list[Any]  # up to its last cell that has one
    size: int
    uncalculated: bool


def splits(file: InputFile) -> Iterator[Split]:
    book = Book(file)
    name = _choose_sheet(book, file)
    place = f"{file.place}, sheet {name!r}" if len(book.sheets) > 1 else file.place
    with ExitStack() as resources:
        rows = _Cells(book, place, resources).rows(book.sheets[name])
        rows = (row for row in rows if row.number > (file.reading.skip_rows or 0))
        rows = _without_last(rows, file.reading.footer_lines)
        first = list(islice(rows, _SAMPLE_ROWS))
        titles = _count_titles(first) if file.reading.skip_rows is None and not file.reading.no_header else 0
        if titles and all(isinstance(value, str | None) for row in first[titles:] for value in row.values):
            cure = f"Give --skip-rows {first[titles].number - 1} if it is a title, and else --skip-rows 0."
            raise DataError("the first row may be a title or the header", place=place, cure=cure)
        notice = ""
        if titles:
            notice = f"{place}: passed over {count(titles, 'title row')}; if the first is the header, "
            notice += "use --skip-rows 0"
        header = [] if file.reading.no_header or not first else first[titles].values
        names = ["" if each is None else exact_json.text(each).strip() for each in header]
        group: list[Row] = []
        held = width = 0
        for row in chain(first[titles + bool(header) :], rows):
            group.append(row)
            held += row.size
            width = max(width, len(row.values), len(names))
            if max(held, len(group) * width * _CELL_BYTES) >= file.budget.chunk_bytes:
                yield SheetSplit(place, names, group, notice)
                group, held, notice = [], 0, ""
        yield SheetSplit(place, names, group, notice)


def _without_last(rows: Iterator[Row], number: int) -> Iterator[Row]:
    held = deque(islice(rows, number))
    for row in rows:
        held.append(row)
        yield held.popleft()


def _choose_sheet(book: Book, file: InputFile) -> str:
    if (asked := file.reading.sheet) is not None:
        if asked not in book.sheets:
            raise unknown_name("sheet", asked, book.sheets, place=file.place)
        return asked
    shown = [name for name in book.sheets if name not in book.hidden]
    filled = [
        name
        for name in shown
        if len(shown) == 1 or any(map(_has_values, book.children(book.sheets[name], "sheetData")))
    ]
    if len(filled) > 1:
        cure = f"Choose with --sheet: {', '.join(map(repr, filled[:20]))}."
        raise UsageError(f"{len(filled)} of its sheets hold data", place=file.place, cure=cure)
    if not book.sheets:
        raise unreadable(file.place, "it has no sheet of cells")
    return next(chain(filled, shown, book.sheets))


def _has_values(row: Element) -> bool:
    return any(map(len, row))


def _count_titles(rows: list[Row]) -> int:
    """Titles are narrow rows above a row of texts that is about as wide as the table."""
    filled = [[value for value in row.values if value is not None] for row in rows]
    widest = max(map(len, filled), default=0)
    for at, values in enumerate(filled[:-1]):
        if 2 * len(values) > widest:
            is_header = all(isinstance(value, str) for value in values)
            return at if is_header and len(values) >= widest - 1 else 0
    return 0


class _Cells:
    """Turns a sheet's XML into values. This loop runs for each cell, so it avoids calls."""

    def __init__(self, book: Book, place: str, resources: ExitStack) -> None:
        self._book, self._place = book, place
        self._styles = book.styles()
        self._strings = book.strings(resources)

    def rows(self, part: str) -> Iterator[Row]:
        """The rows that are not empty."""
        number = 0
        for element in self._book.children(part, "sheetData"):
            try:
                number = int(element.get("r") or number + 1)
                row = self._row(element, number)
            except (ValueError, LookupError) as error:
                raise unreadable(f"{self._place}, row {number:,}", f"a cell is damaged ({error})") from None
            if row.values or row.uncalculated:
                yield row

    def _row(self, row: Element, number: int) -> Row:
        prefix = row.tag[:-3]
        value_tag, styles, strings = prefix + "v", self._styles, self._strings
        values: list[Any] = []
        size, at, uncalculated, digits = 0, -1, False, -len(str(number))
        value: Any
        for cell in row:
            reference = cell.get("r")
            at = _column(reference[:digits]) if reference else at + 1
            sort, text = cell.get("t"), cell.findtext(value_tag)
            if sort == "inlineStr":
                value = "".join(text_of(each) for each in cell.findall(prefix + "is"))
                size += len(value)
            elif not text:
                uncalculated |= sort != "str" and cell.find(prefix + "f") is not None
                continue
            elif sort is None or sort == "n":
                value = int(text) if text.lstrip("-").isdigit() else float(text)
                if style := styles.get(cell.get("s", "0")):
                    value = _moment(value, style, from_1904=self._book.from_1904)
            elif sort == "s":
                value = strings[int(text)]
                size += len(value)
            else:
                value = _other(sort, text)
                size += len(text)
            if value == "":
                continue
            if at != len(values):
                if at < len(values):
                    raise ValueError("the cells are out of order")
                values += [None] * (at - len(values))
            values.append(value)
        return Row(number, values, size + _CELL_BYTES * len(values), uncalculated)


@lru_cache(maxsize=MAX_COLUMNS)
def _column(letters: str) -> int:
    if not (letters.isascii() and letters.isalpha() and letters.isupper() and len(letters) <= 3):
        raise ValueError(f"{letters!r} names no column")
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _other(sort: str, text: str) -> Any:
    """A boolean, a date in ISO form, a formula's text, or an error such as `#N/A`."""
    if sort == "b":
        return text in ("1", "true")
    if sort != "d":
        return unescaped(text)
    if "-" not in text:
        return datetime.fromisoformat(f"2000-01-01T{text.removeprefix('T')}").time()
    moment = datetime.fromisoformat(text)
    return moment if "T" in text else moment.date()


def _moment(days: float, style: Style, *, from_1904: bool) -> Any:
    """Excel counts days, to the millisecond. A number that is no day of its calendar stays a number."""
    try:
        span = timedelta(milliseconds=round(days * _DAY_MILLISECONDS))
        if style == "duration":
            return span
        if style == "time" and not span.days:
            return (datetime.min + span).time()
        if days < 0 or (not from_1904 and span.days in (0, 60)):  # it takes 1900 for a leap year
            return days
        start = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 31 if span.days < 60 else 30)
        moment = start + span
    except (OverflowError, ValueError):
        return days
    return moment.date() if style == "date" and not (span.seconds or span.microseconds) else moment


class SheetSplit(Split):
    midway = True

    def __init__(self, place: str, header: list[str], rows: list[Row], notice: str) -> None:
        self.place, self.header, self.rows, self.notice = place, header, rows, notice
        self.weight = sum(row.size for row in rows) + 1

    def _columns(self, rows: list[Row], scan: Scan) -> dict[str, list[Any]]:
        """A column with no name is left out for as long as it is empty."""
        width = max([len(self.header), *(len(row.values) for row in rows)])
        check_width(width, self.place, "Save the sheet with fewer.")
        header = self.header + [""] * (width - len(self.header))
        padded = (row.values + [None] * (width - len(row.values)) for row in rows)
        cells = map(list, zip(*padded, strict=True)) if rows else ([] for _ in header)
        return {
            name: values
            for name, given, values in zip(distinct_names(header), header, cells, strict=True)
            if scan.wants(name) and (given or values.count(None) < len(values))
        }

    def survey(self, scan: Scan, log: Log) -> Shape:
        fields = {}
        for name, values in self._columns([row for row in self.rows if not row.uncalculated], scan).items():
            given = scan.given(name)
            fields[name] = observe.of_column(values) if given is None else shapes.of_type(given)
        return Shape("objects", fields=fields)

    def batches(self, scan: Scan, log: Log) -> Iterator[Batch]:
        if self.notice:
            log.notice(self.notice)
        log.counts.read += len(self.rows)
        origin = Origin.numbered(self.place, 0)
        for row in self.rows:
            if row.uncalculated:
                log.reject(origin.bad(row.number, _UNCALCULATED, row.values))
        rows = [row for row in self.rows if not row.uncalculated]
        columns, records = self._columns(rows, scan), pa.array([row.number for row in rows], pa.int64())
        if scan.schema is None:
            dicts = [
                dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
            ]
            yield DictBatch(dicts or [{} for _ in rows], origin, records, self.weight // max(len(rows), 1))
            return
        for name, values in columns.items():
            if scan.guessed and scan.given(name) is None:
                scan.confirm(name, observe.of_column(values))
        yield scan.fit(columns, origin, records, log)
