"""NaN in rows that become JSON: a number among numbers, and otherwise pandas' mark for a missing value."""

from __future__ import annotations

import json
import math
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import stringzilla as sz

from etl.values.arrays import payload
from etl.values.exact_json import UNSETTLED_NAN
from etl.writing.render import Rendered

Field = tuple[str | None, ...]  # the keys that lead to a value, with None for the items of a list
_Nans = dict[int, list[Field]]  # by the number of the line, the field of each NaN in it

_DECODER = json.JSONDecoder(parse_int=lambda _: 0, parse_float=lambda _: 0)
_NO_EVIDENCE = (None, "NaN", "Infinity", "-Infinity")


@dataclass
class Nans:
    """Settles each NaN by what its field holds in other rows. Until one shows that, lines wait on disk."""

    folder: Callable[[], Path | None]  # None is the system's folder for temporary files
    numeric: dict[Field, bool] = field(default_factory=dict)  # for the fields that have shown it
    undecided: set[Field] = field(default_factory=set)

    def settle(self, outputs: Iterable[Rendered]) -> Iterator[Rendered]:
        earlier: list[pa.Array] = []  # the first lines, and the latest
        with ExitStack() as files:
            waiting: IO[bytes] | None = None
            for rendered in outputs:
                lines = rendered.arrow[0]
                nans = _find(lines)
                if new := set().union(*nans.values()) - self.numeric.keys() - self.undecided:
                    self.undecided |= new
                    self._learn_from(chain(*earlier))
                self._learn_from(lines)
                earlier[1:] = [lines]
                if self.undecided:
                    waiting = waiting or files.enter_context(tempfile.TemporaryFile(dir=self.folder()))
                    pickle.dump((rendered, nans), waiting)
                else:
                    yield from self._release(waiting)
                    yield self._filled(rendered, nans)
            self.undecided.clear()
            yield from self._release(waiting)

    def _learn_from(self, lines: Iterable[pa.Scalar]) -> None:
        for line in lines:
            if not self.undecided:
                return
            for path, value in _values(line.as_py()):
                if path in self.undecided and value not in _NO_EVIDENCE and not _is_nan(value):
                    self.numeric[path] = type(value) is int
                    self.undecided.remove(path)

    def _release(self, waiting: IO[bytes] | None) -> Iterator[Rendered]:
        if waiting and (end := waiting.tell()):
            waiting.seek(0)
            while waiting.tell() < end:
                yield self._filled(*pickle.load(waiting))
            waiting.seek(0)

    def _filled(self, rendered: Rendered, nans: _Nans) -> Rendered:
        if not nans:
            return rendered
        arrow = rendered.arrow
        lines = arrow[0].to_pylist()
        for number, paths in nans.items():
            line = lines[number]
            for path in paths:
                line = line.replace(UNSETTLED_NAN, b'"NaN"' if self.numeric.get(path, True) else b"null", 1)
            lines[number] = line
        return replace(rendered, arrow=arrow.set_column(0, arrow.field(0), pa.array(lines, pa.binary())))


def _find(lines: pa.Array) -> _Nans:
    if not sz.contains(memoryview(payload(lines)), UNSETTLED_NAN):
        return {}
    return {
        number: [path for path, value in _values(line) if _is_nan(value)]
        for number, line in enumerate(lines.to_pylist())
        if UNSETTLED_NAN in line
    }


def _values(line: bytes) -> Iterator[tuple[Field, Any]]:
    """Each value of a line, in the order of the text. Every number but NaN is 0."""
    row, _ = _DECODER.raw_decode(line.replace(UNSETTLED_NAN, b"NaN").decode())
    pending: list[tuple[Field, Any]] = [((), row)]
    while pending:
        path, value = pending.pop()
        yield path, value
        if type(value) is dict:
            pending += [((*path, key), each) for key, each in reversed(value.items())]
        elif type(value) is list:
            pending += [((*path, None), each) for each in reversed(value)]


def _is_nan(value: Any) -> bool:
    return type(value) is float and math.isnan(value)
