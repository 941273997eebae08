"""Delta and Iceberg tables as other programs see and change them."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pytest

from tests import stopping


class Delta:
    format = "delta"

    def table(self, path):
        import deltalake

        return deltalake.DeltaTable(path)

    def exists(self, path):
        return any(Path(path, "_delta_log").glob("*.json"))

    def arrow(self, path):
        return pa.table(self.table(path).scan())

    def polars(self, path):
        import polars

        return polars.scan_delta(os.path.abspath(path))

    def versions(self, path):
        return self.table(path).version() + 1

    def create(self, path, rows, partition_by=(), **options):
        import deltalake

        deltalake.write_deltalake(path, _arrow(rows), partition_by=list(partition_by) or None, **options)

    def append(self, path, rows, mode="append"):
        import deltalake

        deltalake.write_deltalake(path, _arrow(rows), mode=mode)

    def overwrite(self, path, rows):
        self.append(path, rows, "overwrite")

    def compact(self, path):
        assert self.table(path).optimize.compact()["numFilesRemoved"]

    def delete(self, path, condition):
        self.table(path).delete(condition)

    def roll_back(self, path, commits=1):
        table = self.table(path)
        table.restore(table.version() - commits)

    def forget_history(self, path):
        self.table(path).alter.set_table_properties({"delta.logRetentionDuration": "interval 0 days"})
        self.table(path).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
        table = self.table(path)
        table.create_checkpoint()
        table.cleanup_metadata()
        assert not Path(path, "_delta_log", f"{0:020}.json").exists()


class Iceberg:
    format = "iceberg"

    def catalog(self, path):
        from pyiceberg.catalog.sql import SqlCatalog

        catalog = SqlCatalog("default", uri=f"sqlite:///{Path(path).absolute().parent}/_iceberg_catalog.db")
        catalog.create_namespace_if_not_exists("default")
        return catalog

    def table(self, path):
        return self.catalog(path).load_table(("default", Path(path).name))

    def exists(self, path):
        return self.catalog(path).table_exists(("default", Path(path).name))

    def arrow(self, path):
        return self.table(path).scan().to_arrow()

    def polars(self, path):
        import polars

        return polars.scan_iceberg(self.table(path).metadata_location, reader_override="native")

    def versions(self, path):
        return len(self.table(path).snapshots())

    def create(self, path, rows, partition_by=(), **options):
        rows, location = _arrow(rows), Path(path).absolute().as_uri()
        table = self.catalog(path).create_table(
            ("default", Path(path).name), rows.schema, location, **options
        )
        with table.update_spec() as spec:
            for column in partition_by:
                spec.add_identity(column)
        table.append(rows)

    def append(self, path, rows):
        self.table(path).append(_arrow(rows))

    def overwrite(self, path, rows):
        self.table(path).overwrite(_arrow(rows))

    def compact(self, path):
        self.overwrite(path, self.arrow(path))

    def delete(self, path, condition):
        self.table(path).delete(condition)

    def roll_back(self, path, commits=1):
        for _ in range(commits):
            table = self.table(path)
            table.manage_snapshots().rollback_to_snapshot(
                table.current_snapshot().parent_snapshot_id
            ).commit()

    def forget_history(self, path):
        table = self.table(path)
        older = [each.snapshot_id for each in table.snapshots() if each != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(older).commit()
        live = {Path(task.file.file_path).name for task in self.table(path).scan().plan_files()}
        for file in Path(path, "data").rglob("*.parquet"):
            if file.name not in live:
                file.unlink()


LAKES = {"delta": Delta(), "iceberg": Iceberg()}


def _arrow(rows):
    return rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)


def ordered(rows):
    return sorted(rows, key=lambda row: json.dumps(row, default=str, sort_keys=True))


def rows_of(lake, path):
    """The table's rows, on which its own library and Polars must agree."""
    rows = ordered(lake.arrow(path).to_pylist())
    assert ordered(lake.polars(path).collect().to_dicts()) == rows
    return rows


def column(lake, path, name="id"):
    return sorted(lake.arrow(path)[name].to_pylist())


@pytest.fixture(params=LAKES)
def lake(request):
    return LAKES[request.param]


@pytest.fixture(scope="session")
def lake_runner():
    """A `runner` that has the libraries loaded."""
    with stopping.running() as runner:
        runner.preload = [
            "etl.lake.delta",
            "etl.lake.iceberg",
            "pyiceberg.catalog.sql",
            "sqlalchemy.dialects.sqlite",
        ]
        yield runner
