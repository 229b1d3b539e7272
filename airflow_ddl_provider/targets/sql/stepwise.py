"""Commits in a database whose DDL commits by itself.

A stamp is stored before the statements that make it true, together with those statements. Whoever next inspects the
table runs the ones that are left. A commit that alters a table has two stamps: one of the new shape with no batch
applied, and then, in one transaction with the rows, the real one. So a crash between the two leaves the keys in the
backlog and the table ready for them.
"""

from __future__ import annotations

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import Problem, TableError, TransientError
from airflow_ddl_provider.model.formats import STORED_KEYS
from airflow_ddl_provider.model.layout import InspectedTable, Stamp, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets.base import Write, Written, overtaken
from airflow_ddl_provider.targets.sql.dependents import NameHistory, renamed_after
from airflow_ddl_provider.targets.sql.dialect import Inspected
from airflow_ddl_provider.targets.sql.stamps import StoredStamp
from airflow_ddl_provider.targets.sql.target import SqlTarget

_INTENT, _OWED = "_intent", "_owed"
"""Keys among a stamp's marks: the statements that are left, and why the rows cannot be trusted."""
_RENAMED = "renamed"
"""The key under which `NameHistory` finds the columns' earlier names."""
_CARRIED, _TOUCH = "_carried", "_touch"
"""Keys for what a write does to old rows after its ALTERs. After a crash, no source could tell us that again."""
_UNFILLED = "the table was altered, and the rows that this needs were not written"
_HALF_DONE = "the target refused a change half way through"


def _marked(row: StoredStamp, marks: dict[str, Any]) -> StoredStamp:
    """Returns the row with other marks, apart from those that every step passes on."""
    return replace(row, marks=marks | {key: row.marks[key] for key in (_RENAMED, _CARRIED, _TOUCH) if key in row.marks})


@dataclass(frozen=True)
class _Intent:
    steps: tuple[str, ...]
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


class StepwiseTarget(SqlTarget):
    """Each statement of a script must change what `describe` gives, or be harmless to run twice.

    A script deletes no rows for `SchemaUpdate.clear`: that is done in the transaction that writes the new ones.
    """

    # A person's statements are neither of the two.
    runs_sql = False

    @abstractmethod
    def exclusive(self, identifier: TableIdentifier) -> AbstractContextManager[None]:
        """Locks the table's name until the session ends, so the lock outlasts an ALTER whose client was killed."""

    def inspect(self, identifier: TableIdentifier) -> InspectedTable | None:
        found = super().inspect(identifier)
        with self.reading(identifier):
            row = self.stamp_row(identifier)
        # Between two steps the table and its stamp disagree.
        if row and (
            row.marks.keys() & {_INTENT, _CARRIED} or (found and found.stamp and found.stamp.token != row.token)
        ):
            if self.read_only:
                raise TransientError(
                    f"A change to the target table {identifier} is half done.", "The next cycle finishes it."
                )
            with self.exclusive(identifier):
                row = self._finish(identifier)
                if row and _CARRIED in row.marks:
                    self._carry_over(row)
                found = super().inspect(identifier)
        if found and found.stamp and row and _OWED in row.marks:
            return replace(found, disturbed=row.marks[_OWED])
        return found

    def _commit(self, write: Write) -> Written:
        identifier = write.schema_update.after.identifier
        with self.exclusive(identifier):
            self.prepare_schema(identifier)
            written = self._create_aside(write) if write.found is None else self._change(write, write.found)
            self._finish(identifier)
        if write.staged:
            self.discard(write.staged)
        return written

    def _create_aside(self, write: Write) -> Written:
        """Fills a new table under another name and then renames it, so that no reader finds it empty."""
        layout, script = write.schema_update.after, self.script(write.schema_update)
        draft = replace(layout, identifier=_scratch("new", layout.identifier))
        if not write.staged:
            with self.transaction(layout.identifier):
                self._require_free(layout.identifier)
                self._create_scratch(draft)
        with self.transaction(layout.identifier):
            self._require_free(layout.identifier)
            if write.staged:
                draft = self.caught_up_staging(write)
            else:
                self.merger(draft, write.stamp.synced_at).insert(write.patch.rows)
            written = Written(self.merger(draft).count())
            self.require_outcome(write, draft, written)
            steps = (*self.adoption(write, draft), *script.after)
            self._put(layout.identifier, write.stamp, {}, _Intent(steps, (layout.identifier, draft.identifier), None))
        return written

    def _create_scratch(self, layout: TableLayout) -> None:
        # What a killed attempt left under this name is cleared away.
        self.drop_table(layout.identifier)
        self.execute(self.create(layout))

    def _require_free(self, identifier: TableIdentifier) -> None:
        if self.describe(identifier) or ((row := self.stamp_row(identifier)) and _INTENT in row.marks):
            raise overtaken(identifier)

    def _change(self, write: Write, found: InspectedTable) -> Written:
        identifier, script = write.schema_update.after.identifier, self.script(write.schema_update)
        origin = found.layout.identifier
        with self.reading(origin):
            earlier = NameHistory(self, write.schema_update, origin).renamed
            renamed = renamed_after(write.schema_update, lambda old, _: self.readers(origin, old.name), earlier)
        notes = {_RENAMED: renamed} if renamed else {}
        if script.before:
            write = replace(write, found=self._reshape(write, found, script.before, notes))
        with self.transaction(identifier):
            touch_all = write.touch_all or bool((row := self.stamp_row(identifier)) and _TOUCH in row.marks)
            self.fence(write)
            incoming = self.incoming(write)
            merger = self.merger(write.schema_update.after, write.stamp.synced_at)
            if write.schema_update.clear:
                merger.delete()
            elif write.drop_deleted:
                merger.drop_deleted()
            written = merger.apply(replace(write, touch_all=touch_all), incoming)
            self.require_outcome(write, merger.layout, written)
            final = self._put(identifier, write.stamp, notes)
            if script.after:
                self._put(identifier, write.stamp, notes, _Intent(tuple(script.after), (identifier,), final))
        if script.before and write.restored.rows:
            with self.transaction(identifier):
                self.drop_table(_scratch("restored", identifier))
        return written

    def _reshape(
        self, write: Write, found: InspectedTable, steps: Sequence[str], notes: dict[str, Any]
    ) -> InspectedTable:
        update = write.schema_update
        old, new = found.layout.identifier, update.after.identifier
        owed = _UNFILLED if write.has_all_rows else None
        backup_tables = [replace(new, name=update.backup_table)] if update.backup_table else []
        if write.restored.rows:
            with self.transaction(new):
                self._create_scratch(kept := _restored_layout(update.after))
                self.merger(kept).copy_in(kept.columns, write.restored)
        with self.transaction(new):
            fallback = self.stamp_row(old) if found.stamp else None
            if write.touch_all or (fallback and _TOUCH in fallback.marks):
                notes = notes | {_TOUCH: True}
            if write.restored.rows or any(column in update.after.marks for column in update.added):
                notes = notes | {_CARRIED: {"clear": update.clear, "drop_deleted": write.drop_deleted}}
            self.fence(write)
            if write.drop_deleted and update.before and not update.after.soft_deletes:
                self.merger(update.before).drop_deleted()
            shaped = replace(write.stamp, token=f"{write.stamp.token}-shape", batch=0, checksum=None)
            shaped = replace(shaped, unfinished=bool(owed) or _TOUCH in notes)
            self._put(new, shaped, notes, _Intent(tuple(steps), (new, old, *backup_tables), fallback, owed))
        self._finish(new)
        return replace(found, layout=replace(found.layout, identifier=new), stamp=shaped)

    def _carry_over(self, row: StoredStamp) -> None:
        """Fills the new delete columns and restores the rows, for a commit that was killed after its ALTERs."""
        stamp, asked = from_json(Stamp, row.stamp), row.marks[_CARRIED]
        merger, kept = self.merger(stamp.layout, stamp.synced_at), _restored_layout(stamp.layout)
        with self.transaction(row.identifier):
            self.take_stamp(row.identifier, row.token)
            restored = Spool(self.merger(kept).read(kept.columns) if self.exists(kept.identifier) else ())
            if asked["clear"]:
                merger.delete()
            elif asked["drop_deleted"]:
                merger.drop_deleted()
            merger.align_marks()
            if restored.rows:
                merger.restore(restored)
            self.store(replace(row, marks={key: value for key, value in row.marks.items() if key != _CARRIED}))
        with self.transaction(row.identifier):
            self.drop_table(kept.identifier)

    def _finish(self, identifier: TableIdentifier) -> StoredStamp | None:
        """Runs what is left of the table's intent, if it has one, and returns its stamp row."""
        with self.reading(identifier):
            row = self.stamp_row(identifier)
        if row is None or _INTENT not in row.marks:
            return row
        intent = from_json(_Intent, row.marks[_INTENT])
        while intent.done < len(intent.steps):
            try:
                with self.transaction(identifier):
                    if self._catalog(intent) == intent.catalog:
                        self.run_ddl([intent.steps[intent.done]], identifier)
            except Problem as problem:
                self._give_up(row, intent, lasting=isinstance(problem, TableError))
                raise
            with self.transaction(identifier):
                intent = replace(intent, done=intent.done + 1, catalog=self._catalog(intent))
                finished = intent.done == len(intent.steps)
                row = _marked(row, self._marks(identifier, intent.owed) if finished else {_INTENT: to_json(intent)})
                self.take_stamp(identifier, row.token)
                self.store(row)
        return row

    def _give_up(self, row: StoredStamp, intent: _Intent, lasting: bool) -> None:
        """Drops an intent whose step was refused, so another plan can run. After a time-out, only if no step ran."""
        fallback = intent.fallback
        unbegun = intent.done == 0 and fallback is not None and fallback.token != row.token
        if not (lasting or unbegun):
            return
        with self.transaction(row.identifier):
            if self._catalog(intent) != intent.catalog:
                return
            self.take_stamp(row.identifier, row.token)
            if intent.done and self.describe(row.identifier):
                self.store(_marked(row, self._marks(row.identifier, _HALF_DONE)))
            elif fallback:
                self.store(fallback)

    def _catalog(self, intent: _Intent) -> str:
        return hashlib.sha256(
            _spelled([self.describe(identifier) for identifier in intent.tables]).encode()
        ).hexdigest()

    def _marks(self, identifier: TableIdentifier, owed: str | None = None) -> dict[str, Any]:
        described = self.describe(identifier)
        return {**(described.marks if described else {}), **({_OWED: owed} if owed else {})}

    def _put(
        self, identifier: TableIdentifier, stamp: Stamp, notes: dict[str, Any], intent: _Intent | None = None
    ) -> StoredStamp:
        marks = (
            {_INTENT: to_json(replace(intent, catalog=self._catalog(intent)))} if intent else self._marks(identifier)
        )
        self.store(row := StoredStamp.of(stamp, identifier, marks | notes))
        return row


def _scratch(purpose: str, identifier: TableIdentifier) -> TableIdentifier:
    """Returns the name of a table that serves one commit to another table."""
    return replace(
        identifier, name=f"{OWN_PREFIX}{purpose}_{hashlib.sha256(identifier.name.encode()).hexdigest()[:16]}"
    )


def _restored_layout(layout: TableLayout) -> TableLayout:
    columns = tuple(replace(column, nullable=True, comment=None) for column in layout.columns)
    return TableLayout(_scratch("restored", layout.identifier), columns)
