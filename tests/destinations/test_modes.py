"""What each --if-exists mode keeps, and what it refuses."""

import shutil
import time
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

import etl
from etl.errors import DataError, OutputError, UsageError
from tests.tools import duck, manifest, tree, write


def rows(text):
    """`a1 b2` is two rows, with the keys a and b."""
    return [{"k": each[0], "id": int(each[1:])} for each in text.split()]


def found(out="out"):
    assert etl.verify(out).ok
    pairs = duck(f"SELECT k, id FROM '{out}/**/*.parquet' ORDER BY id")
    return " ".join(f"{k}{id}" for k, id in pairs)


@pytest.fixture
def old():
    etl.dump(rows("a1 b2"), "out", partition_by="k")
    return tree("out")


@pytest.mark.parametrize(
    ("options", "after"),
    [
        ({"if_exists": "replace"}, "b3 c4"),
        ({"if_exists": "append"}, "a1 b2 b3 c4"),
        ({"if_exists": "replace-partitions"}, "a1 b3 c4"),
        ({"if_exists": "replace-partitions", "only": ["k=a", "k=b", "k=c"]}, "b3 c4"),
    ],
)
def test_modes(old, options, after):
    result = etl.dump(rows("b3 c4"), "out", partition_by="k", **options)
    assert found() == after
    assert result.rows_written == 2 and [Path(each).parent.name for each in result.files] == ["k=b", "k=c"]
    assert not [path for path in Path("out").iterdir() if path.is_dir() and not tree(path)]


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (rows("c3"), {}, "exists already"),
        ([], {"if_exists": "replace"}, "--allow-empty"),
        ([], {"if_exists": "replace-partitions", "only": "k=a"}, "--allow-empty"),
        (rows("c3"), {"if_exists": "replace-partitions", "only": "k=a"}, "belongs in k=c, outside --only"),
        (rows("c3"), {"if_exists": "append", "format": "csv"}, "the dataset's is 'parquet'"),
        (rows("c3"), {"if_exists": "append", "partition_by": "id"}, "--partition-by"),
        ([{"k": "c", "id": 2.7}], {"if_exists": "append"}, "--widen"),
        ([{"k": "c", "id": 3, "more": 1}], {"if_exists": "append"}, "--widen"),
        (rows("c3"), {"if_exists": "replace-partitions", "cursor": "id"}, "append with --cursor"),
        (rows("c3"), {"if_exists": "append", "cursor": "id"}, "no cursor"),
    ],
)
def test_a_refusal_changes_nothing(old, new, options, message):
    with pytest.raises(etl.Error, match=message):
        etl.dump(new, "out", **options)
    assert tree() == [f"out/{name}" for name in old] and found() == "a1 b2"


@pytest.mark.parametrize("mode", ["append", "replace-partitions"])
def test_no_rows_add_no_file(old, mode):
    assert etl.dump([], "out", if_exists=mode).files == []
    assert tree("out") == old and found() == "a1 b2"


def test_allow_empty(old):
    etl.dump([], "out", if_exists="replace-partitions", only="k=a", allow_empty=True)
    assert found() == "b2"
    etl.dump([], "out", if_exists="replace-partitions", only="k=b", allow_empty=True)
    assert found() == ""
    etl.dump(rows("c3"), "out", if_exists="append")
    assert found() == "c3" and len(tree("out")) == 3
    etl.dump(write("none.csv", "k,id\n"), "out", if_exists="replace", allow_empty=True)
    assert found() == ""


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.json", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("empty", ["id\n", "a_header_that_is_longer_than_the_whole_of_the_old_file,id\n"])
def test_one_file_is_emptied_only_on_request(name, empty):
    etl.dump([{"id": 1}], name)
    before = Path(name).read_bytes()
    with pytest.raises(OutputError, match="--allow-empty"):
        etl.dump(write("none.csv", empty), name, if_exists="replace")
    assert Path(name).read_bytes() == before
    etl.dump("none.csv", name, if_exists="replace", allow_empty=True)
    assert etl.dump("none.csv", name, if_exists="replace").files == [name]


def test_an_empty_archive_or_workbook_is_replaced_by_a_later_one():
    names = ["a.csv.zip", "a.xlsx"]
    for name in names:
        etl.dump(write("none.csv", "id\n"), name)
    time.sleep(2)  # A zip archive's times go by two seconds.
    assert [etl.dump("none.csv", name, if_exists="replace").files[0] for name in names] == names
    etl.dump([{"id": 1}], "a.csv.zip", if_exists="replace")
    with pytest.raises(OutputError, match="--allow-empty"):
        etl.dump("none.csv", "a.csv.zip", if_exists="replace")


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
def test_an_empty_first_run_does_not_fix_the_types(format):
    etl.dump(write("none.csv", "k,id\n"), "out", partition_by="k", format=format, if_exists="append")
    etl.dump(write("some.csv", "k,id\na,1\n"), "out", if_exists="append")
    assert list(etl.read("out")) == rows("a1") and len(tree("out")) == 3


def test_widening_rewrites_the_older_files(old):
    etl.dump([{"k": "a", "id": 2.7, "note": "x"}], "out", if_exists="append", widen=True)
    assert duck("SELECT k, id, note FROM 'out/**/*.parquet' ORDER BY id") == [
        ("a", 1, None),
        ("b", 2, None),
        ("a", 2.7, "x"),
    ]
    assert etl.verify("out").ok


def test_a_backfill_follows_the_datasets_time_zone():
    def at(day, hour, id):
        return {"ts": datetime(2026, 1, day, hour, tzinfo=UTC), "id": id}

    etl.dump([at(1, 14, 1), at(1, 15, 2), at(2, 15, 3)], "out", partition_by="ts:day", timezone="Asia/Tokyo")
    backfill = {"if_exists": "replace-partitions", "only": "ts_day=2026-01-02"}
    one_day = "ts >= '2026-01-02' and ts < '2026-01-03'"
    etl.dump([at(1, 14, 4), at(1, 15, 5), at(2, 14, 6), at(2, 15, 7)], "out", where=one_day, **backfill)
    days = duck("SELECT day(ts_day), list(id ORDER BY id) FROM 'out/**/*.parquet' GROUP BY 1 ORDER BY 1")
    assert days == [(1, [1]), (2, [5, 6]), (3, [3])]
    with pytest.raises(UsageError, match="Asia/Tokyo"):
        etl.dump([at(2, 1, 8)], "out", timezone="UTC", **backfill)


@pytest.mark.parametrize("only", ["day=2026-1-2", "day=02.01.2026", "n=01", "day_month=2026-01-02"])
def test_only_refuses_a_value_that_names_no_partition(only):
    etl.dump([{"day": date(2026, 1, 2), "n": 1, "id": 1}], "out", partition_by="day:month,n,day")
    with pytest.raises(UsageError, match="cannot name a partition"):
        etl.dump([], "out", if_exists="replace-partitions", only=only, allow_empty=True)


def test_only_tells_of_a_value_that_matches_nothing(old):
    result = etl.dump([], "out", if_exists="replace-partitions", only="k=A")
    assert result.notices == ["--only k=A matches no partition, old or new"] and found() == "a1 b2"


def test_a_missing_file_stops_an_append_until_its_partition_is_replaced(old):
    shutil.rmtree("out/k=a")
    with pytest.raises(OutputError, match="in the manifest, but gone"):
        etl.dump(rows("c3"), "out", if_exists="append")
    etl.dump(rows("a4"), "out", if_exists="replace-partitions")
    assert found() == "b2 a4"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-20], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"path": "k=a/', '"path": "../'), "damaged"),
        (lambda text: text.replace('"partition_by": ["k"]', '"partition_by": 1'), "damaged"),
        (lambda text: text.replace('"parquet"', '"orc"'), "damaged"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 3'), "Upgrade etl"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_stops_everything(old, change, message):
    write("out/_manifest.json", change(Path("out/_manifest.json").read_text()))
    for action in (etl.verify, etl.compact, lambda out: etl.dump(rows("c3"), out, if_exists="replace")):
        with pytest.raises(DataError, match=message):
            action("out")
    assert tree("out") == old


def test_file_numbers_go_on_and_names_are_never_reused():
    for text in ("a1 a2", "a3"):
        etl.dump(rows(text), "out", max_file_rows=1, if_exists="append")
    names = [each["path"] for each in manifest("out")["files"]]
    assert [name[:10] for name in names] == ["part-00000", "part-00001", "part-00002"]
    etl.dump(rows("a1 a2"), "out", max_file_rows=1, if_exists="replace")
    assert not set(names) & set(tree("out"))
