"""The frame of every operation: lock OUT, start an engine, and in the end publish."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import field, replace
from datetime import tzinfo

from etl import destinations
from etl.core import options
from etl.core.budget import peak_bytes
from etl.core.progress import Progress
from etl.dataset.change import Change
from etl.dataset.manifest import Snapshot
from etl.destinations.base import Destination
from etl.destinations.done_file import announced
from etl.destinations.rejects import keeping_rejects
from etl.engine.checkpoints import Journal
from etl.engine.local import Engine
from etl.errors import DataError, Error, OutputError, UsageError, explained
from etl.operations.plan import Plan
from etl.operations.result import Result
from etl.steps.request import Steps
from etl.units import count
from etl.values.frozen import frozen
from etl.writing.form import Form

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


@frozen
class Run:
    """The work towards one commit."""

    plan: Plan
    destination: Destination
    base: Snapshot | None  # what the new rows join
    form: Form
    engine: Engine
    result: Result = field(default_factory=Result)
    told: list[str] = field(default_factory=list)  # notices that could not wait for the end
    unseen: list[str] = field(default_factory=list)  # names in the options that were excused from occurring

    @property
    def repeatable(self) -> bool:
        """Whether rows may pass the steps a second time without harm."""
        steps = self.plan.steps
        return not steps.pipe and (steps.stateless or not steps.has_functions)

    @property
    def zone(self) -> tzinfo:
        return options.zone(self.form.stored["timezone"])

    @property
    def steps(self) -> Steps:
        """Times in --where and --add follow the zone of the dataset."""
        steps = self.plan.steps
        shaping = tuple(step.in_zone(self.zone) for step in steps.shaping)
        return replace(steps, where=steps.where and steps.where.in_zone(self.zone), shaping=shaping)


@contextmanager
def accounted(plan: Plan, progress: Progress) -> Iterator[None]:
    """Have every failure say what became of OUT."""
    if plan.output.kind == "stream":
        progress.outcome = "The output is incomplete."
    at_first = progress.outcome
    try:
        with explained(plan.output.location):
            yield
    except Error as error:
        if not error.outcome and (progress.outcome != at_first or not isinstance(error, UsageError)):
            error.outcome = progress.outcome
        raise


def lock(plan: Plan, progress: Progress, resources: ExitStack) -> Destination:
    """Hold OUT until `resources` is closed. With --wait, try again while another run has it."""
    output = replace(plan.output, stdout=progress.stdout)
    if plan.merge or output.erases:  # These have guards of their own, and may well add no rows.
        output = replace(output, allow_empty=True)
    deadline, pause = time.monotonic() + output.wait_seconds, _FIRST_PAUSE_SECONDS
    while True:
        try:
            with ExitStack() as attempt:
                destination = destinations.find(output).open(output, attempt)
                resources.push(attempt.pop_all())
                return destination
        except OutputError as error:
            if not error.retryable or time.monotonic() >= deadline:
                raise
        time.sleep(max(min(pause, deadline - time.monotonic()), 0))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        progress.check()


def start(plan: Plan, destination: Destination, progress: Progress, resources: ExitStack) -> Run:
    """Its work files last until `resources` is closed."""
    base = destination.snapshot if plan.output.adds else None
    plan = replace(plan, budget=plan.budget.less(destination.library_bytes))
    form = Form.of(plan.form, destination.rules, plan.output.location, base.form if base else None)
    if base and form.partitioner:
        partitions = {entry.partition for entry in base.files}
        form = replace(form, partitioner=form.partitioner.joining(base.schema, partitions))
    journal = Journal(destination.work, plan.started)

    def close_journal(kind: object, error: BaseException | None, traceback: object) -> None:
        # Bad input or usage would fail again at the same place, so its work is worth no disk.
        journal.close(keep=error is not None and not isinstance(error, UsageError | DataError))

    resources.push(close_journal)
    make_engine: Callable[..., Engine] = Engine
    if plan.spark:
        from etl.engine.spark import spark_engine

        make_engine = spark_engine(plan.spark, destination, resources)
    return Run(plan, destination, base, form, make_engine(plan.budget, journal, progress, plan.max_rejects))


def publish(run: Run, change: Change, told: Collection[str] = ()) -> Result:
    """Keep the bad rows, commit a change that has been checked, and tell the notices not yet `told`."""
    result, engine, destination = run.result, run.engine, run.destination
    started = engine.journal.started.astimezone(run.zone)
    with (
        keeping_rejects(engine.reject_files, run.plan.rejects, destination) as location,
        announced(destination, change.form, started),
    ):
        added = destination.commit(change, engine.progress.commit)
    if location:
        result.rejects.append(location)
        result.notices.append(f"set aside {count(result.rows_rejected, 'bad row')} in {location}")
    if not destination.rules.streamed:
        folder = f"{destination.output.location}/" if destination.rules.many_files else ""
        result.files = [folder + entry.path for entry in added]
        result.bytes_written = sum(entry.bytes for entry in added)
    result.cursor = change.state.cursor.value if change.state.cursor else None
    for notice in result.notices:
        if notice not in told:
            engine.progress.tell(notice)
    result.notices += run.told
    result.peak_memory_bytes = peak_bytes() + engine.workers_peak_bytes
    return result
