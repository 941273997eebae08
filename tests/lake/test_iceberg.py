"""What only Iceberg tables have."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import BucketTransform
from pyiceberg.typedef import Record
from pyiceberg.types import LongType, StringType

import etl
from tests.lakes import LAKES, column, ordered, rows_of
from tests.tools import command, tree

iceberg = LAKES["iceberg"]


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    """A catalog named `prod` in PyIceberg's configuration."""
    settings = {"uri": f"sqlite:///{tmp_path}/prod.db", "warehouse": f"file://{tmp_path}/warehouse"}
    for name, value in settings.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__PROD__{name.upper()}", value)
    return SqlCatalog("prod", **settings)


def test_a_named_catalog(catalog):
    etl.dump([{"id": 1}], "sales.orders", format="iceberg", catalog="prod")
    etl.dump([{"id": 2}], "sales.orders", catalog="prod", if_exists="append")
    etl.compact("warehouse/sales/orders", catalog="prod")
    assert catalog.load_table("sales.orders").scan().to_arrow()["id"].to_pylist() == [1, 2]
    assert etl.verify("sales.orders", catalog="prod").files == 1
    assert command("dump", "sales.orders", "-", "--catalog", "prod", "--format", "csv").stdout == "id\n1\n2\n"
    assert sorted(path.name for path in Path().iterdir()) == ["prod.db", "warehouse"]
    with pytest.raises(etl.UsageError, match="Did you mean 'prod'"):
        etl.dump([{"id": 1}], "sales.orders", catalog="prd")
    with pytest.raises(etl.SourceError, match="no such Iceberg table"):
        list(etl.read("sales.other", catalog="prod"))


def test_without_its_catalog_a_table_is_read_but_not_written(catalog):
    catalog.create_namespace("sales")
    rows = pa.table({"id": [1, 2]})
    table = catalog.create_table("sales.orders", rows.schema)
    table.append(rows)
    table.delete("id = 1")
    result = etl.dump("warehouse/sales/orders", "out.csv")
    assert Path("out.csv").read_text() == "id\n2\n"
    assert "--catalog" in result.notices[0]
    with pytest.raises(etl.UsageError, match="belongs to another catalog"):
        etl.dump([{"id": 3}], "warehouse/sales/orders", if_exists="append")
    newest = Path(table.metadata_location.removeprefix("file://"))
    shutil.copy(newest, newest.with_name(newest.name[:6] + "rival.metadata.json"))
    with pytest.raises(etl.SourceError, match="two metadata files"):
        list(etl.read("warehouse/sales/orders"))


def test_a_copy_is_not_taken_for_its_original():
    etl.dump([{"id": 1}], "a/t", format="iceberg")
    shutil.copytree("a", "b")
    with pytest.raises(etl.SourceError, match="says that it lies in"):
        etl.dump([{"id": 2}], "b/t", if_exists="append")
    assert column(iceberg, "a/t") == [1]


def test_columns_follow_their_ids_through_renames_and_drops():
    who = pa.array([{"x": 1, "y": 2}])
    iceberg.create("t", pa.table({"a": pa.array([1], pa.int32()), "b": ["old"], "c": ["kept"], "who": who}))
    with iceberg.table("t").update_schema() as schema:
        schema.update_column("a", LongType()).delete_column("b").rename_column("c", "d")
        schema.rename_column("who.x", "z").delete_column("who.y")
    with iceberg.table("t").update_schema() as schema:
        schema.add_column("b", StringType())
    old = {"a": 1, "d": "kept", "who": {"z": 1}, "b": None}
    assert list(etl.read("t", where="d == 'kept' and a == 1")) == [old]
    new = {"a": 2, "d": "x", "who": {"z": 2}, "b": "y"}
    etl.dump([new], "t", if_exists="append")
    etl.compact("t")
    assert rows_of(iceberg, "t") == [old, new]


def test_our_files_follow_a_rename_too():
    etl.dump([{"a": 1, "b": [{"c": 2}]}], "t", format="iceberg")
    with iceberg.table("t").update_schema() as schema:
        schema.rename_column("a", "x").rename_column("b.element.c", "y")
    assert rows_of(iceberg, "t") == list(etl.read("t")) == [{"x": 1, "b": [{"y": 2}]}]


def test_files_of_an_earlier_partition_spec():
    iceberg.create("t", [{"id": 1, "k": "a"}, {"id": 2, "k": "b"}])
    with iceberg.table("t").update_spec() as spec:
        spec.add_identity("k")
    etl.dump([{"id": 3, "k": "a"}], "t", if_exists="append")
    assert ordered(etl.read("t", where="k == 'a'")) == [{"id": 1, "k": "a"}, {"id": 3, "k": "a"}]
    with pytest.raises(etl.UsageError, match="an earlier partition spec"):
        etl.dump([{"id": 4, "k": "a"}], "t", if_exists="replace-partitions")
    etl.dump([{"id": 4, "k": "a"}], "t", if_exists="replace", partition_by="k")
    assert column(iceberg, "t") == [4]


def test_buckets_are_read_but_not_written():
    iceberg.create("t", [{"id": 1}])
    with iceberg.table("t").update_spec() as spec:
        spec.add_field("id", BucketTransform(4))
    assert list(etl.read("t")) == [{"id": 1}]
    with pytest.raises(etl.UsageError, match=r"bucket\[4\]"):
        etl.dump([{"id": 2}], "t", if_exists="append")


def test_delete_files_are_refused_by_name():
    iceberg.create("t", [{"id": 1}])
    table = iceberg.table("t")
    deletes = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=f"{table.location()}/data/deletes.parquet",
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=1,
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)
    before = tree()
    for run in (lambda: list(etl.read("t")), lambda: etl.dump([{"id": 2}], "t", if_exists="append")):
        with pytest.raises(etl.UsageError, match="this Iceberg table has delete files"):
            run()
    assert tree() == before


def test_a_table_of_the_first_format_version():
    iceberg.create("t", [{"id": 1, "k": "a"}, {"id": 2, "k": "b"}], ["k"], properties={"format-version": "1"})
    etl.dump([{"id": 3, "k": "a"}], "t", if_exists="replace-partitions")
    assert [row["id"] for row in rows_of(iceberg, "t")] == [2, 3]


def test_many_commits_leave_few_manifests(monkeypatch):
    monkeypatch.setattr("etl.lake.iceberg_commit._SMALL_MANIFESTS", 3)
    with etl.Writer("t", format="iceberg", if_exists="append") as writer:
        for number in range(6):
            writer.write({"id": number})
            writer.commit()
    table = iceberg.table("t")
    assert len(table.current_snapshot().manifests(table.io)) <= 3
    assert [row["id"] for row in etl.read("t")] == column(iceberg, "t") == list(range(6))


def test_on_s3(bucket, s3_server, tmp_path, monkeypatch):
    with pytest.raises(etl.UsageError, match="needs a catalog"):
        etl.dump([{"id": 1}], bucket, format="iceberg")
    settings = {"uri": f"sqlite:///{tmp_path}/prod.db", "warehouse": bucket}
    for name, value in settings.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__PROD__{name.upper()}", value)
    for ids in ([1], [1, 2]):
        rows = [{"id": id, "k": "x/y"} for id in ids]
        etl.dump(rows, "sales.orders", catalog="prod", partition_by="k", key="id", if_exists="merge")
    assert list(etl.read("sales.orders", catalog="prod")) == list(etl.read(f"{bucket}/sales/orders")) == rows
    environment = s3_server.environment
    settings |= {
        "s3.endpoint": environment["AWS_ENDPOINT_URL"],
        "s3.region": "us-east-1",
        "s3.access-key-id": environment["AWS_ACCESS_KEY_ID"],
        "s3.secret-access-key": environment["AWS_SECRET_ACCESS_KEY"],
    }
    table = SqlCatalog("prod", **settings).load_table("sales.orders")
    assert ordered(table.scan().to_arrow().to_pylist()) == rows


def test_a_column_cannot_have_the_name_of_a_nested_field():
    with pytest.raises(etl.DataError, match=r"'a.b' names both"):
        etl.dump([{"a.b": 1, "a": {"b": 7}}], "t", format="iceberg")
