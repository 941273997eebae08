"""Which files a folder or a glob stands for."""

import os
from pathlib import Path

import pytest

import etl
from tests.tools import write


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("source", ["*.csv", "."])
def test_a_link_and_its_target_are_read_once(link, source):
    write("b.csv", "n\n1\n"), write("c.csv", "n\n1\n")
    link("b.csv", "a-latest.csv")
    assert list(etl.read(source)) == [{"n": 1}, {"n": 1}]


def test_a_link_to_a_partition_is_read_under_the_partitions_own_name():
    write("in/day=2/a.csv", "n\n1\n")
    os.symlink("day=2", "in/day=0")
    assert list(etl.read("in/*/*.csv")) == [{"n": 1, "day": 2}]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_equal_files_that_are_stored_once_count_in_each_partition(link):
    for day in (1, 2):
        os.makedirs(f"in/day={day}")
        link(os.path.abspath(write("content", "n\n1\n")), f"in/day={day}/a.csv")
    assert list(etl.read("in")) == [{"n": 1, "day": 1}, {"n": 1, "day": 2}]


@pytest.mark.parametrize(
    ("sort", "log"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/00000-1a.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_folder_is_refused_by_name_however_it_is_reached(sort, log):
    write(f"lake/t/{log}", "{}")
    for name in ("lake/t/a.parquet", "lake/t/data/k=1/b.parquet", "lake/plain/c.parquet"):
        etl.dump([{"n": 1}], name)
    globs = ["lake/t/*.parquet", "lake/*/*.parquet", "lake/**/*.parquet", "lake/t/data/*/*.parquet"]
    whole = ["lake/t"] if sort == "Hudi" else []  # The others are read by their logs.
    for source in [*whole, "lake", "lake/t/data/k=1", *globs]:
        with pytest.raises(etl.UsageError, match=rf"lake/t: this is an? {sort} table"):
            etl.dump(source, "out.csv")
    for source in ("lake/t/a.parquet", "lake/plain", "lake/*/c.parquet"):
        assert list(etl.read(source)) == [{"n": 1}]


@pytest.mark.parametrize("out", ["out.avro", "out.ORC", "out.jsonn", "out.cvs", "out.parqet", "out.csv.gzip"])
def test_an_output_that_looks_like_another_kind_of_file_is_refused(out):
    with pytest.raises(etl.UsageError, match="cannot be written"):
        etl.dump([{"n": 1}], out)
    assert not os.listdir()


@pytest.mark.parametrize("out", ["out/orders.v2", "out.avro/", "app.logs", "shop.orders", "2026.01"])
def test_a_folder_may_have_a_dot_in_its_name(out):
    etl.dump([{"n": 1}], out)
    etl.dump([{"n": 2}], out.rstrip("/"), if_exists="append")
    assert len(list(Path(out).glob("*.parquet"))) == 2


def test_a_glob_within_a_folder_that_has_brackets_in_its_name():
    write("r[1]/a.csv", "id\n1\n")
    write("r1/a.csv", "id\n2\n")
    assert list(etl.read("r[1]/*.csv")) == [{"id": 1}]
    assert list(etl.read("r[12]/*.csv")) == [{"id": 2}]
