"""`--engine spark`: the passes run as tasks on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from etl.core.budget import Budget
from etl.destinations.base import Destination
from etl.engine.local import Engine
from etl.engine.spark.cluster import Cluster
from etl.engine.spark.engine import SparkEngine
from etl.engine.spark.work import shared_work
from etl.values.frozen import frozen


@frozen
class SparkOptions:
    task_budget: Budget
    work_dir: str | None  # for the files that the driver and the executors share
    quiet: bool


def spark_engine(
    spark: SparkOptions, destination: Destination, resources: ExitStack
) -> Callable[..., Engine]:
    """Spark itself starts with the first task, so that a mistake in the options need not wait for it."""
    work = resources.enter_context(shared_work(destination, spark.work_dir))
    return partial(SparkEngine, Cluster(work, resources, quiet=spark.quiet), spark.task_budget)
