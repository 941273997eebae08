"""The `etl` command."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import Any, NoReturn

from etl.api import running
from etl.api.job import Job
from etl.cli import arguments
from etl.core import runtime
from etl.core.progress import NOTHING, Progress
from etl.errors import Error, TransformError, UsageError, from_user_code, redact
from etl.operations.result import Partial, Result
from etl.units import MIB, count, show_size


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def say(text: object) -> None:
    with suppress(OSError):
        print(redact(f"etl: {text}"), file=sys.stderr, flush=True)


class Command:
    def __init__(self, given: dict[str, Any]) -> None:
        self.name: str = given.pop("command")
        self.json: bool = given.pop("json")
        self.given = given
        self.quiet: bool = given.get("quiet", False)
        self.progress = Progress(quiet=self.quiet, tell=say, lines=True)
        self.stdout = sys.stdout
        self._signal: int | None = None

    def on_signal(self, number: int, frame: Any) -> None:
        """Once the publish has begun, it is finished. A second signal ends the process at once."""
        stoppable = self.progress.goes_on or not self.progress.committed
        if self._signal and stoppable:
            os._exit(128 + number)
        self._signal = number
        if stoppable:
            raise Stopped(number)

    def execute(self) -> int:
        code = [self.given.get("source", ""), *self.given.get("transform", ())]
        own_code = (
            self.name == "run" or "batch_transform" in self.given or any(".py:" in each for each in code)
        )
        runtime.reuse_blocks(32 * MIB)
        runtime.keep_freed_pages()
        if self.name != "run":
            gc.disable()  # Our imports make no garbage. `_load` ends them.
        if not own_code and self.given.get("engine", "local") == "local":
            runtime.load_arrow_alone()
        action: Callable[[], int] = getattr(self, f"_{self.name}")
        return action()

    def _load(self) -> None:
        runtime.load_arrow()
        import etl.api.plan
        import etl.operations.dump  # noqa: F401

        gc.freeze()
        gc.enable()

    def _print(self, value: Any) -> None:
        if not isinstance(value, str):
            from etl.values import exact_json

            value = exact_json.dumps(value).decode()
        print(value, file=self.stdout, flush=True)

    def _dump(self) -> int:
        return self._run_jobs([Job(**self.given)])

    def _run(self) -> int:
        from etl.core import options, usercode

        file = self.given["file"]
        runtime.load_arrow()
        with redirect_stdout(sys.stderr):
            function = usercode.load_function(file if usercode.is_reference(file) else f"{file}:job", file)
            params = usercode.arguments(function, options.mapping(self.given.get("param"), "--param"), file)
            try:
                made = function(**params)
                jobs = list(made) if isinstance(made, Iterable) else [made]
            except Error:
                raise
            except Exception as error:
                raise from_user_code(TransformError, "job()", error, file) from None
        if not all(isinstance(each, Job) for each in jobs):
            raise UsageError("job() must return an etl.Job, or several", place=file)
        if self.given.get("dry_run"):
            jobs = [replace(job, dry_run=True) for job in jobs]
        return self._run_jobs(jobs)

    def _run_jobs(self, jobs: Sequence[Job]) -> int:
        if self.json and any(job.out == "-" and not job.dry_run for job in jobs):
            raise UsageError("standard output cannot take both the rows and the result", place="--json")
        self._load()
        total = Result()
        keep_going = self.given.get("keep_going", False)
        # What the user's code prints must not land among the rows or the JSON.
        with redirect_stdout(sys.stderr if self.json or any(job.out == "-" for job in jobs) else sys.stdout):
            for job in jobs:
                if not keep_going:
                    total.add(self._run_job(job))
                    continue
                try:
                    total.note(os.fspath(job.out), self._run_job(replace(job, keep_going=True)))
                except Error as error:
                    if isinstance(error, UsageError) and len(jobs) == 1:
                        raise
                    total.note(os.fspath(job.out), error)
        Partial.check(total)
        if self.json:
            self._print(vars(total))
        return 0

    def _run_job(self, job: Job) -> Result:
        from etl.core import options, usercode

        if self._signal:
            raise Stopped(self._signal)
        for each in [job.source, *options.several(job.transform)]:
            if isinstance(each, str) and usercode.is_reference(each):
                usercode.load_function(each, "SOURCE")
        if not job.batch_transform and job.engine == "local":
            runtime.keep_pandas_out()
        self.progress = Progress(quiet=self.quiet or job.quiet, tell=say, show=job.progress, lines=True)
        self.progress.stdout = self.stdout
        return self._report(running.dump(job, self.progress), job)

    def _report(self, result: Result, job: Job) -> Result:
        if result.previews and not self.json:
            from etl.operations.dry_run import show

            self._print(redact("\n\n".join(map(show, result.previews))))
            if aside := result.left_out():
                say(f"rows that would be left out: {aside}")
        elif not (job.quiet or self.quiet or self.json):
            say(result.summary("standard output" if job.out == "-" else os.fspath(job.out)))
        return result

    def _compact(self) -> int:
        self._load()
        job = Job(None, **self.given)
        result = self._report(running.compact(job, self.progress), job)
        if self.json:
            self._print(vars(result))
        return 0

    def _delete(self) -> int:
        self._load()
        older_than = self.given.pop("older_than", None)
        job = Job(None, **self.given)
        result = running.delete(job, older_than, self.progress)
        if self.json:
            self._print(vars(result))
        elif not self.quiet:
            verb = "would delete" if job.dry_run else "deleted"
            say(f"{verb} {count(result.rows_deleted, 'row')} from {job.out}")
        return 0

    def _inspect(self) -> int:
        self._load()
        from etl.operations import inspect

        rows = max(self.given.pop("rows", 5), 0)
        with redirect_stdout(sys.stderr):
            description = running.inspect(
                Job.to_read(self.given.pop("source"), self.given), rows, self.progress
            )
        self._print(description if self.json else inspect.show(description))
        return 0

    def _verify(self) -> int:
        self._load()
        verdict = running.verify(
            Job(None, self.given["out"], catalog=self.given.get("catalog")), self.progress
        )
        if self.json:
            self._print(vars(verdict))
        for problem in verdict.problems:
            say(f"{self.given['out']}: {problem}")
        if verdict.ok and not (self.quiet or self.json):
            size = f"{count(verdict.rows, 'row')}, {count(verdict.files, 'file')}, {show_size(verdict.bytes)}"
            say(f"{self.given['out']} is whole: {size}")
        return 0 if verdict.ok else 1


def main(argv: Sequence[str]) -> int:
    command = None
    try:
        command = Command(arguments.parse(argv))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, command.on_signal)
        return command.execute()
    except Error as error:
        say(error)
        _print_failure(argv, error.described(), vars(error.result) if isinstance(error, Partial) else {})
        return error.exit_status
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0
    except KeyboardInterrupt as stop:
        stopper = signal.Signals(getattr(stop, "number", signal.SIGINT))
        stopped = Error(f"stopped by {stopper.name}", retryable=True)
        stopped.outcome = command.progress.outcome if command else NOTHING
        say(f"{stopped.problem}. {stopped.outcome}")
        _print_failure(argv, stopped.described() | {"kind": "stopped"}, {})
        return 128 + stopper


def _print_failure(argv: Sequence[str], error: dict[str, Any], result: dict[str, Any]) -> None:
    """It looks at the arguments itself, since parsing them may be what failed."""
    if "--json" in argv:
        import json

        with suppress(OSError):
            print(json.dumps({**result, "error": error}), flush=True)


def run() -> NoReturn:
    sys.exit(main(sys.argv[1:]))
