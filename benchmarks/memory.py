"""Peak memory of the whole process tree on awkward shapes, and of the recipes on ten times the budget."""

import argparse
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import orjson

from benchmarks import inputs
from benchmarks.cases import CASES, command
from benchmarks.measure import measure
from tests import awkward
from tests.recipes import environment, recipe, serving
from tests.shops import make_shop
from tests.tools import ETL

BUDGET_BYTES = 256 << 20
LARGE_BYTES = 10 * BUDGET_BYTES
LARGER = ("explode", "add", "escape", "comment", "pad", "records", "zip", "xz", "xlsx", "widths", "pattern")


def shapes(folder, name):
    dump = awkward.prepare(name, folder, scale=4)
    for budget in (160, 256):
        yield name, budget, measure([*dump, f"--memory={budget}MiB"], cwd=folder, stdout=subprocess.DEVNULL)


def hard_shapes(folder):
    """Those that `make bench` includes, within the default budget."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name in ("late_lists", "shared_prefixes"):
        yield name, 256, measure([*awkward.prepare(name, folder, 4), "--memory=256MiB"], cwd=folder)
    orders = inputs.ensure(folder.parent, "orders.parquet", 5_000_000)
    duckdb.sql(f"COPY (FROM '{orders}') TO '{folder}/group.parquet' (ROW_GROUP_SIZE 5_000_000)")
    dump = [*ETL, "dump", "--memory=256MiB", "--quiet"]
    yield (
        "5 million rows in one row group",
        256,
        measure([*dump, "group.parquet", "copy.parquet"], cwd=folder),
    )
    refused = measure([*dump, orders, "ids", "--partition-by=id"], cwd=folder, stderr=subprocess.DEVNULL)
    yield "refusing a unique column as the key", 256, replace(refused, status=int(refused.status != 1))
    shutil.rmtree(folder)


def table(runs):
    lines = ["| Job | Budget | Peak | Time |", "| --- | ---: | ---: | ---: |"]
    for name, budget, result in runs:
        failed = ", FAILED" if result.status or result.peak_mib > budget else ""
        lines.append(
            f"| {name} | {budget} MiB | {result.peak_mib:.0f} MiB{failed} | {result.seconds:.0f} s |"
        )
        print(lines[-1], file=sys.stderr, flush=True)
    return "\n".join(lines)


def _run(folder, example, url=""):
    shutil.rmtree(folder / "out", ignore_errors=True)
    return measure(example, 3600, cwd=folder, env=environment(url))


def recipes(folder):
    """Those that read files."""
    run = partial(_run, folder)
    (folder / "logs").mkdir()
    logs = Path(inputs.ensure(folder, "logs.jsonl.gz", 500_000))
    text = subprocess.check_output(["gzip", "-dc", logs])
    copies = LARGE_BYTES // len(text) + 1
    for number in range(copies):
        shutil.copy(logs, folder / "logs" / f"{number}.jsonl.gz")
    yield "logs to CSV", 256, run(recipe("Errors"))
    yield "logs to a workbook", 256, run(recipe("Errors", 1))
    with serving(lambda path: (copies * len(text), [text] * copies)) as url:
        yield "a URL through jq", 256, run(recipe("A URL"), url)

    header, _, rows = Path(inputs.ensure(folder, "orders.csv", 100_000)).read_bytes().partition(b"\n")
    with (folder / "orders.csv").open("wb") as file:
        file.writelines([header + b"\n", *[rows] * (LARGE_BYTES // len(rows) + 1)])
    yield "a feed", 256, run(recipe("A feed"))


def programs(folder):
    """The recipes that take their rows from an ORM, an API or a stream."""
    run, note_bytes = partial(_run, folder), 1000
    make_shop(LARGE_BYTES // note_bytes + 1, note_bytes, folder)
    yield "a SQLAlchemy export", 256, run(recipe("A SQLAlchemy"))
    yield "a Django export", 256, run(recipe("A Django"))
    (folder / "shop.db").unlink()

    days = (f"2026-{id % 12 + 1:02}-{id % 28 + 1:02}T09:00:00Z" for id in range(1000))
    orders = orjson.dumps(
        [{"id": id, "created_at": day, "text": f"{id} " * 200} for id, day in enumerate(days)]
    )

    def page(path):
        number = int(path.rpartition("=")[2])
        following = f"/orders?page={number + 1}" if number * len(orders) < LARGE_BYTES else None
        body = orjson.dumps({"orders": orjson.Fragment(orders), "next": following})
        return len(body), [body]

    with serving(page) as url:
        yield "an async API", 256, run(recipe("A paginated"), url)

    def events(path):
        after, text = int(path.rpartition("=")[2]), "x" * note_bytes
        offsets = range(after + 1, after + 5001) if after * note_bytes < LARGE_BYTES else ()
        body = orjson.dumps([{"offset": at, "ts": "2026-01-31T09:00:00Z", "text": text} for at in offsets])
        return len(body), [body]

    with serving(events) as url:
        yield "a consumer", 256, run(recipe("A consumer"), url)

    line = orjson.dumps({"id": 1, "level": "info", "text": "x" * note_bytes}).decode()
    tail = f"(yes '{line}' || true) | head -n {LARGE_BYTES // note_bytes}"  # The real one never ends.
    shell, following = recipe("Following")[:-1], recipe("Following")[-1].partition("|")[2]
    yield "following a log", 256, run([*shell, f"{tail} | {following}"])


def features(folder):
    """The readers and steps of `make bench`, on ten times their rows."""
    for case in map(CASES.get, LARGER):
        source = inputs.ensure(folder, case.source, case.rows * 10)
        (folder / case.out).unlink(missing_ok=True)
        yield case.title, 256, measure(command(source, folder / case.out, case.options))


GROUPS = {"recipes": recipes, "programs": programs, "features": features}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default all: {' '.join([*awkward.SHAPES, *GROUPS])}")
    parser.add_argument("--folder", type=Path, default=Path(".bench"))
    options = parser.parse_args()
    folder = options.folder.absolute() / "memory"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    names = options.names or [*awkward.SHAPES, *GROUPS]
    runs = [GROUPS[name](folder) if name in GROUPS else shapes(folder, name) for name in names]
    print(text := table(each for run in runs for each in run))
    shutil.rmtree(folder)
    sys.exit("FAILED" in text)


if __name__ == "__main__":
    main()
