"""Finding an Iceberg table: in a catalog of PyIceberg's configuration, or in the one beside its folder."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.utils.config import Config

from etl.core.store import Store
from etl.errors import SourceError, UsageError, unknown_name
from etl.lake.iceberg_io import SETTINGS, plain_location
from etl.values.frozen import frozen

BESIDE = "_iceberg_catalog.db"
_DEFAULT = "default"  # the name of that catalog, and of its one namespace
_CATALOG_TABLES = 2
_METADATA = re.compile(r"v?(\d+)(?:-[^/]*?)?(?:\.gz)?\.metadata\.json(?:\.gz)?")


@frozen
class Listing:
    """A table's name in a catalog, where it may not be yet."""

    catalog: Catalog
    name: tuple[str, ...]

    @classmethod
    def configured(cls, catalog: str, location: str) -> Listing:
        """`location` is `namespace.table`, or a folder whose last two names are those."""
        settings = Config()
        own: dict[str, Any] | None = settings.get_catalog_config(catalog)
        if own is None:
            error = unknown_name("catalog", catalog, settings.get_known_catalogs(), place="--catalog")
            error.cure += " PyIceberg reads them from .pyiceberg.yaml and PYICEBERG_CATALOG__ variables."
            raise error
        name = tuple(location.split("."))
        if "/" in location:
            *_, namespace, table = (location if "://" in location else os.path.abspath(location)).split("/")
            name = (namespace.removesuffix(".db"), table)
        if len(name) < 2 or not all(name):
            raise UsageError("this is no table's name", place=location, cure="Write it like sales.orders.")
        return cls(load_catalog(catalog, **(own | SETTINGS)), name)

    @classmethod
    def beside(cls, folder: Path) -> Listing:
        """Makes the catalog if there is none."""
        from pyiceberg.catalog.sql import SqlCatalog
        from sqlalchemy.exc import OperationalError

        uri = f"sqlite:///{quote(str(folder.with_name(BESIDE)))}"
        for _ in range(_CATALOG_TABLES):
            with suppress(OperationalError):  # A run into another table has just made one of them.
                return cls(SqlCatalog(_DEFAULT, uri=uri, **SETTINGS), (_DEFAULT, folder.name))
        return cls(SqlCatalog(_DEFAULT, uri=uri, **SETTINGS), (_DEFAULT, folder.name))

    def load(self) -> Table | None:
        try:
            return self.catalog.load_table(self.name)
        except (NoSuchTableError, NoSuchNamespaceError):
            return None

    def forget(self) -> None:
        with suppress(NoSuchTableError):
            self.catalog.drop_table(self.name)

    def make_namespace(self) -> None:
        if not self.catalog.namespace_exists(self.name[:-1]):
            try:
                self.catalog.create_namespace(self.name[:-1])
            except Exception:  # Each catalog has its own error for a racing run that has made it.
                if not self.catalog.namespace_exists(self.name[:-1]):
                    raise

    def usual_location(self) -> str:
        """Where the catalog would put the table. The transaction that says so is never committed."""
        self.make_namespace()
        return plain_location(
            self.catalog.create_table_transaction(self.name, Schema()).table_metadata.location
        )


def metadata_files(store: Store) -> list[tuple[int, str]]:
    """The version and the name of each metadata file in a table's folder, oldest first."""
    matches = (_METADATA.fullmatch(blob.name) for blob in store.within("metadata").walk(1))
    return sorted((int(match[1]), f"metadata/{match[0]}") for match in matches if match)


def newest_metadata(store: Store) -> str | None:
    """The current version of a table whose catalog we do not know, as far as its folder shows it."""
    files = metadata_files(store)
    if len(files) > 1 and files[-1][0] == files[-2][0]:
        problem = f"two metadata files claim to be version {files[-1][0]}, and only a catalog knows which is"
        raise SourceError(problem, place=store.location(), cure="Name the table's catalog with --catalog.")
    return files[-1][1] if files else None
