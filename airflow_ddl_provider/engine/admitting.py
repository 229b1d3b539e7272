"""Notes in each table's record what `add="review"` and `new_tables="review"` hold back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from airflow_ddl_provider.engine.context import Context, TrackedTable
from airflow_ddl_provider.ledger.records import new_id
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model import partitions
from airflow_ddl_provider.model.admission import Admission, Precedent, advance, doubtful_columns, with_held
from airflow_ddl_provider.model.exclusions import suspect_columns
from airflow_ddl_provider.model.held_columns import ColumnState
from airflow_ddl_provider.model.layout import OptionBindings, Stamp
from airflow_ddl_provider.model.options import options_of, resolve
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.states import State


def _admission_of(record: TableRecord) -> Admission | None:
    return record.admission or (Admission.of(record.stamp) if record.stamp else None)


def _names(table: Table) -> set[str]:
    return {column.name for column in table.columns}


class Admitter:
    """Brings the records' admissions up to one snapshot. Make it once renamed tables have their records."""

    def __init__(self, context: Context, session: LedgerSession, here: Mapping[str, Table]) -> None:
        self.context, self.here = context, here
        subscription, header = context.subscription, session.header
        policies = [subscription.policy, context.settings.policy, *(o.policy for o in subscription.overrides.values())]
        self.in_use = any("review" in (policy.add, policy.new_tables) for policy in policies) or any(
            r.admission or r.unapproved or (r.stamp and r.stamp.held) for r in session.records.values()
        )
        self.earlier = [replace(record) for record in session.records.values()] if self.in_use else []
        # A schema that could not be searched may hold a stamp of ours.
        self.began = bool(header.cycled_at or header.unsearched) or any(r.stamp or r.followed_by for r in self.earlier)
        self.unapproved = {record.seen.id: record.seen for record in self.earlier if record.unapproved and record.seen}

    def admit(self, record: TableRecord, table: Table, renames: Mapping[str, str]) -> None:
        """Updates a subscribed table's record, whose options are bound and whose state and `seen` are the old ones."""
        if not self.in_use:
            return
        subscription = self.context.subscription
        options = options_of(subscription, table.full_name, record.bindings)
        policy = options.policy.over(subscription.policy).over(self.context.settings.policy)
        resolved = resolve(subscription, table, record.bindings)
        excluded, key = resolved.excluded, table.key if resolved.key is None else resolved.key
        if policy.new_tables != "review":
            record.require_approval(False)
        elif self._is_new(record, table, excluded, policy.add == "review"):
            record.require_approval(True)
            record.withdraw_approval()
        own, doubtful = _admission_of(record), set[str]()
        if own and record.seen and not self.context.source.has_ids:
            doubtful = doubtful_columns(record.seen, table)
        same = own is not None and own.table_id == table.id
        others = [] if same else self._related(record, table, own is None)
        admission = advance(
            table,
            excluded,
            policy.add,
            Precedent.of(own, table, renames, doubtful) if own else None,
            [Precedent.of(other, table) for other in others],
            new_id(),
            # Until someone approves a new table, its plan shows every column that it has.
            admits_new=same and record.unapproved and not record.approved,
        )
        if own and record.seen and not self.context.source.has_ids:
            self._suspect(record, record.seen, table, own, admission, renames)
        if any(column.id in key and column not in record.kept_out for column in admission.kept_out):
            # The plan would look the same with another key column of that name.
            record.withdraw_approval()
        if not (policy.add == "review" or admission.held or (record.stamp and record.stamp.held)):
            record.admit(None)
            return
        parts = {*self._parts.get(table.id, ()), *(own.parts if own else ())} & self.here.keys()
        announced = tuple(c.digest for c in admission.held if own and c.digest in own.announced)
        record.admit(replace(admission, announced=announced, parts=tuple(sorted(parts))))

    def note_gone(self, record: TableRecord) -> None:
        """Makes a table new that comes in place of a suspended one, whose state does not show that it was dropped."""
        if self.in_use and not self.context.source.has_ids:
            record.require_approval(True)
            record.withdraw_approval()

    def _is_new(self, record: TableRecord, table: Table, excluded: frozenset[str], reviews_columns: bool) -> bool:
        """Returns whether the table has appeared since the last cycle. One that was rebuilt in place has not."""
        seen, stamp = record.seen, record.stamp
        if stamp is None and (seen is None or record.hidden):
            return self.began
        if record.state == State.DROPPED and seen and not record.hidden:
            return True
        # A table that is not subscribed may have been replaced meanwhile, and `seen` is then the new one already.
        before = stamp.source if stamp and (record.hidden or seen is None) else seen or table
        if before.id == table.id:
            return not self.context.source.has_ids and self._may_be_unapproved(before, table)
        if record.unapproved or table.id in self.unapproved or record.followed_by is None:
            return True
        names = _names(before)
        return not reviews_columns and any(c.name not in names and c.id not in excluded for c in table.columns)

    def _may_be_unapproved(self, before: Table, table: Table) -> bool:
        """Returns whether the table has gained columns, and now has all those of a waiting table that has vanished."""
        vanished = (other for id_, other in self.unapproved.items() if id_ not in self.here)
        return any(_names(other) <= _names(table) and _names(other) - _names(before) for other in vanished)

    def _suspect(
        self,
        record: TableRecord,
        before: Table,
        table: Table,
        old: Admission,
        new: Admission,
        renames: Mapping[str, str],
    ) -> None:
        """Notes the columns that may be a held one under a name that is admitted."""
        names = {column.id: column.name for column in table.columns} if old.table_id == table.id else {}
        # A column that has its id under a new name was renamed by a logged statement, and leaves no doubt.
        if unproven := tuple(c.id for c in old.kept_out if names.get(c.id, c.name) == c.name):
            held = OptionBindings(suspects=unproven)
            copied = record.stamp.source if record.stamp else None
            found = suspect_columns(self.context.subscription, table, before, held, renames, copied)
            suspects = [id_ for id_ in found if all(column.id != id_ for column in new.kept_out)]
            record.bind(replace(record.bindings, suspects=tuple(dict.fromkeys([*record.bindings.suspects, *suspects]))))

    def _related(self, record: TableRecord, table: Table, first: bool) -> list[Admission]:
        """Returns the admissions of the other records that may have had this table's rows, or its name."""
        related = list(self._index.get(("id", table.id), ()))
        if first:
            related += self._index.get(("name", table.full_name), ())
            above = partitions.ancestors(self.here[table.id], self.here)
            related += [other for parent in above for other in self._index.get(("id", parent.id), ())]
            related += () if self.context.source.has_ids else self._index.get(("vanished", ""), ())
        others = (_admission_of(other) for other in related if other.uid != record.uid)
        return [admission for admission in others if admission]

    @cached_property
    def _index(self) -> Mapping[tuple[str, str], Sequence[TableRecord]]:
        index = defaultdict(list)
        for record in self.earlier:
            if admission := _admission_of(record):
                keys = [("id", id_) for id_ in (admission.table_id, *admission.parts)]
                keys += [("name", name) for name in record.former_names]
                if admission.kept_out and record.followed_by and record.seen and record.seen.id not in self.here:
                    keys.append(("vanished", ""))
                for key in keys:
                    index[key].append(record)
        return index

    @cached_property
    def _parts(self) -> Mapping[str, Sequence[str]]:
        parts = defaultdict(list)
        for table in self.here.values():
            for parent in partitions.ancestors(table, self.here):
                parts[parent.id].append(table.id)
        return parts


def after_adoption(tracked: TrackedTable) -> TrackedTable:
    """Returns the table under the admission that its record has just taken from an unexpected stamp."""
    record, resolved, table = tracked.record, tracked.resolved, tracked.table
    if record.admission is None:
        return tracked
    own = Precedent.of(record.admission, table)
    record.admit(advance(table, resolved.excluded - resolved.held, tracked.policy.add, own, (), new_id()))
    return replace(tracked, resolved=with_held(resolved, table, record.admission))


def with_waiting(tracked: TrackedTable) -> TrackedTable:
    """Returns the table with its waiting columns readable, so that their values can prove a rename."""
    excluded = tracked.resolved.excluded - _waiting_ids(tracked.record)
    return replace(tracked, resolved=replace(tracked.resolved, excluded=excluded))


def follow_renames(record: TableRecord, stamp: Stamp, renames: Mapping[str, str]) -> None:
    """Admits the waiting columns that have proved to be copied ones under new names."""
    if record.admission:
        proven = {renames.get(column.source or "") for column in stamp.layout.replicated}
        record.admit(record.admission.including(_waiting_ids(record) & proven))


def _waiting_ids(record: TableRecord) -> set[str]:
    return {column.id for column in record.held_columns if column.state == ColumnState.WAITING}
