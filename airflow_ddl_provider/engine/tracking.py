"""Matches the source's tables with the ledger's records, by the rules in `model.identity` and `model.exclusions`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from airflow_ddl_provider.engine import limits, name_conflicts
from airflow_ddl_provider.engine.admitting import Admitter
from airflow_ddl_provider.engine.archive_files import ArchiveFiles
from airflow_ddl_provider.engine.context import Context, TrackedTable
from airflow_ddl_provider.engine.filters import misspelt_filters
from airflow_ddl_provider.engine.patterns import check_patterns
from airflow_ddl_provider.engine.type_map import check_type_map
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model import exclusions, identity, partitions, row_filters
from airflow_ddl_provider.model.archive import find
from airflow_ddl_provider.model.drift import ChangeKind, ids_carry_over
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.exclusions import excluded_by, names_when_excluded, suspect_columns
from airflow_ddl_provider.model.layout import OptionBindings, Role
from airflow_ddl_provider.model.options import hidden_columns, is_matched, options_of, trace, with_kept
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.states import Hold, Listing, Severity, State
from airflow_ddl_provider.model.subscription import matching
from airflow_ddl_provider.sources.base import Snapshot


class Tracker:
    """Brings the records up to one snapshot's list of tables.

    A record belongs to a name, and so to a target table. It moves with a renamed table only if the new name is
    subscribed and free. Option bindings belong to the source table, and always go with it.
    """

    def __init__(self, context: Context, session: LedgerSession, snapshot: Snapshot) -> None:
        self.context, self.session, self.snapshot = context, session, snapshot
        self.subscription = context.subscription
        snapshot.recall(session.header.position, [record.seen for record in session.records.values() if record.seen])
        self.listing = self._without_copies(snapshot.listing())
        self.here = {table.id: table for table in self.listing}
        self.by_name = {record.name: record for record in session.records.values() if not record.unmatched}
        self.origins = {r.seen.id: (r.seen, r.bindings) for r in self.by_name.values() if r.seen}
        self.archive_files = ArchiveFiles(self.subscription, self.listing)
        self.described: dict[str, Table] = {}
        self.views = (self.subscription.without_hashes, self.subscription)
        """Suspects are found twice, since a column that may be a hashed one is harmless if it is hashed itself."""

    def _without_copies(self, listing: list[Table]) -> list[Table]:
        """Keeps wildcards from matching our own copies, where the source and the target are one database."""
        if not self.session.header.one_database:
            return listing
        target = self.context.target
        holders = name_conflicts.holders(target, self.session)

        def is_copy(table: Table) -> bool:
            holder = holders.get(name_conflicts.name_in_target(target, table))
            return holder is not None and holder.name != table.full_name

        return [replace(table, wildcard=False) if is_copy(table) else table for table in listing]

    def run(self) -> list[TrackedTable]:
        """Returns the subscribed tables. Their records keep the old `seen`, against which the log is read next."""
        known = {id_: seen for id_, (seen, _) in self.origins.items()}
        heirs = list(partitions.heirs(self.subscription, self.listing, self._origin, self._describe))
        self.hidden_below = partitions.hidden_below(self.subscription, self.here, heirs)
        self.origins |= {table.id: (table, bindings) for table, bindings in heirs}
        self.unfiltered = row_filters.unfiltered_above(
            self.subscription, self.listing, lambda t: self._origin(t)[1], lambda t: partitions.ancestors(t, self.here)
        )
        subscribed = [table for table in self.listing if self._is_subscribed(table)]
        limits.require_few_tables(self.subscription.name, subscribed)
        described = self.described = {table.id: table for table in self.snapshot.describe(subscribed, known)}
        suspected = [{} for _ in self.views] if self.context.source.has_ids else self._suspects()
        self.maybe_filtered = set() if self.context.source.has_ids else self._maybe_filtered()
        early = {table.id: self._origin(table) for table in self.listing}
        self._move_records(described)
        self.admitter = Admitter(self.context, self.session, self.here)
        inherited = {
            table.id: identity.with_protections(self.subscription, table, self._origin(table), early[table.id])
            for table in self.listing
        }
        tables, present = [], set()
        for table in self.listing:
            before, bindings = inherited[table.id]
            if table.id in described:
                suspects = [each.get(table.id, []) for each in suspected]
                tables.append(self._track(described[table.id], before, bindings, suspects))
            elif not self._keep_hidden(table, before, bindings):
                continue
            present.add(table.full_name)
        for name, record in self.by_name.items():
            if name not in present:
                self._gone(record)
        return self._check_names(sorted(tables, key=lambda tracked: tracked.record.name))

    def _describe(self, tables: list[Table]) -> list[Table]:
        return self.snapshot.describe(tables, {})

    def _origin(self, table: Table) -> identity.Origin:
        own = self.origins.get(table.id, (None, OptionBindings()))
        record = self.by_name.get(table.full_name)
        return identity.origin_of(table, own, (record.seen, record.bindings), self.here) if record else own

    def _is_subscribed(self, table: Table) -> bool:
        bindings = self._origin(table)[1]
        return is_matched(self.subscription, table) and not excluded_by(self.subscription, table.full_name, bindings)

    def _guess_renames(self) -> list[TableRecord]:
        """Follows the renames that the source or the archive shows. Returns the other records whose tables vanished."""
        vanished = [
            record
            for record in self.by_name.values()
            if record.seen and record.seen.id not in self.here and record.state != State.DROPPED
        ]
        for table in (table for table in self.described.values() if table.full_name not in self.by_name):
            same = [record for record in vanished if record.seen and self._is_renamed(record.seen, table)]
            if len(same) == 1 and (seen := same[0].seen):
                same[0].remember(renamed := replace(seen, id=table.id))
                self.origins[table.id] = renamed, self.origins.pop(seen.id)[1]
                vanished.remove(same[0])
        return vanished

    def _is_renamed(self, before: Table, table: Table) -> bool:
        if self.context.source.renamed(before, table):
            return True
        archive_file = self.archive_files.archive.archive_file(table, [before]) if self.archive_files.archive else None
        return archive_file is not None and find(before.name, archive_file.former_names) is not None

    def _suspects(self) -> list[dict[str, list[str]]]:
        """Returns each table's suspects, for each of `views`."""
        vanished = [(record.seen, record.bindings) for record in self._guess_renames() if record.seen]
        bindings = [record.bindings for record in self.by_name.values()]
        return [
            exclusions.suspects_across_tables(each, self.described, self.origins, bindings, vanished)
            for each in self.views
        ]

    def _maybe_filtered(self) -> set[str]:
        """Returns the tables that may be a filtered one under a new name. It must follow `_guess_renames`."""
        there = (record.seen for record in self.by_name.values() if record.state != State.DROPPED)
        vanished = [seen for seen in there if seen and seen.id not in self.here]
        return {t.id for t in row_filters.suspect_tables(self.subscription, self.described, self.origins, vanished)}

    def _move_records(self, subscribed: dict[str, Table]) -> None:
        # Incremental models read a name. If another table takes it, the marks and times must go on under it.
        taken = {table.full_name for table in subscribed.values()}
        wanted = {
            name: subscribed[record.seen.id].full_name
            for name, record in self.by_name.items()
            if record.seen and record.seen.id in subscribed
            if not (name in taken and record.stamp and record.stamp.layout.having(Role.SYNC))
        }
        for old, new in identity.possible_renames(wanted, self.by_name):
            self.by_name[new] = self.by_name.pop(old)
            self.by_name[new].rename(new)
        # Target tables that would each wait for the next one's name stay, and are reloaded as after any swap.
        behind = {
            r.stamp.source.full_name: r for r in self.by_name.values() if r.stamp and r.stamp.source.full_name != r.name
        }
        for old in identity.circular_renames({old: record.name for old, record in behind.items()}):
            self.by_name[old] = behind[old]
            behind[old].undo_rename(old)

    def _record(self, name: str) -> TableRecord:
        if name not in self.by_name:
            self.by_name[name] = self.session.add(TableRecord(name))
        return self.by_name[name]

    def _track(
        self, table: Table, before: Table | None, bindings: OptionBindings, suspects: Sequence[list[str]]
    ) -> TrackedTable:
        record = self._record(table.full_name)
        renames = {}
        if before and not self.context.source.has_ids:
            renames = self.archive_files.of(record, table).renames(before, table)
        if before and (before.id != table.id or not self.context.source.has_ids):
            copied = record.stamp.source if record.stamp and before.id == table.id else None
            # The archive's renames leave no doubt only if the options will follow them.
            followed = before.id == table.id or (record.stamp and ids_carry_over(record.stamp.source, table))
            known = renames if followed else {}
            own = (suspect_columns(each, table, before, bindings, known, copied) for each in self.views)
            suspects = [theirs + ours for theirs, ours in zip(suspects, own, strict=True)]
        bindings = trace(self.subscription, table, before, bindings, renames)
        if self.context.source.has_ids and before and before.id != table.id and table.id in self.origins:
            bindings = identity.with_own_pins(self.subscription, table, bindings, self.origins[table.id][1])
        if record.stamp:
            bindings = with_kept(self.subscription, bindings, record.stamp.layout)
        excluded, protected = suspects
        hidden = {column.id for column in hidden_columns(self.subscription, table, bindings)} if protected else ()
        new = [*excluded, *(id_ for id_ in protected if id_ not in hidden)]
        new += [column.id for column in table.columns] if table.id in self.maybe_filtered else []
        record.bind(replace(bindings, suspects=tuple(dict.fromkeys([*bindings.suspects, *new]))))
        self.admitter.admit(record, table, renames)
        if record.hidden or record.state == State.DROPPED:
            record.show()
            if record.paused:
                self.session.set_state(record, State.SUSPENDED, "It was suspended when it was last here.", "Resume it.")
            elif record.hold.mark:
                self.session.set_state(record, record.hold.mark, "It was marked so by hand.", "Reload the table.")
            else:
                self.session.set_state(record, State.LOAD_PENDING)
        return self.context.track(record, table, record.bindings, self.snapshot)

    def _keep_hidden(self, table: Table, before: Table | None, bindings: OptionBindings) -> bool:
        """Keeps a record of an unsubscribed table that has exclusions, options or a copy. Returns whether it did."""
        name, record = table.full_name, self.by_name.get(table.full_name)
        excluded = excluded_by(self.subscription, name, bindings)
        if not (excluded or self._has_options(bindings) or (record and record.stamp)):
            return False
        record = record or self._record(name)
        if excluded and not matching(name, self.subscription.exclude) and is_matched(self.subscription, table):
            cause = (
                f"This table was excluded by {excluded} under an earlier name or as a partition, and so is not copied."
            )
            remedy = f"To have it copied, name {name} outright in tables."
            if record.stamp:
                record.show()
                self.session.set_state(record, State.ERROR, cause, remedy)
            elif not record.hidden or record.seen is None or record.seen.id != table.id or record.seen.part_of:
                record.hide()
                self.session.add_event(record, "excluded", f"{cause} {remedy}", Severity.WARNING)
        else:
            if record.stamp and not record.hidden:
                self.session.add_event(record, ChangeKind.SUBSCRIPTION, "No longer subscribed. The target table stays.")
            record.hide()
        if self.context.source.has_ids and before and before.id != table.id and table.id in self.origins:
            before, own = self.origins[table.id]
            bindings = replace(bindings, pinned=own.pinned, suspects=own.suspects)
        # Its columns are kept as they were, for the pinned ids to be traced from.
        same = before is not None and before.id == table.id
        record.remember(
            replace(before, schema=table.schema, name=table.name, part_of=table.part_of) if before and same else table
        )
        record.bind(
            replace(
                bindings if same else replace(bindings, pinned={}, suspects=()),
                excluded_by=excluded,
                excluded_as=names_when_excluded(self.subscription, name, bindings),
            )
        )
        self._stop_following(record)
        return True

    def _has_options(self, bindings: OptionBindings) -> bool:
        return any(key in self.subscription.overrides for key in (*bindings.entries, *bindings.inherited))

    def _may_return(self, record: TableRecord) -> bool:
        """Whether a table with exclusions may only be out of sight, as when the connection reaches another database."""
        seen, bindings = record.seen, record.bindings
        if seen is None or seen.id in self.here or not self.context.source.has_ids:
            return False
        excluded = excluded_by(self.subscription, record.name, bindings)
        renamed = excluded and not (seen.part_of or matching(record.name, self.subscription.exclude))
        guarded = excluded or options_of(self.subscription, record.name, bindings).protects
        return bool(renamed or (guarded and self.snapshot.is_foreign(seen)))

    def _stop_following(self, record: TableRecord) -> None:
        record.stop_following()
        record.drop_plan()
        self.session.retire(record)
        self.session.end_load(record)

    def _gone(self, record: TableRecord) -> None:
        self._stop_following(record)
        if record.stamp is None and record.writing is None:
            if self._may_return(record):
                record.hide()
            else:
                self.session.forget(record)
            return
        now = self.here.get(record.seen.id) if record.seen else None
        if now:
            # Its bindings have gone with it, and must not be claimed by two records.
            record.remember(None)
        if not matching(record.name, self.subscription.tables) or matching(record.name, self.subscription.exclude):
            record.hide()
        elif record.state != State.DROPPED and not record.paused:
            what = f"was renamed to {now.full_name}" if now else "was dropped"
            self.session.add_event(record, ChangeKind.DROP_TABLE, f"Table {record.name} {what} at the source.")
            self.session.set_state(record, State.DROPPED, f"It {what} at the source. The target table stays.")
            record.show()
        elif record.paused and not now:
            self.admitter.note_gone(record)

    def _check_names(self, tables: list[TrackedTable]) -> list[TrackedTable]:
        """Puts each name in the subscription that matches no table in error, with the tables that it may expose."""
        subscription, records = self.subscription, [r for r in self.session.records.values() if not r.unmatched]
        known = [name for record in records for name in (record.name, *record.former_names)]
        unmatched = identity.unmatched_names(subscription, known, (r.bindings for r in records), self.listing)
        old = {record.name: record for record in self.session.records.values() if record.unmatched}
        for name in old.keys() - unmatched.keys():
            self.session.forget(old[name])
        for name, error in unmatched.items():
            record = old.get(name) or self.session.add(TableRecord(name, hold=Hold(Listing.UNMATCHED)))
            self.session.set_state(record, State.ERROR, error.cause, error.remedy)
        columns = exclusions.excluded_names(subscription, unmatched)
        listed = [table.full_name for table in self.listing]
        patterns = [
            pattern for pattern in subscription.exclude if not any(matching(name, [pattern]) for name in listed)
        ]
        check_type_map(subscription, self.session, tables)
        tables = check_patterns(subscription, self.session, tables)
        return [self._filter_guarded(self._guarded(tracked, columns, patterns), unmatched) for tracked in tables]

    def _filter_guarded(self, tracked: TrackedTable, unmatched: Collection[str]) -> TrackedTable:
        """Gives a problem to a table whose copy could hold rows that another table's filter leaves out."""
        problem = tracked.resolved.problem or self.unfiltered.get(tracked.table.id)
        if not (problem or tracked.record.stamp):
            problems = misspelt_filters(self.context.source, tracked.table, tracked.record.bindings, unmatched)
            problem = next(problems, None)
        return replace(tracked, resolved=replace(tracked.resolved, problem=problem)) if problem else tracked

    def _guarded(self, tracked: TrackedTable, columns: dict[str, str], patterns: Sequence[str]) -> TrackedTable:
        """Gives a problem to a table whose copy could hold something that was meant to be excluded."""
        hidden = self.hidden_below.get(tracked.table.id, {})
        table, resolved = partitions.without_leak(tracked.table, tracked.resolved, hidden)
        if not (tracked.record.stamp or resolved.problem):
            problems = list(exclusions.misspelt_exclusions(self.subscription, table, resolved, columns, patterns))
            # A schema that could not be searched may hold a stamp with this table's exclusions.
            bound_for = self.context.target.identifier(resolved.schema, "").schema
            unsearched = self.session.header.unsearched.items()
            problems += [TableError(*why) for schema, why in unsearched if schema == bound_for or columns]
            resolved = replace(resolved, problem=next(iter(problems), None))
        return replace(tracked, table=table, resolved=resolved)
