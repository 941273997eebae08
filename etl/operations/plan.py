"""A job after its options have been checked: the values that each part of a run needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from datetime import datetime, timedelta
from fractions import Fraction
from typing import TYPE_CHECKING

from etl.core.budget import Budget
from etl.destinations.base import Output
from etl.sources.opening import Intake
from etl.steps.request import Steps
from etl.steps.where import Where
from etl.values.frozen import frozen
from etl.writing.form import FormOptions

if TYPE_CHECKING:
    from etl.engine.spark import SparkOptions
    from etl.sources.database import Database
    from etl.steps.cursor import Incremental


@frozen
class Tables:
    """The tables to read. Each is a name or a pattern, as are the keys of `cursors` and `keys`."""

    patterns: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    cursors: Mapping[str, str] = field(default_factory=dict)
    keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@frozen
class MergeOptions:
    """What goes with --if-exists merge."""

    deletes: bool = False
    deleted_when: Where | None = None
    max_deletes: int | Fraction | None = None  # rows, or a share of the dataset's
    allows_missing_columns: bool = False


@frozen
class Plan:
    """It says nothing that depends on what OUT holds, since that is known only under the lock."""

    intake: Intake
    steps: Steps
    form: FormOptions
    output: Output
    budget: Budget
    started: datetime | None = None  # for {_now}
    max_rejects: int = 0
    max_reject_share: Fraction | None = None  # of the rows read
    min_rows: int = 0
    commit_every: int | timedelta | None = None
    new_input: bool = False
    keep_going: bool = False
    rejects: str | None = None
    widen: bool = False
    key: tuple[str, ...] = ()
    incremental: Incremental | None = None
    merge: MergeOptions | None = None
    spark: SparkOptions | None = None
    tables: Tables = field(default_factory=Tables)
    whole_because: str = ""  # why this table has no cursor, though the job has one
    database: Database | None = None  # the connection that the tables of one job share
