"""The budget, as measured from outside over the whole process tree."""

import json
import os
import re
import subprocess
import sys

import pytest

import etl
from benchmarks.measure import measure
from tests import awkward
from tests.tools import command, write


@pytest.mark.parametrize("name", awkward.SHAPES)
def test_awkward_shapes_fit_the_least_budget(name, tmp_path):
    result = measure([*awkward.prepare(name, tmp_path), "--memory=160MiB"], stdout=subprocess.DEVNULL)
    for input in tmp_path.glob("in.*"):
        input.unlink()
    assert result.status == 0
    assert result.peak_mib <= 160


CONSUMER = """
import gc
import etl

gc.set_threshold(10**9)  # as good as never, like the oldest generation in a large program
with etl.Writer("out", if_exists="append", memory="256MiB") as writer:
    for page in range(100):
        response = [b"x" * (5 << 20)]
        response.append(response)
        writer.write({"page": page})
        writer.commit(state=page)
"""


def test_the_budget_spans_the_commits_of_a_writer():
    result = measure([sys.executable, "-c", CONSUMER])
    assert result.status == 0
    assert result.peak_mib <= 256


def test_the_result_reports_the_peak():
    write("fn.py", "held = b'x' * (200 << 20)\ndef fn(row):\n    return row")
    result = json.loads(
        command("dump", write("in.csv", "a\n1\n"), "out.csv", "--transform=fn.py:fn", "--json").stdout
    )
    assert 250 << 20 < result["peak_memory_bytes"] < 400 << 20


def test_a_record_size_that_cannot_fit_is_refused_with_the_budget_that_would_do():
    with pytest.raises(etl.UsageError, match="--memory 6400MiB"):
        etl.dump([], "out.csv", max_record_size="100MiB", memory="256MiB")


@pytest.mark.parametrize("options", [[], ["--stateless"]])
def test_the_command_and_its_workers_never_load_pandas(options):
    write("fn.py", "import sys\ndef fn(row):\n    return {'pandas': 'pandas' in sys.modules}")
    done = command("dump", write("in.csv", "a\n1\n"), "-", "--transform=fn.py:fn", *options)
    assert json.loads(done.stdout) == {"pandas": False}


def test_more_files_than_the_budget_can_list_are_refused_early():
    write("in.csv", "k,v\n" + "".join(f"{key},1\n" for key in range(90_000)))
    done = command("dump", "in.csv", "out", "--partition-by=k", "--memory=160MiB", status=1)
    assert re.search(r"too many to keep track of in 160 MiB\n.* --memory \d+MiB", done.stderr)


def test_zoned_times_load_no_pandas_into_the_command():
    write("in.jsonl", '{"at": "2026-01-01T00:00:00Z"}\n')
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = command("dump", "in.jsonl", "-", "--type", "at=timestamp", env=environment)
    assert json.loads(done.stdout) == {"at": "2026-01-01T00:00:00Z"}
    assert "pyarrow.lib" in done.stderr and "pandas.core" not in done.stderr
