"""What a migration will do to the copies."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_ddl_provider.model.layout import Role
from airflow_ddl_provider.model.plan import Action, TablePlan

_HARMLESS = (Action.NONE, Action.LOAD, Action.ALTER, Action.MARK_DROPPED)


@dataclass(frozen=True)
class TableImpact:
    plan: TablePlan
    uncertain: tuple[str, ...] = ()
    """How production's values could lead to another plan."""
    rows: int | None = None
    """The table's rows in production, when it was last loaded or verified."""
    last_load_seconds: float | None = None
    views: tuple[str, ...] = ()
    """The target's views that the plan affects."""

    @property
    def disruptive(self) -> bool:
        """Whether the table would be reloaded, stop or wait."""
        return self.plan.action not in _HARMLESS

    @property
    def new_columns(self) -> list[str]:
        """Returns the target's columns that take values from the source for the first time."""
        if (update := self.plan.schema_update) is None:
            return []
        copied = {new.id for old, new in update.pairs if old.role == Role.REPLICATED}
        return [column.name for column in update.after.replicated if column.id not in copied]


@dataclass(frozen=True)
class Impact:
    tables: tuple[TableImpact, ...]
    catalog_changed: bool
    """Whether the migration changed any definition in the scratch database."""
    notes: tuple[str, ...] = ()
    """What the forecast could not take into account."""

    @property
    def disruptive(self) -> bool:
        return any(table.disruptive for table in self.tables)
