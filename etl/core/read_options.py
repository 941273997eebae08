"""The options that say how files are read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

import pyarrow as pa

from etl.values.frozen import frozen
from etl.values.spelling import Spelling
from etl.values.style import Style


@frozen
class ReadOptions:
    """How to read text input."""

    delimiter: str | None = None
    encoding: str | None = None  # None is UTF-8
    skip_rows: int | None = None
    no_header: bool = False
    spelling: Spelling = field(default_factory=Spelling)
    names: tuple[str, ...] | None = None  # set for our own datasets, which are read with no tidying
    style: Style = field(default_factory=Style)  # in which such a dataset is written
    types: Mapping[str, pa.DataType] = field(default_factory=dict)  # of its columns, if it has a style
    footer_lines: int = 0
    sheet: str | None = None
    records: str | None = None  # the keys that lead to the rows within a JSON envelope, joined by dots
    widths: tuple[tuple[str, int], ...] = ()  # each field's name and its width in characters
    pattern: str | None = None
    escape: str = ""
    comment: str = ""
    pad_rows: bool = False
    quote: str | None = None  # empty for none; None is `"`, unless the file shows that it quotes nothing
