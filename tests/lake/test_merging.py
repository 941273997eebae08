"""--if-exists merge and `etl delete` on tables."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

import etl
from tests import nights
from tests.lakes import column, rows_of
from tests.tools import tree


def merge(rows, **options):
    return etl.dump(rows, "t", if_exists="merge", key="id", **options)


def test_a_merge_rewrites_only_the_files_of_its_keys(lake):
    rows = [{"id": id, "k": k, "note": None} for id, k in enumerate("abc")]
    first = merge(rows, format=lake.format, partition_by="k")
    changes = [{"id": 0, "k": "b", "note": None}, {"id": 9, "k": "d", "note": None}]
    result = merge(changes)
    assert (result.rows_inserted, result.rows_updated) == (1, 1)
    assert rows_of(lake, "t") == [changes[0], *rows[1:], changes[1]]
    Path(first.files[0]).unlink()
    assert etl.verify("t").files == 4
    merge(changes)
    assert lake.versions("t") == 2


def test_deletions_and_a_wider_schema(lake):
    merge([{"id": 1, "v": 1}, {"id": 2, "v": 2}], format=lake.format)
    changes = [{"id": 1, "op": "D"}, {"id": 3, "op": "I", "v": 0.5, "new": "x"}]
    merge(changes, deleted_when="op == 'D'", exclude="op", widen=True)
    assert rows_of(lake, "t") == [{"id": 2, "v": 2.0, "new": None}, {"id": 3, "v": 0.5, "new": "x"}]


def test_a_merge_into_another_programs_table_touches_only_the_inputs_keys(lake):
    theirs = [{"id": id, "v": "old"} for id in (1, 1, 2, 2, None)]
    lake.create("t", theirs)
    merge([{"id": 1, "v": "new"}])
    merge([{"id": 3, "v": "new"}])
    assert rows_of(lake, "t") == [{"id": 1, "v": "new"}, *theirs[2:4], {"id": 3, "v": "new"}, theirs[4]]


def test_the_same_with_more_keys_than_are_sorted_in_memory(lake, monkeypatch):
    for module in ("merge", "versions"):
        monkeypatch.setattr(f"etl.operations.{module}.sort_bytes", lambda run: 2000)
    lake.create("t", pa.table({"id": [*range(300)] * 3, "v": [0] * 900}))
    merge([{"id": id, "v": 1} for id in range(0, 300, 2)])
    assert column(lake, "t") == sorted([*range(0, 300, 2), *[*range(1, 300, 2)] * 3])


def test_delete_says_that_it_is_no_erasure_yet(lake):
    rows = [
        {"id": id, "at": datetime(2020 + 20 * id, 1, 1, tzinfo=UTC), "who": f"secret{id}"} for id in range(3)
    ]
    etl.dump(rows, "t", format=lake.format, partition_by="at:year", cursor="id", key="id", if_exists="append")
    assert etl.delete("t", older_than="90d").rows_deleted == 1
    result = etl.delete("t", where="who == 'secret2'")
    assert "no erasure yet" in result.notices[0]
    etl.dump(rows, "t", cursor="id", key="id", if_exists="append")
    assert column(lake, "t") == [1]
    ours = [Path("t", name).read_bytes() for name in tree("t") if name.startswith(("_etl", "_cursor"))]
    assert ours and not any(b"secret0" in each or b"secret2" in each for each in ours)


def test_a_rollback_of_a_delete_is_noticed(lake):
    etl.dump(
        [{"id": 1}, {"id": 2}], "t", format=lake.format, max_file_rows=1, cursor="id", if_exists="append"
    )
    etl.delete("t", where="id == 1")
    lake.roll_back("t")
    with pytest.raises(etl.DataError, match="rolled it back"):
        etl.dump([{"id": 3}], "t", cursor="id", if_exists="append")


def test_a_rewritten_file_keeps_its_place_among_the_versions(lake):
    etl.dump([{"id": 1, "v": "old"}, {"id": 2, "v": "x"}], "t", format=lake.format)
    etl.dump([{"id": 1, "v": "new"}], "t", if_exists="append")
    etl.delete("t", where="id == 2")
    etl.compact("t", key="id")
    assert rows_of(lake, "t") == [{"id": 1, "v": "new"}]


def test_a_dry_run_writes_nothing(lake):
    etl.dump([{"id": 1}], "t", format=lake.format, dry_run=True)
    assert tree() == []
    etl.dump([{"id": 1}], "t", format=lake.format)
    (preview,) = etl.dump([{"id": 2}], "t", if_exists="append", dry_run=True).previews
    assert preview["action"] == "its 1 row would be joined by 1 row"
    assert lake.versions("t") == 1


def test_a_hundred_nights_of_mirroring(lake, lake_runner):
    def execute(statements):
        with closing(sqlite3.connect("shop.db")) as database:
            database.executescript(statements)

    def read(out):
        return [(row["id"], row["shop"], row["n"]) for row in lake.arrow(out).to_pylist()]

    source = SimpleNamespace(kind="sqlite", url="shop.db", execute=execute)
    counts = nights.run(source, lake_runner, read=read, options=["--format", lake.format])
    assert counts["killed"] > 10 and counts["finished"] > 50
    assert etl.verify("out")


def test_a_rollback_past_several_merges_is_noticed(lake):
    feed = {"cursor": "at", "deleted_when": "op == 'D'"}
    merge([{"id": id, "at": 1, "op": "I"} for id in range(6)], format=lake.format, **feed)
    for id in (3, 5):
        merge([{"id": id, "at": id, "op": "D"}], **feed)
    assert etl.verify("t").ok
    lake.roll_back("t", 2)
    with pytest.raises(etl.DataError, match="rolled it back"):
        merge([], **feed)


def test_a_delete_is_noticed_though_an_append_makes_up_the_count(lake):
    merge([{"id": id} for id in range(6)], format=lake.format, cursor="id")
    lake.delete("t", "id >= 4")
    lake.append("t", [{"id": id} for id in (101, 102, 103)])
    assert not etl.verify("t").ok


def test_rows_are_recognised_under_names_that_the_other_program_escapes(lake):
    rows = [{"id": 1, "Full Name": "a"}, {"id": 2, "Full Name": "b"}]
    merge(rows, format=lake.format, cursor="id")
    lake.overwrite("t", rows)
    assert etl.verify("t").ok
    lake.overwrite("t", [row | {"Full Name": "x"} for row in rows])
    assert not etl.verify("t").ok


def test_an_empty_first_night_leaves_the_columns_to_the_transform(lake):
    options = {"table": "t", "cursor": "id", "if_exists": "append", "transform": lambda row: {"n": row["id"]}}
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as shop:
        shop.execute("CREATE TABLE t (id integer PRIMARY KEY)")
        etl.dump("shop.db", "t", format=lake.format, **options)
        shop.execute("INSERT INTO t VALUES (1)")
    etl.dump("shop.db", "t", **options)
    assert column(lake, "t", "n") == [1]
