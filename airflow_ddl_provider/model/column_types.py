"""Chooses the type that each source column has in the target.

A column has a list of candidate types, of which each holds values that those before it cannot: for a `numeric` in
Iceberg, `decimal(38,9)`, `decimal(38,20)` and `string`. A new column takes the first. A value moves it on.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from decimal import Decimal

from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.hashing import PLAIN_KINDS, hash_type
from airflow_ddl_provider.model.layout import TargetCapabilities
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.type_names import element_names, names_of
from airflow_ddl_provider.model.types import AUTO, DELIMITERS, MOMENTS, Kind, Type

# Values that some target changes or refuses. They must pass through the checks that rows pass through.
_SPECIAL_VALUES = {"NaN", "infinity", "-infinity", "24:00:00"}


@dataclass(frozen=True)
class RequiredType:
    """A target type that one of a column's values has turned out to need."""

    column: str
    """The id of the source column."""
    source_type: Type
    type: Type
    cause: str
    auto: bool = False
    """Whether the options asked for `"auto"` at the time."""
    batch: int = 0
    """The backlog's last batch at the time."""


class Outgrown(TableError):
    """Some values need other types than their columns have. The next plan changes those types."""

    def __init__(self, required: dict[str, RequiredType]) -> None:
        super().__init__(next(iter(required.values())).cause, "The next cycle plans that change.")
        self.required = required


def default_types(column: Column, key: bool, capabilities: TargetCapabilities) -> list[Type]:
    """Returns a column's candidate types when the options name none. The last holds any value."""
    # A key is looked up at the source by its text, which a list, an amount or a geometry does not keep.
    logical = column.type if key else column.logical or column.type
    preferred = capabilities.preferred_types(logical) if logical is not column.type or _is_any_number(logical) else ()
    return [*preferred, capabilities.map_type(column.type, key)]


def _is_any_number(type_: Type) -> bool:
    return type_.kind == Kind.DECIMAL and type_.size is None


@dataclass(frozen=True)
class ColumnTypes:
    """Gives the target's types for the columns of one table."""

    table: Table
    resolved: ResolvedOptions
    capabilities: TargetCapabilities

    def chosen(self, column: Column) -> Type | None:
        """Returns what `types`, or else `type_map`, says about the column. That may be AUTO."""
        return self.resolved.types.get(column.id) or self._mapped(names_of(column) if self.resolved.type_map else [])

    def _mapped(self, names: list[str]) -> Type | None:
        return next((self.resolved.type_map[name] for name in names if name in self.resolved.type_map), None)

    def natural(self, column: Column) -> Type:
        """Returns the type that a new column has when the options name none."""
        return default_types(column, column.id in self.table.key, self.capabilities)[0]

    def candidates(self, column: Column) -> list[Type]:
        """Returns the types that the options allow the column, the best first."""
        if column.id in self.resolved.hashed:
            return [hash_type(self.capabilities)]
        chosen, key = self.chosen(column), column.id in self.table.key
        if chosen is None or chosen == AUTO:
            element = self._mapped(element_names(column)) if self.resolved.type_map else None
            if column.logical and element and element != AUTO:
                column = replace(column, logical=replace(column.logical, element=element))
            return default_types(column, key, self.capabilities)
        held = self.capabilities.map_chosen_type(chosen, key)
        if column.type.native == "money" and chosen.kind == Kind.DECIMAL and held.kind == Kind.TEXT:
            # A scale on a text type asks for money's amounts, in place of its text with a currency sign.
            held = replace(held, scale=chosen.scale or 0)
        return [*(self.capabilities.preferred_types(chosen) if _is_any_number(chosen) else ()), held]

    def of(self, column: Column, existing: Type | None = None, was: Type | None = None) -> Type:
        """Returns the column's next type. `existing` is its type in the target, and `was` its last at the source."""
        if column.id in self.resolved.hashed:
            return hash_type(self.capabilities)
        candidates, chosen, was = self.candidates(column), self.chosen(column), was or column.type
        if existing and chosen is None and self.capabilities.keeps(existing, column.type):
            return existing
        stays = was == column.type or (was.kind == column.type.kind and existing == candidates[-1])
        bounds = (self.resolved.required_types.get(column.id), existing if stays and chosen != AUTO else None)
        return candidates[max((candidates.index(type_) for type_ in bounds if type_ in candidates), default=0)]

    def wider(self, column: Column, type_: Type) -> list[Type]:
        """Returns the types that the column may move on to from this one."""
        candidates = self.candidates(column)
        return candidates[candidates.index(type_) + 1 :] if type_ in candidates else []

    def has_outgrown(self, column: Column, type_: Type) -> bool:
        """Returns whether a value is known to need a wider type than this one."""
        return self.resolved.required_types.get(column.id) in self.wider(column, type_)

    def initial_default(self, column: Column, type_: Type) -> str | None:
        """Returns the column's value in old rows, as a text of this type. None if the rows must be read to tell."""
        text, key = column.initial_default, column.id in self.table.key
        if column.id in self.resolved.hashed:
            is_plain = column.type.kind in PLAIN_KINDS
            return self.resolved.required_key().hash(text, column.type) if text is not None and is_plain else None
        defaults = default_types(column, key, self.capabilities)
        if text is None or text in _SPECIAL_VALUES or type_ not in defaults:
            return None
        if type_ == defaults[-1]:
            return text
        match column.logical and column.logical.native:
            case "money":
                return f"{Decimal(re.sub('[$,.]', '', text)).scaleb(-(type_.scale or 0)):f}"
            case "geometry":
                return f"\\x{text.lower()}"
            case "vector":
                return f"{{{text[1:-1]}}}"
        return text if _surely_fits(text, column.logical or column.type, type_) else None


def _surely_fits(text: str, source: Type, type_: Type) -> bool:
    if source.element and type_.element:
        if text == "{}":
            return True
        flat = text.startswith("{") and not text.startswith("{{")
        usual = source.element.native not in ("money", *DELIMITERS)
        elements = (element for element in text[1:-1].split(",") if element != "NULL")
        return flat and usual and all(_surely_fits(element, source.element, type_.element) for element in elements)
    if type_.kind == Kind.DECIMAL:
        digits, scale = type_.size or 0, type_.scale or 0
        return bool(re.fullmatch(rf"-?0?\d{{0,{digits - scale}}}(\.\d{{0,{scale}}}0*)?", text))
    return type_.kind not in MOMENTS
