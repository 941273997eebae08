"""`etl.read`: the rows of a source, with no OUT."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack

from etl.core.progress import Progress
from etl.destinations.base import Destination, Output
from etl.destinations.rejects import keeping_rejects
from etl.destinations.stream import StreamDestination
from etl.engine.checkpoints import Journal
from etl.engine.local import Engine
from etl.engine.stages import Stages
from etl.errors import explained
from etl.operations import gates, tables
from etl.operations.plan import Plan
from etl.operations.result import Result
from etl.sources.opening import Opener
from etl.units import count
from etl.values.scalars import Row


def read(plan: Plan, progress: Progress) -> Iterator[Row]:
    with explained(None), ExitStack() as resources:
        stages, nowhere = open_stages(plan, progress, resources)
        yield from stages.rows(stages.decide(schema=False))
        engine = stages.engine
        rejected = engine.max_rejects - engine.allowance
        rows_read = engine.counted[0].checkpoint.tally.counts.read
        gates.check_counts(plan, Result(rows_read, rows_rejected=rejected))
        with keeping_rejects(engine.reject_files, plan.rejects, nowhere) as location:
            if location:
                stages.notices.append(f"set aside {count(rejected, 'bad row')} in {location}")
        for notice in dict.fromkeys(stages.notices):
            progress.tell(notice)


def open_stages(plan: Plan, progress: Progress, resources: ExitStack) -> tuple[Stages, Destination]:
    """The destination takes no rows. It gives a work folder, and a place for bad rows."""
    tables.require_one(plan)
    nowhere = StreamDestination.open(Output(os.devnull, "stream", work_dir=plan.output.work_dir), resources)
    opener = Opener(plan.budget, resources, lambda: nowhere.work.path)
    source = opener.open(plan.intake)
    engine = Engine(opener.budget, Journal(nowhere.work), progress, plan.max_rejects)
    return Stages(engine, source, plan.steps), nowhere
