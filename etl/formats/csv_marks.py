"""CSV with other marks than the standard ones, recoded so that one parser reads every dialect.

Characters that must not count as marks are hidden as bytes that UTF-8 never has, and come back after parsing.
"""

from __future__ import annotations

import re
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from etl.formats.csv_syntax import syntax, unquote
from etl.formats.text_input import count_lines, last_line_end
from etl.values.arrays import has_any
from etl.values.frozen import frozen
from etl.values.pictures import translate
from etl.values.spelling import null_where

_UNIT = "\x1f"  # stands for a separator of several bytes
_RESERVED = bytes([0xC0, 0xC1, *range(0xF5, 0x100)])
# A record that has one of them is a bad row in any case.
_FREE_RESERVED = bytes.maketrans(_RESERVED, b"?" * len(_RESERVED))
_FILLER = b"\xff"  # keeps a replacement as long as what it replaces
_COMMENT = b"\xfe"  # is all that is left of a comment
_NULL = b"\xfd"
_HIDDEN_QUOTE, _HIDDEN_UNIT = b"\xfc", b"\xfb"
_HIDDEN_OWN_QUOTE = b"\xc0"
_HIDDEN_ESCAPE, _HIDDEN_DELIMITER, _HIDDEN_TAB = b"\xf9", b"\xf8", b"\xf7"
_HIDDEN_CR, _HIDDEN_LF = b"\xf6", b"\xf5"
_LINE_CR, _LINE_LF = b"\xfa", b"\xc1"  # the same, where a line of the file ends with them


@frozen
class Marks:
    """The characters that give a file its structure."""

    delimiter: str
    quote: str = '"'  # empty if fields are never quoted
    escape: str = ""
    comment: str = ""

    @cached_property
    def standard_delimiter(self) -> str:
        """The separator of the recoded text."""
        return self.delimiter if len(self.delimiter.encode()) == 1 else _UNIT

    @cached_property
    def _replacements(self) -> list[tuple[bytes, bytes]]:
        """What is replaced by what, in order."""
        pairs = []
        if self.escape:
            pairs += [(self.escape.encode() + old, new) for old, new in self._escapes().items() if old]
            pairs.append(
                (b"\r" + _FILLER + _LINE_LF, _LINE_CR + _LINE_LF)
            )  # MySQL leaves the CR of a CRLF bare.
        if self.quote != '"':
            pairs.append((b'"', _HIDDEN_QUOTE))
            if self.quote:
                pairs.append((self.quote.encode(), b'"'))
        if self.standard_delimiter != self.delimiter:
            pairs.append((_UNIT.encode(), _HIDDEN_UNIT))
            pairs.append((self.delimiter.encode(), _UNIT.encode()))
        return pairs

    def _escapes(self) -> dict[bytes, bytes]:
        """As MySQL, PostgreSQL and Hive write them. Before any other character, the mark stays."""
        return {
            self.escape.encode(): _HIDDEN_ESCAPE,
            self.quote.encode(): _HIDDEN_OWN_QUOTE,
            b'"': _HIDDEN_QUOTE,
            self.delimiter.encode()[:1]: _HIDDEN_DELIMITER,
            b"\r\n": _HIDDEN_CR + _LINE_LF,
            b"\n": _LINE_LF,
            b"\r": _LINE_CR,
            b"n": _HIDDEN_LF,
            b"r": _HIDDEN_CR,
            b"t": _HIDDEN_TAB,
            b"0": b"\0",
            b"Z": b"\x1a",
            b"b": b"\b",
            b"f": b"\f",
            b"v": b"\v",
            b"N": _NULL,
        }

    @cached_property
    def _originals(self) -> dict[bytes, bytes]:
        """What the bytes in a parsed field stand for."""
        quote = self.quote.encode() or b'"'
        return {
            b'"': quote,
            _HIDDEN_OWN_QUOTE: quote,
            _HIDDEN_QUOTE: b'"',
            _HIDDEN_UNIT: _UNIT.encode(),
            _HIDDEN_ESCAPE: self.escape.encode() or b"\\",
            _HIDDEN_DELIMITER: self.delimiter.encode()[:1],
            _HIDDEN_TAB: b"\t",
            _HIDDEN_CR: b"\r",
            _HIDDEN_LF: b"\n",
            _LINE_CR: b"\r",
            _LINE_LF: b"\n",
            _NULL: b"N",
        }

    def _mask(self, data: bytes) -> bytes:
        """The text with standard marks, and every record where it was."""
        if sz.find_first_of(data, _RESERVED) >= 0:
            data = data.translate(_FREE_RESERVED)
        masked = data
        for old, new in self._replacements:
            if sz.contains(masked, old):  # Most are absent, and this looks ten times as fast.
                masked = masked.replace(old, new.rjust(len(old), _FILLER))
        return self._mask_comments(data, masked) if self.comment else masked

    def _mask_comments(self, data: bytes, masked: bytes) -> bytes:
        """A comment starts where a record could, and no mark in it counts."""
        comment = re.escape(self.comment.encode())
        standard = syntax(self.standard_delimiter)
        lines = re.compile(rb"%b(?<![^\r\n]%b)([^\r\n]*)(?:\r\n?|\n|)" % (comment, comment))
        result = bytearray(masked)
        at = 0  # where a record starts
        while line := lines.search(data, at):
            start = line.start()
            if start > at:
                at += standard.last_record_end(masked[at:start] + b" ")
            if at < start:  # The line lies inside a field.
                at = standard.record_end(masked, at)
            else:
                at = line.end()
                result[start:at] = _COMMENT.ljust(line.end(1) - start, _FILLER) + data[line.end(1) : at]
        return bytes(result)

    def last_record_end(self, data: bytes, spaced: bool = False) -> int:
        """Just past the last whole record of text as the file has it, or 0."""
        if not any(mark.encode() in data for mark in self.quote + self.escape):
            return last_line_end(data)
        if self._replacements or self.comment:
            data = self._mask(data.removesuffix(self.escape.encode()))
        return syntax(self.standard_delimiter, spaced).last_record_end(data)

    def recode(self, data: bytes) -> bytes:
        """Whole records as standard CSV."""
        return self._mask(data).replace(_FILLER, b"") if self._replacements or self.comment else data

    def is_comment(self, record: bytes) -> bool:
        """For a record of recoded text."""
        return bool(self.comment) and record.startswith(_COMMENT)

    def count_lines(self, record: bytes) -> int:
        """How many line ends the file has in a record of recoded text."""
        hidden = record.count(_LINE_CR) + record.count(_LINE_LF) if self.escape else 0
        return count_lines(record) + hidden

    def without_comments(self, data: bytes) -> bytes:
        return re.sub(_COMMENT + rb"(?:\r\n?|\n|)", b"", data) if self.comment else data

    def restore(self, texts: pa.Array) -> pa.Array:
        """A column that was parsed from recoded text, with the characters that the file meant."""
        if not self._replacements:
            return texts
        if has_any(texts, _NULL):
            texts = null_where(texts.view(pa.binary()), [_NULL]).view(pa.string())
        if self.standard_delimiter != self.delimiter and has_any(texts, _UNIT.encode()):
            texts = pc.replace_substring(texts, _UNIT, self.delimiter)
        hidden = b"".join(self._originals)
        if has_any(texts, hidden):
            texts = translate(texts, bytes.maketrans(hidden, b"".join(self._originals.values())))
        return texts

    def texts(self, fields: list[bytes]) -> list[str]:
        """What fields of recoded text say, without the spaces round it."""
        values = list(map(unquote, fields))
        if self._replacements:
            column = pa.array(values, pa.binary()).view(pa.string())
            values = self.restore(column).view(pa.binary()).fill_null(b"").to_pylist()
        return [value.decode(errors="replace").strip() for value in values]
