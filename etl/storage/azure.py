"""A prefix in a container of Azure Blob Storage or Data Lake Storage."""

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
    from azure.core import MatchConditions, exceptions
    from azure.storage.blob import BlobPrefix, BlobServiceClient, ExponentialRetry
except ImportError:
    raise missing_extra("azure", "reading or writing Azure Storage") from None

BLOCK_BYTES = 64 * MIB  # A block is streamed, so this is only how much a retry sends again.
_MAX_BLOCKS = 50_000
_ONE_REQUEST_BYTES = MIB  # The library holds such a file in memory.
_URL = re.compile(r"(\w+://([\w$-]+)(?:@([a-z0-9]+)\.(?:dfs|blob)\.([a-z0-9.-]+))?)(?:/(.*))?", re.DOTALL)
_SIGN_IN = (
    "Set AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, or run `az login`."
)


@frozen
class AzureStore(SimpleBucketStore):
    account: str = ""  # If the URL names none, the environment does.
    domain: str = ""

    @classmethod
    def at(cls, location: str) -> AzureStore:
        """The store at `az://container/prefix` or `abfss://container@account.dfs.core.windows.net/prefix`."""
        parts = _URL.fullmatch(location)
        if parts is None or re.search(r"[?&]sig=", location):
            raise UsageError(
                "the Azure location is not valid",
                place=location,
                cure="Write it like az://container/prefix or abfss://container@account.dfs.core.windows.net/prefix."
                " Credentials go in the AZURE_ variables.",
            )
        url, container, account, domain, path = parts.groups("")
        return cls(url, container, cls.root_at(path), account, domain)

    @property
    def _container(self) -> Any:
        service = shared_client(_new_client, "AZURE_", self.account, self.domain)
        return service.get_container_client(self.bucket)

    def _client(self, name: str) -> Any:
        return self._container.get_blob_client(self.key(name))

    def describe(self, name: str) -> tuple[Blob, dict[str, str]] | None:
        with _explained(SourceError, self.location(name)), suppress(FileNotFoundError), _missing():
            found = self._client(name).get_blob_properties()
            if not found.etag:
                problem, cure = "the server does not answer as Azure Storage does", "Check the endpoint."
                raise SourceError(problem, place=self.location(name), cure=cure)
            if not _is_directory(found):
                return Blob(self, name, found.size, found.etag.strip('"')), found.metadata
        return None

    def entries(self, folder: str, *, deep: bool) -> Iterator[Blob | str]:
        with _explained(SourceError, self.location()):
            listing = self._container.list_blobs if deep else self._container.walk_blobs
            for found in listing(self.root + folder or None, include=["metadata"]):
                name = found.name.removeprefix(self.root)
                if isinstance(found, BlobPrefix):
                    yield name
                elif not _is_directory(found):
                    yield Blob(self, name, found.size, found.etag.strip('"'))

    def read_range(self, blob: Blob, position: int, count: int) -> bytes:
        with _explained(SourceError, blob.location):
            try:
                client = self._client(blob.name)
                download = client.download_blob(position, count, decompress=False, **_condition(blob.stamp))
                return bytes(download.readall())
            except exceptions.HttpResponseError as error:
                if error.status_code in (404, 412, 416):
                    raise transfer.changed(blob.location) from None
                raise

    def upload(self, file: BinaryIO, name: str, expected: str | None, mark: str) -> None:
        size = file.seek(0, io.SEEK_END)
        options = {"metadata": {MARK: mark}, **_condition(expected)}
        with _explained(OutputError, self.location(name)):
            client = self._client(name)
            try:
                if size <= _ONE_REQUEST_BYTES:
                    file.seek(0)
                    client.upload_blob(file.read(), overwrite=True, **options)
                else:
                    client.commit_block_list(_stage_blocks(client, file, size, mark), **options)
            except exceptions.HttpResponseError as error:
                # A blob's staged blocks are discarded as soon as any writer commits it.
                lost = ("ConditionNotMet", "BlobAlreadyExists", "BlobNotFound", "InvalidBlockList")
                if _code(error) in lost:
                    raise Conflict(name) from None
                raise

    def remove(self, name: str) -> None:
        with _explained(OutputError, self.location(name)), suppress(FileNotFoundError), _missing():
            self._client(name).delete_blob()


def _stage_blocks(client: Any, file: BinaryIO, size: int, mark: str) -> list[str]:
    """All writers of a blob share one set of staged blocks, so the names of ours hold the write's mark."""
    block_bytes = max(BLOCK_BYTES, -(-size // _MAX_BLOCKS))
    blocks: list[str] = []
    for start in range(0, size, block_bytes):
        blocks.append(f"{mark}{len(blocks):05}")
        length = min(block_bytes, size - start)
        with transfer.request_body(file, start, length) as body:
            client.stage_block(blocks[-1], body, length)
    return blocks


def _condition(expected: str | None) -> dict[str, Any]:
    if expected == ABSENT:
        return {"match_condition": MatchConditions.IfMissing}
    return {"etag": f'"{expected}"', "match_condition": MatchConditions.IfNotModified} if expected else {}


def _is_directory(blob: Any) -> bool:
    """With a hierarchical namespace a folder is listed as a blob, and stays when its files have gone."""
    return any(name.lower() == "hdi_isfolder" for name in blob.metadata or ())


def _setting(*names: str) -> str:
    return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}") for name in names)), "")


def _new_client(account: str, domain: str) -> Any:
    """A key, token or connection string is used only for the account that the environment gives it for."""
    retries = ExponentialRetry(0, increment_base=2, retry_total=transfer.RETRIES, random_jitter_range=1)
    options: dict[str, Any] = {"retry_policy": retries, "connection_timeout": 10, "read_timeout": 60}
    usual_account = _setting("ACCOUNT", "ACCOUNT_NAME")
    try:
        if connection := _setting("CONNECTION_STRING"):
            client = BlobServiceClient.from_connection_string(connection, **options)
            if account in ("", client.account_name):
                return client
        account = account or usual_account
        if not account:
            cure = "Set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING, or use an abfss:// URL."
            raise UsageError("no Azure storage account is named", cure=cure)
        credential: Any = _setting("KEY", "ACCOUNT_KEY", "SAS_TOKEN")
        if not credential or usual_account not in ("", account):
            credential = _usual_credential()
        return BlobServiceClient(
            f"https://{account}.blob.{domain or 'core.windows.net'}", credential, **options
        )
    except ValueError:  # Its text may quote the setting.
        raise UsageError(
            "an Azure setting is not valid", cure="Check the AZURE_STORAGE_ variables."
        ) from None


def _usual_credential() -> Any:
    try:
        from azure.identity import DefaultAzureCredential
    except ImportError:
        raise missing_extra("azure", "signing in to Azure") from None
    return DefaultAzureCredential()


def _code(error: Any) -> str:
    code = getattr(error, "error_code", None)
    return str(getattr(code, "value", code) or "")


@contextmanager
def _missing() -> Iterator[None]:
    """Tell a missing blob from a missing container."""
    try:
        yield
    except exceptions.ResourceNotFoundError as error:
        if _code(error) == "ContainerNotFound":
            raise
        raise FileNotFoundError from None


@contextmanager
def _explained(kind: type[Error], place: str) -> Iterator[None]:
    """Turn the library's errors into `kind`. Their text can quote a token, so none of it is kept."""
    try:
        yield
    except (exceptions.ServiceRequestError, exceptions.ServiceResponseError, exceptions.IncompleteReadError):
        raise transfer.unreachable(kind, place) from None
    except exceptions.AzureError as error:
        status, code = getattr(error, "status_code", None), _code(error)
        if code == "ContainerNotFound":
            raise kind(
                "there is no such container", place=place, cure="Check its name, or create it."
            ) from None
        raise transfer.refused(kind, place, status or 401, code, _SIGN_IN) from None
