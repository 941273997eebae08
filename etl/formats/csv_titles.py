"""Title and comment lines above the header of a CSV file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from etl.values.sniff import is_null_word, looks_typed

_TOTAL = re.compile(
    r"(?:grand |sub)?(?:totals?|totale|totaal|summe?|gesamt|合計|合计|итого):?", re.IGNORECASE
)


class Record(NamedTuple):
    """One of a file's first records that is not blank."""

    line: int  # how many lines come before it
    text: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Title(NamedTuple):
    """Where the table seems to start."""

    lines: int  # above it
    certain: bool  # the file has no other reading


def find_title(records: Sequence[Record], delimiter: str) -> Title | None:
    """None if the table starts with the first record."""
    start = _comments(records, delimiter)
    title = _title(records[start:], delimiter)
    if title is None and start:
        return Title(
            records[start].line, certain=not _may_hold_header(records[:start], records[start:], delimiter)
        )
    return title


def is_second_header(rows: Sequence[list[str]]) -> bool:
    """Whether the first row holds units or more names: only words, above numbers and dates."""
    if len(rows) < 3 or any(map(looks_typed, rows[0])) or all(map(is_null_word, rows[0])):
        return False
    columns = zip(*rows, strict=False)
    return sum(bool(top) and all(map(looks_typed, below)) for top, *below in columns) > 1


def is_total(cells: Sequence[str]) -> bool:
    """Whether a file's last row seems to sum up the others."""
    label, *others = [cell.strip() for cell in cells if cell.strip()] or [""]
    return bool(_TOTAL.fullmatch(label) and others and all(map(looks_typed, others)))


def _comments(records: Sequence[Record], delimiter: str) -> int:
    """How many records at the top are comments. A header, or rows, may start with `#` too."""
    count = next((at for at, record in enumerate(records) if not record.text.startswith("#")), 0)
    if not count:
        return 0
    below = records[count:]
    if _names_typed_columns(below):
        return count
    width = len(below[0].cells)
    prose = _is_prose(records[count - 1], delimiter) and not _is_prose(below[0], delimiter)
    if _looks_like_names(below[0]) and (prose or (width == 1 and count > 1)):
        return count
    while count and _could_be_row(records[count - 1], width):
        count -= 1
        if width == 1:
            break
    return count


def _may_hold_header(comments: Sequence[Record], table: Sequence[Record], delimiter: str) -> bool:
    """Whether skipping these would perhaps drop a header such as `#id,value`, and make a row the header."""
    first, last, header = comments[0], comments[-1], table[0]
    width = len(header.cells)
    if " " not in first.text and (width == 1 or not _looks_like_names(header)):
        return True
    if width == 1:
        return False
    if len(last.cells) == width and _looks_like_names(last) and not _is_prose(last, delimiter):
        return True
    return len(first.cells) == width and not _is_prose(first, delimiter) and not _looks_like_names(header)


def _could_be_row(record: Record, width: int) -> bool:
    return 2 * record.filled > width and abs(len(record.cells) - width) <= (width > 2)


def _title(records: Sequence[Record], delimiter: str) -> Title | None:
    first, *later = records
    if len(later) < 2:
        return None
    widths = Counter(len(record.cells) for record in reversed(later))
    width = max(widths, key=lambda each: widths[each] * (each - 1))
    if len(first.cells) == width:
        # Pairs such as `Account,12345` are as wide as a table of two columns, and an empty line ends them.
        starts = [at for at in range(1, len(later)) if records[at].line > records[at - 1].line + 1]
        is_pair = first.filled == width == 2 and not _looks_like_names(first)
        if is_pair and starts and _names_typed_columns(records[starts[0] :]):
            return Title(records[starts[0]].line, certain=False)
        # A spreadsheet pads its title to the table's width.
        if first.cells[-1] or first.filled > max(1, width // 2):
            return None
        table = [record for record in later if record.filled > max(first.filled, width // 2)]
    else:
        if first.filled > width and not _is_prose(first, delimiter):
            return None  # It is the header of short rows.
        if not any(any(record.cells[min(width, len(first.cells)) :]) for record in records):
            return None  # they differ only by separators at their ends
        table = [record for record in later if len(record.cells) == width and record.filled > width // 2]
    if not table:
        return None
    at = records.index(table[0])
    above, below = records[:at], records[at:]
    like_first = sum(len(record.cells) == len(first.cells) for record in below)
    if len(first.cells) == width:
        found = at <= 10 and _looks_like_names(table[0])
    elif len(first.cells) == 1:
        # Where most lines below have one field too, the file has one column and a few bad rows.
        only_a_header = len(below) == 1 and not any(looks_typed(record.text) for record in above)
        found = (len(table) > 1 or only_a_header) and like_first <= 2 * len(table)
    else:
        found = len(table) > max(2 * like_first, 1) and _looks_like_names(table[0])
    return Title(table[0].line, _is_certain(above, below, delimiter)) if found else None


def _is_certain(above: Sequence[Record], table: Sequence[Record], delimiter: str) -> bool:
    """Whether the lines above cannot be a header and rows themselves."""
    header, last = table[0], above[-1]
    adjoins = last.line + 1 == header.line
    if adjoins and last.filled >= max(len(header.cells) - 1, 2) and not _is_prose(last, delimiter):
        return len(above) > 1 and len(last.cells) == 2 and _names_typed_columns(table)
    if _names_typed_columns(table):
        return True
    # With only text below, it takes a title that is no column's name.
    may_be_pairs = delimiter == "," and len(header.cells) == 2  # as in one column of `Surname,Name`
    set_apart = not adjoins or (" " in above[0].text and (len(above) > 1 or not may_be_pairs))
    sentences = set_apart and all(record.filled == 1 for record in above)
    return sentences and len(table) > 1 and _looks_like_names(header) and not _is_prose(header, delimiter)


def _is_prose(record: Record, delimiter: str) -> bool:
    return f"{delimiter} " in record.text


def _looks_like_names(record: Record) -> bool:
    return 2 * record.filled > len(record.cells) and not any(map(looks_typed, record.cells))


def _names_typed_columns(table: Sequence[Record]) -> bool:
    """Whether the first record has only words, and some column has numbers or dates below it."""
    header, *rows = table[:6]
    columns = zip(*(row.cells for row in rows if len(row.cells) == len(header.cells)), strict=True)
    typed = (2 * sum(map(looks_typed, column)) > len(column) for column in columns)
    return _looks_like_names(header) and any(typed)
