"""A writer that commits as it goes, and --commit-every."""

import asyncio
import io
import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

import etl
from tests import soak_consumer
from tests.tools import ETL, command, duck, manifest, read_jsonl, tree, write


def appending(**options):
    return etl.Writer("out", if_exists="append", **options)


def ids(out="out"):
    return [id for (id,) in duck(f"SELECT id FROM '{out}/**/*.parquet' ORDER BY id")]


def rows(*numbers):
    return [{"id": id} for id in numbers]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_rows(number):
    return lambda: os.path.exists("out/_SUCCESS") and manifest("out")["rows"] == number


def test_each_commit_publishes_rows_and_state_and_keeps_the_lock():
    with appending() as writer:
        assert writer.state is None
        for page in (1, 2):
            writer.write_many(rows(page, page + 10))
            assert page == 1 or ids() == [1, 11]
            writer.commit(state={"page": page})
            assert writer.state == manifest("out")["state"] == {"page": page}
            with pytest.raises(etl.OutputError, match="another run"):
                etl.compact("out")
        writer.commit(state={"page": 3})
    assert ids() == [1, 2, 11, 12] and writer.result.rows_written == 4 and os.listdir() == ["out"]
    etl.compact("out")
    with appending() as writer:
        assert writer.state == {"page": 3}
    assert etl.verify("out").ok


def test_only_a_dataset_with_a_state_has_the_newer_format():
    etl.dump(rows(1), "out")
    assert manifest("out")["format_version"] == 1
    with appending() as writer:
        writer.commit(state=0)
    assert manifest("out")["format_version"] == 2
    etl.dump(rows(1), "out", if_exists="replace")
    assert manifest("out")["format_version"] == 1


def test_once_there_is_a_state_rows_need_one():
    with pytest.raises(etl.UsageError, match=r"state=.*\n  1 row had been committed"), appending() as writer:
        writer.write({"id": 1})
        writer.commit(state=1)
        writer.write({"id": 2})
    with pytest.raises(etl.UsageError, match="state"), appending() as writer:
        writer.write({"id": 2})
        writer.commit()
    with pytest.raises(etl.UsageError, match="state"):
        etl.dump(rows(2), "out", if_exists="append")
    assert ids() == [1]


def test_a_state_comes_back_as_it_was_given_or_is_refused():
    like_an_entry = [{"path": "a", "rows": 1, "bytes": 2, "sha256": "é"}, 2**70, 0.1]
    with appending() as writer:
        for state in ({0: 5}, {"at": object()}, float("nan"), "x" * 100_000):
            with pytest.raises(etl.UsageError, match="state="):
                writer.commit(state=state)
        writer.commit(state=like_an_entry)
    with appending() as writer:
        assert writer.state == like_an_entry


@pytest.mark.parametrize(
    ("options", "state", "message"),
    [({}, None, "if_exists='append'"), ({"if_exists": "append", "commit_every": 5}, 1, "lag behind")],
)
def test_commits_that_are_refused(options, state, message):
    with pytest.raises(etl.UsageError, match=message), etl.Writer("out", **options) as writer:
        writer.commit(state)
    assert os.listdir() == []


def test_a_failure_loses_only_what_was_not_committed():
    message = r"(?s)after row 2, row 1.*2 rows had been committed"
    with pytest.raises(etl.DataError, match=message), appending(type="id=int") as writer:
        writer.write_many(rows(1, 2))
        writer.commit(state=2)
        writer.write_many(rows("x", 4))
        writer.commit(state=4)
    assert ids() == [1, 2] and writer.state == 2


def test_types_and_names_follow_all_rows_of_the_run_that_makes_the_dataset():
    with appending(where="kind != 'debug'") as writer:
        for row in ({"id": 1, "kind": "a", "note": None}, {"id": 2.5, "note": "b"}):
            writer.write(row)
            writer.commit()
    assert duck("SELECT id, kind, note FROM 'out/*.parquet' ORDER BY id") == [
        (1, "a", None),
        (2.5, None, "b"),
    ]


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_small_files_are_merged_as_it_goes_and_rows_keep_their_order(format):
    with appending(format=format, partition_by="k") as writer:
        for id in range(40):
            writer.write_many([{"id": id, "k": "a"}, {"id": id, "k": "b"}])
            writer.commit(state=id)
    assert [row["id"] for row in etl.read("out", where="k == 'b'")] == list(range(40))
    files = [name for name in tree("out") if name.endswith(format)]
    assert len(files) < 32 and sorted(writer.result.files) == [f"out/{name}" for name in files]
    assert etl.verify("out").ok


def test_a_partition_that_gets_no_more_rows_is_merged():
    with appending(partition_by="day") as writer:
        for id in range(24):
            writer.write({"id": id, "day": 1 if id < 6 else 2})
            writer.commit(state=id)
    assert len(tree("out/day=1")) == 1 and ids() == list(range(24))


def test_a_consumer_that_is_killed_at_random(runner):
    assert soak_consumer.soak(runner, os.path.abspath("out"), kills=8, seed=1) == []


def test_commits_to_a_bucket(bucket):
    with etl.Writer(bucket, if_exists="append") as writer:
        for id in range(3):
            writer.write({"id": id})
            writer.commit(state=id)
    assert list(etl.read(bucket)) == rows(0, 1, 2) and etl.inspect(bucket)["dataset"]["state"] == 2


def test_a_commit_does_not_overwrite_that_of_another_machine(bucket):
    with (
        pytest.raises(etl.OutputError, match="published to it first"),
        etl.Writer(bucket, if_exists="append") as writer,
    ):
        writer.commit(state=0)
        with etl.Writer(bucket, if_exists="append", work_dir="elsewhere") as rival:
            rival.write({"id": 1})
            rival.commit(state=1)
        writer.write({"id": 1})
        writer.commit(state=1)
    assert list(etl.read(bucket)) == rows(1) and etl.verify(bucket).ok


def test_commits_from_async_code():
    async def main():
        async with appending() as writer:
            await writer.write_many(rows(1, 2))
            await writer.commit(state="a")
            assert ids() == [1, 2] and writer.state == "a"

    asyncio.run(main())


def failing_at(end):
    yield from rows(*range(end))
    raise ConnectionError("gone")


def test_the_run_after_a_stopped_one_must_be_told_that_its_input_is_new():
    with pytest.raises(etl.SourceError, match="20 rows had been committed"):
        etl.dump(failing_at(25), "out", if_exists="append", commit_every=10)
    etl.compact("out")
    for options in ({"commit_every": 10}, {}):
        with pytest.raises(etl.UsageError, match="--new-input"):
            etl.dump(rows(*range(30)), "out", if_exists="append", **options)
    etl.dump(rows(*range(20, 30)), "out", if_exists="append", commit_every=10, new_input=True)
    etl.dump(rows(30), "out", if_exists="append", commit_every=10)
    assert ids() == list(range(31)) and manifest("out")["format_version"] == 1


@pytest.mark.parametrize("lookback", [None, 3])
def test_with_a_cursor_the_same_command_is_exact(lookback):
    options = {"if_exists": "append", "commit_every": 10, "cursor": "id", "key": "id", "lookback": lookback}
    with pytest.raises(etl.SourceError):
        etl.dump(failing_at(25), "out", **options)
    assert etl.dump(rows(*range(33)), "out", **options).rows_written == 13
    etl.dump(lambda since: rows(*range(max(since, 0), 45)), "out", **options)
    assert ids() == list(range(45))


def test_a_row_that_comes_too_late_for_the_cursor_fails_the_run():
    options = {"if_exists": "append", "commit_every": 2, "cursor": "id", "key": "id"}
    with pytest.raises(etl.DataError, match="--lookback 29999"):
        etl.dump(rows(20_000, 30_000, 1, 40_000), "out", **options)
    etl.dump(rows(20_000, 30_000, 1, 40_000), "out", lookback=29_999, **options)
    assert ids() == [1, 20_000, 30_000, 40_000]


def test_committed_numbers_do_not_silently_turn_into_other_text():
    with pytest.raises(etl.DataError, match="--type v=text"):
        etl.dump(io.BytesIO(b"id,v\n1,1.50\n2,x\n"), "out", if_exists="append", commit_every=1)


def test_an_idle_source_is_committed():
    def source():
        yield {"id": 1}
        until(has_rows(1))
        yield {"id": 2}

    async def later():
        yield {"id": 3}
        await asyncio.to_thread(until, has_rows(3))

    etl.dump(source(), "out", if_exists="append", commit_every="0.05s")
    asyncio.run(etl.adump(later(), "out", if_exists="append", commit_every="0.05s"))
    assert ids() == [1, 2, 3]


def test_csv_is_cut_between_records_and_each_part_has_the_header():
    text = 'title\nid,note\n1,"a\nb"\n2,5" disk\n3,"""c""\n,d"\n4,e\n5,f'
    options = {"input_format": "csv", "skip_rows": 1}
    result = etl.dump(io.BytesIO(text.encode()), "out", if_exists="append", commit_every=2, **options)
    assert list(etl.read("out")) == list(etl.read(io.BytesIO(text.encode()), **options))
    assert len(result.files) == 3


def test_bad_lines_count_over_the_whole_run():
    lines = io.BytesIO(b'{"id": 1}\nbad\n{"id": 3}\nworse\n')
    with pytest.raises(etl.DataError, match="after line 2, line 2"):
        etl.dump(lines, "out", if_exists="append", commit_every=2, max_rejects=1, rejects="bad.jsonl")
    assert ids() == [1] and [each["raw"] for each in read_jsonl("bad.jsonl")] == ["bad"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("in.csv", {"if_exists": "append", "commit_every": 5}, "a stream or a Python source"),
        ([], {"commit_every": 5}, "--if-exists append"),
        ([], {"if_exists": "append", "commit_every": "0s"}, "neither a number"),
        (io.BytesIO(b"PAR1\n"), {"if_exists": "append", "commit_every": 5}, "cannot be cut"),
    ],
)
def test_commit_every_where_it_does_not_apply(source, options, message):
    write("in.csv", "id\n1\n")
    with pytest.raises(etl.UsageError, match=message):
        etl.dump(source, "out", **options)
    assert os.listdir() == ["in.csv"]


@contextmanager
def piped(every):
    arguments = [*ETL, "dump", "-", "out", "--if-exists", "append", "--commit-every", every, "--json"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(arguments, bufsize=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_sigterm_first_commits_the_whole_rows():
    with piped("2") as process:
        process.stdin.write(b'{"id": 1}\n{"id": 2}\n{"id": 3}\n{"id": 4')
        until(has_rows(2))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143 and b"3 rows had been committed" in process.stderr.read()
        assert json.loads(process.stdout.read())["error"]["kind"] == "stopped"
    assert ids() == [1, 2, 3]
    assert "--new-input" in command("dump", "-", "out", "--if-exists=append", input="", status=2).stderr


def test_a_failed_commit_ends_the_run_while_the_pipe_is_idle():
    with piped("0.05s") as process:
        process.stdin.write(b'{"id": 1}\nbad\n')
        assert process.wait(60) == 1


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1 a\n2 b\n3 c\n", {"pattern": r"(?P<id>\d) (?P<v>\w)"}),
        ("1a\n2b\n3c\n", {"widths": "id:1,v:1"}),
        ('# 5" of\nid,v\n1,a\n# "two\n2,b\n3,c\n', {"comment": "#", "input_format": "csv"}),
        ("\nid,v\n1,a\n2,b\n3,c\n", {"input_format": "csv"}),
        ("sep=;\nid;v\n1;a\n2;b\n3;c\n", {"input_format": "csv"}),
        ("Report\nid,v\n1,a\n2,b\n3,c\n", {"input_format": "csv", "skip_rows": 1}),
        ('id,v\n1,a\\\nb\n2,"b\\"\n"\n3,c\n', {"escape": "\\", "input_format": "csv"}),
    ],
)
def test_text_gives_the_same_rows_in_many_commits_as_in_one(text, options):
    etl.dump(io.BytesIO(text.encode()), "out", if_exists="append", commit_every=1, **options)
    assert list(etl.read("out")) == list(etl.read(io.BytesIO(text.encode()), **options))
    assert ids() == [1, 2, 3]


def test_a_commit_may_lack_the_partition_key():
    with appending(partition_by="k") as writer:
        for row in ({"id": 1, "k": "a"}, {"id": 2}):
            writer.write(row)
            writer.commit()
    assert {row["id"]: row["k"] for row in etl.read("out")} == {1: "a", 2: None}


def test_a_commit_of_deletions_proves_no_name():
    etl.dump([{"id": 1, "mail": "a"}, {"id": 2, "mail": "b"}], "out")
    options = {"key": "id", "deleted_when": "op == 'D'", "exclude": ["op", "mial"]}
    with pytest.raises(etl.Error, match="'mial'"), etl.Writer("out", if_exists="merge", **options) as writer:
        writer.write({"id": 1, "op": "D"})
        writer.commit()
        writer.write({"id": 3, "op": "I", "mail": "c"})
    assert ids() == [2]


def test_a_writer_keeps_the_order_of_keys_in_a_json_dataset_whose_format_it_was_not_told():
    rows = [{"a": at, "b": 0} if at % 9000 else {"b": 1, "a": at} for at in range(1, 20_000)]
    etl.dump(rows[:1], "out", format="jsonl")
    with appending() as writer:
        writer.write_many(rows[1:])
    written = [row for file in manifest("out")["files"] for row in read_jsonl(f"out/{file['path']}")]
    assert list(map(json.dumps, written)) == list(map(json.dumps, rows))


def test_a_writer_copies_a_reused_nested_row_whatever_the_order_of_its_keys():
    row = {"id": 0, "tags": [0]}
    with appending() as writer:
        for at in range(20_000):
            row["tags"][0] = at
            del row["id"]
            row["id"] = at
            writer.write(row)
    assert duck("SELECT count(*) FROM 'out/*.parquet' WHERE tags = [id]") == [(20_000,)]
