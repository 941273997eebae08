"""Steps for the input of a merge, in which a deletion may have little more than its key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.step import Needs, Step
from etl.errors import DataError, UsageError
from etl.steps.select import Select
from etl.steps.where import Ranges, Where
from etl.steps.where_syntax import Logic, Node, tests
from etl.values.columns import values_of
from etl.values.scalars import ConversionError


class WhereOrDeletion(Where):
    """A deletion also passes those parts of the condition for which it has no values."""

    def __init__(self, text: str, zone: tzinfo, deleted_when: Where, select: Select | None) -> None:
        """`select` gives the columns the names that `deleted_when` knows them by."""
        super().__init__(text, zone)
        names = {each.path[0] for each in deleted_when.columns}
        self._inputs = {name: select.columns[name] if select else (name,) for name in names}
        self._deleted_when = deleted_when

    def needs(self, later: Needs) -> Needs:
        return Needs(super().needs(later).names)

    def may_match(self, ranges: Ranges) -> bool:
        return True

    def mask(self, batch: Batch, node: Node | None = None) -> pa.Array:
        mask = super().mask(batch, node)
        if node is not None or not mask.false_count:
            return mask
        deletes = pc.and_not(self._deletions(batch), mask)
        deletions = batch.filter(deletes)
        passes = pa.repeat(True, len(deletions))
        tree = self.tree
        for term in tree.terms if isinstance(tree, Logic) and tree.operator == "and" else [tree]:
            holds = super().mask(deletions, term)
            for test in tests(term):
                holds = pc.or_(holds, super().mask(deletions, test._replace(operator="null", operand=None)))
            passes = pc.and_(passes, holds)
        return pc.replace_with_mask(mask, deletes, passes)

    def _deletions(self, batch: Batch) -> pa.Array:
        """As far as the input shows them, since later steps may make or change the condition's columns."""
        with suppress(ConversionError, UsageError):
            if all(map(batch.has, self._inputs.values())):
                return self._deleted_when.mask(batch.select(self._inputs))
        return pa.repeat(False, len(batch))


@dataclass(frozen=True)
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
