"""Each shortcut gives what the plain way gives."""

import json
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.formats.json_columns import ColumnReader
from etl.formats.text_input import count_lines
from tests.tools import read_jsonl, write

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "level": pa.string(),
        "ms": pa.float64(),
        "ok": pa.bool_(),
        "ctx": pa.struct({"user": pa.string(), "n": pa.int64()}),
    }
)
MUTATIONS = [bytes([byte]) for byte in b'"\\{}[],:.-+eE019 \t\r\nnu\x00\x7f\xff\xc3'] + [b""]


def log_lines(dice, count, separators):
    texts = ["error", "info", "", "null", "é", "a\\b\n", "😀", None]
    texts = dice.sample(texts, dice.randrange(1, len(texts)))
    rows = (
        {
            "id": dice.choice([at, 10 * at, -at, 2**63 - 1, None]),
            "level": dice.choice(texts),
            "ms": dice.choice([1.5, 7, 10.25, 1e-7, 0.1 + 0.2, -0.0, None][: dice.choice([3, 7])]),
            "ok": dice.choice([True, False, None]),
            "ctx": {"user": dice.choice(texts), "n": at},
        }
        for at in range(count)
    )
    return [json.dumps(row, separators=separators, ensure_ascii=False).encode() + b"\n" for row in rows]


def by_stdlib(data):
    """The rows, or None if a line is not an object in valid Unicode."""
    try:
        rows = [json.loads(line.decode(), parse_float=Decimal) for line in data.splitlines() if line.strip()]
        json.dumps(rows, ensure_ascii=False, default=str).encode()
    except ValueError:
        return None
    return rows if all(isinstance(row, dict) for row in rows) else None


def bare(value):
    """Without null fields, and with each float as the number that it spells."""
    if isinstance(value, dict):
        return {name: bare(each) for name, each in value.items() if each is not None}
    return Decimal(repr(value)) if isinstance(value, float) else value


def quickly(data, schema, wanted):
    read = ColumnReader(schema, None, wanted).read(data, len(data.splitlines()))
    return read and pa.table(read[0])


def mutated_blocks(count):
    dice = random.Random(0)
    for _ in range(count):
        data = b"".join(log_lines(dice, 4, dice.choice([(",", ":"), (", ", ": ")])))
        at = dice.randrange(len(data) - 1)
        yield data[:at] + dice.choice(MUTATIONS) + data[at + dice.randrange(2) :]


@pytest.mark.parametrize("wanted", [None, {"level": None, "ms": None}], ids=["all", "some"])
def test_a_quick_parse_takes_only_what_json_takes(wanted):
    schema, taken = pa.schema([each for each in SCHEMA if not wanted or each.name in wanted]), 0
    for data in mutated_blocks(2500):
        table = quickly(data, schema, wanted)
        if table is not None:
            taken += 1
            rows = by_stdlib(data)
            assert rows is not None, data
            rows = [{name: row[name] for name in row if not wanted or name in wanted} for row in rows]
            assert list(map(bare, table.to_pylist())) == list(map(bare, rows)), data
    assert taken > 100


@pytest.mark.parametrize(
    "data",
    [
        b'{"id":1}{"id":2}\n\n',
        b'{"id":\n1} {"id":2}\n',
        b'{"id":1}\nnull\n',
        b'null\n{"id":1}\n',
        b'{"ms":Inf}\n{"ms":-NaN}\n',
        b'{"level":"\\ud800"}\n{"id":1}\n',
        b'{"level":"\\udc00"}\n{"id":1}\n',
        b'{"level":"\xff"}\n{"id":1}\n',
        b'{"ms":1e999}\n{"id":1}\n',
        b'{"ms":1e-999}\n{"id":1}\n',
        b'{"ms":1E-999}\n{"id":1}\n',
        b'{"ms":9007199254740993}\n{"id":1}\n',
    ],
)
def test_no_quick_parse_is_trusted_with(data):
    assert quickly(data, SCHEMA, None) is None


@pytest.mark.parametrize("where", [None, "level == 'error'"])
@pytest.mark.parametrize(
    "odd",
    [
        b'"info"',
        b"null",
        b'"\\u0065rror"',
        b'"a\\":b"',
        b'"cut',
        b'"\xff"',
        b'"error", "late": 1',
        b'"error"},{"id": 1',
    ],
)
def test_one_odd_line_in_a_long_uniform_file(odd, where):
    lines = [b'{"id": %d, "level": "%b"}\n' % (at, b"info" if at % 9 else b"error") for at in range(6000)]
    lines[4000] = b'{"id": 4000, "level": %b}\n' % odd
    write("in.jsonl", b"".join(lines))
    result = etl.dump("in.jsonl", "out.parquet", where=where, max_rejects=1, chunk_size="32KiB")
    rows = [row for line in lines for row in by_stdlib(line) or ()]
    expected = [bare(row) for row in rows if not where or row["level"] == "error"]
    assert list(map(bare, pq.read_table("out.parquet").to_pylist())) == expected
    assert (result.rows_read, result.rows_rejected) == (6000, 6000 - len(rows))
    assert [bad["line"] for name in result.rejects for bad in read_jsonl(name)] == [
        4001
    ] * result.rows_rejected


@pytest.mark.parametrize(
    "broken",
    [
        [b'{"a": [{}', b'{}]}, {"b": 1}'],
        [b'{"a": [1', b"2]}", b'{"b": 1},5'],
        [b'{"a": "x', b'y"}', b'{"b": 1} ,\t{"c": 1}'],
        [b'{"a": 1', b'"b": 2}'],
        [b'{"a": 1},'],
        [b"[]"],
    ],
)
@pytest.mark.parametrize("end", [b"", b"\n"])
def test_broken_lines_do_not_mend_each_other(broken, end):
    good = [b'{"id": %d}' % at for at in range(3000)]
    write("in.jsonl", b"\n".join([*good[:2000], *broken, *good[2000:]]) + end)
    result = etl.dump("in.jsonl", "out.jsonl", max_rejects=9)
    assert read_jsonl("out.jsonl") == [{"id": at} for at in range(3000)]
    assert [bad["line"] - 2001 for bad in read_jsonl(result.rejects[0])] == list(range(len(broken)))


@pytest.mark.parametrize(
    "value",
    [
        "nul",
        " nil",
        "\t  none",
        "[null,nulll]",
        "[null ,n]",
        "0" + "1" * 20,
        '{"\\q":1}',
        '{"\\u12":1}',
        '{"\\ud800\\"" :1}',
    ],
)
def test_damage_that_arrow_would_skip_makes_a_bad_row(value):
    lines = ['{"id":1,"other":null}'] * 3000
    lines[2500] = f'{{"id":2,"other":{value}}}'
    write("in.jsonl", "\n".join(lines))
    result = etl.dump("in.jsonl", "out.parquet", select="id", max_rejects=1)
    assert [each["line"] for each in read_jsonl(result.rejects[0])] == [2501]
    assert pq.read_table("out.parquet")["id"].to_pylist() == [1] * 2999


def test_arrow_misses_no_other_damage_in_what_it_skips():
    dice, taken = random.Random(0), 0
    sound = {"x": [1, -2.5e-30, {"é\t": "a\n", "z": [True, False, None, []]}, {}], "id": 1, "n": 10**18}
    for _ in range(20_000):
        data = bytearray(json.dumps(sound, separators=dice.choice([None, (",", ":")])).encode())
        for _ in range(dice.randrange(1, 3)):
            at = dice.randrange(len(data))
            data[at : at + dice.randrange(3)] = dice.choice(MUTATIONS)
        if quickly(bytes(data), pa.schema({"id": pa.int64()}), {"id": None}):
            taken += 1
            assert json.loads(data.decode())
    assert taken > 500


def test_skipped_values_must_be_json_too():
    dice = random.Random(0)
    sound = b'{"a": [1, {"b": ["x\\"]", null], "c": {}}, [], -0.5], "d": {"e": true, "f": [[2, 3]]}}'
    for _ in range(600):
        data = sound
        for _ in range(dice.randrange(3)):
            at = dice.randrange(len(data))
            data = (
                data[:at]
                + dice.choice([*b'" { } [ ] , : 1 "k":'.split(), b""])
                + data[at + dice.randrange(3) :]
            )
        table = quickly(data, pa.schema({"z": pa.int64()}), {"z": None})
        assert (table is not None) == (by_stdlib(data) is not None), data


def numerals(count):
    dice = random.Random(0)
    for _ in range(count):
        whole, fraction = (str(dice.randrange(10 ** dice.randrange(1, 20))) for _ in range(2))
        power = dice.choice(["", "", "e5", "E-7", "e-320", "E-400", "e+300", "e-0400", "e22"])
        yield dice.choice(["", "-"]) + dice.choice([whole, f"{whole}.{fraction}", f"0.{fraction}"]) + power


@pytest.mark.parametrize("chunk_size", [16, "1MiB"])
def test_no_json_number_is_rounded(chunk_size):
    numbers = list(numerals(1500))
    write("in.jsonl", "".join(f'{{"padding": "{"x" * 20}", "a":{number}}}\n' for number in numbers))
    found = [Decimal(str(row["a"])) for row in etl.read("in.jsonl", chunk_size=chunk_size)]
    assert found == list(map(Decimal, numbers))


@pytest.mark.parametrize("marks", [b"\r\nab", b"\nab", b"\rab"])
def test_line_ends_of_any_kind_are_counted(marks):
    for size in range(300):
        data = bytes(random.Random(size).choices(marks, k=size)) + marks[:1]
        assert count_lines(data) == len(data.splitlines())


@pytest.mark.parametrize("odd", ["007", "-0", "0x1F", "+1", "00.5", "0", "-5", "0.5"])
@pytest.mark.parametrize("rows", [10, 9000])
def test_one_odd_number_in_a_column_of_any_length(odd, rows):
    texts = ["12", None] * (rows // 2) + [odd, None]
    write("in.csv", "id,n\n" + "".join(f"{at},{text or ''}\n" for at, text in enumerate(texts)))
    etl.dump("in.csv", "out.parquet")
    kind = {"0": int, "-5": int, "0.5": float, "-0": float}.get(odd, str)
    found = pq.read_table("out.parquet")["n"].to_pylist()
    assert list(map(repr, found)) == [repr(text and kind(text)) for text in texts]
