"""Appending a glob takes only what the dataset does not have yet."""

import gzip
import io
import os
import shutil
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.errors import DataError
from tests.tools import duck, read_jsonl, write


def append(source="in/*", **options):
    return etl.dump(source, "out", if_exists="append", **options)


def parquet(*ids):
    pq.write_table(pa.table({"id": ids}), sink := io.BytesIO())
    return sink.getvalue()


def ids():
    return [row["id"] for row in etl.read("out")]


@pytest.mark.parametrize("first_mode", ["append", "fail"])
def test_only_new_files_are_taken(first_mode):
    write("in/1.csv", "id\n1\n")
    etl.dump("in/*", "out", if_exists=first_mode)
    write("in/2.csv", "id\n2\n")
    assert append().notices == ["left out 1 file that the dataset has already"]
    os.utime("in/1.csv", (1, 1))
    assert append().files == [] and append("in").files == [] and append("./in/2.csv").files == []
    assert ids() == [1, 2]


def test_a_project_can_move(monkeypatch):
    etl.dump(write("a/in/1.csv", "id\n1\n"), "a/out")
    shutil.copytree("a", "b")
    monkeypatch.chdir("b")
    assert append().rows_written == 0


@pytest.mark.parametrize(
    ("name", "start", "more"),
    [
        ("a.csv", b"id\n1\n", b"2\n"),
        ("a.csv", b"\xef\xbb\xbfid\r\n1", b"\r\n2\r\n"),
        ("a.jsonl", b'{"id": 1}\n', b'{"id": 2}\n'),
        ("a.csv.gz", gzip.compress(b"id\n1\n", mtime=0), gzip.compress(b"2\n", mtime=0)),
    ],
)
def test_of_a_file_that_grew_only_the_end_is_taken(name, start, more):
    append(write(name, start))
    assert append(write(name, start + more)).rows_read == 1 and ids() == [1, 2]


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize(
    ("name", "start", "more", "options"),
    [
        ("a.csv", "k,id\nx,4\ny,4\nx,4", "50\ny,6\n", {}),
        ("a.csv", "k,id\r\nx,4\r\ny,4\r\nx,4", "50\r\ny,6", {"partition_by": "k", "format": "jsonl"}),
        ("a.tsv", "k\tid\nx\t4\ny\t4\nx\t4", "50\ny\t6\n", {"transform": lambda row: row}),
    ],
)
def test_a_line_that_was_taken_unfinished_is_corrected(name, start, more, options, compacted):
    etl.dump(write(name, start), "out", **options)
    append([{"k": "x", "id": 5}])
    if compacted:
        etl.compact("out")
    for _ in range(2):
        append(write(name, start + more), **options)
        assert sorted(ids()) == [4, 4, 5, 6, 450] and etl.verify("out").ok


def test_a_corrected_row_may_change_its_partition_or_leave_the_filter():
    for text in ("id,k\n1,a\n2,b", "id,k\n1,a\n2,bb\n3,c", "id,k\n1,a\n2,bb\n3,cc\n"):
        append(write("a.csv", text), partition_by="k", where="k != 'cc'")
    assert duck("SELECT id, k FROM 'out/**/*.parquet' ORDER BY id") == [(1, "a"), (2, "bb")]


def test_a_row_is_corrected_though_the_transform_adds_the_time():
    for text in ("id\n1\n4", "id\n1\n450\n"):
        append(write("a.csv", text), transform=lambda row: row | {"seen": time.time_ns()})
    assert ids() == [1, 450]


def test_a_cut_line_that_cannot_be_corrected_is_an_error():
    append(write("a.csv", "id\n1"), template="{_row} {id}")
    append([{"id": 7}], template="{_row} {id}")
    with pytest.raises(DataError, match="line 2: this line was unfinished"):
        append(write("a.csv", "id\n12\n"), template="{_row}: {id}")


@pytest.mark.parametrize("out", ["out", "out.csv"])
def test_the_last_line_of_a_file_that_grows_during_the_run_is_left(out):
    def grow(row):
        if os.path.getsize("a.csv") == 6:
            with open("a.csv", "a") as log:
                log.write("5")
        return row

    result = etl.dump(write("a.csv", "id\n1\n4"), out, transform=grow, stateless=True, workers=1)
    assert list(etl.read(out)) == [{"id": 1}] and "left the last line of a.csv" in result.notices[0]
    if out == "out":
        assert append(write("a.csv", "id\n1\n450\n")).rows_read == 1 and ids() == [1, 450]


@pytest.mark.parametrize("transform", [(), dict])
@pytest.mark.parametrize(
    ("name", "start", "more"),
    [("a.jsonl", '{"id": 1}\n{"id": 4', "50}\n"), ("a.csv", "k,id\nx,1\nx", ",450\n")],
)
def test_a_last_line_that_does_not_parse_is_left_only_if_just_written(name, start, more, transform):
    os.utime(write(name, start), (1, 1))
    with pytest.raises(DataError):
        append(name)
    append(write(name, start), transform=transform)
    assert ids() == [1]
    append(write(name, start + more))
    assert ids() == [1, 450]


def test_a_file_with_new_content_is_taken_whole():
    append(write("today.csv", "id\n1\n"))
    assert "appended whole" in append(write("today.csv", "id\n2\n")).notices[0] and ids() == [1, 2]


def test_another_filter_takes_the_file_again():
    write("in/1.csv", "id\n1\n2\n")
    for where in ("id == 1", "id == 2", "id == 1"):
        append(where=where)
    assert ids() == [1, 2]


@pytest.mark.parametrize(
    "conditions",
    [
        ("id>1", "id > 1", "1 < id"),
        ("id > 2", "id > 1"),
        (None, "id > 1"),
        ("id > 2", "id == 2", None, "id < 3"),
    ],
)
def test_a_respelled_or_changed_filter_takes_no_row_twice(conditions):
    write("in/1.csv", "id,k\n1,a\n2,b\n3,c\n")
    for where in conditions:
        append(where=where, select="k")
    assert sorted(row["k"] for row in etl.read("out")) == ["a", "b", "c"][None not in conditions :]


def test_a_changed_filter_with_files_that_are_new_or_have_grown():
    write("in/1.jsonl", '{"id": 1}\n{"id": 5}\n')
    append(where="id > 4")
    write("in/1.jsonl", '{"id": 1}\n{"id": 5}\n{"id": 6}\n')
    write("in/2.jsonl", '{"id": 2}\n{"id": 7}\n')
    assert append(where="id > 0").rows_skipped == 1
    assert append(where="id > 4").rows_written == 0
    assert sorted(ids()) == [1, 2, 5, 6, 7]


def test_no_filter_after_a_filter_over_many_small_files():
    for id in range(6):
        write(f"in/{id}.csv", f"id\n{id}\n{id + 6}\n")
    append("in/[024].csv", where="id > 5")
    append()
    assert sorted(ids()) == list(range(12))


def test_compacting_keeps_the_record_and_replacing_starts_it_anew():
    for id in (1, 2):
        append(write(f"in/{id}.csv", f"id\n{id}\n"))
    etl.compact("out")
    assert append().rows_written == 0
    etl.dump("in/1.csv", "out", if_exists="replace")
    assert append().rows_written == 1 and ids() == [1, 2]


def test_a_rotated_log_is_not_taken_twice():
    append(write("in/app.jsonl", '{"id": 1}\n'))
    with open("in/app.jsonl", "a") as log:
        log.write('{"id": 2}\n')
    os.rename("in/app.jsonl", "in/app.1.jsonl")
    write("in/app.jsonl", '{"id": 3}\n')
    append()
    assert ids() == [1, 2, 3]
    os.rename("in/app.1.jsonl", "in/app.2.jsonl")
    os.rename("in/app.jsonl", "in/app.1.jsonl")
    write("in/app.jsonl", "")
    assert append().rows_written == 0


@pytest.mark.parametrize("first_mode", ["append", "fail"])
@pytest.mark.parametrize("rotated", ["app.1.jsonl", "app.1.jsonl.gz", "app-20260131.jsonl.gz"])
def test_a_log_that_is_rotated_by_copying_or_compressing(rotated, first_mode):
    etl.dump(write("in/app.jsonl", '{"id": 1}\n'), "out", if_exists=first_mode)
    text = b'{"id": 1}\n{"id": 2}\n'
    write(f"in/{rotated}", gzip.compress(text) if rotated.endswith(".gz") else text)
    write("in/app.jsonl", '{"id": 3}\n')
    for _ in range(2):
        append()
        assert sorted(ids()) == [1, 2, 3]


def test_a_file_that_is_compressed_later():
    append(write("in/1.csv", "id\n1\n"))
    write("in/1.csv.gz", gzip.compress(b"id\n1\n"))
    os.remove("in/1.csv")
    assert append().rows_written == 0


def test_a_copy_under_another_name_is_a_new_file():
    for day in (1, 2):
        write(f"in/{day}.csv", "id\n1\n")
        append()
    assert ids() == [1, 1]


def test_a_dataset_that_grows_is_followed():
    for id in (1, 2):
        etl.dump([{"id": id}], "upstream", if_exists="append")
        append("upstream")
    assert ids() == [1, 2]


def test_a_dataset_that_was_compacted_is_not_taken_twice():
    for id in (1, 2):
        etl.dump([{"id": id}], "upstream", if_exists="append")
    append("upstream")
    etl.compact("upstream")
    with pytest.raises(DataError, match="--cursor"):
        append("upstream")
    assert ids() == [1, 2]


def test_named_rejects_grow_with_the_dataset():
    for id in (1, 2):
        write(f"in/{id}.jsonl", f'{{"id": {id}}}\nbad {id}\n')
        append(max_rejects=1, rejects="bad.jsonl")
    assert [each["raw"] for each in read_jsonl("bad.jsonl")] == ["bad 1", "bad 2"]


def test_a_dataset_that_moves_away_from_its_growing_source():
    write("logs/a.jsonl", '{"id": 1}\n')
    etl.dump("logs/*.jsonl", "first", if_exists="append")
    os.renames("first", "archive/moved")
    write("logs/a.jsonl", '{"id": 1}\n{"id": 2}\n')
    for _ in range(2):
        etl.dump("logs/*.jsonl", "archive/moved", if_exists="append")
    assert list(etl.read("archive/moved")) == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize("first_mode", ["append", "fail"])
def test_an_edit_in_the_middle_of_a_file_is_noticed(first_mode):
    text = "id\n" + "".join(f"{id}\n" for id in range(100_000, 300_000))
    etl.dump(write("in/1.csv", text), "out", if_exists=first_mode)
    write("in/1.csv", text + "7\n")
    assert append().rows_written == 1

    etl.dump("in/*", "out", if_exists="replace")
    write("in/1.csv", text.replace("200000", "999999") + "7\n")
    with pytest.raises(DataError, match="has changed, but begins as it did"):
        append()


@pytest.mark.parametrize("source", ["in.jsonl", "rows.py:rows"])
@pytest.mark.parametrize("options", [[], ["--file-name", "{_file}.parquet"]])
def test_a_killed_append_repeats_no_bad_row(runner, source, options):
    write("rows.py", "def rows():\n    return [{'id': 2}, 7]\n")
    write("in.jsonl", '{"id": 2}\n7\n')

    def prepare():
        shutil.rmtree("out", ignore_errors=True)
        write("bad.jsonl", '{"raw": "earlier"}\n')
        etl.dump([{"id": 1}], "out", file_name=options[1] if options else None)
        return [
            "dump",
            source,
            "out",
            "--if-exists=append",
            "--max-rejects=1",
            "--rejects=bad.jsonl",
            *options,
        ]

    for arguments, _ in runner.at_each_step(prepare):
        runner(*arguments, status=0)
        assert [each["raw"] for each in read_jsonl("bad.jsonl")] == ["earlier", *["7"] * (len(ids()) - 1)]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("in/a.json", b'[{"id": 1}]\n', b'[{"id": 1}, {"id": 2}]\n'),
        ("in/a.csv.gz", gzip.compress(b"id\n1\n", mtime=1), gzip.compress(b"id\n1\n", mtime=2)),
        ("in/a.csv.gz", gzip.compress(b"id\n1\n"), gzip.compress(b"id\n1\n2\n")),
        ("in/a.csv", b"id\n1\n", b"id\n0\n1\n"),
        ("in/a.parquet", parquet(1), parquet(1, 2)),
    ],
    ids=["array", "compressed again", "grown", "inserted", "parquet"],
)
def test_a_file_that_is_written_anew_with_its_old_rows_is_refused(name, before, after):
    append(write(name, before))
    with pytest.raises(DataError, match="rows would come twice"):
        append(write(name, after))
    assert ids() == [1]


def test_new_content_under_the_old_size_and_time_is_noticed():
    append(write("in/a.csv", "id\n1\n"))
    status = os.stat("in/a.csv")
    while os.stat("in/a.csv").st_ctime_ns == status.st_ctime_ns:
        os.utime(write("in/a.csv", "id\n2\n"), ns=(status.st_atime_ns, status.st_mtime_ns))
    append()
    assert ids() == [1, 2]


@pytest.mark.parametrize("options", [{"select": "id"}, {"transform": dict}])
def test_a_late_row_in_a_new_file_fails_the_run_where_it_cannot_be_looked_up(options):
    write("in/1.csv", "day,id\n2026-01-09,1\n2026-01-10,2\n2026-01-20,3\n")
    append(cursor="day", **options)
    write("in/2.csv", "day,id\n2026-01-15,4\n2026-01-21,5\n")
    with pytest.raises(DataError, match="--lookback"):
        append(cursor="day", **options)


def test_another_run_takes_back_the_bad_rows_of_a_killed_one(runner):
    for id in (1, 2):
        append([{"id": id}])
    arguments = ["dump", write("in.jsonl", '{"id": 3}\n7\n'), "out", "--if-exists=append"]
    assert runner(*arguments, "--max-rejects=1", "--rejects=bad.jsonl", at=0, matching="marking").stopped
    assert len(read_jsonl("bad.jsonl")) == 1
    etl.compact("out")
    assert read_jsonl("bad.jsonl") == []


@pytest.mark.parametrize("top", ["# made daily\n", "# a long licence\n" * 300], ids=["short", "long"])
def test_a_daily_file_may_begin_the_same_above_its_rows(top):
    for rows in ("1\n", "", "15\n", "2\n"):
        append(write("in/a.csv.gz", gzip.compress(f"{top}id\n{rows}".encode())), comment="#")
    assert ids() == [1, 15, 2]


def test_a_late_row_in_a_new_file_is_noticed_beside_a_grown_one():
    old = "day,id\n2026-01-09,1\n2026-01-10,2\n2026-01-20,3\n"
    write("in/1.csv", old)
    append(cursor="day", select="id")
    write("in/1.csv", old + "2026-01-21,4\n")
    write("in/2.csv", "day,id\n2026-01-21,5\n")
    assert append(cursor="day", select="id").rows_written == 2
    write("in/1.csv", old + "2026-01-21,4\n2026-01-21,6\n")
    write("in/3.csv", "day,id\n2026-01-15,7\n")
    with pytest.raises(DataError, match="1 row came too far behind"):
        append(cursor="day", select="id")


def test_each_part_of_a_file_is_taken_once():
    write("in/a.json", '{"x": [{"id": 1}], "y": [{"id": 2}]}')
    for part in "xyxy":
        append(records=part)
    assert ids() == [1, 2]


@pytest.mark.parametrize("title", ["", "Sales of the day\nAll in EUR\n\n"])
def test_among_many_files_an_edited_one_is_told_from_a_new_delivery(title):
    for number in range(120):
        write(f"in/{number}.csv", f"{title}id,v\n{number},1\n{number},2\n{number},3\n")
    append()
    write("in/7.csv", f"{title}id,v\n700,1\n")
    assert append().rows_written == 1
    write("in/8.csv", f'{title}"id";"v"\r\n8;1\r\n8;2\r\n8;4\r\n')
    with pytest.raises(DataError, match="begins as it did"):
        append()


@pytest.mark.parametrize("kept", [7, 19])
def test_rows_that_begin_like_comments_are_known_again(kept):
    lines = [f"#{1000 + number},a\n" for number in range(20)]
    append(write("in/a.csv", "order,v\n" + "".join(lines)))
    with pytest.raises(DataError, match="begins as it did"):
        append(write("in/a.csv", "order,v\n" + "".join(lines[:kept]) + "#2000,b\n"))


def test_the_same_characters_in_other_fields_are_other_rows():
    append(write("in/a.csv", "a,b\n1,23\n"))
    assert append(write("in/a.csv", "a,b\n12,3\n")).rows_written == 1
