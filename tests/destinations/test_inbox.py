"""Delivering into a folder whose owner keeps other files there and takes ours away."""

import itertools
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import etl
from etl.errors import OutputError, UsageError
from etl.storage import locate
from tests.tools import manifest, tree, write

pytestmark = pytest.mark.xdist_group("sftp")


class Partner:
    """The inbox's owner, who sees it on their own disk."""

    def __init__(self, url, folder):
        self.url, self.folder, self.ids = url, Path(folder), []
        locate(url).put(Path(write("theirs", "theirs")), "README.txt")

    def take(self):
        """Take the delivered files, each of which must be whole."""
        names = sorted(self.folder.rglob("[!.]*.csv"))
        for path in names:
            header, *ids, end = path.read_text().split("\n")
            assert (header, end) == ("id", "")
            self.ids = sorted([*self.ids, *map(int, ids)])
            path.unlink()
        return [path.name for path in names]

    def clear_hidden_files(self):
        for path in self.folder.rglob(".*"):
            path.unlink()


@pytest.fixture
def partner(sftp, sshd):
    return Partner(sftp, sftp.removeprefix(sshd.url))


def deliver(ids, partner, **options):
    options = {"format": "csv", "state_dir": "state", "if_exists": "append", **options}
    return etl.dump([{"id": id} for id in ids], partner.url, **options)


def test_each_row_is_sent_once_and_nothing_else_is_left(partner):
    options = {"cursor": "id", "file_name": "FEED_{_file:03}.csv"}
    assert deliver([1, 2], partner, **options).files == [f"{partner.url}/FEED_001.csv"]
    assert tree(partner.folder) == ["FEED_001.csv", "README.txt"]
    partner.take()
    assert deliver([1, 2], partner, **options).files == []
    deliver([1, 2, 3], partner, **options)
    assert (partner.take(), partner.ids, tree(partner.folder)) == (
        ["FEED_002.csv"],
        [1, 2, 3],
        ["README.txt"],
    )
    assert [each["path"] for each in manifest("state")["files"]] == ["FEED_001.csv", "FEED_002.csv"]
    assert [Path(name).name for name in tree("state/sent")] == ["FEED_002.csv"]


def test_a_writer_delivers_each_commit_and_merges_none():
    partner = Partner("inbox", "inbox")
    with etl.Writer("inbox", format="csv", if_exists="append", state_dir="state") as writer:
        for id in range(20):
            writer.write({"id": id})
            writer.commit(state=id)
            partner.take()
    assert (partner.ids, tree("inbox")) == (list(range(20)), ["README.txt"])


def test_each_table_has_its_own_state():
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id")
    with pytest.raises(UsageError, match="a place of its own"):
        etl.dump("shop.db", "inbox/{table}", table="*", state_dir="state")
    etl.dump(
        "shop.db", "inbox/{table}", table="*", format="csv", file_name="f.csv", state_dir="state/{table}"
    )
    assert tree("inbox") == ["a/f.csv", "b/f.csv"]
    assert manifest("state/a")["rows"] == manifest("state/b")["rows"] == 1


def test_bad_rows_stay_in_the_state_folder(partner):
    write("in.jsonl", '{"id": 1}\n{bad\n')
    result = etl.dump("in.jsonl", partner.url, format="csv", state_dir="state", max_rejects=1)
    assert Path(result.rejects[0]).parent == Path("state").resolve()
    assert len(partner.take()) == 1 and tree(partner.folder) == ["README.txt"]


def test_replace_withdraws_only_our_own_files(partner):
    deliver([1], partner)
    with pytest.raises(OutputError, match="delivered to it already"):
        deliver([2], partner, if_exists="fail")
    with pytest.raises(OutputError, match="--allow-empty"):
        deliver([], partner, if_exists="replace")
    deliver([2], partner, if_exists="replace")
    assert len(partner.take()) == 1 and (partner.ids, tree(partner.folder)) == ([2], ["README.txt"])


def test_what_is_refused_delivers_nothing(partner):
    with pytest.raises(OutputError, match=r"README\.txt: it exists already"):
        deliver([1], partner, file_name="README.txt")
    assert (partner.folder / "README.txt").read_text() == "theirs"
    with pytest.raises(UsageError, match="cannot be rewritten"):
        deliver([1], partner, widen=True)
    with pytest.raises(UsageError, match="--file-name"):
        etl.dump([{"id": 1}], f"{partner.url}/a.csv", state_dir="state")
    etl.dump([{"id": 1}], "dataset")
    with pytest.raises(UsageError, match="belongs to a dataset"):
        deliver([1], partner, state_dir="dataset")
    assert tree(partner.folder) == ["README.txt"]
    deliver([1], partner)
    with pytest.raises(UsageError, match="belongs to the inbox sftp://"):
        etl.dump([{"id": 1}], "another", state_dir="state", if_exists="append")


@pytest.mark.parametrize(
    ("where", "mode", "step"),
    [("sftp", "append", "etl.sftp"), ("disk", "append", "os.rename"), ("disk", "replace", "os.rename")],
)
def test_a_kill_at_each_step_while_the_partner_takes_files(request, store_runner, where, mode, step):
    """The source has no cursor and is no file, so only the state folder knows what was sent."""
    write("new.py", "def rows():\n    return [{'id': 1}, {'id': 2}]\n")
    url = request.getfixturevalue("sftp") if where == "sftp" else "inboxes"
    folder = url[url.index("/", len("sftp://")) :] if where == "sftp" else url
    numbers, partners = itertools.count(), []

    def prepare():
        number = next(numbers)
        partners.append(Partner(f"{url}/{number}", f"{folder}/{number}"))
        options = f"--format csv --max-file-rows 1 --if-exists {mode} --state-dir state/{number}"
        return ["dump", "new.py:rows", partners[-1].url, *options.split(), "--done-file", "DONE"]

    for arguments, run in store_runner.at_each_step(prepare, matching=step):
        partner = partners[-1]
        partner.take()
        assert partner.ids == [1, 2] or not (partner.folder / "DONE").exists(), run.steps
        store_runner(*arguments, status=0)
        partner.take()
        assert (partner.ids, tree(partner.folder)) == ([1, 2], ["DONE", "README.txt"]), run.steps


def test_if_hidden_files_are_cleared_too_no_row_is_lost_or_doubled_in_silence(store_runner):
    write("new.csv", "id\n1\n2\n")
    numbers, partners, questions = itertools.count(), [], 0

    def prepare():
        name = f"inbox-{next(numbers)}"
        partners.append(Partner(name, name))
        options = f"--format csv --max-file-rows 1 --if-exists append --state-dir {name}-state"
        return ["dump", "new.csv", name, *options.split()]

    for arguments, run in store_runner.at_each_step(prepare, matching="os.rename"):
        partner = partners[-1]
        partner.take()
        partner.clear_hidden_files()
        again = store_runner(*arguments)
        if again.status:
            questions += 1
            assert "no telling whether it was delivered" in again.stderr
            store_runner(*arguments, status=1)
            copy = Path(again.stderr.split("upload ")[1].split()[0])
            if int(copy.read_text().split()[1]) not in partner.ids:
                shutil.copy(copy, partner.folder)
            os.remove(f"{partner.url}-state/unconfirmed")
            store_runner(*arguments, status=0)
        partner.take()
        assert partner.ids == [1, 2], run.steps
    assert questions == 4  # These are the kills just before and just after each of the two renames.


def test_a_fixed_name_is_used_again_once_the_file_is_taken(partner):
    deliver([1], partner, file_name="ORDERS.csv")
    with pytest.raises(OutputError, match="Wait until it is taken"):
        deliver([2], partner, file_name="ORDERS.csv")
    for id in (2, 3):
        assert partner.take() == ["ORDERS.csv"]
        deliver([id], partner, file_name="ORDERS.csv")
    assert (partner.take(), partner.ids) == (["ORDERS.csv"], [1, 2, 3])
