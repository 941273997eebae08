"""A prefix in a bucket of S3, or of a server that speaks its protocol."""

from __future__ import annotations

import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from urllib3.exceptions import HTTPError

from etl.core.ranges import RangeFile
from etl.core.store import Blob, Conflict, open_source
from etl.errors import OutputError, SourceError, UsageError
from etl.storage import s3_client
from etl.storage.bucket import ABSENT, BucketStore, shared_client
from etl.storage.s3_client import BotoCoreError, ClientError, checked, code_of, explained, refusal, status_of
from etl.storage.s3_upload import NOT_IN_XML, Upload
from etl.storage.transfer import Body, Download, Retries, changed
from etl.units import KIB
from etl.values.frozen import frozen

PAGE_KEYS = 1000  # The most that S3 lists or deletes in one request.
_BUFFER_BYTES = 64 * KIB


@frozen
class S3Store(BucketStore):
    own_client: Any = None

    @classmethod
    def at(cls, location: str, client: Any = None) -> S3Store:
        """The store at `s3://bucket/prefix`. Without a boto3 `client`, the usual AWS settings apply."""
        bucket, _, path = re.sub(r"^s3a?://", "", location).partition("/")
        if not re.fullmatch(r"[\w.-]{1,255}", bucket, re.ASCII):
            raise UsageError(
                "the S3 location does not begin with a bucket's name",
                place=location,
                cure="Write it like s3://bucket/prefix. Credentials go in the AWS_ variables.",
            )
        return cls(f"s3://{bucket}", bucket, cls.root_at(path), client)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.own_client is not None:
            raise UsageError(
                "a boto3 client cannot be sent to another process",
                place=self.location(),
                cure="Leave out filesystem= and set the AWS_ variables, so that each process makes its own.",
            )
        return S3Store, (self.url, self.bucket, self.root)

    @property
    def client(self) -> Any:
        return self.own_client or shared_client(s3_client.new_client, "AWS_")

    def settings(self) -> dict[str, str]:
        with explained(SourceError, self.location()):
            return s3_client.settings(self.client)

    def address(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.key(name)}

    def head(self, name: str) -> Blob | None:
        with explained(SourceError, self.location(name)):
            try:
                head = checked(self.client.head_object(**self.address(name)), "ETag")
            except ClientError as error:
                if status_of(error) == 404:
                    _require_bucket(self.client, self.bucket)
                elif status_of(error) != 403 or not self._is_only_a_prefix(name):
                    raise
                return None
        return Blob(self, name, head["ContentLength"], head["ETag"])

    def _is_only_a_prefix(self, name: str) -> bool:
        """A policy for `raw/*` denies a look at the object `raw`, but allows the listing of `raw/`."""
        key = self.key(name)
        self.client.list_objects_v2(Bucket=self.bucket, Prefix=key + "/", MaxKeys=1)
        with suppress(ClientError):
            page = self.client.list_objects_v2(Bucket=self.bucket, Prefix=key, MaxKeys=1)
            return not any(entry["Key"] == key and entry["Size"] for entry in page.get("Contents", ()))
        return True

    def entries(self, folder: str, *, deep: bool) -> Iterator[Blob | str]:
        level = {} if deep else {"Delimiter": "/"}
        for page in self._pages("list_objects_v2", SourceError, Prefix=self.root + folder, **level):
            for entry in page.get("Contents", ()):
                yield Blob(self, entry["Key"].removeprefix(self.root), entry["Size"], entry["ETag"])
            for entry in page.get("CommonPrefixes", ()):
                yield entry["Prefix"].removeprefix(self.root)

    def open(self, blob: Blob) -> BinaryIO:
        download = _ObjectDownload(self, blob)
        return io.BufferedReader(RangeFile(blob.size, download.read_at, download.close), _BUFFER_BYTES)

    def delete(self, names: Iterable[str]) -> None:
        keys = map(self.key, names)
        while some := list(itertools.islice(keys, PAGE_KEYS)):
            with explained(OutputError, self.location()):
                self._delete_together([key for key in some if not NOT_IN_XML.search(key)])
                for key in filter(NOT_IN_XML.search, some):
                    self.client.delete_object(Bucket=self.bucket, Key=key)

    def _delete_together(self, keys: list[str]) -> None:
        """The request succeeds even if some keys fail, so botocore does not try those again."""
        retries = Retries()
        while keys:
            request = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
            answer = checked(self.client.delete_objects(Bucket=self.bucket, Delete=request))
            failed = {each["Key"]: each["Code"] for each in answer.get("Errors", ())}
            keys = [key for key, code in failed.items() if code != "NoSuchKey"]
            lasting = [key for key in keys if failed[key] not in s3_client.PASSING]
            if lasting or (keys and not retries.pause()):
                key = (lasting or keys)[0]
                error = refusal(OutputError, f"{self.url}/{key}", failed[key])
                error.problem = f"not removed: {error.problem}"
                raise error

    def abandon_uploads(self, names: Iterable[str]) -> None:
        keys = set(map(self.key, names))
        if not keys:
            return
        prefix = self.key("") if self.key("") in keys else self.root
        # The listing ends before the first abort, so that no page's marker names an upload that is gone.
        found = [
            (upload["Key"], upload["UploadId"])
            for page in self._pages("list_multipart_uploads", OutputError, Prefix=prefix)
            for upload in page.get("Uploads", ())
            if upload["Key"] in keys
        ]
        for key, upload in found:
            with explained(OutputError, f"{self.url}/{key}"):
                try:
                    self.client.abort_multipart_upload(Bucket=self.bucket, Key=key, UploadId=upload)
                except ClientError as error:
                    if code_of(error) != "NoSuchUpload":
                        raise

    def _pages(self, listing: str, kind: type[SourceError | OutputError], **query: str) -> Iterator[Any]:
        with explained(kind, self.location()):
            paginator = self.client.get_paginator(listing)
            paging = {"PageSize": PAGE_KEYS}
            for page in paginator.paginate(Bucket=self.bucket, PaginationConfig=paging, **query):
                yield checked(page, "IsTruncated")

    def write(self, source: Path | Blob, name: str, expected: str | None) -> None:
        condition = {"IfNoneMatch" if expected == ABSENT else "IfMatch": expected} if expected else {}
        with explained(OutputError, self.location(name)):
            upload = Upload(self.client, self.address(name), condition)
            retries = Retries()
            while True:
                try:
                    return self._transfer(source, upload)
                except ClientError as error:
                    # A 409 says that the write met another, and not which of them will last.
                    if status_of(error) == 409 and retries.pause():
                        continue
                    if status_of(error) == 409 and condition:
                        raise Conflict(name) from None
                    raise

    def _transfer(self, source: Path | Blob, upload: Upload) -> None:
        store = source.store if isinstance(source, Blob) and source.size and upload.may_use_parts else None
        # Another client may mean another server, or credentials that cannot read the source.
        if isinstance(source, Blob) and isinstance(store, S3Store) and store.own_client is self.own_client:
            upload.copy(store.address(source.name), source)
        else:
            with open_source(source) as file:
                upload.send(file)


class _ObjectDownload(Download):
    breaks = (BotoCoreError, HTTPError, OSError)

    def __init__(self, store: S3Store, blob: Blob) -> None:
        super().__init__(blob.location, blob.size)
        self._store = store
        self._blob = blob
        self._etag = blob.stamp

    def request(self, position: int) -> Body:
        version = {"IfMatch": self._etag} if self._etag else {}
        address = self._store.address(self._blob.name)
        with explained(SourceError, self.place), s3_client.reading(self._blob):
            answer = self._store.client.get_object(**address, **version, Range=f"bytes={position}-")
            checked(answer, "ETag")
        body: Body = answer["Body"]
        self._etag = self._etag or answer["ETag"]
        # A server that ignores a header must not pass off other bytes as these.
        length = self._blob.size - position
        if (
            answer["ETag"].strip('"') != self._etag.strip('"')
            or answer.get("ContentLength", length) != length
        ):
            body.close()
            raise changed(self.place)
        return body


@functools.lru_cache(maxsize=16)
def _require_bucket(client: Any, bucket: str) -> None:
    """An answer to HEAD has no body, so a missing key and a missing bucket look alike."""
    try:
        client.head_bucket(Bucket=bucket)
    except ClientError as error:
        if status_of(error) == 404:
            raise refusal(SourceError, f"s3://{bucket}", "NoSuchBucket") from None
