"""Generated tables through every format, at tiny chunk sizes, checked by readers that are not ours."""

import csv
import json
import math
import random
from base64 import b64decode
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow.parquet as pq
import pytest

import etl
from tests.tools import write

WORDS = [
    "",
    " ",
    "a",
    "007",
    "NA",
    "null",
    "1.50",
    "é😀",
    '"',
    "a,b",
    "a;b",
    "\n",
    "\r\n",
    "\t",
    "|",
    "\\",
    "\0",
]


def moment(dice):
    return datetime(2, 1, 1) + timedelta(
        dice.randrange(3_650_000), dice.randrange(86_400), dice.choice([0, 1000, 7])
    )


# For each kind of column: how to make a value, and how to read one from its text.
KINDS = {
    "int": (lambda dice: dice.choice([0, -1, 2**63 - 1, -(2**63), dice.randrange(1000)]), int),
    "long": (lambda dice: dice.randrange(10 ** dice.choice([2, 2, 2, 30])), int),
    "float": (lambda dice: dice.choice([dice.random(), 1e300, 5e-324, 2.0, math.inf, 1e16, 3]), float),
    "decimal": (lambda dice: Decimal(dice.randrange(-(10**22), 10**22)).scaleb(-dice.randrange(9)), Decimal),
    "bool": (lambda dice: dice.random() < 0.5, json.loads),
    "text": (
        lambda dice: "".join(dice.choices(WORDS, k=dice.randrange(3))) if dice.random() < 0.8 else "x",
        str,
    ),
    "date": (lambda dice: moment(dice).date(), date.fromisoformat),
    "time": (lambda dice: moment(dice).time(), time.fromisoformat),
    "stamp": (moment, datetime.fromisoformat),
    "zoned": (
        lambda dice: moment(dice).replace(tzinfo=dice.choice([UTC, timezone(timedelta(hours=5.5))])),
        datetime.fromisoformat,
    ),
    "bytes": (lambda dice: b"\xff" + dice.randbytes(dice.randrange(5)), b64decode),
    "uuid": (lambda dice: UUID(int=dice.getrandbits(128)), UUID),
    "list": (lambda dice: dice.choices([1, 2.5, None], k=dice.randrange(3)), json.loads),
    "object": (lambda dice: {"a": dice.choice(WORDS), "b": [{"c": dice.choice([1, None])}]}, json.loads),
    "null": (lambda dice: None, str),
}
FORMATS = ["csv", "tsv", "jsonl", "json", "parquet"]


def table(dice):
    names = ["text", *dice.sample(sorted(KINDS.keys() - {"text"}), 7)]
    nulls = {name: dice.choice([0, 0.2, 0.9]) for name in names}
    return [
        {"n": at} | {name: None if dice.random() < nulls[name] else KINDS[name][0](dice) for name in names}
        for at in range(25)
    ]


def found_in(name):
    format = name.rpartition(".")[2]
    if format == "parquet":
        return pq.ParquetFile(name).read().to_pylist()
    with open(name, newline="", encoding="utf-8") as file:
        if format in ("csv", "tsv"):
            return list(csv.DictReader(file, delimiter="," if format == "csv" else "\t"))
        texts = file if format == "jsonl" else [file.read()]
        values = [json.loads(each, parse_float=Decimal, parse_constant=pytest.fail) for each in texts]
    return values if format == "jsonl" else values[0]


def check(name, rows):
    # The csv module tells no null from "".
    fields = name.endswith("sv")
    for found, row in zip(found_in(name), rows, strict=True):
        assert list(found) == list(row)
        for kind, expected in row.items():
            value = found[kind]
            if fields and expected is None:
                assert value == ""
                continue
            if isinstance(value, str) or (kind == "float" and value is not None):
                value = KINDS.get(kind, KINDS["int"])[1](value)
            assert value == expected, (name, kind)


def unchanged(row):
    return row


@pytest.mark.parametrize("first", FORMATS)
@pytest.mark.parametrize("seed", range(6))
def test_every_pair_of_formats(seed, first):
    dice = random.Random(f"{seed}{first}")
    rows = table(dice)
    etl.dump(iter(rows), f"in.{first}", chunk_size=dice.choice([50, 2000]))
    check(f"in.{first}", rows)
    for second in FORMATS:
        etl.dump(
            f"in.{first}",
            f"out.{second}",
            chunk_size=dice.choice([100, 600]),
            workers=dice.choice([1, 2, 4]),
            memory="512MiB",
            transform=dice.choice([(), unchanged]),
            batch_transform=dice.choice([(), (), unchanged]),
        )
        check(f"out.{second}", rows)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(4))
def test_a_dataset_reads_back_as_it_was_written(seed, format):
    dice = random.Random(seed)
    rows = table(dice)
    etl.dump(rows, "typed.parquet")
    etl.dump("typed.parquet", "out", format=format, max_file_rows=7, chunk_size=300)
    assert list(etl.read("out", chunk_size=100)) == rows


FIELDS = [
    ["1", "-5", "9007199254740993"],
    ["1", "2.50", "1e3", "NaN", "0.12345678901234567890", "-0", "99999999999999999999"],
    ["1", "007", "true", '""', "x", "2026-01-31"],
    ["2026-01-31T10:00:00", "9999-12-31 23:59:59", "2026-01-31T10:00:00.123456789", "2026-01-31T10:00Z"],
    ["TRUE", "false", '""'],
]
VALUES = [
    ["1", "2.5", "9007199254740993", "1.10000000000000000001", "NaN", "1e300", "18446744073709551616"],
    ["1", "true", '"a"', "[]", "{}", "1.0"],
    ["[]", "[1]", "[1.5]", "[null]", "[[]]", '["a"]', "[{}]", '[{"a":1}]', "[null,1]"],
    ["{}", '{"a":1}', '{"b":{}}', '{"a":null}', '{"b":{"c":[]}}', '{"a":2.5}'],
]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize("seed", range(15))
def test_the_result_does_not_depend_on_chunks_or_workers(seed, format):
    dice = random.Random(seed)
    pools = [dice.sample(pool, dice.choice([2, 3])) for pool in (FIELDS if format == "csv" else VALUES) * 2]
    null = "" if format == "csv" else "null"
    rows = [
        [dice.choices([null, *pool[:2], pool[-1]], [4, 20, 1, 1])[0] for pool in pools] for _ in range(24)
    ]
    if format == "csv":
        lines = [",".join(f"c{at}" for at in range(len(pools))), *map(",".join, rows)]
    else:
        lines = ["{" + ",".join(f'"c{at}":{each}' for at, each in enumerate(row)) + "}" for row in rows]
    source, results = write(f"in.{format}", "\n".join(lines)), set()
    for size, workers in [("1MiB", 1), (1, 2), (300, 4)]:
        for out in ("out.parquet", "out.csv"):
            etl.dump(source, out, chunk_size=size, workers=workers, memory="512MiB", if_exists="replace")
        found = pq.ParquetFile("out.parquet").read()
        results.add((str(found.schema), repr(found.to_pylist()), Path("out.csv").read_text()))
    assert len(results) == 1


@pytest.mark.parametrize("format", FORMATS)
def test_worker_processes_keep_values(format):
    rows = table(random.Random(format))
    etl.dump(rows, "in.parquet")
    write("job.py", "def same(row):\n    return row\n")
    options = {"stateless": True, "workers": 2, "memory": "512MiB", "chunk_size": 500}
    etl.dump("in.parquet", f"out.{format}", transform="job.py:same", **options)
    check(f"out.{format}", rows)


def test_a_long_number_is_a_float_only_if_its_double_gives_it_back():
    dice = random.Random(0)
    shortest = [repr(dice.random() * 10 ** dice.randint(-4, 14) * dice.choice([1, -1])) for _ in range(600)]
    endings = [dice.choice([text[:-1], text]) for text in shortest]
    texts = shortest[:200] + [text + dice.choice("123456789") for text in endings if "e" not in text]
    names = [f"c{at}" for at in range(len(texts))]
    write("in.csv", ",".join(names) + "\n" + ",".join(texts) + "\n")
    (row,) = etl.read("in.csv")
    for text, value in zip(texts, row.values(), strict=True):
        assert Decimal(str(value)) == Decimal(text)
        assert isinstance(value, float) == (Decimal(repr(float(text))) == Decimal(text)), text
