"""One Spark job as its executors see it: a function, and a file with an input for each task."""

from __future__ import annotations

import importlib
import json
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from etl import errors
from etl.engine.spark.attempt import Attempt, Report
from etl.errors import Error, OutputError, SourceError, TransformError, UsageError, explained, from_user_code
from etl.storage import Blob
from etl.values.frozen import frozen
from etl.version import __version__

ROW = "number long, report binary, problem string"
_SHARE = (
    "Put OUT, or --work-dir, on S3 or in a folder that all machines mount at this path,"
    " and run the executors as the driver's user."
)


class StorageFailure(Exception):
    """Raised to Spark, which tries again: the next attempt may have a sounder disk or network."""

    @classmethod
    def of(cls, error: Error) -> StorageFailure:
        return cls(json.dumps([type(error).__name__, error.problem, error.place, error.cure]))

    @classmethod
    def within(cls, trace: str) -> Error | None:
        """Spark hands the driver only the text of the last attempt's exception."""
        if (match := re.search(rf"{cls.__name__}: (\[.*\])", trace)) is None:
            return None
        kind, problem, place, cure = json.loads(match[1])
        cure = cure or "Every executor must be able to read it at this path."
        error: Error = getattr(errors, kind)(f"on an executor: {problem}", place=place, cure=cure)
        return error


@frozen
class Stage:
    function: bytes
    plan: Blob
    offsets: Sequence[int]  # each task reads its own input from the plan, so that none is sent all of them
    failure: str  # the name of the file that holds the number of a task that has failed

    def entry(self) -> Callable[[Iterator[Any]], Iterator[Any]]:
        """For `mapInArrow`. It is free of our names, so that it runs even on an executor that lacks etl."""
        pickled, version = pickle.dumps(self), __version__

        def entry(batches: Iterator[Any]) -> Iterator[Any]:
            import pyarrow as pa

            try:
                importlib.import_module("etl.engine.spark")
                found = importlib.import_module("etl").__version__
                problem = None if found == version else f"has etl {found}, not {version}"
            except ImportError as error:
                problem = f"cannot import etl: {error}"
            schema = pa.schema({"number": pa.int64(), "report": pa.binary(), "problem": pa.string()})
            for number in (each for batch in batches for each in batch.column(0).to_pylist()):
                report = None if problem else pickle.dumps(pickle.loads(pickled).run(number))
                yield pa.record_batch([[number], [report], [problem]], schema=schema)

        return entry

    def run(self, number: int) -> Report | None:
        """None if an earlier task has failed. A report is a success to Spark, so it stops nothing itself."""
        store = self.plan.store
        try:
            with explained("the work files"):
                if not self._is_visible():
                    problem = "an executor cannot see the work files"
                    return Report(error=UsageError(problem, place=store.location(), cure=_SHARE))
                if self._has_failure_before(number):
                    return None
                with Attempt(store, f"{self.plan.name}-{number}") as attempt:
                    report = attempt.report(lambda: self._work(number, attempt))
                    if report.error and not self._has_failure_before(number):
                        self._note_failure(number, attempt)
                    return report
        except (SourceError, OutputError) as error:
            raise StorageFailure.of(error) from None

    def _is_visible(self) -> bool:
        with suppress(PermissionError):
            return self.plan.store.find(self.plan.name) is not None
        return False

    def _has_failure_before(self, number: int) -> bool:
        if blob := self.plan.store.find(self.failure):
            with suppress(Error, OSError, ValueError), blob.open() as file:  # a task may be replacing it
                return int(file.read()) < number
        return False

    def _note_failure(self, number: int, attempt: Attempt) -> None:
        with suppress(Error, OSError):  # it only saves time
            (path := attempt.scratch / "failure").write_text(str(number))
            self.plan.store.put(path, self.failure)

    def _work(self, number: int, attempt: Attempt) -> Any:
        with self.plan.open() as file:
            file.seek(self.offsets[number])
            given = pickle.loads(file.read(self.offsets[number + 1] - self.offsets[number]))
        try:
            function = pickle.loads(self.function)
        except ImportError as error:
            raise TransformError(
                f"an executor cannot load the transform: {error}",
                place="--engine spark",
                cure="Install the packages that it imports on every executor.",
            ) from None
        except Exception as error:
            what = "loading the transform on an executor"
            raise from_user_code(TransformError, what, error, "--engine spark") from None
        return function(given, attempt)
