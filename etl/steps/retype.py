"""--type, for rows that were not read with a schema."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import pyarrow as pa

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.step import Step
from etl.values.convert import Coercion
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError, plain
from etl.values.to_arrow import to_type


@frozen
class Retype(Step):
    """Gives columns the types that the user named. A row that lacks such a column stays without it."""

    types: Mapping[str, pa.DataType]

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        if not self.types:
            return [batch]
        good, columns = batch.attempt(self._converted, log)
        return [good.with_columns(columns)]

    def _converted(self, batch: Batch) -> dict[str, pa.Array]:
        columns = {}
        for name, type in self.types.items():
            column = batch.column((name,), "--type")
            try:
                columns[name] = to_type(
                    plain(column) if isinstance(column, list) else column, type, Coercion.ASKED
                )
            except ConversionError as error:
                raise ConversionError(f"column {name!r}: {error}") from None
        return columns
