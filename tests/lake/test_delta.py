"""What only Delta tables have."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.storage import locate
from tests.lakes import LAKES, column
from tests.tools import tree

delta = LAKES["delta"]


def add_to_log(*actions):
    version = len(list(Path("t/_delta_log").glob("*.json")))
    Path(f"t/_delta_log/{version:020}.json").write_text("".join(json.dumps(each) + "\n" for each in actions))


def add_file(name):
    file = {"path": name, "partitionValues": {}, "size": Path("t", name).stat().st_size}
    add_to_log({"add": file | {"modificationTime": 0, "dataChange": True}})


def first_action(name):
    lines = Path(f"t/_delta_log/{0:020}.json").read_text().splitlines()
    return next(action[name] for action in map(json.loads, lines) if name in action)


def test_only_live_rows_are_read():
    delta.create("t", [{"id": 1, "v": "old"}, {"id": 2, "v": "gone"}])
    delta.table("t").delete("id = 2")
    delta.table("t").update({"v": "'new'"})
    assert list(etl.read("t")) == [{"id": 1, "v": "new"}]
    with pytest.raises(etl.UsageError, match="Give that folder itself"):
        list(etl.read("t/*.parquet"))


def test_files_from_before_a_column_was_added():
    delta.create("t", [{"id": 1, "who": {"a": 1}}])
    delta.create("t", [{"id": 2, "who": {"a": 2, "b": "x"}, "n": 5}], mode="append", schema_mode="merge")
    assert list(etl.read("t", where="n is None")) == [{"id": 1, "who": {"a": 1, "b": None}, "n": None}]


def test_sparks_timestamps_and_a_file_with_no_statistics():
    rows = pa.table({"at": [datetime(2026, 1, 2, 3, 4, 5, 6, UTC)]})
    delta.create("t", rows.slice(0, 0))
    pq.write_table(rows, "t/old.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    add_file("old.parquet")
    assert list(etl.read("t", where="at > '2026-01-01'")) == rows.to_pylist()


def test_a_file_that_the_library_cannot_name_as_the_log_does_is_not_replaced():
    rows = pa.table({"id": [1, 2]})
    delta.create("t", rows.slice(0, 0))
    pq.write_table(rows, "t/é.parquet")
    add_file("é.parquet")
    etl.dump([{"id": 3}], "t", if_exists="append")
    with pytest.raises(etl.UsageError, match="would escape differently"):
        etl.delete("t", where="id == 1")
    assert column(delta, "t") == [1, 2, 3]


def test_bounds_that_were_cut_to_milliseconds_lose_no_row():
    delta.create("t", [{"at": datetime(2026, 1, 1, 0, 0, 0, 999)}])
    assert len(list(etl.read("t", where="at > '2026-01-01 00:00:00.000500'"))) == 1


def constrain():
    delta.table("t").alter.add_constraint({"positive": "id > 0"})


def generate():
    metadata = first_action("metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["metadata"] = {"delta.generationExpression": "1"}
    protocol = {"minReaderVersion": 1, "minWriterVersion": 4}
    add_to_log({"protocol": protocol}, {"metaData": metadata | {"schemaString": json.dumps(schema)}})


def track_rows():
    add_to_log(
        {"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["icebergCompatV2"]}}
    )


@pytest.mark.parametrize(
    ("settings", "change", "feature"),
    [
        ({"delta.enableDeletionVectors": "true"}, None, "deletion vectors"),
        ({"delta.columnMapping.mode": "name"}, None, "column mapping"),
        ({"delta.appendOnly": "true"}, None, "delta.appendOnly"),
        ({}, constrain, "the check constraint 'positive'"),
        ({}, generate, "generated columns"),
        ({}, track_rows, "the feature icebergCompatV2"),
    ],
)
def test_a_feature_that_we_cannot_honour_is_refused_by_name(settings, change, feature):
    delta.create("t", [{"id": 1}], configuration=settings)
    if change:
        change()
    before = tree()
    with pytest.raises(etl.UsageError, match=f"this Delta table has {feature}"):
        etl.dump([{"id": 2}], "t", if_exists="replace")
    assert tree() == before


def test_a_table_with_deletion_vectors_is_not_read():
    delta.create("t", [{"id": 1}, {"id": 2}], configuration={"delta.enableDeletionVectors": "true"})
    assert len(list(etl.read("t"))) == 2
    file = first_action("add")
    vector = {
        "storageType": "u",
        "pathOrInlineDv": "0" * 20,
        "offset": 1,
        "sizeInBytes": 34,
        "cardinality": 1,
    }
    add_to_log(
        {"remove": {"path": file["path"], "dataChange": True}}, {"add": file | {"deletionVector": vector}}
    )
    with pytest.raises(etl.UsageError, match="deletion vectors"):
        list(etl.read("t"))


def test_a_damaged_log_gives_a_message():
    delta.create("t", [{"id": 1}])
    Path(f"t/_delta_log/{0:020}.json").write_text("{")
    with pytest.raises(etl.SourceError, match="the Delta library failed"):
        list(etl.read("t"))


def test_an_append_only_table_takes_appends_and_compaction():
    delta.create("t", [{"id": 1}], configuration={"delta.appendOnly": "true"})
    etl.dump([{"id": 2}], "t", if_exists="append")
    etl.compact("t")
    assert column(delta, "t") == [1, 2]


@pytest.mark.parametrize("name", ["x#1", "q?z", "p%41", "a b"])
def test_a_name_on_s3_that_a_url_would_cut(bucket, name):
    etl.dump([{"id": 1}], f"{bucket}/{name}", format="delta")
    assert all(blob.name.startswith(f"{name}/") for blob in locate(bucket).walk())
    assert list(etl.read(f"{bucket}/{name}")) == [{"id": 1}]


def test_on_s3(bucket, s3_server):
    import deltalake

    def night(*ids):
        rows = [{"id": id, "k": "x/y"} for id in ids]
        etl.dump(rows, bucket, format="delta", partition_by="k", cursor="id", key="id", if_exists="merge")

    night(1)
    night(1, 2)
    etl.compact(bucket)
    settings = s3_server.environment | {"AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
    rows = pa.table(deltalake.DeltaTable(bucket, storage_options=settings).scan()).to_pylist()
    assert rows == list(etl.read(bucket)) == [{"id": 1, "k": "x/y"}, {"id": 2, "k": "x/y"}]
    assert etl.verify(bucket)

    def overtaken():
        yield {"id": 3, "k": "x/y"}
        etl.dump([{"id": 3, "k": "x/y"}], bucket, cursor="id", if_exists="merge", work_dir="other")

    with pytest.raises(etl.OutputError, match="published to it first"):
        etl.dump(overtaken(), bucket, cursor="id", if_exists="merge")
    assert len(list(etl.read(bucket))) == 3
