"""Steps for the input of a merge, in which a deletion may have little more than its key."""

from __future__ import annotations

import sys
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
from etl.values import paths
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
        self._shaping = steps.shaping
        self._has_functions = steps.has_functions or bool(steps.pipe)

    def needs(self, later: Needs) -> Needs:
        return Needs(super().needs(later).names)

    def may_match(self, ranges: Ranges) -> bool:
        return True

    def mask(self, batch: Batch, node: Node | None = None) -> pa.Array:
        mask = super().mask(batch, node)
        if node is not None or not mask.false_count:
            return mask
        failed = pc.invert(mask)
        doubtful = pc.replace_with_mask(failed, failed, self._but_for_nulls(batch.filter(failed)))
        if not doubtful.true_count:
            return mask
        rows = batch.filter(doubtful)
        deletions = self._deletions(rows)
        if self._has_functions:
            self._refuse_unknown(rows.filter(pc.invert(deletions)))
        return pc.replace_with_mask(mask, doubtful, deletions)

    def _but_for_nulls(self, batch: Batch) -> pa.Array:
        passes, tree = pa.repeat(True, len(batch)), self.tree
        for term in tree.terms if isinstance(tree, Logic) and tree.operator == "and" else [tree]:
            holds = super().mask(batch, term)
            for test in tests(term):
                holds = pc.or_(holds, super().mask(batch, test._replace(operator="null", operand=None)))
            passes = pc.and_(passes, holds)
        return passes

    def _refuse_unknown(self, dropped: Batch) -> None:
        """Fail at a row that has the looks of a deletion, which only a function could tell."""
        is_shown = all(map(dropped.has, self._inputs.values()))
        for at, row in enumerate(dropped.rows()):
            values = sum(value is not None for value in row.values())
            is_sparse = len(row) - values > 1 or not all(paths.has(row, each.path) for each in self.columns)
            if is_sparse and (values <= self._bare_values or not is_shown):
                raise DataError(
                    "--where drops this row for its nulls, but the transform may make it a deletion",
                    place=dropped.place(at),
                    cure="Filter in the transform instead.",
                )

    def _deletions(self, batch: Batch) -> pa.Array:
        """As far as the steps before any function show them."""
        shaped, deleted = [batch], set[int]()
        with suppress(ConversionError, UsageError):
            for step in self._shaping:
                shaped = [each for some in shaped for each in step.apply(some, Log(sys.maxsize))]
            for some in shaped:
                if all(map(some.has, self._inputs.values())):
                    deleted.update(
                        some.filter(self._deleted_when.mask(some.select(self._inputs))).record_list()
                    )
        return pa.array([record in deleted for record in batch.record_list()], pa.bool_())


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
