"""Types are those that the whole input calls for, wherever the odd value comes."""

import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from tests.tools import read_jsonl, write, write_jsonl

DIGITS = "1234567890" * 5


@pytest.mark.parametrize("chunk_size", [1, "1MiB"])
@pytest.mark.parametrize(
    ("fields", "values"),
    [
        *(
            ([first, late], [first, late])
            for first in ("1", "1.50")
            for late in ("007", "-01", "+49", "0x1F", "NA", "1_0", "1-2", "true", DIGITS)
        ),
        (["true", "1"], ["true", "1"]),
        (["2026-01-31", "2026-02-30"], ["2026-01-31", "2026-02-30"]),
        (["2026-01-31T10:00", "2026-01-31T10:00Z"], ["2026-01-31T10:00", "2026-01-31T10:00Z"]),
        (["", "-5"], [None, -5]),
        (["1", "2.7"], [1.0, 2.7]),
        (["NaN", "-inf", "1"], [float("nan"), float("-inf"), 1.0]),
        (["1", "9223372036854775808"], [Decimal(1), Decimal(2**63)]),
        (["9007199254740993", "0.5"], [Decimal("9007199254740993.0"), Decimal("0.5")]),
        (
            ["0.5", "0.12345678901234567891"],
            [Decimal("0.50000000000000000000"), Decimal("0.12345678901234567891")],
        ),
        (["0001-01-01", "9999-12-31"], [date.min, date.max]),
        (["08:30:00", "08:30:00.5"], [time(8, 30), time(8, 30, 0, 500_000)]),
    ],
)
def test_csv_text_gets_a_type_only_where_no_value_is_harmed(fields, values, chunk_size):
    etl.dump(write("in.csv", "\n".join(["a", *fields])), "out.parquet", chunk_size=chunk_size)
    assert repr(pq.read_table("out.parquet")["a"].to_pylist()) == repr(values)


def test_offsets_and_nanoseconds():
    write("in.csv", "a\n1970-01-01T02:00:00+02:00\n1970-01-01 00:00:00.000000007Z\n")
    etl.dump("in.csv", "out.parquet", chunk_size=1)
    assert pq.read_table("out.parquet")["a"].combine_chunks() == pa.array([0, 7], pa.timestamp("ns", "UTC"))


def csv_text(rows):
    return "k,a\n" + "".join(f"{row['k']},{row['a']}\n" for row in rows)


def as_glob(rows):
    write("in/1.csv", csv_text(rows[:-1]))
    write("in/2.csv", csv_text(rows[-1:]))
    return "in/*.csv"


SOURCES = {
    "csv": lambda rows: write("in.csv", csv_text(rows)),
    "glob": as_glob,
    "csv pipe": lambda rows: io.BytesIO(csv_text(rows).encode()),
    "jsonl": lambda rows: write_jsonl("in.jsonl", rows),
    "json pipe": lambda rows: io.BytesIO(json.dumps(rows).encode()),
    "generator": iter,
    "batches": lambda rows: (pa.RecordBatch.from_pylist([row]) for row in rows),
}


@pytest.mark.parametrize("transformed", [False, True])
@pytest.mark.parametrize(("late", "type"), [(2.7, float), ("word", str)])
@pytest.mark.parametrize("source", SOURCES)
def test_a_late_value_widens_every_file(source, late, type, transformed):
    rows, seen = [{"k": n % 3, "a": late if n == 30 else n} for n in range(31)], []

    def note(row):
        seen.append(row["a"])
        return row

    options = {"partition_by": "k", "max_file_rows": 6, "chunk_size": 48, "transform": [note] * transformed}
    result = etl.dump(SOURCES[source](rows), "out", **options)
    found = [value for name in sorted(result.files) for value in pq.ParquetFile(name).read()["a"].to_pylist()]
    assert repr(found) == repr([type(row["a"]) for row in sorted(rows, key=lambda row: row["k"])])
    assert result.rows_read == 31
    assert len(seen) == 31 * transformed
    if source in ("csv", "glob", "csv pipe"):
        assert all(isinstance(each, type) for each in seen)


def test_a_wrong_guess_goes_back_to_the_text_also_in_partition_keys():
    write("in.csv", "k,a\n" + "1.50,1e3\n" * 20 + "1.5,x\nx,x\n")
    etl.dump("in.csv", "out", partition_by="k", chunk_size=20)
    assert sorted(each.name for each in Path("out").glob("k=*")) == ["k=1.5", "k=1.50", "k=x"]
    assert pq.read_table("out/k=1.50")["a"].to_pylist() == ["1e3"] * 20


@pytest.mark.parametrize("chunk_size", [1, "1MiB"])
@pytest.mark.parametrize("source", ["jsonl", "generator"])
@pytest.mark.parametrize(
    ("values", "kept"),
    [
        ([{"x": 1}, {"y": {"z": []}}], [{"x": 1, "y": None}, {"x": None, "y": {"z": []}}]),
        ([[], [1], [2.7, None]], [[], [1.0], [2.7, None]]),
        ([None, None], [None, None]),
        ([{}, None], ["{}", None]),
        ([1.5, True], ["1.5", "true"]),
        ([{"x": 1}, [1], "x"], ['{"x":1}', "[1]", "x"]),
        ([[1, "x"]], [["1", "x"]]),
        (["2026-01-31", "7"], ["2026-01-31", "7"]),
        ([1, 2**64], [Decimal(1), Decimal(2**64)]),
    ],
)
def test_json_values_in_parquet(values, kept, source, chunk_size):
    rows = [{"n": 0}, *({"a": value} for value in values)]
    etl.dump(SOURCES[source](rows), "out.parquet", chunk_size=chunk_size)
    assert repr(pq.read_table("out.parquet")["a"].to_pylist()) == repr([None, *kept])


def test_the_zone_of_a_named_timestamp_may_show_late():
    write("in.csv", "k,a\n1,\n2,2026-01-31T10:00Z\n")
    assert etl.inspect("in.csv", type="a=timestamp", chunk_size=1)["columns"][1]["type"] == "timestamptz"


def test_the_first_rows_may_be_empty():
    etl.dump(write("in.jsonl", '{}\n{"a": 1}\n'), "out.parquet", chunk_size=1)
    assert pq.read_table("out.parquet")["a"].to_pylist() == [None, 1]


def test_mixed_kinds_get_a_notice():
    result = etl.dump(write_jsonl("in.jsonl", [{"a": {"b": 1}}, {"a": {"b": "x"}}]), "out.parquet")
    assert result.notices == ["column 'a.b' is text because it holds both numbers and text"]


@pytest.mark.parametrize("source", ["jsonl", "generator"])
@pytest.mark.parametrize(
    "entry",
    [lambda n: {f"k{n}": n}, lambda n: {f"k{n}": dict.fromkeys(map(str, range(30)), n)}],
    ids=["flat", "wide"],
)
def test_an_object_with_endless_keys_is_kept_as_json(entry, source):
    rows = [{"m": entry(n)} for n in range(600)]
    result = etl.dump(SOURCES[source](rows), "out.parquet", chunk_size="16KiB")
    assert [{"m": json.loads(each)} for each in pq.read_table("out.parquet")["m"].to_pylist()] == rows
    assert "column 'm' is text because it is an object with more than" in result.notices[0]


@pytest.mark.parametrize(
    "options", [{}, {"where": "n > 0"}, {"select": "a,n,t"}, {"out": "out", "format": "csv"}]
)
def test_csv_to_csv_keeps_each_fields_text(options):
    text = "a,n,t\n1.50,1,2026-01-31 10:00+02\n1e3,2,\n-0,3,2026-01-31T10:00:00Z\n"
    (name,) = etl.dump(write("in.csv", text), **{"out": "out.csv"} | options).files
    assert Path(name).read_text() == text


def test_json_to_json_keeps_each_value_and_adds_no_keys():
    text = (
        '{"a":1,"b":{}}\n{"c":0.12345678901234567890123,"a":"1"}\n{"a":123456789012345678901234567890}\n{}\n'
    )
    etl.dump(write("in.jsonl", text), "out.jsonl")
    assert Path("out.jsonl").read_text() == text


@pytest.mark.parametrize("source", ["csv", "jsonl", "generator", "batches"])
@pytest.mark.parametrize(
    ("type", "good", "value", "bad"),
    [
        ("int", "007", 7, "2.7"),
        ("float", "+1", 1.0, "0x1F"),
        ("bool", "Yes", True, "2"),
        ("date", "2026-01-31", date(2026, 1, 31), "2026-01-31T10:00"),
        ("date", "2026-01-31", date(2026, 1, 31), "0000-00-00"),
        ("timestamp", "2026-01-31T10:00+01:00", datetime(2026, 1, 31, 9, tzinfo=UTC), "2026-01-31T10:00"),
        ("decimal(4,2)", "1.5", Decimal("1.50"), "1.505"),
        ("decimal(4,2)", "1.5", Decimal("1.50"), "100"),
        ("decimal(4,2)", "-11.50", Decimal("-11.50"), "100.00"),
        ("decimal(4,2)", "1.50", Decimal("1.50"), "9" * 40 + ".00"),
    ],
)
def test_a_value_that_does_not_fit_the_named_type_is_a_bad_row(type, good, value, bad, source):
    rows = SOURCES[source]([{"k": 1, "a": good}, {"k": 2, "a": bad}])
    etl.dump(rows, "out.parquet", type={"a": type}, max_rejects=1, rejects="bad.jsonl")
    assert pq.read_table("out.parquet").to_pylist() == [{"k": 1, "a": value}]
    assert [bad in each["raw"] for each in read_jsonl("bad.jsonl")] == [True]
