import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import pytest

import etl
from etl.core.options import flag
from tests.tools import ETL, ROOT, command, read_jsonl, tree, write


@pytest.fixture(autouse=True)
def orders():
    write("orders.csv", "id,country,price\n1,NO,1.50\n2,DE,20\n")


def test_help_has_examples_and_loads_no_arrow():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "etl", "dump", "--help"], capture_output=True, text=True
    )
    assert "etl dump orders.csv orders.parquet" in done.stdout
    assert "etl.cli" in done.stderr
    assert "pyarrow" not in done.stderr


def test_the_reference_has_every_option():
    reference = (ROOT / "docs" / "reference.md").read_text()
    options = {flag(each.name) for each in fields(etl.Job) if each.metadata}
    assert set(re.findall(r"^\| `(--[a-z-]+)", reference, re.MULTILINE)) == options | {"--json"}


def test_one_summary_line_without_a_terminal():
    done = command("dump", "orders.csv", "out.parquet")
    assert done.stdout == ""
    assert re.fullmatch(
        r"etl: wrote 2 rows to out.parquet \(1 file, .*\) in .* s, peak memory .* MiB\n", done.stderr
    )


def test_quiet_says_nothing():
    done = command("dump", "orders.csv", "out.parquet", "--quiet")
    assert done.stdout + done.stderr == ""


def test_json_result_is_alone_on_standard_output():
    write(
        "fn.py",
        "print('loading')\ndef fn(row):\n    print('seen')\n    return row if row['id'] > 1 else None",
    )
    result = json.loads(command("dump", "orders.csv", "out.csv", "--transform", "fn.py:fn", "--json").stdout)
    assert result.keys() == vars(etl.Result()).keys()
    assert [result[name] for name in ("rows_read", "rows_written", "rows_dropped", "files")] == [
        2,
        1,
        1,
        ["out.csv"],
    ]


@pytest.mark.parametrize("stateless", [[], ["--stateless"]])
def test_prints_stay_out_of_the_rows(stateless):
    write("fn.py", "def fn(row):\n    print('seen')\n    return {'id': row['id']}")
    done = command("dump", "orders.csv", "-", "--transform", "fn.py:fn", *stateless)
    assert done.stdout == '{"id":1}\n{"id":2}\n'
    assert done.stderr.count("seen") == 2


def test_a_terminal_gets_a_bar():
    write("big.csv", "id\n" + "1\n" * 3000)
    write("fn.py", "import time\ndef fn(row):\n    time.sleep(0.0002)\n    return row")
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
    arguments = ["dump", "big.csv", "out.jsonl", "--transform", "fn.py:fn", "--chunk-size", "500"]
    shown = b""
    with (
        subprocess.Popen([*ETL, *arguments], stderr=theirs),
        open(ours, "rb", 0) as terminal,
        suppress(OSError),
    ):
        os.close(theirs)
        while data := terminal.read(4096):
            shown += data
    assert re.search(rb"\d+%\|.*\| \d\d:\d\d left, [\d,]+ rows, [\d,]+ rows/s", shown)


def test_head_ends_it_quietly():
    write("rows.py", "import itertools\ndef rows():\n    return ({'id': id} for id in itertools.count())")
    with subprocess.Popen(
        [*ETL, "dump", "rows.py:rows", "-"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b'{"id":0}\n'
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dumb", "Did you mean 'dump'?"),
        ("dump orders.csv", "required: OUT"),
        ("dump a.csv b.csv c.csv", "Put a glob in quotes"),
        ("dump orders.csv out -q", "See `etl dump --help`"),
        ("dump orders.csv out --partitionby id", "Did you mean '--partition-by'"),
        ("dump orders.csv out --partition-by contry", "Did you mean 'country'?"),
        ("dump orders.csv out --partition-by id:week", "no time part 'week'"),
        ("dump orders.csv out --partition-by id:day", "cannot be a key: it is int"),
        ("dump orders.csv out.txt --template {prise}", "Did you mean 'price'?"),
        ("dump orders.csv out.txt", "--template '{id},{country},{price}'"),
        ("dump orders.csv out.csv --select Country", "Did you mean 'country'?"),
        ("dump orders.csv out.csv --type prise=int", "Did you mean 'price'?"),
        ("dump orders.csv out.csv --partition-by id", "Make OUT a folder"),
        ("dump orders.csv out.csv --if-exists append", "append needs a dataset"),
        ("dump orders.csv out.csv --if-exists overwrite", "The choices are: fail, replace"),
        ("dump orders.csv out.csv --format parquet", "the name says csv"),
        ("dump orders.csv out.csv.lz4", "cannot be written"),
        ("dump orders.csv out.parquet --newline crlf", "does not apply to parquet"),
        ("dump orders.csv out.csv --memory 64MiB", "--memory 160MiB or more"),
        ("dump orders.csv out.csv --memory lots", "'lots' is not a size"),
        ("dump orders.csv out.csv --workers 0", "not a whole number of 1 or more"),
        ("dump orders.csv out.csv --encoding rot13", "there is no encoding"),
        ("dump orders.csv out.csv --timezone Europe/Osloo", "Did you mean 'Europe/Oslo'"),
        ("dump orders.csv out.csv --transform fn", "Write FILE.py:FUNCTION"),
        ("dump orders.csv out.csv --table orders", "SOURCE is not a database"),
        ("dump orders.csv orders.csv --if-exists replace", "the source is also this run's output"),
        ("dump orders.csv ftp://bucket/out", "ftp:// is not supported"),
        ("dump orders.csv - --json", "cannot take both"),
    ],
)
def test_wrong_usage(arguments, message):
    assert message in command(*arguments.split(), status=2).stderr
    assert os.listdir() == ["orders.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dump order.csv deep/er/out.csv", "no such file or folder\n  Did you mean 'orders.csv'?"),
        ("dump *.jsonl out", "no file matches"),
        ("dump orders.csv orders.csv/out.csv", "orders.csv/out.csv: "),
        ("verify .", "it is not a dataset"),
    ],
)
def test_failures_leave_nothing(arguments, message):
    assert message in command(*arguments.split(), status=1).stderr
    assert os.listdir() == ["orders.csv"]


def test_an_exception_shows_the_place_and_the_users_frames():
    write("fn.py", "def half(n):\n    return 1 / (n - 2)\n\ndef fn(row):\n    return {'x': half(row['id'])}")
    for stateless in ([], ["--stateless"]):
        error = command(
            "dump", "orders.csv", "out.csv", "--transform", "fn.py:fn", *stateless, status=1
        ).stderr
        assert error.startswith("etl: orders.csv, line 3: the transform fn raised ZeroDivisionError")
        assert re.findall(r"line (\d+), in (\w+)", error) == [("5", "fn"), ("2", "half")]


def test_standard_input_in_any_format():
    command("dump", "orders.csv", "orders.parquet")
    command("dump", "orders.csv", "orders.json.zst")
    for name in ("orders.csv", "orders.parquet", "orders.json.zst"):
        done = command("dump", "-", "-", "--select", "id", input=Path(name).read_bytes())
        assert done.stdout == b'{"id":1}\n{"id":2}\n'


def test_unclear_standard_input_asks_for_the_format():
    assert "--input-format" in command("dump", "-", "-", input="one\ntwo\n", status=2).stderr


def test_a_device_is_written_to_and_not_replaced():
    os.mkfifo("pipe.csv")
    with subprocess.Popen(["cat", "pipe.csv"], stdout=subprocess.PIPE) as reader:
        command("dump", "orders.csv", "pipe.csv")
        assert reader.stdout.read() == Path("orders.csv").read_bytes()


JOB = """
from __future__ import annotations
from datetime import date
from decimal import Decimal
import etl

def job(day: date, ids: list[int], rate: Decimal | None = None, dry=True):
    row = {"day": day.isoweekday(), "ids": ids, "rate": repr(rate), "dry": dry}
    return [etl.Job([row], "a.jsonl"), etl.Job([row, row], "b.jsonl")]
"""


def test_job_parameters_follow_their_annotations():
    params = [f"--param={each}" for each in ("day=2026-01-31", "ids=1,2", "rate=0.10", "dry=no")]
    result = json.loads(command("run", write("job.py", JOB), *params, "--json").stdout)
    assert read_jsonl("a.jsonl") == [{"day": 6, "ids": [1, 2], "rate": "Decimal('0.10')", "dry": False}]
    assert (result["rows_written"], result["files"]) == (3, ["a.jsonl", "b.jsonl"])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (["ids=1"], "--param day=VALUE"),
        (["ids=1", "day=31.01.2026"], "'31.01.2026' is not a valid date"),
        (["dya=1"], "there is no parameter 'dya'"),
    ],
)
def test_wrong_job_parameters(params, message):
    assert (
        message
        in command("run", write("job.py", JOB), *(f"--param={each}" for each in params), status=2).stderr
    )


def test_a_source_never_takes_in_its_own_output():
    for _ in range(2):
        command("dump", "**/*.csv", "all", "--format", "csv", "--if-exists", "replace")
    (part,) = (name for name in tree("all") if name.endswith(".csv"))
    assert Path("all", part).read_text() == Path("orders.csv").read_text()


def test_every_where_counts(runner):
    write("in.csv", "a\n1\n2\n3\n4\n")
    runner("dump", "in.csv", "out.csv", "--where", "a == 1 or a > 2", "--where", "a < 4 or a == 2", status=0)
    assert Path("out.csv").read_text() == "a\n1\n3\n"


@pytest.mark.parametrize(
    ("option", "first", "second"),
    [("--if-exists", "fail", "replace"), ("--format", "csv", "jsonl")],
)
def test_an_option_with_two_values_is_refused(runner, option, first, second):
    write("in.csv", "a\n1\n")
    run = runner("dump", "in.csv", "out", option, first, option, second, status=2)
    assert f"{option}: " in run.stderr and "given twice" in run.stderr
    runner("dump", "in.csv", "out", option, first, option, first, status=0)
