"""What other tools keep in a Parquet or Arrow file besides plain values."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from tests.tools import command, duck, write

POINT = bytes.fromhex("0101000000000000000000f03f0000000000000040")
CRS = {"id": {"authority": "EPSG", "code": 3857}}


@pytest.mark.parametrize("name", ["in.parquet", "in.feather"])
def test_a_named_range_index_is_a_column(name):
    frame = pd.DataFrame({"sales": [4, 5, 6]}, pd.RangeIndex(2020, 2026, 2, name="year"))
    if name == "in.parquet":
        frame.to_parquet(name, row_group_size=2)
    else:
        frame.to_feather(name, chunksize=2)
    etl.dump(name, "out.csv")
    assert Path("out.csv").read_text() == "year,sales\n2020,4\n2022,5\n2024,6\n"
    assert list(etl.read(name, where="sales > 5", select="year")) == [{"year": 2024}]
    assert list(etl.read(name, select="year")) == [{"year": 2020}, {"year": 2022}, {"year": 2024}]


def test_a_row_number_or_an_index_left_from_other_rows_is_no_column():
    pd.DataFrame({"a": [1]}).to_parquet("plain.parquet")
    table = pa.Table.from_pandas(pd.DataFrame({"a": [0, 1]}, pd.RangeIndex(5, 7, name="year")))
    pq.write_table(table[1:], "sliced.parquet")
    assert list(etl.read("*.parquet")) == [{"a": 1}, {"a": 1}]


@pytest.mark.parametrize(
    "frequency",
    ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "B", "D", "h", "min", "s", "ms", "us", "ns"],
)
@pytest.mark.filterwarnings("ignore:.*(BDay|PeriodDtype):FutureWarning")
def test_periods_read_as_pandas_prints_them_and_stay_periods(frequency):
    periods = pd.Series([pd.Period(at, frequency) for at in ("1969-02-03", "2026-01-02 03:04:05.678", None)])
    pd.DataFrame({"p": periods}).to_parquet("in.parquet")
    assert [row["p"] for row in etl.read("in.parquet")] == [*map(str, periods[:2]), None]
    etl.dump("in.parquet", "out.parquet")
    assert pd.read_parquet("out.parquet")["p"].equals(periods)


def test_periods_and_intervals_survive_where_pandas_is_not_loaded():
    months, bands = pd.period_range("2026-01", periods=3, freq="M"), pd.interval_range(0, 3, closed="left")
    frame = pd.DataFrame({"month": months, "band": bands})
    frame.to_parquet("in.parquet")
    assert (
        command("dump", "in.parquet", "-", "--select=month", "--where=month > '2026-02'").stdout
        == '{"month":"2026-03"}\n'
    )
    command("dump", "in.parquet", "out.feather")
    command("dump", "out.feather", "out.parquet")
    assert pd.read_feather("out.feather").equals(frame)
    assert pd.read_parquet("out.parquet").equals(frame)


def test_a_dataset_of_periods_takes_their_text_and_keeps_them_when_compacted():
    pd.DataFrame({"p": [pd.Period("2026-01")]}).to_parquet("in.parquet")
    etl.dump("in.parquet", "out")
    etl.dump([{"p": "2026-02"}], "out", if_exists="append")
    with pytest.raises(etl.DataError, match="'soon' is no period"):
        etl.dump([{"p": "soon"}], "out", if_exists="append")
    etl.compact("out")
    assert list(pd.read_parquet("out")["p"]) == [pd.Period("2026-01"), pd.Period("2026-02")]


def geo_file(name, **details):
    column = {"encoding": "WKB", "geometry_types": ["Point"], "crs": CRS} | details
    geo = {"version": "1.1.0", "primary_column": "shape", "columns": {"shape": column}}
    pq.write_table(pa.table({"id": [1], "shape": [POINT]}, metadata={"geo": json.dumps(geo)}), name)
    return name


def geo_of(name):
    return json.loads((pq.read_metadata(name).metadata or {}).get(b"geo", b"null"))


def test_geometry_stays_geometry_as_far_as_it_is_true():
    etl.dump(geo_file("in.parquet", bbox=[1, 2, 1, 2]), "out.parquet", select="place=shape")
    column = {"encoding": "WKB", "geometry_types": ["Point"], "crs": CRS}
    assert geo_of("out.parquet") == {
        "version": "1.1.0",
        "primary_column": "place",
        "columns": {"place": column},
    }
    etl.dump("in.parquet", "ids.parquet", select="id")
    etl.dump("in.parquet", "text.parquet", type={"shape": "text"})
    etl.dump("in.parquet", "changed.parquet", transform=lambda row: row | {"shape": b"x"})
    assert geo_of("ids.parquet") is geo_of("text.parquet") is geo_of("changed.parquet") is None


def test_geometries_of_several_files_merge_only_in_one_coordinate_system():
    geo_file("a.parquet"), geo_file("b.parquet", geometry_types=["Polygon"])
    etl.dump("[ab].parquet", "out")
    assert geo_of(next(Path("out").glob("*.parquet")))["columns"]["shape"]["geometry_types"] == [
        "Point",
        "Polygon",
    ]
    geo_file("c.parquet", crs=None)
    with pytest.raises(etl.DataError, match="'shape' holds geometries in two coordinate systems"):
        etl.dump("[abc].parquet", "mixed.parquet")
    with pytest.raises(etl.DataError, match="two coordinate systems"):
        etl.dump("c.parquet", "out", if_exists="append")


def test_parquets_own_geometry_type_stays_geometry():
    copy("SELECT 'POINT(1 2)'::GEOMETRY AS shape", "in.parquet", ", GEOPARQUET_VERSION 'NONE'")
    etl.dump("in.parquet", "out.parquet")
    assert duck("SELECT shape::TEXT FROM 'out.parquet'") == [("POINT (1 2)",)]


def copy(query, name, options=""):
    import duckdb

    with duckdb.connect() as database:
        database.execute(f"COPY ({query}) TO '{name}' (FORMAT parquet{options})")


def test_a_variant_is_refused_by_name_unless_it_is_left_out():
    copy("SELECT 1 AS id, 5::VARIANT AS v, {'metadata': 'm'} AS plain", "in.parquet")
    with pytest.raises(etl.DataError, match="column 'v' is a Variant"):
        etl.dump("in.parquet", "out.jsonl")
    assert list(etl.read("in.parquet", select="id,plain")) == [{"id": 1, "plain": {"metadata": "m"}}]


def test_a_128_bit_integer_is_refused_by_name():
    pl.DataFrame({"id": [1], "big": pl.Series([2**100], dtype=pl.Int128)}).write_parquet("in.parquet")
    with pytest.raises(etl.DataError, match="column 'big' holds 128-bit integers"):
        etl.dump("in.parquet", "out.csv")


def test_input_with_no_columns_gives_a_file_that_duckdb_opens():
    etl.dump(write("in.jsonl", ""), "out.parquet")
    assert duck("SELECT * FROM 'out.parquet'") == []
    assert pl.read_parquet("out.parquet").is_empty()
    etl.dump([{"a": 1}], "other.parquet")
    assert list(etl.read("o*.parquet")) == [{"a": 1}]


def test_a_dataset_that_began_with_no_columns_is_read_whole_by_duckdb():
    etl.dump(write("in.jsonl", ""), "out")
    assert duck("SELECT * FROM 'out/*.parquet'") == []
    etl.dump([{"a": 1}], "out", if_exists="append")
    assert duck("SELECT * FROM 'out/*.parquet'") == [(1,)]


@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
@pytest.mark.parametrize("order", [1, -1])
def test_text_that_repeats_in_only_some_files(zone, order):
    texts = [["a", None, "b"] * 500, [None] * 900, [f"x{at}" for at in range(700)], ["c", "a"] * 800][::order]
    for number, each in enumerate(texts):
        times = pa.array(range(len(each)), pa.timestamp("us", zone))
        pq.write_table(pa.table({"text": pa.array(each, pa.string()), "at": times}), f"{number}.parquet")
    etl.dump("?.parquet", "out.parquet")
    assert pq.read_schema("out.parquet").field("text").type == pa.string()
    assert duck("SELECT text FROM 'out.parquet'") == [(text,) for each in texts for text in each]
