"""`etl dump --dry-run`: read all that a dump would, and say what it would do."""

from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pyarrow as pa

from etl.core.budget import peak_bytes
from etl.core.progress import Progress
from etl.destinations.untouched import Untouched
from etl.engine.rehearsal import Rehearsal
from etl.engine.stages import Outcome
from etl.errors import explained
from etl.operations import dump, inspect, joining, tables
from etl.operations.plan import Plan
from etl.operations.result import Result
from etl.operations.run import Run, start
from etl.units import count
from etl.values.names import type_name
from etl.values.shape import arrow_schema


def dry_run(plan: Plan, progress: Progress) -> Result:
    """The counts are those that the dump would have. `previews` has an entry for each OUT."""
    started, total = time.monotonic(), Result()
    with explained(plan.output.location), tables.each_table(replace(plan, spark=None)) as plans:
        for each in plans:
            total.add(_rehearse(each, progress))
    total.seconds, total.peak_memory_bytes = round(time.monotonic() - started, 3), peak_bytes()
    return total


def _rehearse(plan: Plan, progress: Progress) -> Result:
    with ExitStack() as resources:
        out = Untouched.open(plan.output, resources)
        run = start(plan, out, progress, resources)
        engine = Rehearsal(plan.budget, run.engine.journal, progress, plan.max_rejects)
        run = replace(run, engine=engine)
        outcome = dump.try_rows(run)
    schema = arrow_schema(engine.sample.shape) if outcome.open_schema else outcome.schema
    preview = {
        "out": plan.output.location,
        "action": _action(run, out, outcome),
        "columns": _columns(schema),
        "first_rows": engine.sample.rows,
        "first_lines": engine.sample.lines,
    }
    for notice in run.result.notices:
        progress.tell(notice)
    return replace(run.result, previews=[preview])


def _columns(schema: pa.Schema) -> list[dict[str, str]]:
    return [{"name": each.name, "type": type_name(each.type)} for each in schema]


def _action(run: Run, out: Untouched, outcome: Outcome) -> str:
    """What would happen to OUT, in words."""
    staged, base, old, form = outcome.staged, run.base, out.snapshot, run.form.stored
    rows = count(staged.rows, "row")
    merge = run.plan.merge
    if form["partition_by"]:
        partitions = "partitions" if merge else count(len(staged.files), "partition")  # A merge routes later.
        rows += f" in {partitions} by {', '.join(form['partition_by'])}"
    if merge:
        held = count(base.rows if base else 0, "row")
        return f"would have {rows} merged by key into its {held}; updates and deletions are not counted"
    kind = form["format"] + (" dataset" if out.rules.many_files else " file")
    if table_format := run.plan.output.table_format:
        kind = f"{table_format} table"
    if out.rules.streamed:
        return f"would get {rows} as {form['format']}"
    if not out.exists:
        return f"would be a new {kind} with {rows}"
    if base is None:
        if not staged.rows and (old is None or old.rows):
            out.refuse_emptying()
        held = f", which has {count(old.rows, 'row')}," if old else ""
        return f"the old one{held} would give way to a {kind} with {rows}"
    action = f"its {count(base.rows, 'row')} would be joined by {rows}"
    if removed := sum(entry.rows for entry in joining.replaced(run, base, staged)):
        if not staged.rows:
            out.refuse_emptying()
        action += f", and {count(removed, 'older row')} of the replaced partitions would go"
    if staged.rows and base.rows and not (outcome.open_schema or outcome.schema.equals(base.schema)):
        action += "; the older files would be rewritten with the wider schema"
    return action


def show(preview: dict[str, Any]) -> str:
    """One of `Result.previews`, for people."""
    heading = f"{'standard output' if preview['out'] == '-' else preview['out']}: {preview['action']}"
    table = inspect.show({**preview, "source": heading, "dataset": None, "notices": []})
    return "\n".join([table, "", *map(inspect.printable, preview["first_lines"])]).rstrip("\n")
