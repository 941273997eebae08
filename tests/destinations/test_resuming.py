"""After a kill or a failure, the same command goes on from its receipts."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import pytest

from etl.core.budget import Budget
from etl.engine.checkpoints import Journal
from etl.engine.local import Engine
from etl.units import GIB, MIB
from tests.tools import duck, manifest, read_jsonl, write, write_jsonl

ROWS = 12_000
SMALL = ("--chunk-size", "2KiB", "--workers", 1)  # so that a small file gets several receipts
PLAIN = {"compression": "none", "use_dictionary": False}
RESUMED, AFRESH = "going on from where an earlier run stopped", "starting afresh"
LOGGING = """
import os

def tidy(row):
    with open("calls", "a") as file:
        file.write(f"{row['id']}\\n")
    if row["id"] == 11_000 and os.path.exists("broken"):
        raise ConnectionError("try later")
    return row
"""


@pytest.fixture(autouse=True)
def inputs():
    lines = "".join(f"{id},{id % 3},{id * 7 % 70},{id}\n" for id in range(ROWS - 1))
    write("in.csv", f"id,few,many,late\n{lines}{ROWS - 1},0,0,1.5\n")


def contents(out):
    if Path(out).is_file():
        return pyarrow.parquet.read_table(out) if out.endswith("parquet") else Path(out).read_bytes()
    read = {".parquet": pyarrow.parquet.read_table, ".gz": lambda path: gzip.decompress(path.read_bytes())}
    paths = [Path(out, each["path"]) for each in manifest(out)["files"]]
    return sorted(((path.parent.name, read[path.suffix](path)) for path in paths), key=lambda each: each[0])


@pytest.mark.parametrize(
    ("source", "out", "options"),
    [
        ("in.csv", "out.parquet", ("--chunk-size", "3KiB")),
        ("in.csv", "out.txt", ("--template", "{_row}:{id}", "--footer", "{_file_rows}")),
        ("in.jsonl", "out", ("--partition-by", "few", "--format", "csv", "--compression", "gzip")),
        ("in.parquet", "out", ("--partition-by", "many", "--max-file-rows", 50)),
    ],
)
def test_a_kill_at_each_receipt(runner, source, out, options):
    table = pyarrow.csv.read_csv("in.csv")
    kinds = pyarrow.array(["paid", None, "sent"] * 3333 + ["new at the end"])
    with_text = table[:10_000].append_column("kind", kinds)
    pyarrow.parquet.write_table(with_text, "in.parquet", row_group_size=250, **PLAIN)
    write_jsonl("in.jsonl", table[-4000:].to_pylist())
    small = SMALL[2:] if "--chunk-size" in options else SMALL
    arguments = ("dump", source, f"lake/{out}", *small, *options, "--json")
    whole = json.loads(runner(*arguments, status=0).stdout)
    expected, resumed = contents(f"lake/{out}"), 0

    def prepare():
        shutil.rmtree("lake")
        return arguments

    for _, killed in runner.at_each_step(prepare, matching="next /"):  # the rename of a receipt
        # How many receipts a pass saves before a wrong guess ends it depends on the threads' timing.
        has_receipt = any(Path("lake").glob(".*/journal/*/checkpoint"))
        assert has_receipt or "/journal/1/" in killed.steps[-1], killed
        result = json.loads(runner(*arguments, status=0).stdout)
        assert contents(f"lake/{out}") == expected and os.listdir("lake") == [out], killed
        assert (result["rows_read"], result["rows_written"]) == (whole["rows_read"], whole["rows_written"])
        assert (RESUMED in result["notices"]) == has_receipt, killed
        resumed += has_receipt
    assert resumed >= 3


@pytest.mark.parametrize("step", ["next /", "etl.exchange", "/tree/_SUCCESS"])
def test_an_append_goes_on_with_other_resources(runner, step):
    write("in.csv.gz", gzip.compress(Path("in.csv").read_bytes(), 0))
    runner(
        "dump", write("old.csv", "id,few,many,late\n-1,0,0,0.5\n"), "out", "--partition-by", "many", status=0
    )
    arguments = ("dump", "in.csv.gz", "out", "--if-exists", "append")
    assert runner(*arguments, *SMALL, at=1 if step == "next /" else 0, matching=step).stopped
    assert RESUMED in runner(*arguments, "--chunk-size", "3KiB", "--memory", "300MiB", status=0).stderr
    assert duck("SELECT list(id ORDER BY id) FROM 'out/**/*.parquet'") == [(list(range(-1, ROWS)),)]
    runner("verify", "out", status=0)


def test_bad_rows_are_kept_once(runner):
    write("in.jsonl", "".join(f'{{"id": {id}}}\n' if id % 2000 else "bad\n" for id in range(ROWS)))
    arguments = ("dump", "in.jsonl", "out.jsonl", "--max-rejects", 6, "--rejects", "bad.jsonl", *SMALL)
    assert runner(*arguments, at=2, matching="next /").stopped
    assert RESUMED in runner(*arguments, status=0).stderr
    assert [each["line"] for each in read_jsonl("bad.jsonl")] == list(range(1, ROWS, 2000))
    assert [row["id"] for row in read_jsonl("out.jsonl")] == [id for id in range(ROWS) if id % 2000]


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
@pytest.mark.parametrize("stateless", [True, False])
def test_only_a_stateless_transform_goes_on_after_a_failure(runner, out, stateless):
    write("tidy.py", LOGGING), write("broken", "")
    arguments = ("dump", "in.csv", out, "--transform", "tidy.py:tidy", *["--stateless"] * stateless, *SMALL)
    runner(*arguments, status=1)
    os.remove("broken"), os.remove("calls")
    assert (RESUMED in runner(*arguments, status=0).stderr) == stateless
    first = min(map(int, Path("calls").read_text().split()))
    redone = sum(map(len, Path("in.csv").read_text().splitlines(keepends=True)[first + 1 : 11_000]))
    assert redone < 32 * 2048 if stateless else first == 0
    rows = read_jsonl(out) if out.endswith("jsonl") else contents(out).to_pylist()
    assert [row["id"] for row in rows] == list(range(ROWS))


@pytest.mark.parametrize("change", ["input", "options", "code", "imported code"])
def test_a_change_starts_afresh_and_says_so(runner, change):
    write("factor.py", "def factor():\n    return 1\n")
    code = "import factor\ndef tidy(row):\n    return {'id': row['id'] * factor.factor()}\n"
    arguments = [
        "dump",
        "in.csv",
        "out.jsonl",
        "--transform",
        write("tidy.py", code) + ":tidy",
        "--stateless",
    ]
    assert runner(*arguments, *SMALL, at=6, matching="next /").stopped
    expected = [-id for id in range(ROWS)]
    if change == "input":
        write("in.csv", Path("in.csv").read_text().replace("\n0,0,", "\n9,0,"))
        expected = [9, *range(1, ROWS)]
    elif change == "options":
        arguments, expected = [*arguments, "--where", "id > 0"], list(range(1, ROWS))
    elif change == "code":
        write("tidy.py", code.replace("* ", "* -"))
    else:
        write("factor.py", "def factor():\n    return -1\n")
    assert AFRESH in runner(*arguments, *SMALL, status=0).stderr
    assert [row["id"] for row in read_jsonl("out.jsonl")] == expected


def test_work_files_that_were_cut_short_are_not_trusted(runner):
    arguments = ("dump", "in.csv", "out.csv", *SMALL)
    assert runner(*arguments, at=2, matching="next /").stopped
    for path in Path(".out.csv.etl-work/journal").glob("*/*"):
        if path.name != "checkpoint":
            os.truncate(path, 10)
    runner(*arguments, status=0)
    assert Path("out.csv").read_bytes() == Path("in.csv").read_bytes()


@pytest.mark.parametrize("memory", [160 * MIB, 256 * MIB, 8 * GIB])
def test_a_kill_costs_at_most_64_mib_for_each_worker(memory):
    budget = Budget.divide(memory, None, None, None)
    # One span is being read while the receipt of the one before is still being synced.
    at_risk = (
        2 * Engine(budget, Journal(None), None).checkpoint_bytes + 4 * budget.threads * budget.chunk_bytes
    )
    assert at_risk <= 64 * MIB * budget.threads


@pytest.mark.parametrize(
    ("out", "options", "damaged"),
    [
        ("out.csv", (), "0"),
        ("out", ("--add", "k=id % 100", "--partition-by", "k"), "spill-*"),
        ("out.csv", (), "checkpoint"),
    ],
)
def test_a_flipped_bit_in_a_work_file_is_not_published(runner, out, options, damaged):
    arguments = ("dump", "in.csv", out, "--format", "csv", "--type", "late=float", *options, *SMALL)
    assert runner(*arguments, at=2, matching="next /").stopped
    path = min(Path(f".{out}.etl-work/journal").glob(f"*/{damaged}"))
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert "damaged" in runner(*arguments, status=0).stderr
    found = duck(f"SELECT id, few, many FROM '{out}{'/*/*.csv' * bool(options)}' ORDER BY id")
    assert found == duck("SELECT id, few, many FROM 'in.csv'")
