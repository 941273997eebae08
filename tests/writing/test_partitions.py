import os
import random
import resource
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etl
from etl.core.budget import Budget
from etl.writing.codebook import Codebook
from etl.writing.router import Router
from tests.tools import command, duck, manifest, read_jsonl, tree, write

AWKWARD = [
    "a/b",
    "..",
    "50%",
    "a=b",
    "a b",
    " ",
    "日本",
    "Å",
    "a",
    "A",
    "null",
    "NULL",
    "__HIVE_DEFAULT_PARTITION__",
    "x\ny",
    "",
    None,
]


@pytest.fixture
def small_windows(monkeypatch):
    """Spill and split buckets as a large input would."""
    monkeypatch.setattr(Budget, "group_bytes", 20_000)


def folders(dataset):
    return sorted({os.path.dirname(name) for name in tree(dataset)} - {""})


@pytest.mark.parametrize("arrow", [False, True])
def test_awkward_values_read_back_everywhere(arrow):
    rows = [{"id": id, "k": value} for id, value in enumerate(AWKWARD)]
    etl.dump(pa.Table.from_pylist(rows) if arrow else rows, "out", partition_by="k")
    assert len(folders("out")) == len(AWKWARD)
    assert len({name.casefold() for name in tree("out")}) == len(AWKWARD) + 2
    assert (
        pq.read_table(
            "out", partitioning=pa.dataset.partitioning(pa.schema({"k": pa.string()}), flavor="hive")
        )
        .sort_by("id")["k"]
        .to_pylist()[:12]
        == AWKWARD[:12]
    )
    assert [k for (k,) in duck("SELECT k FROM 'out/**/*.parquet' ORDER BY id")] == AWKWARD
    assert (
        pl.read_parquet("out/**/*.parquet", hive_partitioning=True).sort("id")["k"].to_list()[:12]
        == AWKWARD[:12]
    )
    assert sorted(etl.read("out"), key=lambda row: row["id"]) == rows


def test_rows_and_batches_make_the_same_folders():
    rows = [{"id": 1, "k": value, "on": True, "day": date(2026, 1, 2), "x": 1.5} for value in AWKWARD]
    for format in ("parquet", "jsonl"):
        etl.dump(rows, format, format=format, partition_by="k,on,day,x")
    assert folders("parquet") == folders("jsonl")
    assert "k=a%2Fb/on=true/day=2026-01-02/x=1.5" in folders("jsonl")


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    ("part", "zone", "value"),
    [
        ("year", None, "2025"),
        ("month", "Asia/Tokyo", "2026-01"),
        ("day", None, "2025-12-31"),
        ("hour", "Asia/Kolkata", "2026-01-01T05"),
    ],
)
def test_time_parts(format, part, zone, value):
    row = {"ts": datetime(2025, 12, 31, 23, 45, tzinfo=UTC)}
    for name, source in (
        ("typed", [row]),
        ("text", write("in.jsonl", '{"ts": "2026-01-01T00:45:00+01:00"}')),
    ):
        etl.dump(source, name, format=format, partition_by=f"ts:{part}", timezone=zone)
        assert folders(name) == [f"ts_{part}={value}"]
        assert [list(each) for each in etl.read(name)] == [["ts"]]


@settings(max_examples=25)
@given(
    st.integers(1, 400),
    st.sampled_from([0, 0.9]),
    st.sampled_from(["parquet", "jsonl"]),
    st.none() | st.integers(50, 3000),
    st.booleans(),
)
def test_each_partition_has_its_rows_in_order_in_full_files(
    tmp_path_factory, small_windows, partitions, skew, format, max_rows, ordered
):
    chance = random.Random(partitions)
    keys = [0 if chance.random() < skew else chance.randrange(partitions) for _ in range(6000)]
    keys = sorted(keys) if ordered else keys
    out = tmp_path_factory.mktemp("out")
    etl.dump(
        pa.table({"id": range(6000), "k": keys}),
        out,
        partition_by="k",
        format=format,
        max_file_rows=max_rows,
        chunk_size=4000,
    )
    files = {}
    for name in tree(out):
        if not name.startswith("_"):
            rows = (
                read_jsonl(out / name) if format == "jsonl" else pq.ParquetFile(out / name).read().to_pylist()
            )
            files.setdefault(os.path.dirname(name), []).append([row["id"] for row in rows])
    expected = {}
    for id, key in enumerate(keys):
        expected.setdefault(f"k={key}", []).append(id)
    step = max_rows or 6000
    assert files == {
        key: [ids[at : at + step] for at in range(0, len(ids), step)] for key, ids in expected.items()
    }


@pytest.mark.parametrize("late", ["paid", "unseen"])
@pytest.mark.parametrize(("partitions", "skew"), [(7, 0), (300, 0), (300, 0.9)])
@pytest.mark.parametrize("window_bytes", [30_000, 300_000])
def test_spilled_values_come_back_whole(monkeypatch, late, partitions, skew, window_bytes):
    monkeypatch.setattr(Budget, "group_bytes", window_bytes)
    chance, count = random.Random(1), 30_000
    columns = {
        "k": [0 if chance.random() < skew else chance.randrange(partitions) for _ in range(count)],
        "id": range(count),
        "status": [*chance.choices(["paid", "", "配達", None], k=count - 9000), late, *["paid"] * 8999],
        "byte": pa.array(chance.choices([0, 1, 255, None], k=count), pa.uint8()),
        "rare": [None] * (count - 1) + ["only here"],
        "tags": chance.choices([["a"], [], None], k=count),
    }
    table = pa.table(columns)
    etl.dump(table, "out", partition_by="k", chunk_size=10_000)
    for file in manifest("out")["files"]:
        key = int(file["path"].partition("/")[0].removeprefix("k="))
        expected = table.filter(pa.compute.field("k") == key).drop_columns("k")
        assert pq.ParquetFile(f"out/{file['path']}").read().equals(expected)
    assert len(manifest("out")["files"]) == len(set(columns["k"]))


@pytest.mark.parametrize(("text", "share"), [("x" * 200, 0.1), (None, 1.2)], ids=["repeated", "random"])
def test_the_spill_is_no_larger_than_the_data(monkeypatch, text, share):
    monkeypatch.setattr(Budget, "group_bytes", 2_000_000)
    chance, merge, sizes = random.Random(1), Router.merge, []

    def measured(router, *arguments):
        sizes.append(sum(path.stat().st_size for path in Path().glob(".out.etl-work/journal/*/spill-*")))
        return merge(router, *arguments)

    monkeypatch.setattr(Router, "merge", measured)
    texts = [text or chance.randbytes(100).hex() for _ in range(40_000)]
    table = pa.table({"k": [id % 100 for id in range(40_000)], "text": texts})
    etl.dump(table, "out", partition_by="k", chunk_size=100_000)
    assert 0 < sizes[0] < share * table.nbytes


def test_coded_rows_are_decoded_a_window_at_a_time(monkeypatch):
    monkeypatch.setattr(Budget, "group_bytes", 200_000)
    monkeypatch.setitem(Router.__init__.__kwdefaults__, "bucket_of", lambda partition: 0)
    decode, sizes = Codebook.decode, []

    def measured(codebook, batch):
        sizes.append((plain := decode(codebook, batch)).nbytes)
        assert plain.nbytes > 20 * batch.nbytes
        return plain

    monkeypatch.setattr(Codebook, "decode", measured)
    table = pa.table({"k": [id % 20 for id in range(100_000)], "text": ["x" * 60] * 100_000})
    assert etl.dump(table, "out", partition_by="k", chunk_size=20_000).rows_written == 100_000
    assert max(sizes) < 300_000


@pytest.mark.parametrize("keys", [3, 50])
def test_text_that_parquet_holds_in_dictionaries_keeps_its_rows(keys, monkeypatch):
    monkeypatch.setattr(Budget, "group_bytes", 100_000)
    words = [["a", None, "b"], ["b", "a"], list(map(str, range(2000))), ["late", "a"], ["a"]]
    texts = [some[id % len(some)] for some in words for id in range(2000)]
    table = pa.table({"id": range(10_000), "k": [f"k{id % keys}" for id in range(10_000)], "text": texts})
    pq.write_table(table, "in.parquet", row_group_size=2000)
    etl.dump("in.parquet", "out", partition_by="k")
    assert duck("SELECT id, k, text FROM 'out/**/*.parquet' ORDER BY id") == duck("FROM 'in.parquet'")


def test_one_long_text_in_a_dictionary_does_not_shrink_the_row_groups():
    texts = ["x" * 100_000, *["short"] * 59_999]
    pq.write_table(pa.table({"k": [id % 3 for id in range(60_000)], "text": texts}), "in.parquet")
    files = etl.dump("in.parquet", "out", partition_by="k").files
    assert [pq.read_metadata(each).num_row_groups for each in files] == [1, 1, 1]


def test_thousands_of_partitions_need_few_handles():
    write("in.csv", "id,k\n" + "".join(f"{id},{id * 7 % 2000}\n" for id in range(6000)))
    command(
        "dump",
        "in.csv",
        "out",
        "--partition-by=k",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert [file["rows"] for file in manifest("out")["files"]] == [3] * 2000


def test_a_key_that_is_plainly_a_mistake(small_windows):
    pulled = []

    def rows():
        for id in range(10**9):
            pulled[:] = [id]
            yield {"id": id, "x": 1}

    with pytest.raises(etl.DataError, match=r"(?s)more than 1,000 partitions.*--max-partitions"):
        etl.dump(rows(), "out", format="jsonl", partition_by="id", max_partitions=1000)
    assert pulled[0] < 100_000
    assert os.listdir() == []


def test_a_value_too_long_for_a_folder_is_a_bad_row():
    with pytest.raises(etl.DataError, match="row 2: the value of 'k' is too long"):
        etl.dump([{"id": 1, "k": "a"}, {"id": 2, "k": "é" * 200}], "out", partition_by="k")


@pytest.mark.parametrize(
    ("format", "compression"),
    [("parquet", None), ("csv", None), ("csv", "gzip"), ("jsonl", "zstd"), ("json", None)],
)
def test_files_roll_by_their_size_on_disk(format, compression):
    chance = random.Random(1)
    rows = [{"id": id, "text": chance.randbytes(20).hex() + "x", "k": id % 2} for id in range(8000)]
    etl.dump(rows, "out", format=format, compression=compression, partition_by="k", max_file_size="30kB")
    for key in (0, 1):
        sizes = [path.stat().st_size for path in sorted(Path(f"out/k={key}").iterdir())]
        assert len(sizes) > 2
        assert max(sizes) <= 30_000
        assert min(sizes[:-1]) > 24_000
        files = f"out/k={key}/*.{format}" + {"gzip": ".gz", "zstd": ".zst", None: ""}[compression]
        assert duck(f"SELECT id, text FROM '{files}'") == [(row["id"], row["text"]) for row in rows[key::2]]


@pytest.mark.parametrize(
    ("out", "content"),
    [("out.csv", "a,b\n"), ("out.jsonl", ""), ("out.json", "[\n]\n"), ("out.tsv", "a\tb\n")],
)
def test_no_rows_give_a_valid_empty_file(out, content):
    etl.dump(write("in.csv", "a,b\n"), out)
    assert Path(out).read_text() == content


@pytest.mark.parametrize("keys", [[], ["a"]])
def test_no_rows_give_a_valid_empty_dataset(keys):
    etl.dump(write("in.csv", "a,b\n1,2\n"), "out", where="a > 1", partition_by=keys)
    assert duck("SELECT count(a), count(b) FROM 'out/**/*.parquet'") == [(0, 0)]
    etl.dump([], "nothing", partition_by=keys)
    assert pq.read_table("nothing").num_rows == 0
    assert etl.verify("nothing").ok


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(("key", "folder"), [("day", "day=2026-01-31"), ("day:month", "day_month=2026-01")])
def test_a_local_date_names_the_same_folder_in_every_format(format, key, folder):
    etl.dump(write("in.csv", "id,day\n1,31/01/2026\n"), "out", format=format, partition_by=key)
    assert [file["path"].partition("/")[0] for file in manifest("out")["files"]] == [folder]
    assert [str(row["day"]) for row in etl.read("out")] == ["2026-01-31"]
