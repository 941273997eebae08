"""The command line's grammar, made from the fields of `Job`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import Any, NoReturn

from etl import __version__
from etl.api.job import COMPACT_OPTIONS, DELETE_OPTIONS, READ_OPTIONS, Job
from etl.core.options import flag, names
from etl.errors import UsageError, unknown_name

_LISTS = ("select", "exclude", "explode", "partition_by")
_COMMANDS = {
    "dump": "stream SOURCE into OUT",
    "run": "run the job(...) of a Python file",
    "inspect": "show a source's columns, types and first rows",
    "verify": "check a dataset's files against its manifest",
    "compact": "merge a dataset's small files",
    "delete": "erase rows from a dataset",
}
_SOURCE = "a file, glob, folder, -, URL of a database, download or store, or FILE.py:FUNCTION"
_OUT = "a file with a format's extension, - for standard output, or else a dataset folder"
_EXAMPLES = """\
examples:
  etl dump orders.csv orders.parquet
  etl dump 'logs/*.jsonl.gz' out/logs --partition-by ts:day
  etl dump logs.jsonl errors.csv --where "level == 'error'" --select ts,user=ctx.user.id
  etl dump postgresql://db/shop out/orders --table orders --cursor updated_at --if-exists append
  etl dump jobs/orders.py:rows out/orders.txt --template '{_row},{id},{price:.2f}'
  etl run jobs/daily_orders.py --param day=2026-01-31
  etl inspect orders.csv
  etl verify out/orders
  etl compact out/orders
  etl delete out/logs --older-than 90d

exit status: 0 done, 1 failed or damaged, 2 wrong usage, 130 and 143 stopped by a signal
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, cure=f"See `{self.prog} --help`.")


class _Once(argparse.Action):
    """A second value must not silently take the place of the first."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: Any = None) -> None:
        earlier = getattr(namespace, self.dest, value)
        if earlier != value:
            raise UsageError("it is given twice, with different values", place=option, cure="Give it once.")
        setattr(namespace, self.dest, value)


def build(commands: Collection[str] = _COMMANDS) -> dict[str, argparse.ArgumentParser]:
    """The parser of each command, and under "" the program's own."""
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    about = "Stream records into batched, partitioned files: bounded memory, exact values, all or nothing."
    main = _Parser("etl", description=about, epilog=_EXAMPLES, **style)
    main.add_argument("--version", action="version", version=f"etl {__version__}")
    subparsers = main.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parsers: dict[str, argparse.ArgumentParser] = {"": main}
    for name in commands:
        examples = "\n".join(line for line in _EXAMPLES.splitlines() if f"etl {name} " in line)
        parsers[name] = parser = subparsers.add_parser(
            name, help=_COMMANDS[name], description=_COMMANDS[name], epilog=f"examples:\n{examples}", **style
        )
        if name in ("dump", "inspect"):
            parser.add_argument("source", metavar="SOURCE", help=_SOURCE)
        if name == "dump":
            parser.usage = "etl dump SOURCE OUT [options]"
            parser.add_argument("out", metavar="OUT", help=_OUT)
        elif name == "run":
            parser.add_argument(
                "file", metavar="FILE.py", help="defines job(...), which returns one Job or several"
            )
        elif name == "inspect":
            parser.usage = "etl inspect SOURCE [options]"
            once: dict[str, Any] = {"action": _Once, "default": argparse.SUPPRESS}
            parser.add_argument("--rows", type=int, metavar="N", help="rows to show; default 5", **once)
        else:
            parser.add_argument("out", metavar="DATASET", help="a folder that etl wrote")
        if name == "delete":
            age = "the rows before this, by the time partition key; such as 90d"
            parser.add_argument(
                "--older-than", metavar="SPAN", help=age, action=_Once, default=argparse.SUPPRESS
            )
        parser.add_argument(
            "--json", action="store_true", help="the result as one JSON object on standard output"
        )
        chosen = {
            "run": ("param", "dry_run", "keep_going", "quiet"),
            "inspect": READ_OPTIONS,
            "verify": ("catalog", "quiet"),
            "compact": COMPACT_OPTIONS,
            "delete": DELETE_OPTIONS,
        }
        _add_options(parser, chosen.get(name))
    return parsers


def _add_options(parser: argparse.ArgumentParser, names: Collection[str] | None) -> None:
    chosen = [each for each in fields(Job) if each.metadata and (names is None or each.name in names)]
    titles = dict.fromkeys(each.metadata["group"] for each in chosen)
    groups = {title: parser.add_argument_group(title) if len(chosen) >= 10 else parser for title in titles}
    for each in chosen:
        how: dict[str, Any] = {"action": "store_true"}
        if metavar := each.metadata["value"]:
            repeatable = each.default == () or each.name == "where"
            how = {"metavar": metavar, "action": "append" if repeatable else _Once}
        help = each.metadata["help"].replace("%", "%%")
        if names == DELETE_OPTIONS:
            help = help.replace("keep matching", "erase matching")
        groups[each.metadata["group"]].add_argument(
            flag(each.name), default=argparse.SUPPRESS, help=help, **how
        )


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    command = arguments[0] if arguments else ""
    if command and not command.startswith("-") and command not in _COMMANDS:
        raise unknown_name("command", command, _COMMANDS)
    parsers = build([command] if command in _COMMANDS else _COMMANDS)
    if not command:
        parsers[""].print_help(sys.stderr)
        sys.exit(2)
    parsed, rest = parsers[""].parse_known_args(arguments)
    for extra in sorted(rest, key=lambda each: not each.startswith("-")):
        if extra.startswith("-") and extra != "-":
            error = unknown_name("option", extra.partition("=")[0], parsers[command]._option_string_actions)
            raise UsageError(
                error.problem, cure=f"{error.cure.partition('The choices')[0]}See `etl {command} --help`."
            )
        raise UsageError(
            f"there are too many arguments: {extra!r}", cure="Put a glob in quotes, as in 'logs/*.jsonl'."
        )
    given = {name: ",".join(value) if name in _LISTS else value for name, value in vars(parsed).items()}
    if keys := given.get("key"):  # the commas of TABLE=COLUMNS stay with their table
        given["key"] = [name for each in keys for name in ([each] if "=" in each else names(each))]
    if conditions := given.get("where"):
        given["where"] = " and ".join(f"({each})" for each in conditions) if conditions[1:] else conditions[0]
    return given
