"""A prefix in a bucket of Google Cloud Storage."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from etl.core.store import Blob, Conflict
from etl.errors import Error, OutputError, SourceError, UsageError, missing_extra
from etl.storage import transfer
from etl.storage.bucket import ABSENT, MARK, SimpleBucketStore, shared_client
from etl.units import MIB
from etl.values.frozen import frozen

try:
    import requests
    from google.api_core import exceptions
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.cloud.storage import Client
    from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
    from google.cloud.storage.retry import DEFAULT_RETRY
except ImportError:
    raise missing_extra("gcs", "reading or writing Google Cloud Storage") from None

RETRY = DEFAULT_RETRY.with_timeout(60)
_CHUNK_BYTES = 4 * MIB  # An upload holds one chunk in memory.
_SIGN_IN = "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`."


@frozen
class GcsStore(SimpleBucketStore):
    """A blob's stamp is its generation."""

    concurrency = 4

    @classmethod
    def at(cls, location: str) -> GcsStore:
        """The store at `gs://bucket/prefix`."""
        bucket, _, path = location.partition("://")[2].partition("/")
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
            cure = "Write it like gs://bucket/prefix."
            raise UsageError("the location does not begin with a bucket's name", place=location, cure=cure)
        return cls(f"gs://{bucket}", bucket, cls.root_at(path))

    @property
    def _bucket(self) -> Any:
        return shared_client(_new_client, ("GOOGLE_", "STORAGE_EMULATOR_HOST")).bucket(self.bucket)

    def describe(self, name: str) -> tuple[Blob, dict[str, str]] | None:
        with _explained(SourceError, self.location(name)):
            found = self._bucket.get_blob(self.key(name), retry=RETRY)
        return found and (Blob(self, name, found.size, str(found.generation)), found.metadata or {})

    def entries(self, folder: str, *, deep: bool) -> Iterator[Blob | str]:
        with _explained(SourceError, self.location()):
            delimiter = None if deep else "/"
            listing = self._bucket.list_blobs(prefix=self.root + folder, delimiter=delimiter, retry=RETRY)
            for page in listing.pages:
                for found in page:
                    yield Blob(self, found.name.removeprefix(self.root), found.size, str(found.generation))
                for prefix in page.prefixes:
                    yield prefix.removeprefix(self.root)

    def read_range(self, blob: Blob, position: int, count: int) -> bytes:
        with _explained(SourceError, blob.location):
            try:
                data: bytes = self._bucket.blob(self.key(blob.name)).download_as_bytes(
                    start=position,
                    end=position + count - 1,
                    raw_download=True,  # The bytes as they are stored, even if their encoding is gzip.
                    if_generation_match=int(blob.stamp),
                    checksum=None,  # The server has one only for the whole object.
                    retry=RETRY,
                )
            except (exceptions.NotFound, exceptions.PreconditionFailed):
                raise transfer.changed(blob.location) from None
        return data

    def upload(self, file: BinaryIO, name: str, expected: str | None, mark: str) -> None:
        size = file.seek(0, io.SEEK_END)
        generation = None if expected is None else 0 if expected == ABSENT else int(expected)
        with _explained(OutputError, self.location(name)):
            target = self._bucket.blob(self.key(name), chunk_size=_CHUNK_BYTES)
            target.metadata = {MARK: mark}
            # Given a size of up to 8 MiB, the library makes one request and holds two copies of the file.
            small = size if size <= MIB else None
            try:
                target.upload_from_file(
                    file, rewind=True, size=small, if_generation_match=generation, retry=RETRY
                )
            except exceptions.PreconditionFailed:
                raise Conflict(name) from None

    def remove(self, name: str) -> None:
        with _explained(OutputError, self.location(name)), suppress(exceptions.NotFound):
            self._bucket.delete_blob(self.key(name), retry=RETRY)


def _new_client() -> Any:
    """Objects are reached without a project, so none need be set."""
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        return Client.create_anonymous_client()
    return Client(project=None)


@contextmanager
def _explained(kind: type[Error], place: str) -> Iterator[None]:
    """Turn the library's errors into `kind`. Their text can quote an upload's secret URL, so none is kept."""
    try:
        yield
    except exceptions.NotFound:
        raise kind("there is no such bucket", place=place, cure="Check its name, or create it.") from None
    except requests.JSONDecodeError:
        cure = "Check STORAGE_EMULATOR_HOST and any proxy."
        raise kind("the server does not answer as Cloud Storage does", place=place, cure=cure) from None
    except exceptions.GoogleAPICallError as error:
        raise transfer.refused(kind, place, int(error.code or 500), "", _SIGN_IN) from None
    except (
        exceptions.RetryError,
        requests.RequestException,
        TransportError,
        DataCorruption,
        InvalidResponse,
    ):
        raise transfer.unreachable(kind, place) from None
    except GoogleAuthError:
        raise kind("no valid Google credentials were found", place=place, cure=_SIGN_IN) from None
