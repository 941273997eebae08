import os
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

import etl
from etl.errors import DataError, SourceError, UsageError
from etl.sources.database import Selection
from tests.database_servers import PASSWORD, USER

# The declaration, Arrow's type, the values, and the expression for which PyMySQL gives what we should.
TYPES = [
    ("tinyint(1)", pa.int8(), ["-128", "2"], "v"),
    ("tinyint unsigned", pa.uint8(), ["255"], "v"),
    ("smallint", pa.int16(), ["-32768"], "v"),
    ("mediumint", pa.int32(), ["-8388608"], "v"),
    ("int(5) zerofill", pa.uint32(), ["7", "4294967295"], "v"),
    ("bigint", pa.int64(), ["-9223372036854775808"], "v"),
    ("bigint unsigned", pa.uint64(), ["18446744073709551615"], "v"),
    ("year", pa.int16(), ["2026"], "v"),
    ("float", pa.float32(), ["1.2345678", "16777216"], "CAST(v AS DOUBLE)"),
    ("double", pa.float64(), ["0.30000000000000004", "5e-324"], "v"),
    ("decimal(10,2)", pa.decimal128(10, 2), ["-99999999.99", "0"], "v"),
    ("decimal(5,5)", pa.decimal128(5, 5), ["-0.99999"], "v"),
    ("decimal(38,0) unsigned", pa.decimal128(38, 0), ["9" * 38], "v"),
    ("decimal(6,2) zerofill", pa.decimal128(6, 2), ["1.5"], "v"),
    ("decimal(65,30)", pa.string(), ["1.5"], "CAST(v AS CHAR)"),
    ("bit(1)", pa.bool_(), ["0", "1"], "v + 0"),
    ("bit(64)", pa.uint64(), ["18446744073709551615", "49"], "v + 0"),
    ("varchar(9) COLLATE utf8mb4_bin", pa.string(), ["''", "'é😀 '", r"'a\0b'"], "v"),
    ("char(5) CHARACTER SET latin1", pa.string(), ["'é€'"], "v"),
    ("longtext", pa.string(), [f"repeat('x', {size})" for size in (250, 251, 65_535, 65_536)], "v"),
    ("enum('a','b')", pa.string(), ["'b'"], "v"),
    ("set('a','b')", pa.string(), ["'a,b'", "''"], "v"),
    ("binary(3)", pa.binary(), ["0xff"], "v"),
    ("blob", pa.binary(), ["''", "0x00fffe"], "v"),
    ("point", pa.binary(), ["point(1, 2)"], "v"),
    ("date", pa.date32(), ["'1000-01-01'", "'9999-12-31'"], "v"),
    ("datetime(6)", pa.timestamp("us"), ["'2026-01-01'", "'9999-12-31 23:59:59.999999'"], "v"),
    ("json", pa.json_(), ["""'{"a": 1.10}'"""], "v"),
    ("inet6", pa.string(), ["'::1'"], "v"),
]


def types_of(my):
    return [each for each in TYPES if my.kind == "mariadb" or each[0] != "inet6"]


@pytest.mark.parametrize(("declared", "kind", "values", "expected"), TYPES, ids=[each[0] for each in TYPES])
def test_types_against_the_driver(my, declared, kind, values, expected):
    rows = ", ".join(f"({value})" for value in [*values, "NULL"])
    if (declared, kind, values, expected) not in types_of(my):
        pytest.skip("only MariaDB has this type")
    my.execute(f"CREATE TABLE t (v {declared}, f float); INSERT INTO t (v) VALUES {rows}")
    queries = ["SELECT v AS w FROM t AS u", "SELECT v, f FROM t"]
    for column in (my.read("t")["v"], *(my.read(query=query).column(0) for query in queries)):
        assert column.type == kind
        assert column.to_pylist() == [value for (value,) in my.execute(f"SELECT {expected} FROM t")]


def test_times_and_uuids_whatever_the_servers_settings(my):
    key = UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
    id_type, id = ("uuid", key) if my.kind == "mariadb" else ("char(36)", str(key))
    my.execute(f"""
        CREATE TABLE t (at timestamp(6) NULL, clock time(6), id {id_type}); SET time_zone = '+02:00';
        INSERT INTO t VALUES ('2026-01-01 12:00:00.5', '23:59:59.25', '{key}'), (NULL, '00:00', NULL);
        SET GLOBAL time_zone = '+05:45', GLOBAL sql_select_limit = 1""")
    try:
        result = my.read("t")
    finally:
        my.execute("SET GLOBAL time_zone = DEFAULT, GLOBAL sql_select_limit = DEFAULT")
    assert result.to_pydict() == {
        "at": [datetime(2026, 1, 1, 10, 0, 0, 500_000, UTC), None],
        "clock": [time(23, 59, 59, 250_000), time()],
        "id": [id, None],
    }


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("date", "0000-00-00"),
        ("date", "2026-00-15"),
        ("date", "0000-01-15"),
        ("datetime", "0000-00-00 00:00:00"),
        ("time", "24:00:00"),
        ("time", "-00:00:01"),
    ],
)
def test_a_value_with_no_arrow_form_names_a_cure_that_works(my, declared, value):
    my.execute(f"SET sql_mode = ''; CREATE TABLE t (v {declared}); INSERT INTO t VALUES ('{value}')")
    with pytest.raises(DataError, match=rf"(?s)column v: the value '{value[:10]}.*CAST\(`v` AS CHAR\)"):
        my.read("t")
    assert my.values(query="SELECT CAST(`v` AS CHAR) FROM t") == [value]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("sum(price)", Decimal("3.75")),
        ("avg(price)", Decimal("1.875")),
        ("count(*)", 2),
        ("max(f)", 0.5),
        ("max(NULL)", None),
        ("CAST(max(flags) AS UNSIGNED)", 49),
        ("CAST(min(flag) AS UNSIGNED)", 0),
    ],
)
def test_computed_columns(my, expression, value):
    my.execute("""
        CREATE TABLE t (price decimal(20,2), f float, flags bit(16), flag bit(1));
        INSERT INTO t VALUES (1.50, 0.5, 49, 0), (2.25, 0.25, 5, 1)""")
    assert my.values(query=f"SELECT {expression} FROM t") == [value]


def test_computed_bits_are_never_misread(my):
    my.execute("""
        CREATE TABLE t (b bit(16), o bit(1)); INSERT INTO t VALUES (49, 0);
        CREATE VIEW v AS SELECT coalesce(b, b) AS b, coalesce(o, o) AS o FROM t""")
    assert my.read("v", since=("b", 49)).to_pylist() == [{"b": 49, "o": False}]
    for query in (
        "SELECT max(b) FROM t",
        "SELECT o FROM v",
        "SELECT * FROM (SELECT if(1, b, b) AS b FROM t) AS t",
    ):
        with pytest.raises(UsageError, match="AS UNSIGNED"):
            my.read(query=query)


def test_a_row_of_several_packets(my):
    with my.connect(max_record_bytes=20_000_000) as connection:
        [batch] = connection.select(Selection(query="SELECT repeat('x', 17000000), 7")).batches
    assert (batch[0][0].as_py(), batch[1][0].as_py()) == ("x" * 17_000_000, 7)


def test_its_own_comments_and_limit(my):
    query = f"SELECT seq FROM {my.count_to(9)} WHERE 'a\\':no' <> \":no\" # :no\n LIMIT :skip, :take"
    assert my.values(query=query, params={"skip": "1", "take": "2"}) == [2, 3]


def test_a_query_cannot_write_a_file(my):
    with pytest.raises(UsageError, match="must only read"):
        my.read(query="SELECT 1 INTO OUTFILE 'rows.txt'")


def test_a_table_without_transactions_gets_a_notice(my):
    my.execute("CREATE TABLE t (x int) ENGINE MyISAM")
    my.read("t")
    assert my.notices == ("table t is outside the snapshot because MyISAM has no transactions",)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT f, pad FROM t ORDER BY t.id DESC",
        "(SELECT f, f, pad FROM t ORDER BY id DESC)",
        "SELECT max(f) FROM t GROUP BY id ORDER BY id DESC LIMIT 5000",
        "WITH u AS (SELECT * FROM t) SELECT f, pad FROM u ORDER BY -id",
        "SELECT f, id FROM t WHERE id < 9 UNION SELECT f, id FROM t WHERE id >= 9 ORDER BY 2 DESC",
    ],
)
def test_a_query_keeps_each_bit_of_a_float_and_its_order(my, query):
    my.execute(f"""
        CREATE TABLE t (id int, f float, pad text);
        INSERT INTO t SELECT seq, 16000000 + seq, repeat('x', seq * 7919 % 3000) FROM {my.count_to(500)}""")
    assert my.values(query=query) == list(range(16_000_500, 16_000_000, -1))


def test_granted_columns_do_not_pass_for_the_whole_table(my):
    [(user,)] = my.execute("SELECT database()")
    my.execute(f"""
        CREATE TABLE t (id int, pay int); INSERT INTO t VALUES (1, 2);
        CREATE USER {user}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
        GRANT SELECT (id) ON t TO {user}@'127.0.0.1'""")
    url = my.url.replace(f"//{USER}:", f"//{user}:")
    for table in ("t", "*"):
        with pytest.raises(SourceError, match=r"(?s)not all of its columns.*--query"):
            etl.dump(url, "{table}.csv", table=table)
    assert os.listdir() == []
    assert list(etl.read(url, query="SELECT id FROM t")) == [{"id": 1}]
    assert list(etl.read(url, table="t", select="id")) == [{"id": 1}]


@pytest.fixture(params=["URL", "engine"])
def source_of(request):
    if request.param == "URL":
        return str
    sa = pytest.importorskip("sqlalchemy")
    return lambda url: sa.create_engine(url.replace("mysql:", "mysql+pymysql:"), poolclass=sa.NullPool)


def ids_where(my, source_of, condition, value):
    my.execute("""
        CREATE TABLE t (id int PRIMARY KEY, big bigint, share decimal(30,20), day date, at datetime,
            code varbinary(9), note varchar(9), j json DEFAULT ('{"a": 10}'));
        INSERT INTO t (id, big, share, day, at, code, note) VALUES
            (0, 9007199254740992, 0.20000000000000000001, '2026-01-01', '2026-01-01 9:00', '007', '31/01/26'),
            (1, 9007199254740993, 0.2, '2026-02-01', '2026-01-01 11:00', '7', '')""")
    query = f"SELECT id FROM t WHERE {condition} ORDER BY id"
    return [row["id"] for row in etl.read(source_of(my.url), query=query, param={"v": value})]


@pytest.mark.parametrize(
    ("condition", "value", "ids"),
    [
        ("big >= :v + 1", "9007199254740992", [1]),
        ("big + 0 IN (:v, 5)", "9007199254740993", [1]),
        (":v < big - 0", "9007199254740992", [1]),
        ("share BETWEEN :v AND :v", "0.2", [1]),
        ("id IN (SELECT id FROM t WHERE share BETWEEN 0 AND :v)", "2e-1", [1]),
        ("id < :v", "0.4", [0]),
        ("(:v IS NULL OR big = :v)", "9007199254740993", [1]),
        ("id = (SELECT :v)", "1", [1]),
        ("id IN :v", [1, 2.5, "7"], [1]),
        ("day = DATE :v", "2026-02-01", [1]),
        ("length(lower(:v)) = 16 + id", "1234567890123456", [0]),
        ("hex(:v) = '5C273F3A6127' AND id = 0", "\\'?:a'", [0]),
        ("json_extract(j, '$.a') > CAST(:v AS DECIMAL(65,30))", "9", [0, 1]),
        ("json_unquote(json_extract(j, '$.a')) = :v", "10", [0, 1]),
        ("code IN (:v, 'x')", "7", [1]),
        ("note = :v", "31/01/26", [0]),
        ("note = :v", "", [1]),
        ("day > :v", "20260101", [1]),
        ("at >= :v", "2026-01-01T12:00:00+02:00", [1]),
        ("at BETWEEN :v AND '2027-01-01'", "2026-01-01T10:00Z", [1]),
        ("at >= :v", datetime(2026, 1, 1, 12, tzinfo=timezone(timedelta(hours=2))), [1]),
    ],
)
def test_a_parameter_takes_the_type_of_its_place(my, source_of, condition, value, ids):
    assert ids_where(my, source_of, condition, value) == ids


@pytest.mark.parametrize(
    ("condition", "value"),
    [
        ("id = :v", "abc"),
        ("id = :v", "1,000"),
        ("id = :v", ""),
        ("day >= :v", "31/01/2026"),
        ("day >= :v", "2026-02-31x"),
        ("day BETWEEN '2020-01-01' AND :v", "31-01-26"),
        ("day > :v - INTERVAL 1 DAY", "31.01.26"),
        ("CAST(note AS SIGNED) > :v", "0"),
    ],
)
def test_a_value_that_the_server_would_misread_is_an_error(my, source_of, condition, value):
    with pytest.raises((DataError, UsageError), match=r"2026-01-31|parameters"):
        ids_where(my, source_of, condition, value)


@pytest.mark.parametrize(
    ("condition", "value", "ids"),
    [
        ("json_extract(j, '$.a') > :v", "9", [0, 1]),
        (":v < json_value(j, '$.a')", "9", [0, 1]),
        ("json_unquote(json_extract(j, '$.a')) BETWEEN :v AND '20'", "9", [0, 1]),
        ("json_extract(j, '$.a') IN (:v, :v)", "10", [0, 1]),
        ("big = (SELECT :v)", "9007199254740993", [1]),
        ("big IN (SELECT x FROM (SELECT :v AS x) AS q)", "9007199254740993", [1]),
        ("big = IF(id >= 0, :v, NULL)", "9007199254740993", [1]),
    ],
)
def test_a_place_with_no_type_gives_the_right_rows_or_an_error(my, source_of, condition, value, ids):
    try:
        found = ids_where(my, source_of, condition, value)
    except UsageError as error:
        found = error.cure
    assert found == ids or "CAST(:name" in found


def test_a_zoned_parameter_is_the_same_moment_in_any_session(my, source_of):
    my.execute("""SET time_zone = '+00:00'; CREATE TABLE t (id int, at timestamp);
        INSERT INTO t VALUES (1, '2026-01-01 9:00'), (2, '2026-01-01 11:00');
        SET GLOBAL time_zone = '+02:00'""")
    try:
        query, param = "SELECT id FROM t WHERE at >= :v", "v=2026-01-01 12:00:00+02:00"
        assert list(etl.read(source_of(my.url), query=query, param=param)) == [{"id": 2}]
    finally:
        my.execute("SET GLOBAL time_zone = DEFAULT")


def test_a_good_parameter_hides_no_bad_one(my):
    my.execute("CREATE TABLE t AS SELECT 1 AS a, 1 AS b")
    with pytest.raises(DataError, match="1,000"):
        my.read(query="SELECT a FROM t WHERE a = :a AND b = :b", params={"a": "1", "b": "1,000"})


def test_a_division_by_zero_is_null_and_hides_no_warning(my):
    assert my.values(query="SELECT 1 / 0") == [None]
    with pytest.raises(DataError, match="abc"):
        my.read(query=f"SELECT 1 / (seq - seq), if(seq = 2000, 'abc', '1') + 0 FROM {my.count_to(2000)}")


def test_the_servers_timeouts_do_not_end_a_dump(my):
    setting, limit = ("max_statement_time", 0.1) if my.kind == "mariadb" else ("max_execution_time", 100)
    my.execute(f"CREATE TABLE t AS SELECT 1 AS id; SET GLOBAL {setting} = {limit}")
    try:
        assert list(etl.read(my.url, query="SELECT id FROM t WHERE sleep(0.2) = 0")) == [{"id": 1}]
    finally:
        my.execute(f"SET GLOBAL {setting} = 0")


def test_a_table_without_transactions_must_stay_as_it_was_among_others(my):
    my.execute("CREATE TABLE a (x int)")
    my.execute("CREATE TABLE b (x int) ENGINE MyISAM")
    my.execute("INSERT INTO b VALUES (1)")
    with my.connect() as connection:
        assert connection.tables() == ["a", "b"]
        records = connection.select(Selection("b"))
        assert (sum(map(len, records.batches)), records.notices) == (1, ())
        my.execute("UPDATE b SET x = 2")
        with pytest.raises(SourceError, match="changed since the other tables' snapshot"):
            list(connection.select(Selection("b")).batches)
