"""The CSV splitter and the JSON array reader against the standard library, on generated input."""

import csv
import io
import json
import random
from pathlib import Path

import pytest

import etl
from etl.formats.csv_bitmaps import quotes_pair_up
from etl.formats.csv_syntax import syntax, unquote
from tests.tools import write

PARTS = ["a", "é", " ", ",", '"', '""', "\n", "\r\n", "\r", "\\", ";", "{", "]", "😀", "\ufeff", '":']


def text(dice, most=5):
    return "".join(dice.choices(PARTS, k=dice.randrange(most)))


def stdlib_rows(data, **options):
    return list(csv.reader(io.StringIO(data, newline=""), **options))


def fields(record):
    return [unquote(field).decode() for field in syntax(",").fields(record)]


def csv_text(dice, rows):
    """Fields are quoted where they must be and sometimes elsewhere, and line ends are mixed."""

    def field(value):
        needed = not value or value.startswith('"') or any(mark in value for mark in ",\r\n")
        return '"' + value.replace('"', '""') + '"' if needed or dice.random() < 0.3 else value

    return "".join(",".join(map(field, row)) + dice.choice(["\n", "\r\n", "\r"]) for row in rows)


@pytest.mark.parametrize("seed", range(30))
def test_csv_fields_are_those_of_the_csv_module(seed):
    dice = random.Random(seed)
    data = "a,b,c\n" + csv_text(dice, [[text(dice), text(dice), "x" + text(dice)] for _ in range(40)])
    rows = etl.read(write("in.csv", data), chunk_size=dice.choice([1, 7, 64, 4096]))
    assert [list(row.values()) for row in rows] == stdlib_rows(data)[1:]


@pytest.mark.parametrize("count", [499, 500, 501, 1001])
def test_long_runs_of_fields_and_quotes(count):
    record = ",".join(["a"] * count + ['"' + '""' * count + '"']).encode() + b"\n"
    assert list(syntax(",").records(record * 2)) == [(record, True)] * 2
    assert [fields(record)] == stdlib_rows(record.decode())


def test_a_block_ends_at_its_last_whole_record():
    dice = random.Random(0)
    for _ in range(20):
        records = [csv_text(dice, [[text(dice, 30), text(dice, 30)]]).encode() for _ in range(150)]
        data = b"".join(records)
        found = [record for record, _ in syntax(",").records(data)]
        assert found == records
        assert [fields(each) for each in found] == stdlib_rows(data.decode())
        ends = [0]
        for record in records:
            ends.append(ends[-1] + len(record))
        for size in dice.sample(range(len(data)), 40):
            # A final CR may be half of a CRLF.
            sure = size - data[:size].endswith(b"\r")
            assert syntax(",").last_record_end(data[:size]) == max(end for end in ends if end <= sure)


def test_damaged_text_is_judged_as_the_csv_module_judges_it():
    dice, taken = random.Random(0), 0
    for _ in range(3000):
        data = bytearray(
            csv_text(dice, [[text(dice), text(dice)] for _ in range(dice.randrange(1, 12))]).encode()
        )
        for _ in range(dice.randrange(3)):
            data[dice.randrange(len(data))] = dice.choice(b'",\nx ')
        data = data.decode("latin-1").encode()[: dice.choice([None, None, -1, -2])]
        try:
            rows = stdlib_rows(data.decode(errors="replace"), strict=True)
        except csv.Error:
            rows = None
        assert syntax(",").well_quoted(data) == (rows is not None), data
        taken += rows is not None
    assert taken > 500


def test_quotes_are_paired_across_long_fields():
    dice = random.Random(0)
    for _ in range(200):
        fields = [dice.choice(['"%s"', '"%s,\n"""', "%s"]) % ("x" * dice.randrange(300)) for _ in range(9)]
        assert quotes_pair_up(",".join(fields).encode(), b",")
        fields[dice.randrange(9)] = dice.choice(['"a,"b', 'a"b"', '"a'])
        assert not quotes_pair_up(",".join(fields).encode(), b",")


def json_value(dice, depth=0):
    match dice.randrange(7 if depth < 3 else 5):
        case 0:
            return dice.choice([None, True, False])
        case 1:
            return dice.randrange(-(10 ** dice.randrange(1, 30)), 10**5)
        case 2:
            return dice.uniform(-1, 1) * 10.0 ** dice.randrange(-200, 200)
        case 3 | 4:
            return text(dice)
        case 5:
            return [json_value(dice, depth + 1) for _ in range(dice.randrange(3))]
    return json_object(dice, depth + 1)


def json_object(dice, depth=0):
    return {text(dice): json_value(dice, depth) for _ in range(dice.randrange(4))}


@pytest.mark.parametrize("seed", range(30))
def test_json_arrays_hold_what_the_json_module_finds(seed):
    dice = random.Random(seed)
    rows = [json_object(dice) for _ in range(30)]
    data = json.dumps(rows, indent=dice.choice([None, 0, 2, "\t"]), ensure_ascii=seed % 2)
    write("in.json", data.replace("\n", dice.choice(["\n", "\r\n"])))
    etl.dump("in.json", "out.json", chunk_size=dice.choice([1, 7, 64, 4096]))
    assert json.dumps(json.loads(Path("out.json").read_bytes())) == json.dumps(rows)


def test_a_damaged_array_is_refused_exactly_when_the_json_module_refuses_it():
    dice = random.Random(0)
    sound = json.dumps([{"a": [1, {"b": 'x"]'}], "c": None}, {}, {"d": "\\"}], indent=1)
    for _ in range(200):
        at = dice.randrange(1, len(sound))
        data = sound[:at] + dice.choice(["", '"', ",", "]", "}", "[", "{", "\\", "1", "\n"]) + sound[at + 1 :]
        try:
            expected = json.loads(data)
        except ValueError:
            expected = None
        try:
            found = list(etl.read(write("in.json", data), chunk_size=dice.choice([5, 500])))
        except etl.DataError:
            found = None
        assert found == expected, data
