"""Columns of fields as people spell them, and the types that they are given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import ArrowBatch
from etl.core.log import Log, Origin
from etl.core.source import Scan, WrongGuess
from etl.errors import DataError
from etl.units import excerpt
from etl.values import local_numbers, render
from etl.values.advice import why_text, why_unlike
from etl.values.arrays import batch_of, has_any
from etl.values.convert import Coercion
from etl.values.evidence import DAY_FIRST, NO_EVIDENCE, POINT, Evidence
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError
from etl.values.shape import BLANKS, TEXT, Shape, arrow_type, merge, of_type
from etl.values.sniff import cast, sniff
from etl.values.spelling import DATES, NUMBERS, Spelling, family_of, likely_family, null_where
from etl.values.to_arrow import build

_VALUES_A_CAST = 128_000
_OPTIONS = {NUMBERS: "--decimal", DATES: "--date-format"}


@frozen
class TextColumns:
    """Some rows of a text file, cut into fields."""

    columns: Mapping[str, pa.Array]
    origin: Origin
    records: range | pa.Array
    spelling: Spelling
    scan: Scan
    locate: Callable[[int], str]  # a record's place, for a notice

    def without_blanks(self) -> TextColumns:
        """With the empty string as null, but for the columns that --type names."""
        columns = {
            name: texts if name in self.scan.asked else null_where(texts, [""])
            for name, texts in self.columns.items()
        }
        return replace(self, columns=columns)

    def shapes(self) -> dict[str, Shape]:
        """What each column holds."""
        return {name: self._shape(name) for name in self.columns}

    def typed(self, log: Log) -> ArrowBatch:
        """The rows with the scan's types. Raises WrongGuess if they show a guessed type to be wrong."""
        ready = self._cast_whole()
        if self.scan.guessed:
            for name in self.columns:
                self._confirm(name, fits=name in ready)

        def convert(column: pa.Field, texts: pa.Array) -> pa.Array:
            if column.name in ready and texts is self.columns[column.name]:
                return ready[column.name]
            return texts if pa.types.is_string(column.type) else self._convert(column, texts)

        batch = self.scan.fit(self.columns, self.origin, self.records, log, convert)
        return replace(batch, verbatim=self._verbatim(batch)) if self.scan.verbatim else batch

    def _shape(self, name: str) -> Shape:
        known, given = self._known(name), self.scan.given(name)
        if (
            known.kind in ("text", "mixed")
            or known.evidence.conflicting
            or (given is not None and not family_of(known))
        ):
            return known
        standard, shape = self._read(name)
        if given is not None:
            return replace(known, evidence=shape.evidence)
        example = partial(self._example, name)
        if shape.kind == "text":
            return why_text(name, standard, example, typed_before=known.kind not in ("null", "blanks"))
        if len({shape.kind, known.kind} - {"null", "blanks"}) > 1 and not shape.undecided:
            return why_unlike(standard, example)
        if shape.kind == "null" and self.columns[name].null_count < len(self.records):
            return BLANKS
        return shape

    def _read(self, name: str) -> tuple[pa.Array, Shape]:
        """A column in standard spelling, and its shape, with all that is known of its notation."""
        spelling, known = self.spelling, self._known(name)
        given = self.scan.given(name) is not None
        texts = spelling.prepare(self.columns[name], family_of(known))
        family = family_of(known) or likely_family(texts)
        evidence = known.evidence.merge(spelling.assumed(name, family))

        # Most blocks show nothing new.
        standard = spelling.standardise(texts, family, evidence, numeric=given)
        shape, _ = sniff(standard)
        if not family or (shape is not TEXT and (evidence.notation or not _has_points(texts, family))):
            return standard, shape if family_of(shape) != family else replace(shape, evidence=evidence)

        found = local_numbers.plain_evidence(texts, self._place) if shape is not TEXT else None
        found = found or spelling.examine(texts, family, self._place, numeric=given)
        infers = spelling.infers or spelling.respells(name, family)
        if found.local and not given and (name in spelling.text_columns or not infers):
            return standard, TEXT
        evidence = evidence.merge(found)
        if evidence.conflicting:
            if name in spelling.saved and not spelling.named(family):
                raise self._unreadable(name, evidence)
            return texts, Shape(known.kind if family_of(known) else family, evidence=evidence)
        if found.local or found.twofold:
            standard = self._tried(texts, family, evidence)
            shape, _ = sniff(standard)
        return standard, replace(shape, evidence=evidence)

    def _tried(self, texts: pa.Array, family: str, evidence: Evidence) -> pa.Array:
        """A column read in a way that is possible, and that gives the same shape as any other."""
        if family == NUMBERS and not evidence.needs:
            texts = local_numbers.as_integers(texts)
        needs = evidence.needs or {POINT if family == NUMBERS else DAY_FIRST: ""}
        return self.spelling.standardise(texts, family, Evidence(needs, True, local="assumed"), strict=False)

    def _confirm(self, name: str, *, fits: bool) -> None:
        """Raise WrongGuess unless the whole input would still call for the column's type and notation."""
        known, given = self._known(name), self.scan.given(name)
        if self.scan.shape and name not in self.scan.shape.fields:
            raise WrongGuess
        if given is not None and known.undecided:  # A later value may settle it.
            raise WrongGuess
        if not fits:
            now = merge(known, self._shape(name))
            type = arrow_type(known)
            if arrow_type(now) != type or (
                type != pa.string() and now.evidence.reading != known.evidence.reading
            ):
                raise WrongGuess

    def _cast_whole(self) -> dict[str, pa.Array]:
        """The columns that fit their types, so that a guess holds for them.

        Each call of Arrow has a fixed cost, so columns of one type are cast together.
        """
        assert self.scan.schema is not None
        ready = {}
        alike = defaultdict(list)
        for name, type in zip(self.scan.schema.names, self.scan.schema.types, strict=True):
            if name not in self.columns or self._is_open(name):
                continue
            if pa.types.is_string(type):
                ready[name] = self.columns[name]
            else:
                alike[type, self._coercion(name)].append(name)
        rows = len(self.records)
        together = max(_VALUES_A_CAST // (rows + 1), 1)
        for (type, coercion), names in alike.items():
            for first in range(0, len(names), together):
                group = names[first : first + together]
                parts = [self._standard(name, self.columns[name]) for name in group]
                typed = cast(pa.concat_arrays(parts) if len(parts) > 1 else parts[0], type, coercion)
                if typed is not None:
                    ready |= {name: typed.slice(at * rows, rows) for at, name in enumerate(group)}
        return ready

    def _is_open(self, name: str) -> bool:
        """Whether this block may show something of the column's notation, though its values fit."""
        known = self.scan.known(name)
        if not self.scan.guessed or known.evidence.notation or known.evidence.conflicting:
            return False
        watched = self.spelling.semicolons or name in self.spelling.saved
        return known.undecided or (watched and _has_points(self.columns[name], family_of(known)))

    def _convert(self, column: pa.Field, texts: pa.Array) -> pa.Array:
        """Raises ConversionError if a value does not fit."""
        name, coercion = column.name, self._coercion(column.name)
        evidence = self.scan.known(name).evidence
        in_doubt = evidence.undecided and not self.spelling.named(family_of(of_type(column.type)))
        standard = self._standard(name, texts)
        try:
            if (
                in_doubt
                and POINT in evidence.twofold
                and pa.types.is_integer(column.type)
                and has_any(texts, b".")
            ):
                raise ConversionError(f"{excerpt(texts[0].as_py() or '')} has two readings")
            typed = cast(standard, column.type, coercion)
            return build(standard.to_pylist(), column.type, coercion) if typed is None else typed
        except ConversionError as error:
            if in_doubt and name not in self.scan.asked:
                raise self._unreadable(name, evidence) from None
            if len(texts) > 1:
                raise
            problem = str(error).replace(excerpt(standard[0].as_py()), excerpt(texts[0].as_py()))
            if in_doubt:
                problem += f" (the column's notation is unclear because of {evidence.why_undecided()})"
            raise ConversionError(problem) from None

    def _unreadable(self, name: str, evidence: Evidence) -> DataError:
        option = _OPTIONS[family_of(self._known(name)) or likely_family(self.columns[name]) or DATES]
        return DataError(
            f"column {name!r} does not fit the dataset because of {evidence.why_undecided()}",
            place=self.origin.source,
            cure=f"Say how this file is written with {option}.",
        )

    def _verbatim(self, batch: ArrowBatch) -> pa.RecordBatch:
        """The batch's rows as a CSV file is to spell them: as they are, but for what was asked."""
        columns = self.columns
        if len(batch) < len(self.records):
            kept = pc.is_in(pa.array(self.records, pa.int64()), pa.array(batch.records, pa.int64()))
            columns = {name: texts.filter(kept) for name, texts in columns.items()}
        spelled = []
        for name, typed in zip(batch.names, batch.arrow.columns, strict=True):
            if name in self.scan.asked or name not in columns or pa.types.is_string(typed.type):
                spelled.append(render.text(typed))
            else:
                inferred = name in self.scan.fixed or self.spelling.respells(
                    name, family_of(self._known(name))
                )
                spelled.append(self._standard(name, columns[name], inferred=inferred))
        return batch_of(spelled, batch.names, len(batch))

    def _standard(self, name: str, texts: pa.Array, *, inferred: bool = True) -> pa.Array:
        known = self._known(name)
        family = family_of(known)
        texts = self.spelling.prepare(texts, family)
        evidence = known.evidence if inferred else NO_EVIDENCE
        return self.spelling.standardise(texts, family, evidence, numeric=self.scan.given(name) is not None)

    def _known(self, name: str) -> Shape:
        """The shape so far; that of its type for a column that has been given one."""
        known, given = self.scan.known(name), self.scan.given(name)
        if given is None or known.declared == given:
            return known
        return replace(of_type(given), evidence=known.evidence)

    def _coercion(self, name: str) -> Coercion:
        return Coercion.ASKED if name in self.scan.asked else Coercion.FIELDS

    def _example(self, name: str, row: int) -> str:
        return f"{excerpt(self.columns[name][row].as_py())} at {self._place(row)}"

    def _place(self, row: int) -> str:
        record = self.records[row]
        return self.locate(record if isinstance(record, int) else record.as_py())


def _has_points(texts: pa.Array, family: str) -> bool:
    return family == NUMBERS and has_any(texts, b".")
