"""Local spellings of numbers, dates and nulls: read as the options say, or as a column's own values show."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace

import pyarrow as pa
import pyarrow.compute as pc

from etl.values import local_dates, local_numbers
from etl.values.evidence import COMMA, DAY_FIRST, MONTH_FIRST, NO_EVIDENCE, POINT, Evidence
from etl.values.frozen import frozen
from etl.values.shape import Shape
from etl.values.sniff import is_null_word, kind_of, looks_typed

NUMBERS, DATES = "numbers", "dates"  # the families of values that have local spellings
_FAMILIES = {"numbers": NUMBERS, "dates": DATES, "timestamps": DATES, "zoned timestamps": DATES}
_NOTATIONS = {NUMBERS: (POINT, COMMA), DATES: (DAY_FIRST, MONTH_FIRST)}


@frozen
class Spelling:
    """What is known of how a file's values are written, before any is seen."""

    nulls: tuple[str, ...] = ()
    decimal: str | None = None
    date_formats: tuple[str, ...] = ()
    # These come from OUT, and do not count as options that were given.
    saved: Mapping[str, str] = field(default_factory=dict, compare=False)  # each column's notation
    text_columns: frozenset[str] = field(default=frozenset(), compare=False)  # stay as they are written
    infers: bool = field(default=True, compare=False)  # False if all columns do, unless given a type
    restyled: frozenset[str] = field(default=frozenset(), compare=False)  # families that the output respells
    keys: frozenset[str] = field(default=frozenset(), compare=False)  # the columns that name partitions
    blanks_are_null: bool = False  # in a typed column, since the file quotes every field
    semicolons: bool = False  # spreadsheets separate with them where the comma is the decimal mark

    def without_nulls(self, texts: pa.Array) -> pa.Array:
        return null_where(texts, self.nulls) if self.nulls else texts

    def respells(self, name: str, family: str) -> bool:
        """Whether the output has this column in a spelling of its own, even where it copies the others."""
        return family in self.restyled or name in self.keys

    def named(self, family: str) -> bool:
        """Whether an option says how such values are written."""
        return bool(self.decimal if family == NUMBERS else self.date_formats)

    def assumed(self, name: str, family: str) -> Evidence:
        """What the options, or else the dataset, say of a column's notation."""
        if self.named(family):
            notation = self.decimal if family == NUMBERS else local_dates.order_of(self.date_formats)
            source = "the option"
        else:
            notation = self.saved.get(name)
            source = "the dataset"
        if notation and notation in _NOTATIONS.get(family, ()):
            return Evidence({notation: source}, proven=True)
        return NO_EVIDENCE

    def prepare(self, texts: pa.Array, family: str) -> pa.Array:
        """The column with the dates of --date-format in ISO form."""
        if self.blanks_are_null:
            texts = null_where(texts, [""])
        # Only a format such as %Y%m%d can match a number.
        formats = [each for each in self.date_formats if family != NUMBERS or len(re.sub("%.", "", each)) < 2]
        return local_dates.apply_formats(texts, formats) if formats else texts

    def standardise(
        self, texts: pa.Array, family: str, evidence: Evidence, *, numeric: bool = False, strict: bool = True
    ) -> pa.Array:
        """A prepared column in standard spelling, as far as the evidence allows.

        `numeric` says that it is known to hold numbers. If `strict`, a value with the wrong decimal mark
        comes out as no number.
        """
        if family == NUMBERS and self.decimal:
            return local_numbers.standardise(
                texts, self.decimal, numeric=numeric, strict=strict and not numeric
            )
        if evidence.undecided:
            return texts
        if family == NUMBERS and (evidence.local or evidence.notation == COMMA):
            return local_numbers.standardise(texts, evidence.notation, numeric=numeric, strict=strict)
        if family == DATES and evidence.local:
            return local_dates.standardise(texts, "" if self.date_formats else evidence.notation)
        return texts

    def examine(
        self, texts: pa.Array, family: str, place: Callable[[int], str], *, numeric: bool
    ) -> Evidence:
        """What a prepared column shows of its notation."""
        if family == DATES:
            found = local_dates.examine(texts, place)
            # A date that the named formats do not read is not read by another order.
            return NO_EVIDENCE if self.date_formats and (found.needs or found.doubt) else found
        found = local_numbers.examine(texts, place, semicolons=self.semicolons, numeric=numeric)
        return replace(found, local="") if self.decimal else found


def family_of(shape: Shape) -> str:
    """NUMBERS, DATES or the empty string."""
    return _FAMILIES.get(shape.kind, "")


def likely_family(texts: pa.Array) -> str:
    """That of the column's first real value."""
    sample = (text.as_py() for text in texts.drop_null()[:20])
    first = next((text for text in sample if not is_null_word(text)), "")
    if kind_of(first) in ("date", "stamp", "zoned") or local_dates.is_date(first):
        return DATES
    return NUMBERS if looks_typed(first) else ""


def null_where(texts: pa.Array, words: Sequence[str | bytes]) -> pa.Array:
    """The column with these texts as null."""
    # Unlike masking, this leaves no text behind the nulls for a scan of the bytes to find.
    kept = pc.invert(pc.is_in(texts, pa.array(words)))
    if not kept.false_count:
        return texts
    return texts.filter(pc.or_kleene(kept, pa.scalar(None, pa.bool_())), null_selection_behavior="emit_null")
