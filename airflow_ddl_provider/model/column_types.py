"""Chooses the type that each source column has in the target."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_ddl_provider.model.layout import TargetCapabilities
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.types import Kind, Type


@dataclass(frozen=True)
class ColumnTypes:
    """Gives the target's types for the columns of one table. `existing` is the type that a column has there now."""

    table: Table
    resolved: ResolvedOptions
    capabilities: TargetCapabilities

    def natural(self, column: Column, existing: Type | None = None) -> Type:
        """Returns the type that the column has when the options name none."""
        if existing and self.capabilities.keeps(existing, column.type):
            return existing
        return self.capabilities.map_type(column.type, column.id in self.table.key)

    def of(self, column: Column, existing: Type | None = None) -> Type:
        """Returns the type that the column is to have."""
        if chosen := self.resolved.types.get(column.id):
            held = self.capabilities.map_chosen_type(chosen, column.id in self.table.key)
            # A scale on a text type asks for money's amounts, in place of its text with a currency sign.
            as_amounts = column.type.native == "money" and chosen.kind == Kind.DECIMAL and held.kind == Kind.TEXT
            return replace(held, scale=chosen.scale or 0) if as_amounts else held
        return self.natural(column, existing)
