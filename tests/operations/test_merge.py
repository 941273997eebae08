"""--if-exists merge leaves one row for each key."""

import json
import random
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import etl
from etl.errors import DataError, UsageError
from tests.tools import command, duck, manifest, tree, write, write_jsonl

FORMATS = ["parquet", "jsonl", "csv"]


def merge(source, **options):
    result = etl.dump(source, "out", **{"if_exists": "merge", "key": "id", **options})
    assert etl.verify("out").ok
    return result


def rows(*pairs):
    return [dict(zip(("id", "v", "at"), each, strict=False)) for each in pairs]


def held(*names):
    return sorted(tuple(row.get(name) for name in names or ("id", "v")) for row in etl.read("out"))


def counts(result):
    aside = result.rows_skipped + result.rows_dropped + result.rows_rejected
    assert result.rows_read == result.rows_written + aside
    return result.rows_inserted, result.rows_updated, result.rows_deleted


def paths():
    return [entry["path"] for entry in manifest("out")["files"]]


@pytest.mark.parametrize("partition_by", [(), "v"])
@pytest.mark.parametrize("format", FORMATS)
def test_the_later_row_wins_and_moves(format, partition_by):
    first = merge(rows((1, "b"), (2, "b"), (1, "a"), (4, "c")), format=format, partition_by=partition_by)
    assert counts(first) == (3, 0, 0) and held() == [(1, "a"), (2, "b"), (4, "c")]
    changes = rows((1, "c"), (3, "a"), (2, "a"), (1, "b"), (4, "c"))
    assert counts(merge(changes)) == (1, 2, 0)
    found = duck(f"SELECT id, v FROM 'out/**/*.{format}' ORDER BY id")
    assert found == [(1, "b"), (2, "a"), (3, "a"), (4, "c")]
    before = paths()
    assert counts(merge(changes)) == (0, 0, 0) and paths() == before


def test_the_command_counts_the_changes():
    merge(rows((1, "a"), (2, "a"), (3, "a")))
    options = ["--if-exists", "merge", "--deletes"]
    done = command("dump", write("in.csv", "id,v\n1,a\n2,b\n4,a\n"), "out", *options)
    assert "1 inserted, 1 updated, 1 deleted, 1 skipped" in done.stderr


def test_only_files_with_a_changed_key_are_rewritten():
    etl.dump(rows(*((id, "a") for id in range(9))), "out", max_file_rows=3)
    before = paths()
    merge(rows((0, "a"), (4, "b")))
    assert [path in paths() for path in before] == [True, False, True]
    merge(rows((0, "b"), (8, "b")))
    assert max(entry["rows"] for entry in manifest("out")["files"]) == 3


@pytest.mark.parametrize("format", FORMATS)
def test_the_greater_cursor_wins(format):
    options = {"cursor": "at", "format": format, "deleted_when": "v == 'gone'"}
    merge(rows((1, "new", 5), (1, "old", 4), (2, "first", 5), (3, "x", 1), (3, "gone", 6)), **options)
    assert counts(merge(rows((1, "late", 3), (2, "tie", 5), (3, "late", 2)), **options)) == (0, 1, 0)
    assert held() == [(1, "new"), (2, "tie")]
    merge(rows((1, "gone", 4), (2, "gone", 5), (3, "back", 7)), **options)
    assert held() == [(1, "new"), (3, "back")]


def test_a_late_row_of_a_feed_is_merged():
    merge(rows((1, "a", 90_000)), cursor="at")
    merge(rows((2, "late", 1)), cursor="at")
    assert held() == [(1, "a"), (2, "late")]


def test_a_time_in_the_future_gives_way():
    for at, v in [("2020-01-01", "first"), ("2920-01-02", "mistyped"), ("2020-01-03", "corrected")]:
        merge(rows((1, v, at)), cursor="at")
        assert held() == [(1, v)]


@pytest.mark.parametrize("format", FORMATS)
def test_keys_are_compared_by_typed_value_and_by_column(format):
    keys = [("a,b", "c"), ("a", "b,c"), ("007", "x"), ("7", "x"), ("", "ab"), ("ab", "")]
    for v in (1, 2):
        merge([{"a": a, "b": b, "v": v} for a, b in keys], key="a,b", format=format)
    assert held("a", "b", "v") == sorted((*key, 2) for key in keys)


def test_a_text_key_keeps_its_zeros_in_a_file_of_numbers():
    merge(write("a.csv", "id,v\n007,a\n7,a\nx,a\n"))
    merge(write("b.csv", "id,v\n7,b\n"))
    assert held() == [("007", "a"), ("7", "b"), ("x", "a")]


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([date(2026, 1, 1), date(2026, 1, 2)]),
        pa.array([datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 2, tzinfo=UTC)]),
        pa.array([Decimal("1.50"), Decimal("1.05")]),
        pa.array([0.0, 0.1]),
        pa.array([True, False]),
        pa.array([b"\0", b"\xff"]),
        pa.array([2**64 - 1, 1], pa.uint64()),
        pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes], pa.uuid()),
        pa.array([{"a": [1]}, {"a": [2]}]),
    ],
    ids=lambda keys: str(keys.type),
)
def test_a_key_of_any_type(keys):
    merge(pa.table({"id": keys, "v": ["a", "a"]}))
    assert counts(merge(pa.table({"id": keys[:1], "v": ["b"]}))) == (0, 1, 0)
    assert held("v") == [("a",), ("b",)]


def test_a_wider_key_still_meets_its_rows():
    merge(rows((1, "a"), (2, "a")))
    merge([{"id": 1.0, "v": "b", "more": 1}, {"id": 2.5, "v": "b"}], widen=True)
    assert held() == [(1, "b"), (2, "a"), (2.5, "b")]


@pytest.mark.parametrize("format", FORMATS)
def test_a_null_key_is_a_bad_row(format):
    source = write_jsonl("in.jsonl", [{"id": 1, "v": "a"}, {"v": "b"}])
    with pytest.raises(DataError, match=r"line 2.*the key 'id' is null"):
        merge(source, format=format)
    assert merge(source, format=format, max_rejects=1).rows_rejected == 1 and held() == [(1, "a")]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("how", ["objects", "csv", "select", "transform"])
def test_an_input_that_lacks_a_column(how, format):
    merge(rows((1, "a"), (2, "a")), format=format)
    source, options = {
        "objects": ([{"id": 1}], {}),
        "csv": (write("in.csv", "id\n1\n"), {}),
        "select": (rows((1, "b")), {"select": "id"}),
        "transform": (write("all.csv", "id,v\n1,b\n"), {"transform": lambda row: {"id": row["id"]}}),
    }[how]
    with pytest.raises(DataError, match=r"(?s)lacks the column 'v'.*--allow-missing-columns"):
        merge(source, **options)
    merge(rows((2, None)))
    merge(source, allow_missing_columns=True, **options)
    assert held() == [(1, None), (2, None)]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "options", [{"select": "id,v"}, {"exclude": "op"}, {"partition_by": "v", "exclude": "op"}]
)
def test_a_change_feed(options, format):
    def feed(name, *changes):
        write_jsonl(
            f"feed/{name}.jsonl", [dict(zip(("op", "id", "v"), each, strict=False)) for each in changes]
        )
        return merge("feed/*.jsonl", deleted_when="op == 'D'", format=format, **options)

    feed(1, ("I", 1, "a"), ("I", 2, "a"), ("D", 2), ("D", 3), ("I", 3, "b"), ("I", 4, "b"))
    assert counts(feed(2, ("D", 1), ("U", 3, "a"), ("D", 9))) == (0, 1, 1)
    assert sorted(etl.read("out"), key=lambda row: row["id"]) == rows((3, "a"), (4, "b"))


@pytest.mark.parametrize("format", FORMATS)
def test_a_deletion_needs_only_its_key(format):
    etl.dump(rows((1, "a"), (2, "a")), "out", format=format)
    with pytest.raises(etl.Error, match="opp"):
        merge([{"id": 1, "op": "D"}], deleted_when="opp == 'D'")
    merge(write("in.csv", "id,op\n1,D\n"), deleted_when="op == 'D'")
    assert list(etl.read("out")) == rows((2, "a"))
    merge(rows((2, "b")), deleted_when="op == 'D'")
    assert held() == [(2, "b")]


@pytest.mark.parametrize("cursor", [None, "at"])
def test_files_are_the_whole_truth(cursor):
    write("in/a.csv", "id,v,at\n1,a,1\n2,x,1\n")
    write("in/b.csv", "id,v,at\n3,a,90000\n4,a,2\n")
    merge("in/*.csv", deletes=True, cursor=cursor)
    write("in/b.csv", "id,v,at\n3,b,90001\n")
    assert counts(merge("in/*.csv", deletes=True, cursor=cursor, where="v != 'x'")) == (0, 1, 2)
    assert held() == [(1, "a"), (3, "b")]


def test_a_bad_row_is_not_an_absent_one():
    merge(rows((1, 1), (2, 2)))
    with pytest.raises(DataError, match="a bad row may hold"):
        merge(write("in.csv", "id,v\n1,1\n2,bad\n"), deletes=True, type="v=int", max_rejects=1)
    assert held() == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("left", "options", "cure"),
    [
        (500, {}, "--max-deletes 501"),
        (501, {}, None),
        (500, {"max_deletes": "60%"}, None),
        (1000, {"max_deletes": 0}, "--max-deletes 1"),
        (900, {"max_deletes": "10%"}, "--max-deletes 101"),
        (0, {"max_deletes": "100%"}, "--allow-empty"),
        (0, {"allow_empty": True}, None),
    ],
)
def test_a_truncated_source(left, options, cure):
    table = pa.table({"id": range(1001), "k": [0] * 1001})
    merge(table, partition_by="k")
    if cure:
        with pytest.raises(DataError, match=cure):
            merge(table[:left], deletes=True, **options)
    else:
        merge(table[:left], deletes=True, **options)
    assert duck("SELECT count(*) FROM 'out/**/*.parquet'") == [(1001 if cure else left,)]


def test_a_first_merge_settles_older_versions_and_so_does_one_after_an_append():
    for v in "ab":
        etl.dump(rows((1, v), (2, v)), "out", if_exists="append")
    with pytest.raises(DataError, match="--max-deletes 2"):
        merge(rows((3, "c")), max_deletes=1)
    assert counts(merge(rows((3, "c")))) == (1, 0, 2) and held() == [(1, "b"), (2, "b"), (3, "c")]
    etl.dump(rows((1, "d")), "out", if_exists="append")
    assert counts(merge([])) == (0, 0, 1) and held() == [(1, "d"), (2, "b"), (3, "c")]


def test_a_dataset_that_was_appended_by_a_cursor_is_merged_by_it():
    for at in (5, 4):
        etl.dump(rows((1, str(at), at)), "out", if_exists="append", cursor="at")
    merge(rows((2, "a", 6)), cursor="at")
    assert held() == [(1, "5"), (2, "a")]
    with pytest.raises(UsageError, match="--if-exists merge"):
        etl.dump(rows((2, "a", 6)), "out", if_exists="append", cursor="at")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "v"}, "the dataset's key is id"),
        ({"if_exists": "append", "key": (), "deletes": True}, "goes with --if-exists merge"),
        ({"deletes": True, "limit": 1}, "does not see every key"),
        ({"deletes": True, "source": lambda since: []}, "takes `since`"),
        ({"max_deletes": "many"}, "--max-deletes"),
        ({"cursor": "at", "select": "id,v"}, "lack the cursor 'at'"),
    ],
)
def test_wrong_usage(options, message):
    merge(rows((1, "a")))
    with pytest.raises(UsageError, match=message):
        merge(**{"source": rows((1, "b", 1)), **options})
    assert held() == [(1, "a")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": ()}, "needs a key"),
        ({"key": "idd"}, "Did you mean 'id'"),
        ({"template": "{id}"}, "reads the files"),
    ],
)
def test_a_first_merge_that_cannot_work(options, message):
    with pytest.raises(UsageError, match=message):
        merge(rows((1, "a")), **options)
    assert not Path("out").exists()


def test_named_files_keep_their_numbers():
    merge(
        rows((1, "a"), (2, "a")), format="csv", file_name="f{_file}.csv", header="H{_file}", max_file_rows=1
    )
    merge(rows((1, "b")))
    assert {path: Path("out", path).read_text() for path in paths()} == {
        "f1.csv": "H1\n2,a\n",
        "f2.csv": "H2\n1,b\n",
    }


@pytest.mark.parametrize("deletes", [False, True])
def test_more_keys_than_are_sorted_at_once(deletes, monkeypatch):
    for module in ("versions", "merge"):
        monkeypatch.setattr(f"etl.operations.{module}.sort_bytes", lambda run: 20_000)
    monkeypatch.setattr("etl.core.sorting._MAX_RUNS", 4)
    monkeypatch.setattr("etl.steps.removal._BLOCK_BYTES", 2000)
    draw, expected = random.Random(1), {}
    for night in range(3):
        changes = [
            {"id": f"k{draw.randrange(6000)}", "v": draw.randrange(2), "k": night % 2} for _ in range(5000)
        ]
        options = {"chunk_size": "16KiB", "partition_by": "k", "max_file_rows": 1000}
        source = write("in.jsonl", "".join(json.dumps(row) + "\n" for row in changes))
        if night:
            merge(source, deletes=deletes, max_deletes="100%", **options)
        else:
            etl.dump(source, "out", **options)
        expected = ({} if deletes else expected) | {row["id"]: row["v"] for row in changes}
    assert held() == sorted(expected.items())


def test_commits_on_the_way():
    changes = rows((1, "a"), (2, "a"), (1, "b"), (2, "gone"), (3, "a"))
    merge(iter(changes), commit_every=2, deleted_when="v == 'gone'")
    assert held() == [(1, "b"), (3, "a")]
    with pytest.raises(UsageError, match="does not see every key"):
        merge(iter(changes), commit_every=2, deletes=True)
    writer = etl.Writer("out", if_exists="merge", deletes=True)
    with pytest.raises(UsageError, match="does not see every key"), writer:
        writer.write(changes[0])
        writer.commit()
    assert held() == [(1, "b"), (3, "a")]


@pytest.mark.parametrize("seed", range(4))
def test_random_feeds_give_what_a_dict_would(seed):
    draw, newest = random.Random(seed), {}
    options = {"cursor": "at", "deleted_when": "v == 'gone'", "allow_empty": True}
    options |= {"format": FORMATS[seed % 3], "partition_by": "v" if seed % 2 else ()}
    for night in range(12):
        changes = [
            (draw.randrange(8), draw.choice(["a", "b", "gone"]), night + draw.randrange(4)) for _ in range(6)
        ]
        merge(rows(*changes), **options)
        for id, v, at in changes:
            if at >= newest.get(id, (v, at))[1]:
                newest[id] = v, at
        assert held() == sorted((id, v) for id, (v, _) in newest.items() if v != "gone")
        if night == 6:
            etl.compact("out")


def test_a_replaced_value_leaves_no_trace_in_a_dictionary():
    rows = [{"id": id, "who": "secret" if id == 500 else "anyone"} for id in range(1000)]
    etl.dump(rows, "out", compression="none")
    etl.dump([{"id": 500, "who": "anyone"}], "out", if_exists="merge", key="id")
    assert duck("SELECT who, count(*) FROM 'out/*.parquet' GROUP BY 1") == [("anyone", 1000)]
    assert not any(b"secret" in Path("out", name).read_bytes() for name in tree("out"))


FEED = {"cursor": "at", "deleted_when": "op == 'D'"}


def test_late_changes_after_an_erasure_are_not_passed_over():
    write_jsonl("in/a.jsonl", rows((1, "a", 1), (2, "b", 50_000), (3, "c", 2)))
    merge("in/*.jsonl", cursor="at")
    etl.delete("out", where="id == 1")
    write_jsonl("in/b.jsonl", rows((3, "late", 9)))
    with pytest.raises(DataError, match="--lookback all"):
        merge("in/*.jsonl", cursor="at")
    merge("in/*.jsonl", cursor="at", lookback="all")
    assert held() == [(2, "b"), (3, "late")]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "options",
    [{"select": "id,at,v"}, {"add": "w=v*2"}, {"type": "v=int"}, {"where": "v > 0 and t == 'ours'"}],
)
def test_a_night_of_deletions_needs_only_their_keys(format, options):
    options = FEED | {"format": format} | options
    write_jsonl("in/a.jsonl", [{"id": id, "v": 1, "at": 1, "op": "I", "t": "ours"} for id in (1, 2, 3)])
    merge("in/*.jsonl", **options)
    write_jsonl("in/b.jsonl", [{"id": 1, "at": 2, "op": "D", "t": "ours"}])
    assert counts(merge("in/*.jsonl", **options)) == (0, 0, 1)
    write_jsonl("in/c.jsonl", [{"id": 2, "at": 3, "op": "U", "t": "ours"}])
    with pytest.raises(DataError, match="lacks the column"):
        merge("in/*.jsonl", **options)


RESHAPED = [{}, {"add": "w=id*2"}, {"flatten": True}, {"transform": dict}]


@pytest.mark.parametrize("steps", RESHAPED)
def test_where_still_keeps_out_the_deletions_that_it_can_judge(steps):
    options = FEED | {"where": "t == 'ours' and v > 0"} | steps
    merge([{"id": id, "v": 1, "at": 1, "op": "I", "t": "ours"} for id in (1, 2, 3)], **options)
    deletions = [{"id": id, "at": 2, "op": "D", "t": t} for id, t in ((1, "theirs"), (2, "ours"))]
    merge([*deletions, {"id": 4, "v": 1, "at": 2, "op": "I", "t": "ours"}], **options)
    assert held("id") == [(1,), (3,), (4,)]


@pytest.mark.parametrize("others", [1, 3])
@pytest.mark.parametrize("steps", RESHAPED[:3])
def test_each_file_must_have_every_column(others, steps):
    merge(write("a.csv", "id,v\n1,a\n2,b\n"), **steps)
    write("in/b.csv", "id,op\n1,U\n")
    for number in range(others):
        write(f"in/c{number}.csv", "id,v,op\n2,c,U\n")
    with pytest.raises(DataError, match=r"b.csv.*lacks the column 'v'"):
        merge("in/*.csv", deleted_when="op == 'D'", **steps)
    write("in/b.csv", "id,op\n1,D\n")
    merge("in/*.csv", deleted_when="op == 'D'", **steps)
    assert held() == [(2, "c")]


@pytest.mark.parametrize("format", FORMATS)
def test_a_transform_must_keep_the_cursor(format):
    with pytest.raises(UsageError, match="the rows lack the cursor"):
        merge(rows((1, "a", 10)), cursor="at", format=format, transform=lambda row: {"id": row["id"]})


def test_without_a_cursor_the_later_row_wins_though_the_dataset_has_one():
    merge(rows((1, "a", 1)), cursor="at")
    merge(rows((1, "first", 9), (1, "later", 5)))
    assert held() == [(1, "later")]


def test_an_erased_row_of_the_future_returns_only_when_it_is_updated():
    now = [(2, "b", date(2026, 1, 1))]
    merge(rows((1, "a", date(2099, 1, 1)), *now), cursor="at")
    etl.delete("out", where="id == 1")
    merge(rows((1, "a", date(2099, 1, 1)), (1, "older", date(2026, 1, 1)), *now), cursor="at")
    assert held() == [(2, "b")]
    merge(rows((1, "corrected", date(2026, 1, 2)), *now), cursor="at")
    assert held() == [(1, "corrected"), (2, "b")]


def sql(script):
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript(script)


TABLE = (
    "CREATE TABLE t (id integer PRIMARY KEY, v text, at int); INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2);"
)


def test_a_mirror_fills_a_new_column_in_rows_behind_its_cursor():
    sql(f"{TABLE} INSERT INTO t VALUES (3, 'c', 50000)")
    merge("shop.db", table="t", cursor="at", deletes=True)
    sql("ALTER TABLE t ADD COLUMN z text NOT NULL DEFAULT 'EUR'")
    merge("shop.db", table="t", cursor="at", deletes=True, widen=True)
    assert held("z") == [("EUR",)] * 3


def test_a_mirror_without_its_cursors_column_follows_a_restore():
    sql(f"{TABLE} UPDATE t SET v = 'lost', at = 50000 WHERE id = 2")
    merge("shop.db", table="t", cursor="at", deletes=True, exclude="at")
    sql("UPDATE t SET v = 'b', at = 2 WHERE id = 2")
    merge("shop.db", table="t", cursor="at", deletes=True, exclude="at")
    assert held() == [(1, "a"), (2, "b")]


def test_erased_rows_do_not_return_with_a_table_that_is_read_whole():
    sql(f"{TABLE} CREATE TABLE u (id int); INSERT INTO u VALUES (1), (2)")
    options = {"table": "*", "cursor": "at", "if_exists": "append"}
    etl.dump("shop.db", "lake/{table}", **options)
    etl.delete("lake/u", where="id == 1")
    with pytest.raises(UsageError, match="erased from it would come back"):
        etl.dump("shop.db", "lake/{table}", **options)


def test_files_may_differ_where_the_steps_make_up_for_it():
    merge(rows((1, "a"), (2, "b"), (3, "c")))
    for name, text in {"a": "id,x,op\n1,x,U\n", "b": "id,y,op\n2,y,U\n", "c": "id,op\n3,D\n"}.items():
        write(f"in/{name}.csv", text)
    steps = {"add": "v=coalesce(x, y)", "select": "id,v,kind=op", "where": "x == 'x' or y == 'y'"}
    merge("in/*.csv", deleted_when="kind == 'D'", **steps)
    assert held() == [(1, "x"), (2, "y")]


@pytest.mark.parametrize("source", ["in/log.csv", "in/*.csv"])
@pytest.mark.parametrize("steps", RESHAPED)
def test_a_line_that_was_cut_is_corrected_unless_its_key_was(source, steps):
    write("in/log.csv", "id,v\n1,10\n2,4")
    merge(source, **steps)
    write("in/log.csv", "id,v\n1,10\n2,450\n")
    merge(source, **steps)
    assert held() == [(1, 10), (2, 450)]
    write("in/log.csv", "v,id\n10,1\n30,3")
    merge(source, **steps)
    write("in/log.csv", "v,id\n10,1\n30,33\n")
    with pytest.raises(DataError, match="line 3: this line was unfinished"):
        merge(source, **steps)


@pytest.mark.parametrize(
    ("name", "options", "kept"),
    [
        ("in/day=1/a.csv", {"key": "v"}, None),
        ("in/day=1/a.csv", {"key": "id,day"}, ["a", "TEST"]),
        ("in/a.csv", {"transform": lambda row: row | {"id": f"{row['id']}-{row['v']}"}}, None),
        ("in/a.csv", {"transform": lambda row: None if row["v"] == "TEST" else row}, None),
        ("in/a.csv", {"where": "v != 'TEST'"}, None),
        ("in/a.csv", {"transform": lambda row: {"k": row["id"], "v": row["v"]}, "key": "k"}, ["a", "TEST"]),
    ],
)
def test_a_cut_line_is_judged_by_the_keys_that_it_gave(name, options, kept):
    write(name, "id,v\n1,a\n2,TE")
    merge("in", **options)
    with open(name, "a") as file:
        file.write("ST\n")
    if kept:
        merge("in", **options)
        assert sorted(held("v")) == sorted(zip(kept))
    else:
        with pytest.raises(DataError, match="line 3: this line was unfinished"):
            merge("in", **options)


@pytest.mark.parametrize(
    "steps", [{"add": "op=upper(op)"}, {"add": "gone=op == 'd'", "deleted_when": "gone"}]
)
def test_where_lets_through_a_deletion_that_add_shows(steps):
    options = FEED | {"where": "t == 'ours'"} | steps
    tenants = ["ours", "ours", "no", None]
    merge([{"id": id, "v": 1, "at": 1, "op": "i", "t": t} for id, t in enumerate(tenants)], **options)
    merge([{"id": 0, "at": 2, "op": "d"}], **options)
    assert held("id") == [(1,)]


def test_where_does_not_lose_a_deletion_that_only_a_transform_shows():
    options = {"where": "t == 'ours'", "deleted_when": "op == 'D'"}
    options["transform"] = lambda row: row | {"op": row["op"].upper()}
    assert merge(write("in.csv", "id,op,t\n1,i,ours\n2,i,\n"), **options).rows_written == 1
    with pytest.raises(DataError, match="the transform may make it a deletion"):
        merge([{"id": 1, "op": "d"}], **options)
