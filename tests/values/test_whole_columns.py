"""Columns that are converted as wholes give what their values give one by one."""

import gc
import json
import random
import sys
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.values import observe
from tests.tools import read_jsonl, write

DICE = random.Random()
ZONES = [UTC, ZoneInfo("UTC"), ZoneInfo("Europe/Amsterdam"), timezone(-timedelta(hours=3, seconds=7))]


@pytest.fixture(autouse=True)
def seeded():
    DICE.seed(2)


def moment(zone=None):
    return datetime(1930, 1, 1, tzinfo=zone) + timedelta(
        seconds=round(DICE.uniform(0, 4e9), DICE.choice([0, 6]))
    )


MAKERS = {
    "uuids": lambda: UUID(int=DICE.getrandbits(DICE.choice([1, 128]))),
    "times": lambda: moment().time(),
    "durations": lambda: moment() - moment(),
    "bytes": lambda: DICE.randbytes(DICE.randrange(4)),
    "zoned": lambda: moment(DICE.choice(ZONES)),
    "scales": lambda: Decimal(DICE.randrange(-(10**9), 10**9)).scaleb(DICE.randrange(-12, 4)),
    "integers among floats": lambda: DICE.choice([DICE.randrange(2**53), DICE.random()]),
    "numbers of all kinds": lambda: DICE.choice([2**70, 0.25, Decimal("-1.500")]),
}


def column(kind):
    return [MAKERS[kind]() if DICE.random() < 0.8 else None for _ in range(2000)]


def in_utc(value):
    return value.astimezone(UTC) if isinstance(value, datetime) else value


@pytest.mark.parametrize("kind", MAKERS)
def test_values_reach_parquet_as_they_are(kind):
    values = column(kind)
    etl.dump(({"x": each, "in": {"list": [each]}} for each in values), "out.parquet")
    expected = [{"x": each, "in": {"list": [each]}} for each in map(in_utc, values)]
    assert pq.read_table("out.parquet").to_pylist() == expected
    assert list(etl.read("out.parquet")) == expected


@pytest.mark.parametrize("kind", MAKERS)
def test_a_late_word_gives_each_value_the_text_that_it_has_in_json(kind):
    rows = [{"id": 1, "x": each} for each in [*column(kind), "word"]]
    etl.dump(iter(rows), "out.parquet")
    etl.dump(iter(rows), "out.jsonl")
    lines = Path("out.jsonl").read_text().splitlines()
    texts = [json.loads(line, parse_int=str, parse_float=str)["x"] for line in lines]
    assert pq.read_table("out.parquet")["x"].to_pylist() == texts


def test_an_integer_that_a_double_would_round_is_no_float():
    rows = [{"x": each} for each in [0.5, 1] * 200 + [2**53 + 1]]
    with pytest.raises(etl.DataError, match="row 401"):
        etl.dump(iter(rows), "out.parquet", schema=pa.schema({"x": pa.float64()}))


@pytest.mark.parametrize("zone", [None, *ZONES, ZoneInfo("Europe/London"), ZoneInfo("Asia/Kathmandu")])
def test_json_has_each_time_with_its_own_offset(zone):
    values = [each for _ in range(300) for each in (moment(zone), moment(zone).timetz())]
    etl.dump(({"x": each} for each in values), "out.jsonl")
    expected = [each.isoformat().replace("+00:00", "Z") for each in values]
    assert [row["x"] for row in read_jsonl("out.jsonl")] == expected


@pytest.mark.parametrize("number", [float("inf"), float("-inf"), float("nan"), -float("nan")])
@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: [None, (x,)], lambda x: OrderedDict(y=x), namedtuple("Point", "y")]
)
def test_no_special_float_hides_among_nulls(number, wrap):
    rows = [{"a": None, "b": None if at % 2 else "null", "x": wrap(1.5)} for at in range(200)]
    rows[150]["x"] = wrap(number)
    etl.dump(iter(rows), "out.jsonl")
    line = Path("out.jsonl").read_text().splitlines()[150]
    assert f'"{json.dumps(number)}"' in line


@pytest.mark.parametrize(
    "type",
    [
        *(
            pa.timestamp(unit, zone)
            for unit in ("s", "us")
            for zone in (None, "UTC", "Asia/Tehran", "-03:30")
        ),
        *(pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.duration("s"), pa.duration("us")),
    ],
    ids=str,
)
def test_times_reach_python_as_pyarrow_gives_them(type):
    most = 86_400 if pa.types.is_time(type) else 2**34
    counts = [None, 0, *(DICE.randrange(most) for _ in range(200))]
    table = pa.table({"x": pa.array(counts, pa.int32() if type.bit_width == 32 else pa.int64()).view(type)})
    assert [str(row["x"]) for row in etl.read(table)] == list(map(str, table["x"].to_pylist()))


def test_digits_are_counted_as_decimal_counts_them():
    for _ in range(300):
        texts = [
            DICE.choice(["", "-"])
            + DICE.choice(["0", "0.012", "7", "12.", "345.60", ".5"])
            + DICE.choice(["", "", "e0", "E+07", "e-3", "e-25"])
            for _ in range(DICE.randrange(1, 4))
        ]
        assert observe.of_numerals(pa.array([*texts, None])) == observe.of_decimals(list(map(Decimal, texts)))


@pytest.mark.parametrize(
    "odd", ["0.10000000000000000001", "1.2345678901234567891e-07", "-1.00000000000000001E+022", "1.5e-400"]
)
@pytest.mark.parametrize("form", ["n.csv", "n.jsonl"])
def test_one_long_number_among_full_doubles_is_kept(odd, form):
    texts = [repr(DICE.uniform(-1, 1) * 10.0 ** DICE.randrange(-9, 3)) for _ in range(4000)]
    texts[3000] = odd
    write("n.csv", "x\n" + "\n".join(texts))
    write("n.jsonl", "".join(f'{{"id": "12345678901234567890", "x": {text}}}\n' for text in texts))
    etl.dump(form, "out.parquet")
    for source in (form, "out.parquet"):
        assert [Decimal(str(row["x"])) for row in etl.read(source)] == list(map(Decimal, texts))


def test_many_rows_of_few_days_are_printed_rightly():
    days = [None if at % 7 == 3 else date(1969, 12, 20) + timedelta(at * 5 % 40) for at in range(500)]
    etl.dump(pa.table({"day": days}).slice(1), "out.jsonl")
    assert [row["day"] for row in read_jsonl("out.jsonl")] == [each and str(each) for each in days[1:]]


def test_the_interpreter_is_left_as_it_was():
    before = sys.getswitchinterval()
    write("in.jsonl", '{"a": [1]}\n')
    etl.dump(({"at": time(1), **row} for row in etl.read("in.jsonl")), "out.txt", template="{at}")
    assert (sys.getswitchinterval(), gc.isenabled()) == (before, True)


def test_a_bad_row_does_not_wait_for_a_slow_source():
    pulled = []

    def rows():
        for at in range(5000):
            pulled.append(at)
            yield {"id": 1, "text": "too wide" if at == 20 else ""}

    with pytest.raises(etl.DataError, match="row 21"):
        etl.dump(rows(), "out.txt", template="{text:3}")
    assert len(pulled) < 100


def test_bad_rows_keep_their_numbers_in_long_batches():
    bad = [9, 40_000, 70_001, 149_999]
    rows = ({"id": at, "text": "too wide" if at in bad else ""} for at in range(150_000))
    result = etl.dump(rows, "out.txt", template="{id}{text:1}", max_rejects=4)
    assert [each["row"] - 1 for each in read_jsonl(result.rejects[0])] == bad
    assert Path("out.txt").read_text().split() == [str(at) for at in range(150_000) if at not in bad]


@pytest.mark.parametrize("out", ["out.parquet", "out.csv"])
def test_a_nested_value_that_no_file_holds_makes_one_bad_row(out):
    rows = [{"id": at, "x": {"y": [object() if at == 100 else (at,)]}} for at in range(300)]
    result = etl.dump(iter(rows), out, max_rejects=1)
    assert [each["row"] for each in read_jsonl(result.rejects[0])] == [101]
    assert result.rows_written == 299
