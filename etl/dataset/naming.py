"""The names of a dataset's files."""

from __future__ import annotations

import os
import re
import time
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from etl import formats
from etl.dataset.change import StagedFile
from etl.dataset.manifest import Entry
from etl.errors import UsageError
from etl.formats.template import Caption

RUN_PATTERN = r"\d{14}[0-9a-f]{8}"
PART = re.compile(rf"part-(\d+)-({RUN_PATTERN})\.[\w.]+")


def new_run() -> str:
    """A name for one commit, which no other will have."""
    return time.strftime("%Y%m%d%H%M%S", time.gmtime()) + os.urandom(4).hex()


def is_litter(name: str) -> bool:
    """Whether readers pass over a file of this name."""
    parts = name.split("/")
    return any(part.startswith((".", "_")) for part in parts) or parts[-1] in ("Thumbs.db", "desktop.ini")


def last_numbers(files: Iterable[Entry]) -> dict[str, int]:
    """For each partition, the number, from 1, of its last file."""
    last: dict[str, int] = {}
    for entry in files:
        partition, _, name = entry.path.rpartition("/")
        match = PART.fullmatch(name)
        last[partition] = max(last.get(partition, 0) + 1, int(match[1]) + 1 if match else 0)
    return last


def check_file_name(name: str) -> str:
    if not name or "/" in name or "\0" in name or is_litter(name) or len(name.encode()) > 240:
        cure = "Give a plain name, with no slash, that starts with neither a dot nor an underscore."
        raise UsageError(f"{name!r} cannot name a data file", place="--file-name", cure=cure)
    return name


def name_files(
    files: Iterable[StagedFile],
    kept: Sequence[Entry],
    form: Mapping[str, Any],
    run: str,
    *,
    reuses: bool = False,
) -> Iterator[Entry]:
    """The staged files under their final names, numbered on from those that are kept.

    With `reuses`, a file may have the name of one of those.
    """
    numbers = Counter(last_numbers(kept))
    caption = form["file_name"] and Caption(form["file_name"], "--file-name")
    taken = {entry.path for entry in kept} if caption and not reuses else set()
    suffix = formats.get(form["format"]).suffix(form["compression"])
    for partition, number in [] if caption else list(numbers.items()):
        numbers[_folded(partition)] = max(numbers[_folded(partition)], number)
    for file in files:
        # Values that differ only in case share a folder on some disks, so they share its numbers.
        counter = file.partition if caption else _folded(file.partition)
        numbers[counter] += 1
        name = f"part-{numbers[counter] - 1:05}-{run}{suffix}"
        if caption:
            assert file.facts is not None
            name = check_file_name(caption.fill(file.facts._replace(number=numbers[counter])))
        path = f"{file.partition}/{name}" if file.partition else name
        if path in taken:
            cure = "Put {_file} in the name."
            raise UsageError(f"two files would be named {path!r}", place="--file-name", cure=cure)
        if caption:
            taken.add(path)
        yield Entry(path, file.rows, file.size, file.sha256)


def _folded(partition: str) -> str:
    return unicodedata.normalize("NFD", partition).casefold()
