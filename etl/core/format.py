"""What every file format can do. A format knows nothing of partitions, rolling or publishing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO, Literal

from etl.values.frozen import frozen

if TYPE_CHECKING:  # the command's help lists the formats, and must not wait for pyarrow
    import pyarrow as pa

    from etl.core.budget import Budget
    from etl.core.encoder import Encoder, WriteOptions
    from etl.core.read_options import ReadOptions
    from etl.core.source import Kind, Scan, Split
    from etl.core.store import Blob

# The codecs that wrap a whole text file, and what each adds to its name.
SUFFIXES = {"gzip": ".gz", "zstd": ".zst", "bz2": ".bz2", "xz": ".xz", "zip": ".zip"}

# Where reading can start in a file: a byte and a line, or a row group and a row. (0, 0) is its start.
Offset = tuple[int, int]


@frozen
class InputFile:
    """A stored file, with all that a format needs to read it."""

    blob: Blob
    place: str  # its name in messages
    reading: ReadOptions
    budget: Budget


class Format(ABC):
    """One kind of file. Callers go by these attributes, and never by the name."""

    name: str  # for --format, and in manifests
    extensions: tuple[str, ...]  # new files get the first
    media_types: tuple[str, ...] = ()
    magic: tuple[bytes, ...] = ()  # every file begins with one of these

    # A binary file is compressed within, so its name gets no suffix. It is read only when it is whole.
    binary = True
    codecs: tuple[str, ...] = ()
    default_codec = "none"
    options: frozenset[str] = frozenset()  # those that apply, of the options that only some formats take
    delimiter: str | None = None  # unless --out-delimiter gives another

    kind: Kind = "table"  # how the rows that are read get their types
    reads_back = True  # what was written is read with the same values and types
    secondary = False  # in a folder that has other data files, such a file is taken for a copy or a report
    fixed_schema: pa.Schema | None = None  # the columns, if they are the same in every file
    needs: Literal["schema", "rows", "template"] = "schema"  # what it takes to write a row
    keeps_spelling = False  # its fields are text, which can be copied from a source as they were spelled
    takes_dictionaries = False  # its encoder takes dictionary arrays
    skips_nulls = False  # its encoder neither copies nor stores what lies in the slot of a null
    streams = True  # it can be written to a pipe

    def schema(self, file: InputFile) -> pa.Schema:
        """The file's columns, for the kind "table"."""
        return self.fixed_schema

    def splits(
        self, file: InputFile, scan: Scan, start: Offset, stop: int | None
    ) -> Iterator[tuple[Split, Offset]]:
        """Each split from `start`, with the offset that follows it. `stop` is an offset's first half."""
        raise NotImplementedError

    def join(self, files: Iterator[InputFile], scan: Scan) -> tuple[Split, int] | None:
        """One split for several of the first files, and their number, if they are small and can share one."""
        return None

    def stream_splits(
        self, stream: BinaryIO, place: str, reading: ReadOptions, budget: Budget
    ) -> Iterator[Split]:
        """The splits of bytes that can be read only once, for a format that is not binary."""
        raise NotImplementedError

    @abstractmethod
    def encoder(self, writing: WriteOptions, schema: pa.Schema | None) -> Encoder:
        """The schema is None only if the format does not need one."""

    def suffix(self, codec: str) -> str:
        """How the name of a new file ends."""
        return self.extensions[0] + ("" if self.binary else SUFFIXES.get(codec, ""))


def codec_by_name(name: str) -> str | None:
    """The compression that a file's name implies."""
    return next((codec for codec, suffix in SUFFIXES.items() if name.lower().endswith(suffix)), None)
