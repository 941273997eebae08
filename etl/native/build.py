"""Compiling the kernels. The package's build runs this file, so it imports nothing of etl."""

from __future__ import annotations

import zlib
from pathlib import Path

FOLDER = Path(__file__).parent
_OPTIONS = ("-std=gnu11", "-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-fPIC", "-shared")


def library_path() -> Path:
    """Named after its sources, so that a checkout never loads what other sources were compiled to."""
    sources = b"".join(each.read_bytes() for each in sorted(FOLDER.glob("[!.]*.[ch]")))
    return FOLDER / f"kernels-{zlib.crc32(sources):08x}.so"


def command(compiler: list[str], library: Path) -> list[str]:
    return [*compiler, *_OPTIONS, "-o", str(library), *map(str, sorted(FOLDER.glob("[!.]*.c")))]
