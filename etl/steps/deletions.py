"""Steps for the input of a merge, in which a deletion may have little more than its key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from datetime import tzinfo

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.step import Needs, Step
from etl.errors import DataError, UsageError
from etl.steps.request import Steps
from etl.steps.where import Ranges, Where
from etl.steps.where_syntax import Logic, Node, tests
from etl.values.columns import values_of
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError


class WhereOrDeletion(Where):
    """A deletion also passes those parts of the condition for which it has no values."""

    def __init__(self, steps: Steps, zone: tzinfo, deleted_when: Where, bare_values: int) -> None:
        """`bare_values` counts a deletion's key, its cursor value and the columns of `deleted_when`."""
        assert steps.where is not None
        super().__init__(steps.where.text, zone)
        names = {each.path[0] for each in deleted_when.columns}
        self._inputs = {name: steps.select.columns[name] if steps.select else (name,) for name in names}
        self._deleted_when = deleted_when
        self._bare_values = bare_values
        made = any(
            step.source_of(path[0]) is None for step in steps.shaping for path in self._inputs.values()
        )
        self._decided_later = made or steps.has_functions or bool(steps.pipe)

    def needs(self, later: Needs) -> Needs:
        return Needs(super().needs(later).names)

    def may_match(self, ranges: Ranges) -> bool:
        return True

    def mask(self, batch: Batch, node: Node | None = None) -> pa.Array:
        mask = super().mask(batch, node)
        if node is not None or not mask.false_count:
            return mask
        deletions = self._deletions(batch)
        doubtful = pc.invert(mask) if self._decided_later else pc.and_not(deletions, mask)
        passes = self._but_for_nulls(batch.filter(doubtful))
        admitted = pc.replace_with_mask(mask, doubtful, passes)
        if self._decided_later:
            self._refuse_unknown(batch.filter(pc.and_not(admitted, pc.or_(mask, deletions))))
        return pc.or_(mask, pc.and_(admitted, deletions))

    def _but_for_nulls(self, batch: Batch) -> pa.Array:
        passes, tree = pa.repeat(True, len(batch)), self.tree
        for term in tree.terms if isinstance(tree, Logic) and tree.operator == "and" else [tree]:
            holds = super().mask(batch, term)
            for test in tests(term):
                holds = pc.or_(holds, super().mask(batch, test._replace(operator="null", operand=None)))
            passes = pc.and_(passes, holds)
        return passes

    def _refuse_unknown(self, dropped: Batch) -> None:
        """These rows fail the condition only for their nulls, and a later step may call them deletions."""
        is_shown = all(map(dropped.has, self._inputs.values()))
        for at, row in enumerate(dropped.rows()):
            if not is_shown or sum(value is not None for value in row.values()) <= self._bare_values:
                raise DataError(
                    "--where drops this row for its nulls, but a later step may make it a deletion",
                    place=dropped.place(at),
                    cure="Write --deleted-when with the input's own values, or filter in a transform.",
                )

    def _deletions(self, batch: Batch) -> pa.Array:
        """As far as the input shows them, since later steps may make or change the condition's columns."""
        with suppress(ConversionError, UsageError):
            if all(map(batch.has, self._inputs.values())):
                return self._deleted_when.mask(batch.select(self._inputs))
        return pa.repeat(False, len(batch))


@frozen
class RequireColumns(Step):
    """Fails at a finished row that is no deletion, if it is null because its file lacks a column."""

    inputs: Mapping[str, Set[str]]  # for each column of the dataset, those that it is made from
    deleted_when: Where | None

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        doubtful = [name for name, own in self.inputs.items() if not own.isdisjoint(batch.origin.absent)]
        if doubtful:
            upserts = batch.filter(pc.invert(self.deleted_when.mask(batch))) if self.deleted_when else batch
            for name in doubtful if len(upserts) else ():
                if not upserts.has((name,)) or values_of(upserts.column((name,))).count(None) == len(upserts):
                    raise lacks_column(name, batch.origin.source)
        return [batch]


def lacks_column(name: str, place: str) -> DataError:
    return DataError(
        f"the input lacks the column {name!r}, and a merge replaces whole rows",
        place=place,
        cure="Give every column, or add --allow-missing-columns to make it null in these rows.",
    )
