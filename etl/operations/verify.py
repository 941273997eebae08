"""`etl verify`: every file against the manifest."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from etl import destinations
from etl.core.progress import Progress
from etl.dataset.manifest import NAME, Entry, Snapshot, damage
from etl.destinations.base import Output
from etl.errors import SourceError, explained
from etl.storage import Store
from etl.values.frozen import frozen

_READERS = 4
_ATTEMPTS = 3


@frozen
class Verdict:
    """What `verify` found. It is true if the dataset is whole."""

    ok: bool
    files: int
    rows: int
    bytes: int
    problems: list[str]

    def __bool__(self) -> bool:
        return self.ok


def verify(output: Output, progress: Progress) -> Verdict:
    with explained(None):
        kind = destinations.find(output)
        store, newest = require_snapshot(output)
        for _ in range(_ATTEMPTS):
            snapshot = newest
            problems = _damage(store, snapshot.listed(), progress) + kind.irregularities(store, snapshot)
            # What a publish changes under our hands is no damage.
            if not problems or (newest := require_snapshot(output)[1]).run == snapshot.run:
                break
    size = sum(entry.bytes for entry in snapshot.files)
    return Verdict(not problems, len(snapshot.files), snapshot.rows, size, problems)


def require_snapshot(output: Output) -> tuple[Store, Snapshot]:
    """What a dataset holds now. It takes no lock."""
    store, snapshot = destinations.find(output).peek(output)
    if snapshot is None:
        problem = f"it is not a dataset: there is no {NAME}"
        raise SourceError(problem, place=store.location(), cure="Give a folder that `etl dump` wrote.")
    return store, snapshot


def _damage(store: Store, entries: list[Entry], progress: Progress) -> list[str]:
    problems = []
    progress.begin("verifying", sum(entry.bytes for entry in entries))
    pool = ThreadPoolExecutor(_READERS)
    try:
        for at in range(0, len(entries), 1000):
            some = entries[at : at + 1000]
            for entry, problem in zip(some, pool.map(partial(damage, store), some), strict=True):
                progress.advance(entry.bytes, entry.rows)
                if problem:
                    problems.append(f"{entry.path} {problem}")
    finally:
        pool.shutdown(cancel_futures=True)
        progress.end()
    return problems
