"""Steps for the input of a merge, in which a deletion may have little more than its key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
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


class WhereOrDeletion(Where):
    """A deletion also passes those parts of the condition for which it has no values."""

    def __init__(self, text: str, zone: tzinfo, deleted_when: Where) -> None:
        super().__init__(text, zone)
        self._deleted_when = deleted_when

    def needs(self, later: Needs) -> Needs:
        return super().needs(later).plus({each.path: "--deleted-when" for each in self._deleted_when.columns})

    def may_match(self, ranges: Ranges) -> bool:
        return super().may_match(ranges) or self._deleted_when.may_match(ranges)

    def mask(self, batch: Batch, node: Node | None = None) -> pa.Array:
        mask = super().mask(batch, node)
        if node is not None or not mask.false_count:
            return mask
        deletes = pc.and_not(self._deleted_when.mask(batch), mask)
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

    names: Mapping[str, str]  # the dataset's name for each column of the input
    deleted_when: Where | None

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        lacking = [self.names[name] for name in batch.origin.absent if name in self.names]
        if lacking and len(batch) and (not self.deleted_when or self.deleted_when.mask(batch).false_count):
            raise lacks_column(lacking[0], batch.origin.source)
        return [batch]


def lacks_column(name: str, place: str) -> DataError:
    return DataError(
        f"the input lacks the column {name!r}, and a merge replaces whole rows",
        place=place,
        cure="Give every column, or add --allow-missing-columns to make it null in these rows.",
    )
