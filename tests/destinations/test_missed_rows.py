"""With no option given, a row behind the cursor is exported, or the run fails and says how to export it."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy

import etl
from etl.errors import DataError, UsageError
from tests.destinations.test_cursors import export, ids
from tests.tools import duck, manifest, write

pytestmark = pytest.mark.xdist_group("databases")


def insert(source, *rows):
    source.execute("INSERT INTO t VALUES " + ", ".join(map(repr, rows)))


def create(source, *rows, at="timestamp"):
    at = "DATETIME" if at == "timestamp" and source.kind != "postgres" else at
    source.execute(f"CREATE TABLE t(id int PRIMARY KEY, at {at}, note text)")
    insert(source, *rows)


def advised(caught):
    return re.search(r"--lookback (\w+)", str(caught.value))[1]


def test_a_long_transaction_or_the_end_of_summer_time(source):
    create(source, (1, "2026-10-25 02:59:00", "x"))
    export(source)
    insert(source, (2, "2026-10-25 01:30:00", "x"), (3, "2026-10-24 03:00:00", "x"))
    export(source)
    assert ids() == [1, 2, 3]


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_a_time_stored_as_a_number(lite, unit):
    noon = 1_767_268_800
    create(lite, (1, noon * unit, "x"), at="bigint")
    export(lite)
    insert(lite, (2, (noon - 20 * 3600) * unit, "x"))
    export(lite)
    insert(lite, (3, (noon - 50 * 3600) * unit, "x"))
    export(lite, lookback="3d")
    assert ids() == [1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"query": "SELECT * FROM t; -- all"}, {"select": "n=note,id,at"}])
def test_a_row_further_behind_fails_the_run_until_the_advice_is_taken(source, options):
    create(source, (1, "2026-01-01 12:00:00", "x"), (2, "2026-01-20 12:00:00", "x"))
    export(source, **options)
    insert(source, (3, "2026-01-01 12:00:00", "y"), (4, "2026-01-20 13:00:00", "x"))
    with pytest.raises(DataError, match="1 row came too far behind") as caught:
        export(source, **options)
    assert ids() == [1, 2]
    export(source, lookback=advised(caught), **options)
    assert export(source, **options).rows_written == 0 and ids() == [1, 2, 3, 4]


def test_a_lookback_that_is_still_too_short_fails_too(lite):
    create(lite, (50_000, 0, "x"), at="int")
    export(lite, "id")
    insert(lite, (7, 0, "x"))
    with pytest.raises(DataError, match="--lookback 49993"):
        export(lite, "id", lookback=20_000)
    assert export(lite, "id", lookback=10_000).rows_written == 0


def test_a_late_row_behind_a_transform(lite):
    create(lite, (1, "2026-01-20 12:00:00", "x"))
    export(lite, transform=dict)
    insert(lite, (2, "2026-01-01 12:00:00", "x"))
    for lookback in (None, "30d"):
        with pytest.raises(DataError, match=r"(?s)--lookback.*new OUT"):
            export(lite, transform=dict, lookback=lookback)


def test_rows_that_are_not_wanted_raise_no_alarm(lite):
    create(lite, (1, "2026-01-01 12:00:00", "1"), (2, "2026-01-20 12:00:00", "1"))
    options = {"where": "id != 3", "type": "note=int", "max_rejects": 1}
    export(lite, **options)
    insert(lite, (3, "2026-01-02 12:00:00", "1"), (4, "2026-01-20 13:00:00", "bad"))
    export(lite, **options)
    lite.execute("UPDATE t SET at = '2026-02-01 12:00:00' WHERE id = 1")
    assert [export(lite, **options).rows_written for _ in range(2)] == [1, 0]


def test_the_floor_stays_behind_an_open_transaction(pg, postgres, monkeypatch):
    monkeypatch.setattr("etl.steps.cursor._LONG_TRANSACTION", timedelta(microseconds=1))
    create(pg, (1, 0, "x"), (20_000, 0, "x"), at="int")
    export(pg, "id")
    [(schema,)] = pg.execute("SELECT current_schema()")
    with postgres.connect() as slow:
        slow.execute(f"BEGIN; INSERT INTO {schema}.t VALUES (20001, 0, 'x')")
        insert(pg, (90_000, 0, "x"))
        export(pg, "id")
        slow.execute("COMMIT")
    pg.execute("DELETE FROM t WHERE id = 1")  # so that counting shows nothing
    export(pg, "id")
    assert ids() == [1, 20_000, 20_001, 90_000]


@pytest.mark.parametrize("again", ["", "1,2026-01-01\n"])
def test_a_late_row_in_a_file(again):
    options = {"cursor": "at", "if_exists": "append"}
    etl.dump(write("1.csv", "id,at\n1,2026-01-01\n2,2026-01-20\n"), "out", **options)
    etl.dump(write("2.csv", "id,at\n1,2026-01-01\n3,2026-01-21\n"), "out", **options)
    with pytest.raises(DataError, match="1 row came too far behind") as caught:
        etl.dump(write("3.csv", f"id,at\n{again}4,2026-01-02\n"), "out", **options)
    etl.dump("3.csv", "out", lookback=advised(caught), **options)
    etl.dump(write("4.csv", "id,at\n3,2026-01-21\n5,2026-01-21\n"), "out", **options)
    assert ids() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("cursor", ["at", "id"])
def test_a_restored_table_fails_and_the_first_cure_keeps_all_rows(source, cursor):
    create(source, (1, "2026-01-01 12:00:00", "a"), (50_000, "2026-01-20 12:00:00", "b"))
    export(source, cursor)
    source.execute("DELETE FROM t")
    insert(source, (1, "2026-01-02 12:00:00", "new"))
    with pytest.raises(DataError, match=r"(?s)restored.*--lookback all.*replace"):
        export(source, cursor)
    export(source, cursor, lookback="all")
    insert(source, (2, "2026-01-02 13:00:00", "next"))
    export(source, cursor)
    assert duck("SELECT note FROM 'out/*.parquet' ORDER BY 1") == [("a",), ("b",), ("new",), ("next",)]


def test_a_small_table_that_is_numbered_anew(lite):
    create(lite, (1, 0, "a"), (2, 0, "b"), at="int")
    export(lite, "id")
    lite.execute("DELETE FROM t WHERE id = 2")
    assert export(lite, "id").rows_written == 0
    lite.execute("DELETE FROM t")
    insert(lite, (1, 0, "new"))
    with pytest.raises(DataError, match="anew"):
        export(lite, "id")


@pytest.mark.parametrize("options", [{}, {"format": "csv"}, {"transform": dict}, {"select": "note"}])
@pytest.mark.parametrize("gone", ["id = 2", "id > 0"])
def test_a_table_that_was_emptied_or_lost_its_newest_row(lite, gone, options):
    create(lite, (1, "2026-01-01 12:00:00", "a"), (2, "2026-01-20 12:00:00", "b"))
    export(lite, **options)
    lite.execute(f"DELETE FROM t WHERE {gone}")
    assert export(lite, **options).notices == []
    insert(lite, (3, "2026-01-21 12:00:00", "c"))
    export(lite, **options)
    assert [row["note"] for row in etl.read("out")] == ["a", "b", "c"]


def test_a_saved_key_that_children_may_repeat(pg):
    create(pg, (1, "2026-01-01 12:00:00", "parent"))
    export(pg)
    assert manifest("out")["cursor"]["key"] == ["id"]
    pg.execute("CREATE TABLE child() INHERITS (t); INSERT INTO child VALUES (1, '2026-01-01 12:00', 'child')")
    with pytest.raises(UsageError, match=r"(?s)inherit.*--key id.*--if-exists replace"):
        export(pg)
    assert export(pg, key="id").rows_written == 0


@pytest.mark.parametrize("option", ["transform", "batch_transform"])
@pytest.mark.parametrize("kind", ["table", "csv", "objects"])
def test_a_quiet_night_with_a_transform_that_renames(lite, kind, option):
    create(lite, (1, "2026-01-01 12:00:00", "x"))
    functions = {
        "transform": lambda row: {"id": row["id"], "text": row["note"]},
        "batch_transform": lambda batch: batch.select(["id", "note"]).rename_columns(["id", "text"]),
    }
    options = {option: functions[option], "cursor": "at", "if_exists": "append"}
    for blank in ("", "\n"):
        if kind == "table":
            etl.dump(lite.url, "out", table="t", **options)
        elif kind == "csv":
            etl.dump(write("in.csv", f"id,at,note\n1,2026-01-01,x\n{blank}"), "out", **options)
        else:
            etl.dump([{"id": 1, "at": datetime(2026, 1, 1, tzinfo=UTC), "note": "x"}], "out", **options)
    assert list(etl.read("out")) == [{"id": 1, "text": "x"}]


def test_a_table_that_is_numbered_anew_is_noticed_beside_an_added_column(lite):
    create(lite, (1, 0, "a"), (2, 0, "b"), (3, 0, "c"), at="int")
    export(lite, "id", add="source=1")
    lite.execute("DELETE FROM t WHERE id = 3")
    assert export(lite, "id", add="source=1").rows_written == 0
    lite.execute("DELETE FROM t")
    insert(lite, (1, 0, "x"), (2, 0, "y"))
    with pytest.raises(DataError, match="anew"):
        export(lite, "id", add="source=1")


def test_another_condition_does_not_pass_over_the_rows_that_the_old_one_left_out(lite):
    create(lite, (1, 0, "a"), (2, 0, "b"), (50_000, 0, "a"), at="int")
    export(lite, "id", where="note=='a'")
    export(lite, "id", where='(note == "a")')
    with pytest.raises(UsageError, match="--lookback all"):
        export(lite, "id")
    export(lite, "id", lookback="all")
    export(lite, "id")
    assert sorted(row["id"] for row in etl.read("out")) == [1, 2, 50_000]


def test_an_engine_notices_children_too(pg):
    engine = sqlalchemy.create_engine(pg.url.replace(":", "+psycopg:", 1), poolclass=sqlalchemy.NullPool)
    create(pg, (1, "2026-01-01 12:00:00", "parent"))
    etl.dump(engine, "out", table="t", cursor="id", if_exists="append")
    pg.execute("CREATE TABLE child() INHERITS (t)")
    with pytest.raises(UsageError, match="inherit"):
        etl.dump(engine, "out", table="t", cursor="id", if_exists="append")


def test_a_longer_lookback_repeats_no_row_of_a_widened_table_with_no_key(lite):
    lite.execute("CREATE TABLE t (at int, v text); INSERT INTO t VALUES (1, 'a'), (50000, 'b')")
    export(lite)
    lite.execute("ALTER TABLE t ADD z int DEFAULT 3; INSERT INTO t VALUES (50001, 'c', 4)")
    export(lite, widen=True)
    export(lite, lookback=60_000)
    assert [row["v"] for row in etl.read("out")] == ["a", "b", "c"]
