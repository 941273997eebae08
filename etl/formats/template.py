"""Lines of text from `str.format` templates. Fields name columns; no attribute is ever looked up."""

from __future__ import annotations

import re
import string
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.core.encoder import FileFacts
from etl.errors import DataError, UsageError, unknown_name
from etl.units import excerpt
from etl.values import exact_json
from etl.values.arrays import bounds, decoded, has_any, join
from etl.values.columns import Column, values_of
from etl.values.convert import parse_moment
from etl.values.frozen import frozen
from etl.values.padding import Padding, is_time_pattern, strftime
from etl.values.paths import FieldPath, parse_path
from etl.values.scalars import HALF_A_PAIR, ConversionError, plain
from etl.values.shape import SAFE_INTEGER

ROW_NUMBER = ("_row",)
_SPEC = re.compile(r"(?:(.)?([<>=^]))?[-+ ]?z?#?0?(\d*)[,_]?(?:\.(\d+))?([a-zA-Z%]?)", re.DOTALL)
_MAX_WIDTH = 100_000
_CONVERSIONS = {"r": repr, "s": str, "a": ascii}
# Each part of the two differs in length, if it can: 1 and 27, May and September, Friday and Wednesday.
_MOMENTS = (datetime(2020, 5, 1, 1, 2, 3, tzinfo=UTC), datetime(2023, 9, 27, 23, 45, 56, tzinfo=UTC))


@frozen
class _Field:
    """One pair of braces, and the fixed text before it."""

    before: str
    name: str
    path: FieldPath
    spec: str
    conversion: str | None
    width: int  # a longer value is an error
    blank: str  # what stands for null
    timed: bool  # the spec is one for strftime
    presentation: str  # else its last letter, such as f
    places: int | None = None  # to which it rounds a number

    def __str__(self) -> str:
        return f"{{{self.name}:{self.spec}}}"

    def text(self, value: Any) -> str:
        """One value in this field's form."""
        value = self._formattable(plain(value))
        if value is None:
            return self.blank
        try:
            return format(_CONVERSIONS[self.conversion](value) if self.conversion else value, self.spec)
        except (ValueError, TypeError, OverflowError) as error:
            raise ConversionError(f"{self} cannot format {excerpt(value)}: {error}") from None

    def _formattable(self, value: Any) -> Any:
        """The value, or what `format` must be given in its place to show it rightly."""
        if self.timed and isinstance(value, str):  # JSON holds its times as text.
            try:
                return parse_moment(value)
            except ValueError:
                raise ConversionError(f"{self} takes an ISO date or time, not {excerpt(value)}") from None
        if isinstance(value, bool):  # With any spec, `format` would take it for a number.
            return value if self.conversion or self.presentation not in ("", "s") else str(value)
        if isinstance(value, int) and abs(value) > SAFE_INTEGER and self._makes_floats:
            return Decimal(value)
        if isinstance(value, date | time):
            return value if "%" in self.spec else str(value)
        return value if isinstance(value, str | int | float | Decimal | None) else exact_json.text(value)

    @property
    def _makes_floats(self) -> bool:
        return not self.conversion and self.presentation in tuple("eEfFgG%")

    @property
    def is_time_pattern(self) -> bool:
        return self.timed and not self.conversion and is_time_pattern(self.spec)

    @property
    def in_python(self) -> bool:
        return not self.is_time_pattern and bool(self.conversion or not Padding.parse(self.spec))

    def checked(self, text: str) -> str:
        if self.width and len(text) > self.width:
            raise ConversionError(f"{excerpt(text)} is wider than the {self.width} characters of {self}")
        if "\n" in text or "\r" in text:
            raise ConversionError(f"{self.name} holds a line break: {excerpt(text)}")
        return text

    def texts(self, column: Column) -> pa.Array:
        """A whole column in this field's form."""
        try:
            texts = self._formatted(column if isinstance(column, list) else decoded(column))
        except UnicodeEncodeError:
            raise ConversionError(HALF_A_PAIR) from None
        too_wide = self.width and pc.max(pc.utf8_length(texts)).as_py() > self.width
        for text in texts.to_pylist() if too_wide or has_any(texts, b"\r\n") else ():
            self.checked(text)
        return texts

    def _formatted(self, column: Column) -> pa.Array:
        if isinstance(column, list):
            return pa.array(list(map(self.text, column)), pa.string())
        type, types = column.type, pa.types
        padding = None if self.conversion else Padding.parse(self.spec)
        if padding and (texts := padding.apply(column)) is not None:
            return texts.fill_null(self.blank)
        if self.is_time_pattern and (texts := strftime(column, self.spec)) is not None:
            return texts.fill_null(self.blank)
        if types.is_temporal(type) or types.is_boolean(type) or (self.timed and types.is_string(type)):
            coded = column.dictionary_encode("encode")
            return self._formatted(values_of(coded.dictionary)).take(coded.indices)
        if self._needs_no_help(column):
            try:
                return pa.array(list(map(format, column.to_pylist(), repeat(self.spec))), pa.string())
            except (ValueError, TypeError, OverflowError):
                pass  # The call for each value, below, says which one is at fault.
        return self._formatted(values_of(column))

    def _needs_no_help(self, column: pa.Array) -> bool:
        """Whether `_formattable` would give back each value as it is."""
        type = column.type
        if column.null_count or self.conversion:
            return False
        if pa.types.is_integer(type):
            return not self._makes_floats or max(map(abs, bounds(column))) <= SAFE_INTEGER
        return bool(pa.types.is_string(type) or pa.types.is_floating(type) or pa.types.is_decimal(type))


class Template:
    """A template that is parsed once, and then filled a column at a time."""

    def __init__(self, text: str, option: str = "--template") -> None:
        self.text = text
        self.fields: list[_Field] = []
        self.end = ""
        try:
            for literal, name, spec, conversion in string.Formatter().parse(text):
                self.end += literal
                if name is not None:
                    self.fields.append(_field(self.end, name, spec or "", conversion))
                    self.end = ""
        except ValueError as error:
            cure = "Name a column in each pair of braces, as in {price:.2f}. Write a brace itself twice."
            raise UsageError(f"{error} in {text!r}", place=option, cure=cure) from None
        self.numbered = any(each.path == ROW_NUMBER for each in self.fields)
        self.in_python = any(each.in_python for each in self.fields)
        self.least_bytes = len(self.end) + sum(len(each.before) + each.width for each in self.fields)
        self.paths = [each.path for each in self.fields if each.path != ROW_NUMBER]

    def places(self, path: FieldPath) -> int | None:
        """The decimals to which the lines round this column, if they do."""
        return next((each.places for each in self.fields if each.path == path), None)

    def lines(self, batch: Batch, first_number: int) -> pa.Array:
        """A line for each row, with its line feed. Raises ConversionError for an unsuitable value."""
        parts: list[pa.Array | str] = []
        for field in self.fields:
            if field.path == ROW_NUMBER:
                column = pa.arange(first_number, first_number + len(batch))
            else:
                column = batch.column(field.path, "--template")
            parts += [field.before, field.texts(column)]
        return join(*parts, self.end + "\n") if parts else pa.repeat(self.end + "\n", len(batch))


def _field(before: str, name: str, spec: str, conversion: str | None) -> _Field:
    if not name or "{" in spec or conversion not in (None, *_CONVERSIONS):
        raise ValueError("an empty, nested or unknown field")
    path, match = parse_path(name), _SPEC.fullmatch(spec)
    if match is None:
        timed = "%" in spec
        lengths = {len(format(moment, spec)) for moment in _MOMENTS} if timed else set()
        blank = " " * lengths.pop() if len(lengths) == 1 else ""
        return _Field(before, name, path, spec, conversion, 0, blank, timed, "")
    width = int(match[3] or 0)
    if max(width, int(match[4] or 0)) > _MAX_WIDTH:
        raise ValueError(f"a width over {_MAX_WIDTH:,}")
    places = int(match[4] or 6) if match[5] in ("f", "F") else None
    return _Field(before, name, path, spec, conversion, width, " " * width, False, match[5], places)


@frozen
class Total:
    """A control total that a caption shows."""

    name: str  # its field's, such as _sum.amount
    path: FieldPath
    option: str
    places: int | None = None  # to which each amount is rounded first


class Caption:
    """A header, footer or name: a template over the facts of one file."""

    def __init__(self, text: str, option: str, decimal: str = "") -> None:
        """`decimal` is the mark for its totals, if not a point."""
        self.text = text
        self._option = option
        self._decimal = decimal
        self._template = Template(text, option)
        fields = self._template.fields
        self.totals = [Total(each.name, each.path[1:], option) for each in fields if _is_total(each)]
        names = {each.name for each in fields if not _is_total(each)}
        for name in sorted(names - {"_file", "_file_rows", "_now"}):
            raise unknown_name("field", name, ["_file", "_file_rows", "_now", "_sum.COLUMN"], place=option)
        self.needs_all_rows = "_file_rows" in names or bool(self.totals)
        self.counts_files = "_file" in names
        try:
            self.lines = len(re.split(r"\r\n?|\n", self.fill(FileFacts()))) if text else 0
        except DataError as error:
            raise UsageError(error.problem, place=option) from None

    def fill(self, facts: FileFacts) -> str:
        parts = []
        for field in self._template.fields:
            try:
                text = self._text(field, facts)
                parts += [field.before, text if facts.tentative else field.checked(text)]
            except ConversionError as error:
                raise DataError(str(error), place=self._option, cure="Widen the field.") from None
        return "".join(parts) + self._template.end

    def _text(self, field: _Field, facts: FileFacts) -> str:
        if not _is_total(field):
            return field.text(
                {"_file": facts.number, "_file_rows": facts.rows, "_now": facts.now}[field.name]
            )
        total = facts.sums.get(field.name, Decimal(0))
        if field.presentation == "d" and (facts.tentative or total == int(total)):
            return field.text(int(total))
        # With no letter, `format` would give a small Decimal an exponent.
        text = (field if field.presentation else replace(field, spec=field.spec + "f")).text(total)
        return re.sub(r"(?<=\d)[.,](?=\d)", _other_mark, text) if self._decimal == "," else text

    def could_be(self, text: str) -> bool:
        """Whether filling it at some time gives this text. It has no field but {_now}."""
        parts = [each.before.replace("%", "%%") + each.spec for each in self._template.fields]
        try:
            datetime.strptime(text, "".join(parts) + self._template.end.replace("%", "%%"))
        except (ValueError, re.error):
            return False
        return True


def _is_total(field: _Field) -> bool:
    return field.path[0] == "_sum" and len(field.path) > 1


def _other_mark(mark: re.Match[str]) -> str:
    return "," if mark[0] == "." else "."
