"""Names the rows that a write's horizon removes, for readers that keep no write times."""

from __future__ import annotations

from dataclasses import replace

from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.recency import NO_ROWS, without
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.writes import Plan


def with_expired_keys(table: TableContents, plan: Plan) -> Plan:
    """Adds to each change the keys that its horizon passes. Call it before the plan is applied."""
    changes: list[Change | None] = []
    horizon = table.progress.horizon
    for change in plan.changes:
        changes.append(change)
        if not (change and change.progress and change.progress.horizon > horizon):
            continue
        rows = table.written_between(horizon, change.progress.horizon)
        horizon = change.progress.horizon
        # The group's writes so far have given their rows later times than the table shows.
        for earlier in filter(None, changes):
            rows = without(rows, table.rows_of(earlier.keys)) if len(rows) else NO_ROWS
        if len(rows):
            changes[-1] = replace(change, expired=table.columns[0].take(rows))
    return Plan(changes, plan.edit)
