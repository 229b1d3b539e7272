"""Commits in a database whose DDL commits by itself.

A stamp is stored before the statements that make it true, together with those statements. Whoever next inspects the
table runs the ones that are left. A commit that alters a table has two stamps: one of the new shape with no batch
applied, and then, in one transaction with the rows, the real one. So a crash between the two leaves the keys in the
backlog and the table ready for them.

Each statement must change what `describe` gives, or be harmless to run twice. So a person's statements cannot run here.
No statement deletes rows for `SchemaUpdate.clear`: that is done in the transaction that writes the new ones.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator

from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import Problem, TableError, TransientError
from airflow_ddl_provider.model.formats import STORED_KEYS
from airflow_ddl_provider.model.layout import InspectedTable, Stamp, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets.base import Write, Written, overtaken
from airflow_ddl_provider.targets.sql.dependents import NameHistory, renamed_after
from airflow_ddl_provider.targets.sql.dialect import Inspected, Step
from airflow_ddl_provider.targets.sql.staging import StagingArea
from airflow_ddl_provider.targets.sql.stamps import StoredStamp

# Keys among a stamp's marks.
_INTENT = "_intent"
"""The steps that are left."""
OWED = "_owed"
"""Why the rows cannot be trusted."""
_UNALTERED = "_unaltered"
"""The columns that were not added or altered, because a step was refused."""
FINAL = "_final"
"""Set if the steps cannot be taken back, because no earlier stamp would be true again."""
_RENAMED = "renamed"
"""The columns' earlier names, for `NameHistory`."""
_CARRIED, _TOUCH = "_carried", "_touch"
"""What a write does to old rows after its ALTERs. After a crash, no source could tell us that again."""

_UNFILLED = "the table was altered, and the rows that this needs were not written"
_HALF_DONE = "the target refused a change half way through"


def _from_statement(stored: object) -> object:
    """Returns a step as it is stored today. Release 0.1.0 stored only its statement."""
    return {"statement": stored} if isinstance(stored, str) else stored


@dataclass(frozen=True)
class _Intent:
    steps: tuple[Annotated[Step, BeforeValidator(_from_statement)], ...]
    tables: tuple[TableIdentifier, ...]
    """The tables that the steps change."""
    fallback: StoredStamp | None
    """The stamp that holds if the steps are given up."""
    owed: str | None = None
    done: int = 0
    catalog: str = ""
    """A digest of `tables` before the next step. If it no longer holds, that step has run."""


_DIGESTED = {
    Inspected: ("Inspected", "layout marks"),
    TableLayout: ("Layout", "place slots key comment constraints last_id partition key_name"),
    TableIdentifier: ("Place", "schema name"),
    TargetColumn: ("Slot", "id field_id name type nullable comment source foreign"),
    Type: ("Type", "kind size scale padded dialect native"),
}


def _spelled(value: object) -> str:
    """Returns the text whose digest an intent stores. It is a stored format, so new fields and names stay out of it.

    If a release spelled a table in another way, it would take a stored step for one that has run.
    """
    if known := _DIGESTED.get(type(value)):
        names = {key: name for name, key in STORED_KEYS.get(type(value).__name__, {}).items()}
        fields = (f"{key}={_spelled(getattr(value, names.get(key, key)))}" for key in known[1].split())
        return f"{known[0]}({', '.join(fields)})"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_spelled, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(value) == 1 else ''})"
    return repr(value)


class Stepwise:
    """Inspects one table, or commits to it."""

    def __init__(self, target: StagingArea, identifier: TableIdentifier) -> None:
        self.target, self.identifier = target, identifier

    def inspect(self) -> InspectedTable | None:
        target, identifier = self.target, self.identifier
        with target.reading(identifier):
            found, row = target.with_stamp(identifier), target.stamp_row(identifier)
        if not (found or row or target.read_only) and (orphans := self._leftovers(identifier)):
            self._drop_orphans(orphans)
        # Between two steps the table and its stamp disagree.
        torn = row and found and found.stamp and found.stamp.token != row.token
        if row and (torn or _INTENT in row.marks or _CARRIED in row.marks):
            if target.read_only:
                raise TransientError(
                    f"A change to the target table {identifier} is half done.", "The next cycle finishes it."
                )
            # The caller may have spelled the name in another letter case.
            self.identifier = row.identifier
            with target.exclusive(identifier):
                target.prepare_schema(identifier)
                if (row := self._finish()) and _CARRIED in row.marks:
                    self._carry_over(row)
                with target.reading(identifier):
                    found = target.with_stamp(identifier)
        if found and found.stamp and row and OWED in row.marks:
            return replace(found, disturbed=row.marks[OWED])
        return found

    def _leftovers(self, identifier: TableIdentifier) -> list[TableIdentifier]:
        with self.target.reading(identifier):
            return list(filter(self.target.exists, leftovers(identifier)))

    def _drop_orphans(self, orphans: Sequence[TableIdentifier]) -> None:
        """Drops what a commit left that was killed before a table had this name. None may ever have it."""
        target, identifier = self.target, self.identifier
        with target.exclusive(identifier):
            with target.reading(identifier):
                announced = target.stamp_row(identifier)
            if not announced:
                self._drop(orphans)

    def commit(self, write: Write) -> Written:
        target = self.target
        with target.exclusive(self.identifier):
            target.prepare_schema(self.identifier)
            written = self._create(write) if write.found is None and target.renames_into_place else self._change(write)
            self._finish()
        if write.staged:
            target.discard(write.staged)
        return written

    def _create(self, write: Write) -> Written:
        """Fills a new table under another name and then renames it, so that no reader finds it empty."""
        target, script = self.target, self.target.script(write.schema_update)
        draft = replace(write.schema_update.after, identifier=scratch("new", self.identifier))
        if not write.staged:
            with target.transaction(self.identifier):
                self._fence(write)
                self._create_scratch(draft)
        with target.transaction(self.identifier):
            self._fence(write)
            if write.staged:
                draft = target.caught_up_staging(write)
            else:
                target.merger(draft, write.stamp.synced_at).insert(write.patch.rows)
            written = Written(target.merger(draft).count())
            target.merger(draft).require_outcome(write, written)
            steps = [Step(statement) for statement in (*target.adoption(write, draft), *script.after)]
            target.store(self.announcement(write.stamp, {}, steps, draft.identifier))
        return written

    def _create_scratch(self, layout: TableLayout) -> None:
        # What a killed attempt left under this name is cleared away.
        self.target.drop_table(layout.identifier)
        self.target.execute(self.target.create(layout))

    def _fence(self, write: Write) -> None:
        self.target.fence(write)
        if write.found is None and (row := self.target.stamp_row(self.identifier)) and _INTENT in row.marks:
            raise overtaken(self.identifier)

    def _change(self, write: Write) -> Written:
        target, identifier, update = self.target, self.identifier, write.schema_update
        origin, script = write.found.layout.identifier if write.found else identifier, target.script(update)
        with target.reading(origin):
            steps, earlier = target.steps(update, script), NameHistory(target, update, origin).renamed
            renamed = renamed_after(update, lambda old, _: target.readers(origin, old.name), earlier)
        notes = {_RENAMED: renamed} if renamed else {}
        if steps:
            write = replace(write, found=InspectedTable(update.after, self._reshape(write, origin, steps, notes)))
        with target.transaction(identifier):
            touch_all = write.touch_all or bool((row := target.stamp_row(identifier)) and _TOUCH in row.marks)
            target.fence(write)
            incoming, merger = target.incoming(write), target.merger(update.after, write.stamp.synced_at)
            if update.clear:
                merger.delete()
            elif write.drop_deleted:
                merger.drop_deleted()
            written = merger.apply(replace(write, touch_all=touch_all), incoming)
            merger.require_outcome(write, written)
            final = StoredStamp.of(write.stamp, identifier, self._marks() | notes)
            after = [Step(statement) for statement in script.after]
            target.store(self.announcement(write.stamp, notes, after, fallback=final) if after else final)
        if steps and write.restored.rows:
            self._drop([scratch("restored", identifier)])
        return written

    def _reshape(self, write: Write, origin: TableIdentifier, steps: Sequence[Step], notes: dict[str, Any]) -> Stamp:
        """Runs the steps under a stamp of the new shape, and returns that stamp."""
        target, update = self.target, write.schema_update
        owed = _UNFILLED if write.has_all_rows or (update.initial_defaults and not target.adds_with_default) else None
        if origin != self.identifier and (left := self._leftovers(origin)):
            # Under the table's new name, no one would find them.
            self._drop(left)
        if write.restored.rows:
            with target.transaction(self.identifier):
                self._create_scratch(kept := _restored_layout(update.after))
                target.merger(kept).copy_in(kept.columns, write.restored)
        with target.transaction(self.identifier):
            fallback = target.stamp_row(origin) if write.found and write.found.stamp else None
            if write.touch_all or (fallback and _TOUCH in fallback.marks):
                notes = notes | {_TOUCH: True}
            if write.restored.rows or any(column in update.after.marks for column in update.added):
                asked = {"clear": update.clear, "drop_deleted": write.drop_deleted, "restored": write.restored.rows > 0}
                notes = notes | {_CARRIED: asked}
            self._fence(write)
            if write.drop_deleted and update.before and not update.after.soft_deletes:
                target.merger(update.before).drop_deleted()
            shaped = replace(write.stamp, token=f"{write.stamp.token}-shape", batch=0, checksum=None)
            # Until the rows are written, the soft-deleted ones that a new filter removes are still there.
            shaped = replace(shaped, filters=()) if write.drop_deleted and update.after.soft_deletes else shaped
            shaped = replace(shaped, unfinished=bool(owed) or _TOUCH in notes)
            target.store(self.announcement(shaped, notes, steps, origin, fallback, owed))
        self._finish()
        return shaped

    def announcement(
        self,
        stamp: Stamp,
        notes: dict[str, Any],
        steps: Sequence[Step],
        origin: TableIdentifier | None = None,
        fallback: StoredStamp | None = None,
        owed: str | None = None,
    ) -> StoredStamp:
        """Returns the row that says that these steps are to run. `origin` is where the rows are until then."""
        tables = (self.identifier, *filter(None, [origin, *dict.fromkeys(step.table for step in steps)]))
        intent = _Intent(tuple(steps), tables, fallback, owed)
        marks = {_INTENT: to_json(replace(intent, catalog=self._catalog(intent)))}
        return StoredStamp.of(stamp, self.identifier, marks | notes)

    def _carry_over(self, row: StoredStamp) -> None:
        """Fills the new delete columns and restores the rows, for a commit that was killed after its ALTERs."""
        target, stamp, asked = self.target, from_json(Stamp, row.stamp), row.marks[_CARRIED]
        # A column that a refused step did not add or alter is left out.
        unaltered = row.marks.get(_UNALTERED, ())
        columns = tuple(c for c in stamp.layout.columns if c.id in stamp.layout.key or c.name not in unaltered)
        kept = _restored_layout(stamp.layout)
        with target.transaction(self.identifier):
            target.take_stamp(self.identifier, row.token)
            if target.exists(self.identifier):
                merger = target.merger(replace(stamp.layout, columns=columns), stamp.synced_at)
                if asked["clear"]:
                    merger.delete()
                elif asked["drop_deleted"]:
                    merger.drop_deleted()
                merger.align_marks()
                if asked["restored"]:
                    merger.restore(Spool(target.merger(kept).read(kept.columns)))
            target.store(replace(row, marks={key: value for key, value in row.marks.items() if key != _CARRIED}))
        self._drop([kept.identifier])

    def _finish(self) -> StoredStamp | None:
        """Runs what is left of the table's intent, if it has one, and returns its stamp row."""
        target, identifier = self.target, self.identifier
        with target.reading(identifier):
            row = target.stamp_row(identifier)
        unrestored = []
        while row and _INTENT in row.marks:
            intent = from_json(_Intent, row.marks[_INTENT])
            step = intent.steps[intent.done]
            try:
                with target.transaction(identifier):
                    if step.kind in ("copy", "restore") or self._catalog(intent) == intent.catalog:
                        target.run_steps([step], identifier)
                    following = self._advance(row, intent)
            except Problem as problem:
                if step.kind != "restore" or not isinstance(problem, TableError):
                    raise self._give_up(row, intent, problem) from None
                # It is tried only once, or one that is refused would stop the table for good.
                unrestored.append(f"{step.statement} ({problem.cause})")
                with target.transaction(identifier):
                    following = self._advance(row, intent)
            row = following
        if unrestored:
            raise TableError(
                f"The target refused to give {identifier} back what it had: {'; '.join(unrestored)}.",
                "Run that by hand. The table goes on without it.",
            )
        return row

    def _advance(self, row: StoredStamp, intent: _Intent) -> StoredStamp:
        """Records that the next step has run. Of two workers that ran it, the second gets a TransientError."""
        intent, token = replace(intent, done=intent.done + 1, catalog=self._catalog(intent)), _token(row)
        if intent.done < len(intent.steps):
            return self._put(row, f"{token}/{intent.done}", row.marks | {_INTENT: to_json(intent)})
        return self._put(row, token, self._marks() | ({OWED: intent.owed} if intent.owed else {}))

    def _put(self, row: StoredStamp, token: str, marks: dict[str, Any]) -> StoredStamp:
        """Replaces the row's token and marks, apart from the marks that every step passes on."""
        self.target.take_stamp(self.identifier, row.token)
        passed_on = {key: row.marks[key] for key in (_RENAMED, _CARRIED, _TOUCH) if key in row.marks}
        self.target.store(row := replace(row, token=token, marks=marks | passed_on))
        return row

    def _give_up(self, row: StoredStamp, intent: _Intent, problem: Problem) -> Problem:
        """Drops an intent whose step failed, where that is safe, so that another plan can run. Returns what to raise.

        After a time-out, that is done only if the table is untouched.
        """
        target, fallback, lasting = self.target, intent.fallback, isinstance(problem, TableError)
        ran, left = intent.steps[: intent.done], intent.steps[intent.done :]
        untouched = FINAL not in row.marks and all(step.kind in ("prepare", "copy") for step in ran)
        if not (lasting or (untouched and fallback and fallback.stamp != row.stamp)):
            return problem
        with target.transaction(self.identifier):
            if self._catalog(intent) != intent.catalog:
                return problem
            if untouched or not any(map(target.exists, intent.tables)):
                target.take_stamp(self.identifier, row.token)
                if fallback:
                    target.store(fallback)
            elif left[0].kind == "alter":
                unaltered = [step.column for step in left if step.column]
                row = replace(row, stamp=_with_old_types(row.stamp, fallback.stamp, unaltered)) if fallback else row
                self._put(row, _token(row), self._marks() | {OWED: _HALF_DONE, _UNALTERED: unaltered})
                return problem
            else:
                remedy = f"The change is half done, and goes on once this can run: {left[0].statement}"
                return TableError(problem.cause, remedy)
        self._drop([*dict.fromkeys(step.table for step in ran if step.table), scratch("restored", self.identifier)])
        return problem

    def _drop(self, tables: Sequence[TableIdentifier]) -> None:
        with self.target.transaction(self.identifier):
            for table in tables:
                self.target.drop_table(table)

    def _catalog(self, intent: _Intent) -> str:
        return hashlib.sha256(_spelled(list(map(self.target.describe, intent.tables))).encode()).hexdigest()

    def _marks(self) -> dict[str, Any]:
        described = self.target.describe(self.identifier)
        return described.marks if described else {}


def _with_old_types(stamp: str, old_stamp: str, names: Sequence[str]) -> str:
    """Returns a stamp's JSON, with these columns defined as in the older stamp."""
    new, old = from_json(Stamp, stamp), {column.id: column for column in from_json(Stamp, old_stamp).layout.columns}
    columns = (
        replace(column, field_id=was.field_id, type=was.type, nullable=was.nullable, hashed=was.hashed)
        if column.name in names and (was := old.get(column.id))
        else column
        for column in new.layout.columns
    )
    return to_json(replace(new, layout=replace(new.layout, columns=tuple(columns))))


def _token(row: StoredStamp) -> str:
    """Returns the token of the row's stamp, without the count of steps."""
    return row.token.partition("/")[0]


def scratch(purpose: str, identifier: TableIdentifier) -> TableIdentifier:
    """Returns the name of a table that serves one commit to another table."""
    digest = hashlib.sha256(identifier.name.encode()).hexdigest()[:16]
    return replace(identifier, name=f"{OWN_PREFIX}{purpose}_{digest}")


def leftovers(identifier: TableIdentifier) -> list[TableIdentifier]:
    """Returns the tables in which a killed commit to this table may have left rows."""
    return [scratch("restored", identifier), scratch("new", identifier)]


def _restored_layout(layout: TableLayout) -> TableLayout:
    columns = tuple(replace(column, nullable=True, comment=None) for column in layout.columns)
    return TableLayout(scratch("restored", layout.identifier), columns)
