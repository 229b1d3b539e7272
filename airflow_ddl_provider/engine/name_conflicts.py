"""Keeps two tables from having one name in the target."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from airflow_ddl_provider.engine.context import Context, TrackedTable
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import TableError, TransientError
from airflow_ddl_provider.model.layout import InspectedTable, TableIdentifier
from airflow_ddl_provider.model.options import is_matched
from airflow_ddl_provider.model.partitions import roots
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import matching
from airflow_ddl_provider.sources.base import Snapshot
from airflow_ddl_provider.targets.base import Target

NormalizedName = tuple[str, str]


def normalized(target: Target, identifier: TableIdentifier) -> NormalizedName:
    return target.normalize_identifier(identifier.schema), target.normalize_identifier(identifier.name)


def name_in_target(target: Target, table: Table) -> NormalizedName:
    """Returns the name under which the target sees a source table, if the two are one database."""
    return normalized(target, target.identifier(table.schema, table.name))


def holders(target: Target, session: LedgerSession) -> dict[NormalizedName, TableRecord]:
    return {
        normalized(target, identifier): record
        for record in session.records.values()
        for identifier in (
            record.writing,
            record.load and record.load.layout.identifier,
            record.stamp and record.stamp.layout.identifier,
        )
        if identifier
    }


class TargetNames:
    def __init__(
        self, context: Context, session: LedgerSession, snapshot: Snapshot, tables: Sequence[TrackedTable]
    ) -> None:
        self.context, self.target, self.session, self.snapshot = context, context.target, session, snapshot
        self.tables = {tracked.record.uid: tracked for tracked in tables}
        self.holders = holders(self.target, session)

    @cached_property
    def backup_tables(self) -> frozenset[str]:
        """The names of all backup tables. They stay as they are when their table is renamed."""
        names = (
            name for record in self.session.records.values() if record.stamp for name in record.stamp.backup_tables
        )
        return frozenset(map(self.target.normalize_identifier, [*names, *self.session.header.backup_tables]))

    @cached_property
    def _sources(self) -> dict[NormalizedName, bool]:
        """The tables that the subscription matches, each with whether it is read: a copy of ours is not."""
        subscription, listing = self.context.subscription, self.snapshot.listing()
        read = {tracked.table.id for tracked in self.tables.values()}
        read |= {id_ for id_, root in roots(listing).items() if root.id in read}
        return {
            name_in_target(self.target, table): table.id in read
            for table in listing
            if table.id in read
            or (is_matched(subscription, table) and not matching(table.full_name, subscription.exclude))
        }

    def spare_source(self, inspected: InspectedTable) -> None:
        """Refuses to write to a table of the source, whatever `existing` says."""
        identifier = normalized(self.target, inspected.layout.identifier)
        ours = inspected.stamp is not None and inspected.stamp.subscription == self.session.name
        if self.context.one_database and identifier in self._sources and (self._sources[identifier] or not ours):
            raise TableError(
                f"The source and the target are one database, and the target table {inspected.layout.identifier} "
                "is one of the subscription's source tables.",
                "Correct the target's connection, or choose another name with target_schema or "
                "TableOptions(target_name=...).",
            )

    def claim(self, record: TableRecord, identifier: TableIdentifier) -> None:
        wanted = normalized(self.target, identifier)
        holder = self.holders.setdefault(wanted, record)
        if holder is record:
            return
        if holder.uid not in self.tables:
            self._release(holder, identifier)
            self.holders[wanted] = record
        elif (destination := self._destination(holder, wanted)) is None:
            raise TableError(
                f"Its target table would be {identifier}, which the target cannot tell from that of {holder.name}.",
                "Give one of them another name with TableOptions(target_name=...).",
            )
        elif self._is_circle(record, wanted):
            raise TableError(
                f"Its target table is to be {identifier}, and that of {holder.name} is to be {destination}, "
                "so each waits for another's name.",
                "Give one of them a free name with TableOptions(target_name=...) for one cycle, then the final one.",
            )
        else:
            raise TransientError(f"It waits for the target table {identifier} to be renamed to {destination}.")

    def _destination(self, holder: TableRecord, identifier: NormalizedName) -> TableIdentifier | None:
        """Returns the name to which the holder of this name is being renamed, if any."""
        tracked = self.tables.get(holder.uid)
        if tracked is None or tracked.policy.rename != "perform" or tracked.resolved.existing == "use":
            return None
        destination = self.target.identifier(tracked.resolved.schema, tracked.resolved.name)
        return destination if normalized(self.target, destination) != identifier else None

    def _is_circle(self, record: TableRecord, identifier: NormalizedName) -> bool:
        met = {record.uid}
        while (holder := self.holders.get(identifier)) and (destination := self._destination(holder, identifier)):
            if holder.uid in met:
                return True
            met.add(holder.uid)
            identifier = normalized(self.target, destination)
        return False

    def _release(self, holder: TableRecord, identifier: TableIdentifier) -> None:
        """Frees the name of a dropped or unsubscribed table, or raises if its target table is still there."""
        wanted, stamp = normalized(self.target, identifier), holder.stamp
        if stamp and normalized(self.target, stamp.layout.identifier) != wanted:
            stamp = None
        inspected = self.target.inspect(stamp.layout.identifier if stamp else identifier)
        if inspected and inspected.stamp:
            raise TableError(
                f"Its target table would be {identifier}, which the target cannot tell from that of {holder.name}, "
                "a table that is no longer copied.",
                "Move that table away in the target, or choose another name with TableOptions(target_name=...).",
            )
        if stamp:
            self.session.header.backup_tables += stamp.backup_tables
            holder.lose_target()
        if holder.writing and normalized(self.target, holder.writing) == wanted:
            holder.cancel_commit()
