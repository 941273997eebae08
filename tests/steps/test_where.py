import operator
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etl
from tests.tools import command, write, write_jsonl

ROWS = [
    {
        "id": 1,
        "level": "error",
        "ms": 70,
        "day": date(2026, 1, 30),
        "ctx": {"user": {"id": 7}},
        "tags": ["a"],
    },
    {"id": 2, "level": "info", "ms": None, "day": date(2026, 1, 31), "ctx": {"user": None}, "tags": []},
    {"id": 3, "level": None, "ms": 50, "day": None, "ctx": None, "tags": None},
]
for row, hour, price in zip(ROWS, (0, 12, 23), ("0.10", "2.50", "3.00"), strict=True):
    row |= {"at": datetime(2026, 1, 31, hour, tzinfo=UTC), "unit price": Decimal(price)}


def kept(where, rows=ROWS, **options):
    """The same from dicts, from Arrow, and from Parquet with statistics for each row."""
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, "rows.parquet", row_group_size=1)
    first, *others = (
        [row["id"] for row in etl.read(each, where=where, **options)]
        for each in (rows, table, "rows.parquet")
    )
    assert others == [first, first]
    return first


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("level == 'error' and ms > 50", [1]),
        ("level != 'error'", [2, 3]),
        ("not ms > 50", [2, 3]),
        ("ms is None or level is None", [2, 3]),
        ("ms is not None", [1, 3]),
        ("level in ('info', None)", [2, 3]),
        ("level not in ['info']", [1, 3]),
        ("49.5 < ms <= 50", [3]),
        ("ms > id", [1, 3]),
        ("ctx.user.id == 7", [1]),
        ("ctx['user'].id is None", [2, 3]),
        ("day >= '2026-01-31'", [2]),
        ("day > '2026-01-30T12:00'", [2]),
        ("at > '2026-01-31'", [2, 3]),
        ("at == '2026-01-31T13:00+01:00'", [2]),
        ("`unit price` == 0.1", [1]),
        ("`unit price` < 2.505", [1, 2]),
        ("'rr' in level", [1]),
        ("'a' in tags", [1]),
        ("ms < 99999999999999999999", [1, 3]),
    ],
)
def test_conditions(where, ids):
    assert kept(where) == ids


def test_times_without_a_zone_are_in_the_given_one():
    assert kept("at >= '2026-02-01'", timezone="Europe/Oslo") == [3]


COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
NUMBERS = st.integers(-3, 3) | st.sampled_from([0.5, -0.0, 2.0])


@settings(max_examples=40)
@given(
    st.lists(st.none() | NUMBERS.map(float) | st.just(float("nan")), min_size=1, max_size=6),
    st.sampled_from(list(COMPARISONS)),
    NUMBERS,
    st.booleans(),
)
def test_it_agrees_with_python(values, symbol, other, negate):
    def holds(value):
        return (symbol == "!=" if value is None else COMPARISONS[symbol](value, other)) != negate

    rows = [{"id": at, "x": value} for at, value in enumerate(values)]
    assert kept(f"{'not ' * negate}x {symbol} {other}", rows) == [
        row["id"] for row in rows if holds(row["x"])
    ]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("ms > 1 and levl == 'x'", "ms > 1 and levl == 'x'\n             ^^^^\n  Did you mean 'level'?"),
        ("ctx.usr.id == 1", "Did you mean 'ctx.user'?"),
        ("level = 'x'", "level = 'x'\n        ^\n  The syntax is Python's"),
        ("open('made', 'w')", "this is not supported\n  open('made', 'w')\n  ^^^^^^^^^^^^^^^^^"),
        ("day > 2026-1-31", "not supported"),
        ("level != null", "write None, or `null` for a column"),
        ("ms > 'soon'", "'ms' is int, and cannot be compared with 'soon'"),
        ("level == 5", "'level' is text, and cannot be compared with 5"),
    ],
)
def test_mistakes_are_pointed_at(where, message):
    with pytest.raises(etl.UsageError) as caught:
        etl.dump(pa.Table.from_pylist(ROWS), "out.csv", where=where)
    assert message in str(caught.value)
    assert not Path("made").exists()


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("option", [{"where": "ctx.usr == 1"}, {"select": "ctx.usr"}])
def test_a_name_that_no_json_row_has(out, option):
    with pytest.raises(etl.UsageError, match=r"Did you mean 'ctx\.user'"):
        etl.dump(write_jsonl("in.jsonl", [{"id": 1, "ctx": {"user": 2}}]), out, **option)
    assert not Path(out).exists()


def test_a_field_that_only_a_late_row_has():
    write_jsonl("in.jsonl", [*({"id": id} for id in range(300)), {"id": 300, "error": {"code": "007"}}])
    etl.dump(
        "in.jsonl", "out.csv", where="error.code is not None", select="id,code=error.code", chunk_size=200
    )
    assert Path("out.csv").read_text() == "id,code\n300,007\n"


def test_select_keeps_the_spelling_of_csv():
    etl.dump(write("in.csv", "a,b.c,d\n1.50,x,1\n2,y,2\n"), "out.csv", select="b.c,price=a", where="d == 1")
    assert Path("out.csv").read_text() == "b.c,price\nx,1.50\n"


def test_columns_and_row_groups_that_cannot_matter_are_not_read():
    pq.write_table(pa.table({"id": range(200), "other": range(200)}), "in.parquet", row_group_size=100)
    groups, data = pq.read_metadata("in.parquet"), bytearray(Path("in.parquet").read_bytes())
    for chunk in (groups.row_group(0).column(0), groups.row_group(1).column(1)):
        data[chunk.dictionary_page_offset : chunk.dictionary_page_offset + 20] = b"\xff" * 20
    write("in.parquet", bytes(data))
    result = etl.dump("in.parquet", "out.csv", where="id >= 199", select="id")
    assert (Path("out.csv").read_text(), result.rows_read, result.rows_dropped) == ("id\n199\n", 200, 199)
    with pytest.raises(etl.DataError):
        etl.dump("in.parquet", "all.csv")


@pytest.mark.parametrize("where", ["id == 3", "at_hour == '2026-01-31T23'", "at >= '2026-01-31T13:00Z'"])
def test_partitions_that_cannot_matter_are_not_read(where):
    for file in etl.dump(ROWS, "set", partition_by="at:hour,id").files[:2]:
        Path(file).unlink()
    assert [row["ms"] for row in etl.read("set", where=where)] == [50]


@pytest.mark.parametrize(
    ("where", "zone", "ids"),
    [
        ("ts >= '2026-01-31T09:00'", "UTC", [0, 2, 3]),
        ("ts >= '2026-01-31T09:00'", "Europe/Oslo", [0, 1, 2, 3]),
        ("ts < '2026-02-01'", "America/New_York", [0, 1, 2, 3, 4]),
        ("ts < '2026-02-01'", "Asia/Tokyo", [0, 1, 2, 4]),
        ("ts == '2026-01-31T08:00'", "UTC", [1]),
        ("ts in ['2026-01-31T09:00Z', 'soon']", "UTC", [0]),
        ("ts < due", "UTC", [1, 4]),
    ],
)
def test_iso_text_is_compared_as_times(where, zone, ids):
    stamps = ["01-31T09:00:00Z", "01-31T10:00:00+02:00", "01-31 09:30:00", "02-01T01:00:00Z", "01-02"]
    rows = [{"id": at, "ts": f"2026-{ts}", "due": "2026-01-31T08:30Z"} for at, ts in enumerate(stamps)]
    assert kept(where, rows, timezone=zone) == ids


def test_statistics_of_iso_text_hide_no_row():
    stamps = ["2026-01-30T22:00:00-08:00", "2026-01-30T23:00:00Z"]
    pq.write_table(pa.table({"ts": stamps}), "rows.parquet")
    assert list(etl.read("rows.parquet", where="ts >= '2026-01-31'")) == [{"ts": stamps[0]}]


def test_a_long_number_keeps_its_digits():
    rows = [{"id": last, "x": Decimal(f"-0.1234567890123456789{last}")} for last in (1, 2)]
    assert kept("x == -0.12345678901234567891", rows) == [1]
    assert kept("x < -0.12345678901234567891", rows) == [2]


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize(
    "select",
    [
        "mass [kg], `a,b`, c=`x=y`, d=ctx['x-id']",
        ["mass [kg]", "a,b", "c=`x=y`", "d=ctx[x-id]"],
        {"mass [kg]": "mass [kg]", "a,b": "a,b", "c": "x=y", "d": "ctx.x-id"},
    ],
)
def test_select_takes_any_name(select, out):
    source = write_jsonl("in.jsonl", [{"mass [kg]": 1, "a,b": 2, "x=y": 3, "ctx": {"x-id": 4}}])
    etl.dump(source, out, select=select)
    assert list(etl.read(out)) == [{"mass [kg]": 1, "a,b": 2, "c": 3, "d": 4}]


def test_a_zone_may_be_an_object():
    assert kept("at < '2026-01-31T13:00'", timezone=ZoneInfo("Europe/Oslo")) == [1]


def test_a_field_of_a_column_of_mixed_kinds():
    source = write_jsonl("in.jsonl", [{"error": "none"}, {"error": {"code": 5}}])
    with pytest.raises(etl.UsageError, match="--select its fields"):
        etl.dump(source, "out.csv", where="error.code == 5")
    etl.dump(source, "out.csv", where="error.code == 5", select="code=error.code")
    assert Path("out.csv").read_text() == "code\n5\n"


@pytest.mark.parametrize("typed", [False, True])
def test_list_indexes(typed):
    rows = [{"id": 1, "items": [{"n": 5}, {"n": 6}]}, {"id": 2, "items": []}, {"id": 3, "items": None}]
    source = write_jsonl("in.jsonl", rows)
    if typed:
        pq.write_table(pa.Table.from_pylist(rows), source := "in.parquet")
    etl.dump(source, "out.csv", select="first=items[0].n,last=items[-1].n,third=items[2].n")
    etl.dump(source, "out.txt", template="{id}:{items[1].n}", where="items[0].n == 5 or id == 2")
    assert Path("out.csv").read_text() == "first,last,third\n5,6,\n,,\n,,\n"
    assert Path("out.txt").read_text() == "1:6\n2:\n"


def test_a_term_does_not_apply_to_rows_that_are_decided():
    rows = [{"kind": "n", "x": 7}, {"kind": "t", "x": "seven"}, {"kind": "t", "x": "7"}]
    assert list(etl.read(rows, where="kind == 'n' and x > 5")) == rows[:1]
    assert list(etl.read(rows[1:], where="x == 7")) == []


def test_dates_from_python_beside_a_number():
    rows = [{"day": date(2026, 1, 31)}]
    assert list(etl.read(rows, where="day == 2")) == []
    with pytest.raises(etl.DataError, match="cannot compare"):
        list(etl.read(rows, where="day > 2"))


def test_python_adds_no_warning_of_its_own():
    done = command("dump", write("in.csv", "a\n1\n"), "-", "--where=a > 1if", status=2)
    assert "Warning" not in done.stderr


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_a_column_of_mixed_kinds_is_compared_value_by_value(out):
    assert etl.dump(write_jsonl("in.jsonl", [{"v": 3}, {"v": "a"}]), out, where="v == 3").rows_written == 1
