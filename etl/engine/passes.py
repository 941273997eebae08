"""Which passes a job takes. A function runs once for each row, so its results wait in a spool for types."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from etl.core.source import Kind
from etl.steps.request import Steps
from etl.values.frozen import frozen


@frozen
class PassPlan:
    """One pass: its steps, and where its rows go. Each pass reads what the one before it wrote."""

    into: Literal["spool", "pipe", "output"]
    steps: Steps
    unmatched_types: bool = False  # it applies those --type options whose columns no earlier pass had

    def __str__(self) -> str:
        names = [name for name, value in vars(self.steps).items() if value and name != "stateless"]
        return " -> ".join(["read", *names, self.into])


def plan_passes(kind: Kind, steps: Steps, *, needs_schema: bool) -> list[PassPlan]:
    """The passes for a source of this kind, and an output that does or does not need one schema."""
    passes = []
    pipe, types, ending = steps.pipe, steps.types, steps.only_ending()
    needs_schema = needs_schema and not steps.declared
    if kind == "batches" and (steps.batch_functions or not steps.declared):  # Their schemas may differ.
        passes.append(PassPlan("spool", Steps()))
    if kind == "objects" and steps.shaping and not (steps.row_functions or steps.limit) and needs_schema:
        # Shaping waits for the types, so that it gives what it would for the same rows from a file.
        passes.append(PassPlan("spool", Steps(types, steps.gate, steps.where)))
        kind, steps = "table", replace(steps, types={}, gate=None, where=None)
    makes_dicts = bool(steps.row_functions) or kind == "objects"
    if makes_dicts and steps.batch_functions:
        passes.append(PassPlan("spool", replace(steps.without_ending(), batch_functions=())))
        steps = replace(ending, batch_functions=steps.batch_functions, stateless=steps.stateless)
    elif makes_dicts and needs_schema and not pipe:
        return [*passes, PassPlan("spool", steps), PassPlan("output", Steps())]
    if pipe:
        return [
            *passes,
            PassPlan("pipe", steps.without_ending()),
            PassPlan("output", replace(ending, types=types)),
        ]
    if steps.batch_functions and (needs_schema or types):
        return [*passes, PassPlan("spool", steps), PassPlan("output", Steps(), unmatched_types=True)]
    return [*passes, PassPlan("output", steps)]
