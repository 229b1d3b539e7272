"""Which of the schema archive's statements a plan runs in place of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_ddl_provider.model.archive import Edit, Sheet, Statement, edited, find, is_made, obstacle
from airflow_ddl_provider.model.errors import Trouble
from airflow_ddl_provider.model.layout import Abilities, Layout, Reshape

Columns = Mapping[str, int | None]
"""Target columns by name, each with the id of the slot that it began as."""

_CORRECT = "Correct the file, or remove those statements to have ours run."


@dataclass(frozen=True)
class Choice:
    reshape: Reshape
    spent: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    converts: bool = False


def history(sheet: Sheet, layout: Layout) -> tuple[str, ...]:
    """The statements that a newly created table is already past."""
    return tuple(s.digest for s in sheet.statements[: _start(sheet.statements, _columns(layout)) or 0])


def beside(sheet: Sheet, uncopied: Sequence[str], reshape: Reshape) -> tuple[str, ...]:
    """The statements about source columns that the target lacks on purpose."""
    held = [slot.name for layout in (reshape.before, reshape.after) if layout for slot in layout.slots]
    names = {name.casefold() for name in uncopied}
    edits = [edit for statement in sheet.statements for edit in statement.edits]
    renames = [{edit.column.casefold(), edit.to.casefold()} for edit in edits if edit.to]
    # Their later names, and then their earlier ones.
    for pair in (*renames, *reversed(renames)):
        names |= pair if pair & names else set()
    names -= {name.casefold() for name in held}
    return tuple(s.digest for s in sheet.statements if s.edits and all(e.column.casefold() in names for e in s.edits))


def choose(sheet: Sheet, spent: Sequence[str], reshape: Reshape, source: Sequence[str], target: Abilities) -> Choice:
    """The statements that have not run, up to those written ahead of a migration. `source`: its columns' names."""
    assert reshape.before is not None
    pending = [statement for statement in sheet.statements if statement.digest not in spent]
    columns = _columns(reshape.before)
    start = _start(pending, columns)
    if start is None:
        raise Trouble(f"{sheet.file}, {_walk(pending, columns)[1]} in the target.", _CORRECT)
    past, pending = pending[:start], pending[start:]
    notes = tuple(f"{_where(sheet, [s])} was not run: the target table was already past it." for s in past)
    stages = _walk(pending, columns)[0]
    due = pending[: _count_due(sheet, pending, stages, reshape, source)]
    names = [*(slot.name for slot in reshape.after.slots), *columns]
    texts = tuple(
        _spelled(statement, [*stage, *names], reshape.after, target)
        for statement, stage in zip(due, stages, strict=False)
    )
    if any(statement.edits for statement in due):
        reshape = replace(reshape, written=texts, written_in=_where(sheet, due))
    elif due:
        reshape = replace(reshape, appended=texts, written_in=_where(sheet, due))
    return Choice(reshape, tuple(s.digest for s in (*past, *due)), notes, any(s.converts for s in due))


def _columns(layout: Layout) -> Columns:
    return {slot.name: slot.id for slot in layout.slots}


def _where(sheet: Sheet, statements: Sequence[Statement]) -> str:
    lines = list(dict.fromkeys(str(statement.line) for statement in statements))
    return f"{sheet.file}, line{'s' if len(lines) > 1 else ''} {', '.join(lines)}"


def _walk(statements: Sequence[Statement], columns: Columns) -> tuple[list[Columns], str | None]:
    """The columns at first and after each statement, and what stops the walk."""
    stages = [columns]
    for statement in statements:
        for edit in statement.edits:
            if reason := obstacle(edit, columns):
                return stages, f"line {statement.line}: {reason}"
            columns = edited(edit, columns)
        stages.append(columns)
    return stages, None


def _start(statements: Sequence[Statement], columns: Columns) -> int | None:
    """How many of the statements the table is already past. None if they fit it nowhere."""
    for start in range(len(statements) + 1):
        made = start == 0 or _all_made(statements[start - 1].edits, list(columns))
        if made and _walk(statements[start:], columns)[1] is None:
            return start
    return None


def _all_made(edits: Sequence[Edit], names: Sequence[str]) -> bool:
    return any(edit.verb != "alter" for edit in edits) and all(is_made(edit, names) for edit in edits)


def _count_due(
    sheet: Sheet, pending: Sequence[Statement], stages: Sequence[Columns], reshape: Reshape, source: Sequence[str]
) -> int:
    if not any(statement.edits for statement in pending):
        return len(pending)
    changed = {old.id for old, new in reshape.pairs if (old.type, old.nullable) != (new.type, new.nullable)}
    altered = [
        {stage.get(find(edit.column, stage) or "") for edit in statement.edits if edit.verb == "alter"} - {None}
        for statement, stage in zip(pending, stages, strict=False)
    ]
    # Whatever the source has done already is due, and so is the first statement on each column that is to change.
    least = [n for n, statement in enumerate(pending, 1) if _all_made(statement.edits, source)]
    least += [next((n for n, ids in enumerate(altered, 1) if id_ in ids), 0) for id_ in changed]
    fitting = [n for n, stage in enumerate(stages) if n >= max(least, default=0) and not _misfit(stage, reshape)]
    if not fitting:
        due = max(least, default=0) or len(pending)
        raise Trouble(
            f"The statements of {_where(sheet, pending[:due])} do not give what the plan needs: "
            f"{_misfit(stages[due], reshape)}.",
            _CORRECT,
        )
    count = fitting[0]
    while count + 1 in fitting and altered[count] <= changed:
        count += 1
    return count


def _misfit(stage: Columns, reshape: Reshape) -> str:
    """How these columns differ from the plan's. A column that is dropped and added again has lost its values."""
    left, faults = dict(stage), []
    survivors = {new.id for _, new in reshape.pairs}
    for slot in reshape.after.slots:
        if (name := find(slot.name, left)) is None:
            kept = " (the policy keeps it)" if slot.source is None else ""
            faults.append(f"column {slot.name} would be missing{kept}")
        elif left.pop(name) != (slot.id if slot.id in survivors else None):
            faults.append(f"column {slot.name} would not hold its own values")
    return "; ".join([*faults, *(f"column {name} is not in the plan" for name in left)])


def _spelled(statement: Statement, names: Sequence[str], layout: Layout, target: Abilities) -> str:
    """Always on the target table, whose name may also be that of the source table in the same database."""
    planned = [slot.name for slot in layout.slots]

    def spell(kind: str, text: str) -> str:
        if kind == "table":
            return target.quoted(layout.place.schema, layout.place.name)
        return target.quoted(find(text, planned) or find(text, names) or text) if kind == "name" else text

    return "".join(spell(*piece) for piece in statement.pieces)
