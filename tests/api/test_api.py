import asyncio
import gzip
import io
import itertools
import os
import sqlite3
import threading
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from tests.recipes import serving
from tests.tools import duck, read_jsonl, write

Pair = namedtuple("Pair", "id name")
ROWS = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]


@dataclass
class Record:
    id: int
    name: str


async def slowly(rows):
    for row in rows:
        await asyncio.sleep(0)
        yield row


SOURCES = {
    "list": lambda: ROWS,
    "generator": lambda: iter(ROWS),
    "function": lambda: lambda: ROWS,
    "tuples": lambda: [Pair(**row) for row in ROWS],
    "dataclasses": lambda: [Record(**row) for row in ROWS],
    "table": lambda: pa.Table.from_pylist(ROWS),
    "batches": lambda: pa.Table.from_pylist(ROWS).to_batches(1),
    "polars": lambda: pl.DataFrame(ROWS),
    "file object": lambda: io.BytesIO(gzip.compress(b"id,name\n1,a\n2,b\n")),
    "path": lambda: Path(write("in.tsv", "id\tname\n1\ta\n2\tb\n")),
    "async": lambda: slowly(ROWS),
    "async batches": lambda: slowly(pa.Table.from_pylist(ROWS).to_batches(1)),
    "async function": lambda: (
        write("rows.py", f"async def rows():\n  for row in {ROWS}: yield row") + ":rows"
    ),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_source(kind):
    etl.dump(SOURCES[kind](), "out.parquet")
    asyncio.run(etl.adump(SOURCES[kind](), "out.jsonl"))
    assert (
        pq.read_table("out.parquet").to_pylist()
        == read_jsonl("out.jsonl")
        == list(etl.read(SOURCES[kind]()))
        == ROWS
    )


@pytest.mark.parametrize("stateless", [False, True])
def test_the_iterator_is_pulled_on_the_calling_thread(stateless):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute(
            "WITH n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 500) SELECT * FROM n"
        )
        etl.dump(rows, "out.parquet", transform=lambda row: row, stateless=stateless)
    assert duck("SELECT sum(id) FROM 'out.parquet'") == [(125_250,)]


def test_a_counter_sees_every_row_once_and_in_order():
    write("in.csv", "n\n" + "".join(f"{n}\n" for n in range(3000)) + "0.5\n")
    counter = itertools.count()
    etl.dump("in.csv", "out.parquet", transform=lambda row: row | {"at": next(counter)}, chunk_size=500)
    assert duck("FROM 'out.parquet'") == [*((n, n) for n in range(3000)), (0.5, 3000)]


def test_transforms_map_drop_expand_and_reject():
    def expand(row):
        if row["id"] == 3:
            raise etl.Reject("three")
        return ({"id": row["id"], "copy": copy} for copy in range(row["id"]))

    steps = [lambda row: row if row["id"] != 1 else None, expand]
    result = etl.dump(
        [{"id": n} for n in range(4)], "out.csv", transform=steps, max_rejects=1, rejects="bad.jsonl"
    )
    assert Path("out.csv").read_text() == "id,copy\n2,0\n2,1\n"
    assert (result.rows_read, result.rows_written, result.rows_dropped, result.rows_rejected) == (4, 2, 2, 1)
    assert read_jsonl("bad.jsonl") == [
        {"source": "the source", "row": 4, "reason": "three", "raw": '{"id":3}'}
    ]


def test_steps_run_in_the_order_where_rows_batches_select():
    result = etl.read(
        ROWS,
        where="id > 1",
        transform=lambda row: row | {"id": 0},
        batch_transform=lambda batch: batch.append_column("n", pa.array([batch.num_rows])),
        select="zero=id,n",
    )
    assert list(result) == [{"zero": 0, "n": 1}]


def test_read_is_lazy():
    assert next(etl.read({"id": id} for id in itertools.count())) == {"id": 0}


def test_a_failing_source_publishes_nothing():
    def rows():
        yield from ROWS
        raise ConnectionError("gone")

    with pytest.raises(etl.SourceError, match="item 3: the source raised ConnectionError: gone") as caught:
        etl.dump(rows(), "out")
    assert isinstance(caught.value.__cause__, ConnectionError)
    assert os.listdir() == []


def test_mistakes_in_the_call():
    with pytest.raises(etl.UsageError, match="Did you mean 'partition_by'"):
        etl.dump(ROWS, "out", partitionby="id")
    with pytest.raises(etl.UsageError, match="dict is not a source"):
        etl.dump(ROWS[0], "out")
    with pytest.raises(etl.UsageError, match="binary mode"):
        etl.dump(io.StringIO("a,b\n"), "out")


def test_writer_copies_rows_and_publishes_on_exit():
    row = {"id": 0, "tags": []}
    with etl.Writer("out.parquet") as writer:
        for row["id"] in range(5000):
            row["tags"][:] = [row["id"]]
            writer.write(row)
        assert not os.path.exists("out.parquet")
    assert writer.result.rows_written == 5000
    assert duck("FROM 'out.parquet'") == [(id, [id]) for id in range(5000)]


@pytest.mark.parametrize("out", ["out.parquet", "out.csv", "out.jsonl"])
def test_a_writer_gives_what_a_dump_does(out):
    odd = {7000: {"b": "x", "a": 1}, 9000: {"a": 2, "b": Path("p")}, 11_000: (1, "x"), 13_000: {"c": 2**70}}
    odd |= {15_000: {"a": object(), "b": "x"}, 17_000: {"a": 1.5, "b": float("nan")}}
    rows = [odd.get(id, {"a": id, "b": None if id % 3 else str(id)}) for id in range(25_000)]
    etl.dump(rows, f"dumped/{out}", max_rejects=2, rejects="dumped.jsonl")
    with etl.Writer(out, max_rejects=2, rejects="written.jsonl") as writer:
        writer.write_many(rows)
    assert (writer.result.rows_read, writer.result.rows_written) == (25_000, 24_998)
    assert list(map(ascii, etl.read(out))) == list(map(ascii, etl.read(f"dumped/{out}")))
    assert list(etl.read("written.jsonl")) == list(etl.read("dumped.jsonl"))


def test_writer_publishes_nothing_after_an_exception():
    with pytest.raises(ZeroDivisionError), etl.Writer("out") as writer:
        writer.write({"id": 1})
        writer.write({"id": 1 / 0})
    assert os.listdir() == []
    with pytest.raises(etl.UsageError, match="not open"):
        writer.write({"id": 2})


def test_writer_reports_its_own_failures():
    with pytest.raises(etl.OutputError, match="exists already"), etl.Writer(write("old.csv", "a\n")):
        pytest.fail("it opened")
    with (
        pytest.raises(etl.DataError, match="row 1: a row must be a mapping"),
        etl.Writer("out.jsonl") as writer,
    ):
        for _ in range(100_000):
            writer.write(7)
        pytest.fail("it took every row")


class Gate:
    """A transform that holds the pipeline until it is opened."""

    def __init__(self):
        self.open = threading.Event()
        self.made = 0

    def __call__(self, row):
        self.open.wait()
        return row

    async def rows(self):
        for self.made in range(20_000):
            yield {"text": "x" * 1000}


async def pushing(gate):
    async with etl.Writer("out.jsonl", transform=gate) as writer:
        async for row in gate.rows():
            await writer.write(row)
    return writer.result


async def pulling(gate):
    return await etl.adump(gate.rows(), "out.jsonl", transform=gate)


async def stalled(export, gate):
    task = asyncio.create_task(export(gate))
    while not gate.made:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.2)
    return task


@pytest.mark.parametrize("export", [pushing, pulling])
def test_a_slow_pipeline_holds_back_the_source_and_not_the_loop(export):
    async def main():
        task = await stalled(export, gate := Gate())
        made = gate.made
        gate.open.set()
        return made, await task

    made, result = asyncio.run(main())
    assert made < 1000
    assert result.rows_written == 20_000


@pytest.mark.parametrize("export", [pushing, pulling])
def test_cancelling_publishes_nothing(export):
    async def main():
        task = await stalled(export, gate := Gate())
        task.cancel()
        gate.open.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert os.listdir() == []

    asyncio.run(main())


def test_a_timeout_reaches_a_source_that_hangs():
    async def rows():
        yield ROWS[0]
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(etl.adump(rows(), "out"), 0.3))
    assert os.listdir() == []


def test_an_upload_with_an_async_read():
    class Upload:
        filename = "rows.jsonl"
        body = io.BytesIO(b'{"id": 1}\n')

        async def read(self, size):
            return self.body.read(size)

    asyncio.run(etl.adump(Upload(), "out.csv"))
    assert Path("out.csv").read_text() == "id\n1\n"


def test_dump_inside_a_loop_points_to_adump():
    async def main():
        etl.dump(slowly(ROWS), "out")

    with pytest.raises(etl.UsageError, match="adump"):
        asyncio.run(main())


def test_a_url_leaves_no_secret_behind():
    with serving(lambda path: (10, [b"id,a\n1,2\n3"])) as url, pytest.raises(etl.DataError) as caught:
        etl.dump(url.replace("//", "//ann:secret@") + "/rows.csv?token=secret", "out")
    assert str(caught.value).startswith(f"{url}/rows.csv, line 3: 1 field")


def test_a_body_cut_short_fails(monkeypatch):
    with serving(lambda path: (100, [b"id\n1\n"])) as url, pytest.raises(etl.SourceError):
        etl.dump(url + "/rows.csv", "out")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("option", "cure"), [({"header": False}, "header=''"), ({"where": bool}, "transform=")]
)
def test_an_option_that_takes_text_refuses_other_values(option, cure):
    with pytest.raises(etl.UsageError, match=cure):
        etl.dump(ROWS, "out.csv", **option)


def test_a_list_of_files_is_not_taken_for_lines():
    with pytest.raises(etl.UsageError, match="a glob or a folder"):
        etl.dump([str(write("a.csv", "id\n1\n"))], "out.csv")


def test_a_batch_among_rows_is_not_set_aside_as_one_row():
    with pytest.raises(etl.SourceError, match="either rows or Arrow batches"):
        etl.dump([*ROWS, pa.Table.from_pylist(ROWS)], "out.csv", max_rejects=5)


def test_options_for_csv_are_not_ignored_in_silence():
    assert "changed nothing" in etl.dump(ROWS, "out.csv", null="a").notices[0]
