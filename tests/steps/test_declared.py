import os
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

import etl
from tests.tools import command, duck, read_jsonl, write, write_jsonl


class Status(Enum):
    PAID = "paid"


@dataclass
class Place:
    zip: str


@dataclass
class Order:
    id: int
    total: Annotated[Decimal, pa.decimal128(10, 2)]
    status: Status | None
    day: date | None
    to: Place | None
    tags: list[str] | None


class OrderDict(TypedDict):
    id: int
    total: Annotated[Decimal, pa.decimal128(10, 2)]
    status: NotRequired[Status]
    day: date | None
    to: Place | None
    tags: NotRequired[list[str]]


class OrderModel(pydantic.BaseModel):
    id: int
    total: Decimal = pydantic.Field(max_digits=10, decimal_places=2)
    status: Status | None
    day: date | None = None
    to: Place | None
    tags: list[str] | None


ARROW = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False),
        pa.field("total", pa.decimal128(10, 2), nullable=False),
        ("status", pa.string()),
        ("day", pa.date32()),
        ("to", pa.struct([pa.field("zip", pa.string(), nullable=False)])),
        ("tags", pa.list_(pa.string())),
    ]
)
FULL = Order(1, Decimal("1.5"), Status.PAID, date(2026, 1, 31), Place("007"), ["a"])
SCHEMAS = pytest.mark.parametrize("schema", [ARROW, Order, OrderDict, OrderModel])


@SCHEMAS
def test_every_night_gives_the_same_columns(schema):
    nights = {"full": [FULL], "empty": [], "nulls": [{"total": 0, "id": 2}]}
    for name, rows in nights.items():
        etl.dump(iter(rows), f"{name}.parquet", schema=schema)
        assert duck(f"SELECT column_name, column_type FROM (DESCRIBE '{name}.parquet')") == [
            ("id", "BIGINT"),
            ("total", "DECIMAL(10,2)"),
            ("status", "VARCHAR"),
            ("day", "DATE"),
            ("to", "STRUCT(zip VARCHAR)"),
            ("tags", "VARCHAR[]"),
        ]
    assert duck("FROM 'full.parquet'") == [(1, Decimal("1.50"), "paid", FULL.day, {"zip": "007"}, ["a"])]


@SCHEMAS
def test_rows_that_break_it_are_bad(schema):
    good = {"id": 1, "total": 1}
    odd = [{"id": 2.7}, {"total": Decimal("1.255")}, {"extra": None}, {"id": None}, {"to": {"zip": None}}]
    etl.dump([good, *(good | each for each in odd)], "out.csv", schema=schema, max_rejects=5, rejects="bad")
    assert Path("out.csv").read_text() == "id,total,status,day,to,tags\n1,1.00,,,,\n"
    assert [each["reason"] for each in read_jsonl("bad")] == [
        "column 'id': 2.7 does not fit int",
        "column 'total': 1.255 does not fit decimal(10,2)",
        "the schema has no column 'extra'",
        "column 'id' is required, and has no value",
        "column 'to.zip' is required, and has no value",
    ]


def test_nothing_is_spooled():
    def rows():
        yield from ({"id": id, "total": 1} for id in range(30_000))
        assert not [name for _, _, names in os.walk(".") for name in names if name == "spool"]

    assert etl.dump(rows(), "out", schema=Order, transform=dict).rows_written == 30_000


def test_the_command_takes_a_class_a_file_or_a_dataset():
    write(
        "shop.py",
        "import dataclasses\n@dataclasses.dataclass\nclass Row:\n  n: int\n  code: str\n  x: float | None",
    )
    write("in.csv", "code,n\n1.50,007\n")
    command("dump", "in.csv", "a.parquet", "--schema", "shop.py:Row")
    command("dump", "in.csv", "b", "--schema", "a.parquet")
    command("dump", write_jsonl("in.jsonl", [{"n": 7, "code": "1.50"}]), "c.jsonl", "--schema", "b")
    expected = [{"n": 7, "code": "1.50", "x": None}]
    assert pq.read_table("a.parquet").to_pylist() == pq.read_table("b").to_pylist() == expected
    assert read_jsonl("c.jsonl") == expected
    command("dump", "in.csv", "b", "--schema", "shop.py:Row", "--if-exists", "replace")


def test_a_time_with_a_zone_needs_a_type_that_has_one():
    class Event(TypedDict):
        at: datetime

    rows = [{"at": datetime(2026, 1, 31, tzinfo=UTC)}]
    with pytest.raises(etl.DataError, match="--type at=timestamptz"):
        etl.dump(rows, "out.parquet", schema=Event)
    etl.dump(rows, "out.parquet", schema=Event, type="at=timestamptz")
    assert pq.read_table("out.parquet").to_pylist() == rows


def test_sized_and_list_types():
    write("in.csv", 'a,b,c\n1,0.5,"[1,2]"\n300,1,\n')
    types = ["a=int8", "b=float32", "c=list<int16>"]
    assert etl.dump("in.csv", "out.parquet", type=types, max_rejects=1).rows_rejected == 1
    assert pq.read_schema("out.parquet").types == [pa.int8(), pa.float32(), pa.list_(pa.int16())]
    assert duck("FROM 'out.parquet'") == [(1, 0.5, [1, 2])]


def test_a_declared_column_that_no_row_has_can_be_used():
    schema = pa.schema([pa.field("id", pa.int64(), False), ("day", pa.date32()), ("name", pa.string())])
    source = write("in.csv", "id\n1\n")
    etl.dump(source, "out.txt", schema=schema, template="[{name}]")
    assert Path("out.txt").read_text() == "[]\n"
    etl.dump([{"id": 1}], "out", schema=schema, partition_by="day:month")
    assert list(etl.read("out")) == [{"id": 1, "day": None, "name": None}]


@pytest.mark.parametrize(
    "more", [{}, {"transform": lambda row: row}, {"select": "x=a,b,c,d"}, {"add": "e=1"}]
)
def test_sized_types_hold_for_python_rows(more):
    types = {"a": "int8", "b": "float32", "c": "list<uint16>", "d": "uint64"}
    etl.dump([{"a": 1, "b": 0.1, "c": [1], "d": 2**64 - 1}], "out.parquet", type=types, **more)
    assert pq.read_schema("out.parquet").types[:4] == [
        pa.int8(),
        pa.float32(),
        pa.list_(pa.uint16()),
        pa.uint64(),
    ]


def test_a_named_type_converts_the_items_of_a_list_and_rounds_a_float():
    etl.dump([{"a": ["1", 2], "b": 1 / 3}], "out.parquet", type=["a=list<int>", "b=float32"])
    assert pq.read_table("out.parquet").to_pylist() == [{"a": [1, 2], "b": pytest.approx(1 / 3)}]
    with pytest.raises(etl.DataError, match="does not fit float32"):
        etl.dump([{"b": 1e39}], "large.parquet", type="b=float32")


def test_a_transform_cannot_respell_a_field_that_is_declared_as_text():
    options = {"schema": pa.schema({"s": pa.string()}), "transform": dict}
    with pytest.raises(etl.DataError, match="--type s=text"):
        etl.dump(write("in.csv", "s\n1.50\n"), "out.jsonl", **options)
    etl.dump("in.csv", "out.jsonl", type="s=text", **options)
    assert read_jsonl("out.jsonl") == [{"s": "1.50"}]
