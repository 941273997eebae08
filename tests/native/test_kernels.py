"""The C kernels against the standard library, and against what is done without them."""

import gc
import json
import random
from datetime import date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl import native
from etl.native import json_lines, lines, numbers
from etl.types import render
from etl.types.sniff import sniff
from tests.tools import write

LETTERS = [
    "a",
    "Z",
    " ",
    ",",
    '"',
    "\\",
    "/",
    "\n",
    "\r",
    "\t",
    "\b",
    "\0",
    "\x7f",
    "é",
    "\u07ff",
    "\u0800",
    "😀",
]
LONG_KEY = "a key that is longer than one step"
USER = pa.struct({"id": pa.int64(), "é": pa.string(), "none": pa.struct([])})
SCHEMA = pa.schema({"a": pa.string(), "ab": pa.float64(), LONG_KEY: pa.bool_(), "user": USER, "": pa.null()})


def test_the_kernels_are_compiled():
    assert native.library, "run: pip install --editable ."


def spelled(column):
    assert lines.can_spell(column)
    return lines.join([lines.Field("", column)], "", nulls_named=False).to_pylist()


def test_every_date_from_year_1_to_9999():
    first, last = (day.toordinal() - date(1970, 1, 1).toordinal() for day in (date.min, date.max))
    days = pa.array(range(first - 1, last + 2), pa.int32()).view(pa.date32())
    assert lines.join([lines.Field("", days[1:-1])], "", nulls_named=False) == days[1:-1].cast(pa.string())
    assert not lines.can_spell(days[:2]) and not lines.can_spell(days[-2:])


def test_integers_of_every_length():
    values = [sign * (10**power + step) for sign in (1, -1) for power in range(19) for step in (-1, 0, 1)]
    values += [2**63 - 1, -(2**63), *range(0, 10**8, 9973), *range(20_000)]
    assert spelled(pa.array(values)) == list(map(str, values))


def test_short_doubles_are_written_as_python_writes_them():
    dice = random.Random(0)
    values = [
        dice.randrange(10 ** dice.randint(1, 15)) / 10_000 * dice.choice([1, -1]) for _ in range(50_000)
    ]
    assert spelled(pa.array(values)) == list(map(repr, values))
    for odd in (0.1 + 0.2, 0.00001, 1e11, 5e-324, float("nan"), float("-inf")):
        assert not lines.can_spell(pa.array([1.5, odd]))


def test_times_before_and_after_1970():
    dice = random.Random(0)
    spans = (
        timedelta(0, dice.randrange(315_537_897_600), dice.choice([0, 1, 500_000])) for _ in range(20_000)
    )
    values = [datetime.min, datetime.max, *(datetime.min + span for span in spans)]
    assert spelled(pa.array(values)) == [each.isoformat() for each in values]


def text(dice):
    return "".join(
        dice.choices(dice.choice([LETTERS, "ab"]), k=dice.choice([0, 1, 3, 15, 16, 17, 32, 33, 70]))
    )


def any_column(dice, rows):
    def integers(*powers):
        limit = 2 ** dice.choice(powers)
        return [dice.randrange(-limit, limit) // (step := dice.choice([1, 1000])) * step for _ in range(rows)]

    words = [text(dice)[: dice.choice([9, 99])] for _ in range(4)]
    values, type = dice.choice(
        [
            ([each % 2**31 for each in integers(3, 31)], pa.int32()),
            (integers(3, 30, 62), pa.int64()),
            (integers(3, 19, 23), pa.date32()),
            (integers(10, 35, 39), pa.timestamp("s", dice.choice([None, "UTC"]))),
            (integers(10, 45), pa.timestamp("ms")),
            (integers(20, 55), pa.timestamp("us", "Asia/Tokyo")),
            (integers(30, 62), pa.timestamp("ns")),
            ([each / 100 for each in integers(5, 40, 60)], pa.float64()),
            (dice.choices([-0.0, 0.0, dice.choice([1e-9, 0.125, float("nan")])], k=rows), pa.float64()),
            (dice.choices([True, False], k=rows), pa.bool_()),
            ([text(dice) for _ in range(rows)], pa.string()),
            (dice.choices(words, k=rows), pa.dictionary(pa.int32(), pa.string())),
        ]
    )
    gaps = dice.choice([0, 0, 0.2, 1])
    return pa.array([None if dice.random() < gaps else each for each in values], type)


def test_lines_are_the_same_without_the_kernels(monkeypatch):
    dice = random.Random(0)
    for _ in range(400):
        rows, skipped = dice.randrange(12, 40), dice.randrange(12)
        columns = [any_column(dice, rows)[skipped:] for _ in range(dice.randint(1, 4))]
        names = [text(dice) for _ in columns]
        quick = render.json_objects(names, columns, rows - skipped, "\n")
        with monkeypatch.context() as patch:
            patch.setattr(native, "library", None)
            assert quick.to_pylist() == render.json_objects(names, columns, rows - skipped, "\n").to_pylist()


@pytest.mark.parametrize(
    "options", [{}, {"out_delimiter": "-"}, {"format": "tsv", "newline": "crlf"}, {"format": "json"}], ids=str
)
def test_files_are_the_same_without_the_kernels(options, monkeypatch):
    dice = random.Random(0)
    pq.write_table(pa.table({f"c{at}": any_column(dice, 300) for at in range(60)}), "in.parquet")
    out = "out." + options.get("format", "csv")
    etl.dump("in.parquet", out, **options)
    quick = Path(out).read_bytes()
    monkeypatch.setattr(native, "library", None)
    etl.dump("in.parquet", out, if_exists="replace", **options)
    assert Path(out).read_bytes() == quick


def test_numbers_are_typed_the_same_without_the_kernels(monkeypatch):
    dice, taken = random.Random(0), 0

    def numeral(most):
        digits = str(dice.randrange(10 ** dice.randint(1, most)))
        point = dice.randrange(len(digits)) if pointed else 0
        return dice.choice(["", "-"]) + (f"{digits[:point]}.{digits[point:]}" if point else digits)

    for _ in range(3000):
        pointed, most = dice.random() < 0.5, dice.choice([2, 9, 15, 16, 18, 19, 20])
        odd = dice.choice(
            ["", "-", "-0", "-0.0", "00", "01.5", ".5", "5.", "1.2.3", "1e3", "+1", "1 ", "0.00"]
        )
        texts = pa.array([numeral(most), dice.choice([None, None, odd]), numeral(most)])
        taken += numbers.read(texts) is not None
        shape, values = sniff(texts)
        with monkeypatch.context() as patch:
            patch.setattr(native, "library", None)
            plain_shape, plain_values = sniff(texts)
        assert shape == plain_shape, texts
        assert repr(values and values.to_pylist()) == repr(plain_values and plain_values.to_pylist()), texts
    assert taken > 1000


def some_of(dice, fields):
    return {name: dice.choice([value] * 3 + [None]) for name, value in dice.sample(list(fields.items()), 3)}


def any_value(dice, depth=0):
    if depth < 3 and dice.random() < 0.5:
        items = [any_value(dice, depth + 1) for _ in range(dice.randrange(3))]
        return dice.choice([items, {text(dice): each for each in items}])
    return dice.choice([text(dice), -1.5e-7, 12, True, False, None])


def filled(row, fields):
    """With each field that the schema has, and no other."""
    if row is None or not isinstance(fields, pa.Schema | pa.StructType):
        return row
    return {each.name: filled(row.get(each.name), each.type) for each in fields}


@pytest.mark.parametrize("skips", [False, True])
def test_json_with_any_order_gaps_and_spaces(skips):
    dice, wanted = random.Random(0), dict.fromkeys(SCHEMA.names) if skips else None
    for _ in range(300):
        rows, data = [], b""
        for _ in range(dice.randint(1, 20)):
            user = some_of(dice, {"id": dice.randrange(-(2**63), 2**63), "é": text(dice), "none": {}})
            number = dice.choice([7, -2.5, 1e-7, dice.random()])
            row = some_of(dice, {"a": text(dice), "ab": number, LONG_KEY: True, "user": user, "": None})
            rows.append(filled(row, SCHEMA))
            row = {"abc": any_value(dice), **row, "u": any_value(dice)} if skips else row
            separators = dice.choice([(",", ":"), (", ", ": "), (" ,\t", "  :")])
            line = json.dumps(row, separators=separators, ensure_ascii=dice.random() < 0.5)
            line = line.replace('"\\u00e9"', '"é"').replace("/", "\\/")
            data += (dice.choice(["", " "]) + line + dice.choice(["\n", " \r\n", "\r"])).encode()
        table = json_lines.read(dice.choice([data, data.rstrip()]), len(rows), SCHEMA, wanted)
        table.validate(full=True)
        assert table.to_pylist() == rows


@pytest.mark.parametrize(
    "line",
    [
        b'{"a": "x", "a": "y"}',
        b'{"a": null, "a": "y"}',
        b'{"\\u0061": "x"}',
        b'{"late": null}',
        b'{"user": {"late": 1}}',
        b'{"user": {"id": 9223372036854775808}}',
        b'{"user": {"id": 1.0}}',
        b'{"user": []}',
        b'{"ab": 9007199254740993}',
        b'{"ab": 0.10000000000000000001}',
        b'{"ab": -0}',
        b'{"": 1}',
        b'{"a": "x",}',
        b'{"other": [1,]}',
        b'{"other": %b}' % (b"[" * 100_000),
    ],
    ids=lambda line: line[:40],
)
def test_json_that_is_left_to_a_parser(line):
    assert json_lines.read(line, 1, SCHEMA, dict.fromkeys([*SCHEMA.names, "late"])) is None


def test_json_that_is_cut_anywhere_is_declined():
    row = {"a": '😀"', "ab": -1.5e-7, LONG_KEY: False, "x": [{"y": None}, True], "user": {"id": 1}, "": None}
    line, wanted = json.dumps(row).encode(), dict.fromkeys(SCHEMA.names)
    assert json_lines.read(line, 1, SCHEMA, wanted).to_pylist() == [filled(row, SCHEMA)]
    assert not any(json_lines.read(line[:size], 1, SCHEMA, wanted) for size in range(1, len(line)))


def test_many_keys_in_no_order_are_left_to_arrow():
    dice, names = random.Random(0), [f"key{at}" for at in range(500)]
    schema = pa.schema(dict.fromkeys(names, pa.int64()))
    for order, taken in ((names, True), (dice.sample(names, 500), False)):
        line = json.dumps(dict.fromkeys(order, 1)).encode()
        assert (json_lines.read(line, 1, schema, None) is not None) == taken


def test_no_block_waits_for_the_garbage_collector():
    write("in.jsonl", '{"a": "x", "user": {"id": 1}}\n' * 50_000)
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        etl.dump("in.jsonl", "a.csv", chunk_size="32KiB")
        etl.dump("a.csv", "b.parquet", chunk_size="32KiB")
        assert pa.total_allocated_bytes() - before < 100_000
    finally:
        gc.enable()


def test_usual_files_take_the_quick_way(monkeypatch):
    called, call = set(), native.call

    def note(kernel, *arguments):
        called.add(kernel)
        return call(kernel, *arguments)

    monkeypatch.setattr(native, "call", note)
    etl.dump(write("in.csv", "id,name\n" + '1,"a, b"\n' * 1000), "a.jsonl")
    etl.dump("a.jsonl", "b.parquet")
    assert called >= {"csv_copy", "json_copy", "numbers_read", "lines_join"}
