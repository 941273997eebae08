"""What the user asked to be done to the rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace

import pyarrow as pa

from etl.core.step import Gate, Step
from etl.steps.declared import Declared
from etl.steps.select import Select
from etl.steps.shaping import Cast, Exclude, Flatten, Limit
from etl.steps.transform import Function
from etl.steps.where import Where
from etl.values.frozen import frozen


@frozen
class Steps:
    """The fields stand in the order in which rows meet them."""

    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    gate: Gate | None = None
    where: Where | None = None
    shaping: tuple[Step, ...] = field(default=(), kw_only=True)  # they change the columns, on whole batches
    row_functions: tuple[Function, ...] = ()
    batch_functions: tuple[Function, ...] = ()
    pipe: tuple[str, ...] = ()
    select: Select | None = None
    exclude: Exclude | None = field(default=None, kw_only=True)
    declared: Declared | None = field(default=None, kw_only=True)
    limit: Limit | None = field(default=None, kw_only=True)
    stateless: bool = False
    # Earlier rows of the run have shown that no name is mistyped, and these few may well lack one.
    names_proven: bool = field(default=False, kw_only=True)

    @property
    def has_functions(self) -> bool:
        return bool(self.row_functions or self.batch_functions)

    @property
    def made_types(self) -> dict[str, pa.DataType]:
        """The --type options for the columns that shaping makes."""
        return {step.name: step.type for step in self.shaping if isinstance(step, Cast)}

    @property
    def flattens(self) -> bool:
        return any(isinstance(step, Flatten) for step in self.shaping)

    @property
    def before_functions(self) -> list[Step]:
        return [*filter(None, (self.gate, self.where)), *self.shaping]

    @property
    def after_functions(self) -> list[Step]:
        return list(filter(None, (self.select, self.exclude, self.declared, self.limit)))

    def only_ending(self) -> Steps:
        """The steps that follow the functions and --pipe."""
        return Steps(select=self.select, exclude=self.exclude, declared=self.declared, limit=self.limit)

    def without_ending(self) -> Steps:
        return replace(self, pipe=(), select=None, exclude=None, declared=None, limit=None)
