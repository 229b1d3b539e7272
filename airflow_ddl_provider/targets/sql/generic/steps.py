"""Splits a schema change into single statements: ALTERs where the dialect has them, and else a copy of the table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_ddl_provider.model.layout import SchemaUpdate, TableLayout, TargetColumn
from airflow_ddl_provider.targets.sql.dialect import Step
from airflow_ddl_provider.targets.sql.generic.statements import Statements
from airflow_ddl_provider.targets.sql.stepwise import scratch


class _NoStatement(Exception):
    """The dialect cannot do it by ALTER."""


class Stepper:
    def __init__(self, statements: Statements, schema_update: SchemaUpdate) -> None:
        self.ddl, self.schema_update = statements, schema_update
        self.steps: list[Step] = []
        self.copies = False
        """Whether the table is dropped and created again. Other people's indexes and grants go with it."""
        if (before := schema_update.before) is None:
            self.steps = copy_steps(self.ddl, schema_update.after, schema_update.after, [])
            return
        if schema_update.backup_table:
            old = tuple(column for column, _ in schema_update.pairs)
            backup = TableLayout(replace(schema_update.after.identifier, name=schema_update.backup_table), old)
            self.steps = copy_steps(self.ddl, before, backup, list(zip(old, old, strict=True)))
        try:
            self.steps += self._alter(before)
        except _NoStatement:
            self.steps += self._rebuild(before)
            self.copies = True

    def _alter(self, before: TableLayout) -> list[Step]:
        schema_update, ddl, identifier = self.schema_update, self.ddl, self.schema_update.after.identifier
        retyped_key = any(
            old.type.native != new.type.native for old, new in schema_update.pairs if new.id in before.key
        )
        lasting = [old for old, new in schema_update.pairs if old.field_id == new.field_id]
        # Some engines index by position, and so cannot drop a column that stands before one of the key.
        last_of_key = max((at for at, column in enumerate(before.columns) if column.id in before.key), default=0)
        shifted_key = not {column.id for column in before.columns[:last_of_key]} <= {column.id for column in lasting}
        if not schema_update.externally_managed and (
            schema_update.rekeyed or ((retyped_key or shifted_key) and not ddl.alters_keys)
        ):
            raise _NoStatement
        if not lasting or before.identifier.schema != identifier.schema:
            raise _NoStatement
        steps, columns = list[Step](), {column.name: column for column in before.columns}
        if before.identifier != identifier:
            steps += _steps(ddl.rename_table(before.identifier, identifier.name), Step("", "bind"))
        for column in schema_update.removed:
            steps += _steps(ddl.drop(identifier, column), Step("", "bind"))
        for old_name, name in schema_update.renames():
            columns[name] = replace(column := columns.pop(old_name), name=name)
            steps += _steps(ddl.rename(identifier, column, name), Step("", "bind"))
        for old, new in schema_update.pairs:
            steps += self._modify(replace(old, name=new.name), new)
        for column in schema_update.added:
            steps += _steps(ddl.add(identifier, column), Step("", column=column.name))
        if not schema_update.externally_managed:
            steps += _steps(ddl.comments(before, schema_update.after), Step(""))
        return steps

    def _modify(self, column: TargetColumn, new: TargetColumn) -> list[Step]:
        ddl, identifier, like = self.ddl, self.schema_update.after.identifier, Step("", column=new.name)
        if column.field_id != new.field_id:
            return _steps(ddl.drop(identifier, column), like) + _steps(ddl.add(identifier, new), Step("", "bind"))
        steps = _steps(ddl.retype(identifier, column, new), like) if column.type.native != new.type.native else []
        if new.nullable and not column.nullable and new.id not in self.schema_update.after.key:
            steps += _steps(ddl.loosen(identifier, replace(column, type=new.type)), like)
        return steps

    def _rebuild(self, before: TableLayout) -> list[Step]:
        """Copies the rows out and back in, which takes no ALTER and no RENAME."""
        schema_update, after = self.schema_update, self.schema_update.after
        stay = [(old, new) for old, new in schema_update.pairs if old.field_id == new.field_id]
        stay = [] if schema_update.clear else stay
        # Rows that are copied, or restored with their sync columns, may lack the values of the other columns.
        filled, gets_old_rows = (
            {new.id for old, new in stay if not old.nullable},
            bool(stay or schema_update.may_restore),
        )
        columns = (replace(c, nullable=c.nullable or (gets_old_rows and c.id not in filled)) for c in after.columns)
        after = replace(after, columns=tuple(columns))
        detour = replace(after, identifier=scratch("copy", after.identifier))
        steps: list[Step] = []
        for layout in [detour, after] if before.identifier == after.identifier else [after]:
            steps += move_steps(self.ddl, before, layout, stay)
            before, stay = layout, [(new, new) for _, new in stay]
        return steps


Pairs = list[tuple[TargetColumn, TargetColumn]]


def copy_steps(ddl: Statements, origin: TableLayout, layout: TableLayout, pairs: Pairs) -> list[Step]:
    """Returns the steps that create a table, and copy these columns into it."""
    steps = _steps([ddl.create(layout), *ddl.comments(None, layout)], Step("", "prepare", layout.identifier))
    return [*steps, Step(ddl.copy(origin.identifier, layout.identifier, pairs), "copy")] if pairs else steps


def move_steps(ddl: Statements, origin: TableLayout, layout: TableLayout, pairs: Pairs) -> list[Step]:
    drop = Step(ddl.drop_table(origin.identifier), "bind", origin.identifier)
    return [*copy_steps(ddl, origin, layout, pairs), drop]


def _steps(statements: Sequence[str | Step] | None, like: Step) -> list[Step]:
    if statements is None:
        raise _NoStatement
    return [one if isinstance(one, Step) else replace(like, statement=one) for one in statements]
