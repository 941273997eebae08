"""From what the user asked for to the chain of steps that one pass runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import pyarrow as pa

from etl.core.budget import Budget
from etl.core.source import Scan, Source, Wanted
from etl.core.step import Needs, Step
from etl.engine.tasks import Finish, Flow, T
from etl.steps.collect import Cells, Collector, Dicts, Kept, Lines, Plain, Untouched
from etl.steps.names import Drop, NoteNames
from etl.steps.request import Steps
from etl.steps.retype import Retype
from etl.steps.transform import BatchFunction, Function, RowFunctions
from etl.units import MIB
from etl.values import paths
from etl.values.frozen import frozen
from etl.values.paths import FieldPath

# The form in which a finish takes rows: as they are, by column, as JSON, for a template, or as lines.
Wants = Literal["rows", "columns", "json", "fields", "text"]


def _needs_before(steps: Sequence[Step], later: Needs) -> Needs:
    for step in reversed(steps):
        later = step.needs(later)
    return later


class Mentions:
    """The columns that a pass's options name: which must exist, and whether the others need reading."""

    def __init__(self, steps: Steps, at_end: Needs, hidden: frozenset[str]) -> None:
        self._steps = steps
        self._at_end = at_end
        self.typed: dict[FieldPath, str] = {(name,): "--type" for name in steps.types}
        self.after_functions = _needs_before(steps.after_functions, at_end)
        before_functions = Needs() if steps.has_functions else self.after_functions
        self.at_input = _needs_before(steps.before_functions, before_functions)
        # A hidden column that only --where names is read for it, and goes no further.
        later = [*_needs_before(steps.shaping, before_functions).names, *self.after_functions.names]
        filtered_by = {column.path[0] for column in steps.where.columns} if steps.where else set()
        self.helpers = (hidden & filtered_by) - {path[0] for path in later}
        self.shaping: list[Step] = [Drop(self.helpers), *steps.shaping] if self.helpers else [*steps.shaping]

    def _in_input(self) -> list[FieldPath]:
        """`a.b` may be a field of `a`, or a column of that very name."""
        named = [*self.at_input.names, *self.typed]
        return [*named, *((whole,) for path in named for whole in paths.whole_names(path))]

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(path[0] for path in [*self._in_input(), *self.after_functions.names])

    @property
    def wanted(self) -> Wanted | None:
        """What must be read; None for everything."""
        return None if self.at_input.everything else paths.wanted(self._in_input())

    @property
    def used_at_end(self) -> frozenset[str] | None:
        """The columns that the finish looks at; None for all."""
        if self._at_end.everything:
            return None
        return frozenset(name for path in self._at_end.names for name in (path[0], *paths.whole_names(path)))

    def required(self, *, last: bool) -> Mapping[FieldPath, str]:
        """What the input must have. Before the `last` pass, --type may name a column that comes later."""
        if last and not self._steps.has_functions:
            return {**self.at_input.names, **self.typed, **self.at_input.names}
        return self.at_input.names

    def source_of(self, name: str) -> str | None:
        """The input column that reaches the end under this name, unless a function replaces it."""
        source: str | None = name
        for step in reversed([*self.shaping, *self._steps.after_functions]):
            source = None if source is None else step.source_of(source)
        return source


@frozen
class Decision:
    """All that is settled about a pass before it runs."""

    source: Source
    steps: Steps
    mentions: Mentions
    scan: Scan
    schema: pa.Schema | None = None  # of the rows that reach the finish, if it is known beforehand
    notices: tuple[str, ...] = ()
    declared: pa.Schema | None = None  # the source's own, with its metadata, if no function changes the rows
    absent: tuple[str, ...] = ()  # the dataset's columns that the input has not shown
    unseen: tuple[str, ...] = ()  # the same for those that the options name, if that has been excused

    @property
    def late_types(self) -> dict[str, pa.DataType]:
        """The --type options that may be for columns which a row function adds."""
        read = self.scan.schema.names if self.scan.schema else ()
        return {name: type for name, type in self.steps.types.items() if name not in read}

    @property
    def watched_input(self) -> Mapping[FieldPath, str]:
        """The names that no schema vouches for, and that some row of the input must therefore have."""
        return {} if self.scan.schema is not None else {**self.mentions.typed, **self.mentions.at_input.names}

    @property
    def watched_results(self) -> Mapping[FieldPath, str]:
        """The same for the rows that the row functions give."""
        if not self.steps.row_functions:
            return self.watched_shaping
        typed: dict[FieldPath, str] = {(name,): "--type" for name in self.late_types}
        return {**self.watched_shaping, **typed, **self.mentions.after_functions.names}

    @property
    def watched_shaping(self) -> Mapping[FieldPath, str]:
        """The same for names that may occur only once the rows have been shaped."""
        if self.scan.schema is not None or not self.steps.shaping:
            return {}
        later = Needs() if self.steps.has_functions else self.mentions.after_functions
        return {
            path: option for step in self.steps.shaping for path, option in step.needs(Needs()).names.items()
        } | dict(later.names)

    def flow(self, finish: Finish[T], budget: Budget, allowance: int, *, wants: Wants = "rows") -> Flow[T]:
        """`wants` says in which form the finish takes rows, so that Python's are copied straight into it."""
        steps, scan = self.steps, self.scan
        before = self._before_functions()
        after: list[Step] = [NoteNames(list(self.watched_results))] if self.watched_results else []
        after += [BatchFunction(each, budget.chunk_bytes) for each in steps.batch_functions]
        after += steps.after_functions

        # The steps that come before the functions need rows, so a formatter goes ahead of them.
        ahead = steps.row_functions[:1] if before and self.source.unformatted else ()
        later = steps.row_functions[len(ahead) :]

        def functions(these: Sequence[Function], keeping: type[Kept], *, last: bool) -> RowFunctions:
            return RowFunctions(
                these,
                Collector(keeping, 4 * min(budget.chunk_bytes, MIB)),
                takes_lines=last
                and wants in ("fields", "text")
                and not (steps.select or steps.exclude or steps.declared),
                late_types=self.late_types,
            )

        last = functions(later, self._keeping(after, wants), last=True)
        chain = [*before, last, *after] if later else [*before, *after]
        if self.source.kind == "objects" and before:
            first = functions(ahead, Untouched if later else self._keeping(chain, wants), last=False)
            scan = replace(scan, gather=first.of_items)
        elif self.source.kind == "objects":  # The functions meet each item as it comes, so it is copied once.
            scan, chain = replace(scan, gather=last.of_items), after
        if self.source.kind == "objects" or steps.row_functions:
            at = len(chain) - (steps.limit is not None)  # A bad row does not count towards the limit.
            chain.insert(at, Plain(self.mentions.used_at_end))
        for step in chain:
            step.start()
        in_python = scan.schema is None or steps.has_functions or finish.in_python
        stateful = steps.has_functions and not steps.stateless
        return Flow(scan, allowance, chain, finish, in_python, steps.has_functions, stateful)

    def _keeping(self, after: Sequence[Step], wants: Wants) -> type[Kept]:
        if self.steps.row_functions and self.late_types:
            return Dicts
        others = [step for step in after if not step.takes_columns]
        if others:
            return Cells if others[0] is self.steps.declared else Dicts
        if wants == "json":
            return Dicts if after else Lines
        return Cells if wants in ("columns", "fields") else Dicts

    def _before_functions(self) -> list[Step]:
        steps = self.steps
        chain: list[Step] = [NoteNames(list(self.watched_input))] if self.watched_input else []
        if steps.types and self.scan.schema is None:
            chain.append(Retype(steps.types))
        chain += filter(None, (steps.gate, steps.where))
        for step in self.mentions.shaping:
            chain += [NoteNames(list(self.watched_shaping)), step] if self.watched_shaping else [step]
        return chain
