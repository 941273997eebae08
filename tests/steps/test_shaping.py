import hashlib
import itertools
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from tests.tools import command, duck, read_jsonl, write, write_jsonl

TRIPS = [
    {"id": 1, "who": {"mail": "a@x", "pin": 1}, "legs": [{"to": "OSL"}, {"to": "TRD"}]},
    {"id": 2, "who": {"mail": "b@x", "pin": 2}, "legs": []},
    {"id": 3, "who": None, "legs": None},
]
SOURCES = {
    "rows": lambda rows: iter(rows),
    "json": lambda rows: write_jsonl("in.jsonl", rows),
    "arrow": pa.Table.from_pylist,
}


@pytest.mark.parametrize("source", SOURCES)
def test_nested_rows_become_a_flat_sheet(source):
    etl.dump(SOURCES[source](TRIPS), "out.csv", explode="legs", flatten=True, exclude="who.pin")
    assert Path("out.csv").read_text() == "id,who.mail,legs.to\n1,a@x,OSL\n1,a@x,TRD\n2,b@x,\n3,,\n"


def test_json_to_json_gets_no_other_keys():
    source = write_jsonl("in.jsonl", [{"a": [1, "x"], "n": {"b": 1, "c": 2}}, {"z": 1}])
    etl.dump(source, "out.jsonl", explode="a", exclude="n.c", add="m=n.b + 1")
    assert read_jsonl("out.jsonl") == [
        {"a": 1, "n": {"b": 1}, "m": 2},
        {"a": "x", "n": {"b": 1}, "m": 2},
        {"z": 1, "m": None},
    ]


@pytest.mark.parametrize("source", SOURCES)
def test_the_steps_run_in_their_order(source):
    options = {
        "where": "id == 1",
        "explode": "legs",
        "flatten": True,
        "add": ["to=lower(legs.to)", "loud=upper(to)"],
        "transform": lambda row: row | {"n": len(row["loud"])},
        "select": "to,n",
        "limit": 1,
    }
    assert list(etl.read(SOURCES[source](TRIPS), **options)) == [{"to": "osl", "n": 3}]


def test_exploded_rows_share_nothing():
    def mark(row):
        row["seen"].append(row["n"])
        return row

    rows = etl.read([{"n": [1, 2], "seen": []}], explode="n", transform=mark)
    assert [row["seen"] for row in rows] == [[1], [2]]


ROW = {
    "n": 7,
    "zero": 0,
    "x": 2.675,
    "price": Decimal("19.99"),
    "name": " Straße ",
    "none": None,
    "day": date(2026, 1, 31),
    "at": datetime(2026, 1, 31, 23, 30, tzinfo=UTC),
    "iso": "2026-01-31T23:30:00Z",
    "tags": ["a", "b"],
}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("price * n", Decimal("139.93")),
        ("price * 1.1", Decimal("21.989")),
        ("price * price - 1", Decimal("398.6001")),
        ("price / 4", Decimal("4.9975")),
        ("round(price / 3, 2)", Decimal("6.66")),
        ("round(price, 1)", Decimal("20.0")),
        ("round(x, 2)", 2.68),
        ("n / 2", 3.5),
        ("-n // 2", -4),
        ("-n % 3", 2),
        ("abs(-n)", 7),
        ("n + none", None),
        ("n / zero if zero else 0", 0.0),
        ("'big' if n * 2 > 10 and price < 20 else 'small'", "big"),
        ("price if n > 9 else 0.5", Decimal("0.5")),
        ("n in [7, 8]", True),
        ("upper(strip(name))", "STRASSE"),
        ("substr(name, 1, 3) + '.'", "Str."),
        ("concat(n, '-', none, tags[-1])", "7-b"),
        ("replace(name, ' ', '')", "Straße"),
        ("len(tags) + len(name)", 10),
        ("sha256(name)", hashlib.sha256(" Straße ".encode()).hexdigest()),
        ("coalesce(none, nullif(n, 7), 9)", 9),
        ("int('007')", 7),
        ("day + 1", date(2026, 2, 1)),
        ("date(at) - day", 1),
        ("month(at) + hour(iso)", 2),
        ("strftime(day, '%d.%m.%Y')", "31.01.2026"),
    ],
)
def test_expressions(expression, value):
    for source in ([ROW], pa.Table.from_pylist([ROW])):
        (row,) = etl.read(source, add=f"result={expression}", timezone="Europe/Oslo")
        assert (row["result"], type(row["result"])) == (value, type(value))


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("n * n", "too large"),
        ("1 / (n - 4000000000)", "divides by zero"),
        ("price / n", "does not come out even"),
    ],
)
def test_an_inexact_result_is_a_bad_row(expression, reason):
    rows = [{"n": 1, "price": Decimal("1.01")}, {"n": 4_000_000_000, "price": Decimal("1.01")}]
    with pytest.raises(etl.DataError, match=f"row 2: r: .*{reason}"):
        etl.dump(rows, "out.parquet", add=f"r={expression}")


def test_numbers_of_several_kinds_keep_theirs_in_json():
    rows = etl.read([{"n": 2}, {"n": 0.5}, {"n": Decimal("0.1")}, {"n": "x"}], add="m=n*3", max_rejects=1)
    assert repr([row["m"] for row in rows]) == repr([6, 1.5, Decimal("0.3")])


def test_the_file_and_the_line():
    write("in/a.csv", 'id,note\n1,"two\nlines"\n2,x\n'), write("in/b.csv", "id,note\n3,1.50\n")
    command("dump", "in/*.csv", "out.csv", "--add", "file=_file", "--add", "line=_line", "--exclude", "note")
    assert Path("out.csv").read_text() == "id,file,line\n1,in/a.csv,2\n2,in/a.csv,4\n3,in/b.csv,2\n"


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"add": "a=idd + 1"}, "Did you mean 'id'"),
        ({"add": "id + 1"}, "is not NAME=EXPRESSION"),
        ({"add": "a=lowr(id)"}, "Did you mean 'lower'"),
        ({"add": "a=substr(id)"}, "write it like substr"),
        ({"add": "a=__import__('os').getpid()"}, "not supported"),
        ({"explode": "leg"}, "Did you mean 'legs'"),
        ({"explode": "legs", "select": "legs.too"}, "Did you mean 'legs.to'"),
        ({"exclude": "who.pinn"}, "Did you mean 'who.pin'"),
        ({"limit": 1, "cursor": "id"}, "--limit"),
    ],
)
def test_mistakes(options, message, out):
    with pytest.raises(etl.UsageError, match=message):
        etl.dump(write_jsonl("in.jsonl", TRIPS), out, **options)


def test_a_limit_stops_reading():
    result = etl.dump(({"id": id} for id in itertools.count()), "out.parquet", where="id > 40", limit=3)
    assert duck("FROM 'out.parquet'") == [(41,), (42,), (43,)]
    assert result.rows_read == result.rows_written + result.rows_dropped
    write("in.csv", "id,n\n1,1\n2,2\nbroken\n" + "3,3\n" * 50_000)
    assert command("dump", "in.csv", "-", "--limit", 2).stdout == '{"id":1,"n":1}\n{"id":2,"n":2}\n'
    pq.write_table(pa.table({"id": range(90_000)}), "in.parquet", row_group_size=1000)
    assert etl.dump("in.parquet", "few.csv", limit=1500, chunk_size=8000).rows_read == 2000


def test_a_limit_leaves_no_file_recorded_as_taken_in():
    write("in.csv", "id\n1\n2\n")
    etl.dump("in.csv", "out", limit=0)
    with pytest.raises(etl.UsageError, match="--limit"):
        etl.dump("in.csv", "out", limit=1, if_exists="append")
    assert etl.dump("in.csv", "out", if_exists="append").rows_written == 2


def test_floats_are_reckoned_as_they_are_written():
    chance = random.Random(1)
    pairs = [("1.10", "3"), ("0.3", "0.1")]
    pairs += [
        (f"{chance.uniform(-999, 999):.{chance.randrange(5)}f}", f"{chance.uniform(1, 99):.2f}")
        for _ in range(300)
    ]
    write("in.csv", "a,b\n" + "".join(f"{a},{b}\n" for a, b in pairs))
    rows = etl.read("in.csv", add=["p=a*b", "s=a+b", "d=a-b", "q=a/b"], select="p,s,d,q")
    for row, (a, b) in zip(rows, (map(Fraction, pair) for pair in pairs), strict=True):
        assert list(row.values()) == [float(a * b), float(a + b), float(a - b), float(a / b)]


def test_long_floats_are_reckoned_as_python_does():
    values = [1 / 3, 1e300, 1e-300, float("inf"), 123456789012.25, None]
    rows = etl.read([{"a": each} for each in values], add="b=a*7.5")
    assert [row["b"] for row in rows] == [each and each * 7.5 for each in values]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_a_flattened_object_still_goes_by_its_name(source, out):
    etl.dump(SOURCES[source](TRIPS), out, flatten=True, exclude="who,legs")
    assert list(etl.read(out)) == [{"id": 1}, {"id": 2}, {"id": 3}]
    with pytest.raises(etl.UsageError, match=r"who\.mail"):
        etl.dump(SOURCES[source](TRIPS), "other" + out, flatten=True, select="id,who")


@pytest.mark.parametrize("source", SOURCES)
def test_made_columns_take_types(source):
    rows = [{"n": 2, "legs": [{"day": "2026-01-31", "fare": 1.5}]}]
    types = {"legs.day": "date", "legs.fare": "decimal(6,2)", "total": "decimal(8,3)", "n": "int8"}
    shaping = {"explode": "legs", "flatten": True, "add": "total=legs.fare*n"}
    etl.dump(SOURCES[source](rows), "out.parquet", type=types, **shaping)
    table = pq.read_table("out.parquet")
    assert table.schema.types == [pa.int8(), pa.date32(), pa.decimal128(6, 2), pa.decimal128(8, 3)]
    assert table["total"].to_pylist() == [Decimal(3)]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("more", [{}, {"transform": lambda row: row}])
def test_an_object_that_is_null_gets_no_column_of_its_own(source, more):
    options = {"explode": "legs", "flatten": True, "if_exists": "append", **more}
    for rows in (TRIPS, TRIPS[2:]):
        given = write_jsonl(f"{len(rows)}.jsonl", rows) if source == "json" else SOURCES[source](rows)
        etl.dump(given, "out", **options)
    assert duck("SELECT * FROM 'out/*.parquet' WHERE id = 3") == [(3, None, None, None)] * 2


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_add_sees_each_value_of_a_mixed_column_as_it_was(out):
    etl.dump(write_jsonl("in.jsonl", [{"x": 1}, {"x": "1"}, {}]), out, add="y=x+x")
    assert [row["y"] and str(row["y"]) for row in etl.read(out)] == ["2", "11", None]
