"""Custom DDL: statements from the schema archive that run in place of ours.

The planner calls `choose`. A SQL target then runs `update_before`, the chosen statements, and `update_after`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_ddl_provider.model.archive import ArchiveFile, Edit, Statement, edited, find, is_made, obstacle
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import Role, SchemaUpdate, TableLayout, TargetCapabilities, TargetColumn

Columns = Mapping[str, int | None]
"""Maps each target column's name to the id that it had before the statements, or to None if they added it."""

_CORRECT = "Correct the file, or remove those statements to have ours run."


@dataclass(frozen=True)
class Choice:
    schema_update: SchemaUpdate
    applied_statements: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    converts: bool = False


def already_applied(archive_file: ArchiveFile, layout: TableLayout) -> tuple[str, ...]:
    """Returns the digests of the statements whose effect a newly created table already has."""
    return tuple(s.digest for s in archive_file.statements[: _start(archive_file.statements, _columns(layout)) or 0])


def about_uncopied(archive_file: ArchiveFile, uncopied: Sequence[str], schema_update: SchemaUpdate) -> tuple[str, ...]:
    """Returns the digests of the statements that concern only source columns which the target lacks on purpose."""
    held = [
        column.name for layout in (schema_update.before, schema_update.after) if layout for column in layout.columns
    ]
    names = {name.casefold() for name in uncopied}
    edits = [edit for statement in archive_file.statements for edit in statement.edits]
    renames = [{edit.column.casefold(), edit.to.casefold()} for edit in edits if edit.to]
    # Follow the renames forwards and then backwards, to find every name that these columns have had.
    for pair in (*renames, *reversed(renames)):
        names |= pair if pair & names else set()
    names -= {name.casefold() for name in held}
    return tuple(
        s.digest for s in archive_file.statements if s.edits and all(e.column.casefold() in names for e in s.edits)
    )


def avoiding_hashed(
    archive_file: ArchiveFile, applied_statements: Sequence[str], schema_update: SchemaUpdate
) -> Choice | None:
    """Chooses our own statements if a person's touch a hashed column, since those may hold a clear value."""
    columns = (*schema_update.after.columns, *(old for old, _ in schema_update.pairs))
    hashed = [column.name for column in columns if column.hashed]
    pending = [statement for statement in archive_file.statements if statement.digest not in applied_statements]
    theirs = [s for s in pending if any(find(name, hashed) for e in s.edits for name in (e.column, e.to) if name)]
    if not (theirs or (pending and schema_update.rehashed)):
        return None
    note = f"{_where(archive_file, theirs or pending)} was not run: our own statements change a table's hashed columns."
    done = (*already_applied(archive_file, schema_update.after), *(statement.digest for statement in theirs))
    return Choice(schema_update, done, (note,))


def choose(
    archive_file: ArchiveFile,
    applied_statements: Sequence[str],
    schema_update: SchemaUpdate,
    source: Sequence[str],
    target: TargetCapabilities,
) -> Choice:
    """Chooses the statements to run now. `source` holds the names of the source's columns.

    It leaves out those that have run, and those written ahead of a migration that the source has yet to make.
    """
    assert schema_update.before is not None
    pending = [statement for statement in archive_file.statements if statement.digest not in applied_statements]
    columns = _columns(_with_own_changes(schema_update.before, schema_update))
    start = _start(pending, columns)
    if start is None:
        raise TableError(f"{archive_file.file}, {_walk(pending, columns)[1]} in the target.", _CORRECT)
    past, pending = pending[:start], pending[start:]
    notes = tuple(f"{_where(archive_file, [s])} was not run: the target table was already past it." for s in past)
    stages = _walk(pending, columns)[0]
    due = pending[: _count_due(archive_file, pending, stages, schema_update, source)]
    names = [*(column.name for column in schema_update.after.columns), *columns]
    texts = tuple(
        _spelled(statement, [*stage, *names], schema_update.after, target)
        for statement, stage in zip(due, stages, strict=False)
    )
    if any(statement.edits for statement in due):
        schema_update = replace(schema_update, custom_ddl=texts, custom_ddl_source=_where(archive_file, due))
    elif due:
        schema_update = replace(schema_update, appended=texts, custom_ddl_source=_where(archive_file, due))
    return Choice(schema_update, tuple(s.digest for s in (*past, *due)), notes, any(s.converts for s in due))


def _columns(layout: TableLayout) -> Columns:
    return {column.name: column.id for column in layout.columns}


def _own_additions(schema_update: SchemaUpdate) -> list[TargetColumn]:
    return [column for column in schema_update.added if column.role != Role.REPLICATED]


def _with_own_changes(layout: TableLayout, schema_update: SchemaUpdate) -> TableLayout:
    """Returns the layout after our changes to columns that no source has, of which the archive knows nothing."""
    needed = {column.name.casefold() for column in schema_update.after.having(Role.SYNC)}
    renamed = {old.id: new.name for old, new in schema_update.pairs if old.sync or old.name.casefold() in needed}
    stay = (replace(c, name=renamed.get(c.id, c.name)) for c in layout.columns if not c.sync or c.id in renamed)
    return replace(layout, columns=(*stay, *_own_additions(schema_update)))


def _where(archive_file: ArchiveFile, statements: Sequence[Statement]) -> str:
    lines = list(dict.fromkeys(str(statement.line) for statement in statements))
    return f"{archive_file.file}, line{'s' if len(lines) > 1 else ''} {', '.join(lines)}"


def _walk(statements: Sequence[Statement], columns: Columns) -> tuple[list[Columns], str | None]:
    """Returns the columns at first and after each statement, and why the next statement cannot run, if so."""
    stages = [columns]
    for statement in statements:
        for edit in statement.edits:
            if reason := obstacle(edit, columns):
                return stages, f"line {statement.line}: {reason}"
            columns = edited(edit, columns)
        stages.append(columns)
    return stages, None


def _start(statements: Sequence[Statement], columns: Columns) -> int | None:
    """Returns how many of the statements the table is already past, or None if they fit it nowhere."""
    for start in range(len(statements) + 1):
        made = start == 0 or _all_made(statements[start - 1].edits, list(columns))
        if made and _walk(statements[start:], columns)[1] is None:
            return start
    return None


def _all_made(edits: Sequence[Edit], names: Sequence[str]) -> bool:
    return any(edit.verb != "alter" for edit in edits) and all(is_made(edit, names) for edit in edits)


def _count_due(
    archive_file: ArchiveFile,
    pending: Sequence[Statement],
    stages: Sequence[Columns],
    schema_update: SchemaUpdate,
    source: Sequence[str],
) -> int:
    if not any(statement.edits for statement in pending):
        return len(pending)
    changed = {old.id for old, new in schema_update.pairs if (old.type, old.nullable) != (new.type, new.nullable)}
    altered = [
        {stage.get(find(edit.column, stage) or "") for edit in statement.edits if edit.verb == "alter"} - {None}
        for statement, stage in zip(pending, stages, strict=False)
    ]
    # Whatever the source has done already is due, and so is the first statement on each column that is to change.
    least = [n for n, statement in enumerate(pending, 1) if _all_made(statement.edits, source)]
    least += [next((n for n, ids in enumerate(altered, 1) if id_ in ids), 0) for id_ in changed]
    fitting = [n for n, stage in enumerate(stages) if n >= max(least, default=0) and not _misfit(stage, schema_update)]
    if not fitting:
        due = max(least, default=0) or len(pending)
        raise TableError(
            f"The statements of {_where(archive_file, pending[:due])} do not give what the plan needs: "
            f"{_misfit(stages[due], schema_update)}.",
            _CORRECT,
        )
    count = fitting[0]
    while count + 1 in fitting and altered[count] <= changed:
        count += 1
    return count


def _misfit(stage: Columns, schema_update: SchemaUpdate) -> str:
    """Says how these columns differ from the plan's. A column that is dropped and added again has lost its values."""
    left, faults = dict(stage), []
    survivors = {new.id for _, new in schema_update.pairs} | {column.id for column in _own_additions(schema_update)}
    for column in schema_update.after.columns:
        if (name := find(column.name, left)) is None:
            kept = " (the policy keeps it)" if column in schema_update.after.target_only else ""
            faults.append(f"column {column.name} would be missing{kept}")
        elif left.pop(name) != (column.id if column.id in survivors else None):
            faults.append(f"column {column.name} would not hold its own values")
    return "; ".join([*faults, *(f"column {name} is not in the plan" for name in left)])


def _spelled(statement: Statement, names: Sequence[str], layout: TableLayout, target: TargetCapabilities) -> str:
    """Returns a statement's SQL. It always names the target table, as the source may be in the same database."""
    planned = [column.name for column in layout.columns]

    def spell(kind: str, text: str) -> str:
        if kind == "table":
            return target.quoted(layout.identifier.schema, layout.identifier.name)
        return target.quoted(find(text, planned) or find(text, names) or text) if kind == "name" else text

    return "".join(spell(*piece) for piece in statement.pieces)


def update_before(schema_update: SchemaUpdate) -> SchemaUpdate:
    """Returns our work before the custom DDL: the backup, the move, clearing rows, and the columns that are ours."""
    assert schema_update.before is not None
    if schema_update.backup_table:
        # A column that is about to be removed must not live on in the copy.
        stay = tuple(c for c in schema_update.before.columns if c.sync or c not in schema_update.removed)
        before = replace(schema_update.before, columns=stay, key=())
    else:
        before = schema_update.before
    after = replace(_with_own_changes(before, schema_update), identifier=schema_update.after.identifier)
    return SchemaUpdate(
        before,
        after,
        {id_: text for id_, text in schema_update.initial_defaults.items() if schema_update.after.column(id_).sync},
        backup_table=schema_update.backup_table,
        clear=schema_update.clear,
        backup_tables=schema_update.backup_tables,
    )


def update_after(schema_update: SchemaUpdate, real: TableLayout) -> SchemaUpdate:
    """Returns our work after the custom DDL has left the table as `real`: nullability, comments and the key.

    Raises TableError if anything else differs from the plan.
    """
    assert schema_update.before is not None
    if faults := list(_faults(schema_update, real)):
        raise TableError(
            f"The statements of {schema_update.custom_ddl_source} do not give what the plan needs, and were not kept: "
            f"{'; '.join(faults)}.",
            "Correct them, or remove them to have ours run.",
        )
    after, found = schema_update.after, {column.name: column for column in real.columns}
    comments = {new.id: old.comment for old, new in schema_update.pairs}
    columns = tuple(replace(s, nullable=found[s.name].nullable, comment=comments.get(s.id)) for s in after.columns)
    ids = {column.name: column.id for column in columns}
    key = tuple(ids[column.name] for column in real.key_columns)
    between = replace(after, columns=columns, key=key, key_name=real.key_name, comment=schema_update.before.comment)
    return SchemaUpdate(between, after, clear=schema_update.clear)


def _faults(schema_update: SchemaUpdate, real: TableLayout) -> Iterator[str]:
    found = {target_column.name: target_column for target_column in real.columns}
    strict = {new.id for old, new in schema_update.pairs if not old.nullable}
    for target_column in schema_update.after.columns:
        if (column := found.pop(target_column.name, None)) is None:
            yield f"column {target_column.name} is missing"
        elif column.type.native != target_column.type.native:
            yield f"column {target_column.name} is {column.type}, not {target_column.type}"
        elif target_column.nullable and not column.nullable and target_column.id not in strict:
            yield f"column {target_column.name} is NOT NULL, and must take NULL"
    yield from (f"column {name} is not in the plan" for name in found)
