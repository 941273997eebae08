"""Whole runs against a real S3 server."""

import csv
import gzip
import io
import itertools
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import etl
from etl.errors import OutputError, SourceError
from tests.s3_server import BUCKET, SECRET_KEY
from tests.tools import command, write

pytestmark = pytest.mark.xdist_group("s3")


class Objects:
    """What a reader with a client of its own sees."""

    def __init__(self, client):
        self.client = client

    def keys(self, url):
        prefix = self.key(url) + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        keys = (each["Key"].removeprefix(prefix) for page in pages for each in page.get("Contents", ()))
        return sorted(key for key in keys if key and not key.endswith("/"))

    def key(self, url):
        return url.removeprefix(f"s3://{BUCKET}/")

    def get(self, url):
        return self.client.get_object(Bucket=BUCKET, Key=self.key(url))["Body"].read()

    def put(self, url, data):
        self.client.put_object(Bucket=BUCKET, Key=self.key(url), Body=data)

    def uploads(self, url):
        return self.client.list_multipart_uploads(Bucket=BUCKET, Prefix=self.key(url)).get("Uploads", [])

    def ids(self, out, names):
        texts = (self.get(f"{out}/{name}").decode() for name in names)
        return sorted(int(row["id"]) for text in texts for row in csv.DictReader(io.StringIO(text)))

    def listed(self, out):
        """The manifest's data files, and the others that it lists."""
        manifest = json.loads(self.get(f"{out}/_manifest.json"))
        cursor = [manifest["cursor"]["window"]["path"]] if manifest["cursor"] else []
        return [each["path"] for each in manifest["files"]], cursor

    def settled(self, out):
        """The ids of a dataset that has nothing left over."""
        files, others = self.listed(out)
        assert self.keys(out) == sorted([*files, *others, "_SUCCESS", "_manifest.json"])
        assert self.uploads(out) == []
        return self.ids(out, files)


@pytest.fixture
def objects(s3_server, bucket):
    client = s3_server.client()
    yield Objects(client)
    client.close()


def rows(text):
    return [{"k": each[0], "id": int(each[1:])} for each in text.split()]


def dump(text, out, **options):
    return etl.dump(rows(text), out, format="csv", partition_by="k", **options)


def test_every_mode_and_command(bucket, objects):
    dump("a1 b2", bucket)
    with pytest.raises(OutputError, match="exists already"):
        dump("c3", bucket)
    with pytest.raises(OutputError, match="--allow-empty"):
        dump("", bucket, if_exists="replace")
    (added,) = dump("b3", bucket, if_exists="append").files
    assert objects.get(added) == b"id\n3\n" and objects.settled(bucket) == [1, 2, 3]
    assert etl.compact(bucket).notices == ["merged 2 files into 1"] and objects.settled(bucket) == [1, 2, 3]
    dump("a4", bucket, if_exists="replace-partitions")
    assert objects.settled(bucket) == [2, 3, 4] and list(etl.read(bucket, where="k == 'a'")) == rows("a4")
    etl.dump([{"k": "c", "id": 5, "more": 1}], bucket, if_exists="append", widen=True)
    assert objects.settled(bucket) == [2, 3, 4, 5]
    dump("é6 /7", bucket, if_exists="replace")
    assert objects.settled(bucket) == [6, 7] and {row["k"] for row in etl.read(bucket)} == {"é", "/"}
    assert "2 rows" in command("inspect", bucket).stdout
    assert "is whole" in command("verify", bucket + "/").stderr
    objects.put(f"{bucket}/{objects.listed(bucket)[0][0]}", b"id\n9\n")
    assert "checksum" in etl.verify(bucket).problems[0]


def test_one_file(bucket, objects):
    out = f"{bucket}/out.parquet"
    assert etl.dump(rows("a1"), out).files == [out]
    with pytest.raises(OutputError, match="exists already"):
        etl.dump(rows("b2"), out)
    etl.dump(rows("b2"), out, if_exists="replace")
    assert pq.read_table(io.BytesIO(objects.get(out))).to_pylist() == rows("b2") == list(etl.read(out))


def test_sources(bucket, objects):
    objects.put(f"{bucket}/in/k=a/1.csv", b"id\n1\n")
    objects.put(f"{bucket}/in/k=b/2 +é.csv.gz", gzip.compress(b"id\n2\n"))
    objects.put(f"{bucket}/in/k=c/", b"")
    objects.put(f"{bucket}/inner/3.csv", b"id\n3\n")
    assert list(etl.read(f"{bucket}/in")) == list(etl.read(f"{bucket}/in/*/*.csv*")) == rows("a1 b2")
    assert list(etl.read(f"{bucket}/in/k=a/1.csv")) == [{"id": 1}]
    for missing in ("none.csv", "in/*.json"):
        with pytest.raises(SourceError, match=r"no such file|no file matches"):
            list(etl.read(f"{bucket}/{missing}"))
    with pytest.raises(OutputError, match="etl did not write"):
        dump("a1", f"{bucket}/in", if_exists="replace")


def test_appended_objects_cursors_and_rejects(bucket, objects):
    for id in (1, 2, 2):
        objects.put(f"{bucket}/in/{id}.csv", b"id\n%d\nbad,row\n" % id)
        result = etl.dump(f"{bucket}/in", f"{bucket}/a", format="csv", if_exists="append", max_rejects=1)
        assert all(b"bad,row" in objects.get(each) for each in result.rejects)
        etl.dump(f"{bucket}/a", f"{bucket}/b", format="csv", if_exists="append", cursor="id")
    assert objects.settled(f"{bucket}/a") == objects.settled(f"{bucket}/b") == [1, 2]
    assert sum(".rejects-" in key for key in objects.keys(bucket)) == 2


@pytest.mark.parametrize(
    ("mode", "options", "after"),
    [
        ("fail", (), [3, 4]),
        ("append", (), [1, 2, 3, 4]),
        ("append", ("--cursor", "id"), [1, 2, 3, 4]),
        ("replace-partitions", (), [1, 3, 4]),
        ("replace", ("--file-name", "feed.csv"), [3, 4]),
    ],
)
def test_a_kill_at_each_request(bucket, objects, runner, mode, options, after):
    write("new.py", f"def rows():\n    return {rows('b3 c4')}\n")
    outs, before = (f"{bucket}/{number}" for number in itertools.count()), None if mode == "fail" else [1, 2]
    form = ("--format", "csv", "--partition-by", "k", *options)

    def prepare():
        out = next(outs)
        if before:
            dump("a1 b2", out, **({options[0][2:].replace("-", "_"): options[1]} if options else {}))
        return "dump", "new.py:rows", out, *form, "--if-exists", mode

    for arguments, run in runner.at_each_step(prepare, matching="request "):
        keys = objects.keys(out := arguments[2])
        listed = objects.ids(out, objects.listed(out)[0]) if "_manifest.json" in keys else None
        assert listed in (before, after), run.steps
        if "_SUCCESS" in keys:
            assert objects.ids(out, [key for key in keys if key.endswith(".csv")]) == listed, run.steps
        runner(*arguments, status=0)
        assert objects.settled(out) == after, run.steps
    assert os.listdir(os.environ["TMPDIR"]) == []


def test_another_machine_clears_up_after_a_killed_upload(bucket, objects, runner, monkeypatch):
    write("large.csv", "id,text\n" + f"1,{'x' * 100_000}\n" * 700)
    for out in (f"{bucket}/one.csv", f"{bucket}/set"):
        runner("dump", "large.csv", out, "--format", "csv", at=1, matching="partNumber", status=-9)
        assert len(objects.uploads(out)) == 1
        etl.dump(rows("a1"), out, format="csv", work_dir="elsewhere")
        assert objects.uploads(out) == []
    assert objects.settled(f"{bucket}/set") == [1]


@pytest.mark.parametrize("request_number", range(7))
def test_the_server_goes_away_midway(s3_server, bucket, objects, request_number):
    dump("a1 b2", bucket)
    numbers = itertools.count()

    def count(request, **_):
        if request.method != "GET" and request.method != "HEAD" and next(numbers) == request_number:
            s3_server.stop()

    client = s3_server.client()
    client.meta.events.register("before-send.s3", count)
    try:
        dump("b3", bucket, if_exists="append", filesystem=client)
    except etl.Error as error:
        assert "cannot be reached" in str(error) and SECRET_KEY not in str(error)
        s3_server.start()
        assert sorted(row["id"] for row in etl.read(bucket)) in ([1, 2], [1, 2, 3])
        dump("b3", bucket, if_exists="append")
    else:
        assert next(numbers) <= request_number
    assert objects.settled(bucket) == [1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"file_name": "feed_{_file}.csv"}], ids=["own names", "same names"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_rival_append_at_each_request(s3_server, bucket, objects, options, exists):
    """A whole run on another machine gets in between two requests. A run that fails has added nothing."""
    for at in itertools.count():
        out, numbers, expected = f"{bucket}/{at}", itertools.count(), [1] * exists
        if exists:
            dump("a1", out, **options)

        def append(id, out=out, expected=expected, **more):
            try:
                dump(f"a{id}", out, if_exists="append", **options, **more)
                expected.append(id)
            except OutputError as error:
                assert "again" in error.cure, error

        def rival(at=at, numbers=numbers, append=append, **_):
            if next(numbers) == at:
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(append, 3, work_dir="other machine").result()

        client = s3_server.client()
        client.meta.events.register("before-send.s3", rival)
        append(2, filesystem=client)
        if next(numbers) <= at:
            break
        assert len(expected) > exists, at
        assert objects.ids(out, objects.listed(out)[0]) == sorted(expected), at
        append(4)
        assert objects.settled(out) == sorted(expected) and 4 in expected, at


@pytest.mark.parametrize(("first", "second"), [("replace", "replace"), ("compact", "append")])
def test_a_rival_for_reused_names_at_each_request(s3_server, bucket, objects, first, second):
    def run(kind, id, out, expected, **more):
        try:
            if kind == "compact":
                etl.compact(out, **more)
            else:
                dump(f"a{id}", out, if_exists=kind, file_name="feed_{_file}.csv", **more)
                expected[:] = [*expected, id] if kind == "append" else [id]
        except OutputError as error:
            assert "again" in error.cure, error
            return False
        return True

    for at in itertools.count():
        out, numbers, expected, won = f"{bucket}/{at}", itertools.count(), [1, 2], []
        dump("a1 a2", out, file_name="feed_{_file}.csv", max_file_rows=1)

        def rival(request, at=at, numbers=numbers, out=out, expected=expected, won=won, **_):
            if request.method not in ("GET", "HEAD") and next(numbers) == at:
                with ThreadPoolExecutor(1) as pool:
                    won.append(pool.submit(run, second, 4, out, expected, work_dir="other machine").result())

        client = s3_server.client()
        client.meta.events.register("before-send.s3", rival)
        won.append(run(first, 3, out, expected, filesystem=client))
        if next(numbers) <= at:
            break
        assert sorted(won) == [False, True], at
        assert objects.ids(out, objects.listed(out)[0]) == expected, at
        assert run("append", 5, out, expected) and objects.settled(out) == expected, at


def test_another_machine_takes_over_chosen_names_once_the_lease_ends(bucket, objects, runner, monkeypatch):
    dump("a1", bucket, file_name="feed.csv")
    write("new.csv", "k,id\na,2\n")
    form = ("--format", "csv", "--partition-by", "k", "--file-name", "feed.csv", "--if-exists", "replace")
    runner("dump", "new.csv", bucket, *form, at=0, matching="/feed.csv", status=-9)
    options = {"file_name": "feed.csv", "if_exists": "replace", "work_dir": "other machine"}
    with pytest.raises(OutputError, match=r"if it was stopped, after \d\d:\d\d:\d\d UTC"):
        dump("a3", bucket, **options)
    later = SimpleNamespace(time=lambda: time.time() + 15 * 60)
    monkeypatch.setattr("etl.destinations.in_place.time", later)
    dump("a3", bucket, **options)
    assert objects.settled(bucket) == [3]


def test_racing_appends_lose_nothing(bucket, objects):
    def append(machine):
        for id in range(machine * 10, machine * 10 + 4):
            for _ in range(50):
                try:
                    dump(f"a{id}", bucket, if_exists="append", work_dir=f"machine {machine}")
                    break
                except OutputError as error:
                    assert "again" in error.cure

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(append, (1, 2)))
    dump("", bucket, if_exists="append")
    assert objects.settled(bucket) == [10, 11, 12, 13, 20, 21, 22, 23]


@pytest.mark.parametrize("kind", ["pyarrow", "boto3"])
def test_the_callers_own_filesystem(s3_server, bucket, objects, monkeypatch, kind):
    settings = s3_server.environment
    filesystem = objects.client
    if kind == "pyarrow":
        keys = {"access_key": settings["AWS_ACCESS_KEY_ID"], "secret_key": SECRET_KEY}
        filesystem = fs.S3FileSystem(**keys, endpoint_override=s3_server.endpoint, region="us-east-1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not this one")
    for text in ("a1", "a2"):
        dump(text, bucket, if_exists="append", cursor="id", filesystem=filesystem)
    etl.compact(bucket, filesystem=filesystem)
    assert objects.settled(bucket) == [1, 2] and etl.verify(bucket, filesystem=filesystem).ok
    etl.dump(bucket, "copy.jsonl", filesystem=filesystem)
    assert list(etl.read("copy.jsonl")) == list(etl.read(bucket, filesystem=filesystem)) == rows("a1 a2")


def test_a_filesystem_for_each_side():
    write("there/in.csv", "id\n1\n"), os.mkdir("here")
    source, out = (
        fs.SubTreeFileSystem(os.path.abspath(each), fs.LocalFileSystem()) for each in ("there", "here")
    )
    for _ in range(2):
        etl.dump("in.csv", "out", source_filesystem=source, filesystem=out, if_exists="append")
    assert list(etl.read("here/out")) == [{"id": 1}] and etl.verify("here/out").ok


def test_many_partitions_stay_within_the_budget(bucket, objects):
    write("in.csv", "id,k\n" + "".join(f"{id},{id % 1100}\n" for id in range(100_000)))
    done = command("dump", "in.csv", bucket, "--partition-by", "k", "--memory", "192MiB", "--json")
    assert json.loads(done.stdout)["peak_memory_bytes"] < 192 * 2**20
    assert len(objects.keys(bucket)) == 1102
