"""Whole runs, held to one contract on each kind of server."""

import csv
import gzip
import io
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import etl
from etl.errors import OutputError, SourceError
from etl.storage import locate
from tests.store_servers import AZURE_KEY
from tests.tools import write

STORES = [
    pytest.param(fixture, marks=pytest.mark.xdist_group(group))
    for fixture, group in [("bucket", "s3"), ("azure", "azure"), ("gcs", "gcs"), ("sftp", "sftp")]
]


@pytest.fixture(params=STORES)
def url(request):
    return request.getfixturevalue(request.param)


def rows(text):
    return [{"k": each[0], "id": int(each[1:])} for each in text.split()]


def dump(text, out, **options):
    return etl.dump(rows(text), out, format="csv", partition_by="k", **options)


def get(store, name):
    with store.find(name).open() as file:
        return file.read().decode()


def published(url):
    """The ids in the files that the manifest lists, or None. It must list only whole files."""
    store = locate(url)
    if store.find("_manifest.json") is None:
        return None
    files = json.loads(get(store, "_manifest.json"))["files"]
    texts = [get(store, each["path"]) for each in files]
    assert [len(text) for text in texts] == [each["bytes"] for each in files]
    return sorted(int(row["id"]) for text in texts for row in csv.DictReader(io.StringIO(text)))


def settled(url):
    """The ids of a dataset that has nothing left over."""
    store = locate(url)
    manifest = json.loads(get(store, "_manifest.json"))
    listed = [*manifest["files"], *([manifest["cursor"]["window"]] if manifest["cursor"] else [])]
    expected = {"_manifest.json", "_SUCCESS", *(each["path"] for each in listed)}
    assert {blob.name for blob in store.walk()} == expected
    return published(url)


def test_every_mode_and_command(url):
    dump("a1 b2", url)
    with pytest.raises(OutputError, match="exists already"):
        dump("c3", url)
    dump("b3", url, if_exists="append")
    assert etl.compact(url).notices == ["merged 2 files into 1"] and settled(url) == [1, 2, 3]
    dump("a4", url, if_exists="replace-partitions")
    assert settled(url) == [2, 3, 4] and list(etl.read(url, where="k == 'a'")) == rows("a4")
    dump("é6 /7 %8", url, if_exists="replace")
    assert settled(url) == [6, 7, 8] and {row["k"] for row in etl.read(url)} == {"é", "/", "%"}
    assert etl.verify(url).ok
    assert AZURE_KEY not in get(locate(url), "_manifest.json")


def test_one_file(url):
    out = f"{url}/out.parquet"
    assert etl.dump(rows("a1"), out).files == [out]
    with pytest.raises(OutputError, match="exists already"):
        etl.dump(rows("b2"), out)
    etl.dump(rows("b2"), out, if_exists="replace", done_file="out.ok")
    assert list(etl.read(out)) == rows("b2")
    assert sorted(blob.name for blob in locate(url).walk()) == ["out.ok", "out.parquet"]


def test_sources_and_appending_only_new_files(url):
    store = locate(url)
    store.put(Path(write("1", "id\n1\n")), "in/k=a/1.csv")
    etl.dump(f"{url}/in", "out", format="csv", if_exists="append")
    store.put(Path(write("2", gzip.compress(b"id\n2\n"))), "in/k=b/2 +é.csv.gz")
    store.put(Path("1"), "inner/3.csv")
    assert list(etl.read(f"{url}/in")) == list(etl.read(f"{url}/in/*/*.csv*")) == rows("a1 b2")
    assert etl.dump(f"{url}/in", "out", format="csv", if_exists="append").rows_written == 1
    for missing in ("none.csv", "in/*.json"):
        with pytest.raises(SourceError, match=r"no such file|no file matches"):
            list(etl.read(f"{url}/{missing}"))
    with pytest.raises(OutputError, match="etl did not write"):
        dump("a1", f"{url}/in", if_exists="replace")


def test_of_racing_appends_each_lands_whole_or_says_that_it_lost(url):
    def append(id):
        try:
            dump(f"a{id}", url, if_exists="append", work_dir=f"machine-{id}")
        except OutputError as error:
            assert "another run" in error.problem
            return []
        return [id]

    dump("a0", url)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(append, [1, 2])
    dump("a9", url, if_exists="append")
    assert (first or second) and settled(url) == [0, *first, *second, 9]


@pytest.mark.parametrize(
    ("options", "after"),
    [(("append", "--cursor", "id"), [1, 2]), (("replace", "--file-name", "feed.csv"), [2])],
)
def test_a_kill_at_each_step_of_a_commit(url, store_runner, options, after):
    write("new.csv", "id\n2\n")
    outs = (f"{url}/{number}" for number in itertools.count())
    same = {options[1].strip("-").replace("-", "_"): options[2], "format": "csv", "if_exists": options[0]}

    def prepare():
        etl.dump([{"id": 1}], out := next(outs), **same)
        return ["dump", "new.csv", out, "--format", "csv", "--if-exists", *options]

    seen = set()
    step = "etl.sftp" if url.startswith("sftp") else "request"
    for arguments, run in store_runner.at_each_step(prepare, matching=step):
        seen.add(tuple(published(arguments[2])))
        etl.dump("new.csv", arguments[2], **same)
        assert settled(arguments[2]) == after, run.steps
    assert seen == {(1,), tuple(after)}


@pytest.mark.parametrize("first_mode", ["append", "fail"])
def test_a_file_that_grows_or_is_put_again_is_taken_once(url, first_mode):
    store = locate(url)
    for text, mode in [("id\n1\n", first_mode), ("id\n1\n", "append"), ("id\n1\n2\n", "append")]:
        store.put(Path(write("a.csv", text)), "in/a.csv")
        etl.dump(f"{url}/in/*.csv", "out", if_exists=mode)
    if store.renames:
        store.rename("in/a.csv", "in/b.csv", new=True)
        etl.dump(f"{url}/in/*.csv", "out", if_exists="append")
    if url.startswith("sftp:"):
        store.put(Path(write("a.csv", "id\n1\n2\n3\n")), "in/b.csv")
        etl.dump(f"{url}/./in//b.csv", "out", if_exists="append")
    assert [row["id"] for row in etl.read("out")] == [1, 2, 3][: 3 if url.startswith("sftp:") else 2]
