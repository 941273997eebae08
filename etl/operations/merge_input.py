"""--if-exists merge, first half: the run's rows are staged as they come, deletions among them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from etl.core.source import Source
from etl.core.step import Needs, Step
from etl.dataset.manifest import Snapshot
from etl.engine import readback
from etl.engine.local import Engine
from etl.engine.stages import Outcome, Stages
from etl.errors import UsageError
from etl.operations.incremental import refuse_shared_key
from etl.operations.run import Run
from etl.sources.files import FileSource
from etl.sources.tables import TableSource
from etl.steps.deletions import RequireColumns, WhereOrDeletion
from etl.steps.keys import RequireKey, RowKey
from etl.steps.request import Steps
from etl.steps.select import Select
from etl.steps.where import Where
from etl.storage import Store
from etl.values.frozen import frozen
from etl.values.paths import FieldPath
from etl.writing.form import Form, Sink


class Rows(NamedTuple):
    """Staged files, in a form that can be read back."""

    store: Store
    snapshot: Snapshot


@frozen
class MergeInput:
    """How one source's rows reach the staged files. All names are those that the columns have there."""

    run: Run
    key: tuple[str, ...]
    cursor: str | None
    deleted_when: Where | None
    steps: Steps
    extras: tuple[str, ...]  # columns that are staged only for --deleted-when
    unique: bool  # the source vouches that no key comes twice
    checks: Sequence[Step]  # for the finished rows

    @classmethod
    def of(cls, run: Run, source: Source, steps: Steps) -> MergeInput:
        asked, place = run.plan.merge, run.plan.output.location
        assert asked is not None
        if not readback.can_read(Snapshot(run.form.stored, pa.schema([]), False)):
            cure = "Choose Parquet, CSV or JSON Lines, with no --template or --out-time-format."
            raise UsageError("a merge reads the files back, and these lose values", place=place, cure=cure)
        key = _key(run, source)
        if isinstance(source, TableSource):
            refuse_shared_key(run, source, key)
        own_key = {_output_name(steps, name) for name in source.key}
        unique = isinstance(source, TableSource) and own_key == set(key)
        cursor = _output_name(steps, run.plan.incremental.column) if run.plan.incremental else None
        condition = asked.deleted_when and Where(asked.deleted_when.text, run.zone, option="--deleted-when")
        named = list(dict.fromkeys(column.path[0] for column in condition.columns)) if condition else []
        extras = [name for name in named if _is_left_out(run, steps, name)]
        if steps.select:
            added = {name: (name,) for name in named if name not in steps.select.columns}
            steps = replace(steps, select=_selecting({**steps.select.columns, **added}))
        if steps.exclude:
            paths = [path for path in steps.exclude.paths if ".".join(path) not in extras]
            steps = replace(steps, exclude=replace(steps.exclude, paths=paths))
        if condition and steps.where:
            least = len({*key, *filter(None, [cursor]), *named})
            steps = replace(steps, where=WhereOrDeletion(steps, run.zone, condition, least))
        base = run.base if run.base and run.base.rows else None
        if base and condition:  # Deletions may lack any column. `Merge` refuses that if there are other rows.
            steps = replace(steps, names_proven=True)
        checks: list[Step] = [RequireKey(RowKey(key, None))]
        has_headers = isinstance(source, FileSource) and source.kind != "json"
        if base and has_headers and not (asked.allows_missing_columns or steps.has_functions or steps.pipe):
            checks.append(
                RequireColumns({name: _inputs(name, steps) for name in base.schema.names}, condition)
            )
        return cls(run, key, cursor, condition, steps, tuple(extras), unique, checks)

    @property
    def form(self) -> Form:
        """Partitions would lose the order of the rows, so they wait unless that order means nothing."""
        steps = self.steps
        reshaped = steps.has_functions or steps.pipe or steps.shaping
        return (
            self.run.form if self.unique and not (reshaped or self.extras) else _unpartitioned(self.run.form)
        )

    def staged_schema(self, base: Snapshot) -> pa.Schema:
        """The dataset's, with room for the extra columns."""
        extras = [(name, pa.null()) for name in self.extras if not base.open_schema]
        return pa.schema([*base.schema, *extras], base.schema.metadata)

    def rows(self, outcome: Outcome) -> Rows:
        return _rows(self.form, outcome)

    def all_keys(self, table: TableSource, outcome: Outcome) -> Rows:
        """Read the table again in the same snapshot, for the key and the cursor of every row."""
        run, steps = self.run, self.steps
        named = [column.path[0] for column in self.deleted_when.columns] if self.deleted_when else []
        names = dict.fromkeys([*self.key, *filter(None, [self.cursor]), *named])
        select = _selecting({name: steps.select.columns[name] if steps.select else (name,) for name in names})
        # A row that is bad in another column still has its key.
        used = {path[0] for path in select.columns.values()}
        used.update(column.path[0] for column in (steps.where.columns if steps.where else ()))
        types = {name: type for name, type in steps.types.items() if name in used or steps.shaping}
        steps = Steps(types, where=steps.where, shaping=steps.shaping, select=select)
        engine = Engine(run.engine.budget, run.engine.journal, run.engine.progress)
        stages = Stages(engine, table.again(None), steps, [RequireKey(RowKey(self.key, None), rejects=False)])
        schema = pa.schema([] if outcome.open_schema else map(outcome.schema.field, names))
        form = replace(_unpartitioned(run.form), totals=())
        return _rows(form, stages.write(Sink(form), schema, open_schema=outcome.open_schema))


def _key(run: Run, source: Source) -> tuple[str, ...]:
    steps, saved = run.plan.steps, run.base.state.merge if run.base else None
    outputs = steps.select.columns if steps.select else {}
    asked = tuple(name if name in outputs else _output_name(steps, name) or name for name in run.plan.key)
    if saved and asked and set(asked) != set(saved.key):
        cure = "To change it, export once with --if-exists replace."
        raise UsageError(f"the dataset's key is {','.join(saved.key)}", place="--key", cure=cure)
    if saved or asked:
        return tuple(saved.key if saved else asked)
    known = source.key or (run.base.cursor.key if run.base and run.base.cursor else ())
    key = tuple(filter(None, (_output_name(steps, name) for name in known)))
    if not known or len(key) < len(known):
        problem = "the primary key is left out of the rows" if known else "a merge needs a key"
        raise UsageError(problem, place=source.name, cure="Name the columns that identify a row with --key.")
    return key


def _output_name(steps: Steps, name: str) -> str | None:
    """What an input column is called after --select and --exclude."""
    if steps.select:
        return next((new for new in steps.select.columns if steps.select.source_of(new) == name), None)
    return None if steps.exclude and steps.exclude.covers(name) else name


def _inputs(name: str, steps: Steps) -> set[str]:
    """The input's columns from which one of the dataset's is made."""
    needs = Needs({steps.select.columns.get(name, (name,)) if steps.select else (name,): ""})
    for step in reversed(steps.shaping):
        needs = step.needs(needs)
    return {path[0] for path in needs.names}


def _is_left_out(run: Run, steps: Steps, name: str) -> bool:
    """Whether the dataset is not to have this column."""
    if steps.select and name not in steps.select.columns:
        return True
    if steps.exclude and steps.exclude.covers(name):
        return True
    base = run.base
    return bool(base and base.rows and not (base.open_schema or run.plan.widen or name in base.schema.names))


def _selecting(columns: Mapping[str, FieldPath]) -> Select:
    select = Select({})
    select.columns = dict(columns)
    return select


def _unpartitioned(form: Form) -> Form:
    return replace(form, partitioner=None, stored={**form.stored, "partition_by": []})


def _rows(form: Form, outcome: Outcome) -> Rows:
    files = [entry for entry in outcome.staged.entries() if entry.rows]
    return Rows(outcome.staged.store, Snapshot(form.stored, outcome.schema, outcome.open_schema, files))
