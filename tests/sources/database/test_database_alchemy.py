"""Through SQLAlchemy: DuckDB by its URL, and the other databases by an engine."""

import os
import sys
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.errors import DataError, SourceError, UsageError
from tests.database_servers import PASSWORD, USER
from tests.tools import command, duck

sa = pytest.importorskip("sqlalchemy")


def engine_for(url):
    url = url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
    return sa.create_engine(
        url if "://" in url else sa.URL.create("sqlite", database=url), poolclass=sa.NullPool
    )


@pytest.fixture
def engine(source):
    stamp, blob = ("timestamp", "bytea") if source.kind == "postgres" else ("datetime", "blob")
    source.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY, price numeric(10,2), day date, at {stamp},
            note text, data {blob});
        INSERT INTO t VALUES (1, 1.5, '2026-01-01', '2026-01-01 10:00:00', 'a:b 5%', NULL)""")
    return engine_for(source.url)


def test_a_table_has_its_declared_types(engine):
    etl.dump(engine, "t.parquet", table="t")
    types = [pa.int64(), pa.decimal128(10, 2), pa.date32(), pa.timestamp("us"), pa.string(), pa.binary()]
    assert pq.read_schema("t.parquet").types == types
    assert duck("FROM 't.parquet'") == [
        (1, Decimal("1.50"), date(2026, 1, 1), datetime(2026, 1, 1, 10), "a:b 5%", None)
    ]


def test_a_query_with_parameters(engine):
    query = "SELECT id, id, ':no' AS s FROM t WHERE note LIKE 'a:b%' AND day = :day"
    assert list(etl.read(engine, query=query, param={"day": "2026-01-01"})) == [
        {"id": 1, "id_2": 1, "s": ":no"}
    ]
    query = "SELECT id FROM t GROUP BY id HAVING count(*) > :least"
    assert list(etl.read(engine, query=query, param="least=0")) == [{"id": 1}]
    with pytest.raises(etl.Error, match="nope"):
        etl.dump(engine, "t.csv", query="SELECT nope FROM t")
    with pytest.raises(UsageError, match="must only read"):
        etl.dump(engine, "t.csv", query="DELETE FROM t")


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_a_cursor(source, engine, cursor):
    for change in ("SELECT 1", "INSERT INTO t (id, at) VALUES (2, '2026-01-01 10:00:00')", "SELECT 1"):
        source.execute(change)
        etl.dump(engine, "out", table="t", cursor=cursor, if_exists="append")
    assert duck("SELECT id FROM 'out/*.parquet' ORDER BY 1") == [(1,), (2,)]


def test_all_tables_come_from_one_snapshot(source, engine):
    def meddle(row):
        source.execute("INSERT INTO u VALUES (2)")
        return row

    source.execute("CREATE TABLE u (id int); INSERT INTO u VALUES (1)")
    etl.dump(engine, "{table}.csv", table="*", select="id", transform=meddle)
    assert duck("FROM 'u.csv'") == [(1,)]


def test_a_late_value_widens_a_column_with_no_declared_type(pg):
    query = "SELECT CASE WHEN n < 3000 THEN 1.5 ELSE 1.125 END AS x FROM generate_series(1, 3000) AS n"
    etl.dump(engine_for(pg.url), "x.parquet", query=query, chunk_size="16KiB")
    assert duck("SELECT sum(x) FROM 'x.parquet'") == [(Decimal("4499.625"),)]


def test_values_that_a_driver_would_alter(pg):
    pg.execute("""
        CREATE TABLE t (doc jsonb, span interval, list int[]);
        INSERT INTO t VALUES ('[0.12345678901234567890123]', '1 month', '{1,NULL}')""")
    etl.dump(engine_for(pg.url), "t.parquet", table="t")
    assert duck("FROM 't.parquet'") == [("[0.12345678901234567890123]", "1 mon", [1, None])]


def test_mysql_floats_and_misread_parameters(my):
    my.execute(
        "CREATE TABLE t (f float, d double, u bigint unsigned); INSERT INTO t VALUES (16777215, 1e-20, 1)"
    )
    assert list(etl.read(engine_for(my.url), table="t")) == [{"f": 16777215, "d": 1e-20, "u": 1}]
    with pytest.raises(UsageError, match=r"(?s)column f: .* f \* 1e0"):
        etl.dump(engine_for(my.url), "t.csv", query="SELECT d, f FROM t")
    assert list(etl.read(engine_for(my.url), query="SELECT f * 1e0 AS f FROM t")) == [{"f": 16777215}]
    with pytest.raises(DataError, match="1,000"):
        etl.dump(engine_for(my.url), "t.csv", query="SELECT u FROM t WHERE u = :u", param="u=1,000")


def test_row_security_does_not_pass_for_the_whole_table(pg):
    [(role,)] = pg.execute("SELECT current_schema")
    pg.execute(f"""
        CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}';
        GRANT USAGE ON SCHEMA {role} TO {role}; GRANT SELECT ON t TO {role}""")
    with pytest.raises(SourceError, match="row-level security"):
        etl.dump(engine_for(pg.url.replace(f"//{USER}:", f"//{role}:")), "t.csv", table="t")


def test_a_lost_connection_can_be_retried(pg):
    query = "SELECT n, n = 500 AND pg_terminate_backend(pg_backend_pid()) FROM generate_series(1, 999) AS n"
    with pytest.raises(SourceError, match="connection was lost") as caught:
        etl.dump(engine_for(pg.url), "t.csv", query=query)
    assert caught.value.retryable and PASSWORD not in str(caught.value) and os.listdir() == []


def test_duckdb_by_its_url():
    pytest.importorskip("duckdb_engine")
    import duckdb

    with duckdb.connect("shop.duckdb") as database:
        database.execute("""
            CREATE TABLE t (id int PRIMARY KEY, price decimal(10,2), seen timestamp_ns, legs int[]);
            INSERT INTO t VALUES (1, 1.5, '2026-01-01 00:00:00.123456789', [1, NULL]);
            CREATE SCHEMA far; CREATE TABLE far.u AS SELECT 2 AS id""")
    options = ["--table", "*", "--table", "far.u", "--cursor", "id", "--if-exists", "append"]
    command("dump", "duckdb:///shop.duckdb", "{table}", *options)
    assert etl.dump("duckdb:///shop.duckdb", "t", table="t", cursor="id", if_exists="append").files == []
    assert duck("SELECT id, price, seen::text, legs FROM 't/*.parquet'") == [
        (1, Decimal("1.50"), "2026-01-01 00:00:00.123456789", [1, None])
    ]
    query = "SELECT id, id, ':a%' AS s FROM t WHERE price > :least"
    rows = etl.read("duckdb:///shop.duckdb", query=query, param="least=1.25")
    assert list(rows) == [{"id": 1, "id_2": 1, "s": ":a%"}]
    assert duck("FROM 'far.u/*.parquet'") == [(2,)]
    with pytest.raises(SourceError, match="cannot connect"):
        etl.dump("duckdb:///none.duckdb", "t.csv", table="t")
    assert not os.path.exists("none.duckdb")


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(UsageError, match="no driver") as caught:
        etl.dump("nosuchdb://ann:hunter2@127.0.0.1/shop", "t.csv", table="t")
    assert "hunter2" not in str(caught.value)
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    with pytest.raises(UsageError, match=r"etl-dump\[sqlalchemy\]"):
        etl.dump("duckdb:///shop.duckdb", "t.csv", table="t")
