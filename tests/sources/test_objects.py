import asyncio
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path

import attrs
import msgspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import sqlalchemy

import etl
from tests.tools import duck, read_jsonl


@pytest.mark.parametrize("stateless", [False, True])
@pytest.mark.parametrize("items", [range(3), [(1, 2)], ["a\n"], [Decimal(1), object]], ids=repr)
def test_a_formatter_gets_any_item_as_it_is(items, stateless):
    rows = etl.read(items, transform=lambda item: {"item": repr(item)}, stateless=stateless)
    assert [row["item"] for row in rows] == list(map(repr, items))


def test_a_formatter_meets_each_item_before_the_next_is_made():
    class Reused:
        def __iter__(self):
            for self.n in range(100):
                yield self

    etl.dump(Reused(), "out.parquet", transform=lambda item: {"n": item.n})
    assert duck("SELECT list(n) FROM 'out.parquet'") == [(list(range(100)),)]


@pytest.mark.parametrize("more", [[], [lambda row: row | {"m": row["twice"] + 1}]])
def test_other_steps_work_on_what_a_formatter_gives(more):
    options = {"where": "n > 0", "add": "twice=2*n", "type": "n=int8", "cursor": "n", "if_exists": "append"}
    for items in (range(2), range(3)):
        etl.dump(items, "out", transform=[lambda item: {"n": item}, *more], **options)
    assert duck("SELECT * FROM 'out/*.parquet' ORDER BY n") == [
        (1, 2, 3)[: 2 + len(more)],
        (2, 4, 5)[: 2 + len(more)],
    ]


def test_pushed_and_awaited_items_reach_a_formatter():
    with etl.Writer("pushed.txt", transform=lambda n: f"#{n}") as writer:
        writer.write(7)
    asyncio.run(etl.adump(range(7, 8), "awaited.txt", transform=lambda n: f"#{n}"))
    assert Path("pushed.txt").read_text() == Path("awaited.txt").read_text() == "#7\n"


def test_a_function_after_a_filter_sees_each_value_as_it_was_given():
    Colour = Enum("Colour", "RED")

    def rows():
        row = {"id": 0, "colour": Colour.RED, "tags": []}
        for row["id"] in range(3):
            row["tags"][:] = [row["id"]]
            yield row

    found = etl.read(rows(), where="id > 0", transform=lambda row: {row["colour"].name: row["tags"]})
    assert list(found) == [{"RED": [1]}, {"RED": [2]}]


def test_an_item_that_is_no_row_shows_how_to_add_a_formatter():
    with pytest.raises(etl.DataError, match=r"not int.*transform=lambda item"):
        etl.dump(range(5), "out.csv")


def test_strings_are_lines_of_text():
    etl.dump(["a", "b\n"], "out.txt")
    assert Path("out.txt").read_text() == "a\nb\n"


def test_attrs_and_msgspec_objects_give_their_fields():
    inner = attrs.make_class("Inner", ["x"])
    outer = msgspec.defstruct("Outer", ["id", "inner"])
    etl.dump([outer(1, inner(2))], "out.jsonl")
    assert read_jsonl("out.jsonl") == [{"id": 1, "inner": {"x": 2}}]


@pytest.mark.parametrize("factory", [None, sqlite3.Row])
def test_a_cursor_gives_its_rows_under_their_names(factory):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = factory
        assert list(etl.read(database.execute("SELECT 1 AS id, 2 AS id"))) == [{"id": 1, "id_2": 2}]


def test_a_cursor_with_no_rows_still_has_its_columns():
    with closing(sqlite3.connect(":memory:")) as database:
        etl.dump(database.execute("SELECT 1 AS id, 2 AS n WHERE 0"), "out.csv", add="twice=2*n")
    assert Path("out.csv").read_text() == "id,n,twice\n"


@pytest.mark.parametrize("mappings", [False, True])
def test_a_sqlalchemy_result_keeps_both_columns_of_one_name(mappings):
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        result = connection.execute(sqlalchemy.text("SELECT 1 AS id, 2 AS id"))
        etl.dump(result.mappings() if mappings else result, "out.csv")
    engine.dispose()
    assert Path("out.csv").read_text() == "id,id_2\n1,2\n"


@pytest.mark.parametrize("years", [[2024, 2025], [2024, 2030]], ids=["stored as bounds", "stored whole"])
def test_a_frame_keeps_its_named_index_and_its_periods(years):
    frame = pd.DataFrame({"year": years, "month": pd.period_range("2026-01", periods=2, freq="M")})
    index = pd.RangeIndex(2024, 2026, name="year") if years[1] == 2025 else pd.Index(years, name="year")
    assert list(etl.read(frame.drop(columns="year").set_index(index))) == [
        {"year": years[0], "month": "2026-01"},
        {"year": years[1], "month": "2026-02"},
    ]


def test_a_frame_gets_no_column_for_its_unnamed_row_numbers():
    assert list(etl.read(pd.DataFrame({"n": [1, 2]}))) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("out", ["out.parquet", "out.jsonl"])
def test_nan_for_missing_text_is_null(out):
    frame = pd.DataFrame({"name": [None, "Ada", None], "score": [1.5, None, 2.5]})
    etl.dump(frame.to_dict("records"), out)
    rows = read_jsonl(out) if out.endswith("jsonl") else pq.read_table(out).to_pylist()
    assert [row["name"] for row in rows] == [None, "Ada", None]
    assert str(rows[1]["score"]).lower() == "nan"


def test_nan_is_null_however_far_the_first_date_is():
    rows = [*[{"day": float("nan")}] * 20_000, {"day": date(2026, 1, 31)}]
    etl.dump(rows, "out.parquet")
    assert duck("SELECT count(day), max(day) FROM 'out.parquet'") == [(1, date(2026, 1, 31))]


@pytest.mark.parametrize(
    ("early", "late", "first", "last"),
    [
        (1, 2.5, 1.0, 2.5),
        (0.25, Decimal("1.5"), Decimal("0.25"), Decimal("1.50")),
        (Decimal("1.50"), "x", "1.50", "x"),
        ({"a": 1}, {"b": 2}, {"a": 1, "b": None}, {"a": None, "b": 2}),
        ({"a": [0.5]}, "x", '{"a":[0.5]}', "x"),
        (None, date(2026, 1, 31), None, date(2026, 1, 31)),
    ],
)
def test_a_late_value_changes_the_type_with_each_row_made_once(early, late, first, last):
    made = []

    def rows():
        for number in range(3000):
            made.append(number)
            yield {"value": early, "padding": "x" * 10_000}
        yield {"value": late, "padding": ""}

    assert etl.dump(rows(), "out.parquet", memory="160MiB").rows_read == 3001
    values = pq.read_table("out.parquet", columns=["value"])["value"].to_pylist()
    assert repr(values) == repr([first] * 3000 + [last])
    assert len(made) == 3000


def test_nan_among_numbers_stays_when_they_become_text():
    etl.dump([{"x": float("nan")}, {"x": 10**40}, {"x": 1.5}], "out.parquet")
    assert duck("FROM 'out.parquet'") == [("NaN",), (str(10**40),), ("1.5",)]


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize("transform", [None, dict])
@pytest.mark.parametrize("options", [{"select": "id"}, {"exclude": "lock"}, {"where": "id == 1"}])
def test_a_value_that_is_left_out_needs_no_form_in_a_file(out, transform, options):
    rows = [{"id": 1, "lock": None}, {"id": 2, "lock": object()}]
    etl.dump(rows, out, transform=transform, **options)
    assert duck(f"SELECT id FROM '{out}'") == ([(1,)] if "where" in options else [(1,), (2,)])


def test_a_template_needs_only_its_own_fields():
    rows = [{"id": 1, "lock": object()}, {"id": object(), "lock": None}, {"id": 3, "lock": None}]
    assert etl.dump(rows, "out.txt", template="{id}", max_rejects=1, limit=2).rows_rejected == 1
    assert Path("out.txt").read_text() == "1\n3\n"


@pytest.mark.parametrize("transform", [None, dict])
def test_a_value_with_no_digest_is_a_bad_row_to_a_cursor(transform):
    rows = [{"id": 1, "x": 1j}, {"id": 2, "x": 2}]
    result = etl.dump(rows, "out", cursor="id", if_exists="append", transform=transform, max_rejects=1)
    assert (result.rows_written, result.rows_rejected) == (1, 1)


def test_a_row_that_holds_itself_is_a_bad_row():
    row = {"x": 1j}
    row["a"] = row["b"] = row
    assert etl.dump([row, {"x": 1}], "out.csv", max_rejects=1).rows_written == 1


def test_keys_that_are_numbers_become_text():
    rows = [{"a": 1, 7: 1}, {"a": [], 7: 2}, {7: 3}]
    assert list(etl.read(rows, select="7")) == [{"7": 1}, {"7": 2}, {"7": 3}]
    etl.dump(rows, "out.parquet", transform=dict)
    assert pq.read_table("out.parquet")["7"].to_pylist() == [1, 2, 3]


def test_an_allowance_of_any_size():
    assert list(etl.read([{"a": "x"}, {"a": "1"}], type={"a": "int"}, max_rejects=10**30)) == [{"a": 1}]


@pytest.mark.parametrize("out", ["out.parquet", "out.jsonl", "out.json"])
@pytest.mark.parametrize("shown_at", [0, 9000, 19_999])
def test_nan_is_judged_by_its_own_field_however_far_its_values_are(out, shown_at):
    nan = float("nan")
    rows = [{"name": nan, "who": {"name": nan, "mail": nan}, "tags": [nan], "only": nan}] * 20_000
    rows[shown_at] = {"name": "NaN!", "who": {"name": 1.5, "mail": "a@b"}, "tags": ["x"], "only": nan}
    etl.dump(rows, out)
    found = list(etl.read(out))
    assert found.pop(shown_at)["who"] == {"name": 1.5, "mail": "a@b"}
    number = nan if out.endswith("parquet") else "NaN"
    expected = {"name": None, "who": {"name": number, "mail": None}, "tags": [None], "only": number}
    assert (len(found), set(map(repr, found))) == (19_999, {repr(expected)})
    assert b"u004e" not in Path(out).read_bytes()


def test_the_text_nan_stays_beside_a_missing_value():
    rows = [{"name": "NaN"}, {"name": np.float64("nan")}, {"name": "Ada"}]
    etl.dump(rows, "out.jsonl")
    etl.dump(rows, "piped.jsonl", pipe="cat")
    assert read_jsonl("out.jsonl") == read_jsonl("piped.jsonl") == [rows[0], {"name": None}, rows[2]]


def test_a_frames_categorical_periods_and_repeated_names():
    months = pd.Categorical(pd.period_range("2026-01", periods=2, freq="M"))
    assert [row["p"] for row in etl.read(pd.DataFrame({"p": months}))] == ["2026-01", "2026-02"]
    with pytest.raises(etl.UsageError, match="Duplicate column names"):
        etl.dump(pd.DataFrame([[1, 2]], columns=["v", "v"]), "out.csv")
