"""A job's passes, run one after the other."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from etl import formats
from etl.core.batch import Batch
from etl.core.encoder import WriteOptions
from etl.core.read_options import ReadOptions
from etl.core.source import Scan, Source, WrongGuess
from etl.core.step import Needs, Step
from etl.dataset.change import Staged
from etl.engine.chain import Decision, Wants
from etl.engine.local import Engine
from etl.engine.passes import PassPlan, plan_passes
from etl.engine.planner import Demand, SchemaPlanner, may_guess
from etl.engine.spool import Draft, Drafting, FillingSpool, Hints, SpoolSource, hinted
from etl.engine.tally import Tally
from etl.engine.tasks import AsTheyAre, Flow, Seen
from etl.errors import DataError, UsageError, unknown_name
from etl.sources.files import File, FileSource
from etl.steps.declared import refuse_respelling
from etl.steps.request import Steps
from etl.steps.shaping import stands_for_fields
from etl.storage import Blob, LocalStore
from etl.units import count
from etl.values import field_metadata
from etl.values import shape as shapes
from etl.values.paths import FieldPath
from etl.values.scalars import Row
from etl.writing.form import Form, Sink
from etl.writing.nans import Nans
from etl.writing.render import Render, needs_template

_MIDWAY = Demand(certain=True, last=False)


class Outcome(NamedTuple):
    staged: Staged
    schema: pa.Schema
    open_schema: bool
    absent: tuple[str, ...] = ()  # the dataset's columns that the input has not shown
    unseen: Sequence[str] = ()  # the same for those that the options name, if that has been excused


class Stages:
    """Takes one source's rows through the steps: into staged files, or to the caller."""

    def __init__(self, engine: Engine, source: Source, steps: Steps, checks: Sequence[Step] = ()) -> None:
        """`checks` see the finished rows, just before they are written."""
        self._checks = checks
        self.engine = engine
        self.notices: list[str] = []
        self.notations: dict[str, str] = {}  # those that the input's columns have shown
        self._unseen: list[str] = []
        self.source = source  # of the next pass
        self._steps = steps
        self._names_proven = steps.names_proven
        self._unmatched = dict(steps.types)  # the --type options whose columns have not occurred yet
        self._names: dict[str, None] = {}
        self._base: pa.Schema | None = None

    def write(
        self, sink: Sink, base: pa.Schema | None = None, *, open_schema: bool = False, widen: bool = False
    ) -> Outcome:
        """`base` is the schema of the dataset that the rows join."""
        self._base = None if open_schema else base
        sink = replace(sink, now=self.engine.journal.started.astimezone(sink.form.writing.style.zone))
        demand = replace(_demand_of(sink, self._base), widen=widen, last=not self._steps.pipe)
        *earlier, last = plan_passes(self.source.kind, self._steps, needs_schema=demand.schema)

        def work(decision: Decision) -> Outcome:
            return self._write(decision, sink, base, open_schema)

        overlaps = may_guess(demand) and not (last.unmatched_types or self._steps.flattens)
        for plan in earlier:
            if overlaps and plan is earlier[-1] and plan.into == "spool":
                filler = self._planner(plan, _MIDWAY).run(lambda decision: decision)
                if outcome := self._spool_and_write(filler, last.steps, demand, work):
                    return outcome
            else:
                self._run(plan)
        return self._planner(last, demand).run(work)

    def _spool_and_write(
        self, filler: Decision, steps: Steps, demand: Demand, work: Callable[[Decision], Outcome]
    ) -> Outcome | None:
        """Write the rows as they are spooled, with the first ones' types. None if the spool must be read."""
        if not self.engine.may_overlap(filler.source, self._drafting(filler)):
            self._spool(filler)
            return None
        with closing(self._fill(filler)) as drafts:
            first, seen = [], Seen()
            for draft in drafts:
                first.append(draft)
                seen.add(draft.shape)
                if sum(each.nbytes for each in first) > self.engine.budget.queue_bytes:
                    break
            else:
                return None
            guess = None
            source = FillingSpool(
                filler.source.name, _emptying(first, drafts), seen.shape, _types_before(filler)
            )
            with suppress(UsageError, DataError):  # A later row may have what is missing.
                guess = SchemaPlanner(self.engine, source, steps, demand).run(lambda decision: decision)
            if guess and not shapes.needs_measuring(seen.shape):
                with suppress(WrongGuess):
                    return work(guess)
            deque(drafts, 0)
        return None

    def _write(self, decision: Decision, sink: Sink, base: pa.Schema | None, open_schema: bool) -> Outcome:
        form, engine = sink.form, self.engine
        schema = None if open_schema else decision.schema
        as_text = form.format.needs == "template"
        if as_text:
            consumed = form.partitioner.consumed if form.partitioner else []
            columns = [name for name in (decision.schema or pa.schema([])).names if name not in consumed]
            if len(columns) > 1 and not form.template:
                raise needs_template(columns)
            schema = None
        if schema is not None:
            select = decision.steps.select
            sources = {name: select.source_of(name) or name for name in select.columns} if select else None
            schema = field_metadata.for_output(schema, decision.declared, sources, base)
            untyped = {each.name: each for each in schema if pa.types.is_null(each.type)}
            schema = form.rules.stored_schema(schema)
        render = Render(
            form.encoder(schema),
            form.partitioner,
            engine.budget.chunk_bytes,
            schema,
            form.template,
            as_text,
            totals=form.totals,
        )
        wants = "rows" if self._checks else _wants(form)
        flow = decision.flow(render, engine.budget, engine.allowance, wants=wants)
        flow = replace(flow, steps=[*flow.steps, *self._checks])
        staged, keys, tally = engine.write(decision.source, flow, render, sink)
        self._settle(decision, tally, last=True)
        if schema is not None:
            self.notices += form.writing.style.notices(schema)
            # Whatever type its files give it, a column of nulls may yet take any.
            schema = pa.schema([untyped.get(each.name, each) for each in schema], schema.metadata)
            return Outcome(staged, schema, False, decision.absent, self._unseen)
        keys = shapes.merge_records(shapes.of_schema(base or pa.schema([])), keys)
        return Outcome(staged, shapes.arrow_schema(keys), True, unseen=self._unseen)

    def decide(self, *, schema: bool) -> Decision:
        """Run all passes but the last, which is for `batches` or `rows`."""
        *earlier, last = plan_passes(self.source.kind, self._steps, needs_schema=schema)
        for plan in earlier:
            self._run(plan)
        demand = Demand(schema=schema, certain=True, last=not self._steps.pipe)
        return self._planner(last, demand).run(lambda decision: decision)

    def batches(self, decision: Decision) -> Generator[Batch, None, None]:
        """Run the last pass on this thread, as far as the batches are pulled."""
        engine = self.engine
        flow = decision.flow(AsTheyAre(), engine.budget, engine.allowance)
        with engine.new_pass() as current:
            tally = current.checkpoint.tally
            for batch in engine.outputs(None, current, decision.source, flow, inline=True):
                self.notices += [
                    each for each in tally.notices if each not in self.notices
                ]  # The caller may stop early.
                yield batch
        self._settle(decision, tally, last=True)

    def rows(self, decision: Decision) -> Generator[Row, None, None]:
        with closing(self.batches(decision)) as batches:
            yield from chain.from_iterable(batch.rows() for batch in batches)

    def _planner(self, plan: PassPlan, demand: Demand) -> SchemaPlanner:
        steps = replace(plan.steps, types=dict(self._unmatched)) if plan.unmatched_types else plan.steps
        return SchemaPlanner(
            self.engine, self.source, replace(steps, names_proven=self._names_proven), demand
        )

    def _run(self, plan: PassPlan) -> None:
        """Run a pass that must end before the next can begin."""
        self._planner(plan, _MIDWAY).run(self._spool if plan.into == "spool" else self._pipe)

    def _drafting(self, decision: Decision) -> Flow[Draft]:
        return decision.flow(Drafting(), self.engine.budget, self.engine.allowance, wants="columns")

    def _spool(self, decision: Decision) -> None:
        self._read_from(decision, *self.engine.spool(decision.source, self._drafting(decision)))

    def _fill(self, decision: Decision) -> Generator[Draft, None, None]:
        """As `_spool`, giving each draft once it is on disk."""
        spooled = yield from self.engine.fill_spool(decision.source, self._drafting(decision))
        self._read_from(decision, *spooled)

    def _read_from(self, decision: Decision, blobs: list[Blob], shape: shapes.Shape, tally: Tally) -> None:
        """Make a finished spool the source of the next pass."""
        self._settle(decision, tally)
        spool, hints = SpoolSource(decision.source.name, blobs, shape), _types_before(decision)
        if shapes.needs_measuring(shapes.merge_records(shapes.of_schema(self._base or pa.schema([])), shape)):
            shape = self.engine.survey(spool, Scan())
        if decision.source.spelled:
            self._refuse_respelling(spool, hints.types)
        if spool.empty and decision.steps.has_functions and self._base is not None:
            hints = Hints()  # The input's columns say nothing of those that a function would have given.
        if spool.empty:
            shape = shapes.Shape("objects", fields=dict.fromkeys(hints.types, shapes.NULL))
        spool.shape = hinted(shape, hints)
        if decision.steps.flattens:
            spool.shape = _without_null_objects(spool.shape, self._base)
        self.source = spool

    def _refuse_respelling(self, spool: SpoolSource, read_as: Mapping[str, pa.DataType]) -> None:
        for column in self._base or ():
            if column.type == pa.string() and column.name in read_as and column.name not in self._steps.types:
                given = spool.shape.fields.get(column.name, shapes.NULL)
                refuse_respelling(column.with_type(read_as[column.name]), given, "the dataset", spool.name)

    def _pipe(self, decision: Decision) -> None:
        from etl.steps import pipe

        engine, command, jsonl = self.engine, self._steps.pipe, formats.get("jsonl")
        render = Render(jsonl.encoder(WriteOptions(jsonl.name), None), None, engine.budget.chunk_bytes)
        flow = decision.flow(render, engine.budget, engine.allowance, wants="json")
        with engine.new_pass() as current:
            path = current.files.folder / "piped"
            outputs = engine.outputs("reading", current, decision.source, flow)
            with pipe.running(command, path, engine.progress) as send, closing(outputs):
                for rendered in Nans(lambda: path.parent).settle(outputs):
                    send(rendered.arrow)
        self._settle(decision, current.checkpoint.tally)
        name = f"the output of {command[0]}"
        file = File(Blob(LocalStore(path.parent), path.name, path.stat().st_size), jsonl, name)
        self.source = FileSource(name, [file], ReadOptions(), engine.budget, jsonl)

    def _settle(self, decision: Decision, tally: Tally, *, last: bool = False) -> None:
        """After a pass: gather its notices, and refuse the names that no row turned out to have."""
        counts, columns = tally.counts, (decision.scan.schema or pa.schema([])).names
        self.notices += [*decision.source.notices, *decision.notices, *tally.notices]
        if decision.scan.shape:
            self.notations |= shapes.notations(decision.scan.shape)
        if counts.blank:
            self.notices.append(f"skipped {count(counts.blank, 'empty row')}")
        self._names |= counts.names | dict.fromkeys(columns)
        for name in counts.found.union(columns).intersection(decision.steps.types):
            self._unmatched.pop(name, None)
        self._unseen += decision.unseen
        passed = counts.read > counts.dropped + counts.skipped + tally.rejected
        watched = {**(decision.watched_results if passed else {}), **decision.watched_input}
        for path, option in watched.items():
            if option != "--type" and counts.names and ".".join(path) not in counts.found:
                if not self._names_proven:
                    raise unknown_name("column", ".".join(path), counts.names, place=option)
                self._unseen.append(".".join(path))
        for name in self._unmatched if last and passed and self._names else ():
            if self._names_proven:
                self._unseen.append(name)
                continue
            if name in self._names and "." in name:
                cure = "Only whole columns take a type. Make it one with --transform, or use --pipe."
                raise UsageError(f"{name!r} is a nested field", place="--type", cure=cure)
            raise unknown_name("column", name, self._names, place="--type")


def _without_null_objects(shape: shapes.Shape, base: pa.Schema | None) -> shapes.Shape:
    """Rows that were flattened one by one still have the objects that were null in them."""
    names = [*shape.fields, *(base.names if base else ())]
    fields = {
        name: each
        for name, each in shape.fields.items()
        if not stands_for_fields(name, shapes.arrow_type(each), names)
    }
    return replace(shape, fields=fields)


def _emptying(first: list[Draft], rest: Iterator[Draft]) -> Iterator[Draft]:
    """All drafts, holding on to none. It is no `yield from`, which would close `rest` along with itself."""
    while first:
        yield first.pop(0)
    for draft in rest:  # noqa: UP028
        yield draft


def _wants(form: Form) -> Wants:
    """A partition's key is taken from the row itself."""
    if form.format.needs == "template":
        return "fields" if form.template and not form.partitioner else "text"
    return "json" if form.format.needs == "rows" and not form.partitioner else "rows"


def _demand_of(sink: Sink, base: pa.Schema | None) -> Demand:
    form = sink.form
    names: dict[FieldPath, str] = dict.fromkeys(form.template.paths, "--template") if form.template else {}
    names |= {total.path: total.option for total in form.totals}
    if form.partitioner:
        names |= {(key.column,): "--partition-by" for key in form.partitioner.keys}
    return Demand(
        schema=form.format.needs == "schema" or base is not None,
        needs=Needs(names, everything=form.template is None),
        partitioner=form.partitioner,
        certain=sink.stream is not None,
        verbatim=form.format.keeps_spelling,
        untyped=not (sink.checksums or form.totals or form.writing.style.needs_types),
        coded=form.format.takes_dictionaries,
        overlaid=form.format.skips_nulls,
        base=base,
    )


def _types_before(decision: Decision) -> Hints:
    """The types that a pass's columns were read with, by the names that they would have at its end."""
    schema = decision.scan.schema or pa.schema([])
    for step in decision.mentions.shaping if decision.scan.schema else ():
        schema = step.schema(schema)
    asked = {**decision.steps.types, **decision.steps.made_types}
    types = dict(zip(schema.names, schema.types, strict=True)) | asked
    if exclude := decision.steps.exclude:
        return Hints({name: type for name, type in types.items() if not exclude.covers(name)}, asked)
    if select := decision.steps.select:
        sources = {name: select.source_of(name) or "" for name in select.columns}
        renamed = {name: types.get(source, pa.null()) for name, source in sources.items()}
        return Hints(renamed, [name for name, source in sources.items() if source in asked])
    return Hints(types, asked)
