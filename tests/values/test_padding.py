import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

import etl

DICE = random.Random(5)
FLOATS = [0.0, -0.0, -0.001, 0.125, 2.675, 1e15, -1e300, float("nan"), float("-inf"), 5e-7, 999.9999999]
FLOATS += [round(DICE.uniform(-9, 9), DICE.randrange(9)) * 10 ** DICE.randrange(-3, 12) for _ in range(3000)]
FLOATS += [1e-4, 9.9e-5, 1e16, 999.995, -999.5, *(DICE.random() / 10**power for power in range(14))]
INTEGERS = [0, -7, 2**63 - 1, -(2**63), *(sign * 10**power - 1 for sign in (1, -1) for power in range(9))]
DECIMALS = [Decimal(each).scaleb(-2) for each in (0, -1, 5, 99_999, 100_000, -123_456_789)]
MOMENTS = [datetime(1000, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999_999), datetime(1969, 12, 31, 12)]
MOMENTS += [datetime(2024, 1, 1) + timedelta(seconds=DICE.uniform(-3e9, 3e9)) for _ in range(300)]
PATTERNS = ["%Y%m%d", "%d %b %y, %I.%M %p", "%A %j %H:%M:%S.%f", "%B", "%z %Z", "%U%%"]


def lines_of(values, specs):
    template = "|".join(f"{{x:{spec}}}" for spec in specs)
    etl.dump(pa.table({"x": values}), "out.txt", template=template, if_exists="replace")
    return Path("out.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("values", "specs"),
    [
        (FLOATS, [".0f", ".2f", ".6f", "0320.3f", "*<320.1f", "320.2f", ".7f", "+.2f", ".12f"]),
        (FLOATS, ["", "+", "030", "+030", "^31", ",", ",.0f", "+_.2f", "450,.9f", ".3e"]),
        (INTEGERS, ["", "d", "025", "25d", "é<25", "^25", "0>25", ",d", "+", "+025", "_", "+30,", "0>31,"]),
        (DECIMALS, ["", ".2f", ".1f", ".4f", ",.2f", ",", "+", "015", "^16", "+020.2f"]),
        (["", "Åse", "😀", "007"], ["", "s", "5", ">5", "_<5s", "05", ".2", "^6", "*^7"]),
        (MOMENTS, ["", *PATTERNS]),
        ([each.replace(tzinfo=UTC) for each in MOMENTS], ["", *PATTERNS]),
        (
            [each.replace(tzinfo=UTC).astimezone(ZoneInfo("Asia/Tehran")) for each in MOMENTS[2:]],
            ["", *PATTERNS],
        ),
        ([each.date() for each in MOMENTS], ["", *PATTERNS]),
        ([datetime(999, 1, 1), datetime(2026, 1, 1)], ["", *PATTERNS]),
    ],
)
def test_a_template_gives_what_python_does(values, specs):
    expected = ["|".join(format(value, spec) for spec in specs) for value in values]
    assert lines_of(values, specs) == expected
    assert lines_of([None, *values], specs)[1:] == expected


@pytest.mark.parametrize("zone", ["", "Z", "+05:30"])
def test_iso_text_is_formatted_in_its_own_zone(zone):
    texts = [each.isoformat() + zone for each in MOMENTS]
    expected = ["|".join(format(datetime.fromisoformat(text), spec) for spec in PATTERNS) for text in texts]
    assert lines_of(texts, PATTERNS) == expected


def test_a_time_is_padded_as_text():
    assert lines_of([datetime(2026, 1, 2), None], ["21", ">20"]) == [
        "2026-01-02 00:00:00  | 2026-01-02 00:00:00",
        " " * 21 + "|" + " " * 20,
    ]
