"""Parquet. Its reader and encoder are imported on demand, since pyarrow.parquet is slow to load."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from etl.core.encoder import Encoder, WriteOptions
from etl.core.format import Format, InputFile, Offset
from etl.core.source import Scan, Split
from etl.formats.parquet_footer import MAGIC


class Parquet(Format):
    name = "parquet"
    extensions = (".parquet",)
    magic = (MAGIC,)
    codecs = ("zstd", "snappy", "gzip", "brotli", "lz4")
    default_codec = "zstd"
    skips_nulls = True
    takes_dictionaries = True

    def schema(self, file: InputFile) -> pa.Schema:
        from etl.formats.parquet_input import open_parquet

        return open_parquet(file.blob, file.place, file.budget).schema

    def splits(
        self, file: InputFile, scan: Scan, start: Offset, stop: int | None
    ) -> Iterator[tuple[Split, Offset]]:
        from etl.formats.parquet_input import open_parquet

        return open_parquet(file.blob, file.place, file.budget).splits(scan, start, stop)

    def encoder(self, writing: WriteOptions, schema: pa.Schema | None) -> Encoder:
        from etl.formats.parquet_output import ParquetEncoder

        return ParquetEncoder(writing, schema)
