"""Inputs of awkward shapes. At scale 1, each would pass the least budget if it were held whole."""

import random

import pyarrow as pa
import pyarrow.parquet as pq

from tests.tools import ETL

CODE = """
import gc, time

def rows(count: int):
    return ({"id": id, "text": f"{id} " * 150, "k": id % 997} for id in range(count))

def many(row):
    return ({"id": id, "text": "x" * 200} for id in range(row["n"]))

def large(row):
    return ({"id": id, "text": f"{id:09}" * 50_000} for id in range(row["n"]))

def pages(count: int):
    for id in range(count):
        page = [b"x" * (1 << 20)]
        page.append(page)
        gc.collect(1)  # it lives long enough to count as old
        time.sleep(0.01)
        yield {"id": id}

def sparse_late(count: int):
    return ({"id": id, "n" if id < count - 1000 else f"k{id % 300}": 1} for id in range(count))

def same(row):
    return row
"""


def _lines(path, header, count, line):
    with open(path, "w") as file:
        file.write(header)
        file.writelines(map(line, range(count)))


def skewed(folder, scale):
    chance = random.Random(1)

    def line(id):
        return f"{id},{0 if id % 10 else chance.randrange(500)},x{chance.randbytes(100).hex()}\n"

    _lines(folder / "in.csv", "id,k,text\n", 700_000 * scale, line)
    return ["in.csv", "out", "--partition-by=k"]


def wide(folder, scale):
    header, cells = ",".join(f"c{at}" for at in range(1000)), ",".join(map(str, range(999)))
    _lines(folder / "in.csv", header + "\n", 12_000 * scale, lambda id: f"{id % 7},{cells}\n")
    return ["in.csv", "out", "--partition-by=c0"]


def growing(folder, scale):
    def line(id):
        return f'{{"id":{id},"text":"{f"{id:019} " * (1 if id < 200_000 else 1000)}"}}\n'

    _lines(folder / "in.jsonl", "", 200_000 + 8000 * scale, line)
    return ["in.jsonl", "out.parquet"]


def huge_groups(folder, scale):
    rows = 20_000 * scale
    table = pa.table({"id": range(rows), "text": pa.DictionaryArray.from_arrays([0] * rows, ["x" * 10_000])})
    pq.write_table(table, folder / "in.parquet", row_group_size=rows, compression="zstd", store_schema=False)
    return ["in.parquet", "out.jsonl.zst"]


def late_lists(folder, scale):
    short, long = pa.array([[1]] * 100_000), pa.array([[7] * 20_000] * 100)
    table = pa.table({"items": pa.chunked_array([short] * 8 + [long] * 12 * scale)})
    pq.write_table(table, folder / "in.parquet", row_group_size=len(table))
    return ["in.parquet", "out.parquet"]


def shared_prefixes(folder, scale):
    texts = pa.array(["x" * 50_000 + str(id) for id in range(100)])
    table = pa.table({"text": pa.chunked_array([texts] * 40 * scale)})
    pq.write_table(table, folder / "in.parquet", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    return ["in.parquet", "out.parquet"]


def huge_pages(folder, scale):
    import duckdb

    rows = 1_000_000 * scale
    query = f"SELECT i AS id, repeat('x', 60) || i AS text, [i % 5] AS items FROM range({rows}) t(i)"
    duckdb.sql(f"COPY ({query}) TO '{folder}/in.parquet' (ROW_GROUP_SIZE {rows})")
    return ["in.parquet", "out.parquet"]


def long_keys(folder, scale):
    flags = pa.array([True, False] * 25_000 * scale)
    pq.write_table(pa.table({f"{'long_' * 6}{at}": flags for at in range(100)}), folder / "in.parquet")
    return ["in.parquet", "out.jsonl.zst"]


def tiny_values(folder, scale):
    _lines(folder / "in.jsonl", "", 40 * scale, lambda id: '{"a":[' + "{}," * 100_000 + "{}]}\n")
    return ["in.jsonl", "out.jsonl", "--transform=code.py:same", "--stateless"]


def expanding(folder, scale):
    _lines(folder / "in.csv", "n\n", 1, lambda id: f"{600_000 * scale}\n")
    return ["in.csv", "out.parquet", "--transform=code.py:many", "--stateless"]


def expanding_large(folder, scale):
    _lines(folder / "in.csv", "n,padding\n", 3, lambda id: f"{250 * scale},{'x' * 1_200_000}\n")
    return ["in.csv", "out.parquet", "--transform=code.py:large", "--stateless"]


def generated(folder, scale):
    return ["code.py:rows", "out", f"--param=count={150_000 * scale}", "--partition-by=k"]


def late_columns(folder, scale):
    return ["code.py:sparse_late", "out.parquet", f"--param=count={150_000 * scale}"]


def padded(folder, scale):
    _lines(folder / "in.csv", "id\n", 100_000 * scale, lambda id: f"{id}\n")
    return ["in.csv", "out.txt.zst", "--template={id:>3000}"]


def long_literal(folder, scale):
    _lines(folder / "in.csv", "id\n", 100_000 * scale, lambda id: f"{id}\n")
    return ["in.csv", "out.csv.zst", f"--add=note='{'x' * 3000}'"]


def spent_pages(folder, scale):
    return ["code.py:pages", "out.jsonl", f"--param=count={250 * scale}"]


def slow_consumer(folder, scale):
    _lines(folder / "in.csv", "id,text\n", 200_000 * scale, lambda id: f"{id},{'x' * 1000}\n")
    return ["in.csv", "-"]


SHAPES = {
    each.__name__: each
    for each in (
        skewed,
        wide,
        growing,
        huge_groups,
        late_lists,
        shared_prefixes,
        huge_pages,
        long_keys,
        tiny_values,
        late_columns,
        padded,
        long_literal,
        expanding,
        expanding_large,
        generated,
        spent_pages,
        slow_consumer,
    )
}


def prepare(name, folder, scale=1):
    """Write the input, and give the command to run in `folder`."""
    (folder / "code.py").write_text(CODE)
    command = [*ETL, "dump", *SHAPES[name](folder, scale), "--if-exists=replace", "--quiet"]
    if name == "slow_consumer":
        return ["bash", "-o", "pipefail", "-c", '"$@" | (sleep 3; cat)', "-", *command]
    return command
