"""Deciding the columns and types of one pass.

Where output can be taken back, the first split's types are tried on all the rest. If a later split
does not fit, the whole input is surveyed and the pass starts again from the original text.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import field, replace
from typing import TypeVar

import pyarrow as pa

from etl.core.log import Log
from etl.core.source import Scan, Source, Split, WrongGuess
from etl.core.step import Needs
from etl.engine.chain import Decision, Mentions
from etl.engine.local import Engine
from etl.errors import DataError, UsageError, unknown_name
from etl.sources.head import head_of
from etl.steps.request import Steps
from etl.steps.shaping import stands_for_fields
from etl.values import paths
from etl.values import shape as shapes
from etl.values.arrays import leaves
from etl.values.columns import values_of
from etl.values.convert import parse_moment
from etl.values.frozen import frozen
from etl.values.shape import Shape
from etl.writing.partitioner import Partitioner

R = TypeVar("R")
_NAIVE = (pa.timestamp("us"), pa.timestamp("ns"))


@frozen
class Demand:
    """What the end of a pass asks of the rows."""

    schema: bool = False  # one schema for all of them
    needs: Needs = field(default_factory=Needs)
    partitioner: Partitioner | None = None
    certain: bool = False  # what it does cannot be taken back
    verbatim: bool = False  # it takes CSV fields as they are spelled
    untyped: bool = False  # it keeps no schema, so such fields need no types
    coded: bool = False  # it takes dictionary arrays
    overlaid: bool = False  # it copies nothing that lies in the slot of a null
    base: pa.Schema | None = None  # of the dataset that the rows join
    widen: bool = False
    last: bool = True  # no later pass can have a column that --type names


class SchemaPlanner:
    """Finds the scan of one pass, by the quickest way that its source allows."""

    def __init__(self, engine: Engine, source: Source, steps: Steps, demand: Demand) -> None:
        if steps.limit and not (steps.gate or steps.where or steps.has_functions):
            source = head_of(source, steps.limit.rows)
        self._engine, self._source, self._demand = engine, source, demand
        types = {name: _with_zone(source, name, type) for name, type in steps.types.items()}
        self._steps = steps = replace(steps, types=types)
        self._mentions = Mentions(steps, demand.needs, source.hidden)
        self._blank = self._blank_scan()
        if steps.select and not steps.declared:
            selected = pa.schema(dict.fromkeys(steps.select.columns, pa.null()))
            for path, option in demand.needs.names.items():
                paths.resolve(selected, path, option)

    def _blank_scan(self) -> Scan:
        """All that is known before any input has been seen."""
        steps, demand = self._steps, self._demand
        where = None if steps.gate else steps.where  # A gate must see the rows that --where drops.
        others = [*steps.before_functions, *steps.after_functions]
        takes_rows = steps.has_functions or demand.partitioner
        takes_dictionaries = not steps.has_functions and all(step.takes_dictionaries for step in others)
        settled = {each.name: each.type for each in demand.base or () if not self._may_widen(each.type)}
        return Scan(
            asked={**self._declared_inputs(), **steps.types},
            fixed={} if steps.declared else self._by_input(settled),
            wanted=self._mentions.wanted,
            named=self._mentions.columns,
            where=where.may_match if where else None,
            verbatim=demand.verbatim and self._source.spelled and not (steps.has_functions or steps.declared),
            typed_values=not self._source.spelled,
            coded=demand.coded and takes_dictionaries,
            overlaid=demand.overlaid and not (takes_rows or others),
        )

    def _declared_inputs(self) -> dict[str, pa.DataType]:
        """Fields are read with their declared types, so that `1.50` can stay text and `007` be a number."""
        declared = self._steps.declared
        if declared is None or not self._source.spelled:
            return {}
        schema = declared.schema(pa.schema([]))
        return self._by_input(dict(zip(schema.names, schema.types, strict=True)))

    def run(self, work: Callable[[Decision], R]) -> R:
        """Call `work` with the decision; a second time if the first was a wrong guess."""
        source, steps = self._source, self._steps
        takes_dicts = steps.row_functions or not (
            steps.batch_functions or (self._demand.schema and not steps.declared)
        )
        if source.kind in ("json", "objects", "batches") and takes_dicts:
            scan = replace(
                self._blank, wanted=self._blank.wanted if source.kind == "json" else None, fixed={}
            )
            return work(Decision(source, steps, self._mentions, scan, self._declared_output()))
        if source.kind == "table":
            if source.guesses and may_guess(self._demand) and not steps.has_functions:
                first = shapes.of_schema(source.schema(replace(self._blank, guessed=True)))
                if guess := self._guess(first):
                    with suppress(WrongGuess):
                        return work(guess)
            schema = source.schema(self._blank)
            decision = self._decide(source.shape or shapes.of_schema(schema))
            return work(decision if steps.has_functions else replace(decision, declared=schema))
        split = source.first_split(self._blank)
        first = _peek(split, self._blank)
        if source.single and split.settled:
            if self._copies_text() and split.plain:
                return work(self._decide(Shape("objects", fields=dict.fromkeys(first.fields, shapes.TEXT))))
            self._check_names(first)  # A mistyped name need not wait for the survey.
        self._source = source = source.replayable()
        if guess := self._guess(first):
            with suppress(WrongGuess):
                return work(guess)
        return work(self._decide(self._engine.survey(source, replace(self._blank, shape=first))))

    def _copies_text(self) -> bool:
        """Whether CSV fields go to CSV, and nothing asks what they mean."""
        return self._demand.untyped and self._blank.verbatim and not self._steps.before_functions

    def _guess(self, first: Shape) -> Decision | None:
        """The decision that the first split suggests, if trying it can do no harm."""
        steps = self._steps
        if not may_guess(self._demand) or steps.has_functions or steps.types.keys() - first.fields.keys():
            return None
        try:
            guess = self._decide(first, guessed=True) if first.fields else None
        except (UsageError, DataError):  # A later split may have what is missing.
            return None
        return None if guess and guess.unseen else guess

    def _decide(self, seen: Shape, *, guessed: bool = False) -> Decision:
        source, steps, demand, blank = self._source, self._steps, self._demand, self._blank
        columns = {
            name: shapes.of_type(blank.asked[name]) if name in blank.asked else shape
            for name, shape in self._check_names(seen).fields.items()
            if blank.wants(name) and (name not in source.hidden or name in blank.named)
        }
        types = {name: shapes.arrow_type(shape) for name, shape in columns.items()}
        fixed: dict[str, pa.DataType] = {}
        schema = self._declared_output()
        found = steps.declared.fields if steps.declared else None
        if demand.base is not None and not (steps.has_functions or steps.declared):
            found = self._output(types)
            schema = self._join(demand.base, found, columns)
            fixed = self._by_input(dict(zip(schema.names, schema.types, strict=True)))
            fixed = {
                name: type
                for name, type in fixed.items()
                if name in types or not (steps.select or steps.shaping)
            }
            types |= {name: type for name, type in fixed.items() if name not in steps.types}
        # --where sees each value of a mixed column as it was.
        mixed = [name for name, shape in columns.items() if shape.kind == "mixed" and blank.typed_values]
        if steps.where:
            steps.where.schema(pa.schema(types | dict.fromkeys(mixed, pa.null())))
        output = self._output(types)
        if schema is None and not steps.has_functions:
            schema = output
        if demand.partitioner and schema is not None:
            has_rows = bool(seen.fields) and not source.empty
            demand.partitioner.check(schema, needs_column=demand.schema and has_rows)
        wanted = blank.wanted
        if wanted and guessed:  # A column named `a.b` that is not there would keep Arrow from skipping keys.
            wanted = {name: inner for name, inner in wanted.items() if name in types or "." not in name}
        scan = replace(
            blank, schema=pa.schema(types), shape=seen, guessed=guessed, fixed=fixed, wanted=wanted
        )
        absent = tuple(
            each.name for each in demand.base or () if found is not None and each.name not in found.names
        )
        if steps.declared and steps.has_functions and source.spelled:
            inferred = pa.schema({name: type for name, type in types.items() if name not in steps.types})
            steps = replace(steps, declared=replace(steps.declared, read_as=inferred))
        unseen = tuple(name for name in columns if name not in seen.fields)
        notices = self._notices(columns)
        return Decision(source, steps, self._mentions, scan, schema, notices, absent=absent, unseen=unseen)

    def _declared_output(self) -> pa.Schema | None:
        if self._steps.declared is None:
            return None
        schema = self._steps.declared.schema(pa.schema([]))
        return schema if self._demand.base is None else self._join(self._demand.base, schema, {})

    def _output(self, types: Mapping[str, pa.DataType]) -> pa.Schema:
        """The schema after the steps, or before the first function."""
        steps, schema = self._steps, pa.schema(types)
        for step in self._mentions.shaping:
            schema = step.schema(schema)
        for step in [] if steps.has_functions else steps.after_functions:
            schema = step.schema(schema)
        return schema

    def _notices(self, columns: Mapping[str, Shape]) -> tuple[str, ...]:
        if self._blank.verbatim and not self._steps.where:  # The types show nowhere.
            return ()
        found = {name: shape for name, shape in columns.items() if name not in self._blank.fixed}
        return tuple(shapes.explain(Shape("objects", fields=found)))

    def _check_names(self, shape: Shape) -> Shape:
        """Refuse unknown names. Input that has no rows gets the columns that were asked of it."""
        schema, required = shapes.arrow_schema(shape), self._mentions.required(last=self._demand.last)
        for path, option in required.items():
            try:
                paths.resolve(schema, path, option)
            except UsageError:
                excused = self._source.empty or self._steps.names_proven
                everything = shapes.EMPTY_RECORD if excused else self._with_unwanted(shape)
                if not everything.fields:
                    absent = {each[0]: shapes.NULL for each in required if ".".join(each) not in shape.fields}
                    return Shape("objects", fields={**shape.fields, **absent, **shape.fields})
                # The refusal is made again, with every column to suggest from.
                if option == "--where" and self._steps.where:
                    self._steps.where.check_names(shapes.arrow_schema(everything))
                paths.resolve(shapes.arrow_schema(everything), path, option)
                raise
        return shape

    def _with_unwanted(self, shape: Shape) -> Shape:
        """With the columns that were not asked for, as far as a quick look shows them."""
        if self._blank.wanted is None:
            return shape
        source, scan = self._source, replace(self._blank, wanted=None)
        with suppress(DataError):
            if source.kind == "table":
                return shapes.of_schema(source.schema(scan))
            return shapes.merge_records(_peek(source.first_split(scan), scan), shape)
        return shape

    def _may_widen(self, type: pa.DataType) -> bool:
        return self._demand.widen or _has_untyped_part(type)

    def _by_input(self, types: Mapping[str, pa.DataType]) -> dict[str, pa.DataType]:
        """The dataset's types, by the names that whole columns have in the input."""
        if self._steps.has_functions:
            return {}
        inputs = {name: self._mentions.source_of(name) for name in types}
        return {source: types[name] for name, source in inputs.items() if source is not None}

    def _join(self, base: pa.Schema, found: pa.Schema, columns: Mapping[str, Shape]) -> pa.Schema:
        """The schema of the dataset once it has these rows."""
        types = dict(zip(base.names, base.types, strict=True))
        for name, type in zip(found.names, found.types, strict=True):
            if name not in types and self._steps.flattens and stands_for_fields(name, type, types):
                continue
            if name not in types and not self._demand.widen:
                near = unknown_name("column", name, base.names).cure
                cure = f"{near}\n  --widen adds the column to the older files."
                raise DataError(f"the dataset has no column {name!r}", place=self._source.name, cure=cure)
            if name not in types:
                types[name] = type
            elif self._may_widen(types[name]):
                shape = columns.get(self._mentions.source_of(name) or "") or shapes.of_type(type)
                types[name] = shapes.wider(types[name], shape, spelled=self._source.spelled)
        return pa.schema(types)


def may_guess(demand: Demand) -> bool:
    """Whether types may be tried before all rows have been seen."""
    widens = demand.widen or any(_has_untyped_part(each.type) for each in demand.base or ())
    return not (demand.certain or widens)


def _has_untyped_part(type: pa.DataType) -> bool:
    return any(map(pa.types.is_null, leaves(type)))


def _peek(split: Split, scan: Scan) -> Shape:
    return split.survey(scan, Log(sys.maxsize))


def _with_zone(source: Source, name: str, type: pa.DataType) -> pa.DataType:
    """`timestamp` has a zone if the column's first value has. Of one-shot input, only the start is seen."""
    if type not in _NAIVE:
        return type
    text = pa.string()
    scan = Scan(pa.schema([(name, text)]), asked={name: text}, named=frozenset([name]))
    if source.kind == "table":
        source.schema(scan)
    splits = source.splits(scan) if source.stamp else [source.first_split(scan)]
    for batch in (batch for split in splits for batch in split.batches(scan, Log(sys.maxsize))):
        for value in [each for each in values_of(batch.column((name,))) if each][:20]:
            with suppress(ValueError):
                return pa.timestamp(type.unit, "UTC") if parse_moment(value.strip()).tzinfo else type
    return type
