"""The members of a zip archive as stored files.

`zipfile` lists them. It does not read them, since it would hold a whole bzip2 block's output, and
would list the archive again in each worker.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn

from etl.core.budget import Budget
from etl.core.ranges import RangeFile
from etl.core.store import Blob, Store
from etl.errors import DataError
from etl.formats.inflate import inflater
from etl.units import MIB
from etl.values.frozen import frozen

if TYPE_CHECKING:
    import zipfile

MAGIC = b"PK\x03\x04"
_CODECS = {0: None, 8: "deflate", 12: "bz2", 93: "zstd"}  # by the number of the compression method
_ENCRYPTED = 1
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the magic, and the lengths of the name and the extra field
_PARSED_DIRECTORY_FACTOR = 16


def members(archive: Blob, place: str, budget: Budget) -> list[Blob]:
    """The files in an archive, in its own order."""
    import zipfile

    with archive.open() as file:

        def read_at(position: int, count: int) -> bytes:
            budget.require(count * _PARSED_DIRECTORY_FACTOR, "the archive's list of files", place)
            file.seek(position)
            return file.read(count)

        try:
            with zipfile.ZipFile(RangeFile(archive.size, read_at)) as listing:
                entries = [entry for entry in listing.infolist() if not entry.is_dir()]
        except (zipfile.BadZipFile, NotImplementedError, ValueError, IndexError, struct.error) as error:
            raise _damaged(place, error) from None
    return [
        Blob(Member(archive, place, entry), entry.filename, entry.file_size, f"{entry.CRC:08x}")
        for entry in entries
    ]


@frozen
class Member(Store):
    """The store of one member, so that a task which is sent one member is not sent the whole list."""

    archive: Blob
    place: str
    entry: zipfile.ZipInfo

    def location(self, name: str = "") -> str:
        return f"{self.place}/{name}"

    def open(self, blob: Blob) -> BinaryIO:
        if self.entry.flag_bits & _ENCRYPTED or self.entry.compress_type not in _CODECS:
            how = (
                "encrypted"
                if self.entry.flag_bits & _ENCRYPTED
                else "compressed by a method that is not read"
            )
            raise DataError(f"the file is {how}", place=blob.location, cure="Unpack the archive first.")
        file = self.archive.open()
        reader: Any = RangeFile(
            self.entry.file_size, _Reader(file, self.entry, blob.location).read_at, file.close
        )
        return reader  # type: ignore[no-any-return]

    def _unsupported(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("an archive's members are only read")

    within = split = find = entries = put = delete = _unsupported


class _Reader:
    """Reads forwards, and starts again to go back. The last byte is given only once the checksum holds."""

    def __init__(self, file: BinaryIO, entry: zipfile.ZipInfo, place: str) -> None:
        self._file, self._entry, self._place = file, entry, place
        self._read: Callable[[int], bytes] | None = None
        self._position = self._checksum = 0

    def read_at(self, position: int, count: int) -> bytes:
        try:
            if self._read is None or position < self._position:
                self._read, self._position, self._checksum = self._start(), 0, 0
            while self._position < position:
                self._next(self._read, min(position - self._position, MIB))
            return self._next(self._read, count)
        except (OSError, EOFError, ValueError, struct.error) as error:
            if getattr(error, "errno", None):
                raise
            raise _damaged(self._place, error) from None

    def _start(self) -> Callable[[int], bytes]:
        if self._entry.header_offset < 0:
            raise ValueError("a member lies before the start")
        self._file.seek(self._entry.header_offset)
        magic, *lengths = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        if magic != MAGIC:
            raise ValueError("a member has no header")
        start = self._entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
        stored = RangeFile.part_of(self._file, start, self._entry.compress_size)
        codec = _CODECS[self._entry.compress_type]
        return inflater(codec, stored) if codec else stored.read

    def _next(self, read: Callable[[int], bytes], count: int) -> bytes:
        data = read(count)
        if not data:
            raise EOFError("it ends too soon")
        self._position += len(data)
        self._checksum = zlib.crc32(data, self._checksum)
        if self._position == self._entry.file_size and self._checksum != self._entry.CRC:
            raise ValueError("its checksum is wrong")
        return data


def _damaged(place: str, error: Exception) -> DataError:
    cure = "Fetch the file again."
    return DataError(f"the zip archive is cut off or damaged ({error})", place=place, cure=cure)
