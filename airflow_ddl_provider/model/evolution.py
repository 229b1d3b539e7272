"""Works out the layout that a target table should take, from the source table, the options and the policy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from airflow_ddl_provider.model.admission import is_untouched
from airflow_ddl_provider.model.column_patterns import catches_kept
from airflow_ddl_provider.model.column_types import ColumnTypes
from airflow_ddl_provider.model.drift import Change, ChangeKind, pair_columns
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.hash_columns import HashColumnEvolver, change_text, only_rehashes_key
from airflow_ddl_provider.model.layout import (
    MARKS,
    Partition,
    Role,
    SchemaUpdate,
    Stamp,
    TableIdentifier,
    TableLayout,
    TargetCapabilities,
    TargetColumn,
)
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.policy import Policy
from airflow_ddl_provider.model.reconciliation import Outcome
from airflow_ddl_provider.model.schema import OWN_PREFIX, Column, Table
from airflow_ddl_provider.model.sync_columns import Stranded, SyncColumnEvolver
from airflow_ddl_provider.model.types import Kind, Type, widens
from airflow_ddl_provider.model.updating import updated

_TARGET_ONLY = (Role.KEPT, Role.USER)


@dataclass
class SchemaEvolver:
    """Works out one table's next layout."""

    table: Table
    resolved: ResolvedOptions
    policy: Policy
    capabilities: TargetCapabilities
    stamp: Stamp | None
    before: TableLayout | None
    renames: Mapping[str, str]
    outcome: Outcome
    backup_tables: frozenset[str] = frozenset()
    """The normalized names of other tables' backups."""
    other: Stamp | None = None
    """The stamp on the table, if it is another subscription's copy of another source table."""
    stranded: Stranded = field(default_factory=Stranded)

    def __post_init__(self) -> None:
        self.ids = count(self.before.last_id + 1 if self.before else 1)
        self.types = ColumnTypes(self.table, self.resolved, self.capabilities)
        self.externally_managed = self.before is not None and self.resolved.existing == "use"
        self.replacing = self.before is not None and self.stamp is None and not self.externally_managed
        self.hashes = HashColumnEvolver(self.resolved, self.capabilities, self.ids, self.externally_managed)
        self.soft_deletes = any(kind in MARKS for kind in self.resolved.sync_columns)
        old = self.stamp.source if self.stamp else None
        self.moved = pair_columns(old, self.table, self.renames) if old else {}
        # A column that is held back has only the name of the one that was copied, which counts as dropped.
        copied = {column.source for column in self.stamp.layout.replicated} if self.stamp else set()
        held = self.resolved.held & self.resolved.excluded
        self.displaced = [id_ for id_, new in self.moved.items() if id_ in copied and new in held]
        self.moved = {id_: new for id_, new in self.moved.items() if id_ not in self.displaced}
        self.was = {new: old.column(id_) for id_, new in self.moved.items()} if old else {}

    def schema_update(self) -> SchemaUpdate:
        for name in (self.stamp.source.column(id_).name for id_ in self.displaced if self.stamp):
            text = f"column {name} was replaced by one that is not admitted"
            self.outcome.changes.append(Change(ChangeKind.DROP_COLUMN, text, name))
        target_columns = self._surviving_columns()
        if not self.replacing:
            target_columns = self.hashes.with_kept(target_columns, keyed=bool(self.table.key))
        replicated = {target_column.source for target_column in target_columns}
        for column in self.table.columns:
            if column.id not in replicated and column.id not in self.resolved.excluded:
                self._join(column, target_columns)
        by_source = {target_column.source: target_column.id for target_column in target_columns}
        target_columns = self._with_stranded(self._make_room(self._with_sync_columns(target_columns)))
        after = TableLayout(
            identifier=self._identifier(),
            columns=tuple(target_columns),
            key=tuple(by_source[id_] for id_ in self.table.key),
            comment=self.before.comment if self.before and self._ignores("modify") else self.table.comment,
            constraints=self.table.constraints,
            last_id=next(self.ids) - 1,
            partition=self._partition(by_source),
            properties=self._properties(),
        )
        schema_update = SchemaUpdate(self.before, after, externally_managed=self.externally_managed)
        rehashed = {new.id for _, new in schema_update.rehashed}
        if schema_update.rekeyed and self.stamp and not only_rehashes_key(schema_update):
            self.outcome.incompatible.append("the key changed")
        # Rows of someone else's table are matched by the source's key, so that their own columns keep their values.
        clear = (
            self.replacing
            or (schema_update.rekeyed and self.stamp is not None)
            or bool(rehashed & set(after.key))
            or _unmatchable(schema_update)
        )
        last = self.stamp or self.other
        schema_update = updated(schema_update, clear=clear, backup_tables=last.backup_tables if last else ())
        if self.replacing:
            columns = ", ".join(target_column.name for target_column in schema_update.removed)
            lost = f"its rows and these columns: {columns}" if columns else "its rows"
            text = f"the target table {after.identifier} is replaced, and loses {lost}"
            self.outcome.changes.append(Change(ChangeKind.TARGET, text))
        if self._loses_kept_values(schema_update):
            schema_update = replace(schema_update, backup_table=self._backup_name(schema_update))
        return self._with_rehashing(schema_update) if rehashed else schema_update

    def _with_rehashing(self, update: SchemaUpdate) -> SchemaUpdate:
        """Reports the columns whose hashing changes, and sees to it that no clear value of theirs is kept aside."""
        texts = [change_text(old, new) for old, new in update.rehashed]
        self.outcome.reloads += texts
        if self.stamp:
            self.outcome.changes += [Change(ChangeKind.SUBSCRIPTION, text) for text in texts]
        if self.replacing and update.backup_table:
            # That backup has only another subscription's kept columns, and none that is to be hashed.
            return update
        if self.stamp:
            self.hashes.require_same_texts(update, self.stamp.source)
        self.outcome.notes += self.hashes.notes(update)
        return replace(update, backup_table=None) if update.newly_hashed else update

    def _with_sync_columns(self, columns: list[TargetColumn]) -> list[TargetColumn]:
        name = self.table.full_name
        if self.soft_deletes and not self.table.key:
            raise TableError(
                f"{name} has no key, so its deleted rows cannot be marked.",
                "Name a key with TableOptions(key=[...]), or give this table deleted_at=False and deleted_flag=False.",
            )
        evolver = SyncColumnEvolver(self.resolved.sync_columns, self.capabilities, self.ids, self.externally_managed)
        copied = [self._name(column) for column in self.table.columns if column.id not in self.resolved.excluded]
        evolver.require_free(name, [*copied, *(column.name for column in columns if column.role == Role.REPLICATED)])
        columns = evolver.evolve(columns)
        self.outcome.rereads += evolver.rereads
        if self.stamp:
            self.outcome.changes += [Change(ChangeKind.SUBSCRIPTION, text) for text in evolver.changes]
        return columns

    def _with_stranded(self, columns: list[TargetColumn]) -> list[TargetColumn]:
        """Adds a kept column for each whose new type cannot hold some old values. It goes when that column does."""
        ids = {column.id for column in columns}
        columns = [column for column in columns if column.origin is None or column.origin in ids]
        for column in [column for column in columns if column.id in self.stranded.columns]:
            assert self.before is not None
            id_, name = next(self.ids), self._dropped_name(column, columns)
            old = self.before.column(column.id)
            columns.append(TargetColumn(id_, id_, name, old.type, origin=column.id, hashed=old.hashed))
            what = f"The hashes in {column.name} cannot be undone" if old.hashed else None
            self.outcome.notes.append(
                f"{what or f'Some old values of {column.name} do not fit {column.type}'}. They are kept in column "
                f"{name}, so that deleted rows lose nothing."
            )
        return columns

    def _ignores(self, kind: str) -> bool:
        return self.stamp is not None and getattr(self.policy, kind) == "ignore"

    def _note(self, text: str) -> None:
        # A difference that a change to the target explains has been reported as that.
        if self.stamp and not any(change.kind == ChangeKind.TARGET for change in self.outcome.changes):
            self.outcome.changes.append(Change(ChangeKind.SUBSCRIPTION, text))

    def _identifier(self) -> TableIdentifier:
        identifier = self.capabilities.identifier(self.resolved.schema, self.resolved.name)
        if self.before is None or self.stamp is None:
            return identifier
        if (self.externally_managed or self._ignores("rename")) and self.resolved.allows_name(
            self.before.identifier.name
        ):
            identifier = replace(identifier, name=self.before.identifier.name)
        if identifier != self.before.identifier and self.stamp.source.full_name == self.table.full_name:
            self._note(f"the target table is now to be {identifier}")
        return identifier

    def _partition(self, by_source: Mapping[str | None, int]) -> tuple[Partition, ...]:
        if self.externally_managed and self.before:
            return self.before.partition
        partition = tuple(Partition(how, by_source[id_]) for how, id_ in self.resolved.partition if id_ in by_source)
        replicated = {id_ for source, id_ in by_source.items() if source is not None}
        if self.before and partition != tuple(old for old in self.before.partition if old.column_id in replicated):
            fields = [f"{how}({self.table.column(id_).name})" for how, id_ in self.resolved.partition]
            self._note(f"the table is now to be partitioned by {', '.join(fields) or 'nothing'}")
        return partition

    def _properties(self) -> tuple[tuple[str, str], ...]:
        properties = tuple(sorted(self.resolved.properties.items()))
        if self.before and properties != self.before.properties:
            self._note("the table's properties have changed")
        return properties

    def _surviving_columns(self) -> list[TargetColumn]:
        if self.before is None:
            return []
        columns = []
        for target_column in self.before.columns:
            source = self.moved.get(target_column.source or "")
            replicated = target_column.role == Role.REPLICATED
            hidden = source in self.resolved.excluded if source else self._is_newly_hidden(target_column)
            if not (replicated or hidden):
                columns.append(target_column)
            elif hidden:
                self._note(f"column {target_column.name} is now excluded")
                if self.externally_managed:
                    raise TableError(
                        f"Column {target_column.name} is now excluded, but "
                        "existing='use' forbids removing it from the target.",
                        "Drop the column from the target table.",
                    )
            elif source:
                columns.append(self._replicated(target_column, self.table.column(source)))
            elif self.externally_managed or self.policy.drop == "ignore":
                columns.append(self._with_nullable(replace(target_column, source=None), True))
        if self.replacing:
            names = {self._name(column) for column in self.table.columns if column.id not in self.resolved.excluded}
            spared = self._spared() - names
            return [
                self._with_nullable(replace(target_column, foreign=False), True)
                if target_column.name in spared
                else target_column
                for target_column in columns
                if target_column.name in names | spared
            ]
        return columns

    def _spared(self) -> set[str]:
        """Returns the columns that another subscription has kept, with their key. They go into a copy of the table."""
        if self.other is None or not (kept := self.other.layout.having(Role.KEPT)):
            return set()
        excluded = {self.table.column(id_).name for id_ in self.resolved.excluded - self.resolved.held}
        names = {column.name for column in (*kept, *self.other.layout.key_columns)} - excluded
        hashed = [self._name(self.table.column(id_)) for id_ in self.resolved.hashed]
        entries = (
            *self.resolved.excluded_names,
            *self.resolved.excluded_patterns,
            *self.resolved.hashed_names,
            *hashed,
        )
        return {name for name in names if not catches_kept(entries, name)}

    def _is_newly_hidden(self, kept: TargetColumn) -> bool:
        """Returns whether an exclusion catches a column that the source does not feed, or no longer will."""
        if kept.role in (Role.KEPT, Role.REPLICATED) and catches_kept(self.resolved.excluded_patterns, kept.name):
            return True
        if self.stamp is None or kept.role != Role.KEPT:
            return False
        # Under an exclusion that the last commit already had, a kept column of that name came from another column.
        known, copied = self.stamp.bindings.pinned, {self.moved.get(c.source or "") for c in self.stamp.layout.columns}
        new = [name for name, ids in self.resolved.excluded_names.items() if name not in known or copied & set(ids)]
        return catches_kept(new, kept.name)

    def _name(self, column: Column) -> str:
        return self.resolved.names.get(column.id, column.name)

    def _nullable(self, column: Column) -> bool:
        # Under unfit="null" or "truncate" any value may have to become NULL. A deleted row gets no new values.
        return column.id not in self.table.key and (
            column.nullable or self.policy.unfit != "error" or self.soft_deletes
        )

    def _with_nullable(self, column: TargetColumn, nullable: bool) -> TargetColumn:
        return (
            updated(column, nullable=nullable)
            if self.capabilities.sets_nullable(nullable, self.externally_managed)
            else column
        )

    def _replicated(self, target_column: TargetColumn, column: Column) -> TargetColumn:
        """Returns the next version of a target column that copies this source column."""
        was = self.was.get(column.id, column)
        new = updated(target_column, source=column.id, foreign=False, origin=None)
        if not self.externally_managed and (column.id in self.resolved.names or not self._ignores("rename")):
            new = updated(new, name=self._name(column))
            if new.name != target_column.name and was.name == column.name:
                self._note(f"column {column.name} is now to be {new.name} in the target")
        if not self._ignores("modify") or column.id in self.table.key:
            # The comments of someone else's table give way only to one of the source's.
            theirs = self.externally_managed and column.comment is None and was.comment is None
            new = updated(new, comment=target_column.comment if theirs else column.comment)
            new = self._with_nullable(new, self._nullable(column))
            if new.nullable != target_column.nullable and was.nullable == column.nullable and not self._explained():
                self._note(f"column {new.name} is now to be {'nullable' if new.nullable else 'NOT NULL'}")
        elif self.soft_deletes and not self.externally_managed:
            new = self._with_nullable(new, True)
        if not widens(was.type, column.type):
            self.outcome.rereads.append(f"the values of {column.name} may have changed with its type")
        if column.id in self.resolved.hashed:
            return self.hashes.hashed(new)
        if new.hashed:
            new = replace(new, hashed=None)
            return new if self.externally_managed else replace(new, type=self.types.of(column), field_id=next(self.ids))
        if not self.externally_managed and (self.types.chosen(column) or not self._ignores("modify")):
            new = updated(new, type=self.types.of(column, None if self.replacing else target_column.type, was.type))
        if new.type == target_column.type:
            return new
        if was.type == column.type and self.stamp and self.types.has_outgrown(column, target_column.type):
            text = f"column {column.name} has outgrown {target_column.type}, and is now to be {new.type} in the target"
            self.outcome.changes.append(Change(ChangeKind.CHANGE_TYPE, text, column.name, column.id in self.table.key))
        elif was.type == column.type:
            self._note(f"column {new.name} is now to be {new.type} in the target")
        if not self.capabilities.promotes(target_column.type, new.type):
            self.outcome.incompatible.append(
                f"the target cannot promote {new.name} from {target_column.type} to {new.type}"
            )
            return replace(new, field_id=next(self.ids))
        if target_column.type != self.types.natural(was) or new.type != self.types.natural(column):
            self.outcome.rereads.append(f"the values of {new.name} must be converted afresh")
        return new

    def _explained(self) -> bool:
        """Returns whether a new key, or soft deletes going on or off, account for a column's new nullability."""
        return self.stamp is not None and (
            tuple(self.moved.get(id_) for id_ in self.stamp.source.key) != self.table.key
            or self.stamp.layout.soft_deletes != self.soft_deletes
        )

    def _join(self, column: Column, columns: list[TargetColumn]) -> None:
        """Gives a target column to a source column that has none, unless the policy says not to."""
        name, normalize = self._name(column), self.capabilities.normalize_identifier
        if self.externally_managed or self.replacing:
            for index, target_column in enumerate(columns):
                if target_column.role in _TARGET_ONLY and normalize(target_column.name) == normalize(name):
                    columns[index] = self._replicated(target_column, column)
                    self.outcome.rereads.append(f"the target's column {name} is now fed from the source")
                    return
        if self.externally_managed:
            if column.id in self.table.key:
                raise TableError(
                    f"The target table has no column {name}, which is part of the key.",
                    "Add it there, or give the name that it has there in TableOptions(column_names=...).",
                )
            if column.id not in self.was:
                self.outcome.notes.append(f"Column {name} is not copied: the target table, used as it is, lacks it.")
            return
        was = self.was.get(column.id)
        let_in = was is not None and self.stamp is not None and was.id in self.stamp.excluded
        lost = was is not None and self.stamp is not None and any(s.source == was.id for s in self.stamp.layout.columns)
        if self.before and self._ignores("add") and not (let_in or lost or column.id in self.table.key):
            return
        id_ = next(self.ids)
        target_column = TargetColumn(id_, id_, name, self.types.of(column), True, column.comment, column.id)
        if column.id in self.resolved.hashed:
            target_column = replace(target_column, hashed=self.resolved.required_key().fingerprint)
        nullable = self._nullable(column)
        columns.append(
            self._with_nullable(target_column, nullable) if self.before else replace(target_column, nullable=nullable)
        )
        held = was is not None and self.stamp is not None and any(each.id == was.id for each in self.stamp.held)
        if held and self.policy.add != "perform" and column.id not in self.resolved.held:
            self.outcome.changes.append(Change(ChangeKind.ADMIT_COLUMN, f"column {name} was admitted", column.name))
        elif was is not None and not lost:
            self._note(f"column {column.name} is now included")
        # A plan that waits is stored, and a suspect's default may be a protected value.
        is_suspect = column.id in self.resolved.suspects
        default = None if is_suspect else self.types.initial_default(column, target_column.type)
        fresh = was is None or bool(self.stamp and is_untouched(self.stamp, self.table, column))
        if not fresh or not column.initial_default_known or (default is None) != (column.initial_default is None):
            self.outcome.rereads.append(f"old rows need their values of {column.name}")
        elif default is not None:
            self.outcome.initial_defaults[id_] = default

    def _make_room(self, columns: list[TargetColumn]) -> list[TargetColumn]:
        """Renames each kept column whose name a replicated column or a sync column now needs."""
        normalize_identifier = self.capabilities.normalize_identifier
        needed = {normalize_identifier(column.name) for column in columns if column.role not in _TARGET_ONLY}
        for index, column in enumerate(columns):
            if column.role in _TARGET_ONLY and normalize_identifier(column.name) in needed:
                columns[index] = replace(column, name=self._dropped_name(column, columns))
        return columns

    def _dropped_name(self, column: TargetColumn, columns: list[TargetColumn]) -> str:
        normalize = self.capabilities.normalize_identifier
        taken = {normalize(other.name) for other in columns}
        return self._numbered(column.name, "__dropped_", lambda name: normalize(name) not in taken)

    def _numbered(self, name: str, infix: str, is_free: Callable[[str], bool]) -> str:
        def spelled(number: int) -> str:
            suffix = f"{infix}{number}"
            return name.encode()[: self.capabilities.name_limit - len(suffix)].decode(errors="ignore") + suffix

        return next(filter(is_free, map(spelled, count(1))))

    def _loses_kept_values(self, schema_update: SchemaUpdate) -> bool:
        """Returns whether kept values are about to lose their column, or the key that carries them."""
        if self.before is None:
            return False
        if self.stamp is None:
            return self.replacing and bool(self._spared())
        kept = [old for old, new in schema_update.pairs if new.role in _TARGET_ONLY]
        newly_kept = any(column.role == Role.REPLICATED for column in kept)
        key = [(old, new) for old, new in schema_update.pairs if new.id in schema_update.after.key]
        unlinked = schema_update.clear or any(self._respelled(old, new) for old, new in key)
        return self.stranded.rows or bool((unlinked and kept) or (newly_kept and not schema_update.after.key))

    def _backup_name(self, schema_update: SchemaUpdate) -> str:
        """Returns a free name for a copy of the old table."""
        assert self.before is not None
        normalize_identifier = self.capabilities.normalize_identifier
        taken = self.backup_tables.union(map(normalize_identifier, schema_update.backup_tables))
        return self._numbered(
            OWN_PREFIX + self.before.identifier.name, "__kept_", lambda name: normalize_identifier(name) not in taken
        )

    def _respelled(self, old: TargetColumn, new: TargetColumn) -> bool:
        """Returns whether a key may get another value in the target, as when 1 becomes 1.00 in a text column."""
        column = self.table.column(new.source or "")
        steps = [(self.was.get(column.id, column).type, column.type), (old.type, new.type)]
        return new.type.kind not in (Kind.INTEGER, Kind.DECIMAL) and not all(_same_text(*step) for step in steps)


def _unmatchable(update: SchemaUpdate) -> bool:
    """Returns whether rows that the engine restores might miss those in place, whose key the target converts itself."""
    key = [(old.type, new.type) for old, new in update.pairs if new.id in update.after.key]
    return bool(update.rebuilt and update.after.having(Role.SYNC)) and not all(widens(*types) for types in key)


def _same_text(old: Type, new: Type) -> bool:
    plain = all(type_.kind in (Kind.TEXT, Kind.INTEGER) and not type_.padded for type_ in (old, new))
    return plain or widens(old, new)
