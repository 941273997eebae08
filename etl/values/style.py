"""How a recipient wants the fields of a CSV file spelled, and the way back to the standard spelling."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, tzinfo
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.values import render, time_patterns
from etl.values.arrays import decoded, masked
from etl.values.frozen import frozen
from etl.values.pictures import translate
from etl.values.shape import of_type
from etl.values.spelling import DATES, NUMBERS

OPTIONS = ("out_date_format", "out_time_format", "out_decimal", "out_null", "out_bool", "out_quote")
QUOTING = ("needed", "text", "all", "none")

_types = pa.types


@frozen
class Style:
    """Whatever is empty here is spelled in the standard way."""

    date_format: str = ""
    time_format: str = ""
    decimal: str = ""
    null: str = ""
    booleans: str = ""  # the words for true and for false, with a comma between them
    quote: str = ""
    zone: tzinfo = UTC
    read_back: bool = False  # the files are a dataset's, so no field may look like another value

    @classmethod
    def of(cls, form: Mapping[str, Any], zone: tzinfo, *, read_back: bool = True) -> Style:
        """From the options as a manifest has them."""
        date_format, time_format, decimal, null, booleans, quote = (form.get(name) or "" for name in OPTIONS)
        return cls(date_format, time_format, decimal, null, booleans, quote, zone, read_back)

    @property
    def is_standard(self) -> bool:
        return not (self.needs_types or self.null or self.quote)

    @property
    def families(self) -> frozenset[str]:
        """The kinds of value whose spelling in the input gives way to this one."""
        asked = {NUMBERS: self.decimal, DATES: self.date_format or self.time_format}
        return frozenset(family for family, spelling in asked.items() if spelling)

    @property
    def needs_types(self) -> bool:
        return bool(self.families or self.booleans or self.quote == "text")

    def quotes(self, type: pa.DataType) -> bool:
        """Whether every value of this type is quoted."""
        return self.quote == "all" or (self.quote == "text" and of_type(type).kind != "numbers")

    def text(self, column: pa.Array, spelled: pa.Array | None = None) -> pa.Array:
        """Each value as its field holds it, before quoting. `spelled` is the column as the input had it."""
        type = column.type
        if pattern := self._pattern(type):
            if self.read_back:
                time_patterns.require_one_reading(column, pattern, self.zone)
            return time_patterns.written(column, pattern, self.zone)
        if self.booleans and _types.is_boolean(type):
            return pc.if_else(column, *self.booleans.split(","))
        texts = render.text(column) if spelled is None else decoded(spelled)
        if self.null and spelled is not None:
            texts = masked(texts, column)
        return _swapped(texts, b".", b",") if self._has_comma(type) else texts

    def standard(self, texts: pa.Array, type: pa.DataType) -> pa.Array:
        """What `text` gave for a column of this type, in standard spelling."""
        if pattern := self._pattern(type):
            return time_patterns.iso(texts, pattern, self.zone, type)
        if self.booleans and _types.is_boolean(type):
            words = pc.index_in(texts, pa.array(self.booleans.split(",")))
            return pc.coalesce(pa.array(["true", "false"]).take(words), texts)
        return _swapped(texts, b",", b".") if self._has_comma(type) else texts

    def notices(self, schema: pa.Schema) -> list[str]:
        """Of options that meet no column, as when dates are still text."""
        asked = {
            "--out-date-format": (self.date_format, "date", _types.is_date),
            "--out-time-format": (self.time_format, "timestamp", _types.is_timestamp),
            "--out-bool": (self.booleans, "bool", _types.is_boolean),
        }
        return [
            f"{option} changed nothing, since no column is a {name}; --type COLUMN={name} makes one"
            for option, (value, name, matches) in asked.items()
            if value and pa.string() in schema.types and not any(map(matches, schema.types))
        ]

    def _pattern(self, type: pa.DataType) -> str:
        if _types.is_timestamp(type):
            return self.time_format
        return self.date_format if _types.is_date(type) else ""

    def _has_comma(self, type: pa.DataType) -> bool:
        return self.decimal == "," and (_types.is_floating(type) or _types.is_decimal(type))


def _swapped(texts: pa.Array, old: bytes, new: bytes) -> pa.Array:
    return translate(texts, bytes.maketrans(old, new)) if texts.null_count < len(texts) else texts
