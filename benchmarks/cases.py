"""The dumps that are timed. `python -m benchmarks.cases CASE TOOL SOURCE OUT` runs one side of one."""

import sys
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypedDict

from benchmarks import peers, work
from benchmarks.peers import duckdb, polars

WORK = work.__file__


class Dump(NamedTuple):
    """A run of etl that is no case of its own: one that sets the scene, or one to compare with."""

    source: str
    options: Mapping = {}
    share: float = 1  # of the case's rows


class Case(NamedTuple):
    name: str
    title: str
    source: str  # an input's name, or a generator of work.py
    out: str
    peers: Mapping[str, Callable | Dump]
    target: float
    options: Mapping = {}
    rows: int = 2_000_000
    before: Dump | None = None  # makes what OUT holds at the start
    call: Callable | None = None  # for an interface other than `dump`


def command(source, out, options):
    arguments = [Path(sys.executable).with_name("etl"), "dump", source, out, "--memory=256MiB", "--quiet"]
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        values = given if isinstance(given, list) else [given]
        arguments += [flag if value is True else f"{flag}={value}" for value in values]
    return arguments


class Flat(TypedDict):
    id: int
    store: int
    country: str
    email: str
    quantity: int
    price: float
    paid: bool
    note: str | None


def pushing(rows, out, **options):
    import etl

    with etl.Writer(out, **options) as writer:
        for row in rows:
            writer.write(row)


def committing(rows, out, **options):
    import etl

    with etl.Writer(out, if_exists="append", **options) as writer:
        while page := list(islice(rows, 20_000)):
            writer.write_many(page)
            writer.commit(state=page[-1]["id"])


def reading(source, out, **options):
    import etl

    peers.total(out, etl.read(source, **options))


def compacting(source, out, **options):
    import etl

    etl.compact(out, key="id", **options)


PARQUET, MILLION = "out.parquet", 1_000_000
DUCKDB = {"DuckDB": duckdb()}
BOTH = DUCKDB | {"Polars": polars()}
ALL = BOTH | {"pyarrow": peers.pyarrow}
PYLIST = {"from_pylist": peers.from_pylist}
ORJSON = {"orjson loop": peers.orjson_loop}
TIDY = {"transform": f"{WORK}:tidy"}
AMOUNTS = ("amount0", "amount1", "amount2")
TABLE = {"table": "orders"}
CURSOR = TABLE | {"cursor": "id", "if_exists": "append"}
MERGE = {"if_exists": "merge", "key": "id"}
IN_TEN_FILES = Dump("orders.parquet", {"max_file_rows": 500_000})
FIELDS = "id::BIGINT AS id, country, status, email, price::DOUBLE AS price"
LINES = "read_csv('{source}', header = false, delim = '\t', columns = {'line': 'VARCHAR'})"
PATTERN = r" *(?P<id>\d+)(?P<country>\w+) (?P<status>\w+) +(?P<email>\S+) +(?P<price>\S+)"


def by(key):
    query = "FROM '{source}'"
    return {"DuckDB": duckdb(query, f"PARTITION_BY {key}")} | (
        {} if key == "store" else {"Polars": polars(key)}
    )


ORDINARY = [
    Case("flat", "Generator to Parquet", "flat", PARQUET, PYLIST, 0.9),
    Case("typed", "The same with times, Decimals and nesting", "typed", PARQUET, PYLIST, 1, rows=MILLION),
    Case("writer", "`Writer.write` to Parquet", "flat", PARQUET, PYLIST, 1, call=pushing),
    Case("flat-jsonl", "Generator to JSONL", "flat", "out.jsonl", ORJSON, 0.9, rows=3 * MILLION),
    Case("typed-jsonl", "The same, typed", "typed", "out.jsonl", ORJSON, 1, rows=MILLION),
    Case("flat-csv", "Generator to CSV", "flat", "out.csv", {"csv.writer": peers.csv_writer}, 0.7),
    Case(
        "flat-template",
        "Generator through a template",
        "flat",
        "out.txt",
        {"f-string": peers.f_string},
        0.9,
        {"template": work.TEMPLATE},
    ),
    Case(
        "function",
        "CSV, a row function, Parquet",
        "orders.csv",
        PARQUET,
        {"pyarrow": peers.batches_and_function},
        0.8,
        TIDY,
        MILLION,
    ),
    Case(
        "read",
        "`etl.read` of Parquet",
        "orders.parquet",
        "out.csv",
        {"to_pylist": peers.to_pylist},
        0.6,
        rows=MILLION,
        call=reading,
    ),
    Case("doubles", "CSV of full doubles to Parquet", "doubles.csv", PARQUET, DUCKDB, 0.6),
    Case(
        "repartition",
        "Repartitioning Parquet",
        "orders.parquet",
        "out",
        {"DuckDB": by("country")["DuckDB"]},
        0.6,
        {"partition_by": "country"},
        3 * MILLION,
    ),
    Case("wide", "CSV of 300 columns to Parquet", "wide.csv", PARQUET, BOTH, 0.8, rows=4 * MILLION),
    Case(
        "decimals",
        "CSV of long decimals to Parquet",
        "decimals.csv",
        PARQUET,
        {
            "DuckDB": duckdb(
                f"FROM read_csv('{{source}}', types = {dict.fromkeys(AMOUNTS, 'DECIMAL(38,6)')})"
            ),
            "Polars": polars(decimals=AMOUNTS),
        },
        0.8,
    ),
    Case(
        "european",
        "European CSV to Parquet",
        "european.csv",
        PARQUET,
        {
            "DuckDB": duckdb("FROM read_csv('{source}', decimal_separator = ',', dateformat = '%d.%m.%Y')"),
            "Polars": polars(separator=";", decimal_comma=True),
        },
        0.8,
        rows=3 * MILLION,
    ),
    Case("doubles-csv", "Parquet of full doubles to CSV", "doubles.parquet", "out.csv", DUCKDB, 0.8),
    Case("csv-jsonl", "CSV to JSONL", "orders.csv", "out.jsonl", {"Polars": polars()}, 1),
    Case("nested-out", "Nested Parquet to JSONL", "nested.parquet", "out.jsonl", {"Polars": polars()}, 1),
    Case("nested-in", "Nested JSONL to Parquet", "nested.jsonl", PARQUET, DUCKDB, 1),
    Case("array", "One JSON array to Parquet", "orders.json", PARQUET, DUCKDB, 1),
    Case(
        "jsonl-parts",
        "JSONL to partitioned JSONL",
        "orders.jsonl",
        "out",
        {"DuckDB": duckdb(options="FORMAT json, PARTITION_BY country, FILE_EXTENSION 'jsonl'")},
        0.8,
        {"format": "jsonl", "partition_by": "country"},
    ),
    Case(
        "small-files",
        "4,000 gzip files to Parquet",
        "orders.files",
        PARQUET,
        {"DuckDB": duckdb("FROM read_csv('{source}/*.csv.gz', types = {'zip': 'VARCHAR'})")},
        0.8,
    ),
    Case(
        "csv-template",
        "CSV through a template",
        "orders.csv",
        "out.txt",
        {
            "DuckDB": duckdb(
                "SELECT format('{:09}|{:<3}|{}|{}|{:.2f}', id, country, email, quantity, price)"
                " FROM '{source}'",
                "HEADER false",
            )
        },
        1,
        {"template": work.TEMPLATE},
    ),
    Case("sqlite", "SQLite to Parquet", "orders.sqlite", PARQUET, {"ADBC": peers.adbc}, 1, TABLE),
]

# The same kinds of dump, with the values and layouts that are slowest to prove exact.
AWKWARD = [
    Case("uneven", "Nulls, and integers among floats, to Parquet", "uneven", PARQUET, PYLIST, 1.25),
    Case("uneven-jsonl", "The same to JSONL", "uneven", "out.jsonl", ORJSON, 1.25),
    Case(
        "read-zoned",
        "`etl.read` of zoned times and decimals",
        "zoned.parquet",
        "out.csv",
        {"to_pylist": peers.to_pylist},
        1.25,
        rows=MILLION,
        call=reading,
    ),
    Case("doubles-json", "JSONL of full doubles to Parquet", "doubles.jsonl", PARQUET, BOTH, 1.25),
    Case(
        "nested-parts",
        "Nested JSONL to partitioned JSONL",
        "nested.jsonl",
        "out",
        {"DuckDB": duckdb(options="FORMAT json, PARTITION_BY status, FILE_EXTENSION 'jsonl'")},
        1.25,
        {"format": "jsonl", "partition_by": "status"},
    ),
    Case(
        "time-template",
        "CSV through a template with times",
        "orders.csv",
        "out.txt",
        {
            "DuckDB": duckdb(
                "SELECT format('{:>9} {} {:,}', id, strftime(created_at, '%d.%m.%Y %H:%M'), store)"
                " FROM '{source}'",
                "HEADER false, QUOTE ''",
            )
        },
        1.25,
        {"template": "{id:>9} {created_at:%d.%m.%Y %H:%M} {store:,}"},
    ),
]

LARGE = [
    case._replace(rows=5 * MILLION)
    for case in [
        Case("csv", "CSV to one Parquet file", "orders.csv", PARQUET, ALL, 0.75),
        Case("day", "CSV to 1,096 partitions", "orders.csv", "out", by("day"), 0.75, {"partition_by": "day"}),
        Case(
            "store",
            "CSV to 20,000 partitions",
            "orders.csv",
            "out",
            by("store"),
            0.6,
            {"partition_by": "store"},
        ),
        Case("jsonl", "JSONL to one Parquet file", "orders.jsonl", PARQUET, BOTH, 1),
        Case("to-csv", "Parquet to CSV", "orders.parquet", "out.csv", ALL, 1),
        Case("to-jsonl", "Parquet to JSONL", "orders.parquet", "out.jsonl", BOTH, 1),
        Case(
            "stateless",
            "JSONL, a stateless function, JSONL",
            "orders.jsonl",
            "out",
            {"loop": peers.lines_and_function},
            0.8,
            TIDY | {"format": "jsonl", "stateless": True},
        ),
        Case(
            "stateful",
            "JSONL, a function, JSONL",
            "orders.jsonl",
            "out",
            {"loop": peers.lines_and_function},
            1.25,
            TIDY | {"format": "jsonl"},
        ),
        Case(
            "logs",
            "Gzipped logs, errors only, to CSV",
            "logs.jsonl.gz",
            "out.csv",
            {
                "DuckDB": duckdb(
                    "SELECT ts, ctx.user.id AS user, message FROM '{source}' WHERE level = 'error'"
                )
            },
            1,
            {"where": "level == 'error'", "select": "ts,user=ctx.user.id,message"},
        ),
        Case("postgres", "PostgreSQL to Parquet", "orders.csv", PARQUET, {"ADBC": peers.adbc}, 1, TABLE),
    ]
]

GROWTH = [
    Case(
        "start",
        "100 rows",
        "orders.csv",
        PARQUET,
        {"importing pyarrow": peers.importing_pyarrow},
        1.5,
        rows=100,
    ),
    Case(
        "scaling",
        "Ten times the rows, by day",
        "orders.csv",
        "out",
        {"a tenth": Dump("orders.csv", {"partition_by": "day"}, 0.1)},
        12,
        {"partition_by": "day"},
        20 * MILLION,
    ),
    Case(
        "sparse",
        "Sparse JSON with 2,000 keys",
        "sparse2000.jsonl",
        PARQUET,
        {"200 keys": Dump("sparse200.jsonl")},
        12,
        rows=100_000,
    ),
    Case(
        "first-cursor",
        "A first export with a cursor",
        "orders.sqlite",
        "out",
        {"a plain dump": Dump("orders.sqlite", TABLE)},
        1.3,
        CURSOR,
    ),
    Case(
        "idle-cursor",
        "A cursor run with nothing new",
        "orders.sqlite",
        "out",
        {"a plain dump": Dump("orders.sqlite", TABLE | {"if_exists": "replace"})},
        0.35,
        CURSOR,
        before=Dump("orders.sqlite", CURSOR),
    ),
    Case(
        "compact",
        "`compact --key`",
        "orders.parquet",
        "out",
        {"a plain copy": Dump("orders.parquet", {"if_exists": "replace"})},
        3,
        rows=5 * MILLION,
        before=IN_TEN_FILES,
        call=compacting,
    ),
]

FEATURES = [
    Case(
        "formatter",
        "Objects through a formatter",
        "objects",
        PARQUET,
        {"from_pylist": peers.formatted},
        1.25,
        {"transform": f"{WORK}:format_order"},
        MILLION,
    ),
    Case(
        "schema",
        "Generator with a declared schema",
        "flat",
        PARQUET,
        PYLIST,
        1.25,
        {"schema": f"{__file__}:Flat"},
    ),
    Case(
        "commits",
        "A writer that commits 100 times",
        "flat",
        "out",
        {"a file a page": peers.file_for_each_page},
        1.25,
        call=committing,
    ),
    Case(
        "merge",
        "Merging 50,000 changes",
        "changes.parquet",
        "out",
        {"DuckDB": peers.anti_join},
        1,
        MERGE,
        5 * MILLION,
        IN_TEN_FILES,
    ),
    Case(
        "merge-few",
        "The same, in one file of ten",
        "recent_changes.parquet",
        "out",
        {"DuckDB": peers.anti_join},
        0.33,
        MERGE,
        5 * MILLION,
        IN_TEN_FILES,
    ),
    Case(
        "explode",
        "Explode and flatten",
        "nested.parquet",
        PARQUET,
        {
            "DuckDB": duckdb(
                'SELECT id, status, price, who.mail AS "who.mail", who.country AS "who.country",'
                ' item.sku AS "items.sku", item.count AS "items.count" FROM (SELECT *,'
                " unnest(CASE WHEN len(items) = 0 THEN [NULL] ELSE items END) AS item FROM '{source}')"
            )
        },
        1.25,
        {"explode": "items", "flatten": True},
    ),
    Case(
        "add",
        "Add and exclude",
        "orders.parquet",
        PARQUET,
        {
            "DuckDB": duckdb(
                "SELECT * EXCLUDE (note), (price::DECIMAL(12,2) * quantity::INT)::DOUBLE AS total,"
                " lower(email) AS mail FROM '{source}'"
            )
        },
        1.25,
        {"add": ["total=price*quantity", "mail=lower(email)"], "exclude": "note"},
    ),
    Case(
        "escape",
        "CSV with backslash escapes",
        "orders.escaped.csv",
        PARQUET,
        {"DuckDB": duckdb("FROM read_csv('{source}', escape = '\\', types = {'zip': 'VARCHAR'})")},
        1.25,
        {"escape": "\\"},
        MILLION,
    ),
    Case(
        "comment",
        "CSV with comment lines",
        "orders.commented.csv",
        PARQUET,
        {"DuckDB": duckdb("FROM read_csv('{source}', comment = '#', types = {'zip': 'VARCHAR'})")},
        1.25,
        {"comment": "#"},
        MILLION,
    ),
    Case(
        "pad",
        "CSV with short rows",
        "orders.short.csv",
        PARQUET,
        {
            "DuckDB": duckdb(
                "FROM read_csv('{source}', null_padding = true, parallel = false, types = {'zip': 'VARCHAR'})"
            )
        },
        1.25,
        {"pad_rows": True},
        MILLION,
    ),
    Case(
        "form",
        "CSV in a recipient's form",
        "orders.parquet",
        "out.csv",
        {"DuckDB": duckdb(options="DATEFORMAT '%Y/%m/%d', NULL 'none'")},
        1.25,
        {"out_date_format": "%Y/%m/%d", "out_null": "none"},
    ),
    Case(
        "records",
        "JSON in an envelope",
        "orders.envelope.json",
        PARQUET,
        {
            "DuckDB": duckdb(
                "SELECT unnest(data.items, max_depth := 2)"
                " FROM read_json('{source}', maximum_object_size = 1_000_000_000)"
            )
        },
        1.25,
        {"records": "data.items"},
        500_000,
    ),
    Case("zip", "Zipped CSV", "orders.zip", PARQUET, {"pyarrow": peers.pyarrow}, 1.25, rows=MILLION),
    Case("xz", "CSV in xz", "orders.csv.xz", PARQUET, {"pyarrow": peers.pyarrow}, 1.25, rows=MILLION),
    Case("xlsx", "A workbook", "orders.xlsx", PARQUET, {"openpyxl": peers.openpyxl}, 1.25, rows=50_000),
    Case(
        "widths",
        "Fixed-width lines",
        "orders.txt",
        PARQUET,
        {
            "DuckDB": duckdb(
                f"SELECT {FIELDS} FROM (SELECT line[1:10] AS id, trim(line[11:13]) AS country,"
                " trim(line[14:23]) AS status, trim(line[24:53]) AS email, line[54:61] AS price"
                f" FROM {LINES})"
            )
        },
        1.25,
        {"widths": "id:10,country:3,status:10,email:30,price:8"},
    ),
    Case(
        "pattern",
        "Lines by a pattern",
        "orders.txt",
        PARQUET,
        {
            "DuckDB": duckdb(
                f"SELECT {FIELDS} FROM (SELECT unnest(regexp_extract(line, '{PATTERN}',"
                f" ['id', 'country', 'status', 'email', 'price'])) FROM {LINES})"
            )
        },
        1.25,
        {"pattern": PATTERN},
    ),
    Case(
        "delta",
        "Into Delta Lake, by day",
        "orders.parquet",
        "out",
        {"deltalake": peers.deltalake},
        0.5,
        {"format": "delta", "partition_by": "day"},
        5 * MILLION,
    ),
    Case(
        "iceberg",
        "Into Iceberg, by day",
        "orders.parquet",
        "out",
        {"PyIceberg": peers.pyiceberg},
        0.5,
        {"format": "iceberg", "partition_by": "day"},
        5 * MILLION,
    ),
    Case(
        "delta-merge",
        "Merging into Delta Lake",
        "changes.parquet",
        "out",
        {"deltalake": peers.deltalake_merge},
        1,
        MERGE,
        5 * MILLION,
        Dump("orders.parquet", {"format": "delta", "max_file_rows": 500_000}),
    ),
]

GROUPS = {"ordinary": ORDINARY, "awkward": AWKWARD, "large": LARGE, "growth": GROWTH, "features": FEATURES}
CASES = {case.name: case for group in GROUPS.values() for case in group}


def main(name, tool, source, out):
    case = CASES[name]
    if hasattr(work, case.source):
        source = getattr(work, case.source)(int(source))
    if tool != "library":
        case.peers[tool](source, out)
        return
    import etl

    (case.call or etl.dump)(source, out, memory="256MiB", quiet=True, **case.options)


if __name__ == "__main__":
    main(*sys.argv[1:])
