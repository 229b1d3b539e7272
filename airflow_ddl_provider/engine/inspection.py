"""Reads what `decide` needs beyond the source's catalog: a table's target table, stamp and archive file."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from airflow_ddl_provider.engine import admitting, outgrowth
from airflow_ddl_provider.engine.context import TrackedTable
from airflow_ddl_provider.engine.filters import MissingFilterColumn
from airflow_ddl_provider.engine.name_conflicts import TargetNames, normalized
from airflow_ddl_provider.engine.observing import Observation
from airflow_ddl_provider.engine.renames import Evidence, follow_filter_columns, paired_by_name
from airflow_ddl_provider.engine.stamps import locate
from airflow_ddl_provider.model.decide import Drift
from airflow_ddl_provider.model.drift import ids_carry_over
from airflow_ddl_provider.model.errors import ReloadNeeded, TableError, TransientError
from airflow_ddl_provider.model.layout import InspectedTable, Stamp
from airflow_ddl_provider.model.options import repinned
from airflow_ddl_provider.model.plan import Action, TablePlan
from airflow_ddl_provider.model.schema import ResyncReason


class Inspector:
    def __init__(self, observation: Observation) -> None:
        self.context, self.session, self.snapshot = observation.context, observation.session, observation.snapshot
        self.archive_files = observation.archive_files
        self.names = TargetNames(self.context, self.session, self.snapshot, observation.tables)

    def inspect(self, tracked: TrackedTable) -> Drift:
        """Returns the table's drift, from a look at its target table."""
        if isinstance(tracked.resolved.problem, MissingFilterColumn) and not self.context.source.has_ids:
            follow_filter_columns(self.context, self.snapshot, tracked)
        if tracked.resolved.problem:
            return Drift(tracked.table, tracked.resolved)
        outgrowth.refresh(self.context, self.session, tracked)
        identifier = self.context.target.identifier(tracked.resolved.schema, tracked.resolved.name)
        if tracked.record.stamp is None:
            self.names.claim(tracked.record, identifier)
        admission = tracked.record.admission
        if inspected := locate(self.context, self.session, tracked.record, identifier):
            self.names.spare_source(inspected)
        if tracked.record.admission != admission:
            tracked = admitting.after_adoption(tracked)
        return self._drift(tracked, self._our_stamp(tracked, inspected), inspected)

    def recall(self, tracked: TrackedTable) -> Drift:
        """Returns the table's drift from the ledger's copy of the stamp, and changes no record.

        The target is read only in a source with no column ids, when only the values can show a rename.
        """
        # What the values seem to show now must not decide about exclusions when the table is released.
        tracked, stamp = replace(tracked, record=replace(tracked.record)), tracked.record.stamp
        return self._drift(tracked, stamp, InspectedTable(stamp.layout, stamp) if stamp else None)

    def preflight(self, tracked: TrackedTable, drift: Drift, plan: TablePlan) -> TablePlan:
        """Checks that the plan's name is free and that the target would take its statements, without writing."""
        target, update = self.context.target, plan.schema_update
        if not (plan.action.writes and update):
            with suppress(TableError, TransientError):
                return self._with_views(plan)
            return plan
        old, new = drift.found.layout.identifier if drift.found else None, update.after.identifier
        if new != old:
            self.names.claim(tracked.record, new)
            moving = normalized(target, new) != normalized(target, old) if old else drift.stamp is not None
            if moving and target.inspect(new):
                raise TableError(
                    f"The target table cannot take the name {new}, which another table has.",
                    "Move that table away, or choose a name with TableOptions(target_name=...).",
                )
        try:
            if update.before and plan.statements:
                target.foresee(update)
            return self._with_views(plan)
        except TableError as error:
            return replace(plan, action=Action.ERROR, cause=error.cause, next_step=error.remedy)

    def _with_views(self, plan: TablePlan) -> TablePlan:
        """Adds the statements that drop the views in the plan's way, and create them again."""
        if not (plan.schema_update and plan.statements):
            return plan
        views = self.context.target.recreated_views(plan.schema_update)
        statements = (*views.before, *plan.statements, *views.after)
        return replace(plan, statements=statements, table_statements=plan.statements) if views.names else plan

    def _our_stamp(self, tracked: TrackedTable, inspected: InspectedTable | None) -> Stamp | None:
        record = tracked.record
        if inspected is None or (inspected.stamp and inspected.stamp.subscription == self.session.name):
            return record.stamp
        if inspected.stamp and record.stamp:
            # Taking it back, as `existing` would, would make two subscriptions load it in turn for ever.
            raise TableError(
                f"The target table {inspected.layout.identifier} now belongs to subscription "
                f"{inspected.stamp.subscription}.",
                "Exclude the table from one of the two.",
            )
        if inspected.stamp and tracked.resolved.existing != "error":
            # Another subscription's stamp of the same source table tells which of its columns are kept.
            source = inspected.stamp.source
            if source.id == tracked.table.id or source.full_name == tracked.table.full_name:
                return replace(
                    inspected.stamp, layout=replace(inspected.stamp.layout, identifier=inspected.layout.identifier)
                )
        return None

    def _drift(self, tracked: TrackedTable, stamp: Stamp | None, inspected: InspectedTable | None) -> Drift:
        record = tracked.record
        owed = "; ".join(dict.fromkeys(batch.detail for batch in self.session.resyncs(record, ResyncReason.RELOAD)))
        drift = Drift(
            table=tracked.table,
            resolved=tracked.resolved,
            stamp=stamp,
            found=inspected,
            owed=owed or None,
            compared=tracked.compared,
            loading=record.load.table if record.load else None,
            suspects=record.bindings.suspects,
            asked=bool(self.session.resyncs(record, ResyncReason.ASKED)),
            approved=record.approved,
            unapproved=record.unapproved,
            released=record.in_stop,
            archive_file=self.archive_files.of(record, tracked.table),
            elsewhere=bool(stamp and stamp.database and self.context.source.has_left(stamp.database)),
            backup_tables=self.names.backup_tables,
            inherited=stamp is not None and stamp.subscription != self.session.name,
        )
        if stamp and not (self.context.source.has_ids or tracked.resolved.problem):
            if ids_carry_over(stamp.source, tracked.table):
                drift = self._without_ids(tracked, drift, stamp)
            else:
                drift = self._with_other_ids(tracked, drift, stamp)
        return replace(drift, resolved=outgrowth.with_required_types(drift.resolved, record))

    def _with_other_ids(self, tracked: TrackedTable, drift: Drift, stamp: Stamp) -> Drift:
        """Adds the columns that may be a protected one of the table whose name this one has taken."""
        if drift.found is None:
            return drift
        record, stamp = tracked.record, paired_by_name(stamp, tracked.table)
        evidence = Evidence(self.context, self.snapshot, admitting.with_waiting(tracked), stamp, drift.found)
        suspects = tuple(dict.fromkeys([*record.bindings.suspects, *_overwritten(evidence, stamp, {}, {})]))
        record.bind(replace(record.bindings, suspects=suspects))
        return replace(drift, suspects=suspects)

    def _without_ids(self, tracked: TrackedTable, drift: Drift, stamp: Stamp) -> Drift:
        """Adds the renames that the archive and the values show, and the columns that may be a protected one."""
        record, table = tracked.record, tracked.table
        stamp = replace(stamp, source=replace(stamp.source, id=table.id))
        aliases = {s.name: stamp.source.column(s.source or "").name for s in stamp.layout.replicated}
        renames = told = drift.archive_file.renames(stamp.source, table, aliases)
        suspects = record.bindings.suspects
        if drift.found:
            evidence = Evidence(self.context, self.snapshot, admitting.with_waiting(tracked), stamp, drift.found)
            # A table whose files are gone shows nothing, and must still get its plan to be reloaded.
            with suppress(ReloadNeeded):
                renames = told | evidence.renames(told)
            suspects = tuple(dict.fromkeys([*suspects, *_overwritten(evidence, stamp, told, renames)]))
            hashed = {column.source for column in stamp.layout.replicated if column.hashed}
            # A column that has proved to be a hashed one is no other, and takes the hash along.
            proven = {new for old, new in renames.items() if old in hashed}
            suspects = tuple(id_ for id_ in suspects if id_ not in proven)
        admitting.follow_renames(record, stamp, renames)
        record.bind(replace(repinned(record.bindings, stamp.bindings, renames), suspects=suspects))
        resolved = (
            self.context.track(record, table, record.bindings, self.snapshot).resolved if renames else drift.resolved
        )
        unproven = any(target_column.source in told for target_column in stamp.layout.replicated)
        return replace(drift, stamp=stamp, resolved=resolved, renames=renames, suspects=suspects, unproven=unproven)


def _overwritten(evidence: Evidence, stamp: Stamp, told: Mapping[str, str], renames: Mapping[str, str]) -> list[str]:
    """Returns the columns that may have the values of an excluded or hashed one which has vanished."""
    present = {column.id for column in evidence.table.columns}
    if set(stamp.excluded) - present - set(told):
        return evidence.overwritten()
    if {column.source for column in stamp.layout.replicated if column.hashed} - present - set(renames):
        return [id_ for id_ in evidence.overwritten() if id_ not in evidence.resolved.hashed]
    return []
