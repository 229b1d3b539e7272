"""The rules for a target column whose hashing begins, ends or takes another key."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from airflow_ddl_provider.model.column_patterns import catches_kept
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.hashing import DIGITS, PLAIN_KINDS, HashKey, hash_type
from airflow_ddl_provider.model.layout import Role, SchemaUpdate, TargetCapabilities, TargetColumn
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.types import Kind, Type


@dataclass
class HashColumnEvolver:
    """Makes existing columns hold hashes. One whose values must all change gets a new `field_id`."""

    resolved: ResolvedOptions
    capabilities: TargetCapabilities
    ids: Iterator[int]
    externally_managed: bool

    def hashed(self, column: TargetColumn) -> TargetColumn:
        """Returns the column as one that holds hashes under the present key."""
        fingerprint = column.hashed if self.resolved.has_key_of(column) else self.resolved.required_key().fingerprint
        if _holds_hashes(column.type) and (self.externally_managed or fingerprint == column.hashed):
            return replace(column, hashed=fingerprint)
        if self.externally_managed:
            raise TableError(
                f"Column {column.name} is to be hashed, but it is {column.type} in the target, and existing='use' "
                "forbids changing that.",
                f"Make it a text of at least {DIGITS} characters there, or exclude it.",
            )
        return replace(column, hashed=fingerprint, type=hash_type(self.capabilities), field_id=next(self.ids))

    def with_kept(self, columns: Sequence[TargetColumn], keyed: bool) -> list[TargetColumn]:
        """Hashes the kept columns that the options catch. One that holds hashes goes on holding them."""
        origins = {column.id for column in columns if column.hashed}

        def is_due(column: TargetColumn) -> bool:
            if column.hashed:
                return isinstance(self.resolved.hash_key, HashKey) and not self.resolved.has_key_of(column)
            return column.origin in origins or catches_kept(self.resolved.hashed_names, column.name)

        due = [column for column in columns if column.role == Role.KEPT and is_due(column)]
        if due and self.externally_managed and not (keyed and self.capabilities.readable):
            raise TableError(
                f"The kept column {due[0].name} cannot be hashed in place, and existing='use' forbids replacing it.",
                "Drop the column from the target table.",
            )
        return [self.hashed(column) if column in due else column for column in columns]

    def _carries(self, update: SchemaUpdate) -> bool:
        """Returns whether the old rows can be read, hashed and put back."""
        return self.capabilities.readable and bool(update.after.key)

    def require_same_texts(self, update: SchemaUpdate, old: Table) -> None:
        """Raises TableError if the copy spells a key otherwise than its source, so that their hashes would not meet."""
        if not (self._carries(update) and (update.after.target_only or update.after.soft_deletes)):
            return
        types = {column.id: column.type for column in old.columns}
        for was, column in update.rehashed:
            source = types.get(was.source or "")
            if was.hashed or column.id not in update.after.key or source is None or was.type == source:
                continue
            if was.type.kind != Kind.TEXT and not {was.type.kind, source.kind} <= set(PLAIN_KINDS):
                raise TableError(
                    f"The key column {column.name} is to be hashed, but the copy does not hold the source's text of "
                    "it, so its deleted rows and kept values could not be matched afterwards.",
                    "Drop the target table to have it loaded afresh. Or first purge it and turn soft deletes off.",
                )

    def notes(self, update: SchemaUpdate) -> Iterator[str]:
        """Yields what people must know of the update: what it gives up, and where clear values stay."""
        after, rehashed = update.after, update.rehashed
        if lost := [new for old, new in rehashed if old.hashed and new.hashed]:
            goes = after.soft_deletes and any(column.id in after.key for column in lost)
            yield (
                f"Values of {_names(lost)} that the source no longer has cannot be hashed with the new key, and become "
                f"NULL.{' Deleted rows go, since their keys are among these.' if goes else ''}"
            )
        if not update.newly_hashed:
            return
        yield (
            f"Values from before {_names(update.newly_hashed)} became hashed may stay in earlier snapshots, kept "
            f"copies and files of {after.identifier}. Once the change has run, purge the table to erase them."
        )
        # The rows go back in under their hashed keys, so a new hash alone cuts no row off from its kept values.
        linked = self._carries(update) and only_rehashes_key(update) and not any(old.hashed for old, _ in rehashed)
        if update.backup_table and not linked:
            yield "The old table is not kept aside, since it holds those values. Kept values may go with it."
        if not self._carries(update) and (kept := [c for c in update.newly_hashed if c.role == Role.KEPT]):
            yield f"The kept values of {_names(kept)} cannot be hashed in place, and become NULL."


def only_rehashes_key(update: SchemaUpdate) -> bool:
    """Returns whether the key has the same columns as before, and differs at most in how they are hashed."""
    retyped = [new for old, new in update.rebuilt if new.id in update.after.key and old.hashed == new.hashed]
    return update.before is not None and update.before.key == update.after.key and not retyped


def change_text(old: TargetColumn, new: TargetColumn) -> str:
    how = "no longer hashed" if not new.hashed else "now hashed with another key" if old.hashed else "now hashed"
    return f"column {new.name} is {how}"


def _holds_hashes(type_: Type) -> bool:
    return type_.kind == Kind.TEXT and (type_.size or DIGITS) >= DIGITS and (not type_.padded or type_.size == DIGITS)


def _names(columns: Sequence[TargetColumn]) -> str:
    return ", ".join(column.name for column in columns)
