"""Steps for the input of a merge, in which a deletion may have little more than its key."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.step import Needs, Step
from etl.errors import DataError
from etl.steps.where import Ranges, Where
from etl.steps.where_syntax import Logic, Node, tests
from etl.values.scalars import ConversionError


class WhereOrDeletion(Where):
    """A deletion also passes those parts of the condition for which it has no values."""

    def __init__(self, text: str, zone: tzinfo, deleted_when: Where) -> None:
        super().__init__(text, zone)
        self._deleted_when = deleted_when

    def needs(self, later: Needs) -> Needs:
        return Needs(super().needs(later).names)

    def may_match(self, ranges: Ranges) -> bool:
        return super().may_match(ranges) or self._deleted_when.may_match(ranges)

    def mask(self, batch: Batch, node: Node | None = None) -> pa.Array:
        mask = super().mask(batch, node)
        if node is not None or not mask.false_count:
            return mask
        deletes = pc.and_not(_deletions(batch, self._deleted_when), mask)
        deletions = batch.filter(deletes)
        passes = pa.repeat(True, len(deletions))
        tree = self.tree
        for term in tree.terms if isinstance(tree, Logic) and tree.operator == "and" else [tree]:
            holds = super().mask(deletions, term)
            for test in tests(term):
                holds = pc.or_(holds, super().mask(deletions, test._replace(operator="null", operand=None)))
            passes = pc.and_(passes, holds)
        return pc.replace_with_mask(mask, deletes, passes)


@dataclass(frozen=True)
class RequireColumns(Step):
    """Fails at a row that is no deletion, if its file lacks one of the dataset's columns."""

    names: Collection[str]  # as the input has them
    deleted_when: Where | None

    def needs(self, later: Needs) -> Needs:
        return Needs(later.names, later.everything or bool(self.deleted_when))

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        lacking = [name for name in batch.origin.absent if name in self.names]
        if lacking and len(batch) and _deletions(batch, self.deleted_when).false_count:
            raise lacks_column(lacking[0], batch.origin.source)
        return [batch]


def _deletions(batch: Batch, condition: Where | None) -> pa.Array:
    """As far as the input shows them. Later steps may make or change the columns of the condition."""
    with suppress(ConversionError):
        if condition and all(batch.has(column.path) for column in condition.columns):
            return condition.mask(batch)
    return pa.repeat(False, len(batch))


def lacks_column(name: str, place: str) -> DataError:
    return DataError(
        f"the input lacks the column {name!r}, and a merge replaces whole rows",
        place=place,
        cure="Give every column, or add --allow-missing-columns to make it null in these rows.",
    )
