"""Gives a source table its row filter, which every read of that table then applies."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import AppliedFilter, OptionBindings
from airflow_ddl_provider.model.options import suggestion
from airflow_ddl_provider.model.row_filters import conditions_of, digest, pinned_columns, pins
from airflow_ddl_provider.model.schema import Table, Where
from airflow_ddl_provider.model.types import MOMENTS, Kind
from airflow_ddl_provider.sources.base import OWN_FUNCTION, Source
from airflow_ddl_provider.sources.scratch import Scratch

if TYPE_CHECKING:
    from airflow_ddl_provider.model.conditions import Reference

_NO_ROW = Where(("1 = 0",))
_FOLDED = {"postgres": str.lower, "db2": str.upper, "informix": str.lower}
"""How the databases whose quoted names keep their letter case read a name that is not quoted."""


class MissingFilterColumn(TableError):
    """The table lacks a column that its filter names."""


def filtered(
    source: Source, table: Table, bindings: OptionBindings
) -> tuple[Table, tuple[AppliedFilter, ...], TableError | None]:
    """Returns the table with its filter, what a stamp says of that, and any fault. A faulty filter passes no row."""
    texts = conditions_of(source.subscription, table.full_name, bindings)
    if isinstance(source, Scratch) and (waived := source.waived_conditions.get(table.id)):
        texts = [text for text in texts if text not in waived or _has_columns(source, table, text, bindings)]
    if not texts:
        return replace(table, where=None) if table.where else table, (), None
    try:
        bound = [_bound(source, table, text, bindings) for text in texts]
    except TableError as error:
        return replace(table, where=_NO_ROW), (), error
    parts = [""]
    for number, (where, _) in enumerate(bound):
        parts[-1] += f"{' AND ' if number else ''}({where.parts[0]}"
        parts += where.parts[1:]
        parts[-1] += ")"
    filters = sorted({applied for _, applied in bound}, key=lambda each: (each.digest, each.columns))
    return replace(table, where=Where(tuple(parts))), tuple(filters), None


def _bound(source: Source, table: Table, text: str, bindings: OptionBindings) -> tuple[Where, AppliedFilter]:
    # Importing sqlglot takes a while, and most subscriptions have no filter.
    from airflow_ddl_provider.model import conditions

    pinned, parts = pinned_columns(text, bindings), [""]
    try:
        condition = conditions.read(text, source.sql_dialect)
        for part in condition.parts:
            if isinstance(part, str):
                parts[-1] += part
                continue
            column = table.column(_column_id(table, part, pinned, source.sql_dialect))
            is_time = column.type.kind in (*MOMENTS, Kind.TIME) or conditions.is_temporal(
                f"{column.type} {column.base_type}"
            )
            if is_time and part.name in condition.beside_relative_time:
                raise conditions.Refused(*conditions.CLOCK)
            parts += [column.id, ""]
        if {name.casefold() for name in pinned} & {string.casefold() for string in condition.double_quoted}:
            raise conditions.ambiguous_quotes()
        if not source.knows_volatility:
            conditions.require_portable(condition.calls, source.sql_dialect)
    except conditions.Refused as refusal:
        raise TableError(f"The row filter of {table.full_name} {refusal.cause}.", refusal.remedy) from None
    where = Where(tuple(parts))
    facts = source.filter_facts(replace(table, where=where), condition.calls)
    own = [fact for fact in facts if fact.startswith(OWN_FUNCTION)]
    return where, AppliedFilter(digest(condition.form), where.columns, digest(facts), digest(own) if own else "")


def _column_id(table: Table, reference: Reference, pinned: Mapping[str, str | None], dialect: str) -> str:
    name, fold = reference.name, _FOLDED.get(dialect)
    names = [fold(name) if fold and not reference.quoted else name]
    if dialect != "postgres" and not (fold and reference.quoted):
        alike = [known for known in pinned if known.casefold() == name.casefold()]
        names += alike if len(alike) == 1 else []
    known = next((each for each in names if each in pinned), None)
    if known is not None and (id_ := pinned[known]) and any(column.id == id_ for column in table.columns):
        return id_
    hint = "" if known else suggestion(name, (column.name for column in table.columns))
    # What is in double quotes, and like no column, may be a literal in the wrong quotes.
    column = f"a column {name}" if known or hint or not reference.quoted else "a column in quotes"
    raise MissingFilterColumn(
        f"The row filter of {table.full_name} names {column}, which the table "
        f"{'no longer has' if known else 'does not have'}, so no row is copied.{hint}",
        "Correct where in its TableOptions. A string takes single quotes."
        if known is None
        else "Correct where in its TableOptions. If the column was renamed, write its new name.",
    )


def misspelt_filters(
    source: Source, table: Table, bindings: OptionBindings, unmatched: Collection[str]
) -> Iterator[TableError]:
    """Yields an error for each filter whose entry matches no table, and that may have been meant for this one."""
    subscription = source.subscription
    own = conditions_of(subscription, table.full_name, bindings)
    for key in unmatched:
        text = subscription.overrides[key].where if key in subscription.overrides else None
        if not text or text in own:
            continue
        if _has_columns(source, table, text, OptionBindings(pinned=pins([text], table, {}, {}))):
            yield TableError(
                f"It has the columns of the row filter for {key}, which matches no table.",
                "Correct that name in overrides, or remove the entry.",
            )


def lacking_columns(source: Source, table: Table, bindings: OptionBindings) -> list[str]:
    """Returns those of the table's conditions that name a column which it does not have."""
    texts = conditions_of(source.subscription, table.full_name, bindings)
    return [text for text in texts if not _has_columns(source, table, text, bindings)]


def _has_columns(source: Source, table: Table, text: str, bindings: OptionBindings) -> bool:
    try:
        _bound(source, table, text, bindings)
    except TableError as error:
        return not isinstance(error, MissingFilterColumn)
    return True
