"""Globs, folders, pipes, text lines and Arrow streams."""

import gzip
import io
import json
import zipfile
from datetime import date
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from tests.tools import command, write


def test_files_are_read_in_natural_order_and_matched_by_name():
    write("in/10.tsv", "a\tb\nlate\tz\n")
    write("in/2.csv.gz", gzip.compress(b"b;c;a\ny;1;1.50\n"))
    write("in/1.csv", "a,b\n1,x\n")
    for name in ("empty.csv", "README.md", ".DS_Store"):
        write(f"in/{name}", "")
    result = etl.dump("in", "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {
        "a": ["1", "1.50", "late"],
        "b": ["x", "y", "z"],
        "c": [None, 1, None],
    }
    assert "left out 1 file of no known format, such as in/README.md" in result.notices
    assert [row["a"] for row in etl.read("in/*.csv*")] == [1.0, 1.5]


@pytest.mark.parametrize("other", ["log.csv.1", "log.csv.2.gz", "log.csv-20260131", "old.zip"])
def test_a_folder_does_not_pass_over_what_may_be_more_of_its_rows(other):
    write("in/log.csv", "a\n1\n")
    with zipfile.ZipFile("in/unpacked.zip", "w") as archive:
        archive.write("in/log.csv")
    write("in/arriving.zip", "")
    assert list(etl.read("in")) == [{"a": 1}]
    Path("in/unpacked.zip").unlink(), Path("in/arriving.zip").unlink()
    write(f"in/{other}", gzip.compress(b"a\n2\n") if other.endswith("gz") else "a\n2\n")
    if other == "old.zip":
        with zipfile.ZipFile("in/old.zip", "w") as archive:
            archive.writestr("log.csv", "a\r\n2\r\n")
    with pytest.raises(etl.Error, match=r"(?s)may hold more rows.*with a glob"):
        etl.dump("in", "out.csv")
    assert sorted(row["a"] for row in etl.read("in/**/*")) == [1, 2]


def test_globs():
    for name in ("a.jsonl", "x/b.jsonl", "x/y/c.jsonl", ".hidden/d.jsonl", "[e].jsonl"):
        write(f"in/{name}", json.dumps({"name": Path(name).stem}))

    def names(pattern):
        return [row["name"] for row in etl.read(pattern)]

    assert names("in/**/?.jsonl") == ["a", "b", "c"]
    assert names("in/*/*.jsonl") == ["b"]
    assert names("in/[e].jsonl") == ["[e]"]
    with pytest.raises(etl.SourceError, match="no file matches"):
        names("in/*.csv")


def test_a_source_takes_in_neither_its_output_nor_its_rejects():
    write("in.jsonl", '{"a": 1}\nbad\n')
    for _ in range(2):
        assert etl.dump("*.jsonl", "out.jsonl", if_exists="replace", max_rejects=1).rows_read == 2


def test_a_folder_of_two_formats_is_refused():
    write("in/a.csv", "a,b\n1,2\n")
    write("in/b.jsonl", "{}")
    with pytest.raises(etl.UsageError, match="different formats"):
        etl.dump("in", "out.parquet")


def test_hive_folders_give_columns():
    write("in/k=007/day=2026-01-31/a.csv", "n\n1\n")
    write("in/k=__HIVE_DEFAULT_PARTITION__/day=2026-01-31/a.csv", "n\n2\n")
    write("in/k=a%2Fb/day=2026-02-01/a.csv", "n\n3\n")
    assert [row["k"] for row in etl.read("in")] == ["007", None, "a/b"]
    assert list(etl.read("in/*/*/*.csv", where="day > '2026-01-31'")) == [
        {"n": 3, "k": "a/b", "day": date(2026, 2, 1)}
    ]


def test_only_keys_may_start_with_an_underscore():
    for name in ("_k=1/a.csv", "_k=1/_temporary/a.csv", "_log/a.csv"):
        write(f"in/{name}", "n\n1\n")
    assert list(etl.read("in")) == [{"n": 1, "_k": 1}]


def test_a_key_keeps_its_spelling_in_csv():
    write("in/price=1.50/a.csv", "n\n1\n")
    etl.dump("in", "out.csv")
    assert Path("out.csv").read_text() == "n,price\n1,1.50\n"


@pytest.mark.parametrize("chunk_size", [1, "1MiB"])
@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_a_rows_own_value_goes_before_its_folders(format, chunk_size):
    etl.dump([{"n": 1, "k": None}, {"n": 2, "k": 5}], f"in/k=2/a.{format}")
    assert [row["k"] for row in etl.read("in", chunk_size=chunk_size)] == [2, 5]
    assert list(etl.read("in", where="k == 5", chunk_size=chunk_size)) == [{"n": 2, "k": 5}]


@pytest.mark.parametrize("name", ["in.csv", "in.tsv.gz", "in.jsonl.zst", "in.json.bz2", "in.parquet"])
def test_a_stream_is_known_by_its_first_bytes(name):
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 3))

    rows = [{"a": 1, "b": "é"}, {"a": 2, "b": "x"}]
    etl.dump(rows, name)
    assert list(etl.read(Trickle(Path(name).read_bytes()))) == rows


def test_standard_input_with_a_late_word():
    text = "a,b\n" + "1.50,x\n" * 50 + "n/a,x\n"
    done = command("dump", "-", "-", "--chunk-size", "32", input=text)
    assert [json.loads(line)["a"] for line in done.stdout.splitlines()] == ["1.50"] * 50 + ["n/a"]
    assert "'n/a' at standard input, line 52" in done.stderr


def test_a_stream_of_no_clear_format():
    with pytest.raises(etl.UsageError, match="--input-format"):
        list(etl.read(io.BytesIO(b"hello\n")))
    assert list(etl.read(io.BytesIO(b"hello\n"), input_format="text")) == [{"line": "hello"}]


@pytest.mark.parametrize("chunk_size", [1, 7, "1MiB"])
def test_text_lines(chunk_size):
    write("in.log", "é😀\r\n\r\n  a\x0c\u2028\n\n007\r\nlast")
    lines = [row["line"] for row in etl.read("in.log", chunk_size=chunk_size)]
    assert lines == ["é😀", "", "  a\x0c\u2028", "", "007", "last"]


@pytest.mark.parametrize(
    "given",
    [lambda table: table, pa.Table.to_batches, pa.Table.to_reader, pl.from_arrow, duckdb.from_arrow],
    ids=["table", "batches", "reader", "polars", "duckdb"],
)
def test_arrow_streams(given):
    table = pa.table({"n": range(50), "text": ["é", None] * 25, "list": [["a"], []] * 25})
    etl.dump(given(table), "out.parquet", chunk_size=200)
    assert pq.read_table("out.parquet").to_pylist() == table.to_pylist()


def test_arrow_batches_may_differ():
    etl.dump([pa.record_batch({"a": [1]}), pa.record_batch({"b": ["x"], "a": [2.7]})], "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"a": [1.0, 2.7], "b": [None, "x"]}


def test_a_lone_column_is_no_source():
    with pytest.raises(etl.UsageError, match="not one of its columns"):
        etl.dump(pa.chunked_array([[1]]), "out.parquet")
